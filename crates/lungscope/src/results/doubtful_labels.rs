//! `doubtful_labels.csv`: the cases, ranked by how strongly their held-out prediction contradicts their label.

use std::path::Path;

use itertools::{Itertools, izip};
use lungscope_report::{Cell, CsvWriter};

use super::predictions::Prediction;
use crate::base::error::Result;
use crate::base::files;
use crate::recipe::tree::Classes;

pub(crate) const FILE_NAME: &str = "doubtful_labels.csv";

pub(crate) fn write(folder: &Path, classes: &Classes, rows: &[Prediction]) -> Result<()> {
    let scored = rows.iter().filter(|row| row.decision.prediction.is_some());
    let scored =
        scored.filter_map(|row| Some((row, classes.probability_within(row.label?, &row.decision.probabilities))));
    files::write_with(&folder.join(FILE_NAME), |out| {
        let mut table = CsvWriter::new(out);
        table.row(["rank", "case", "patient", "label", "prediction", "status", "label_probability"].map(Cell::Text))?;
        for (rank, (row, probability)) in izip!(1.., scored.sorted_by(|a, b| a.1.total_cmp(&b.1))) {
            let rank = format!("{rank}");
            let status = row.decision.status.to_string();
            let prediction = row.predicted_name(classes).unwrap_or_default();
            let texts = [&rank, &row.case.id, &row.case.patient, row.label_name(classes), prediction, &status];
            table.row(texts.map(Cell::Text).into_iter().chain([Cell::Number(probability)]))?;
        }
        table.finish()
    })
}
