//! A tile model's answers for the tiles of held-out cases, against each annotator's regions.

use std::path::Path;

use itertools::Itertools;
use lungscope_report::{Cell, CohortReport, CsvWriter, MetricTable};
use lungscope_stats::{Agreement, Estimate, Outcomes, Readings, Summary};

use super::analyses::members_and_ensemble;
use super::assessment::{INTERVAL_SEED, patient_numbers};
use crate::base::error::Result;
use crate::base::files;
use crate::base::text::counted;
use crate::cohort::Case;
use crate::cohort::annotations::labels::TileLabels;
use crate::features::bag::Bag;
use crate::heads::TileClasses;
use crate::heads::tilewise::patterns::{leading, tumour_shares};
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
    /// The probabilities of each member of a bagged ensemble.
    members: Vec<Vec<f64>>,
}

/// The predictions and the labels of one case's tiles.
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
        tiles: &TileClasses,
        classes: &Classes,
        recipe: &Recipe,
    ) -> Result<Self> {
        let positions = bag.positions()?.unwrap_or_default();
        let width = classes.leaves.len();
        let members = if tiles.is_bagged { &tiles.of_members[..] } else { &[] };
        let tile = |(index, truth): (usize, Option<usize>)| {
            let row = |all: &Vec<f64>| all[index * width..][..width].to_vec();
            Some(Tile {
                truth: truth?,
                corner: positions.corners[index],
                predicted: tiles.classes[index],
                probabilities: row(&tiles.probabilities),
                members: members.iter().map(row).collect(),
            })
        };
        let (true_classes, _) = labels.of_tiles(&positions, classes, &recipe.outlines);
        let mut annotators = Vec::new();
        for regions in labels.regions().iter().filter(|regions| !regions.annotator.is_empty()) {
            let (annotated_classes, _) = regions.of_tiles(&positions, classes, &recipe.outlines);
            annotators.push((regions.annotator.clone(), annotated_classes));
        }
        let patterns = recipe.patterns.as_ref();
        Ok(Self {
            case: case.clone(),
            labelled: true_classes.into_iter().enumerate().filter_map(tile).collect(),
            predicted: tiles.classes.clone(),
            annotators,
            shares: patterns.and_then(|patterns| patterns.shares(&tiles.probabilities, &tiles.classes, classes)),
        })
    }

    /// The class that this annotator gave each tile.
    fn annotated_by(&self, annotator: &str) -> Vec<Option<usize>> {
        match self.annotators.iter().find(|(name, _)| name == annotator) {
            Some((_, classes)) => classes.clone(),
            None => vec![None; self.predicted.len()],
        }
    }
}

/// Writes the table and adds the metrics by tile to `report`, if there is a labelled tile. Any older table is
/// removed.
pub(crate) fn publish(
    folder: &Path,
    report: &mut CohortReport,
    cases: &[TilePredictions],
    folds: usize,
    classes: &Classes,
    recipe: &Recipe,
) -> Result<()> {
    let path = folder.join(FILE_NAME);
    let names = classes.names();
    let tiles = cases.iter().flat_map(|slide| slide.labelled.iter().map(|tile| (&slide.case, tile))).collect_vec();
    if tiles.is_empty() {
        std::fs::remove_file(path).ok();
        return Ok(());
    }
    write_table(&path, &tiles, &names)?;
    let outcomes = Outcomes {
        classes: names,
        truth: tiles.iter().map(|(_, tile)| tile.truth).collect(),
        predicted: tiles.iter().map(|(_, tile)| tile.predicted).collect(),
        probabilities: Some(tiles.iter().flat_map(|(_, tile)| &tile.probabilities).copied().collect()),
        patient: patient_numbers(tiles.iter().map(|(case, _)| *case)),
        folds,
    };
    report.by_tile = Some(Summary::of(&outcomes, INTERVAL_SEED));
    if recipe.patterns.is_some() {
        report.metric_tables.push(pattern_accuracy(cases, folds, classes));
    }
    let members = tiles.iter().map(|(_, tile)| &tile.members[..]).collect_vec();
    report.metric_tables.extend(members_and_ensemble("tile", &outcomes, &members, classes));
    report.metric_tables.extend(annotator_agreement(cases, classes));
    Ok(())
}

fn write_table(path: &Path, tiles: &[(&Case, &Tile)], class_names: &[String]) -> Result<()> {
    files::write_with(path, |out| {
        let mut table = CsvWriter::new(out);
        let mut header = Vec::from(["case", "patient", "label", "prediction"].map(String::from));
        header.extend(class_names.iter().map(|name| format!("p_{name}")));
        table.row(header.iter().map(|name| Cell::Text(name)))?;
        for (case, tile) in tiles {
            let [x, y] = tile.corner;
            let id = format!("{}/{x}_{y}", case.id);
            let texts = [&id, case.patient_name(), &class_names[tile.truth], &class_names[tile.predicted]];
            let numbers = tile.probabilities.iter().map(|&value| Cell::Number(value));
            table.row(texts.into_iter().map(Cell::Text).chain(numbers))?;
        }
        table.finish()
    })
}

/// How often a slide's predominant and secondary patterns are those of its annotations.
fn pattern_accuracy(slides: &[TilePredictions], folds: usize, classes: &Classes) -> MetricTable {
    let mut predominant = Vec::new();
    let mut secondary = Vec::new();
    for (slide, patient) in slides.iter().zip(patient_numbers(slides.iter().map(|slide| &slide.case))) {
        let mut counts = vec![0.0; classes.leaves.len()];
        for tile in &slide.labelled {
            counts[tile.truth] += 1.0;
        }
        let Some(true_shares) = tumour_shares(&counts, classes) else { continue };
        let (true_first, true_second) = leading(&true_shares);
        let found = slide.shares.as_deref().map(leading);
        predominant.push((found.is_some_and(|(first, _)| first == true_first), patient));
        secondary.push((found.is_some_and(|(_, second)| second == true_second), patient));
    }
    let row = |name: &str, outcomes: Vec<_>| {
        let name = format!("{name} ({})", counted(outcomes.len(), "slide"));
        (name, vec![Estimate::proportion_over_folds(outcomes, folds, INTERVAL_SEED)])
    };
    MetricTable {
        title: "Growth patterns by slide".into(),
        note: "Against the annotated tiles. A secondary pattern needs 5% of the tumour, and a slide may have none."
            .into(),
        columns: vec!["Accuracy".into()],
        rows: vec![row("Predominant", predominant), row("Secondary", secondary)],
    }
}

/// A name, and the class that it gave each tile of every slide.
type Rater = (String, Vec<Option<usize>>);

/// Kappa by tile between each pair of annotators, and of the model against each. Nothing without a named annotator.
fn annotator_agreement(slides: &[TilePredictions], classes: &Classes) -> Option<MetricTable> {
    let names = slides.iter().flat_map(|slide| &slide.annotators).map(|(name, _)| name).unique().collect_vec();
    if names.is_empty() {
        return None;
    }
    let predicted = slides.iter().flat_map(|slide| &slide.predicted).map(|&class| Some(class));
    let mut raters: Vec<Rater> = vec![("The model".into(), predicted.collect())];
    for name in names {
        raters.push((name.clone(), slides.iter().flat_map(|slide| slide.annotated_by(name)).collect()));
    }
    let patient = patient_numbers(slides.iter().flat_map(|slide| slide.predicted.iter().map(|_| &slide.case)));
    let row = |(first, (second_name, second_classes)): (&Rater, &Rater)| {
        let readings = Readings {
            classes: classes.names(),
            truth: second_classes.clone(),
            patient: patient.clone(),
            readers: vec![first.clone()],
        };
        let score = Agreement::of(&readings, INTERVAL_SEED).readers.remove(0);
        (format!("{} and {second_name}", score.name), vec![score.kappa.estimate, score.accuracy])
    };
    Some(MetricTable {
        title: "Annotators".into(),
        note: "Computed on the tiles of held-out slides to which both annotators assigned a class.".into(),
        columns: vec!["Cohen’s kappa".into(), "Agreement".into()],
        rows: raters.iter().tuple_combinations().map(row).collect(),
    })
}
