//! Hashes that identify a file. A slide of several files counts as one.
//!
//! | | Same for a copy | Differs for any other file | Reads |
//! |---|---|---|---|
//! | [`fingerprint`] | yes | no | 512 kB |
//! | [`digest`] | yes | yes | all |
//! | [`cache_key`] | up to 64 MB | yes | all up to 64 MB, and otherwise 512 kB |
//! | [`content_id`] | yes | yes | all, but 512 kB of a file over 64 MB whose samples identify it |

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use itertools::Itertools;
use lungscope_slide::slide_files;
use rayon::prelude::*;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{name_for, sha256};
use crate::base::error::{FileContext, Result};

const SAMPLES: u64 = 32;
const SAMPLE_BYTES: u64 = 16 << 10;
/// Hashing this much takes a few hundredths of a second. Anything larger is only sampled, where that is enough.
const HASHED_WHOLE_BYTES: u64 = 64 << 20;
/// What one thread hashes at a time.
const PART_BYTES: u64 = 4 << 20;
/// How many digits of a hash go into a [`content_id`].
const ID_DIGITS: usize = 16;
/// Uncompressed glass and padding have fewer different byte values than this in a sample.
const BLANK_BYTE_VALUES: usize = 16;

/// The digests that this process has worked out, by the file's [`revision`].
static DIGESTS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// A hash of the size and of samples from all through the file. Models and feature files store it, so its value must
/// never change. Two slides that are mostly glass can share it: it shows that files differ, and never that they do not.
pub(crate) fn fingerprint(path: &Path) -> Result<String> {
    combined(&slide_files(path), fingerprint_of_one)
}

/// A hash of every byte. For a file of up to 512 kB it is the fingerprint.
pub(crate) fn digest(path: &Path) -> Result<String> {
    combined(&slide_files(path), digest_of_one)
}

/// Names what is derived from a file with some settings.
pub(crate) fn cache_key(path: &Path, settings: impl Serialize) -> Result<String> {
    let files = slide_files(path);
    let content = if is_small(&files)? {
        combined(&files, digest_of_one)?
    } else {
        combined(&files, |file| Ok(revision(file)? + &fingerprint_of_one(file)?))?
    };
    Ok(name_for((env!("CARGO_PKG_VERSION"), content, settings)))
}

/// What a result records of the file that it came from. Renaming or copying the file leaves it as it is.
pub(crate) fn content_id(path: &Path) -> Result<String> {
    let is_sampled = !is_small(&slide_files(path))? && has_distinctive_samples(path)?;
    let hash = if is_sampled { fingerprint(path)? } else { digest(path)? };
    Ok(hash[..ID_DIGITS].into())
}

/// Every id by which a result may know the file, starting with its [`content_id`].
///
/// Results folders of version 0.1 identify a file by its fingerprint. Slides that are mostly glass can share a
/// fingerprint, so theirs is left out.
pub(crate) fn content_ids(path: &Path) -> Result<Vec<String>> {
    let mut ids = vec![content_id(path)?];
    if has_distinctive_samples(path)? {
        ids.push(fingerprint(path)?[..ID_DIGITS].into());
    }
    Ok(ids)
}

/// Whether this is the file that a result `recorded`, or a copy of it. Results folders of version 0.1 hold all
/// the digits of a model's hash, so a prefix is compared.
pub(crate) fn is_recorded_as(path: &Path, recorded: &str) -> Result<bool> {
    Ok(content_ids(path)?.iter().any(|id| recorded.starts_with(id)))
}

/// Whether most samples have content and differ from one another, unlike those of glass in an uncompressed slide.
fn has_distinctive_samples(path: &Path) -> Result<bool> {
    let files = slide_files(path);
    let largest = files.iter().max_by_key(|file| file.metadata().map_or(0, |metadata| metadata.len()));
    let (_, samples) = samples(largest.map_or(path, PathBuf::as_path)).reading(path)?;
    let has_content = |sample: &&[u8]| sample.iter().unique().nth(BLANK_BYTE_VALUES).is_some();
    Ok(2 * samples.chunks(SAMPLE_BYTES as usize).filter(has_content).unique().count() as u64 > SAMPLES)
}

fn combined(files: &[PathBuf], hash: impl Fn(&Path) -> io::Result<String>) -> Result<String> {
    let each = files.iter().map(|file| hash(file).reading(file)).collect::<Result<Vec<_>>>()?;
    Ok(if let [only] = &each[..] { only.clone() } else { sha256(each.concat()) })
}

fn is_small(files: &[PathBuf]) -> Result<bool> {
    let sizes = files.iter().map(|file| fs::metadata(file).map(|metadata| metadata.len()).reading(file));
    Ok(sizes.sum::<Result<u64>>()? <= HASHED_WHOLE_BYTES)
}

/// The file's size, and its samples end to end. A small file is read whole.
fn samples(path: &Path) -> io::Result<(u64, Vec<u8>)> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut bytes = Vec::new();
    if size <= SAMPLES * SAMPLE_BYTES {
        file.take(size).read_to_end(&mut bytes)?;
    } else {
        for sample in 0..SAMPLES {
            file.seek(SeekFrom::Start((size - SAMPLE_BYTES) * sample / (SAMPLES - 1)))?;
            (&file).take(SAMPLE_BYTES).read_to_end(&mut bytes)?;
        }
    }
    Ok((size, bytes))
}

fn fingerprint_of_one(path: &Path) -> io::Result<String> {
    let (size, samples) = samples(path)?;
    Ok(hex::encode(Sha256::new().chain_update(size.to_le_bytes()).chain_update(samples).finalize()))
}

fn digest_of_one(path: &Path) -> io::Result<String> {
    let size = path.metadata()?.len();
    if size <= SAMPLES * SAMPLE_BYTES {
        return fingerprint_of_one(path);
    }
    let revision = revision(path)?;
    let digests = || DIGESTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = digests().get(&revision) {
        return Ok(known.clone());
    }
    let hash_part = |part: u64| {
        let mut file = File::open(path)?;
        let mut bytes = Vec::with_capacity(PART_BYTES.min(size) as usize);
        file.seek(SeekFrom::Start(part * PART_BYTES))?;
        file.take(PART_BYTES).read_to_end(&mut bytes).map(|_| sha256(bytes))
    };
    let digest = sha256((0..size.div_ceil(PART_BYTES)).into_par_iter().map(hash_part).collect::<io::Result<String>>()?);
    digests().insert(revision, digest.clone());
    Ok(digest)
}

/// Changes whenever the file is written or replaced. A program can put back the modification time, but not the time of
/// the last status change (ctime).
fn revision(path: &Path) -> io::Result<String> {
    let metadata = path.metadata()?;
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let changed = path.canonicalize()?.into_os_string().into_encoded_bytes();
    Ok(name_for((inode_size_and_date(&metadata)?, changed)))
}

/// Tells a file from others of its size and date. The device's number is left out, because each machine that mounts a
/// shared file system has its own for it.
fn inode_size_and_date(metadata: &Metadata) -> io::Result<impl Serialize + use<>> {
    #[cfg(unix)]
    let number = std::os::unix::fs::MetadataExt::ino(metadata);
    #[cfg(not(unix))]
    let number = metadata.created()?.duration_since(UNIX_EPOCH).ok();
    Ok((number, metadata.len(), metadata.modified()?.duration_since(UNIX_EPOCH).ok()))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::Duration;

    use super::*;

    /// Writes zeros with one `mark` where no sample falls, always with the same date.
    fn write_glass(path: &Path, size: u64, mark: u8) {
        let mut file = File::options().write(true).create(true).truncate(false).open(path).unwrap();
        file.set_len(size).unwrap();
        file.seek(SeekFrom::Start(SAMPLE_BYTES + 1)).unwrap();
        file.write_all(&[mark]).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(1 << 30)).unwrap();
    }

    #[test]
    fn files_of_one_size_date_and_fingerprint_are_told_apart() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second, renamed] = ["first", "second", "renamed"].map(|name| folder.path().join(name));
        for size in [2 << 20, HASHED_WHOLE_BYTES + 1] {
            write_glass(&first, size, 1);
            write_glass(&second, size, 2);
            assert_eq!(fingerprint(&first).unwrap(), fingerprint(&second).unwrap());
            assert_ne!(digest(&first).unwrap(), digest(&second).unwrap());
            let key = cache_key(&first, ()).unwrap();
            let id = content_id(&first).unwrap();
            assert_ne!(key, cache_key(&second, ()).unwrap());
            assert!(is_recorded_as(&first, &id).unwrap() && !is_recorded_as(&second, &id).unwrap());
            assert_eq!(key, cache_key(&first, ()).unwrap());
            assert!(
                !is_recorded_as(&second, &fingerprint(&first).unwrap()).unwrap(),
                "the id in results folders of version 0.1"
            );

            // Longer than a tick of the file system's clock.
            std::thread::sleep(Duration::from_millis(20));
            write_glass(&first, size, 3);
            assert_ne!(key, cache_key(&first, ()).unwrap(), "edited in place, with its date put back");
            assert_ne!(id, content_id(&first).unwrap());

            let id = content_id(&second).unwrap();
            fs::rename(&second, &renamed).unwrap();
            assert_eq!(id, content_id(&renamed).unwrap());
        }
    }

    #[test]
    fn a_copy_is_known_and_so_is_a_file_that_an_earlier_version_recorded() {
        let folder = tempfile::tempdir().unwrap();
        let [original, copy] = ["original", "copy"].map(|name| folder.path().join(name));
        for words in [1 << 18, HASHED_WHOLE_BYTES as u32 / 4 + 1] {
            fs::write(&original, bytemuck::cast_slice(&Vec::from_iter(0..words))).unwrap();
            fs::copy(&original, &copy).unwrap();
            assert_eq!(content_id(&original).unwrap(), content_id(&copy).unwrap());
            let sampled = fingerprint(&original).unwrap();
            for recorded in [&content_id(&original).unwrap(), &sampled, &sampled[..ID_DIGITS]] {
                assert!(is_recorded_as(&copy, recorded).unwrap());
            }
        }
    }

    #[test]
    fn the_fingerprint_keeps_the_value_that_models_store() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, Vec::from_iter((0..1_000_000).map(|at: u32| (at % 251) as u8))).unwrap();
        assert_eq!(
            fingerprint(file.path()).unwrap(),
            "f3ec3364d552170bcb47e8726451a0dfe778c323a6c3dbdf0a9b69869da117a6"
        );
    }
}
