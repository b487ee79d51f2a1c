//! A bag: the features of one case's tiles, read a few rows at a time so that none has to fit in memory.

use std::path::{Path, PathBuf};

use lungscope_slide::Appearance;

use super::foreign::ForeignProvenance;
use super::provenance::Provenance;
use super::selection::Selection;
use crate::base::error::Result;
use crate::base::files;
use crate::input::feature_file::FeatureFile;
use crate::input::feature_file::coords::Coords;
use crate::input::feature_file::matrix::FeatureMatrix;
use crate::input::positions::Positions;

/// The rows read at once when a bag is streamed.
const CHUNK_ROWS: usize = 512;

/// A bag of selected tiles stores only their rows, and serves each of the slide's tiles the row of its representative.
/// So all that pools, samples or maps tiles weighs the rows correctly without knowing of the selection.
pub(crate) struct Bag {
    pub path: PathBuf,
    pub tiles: usize,
    /// The number of features of one tile.
    pub width: usize,
    /// How the features were made, if lungscope made them.
    pub provenance: Option<Provenance>,
    /// What another tool's file says instead.
    pub foreign: ForeignProvenance,
    /// The slide's scale as the user gave it, which places coordinates that are in µm.
    pub slide_mpp: Option<f64>,
    /// For a CT training case, its features round a seed that is moved a little.
    pub moved: Option<Box<Bag>>,
    /// Which tiles were read closely, if not all were.
    pub selection: Option<Selection>,
    /// How many rows at the end of its file are no part of it.
    pub(super) rows_left_out: usize,
    /// The temporary folder of a file that is deleted with the bag.
    pub(super) scratch: Option<tempfile::TempDir>,
    matrix: FeatureMatrix,
}

impl Bag {
    /// Reads a feature file's header.
    pub fn open(path: &Path) -> Result<Self> {
        let FeatureFile { matrix, provenance_json, encoder, tile_microns } = FeatureFile::open(path)?;
        let provenance = provenance_json.map(|json| Provenance::parse(&json, path)).transpose()?;
        let weights = provenance.as_ref().map(|provenance| &provenance.weights).filter(|weights| !weights.is_empty());
        let selection = weights.map(|weights| Selection::read(path, weights, matrix.tiles)).transpose()?;
        Ok(Self {
            tiles: selection.as_ref().map_or(matrix.tiles, Selection::tiles),
            selection,
            provenance,
            foreign: ForeignProvenance { encoder, tile_microns },
            ..Self::new(path, matrix)
        })
    }

    /// Of `rows` that come from the file at `path`, but are not stored there as a bag.
    pub fn in_memory(path: &Path, width: usize, rows: Vec<f32>) -> Self {
        Self::new(path, FeatureMatrix::in_memory(path, width, rows))
    }

    /// A table's row, as a bag of one tile.
    pub fn of_row(path: &Path, values: Vec<f32>) -> Self {
        Self::in_memory(path, values.len(), values)
    }

    fn new(path: &Path, matrix: FeatureMatrix) -> Self {
        Self {
            path: path.into(),
            tiles: matrix.tiles,
            width: matrix.width,
            provenance: None,
            foreign: ForeignProvenance::default(),
            slide_mpp: None,
            moved: None,
            selection: None,
            rows_left_out: 0,
            scratch: None,
            matrix,
        }
    }

    /// With `count` of its tiles selected by their own features, unless it has a selection already.
    pub fn with_selection(mut self, count: Option<usize>) -> Result<Self> {
        if let Some(count) = count.filter(|_| self.selection.is_none() && self.tiles > 0) {
            let selection = Selection::choose(&self, count, &vec![1.0; self.tiles])?;
            let mut rows = Vec::new();
            self.gather(selection.chosen().iter().copied(), &mut rows)?;
            self.matrix = FeatureMatrix::in_memory(&self.path, self.width, rows);
            self.selection = Some(selection);
        }
        Ok(self)
    }

    /// Only the tiles that have a row of their own, as other tools see its file.
    pub fn without_screened_tiles(self) -> Self {
        Self { tiles: self.stored_rows(), selection: None, ..self }
    }

    /// How many tiles have a row of their own.
    pub fn stored_rows(&self) -> usize {
        self.selection.as_ref().map_or(self.tiles, |selection| selection.chosen().len())
    }

    /// Whether the tile's row is its own, and not its representative's.
    pub fn is_read_closely(&self, tile: usize) -> bool {
        self.selection.as_ref().is_none_or(|selection| selection.chosen()[selection.row_of(tile)] == tile)
    }

    /// The slide's fingerprint where it is known, so that a slide and its features count as one file. Otherwise that
    /// of the values.
    pub fn fingerprint(&self) -> Result<String> {
        match &self.provenance {
            Some(provenance) => Ok(provenance.fingerprint.clone()),
            None => self.matrix.fingerprint(),
        }
    }

    pub fn scale_assumed(&self) -> bool {
        self.provenance.as_ref().is_some_and(|provenance| provenance.slide.scale_assumed)
    }

    /// Of a sample of its tiles. Empty unless lungscope read them from a slide.
    pub fn appearance(&self) -> &[Appearance] {
        self.provenance.as_ref().map_or(&[], |provenance| &provenance.appearance)
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.stored_rows() * self.width * size_of::<f32>()
    }

    /// Reads all rows into memory, and serves them from there.
    pub fn load(&mut self) -> Result<()> {
        let mut rows = Vec::with_capacity(self.stored_rows() * self.width);
        self.matrix.reader()?(0..self.stored_rows(), &mut rows)?;
        self.matrix = FeatureMatrix::in_memory(&self.path, self.width, rows);
        Ok(())
    }

    /// Whether single rows can be fetched without reading much else.
    pub fn has_random_access(&self) -> bool {
        self.matrix.has_random_access()
    }

    /// Shows `visit` all rows in order, a chunk at a time. It may change them.
    pub fn stream(&self, mut visit: impl FnMut(&mut [f32]) -> Result<()>) -> Result<()> {
        let mut read = self.matrix.reader()?;
        let mut rows = Vec::new();
        for start in (0..self.tiles).step_by(CHUNK_ROWS) {
            rows.clear();
            let mut tiles = start..self.tiles.min(start + CHUNK_ROWS);
            match &self.selection {
                Some(selection) => tiles
                    .by_ref()
                    .map(|tile| selection.row_of(tile))
                    .try_for_each(|row| read(row..row + 1, &mut rows))?,
                None => read(tiles, &mut rows)?,
            }
            visit(&mut rows)?;
        }
        Ok(())
    }

    /// Appends the rows of `tiles` to `out`.
    pub fn gather(&self, tiles: impl IntoIterator<Item = usize>, out: &mut Vec<f32>) -> Result<()> {
        let row_of = |tile| self.selection.as_ref().map_or(tile, |selection| selection.row_of(tile));
        self.matrix.gather(tiles.into_iter().map(row_of), out)
    }

    /// Where the tiles lie, if the file has usable coordinates for them all.
    pub fn positions(&self) -> Result<Option<Positions>> {
        if !matches!(files::extension(&self.path).as_str(), "h5" | "hdf5") {
            return Ok(None);
        }
        if let Some(positions) = self.selection.as_ref().and_then(|selection| selection.positions(&self.path)) {
            return positions.map(Some);
        }
        let Some(mut coords) = Coords::read(&self.path, Some(self.tiles + self.rows_left_out))? else {
            return Ok(None);
        };
        coords.truncate(self.tiles);
        let mpp = self.provenance.as_ref().map(|provenance| provenance.slide.mpp).or(self.slide_mpp);
        Ok(coords.positions(mpp, [0; 2]))
    }
}

#[cfg(test)]
mod tests {
    use hdf5_pure::FileBuilder;

    use super::*;
    use crate::cohort::Case;

    #[test]
    fn a_feature_file_has_one_fingerprint_as_a_case_and_as_a_bag() {
        let ours = Path::new(env!("CARGO_MANIFEST_DIR")).join("../lungscope-cli/tests/stored/format-1/case.h5");
        let folder = tempfile::tempdir().unwrap();
        let foreign = folder.path().join("foreign.h5");
        let mut file = FileBuilder::new();
        file.create_dataset("features").with_f32_data(&[1.0, 2.0, 3.0, 4.0]).with_shape(&[2, 2]);
        file.write(&foreign).unwrap();
        for (path, has_provenance) in [(ours, true), (foreign, false)] {
            let bag = Bag::open(&path).unwrap();
            assert_eq!(bag.provenance.is_some(), has_provenance);
            assert_eq!(Case::at(&path, false).fingerprint().unwrap(), bag.fingerprint().unwrap());
        }
    }
}
