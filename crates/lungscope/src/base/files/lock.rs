//! Keeps two jobs from writing the same results at once.
//!
//! The lock is the operating system's, so it ends with its process, however that ends. It is taken on a hidden file and
//! not on the folder, because drafts lock the folder, and because only a file's lock reaches the other machines of a
//! network share. The last holder removes the file. One that a killed job left locks nothing, and goes with the next job.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use same_file::Handle;

use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};

const FOLDER_LOCK: &str = ".lungscope.lock";
const PAUSE: Duration = Duration::from_millis(20);
/// A shard that is ending holds the lock alone for a moment, to remove its file. That must not turn away the next.
const SHARED_ATTEMPTS: usize = 100;

/// Held until it is dropped. On a file system without locks it keeps nobody out.
#[must_use]
pub(crate) struct Lock {
    file: Option<Handle>,
    path: PathBuf,
    access: Access,
    /// The folders that were made for it, innermost first. A job that is refused leaves none behind.
    made: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Exclusive,
    Shared,
}

impl Lock {
    /// For a job that replaces the folder's results. It does not wait, as it would then replace the other job's.
    pub fn folder(folder: &Path) -> Result<Self> {
        Self::attempt(&folder.join(FOLDER_LOCK), Access::Exclusive).writing(folder)?.ok_or_else(|| in_use(folder))
    }

    /// For a job that adds to the folder's results, and so can take its turn.
    pub fn folder_when_free(folder: &Path, context: &Context) -> Result<Self> {
        Self::in_turn(&folder.join(FOLDER_LOCK), folder, context)
    }

    /// The same for a file that another job may take long to make.
    pub fn file_once_released(path: &Path, context: &Context) -> Result<Self> {
        Self::in_turn(&lock_of_file(path), path, context)
    }

    fn in_turn(lock: &Path, guarded: &Path, context: &Context) -> Result<Self> {
        let attempt = || Self::attempt(lock, Access::Exclusive).writing(guarded);
        if let Some(lock) = attempt()? {
            return Ok(lock);
        }
        context.progress.note(&format!("{} is in use by another job. Waiting for it to end.", guarded.display()));
        context.stage("Waiting for the other job", 1, || {
            // Progress is where a job can be stopped.
            wait_for(|| attempt().inspect(|_| context.progress.advance(0)))
        })
    }

    /// For the shards of a job, which work side by side but keep every other job out.
    pub fn shared_folder(folder: &Path) -> Result<Self> {
        for _ in 0..SHARED_ATTEMPTS {
            if let Some(lock) = Self::attempt(&folder.join(FOLDER_LOCK), Access::Shared).writing(folder)? {
                return Ok(lock);
            }
            sleep(PAUSE);
        }
        Err(in_use(folder))
    }

    /// As [`Lock::folder`], for a job whose result is one file.
    pub fn file(path: &Path) -> Result<Self> {
        Self::attempt(&lock_of_file(path), Access::Exclusive).writing(path)?.ok_or_else(|| in_use(path))
    }

    /// For a file that nobody locks for longer than it takes to write.
    pub fn file_when_free(path: &Path) -> Result<Self> {
        wait_for(|| Self::attempt(&lock_of_file(path), Access::Exclusive).writing(path))
    }

    /// Nothing if another holds it.
    fn attempt(path: &Path, access: Access) -> io::Result<Option<Self>> {
        let missing = path.ancestors().skip(1).take_while(|folder| *folder != "" && !folder.exists());
        let made = missing.map(PathBuf::from).collect();
        loop {
            let file = match open(path) {
                // A job that was refused has just removed the folder that it had made.
                Err(error) if error.kind() == ErrorKind::NotFound => open(path),
                opened => opened,
            };
            let file = Handle::from_file(file?)?;
            let outcome = match access {
                Access::Exclusive => file.as_file().try_lock(),
                Access::Shared => file.as_file().try_lock_shared(),
            };
            match outcome {
                Err(TryLockError::WouldBlock) => return Ok(None),
                // The last holder removed this file after we opened it, so the next job would lock another.
                Ok(()) if !is_at(&file, path) => {}
                Ok(()) | Err(TryLockError::Error(_)) => {
                    return Ok(Some(Self { file: Some(file), path: path.into(), access, made }));
                }
            }
        }
    }
}

impl Drop for Lock {
    /// Failing to tidy up is no reason to fail a job.
    fn drop(&mut self) {
        if let Some(file) = self.file.take() {
            let is_last_holder = self.access == Access::Exclusive || upgrade(file.as_file());
            if is_last_holder && is_at(&file, &self.path) {
                fs::remove_file(&self.path).ok();
            }
        }
        // Only an empty folder can be removed.
        self.made.iter().try_for_each(fs::remove_dir).ok();
    }
}

/// Trades a shared lock for the exclusive one. It is false, and neither is held, if another process shares the lock.
fn upgrade(file: &File) -> bool {
    file.unlock().ok();
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

fn open(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let opened = File::options().read(true).write(true).create(true).truncate(false).open(path);
    // Another user's file may be ours only to read, which is enough to lock it.
    opened.or_else(|error| File::open(path).or(Err(error)))
}

fn is_at(file: &Handle, path: &Path) -> bool {
    Handle::from_path(path).is_ok_and(|current| current == *file)
}

/// Named by a hash, since the file's own name may leave no room for more.
fn lock_of_file(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    path.with_file_name(format!(".lungscope-{:.16}.lock", super::sha256(name)))
}

fn wait_for(attempt: impl Fn() -> Result<Option<Lock>>) -> Result<Lock> {
    loop {
        if let Some(lock) = attempt()? {
            return Ok(lock);
        }
        sleep(PAUSE);
    }
}

fn in_use(path: &Path) -> Error {
    Error::file(path, "is in use by another job. Wait for that to end, or give another output")
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn shards_share_a_folder_with_each_other_only_and_the_last_leaves_nothing() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("runs/one");
        let [first, second] = [(); 2].map(|()| Lock::shared_folder(&folder).unwrap());
        drop(second);
        assert!(Lock::folder(&folder).is_err());
        drop(first);
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
    }

    #[test]
    fn there_is_one_holder_though_each_removes_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let holders = AtomicUsize::new(0);
        let turns = AtomicUsize::new(0);
        let contend = || {
            for _lock in (0..2000).filter_map(|_| Lock::folder(folder.path()).ok()) {
                assert_eq!(holders.fetch_add(1, Ordering::SeqCst), 0);
                std::thread::yield_now();
                holders.fetch_sub(1, Ordering::SeqCst);
                turns.fetch_add(1, Ordering::SeqCst);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(contend))));
        assert!(turns.into_inner() > 0);
    }
}
