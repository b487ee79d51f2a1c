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
    let (separator, titles) = find_header(&decoded(&top, path)?, wanted).ok_or_else(|| no_header(path, wanted))?;
    check_limits(path, file, &top, titles, row_limit)?;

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

/// The separator with which a row of `opening` names most of the wanted columns, and how many rows stand above that one.
fn find_header(opening: &str, wanted: &[Spellings]) -> Option<(u8, usize)> {
    let candidates = SEPARATORS.map(|separator| {
        let (titles, named) = header_row(&split(opening, separator).take(TITLE_ROWS).collect_vec(), wanted);
        (separator, titles, named)
    });
    let (separator, titles, named) = first_best(candidates, |&(_, _, named)| named)?;
    (named > 0).then_some((separator, titles))
}

/// Fails if there are too many rows, or too long a line. The `top` of the file has been read already.
fn check_limits(path: &Path, mut file: File, top: &[u8], titles: usize, row_limit: usize) -> Result<()> {
    let mut counter = RowCounter::default();
    let mut bytes = top.to_vec();
    while !bytes.is_empty() {
        match top {
            [0xff, 0xfe, ..] => counter.add(bytes.as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit))),
            [0xfe, 0xff, ..] => counter.add(bytes.as_chunks().0.iter().map(|&unit| u16::from_be_bytes(unit))),
            _ => counter.add(bytes.iter().map(|&unit| unit.into())),
        }
        if counter.rows > titles + 1 + row_limit {
            return Err(too_many_rows(path, row_limit));
        }
        if counter.longest_line.max(counter.line_length) > LINE_LIMIT_MB << 20 {
            let cause = format!("has a line of over {LINE_LIMIT_MB} MB, the limit. Check that it is the right file");
            return Err(Error::file(path, cause));
        }
        bytes.clear();
        (&mut file).take(TOP_BYTES).read_to_end(&mut bytes).reading(path)?;
    }
    Ok(())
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
struct RowCounter {
    /// Those with a letter or a digit. Excel may save a million rows of separators alone.
    rows: usize,
    longest_line: usize,
    line_length: usize,
    is_row_counted: bool,
    is_in_quotes: bool,
}

impl RowCounter {
    fn add(&mut self, units: impl Iterator<Item = u16>) {
        for unit in units {
            self.line_length += 1;
            match u8::try_from(unit) {
                Ok(b'\n' | b'\r') => {
                    self.longest_line = self.longest_line.max(std::mem::take(&mut self.line_length));
                    // A line break within quotes does not end the row.
                    self.is_row_counted &= self.is_in_quotes;
                }
                Ok(b'"') => self.is_in_quotes = !self.is_in_quotes,
                Ok(letter) if !self.is_row_counted && letter.is_ascii_alphanumeric() => {
                    self.rows += 1;
                    self.is_row_counted = true;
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
