//! One row's cells, cleaned once and packed, as a table may have millions.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use super::{Spellings, key, number};

/// One row, with the number that an editor shows for it.
pub(crate) struct Row {
    pub line: u64,
    /// How many cells it was saved with, blank ones included.
    pub(super) given: usize,
    text: Box<str>,
    /// Where each cell ends in `text`, up to the last that is filled.
    ends: Box<[u32]>,
}

impl Row {
    /// Nothing if every cell is blank.
    pub(super) fn new<'a>(line: u64, cells: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut cells = cells.map(cleaned).collect_vec();
        let given = cells.len();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        let mut end = 0;
        let ends = cells.iter().map(|cell| {
            end += cell.len() as u32;
            end
        });
        Some(Self { line, given, ends: ends.collect(), text: cells.concat().into() })
    }

    /// The cell's text; empty if it is blank or the table has no such column.
    pub fn text(&self, column: impl Into<Option<usize>>) -> &str {
        let Some(column) = column.into().filter(|&column| column < self.width()) else { return "" };
        let start = column.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.text[start as usize..self.ends[column] as usize]
    }

    pub fn filled(&self, column: impl Into<Option<usize>>) -> Option<&str> {
        Some(self.text(column)).filter(|text| !text.is_empty())
    }

    /// A class's or a group's name.
    pub fn class(&self, column: usize) -> Option<&str> {
        let name = self.filled(column).filter(|name| !["NA", "N/A", "#N/A", "NaN", "nan"].contains(name))?;
        Some(without_point(name))
    }

    /// The number of cells up to the last that is filled.
    pub(super) fn width(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn repeats(&self, other: &Self) -> bool {
        self.text == other.text && self.ends == other.ends
    }

    /// How many of the wanted columns this row names. A title may say "label" too, so the best row wins.
    pub(super) fn headers_among(&self, wanted: &[Spellings]) -> usize {
        let keys = (0..self.width()).map(|column| key(self.text(column))).collect_vec();
        wanted.iter().filter(|spellings| keys.iter().any(|key| spellings.contains(&key.as_str()))).count()
    }
}

/// Less the spaces, seen or unseen, that pasting leaves, and the `="007"` by which exports keep Excel off an id.
/// An accent may be stored with its letter or, as macOS does in names, after it; both must be one patient or site.
fn cleaned(cell: &str) -> Cow<'_, str> {
    let is_space = |letter: char| {
        letter.is_whitespace()
            || matches!(letter, '\u{1a}' | '\u{200b}' | '\u{200e}' | '\u{202a}' | '\u{202c}' | '\u{feff}')
    };
    let cell = cell.trim_matches(is_space);
    let literal = cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
    let cell = literal.unwrap_or_else(|| lungscope_report::unguard(cell));
    if cell.is_ascii() { cell.into() } else { cell.nfc().collect() }
}

/// A name or an id as it was before a data frame, on finding a gap in its column, wrote 1 as 1.0.
pub(crate) fn without_point(name: &str) -> &str {
    name.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(name)
}

/// The file that a cell names, relative to the table's `folder`. It may have Windows' separators, and each of its
/// names may be stored with its accents apart.
pub(crate) fn within(folder: &Path, name: &str) -> PathBuf {
    let name = name.replace('\\', "/");
    if name.is_ascii() {
        return folder.join(name);
    }
    Path::new(&name).iter().fold(folder.into(), |path: PathBuf, part| {
        let joined = path.join(part);
        let apart = path.join(String::from_iter(part.to_string_lossy().nfd()));
        if !joined.exists() && apart.exists() { apart } else { joined }
    })
}

/// A cell's text, or nothing for a word that means "unknown".
pub(crate) fn known_text(cell: &str) -> &str {
    // All but the first are how TCGA's and the GDC's tables leave a cell blank.
    const NOT_RECORDED: [&str; 8] =
        ["unknown", "not available", "not applicable", "not evaluated", "not reported", "discrepancy", "--", "'--"];
    let words = cell.trim_matches(['[', ']']);
    let is_blank = number::is_missing(cell) || NOT_RECORDED.iter().any(|blank| blank.eq_ignore_ascii_case(words));
    if is_blank { "" } else { cell }
}
