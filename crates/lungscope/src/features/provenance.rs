//! How features were made. It travels in feature files and in models, so that unlike features are never mixed.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use lungscope_nn::Architecture;
use lungscope_slide::TissueCoverage;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, FileContext, Result};
use crate::recipe::Tiles;

/// The version of [`Origin`] and of the layout around it.
pub(crate) const FEATURES_FORMAT: u32 = 1;

/// Exactly which network made the features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EncoderIdentity {
    pub name: String,
    pub architecture: Architecture,
    /// Of the weights file.
    pub sha256: String,
    /// The side in pixels of what it sees.
    pub input: u32,
}

impl EncoderIdentity {
    /// Whether its weights come from a seed, and so from no training.
    pub fn is_seeded(&self) -> bool {
        self.name.split(' ').next() == Some(crate::encoder::SEEDED)
    }
}

/// The tiling and the encoder. Precision is no part of it: a model works at any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Method {
    pub tiles: Tiles,
    pub encoder: EncoderIdentity,
}

impl fmt::Display for Method {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { tiles, encoder } = self;
        write!(out, "{} at {} px, on ", encoder.name, encoder.input)?;
        match &tiles.ct {
            Some(ct) => write!(
                out,
                "CT crops of {} px at {} mm, from {} to {} HU",
                tiles.size, ct.spacing, ct.lowest_hu, ct.highest_hu
            ),
            None => write!(out, "tiles of {} px at {} µm/px", tiles.size, tiles.mpp),
        }
    }
}

impl Method {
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

/// What tiling found on one slide.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SlideFacts {
    pub width: u64,
    pub height: u64,
    /// Where level 0 starts on the scanner's canvas, from whose corner other tools count.
    #[serde(default)]
    pub origin: [u32; 2],
    /// Of level 0, as it was used: stated, given by the user, or assumed.
    pub mpp: f64,
    /// Of the tiles.
    pub achieved_mpp: f64,
    /// Whether the file is a plain image that was taken to be at the recipe's scale.
    pub scale_assumed: bool,
    /// Tiles that there was no time to read.
    pub unread: usize,
    /// Tiles of the regular grid that were left out, by reason.
    pub dropped: BTreeMap<String, usize>,
    /// How much of the tissue the tiles stand for. A scan has none, and nor have the first release's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<TissueCoverage>,
    /// Only bags in the cache have edge tiles, so that one encoding serves `embed` as well as the other commands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edge: Option<EdgeTiles>,
}

/// The tiles beyond the last whole row and column of a slide's grid.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct EdgeTiles {
    /// How many of the bag's last rows they are.
    pub tiles: usize,
    pub coverage_without: TissueCoverage,
}

/// All that a feature file of ours says about itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub format: u32,
    pub method: Method,
    pub precision: String,
    pub slide: SlideFacts,
    /// The slide's fingerprint, by which a model knows a training slide in either form.
    pub fingerprint: String,
}

impl Origin {
    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("an origin is plain data")
    }

    /// Reads what [`json`](Self::json) put in the file at `path`.
    pub fn parse(json: &[u8], path: &Path) -> Result<Self> {
        let origin: serde_json::Value = serde_json::from_slice(json).reading(path)?;
        if origin["format"].as_u64().is_some_and(|format| format > FEATURES_FORMAT.into()) {
            return Err(Error::file(path, "was written by a newer lungscope. Upgrade this one"));
        }
        serde_json::from_value(origin).reading(path)
    }
}
