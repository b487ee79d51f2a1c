//! A slide's training tiles, decoded once and kept in the cache, so that a cohort need not fit in memory.
//!
//! The file is the tiles' pixels, then an [`Index`] as JSON, then the length of that JSON.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::cut::{Cut, open_at_scale};
use super::labels::TileLabels;
use crate::cohort::Case;
use crate::context::Context;
use crate::error::{FileContext, Result};
use crate::files::{self, Draft};
use crate::recipe::tree::Classes;
use crate::{Recipe, spread};

#[derive(Serialize, Deserialize)]
struct Index {
    /// Each tile's class and its place in the file, in the slide's order.
    tiles: Vec<(usize, u64)>,
    tile_bytes: usize,
    scale_assumed: bool,
    warning: Option<String>,
}

pub(crate) struct TileStore {
    /// Its name changes with all that decides its content.
    pub path: PathBuf,
    index: Index,
}

impl TileStore {
    /// The case's labelled tiles, from the cache if they are there. Progress advances by the case's weight.
    pub fn of(case: &Case, labels: &TileLabels, classes: &Classes, recipe: &Recipe, context: &Context) -> Result<Self> {
        let path = Self::entry(case, labels, classes, recipe, context)?;
        let index = match read_index(&path) {
            Ok(index) => {
                context.progress.advance(case.weight());
                index
            }
            Err(_) => fill(&path, case, labels, classes, recipe, context)?,
        };
        index.warning.iter().for_each(|warning| context.progress.note(warning));
        Ok(Self { path, index })
    }

    /// Where the case's tiles are cached.
    pub fn entry(
        case: &Case,
        labels: &TileLabels,
        classes: &Classes,
        recipe: &Recipe,
        context: &Context,
    ) -> Result<PathBuf> {
        let labelling = match labels {
            TileLabels::Outlined(regions) => {
                let of_regions = regions.labels.iter().map(|label| classes.leaf_of((*label)?));
                let of_regions = of_regions.chain([regions.rest.and_then(|rest| classes.leaf_of(rest))]).collect_vec();
                (files::cache_key(&regions.path, recipe.outlines.min_inside)?, of_regions)
            }
            TileLabels::Inherited(label) => (String::new(), vec![classes.leaf_of(*label)]),
            TileLabels::Unknown => Default::default(),
        };
        let settings = (case.mpp, &recipe.tiles, recipe.encoder.input, recipe.train.max_tiles, labelling);
        Ok(context.tiles_folder().join(files::cache_key(&case.path, settings)?))
    }

    /// The class of each tile.
    pub fn classes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.index.tiles.iter().map(|(class, _)| *class)
    }

    pub fn scale_assumed(&self) -> bool {
        self.index.scale_assumed
    }

    pub fn read(&self, tile: usize, rgb: &mut [u8]) -> Result<()> {
        let offset = self.index.tiles[tile].1 * self.index.tile_bytes as u64;
        File::open(&self.path).and_then(|file| files::read_at(&file, offset, rgb)).reading(&self.path)
    }
}

fn fill(
    path: &Path,
    case: &Case,
    labels: &TileLabels,
    classes: &Classes,
    recipe: &Recipe,
    context: &Context,
) -> Result<Index> {
    let cut = Cut::new(open_at_scale(case, &recipe.tiles, context)?, &recipe.tiles, recipe.encoder.input)?;
    let (of_tiles, warning) = labels.of_tiles(&cut.all_positions(), classes, &recipe.outlines);
    // The cap is for each class, so that a small region is not thinned with a large one.
    let mut wanted = vec![None; of_tiles.len()];
    for (class, tiles) in of_tiles.iter().zip(0..).filter_map(|(class, tile)| Some(((*class)?, tile))).into_group_map()
    {
        spread(tiles.len(), recipe.train.max_tiles).for_each(|at| wanted[tiles[at]] = Some(class));
    }
    let tile_bytes = 3 * recipe.encoder.input.pow(2) as usize;
    let mut draft = Draft::of(path)?;
    files::check_space(&context.tiles_folder(), (wanted.iter().flatten().count() * tile_bytes) as u64)?;

    let writer = Mutex::new((draft.file.as_file_mut(), Vec::new()));
    cut.read(
        |tile| wanted[tile].is_some(),
        (context, case.weight()),
        |tile, pixels| {
            let (file, arrivals) = &mut *writer.lock().expect("no thread panics with the file");
            arrivals.push(tile.index);
            file.write_all(pixels).writing(path)
        },
    )?;
    let (file, arrivals) = writer.into_inner().expect("no thread panics with the file");
    let tiles = arrivals.into_iter().zip(0..).sorted().filter_map(|(tile, place)| Some((wanted[tile]?, place)));
    let index = Index { tiles: tiles.collect(), tile_bytes, scale_assumed: cut.plan.scale_assumed(), warning };
    let json = serde_json::to_vec(&index).expect("an index is plain data");
    file.write_all(&[&json[..], &(json.len() as u64).to_le_bytes()].concat()).writing(path)?;
    draft.publish().map(|()| index)
}

fn read_index(path: &Path) -> io::Result<Index> {
    let file = File::open(path)?;
    let (mut length, cut_short) = ([0; 8], || io::Error::from(io::ErrorKind::UnexpectedEof));
    let end = file.metadata()?.len().checked_sub(8).ok_or_else(cut_short)?;
    files::read_at(&file, end, &mut length)?;
    let start = end.checked_sub(u64::from_le_bytes(length)).ok_or_else(cut_short)?;
    let mut json = vec![0; (end - start) as usize];
    files::read_at(&file, start, &mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
