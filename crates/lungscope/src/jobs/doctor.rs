//! `doctor`: what this machine offers, and what is cached on it.

use std::collections::BTreeMap;

use lungscope_nn::{Cpu, Precision};
use lungscope_onnx::{Installation, Provider, Target};
use serde::Serialize;
use walkdir::WalkDir;

use crate::base::context::Context;
use crate::base::devices::DeviceChoice;
use crate::base::text::megabytes;
use crate::encoder;
use crate::encoder::onnx::probe;

/// This machine and its cache. Where something is missing, its text gives the remedy.
#[derive(Debug, Serialize)]
pub struct MachineDescription {
    version: &'static str,
    device: String,
    instruction_sets: Vec<&'static str>,
    precisions: Vec<Precision>,
    threads: usize,
    onnx_runtime: String,
    /// Each device of each provider, or else what is missing.
    gpu: Vec<String>,
    openslide: String,
    cache: CacheDescription,
    /// Where each encoder's weights are.
    weights: BTreeMap<&'static str, String>,
}

#[derive(Debug, Serialize)]
struct CacheDescription {
    folder: String,
    size: String,
    free: Option<String>,
}

/// Describes the machine and the cache. It changes nothing and uses no network.
pub fn doctor(context: &Context) -> MachineDescription {
    let weights = match encoder::default_weights(context) {
        Some(path) => path.display().to_string(),
        None => "not here yet; they are downloaded on first use".into(),
    };
    let runtime = Installation::find();
    MachineDescription {
        version: env!("CARGO_PKG_VERSION"),
        device: context.device.name(),
        instruction_sets: Cpu::all().iter().map(|cpu| cpu.isa().name()).collect(),
        precisions: context.device.precisions(),
        threads: rayon::current_num_threads(),
        gpu: if runtime.is_some() { devices(context) } else { vec![no_gpu()] },
        onnx_runtime: runtime.map_or("not installed".into(), |runtime| runtime.library.display().to_string()),
        openslide: lungscope_slide::openslide_version().unwrap_or_else(|remedy| remedy),
        cache: describe_cache(context),
        weights: BTreeMap::from([(encoder::RESNET50, weights)]),
    }
}

fn devices(context: &Context) -> Vec<String> {
    let (mut all, problems) = probe::devices(context).unwrap_or_else(|cause| (Vec::new(), vec![cause]));
    all.retain(|target| target.provider != Provider::Cpu);
    let describe = |target: &Target| {
        let option =
            if target.provider.is_gpu() { DeviceChoice::Gpu(Some(target.numbers[0])) } else { DeviceChoice::OpenVino };
        format!("{option} ({target})")
    };
    let none = (!all.iter().any(|target| target.provider.is_gpu())).then(no_gpu);
    none.into_iter().chain(all.iter().map(describe)).chain(problems).collect()
}

fn no_gpu() -> String {
    let any = DeviceChoice::Gpu(None);
    if any.is_installed() {
        "none that a provider can use; check the driver".into()
    } else {
        format!("none, as no provider is installed. {}", any.how_to_install())
    }
}

fn describe_cache(context: &Context) -> CacheDescription {
    let entries = WalkDir::new(&context.cache).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    let size = entries.filter(|entry| entry.is_file()).map(|file| file.len()).sum();
    // The folder may not exist yet.
    let folder = std::path::absolute(&context.cache).unwrap_or_default();
    let free = folder.ancestors().find_map(|folder| fs4::available_space(folder).ok());
    CacheDescription {
        folder: context.cache.to_string_lossy().into(),
        size: megabytes(size),
        free: free.map(megabytes),
    }
}
