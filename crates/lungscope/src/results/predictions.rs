//! `predictions.csv`: one row for each case.

use std::path::Path;

use lungscope_report::{Cell, CsvWriter};

use super::optional_columns::{OptionalColumns, OptionalValues};
use crate::base::error::Result;
use crate::base::files;
use crate::cohort::Case;
use crate::recipe::tree::{Classes, Node};
use crate::validate::decision::Decision;

pub(crate) const FILE_NAME: &str = "predictions.csv";
/// The same for the folds that hold out whole sites.
pub(crate) const UNSEEN_SITES_FILE: &str = "unseen_site_predictions.csv";

/// A table has this column only if some call passes over a class.
pub(crate) const NOT_RULED_OUT: &str = "not_ruled_out";
pub(crate) const CLASS_SEPARATOR: &str = "; ";

/// A case with its decision.
#[derive(Clone, Debug)]
pub(crate) struct Prediction {
    pub case: Case,
    /// Nothing if the case has no label, or one that the tree lacks.
    pub label: Option<Node>,
    pub decision: Decision,
    /// A table that is given to `score` may have no statuses.
    pub has_status: bool,
    /// How many folds the cross-validation that made it has. 0 if it tests one fixed model.
    pub folds: usize,
}

impl Prediction {
    pub fn new(case: &Case, decision: Decision, classes: &Classes) -> Self {
        Self { case: case.clone(), label: classes.tree.find(&case.label), decision, has_status: true, folds: 0 }
    }

    /// The label under the recipe's name for it, or else as it was typed.
    pub fn label_name<'a>(&'a self, classes: &'a Classes) -> &'a str {
        self.label.map_or(&self.case.label, |label| classes.tree.name(label))
    }

    pub fn predicted_name<'a>(&self, classes: &'a Classes) -> Option<&'a str> {
        self.decision.prediction.map(|class| classes.tree.name(classes.leaves[class]))
    }

    /// Whether it has a label that lies outside all of the model's classes.
    pub fn has_label_without_class(&self, classes: &Classes) -> bool {
        !self.case.label.is_empty() && !self.label.is_some_and(|label| classes.covers(label))
    }

    pub fn optional_values(&self) -> OptionalValues {
        OptionalValues { estimate: self.decision.estimate, tumour: self.decision.tumour }
    }

    /// The true and the predicted class, if there are both.
    pub fn outcome(&self, classes: &Classes) -> Option<(usize, usize)> {
        Some((classes.leaf_of(self.label?)?, self.decision.prediction?))
    }
}

/// How many folds of a cross-validation these rows are pooled over, which their intervals must allow for.
pub(crate) fn folds_of<'a>(rows: impl IntoIterator<Item = &'a Prediction>) -> usize {
    rows.into_iter().next().map_or(0, |row| row.folds)
}

pub(crate) fn write(folder: &Path, classes: &Classes, rows: &[Prediction]) -> Result<()> {
    write_table(&folder.join(FILE_NAME), classes, rows)
}

/// Without `rows`, it only removes the table of an earlier run.
pub(crate) fn replace_unseen_sites(folder: &Path, classes: &Classes, rows: &[Prediction]) -> Result<()> {
    let path = folder.join(UNSEEN_SITES_FILE);
    if rows.is_empty() {
        std::fs::remove_file(path).ok();
        return Ok(());
    }
    write_table(&path, classes, rows)
}

fn write_table(path: &Path, classes: &Classes, rows: &[Prediction]) -> Result<()> {
    let has_probabilities = rows.iter().any(|row| row.has_status || !row.decision.probabilities.is_empty());
    let mut columns = Vec::new();
    if has_probabilities {
        columns.extend(classes.names().iter().map(|name| format!("p_{name}")));
    }
    let not_ruled_out = |row: &Prediction| row.decision.not_ruled_out(classes).join(CLASS_SEPARATOR);
    let last_column = rows.iter().any(|row| !not_ruled_out(row).is_empty()).then_some(NOT_RULED_OUT);
    // `score` and `compare` need it to tell the model from the site.
    let site_column = rows.iter().any(|row| !row.case.site.is_empty()).then_some("site");
    let optional = OptionalColumns::of(rows.iter().map(Prediction::optional_values));
    files::write_with(path, |out| {
        let mut table = CsvWriter::new(out);
        let header = ["case", "patient", "label", "prediction", "call", "status"].into_iter();
        let header = header
            .chain(columns.iter().map(String::as_str))
            .chain(last_column)
            .chain(optional.names())
            .chain(site_column)
            .map(Cell::Text);
        table.row(header)?;
        for row in rows {
            let Decision { status, call, probabilities, .. } = &row.decision;
            let status = if row.has_status { status.to_string() } else { String::new() };
            let call = call.map_or("", |call| classes.tree.name(call));
            let predicted = row.predicted_name(classes).unwrap_or_default();
            let texts = [&row.case.id, &row.case.patient, row.label_name(classes), predicted, call, &status];
            let number = |class| probabilities.get(class).map_or(Cell::Text(""), |&value| Cell::Number(value));
            let last = last_column.map(|_| not_ruled_out(row));
            let cells = texts.into_iter().map(Cell::Text).chain((0..columns.len()).map(number));
            let cells = cells.chain(last.as_deref().map(Cell::Text)).chain(optional.cells(row.optional_values()));
            table.row(cells.chain(site_column.map(|_| Cell::Text(&row.case.site))))?;
        }
        table.finish()
    })
}
