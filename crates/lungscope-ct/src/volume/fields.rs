//! The text headers of NRRD and MetaImage.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use crate::Cause;
use crate::error::excerpt;

const MAX_HEADER_BYTES: u64 = 4 << 20;

/// Values by their names.
pub(super) struct Fields(pub BTreeMap<String, String>);

/// The lines of a header until one `is_last` or the file ends, and their length in bytes.
pub(super) fn read_header(path: &Path, is_last: impl Fn(&str) -> bool) -> Result<(String, u64), Cause> {
    let mut file = BufReader::new(File::open(path)?).take(MAX_HEADER_BYTES);
    let mut header = String::new();
    let mut bytes = Vec::new();
    while file.read_until(b'\n', &mut bytes)? > 0 {
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_start_matches('\u{feff}').trim();
        header.extend([line, "\n"]);
        if is_last(line) {
            break;
        }
        bytes.clear();
    }
    match file.limit() {
        0 => Err(Cause::TooLarge(format!("{} MB of header", MAX_HEADER_BYTES >> 20))),
        left => Ok((header, MAX_HEADER_BYTES - left)),
    }
}

impl Fields {
    /// The first of these fields that is present.
    pub fn text(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|&name| self.0.get(name)).map(String::as_str)
    }

    /// A field in lower case, or nothing.
    pub fn word(&self, names: &[&str]) -> String {
        self.text(names).unwrap_or_default().to_lowercase()
    }

    /// The numbers of a field, whatever brackets hold them. NRRD's `none` stands for an axis that is not in space.
    pub fn list(&self, names: &[&str]) -> Result<Vec<f64>, Cause> {
        let words = self.text(names).unwrap_or_default().split([' ', '\t', ',', '(', ')']);
        let numbers = words.filter(|word| !["", "none"].contains(word)).map(crate::point::number);
        numbers.collect::<Option<_>>().ok_or_else(|| Self::misstated(names))
    }

    /// Exactly `N` numbers, if the field is present.
    pub fn numbers<const N: usize>(&self, names: &[&str]) -> Result<Option<[f64; N]>, Cause> {
        self.text(names).map(|_| self.list(names)?.try_into().map_err(|_| Self::misstated(names))).transpose()
    }

    pub fn misstated(names: &[&str]) -> Cause {
        Cause::damaged(format!("its `{}` is not the numbers that it should be", names[0]))
    }
}

/// The one file of voxels that a header names. It must lie in the header's folder or beneath, so that a header from
/// elsewhere cannot have another of the user's files shown as a picture.
pub(super) fn data_file(header: &Path, name: &str) -> Result<PathBuf, Cause> {
    if name.starts_with("LIST") || (name.contains('%') && name.contains(' ')) {
        return Err(Cause::Unsupported("a volume with a file for each slice".into()));
    }
    let relative = PathBuf::from(name.replace('\\', "/"));
    let name = excerpt(name);
    if !relative.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(Cause::Unsupported(format!("a data file outside the header's folder (`{name}`)")));
    }
    let file = header.with_file_name(relative);
    if file.is_file() { Ok(file) } else { Err(Cause::damaged(format!("its data file `{name}` is not beside it"))) }
}
