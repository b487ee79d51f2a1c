//! Fits a selection and classifiers to the table on standard input, for `reference/test_classical.py` and
//! `bench/classical.py`.

use std::error::Error;
use std::io;
use std::time::Instant;

use lungscope_stats::{Classifier, ClassifierKind, ClassifierSettings, Selection, SelectionSettings};
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct Request {
    /// The first rows have labels and are trained on. A gap is `null`.
    rows: Vec<Vec<Option<f32>>>,
    labels: Vec<usize>,
    classes: usize,
    selection: SelectionSettings,
    fits: Vec<(ClassifierKind, ClassifierSettings)>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let Request { rows, labels, classes, selection, fits } = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let rows: Vec<Vec<f32>> =
        rows.iter().map(|row| row.iter().map(|cell| cell.unwrap_or(f32::NAN)).collect()).collect();
    let start = Instant::now();
    let selection = Selection::fit(&rows[..labels.len()], &labels, classes, &selection)?;
    let selected: Vec<_> = rows.par_iter().map(|row| selection.apply(row)).collect();
    let seconds = start.elapsed().as_secs_f64();

    let (train, test) = selected.split_at(labels.len());
    let mut answers = Vec::new();
    for (kind, settings) in fits {
        let start = Instant::now();
        let classifier = Classifier::fit(kind, train, &labels, classes, &settings)?;
        let probabilities = classifier.probabilities_of_all(test);
        let seconds = start.elapsed().as_secs_f64();
        answers.push(json!({ "probabilities": probabilities, "seconds": seconds, "stored": classifier }));
    }
    let components = selection.components();
    println!("{}", json!({ "components": components, "selected": selected, "seconds": seconds, "fits": answers }));
    Ok(())
}
