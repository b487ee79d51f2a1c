//! What tiling found on one slide. Feature files record it, so that it is known without the slide.

use std::collections::BTreeMap;

use lungscope_slide::{DropReason, TissueCoverage};
use serde::{Deserialize, Serialize};

use super::coverage::{NO_TISSUE, why_unread};
use super::slide::SMALLEST_SIDE;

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

impl SlideFacts {
    /// In a sentence or two, why a slide with this `coverage` gave no tile at all.
    pub fn why_no_tiles(&self, coverage: &TissueCoverage) -> String {
        let has = |reason| self.count(reason) > 0;
        if self.width.min(self.height) < SMALLEST_SIDE.into() {
            format!("The image is under {SMALLEST_SIDE} px a side. Give a larger one.")
        } else if let Some(cause) = why_unread(coverage) {
            cause
        } else if has(DropReason::Blood) {
            "Only blood was found, without nucleated cells.".into()
        } else if has(DropReason::Pen) {
            "Only ink was found. If it covers tissue, clean the slide and scan it again.".into()
        } else if has(DropReason::Black) && !has(DropReason::Glass) {
            "The image is black. Scan it again.".into()
        } else {
            NO_TISSUE.into()
        }
    }

    /// How many tiles were dropped for this reason.
    pub fn count(&self, reason: DropReason) -> usize {
        self.dropped.get(&reason.to_string()).copied().unwrap_or(0)
    }
}
