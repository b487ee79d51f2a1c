//! A table of precomputed features as a cohort: each row is a case, and each further column of numbers a feature.

use std::sync::Arc;

use itertools::Itertools;

use super::remarks::RemarkColumns;
use super::{markers, sheet};
use crate::Recipe;
use crate::error::{Error, Result};
use crate::scans::seed;
use crate::table::{LABEL, PATH, PATIENT, Row, SITE, Spellings, Table, key, number};

const WIDTH_LIMIT: usize = 8192;
const NAME_LIMIT: usize = 200;
/// Rows that agree in this many measurements are one case.
const TELLING_FRACTIONS: usize = 8;
const NAMES: Spellings = &["case", "id", "name", "roi", "lesion", "sample"];
/// Data frames save their row numbers under no header, or as "Unnamed: 0".
const NUMBERING: Spellings =
    &["index", "fold", "unnamed0", "", "no", "nr", "number", "row", "mrn", "accession", "accessionnumber"];

/// One case's features.
#[derive(Clone, Debug)]
pub(crate) struct FeatureRow {
    /// Safe as a file's name.
    pub name: String,
    /// The headers, which all rows share.
    pub columns: Arc<[String]>,
    /// NaN where a cell is blank.
    pub values: Vec<f32>,
}

impl FeatureRow {
    /// It does not depend on the order of the columns.
    pub fn fingerprint(&self) -> String {
        let mut bytes = self.values.iter().map(|value| value.to_le_bytes()).sorted().collect_vec().concat();
        if self.is_known_by_name() {
            bytes.extend(self.name.bytes());
        }
        crate::files::sha256(bytes)
    }

    /// Whether its values alone do not identify it. Two patients may well agree in a few grades or counts.
    pub fn is_known_by_name(&self) -> bool {
        self.values.iter().filter(|value| value.fract().abs() > 0.0).count() < TELLING_FRACTIONS
    }
}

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
    let is_feature = |&(column, header): &(usize, &String)| {
        let cells =
            table.rows.iter().map(|row| row.text(column)).filter(|cell| !number::is_missing(cell)).collect_vec();
        let is_number = |cell: &&&str| ['.', ','].into_iter().any(|mark| number::parse(cell, Some(mark)).is_ok());
        let is_id = header.rsplit([' ', '_', '-', '.']).next().is_some_and(|word| word.eq_ignore_ascii_case("id"));
        // "Id" is also a texture feature.
        let has_role = (is_id && !key(header).contains("glcm"))
            || roles.contains(&&key(header).as_str())
            || remarks.has(column)
            || markers::recognise(&recipe.markers, header).is_some();
        // PyRadiomics describes its own run under this prefix.
        !has_role
            && !key(header).starts_with("diagnostics")
            && 2 * cells.iter().filter(is_number).count() >= cells.len()
    };
    let (places, names): (Vec<_>, Vec<_>) = table.headers.iter().enumerate().filter(is_feature).unzip();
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
    let named_by = table.column(NAMES)?.or(table.column(PATIENT)?);
    let row = |(row, values): (&Row, _)| {
        let name = row.filled(named_by).filter(|name| !name.starts_with('.') && name.len() <= NAME_LIMIT);
        let name = name.map(|name| name.replace(|c: char| c.is_control() || r#"/\:*?"<>|"#.contains(c), "_"));
        FeatureRow { name: name.unwrap_or(format!("row-{}", row.line)), columns: columns.clone(), values }
    };
    Ok(table.rows.iter().zip(rows).map(row).collect())
}

/// Names each column that is the label again, or that only counts the rows, which may be sorted by label.
pub(crate) fn giveaways(cases: &[super::Case]) -> Vec<String> {
    let rows = cases.iter().filter_map(|case| Some((case.label.to_lowercase(), case.row.as_ref()?))).into_group_map();
    let Some(first) = rows.values().flatten().next().filter(|_| rows.len() > 1) else { return Vec::new() };
    let gives_away = |(column, _): &(usize, _)| {
        let of_labels = rows.values().map(|rows| rows.iter().map(|row| row.values[*column]).all_equal_value().ok());
        of_labels.collect::<Option<Vec<_>>>().is_some_and(|values| !values.iter().all_equal())
    };
    let counts_rows = |(column, _): &(usize, _)| {
        let values = || cases.iter().filter_map(|case| Some(case.row.as_ref()?.values[*column]));
        cases.len() >= 10 && values().all(|value| value.fract() == 0.0) && values().is_sorted_by(|a, b| a < b)
    };
    let counters = first.columns.iter().enumerate().filter(counts_rows);
    let counters =
        counters.map(|(_, name)| format!("the column \"{name}\" rises with the row, as an id does. Remove it"));
    let found = first.columns.iter().enumerate().filter(gives_away);
    found
        .map(|(_, name)| format!("the column \"{name}\" follows from the label, and gives it away. Remove it"))
        .chain(counters)
        .collect()
}
