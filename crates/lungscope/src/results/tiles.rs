//! A tile model's answers for the labelled tiles of held-out cases.

use std::path::Path;

use itertools::Itertools;
use lungscope_report::{Cell, CsvWriter};
use lungscope_stats::{Outcomes, Summary};

use super::assessment::{INTERVAL_SEED, patient_numbers};
use crate::cohort::Case;
use crate::error::Result;
use crate::features::bag::Bag;
use crate::recipe::tree::Classes;
use crate::tiles::labels::TileLabels;
use crate::{Recipe, files};

/// In the layout of `predictions.csv`, so that `score` and `compare` read it.
pub(crate) const FILE_NAME: &str = "tile_predictions.csv";

/// The labelled tiles of one case.
pub(crate) struct TilePredictions {
    case: Case,
    /// Each one's top left and true class.
    tiles: Vec<([i64; 2], usize)>,
    /// Tiles × classes.
    probabilities: Vec<f64>,
}

impl TilePredictions {
    /// `probabilities` is for all the tiles of `bag`.
    pub fn new(
        case: &Case,
        bag: &Bag,
        labels: &TileLabels,
        probabilities: &[f64],
        classes: &Classes,
        recipe: &Recipe,
    ) -> Result<Self> {
        let positions = bag.positions()?.unwrap_or_default();
        let (truth, _) = labels.of_tiles(&positions, classes, &recipe.outlines);
        let all = itertools::izip!(positions.corners, truth, probabilities.chunks(classes.leaves.len()));
        let (tiles, rows): (Vec<_>, Vec<_>) =
            all.filter_map(|(corner, truth, row)| Some(((corner, truth?), row))).unzip();
        Ok(Self { case: case.clone(), tiles, probabilities: rows.concat() })
    }
}

fn rows<'a>(
    cases: &'a [TilePredictions],
    classes: &Classes,
) -> impl Iterator<Item = (&'a Case, [i64; 2], usize, &'a [f64])> {
    let width = classes.leaves.len();
    cases.iter().flat_map(move |own| {
        own.tiles
            .iter()
            .zip(own.probabilities.chunks(width))
            .map(|(&(corner, truth), row)| (&own.case, corner, truth, row))
    })
}

/// Writes the table and gives its figures, if there is a labelled tile. Any older table goes.
pub(crate) fn publish(folder: &Path, classes: &Classes, cases: &[TilePredictions]) -> Result<Option<Summary>> {
    let (path, names) = (folder.join(FILE_NAME), classes.names());
    if rows(cases, classes).next().is_none() {
        std::fs::remove_file(path).ok();
        return Ok(None);
    }
    let predicted = rows(cases, classes).map(|(.., row)| classes.predict(row)).collect_vec();
    files::write_with(&path, |out| {
        let mut table = CsvWriter::new(out);
        let header = ["case", "patient", "label", "prediction"].map(String::from);
        let header = header.into_iter().chain(names.iter().map(|name| format!("p_{name}"))).collect_vec();
        table.row(header.iter().map(|name| Cell::Text(name)))?;
        for ((case, [x, y], truth, row), &predicted) in rows(cases, classes).zip(&predicted) {
            let texts = [&format!("{}/{x}_{y}", case.id), case.patient_name(), &names[truth], &names[predicted]];
            table.row(texts.into_iter().map(Cell::Text).chain(row.iter().map(|&value| Cell::Number(value))))?;
        }
        table.finish()
    })?;
    let outcomes = Outcomes {
        classes: names,
        truth: rows(cases, classes).map(|(_, _, truth, _)| truth).collect(),
        predicted,
        probabilities: Some(cases.iter().flat_map(|case| &case.probabilities).copied().collect()),
        patient: patient_numbers(rows(cases, classes).map(|(case, ..)| case)),
    };
    Ok(Some(Summary::of(&outcomes, INTERVAL_SEED)))
}
