//! Trains variants of a model on its own split, only to show what each of its parts is worth.

use itertools::Itertools;
use lungscope_report::Ablation;
use rayon::prelude::*;

use super::Course;
use crate::base::error::Result;
use crate::cohort::split::Fold;
use crate::results::analyses::ablation;
use crate::results::predictions::Prediction;
use crate::validate::decision::Decision;

/// `rows` are the model's own predictions, in the order of the sheet.
pub(super) fn run(course: &Course, rounds: &[Fold], rows: &[Prediction]) -> Result<Vec<Ablation>> {
    let classes = course.classes;
    let mut ablations = Vec::new();
    // Without a tree, or without the cells, markers have to speak at every decision.
    let mut everywhere = course.recipe.clone();
    everywhere.markers.iter_mut().for_each(|marker| marker.decisions.clear());

    if course.examples.iter().any(|example| example.case.markers.iter().any(Option::is_some)) {
        let mut no_markers = course.recipe.clone();
        let mut no_cells = everywhere.clone();
        no_markers.markers.clear();
        (no_cells.head.projection, no_cells.head.attention, no_cells.train.max_tiles, no_cells.train.case_shift) =
            (0, 1, 1, 0.0);
        let slides = predict(&Course { recipe: &no_markers, ..*course }, "Training on slides alone", rounds)?;
        let markers = predict(
            &Course { recipe: &no_cells, is_blind: true, earlier: None, ..*course },
            "Training on markers alone",
            rounds,
        )?;
        let variants = [("Both", rows), ("Slides alone", &slides), ("Markers alone", &markers)];
        ablations.push(ablation("Slides and markers", classes, &variants));
    }
    if classes.decisions.len() > 1 {
        let flat = predict(
            &Course { recipe: &everywhere, classes: &classes.flattened(), ..*course },
            "Training without the tree",
            rounds,
        )?;
        ablations.push(ablation("Tree and flat", classes, &[("Tree", rows), ("Flat", &flat)]));
    }
    Ok(ablations)
}

/// The held-out cases' probabilities, in the order of the sheet.
fn predict(course: &Course, stage: &str, rounds: &[Fold]) -> Result<Vec<Prediction>> {
    let members = course.fit(stage, rounds)?;
    let held_out = rounds
        .iter()
        .zip(&members)
        .flat_map(|(round, (member, _))| round.held_out.iter().map(move |&case| (member, &course.examples[case])));
    let rows = held_out.sorted_by_key(|(_, example)| example.case.line).collect_vec().into_par_iter().map(
        |(member, example)| {
            let probabilities = course.scores(member, example)?.probabilities;
            let decision = Decision {
                prediction: Some(course.classes.predict(&probabilities)),
                probabilities,
                ..Decision::default()
            };
            Ok(Prediction::new(example.case, decision, course.classes))
        },
    );
    rows.collect()
}
