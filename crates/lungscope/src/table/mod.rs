//! Tables as people save them: CSV, TSV or a spreadsheet, with titles, gaps and any spelling of the headers.

pub(crate) mod number;

use std::path::{Path, PathBuf};

use calamine::Reader;
use csv::StringRecord;
use itertools::Itertools;

use crate::error::{Error, FileContext, Result};
use crate::files;

const TEXT_EXTENSIONS: [&str; 3] = ["csv", "tsv", "txt"];
const WORKBOOK_EXTENSIONS: [&str; 4] = ["xlsx", "xlsm", "xls", "ods"];
const TEXT_LIMIT_MB: u64 = 500;
const WORKBOOK_LIMIT_MB: u64 = 50;
const SEPARATORS: [u8; 4] = *b",;\t|";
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

/// One filled row, with the number that an editor shows for it.
pub(crate) struct Row {
    pub line: u64,
    cells: StringRecord,
}

impl Row {
    /// The cell's text; empty if it is blank or the table has no such column.
    pub fn text(&self, column: impl Into<Option<usize>>) -> &str {
        let cell = column.into().and_then(|column| self.cells.get(column)).unwrap_or_default();
        lungscope_report::unguard(cell.trim())
    }

    pub fn filled(&self, column: impl Into<Option<usize>>) -> Option<&str> {
        Some(self.text(column)).filter(|text| !text.is_empty())
    }

    /// A class's or a group's name. Data frames write the class 1 as 1.0 once its column has a gap.
    pub fn class(&self, column: usize) -> Option<&str> {
        let name = self.filled(column).filter(|name| !["NA", "N/A", "#N/A", "NaN", "nan"].contains(name))?;
        Some(name.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(name))
    }

    fn width(&self) -> usize {
        (0..self.cells.len()).rfind(|&column| !self.text(column).is_empty()).map_or(0, |last| last + 1)
    }

    /// How many of the wanted columns this row names. A title may say "label" too, so the best row wins.
    fn headers_among(&self, wanted: &[Spellings]) -> usize {
        let keys = self.cells.iter().map(key).collect_vec();
        wanted.iter().filter(|spellings| keys.iter().any(|key| spellings.contains(&key.as_str()))).count()
    }
}

pub(crate) struct Table {
    pub path: PathBuf,
    pub headers: Vec<String>,
    pub rows: Vec<Row>,
}

impl Table {
    /// Reads the rows under the header, which is the row that names most of the `wanted` columns.
    pub fn read(path: &Path, wanted: &[Spellings], row_limit: usize) -> Result<Self> {
        let rows = if WORKBOOK_EXTENSIONS.contains(&files::extension(path).as_str()) {
            workbook_rows(path, wanted)?
        } else {
            // The reader counts lines by their line feeds, which old Macs leave out.
            let text = files::read_text(path, TEXT_LIMIT_MB)?.replace("\r\n", "\n").replace('\r', "\n");
            let top = |separator| text_rows(&text, separator).take(TITLE_ROWS).collect_vec();
            let separator = first_best(SEPARATORS, |&separator| header_row(&top(separator), wanted).1);
            let rows = text_rows(&text, separator.unwrap_or(b',')).take(TITLE_ROWS + row_limit + 1).collect_vec();
            check_last_quote(path, &text, &rows)?;
            rows
        };
        let (header, named) = header_row(&rows, wanted);
        if named == 0 {
            let names = wanted.iter().map(|spellings| spellings[0]).join(", ");
            return Err(Error::file(path, format!("has no header row. Add one that names the columns: {names}")));
        }
        let mut rows = rows.into_iter().skip(header);
        let header = rows.next().expect("the header was found among the rows");
        let headers = (0..header.cells.len()).map(|column| header.text(column).to_owned()).collect_vec();
        // Joined exports repeat the header.
        let rows = rows.filter(|row| row.cells != header.cells).collect_vec();
        if rows.is_empty() {
            return Err(Error::file(path, "has no rows under its header. Add one row for each case"));
        }
        if rows.len() > row_limit {
            return Err(Error::file(path, format!("has over {row_limit} rows, the limit. Split it")));
        }
        let too_wide = rows.iter().filter(|row| row.width() > headers.len()).map(|row| {
            format!("row {} has more cells than the header. Put quotes round cells that hold the separator", row.line)
        });
        Error::check_table(path, too_wide.collect())?;
        Ok(Self { path: path.into(), headers, rows })
    }

    /// The column with the best of the spellings. Fails if two columns have that name.
    pub fn column(&self, spellings: Spellings) -> Result<Option<usize>> {
        let found = spellings.iter().map(|spelling| self.column_where(|header| key(header) == *spelling));
        found.filter_map(Result::transpose).next().transpose()
    }

    pub fn column_where(&self, matches: impl Fn(&str) -> bool) -> Result<Option<usize>> {
        self.headers.iter().positions(|header| matches(header)).at_most_one().map_err(|columns| {
            let names = columns.map(|column| format!("\"{}\"", self.headers[column])).join(" and ");
            Error::file(&self.path, format!("the columns {names} mean the same. Remove or rename all but one"))
        })
    }

    pub fn required_column(&self, spellings: Spellings) -> Result<usize> {
        self.column(spellings)?.ok_or_else(|| {
            let (name, found) = (spellings[0], crate::error::some_of(&self.headers));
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

/// The header's place, and how many wanted columns it names.
fn header_row(rows: &[Row], wanted: &[Spellings]) -> (usize, usize) {
    let named = rows.iter().take(TITLE_ROWS).map(|row| row.headers_among(wanted)).enumerate();
    first_best(named, |&(_, named)| named).unwrap_or_default()
}

fn text_rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // Valid text in rows of any length leaves the reader nothing to fail on.
    let rows = reader.into_records().flatten().map(|cells| {
        let start = cells.position().expect("a record that was read has a position");
        // The reader's position is before the blank lines that it skipped.
        let skipped = text.as_bytes()[start.byte() as usize..].iter().take_while(|&&byte| byte == b'\n');
        Row { line: start.line() + skipped.count() as u64, cells }
    });
    rows.filter(|row| row.width() > 0)
}

/// A quote that never closes takes the rest of the file into its cell, and those cases would vanish.
fn check_last_quote(path: &Path, text: &str, rows: &[Row]) -> Result<()> {
    let Some(last) = rows.last() else { return Ok(()) };
    let cell = last.cells.iter().next_back().unwrap_or_default();
    if cell.trim_end().contains('\n') && !text.trim_end().ends_with('"') {
        return Err(Error::file(path, format!("row {} opens a quote that never closes. Close it", last.line)));
    }
    Ok(())
}

/// The rows of the worksheet that has the best header.
fn workbook_rows(path: &Path, wanted: &[Spellings]) -> Result<Vec<Row>> {
    files::check_size(path, WORKBOOK_LIMIT_MB)?;
    let sheets = calamine::open_workbook_auto(path).reading(path)?.worksheets().into_iter().map(|(_, range)| {
        let lines = u64::from(range.start().unwrap_or_default().0) + 1..;
        let rows = range.rows().zip(lines);
        let rows = rows.map(|(cells, line)| Row { line, cells: cells.iter().map(ToString::to_string).collect() });
        rows.filter(|row| row.width() > 0).collect_vec()
    });
    Ok(first_best(sheets, |rows| header_row(rows, wanted).1).unwrap_or_default())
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
            (b"path,label\n\xe9.svs,ADC\n", "not UTF-8"),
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
