//! Files under a temporary name, and the clearing of those that a killed run left.
//!
//! A process holds a shared lock on a folder while it has a draft there, so whoever gets the exclusive lock knows that
//! the drafts are dead. On a network share such a lock reaches only one machine: each therefore puts its mark on its
//! own drafts, and knows any other's to be dead only by its age.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use tempfile::{Builder, NamedTempFile, TempDir};

use crate::base::error::{Error, FileContext, Result};

const PREFIX: &str = ".tmp";
const SUFFIX: &str = ".partial";
/// A draft that has not been written to for this long is taken to be abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);

static HOST_PREFIX: LazyLock<String> = LazyLock::new(|| {
    let host = hostname::get().unwrap_or_default();
    format!("{PREFIX}-{}-", &super::sha256(host.as_encoded_bytes())[..8])
});
/// The folders already cleared of dead drafts. Listing a folder again for each new file would take quadratic time.
static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A file under a temporary name. It disappears unless it is published.
pub(crate) struct Draft<'a> {
    pub file: NamedTempFile,
    target: &'a Path,
    _lock: Option<File>,
}

impl<'a> Draft<'a> {
    pub fn of(target: &'a Path) -> Result<Self> {
        let folder = target.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        fs::create_dir_all(folder).writing(folder)?;
        let mut swept = SWEPT.lock().expect("no thread panics while it sweeps");
        if swept.insert(folder.into()) {
            sweep(folder);
        }
        drop(swept);
        let lock = File::open(folder).ok().filter(|folder| folder.try_lock_shared().is_ok());
        let prefix = if lock.is_some() { &HOST_PREFIX } else { PREFIX };
        // Opened by hand so that it gets the user's usual permissions, not a temporary file's private ones.
        let open = |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        let file = Builder::new().prefix(prefix).suffix(SUFFIX).make_in(folder, open).writing(target)?;
        Ok(Self { file, target, _lock: lock })
    }

    pub fn publish(self) -> Result<()> {
        self.file.as_file().sync_data().writing(self.target)?;
        self.file.persist(self.target).map(drop).writing(self.target)
    }
}

/// Makes an output folder and proves it writable, before the work that will fill it.
pub(crate) fn prepare_folder(folder: &Path) -> Result<()> {
    SWEPT.lock().expect("no thread panics while it sweeps").remove(folder);
    Draft::of(&folder.join("probe")).map(drop).map_err(|error| match error {
        Error::Storage { cause, .. } => Error::Storage { path: folder.into(), cause },
        other => other,
    })
}

/// A folder within `folder` that goes when it is dropped or, failing that, with the other abandoned drafts.
pub(crate) fn scratch_in(folder: &Path) -> Result<TempDir> {
    Builder::new().prefix(PREFIX).suffix(SUFFIX).tempdir_in(folder).writing(folder)
}

/// Failing to tidy up is no reason to fail a job.
fn sweep(folder: &Path) {
    let exclusive = File::open(folder).ok().filter(|folder| folder.try_lock().is_ok());
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let path = entry.path();
        let is_old = || {
            let modified = entry.metadata().and_then(|draft| draft.modified());
            modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
        };
        let is_draft = name.starts_with(PREFIX) && name.ends_with(SUFFIX);
        if is_draft && (exclusive.is_some() && name.starts_with(&*HOST_PREFIX) || is_old()) {
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).ok();
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_drafts_that_are_known_to_be_dead_are_cleared() {
        let folder = tempfile::tempdir().unwrap();
        let leave = |name: &str, days: u32| {
            let path = folder.path().join(name);
            File::create(&path).unwrap().set_modified(SystemTime::now() - ABANDONED_AFTER * days).unwrap();
            path
        };
        let target = folder.path().join("result");
        let live = Draft::of(&target).unwrap();
        let ours = leave(&format!("{}dead{SUFFIX}", *HOST_PREFIX), 0);
        let [recent, old, users] =
            [(".tmp-elsewhere-1.partial", 0), (".tmp-elsewhere-2.partial", 2), ("notes.partial", 2)]
                .map(|(name, days)| leave(name, days));
        let left = || prepare_folder(folder.path()).map(|()| [&ours, &recent, &old, &users].map(|path| path.exists()));

        assert_eq!(left().unwrap(), [true, true, false, true]);
        live.publish().unwrap();
        assert_eq!(left().unwrap(), [false, true, false, true]);
    }
}
