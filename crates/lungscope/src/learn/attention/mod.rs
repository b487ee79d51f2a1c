//! Fits the members of an ensemble: for each round of a split, a few heads per decision, then their calibration.

mod head;
mod shift;

use itertools::Itertools;
use lungscope_nn::{Head, HeadSpec, Projection, Weights};
use lungscope_stats::fit_temperature;
use rayon::prelude::*;

use super::{Taught, Teacher, diverged};
use crate::Recipe;
use crate::cohort::Case;
use crate::cohort::split::{Lesson, Round, Subject};
use crate::context::Context;
use crate::error::Result;
use crate::features::bag::Bag;
use crate::model::Ensemble;
use crate::model::attention::{self, Decider, Member};
use crate::model::scaling::{Moments, Scaling};
use crate::model::scope::Scope;
use crate::model::verdict::Verdict;
use crate::recipe::tree::{Classes, Decision};
use crate::results::predictions::Prediction;
use crate::seeds::Seed;

/// One labelled case, ready to learn from.
pub(crate) struct Example<'a> {
    pub case: &'a Case,
    pub bag: Bag,
    pub moments: Moments,
    pub subject: Subject,
}

/// A cohort and a method. Cases are places in `examples`.
pub(crate) struct Course<'a> {
    pub recipe: &'a Recipe,
    pub classes: &'a Classes,
    pub examples: &'a [Example<'a>],
    /// All cases that the final model may learn from.
    pub whole: &'a Lesson,
    pub context: &'a Context<'a>,
}

/// One learner's weights, and its logits and the truth for its validation cases.
struct Learnt {
    weights: Weights,
    logits: Vec<f64>,
    truth: Vec<usize>,
}

impl Teacher for Course<'_> {
    fn teach(&self, stage: &str, rounds: &[Round]) -> Result<Taught> {
        let members = self.fit(stage, rounds)?;
        let total = rounds.iter().map(|round| round.held_out.len() as u64).sum();
        let rows = self.context.stage("Testing", total, || {
            rounds.par_iter().zip(&members).map(|(round, member)| self.test(round, member)).collect::<Result<Vec<_>>>()
        })?;
        let (ensemble, scope) = (Ensemble::Attention(members), self.scope(self.whole)?);
        Ok(Taught { ensemble, scope, rows: rows.concat(), tiles: Vec::new(), curves: Vec::new() })
    }
}

impl Course<'_> {
    fn scope(&self, lesson: &Lesson) -> Result<Scope> {
        let bags = |cases: &[usize]| cases.iter().map(|&case| &self.examples[case].bag).collect_vec();
        Scope::fit(&bags(&lesson.train), &bags(&lesson.validation))
    }

    fn test(&self, round: &Round, member: &Member) -> Result<Vec<Prediction>> {
        let (classes, scope) = (self.classes, self.scope(&round.lessons[0])?);
        let judge = |&held_out: &usize| {
            let Example { case, bag, .. } = &self.examples[held_out];
            let reading = attention::read(std::slice::from_ref(member), bag, &case.markers)?;
            let verdict = Verdict::new(classes.leaf_probabilities(&reading.probabilities), bag, classes, &scope)?;
            self.context.progress.advance(1);
            Ok(Prediction::new(case, verdict, classes))
        };
        round.held_out.par_iter().map(judge).collect()
    }

    /// A member for each round.
    fn fit(&self, stage: &str, rounds: &[Round]) -> Result<Vec<Member>> {
        let scalings: Vec<_> = rounds.par_iter().map(|round| self.scaling(round)).collect();
        let (decisions, learners) = (self.classes.decisions.len(), self.recipe.train.learners);
        let tasks = itertools::iproduct!(0..rounds.len(), 0..decisions, 0..learners).collect_vec();
        let learnt = self.context.stage(stage, (tasks.len() * self.recipe.train.epochs) as u64, || {
            let learn = |&(round, decision, learner): &(usize, usize, usize)| {
                let seed = Seed(self.recipe.train.seed).and(format!("{round} {decision} {learner}"));
                self.learn(&rounds[round], learner, &self.classes.decisions[decision], &scalings[round], seed)
            };
            tasks.par_iter().with_max_len(1).map(learn).collect::<Result<Vec<_>>>()
        })?;
        let mut learnt = learnt.into_iter();
        let member = |scaling| {
            let decider = |decision| self.calibrate(decision, learnt.by_ref().take(learners).collect());
            Ok(Member { scaling, deciders: self.classes.decisions.iter().map(decider).try_collect()? })
        };
        scalings.into_iter().map(member).collect()
    }

    fn scaling(&self, round: &Round) -> Scaling {
        let cases = round.lessons.iter().flat_map(|lesson| &lesson.train).sorted().dedup();
        let cases = cases.map(|&case| (&self.examples[case].moments, &self.examples[case].case.markers));
        Scaling::fit(&cases.collect_vec(), &self.recipe.head)
    }

    fn learn(
        &self,
        round: &Round,
        learner: usize,
        decision: &Decision,
        scaling: &Scaling,
        seed: Seed,
    ) -> Result<Learnt> {
        // A decision trains on the cases beneath it.
        let answered = |cases: &[usize]| {
            let examples = cases.iter().map(|&case| &self.examples[case]);
            let answer = |example: &Example| self.classes.branch_of(decision, example.subject.label);
            examples.filter_map(|example| Some((example, answer(example)?))).collect_vec()
        };
        let (lesson, spec, markers) = (&round.lessons[learner], self.spec(decision), self.markers(decision));
        let task = head::Task { cases: &answered(&lesson.train), spec, markers: &markers, scaling, seed };
        let weights = task.train(&self.recipe.train, self.context)?;

        let head = Head::new(self.context.device, &spec, &weights).map_err(diverged)?;
        let (mut logits, mut truth) = (Vec::new(), Vec::new());
        for (example, answer) in answered(&lesson.validation) {
            let mut pool = head.bag();
            example.bag.stream(|rows| {
                scaling.apply(rows);
                pool.push(rows);
                Ok(())
            })?;
            logits.extend(
                pool.finish(&scaling.markers(&example.case.markers, &markers)).into_iter().flatten().map(f64::from),
            );
            truth.push(answer);
        }
        Ok(Learnt { weights, logits, truth })
    }

    fn calibrate(&self, decision: &Decision, learnt: Vec<Learnt>) -> Result<Decider> {
        let logits = learnt.iter().flat_map(|learnt| &learnt.logits).copied().collect_vec();
        let truth = learnt.iter().flat_map(|learnt| &learnt.truth).copied().collect_vec();
        let temperature = fit_temperature(&logits, decision.branches.len(), &truth, &vec![1.0; truth.len()]);
        let weights = learnt.into_iter().map(|learnt| learnt.weights).collect();
        Decider::new(self.context.device, self.spec(decision), self.markers(decision), temperature, weights)
            .map_err(diverged)
    }

    /// The markers that `decision` uses, as places among the recipe's.
    fn markers(&self, decision: &Decision) -> Vec<usize> {
        let is_this = |name: &String| self.classes.tree.find_decision(name) == Some(decision.node);
        let markers = self.recipe.markers.iter();
        markers.positions(|marker| marker.decisions.is_empty() || marker.decisions.iter().any(is_this)).collect()
    }

    fn spec(&self, decision: &Decision) -> HeadSpec {
        let head = &self.recipe.head;
        HeadSpec {
            features: self.examples[0].bag.width,
            projection: (head.projection > 0)
                .then_some(Projection { width: head.projection, dropout: head.dropout as f32 }),
            attention: head.attention,
            extras: self.markers(decision).len(),
            classes: decision.branches.len(),
        }
    }
}
