//! Weights files: their two formats, and the cache that holds them under their hash.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use lungscope_nn::Weights;
use safetensors::tensor::Metadata;

use super::hub::Download;
use crate::base::context::Context;
use crate::base::error::{FileContext, Result};
use crate::base::files;

/// What a model's folder calls its weights, the preferred first. UNI and H-optimus-0 are published only as the second.
pub(super) const FILE_NAMES: [&str; 2] = ["model.safetensors", "pytorch_model.bin"];
/// That of the safetensors format.
const HEADER_LIMIT: u64 = 100_000_000;

/// The files in a model's `folder` that may be its weights.
pub(super) fn files_in(folder: impl AsRef<Path>) -> [PathBuf; 2] {
    FILE_NAMES.map(|name| folder.as_ref().join(name))
}

/// Whether the bytes are a zip archive, as `torch.save` writes.
fn is_pickled(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04")
}

/// The free text of a safetensors file that is whole. Only its header is read.
pub(crate) fn safetensors_metadata(path: &Path) -> Option<HashMap<String, String>> {
    let mut file = File::open(path).ok()?;
    let mut length = [0; 8];
    file.read_exact(&mut length).ok()?;
    let mut header = vec![0; Some(u64::from_le_bytes(length)).filter(|&length| length <= HEADER_LIMIT)? as usize];
    file.read_exact(&mut header).ok()?;
    let tensors: Metadata = serde_json::from_slice(&header).ok()?;
    let is_whole = file.metadata().ok()?.len() == (length.len() + header.len() + tensors.data_len()) as u64;
    is_whole.then(|| tensors.metadata().clone().unwrap_or_default())
}

fn is_whole_archive(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| zip::ZipArchive::new(file).is_ok())
}

/// Both formats state where they end, so a file that was cut short shows it.
pub(super) fn is_whole(path: &Path) -> bool {
    safetensors_metadata(path).is_some() || is_whole_archive(path)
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

/// Moves downloaded weights under their hash, and gives their new place.
pub(super) fn adopt(download: &Download, context: &Context) -> Result<PathBuf> {
    let [safetensors, pickled] = paths(&download.sha256, context);
    let path = if safetensors_metadata(&download.path).is_some() { safetensors } else { pickled };
    fs::create_dir_all(folder(context)).and_then(|()| fs::rename(&download.path, &path)).writing(&path)?;
    Ok(path)
}
