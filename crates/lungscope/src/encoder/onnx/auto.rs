//! `--device auto` takes the first device that agrees with the CPU and is faster, and `prefer-gpu` any GPU that agrees.
//! Whatever goes wrong, the CPU remains.

use std::fs;
use std::path::Path;
use std::time::Duration;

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
/// After this, a device may have been freed of another job, or been given another driver.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);

/// How a device did with one encoder.
#[derive(Serialize, Deserialize)]
enum Trial {
    /// In tiles a second.
    Timed {
        device: f64,
        cpu: f64,
    },
    Failed(String),
}

/// Nothing if the encoder is best left to the CPU. A note then says why, if there was a choice.
pub(crate) fn on_device(encoder: &Unprepared) -> Option<Encoding> {
    let context = encoder.context;
    let choice = context.placement.device;
    let is_small = encoder.spec(Precision::F32).multiply_adds().is_some_and(|work| work < LEAST_MULTIPLY_ADDS);
    if is_small && choice == DeviceChoice::Auto || context.placement.program.is_empty() {
        return None;
    }
    let mut passed_over = Vec::new();
    if choice.is_installed() {
        let (all, problems) = probe::devices(context).unwrap_or_else(|cause| (Vec::new(), vec![cause]));
        passed_over = problems;
        for target in targets::among(&all, choice, encoder.precision()) {
            match open_if_chosen(encoder, &target) {
                Ok(encoding) => return Some(encoding),
                Err(cause) => passed_over.push(format!("Not on {target}: {cause}")),
            }
        }
    } else if Path::new("/dev/nvidiactl").exists() {
        passed_over.push(format!("NVIDIA's GPU needs ONNX Runtime. {}", DeviceChoice::Cuda(None).how_to_install()));
    }
    if !passed_over.is_empty() {
        context.progress.note(&format!("Encoding on the CPU. {}.", passed_over.iter().join(". ")));
    }
    None
}

/// Fails with the reason for passing the target over.
fn open_if_chosen(encoder: &Unprepared, target: &Target) -> Result<Encoding, String> {
    let (device, cpu) = match remembered_trial(encoder, target).map_err(|error| error.to_string())? {
        Trial::Timed { device, cpu } => (device, cpu),
        Trial::Failed(cause) => return Err(cause),
    };
    let rates = format!("it encodes {device:.1} tiles a second, and the CPU {cpu:.1}");
    if device < LEAST_GAIN * cpu && encoder.context.placement.device == DeviceChoice::Auto {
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
    let libraries = Installation::find().into_iter().flat_map(Installation::into_files);
    let runtime = libraries.map(|file| fs::metadata(file).and_then(|file| file.modified()).ok()).collect_vec();
    let driver = fs::read("/proc/driver/nvidia/version").ok();
    let key = files::name_for((network, encoder.precision(), cpu, target, runtime, driver));
    let path = context.cache.join("devices").join(format!("{key}.json"));
    let age = fs::metadata(&path).and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
    if age.is_some_and(|age| age > REMEMBERED) {
        fs::remove_file(&path).ok();
    }
    cached(&path, || trial(encoder, target))
}

fn trial(encoder: &Unprepared, target: &Target) -> Result<Trial> {
    let context = encoder.context;
    let plan = plan(encoder, target)?;
    context.stage(&format!("Trying {target}"), 0, || {
        Ok(match probe::rate(&plan, context) {
            Ok(device) => Trial::Timed { device, cpu: encoder.on_cpu()?.rate(encoder.identity.input as usize)? },
            Err(cause) => Trial::Failed(cause),
        })
    })
}
