//! Weights files: their two formats, and the cache that holds them under their hash.

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use lungscope_nn::Weights;
use safetensors::SafeTensors;

use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::files;

/// What a model's folder calls its weights, the preferred first. UNI and H-optimus-0 are published only as the second.
pub(super) const FILE_NAMES: [&str; 2] = ["model.safetensors", "pytorch_model.bin"];

/// The files in a model's `folder` that may be its weights.
pub(super) fn files_in(folder: impl AsRef<Path>) -> [PathBuf; 2] {
    FILE_NAMES.map(|name| folder.as_ref().join(name))
}

/// Whether the bytes are a zip archive, as `torch.save` writes.
fn is_pickled(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04")
}

/// Both formats state where they end, so a file that was cut short shows it.
pub(super) fn is_whole(bytes: &[u8]) -> bool {
    if is_pickled(bytes) {
        zip::ZipArchive::new(Cursor::new(bytes)).is_ok()
    } else {
        SafeTensors::deserialize(bytes).is_ok()
    }
}

/// A pickle is read as data, and nothing in it is run. Fails with the cause.
pub(super) fn parse(mut bytes: Vec<u8>) -> Result<Weights, String> {
    if is_pickled(&bytes) {
        let converted = anamnesis::parse_pth_bytes(bytes).and_then(|pickled| pickled.to_safetensors_bytes());
        bytes = converted.map_err(|cause| format!("not a plain PyTorch state dictionary ({cause})"))?;
    }
    Weights::from_safetensors(&bytes).map_err(|cause| cause.to_string())
}

pub(super) fn folder(context: &Context) -> PathBuf {
    context.cache.join("weights")
}

/// Where weights with this hash are kept, in each format.
pub(super) fn paths(sha256: &str, context: &Context) -> [PathBuf; 2] {
    ["safetensors", "bin"].map(|format| folder(context).join(format!("{sha256}.{format}")))
}

/// Puts weights in the cache under their hash, and gives that.
pub(super) fn keep(bytes: &[u8], context: &Context) -> Result<String> {
    let sha256 = files::sha256(bytes);
    let [safetensors, pickled] = &paths(&sha256, context);
    let path = if is_pickled(bytes) { pickled } else { safetensors };
    if !fs::read(path).is_ok_and(|kept| kept == bytes) {
        files::write(path, bytes)?;
    }
    Ok(sha256)
}
