//! A tile model's answers for the tiles of held-out cases, against each annotator's outlines.

use std::path::Path;

use itertools::Itertools;
use lungscope_report::{Cell, CohortReport, CsvWriter, MetricTable};
use lungscope_stats::{Agreement, Estimate, Outcomes, Readings, Summary};

use super::analyses::learners_and_ensemble;
use super::assessment::{INTERVAL_SEED, patient_numbers};
use crate::base::error::Result;
use crate::base::files;
use crate::cohort::Case;
use crate::cohort::annotations::labels::TileLabels;
use crate::features::bag::Bag;
use crate::model::network::Reading;
use crate::model::patterns::{leading, tumour_shares};
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;

/// In the layout of `predictions.csv`, so that `score` and `compare` read it.
pub(crate) const FILE_NAME: &str = "tile_predictions.csv";

/// One labelled tile.
struct Tile {
    corner: [i64; 2],
    truth: usize,
    predicted: usize,
    probabilities: Vec<f64>,
    /// Each bagged learner's probabilities.
    learners: Vec<Vec<f64>>,
}

/// What was made of one case's tiles.
pub(crate) struct TilePredictions {
    case: Case,
    labelled: Vec<Tile>,
    /// The class of every tile, labelled or not.
    predicted: Vec<usize>,
    /// The same by each named annotator.
    annotators: Vec<(String, Vec<Option<usize>>)>,
    /// Each growth pattern's share of the tumour, if any was found.
    shares: Option<Vec<f64>>,
}

impl TilePredictions {
    pub fn new(
        case: &Case,
        bag: &Bag,
        labels: &TileLabels,
        reading: &Reading,
        classes: &Classes,
        recipe: &Recipe,
    ) -> Result<Self> {
        let positions = bag.positions()?.unwrap_or_default();
        let width = classes.leaves.len();
        let learners = &reading.tiles_of_each[..if recipe.train.bagging { reading.tiles_of_each.len() } else { 0 }];
        let tile = |(at, truth): (usize, Option<usize>)| {
            let row = |tiles: &Vec<f64>| tiles[at * width..][..width].to_vec();
            let corner = positions.corners[at];
            let predicted = reading.classes[at];
            Some(Tile {
                corner,
                truth: truth?,
                predicted,
                probabilities: row(&reading.scores.tiles),
                learners: learners.iter().map(row).collect(),
            })
        };
        let named = labels.regions().iter().filter(|regions| !regions.annotator.is_empty());
        Ok(Self {
            case: case.clone(),
            labelled: labels
                .of_tiles(&positions, classes, &recipe.outlines)
                .0
                .into_iter()
                .enumerate()
                .filter_map(tile)
                .collect(),
            predicted: reading.classes.clone(),
            annotators: named
                .map(|own| (own.annotator.clone(), own.of_tiles(&positions, classes, &recipe.outlines).0))
                .collect(),
            shares: recipe
                .patterns
                .as_ref()
                .and_then(|patterns| patterns.shares(&reading.scores.tiles, &reading.classes, classes)),
        })
    }
}

/// Writes the table and adds the figures by tile to `report`, if there is a labelled tile. Any older table goes.
pub(crate) fn publish(
    folder: &Path,
    report: &mut CohortReport,
    cases: &[TilePredictions],
    classes: &Classes,
    recipe: &Recipe,
) -> Result<()> {
    let path = folder.join(FILE_NAME);
    let names = classes.names();
    let tiles = cases.iter().flat_map(|own| own.labelled.iter().map(|tile| (&own.case, tile))).collect_vec();
    if tiles.is_empty() {
        std::fs::remove_file(path).ok();
        return Ok(());
    }
    files::write_with(&path, |out| {
        let mut table = CsvWriter::new(out);
        let header = ["case", "patient", "label", "prediction"].map(String::from);
        let header = header.into_iter().chain(names.iter().map(|name| format!("p_{name}"))).collect_vec();
        table.row(header.iter().map(|name| Cell::Text(name)))?;
        for (case, Tile { corner: [x, y], truth, predicted, probabilities, .. }) in &tiles {
            let texts = [&format!("{}/{x}_{y}", case.id), case.patient_name(), &names[*truth], &names[*predicted]];
            table
                .row(texts.into_iter().map(Cell::Text).chain(probabilities.iter().map(|&value| Cell::Number(value))))?;
        }
        table.finish()
    })?;
    let outcomes = Outcomes {
        classes: names,
        truth: tiles.iter().map(|(_, tile)| tile.truth).collect(),
        predicted: tiles.iter().map(|(_, tile)| tile.predicted).collect(),
        probabilities: Some(tiles.iter().flat_map(|(_, tile)| &tile.probabilities).copied().collect()),
        patient: patient_numbers(tiles.iter().map(|(case, _)| *case)),
    };
    report.by_tile = Some(Summary::of(&outcomes, INTERVAL_SEED));
    let learners = tiles.iter().map(|(_, tile)| &tile.learners[..]).collect_vec();
    report.metric_tables.extend(recipe.patterns.as_ref().map(|_| patterns(cases, classes)));
    report.metric_tables.extend(learners_and_ensemble("tile", &outcomes, &learners, classes));
    report.metric_tables.extend(annotators(cases, classes));
    Ok(())
}

/// How often a slide's leading patterns are those of its outlines.
fn patterns(cases: &[TilePredictions], classes: &Classes) -> MetricTable {
    let leaders = cases.iter().zip(patient_numbers(cases.iter().map(|own| &own.case))).filter_map(|(own, patient)| {
        let mut counts = vec![0.0; classes.leaves.len()];
        own.labelled.iter().for_each(|tile| counts[tile.truth] += 1.0);
        Some((leading(&tumour_shares(&counts, classes)?), own.shares.as_deref().map(leading), patient))
    });
    let leaders = leaders.collect_vec();
    let first = leaders.iter().map(|&(truth, found, patient)| (found.is_some_and(|found| found.0 == truth.0), patient));
    let second =
        leaders.iter().map(|&(truth, found, patient)| (found.is_some_and(|found| found.1 == truth.1), patient));
    let row = |name: &str, slides: Vec<_>| {
        (
            format!("{name} ({})", crate::base::text::counted(slides.len(), "slide")),
            vec![Estimate::proportion(slides, INTERVAL_SEED)],
        )
    };
    MetricTable {
        title: "Growth patterns by slide".into(),
        note: "Against the outlined tiles. A secondary pattern needs 5% of the tumour, and a slide may have none."
            .into(),
        columns: vec!["Accuracy".into()],
        rows: vec![row("Predominant", first.collect()), row("Secondary", second.collect())],
    }
}

/// Kappa by tile between each pair of annotators, and of the model against each.
fn annotators(cases: &[TilePredictions], classes: &Classes) -> Option<MetricTable> {
    let names = cases.iter().flat_map(|own| &own.annotators).map(|(name, _)| name).unique().collect_vec();
    let of_case = |own: &TilePredictions, name| {
        own.annotators
            .iter()
            .find(|(other, _)| other == name)
            .map_or(vec![None; own.predicted.len()], |(_, tiles)| tiles.clone())
    };
    let model =
        ("The model".to_owned(), cases.iter().flat_map(|own| &own.predicted).map(|&class| Some(class)).collect_vec());
    let annotators =
        names.iter().map(|&name| (name.clone(), cases.iter().flat_map(|own| of_case(own, name)).collect_vec()));
    let raters = [model].into_iter().chain(annotators).collect_vec();
    let patient = patient_numbers(cases.iter().flat_map(|own| own.predicted.iter().map(|_| &own.case)));
    let row = |(first, second): (&(String, Vec<_>), &(String, Vec<_>))| {
        let readings = Readings {
            classes: classes.names(),
            truth: second.1.clone(),
            patient: patient.clone(),
            readers: vec![first.clone()],
        };
        let score = Agreement::of(&readings, INTERVAL_SEED).readers.remove(0);
        (format!("{} and {}", first.0, second.0), vec![score.kappa.estimate, score.accuracy])
    };
    (!names.is_empty()).then(|| MetricTable {
        title: "Annotators".into(),
        note: "On the tiles of held-out slides that both gave a class.".into(),
        columns: vec!["Cohen’s kappa".into(), "Agreement".into()],
        rows: raters.iter().tuple_combinations().map(row).collect(),
    })
}
