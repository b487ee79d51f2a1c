//! Tissue detection and quality control. Losing real tissue is the worse error, so a doubtful tile is kept.
//!
//! There are two passes. `mask` applies the `background` rule at low resolution and drops small `fragments`.
//! `tile_filter` then checks each remaining tile at the encoder's resolution, because `pen` marks and `blur` differ
//! from tissue only in fine texture, and `blood` only in having no nuclei.

mod background;
mod blood;
mod blur;
mod fragments;
mod lattice;
mod mask;
mod pen;
mod tile_filter;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use mask::{MaskCell, TissueMask};
pub(crate) use tile_filter::{Rejection, TileFilter};

use crate::SquareMillimetres;

/// The kind of specimen on the slide.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TissueMode {
    /// A tissue section.
    #[default]
    Section,
    /// Scattered cells: any tile with a few cells is kept, unless none has a nucleus.
    Smear,
    /// Every readable tile is kept.
    All,
}

/// Which tiles to keep.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TissueRule {
    /// The kind of specimen, which sets the defaults below.
    pub mode: TissueMode,
    /// The minimum stained fraction of a tile: 0.15 for sections and 0.005 for smears unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_share: Option<f64>,
    /// The minimum area of a connected piece of tissue: 0.005 for sections and 0 for smears unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_fragment_mm2: Option<SquareMillimetres>,
    /// If given, a tile is glass, in any mode, when over this share of its pixels has a luma of 220 or more. This is
    /// a fixed rule from published methods, and unlike the others it drops pale tissue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_background: Option<f64>,
    /// Whether to drop pen marks.
    pub drop_pen: bool,
    /// Whether to drop tiles that are out of focus.
    pub drop_blur: bool,
}

impl Default for TissueRule {
    fn default() -> Self {
        Self {
            mode: TissueMode::Section,
            min_share: None,
            min_fragment_mm2: None,
            max_background: None,
            drop_pen: true,
            drop_blur: true,
        }
    }
}

impl TissueRule {
    pub(crate) fn min_share(&self) -> f64 {
        self.min_share.unwrap_or(if self.mode == TissueMode::Smear { 0.005 } else { 0.15 })
    }

    fn min_fragment(&self) -> SquareMillimetres {
        self.min_fragment_mm2.unwrap_or(SquareMillimetres(if self.mode == TissueMode::Smear { 0.0 } else { 0.005 }))
    }

    /// The rule for an image that is a single tile. Someone chose that field, so it is dropped only if it is blank or
    /// black.
    pub(crate) fn for_one_tile(&self) -> Self {
        let min_share = Some(self.min_share().min(0.02));
        let min_fragment_mm2 = Some(SquareMillimetres(0.0));
        Self { mode: self.mode, min_share, min_fragment_mm2, max_background: None, drop_pen: false, drop_blur: false }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        for (key, share) in [("min_share", self.min_share()), ("max_background", self.max_background.unwrap_or(1.0))] {
            if !(0.0..=1.0).contains(&share) {
                return Err(format!("{key} is {share}, and must be from 0 to 1"));
            }
        }
        if !(0.0..f64::INFINITY).contains(&self.min_fragment().0) {
            return Err(format!("min_fragment_mm2 is {}, and must be 0 or more", self.min_fragment().0));
        }
        Ok(())
    }
}

/// Why a tile was left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DropReason {
    /// Too little of it is stained, or the scanner skipped it.
    Glass,
    /// It belongs to a fragment smaller than `min_fragment_mm2`.
    SmallFragment,
    /// A pen mark.
    Pen,
    /// Red cells, without a nucleated cell. Only smears drop these.
    Blood,
    /// Out of focus, or without any detail.
    Blur,
    /// Mostly black.
    Black,
    /// Mostly transparent.
    Transparent,
    /// Some of its stored pixels could not be decoded.
    Unreadable,
    /// A reduced level shows tissue there, but the tile itself is blank.
    Missing,
}

impl fmt::Display for DropReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Glass => "glass",
            Self::SmallFragment => "small fragment",
            Self::Pen => "pen",
            Self::Blood => "blood",
            Self::Blur => "blur",
            Self::Black => "black",
            Self::Transparent => "transparent",
            Self::Unreadable => "unreadable",
            Self::Missing => "missing",
        })
    }
}
