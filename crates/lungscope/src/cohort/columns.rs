//! A table of precomputed features as a cohort: each row is a case, and each further column of numbers a feature.

use itertools::izip;
use std::sync::Arc;

use itertools::Itertools;

use super::remarks::RemarkColumns;
use super::{markers, sheet};
use crate::base::error::{Error, Result};
use crate::base::table::{LABEL, PATH, PATIENT, Row, SITE, Spellings, Table, key, number};
use crate::input::row::{FeatureRow, LeftOut};
use crate::input::scans::seed;
use crate::recipe::Recipe;

const WIDTH_LIMIT: usize = 8192;
const NAME_LIMIT: usize = 200;
const NAMES: Spellings = &["case", "id", "name", "roi", "lesion", "sample"];
/// Data frames save their row numbers under no header, or as "Unnamed: 0".
const NUMBERING: Spellings =
    &["index", "fold", "unnamed0", "", "no", "nr", "number", "row", "mrn", "accession", "accessionnumber"];

/// PyRadiomics' tables have a column of image paths, and would otherwise be read as sheets of images.
pub(super) fn is_from_pyradiomics(table: &Table) -> bool {
    table.headers.iter().any(|header| header.starts_with("original_"))
}

/// The features of each row. Each faulty cell adds to `problems`.
pub(super) fn read(
    table: &Table,
    recipe: &Recipe,
    by: &[String],
    problems: &mut Vec<String>,
) -> Result<Vec<FeatureRow>> {
    let remarks = RemarkColumns::of(table, by);
    let mut feature_columns = Vec::new();
    let mut left_out = Vec::new();
    for (column, header) in table.headers.iter().enumerate() {
        if recipe.is_target_column(header) {
            left_out.push((LeftOut::Outcome, header.clone()));
        } else if describes_the_case(header) || remarks.has(column) {
            left_out.push((LeftOut::Descriptive, header.clone()));
        } else if markers::recognise(&recipe.markers, header).is_some() {
            left_out.push((LeftOut::Baseline, header.clone()));
        } else if is_mostly_text(table, column) {
            left_out.push((LeftOut::Text, header.clone()));
        } else {
            feature_columns.push(column);
        }
    }
    if !(1..=WIDTH_LIMIT).contains(&feature_columns.len()) {
        let cause = format!("has no `path` column, and {} columns of numbers", feature_columns.len());
        return Err(Error::file(&table.path, format!("{cause}. Add the paths, or give 1 to {WIDTH_LIMIT} features")));
    }
    let names: Arc<[_]> = feature_columns.iter().map(|&column| table.headers[column].clone()).collect();
    let repeated = names.iter().duplicates_by(|name| key(name));
    problems.extend(repeated.map(|name| format!("two columns are called \"{name}\". Rename one")));

    let values = read_values(table, &feature_columns, problems);
    let left_out: Arc<[_]> = left_out.into();
    let name_column = table.column(NAMES)?.or(table.column(PATIENT)?);
    let feature_row = |(row, values)| FeatureRow {
        name: case_name(row, name_column),
        columns: names.clone(),
        values,
        left_out: left_out.clone(),
    };
    Ok(table.rows.iter().zip(values).map(feature_row).collect())
}

/// Whether a header is that of an id, or of one of the columns that any sheet may have.
fn describes_the_case(header: &str) -> bool {
    let name = key(header);
    let mut usual = [NAMES, NUMBERING, PATH, LABEL, PATIENT, SITE, sheet::SPLIT].into_iter().chain(seed::COLUMNS);
    let ends_in_id = header.rsplit([' ', '_', '-', '.']).next().is_some_and(|word| word.eq_ignore_ascii_case("id"));
    // "Id" is also a texture feature, and PyRadiomics describes its own run under "diagnostics".
    (ends_in_id && !name.contains("glcm"))
        || usual.any(|spellings| spellings.contains(&name.as_str()))
        || name.starts_with("diagnostics")
}

fn is_mostly_text(table: &Table, column: usize) -> bool {
    let cells = table.rows.iter().map(|row| row.text(column)).filter(|cell| !number::is_missing(cell));
    let (numbers, words): (Vec<_>, Vec<_>) = cells.partition(|cell| number::is_number(cell));
    words.len() > numbers.len()
}

/// Each row's values in these `columns`, with NaN for a blank cell.
fn read_values(table: &Table, columns: &[usize], problems: &mut Vec<String>) -> Vec<Vec<f32>> {
    let mut rows = vec![Vec::with_capacity(columns.len()); table.rows.len()];
    for &column in columns {
        for (values, row, number) in izip!(&mut rows, &table.rows, table.numbers(column, problems)) {
            let value = number.unwrap_or(f64::NAN) as f32;
            if value.is_infinite() {
                problems.push(table.problem(row, column, "is too large. Correct it, or leave it blank"));
            }
            values.push(value);
        }
    }
    rows
}

/// A name for the row that is safe as a file's.
fn case_name(row: &Row, column: Option<usize>) -> String {
    match row.filled(column) {
        Some(name) if !name.starts_with('.') && name.len() <= NAME_LIMIT => {
            name.replace(|letter: char| letter.is_control() || r#"/\:*?"<>|"#.contains(letter), "_")
        }
        _ => format!("row-{}", row.line),
    }
}
