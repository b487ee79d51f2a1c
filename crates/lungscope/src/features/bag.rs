//! A bag: the features of one case's tiles, read a few rows at a time so that none has to fit in memory.

use std::path::{Path, PathBuf};

use lungscope_slide::Appearance;

use super::foreign::ForeignProvenance;
use super::provenance::Provenance;
use crate::base::error::Result;
use crate::base::files;
use crate::input::feature_file::FeatureFile;
use crate::input::feature_file::coords::Coords;
use crate::input::feature_file::matrix::FeatureMatrix;
use crate::input::positions::Positions;

/// The rows read at once when a bag is streamed.
const CHUNK_ROWS: usize = 512;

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
        Ok(Self { provenance, foreign: ForeignProvenance { encoder, tile_microns }, ..Self::new(path, matrix) })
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
            rows_left_out: 0,
            scratch: None,
            matrix,
        }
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
        self.tiles * self.width * size_of::<f32>()
    }

    /// Reads all rows into memory, and serves them from there.
    pub fn load(&mut self) -> Result<()> {
        let mut rows = Vec::with_capacity(self.tiles * self.width);
        self.matrix.reader()?(0..self.tiles, &mut rows)?;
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
            read(start..self.tiles.min(start + CHUNK_ROWS), &mut rows)?;
            visit(&mut rows)?;
        }
        Ok(())
    }

    /// Appends the rows of `tiles` to `out`.
    pub fn gather(&self, tiles: impl IntoIterator<Item = usize>, out: &mut Vec<f32>) -> Result<()> {
        self.matrix.gather(tiles, out)
    }

    /// Where the tiles lie, if the file has usable coordinates for them all.
    pub fn positions(&self) -> Result<Option<Positions>> {
        if !matches!(files::extension(&self.path).as_str(), "h5" | "hdf5") {
            return Ok(None);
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
