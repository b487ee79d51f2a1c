//! A table of precomputed features as a cohort: each row is a case, and each further column of numbers a feature.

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

/// Its tables name each image too, though the features are what is meant.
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
    let roles = [NAMES, NUMBERING, PATH, LABEL, PATIENT, SITE, sheet::SPLIT]
        .into_iter()
        .chain(seed::COLUMNS)
        .flatten()
        .collect_vec();
    let why_left_out = |column: usize, header: &str| {
        let is_id = header.rsplit([' ', '_', '-', '.']).next().is_some_and(|word| word.eq_ignore_ascii_case("id"));
        // "Id" is also a texture feature, and PyRadiomics describes its own run under "diagnostics".
        let is_descriptive = (is_id && !key(header).contains("glcm"))
            || roles.contains(&&key(header).as_str())
            || remarks.has(column)
            || key(header).starts_with("diagnostics");
        let cells = table.rows.iter().map(|row| row.text(column)).filter(|cell| !number::is_missing(cell));
        let (numbers, words): (Vec<_>, Vec<_>) = cells.partition(|cell| number::is_number(cell));
        if is_descriptive {
            Some(LeftOut::Descriptive)
        } else if markers::recognise(&recipe.markers, header).is_some() {
            Some(LeftOut::Baseline)
        } else {
            (words.len() > numbers.len()).then_some(LeftOut::Text)
        }
    };
    let mut places = Vec::new();
    let mut names = Vec::new();
    let mut left_out = Vec::new();
    for (column, header) in table.headers.iter().enumerate() {
        if let Some(reason) = why_left_out(column, header) {
            left_out.push((reason, header.clone()));
        } else {
            places.push(column);
            names.push(header);
        }
    }
    if !(1..=WIDTH_LIMIT).contains(&places.len()) {
        let cause = format!("has no `path` column, and {} columns of numbers", places.len());
        return Err(Error::file(&table.path, format!("{cause}. Add the paths, or give 1 to {WIDTH_LIMIT} features")));
    }
    let twice = names.iter().duplicates_by(|name| key(name));
    problems.extend(twice.map(|name| format!("two columns are called \"{name}\". Rename one")));
    let mut rows = vec![Vec::with_capacity(places.len()); table.rows.len()];
    for &column in &places {
        for ((values, row), value) in rows.iter_mut().zip(&table.rows).zip(table.numbers(column, problems)) {
            values.push(value.unwrap_or(f64::NAN) as f32);
            if values[values.len() - 1].is_infinite() {
                problems.push(table.problem(row, column, "is too large. Correct it, or leave it blank"));
            }
        }
    }
    let columns: Arc<[_]> = names.into_iter().cloned().collect();
    let left_out: Arc<[_]> = left_out.into();
    let named_by = table.column(NAMES)?.or(table.column(PATIENT)?);
    let row = |(row, values): (&Row, _)| {
        let name = row.filled(named_by).filter(|name| !name.starts_with('.') && name.len() <= NAME_LIMIT);
        let name = name.map(|name| name.replace(|c: char| c.is_control() || r#"/\:*?"<>|"#.contains(c), "_"));
        let name = name.unwrap_or(format!("row-{}", row.line));
        FeatureRow { name, columns: columns.clone(), values, left_out: left_out.clone() }
    };
    Ok(table.rows.iter().zip(rows).map(row).collect())
}
