//! From an encoder's name to its identity, from that to its `weights`, and from those to a `prepared` encoder.

mod cache;
mod encoding;
mod foundation;
mod hub;
mod identity;
mod imagenet;
mod normalisation;
pub(crate) mod onnx;
mod prepared;
mod presets;
mod weights;

use std::path::Path;
use std::time::Duration;

pub(crate) use cache::safetensors_metadata;
pub(crate) use encoding::{Encoding, InFlight, why_unencoded};
use foundation::Location;
pub(crate) use identity::EncoderIdentity;
use imagenet::RESNET50_SHA256;
pub(crate) use imagenet::{RESNET50, named_architecture};
use lungscope_nn::Architecture;
pub(crate) use onnx::export;
pub(crate) use onnx::import::is_named as names_onnx_file;
pub(crate) use prepared::{Unprepared, load, spec};
pub(crate) use presets::canonical_name;
pub(crate) use weights::{default_weights, fetch, hash};

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::recipe::{EncoderChoice, Recipe};

/// A tiny untrained network that needs no download, for the demo and for trying out a sheet.
pub(crate) const SEEDED: &str = "seeded";

/// Says which encoder the recipe names. Its weights are then in the cache, so a local file need be named only once.
pub(crate) fn identify(recipe: &Recipe, context: &Context) -> Result<EncoderIdentity> {
    let choice = &recipe.encoder;
    if names_onnx_file(&choice.name) {
        return onnx::import::identify(recipe, context);
    }
    if choice.normalisation.is_some() {
        return Err(Error::Request("encoder.normalisation is for an ONNX file. Leave it out".into()));
    }
    let name = recipe.encoder.name.to_lowercase();
    let identity = |name: &str, architecture, sha256| {
        let architecture = match architecture {
            // A head on frozen features reads ResNet-50 where CLAM does.
            Architecture::ResNet50 if !recipe.head.capabilities.labels_tiles => Architecture::ResNet50Layer3,
            // So a file of VGG-16's weights serves a CT recipe as the download does.
            Architecture::Vgg16 if recipe.is_for_ct() && choice.input < 64 => Architecture::Vgg16Crop,
            _ => architecture,
        };
        EncoderIdentity { name: name.into(), architecture, sha256, input: choice.input }
    };
    let named = named_architecture(&name);
    let mut transformer_error = None;
    if named.is_none()
        && let Some(location) = Location::of(&choice.name)
    {
        match location.identify(recipe, context) {
            Ok(identity) => return Ok(identity),
            // timm saves a config.json beside a convolutional network too, so it may still be one of those.
            Err(error) => transformer_error = Some(error),
        }
    }
    if transformer_error.is_none() && (choice.side.is_some() || choice.pooling.is_some()) {
        let remedy = "Leave them out; encoder.input sets a convolutional network's side";
        return Err(Error::Request(format!("encoder.side and encoder.pooling are for vision transformers. {remedy}")));
    }
    let Some(architecture) = named else {
        let imported = weights::import(Path::new(&choice.name), choice.input, context);
        let (architecture, sha256) = imported.map_err(|error| transformer_error.unwrap_or(error))?;
        let name = if sha256 == RESNET50_SHA256 { RESNET50.into() } else { format!("a local {architecture}") };
        return Ok(identity(&name, architecture, sha256));
    };
    match imagenet::hub_id(&name, architecture) {
        Some(id) if choice.pretrained => Ok(identity(id, architecture, weights::hash_on_hub(id, context)?)),
        _ => {
            let name = if name == SEEDED { name.clone() } else { format!("{SEEDED} {architecture}") };
            Ok(seeded(&name, identity(&name, architecture, String::new()).architecture, choice.input))
        }
    }
}

/// The screening encoder, if the recipe selects tiles. An untrained encoder is screened by one that needs no download.
pub(crate) fn identify_screen(recipe: &Recipe, context: &Context) -> Result<Option<EncoderIdentity>> {
    if recipe.tiles.select.is_none() {
        return Ok(None);
    }
    let usual = if recipe.encoder.name.eq_ignore_ascii_case(SEEDED) { SEEDED } else { RESNET50 };
    let name = recipe.encoder.screen.clone().unwrap_or(usual.into());
    let encoder = EncoderChoice { name, ..EncoderChoice::default() };
    identify(&Recipe { encoder, ..recipe.clone() }, context).map(Some)
}

/// How long the usual screening encoder takes over one tile, if our engine would run it. Nothing is downloaded, since
/// seeded weights take as long.
pub(crate) fn time_of_usual_screen(context: &Context) -> Option<Duration> {
    let screen = seeded(SEEDED, Architecture::ResNet50Layer3, EncoderChoice::default().input);
    let encoding = load(&screen, context).ok().filter(|encoding| !encoding.is_batched())?;
    Some(encoding.time_of_tile(screen.input))
}

/// For an encoder that cannot be trained. Fails with the cause and the remedy.
fn frozen_only(recipe: &Recipe) -> Result<(), &'static str> {
    if !recipe.encoder.pretrained || recipe.head.capabilities.trains_encoder {
        return Err("it can only be used frozen. Set encoder.pretrained=true and encoder.frozen=1");
    }
    Ok(())
}

/// An untrained encoder, whose weights come from a fixed seed.
pub(crate) fn seeded(name: &str, architecture: Architecture, input: u32) -> EncoderIdentity {
    EncoderIdentity { name: name.into(), architecture, sha256: hash(&architecture.seeded_weights(0)), input }
}

/// Whether the encoder that the recipe names has the `needed` weights, which are then in the cache.
pub(crate) fn supplies(recipe: &Recipe, needed: &EncoderIdentity, context: &Context) -> Result<bool> {
    let path = Path::new(&recipe.encoder.name);
    if names_onnx_file(&recipe.encoder.name) {
        return Ok(onnx::import::keep(path, context)? == needed.sha256);
    }
    if !(matches!(needed.architecture, Architecture::Transformer(_)) && path.exists()) {
        return Ok(identify(recipe, context)?.sha256 == needed.sha256);
    }
    // A model stores its transformer's configuration, so the weights file alone is enough.
    let bytes = foundation::read_weights(&weights::file_at(path)?)?;
    if files::sha256(&bytes) != needed.sha256 {
        return Ok(false);
    }
    cache::keep(&bytes, context)?;
    Ok(true)
}
