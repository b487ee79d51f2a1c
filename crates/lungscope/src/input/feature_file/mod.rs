//! Reads feature files: HDF5, NumPy and PyTorch, as lungscope, CLAM, TRIDENT and STAMP write them.

pub(crate) mod coords;
pub(crate) mod h5;
pub(crate) mod matrix;
mod npy;
mod pickle;
pub(crate) mod pt;

use std::path::Path;

use matrix::FeatureMatrix;

use crate::base::error::{FileContext, Result};
use crate::base::files;

pub(crate) const EXTENSIONS: [&str; 4] = ["h5", "hdf5", "npy", "pt"];

pub(crate) fn is_feature_file(path: &Path) -> bool {
    EXTENSIONS.contains(&files::extension(path).as_str())
}

/// What a feature file's header says, whatever its format.
pub(crate) struct FeatureFile {
    pub matrix: FeatureMatrix,
    /// lungscope's record of how it made the features, if it did.
    pub provenance_json: Option<Vec<u8>>,
    /// The encoder that another tool's file names.
    pub encoder: Option<String>,
    /// A tile's side on the slide, as another tool's file states it.
    pub tile_microns: Option<f64>,
}

impl FeatureFile {
    pub fn open(path: &Path) -> Result<Self> {
        let size = std::fs::metadata(path).reading(path)?.len();
        let file = match files::extension(path).as_str() {
            "npy" => npy::open(path)?,
            "pt" => pt::open(path)?,
            _ => h5::open(path)?,
        };
        file.matrix.check_is_within(size)?;
        Ok(file)
    }

    fn without_metadata(matrix: FeatureMatrix) -> Self {
        Self { matrix, provenance_json: None, encoder: None, tile_microns: None }
    }
}

/// The slide's fingerprint if the file records it, so that a slide and its features count as one file. Otherwise that
/// of the values.
pub(super) fn fingerprint(path: &Path) -> Result<String> {
    #[derive(serde::Deserialize)]
    struct Recorded {
        fingerprint: String,
    }

    let file = FeatureFile::open(path)?;
    match &file.provenance_json {
        Some(json) => Ok(serde_json::from_slice::<Recorded>(json).reading(path)?.fingerprint),
        None => file.matrix.fingerprint(),
    }
}
