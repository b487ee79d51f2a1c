//! A slide's training tiles, decoded once and kept in the cache, so that a cohort need not fit in memory.
//!
//! The file is the tiles' pixels or their features, then an [`Index`] as JSON, then the length of that JSON.
//!
//! Its bytes do not depend on the order in which threads finish. Two runs that share a cache may each write it, and the
//! first then reads the second's file through its own index.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use itertools::{Itertools, izip};
use lungscope_onnx::PendingFeatures;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::overlap;
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files::{self, Draft};
use crate::base::sampling::spread;
use crate::cohort::Case;
use crate::cohort::annotations::labels::TileLabels;
use crate::encoder::{InFlight, why_unencoded};
use crate::features::extract::Extractor;
use crate::input::positions::Positions;
use crate::input::scans::Lesion;
use crate::input::slide::{TiledSlide, open_at_scale};
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;

#[derive(Default, Serialize, Deserialize)]
struct Index {
    /// In the slide's order.
    tiles: Vec<StoredTile>,
    tile_bytes: usize,
    scale_assumed: bool,
    warnings: Vec<String>,
    /// Why the slide gave no tile, if it gave none.
    why_empty: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredTile {
    class: usize,
    /// Its position in the file. A tile that was dropped once it had been read leaves a gap.
    slot: u64,
    overlap: usize,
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

/// A tile of a slide that has a class.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LabelledTile {
    class: usize,
    /// Its index in its grid.
    index: usize,
    corner: [i64; 2],
    /// As [`TileStore::overlap`].
    overlap: usize,
}

/// Which of a case's tiles to store.
#[derive(Clone, Copy)]
pub(super) struct StoreRequest<'a> {
    pub case: &'a Case,
    pub labels: &'a TileLabels,
    /// For each class, how many shifted grids to cut. Nothing asks for the slide's own grid.
    pub shifts: Option<&'a [usize]>,
    pub classes: &'a Classes,
    pub recipe: &'a Recipe,
    /// The most tiles of one class, so that a small region is not thinned along with a large one.
    pub max_tiles: usize,
    /// With an encoder that nothing will change, its features are stored in place of the pixels.
    pub frozen: Option<&'a Extractor<'a>>,
}

impl StoreRequest<'_> {
    pub fn tile_bytes(&self) -> usize {
        self.frozen.map_or(3 * self.recipe.encoder.input.pow(2) as usize, Extractor::row_bytes)
    }

    pub fn cache_path(&self, context: &Context) -> Result<PathBuf> {
        let Self { case, labels, shifts, classes, recipe, max_tiles, frozen } = *self;
        let rules = (recipe.outlines.min_inside, recipe.outlines.refine);
        let mut annotations = Vec::new();
        for regions in labels.training_regions() {
            annotations.push((files::cache_key(&regions.path, rules)?, regions.classes(classes)));
        }
        let inherited = if let TileLabels::Inherited(label) = labels { classes.leaf_of(*label) } else { None };
        let labelling = (annotations, inherited, shifts);
        let encoding = frozen.map(Extractor::identity);
        let settings = (case.mpp, &recipe.tiles, recipe.encoder.input, max_tiles, labelling, encoding);
        Ok(context.tiles_folder().join(case.cache_key(settings)?))
    }

    /// Its tiles, from the cache if they are there. Progress advances by the case's weight.
    pub fn store(&self, context: &Context) -> Result<TileStore> {
        let path = self.cache_path(context)?;
        let advance = |_: &Index| context.progress.advance(self.case.weight());
        let index = read_index(&path).inspect(advance).or_else(|_| match self.case.lesion() {
            Some(lesion) => self.write_views(lesion, &path).inspect(advance),
            None => self.write_tiles(&path, context),
        })?;
        index.warnings.iter().for_each(|warning| context.progress.note(warning));
        Ok(TileStore { path, holds_features: self.frozen.is_some(), index })
    }

    /// A scan's views all take its label.
    fn write_views(&self, lesion: &Lesion, path: &Path) -> Result<Index> {
        let mut index = Index { tile_bytes: self.tile_bytes(), ..Index::default() };
        if let Some(class) = self.classes.tree.find(&self.case.label).and_then(|label| self.classes.leaf_of(label)) {
            index.tiles.extend((0..lesion.usable_views() as u64).map(|slot| StoredTile { class, slot, overlap: 0 }));
        }
        let views = match self.frozen {
            Some(extractor) if !index.tiles.is_empty() => {
                bytemuck::cast_slice(&extractor.encode_views_of(lesion)?).to_vec()
            }
            _ => (0..index.tiles.len())
                .into_par_iter()
                .flat_map_iter(|view| lesion.rgb(view, self.recipe.encoder.input))
                .collect(),
        };
        files::write(path, [views, index.to_bytes()].concat())?;
        Ok(index)
    }

    /// The tiles of `grid` that have a class, and any warnings about the annotations.
    fn labelled(&self, grid: &Positions, overlap: usize) -> (Vec<LabelledTile>, Vec<String>) {
        let (classes, warnings) = self.labels.of_tiles(grid, self.classes, &self.recipe.outlines);
        let tiles = izip!(0.., classes, &grid.corners)
            .filter_map(|(index, class, &corner)| Some(LabelledTile { class: class?, index, corner, overlap }));
        (tiles.collect(), warnings)
    }

    /// Those to store from the slide's own grid, spread evenly over each class's regions.
    fn choose_on_grid(&self, tissue: &Positions) -> (Vec<LabelledTile>, Vec<String>) {
        let (tiles, warnings) = self.labelled(tissue, 0);
        let by_class = tiles.into_iter().into_group_map_by(|tile| tile.class).into_values();
        let chosen = by_class.flat_map(|tiles| spread(tiles.len(), self.max_tiles).map(move |index| tiles[index]));
        (chosen.sorted().collect(), warnings)
    }

    /// Those to store from the shifted grids, the least overlapping first.
    fn choose_shifted(&self, tissue: &Positions, shifts: &[usize]) -> Vec<LabelledTile> {
        let grids = 0..shifts.iter().copied().max().unwrap_or(0);
        let tiles = grids.flat_map(|shift| self.labelled(&overlap::shifted(tissue, shift), shift + 1).0);
        let by_class = tiles.filter(|tile| tile.overlap <= shifts[tile.class]).into_group_map_by(|tile| tile.class);
        by_class.into_values().flat_map(|tiles| tiles.into_iter().take(self.max_tiles)).sorted().collect()
    }

    fn write_tiles(&self, path: &Path, context: &Context) -> Result<Index> {
        let Self { case, recipe, .. } = *self;
        let slide = open_at_scale(case.input(), &recipe.tiles, context)?;
        let slide = TiledSlide::new(slide, &recipe.tiles, recipe.encoder.input)?;
        let (tiles, warnings) = match self.shifts {
            None => self.choose_on_grid(&slide.all_positions()),
            Some(shifts) => (self.choose_shifted(&slide.all_positions(), shifts), Vec::new()),
        };
        let tile_bytes = self.tile_bytes();
        let mut draft = Draft::of(path)?;
        files::check_space(&context.tiles_folder(), (tiles.len() * tile_bytes) as u64)?;

        let writer = Mutex::new((draft.file.as_file_mut(), Vec::new()));
        let store = |tile: usize, bytes: &[u8]| {
            let (file, written) = &mut *writer.lock().expect("no thread panics with the file");
            written.push(tile);
            file.seek(SeekFrom::Start((tile * tile_bytes) as u64)).writing(path)?;
            file.write_all(bytes).writing(path)
        };
        let store_features = |(tile, row): (usize, PendingFeatures)| {
            let features = row.wait().map_err(|cause| Error::file(&case.path, why_unencoded(cause)))?;
            store(tile, bytemuck::cast_slice(&features))
        };
        let in_flight = InFlight::new();
        let write = |tile: usize, pixels: &[u8]| match self.frozen {
            Some(extractor) => {
                in_flight.exchange(tile, extractor.encoder.submit(pixels)).into_iter().try_for_each(store_features)
            }
            None => store(tile, pixels),
        };
        let mut why_empty = None;
        if self.shifts.is_none() {
            let wanted: HashMap<_, _> = tiles.iter().map(|tile| tile.index).zip(0..).collect();
            let counts = slide.read(
                |index| wanted.contains_key(&index),
                (context, case.weight()),
                |tile, pixels| write(wanted[&tile.index], pixels),
            )?;
            why_empty = Some(slide.facts(&counts)?.why_no_tiles(&counts.coverage()));
        } else {
            tiles.par_iter().enumerate().try_for_each(|(number, tile)| {
                slide.read_at(tile.corner).map_or(Ok(()), |pixels| write(number, &pixels))
            })?;
            context.progress.advance(case.weight());
        }

        in_flight.drain().into_iter().try_for_each(store_features)?;
        let (file, written) = writer.into_inner().expect("no thread panics with the file");
        let stored =
            |tile: usize| StoredTile { class: tiles[tile].class, slot: tile as u64, overlap: tiles[tile].overlap };
        let index = Index {
            why_empty: if written.is_empty() { why_empty } else { None },
            tiles: written.into_iter().sorted().map(stored).collect(),
            tile_bytes,
            scale_assumed: slide.plan.scale_assumed(),
            warnings,
        };
        file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(&index.to_bytes())).writing(path)?;
        draft.publish()?;
        Ok(index)
    }
}

impl TileStore {
    /// 0 for a tile on the slide's own grid, and counting up with the overlap.
    pub fn overlap(&self, tile: usize) -> usize {
        self.index.tiles[tile].overlap
    }

    pub fn tile_bytes(&self) -> usize {
        self.index.tile_bytes
    }

    /// The class of each tile.
    pub fn classes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.index.tiles.iter().map(|tile| tile.class)
    }

    pub fn scale_assumed(&self) -> bool {
        self.index.scale_assumed
    }

    /// In a sentence or two, why the slide gave no tile, if it gave none.
    pub fn why_empty(&self) -> Option<&str> {
        self.index.why_empty.as_deref()
    }

    pub fn read(&self, tile: usize, rgb: &mut [u8]) -> Result<()> {
        let offset = self.index.tiles[tile].slot * self.index.tile_bytes as u64;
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
