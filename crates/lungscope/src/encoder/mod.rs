//! From an encoder's name to its weights, and from those to an encoder that is ready to run.

mod cache;
mod foundation;
mod hub;
mod identity;
mod presets;

use std::fs;
use std::path::{Path, PathBuf};

use foundation::Source;
pub(crate) use identity::EncoderIdentity;
use itertools::Itertools;
use lungscope_nn::{Architecture, Encoder, EncoderSpec, Precision, Weights};
pub(crate) use presets::canonical_name;

use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::recipe::{HeadKind, Recipe};

pub(crate) const RESNET50: &str = "timm/resnet50.tv_in1k";
const RESNET50_SHA256: &str = "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888";
/// A tiny untrained network that needs no download, for the demo and for trying out a sheet.
pub(crate) const SEEDED: &str = "seeded";

/// For the weights of a convolutional network.
const SIZE_LIMIT_MB: u64 = 1000;
const REMEDY: &str =
    "Try again, or copy it here and give --encoder FILE. To train without it, give --set encoder.pretrained=false";

/// Each architecture's ImageNet weights. Of those that the same weights fit, the deepest stands first.
const IMAGENET: [(Architecture, &str); 11] = [
    (Architecture::ResNet152, "timm/resnet152.tv_in1k"),
    (Architecture::ResNet50, RESNET50),
    (Architecture::ResNet50Layer3, RESNET50),
    (Architecture::ResNet34, "timm/resnet34.tv_in1k"),
    (Architecture::ResNet18, "timm/resnet18.tv_in1k"),
    (Architecture::Vgg19, "timm/vgg19.tv_in1k"),
    (Architecture::Vgg16, "timm/vgg16.tv_in1k"),
    (Architecture::Vgg16Crop, "timm/vgg16.tv_in1k"),
    (Architecture::InceptionV3, "timm/inception_v3.tv_in1k"),
    (Architecture::Xception, "timm/legacy_xception.tf_in1k"),
    (Architecture::NasNetLarge, "timm/nasnetalarge.tf_in1k"),
];

/// Says which encoder the recipe names. Its weights are then in the cache, so a local file need be named only once.
pub(crate) fn identify(recipe: &Recipe, context: &Context) -> Result<EncoderIdentity> {
    let choice = &recipe.encoder;
    let name = recipe.encoder.name.to_lowercase();
    let identity = |name: &str, architecture, sha256| {
        let architecture = match architecture {
            // A head on frozen features reads ResNet-50 where CLAM does.
            Architecture::ResNet50 if recipe.head.kind != HeadKind::Tile => Architecture::ResNet50Layer3,
            // So a file of VGG-16's weights serves a CT recipe as the download does.
            Architecture::Vgg16 if recipe.tiles.ct.is_some() && choice.input < 64 => Architecture::Vgg16Crop,
            _ => architecture,
        };
        EncoderIdentity { name: name.into(), architecture, sha256, input: choice.input }
    };
    let named = named_architecture(&name);
    let transformer =
        Source::of(&choice.name).filter(|_| named.is_none()).map(|source| source.identify(recipe, context));
    let refusal = match transformer {
        Some(Ok(identity)) => return Ok(identity),
        refusal => refusal.and_then(Result::err),
    };
    if refusal.is_none() && (choice.side.is_some() || choice.pooling.is_some()) {
        let remedy = "Leave them out; encoder.input sets a convolutional network's side";
        return Err(Error::Request(format!("encoder.side and encoder.pooling are for vision transformers. {remedy}")));
    }
    let Some(architecture) = named else {
        // timm saves a config.json beside a convolutional network too.
        let adopted = adopt(Path::new(&choice.name), choice.input, context);
        let (architecture, sha256) = adopted.map_err(|error| refusal.unwrap_or(error))?;
        let name = if sha256 == RESNET50_SHA256 { RESNET50.into() } else { format!("a local {architecture}") };
        return Ok(identity(&name, architecture, sha256));
    };
    let usual = IMAGENET.iter().find(|(known, _)| *known == architecture).map(|(_, id)| *id);
    match hub_name(&name).map(|_| name.as_str()).or(usual).filter(|_| choice.pretrained) {
        Some(id) => Ok(identity(id, architecture, hash_of(id, context)?)),
        None => {
            let name = if name == SEEDED { name.clone() } else { format!("{SEEDED} {architecture}") };
            Ok(seeded(&name, identity(&name, architecture, String::new()).architecture, choice.input))
        }
    }
}

/// The architecture in an id such as `timm/resnet18.a1_in1k`.
fn hub_name(name: &str) -> Option<&str> {
    name.strip_prefix("timm/").filter(|_| hub::is_id(name))?.split('.').next()
}

/// The architecture that an encoder's name states. A file's does not.
pub(crate) fn named_architecture(name: &str) -> Option<Architecture> {
    let name = name.to_lowercase();
    if name == SEEDED {
        Some(Architecture::Tiny)
    } else {
        hub_name(&name).unwrap_or(&name).trim_start_matches("legacy_").parse().ok()
    }
}

pub(crate) fn seeded(name: &str, architecture: Architecture, input: u32) -> EncoderIdentity {
    EncoderIdentity { name: name.into(), architecture, sha256: hash(&architecture.seeded_weights(0)), input }
}

pub(crate) fn hash(weights: &Weights) -> String {
    files::sha256(weights.to_safetensors().expect("a network's names are far within the format's limit"))
}

/// Copies a user's file to the cache, and tells its architecture and hash.
fn adopt(path: &Path, input: u32, context: &Context) -> Result<(Architecture, String)> {
    if !path.exists() {
        let presets = presets::PRESETS.iter().map(|preset| preset.name.to_owned());
        let known = Architecture::ALL.iter().map(ToString::to_string).chain(presets).join(", ");
        let remedy = format!(
            "Give one of {known}, a Hugging Face id such as {RESNET50}, or the path of a model's folder or weights"
        );
        return Err(Error::Request(format!("there is no encoder \"{}\". {remedy}", path.display())));
    }
    let path = if path.is_dir() { foundation::weights_in(path)? } else { path.into() };
    files::check_size(&path, SIZE_LIMIT_MB)?;
    let bytes = fs::read(&path).reading(&path)?;
    let sha256 = files::sha256(&bytes);
    let fitting = || {
        let weights = cache::parse(bytes.clone()).ok()?;
        let fits = |&architecture: &_| {
            Encoder::new(context.device, &spec(architecture, input, Precision::F32), &weights).is_ok()
        };
        IMAGENET.map(|(architecture, _)| architecture).into_iter().find(fits)
    };
    let architecture = if sha256 == RESNET50_SHA256 { Some(Architecture::ResNet50) } else { fitting() };
    let architecture = architecture.ok_or_else(|| {
        let known = IMAGENET.iter().map(|(architecture, _)| architecture).join(", ");
        let remedy = "Give a file in timm's layout, or a vision transformer's folder with its config.json";
        Error::file(&path, format!("is not the weights of {known}. {remedy}"))
    })?;
    cache::keep(&bytes, context).map(|sha256| (architecture, sha256))
}

/// The hash of a hub model's weights: known beforehand, or else that of the copy first seen on this machine.
fn hash_of(id: &str, context: &Context) -> Result<String> {
    if id == RESNET50 {
        return Ok(RESNET50_SHA256.into());
    }
    let note = cache::folder(context).join(id.replace('/', "--"));
    if let Ok(sha256) = fs::read_to_string(&note) {
        return Ok(sha256);
    }
    let found = hub::cached(id).and_then(|folder| fs::read(folder.join(cache::FILE_NAMES[0])).ok());
    let download = || hub::download(id, &cache::FILE_NAMES[..1], cache::is_whole, REMEDY, context);
    let sha256 = cache::keep(&found.filter(|bytes| cache::is_whole(bytes)).map_or_else(download, Ok)?, context)?;
    files::write(&note, &sha256).map(|()| sha256)
}

/// Where the weights with some hash may be on this machine, if they are those of the model `id`.
fn places(sha256: &str, id: &str, context: &Context) -> impl Iterator<Item = PathBuf> {
    cache::places(sha256, context).into_iter().chain(hub::cached(id).into_iter().flat_map(cache::files_in))
}

/// Where the default encoder's weights are on this machine, if they are.
pub(crate) fn default_weights(context: &Context) -> Option<PathBuf> {
    places(RESNET50_SHA256, RESNET50, context).find(|path| path.is_file())
}

/// Whether the encoder that the recipe names has the `needed` weights, which are then in the cache.
pub(crate) fn supplies(recipe: &Recipe, needed: &EncoderIdentity, context: &Context) -> Result<bool> {
    let path = Path::new(&recipe.encoder.name);
    if !(matches!(needed.architecture, Architecture::Transformer(_)) && path.exists()) {
        return Ok(identify(recipe, context)?.sha256 == needed.sha256);
    }
    // The model knows all else about its transformer.
    let bytes = foundation::read_weights(&if path.is_dir() { foundation::weights_in(path)? } else { path.into() })?;
    Ok(files::sha256(&bytes) == needed.sha256 && cache::keep(&bytes, context).map(|_| true)?)
}

/// Exactly the weights that `identity` names.
pub(crate) fn fetch(identity: &EncoderIdentity, context: &Context) -> Result<Weights> {
    let EncoderIdentity { name, sha256, architecture, .. } = identity;
    if identity.is_seeded() {
        return Ok(architecture.seeded_weights(0));
    }
    let is_right = |bytes: &[u8]| files::sha256(bytes) == *sha256;
    let found = places(sha256, name, context).find_map(|path| fs::read(path).ok().filter(|bytes| is_right(bytes)));
    let bytes = match found {
        Some(bytes) => bytes,
        None if hub::is_id(name) => {
            let (names, remedy) = match architecture {
                Architecture::Transformer(_) => (&cache::FILE_NAMES[..], foundation::REMEDY),
                _ => (&cache::FILE_NAMES[..1], REMEDY),
            };
            let bytes = hub::download(name, names, is_right, remedy, context)?;
            cache::keep(&bytes, context).map(|_| bytes)?
        }
        None => {
            let remedy = "Give the file that it was trained with: --encoder FILE";
            return Err(Error::Request(format!("the model needs {name} with SHA-256 {sha256}. {remedy}")));
        }
    };
    cache::parse(bytes).map_err(|cause| refused(identity, cause))
}

/// The encoder that `identity` names.
pub(crate) fn load(identity: &EncoderIdentity, context: &Context) -> Result<Encoder> {
    prepare(identity, context, || fetch(identity, context))
}

/// Preparing an encoder takes a while, so its prepared form is cached, and `weights` is seldom called.
pub(crate) fn prepare<W: std::borrow::Borrow<Weights>>(
    identity: &EncoderIdentity,
    context: &Context,
    weights: impl FnOnce() -> Result<W>,
) -> Result<Encoder> {
    let device = context.device;
    let spec = spec(identity.architecture, identity.input, context.precision);
    let key = files::sha256(format!("{} {}", identity.sha256, spec.cache_key(device)));
    let prepared = context.cache.join("encoders").join(&key[..32]);
    if let Some(encoder) = fs::read(&prepared).ok().and_then(|bytes| Encoder::from_bytes(device, &spec, &bytes).ok()) {
        return Ok(encoder);
    }
    let encoder = Encoder::new(device, &spec, weights()?.borrow()).map_err(|cause| refused(identity, cause))?;
    files::write(&prepared, encoder.to_bytes())?;
    Ok(encoder)
}

pub(crate) fn spec(architecture: Architecture, input: u32, precision: Precision) -> EncoderSpec {
    EncoderSpec::new(architecture, input as usize, precision)
}

fn refused(identity: &EncoderIdentity, cause: impl std::fmt::Display) -> Error {
    Error::Request(format!("the encoder {} cannot run: {cause}", identity.name))
}
