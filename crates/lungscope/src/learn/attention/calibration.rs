//! Makes a member of one round's heads, and calibrates it on the cases that each learner left out.

use itertools::{Itertools, izip};
use lungscope_nn::Weights;
use lungscope_stats::{Conformal, fit_temperature};
use rayon::prelude::*;

use super::dilution::equalise_margins;
use super::{Course, Example};
use crate::base::error::Result;
use crate::cohort::split::Fold;
use crate::learn::{calibrate_sets, calibration_rows, diverged};
use crate::model::attention::{Decider, Member, MemberReading};
use crate::model::fusion::Fusion;
use crate::model::scaling::Scaling;
use crate::validate::tile_rules::CalibrationCase;

/// What a round's validation cases showed.
pub(super) struct Calibration {
    pub sets: Conformal,
    pub cases: Vec<CalibrationCase>,
}

/// A validation case, and the learner that left it out.
struct Unseen<'a> {
    example: &'a Example<'a>,
    learner: usize,
}

impl Course<'_> {
    /// `heads` are by decision and learner.
    pub(super) fn assemble(
        &self,
        round: &Fold,
        (scaling, fusions): (Scaling, Vec<Fusion>),
        heads: Vec<Vec<Weights>>,
    ) -> Result<(Member, Calibration)> {
        let classes = self.classes;
        let mut member = Member { scaling, deciders: Vec::new() };
        for (decision, fusion, weights) in izip!(&classes.decisions, fusions, heads) {
            let spec = self.spec(decision, &fusion);
            let mut decider = Decider::new(self.context.device, spec, fusion, weights).map_err(diverged)?;
            // Diluting a subtype's cases instead makes its attention favour one subtype, and costs pure slides their calls.
            decider.pools_tumour_only = self.dilutes() && !classes.has_benign_beneath(decision);
            member.deciders.push(decider);
        }
        let unseen = round.splits.iter().enumerate().flat_map(|(learner, split)| {
            split.validation.iter().map(move |&case| Unseen { example: &self.examples[case], learner })
        });
        let unseen = unseen.collect_vec();

        let logits: Vec<_> = unseen.par_iter().map(|case| self.logits(&member, case)).collect::<Result<_>>()?;
        for (at, (decision, decider)) in izip!(&classes.decisions, &mut member.deciders).enumerate() {
            let answered = izip!(&logits, &unseen).filter_map(|(logits, case)| {
                Some((logits[at].clone(), classes.branch_of(decision, case.example.subject.label)?))
            });
            let (mut logits, truth): (Vec<_>, Vec<_>) = answered.unzip();
            if self.dilutes() && classes.has_benign_beneath(decision) {
                equalise_margins(&mut logits, &truth);
            }
            decider.temperature =
                fit_temperature(&logits.concat(), decision.branches.len(), &truth, &vec![1.0; truth.len()]);
        }

        let score = |(case, logits): (&Unseen, &Vec<Vec<f64>>)| {
            let branches = izip!(&member.deciders, logits).map(|(decider, logits)| decider.probabilities(logits));
            Ok(CalibrationCase {
                label: case.example.subject.label,
                probabilities: classes.leaf_probabilities(&branches.collect_vec()),
                tiles: self.reading(&member, case).push(&calibration_rows(&case.example.bag)?),
            })
        };
        let cases: Vec<_> = unseen.par_iter().zip(&logits).map(score).collect::<Result<_>>()?;
        let known = izip!(&unseen, &cases).map(|(unseen, case)| (unseen.example.subject, case.probabilities.clone()));
        let sets = calibrate_sets(known, classes, self.recipe);
        Ok((member, Calibration { sets, cases }))
    }

    fn reading<'m>(&'m self, member: &'m Member, case: &Unseen) -> MemberReading<'m> {
        MemberReading::start(member, case.learner..case.learner + 1, self.classes)
    }

    /// The case's logits for each decision.
    fn logits(&self, member: &Member, case: &Unseen) -> Result<Vec<Vec<f64>>> {
        let mut reading = self.reading(member, case);
        case.example.bag.stream(|rows| {
            reading.push(rows);
            Ok(())
        })?;
        Ok((0..member.deciders.len()).map(|decision| reading.logits(decision, &case.example.case.markers)).collect())
    }
}
