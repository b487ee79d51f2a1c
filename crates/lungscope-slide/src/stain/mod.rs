//! Stain normalisation (`macenko`, `reinhard`) and training augmentation (`augment`, `orient`). All change a tile's
//! pixels in place, and all changes of colour go through the lookup tables of `recolour`. `appearance` measures a tile as it was scanned.

mod appearance;
mod augment;
mod macenko;
mod matrix;
mod orient;
mod recolour;
mod reinhard;

pub use appearance::Appearance;
pub use augment::augment_stain;
pub use orient::{ORIENTATIONS, orient};
use serde::{Deserialize, Serialize};

use crate::pixels::Rgb;
use crate::{Slide, SlideError, TilePlan};
use macenko::Macenko;
use reinhard::Reinhard;

/// A pixel with every channel this bright is glass.
const GLASS: u8 = 220;
/// A pixel with every channel this dark is ink, a fold or an unscanned area.
const BLACK: u8 = 20;
/// Fewer tissue pixels than this say nothing of a slide's stain.
const MIN_PIXELS: usize = 500;
const SAMPLE_TILES: usize = 48;
/// At most this many pixels are taken from a tile.
const PIXELS_A_TILE: usize = 8192;

fn is_tissue(pixel: &Rgb) -> bool {
    pixel.iter().any(|&value| value < GLASS) && pixel.iter().any(|&value| value > BLACK)
}

/// How to bring slides to a common stain colour.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StainNormalisation {
    /// Leave the colours as scanned.
    #[default]
    None,
    /// Find the slide's haematoxylin and eosin, and redraw it with standard ones (Macenko et al. 2009).
    Macenko,
    /// Match the mean and spread of the tissue's colour (Reinhard et al. 2001).
    Reinhard,
}

/// A [`StainNormalisation`] fitted to one slide, to be applied to each of its tiles. The default changes nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct StainNormaliser(Option<Fit>);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fit {
    Macenko(Macenko),
    Reinhard(Reinhard),
}

impl StainNormaliser {
    /// Fits to RGB pixels sampled from one slide; glass and black among them are passed over. Pixels that are too few
    /// or too alike to show a stain give a normaliser that changes nothing.
    pub fn fit(method: StainNormalisation, rgb: &[u8]) -> Self {
        let tissue: Vec<Rgb> = rgb.as_chunks().0.iter().copied().filter(is_tissue).collect();
        Self(match method {
            StainNormalisation::None => None,
            _ if tissue.len() < MIN_PIXELS => None,
            StainNormalisation::Macenko => Macenko::fit(&tissue).map(Fit::Macenko),
            StainNormalisation::Reinhard => Reinhard::fit(&tissue).map(Fit::Reinhard),
        })
    }

    /// Fits to up to 48 tiles spread evenly over the candidates of `plan`, read on this thread; always the same ones.
    /// Reads nothing for [`StainNormalisation::None`].
    ///
    /// Fails if the file cannot be read.
    pub fn for_slide(method: StainNormalisation, slide: &Slide, plan: &TilePlan) -> Result<Self, SlideError> {
        if method == StainNormalisation::None {
            return Ok(Self::default());
        }
        let candidates = plan.candidates().len();
        let count = candidates.min(SAMPLE_TILES);
        let mut reader = plan.reader(slide);
        let mut sample = Vec::<Rgb>::new();
        for index in (0..count).map(|pick| (2 * pick + 1) * candidates / (2 * count)) {
            reader.read_block(&crate::TileBlock { tiles: index..index + 1 }, |_, rgb| {
                let pixels = rgb.unwrap_or_default().as_chunks().0;
                // An odd step does not keep to the same columns of a tile, whose side is even.
                sample.extend(pixels.iter().step_by(pixels.len().div_ceil(PIXELS_A_TILE) | 1));
                Ok::<_, SlideError>(())
            })?;
        }
        Ok(Self::fit(method, sample.as_flattened()))
    }

    /// Whether [`StainNormaliser::apply`] leaves tiles as they are, as it does when no stain could be made out.
    pub fn changes_nothing(&self) -> bool {
        self.0.is_none()
    }

    /// Recolours RGB pixels of the slide that it was fitted to.
    pub fn apply(&self, rgb: &mut [u8]) {
        match &self.0 {
            None => {}
            Some(Fit::Macenko(fit)) => fit.apply(rgb),
            Some(Fit::Reinhard(fit)) => fit.apply(rgb),
        }
    }
}
