//! The cases in a results folder and its subfolders, kept until one of those changes.

use std::collections::HashMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;
use lungscope::replay::{CaseFile, StoredCase, read_cases};
use lungscope::{FileContext, Result};

use super::offered::OfferedFiles;

/// Some file systems date a folder this coarsely, so a listing made soon after a change may miss the next one.
const DATE_RESOLUTION: Duration = Duration::from_secs(2);

/// A case, and where it lies within the folder under review.
pub(crate) struct ListedCase {
    /// Empty for that folder itself.
    pub subfolder: String,
    pub stored: StoredCase,
    /// For a case without a diagnosis, its file with all that its sheet says.
    pub unread: Option<CaseFile>,
}

impl ListedCase {
    /// Unique among the cases of a review, since a name holds no slash.
    pub fn key(&self) -> String {
        self.key_of(&self.stored.name)
    }

    /// A second key, for a blind reading: names of files and folders often hold the label.
    pub fn alias(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.key().hash(&mut hasher);
        format!("case-{:012x}", hasher.finish() >> 16)
    }

    /// The key of the case with this name in the same folder.
    pub fn key_of(&self, name: &str) -> String {
        if self.subfolder.is_empty() { name.into() } else { format!("{}/{name}", self.subfolder) }
    }
}

#[derive(Default)]
pub(super) struct Listing {
    /// The cases of one folder are together.
    pub cases: Vec<Arc<ListedCase>>,
    /// Why some folder could not be read.
    pub problems: Vec<String>,
    index_by_key: HashMap<String, usize>,
    /// Each folder's date when it was read. Files are renamed into place, which changes it.
    dates: Vec<(PathBuf, Option<SystemTime>)>,
    /// When to read again whatever the dates say.
    recheck: Option<Instant>,
}

impl Listing {
    pub fn get(&self, key: &str) -> Option<&Arc<ListedCase>> {
        self.index_by_key.get(key).map(|&index| &self.cases[index])
    }

    /// Makes the next [`Self::refresh`] read the folders, and [`Self::get`] find nothing until then.
    pub fn invalidate(&mut self) {
        self.dates.clear();
        self.index_by_key.clear();
    }

    /// Reads `root` again if it may have changed. The `offered` files that have no diagnosis are listed last, in
    /// the subfolder that comes with them.
    pub fn refresh(&mut self, root: &Path, offered: Option<(&str, &OfferedFiles)>) -> Result<()> {
        let has_changed = self.dates.iter().any(|(folder, date)| modified(folder) != *date);
        let is_due = self.recheck.is_some_and(|time| time <= Instant::now());
        if self.dates.is_empty() || has_changed || is_due {
            let recheck = has_changed.then(|| Instant::now() + DATE_RESOLUTION);
            *self = Self { recheck, ..Self::read(root, offered)? };
        }
        Ok(())
    }

    fn read(root: &Path, offered: Option<(&str, &OfferedFiles)>) -> Result<Self> {
        let folders = fs::read_dir(root).reading(root)?.flatten().filter(|entry| entry.path().is_dir());
        let subfolders = folders.map(|entry| entry.file_name().to_string_lossy().into_owned()).sorted();
        let mut listing = Self::default();
        for subfolder in std::iter::once(String::new()).chain(subfolders) {
            let folder = root.join(&subfolder);
            listing.dates.push((folder.clone(), modified(&folder)));
            let listed = |stored| Arc::new(ListedCase { subfolder: subfolder.clone(), stored, unread: None });
            match read_cases(&folder) {
                Ok(cases) => listing.cases.extend(cases.into_iter().map(listed)),
                Err(error) => listing.problems.push(error.to_string()),
            }
        }
        if let Some((subfolder, offered)) = offered {
            for file in offered.unread(&listing.cases, subfolder) {
                let stored = StoredCase::unread(&root.join(subfolder), &file);
                listing.cases.push(Arc::new(ListedCase { subfolder: subfolder.into(), stored, unread: Some(file) }));
            }
        }
        let keys = listing.cases.iter().zip(0..).flat_map(|(case, index)| [(case.alias(), index), (case.key(), index)]);
        listing.index_by_key = keys.collect();
        Ok(listing)
    }
}

fn modified(folder: &Path) -> Option<SystemTime> {
    fs::metadata(folder).and_then(|folder| folder.modified()).ok()
}
