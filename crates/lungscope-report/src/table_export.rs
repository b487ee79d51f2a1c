//! A report's tables as CSV files, from the unrounded values that the page shows.
//!
//! A template exports a table with `csv(name, columns, rows)`, which prints nothing.
//!
//! - `name` is a title, or a list of headings that ends with one. It names the file.
//! - A row is a list with a cell for each column, or a record whose keys include the columns. `rows` may be left out,
//!   and each row given by `csv_row(row)` within the loop that draws it.
//! - A cell is text, a number, a truth value or nothing. An estimate fills three columns: `auc`, `auc_low` and
//!   `auc_high`. Give values and not the output of a macro, which is HTML.

use std::io;

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, State, Value};

use crate::file_name::file_names;
use crate::{Cell, CsvWriter};

/// The keys of an estimate, each with the ending of its column's name.
const ESTIMATE_PARTS: [(&str, &str); 3] = [("value", ""), ("low", "_low"), ("high", "_high")];

/// One table as a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableFile {
    /// Its headings and title, such as `by-patient_confusion-matrix.csv`.
    pub file_name: String,
    /// The whole file.
    pub csv: String,
}

/// The tables that a template has exported so far.
#[derive(Default)]
pub(crate) struct ExportedTables(Vec<Table>);

struct Table {
    subject: Vec<String>,
    columns: Vec<String>,
    rows: Vec<Vec<Value>>,
}

/// The templates' function `csv`.
pub(crate) fn export(state: &mut State, name: Value, columns: Value, rows: Option<Value>) -> Result<String, Error> {
    let texts = |list: &Value| Ok::<_, Error>(list.try_iter()?.map(|item| item.to_string()).collect());
    let subject = match name.as_str() {
        Some(title) => vec![title.to_owned()],
        None => texts(&name)?,
    };
    let mut table = Table { subject, columns: texts(&columns)?, rows: Vec::new() };
    if let Some(rows) = rows {
        rows.try_iter()?.try_for_each(|row| table.push(&row))?;
    }
    state.get_or_insert_extension_with(ExportedTables::default).0.push(table);
    Ok(String::new())
}

/// The templates' function `csv_row`, which adds to the latest table.
pub(crate) fn export_row(state: &mut State, row: Value) -> Result<String, Error> {
    let table = state.get_extension_mut::<ExportedTables>().and_then(|tables| tables.0.last_mut());
    table.ok_or_else(|| fault("csv_row comes before any csv".into()))?.push(&row)?;
    Ok(String::new())
}

fn fault(cause: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause)
}

impl ExportedTables {
    pub fn files(&self) -> Result<Vec<TableFile>, Error> {
        let tables: Vec<&Table> = self.0.iter().filter(|table| !table.rows.is_empty()).collect();
        let subjects: Vec<&[String]> = tables.iter().map(|table| table.subject.as_slice()).collect();
        let file = |(table, file_name): (&&Table, String)| {
            let bytes = table.to_csv().map_err(|cause| fault(cause.to_string()))?;
            Ok(TableFile { file_name, csv: String::from_utf8_lossy(&bytes).into_owned() })
        };
        tables.iter().zip(file_names(&subjects, "csv")).map(file).collect()
    }
}

impl Table {
    fn push(&mut self, row: &Value) -> Result<(), Error> {
        let cells: Vec<Value> = match row.kind() {
            ValueKind::Map => self.columns.iter().map(|column| row.get_attr(column)).collect::<Result<_, _>>()?,
            _ => row.try_iter()?.collect(),
        };
        if cells.len() != self.columns.len() {
            return Err(fault(format!("a row of {:?} has {} cells", self.subject, cells.len())));
        }
        self.rows.push(cells);
        Ok(())
    }

    fn to_csv(&self) -> io::Result<Vec<u8>> {
        let parts_of = |column: usize| {
            let has_estimates = self.rows.iter().any(|row| row[column].kind() == ValueKind::Map);
            if has_estimates { &ESTIMATE_PARTS[..] } else { &ESTIMATE_PARTS[..1] }
        };
        let fields: Vec<_> = (0..self.columns.len())
            .flat_map(|column| parts_of(column).iter().map(move |part| (column, part)))
            .collect();
        let header: Vec<String> =
            fields.iter().map(|&(column, (_, ending))| format!("{}{ending}", self.columns[column])).collect();

        let mut bytes = Vec::new();
        let mut writer = CsvWriter::new(&mut bytes);
        writer.row(header.iter().map(|name| Cell::Text(name)))?;
        for row in &self.rows {
            let values: Vec<Value> = fields.iter().map(|&(column, (key, _))| part(&row[column], key)).collect();
            writer.row(values.iter().map(cell))?;
        }
        writer.finish()?;
        Ok(bytes)
    }
}

/// One part of an estimate. Anything else is a value without an interval.
fn part(cell: &Value, key: &str) -> Value {
    match cell.kind() {
        ValueKind::Map => cell.get_attr(key).unwrap_or_default(),
        _ if key == "value" => cell.clone(),
        _ => Value::default(),
    }
}

fn cell(value: &Value) -> Cell<'_> {
    match value.kind() {
        ValueKind::Number => Cell::Number(f64::try_from(value.clone()).unwrap_or(f64::NAN)),
        ValueKind::Bool => Cell::Text(if value.is_true() { "true" } else { "false" }),
        _ => Cell::Text(value.as_str().unwrap_or_default()),
    }
}
