//! What can go wrong with a slide, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use crate::{Format, MicronsPerPixel};

const GIVE_SCALE: &str = "give the true scale with --slide-mpp, or in the sheet's `mpp` column";
const COPY_AGAIN: &str = "copy or export it again";

/// A slide that cannot be used. The message names the file, the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct SlideError {
    /// The file at fault.
    pub path: PathBuf,
    /// The cause and the remedy.
    pub problem: SlideProblem,
}

/// The cause of a [`SlideError`].
#[derive(Debug, thiserror::Error)]
pub enum SlideProblem {
    /// The system would not read or write the file.
    #[error("{0}; check the path, its permissions and its drive")]
    Io(io::Error),
    /// The content is of no known format.
    #[error("this is not a slide or an image; give a scanner's file, or a TIFF, PNG or JPEG")]
    NotASlide,
    /// A known format, or a feature of one, that is not read.
    #[error("{0} cannot be read; export the slide as Aperio SVS or as a tiled RGB TIFF")]
    Unsupported(String),
    /// Fluorescence, or another image whose channels are not the colours of a stained section.
    #[error("this is a fluorescence or other multichannel image; give a brightfield scan in red, green and blue")]
    NotBrightfield,
    /// A format that OpenSlide reads, on a machine without it.
    #[error("{0} slides are read through OpenSlide, which is {1}")]
    NoOpenSlide(Format, String),
    /// A slide that OpenSlide would not open.
    #[error("OpenSlide cannot open this {0} slide ({1}); copy it again with any files beside it, or update OpenSlide")]
    RefusedByOpenSlide(Format, String),
    /// A folder in which one slide's files cannot be told.
    #[error("the slide's folder holds {0}; give each slide a folder of its own")]
    Crowded(String),
    /// The file's structure, or a stored tile that was asked for, is broken.
    #[error("the file is damaged or incomplete ({0}); {COPY_AGAIN}")]
    Damaged(String),
    /// The file is past a stated limit.
    #[error("{0}; export a smaller region, as a tiled pyramid")]
    TooLarge(String),
    /// A slide that does not state its scale.
    #[error("the slide does not state its scale; {GIVE_SCALE}")]
    NoScale,
    /// A scale that no microscope gives.
    #[error("a scale of {0} is implausible (0.1 to 10 is accepted); {GIVE_SCALE}")]
    ImplausibleScale(MicronsPerPixel),
    /// A scale that the rest of the header contradicts.
    #[error("the stated scale of {0} contradicts {1}; {GIVE_SCALE}")]
    ContradictoryScale(MicronsPerPixel, String),
    /// Tile settings that are out of range, in themselves or for this slide.
    #[error("{0}; change the recipe's tile settings")]
    BadTiling(String),
    /// A region that is empty or too large to draw.
    #[error("the region is empty or too large; ask for a smaller one, at 1 to 4,096 px a side")]
    BadRegion,
    /// An annotation file that cannot be used, or cannot be chosen.
    #[error(transparent)]
    Annotations(#[from] crate::AnnotationProblem),
    /// More of the tissue is unreadable than a result could bear.
    #[error("{unreadable} of {tissue} tissue tiles are unreadable, and over 20% fails a slide; {COPY_AGAIN}")]
    TooManyBadTiles {
        /// Tiles that could not be decoded.
        unreadable: usize,
        /// Tissue tiles, readable or not.
        tissue: usize,
    },
}

impl SlideProblem {
    pub(crate) fn at(self, path: &Path) -> SlideError {
        SlideError { path: path.to_owned(), problem: self }
    }

    pub(crate) fn cut_short() -> Self {
        Self::damaged("it ends too soon")
    }

    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string().trim().to_owned())
    }
}

impl From<io::Error> for SlideProblem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::cut_short(),
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => Self::damaged(error),
            _ => Self::Io(error),
        }
    }
}

impl From<tiff::TiffError> for SlideProblem {
    fn from(error: tiff::TiffError) -> Self {
        match error {
            tiff::TiffError::IoError(error) => error.into(),
            tiff::TiffError::UnsupportedError(feature) => Self::Unsupported(format!("this kind of TIFF ({feature})")),
            other => Self::damaged(other),
        }
    }
}
