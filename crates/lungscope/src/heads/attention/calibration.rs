//! Joins one fold's networks into a model, and fits each decision's temperature, and its discriminant's weight, on the
//! members' validation cases.

use itertools::{Itertools, izip};
use lungscope_nn::Weights;
use rayon::prelude::*;

use super::dilution::equalise_margins;
use super::discriminant::{discriminant_weight, weighted_sum};
use super::fit::AttentionTrainer;
use super::predict::{DecisionModel, FoldModel, FoldPooling, LogitParts};
use crate::base::error::Result;
use crate::cohort::split::Fold;
use crate::heads::casewise::{Example, InputScaling};
use crate::heads::shared::descent::{temperature_for, training_failed};
use crate::heads::{CalibrationCase, calibration_rows};

/// A validation case, and the member that did not train on it.
struct ValidationCase<'a> {
    example: &'a Example<'a>,
    member: usize,
}

impl AttentionTrainer<'_> {
    /// `weights` are by decision and member.
    pub fn calibrate(
        &self,
        fold: &Fold,
        scaling: InputScaling,
        weights: Vec<Vec<Weights>>,
    ) -> Result<(FoldModel, Vec<CalibrationCase>)> {
        let classes = &self.classes;
        let mut model = FoldModel { scaling: scaling.features, decisions: Vec::new() };
        for (node, fusion, weights) in izip!(&classes.decisions, scaling.markers, weights) {
            let device = self.setup.context.device;
            let mut decision =
                DecisionModel::new(device, self.spec(node, &fusion), fusion, weights).map_err(training_failed)?;
            // Diluting a subtype's cases instead makes its attention favour one subtype, and costs pure slides their calls.
            decision.pools_tumour_only = self.dilutes() && !classes.has_benign_beneath(node);
            decision.discriminants = self.fit_discriminants(fold, node, &model.scaling)?;
            model.decisions.push(decision);
        }

        let cases =
            fold.validation_cases().map(|(member, case)| ValidationCase { example: &self.examples[case], member });
        let cases = cases.collect_vec();
        let parts: Vec<_> = cases.par_iter().map(|case| self.logit_parts(&model, case)).collect::<Result<_>>()?;
        for (index, (node, decision)) in izip!(&classes.decisions, &mut model.decisions).enumerate() {
            let labelled = izip!(&parts, &cases).filter_map(|(parts, case)| {
                let LogitParts { network, discriminant } = parts[index].clone();
                Some((network, discriminant, classes.branch_of(node, case.example.subject.label)?))
            });
            let (network, discriminant, truth): (Vec<_>, Vec<_>, Vec<_>) = labelled.multiunzip();
            if !decision.discriminants.is_empty() {
                decision.discriminant_weight = discriminant_weight(&network, &discriminant, &truth);
            }
            let weight = decision.discriminant_weight;
            let mut logits = izip!(&network, &discriminant).map(|(a, b)| weighted_sum(a, b, weight)).collect_vec();
            if self.finds_small_tumours(node) {
                equalise_margins(&mut logits, &truth);
            }
            decision.temperature = temperature_for(&logits, node.branches.len(), &truth);
        }

        let score = |(case, parts): (&ValidationCase, &Vec<LogitParts>)| {
            let branches = izip!(&model.decisions, parts).map(|(decision, parts)| decision.probabilities(parts));
            Ok(CalibrationCase {
                subject: case.example.subject,
                probabilities: classes.leaf_probabilities(&branches.collect_vec()),
                tiles: self.pooling(&model, case).push(&calibration_rows(case.example.bag)?),
            })
        };
        let calibration = cases.par_iter().zip(&parts).map(score).collect::<Result<_>>()?;
        Ok((model, calibration))
    }

    fn pooling<'m>(&'m self, model: &'m FoldModel, case: &ValidationCase) -> FoldPooling<'m> {
        FoldPooling::start(model, case.member..case.member + 1, &self.classes)
    }

    /// The case's logits for each decision.
    fn logit_parts(&self, model: &FoldModel, case: &ValidationCase) -> Result<Vec<LogitParts>> {
        let mut pooling = self.pooling(model, case);
        case.example.bag.stream(|rows| {
            pooling.push(rows);
            Ok(())
        })?;
        Ok((0..model.decisions.len()).map(|decision| pooling.logits(decision, &case.example.case.markers)).collect())
    }
}
