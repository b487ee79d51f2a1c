//! Encoders on ONNX Runtime: a user's file (`import`), or one of our networks written as one (`export`).
//!
//! `targets` finds the devices that a user named. `auto` chooses one itself, by trials that `probe` runs in another process.

pub(super) mod auto;
pub(crate) mod export;
pub(super) mod import;
pub(crate) mod probe;
pub(crate) mod targets;

use std::fs;
use std::path::{Path, PathBuf};

use lungscope_nn::{Architecture, AttentionForm, Encoder, Precision};
use lungscope_onnx::{NetworkFile, Plan, Sample, Signature, Target};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::prepared::{Unprepared, cannot_run};
use super::spec;
use crate::base::error::Result;
use crate::base::files;

/// Rises whenever the ONNX that we write changes, so that no cached file is used.
const EXPORT_VERSION: u32 = 1;

/// How to run an encoder on a `target`. The files that this needs are then in the cache.
pub(crate) fn plan(encoder: &Unprepared, target: &Target) -> Result<Plan> {
    let Unprepared { identity, context, .. } = encoder;
    let precision = encoder.precision();
    if let Architecture::Onnx(interface) = identity.architecture {
        let (exact, sample) = import::open(&identity.sha256, interface.preprocessing, context)?;
        // A file in f16 is checked as our own are, and has no f32 to fall back on.
        let is_half = exact.signature.has_f16;
        let is_lowered = is_half || precision == Precision::Auto && target.provider.lowers_by_itself();
        let precision = if is_half { Precision::F16 } else { precision };
        let reduced = is_lowered.then(|| exact.clone());
        return Ok(Plan { target: target.clone(), precision, exact, reduced, sample, multiply_adds: None });
    }
    let form = target.provider.attention_form();
    let exact = exported(encoder, Precision::F32, form)?;
    let reduced = match target.provider.reduced_precision() {
        _ if precision == Precision::F32 => None,
        Precision::F16 => Some(exported(encoder, Precision::F16, form)?),
        _ => Some(exact.clone()),
    };
    let sample = cached(&folder_of(encoder).join("sample.json"), || {
        let exact = spec(identity.architecture, exact.side as u32, Precision::F32);
        // The sample's tiles are what the network sees, so they must not be resized or cropped again.
        let engine = Encoder::new(context.device, &exact, &(encoder.weights)()?).map(Encoder::without_resizing);
        let engine = engine.map_err(|cause| cannot_run(identity, cause))?;
        Sample::of_engine(&engine, exact.side).map_err(|cause| cannot_run(identity, cause))
    })?;
    let multiply_adds = encoder.spec(Precision::F32).multiply_adds();
    Ok(Plan { target: target.clone(), precision, exact, reduced, sample, multiply_adds })
}

fn folder_of(encoder: &Unprepared) -> PathBuf {
    let Unprepared { identity, context, .. } = encoder;
    let side = encoder.spec(Precision::F32).network_side();
    context.cache.join("encoders").join(files::name_for((
        EXPORT_VERSION,
        &identity.sha256,
        identity.architecture,
        side,
    )))
}

fn exported(encoder: &Unprepared, precision: Precision, form: AttentionForm) -> Result<NetworkFile> {
    let spec = encoder.spec(precision);
    let path = folder_of(encoder).join(format!("{precision}-{form:?}.onnx").to_lowercase());
    if !path.is_file() {
        export::write_encoder(encoder.identity, &(encoder.weights)()?, precision, form, &path)?;
    }
    let side = spec.network_side();
    Ok(NetworkFile { path, signature: Signature::of_ours(side), side, mean: spec.mean, std: spec.std })
}

/// What is stored at `path`, or else what `make` gives, which is then stored there.
fn cached<T: Serialize + DeserializeOwned>(path: &Path, make: impl FnOnce() -> Result<T>) -> Result<T> {
    if let Some(stored) = fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        return Ok(stored);
    }
    let made = make()?;
    files::write(path, serde_json::to_vec(&made).expect("it is plain data"))?;
    Ok(made)
}
