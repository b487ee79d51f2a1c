//! `--device auto`: the first device that agrees with the CPU and is faster. Whatever goes wrong, the CPU remains.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use itertools::Itertools;
use lungscope_nn::Precision;
use lungscope_onnx::{Installation, Target};
use serde::{Deserialize, Serialize};

use super::{cached, plan, probe, targets};
use crate::base::devices::DeviceChoice;
use crate::base::error::Result;
use crate::base::files;
use crate::encoder::Encoding;
use crate::encoder::prepared::Unprepared;

/// The CPU encodes a smaller network about as fast as it decodes the tile.
const LEAST_MULTIPLY_ADDS: u64 = 20_000_000;
/// A device must be this much faster, so that noise in the timing does not decide.
const LEAST_GAIN: f64 = 1.1;
/// A failure may have passed, as when another job held the GPU's memory.
const FAILURE_REMEMBERED: Duration = Duration::from_secs(24 * 3600);

/// How a device did with one encoder.
#[derive(Serialize, Deserialize)]
enum Trial {
    /// In tiles a second.
    Timed {
        device: f64,
        cpu: f64,
    },
    Failed {
        cause: String,
        at: SystemTime,
    },
}

pub(crate) fn prepare(encoder: &Unprepared) -> Result<Encoding> {
    let context = encoder.context;
    let placement = &context.placement;
    let is_small = encoder.spec(Precision::F32).multiply_adds().is_some_and(|work| work < LEAST_MULTIPLY_ADDS);
    if is_small || placement.program.is_empty() {
        return encoder.on_cpu();
    }
    let mut passed_over = Vec::new();
    if DeviceChoice::Auto.is_installed() {
        let (all, problems) = probe::devices(context).unwrap_or_else(|cause| (Vec::new(), vec![cause]));
        passed_over = problems;
        for target in targets::among(&all, DeviceChoice::Auto, placement.precision) {
            match open_if_faster(encoder, &target) {
                Ok(encoding) => return Ok(encoding),
                Err(cause) => passed_over.push(format!("Not on {target}: {cause}")),
            }
        }
    } else if Path::new("/dev/nvidiactl").exists() {
        let remedy = DeviceChoice::Cuda(None).how_to_install();
        passed_over.push(format!("NVIDIA's GPU needs ONNX Runtime. {remedy}"));
    }
    let encoding = encoder.on_cpu()?;
    if !passed_over.is_empty() {
        context.progress.note(&format!("Encoding on the CPU. {}.", passed_over.iter().join(". ")));
    }
    Ok(encoding)
}

/// Fails with the reason for passing the target over.
fn open_if_faster(encoder: &Unprepared, target: &Target) -> Result<Encoding, String> {
    let (device, cpu) = match remembered_trial(encoder, target).map_err(|error| error.to_string())? {
        Trial::Timed { device, cpu } => (device, cpu),
        Trial::Failed { cause, .. } => return Err(cause),
    };
    let rates = format!("it encodes {device:.1} tiles a second, and the CPU {cpu:.1}");
    if device < LEAST_GAIN * cpu {
        return Err(rates);
    }
    let plan = plan(encoder, target).map_err(|error| error.to_string())?;
    let encoding = encoder.on_device(plan).map_err(|error| error.to_string())?;
    encoder.context.progress.note(&format!("Encoding on {target}: {rates}."));
    Ok(encoding)
}

/// Other weights take the same time, and are checked against the CPU whenever they are opened. So they share a trial.
fn remembered_trial(encoder: &Unprepared, target: &Target) -> Result<Trial> {
    let Unprepared { identity, context, .. } = encoder;
    let network = (identity.architecture, identity.input, encoder.is_onnx_file().then_some(&identity.sha256));
    let cpu = (context.device.name(), context.precision, rayon::current_num_threads());
    let runtime = Installation::find().map(|found| found.library.to_string_lossy().into_owned());
    let path = context.cache.join("devices").join(format!("{}.json", files::name_for((network, cpu, target, runtime))));
    let recall = || cached(&path, || trial(encoder, target));
    match recall()? {
        Trial::Failed { at, .. } if at.elapsed().is_ok_and(|age| age > FAILURE_REMEMBERED) => {
            fs::remove_file(&path).ok();
            recall()
        }
        trial => Ok(trial),
    }
}

fn trial(encoder: &Unprepared, target: &Target) -> Result<Trial> {
    let context = encoder.context;
    let plan = plan(encoder, target)?;
    context.stage(&format!("Trying {target}"), 0, || {
        Ok(match probe::rate(&plan, context) {
            Ok(device) => Trial::Timed { device, cpu: encoder.on_cpu()?.rate(encoder.identity.input as usize)? },
            Err(cause) => Trial::Failed { cause, at: SystemTime::now() },
        })
    })
}
