//! The two rules for files: write whole and then rename; know a file by its content.

mod draft;
mod identity;
mod lock;

use std::fs::{self, File};
use std::io::{self, BufRead, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

pub(crate) use draft::{Draft, prepare_folder, scratch_in};
pub(crate) use identity::{cache_key, content_id, content_ids, digest, fingerprint, is_recorded_as};
pub(crate) use lock::Lock;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::base::error::{Error, FileContext, Result};
use crate::base::text::megabytes;

/// Writes `path` so that no reader, and no later run, ever sees a part of it.
pub(crate) fn write_with(path: &Path, write: impl FnOnce(&mut BufWriter<&mut File>) -> io::Result<()>) -> Result<()> {
    let mut draft = Draft::of(path)?;
    let mut out = BufWriter::new(draft.file.as_file_mut());
    write(&mut out).and_then(|()| out.flush()).writing(path)?;
    drop(out);
    draft.publish()
}

pub(crate) fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |out| out.write_all(bytes.as_ref()))
}

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) fn sha256_of_file(path: &Path) -> Result<String> {
    let mut file = io::BufReader::with_capacity(1 << 20, File::open(path).reading(path)?);
    let mut hash = Sha256::new();
    while let bytes @ [_, ..] = file.fill_buf().reading(path)? {
        hash.update(bytes);
        let count = bytes.len();
        file.consume(count);
    }
    Ok(hex::encode(hash.finalize()))
}

/// A file name that changes with any part of `key`.
pub(crate) fn name_for(key: impl Serialize) -> String {
    sha256(serde_json::to_vec(&key).expect("a key is plain data"))[..32].into()
}

/// The file name's last extension, in lower case.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Reads a text file: UTF-8, or UTF-16 with its byte-order mark.
pub(crate) fn read_text(path: &Path, limit_mb: u64) -> Result<String> {
    check_size(path, limit_mb)?;
    let bytes = fs::read(path).reading(path)?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(Error::file(path, "is not UTF-8 text. Save it as UTF-8 (in Excel: \"CSV UTF-8\", or xlsx)")),
    }
}

pub(crate) fn read_at(mut file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(bytes)
}

pub(crate) fn check_space(folder: &Path, needed: u64) -> Result<()> {
    let free = fs4::available_space(folder).reading(folder)?;
    if free < needed {
        let free = megabytes(free);
        let needed = megabytes(needed);
        let cause = format!("has {free} free, and {needed} is needed. Make room, or give --cache DIR");
        return Err(Error::Storage { path: folder.into(), cause });
    }
    Ok(())
}

pub(crate) fn check_size(path: &Path, limit_mb: u64) -> Result<()> {
    if fs::metadata(path).reading(path)?.len() > limit_mb << 20 {
        let cause = format!("is over the limit of {limit_mb} MB for this kind of file. Check that it is the right one");
        return Err(Error::file(path, cause));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("result");
        write(&path, "old").unwrap();
        let failed = write_with(&path, |out| out.write_all(b"new").and(Err(io::ErrorKind::StorageFull.into())));
        assert!(failed.unwrap_err().to_string().contains("free space"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
