//! `tile`: where a slide's tissue tiles are, and a picture of what was kept and why.

mod crops;
mod output;

use image::RgbImage;
use lungscope_slide::Slide;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_ct::Point;
use lungscope_slide::{Annotations, Region};
use output::Output;
use rayon::prelude::*;

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::annotations::regions::{classify, empty_regions, find_annotations, is_ignored};
use crate::cohort::{self, Case, Supplements};
use crate::features::h5::Contents;
use crate::input::facts::SlideFacts;
use crate::input::positions::Positions;
use crate::input::scans::Lesion;
use crate::input::slide::{TiledSlide, open_at_scale};
use crate::recipe::Recipe;

/// Writes `<id>.h5`, with the position of each tissue tile, and `<id>.preview.png` for every slide or image.
/// For a scan, `<id>.h5` has each view in Hounsfield units.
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
    /// The annotations of a single slide, if they are not beside it. Where there are any, only tiles inside are kept.
    pub annotations: Option<PathBuf>,
    /// Whether to write each tile too, as `<id>/<x>_<y>.png`, or a scan's as `<id>/<view>.png`.
    pub images: bool,
}

/// One slide that was cut into tiles.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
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
    /// For a scan, its seed point and the Hounsfield units there.
    pub seed: Option<(Point, f32)>,
}

impl Tiled {
    pub(super) fn new(case: &Case, path: PathBuf, kept: usize, facts: SlideFacts) -> Self {
        let mpp = (!facts.scale_assumed).then_some(facts.achieved_mpp);
        Self {
            case: case.id.clone(),
            path,
            kept,
            dropped: facts.dropped,
            mpp,
            seed: case.lesion().map(|lesion| (lesion.seed, lesion.hu)),
        }
    }
}

impl Tile {
    /// Tells `done` of each case in turn. Fails only if nothing can start.
    pub fn run(&self, context: &Context, mut done: impl FnMut(Result<Tiled>)) -> Result<()> {
        let mut cases = cohort::gather_slides(&self.inputs, &self.recipe, &self.output, &self.supplements, context)?;
        match (&mut cases[..], &self.annotations) {
            (_, None) => {}
            ([case], Some(given)) => case.annotations = vec![(String::new(), given.clone())],
            _ => {
                return Err(Error::Request(
                    "--annotations is for one slide. Put each file beside its slide, or in a sheet".into(),
                ));
            }
        }
        context.for_each_case("Tiling", &cases, |case| self.tile(case, context), |_, result| done(result));
        Ok(())
    }

    fn tile(&self, case: &Case, context: &Context) -> Result<Tiled> {
        let tiles = &self.recipe.tiles;
        let case = &*case.opened(tiles)?;
        if let (Some(lesion @ Lesion { scan: Some(scan), .. }), Some(settings)) = (case.lesion(), &tiles.ct) {
            return self.crop_scan(case, scan, lesion, settings, context);
        }
        self.tile_slide(case, context)
    }

    fn tile_slide(&self, case: &Case, context: &Context) -> Result<Tiled> {
        let tiles = &self.recipe.tiles;
        let slide = open_at_scale(case.input(), tiles, context)?;
        let output = Output::of(case, &self.output)?;
        let found = find_annotations(case)?;
        let annotations = if self.recipe.outlines.enabled { found.first() } else { None };
        // Tiles are judged at the encoder's size, so that these are the ones that `embed` keeps.
        let tiled = TiledSlide::new(slide, tiles, self.recipe.encoder.input)?;
        // Writing the pictures takes far longer than judging the tiles.
        let pictures_weight = if self.images { case.weight() / 4 * 3 } else { 0 };
        let (mut kept, counts) = tiled.kept_tiles(context, case.weight() - pictures_weight)?;
        let mut facts = tiled.facts(&counts)?;
        let mut preview = counts.preview(&tiled.slide)?;
        if let Some((_, path, annotations)) = annotations {
            let is_inside = self.inside(&tiled, path, annotations, context);
            let tissue_tiles = kept.len();
            kept.retain(|&tile| is_inside[tile]);
            facts.dropped.insert("outside the outlines".into(), tissue_tiles - kept.len());
            preview = self.draw_annotations(&preview, &tiled.slide, annotations)?;
        }

        let positions = Positions::of(&tiled.plan, kept.into_iter());
        let file = Contents { grid: Some((&positions, tiles.size, &facts)), provenance: None }.builder();
        output.write(file, &preview, (tiles, &positions.corners))?;
        if self.images {
            positions.corners.par_iter().try_for_each(|&[x, y]| {
                context.progress.advance(pictures_weight / positions.corners.len() as u64);
                let Some(pixels) = tiled.read_sized([x, y], tiles.size) else { return Ok(()) };
                output.add_picture(&format!("{x}_{y}"), &pixels, (tiles.size, tiles.size))
            })?;
        }
        Ok(Tiled::new(case, output.h5, positions.corners.len(), facts))
    }

    /// The preview with each region drawn in its label's colour, and a legend.
    fn draw_annotations(&self, preview: &RgbImage, slide: &Slide, annotations: &Annotations) -> Result<RgbImage> {
        let tree = self.recipe.tree()?;
        let name = |region: &Region| {
            let label = region.names.iter().find_map(|name| tree.find(name)).map(|label| tree.name(label).into());
            label.or(region.names.first().cloned()).unwrap_or("unnamed".into())
        };
        let names = annotations.regions().iter().map(name).collect_vec();
        let legend = names.iter().cloned().unique().collect_vec();
        let classes = names.iter().map(|name| legend.iter().position(|entry| entry == name)).collect_vec();
        Ok(annotations.draw_on(preview, slide, &classes, &legend))
    }

    /// Whether each candidate lies inside an annotation, and outside those that the recipe ignores.
    fn inside(&self, tiled: &TiledSlide, path: &Path, annotations: &Annotations, context: &Context) -> Vec<bool> {
        let settings = &self.recipe.outlines;
        let counted = annotations
            .regions()
            .iter()
            .map(|region| (!is_ignored(&region.names, settings)).then_some(0))
            .collect_vec();
        let (classes, overlap) = classify(annotations, &tiled.all_positions(), &counted, 1, None, settings);
        if let Some(warning) = empty_regions(path, &overlap, &counted) {
            context.progress.note(&warning);
        }
        classes.iter().map(Option::is_some).collect()
    }
}
