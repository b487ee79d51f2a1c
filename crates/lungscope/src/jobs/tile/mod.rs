//! `tile`: where a slide's tissue tiles are, and a picture of what was kept and why.

mod crops;
mod output;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use itertools::Itertools;
use lungscope_ct::Point;
use lungscope_slide::{Annotations, Region};
use output::Output;
use rayon::prelude::*;

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::annotations::regions::{classify, empty_regions, find_annotations, is_ignored};
use crate::cohort::{
    Case, Supplements, {self},
};
use crate::features::h5::Contents;
use crate::input::Source;
use crate::input::facts::SlideFacts;
use crate::input::positions::Positions;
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
    /// The outlines of a single slide, if they are not beside it. Where there are outlines, only tiles inside are kept.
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
            seed: case.lesion().map(|own| (own.seed, own.hu)),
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
        if matches!(case.source, Source::Scan(_)) {
            return crops::write(&*case.opened(tiles)?, self, context);
        }
        let slide = open_at_scale(case.input(), tiles, context)?;
        let output = Output::of(case, &self.output)?;
        let outlines = find_annotations(case)?
            .into_iter()
            .next()
            .filter(|_| self.recipe.outlines.enabled)
            .map(|(_, path, annotations)| (path, annotations));
        // Tiles are judged at the encoder's size, so that these are the ones that `embed` keeps.
        let cut = TiledSlide::new(slide, tiles, self.recipe.encoder.input)?;
        let inside = outlines.as_ref().map(|(path, annotations)| self.inside(&cut, path, annotations, context));
        let kept = Mutex::new(Vec::new());
        let outside = Mutex::new(0);
        // Writing the pictures takes far longer than judging the tiles.
        let pictures_weight = if self.images { case.weight() / 4 * 3 } else { 0 };
        let census = cut.read(
            |_| true,
            (context, case.weight() - pictures_weight),
            |tile, _| {
                if inside.as_ref().is_some_and(|inside| !inside[tile.index]) {
                    *outside.lock().expect("no thread panics with the count") += 1;
                    return Ok(());
                }
                kept.lock().expect("no thread panics with the list").push(tile.index);
                Ok(())
            },
        )?;
        let mut facts = cut.facts(&census)?;
        let mut preview = census.preview(&cut.slide)?;
        if let Some((_, annotations)) = &outlines {
            facts
                .dropped
                .insert("outside the outlines".into(), outside.into_inner().expect("no thread panics with the count"));
            let tree = self.recipe.tree()?;
            let name = |region: &Region| {
                let label = region.names.iter().find_map(|name| tree.find(name)).map(|label| tree.name(label).into());
                label.or(region.names.first().cloned()).unwrap_or("unnamed".into())
            };
            let names = annotations.regions().iter().map(name).collect_vec();
            let legend = names.iter().cloned().unique().collect_vec();
            let classes = names.iter().map(|name| legend.iter().position(|entry| entry == name)).collect_vec();
            preview = annotations.draw_on(&preview, &cut.slide, &classes, &legend);
        }

        let kept = kept.into_inner().expect("no thread panics with the list");
        let positions = Positions::of(&cut.plan, kept.into_iter().sorted());
        let file = Contents { grid: Some((&positions, tiles.size, &facts)), origin: None }.builder();
        output.write(file, &preview, (tiles, &positions.corners))?;
        if self.images {
            positions.corners.par_iter().try_for_each(|&[x, y]| {
                context.progress.advance(pictures_weight / positions.corners.len() as u64);
                let add = |pixels: Vec<u8>| output.add_picture(&format!("{x}_{y}"), &pixels, (tiles.size, tiles.size));
                cut.read_sized([x, y], tiles.size).map_or(Ok(()), add)
            })?;
        }
        Ok(Tiled::new(case, output.h5, positions.corners.len(), facts))
    }

    /// Whether each candidate lies inside an outline, and outside those that the recipe ignores.
    fn inside(&self, cut: &TiledSlide, path: &Path, annotations: &Annotations, context: &Context) -> Vec<bool> {
        let settings = &self.recipe.outlines;
        let counted = annotations
            .regions()
            .iter()
            .map(|region| (!is_ignored(&region.names, settings)).then_some(0))
            .collect_vec();
        let (classes, coverage) = classify(annotations, &cut.all_positions(), &counted, 1, None, settings);
        empty_regions(path, &coverage, &counted).iter().for_each(|warning| context.progress.note(warning));
        classes.iter().map(Option::is_some).collect()
    }
}
