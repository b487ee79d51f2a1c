//! Tables as people save them: CSV, TSV or a spreadsheet, with titles, gaps and any spelling of the headers.

pub(crate) mod number;
mod row;
mod text;
mod workbook;

use crate::base::error::some_of;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use itertools::Itertools;
pub(crate) use row::{Row, known_text, within, without_point};

use crate::base::error::{Error, Result};
use crate::base::files;

const TEXT_EXTENSIONS: [&str; 3] = ["csv", "tsv", "txt"];
const WORKBOOK_EXTENSIONS: [&str; 4] = ["xlsx", "xlsm", "xls", "ods"];
/// As in Excel.
const COLUMN_LIMIT: usize = 16_384;
/// How many filled rows of titles and notes may stand above the header.
const TITLE_ROWS: usize = 30;

/// The spellings of one column's header, best first, as [`key`] writes them.
pub(crate) type Spellings = &'static [&'static str];

pub(crate) const PATH: Spellings =
    &["path", "filepath", "slidepath", "imagepath", "fullpath", "file", "filename", "slideid", "slide", "image", "wsi"];
pub(crate) const LABEL: Spellings =
    &["label", "truelabel", "truth", "groundtruth", "ytrue", "diagnosis", "class", "subtype", "histology"];
pub(crate) const PATIENT: Spellings = &["patient", "patientid", "caseid", "subject", "subjectid", "pid"];
pub(crate) const SITE: Spellings = &["site", "siteid", "centre", "center", "hospital", "institution"];

/// A name less its letter case, spaces and punctuation, so that `Patient ID` is `patient_id`.
pub(crate) fn key(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub(crate) fn is_table(path: &Path) -> bool {
    let extension = files::extension(path);
    TEXT_EXTENSIONS.iter().chain(&WORKBOOK_EXTENSIONS).any(|known| *known == extension)
}

pub(crate) struct Table {
    pub path: PathBuf,
    pub headers: Vec<String>,
    pub rows: Vec<Row>,
    /// A workbook has none.
    separator: Option<u8>,
    /// Worked out only when a column is ambiguous by itself, since it means reading every cell.
    may_have_decimal_commas: OnceLock<bool>,
}

impl Table {
    /// Reads the rows under the header, which is the row that names most of the `wanted` columns.
    pub fn read(path: &Path, wanted: &[Spellings], row_limit: usize) -> Result<Self> {
        let is_workbook = WORKBOOK_EXTENSIONS.contains(&files::extension(path).as_str());
        let (mut rows, separator) = if is_workbook {
            (workbook::rows(path, wanted, row_limit)?, None)
        } else {
            text::rows(path, wanted, row_limit).map(|(rows, separator)| (rows, Some(separator)))?
        };
        if rows.len() > 1 + row_limit {
            return Err(too_many_rows(path, row_limit));
        }
        if rows.is_empty() {
            return Err(no_header(path, wanted));
        }
        let header = rows.remove(0);
        if header.width() > COLUMN_LIMIT {
            return Err(Error::file(path, format!("has over {COLUMN_LIMIT} columns, the limit. Remove some")));
        }
        let headers = (0..header.width()).map(|column| header.text(column).to_owned()).collect_vec();
        // Joined exports repeat the header.
        rows.retain(|row| !row.repeats(&header));
        if rows.is_empty() {
            return Err(Error::file(path, "has no rows under its header. Add one row for each case"));
        }
        Ok(Self { path: path.into(), headers, rows, separator, may_have_decimal_commas: OnceLock::new() })
    }

    /// The column with the best of the spellings. Fails if two columns have that name.
    pub fn column(&self, spellings: Spellings) -> Result<Option<usize>> {
        for spelling in spellings {
            if let Some(column) = self.column_where(|header| key(header) == *spelling)? {
                return Ok(Some(column));
            }
        }
        Ok(None)
    }

    pub fn column_where(&self, matches: impl Fn(&str) -> bool) -> Result<Option<usize>> {
        self.headers.iter().positions(|header| matches(header)).at_most_one().map_err(|columns| {
            let names = columns.map(|column| format!("\"{}\"", self.headers[column])).join(" and ");
            Error::file(&self.path, format!("the columns {names} mean the same. Remove or rename all but one"))
        })
    }

    pub fn required_column(&self, spellings: Spellings) -> Result<usize> {
        self.column(spellings)?.ok_or_else(|| {
            let name = spellings[0];
            let found = some_of(&self.headers);
            Error::file(&self.path, format!("has no `{name}` column (it has: {found}). Add or rename one"))
        })
    }

    /// The columns whose header starts with `prefix`, each with the rest of its header.
    pub fn prefixed<'a>(&'a self, prefix: &str) -> Vec<(usize, &'a str)> {
        let rest = |(column, header): (usize, &'a String)| {
            let (start, rest) = header.split_at_checked(prefix.len())?;
            let fits = start.replace([' ', '-'], "_").eq_ignore_ascii_case(prefix) && !rest.is_empty();
            fits.then_some((column, rest.trim()))
        };
        self.headers.iter().enumerate().filter_map(rest).collect()
    }

    /// Names a cell and what is wrong with it.
    pub fn problem(&self, row: &Row, column: usize, cause: impl std::fmt::Display) -> String {
        format!("row {}, column \"{}\": {cause}", row.line, self.headers[column])
    }
}

fn first_best<T>(items: impl IntoIterator<Item = T>, score: impl Fn(&T) -> usize) -> Option<T> {
    items.into_iter().min_by_key(|item| std::cmp::Reverse(score(item)))
}

/// The header's index, and how many wanted columns it names.
fn header_row(rows: &[Row], wanted: &[Spellings]) -> (usize, usize) {
    let named = rows.iter().take(TITLE_ROWS).map(|row| row.headers_among(wanted)).enumerate();
    first_best(named, |&(_, named)| named).unwrap_or_default()
}

fn no_header(path: &Path, wanted: &[Spellings]) -> Error {
    let names = wanted.iter().map(|spellings| spellings[0]).join(", ");
    Error::file(path, format!("has no header row. Add one that names the columns: {names}"))
}

fn too_many_rows(path: &Path, limit: usize) -> Error {
    Error::file(path, format!("has over {limit} rows, the limit. Split it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Table> {
        let file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Table::read(file.path(), &[PATH, LABEL, PATIENT], 3)
    }

    #[test]
    fn every_way_of_saving_gives_the_same_cells() {
        let utf16 = "\u{feff}path\tlabel\tpatient\r\né.svs\tADC\t007\r\n".encode_utf16().flat_map(u16::to_le_bytes);
        for (bytes, line) in [
            ("path,label,patient\né.svs,ADC,007\n".into(), 2),
            ("\u{feff}Slide ID; Label ;case_id\r\n\r\n;;\r\n é.svs ;ADC;007;;\r\n".into(), 4),
            ("sep=;\nLabel\nOur cohort, 2024\n\npatient;path;label\n007;\"é.svs\";ADC".into(), 6),
            ("path,label,patient\r\ré.svs,ADC,007\r".into(), 3),
            (b"path;label;patient\r\n\xe9.svs;ADC\xa0;007\r\n\x1a".into(), 2),
            ("path,label,patient\n\u{200b}é.svs,ADC,\"=\"\"007\"\"\"\n,,\n,,\n,,\n,,\n".into(), 2),
            ("path,label,patient,note\né.svs,ADC,007,\"a\nb\nc\nd\ne\"\n,,,\n".into(), 2),
            ("path,label,patient\ne\u{301}.svs,ADC,007".into(), 2),
            (utf16.collect::<Vec<u8>>(), 2),
        ] {
            let table = read(&bytes).unwrap();
            let [row] = &table.rows[..] else { panic!("expected one row") };
            let cells = [PATH, LABEL, PATIENT].map(|column| row.text(table.column(column).unwrap()));
            assert_eq!((cells, row.line), (["é.svs", "ADC", "007"], line));
        }
    }

    #[test]
    fn a_faulty_table_is_refused_with_its_cause() {
        for (bytes, cause) in [
            (&b""[..], "no header row"),
            (b"a.svs,ADC\n", "no header row"),
            (b"path,label\n", "no rows"),
            (b"p\0a\0t\0h\0", "not text"),
            (&[b"path\n", &[b'a'; 1 << 21][..]].concat(), "a line of over 1 MB"),
            (&[b"path", &b",a".repeat(COLUMN_LIMIT)[..]].concat(), "columns, the limit"),
            (b"path,mpp\na.svs,0,5\n", "row 2 has more cells"),
            (b"path,note\na.svs,\"oops\nb.svs,fine\n", "never closes"),
            (b"path\na\nb\nc\nd\n", "over 3 rows"),
            (b"path,Path\na,b\n", "mean the same"),
        ] {
            let error = read(bytes).and_then(|table| table.column(PATH)).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
