//! `lungscope._native`, which the package in `python/` gives its types and its display.
//!
//! A `Session` holds this machine's options and runs each job of the `lungscope` crate through `relay`, away from
//! the interpreter. Results cross as JSON, and arrays as bytes that NumPy views in place.
#![cfg(feature = "python")]

mod arrays;
mod jobs;
mod relay;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

pyo3::create_exception!(lungscope, Error, pyo3::exceptions::PyException, "Names the file, the cause and the remedy.");

fn raise(error: lungscope::Error) -> PyErr {
    Error::new_err(error.to_string())
}

/// Runs the command, and gives its exit status. `program` starts it again on a cluster.
#[pyfunction]
fn command(python: Python, program: Vec<OsString>, line: Vec<OsString>) -> u8 {
    python.detach(|| lungscope_cli::main(program, line))
}

/// Has ONNX Runtime looked for in these folders of packages too.
#[pyfunction]
fn search_packages(folders: Vec<PathBuf>) {
    lungscope::search_python_path(folders);
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::arrays::{Tiles, read_corners, read_features, read_weights};
    #[pymodule_export]
    use super::jobs::{Recipe, Session};
    #[pymodule_export]
    use super::{Error, command, search_packages};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
