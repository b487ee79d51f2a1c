//! The columns of a table that a job has no use for, kept so that each can be tested as a confounder.

use std::sync::Arc;

use itertools::Itertools;

use crate::base::table::{Table, key, known_text, number, without_point};
use crate::input::properties::Value;

/// A column of mostly different values is an identifier if its header ends in one of these words.
const IDENTIFIER_WORDS: [&str; 17] = [
    "id",
    "uid",
    "uuid",
    "no",
    "nr",
    "num",
    "number",
    "index",
    "row",
    "mrn",
    "accession",
    "barcode",
    "code",
    "case",
    "sample",
    "name",
    "patient",
];
/// Different whole numbers that all have this many digits, or all have some greater number, are taken for ids.
const IDENTIFIER_DIGITS: usize = 4;
/// The share of a column's filled cells that must be numbers for it to be a measurement. The rest count as blank.
const NUMERIC_SHARE: f64 = 0.9;

/// One case's row in those columns, which all of a table's cases share.
#[derive(Clone, Default)]
pub(crate) struct OtherCells {
    columns: Arc<[OtherColumn]>,
    row: usize,
}

struct OtherColumn {
    name: String,
    /// For each row of the table. Nothing where the cell is blank.
    values: Vec<Option<Value>>,
}

impl OtherCells {
    /// For each row of `table`, its cells in the columns that are not `used`. Numbers that only identify a row or its
    /// `patient` are left out: a sheet sorted by label would have them predict it.
    pub fn read(table: &Table, patient: Option<usize>, used: impl Fn(usize, &str) -> bool) -> Vec<Self> {
        let headers = table.headers.iter().enumerate();
        // A data frame saves its row numbers under no header.
        let others = headers.filter(|(column, header)| !key(header).is_empty() && !used(*column, header));
        let others = others.unique_by(|(_, header)| key(header));
        let column = |(column, name): (usize, &String)| {
            Some(OtherColumn { name: name.clone(), values: read_values(table, column, patient)? })
        };
        let columns: Arc<[_]> = others.filter_map(column).collect();
        (0..table.rows.len()).map(|row| Self { columns: columns.clone(), row }).collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// The cell in the column at this place among [`Self::names`], unless it is blank.
    pub fn value(&self, column: usize) -> Option<&Value> {
        self.columns.get(column)?.values[self.row].as_ref()
    }
}

impl std::fmt::Debug for OtherCells {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_map().entries(self.names().enumerate().map(|(column, name)| (name, self.value(column)))).finish()
    }
}

/// Numbers if nearly all cells are numbers or dates, and otherwise categories. Nothing for a column of numeric ids.
fn read_values(table: &Table, column: usize, patient: Option<usize>) -> Option<Vec<Option<Value>>> {
    // "None" and "unknown" are answers in a column of words, such as the treatment.
    let cells = table.rows.iter().map(|row| row.class(column)).collect_vec();
    let notation = table.notation(column);
    let number_in = |cell: &str| number::parse(number::without_flags(cell), notation).ok().or_else(|| day_in(cell));
    let numbers = cells.iter().map(|cell| cell.and_then(number_in)).collect_vec();
    let filled = cells.iter().flatten().filter(|cell| !known_text(cell).is_empty()).count();
    if filled == 0 || (numbers.iter().flatten().count() as f64) < NUMERIC_SHARE * filled as f64 {
        return Some(cells.into_iter().map(|cell| cell.map(|text| Value::Category(text.into()))).collect());
    }
    // A patient's id is repeated in each of their rows.
    let rows = table.rows.iter().zip(&numbers).filter_map(|(row, number)| Some((row, (*number)?)));
    let rows = rows.unique_by(|(row, number)| (row.filled(patient).ok_or(row.line), number.to_bits()));
    let (texts, values): (Vec<_>, Vec<_>) = rows.map(|(row, number)| (without_point(row.text(column)), number)).unzip();
    if is_identifier(&table.headers[column], &texts, &values) {
        return None;
    }
    Some(numbers.into_iter().map(|number| number.map(Value::Number)).collect())
}

/// A number that rises with a date written as 2024-03-01. When a slide was scanned may well follow its label.
fn day_in(cell: &str) -> Option<f64> {
    let parts = cell.get(..10)?.split('-').map(|part| part.parse::<u16>().ok().map(f64::from));
    let (year, month, day) = parts.collect::<Option<Vec<_>>>()?.into_iter().collect_tuple()?;
    (year >= 1000.0 && month <= 12.0 && day <= 31.0).then_some((12.0 * year + month) * 31.0 + day)
}

/// Whether a column's `numbers`, which are in the table's order and written as `texts`, name things and measure none.
fn is_identifier(header: &str, texts: &[&str], numbers: &[f64]) -> bool {
    let distinct = texts.iter().unique().count();
    // A few codes, as under "scanner_id", are categories whatever the header.
    if 2 * distinct <= texts.len() {
        return false;
    }
    let last_word = header.rsplit(|letter: char| !letter.is_alphanumeric()).find(|word| !word.is_empty());
    let is_named_so = last_word.is_some_and(|word| IDENTIFIER_WORDS.contains(&key(word).as_str()));
    if is_named_so || header.ends_with("ID") || header.ends_with("Id") {
        return true;
    }
    let are_whole = texts.iter().all(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
    if !are_whole || distinct < texts.len() {
        return false;
    }
    let span = numbers.iter().minmax().into_option().map_or(0.0, |(lowest, highest)| highest - lowest);
    let is_serial = numbers.is_sorted() || span < 2.0 * numbers.len() as f64;
    is_serial || texts.iter().map(|text| text.len()).all_equal_value().is_ok_and(|digits| digits >= IDENTIFIER_DIGITS)
}
