//! `lungscope doctor`, and its check of the GPU.

use clap::Args;
use lungscope::{Context, GpuCheck, GpuFinding, Result};

use crate::terminal::Terminal;
use crate::wording;

#[derive(Args)]
#[command(after_help = "Example: lungscope doctor")]
pub struct Doctor {
    /// Compare each architecture's GPU and CPU results, and time it and a synthetic slide; takes minutes and 5 GB
    #[arg(long)]
    gpu_check: bool,
    /// Check on small tiles only, without timing the networks
    #[arg(long, requires = "gpu_check")]
    quick: bool,
}

impl Doctor {
    pub fn run(self, context: &Context, terminal: &Terminal) -> Result<()> {
        terminal.result(wording::description(&lungscope::doctor(context)));
        if !self.gpu_check {
            return Ok(());
        }
        GpuCheck { quick: self.quick }.run(context, |finding| match finding {
            Ok(finding) => terminal.result(describe(finding)),
            Err(error) => terminal.failure(&error),
        })
    }
}

fn describe(finding: GpuFinding) -> String {
    match finding {
        GpuFinding::Device(device) => {
            format!("\nOn {device}:\n\n{:<18}side  precision  from the CPU  batch  start-up    tiles/s", "network")
        }
        GpuFinding::Network(found) => format!(
            "{:<18}{:>4}  {:<9}{:>13.5}%{:>7}{:>8.2} s{:>11}",
            found.architecture,
            found.side,
            found.precision,
            100.0 * found.distance,
            found.batch,
            found.start_up.as_secs_f64(),
            found.tiles_per_second.map_or("-".into(), |rate| format!("{rate:.0}"))
        ),
        GpuFinding::Slide(tiles, precision, time) => format!(
            "\nFrom a slide's file to its features in {precision}: {tiles} tiles in {:.1} s, or {:.0} a second.",
            time.as_secs_f64(),
            tiles as f64 / time.as_secs_f64()
        ),
    }
}
