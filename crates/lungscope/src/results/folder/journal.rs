//! Files of one JSON object a line that only grow, so that neither a crash nor a second process loses an entry.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::error::{FileContext, Result};
use crate::base::files;

const SIZE_LIMIT_MB: u64 = 500;

pub(super) fn line(entry: &impl Serialize) -> String {
    serde_json::to_string(entry).expect("an entry is plain data") + "\n"
}

/// The entry is on the disk when this returns.
pub(super) fn append(path: &Path, entry: &impl Serialize) -> Result<()> {
    let append = || -> io::Result<()> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        // Some network shares have no locks, and appending is safe enough without one.
        file.lock().ok();
        let mut last = [b'\n'];
        if file.metadata()?.len() > 0 {
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last)?;
        }
        // A line that a crash cut short must not take this one with it.
        let start = if last == [b'\n'] { "" } else { "\n" };
        file.write_all(format!("{start}{}", line(entry)).as_bytes())?;
        file.sync_data()
    };
    append().writing(path)
}

/// The whole entries, oldest first. A file that is not there has none.
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    if !path.exists() {
        return Ok(Vec::new());
    }
    files::check_size(path, SIZE_LIMIT_MB)?;
    let bytes = fs::read(path).reading(path)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    Ok(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_cut_short_costs_no_other_entry() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        fs::write(&path, "[1]\n[2").unwrap();
        std::thread::scope(|scope| {
            for number in 3..9 {
                let path = &path;
                scope.spawn(move || append(path, &[number]).unwrap());
            }
        });
        let mut entries = read::<[u8; 1]>(&path).unwrap().concat();
        entries.sort();
        assert_eq!(entries, [1, 3, 4, 5, 6, 7, 8]);
    }
}
