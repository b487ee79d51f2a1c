//! CSV and its kin, with any of the usual separators.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use csv::StringRecord;
use encoding_rs::{UTF_8, WINDOWS_1252};
use itertools::Itertools;

use super::{Row, Spellings, TITLE_ROWS, first_best, header_row, no_header, too_many_rows};
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;

const LIMIT_MB: u64 = 500;
/// Room for thousands of features a row.
const LINE_LIMIT_MB: usize = 1;
/// The header is sought in so much of the file, before the rest is read.
const TOP_BYTES: u64 = 2 << 20;
const SEPARATORS: [u8; 4] = *b",;\t|";

/// The header and the rows under it, and their separator.
pub(super) fn rows(path: &Path, wanted: &[Spellings], row_limit: usize) -> Result<(Vec<Row>, u8)> {
    files::check_size(path, LIMIT_MB)?;
    let mut file = File::open(path).reading(path)?;
    let mut top = Vec::new();
    (&mut file).take(TOP_BYTES).read_to_end(&mut top).reading(path)?;
    let opening = decoded(&top, path)?;
    let header =
        |separator| (separator, header_row(&split(&opening, separator).take(TITLE_ROWS).collect_vec(), wanted));
    let best = first_best(SEPARATORS.map(header), |(_, (_, named))| *named).filter(|(_, (_, named))| *named > 0);
    let (separator, (titles, _)) = best.ok_or_else(|| no_header(path, wanted))?;

    let mut census = Census::default();
    let mut bytes = top.clone();
    while !bytes.is_empty() {
        match top[..] {
            [0xff, 0xfe, ..] => census.add(bytes.as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit))),
            [0xfe, 0xff, ..] => census.add(bytes.as_chunks().0.iter().map(|&unit| u16::from_be_bytes(unit))),
            _ => census.add(bytes.iter().map(|&unit| unit.into())),
        }
        if census.rows > titles + 1 + row_limit {
            return Err(too_many_rows(path, row_limit));
        }
        if census.longest.max(census.length) > LINE_LIMIT_MB << 20 {
            return Err(Error::file(
                path,
                format!("has a line of over {LINE_LIMIT_MB} MB, the limit. Check that it is the right file"),
            ));
        }
        bytes.clear();
        (&mut file).take(TOP_BYTES).read_to_end(&mut bytes).reading(path)?;
    }

    let bytes = std::fs::read(path).reading(path)?;
    let text = decoded(&bytes, path)?;
    let rows = split(&text, separator).skip(titles).take(row_limit + 2).collect_vec();
    check_quotes(path, &text, &rows)?;
    let too_wide = rows.iter().filter(|row| row.width() > rows[0].given).map(|row| {
        format!("row {} has more cells than the header. Put quotes round cells that hold the separator", row.line)
    });
    Error::check_table(path, too_wide.collect())?;
    Ok((rows, separator))
}

/// UTF-8, or UTF-16 with its mark, or else the code page in which Excel saves "CSV" in western Europe and America.
fn decoded<'a>(bytes: &'a [u8], path: &Path) -> Result<Cow<'a, str>> {
    let is_utf8 = str::from_utf8(bytes).map_or_else(|fault| fault.error_len().is_none(), |_| true);
    let (text, ..) = if is_utf8 { UTF_8 } else { WINDOWS_1252 }.decode(bytes);
    if text.contains('\0') {
        return Err(Error::file(
            path,
            "is not text that can be read. Save it as \"CSV UTF-8\" or as xlsx, and name it so",
        ));
    }
    // The reader counts lines by their line feeds, which old Macs leave out.
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text })
}

/// Counts rows without keeping any, so that a file past a limit costs neither time nor memory.
#[derive(Default)]
struct Census {
    /// Those with a letter or a digit. Excel may save a million rows of separators alone.
    rows: usize,
    longest: usize,
    length: usize,
    filled: bool,
    quoted: bool,
}

impl Census {
    fn add(&mut self, units: impl Iterator<Item = u16>) {
        for unit in units {
            self.length += 1;
            match u8::try_from(unit) {
                Ok(b'\n' | b'\r') => {
                    self.longest = self.longest.max(std::mem::take(&mut self.length));
                    self.filled &= self.quoted;
                }
                Ok(b'"') => self.quoted = !self.quoted,
                Ok(letter) if !self.filled && letter.is_ascii_alphanumeric() => {
                    (self.rows, self.filled) = (self.rows + 1, true);
                }
                _ => {}
            }
        }
    }
}

/// The filled rows.
fn split(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let mut cells = StringRecord::new();
    // Valid text in rows of any length leaves the reader nothing to fail on.
    let rows = std::iter::from_fn(move || {
        reader.read_record(&mut cells).ok().filter(|&is_read| is_read)?;
        let start = cells.position()?;
        // The reader's position is before the blank lines that it skipped.
        let skipped = text.as_bytes()[start.byte() as usize..].iter().take_while(|&&byte| byte == b'\n');
        Some(Row::new(start.line() + skipped.count() as u64, cells.iter()))
    });
    rows.flatten()
}

/// A quote that never closes takes the rest of the file into its cell, and those cases would vanish.
fn check_quotes(path: &Path, text: &str, rows: &[Row]) -> Result<()> {
    let Some(last) = rows.last() else { return Ok(()) };
    let closes = text.trim_end_matches(|letter: char| letter.is_whitespace() || ",;|".contains(letter)).ends_with('"');
    if last.text(last.given - 1).contains('\n') && !closes {
        return Err(Error::file(path, format!("row {} opens a quote that never closes. Close it", last.line)));
    }
    Ok(())
}
