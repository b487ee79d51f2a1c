//! How features were made. It travels in feature files and in models, so that unlike features are never mixed.

use std::fmt;
use std::path::Path;

use lungscope_slide::Appearance;
use serde::{Deserialize, Serialize};

use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::encoder::{self, EncoderIdentity};
use crate::input::facts::SlideFacts;
use crate::recipe::{Recipe, Tiles};

/// The version of [`Provenance`] and of the layout around it, for a file with a row for every tile.
pub(crate) const FEATURES_FORMAT: u32 = 1;
/// That of a file of selected tiles, which an earlier release would take for a whole slide.
pub(crate) const SELECTED_FORMAT: u32 = 2;

/// The tiling and the encoder. Precision is no part of it: a model works at any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FeatureSpec {
    pub tiles: Tiles,
    pub encoder: EncoderIdentity,
    /// The encoder whose features choose the tiles, if `tiles.select` is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub screen: Option<EncoderIdentity>,
}

impl fmt::Display for FeatureSpec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { tiles, encoder, screen } = self;
        write!(out, "{} at {} px, on ", encoder.name, encoder.input)?;
        match &tiles.ct {
            Some(ct) => write!(
                out,
                "CT crops of {} px at {} mm, from {} to {} HU",
                tiles.size, ct.spacing, ct.lowest_hu, ct.highest_hu
            ),
            None => write!(out, "tiles of {} px at {} µm/px", tiles.size, tiles.mpp),
        }?;
        match tiles.select.zip(screen.as_ref()) {
            Some((count, screen)) => write!(out, ", {count} of them selected with {}", screen.name),
            None => Ok(()),
        }
    }
}

impl FeatureSpec {
    /// For an encoder that reads every tile.
    pub fn of_all_tiles(tiles: &Tiles, encoder: EncoderIdentity) -> Self {
        Self { tiles: Tiles { select: None, ..tiles.clone() }, encoder, screen: None }
    }

    /// Fails if an encoder that the recipe names is unknown, or its weights cannot be had.
    pub fn of_recipe(recipe: &Recipe, context: &Context) -> Result<Self> {
        Ok(Self {
            tiles: recipe.tiles.clone(),
            encoder: encoder::identify(recipe, context)?,
            screen: encoder::identify_screen(recipe, context)?,
        })
    }

    /// Says how `self` differs from `expected`, if it does.
    pub fn difference_from(&self, expected: &Self) -> Option<String> {
        (self != expected).then(|| {
            if self.to_string() == expected.to_string() {
                format!("was made by {self}, but with other weights or another rule for tissue or stain")
            } else {
                format!("was made by {self}, not {expected}")
            }
        })
    }
}

/// All that a feature file of ours says about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Provenance {
    pub format: u32,
    pub method: FeatureSpec,
    pub precision: String,
    pub slide: SlideFacts,
    /// The slide's fingerprint, by which a model knows a training slide in either form.
    pub fingerprint: String,
    /// Of a sample of the tiles, before any stain normalisation. Empty for a scan, and in files that did not record it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub appearance: Vec<Appearance>,
    /// For each row of a file of selected tiles, how many of the slide's tiles it stands for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub weights: Vec<usize>,
}

impl Provenance {
    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("provenance is plain data")
    }

    /// Reads what [`json`](Self::json) put in the file at `path`.
    pub fn parse(json: &[u8], path: &Path) -> Result<Self> {
        /// All that can be read of a format that is unknown.
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        let Version { format } = serde_json::from_slice(json).reading(path)?;
        if format > SELECTED_FORMAT.into() {
            return Err(Error::file(path, "was written by a newer lungscope. Upgrade this one"));
        }
        serde_json::from_slice(json).reading(path)
    }
}
