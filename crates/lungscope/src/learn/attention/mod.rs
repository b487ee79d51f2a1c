//! Fits the members of an ensemble: for each round of a split, a few heads per decision, then their calibration.

mod ablation;
mod calibration;
mod dilution;
mod head;
mod kept;
mod shift;

use calibration::Calibration;
use itertools::{Itertools, izip};
use lungscope_nn::{HeadSpec, Projection, Weights};
use lungscope_report::Ablation;
use rayon::prelude::*;

use super::{Taught, Teacher, final_sets};
use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::seeds::Seed;
use crate::cohort::Case;
use crate::cohort::split::{Fold, Subject, TrainValSplit};
use crate::features::bag::Bag;
use crate::model::attention::{Member, Reading};
use crate::model::fusion::Fusion;
use crate::model::scaling::{Moments, Scaling};
use crate::model::{Ensemble, Model};
use crate::recipe::Recipe;
use crate::recipe::tree::{Classes, DecisionNode};
use crate::results::predictions::Prediction;
use crate::validate::decision::{Decision, Safeguards, Scores};
use crate::validate::ood::OodDetector;
use crate::validate::tile_rules::TileRules;

/// One labelled case, ready to learn from.
pub(crate) struct Example<'a> {
    pub case: &'a Case,
    pub bag: Bag,
    pub moments: Moments,
    pub subject: Subject,
}

/// A cohort and a method. Cases are places in `examples`.
#[derive(Clone, Copy)]
pub(crate) struct Course<'a> {
    pub recipe: &'a Recipe,
    pub classes: &'a Classes,
    pub examples: &'a [Example<'a>],
    /// All cases that the final model may learn from.
    pub whole: &'a TrainValSplit,
    /// A model whose heads to start from.
    pub earlier: Option<&'a Model>,
    /// Hides the features, to show what the markers can do alone.
    pub is_blind: bool,
    /// Holds the heads of a job that machines share.
    pub workshop: &'a std::path::Path,
    pub context: &'a Context<'a>,
}

impl Teacher for Course<'_> {
    fn parts(&self, rounds: &[Fold]) -> usize {
        rounds.len()
    }

    fn learn_part(&self, stage: &str, rounds: &[Fold], part: usize) -> Result<()> {
        self.keep_round(stage, rounds, part)
    }

    fn teach(&self, stage: &str, rounds: &[Fold]) -> Result<Taught> {
        let (members, calibrations): (Vec<_>, Vec<_>) = self.fit(stage, rounds)?.into_iter().unzip();
        let total = rounds.iter().map(|round| round.held_out.len() as u64).sum();
        let rows = self.context.stage("Testing", total, || {
            (rounds, &members, &calibrations)
                .into_par_iter()
                .map(|(round, member, calibration)| self.test(round, member, calibration))
                .collect::<Result<Vec<_>>>()
        })?;
        let rows = rows.concat();
        let (sets, validated): (Vec<_>, Vec<_>) =
            calibrations.into_iter().map(|Calibration { sets, cases }| (sets, cases)).unzip();
        let safeguards = Safeguards {
            ood: self.scope(self.whole)?,
            conformal: final_sets(&sets, &rows, self.classes),
            tile_rules: TileRules::fit(&validated.concat(), self.classes, self.recipe),
        };
        Ok(Taught {
            ensemble: Ensemble::Attention(members),
            safeguards,
            sets,
            rows,
            variants: Vec::new(),
            tiles: Vec::new(),
            curves: Vec::new(),
        })
    }

    fn ablations(&self, rounds: &[Fold], rows: &[Prediction]) -> Result<Vec<Ablation>> {
        ablation::run(self, rounds, rows)
    }
}

impl Course<'_> {
    fn scope(&self, split: &TrainValSplit) -> Result<OodDetector> {
        let bags = |cases: &[usize]| cases.iter().map(|&case| &self.examples[case].bag).collect_vec();
        OodDetector::fit(&bags(&split.train), &bags(&split.validation))
    }

    fn scores(&self, member: &Member, Example { case, bag, .. }: &Example) -> Result<Scores> {
        let reading = Reading::of(std::slice::from_ref(member), self.classes, bag)?;
        Ok(reading.scores(&case.markers, self.recipe.train.bagging))
    }

    fn test(&self, round: &Fold, member: &Member, calibration: &Calibration) -> Result<Vec<Prediction>> {
        let safeguards = Safeguards {
            ood: self.scope(&round.splits[0])?,
            conformal: calibration.sets.clone(),
            tile_rules: TileRules::fit(&calibration.cases, self.classes, self.recipe),
        };
        let judge = |&held_out: &usize| {
            let example = &self.examples[held_out];
            let decision = Decision::new(&self.scores(member, example)?, &example.bag, self.classes, &safeguards)?;
            self.context.progress.advance(1);
            Ok(Prediction::new(example.case, decision, self.classes))
        };
        round.held_out.par_iter().map(judge).collect()
    }

    /// A member for each round, with its calibration.
    fn fit(&self, stage: &str, rounds: &[Fold]) -> Result<Vec<(Member, Calibration)>> {
        let inputs: Vec<_> = rounds.par_iter().map(|round| self.inputs(round)).collect();
        let decisions = self.classes.decisions.len();
        let learners = self.recipe.train.learners;
        let tasks = itertools::iproduct!(0..rounds.len(), 0..decisions, 0..learners).collect_vec();
        let learnt = self.context.stage(stage, (tasks.len() * self.recipe.train.epochs) as u64, || {
            let learn = |&(round, decision, learner): &(usize, usize, usize)| {
                let seed = self.seed(round, decision, learner);
                let (scaling, fusions) = &inputs[round];
                self.learn(
                    &rounds[round],
                    learner,
                    &self.classes.decisions[decision],
                    scaling,
                    &fusions[decision],
                    seed,
                )
            };
            tasks.par_iter().with_max_len(1).map(learn).collect::<Result<Vec<_>>>()
        })?;
        let mut learnt = learnt.into_iter();
        let mut of_decision = || learnt.by_ref().take(learners).collect_vec();
        izip!(rounds, inputs)
            .map(|(round, inputs)| self.assemble(round, inputs, (0..decisions).map(|_| of_decision()).collect()))
            .collect()
    }

    fn seed(&self, round: usize, decision: usize, learner: usize) -> Seed {
        Seed(self.recipe.train.seed).and(format!("{round} {decision} {learner}"))
    }

    /// How the round's training cases scale the features, and for each decision the markers.
    fn inputs(&self, round: &Fold) -> (Scaling, Vec<Fusion>) {
        let cases = round.splits.iter().flat_map(|split| split.train.iter().copied()).sorted().dedup().collect_vec();
        let mut scaling = Scaling::fit(
            &cases.iter().map(|&case| &self.examples[case].moments).collect_vec(),
            self.recipe.head.standardise,
        );
        if self.is_blind {
            scaling.gain.fill(0.0);
        }
        let fusion = |decision: &DecisionNode| {
            let is_this = |name: &String| self.classes.tree.find_decision(name) == Some(decision.node);
            let markers = self.recipe.markers.iter().enumerate().filter(|(_, marker)| !marker.baseline);
            let offered =
                markers.filter(|(_, marker)| marker.decisions.is_empty() || marker.decisions.iter().any(is_this));
            let values = self.answered(&cases, decision).into_iter().map(|(example, _)| &example.case.markers);
            Fusion::fit(offered, &values.collect_vec(), self.recipe.head.marker_gain)
        };
        (scaling, self.classes.decisions.iter().map(fusion).collect())
    }

    /// Those of `cases` that lie beneath the decision, each with its branch.
    fn answered(&self, cases: &[usize], decision: &DecisionNode) -> Vec<(&Example<'_>, usize)> {
        let examples = cases.iter().map(|&case| &self.examples[case]);
        examples
            .filter_map(|example| Some((example, self.classes.branch_of(decision, example.subject.label)?)))
            .collect()
    }

    /// Whether the model is taught to find tumour among benign tiles. A scan's views all show its lesion, so CT is not.
    fn dilutes(&self) -> bool {
        self.recipe.train.dilution > 0.0 && self.recipe.tiles.ct.is_none() && self.classes.has_benign_and_tumour()
    }

    /// The benign cases whose tiles may dilute the others' in this decision.
    fn diluents(&self, split: &TrainValSplit, decision: &DecisionNode) -> Vec<&Example<'_>> {
        if !self.dilutes() || !self.classes.has_benign_beneath(decision) {
            return Vec::new();
        }
        let examples = split.train.iter().map(|&case| &self.examples[case]);
        examples.filter(|example| self.classes.tree.is_benign(example.subject.label)).collect()
    }

    fn learn(
        &self,
        round: &Fold,
        learner: usize,
        decision: &DecisionNode,
        scaling: &Scaling,
        fusion: &Fusion,
        seed: Seed,
    ) -> Result<Weights> {
        let split = &round.splits[learner];
        let [cases, validation] = &[&split.train, &split.validation].map(|cases| self.answered(cases, decision));
        let earlier = self.earlier.and_then(|model| {
            let Ensemble::Attention(members) = &model.ensemble else { return None };
            // The head of the same decision where there is one, and else that of the first.
            let is_same =
                |own: &DecisionNode| model.classes.tree.name(own.node) == self.classes.tree.name(decision.node);
            let heads =
                &members[round.start].deciders[model.classes.decisions.iter().position(is_same).unwrap_or(0)].weights;
            Some(&heads[learner % heads.len()])
        });
        let spec = self.spec(decision, fusion);
        let tree = &self.classes.tree;
        let benign = &self.diluents(split, decision);
        let task = head::Task { cases, validation, benign, tree, earlier, spec, fusion, scaling, seed };
        self.kept_or_trained(&task)
    }

    fn spec(&self, decision: &DecisionNode, fusion: &Fusion) -> HeadSpec {
        let head = &self.recipe.head;
        HeadSpec {
            features: self.examples[0].bag.width,
            projection: (head.projection > 0)
                .then_some(Projection { width: head.projection, dropout: head.dropout as f32 }),
            attention: head.attention,
            extras: fusion.width(),
            classes: decision.branches.len(),
        }
    }
}
