//! Finds an encoder's weights: in the cache, in Hugging Face's cache, in a user's file, or by download.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_nn::{Architecture, Encoder, Precision, Weights};

use super::imagenet::{IMAGENET, RESNET50, RESNET50_SHA256};
use super::prepared::{cannot_run, spec};
use super::{EncoderIdentity, cache, foundation, hub, presets};
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;

/// For the weights of a convolutional network.
const SIZE_LIMIT_MB: u64 = 1000;
const REMEDY: &str =
    "Try again, or copy it here and give --encoder FILE. To train without it, give --set encoder.pretrained=false";

/// Exactly the weights that `identity` names.
pub(crate) fn fetch(identity: &EncoderIdentity, context: &Context) -> Result<Weights> {
    let EncoderIdentity { name, sha256, architecture, .. } = identity;
    if let Architecture::Onnx(_) = architecture {
        return Err(cannot_run(
            identity,
            "an ONNX file can only be used frozen, and its inner layers are not accessible",
        ));
    }
    if identity.is_seeded() {
        return Ok(architecture.seeded_weights(0));
    }
    let is_right = |bytes: &[u8]| files::sha256(bytes) == *sha256;
    let found = locations(sha256, name, context).find_map(|path| fs::read(path).ok().filter(|bytes| is_right(bytes)));
    let bytes = match found {
        Some(bytes) => bytes,
        None if hub::is_id(name) => {
            let (names, remedy) = match architecture {
                Architecture::Transformer(_) => (&cache::FILE_NAMES[..], foundation::REMEDY),
                _ => (&cache::FILE_NAMES[..1], REMEDY),
            };
            let download = hub::download(name, names, |download| download.sha256 == *sha256, remedy, context)?;
            foundation::read_weights(&cache::adopt(&download, context)?)?
        }
        None => {
            let remedy = "Give the file that it was trained with: --encoder FILE";
            return Err(Error::Request(format!("the model needs {name} with SHA-256 {sha256}. {remedy}")));
        }
    };
    cache::parse(bytes).map_err(|cause| cannot_run(identity, cause))
}

/// Where the default encoder's weights are on this machine, if they are.
pub(crate) fn default_weights(context: &Context) -> Option<PathBuf> {
    locations(RESNET50_SHA256, RESNET50, context).find(|path| path.is_file())
}

/// Where the weights with some hash may be on this machine, if they are those of the model `id`.
fn locations(sha256: &str, id: &str, context: &Context) -> impl Iterator<Item = PathBuf> {
    cache::paths(sha256, context).into_iter().chain(hub::cached(id).into_iter().flat_map(cache::files_in))
}

pub(crate) fn hash(weights: &Weights) -> String {
    files::sha256(weights.to_safetensors().expect("a network's names are far within the format's limit"))
}

/// The hash of a hub model's weights: known beforehand, or else that of the copy first seen on this machine.
pub(super) fn hash_on_hub(id: &str, context: &Context) -> Result<String> {
    if id == RESNET50 {
        return Ok(RESNET50_SHA256.into());
    }
    let record = cache::folder(context).join(id.replace('/', "--"));
    if let Ok(sha256) = fs::read_to_string(&record) {
        return Ok(sha256);
    }
    let sha256 = match hub::cached(id).map(|folder| folder.join(cache::FILE_NAMES[0])) {
        Some(path) if cache::is_whole(&path) => cache::keep(&fs::read(&path).reading(&path)?, context)?,
        _ => {
            let is_whole = |download: &hub::Download| cache::is_whole(&download.path);
            let download = hub::download(id, &cache::FILE_NAMES[..1], is_whole, REMEDY, context)?;
            cache::adopt(&download, context).map(|_| download.sha256.clone())?
        }
    };
    files::write(&record, &sha256)?;
    Ok(sha256)
}

/// The weights file that `path` is, or that is in the model's folder there.
pub(super) fn file_at(path: &Path) -> Result<PathBuf> {
    if path.is_dir() { foundation::weights_in(path) } else { Ok(path.into()) }
}

/// Copies a user's convolutional network to the cache, and gives its architecture and hash.
pub(super) fn import(path: &Path, input: u32, context: &Context) -> Result<(Architecture, String)> {
    if !path.exists() {
        return Err(unknown_encoder(path));
    }
    let path = file_at(path)?;
    files::check_size(&path, SIZE_LIMIT_MB)?;
    let bytes = fs::read(&path).reading(&path)?;
    let Some(architecture) = detect_architecture(&bytes, input, context) else {
        let known = IMAGENET.iter().map(|(architecture, _)| architecture).join(", ");
        let remedy = "Give a file in timm's layout, or a vision transformer's folder with its config.json";
        return Err(Error::file(&path, format!("is not the weights of {known}. {remedy}")));
    };
    Ok((architecture, cache::keep(&bytes, context)?))
}

/// The first architecture that can be built from a weights file.
fn detect_architecture(bytes: &[u8], input: u32, context: &Context) -> Option<Architecture> {
    if files::sha256(bytes) == RESNET50_SHA256 {
        return Some(Architecture::ResNet50);
    }
    let weights = cache::parse(bytes.to_vec()).ok()?;
    let fits =
        |&architecture: &_| Encoder::new(context.device, &spec(architecture, input, Precision::F32), &weights).is_ok();
    IMAGENET.map(|(architecture, _)| architecture).into_iter().find(fits)
}

fn unknown_encoder(name: &Path) -> Error {
    let presets = presets::PRESETS.iter().map(|preset| preset.name.to_owned());
    let known = Architecture::ALL.iter().map(ToString::to_string).chain(presets).join(", ");
    let remedy = format!(
        "Give one of {known}, a Hugging Face id such as {RESNET50}, or the path of a model's folder, weights or ONNX file"
    );
    Error::Request(format!("there is no encoder \"{}\". {remedy}", name.display()))
}
