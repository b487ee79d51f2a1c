//! What stands between a probability and a call, and how it is fitted.

use std::borrow::Borrow;
use std::collections::HashMap;

use itertools::Itertools;
use lungscope_stats::{Conformal, TreeCase};
use serde::{Deserialize, Serialize};

use super::appearance::AppearanceDetector;
use super::ood::OodDetector;
use super::screen::Screen;
use super::tile_rules::{ScreeningGuard, TileRules};
use crate::base::error::Result;
use crate::cohort::split::{Subject, TrainValSplit};
use crate::features::bag::Bag;
use crate::heads::CalibrationCase;
use crate::recipe::Recipe;
use crate::recipe::tree::{Classes, Node};

/// The safeguards for the cases of one lab.
pub(crate) struct Safeguards {
    pub detectors: Detectors,
    pub calibration: Calibration,
    /// Nothing where the tiles are not parts of a slide.
    pub tile_rules: Option<TileRules>,
    /// The probability that a call needs.
    pub confidence: f64,
    pub screen: Option<Screen>,
}

impl Safeguards {
    /// From `cases` that were scored by a model that did not learn from them.
    pub fn fit(detectors: Detectors, cases: &[CalibrationCase], classes: &Classes, recipe: &Recipe) -> Self {
        Self {
            detectors,
            calibration: Calibration::of_cases(cases, classes, recipe.trust.error_rate),
            tile_rules: TileRules::fit(cases, classes, recipe),
            confidence: recipe.trust.confidence,
            screen: None,
        }
    }

    pub fn conformal(&self) -> &Conformal {
        &self.calibration.conformal
    }
}

/// The thresholds by which one fold decided its held-out cases, kept so that it can decide them again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FoldRules {
    pub conformal: Conformal,
    pub tile_rules: Option<TileRules>,
}

impl FoldRules {
    pub fn is_sound(&self, classes: usize) -> bool {
        self.conformal.is_valid(classes)
            && self.tile_rules.iter().flat_map(|rules| &rules.mixture).all(|rule| rule.is_sound(classes))
    }
}

/// They judge a case by its features alone, apart from the head.
pub(crate) struct Detectors {
    pub ood: OodDetector,
    /// Nothing unless the training cases were slides that lungscope read.
    pub appearance: Option<AppearanceDetector>,
    /// Nothing unless tiles are selected.
    pub screening: Option<ScreeningGuard>,
}

impl Detectors {
    /// `bags` and `subjects` are those of the whole cohort.
    pub fn fit(
        bags: &[impl Borrow<Bag>],
        subjects: &[Subject],
        split: &TrainValSplit,
        classes: &Classes,
    ) -> Result<Self> {
        let bags = bags.iter().map(Borrow::borrow).collect_vec();
        let with_tiles = |cases: &[usize]| cases.iter().copied().filter(|&case| bags[case].tiles > 0).collect_vec();
        let labelled =
            with_tiles(&split.train).into_iter().map(|case| (bags[case], subjects[case].label)).collect_vec();
        let train = labelled.iter().map(|&(bag, _)| bag).collect_vec();
        let validation = with_tiles(&split.validation).into_iter().map(|case| bags[case]).collect_vec();
        Ok(Self {
            ood: OodDetector::fit(&train, &validation)?,
            appearance: AppearanceDetector::fit(&labelled, &validation),
            screening: ScreeningGuard::fit(&bags, subjects, split, classes)?,
        })
    }

    /// As [`AppearanceDetector::relative_distance`].
    pub fn appearance_distance(&self, bag: &Bag) -> Option<f64> {
        self.appearance.as_ref()?.relative_distance(bag)
    }
}

/// The conformal thresholds, with the predictions that they came from, so that they can be set again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Calibration {
    pub conformal: Conformal,
    /// Models before format 5 did not keep them.
    #[serde(default, rename = "calibration_cases")]
    pub cases: Vec<HeldOutScore>,
}

/// One case, as scored by a model that did not learn from it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HeldOutScore {
    pub label: Node,
    /// The same for all cases of one patient. It is no id, and does not follow the sheet's order.
    pub patient: usize,
    pub probabilities: Vec<f64>,
}

impl Calibration {
    pub fn of_cases(cases: &[CalibrationCase], classes: &Classes, error_rate: f64) -> Self {
        Self::fit(cases.iter().map(|case| (case.subject, &case.probabilities[..])), classes, error_rate)
    }

    /// From cases with their class probabilities.
    pub fn fit<'a>(cases: impl Iterator<Item = (Subject, &'a [f64])>, classes: &Classes, error_rate: f64) -> Self {
        let mut patients = HashMap::new();
        let cases = cases.sorted_by(|a, b| a.1[0].total_cmp(&b.1[0])).map(|(subject, probabilities)| {
            let next = patients.len();
            let patient = *patients.entry(subject.group).or_insert(next);
            HeldOutScore { label: subject.label, patient, probabilities: probabilities.to_vec() }
        });
        Self::at_error_rate(cases.collect(), classes, error_rate)
    }

    pub fn at_error_rate(cases: Vec<HeldOutScore>, classes: &Classes, error_rate: f64) -> Self {
        let in_tree = cases.iter().map(|case| TreeCase {
            classes: classes.leaves_of(case.label),
            probabilities: &case.probabilities,
            patient: case.patient,
        });
        let branches = classes.decisions.iter().flat_map(|decision| &decision.branches);
        let branches = branches.map(|branch| branch.leaves.clone()).collect_vec();
        let conformal = Conformal::fit_tree(classes.leaves.len(), &branches, &in_tree.collect_vec(), error_rate);
        Self { conformal, cases }
    }

    pub fn is_sound(&self, classes: &Classes) -> bool {
        let count = classes.leaves.len();
        // The root has no name.
        let labels = classes.tree.names().count() + 1;
        self.conformal.is_valid(count)
            && self.cases.iter().all(|case| case.probabilities.len() == count && case.label < labels)
    }
}
