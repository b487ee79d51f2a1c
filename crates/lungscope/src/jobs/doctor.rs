//! `doctor`: what this machine offers, and what is cached on it.

use itertools::Itertools;
use lungscope_nn::{Cpu, Cuda};
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::base::context::Context;
use crate::base::text::megabytes;
use crate::encoder;

/// Describes the machine and the cache as a JSON object. It changes nothing and uses no network.
pub fn doctor(context: &Context) -> Value {
    let files = WalkDir::new(&context.cache).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    let cached = files.filter(|file| file.is_file()).map(|file| file.len()).sum();
    let free = context.cache.ancestors().find_map(|folder| fs4::available_space(folder).ok());
    let weights = encoder::default_weights(context).map(|path| path.display().to_string());
    let cards = Cuda::visible_gpus();
    // Without a card the libraries are of no use, and they are slow to load.
    let libraries = if cards.is_ok() { Cuda::libraries() } else { Vec::new() };
    let libraries = libraries.into_iter().map(|(name, version)| match version {
        Ok(version) => format!("{name} {version}"),
        Err(remedy) => format!("{name} is {remedy}"),
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "device": context.device.name(),
        "instruction_sets": Cpu::all().iter().map(|cpu| cpu.isa().name()).collect_vec(),
        "precisions": context.device.precisions(),
        "threads": rayon::current_num_threads(),
        "gpu": cards.unwrap_or_else(|cause| vec![format!("none: {cause}")]),
        "gpu_libraries": libraries.collect_vec(),
        "openslide": lungscope_slide::openslide_version().unwrap_or_else(|remedy| remedy),
        "cache": {"folder": context.cache.to_string_lossy(), "size": megabytes(cached), "free": free.map(megabytes)},
        "weights": {encoder::RESNET50: weights.unwrap_or("not here yet; they are downloaded on first use".into())},
    })
}
