//! Fits an adaptation to some local cases.
//!
//! As in training, each of five members learns its discriminants from four fifths of the patients. Its scores for the
//! other fifth weigh the discriminant against the head, and calibrate the safeguards.

use itertools::{Itertools, izip};
use lungscope_report::TrainingRecord;
use lungscope_stats::{fit_temperature, quantile};
use rayon::prelude::*;

use super::correction::{Correction, DecisionCorrection, MeanFeatures, aligned_tiles};
use super::{Adaptation, ScoredCase};
use crate::base::error::Result;
use crate::base::probability::calibrated;
use crate::cohort::split::{Fold, Subject, TrainValSplit};
use crate::features::bag::Bag;
use crate::heads::shared::discriminant::{DiscriminantCase, fit_discriminant, logit_size};
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::shared::scaling::{Moments, Scaling};
use crate::heads::{CalibrationCase, calibration_rows, calibration_tiles};
use crate::model::Model;
use crate::recipe::tree::DecisionNode;
use crate::validate::safeguards::{Detectors, Safeguards};

/// A branch is learnt locally from this many patients on: one to learn from, and one to validate on.
const FEWEST_PATIENTS: usize = 2;
/// The offset lets all but this share of the local cases reach [`LOCAL_PROBABILITY`] for the local branches.
const OFFSET_QUANTILE: f64 = 0.05;
const LOCAL_PROBABILITY: f64 = 0.95;

pub(crate) struct LocalCase<'a> {
    scored: ScoredCase<'a>,
    /// Those that the correction reads.
    features: &'a Bag,
    means: MeanFeatures,
    moments: Moments,
}

impl<'a> LocalCase<'a> {
    pub fn new(scored: ScoredCase<'a>, model: &Model) -> Result<Self> {
        let features = model.correction_features(scored);
        let means = MeanFeatures::of(features, scored.scores, &model.classes)?;
        Ok(Self { scored, features, means, moments: Moments::of(features)? })
    }
}

/// Cases are indices into `cases` and `subjects`.
pub(crate) struct LocalCohort<'a> {
    pub model: &'a Model,
    pub cases: Vec<LocalCase<'a>>,
    pub subjects: &'a [Subject],
}

/// What one fold's training patients gave.
pub(crate) struct LocalFit {
    pub adaptation: Adaptation,
    /// For each decision, the calibrated discriminant by itself.
    local_only: Vec<Option<LinearLayer>>,
}

/// One decision, as each member and as their ensemble correct it.
struct DecisionFit {
    members: Vec<DecisionCorrection>,
    ensemble: DecisionCorrection,
    local_only: Option<LinearLayer>,
}

impl LocalCohort<'_> {
    /// Uses nothing of the fold's held-out cases.
    pub fn fit(&self, fold: &Fold) -> Result<LocalFit> {
        let Model { classes, recipe, .. } = self.model;
        let fits: Vec<_> = classes.decisions.iter().map(|node| self.fit_decision(node, fold)).try_collect()?;
        let width = self.cases[0].features.width;
        let of_member = |member: usize| Correction {
            width,
            decisions: fits.iter().map(|fit| fit.members[member].clone()).collect(),
        };
        let members = (0..fold.splits.len()).map(of_member).collect_vec();
        let calibration: Vec<_> = fold
            .validation_cases()
            .map(|(member, case)| self.calibration_case(case, &members[member]))
            .try_collect()?;
        let safeguards = Safeguards::fit(self.detectors(fold)?, &calibration, classes, recipe);
        let (decisions, local_only) = fits.into_iter().map(|fit| (fit.ensemble, fit.local_only)).unzip();
        let correction = Correction { width, decisions };
        Ok(LocalFit {
            adaptation: Adaptation { correction, safeguards, record: TrainingRecord::default() },
            local_only,
        })
    }

    /// The class probabilities that the local patients alone give. A class without any has none.
    pub fn local_only_probabilities(&self, fit: &LocalFit, case: usize) -> Vec<f64> {
        let classes = &self.model.classes;
        let decisions = izip!(&classes.decisions, &fit.adaptation.correction.decisions, &fit.local_only);
        let branches = decisions.map(|(node, decision, layer)| {
            let features = self.cases[case].means.for_decision(node, classes);
            let local = layer.as_ref().map_or(vec![1.0], |layer| calibrated(&layer.logits(features), 1.0));
            let mut probabilities = vec![0.0; node.branches.len()];
            izip!(&decision.local_branches, local)
                .for_each(|(&branch, probability)| probabilities[branch] = probability);
            probabilities
        });
        classes.leaf_probabilities(&branches.collect_vec())
    }

    /// A limit that rests on a handful of cases follows any outlier among them, so the member with the median one is
    /// taken.
    fn detectors(&self, fold: &Fold) -> Result<Detectors> {
        let bags = self.cases.iter().map(|case| case.scored.ood_bag).collect_vec();
        let splits = fold.splits.par_iter().filter(|split| !split.validation.is_empty());
        let mut all: Vec<_> = splits
            .map(|split| Detectors::fit(&bags, self.subjects, split, &self.model.classes))
            .collect::<Result<_>>()?;
        if all.is_empty() {
            return Detectors::fit(&bags, self.subjects, &fold.splits[0], &self.model.classes);
        }
        all.sort_by(|a, b| a.ood.limit.total_cmp(&b.ood.limit));
        Ok(all.swap_remove(all.len() / 2))
    }

    fn calibration_case(&self, case: usize, correction: &Correction) -> Result<CalibrationCase> {
        let classes = &self.model.classes;
        let LocalCase { scored, features, means, .. } = &self.cases[case];
        let of_head = aligned_tiles(features, scored.scores, classes).collect_vec();
        let rows = calibration_rows(features)?;
        let tiles = izip!(calibration_tiles(of_head.len()), rows.chunks(features.width));
        Ok(CalibrationCase {
            subject: self.subjects[case],
            probabilities: correction.of_case(&scored.scores.probabilities, means, classes),
            tiles: tiles.flat_map(|(tile, row)| correction.of_tile(of_head[tile], row, classes)).collect(),
        })
    }

    fn fit_decision(&self, node: &DecisionNode, fold: &Fold) -> Result<DecisionFit> {
        let cases = fold.training_cases();
        let patients = cases.iter().filter_map(|&case| Some((self.branch(node, case)?, self.subjects[case].group)));
        let patients = patients.unique().counts_by(|(branch, _)| branch);
        let local_branches = patients.into_iter().filter(|(_, count)| *count >= FEWEST_PATIENTS);
        let local_branches = local_branches.map(|(branch, _)| branch).sorted().collect_vec();
        let mut base =
            DecisionCorrection { bias: vec![0.0; local_branches.len()], local_branches, ..Default::default() };

        let labelled = self.labelled(node, &base, &cases);
        let log_odds = labelled.iter().map(|&(case, _)| base.local_log_odds(&self.head(node, case))).collect_vec();
        // No call is made of a class that has no local rival, so its cases need only lean to it.
        let is_lone_class = matches!(base.local_branches[..], [only] if node.branches[only].next.is_none());
        let wanted = if is_lone_class { 0.0 } else { (LOCAL_PROBABILITY / (1.0 - LOCAL_PROBABILITY)).ln() };
        base.offset = quantile(&log_odds, OFFSET_QUANTILE).map_or(0.0, |reached| (wanted - reached).max(0.0));
        if base.local_branches.len() < 2 {
            return Ok(DecisionFit {
                members: vec![base.clone(); fold.splits.len()],
                ensemble: base,
                local_only: None,
            });
        }
        let discriminant = |split| self.discriminant(node, &base, split);
        let layers: Vec<_> = fold.splits.par_iter().map(discriminant).collect::<Result<_>>()?;
        Ok(self.combine(node, fold, &base, &layers))
    }

    fn discriminant(
        &self,
        node: &DecisionNode,
        base: &DecisionCorrection,
        split: &TrainValSplit,
    ) -> Result<LinearLayer> {
        let classes = &self.model.classes;
        let scaling = Scaling::fit(&split.train.iter().map(|&case| &self.cases[case].moments).collect_vec(), true);
        let cases = self.labelled(node, base, &split.train).into_iter().map(|(case, branch)| {
            let LocalCase { features, means, .. } = &self.cases[case];
            DiscriminantCase { bag: features, mean: means.for_decision(node, classes), branch }
        });
        let layer = fit_discriminant(&cases.collect_vec(), base.local_branches.len(), &scaling, &[])?;
        Ok(layer.for_unscaled_features(&scaling))
    }

    /// Weighs the head and the members' `layers` each by how well it separates the branches, and then calibrates
    /// their sum. Weights that are fitted jointly, by logistic regression, do worse with so few cases.
    fn combine(
        &self,
        node: &DecisionNode,
        fold: &Fold,
        base: &DecisionCorrection,
        layers: &[LinearLayer],
    ) -> DecisionFit {
        let branches = base.local_branches.len();
        let mut head = Vec::new();
        let mut local = Vec::new();
        let mut truth = Vec::new();
        for (split, layer) in izip!(&fold.splits, layers) {
            for (case, branch) in self.labelled(node, base, &split.validation) {
                head.push(base.head_logits(&self.head(node, case)));
                local.push(layer.logits(self.cases[case].means.for_decision(node, &self.model.classes)));
                truth.push(branch);
            }
        }
        let counts = truth.iter().counts();
        let balance = truth.iter().map(|branch| 1.0 / (counts.len() * counts[branch]) as f64).collect_vec();

        // A new lab moves all of the head's logits one way. The point midway between the branches undoes that.
        let mut middle = vec![0.0; branches];
        for (logits, weight) in izip!(&head, &balance) {
            izip!(&mut middle, logits).for_each(|(sum, logit)| *sum += weight * logit);
        }
        head.iter_mut().for_each(|logits| izip!(logits, &middle).for_each(|(logit, middle)| *logit -= middle));

        let head_weight = separation_weight(&head, &truth, &balance);
        let local_weight = separation_weight(&local, &truth, &balance);
        let joined =
            izip!(head.concat(), local.concat()).map(|(head, local)| head_weight * head + local_weight * local);
        let temperature = fit_temperature(&joined.collect_vec(), branches, &truth, &balance);
        let with_layer = |layer: &LinearLayer| DecisionCorrection {
            head_weight: head_weight / temperature,
            bias: middle.iter().map(|middle| -middle * head_weight / temperature).collect(),
            discriminant: Some(layer.clone().times(local_weight / temperature)),
            ..base.clone()
        };
        let average = LinearLayer::sum(layers.iter().map(|layer| (layer, layers.len() as f32)));
        DecisionFit {
            members: layers.iter().map(with_layer).collect(),
            ensemble: with_layer(&average),
            local_only: Some(average.times(1.0 / fit_temperature(&local.concat(), branches, &truth, &balance))),
        }
    }

    /// Those of `cases` that take a local branch, each with its place among those branches.
    fn labelled(&self, node: &DecisionNode, base: &DecisionCorrection, cases: &[usize]) -> Vec<(usize, usize)> {
        let place = |case| base.local_branches.binary_search(&self.branch(node, case)?).ok();
        cases.iter().filter_map(|&case| Some((case, place(case)?))).collect()
    }

    fn branch(&self, node: &DecisionNode, case: usize) -> Option<usize> {
        self.model.classes.branch_of(node, self.subjects[case].label)
    }

    /// The head's branch probabilities.
    fn head(&self, node: &DecisionNode, case: usize) -> Vec<f64> {
        node.probabilities(&self.cases[case].scored.scores.probabilities)
    }
}

/// The factor that scales `logits` to the size of their mean margin for the `truth`, in units of their own size.
/// It is 0 for logits that are no better than chance.
fn separation_weight(logits: &[Vec<f64>], truth: &[usize], balance: &[f64]) -> f64 {
    let margin = |logits: &[f64], branch: usize| logits[branch] - logits.iter().sum::<f64>() / logits.len() as f64;
    let mean_margin: f64 =
        izip!(logits, truth, balance).map(|(logits, &branch, weight)| weight * margin(logits, branch)).sum();
    let weight = mean_margin / logit_size(logits).powi(2);
    if weight.is_finite() { weight.max(0.0) } else { 0.0 }
}
