//! Vision transformers, from a preset, a model on Hugging Face or a folder.

use std::fs;
use std::path::{Path, PathBuf};

use lungscope_nn::{Architecture, Preprocessing, Transformer, TransformerConfig};
use serde::{Deserialize, Serialize};

use super::presets::{MPP, Preset};
use super::{cache, frozen_only, hub};
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::encoder::EncoderIdentity;
use crate::recipe::{EncoderChoice, Recipe};

const CONFIG: &str = "config.json";
const PREPROCESSOR: &str = "preprocessor_config.json";
const CONFIG_LIMIT_MB: u64 = 20;
pub(super) const REMEDY: &str = "Or copy the model's folder here and give --encoder FOLDER";

/// Where a transformer's files are.
pub(super) enum Location {
    Hub(String),
    Folder(PathBuf),
}

/// What the files say. It is cached, since working it out means reading gigabytes of weights.
#[derive(Serialize, Deserialize)]
struct Description {
    transformer: Transformer,
    sha256: String,
}

impl Location {
    /// Where the encoder of this `name` is, if it may be a transformer.
    pub fn of(name: &str) -> Option<Self> {
        let path = Path::new(name);
        let is_weights = cache::FILE_NAMES.iter().any(|name| path.ends_with(name));
        let folder = if is_weights { path.with_file_name(".") } else { path.into() };
        if folder.join(CONFIG).is_file() {
            return Some(Self::Folder(folder));
        }
        if !path.is_file()
            && let Some(preset) = Preset::named(name)
        {
            return Some(Self::Hub(preset.id.into()));
        }
        let id = name.trim_start_matches("hf-hub:").trim_start_matches("hf_hub:");
        // A mistyped path could name a patient, so it must not be sent to the hub.
        let is_path = path.parent().is_some_and(Path::exists);
        if is_path || !hub::is_id(id) {
            return None;
        }
        Some(Self::Hub(Preset::named(id).map_or(id, |preset| preset.id).into()))
    }

    /// Says which encoder it is under the recipe's settings. Its weights are then on this machine.
    pub fn identify(&self, recipe: &Recipe, context: &Context) -> Result<EncoderIdentity> {
        let choice = &recipe.encoder;
        let preset = self.preset();
        let Description { mut transformer, sha256 } = self.cached_description(preset, context)?;
        // The cached description may be of the time before this was a preset.
        transformer.preprocessing = preset.and_then(|preset| preset.preprocessing).unwrap_or(transformer.preprocessing);
        frozen_only(recipe).map_err(|cause| self.refuse(cause))?;
        transformer.pooling = choice.pooling.or(preset.map(|preset| preset.pooling)).unwrap_or(transformer.pooling);
        if let Some(side) = choice.side {
            let side = side as usize;
            transformer.preprocessing = Preprocessing { resized: side, margin: 0, side, ..transformer.preprocessing };
            transformer.check().map_err(|cause| self.refuse(format!("{cause}. Correct encoder.side")))?;
        }
        // It resizes tiles in its own way, so it takes them as they are cut.
        let input = recipe.tiles.size.clamp(32, 1024);
        if ![input, EncoderChoice::default().input].contains(&choice.input) {
            context
                .progress
                .note("encoder.input does not apply to a vision transformer; encoder.side sets what it sees.");
        }
        if let Some(Preset { id, licence, tile, saw_tcga, .. }) = preset {
            let advice = if (recipe.tiles.size, recipe.tiles.mpp) == (*tile, MPP) {
                String::new()
            } else {
                format!(" It is meant for other tiles: --set tiles.size={tile} --set tiles.mpp={MPP}.")
            };
            let tcga = if *saw_tcga {
                " It was pre-trained on TCGA, so a test on TCGA is not an external validation."
            } else {
                ""
            };
            context.progress.note(&format!("The encoder is {id}, under {licence}.{advice}{tcga}"));
        }
        let name = if let Self::Hub(id) = self { id.clone() } else { format!("a local {transformer}") };
        Ok(EncoderIdentity { name, architecture: Architecture::Transformer(transformer), sha256, input })
    }

    fn preset(&self) -> Option<&'static Preset> {
        match self {
            Self::Hub(id) => Preset::named(id),
            Self::Folder(folder) => Preset::of_folder(folder),
        }
    }

    fn cached_description(&self, preset: Option<&Preset>, context: &Context) -> Result<Description> {
        let key = match self {
            Self::Hub(id) => id.replace('/', "--"),
            Self::Folder(folder) => {
                let texts = [CONFIG, PREPROCESSOR].map(|file| files::fingerprint(&folder.join(file)).ok());
                files::cache_key(&weights_in(folder)?, (texts, preset.map(|preset| preset.id)))?
            }
        };
        let path = cache::folder(context).join(format!("{key}.json"));
        if let Some(cached) = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Description>(&bytes).ok())
            && cached.transformer.check().is_ok()
            && self.can_fetch(&cached.sha256, context)?
        {
            return Ok(cached);
        }
        let description = self.describe(preset.and_then(|preset| preset.preprocessing), context)?;
        files::write(&path, serde_json::to_vec(&description).expect("it is plain data"))?;
        Ok(description)
    }

    /// Whether the weights can be found later by their hash. The hub's can be downloaded again, but a folder's only
    /// if [`Self::describe`] has left a copy in the cache.
    fn can_fetch(&self, sha256: &str, context: &Context) -> Result<bool> {
        let Self::Folder(folder) = self else { return Ok(true) };
        let original = files::fingerprint(&weights_in(folder)?).ok();
        Ok(cache::paths(sha256, context).iter().any(|copy| files::fingerprint(copy).ok() == original))
    }

    fn describe(&self, known: Option<Preprocessing>, context: &Context) -> Result<Description> {
        let refuse = |cause: &dyn std::fmt::Display| {
            self.refuse(format!(
                "{cause}. Give a ViT or a DINOv2, as timm or transformers saves it, or export it to ONNX"
            ))
        };
        let config = TransformerConfig::parse(&self.text(CONFIG, context)?).map_err(|cause| refuse(&cause))?;
        let preprocessor = if known.is_none() && config.has_preprocessor() {
            self.text(PREPROCESSOR, context)?
        } else {
            String::new()
        };
        let preprocessing =
            known.map_or_else(|| config.preprocessing(&preprocessor), Ok).map_err(|cause| refuse(&cause))?;
        let (bytes, sha256) = self.weights(context)?;
        let weights = cache::parse(bytes).map_err(|cause| refuse(&cause))?;
        Ok(Description {
            transformer: config.transformer(&weights, preprocessing).map_err(|cause| refuse(&cause))?,
            sha256,
        })
    }

    fn text(&self, file: &str, context: &Context) -> Result<String> {
        let read = |folder: &Path| files::read_text(&folder.join(file), CONFIG_LIMIT_MB);
        let is_whole = |bytes: &[u8]| serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_ok();
        match self {
            Self::Folder(folder) if !folder.join(file).exists() => {
                let remedy = "Copy the model's whole folder";
                Err(self.refuse(format!("it has no {file}, which says how to prepare a tile. {remedy}")))
            }
            Self::Folder(folder) => read(folder),
            Self::Hub(id) => match hub::cached(id).and_then(|folder| read(&folder).ok()) {
                Some(text) if is_whole(text.as_bytes()) => Ok(text),
                _ => {
                    let is_right =
                        |download: &hub::Download| fs::read(&download.path).is_ok_and(|bytes| is_whole(&bytes));
                    files::read_text(&hub::download(id, &[file], is_right, REMEDY, context)?.path, CONFIG_LIMIT_MB)
                }
            },
        }
    }

    /// The weights file and its hash. Those in Hugging Face's own cache are not copied.
    fn weights(&self, context: &Context) -> Result<(Vec<u8>, String)> {
        match self {
            Self::Folder(folder) => {
                let path = weights_in(folder)?;
                let bytes = read_weights(&path)?;
                if !cache::is_whole(&path) {
                    let remedy = "Copy it again; a git clone needs `git lfs pull`";
                    return Err(Error::file(&path, format!("is cut short, or is not weights. {remedy}")));
                }
                cache::keep(&bytes, context).map(|sha256| (bytes, sha256))
            }
            Self::Hub(id) => {
                if let Some(path) =
                    hub::cached(id).into_iter().flat_map(cache::files_in).find(|path| cache::is_whole(path))
                {
                    let bytes = read_weights(&path)?;
                    let sha256 = files::sha256(&bytes);
                    return Ok((bytes, sha256));
                }
                let is_whole = |download: &hub::Download| cache::is_whole(&download.path);
                let download = hub::download(id, &cache::FILE_NAMES, is_whole, REMEDY, context)?;
                Ok((read_weights(&cache::adopt(&download, context)?)?, download.sha256.clone()))
            }
        }
    }

    fn refuse(&self, cause: impl std::fmt::Display) -> Error {
        match self {
            Self::Hub(id) => Error::Request(format!("{id} cannot be the encoder: {cause}")),
            Self::Folder(folder) => Error::file(folder, format!("cannot be the encoder: {cause}")),
        }
    }
}

/// The weights file of a model's `folder`.
pub(super) fn weights_in(folder: &Path) -> Result<PathBuf> {
    cache::files_in(folder).into_iter().find(|path| path.is_file()).ok_or_else(|| {
        Error::file(folder, format!("has no {}. Save the weights there as one file", cache::FILE_NAMES.join(" or ")))
    })
}

pub(super) fn read_weights(path: &Path) -> Result<Vec<u8>> {
    files::check_size(path, hub::SIZE_LIMIT_MB)?;
    fs::read(path).reading(path)
}
