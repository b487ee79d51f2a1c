//! `predictions.csv`: one row for each case.

use std::path::Path;

use lungscope_report::{Cell, CsvWriter};

use crate::cohort::Case;
use crate::error::Result;
use crate::files;
use crate::model::verdict::Verdict;
use crate::recipe::tree::{Classes, Node};

pub(crate) const FILE_NAME: &str = "predictions.csv";

/// A case with its verdict.
#[derive(Clone, Debug)]
pub(crate) struct Prediction {
    pub case: Case,
    /// Nothing if the case has no label, or one that the tree lacks.
    pub label: Option<Node>,
    pub verdict: Verdict,
    /// Whether the verdict is one of ours, with a status; a table given to `score` has none.
    pub judged: bool,
}

impl Prediction {
    pub fn new(case: &Case, verdict: Verdict, classes: &Classes) -> Self {
        Self { case: case.clone(), label: classes.tree.find(&case.label), verdict, judged: true }
    }

    /// The label under the recipe's own name, or else as it was typed.
    pub fn label_name<'a>(&'a self, classes: &'a Classes) -> &'a str {
        self.label.map_or(&self.case.label, |label| classes.tree.name(label))
    }

    pub fn predicted_name<'a>(&self, classes: &'a Classes) -> Option<&'a str> {
        self.verdict.prediction.map(|class| classes.tree.name(classes.leaves[class]))
    }

    /// The true and the predicted class, if there are both.
    pub fn outcome(&self, classes: &Classes) -> Option<(usize, usize)> {
        Some((classes.leaf_of(self.label?)?, self.verdict.prediction?))
    }
}

pub(crate) fn write(folder: &Path, classes: &Classes, rows: &[Prediction]) -> Result<()> {
    let has_probabilities = rows.iter().any(|row| row.judged || !row.verdict.probabilities.is_empty());
    let columns: Vec<_> =
        classes.names().iter().filter(|_| has_probabilities).map(|name| format!("p_{name}")).collect();
    files::write_with(&folder.join(FILE_NAME), |out| {
        let mut table = CsvWriter::new(out);
        let header = ["case", "patient", "label", "prediction", "call", "status"].into_iter();
        table.row(header.chain(columns.iter().map(String::as_str)).map(Cell::Text))?;
        for row in rows {
            let Verdict { status, call, probabilities, .. } = &row.verdict;
            let status = if row.judged { status.to_string() } else { String::new() };
            let call = call.map_or("", |call| classes.tree.name(call));
            let predicted = row.predicted_name(classes).unwrap_or_default();
            let texts = [&row.case.id, &row.case.patient, row.label_name(classes), predicted, call, &status];
            let number = |class| probabilities.get(class).map_or(Cell::Text(""), |&value| Cell::Number(value));
            table.row(texts.into_iter().map(Cell::Text).chain((0..columns.len()).map(number)))?;
        }
        table.finish()
    })
}
