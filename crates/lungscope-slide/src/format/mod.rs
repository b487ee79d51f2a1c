//! Recognises a file by its content and finds its levels and scale. One file here for each vendor or container.

mod aperio;
mod others;
mod plain;
mod tiff;
mod tiff_directory;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use crate::level::Level;
use crate::{Format, MicronsPerPixel, Problem};

/// The file extensions of the formats that are read, in lower case.
pub const EXTENSIONS: &[&str] = &["svs", "tif", "tiff", "btf", "tf8", "png", "jpg", "jpeg"];

/// What a format's reader found.
pub(crate) struct Contents {
    pub format: Format,
    /// Finest first; never empty.
    pub levels: Vec<Level>,
    pub mpp: Option<MicronsPerPixel>,
    pub mpp_y: Option<MicronsPerPixel>,
    pub magnification: Option<f64>,
}

pub(crate) fn open(path: &Path) -> Result<Contents, Problem> {
    // Opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(Problem::NotASlide);
    }
    let mut file = File::open(path)?;
    let mut head = Vec::new();
    (&file).take(others::HEAD_BYTES).read_to_end(&mut head)?;
    file.rewind()?;
    others::refuse_file(path, &head)?;
    match head[..] {
        [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => tiff::open(file),
        [0x89, b'P', b'N', b'G', ..] => plain::open_png(file),
        [0xFF, 0xD8, 0xFF, ..] => plain::open_jpeg(file, &head),
        _ => Err(Problem::NotASlide),
    }
}
