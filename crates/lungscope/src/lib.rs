//! Lung cancer subtyping, from a sheet of labelled cases to a validated model and a diagnosis.
//!
//! A [`Recipe`] sets the method, and a [`Context`] says where to cache, how to compute and whom to tell. The two meet
//! in a job: [`Train`], [`Evaluate`], [`Diagnose`], [`Embed`], [`Tile`], [`Score`], [`Compare`] or [`Demo`]. Each is one call that
//! reads its inputs and fills its output folder, so that every front end gives the same files.
//!
//! ```
//! let folder = tempfile::tempdir()?;
//! let table = folder.path().join("readings.csv");
//! std::fs::write(&table, "label,prediction\nADC,ADC\nADC,SCC\nSCC,SCC\nSCC,SCC\n")?;
//! let scores = lungscope::Score { table, output: folder.path().join("scores"), ..Default::default() }.run()?;
//! assert_eq!(scores.report.overall.accuracy.value, Some(0.75));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Inside, the modules follow the pipeline: `table` and `cohort` read cases and split them, `tiles` and `scans` cut them,
//! `features` encodes them, `learn` fits a `model`, and `results` turns its verdicts into figures and reports.

mod arrays;
mod cluster;
mod cohort;
mod context;
mod cost;
#[cfg(test)]
mod damage;
mod devices;
mod error;
mod features;
mod files;
mod jobs;
mod learn;
mod model;
mod phantom;
pub mod recipe;
mod results;
pub mod review;
mod scans;
mod seeds;
mod stop;
mod table;
mod tiles;

pub use arrays::{Features, TissueTiles};
pub use cluster::{Shard, Slurm, Stage, run_task};
pub use cohort::Supplements;
pub use context::{Context, Progress, Silent};
pub use devices::DeviceChoice;
pub use error::{Error, Result};
pub use features::layout::FileLayout;
pub use jobs::compare::{Compare, Compared};
pub use jobs::demo::{Demo, DemoResults};
pub use jobs::diagnose::{Diagnose, Diagnosis};
pub use jobs::doctor::doctor;
pub use jobs::embed::Embed;
pub use jobs::evaluate::Evaluate;
pub use jobs::gpu_check::{GpuCheck, GpuFinding};
pub use jobs::inspect::{SYNTHETIC_MODEL, inspect};
pub use jobs::score::Score;
pub use jobs::sheet::{MadeSheet, MakeSheet};
pub use jobs::tile::{Tile, Tiled};
pub use jobs::train::Train;
pub use lungscope_ct::Point;
pub use lungscope_nn::{Cpu, Device, Precision};
pub use lungscope_report::Status;
pub use lungscope_stats::Estimate;
pub use recipe::Recipe;
pub use results::assessment::Assessment;
pub use results::lesion::{CropHeat, SeedFindings};
pub use results::patterns::Growth;
pub use scans::seed::Seeding;

/// Such as "1 case" or "3 cases".
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// At most `most` places, evenly spread over `count`.
fn spread(count: usize, most: usize) -> impl Iterator<Item = usize> {
    let taken = count.min(most);
    (0..taken).map(move |step| (2 * step + 1) * count / (2 * taken))
}

/// As [`spread`], but without a fixed stride, which could meet the same column of a slide's tiles in every row.
fn scatter(count: usize, most: usize) -> impl Iterator<Item = usize> {
    const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    let taken = count.min(most);
    (0..taken).map(move |step| {
        let start = step * count / taken;
        let end = (step + 1) * count / taken;
        start + ((step as f64 * GOLDEN_RATIO).fract() * (end - start) as f64) as usize
    })
}
