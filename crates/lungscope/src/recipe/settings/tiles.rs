//! How slides are cut, and how outlines label the tiles.

use lungscope_slide::{MicronsPerPixel, StainNormalisation, Tiling, TissueRule};
use serde::{Deserialize, Serialize};

use super::CtViews;

/// How slides are cut.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tiles {
    /// Microns per pixel.
    pub mpp: f64,
    /// A tile's side in pixels at that scale.
    pub size: u32,
    /// How each slide's colours are brought to a standard, if at all.
    pub stain: StainNormalisation,
    /// Which tiles are kept.
    pub tissue: TissueRule,
    /// How many tiles of a slide the encoder reads, once a screening encoder has read them all. Nothing means all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub select: Option<usize>,
    /// Makes the cases CT scans, and their tiles views of one lesion. Of the rest, only `size` then counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ct: Option<CtViews>,
}

impl Default for Tiles {
    fn default() -> Self {
        Self {
            mpp: 0.5,
            size: 256,
            stain: StainNormalisation::None,
            tissue: TissueRule::default(),
            select: None,
            ct: None,
        }
    }
}

impl Tiles {
    pub(crate) fn tiling(&self, output_size: u32) -> Tiling {
        Tiling { mpp: MicronsPerPixel(self.mpp), size: self.size, output_size, tissue: self.tissue }
    }
}

/// How outlines label the tiles that a tile model learns from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Outlines {
    /// Whether outlines are used at all. Without them every tile has its slide's label.
    pub enabled: bool,
    /// The annotators to learn from, by majority. Empty means all.
    pub annotators: Vec<String>,
    /// The label of the tissue outside all outlines. Empty leaves it without one.
    pub rest: String,
    /// Whether small classes are cut with overlap, until they are about as large as the largest.
    pub overlap: bool,
    /// The least share of a tile that lies inside a class's outlines.
    pub min_inside: f64,
    /// Whether a tumour slide without outlines labels all its tissue even though other slides have outlines.
    pub inherit: bool,
    /// Whether a region of a general name, such as "tumour", takes its slide's finer label.
    pub refine: bool,
    /// The names of regions that label nothing.
    pub ignore: Vec<String>,
}

impl Default for Outlines {
    fn default() -> Self {
        Self {
            enabled: true,
            annotators: Vec::new(),
            rest: String::new(),
            overlap: false,
            min_inside: 0.8,
            inherit: false,
            refine: true,
            ignore: Vec::new(),
        }
    }
}
