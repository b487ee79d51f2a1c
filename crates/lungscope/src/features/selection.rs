//! Which of a slide's tiles are read closely under `tiles.select`, and which of those stands for each other tile.

use std::path::Path;

use hdf5_pure::{AttrValue, File, FileBuilder};
use itertools::Itertools;
use lungscope_stats::{Representatives, count_sketch};

use super::bag::Bag;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::input::feature_file::coords::SIDE;
use crate::input::feature_file::h5::other_matrix;
use crate::input::feature_file::matrix::{FeatureMatrix, TILE_LIMIT};
use crate::input::positions::Positions;

/// The screening features are shortened to this many values.
pub(crate) const SCREEN_WIDTH: usize = 128;

/// Datasets with an entry for each selected tile.
const WEIGHTS: &str = "weights";
const CHOSEN: &str = "screened_index";
/// Datasets with an entry for each screened tile.
const NEAREST: &str = "screened_representative";
const COORDS: &str = "screened_coords";
const FEATURES: &str = "screened_features";

pub(crate) struct Selection {
    representatives: Representatives,
    /// The screening features of every tile. A `.pt` file has none.
    screen: Option<FeatureMatrix>,
    /// Whether the bag's file lists where the screened tiles lie.
    has_stored_positions: bool,
}

impl Selection {
    /// Chooses `count` tiles by their `screened` features. `priority` is as in [`Representatives::choose`].
    pub fn choose(screened: &Bag, count: usize, priority: &[f32]) -> Result<Self> {
        let mut sketches = Vec::with_capacity(screened.tiles * SCREEN_WIDTH);
        screened.stream(|rows| {
            sketches.extend(rows.chunks(screened.width).flat_map(|row| count_sketch(row, SCREEN_WIDTH)));
            Ok(())
        })?;
        Ok(Self {
            representatives: Representatives::choose(&sketches, SCREEN_WIDTH, count, priority),
            screen: Some(FeatureMatrix::in_memory(&screened.path, SCREEN_WIDTH, sketches)),
            has_stored_positions: false,
        })
    }

    /// From the file at `path`, which has so many `rows` and states these `weights` for them.
    pub fn read(path: &Path, weights: &[usize], rows: usize) -> Result<Self> {
        let damaged = || Error::file(path, "has a damaged record of its selected tiles. Embed the slide again");
        let tiles = weights.iter().fold(0, |sum: usize, &weight| sum.saturating_add(weight));
        if weights.len() != rows || weights.contains(&0) || tiles as u64 > TILE_LIMIT {
            return Err(damaged());
        }
        if files::extension(path) == "pt" {
            return Ok(Self::of_weights(weights));
        }
        let file = File::open_streaming(path).reading(path)?;
        let indices = |name: &str, count: usize| -> Result<Vec<usize>> {
            let values = read_integers(&file, name, &[count]).ok_or_else(damaged)?;
            Ok(values.into_iter().map(|value| value as usize).collect())
        };
        let representatives = Representatives { chosen: indices(CHOSEN, rows)?, nearest: indices(NEAREST, tiles)? };
        let Representatives { chosen, nearest } = &representatives;
        let screen = other_matrix(&file, FEATURES, path).ok_or_else(damaged)?;
        let is_sound = nearest.iter().all(|&row| row < rows)
            && chosen.iter().enumerate().all(|(row, &tile)| nearest.get(tile) == Some(&row))
            && (screen.tiles, screen.width) == (tiles, SCREEN_WIDTH);
        if !is_sound {
            return Err(damaged());
        }
        Ok(Self { representatives, screen: Some(screen), has_stored_positions: true })
    }

    /// Where the tiles are unknown but for their number, each row's come one after another.
    fn of_weights(weights: &[usize]) -> Self {
        let mut representatives = Representatives { chosen: Vec::new(), nearest: Vec::new() };
        for (row, &weight) in weights.iter().enumerate() {
            representatives.chosen.push(representatives.nearest.len());
            representatives.nearest.extend(std::iter::repeat_n(row, weight));
        }
        Self { representatives, screen: None, has_stored_positions: false }
    }

    /// Adds its datasets to a file. `positions` are those of all the screened tiles.
    pub fn add_to(&self, builder: &mut FileBuilder, positions: &Positions) -> Result<()> {
        let Representatives { chosen, nearest } = &self.representatives;
        for (name, values) in [(WEIGHTS, &self.weights()), (CHOSEN, chosen), (NEAREST, nearest)] {
            builder.create_dataset(name).with_i64_data(&values.iter().map(|&value| value as i64).collect_vec());
        }
        let tiles = self.tiles() as u64;
        let coords = builder.create_dataset(COORDS);
        coords.with_i64_data(positions.corners.as_flattened()).with_shape(&[tiles, 2]);
        coords.set_attr(SIDE, AttrValue::I64(positions.side as i64));
        if let Some(features) = self.screen_features(0..self.tiles())? {
            builder.create_dataset(FEATURES).with_f32_data(&features).with_shape(&[tiles, SCREEN_WIDTH as u64]);
        }
        Ok(())
    }

    /// Of all the screened tiles, if the bag's file at `path` lists them apart from its `coords`.
    pub fn positions(&self, path: &Path) -> Option<Result<Positions>> {
        let read = || {
            let file = File::open_streaming(path).ok()?;
            let corners = read_integers(&file, COORDS, &[self.tiles(), 2])?.as_chunks().0.to_vec();
            let side = file.dataset(COORDS).ok()?.attrs().ok()?.get(SIDE)?.as_i64().filter(|&side| side > 0)?;
            Some(Positions { corners, side: side as f64 })
        };
        let damaged = || Error::file(path, "has damaged coordinates. Embed the slide again");
        self.has_stored_positions.then(|| read().ok_or_else(damaged))
    }

    /// How many tiles were screened.
    pub fn tiles(&self) -> usize {
        self.representatives.nearest.len()
    }

    /// The tile of each stored row.
    pub fn chosen(&self) -> &[usize] {
        &self.representatives.chosen
    }

    /// The stored row that stands for a tile.
    pub fn row_of(&self, tile: usize) -> usize {
        self.representatives.nearest[tile]
    }

    /// For each stored row, how many tiles it stands for.
    pub fn weights(&self) -> Vec<usize> {
        self.representatives.weights()
    }

    /// The screening features of these tiles, if they were kept.
    pub fn screen_features(&self, tiles: impl IntoIterator<Item = usize>) -> Result<Option<Vec<f32>>> {
        let Some(screen) = &self.screen else { return Ok(None) };
        let mut rows = Vec::new();
        screen.gather(tiles, &mut rows)?;
        Ok(Some(rows))
    }
}

/// Nothing unless the dataset has this `shape`, and values that can be indices or coordinates.
fn read_integers(file: &File, name: &str, shape: &[usize]) -> Option<Vec<i64>> {
    let dataset = file.dataset(name).ok()?;
    let has_shape = dataset.shape().ok()?.into_iter().eq(shape.iter().map(|&side| side as u64));
    let values = has_shape.then(|| dataset.read_i64().ok())??;
    values.iter().all(|value| (0..=u32::MAX.into()).contains(value)).then_some(values)
}
