//! `doctor`: what this machine offers, and what is cached on it.

use std::collections::BTreeMap;

use lungscope_nn::{Cpu, Cuda, Precision};
use serde::Serialize;
use walkdir::WalkDir;

use crate::base::context::Context;
use crate::base::text::megabytes;
use crate::encoder;

/// This machine and its cache. Where something is missing, its text gives the remedy.
#[derive(Debug, Serialize)]
pub struct MachineDescription {
    version: &'static str,
    device: String,
    instruction_sets: Vec<&'static str>,
    precisions: Vec<Precision>,
    threads: usize,
    gpu: Vec<String>,
    gpu_libraries: Vec<String>,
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
    let gpus = Cuda::visible_gpus();
    MachineDescription {
        version: env!("CARGO_PKG_VERSION"),
        device: context.device.name(),
        instruction_sets: Cpu::all().iter().map(|cpu| cpu.isa().name()).collect(),
        precisions: context.device.precisions(),
        threads: rayon::current_num_threads(),
        // Without a GPU the libraries are of no use, and they are slow to load.
        gpu_libraries: if gpus.is_ok() { gpu_libraries() } else { Vec::new() },
        gpu: gpus.unwrap_or_else(|cause| vec![format!("none: {cause}")]),
        openslide: lungscope_slide::openslide_version().unwrap_or_else(|remedy| remedy),
        cache: describe_cache(context),
        weights: BTreeMap::from([(encoder::RESNET50, weights)]),
    }
}

fn gpu_libraries() -> Vec<String> {
    let libraries = Cuda::libraries().into_iter().map(|(name, version)| match version {
        Ok(version) => format!("{name} {version}"),
        Err(remedy) => format!("{name} is {remedy}"),
    });
    libraries.collect()
}

fn describe_cache(context: &Context) -> CacheDescription {
    let entries = WalkDir::new(&context.cache).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    let size = entries.filter(|entry| entry.is_file()).map(|file| file.len()).sum();
    // The folder may not exist yet.
    let free = context.cache.ancestors().find_map(|folder| fs4::available_space(folder).ok());
    CacheDescription {
        folder: context.cache.to_string_lossy().into(),
        size: megabytes(size),
        free: free.map(megabytes),
    }
}
