//! Teaches networks from labelled tiles, and tests them on all of each slide's tissue.

mod checkpoint;
mod epochs;
mod learner;
mod linear;
mod memo;

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;
use learner::Start;
use lungscope_report::LearningCurve;

use super::{Taught, Teacher, calibrate_sets, final_sets};
use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::sampling::scatter;
use crate::cohort::Case;
use crate::cohort::annotations::labels::TileLabels;
use crate::cohort::split::{Fold, Subject};
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::provenance::FeatureSpec;
use crate::heads::tilewise::store::TileStore;
use crate::model::network::{
    Network, Reading, {self},
};
use crate::model::{Ensemble, Model};
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;
use crate::results::predictions::Prediction;
use crate::results::tiles::TilePredictions;
use crate::validate::decision::{Decision, Safeguards, Scores};
use crate::validate::ood::OodDetector;
use crate::validate::tile_rules::{CALIBRATION_TILES, CalibrationCase, TileRules};

/// One labelled case, ready to learn from.
pub(crate) struct Example<'a> {
    pub case: &'a Case,
    pub subject: Subject,
    pub labels: &'a TileLabels,
    /// Its tiles on the slide's own grid, and then any that overlap those.
    pub stores: Vec<TileStore>,
}

/// A cohort and a method. Cases are places in `examples`.
pub(crate) struct Course<'a> {
    pub recipe: &'a Recipe,
    pub classes: &'a Classes,
    pub examples: Vec<Example<'a>>,
    /// The tiling, and the encoder to start from unless `earlier` has trained it further.
    pub method: &'a FeatureSpec,
    pub earlier: Option<&'a Model>,
    /// Holds checkpoints, and the features of networks that are not yet a model.
    pub workshop: &'a Path,
    pub context: &'a Context<'a>,
}

/// What one round's networks learnt and said.
#[derive(Default)]
struct Outcome {
    networks: Vec<Network>,
    curves: Vec<LearningCurve>,
    /// The class probabilities of validation cases, each from its own network.
    validated: Vec<(Subject, Vec<f64>)>,
    /// The same cases with their tiles' probabilities.
    calibration: Vec<CalibrationCase>,
    /// The held-out cases that have tissue, by their places.
    held_out: Vec<(usize, Scores)>,
    tiles: Vec<TilePredictions>,
}

impl Teacher for Course<'_> {
    fn parts(&self, rounds: &[Fold]) -> usize {
        if self.recipe.encoder.frozen < 1.0 { rounds.len() * self.recipe.train.learners } else { 0 }
    }

    fn learn_part(&self, stage: &str, rounds: &[Fold], part: usize) -> Result<()> {
        let round = &rounds[part / self.recipe.train.learners];
        let learner = part % self.recipe.train.learners;
        self.learn(stage, &round.splits[learner], part + 1, &Start::of(self, round.start)?).map(drop)
    }

    fn teach(&self, stage: &str, rounds: &[Fold]) -> Result<Taught> {
        let classes = self.classes;
        let sentinel = self.encode(&network::sentinel(self.method, self.context)?, Extractor::ood_bag)?;
        let mut outcomes = Vec::new();
        for rounds_alike in rounds.chunk_by(|a, b| a.start == b.start) {
            let start = Start::of(self, rounds_alike[0].start)?;
            for round in rounds_alike {
                outcomes.push(self.teach_round(stage, round, [outcomes.len(), rounds.len()], &start)?);
            }
        }

        let mut scopes = Vec::new();
        let mut sets = Vec::new();
        let mut rows = Vec::new();
        for (number, (round, outcome)) in rounds.iter().zip(&outcomes).enumerate() {
            // One network's validation patients are too few to rule a class out, so folds lend each other theirs.
            let others = outcomes
                .iter()
                .enumerate()
                .filter(|(other, _)| *other != number)
                .flat_map(|(_, other)| &other.held_out);
            let lent =
                others.map(|(case, scores)| (self.examples[*case].subject, scores.probabilities.clone())).collect_vec();
            let known = if lent.is_empty() { outcome.validated.clone() } else { lent };
            let bags =
                |cases: &[usize]| cases.iter().map(|&case| &sentinel[case]).filter(|bag| bag.tiles > 0).collect_vec();
            let safeguards = Safeguards {
                ood: OodDetector::fit(&bags(&round.splits[0].train), &bags(&round.splits[0].validation))?,
                conformal: calibrate_sets(known.into_iter(), classes, self.recipe),
                tile_rules: TileRules::fit(&outcome.calibration, classes, self.recipe),
            };
            let opinions: HashMap<_, _> = outcome.held_out.iter().map(|(case, scores)| (case, scores)).collect();
            for case in &round.held_out {
                let judge = |scores: &Scores| Decision::new(scores, &sentinel[*case], classes, &safeguards);
                let decision = opinions
                    .get(case)
                    .copied()
                    .map_or_else(|| Ok(Decision::inadequate(self.examples[*case].case, &sentinel[*case])), judge)?;
                rows.push(Prediction::new(self.examples[*case].case, decision, classes));
            }
            scopes.push(safeguards.ood);
            sets.push(safeguards.conformal);
        }
        let mut all = Outcome::default();
        for outcome in outcomes {
            all.networks.extend(outcome.networks);
            all.curves.extend(outcome.curves);
            all.tiles.extend(outcome.tiles);
            all.calibration.extend(outcome.calibration);
        }
        let safeguards = Safeguards {
            ood: scopes.swap_remove(0),
            conformal: final_sets(&sets, &rows, classes),
            tile_rules: TileRules::fit(&all.calibration, classes, self.recipe),
        };
        Ok(Taught {
            ensemble: Ensemble::Networks(all.networks),
            safeguards,
            sets,
            rows,
            variants: Vec::new(),
            tiles: all.tiles,
            curves: all.curves,
        })
    }
}

impl Course<'_> {
    /// `round` is at this place among so many.
    fn teach_round(&self, stage: &str, round: &Fold, [place, rounds]: [usize; 2], start: &Start) -> Result<Outcome> {
        let Self { recipe, classes, .. } = *self;
        let total = rounds * recipe.train.learners;
        let mut outcome = Outcome::default();
        let mut bags = Vec::new();
        for (split, number) in round.splits.iter().zip(place * recipe.train.learners + 1..) {
            let which = if total > 1 { format!(" {number} of {total}") } else { String::new() };
            let learnt = self.learn(&format!("{stage}{which}"), split, number, start)?;
            for &case in split.validation.iter().filter(|&&case| learnt.bags[case].tiles > 0) {
                let reading = Reading::of([(&learnt.network, &learnt.bags[case])].into_iter(), recipe, classes)?;
                let subject = self.examples[case].subject;
                let Scores { probabilities, tiles, .. } = reading.scores;
                outcome.validated.push((subject, probabilities.clone()));
                let tiles = tiles.chunks(probabilities.len()).collect_vec();
                let tiles = scatter(tiles.len(), CALIBRATION_TILES).flat_map(|tile| tiles[tile]).copied().collect();
                outcome.calibration.push(CalibrationCase { label: subject.label, probabilities, tiles });
            }
            // Fifty plots of a layer that learns in a second would bury the report.
            outcome.curves.extend(
                start.frozen.is_none().then_some(LearningCurve { name: format!("Network{which}"), ..learnt.curve }),
            );
            outcome.networks.push(learnt.network);
            bags.push(learnt.bags);
        }
        for &at in round.held_out.iter().filter(|&&case| bags[0][case].tiles > 0) {
            let Example { case, labels, .. } = &self.examples[at];
            let reading = Reading::of(outcome.networks.iter().zip(bags.iter().map(|bags| &bags[at])), recipe, classes)?;
            outcome.tiles.push(TilePredictions::new(case, &bags[0][at], labels, &reading, classes, recipe)?);
            outcome.held_out.push((at, reading.scores));
        }
        Ok(outcome)
    }

    /// Every case's bag of all its tissue.
    fn encode<'e>(
        &self,
        extractor: &Extractor<'e>,
        bag: fn(&Extractor<'e>, &Case, u64) -> Result<Bag>,
    ) -> Result<Vec<Bag>> {
        let cases = self.examples.iter().map(|example| example.case).collect_vec();
        let mut bags = Vec::new();
        self.context.for_each_case(
            "Reading all tissue",
            &cases,
            |case| bag(extractor, case, case.weight()),
            |_, bag| bags.push(bag),
        );
        bags.into_iter().collect()
    }
}
