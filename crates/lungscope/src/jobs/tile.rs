//! `tile`: where a slide's tissue tiles are, and a picture of what was kept and why.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};
use lungscope_slide::{TilePlan, Tiling};

use super::for_each_case;
use crate::cohort::{self, Case, PREVIEW_SUFFIX, Supplements};
use crate::context::Context;
use crate::error::Result;
use crate::features::extract::{open_at_scale, positions, share_of, slide_facts};
use crate::features::h5::Contents;
use crate::features::provenance::SlideFacts;
use crate::{Recipe, files};

/// Writes `<id>.h5`, with the position of each tissue tile, and `<id>.preview.png` for every slide or image.
#[derive(Clone, Debug)]
pub struct Tile {
    /// Files, folders or sheets.
    pub inputs: Vec<PathBuf>,
    /// The folder to write to.
    pub output: PathBuf,
    /// Sets the tiling.
    pub recipe: Recipe,
    /// Scales that the files lack.
    pub supplements: Supplements,
    /// Whether to write each tile too, as `<id>/<x>_<y>.png`.
    pub images: bool,
}

/// One slide that was cut into tiles.
#[derive(Clone, Debug)]
pub struct Tiled {
    /// The case's id.
    pub case: String,
    /// The `.h5` file that was written.
    pub path: PathBuf,
    /// How many tiles were kept.
    pub kept: usize,
    /// How many were not, by reason.
    pub dropped: BTreeMap<String, usize>,
    /// The tiles' true scale in µm/px; nothing for an image that was only assumed to be at the recipe's.
    pub mpp: Option<f64>,
}

impl Tiled {
    pub(super) fn new(case: &Case, path: PathBuf, kept: usize, facts: SlideFacts) -> Self {
        let mpp = (!facts.scale_assumed).then_some(facts.achieved_mpp);
        Self { case: case.id.clone(), path, kept, dropped: facts.dropped, mpp }
    }
}

impl Tile {
    /// Tells `done` of each case in turn. Fails only if nothing can start.
    pub fn run(&self, context: &Context, mut done: impl FnMut(Result<Tiled>)) -> Result<()> {
        let cases = cohort::gather_slides(&self.inputs, &self.output, &self.supplements, context)?;
        for_each_case("Tiling", &cases, context, |case| self.tile(case, context), |_, result| done(result));
        Ok(())
    }

    fn tile(&self, case: &Case, context: &Context) -> Result<Tiled> {
        let tiling = Tiling { output_size: self.recipe.tiles.size, ..self.recipe.tiling() };
        let slide = open_at_scale(case, &tiling, context)?;
        let path = self.output.join(format!("{}.h5", case.id));
        if crate::features::bag::Bag::open(&path).is_ok() {
            return Err(crate::Error::file(&path, "holds features, which this would replace. Give another folder"));
        }
        let plan = TilePlan::new(&slide, &tiling)?;
        let (kept, weight) = (Mutex::new(Vec::new()), case.weight());
        let census = plan.read_tiles(&slide, |tile, pixels| -> Result<()> {
            if let Ok(pixels) = pixels {
                kept.lock().expect("no thread panics with the list").push(tile.index);
                if self.images {
                    let path = self.output.join(&case.id).join(format!("{}_{}.png", tile.x, tile.y));
                    write_png(&path, pixels, (tiling.size, tiling.size))?;
                }
            }
            context.progress.advance(share_of(weight, tile.index, plan.candidates().len()));
            Ok(())
        })?;
        let preview = census.preview(&slide)?;
        write_png(&self.output.join(format!("{}{PREVIEW_SUFFIX}", case.id)), &preview, preview.dimensions())?;

        let mut kept = kept.into_inner().expect("no thread panics with the list");
        kept.sort_unstable();
        let facts = slide_facts(&slide, &tiling, &plan, &census)?;
        let positions = positions(&plan, kept.iter().copied());
        Contents { grid: Some((&positions, tiling.size, &facts)), origin: None }.write(&path)?;
        Ok(Tiled::new(case, path, kept.len(), facts))
    }
}

fn write_png(path: &Path, rgb: &[u8], (width, height): (u32, u32)) -> Result<()> {
    files::write_with(path, |out| {
        PngEncoder::new(out).write_image(rgb, width, height, ExtendedColorType::Rgb8).map_err(io::Error::other)
    })
}
