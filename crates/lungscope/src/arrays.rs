//! The first steps of the pipeline in memory, for programs that bring the rest: tiles as pixels, and features as
//! numbers. All arrays are flat, in row order.

use std::path::Path;

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::Case;
use crate::encoder;
use crate::features::bag::Bag;
use crate::features::precision::with_fitting_precision;
use crate::input::positions::Positions;
use crate::input::slide::{TiledSlide, open_at_scale};
use crate::recipe::Recipe;

/// A slide's tissue tiles, exactly as [`Embed`](crate::Embed) gives them to the encoder.
pub struct TissueTiles {
    case: Case,
    slide: TiledSlide,
    /// Each tile's top left in level-0 pixels.
    pub corners: Vec<[i64; 2]>,
    /// The side in pixels of what [`TissueTiles::pixels`] gives.
    pub side: usize,
}

impl TissueTiles {
    /// Reads the slide through once. `mpp` replaces its scale. Fails if it cannot be read or has no usable scale,
    /// or if the encoder is unknown.
    pub fn find(path: &Path, mpp: Option<f64>, recipe: &Recipe, context: &Context) -> Result<Self> {
        let case = Case { mpp, ..Case::at(path, false) };
        let slide = open_at_scale(case.input(), &recipe.tiles, context)?;
        let side = encoder::identify(recipe, context)?.input;
        let slide = TiledSlide::new(slide, &recipe.tiles, side)?;
        let (kept, _) = context.stage("Tiling", case.weight(), || slide.kept_tiles(context, case.weight()))?;
        let corners = Positions::of(&slide.plan, kept.into_iter()).corners;
        Ok(Self { case, slide, corners, side: side as usize })
    }

    /// The RGB bytes of the tile at this index in `corners`. Fails if there is none, or the file has since changed.
    pub fn pixels(&self, tile: usize) -> Result<Vec<u8>> {
        let pixels = self.corners.get(tile).and_then(|&corner| self.slide.read_at(corner));
        pixels.ok_or_else(|| Error::file(&self.case.path, format!("has no readable tile {tile}. Open it again")))
    }
}

/// One row of numbers for each tile.
#[derive(Clone, Debug, PartialEq)]
pub struct Features {
    /// The rows.
    pub values: Vec<f32>,
    /// The length of a row.
    pub width: usize,
}

impl Features {
    /// Reads a feature file of any layout that `train` reads. Fails if it is not one, or is damaged.
    pub fn read(path: &Path) -> Result<Self> {
        let bag = Bag::open(path)?.without_screened_tiles();
        let mut values = Vec::new();
        values.try_reserve_exact(bag.tiles * bag.width).map_err(|_| Error::file(path, "does not fit in memory"))?;
        bag.stream(|rows| {
            values.extend_from_slice(rows);
            Ok(())
        })?;
        Ok(Self { values, width: bag.width })
    }

    /// The top left of each tile in a feature file, in level-0 pixels, if it says. Fails as [`Features::read`] does.
    pub fn corners(path: &Path) -> Result<Option<Vec<[i64; 2]>>> {
        Ok(Bag::open(path)?.without_screened_tiles().positions()?.map(|positions| positions.corners))
    }

    /// For each row of a feature file, how many of the slide's tiles it stands for. That is 1 unless they were selected.
    /// Fails as [`Features::read`] does.
    pub fn weights(path: &Path) -> Result<Vec<usize>> {
        let bag = Bag::open(path)?;
        Ok(bag.selection.as_ref().map_or_else(|| vec![1; bag.tiles], |selection| selection.weights()))
    }

    /// Runs the recipe's encoder on square RGB tiles of `side` pixels.
    ///
    /// Fails if that is not the encoder's input, or if its weights cannot be had.
    pub fn encode(pixels: &[u8], side: usize, recipe: &Recipe, context: &Context) -> Result<Self> {
        let mut identity = encoder::identify(recipe, context)?;
        // A transformer or an ONNX file resizes any tile itself.
        if identity.architecture.preprocessing().is_some() {
            identity.input = side.clamp(16, 1024) as u32;
        }
        let input = identity.input as usize;
        let tile_bytes = 3 * side * side;
        if side != input || !pixels.len().is_multiple_of(tile_bytes) {
            let remedy = "Resize them, or set encoder.input";
            return Err(Error::Request(format!("the encoder takes tiles of {input} px, not {side}. {remedy}")));
        }
        let encoder = encoder::load(&identity, &with_fitting_precision(context, &recipe.tiles))?;
        let tiles = pixels.len() / tile_bytes;
        let tile = |index: usize| {
            context.progress.advance(1);
            Ok(&pixels[index * tile_bytes..][..tile_bytes])
        };
        let values = context.stage("Encoding", tiles as u64, || encoder.encode_all(tiles, tile))?;
        Ok(Self { values, width: encoder.features() })
    }
}
