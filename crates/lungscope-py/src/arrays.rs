//! Pixels, positions and features, as bytes in this machine's order.

use std::path::PathBuf;

use lungscope::{Features, TissueTiles};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::raise;

pub type Bytes<'py> = Bound<'py, PyByteArray>;

fn bytes<'py>(python: Python<'py>, values: &[impl bytemuck::Pod]) -> Bytes<'py> {
    PyByteArray::new(python, bytemuck::cast_slice(values))
}

/// The rows and their length.
pub fn rows(python: Python, features: Features) -> (Bytes, usize) {
    (bytes(python, &features.values), features.width)
}

#[pyfunction]
pub fn read_features(python: Python, path: PathBuf) -> PyResult<(Bytes, usize)> {
    Ok(rows(python, python.detach(|| Features::read(&path)).map_err(raise)?))
}

#[pyfunction]
pub fn read_corners(python: Python, path: PathBuf) -> PyResult<Option<Bytes>> {
    Ok(python.detach(|| Features::corners(&path)).map_err(raise)?.map(|corners| bytes(python, &corners)))
}

#[pyfunction]
pub fn read_weights(python: Python, path: PathBuf) -> PyResult<Vec<usize>> {
    python.detach(|| Features::weights(&path)).map_err(raise)
}

#[pyclass(frozen, module = "lungscope._native")]
pub struct Tiles(pub TissueTiles);

#[pymethods]
impl Tiles {
    fn side(&self) -> usize {
        self.0.side
    }

    fn corners<'py>(&self, python: Python<'py>) -> Bytes<'py> {
        bytes(python, &self.0.corners)
    }

    fn pixels<'py>(&self, python: Python<'py>, tile: usize) -> PyResult<Bytes<'py>> {
        Ok(bytes(python, &python.detach(|| self.0.pixels(tile)).map_err(raise)?))
    }
}
