//! What a network's training has reached, saved between epochs so that a killed run ends with the same model.

use std::fs;
use std::io::Write;
use std::path::Path;

use crate::heads::tilewise::Epoch;

use crate::base::error::Result;
use crate::base::files;

/// The file is one line of JSON with the epochs so far, then the trainer's state.
pub(super) fn save_progress(path: &Path, epochs: &[Epoch], trainer: &[u8]) -> Result<()> {
    files::write_with(path, |out| {
        serde_json::to_writer(&mut *out, epochs)?;
        out.write_all(b"\n")?;
        out.write_all(trainer)
    })
}

/// The epochs so far, and what `restore` makes of the trainer's state. Nothing if either is missing or damaged.
pub(super) fn load_progress<T>(path: &Path, restore: impl FnOnce(&[u8]) -> Option<T>) -> Option<(Vec<Epoch>, T)> {
    let bytes = fs::read(path).ok()?;
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    Some((serde_json::from_slice(&bytes[..end]).ok()?, restore(&bytes[end + 1..])?))
}
