//! A slide's training tiles, decoded once and kept in the cache, so that a cohort need not fit in memory.
//!
//! The file is the tiles' pixels or their features, then an [`Index`] as JSON, then the length of that JSON.

use std::collections::HashMap;
use std::fs::File;
use std::io::{
    Write, {self},
};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use itertools::{Itertools, izip};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::overlap;
use crate::base::context::Context;
use crate::base::error::{FileContext, Result};
use crate::base::files::{
    Draft, {self},
};
use crate::base::sampling::spread;
use crate::cohort::Case;
use crate::cohort::annotations::labels::TileLabels;
use crate::features::extract::Extractor;
use crate::input::positions::Positions;
use crate::input::scans::Lesion;
use crate::input::slide::{TiledSlide, open_at_scale};
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;

#[derive(Serialize, Deserialize)]
struct Index {
    /// Each tile's class, its place in the file and how far it overlaps others, in the slide's order.
    tiles: Vec<(usize, u64, usize)>,
    tile_bytes: usize,
    scale_assumed: bool,
    warnings: Vec<String>,
    /// Why the slide gave no tile, if it gave none.
    #[serde(default)]
    why_empty: Option<String>,
}

impl Index {
    fn to_bytes(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("an index is plain data");
        [&json[..], &(json.len() as u64).to_le_bytes()].concat()
    }
}

pub(crate) struct TileStore {
    /// Its name changes with all that decides its content.
    pub path: PathBuf,
    pub holds_features: bool,
    index: Index,
}

/// Which of a case's tiles to store.
#[derive(Clone, Copy)]
pub(crate) struct Order<'a> {
    pub case: &'a Case,
    pub labels: &'a TileLabels,
    /// For each class, how many shifted grids to cut. Nothing asks for the slide's own grid.
    pub shifts: Option<&'a [usize]>,
    pub classes: &'a Classes,
    pub recipe: &'a Recipe,
    /// With an encoder that nothing will change, its features are stored in place of the pixels.
    pub frozen: Option<&'a Extractor<'a>>,
}

impl Order<'_> {
    pub fn tile_bytes(&self) -> usize {
        self.frozen.map_or(3 * self.recipe.encoder.input.pow(2) as usize, Extractor::row_bytes)
    }

    /// Where its tiles are cached.
    pub fn entry(&self, context: &Context) -> Result<PathBuf> {
        let Self { case, labels, shifts, classes, recipe, frozen } = *self;
        let outlines = labels.training_regions().map(|own| {
            Ok((
                files::cache_key(&own.path, (recipe.outlines.min_inside, recipe.outlines.refine))?,
                own.classes(classes),
            ))
        });
        let inherited = if let TileLabels::Inherited(label) = labels { classes.leaf_of(*label) } else { None };
        let labelling = (outlines.collect::<Result<Vec<_>>>()?, inherited, shifts);
        let encoding = frozen.map(Extractor::identity);
        let settings = (case.mpp, &recipe.tiles, recipe.encoder.input, recipe.train.max_tiles, labelling, encoding);
        Ok(context.tiles_folder().join(case.cache_key(settings)?))
    }

    /// Its tiles, from the cache if they are there. Progress advances by the case's weight.
    pub fn store(&self, context: &Context) -> Result<TileStore> {
        let path = self.entry(context)?;
        let cached = read_index(&path).inspect(|_| context.progress.advance(self.case.weight()));
        let index = cached.or_else(|_| match self.case.lesion() {
            Some(lesion) => {
                self.fill_with_views(lesion, &path).inspect(|_| context.progress.advance(self.case.weight()))
            }
            None => self.fill(&path, context),
        })?;
        index.warnings.iter().for_each(|warning| context.progress.note(warning));
        Ok(TileStore { path, holds_features: self.frozen.is_some(), index })
    }

    fn fill_with_views(&self, lesion: &Lesion, path: &Path) -> Result<Index> {
        let class = self.classes.tree.find(&self.case.label).and_then(|label| self.classes.leaf_of(label));
        let tiles =
            class.into_iter().flat_map(|class| (0..lesion.usable_views() as u64).map(move |view| (class, view, 0)));
        let index = Index {
            tiles: tiles.collect(),
            tile_bytes: self.tile_bytes(),
            scale_assumed: false,
            warnings: Vec::new(),
            why_empty: None,
        };
        let bytes = |view| {
            let pixels = lesion.rgb(view, self.recipe.encoder.input);
            let features = self.frozen.map(|extractor| extractor.encode(&pixels)).transpose()?;
            Ok(features.map_or(pixels, |features| bytemuck::cast_slice(&features).to_vec()))
        };
        let views = (0..index.tiles.len()).into_par_iter().map(bytes).collect::<Result<Vec<Vec<u8>>>>()?.concat();
        files::write(path, [views, index.to_bytes()].concat()).map(|()| index)
    }

    fn fill(&self, path: &Path, context: &Context) -> Result<Index> {
        let Self { case, labels, shifts, classes, recipe, frozen } = *self;
        let cut =
            TiledSlide::new(open_at_scale(case.input(), &recipe.tiles, context)?, &recipe.tiles, recipe.encoder.input)?;
        let tissue = cut.all_positions();
        // Each tile that has a class, with its place in its grid, its corner and its overlap.
        let labelled = |grid: &Positions, overlap| {
            let (of_tiles, warnings) = labels.of_tiles(grid, classes, &recipe.outlines);
            let tiles = izip!(of_tiles, 0.., grid.corners.clone())
                .filter_map(move |(class, at, corner)| Some((class?, at, corner, overlap)));
            (tiles, warnings)
        };
        let mut tiles = Vec::new();
        let mut warnings = Vec::new();
        match shifts {
            None => {
                let (own, found) = labelled(&tissue, 0);
                // The cap is for each class, so that a small region is not thinned with a large one.
                let of_classes = own.into_group_map_by(|(class, ..)| *class).into_values();
                tiles.extend(
                    of_classes.flat_map(|own| spread(own.len(), recipe.train.max_tiles).map(move |at| own[at])),
                );
                tiles.sort();
                warnings = found;
            }
            Some(shifts) => {
                let grids = (0..shifts.iter().copied().max().unwrap_or(0))
                    .flat_map(|shift| labelled(&overlap::shifted(&tissue, shift), shift + 1).0);
                let of_classes = grids
                    .filter(|&(class, _, _, overlap)| overlap <= shifts[class])
                    .into_group_map_by(|(class, ..)| *class);
                tiles.extend(
                    of_classes.into_values().flat_map(|own| own.into_iter().take(recipe.train.max_tiles)).sorted(),
                );
            }
        }
        let tile_bytes = self.tile_bytes();
        let mut draft = Draft::of(path)?;
        files::check_space(&context.tiles_folder(), (tiles.len() * tile_bytes) as u64)?;

        let writer = Mutex::new((draft.file.as_file_mut(), Vec::new()));
        let write = |tile: usize, pixels: &[u8]| {
            let features = frozen.map(|extractor| extractor.encode(pixels)).transpose()?;
            let (file, arrivals) = &mut *writer.lock().expect("no thread panics with the file");
            arrivals.push(tile);
            file.write_all(features.as_deref().map_or(pixels, bytemuck::cast_slice)).writing(path)
        };
        let mut why_empty = None;
        if shifts.is_none() {
            let wanted: HashMap<_, _> = tiles.iter().enumerate().map(|(tile, &(_, at, ..))| (at, tile)).collect();
            let census = cut.read(
                |at| wanted.contains_key(&at),
                (context, case.weight()),
                |tile, pixels| write(wanted[&tile.index], pixels),
            )?;
            why_empty = Some(cut.facts(&census)?.why_no_tiles(&census.coverage()));
        } else {
            let read = |(tile, &(_, _, corner, _))| cut.read_at(corner).map_or(Ok(()), |pixels| write(tile, &pixels));
            tiles.par_iter().enumerate().try_for_each(read)?;
            context.progress.advance(case.weight());
        }
        let (file, arrivals) = writer.into_inner().expect("no thread panics with the file");
        let tiles = arrivals.into_iter().zip(0..).sorted().map(|(tile, place)| (tiles[tile].0, place, tiles[tile].3));
        let why_empty = why_empty.filter(|_| tiles.len() == 0);
        let index =
            Index { tiles: tiles.collect(), tile_bytes, scale_assumed: cut.plan.scale_assumed(), warnings, why_empty };
        file.write_all(&index.to_bytes()).writing(path)?;
        draft.publish().map(|()| index)
    }
}

impl TileStore {
    /// 0 for a tile on the slide's own grid, and counting up with the overlap.
    pub fn overlap(&self, tile: usize) -> usize {
        self.index.tiles[tile].2
    }

    pub fn tile_bytes(&self) -> usize {
        self.index.tile_bytes
    }

    /// The class of each tile.
    pub fn classes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.index.tiles.iter().map(|(class, ..)| *class)
    }

    pub fn scale_assumed(&self) -> bool {
        self.index.scale_assumed
    }

    /// In a sentence or two, why the slide gave no tile, if it gave none.
    pub fn why_empty(&self) -> Option<&str> {
        self.index.why_empty.as_deref()
    }

    pub fn read(&self, tile: usize, rgb: &mut [u8]) -> Result<()> {
        let offset = self.index.tiles[tile].1 * self.index.tile_bytes as u64;
        File::open(&self.path).and_then(|file| files::read_at(&file, offset, rgb)).reading(&self.path)
    }
}

fn read_index(path: &Path) -> io::Result<Index> {
    let file = File::open(path)?;
    let mut length = [0; 8];
    let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let end = file.metadata()?.len().checked_sub(8).ok_or_else(cut_short)?;
    files::read_at(&file, end, &mut length)?;
    let start = end.checked_sub(u64::from_le_bytes(length)).ok_or_else(cut_short)?;
    let mut json = vec![0; (end - start) as usize];
    files::read_at(&file, start, &mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
