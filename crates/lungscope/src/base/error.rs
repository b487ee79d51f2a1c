//! What can go wrong. Every message names the file, the cause and, where there is one, the remedy.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use itertools::Itertools;

/// The result of a job or of one of its steps.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A wrong root folder breaks every row of a sheet; this many lines show the pattern.
const PROBLEMS_SHOWN: usize = 50;

/// Why a job, or one of its cases, failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file cannot be read or used.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file at fault.
        path: PathBuf,
        /// The cause and the remedy.
        cause: String,
    },
    /// A file cannot be written, which is the fault of no case.
    #[error("{}: {cause}", path.display())]
    Storage {
        /// The file, or its folder.
        path: PathBuf,
        /// The cause and the remedy.
        cause: String,
    },
    /// Everything that is wrong with one table, so that it can be mended in one go.
    #[error("{}: {}", path.display(), list(problems))]
    Table {
        /// The table at fault.
        path: PathBuf,
        /// One line for each fault.
        problems: Vec<String>,
    },
    /// A slide cannot be opened or tiled.
    #[error(transparent)]
    Slide(#[from] lungscope_slide::SlideError),
    /// A scan cannot be opened or cropped.
    #[error(transparent)]
    Scan(#[from] lungscope_ct::CtError),
    /// A scan's seed point is missing or ambiguous.
    #[error("{}: {cause}", path.display())]
    Choice {
        /// The scan, or the file of seed points.
        path: PathBuf,
        /// The cause and the remedy.
        cause: String,
    },
    /// The request cannot be met as it stands.
    #[error("{0}")]
    Request(String),
}

impl Error {
    pub(crate) fn engine(cause: lungscope_nn::Error) -> Self {
        Self::Request(cause.to_string())
    }

    /// The file at `path` cannot be used. `cause` ends with the remedy.
    pub fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }

    /// The message with only the name of the file at fault.
    pub fn without_folder(&self) -> String {
        let path = match self {
            Self::File { path, .. }
            | Self::Storage { path, .. }
            | Self::Table { path, .. }
            | Self::Choice { path, .. } => path,
            Self::Scan(error) => &error.path,
            Self::Slide(error) => &error.path,
            Self::Request(message) => return message.clone(),
        };
        self.to_string().replace(&*path.to_string_lossy(), &path.file_name().unwrap_or_default().to_string_lossy())
    }

    /// Whether the files are sound, and it is for the user to name a series or a seed.
    pub(crate) fn needs_choice(&self) -> bool {
        matches!(self, Self::Choice { .. }) || matches!(self, Self::Scan(error) if error.needs_choice())
    }

    /// Fails if one of these cases failed for want of storage. Metrics would otherwise depend on when the disk filled.
    pub(crate) fn check_storage<Case>(failures: &[(Case, Self)]) -> Result<()> {
        failures.iter().try_for_each(|(_, error)| match error {
            Self::Storage { path, cause } => Err(Self::Storage { path: path.clone(), cause: cause.clone() }),
            _ => Ok(()),
        })
    }

    /// Fails with all of `problems`, if there are any.
    pub(crate) fn check_table(path: &Path, problems: Vec<String>) -> Result<()> {
        if problems.is_empty() { Ok(()) } else { Err(Self::Table { path: path.into(), problems }) }
    }
}

fn list(problems: &[String]) -> String {
    if let [only] = problems {
        return only.clone();
    }
    let shown = problems.iter().take(PROBLEMS_SHOWN).map(|problem| format!("\n  - {problem}")).join("");
    let rest = problems.len().saturating_sub(PROBLEMS_SHOWN);
    let rest = if rest > 0 { format!("\n  and {rest} more") } else { String::new() };
    format!("{} problems to correct:{shown}{rest}", problems.len())
}

/// Attaches the path and a remedy to a library's error.
pub trait FileContext<T> {
    /// For an error in reading `path`.
    fn reading(self, path: &Path) -> Result<T>;
    /// For an error in writing `path`.
    fn writing(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> FileContext<T> for Result<T, E> {
    fn reading(self, path: &Path) -> Result<T> {
        self.map_err(|cause| {
            Error::file(path, format!("cannot be read: {cause}. Check the path, and that the file is whole"))
        })
    }

    fn writing(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Storage {
            path: path.into(),
            cause: format!("cannot be written: {cause}. Check the folder's permissions and free space"),
        })
    }
}

/// Names the first few of many things.
pub(crate) fn some_of(names: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 10;
    let mut names = names.into_iter();
    let shown = names.by_ref().take(SHOWN).join(", ");
    match names.count() {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}
