//! What can go wrong with a scan or a seed, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

/// The most entries of a list that a message shows.
const MAX_LISTED: usize = 40;

/// A scan or a seed that cannot be used. The message names the file, the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct CtError {
    /// The file or folder at fault.
    pub path: PathBuf,
    /// The cause and the remedy.
    pub cause: Cause,
}

impl CtError {
    /// Whether the files are sound, and naming another series or seed would mend it.
    pub fn needs_choice(&self) -> bool {
        matches!(self.cause, Cause::Series(..) | Cause::SeedName(_) | Cause::SeedOutside(_))
    }
}

/// One of a folder's CT series.
#[derive(Clone, Debug, serde::Serialize)]
pub struct SeriesChoice {
    /// What chooses it: its number, or else its UID.
    pub id: String,
    /// Its description and its number of slices.
    pub summary: String,
}

/// The cause of a [`CtError`].
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// The system would not read or write the file.
    #[error("{0}; check the path, its permissions and its drive")]
    Io(io::Error),
    /// The content is of no known format.
    #[error("this is not a scan; give a DICOM folder, or a NIfTI, NRRD or MetaImage file")]
    NotAScan,
    /// Another modality, a mask, or values that are not Hounsfield units.
    #[error("this is not a CT scan ({0}); give the CT itself, in Hounsfield units")]
    NotCt(String),
    /// A known format, or a feature of one, that is not read.
    #[error("{0} is unsupported; export it as uncompressed DICOM, or as one volume in NIfTI")]
    Unsupported(String),
    /// The file's structure, or a slice that was asked for, is broken.
    #[error("the file is damaged or incomplete ({0}); copy or export it again")]
    Damaged(String),
    /// The input is past a stated limit.
    #[error("it has over {0}, which is the limit; export only what the case needs")]
    TooLarge(String),
    /// The file does not say where it lies in the patient.
    #[error(
        "it does not say where it lies in the patient ({0}); convert it again from DICOM, or give the DICOM folder"
    )]
    NoGeometry(String),
    /// No one series is chosen. The text lists the candidates, which follow it.
    #[error("{0}; choose one by its number, description or UID, with --series or in the sheet's `series` column")]
    Series(String, Vec<SeriesChoice>),
    /// Slices of several patients, or several slices at one place.
    #[error("{0}; export one series of one patient into a folder of its own")]
    Mixed(String),
    /// A file that gives no seed point.
    #[error("{0}; give a 3D Slicer point list (.mrk.json or .fcsv) with a point in the tumour, or the tumour's mask")]
    NoSeed(String),
    /// No one point or mask label is chosen. The text lists them.
    #[error("{0}; choose one with --seed-name or in the sheet's `seed_name` column")]
    SeedName(String),
    /// A seed that lies in no slice. The text says whether its mirror does, and gives the remedy.
    #[error("{0}")]
    SeedOutside(String),
    /// A size or a spacing that is out of range.
    #[error("{0}; change the recipe's crop settings")]
    BadCrop(String),
}

impl Cause {
    pub(crate) fn at(self, path: &Path) -> CtError {
        CtError { path: path.to_owned(), cause: self }
    }

    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    pub(crate) fn dimensions(count: usize) -> Self {
        Self::Unsupported(format!("an image of {count} dimensions"))
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::damaged("it ends too soon"),
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => Self::damaged(error),
            _ => Self::Io(error),
        }
    }
}

/// Choices as a message shows them.
pub(crate) fn list(entries: impl ExactSizeIterator<Item = String>) -> String {
    let more = entries.len().saturating_sub(MAX_LISTED);
    let listed = entries.take(MAX_LISTED).collect::<Vec<_>>().join(", ");
    if more == 0 { listed } else { format!("{listed} and {more} more") }
}

/// A file's own text, made short and safe to print.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().filter(|letter| !letter.is_control()).take(64).collect()
}
