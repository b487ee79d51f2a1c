//! A model's adaptations to other labs.
//!
//! The trained head never changes, so the model answers as before at home. Each further lab has a correction of the
//! head's scores and safeguards of its own, and a case is decided as a case of the lab that it is most like.

mod correction;
mod fit;

pub(crate) use correction::{Correction, CorrectionHeader};
pub(crate) use fit::{LocalCase, LocalCohort};
use itertools::Itertools;
use lungscope_report::TrainingRecord;

use super::Model;
use crate::base::error::Result;
use crate::features::bag::Bag;
use crate::heads::Scores;
use crate::validate::decision::Decision;
use crate::validate::safeguards::Safeguards;

/// Features wider than this are an inner layer's, and too many for a covariance matrix.
const WIDEST_FEATURES: usize = 4096;
/// Of two labs that are alike, the one with more patients should decide. A lab's distances are lengthened by this share,
/// divided by the square root of its patients.
const SMALL_LAB_HANDICAP: f64 = 0.75;

pub(crate) struct Adaptation {
    pub correction: Correction,
    pub safeguards: Safeguards,
    pub record: TrainingRecord,
}

/// A case that has tiles, as the head scored it.
#[derive(Clone, Copy)]
pub(crate) struct ScoredCase<'a> {
    pub scores: &'a Scores,
    /// From the head's first encoder.
    pub head_bag: &'a Bag,
    /// In the features of the out-of-distribution detector.
    pub ood_bag: &'a Bag,
}

/// A decision, with the tiles' probabilities behind it.
pub(crate) struct Judgement {
    pub decision: Decision,
    /// As [`Scores::tiles`].
    pub tiles: Vec<f64>,
}

impl Model {
    pub fn judge(&self, case: ScoredCase) -> Result<Judgement> {
        self.judge_with(case, None)
    }

    /// As if the model had this `further` adaptation too.
    pub fn judge_with(&self, case: ScoredCase, further: Option<&Adaptation>) -> Result<Judgement> {
        let adaptations = self.adaptations.iter().chain(further).collect_vec();
        let Some(index) = self.nearest_adaptation(&adaptations, case.ood_bag)? else {
            let decision = Decision::new(case.scores, case.ood_bag, &self.classes, &self.safeguards)?;
            return Ok(Judgement { decision, tiles: case.scores.tiles.clone() });
        };
        let Adaptation { correction, safeguards, .. } = adaptations[index];
        let scores = correction.apply(case.scores, self.correction_features(case), &self.classes)?;
        let decision = Decision::new(&scores, case.ood_bag, &self.classes, safeguards)?;
        Ok(Judgement { decision: Decision { adaptation: Some(index), ..decision }, tiles: scores.tiles })
    }

    /// Those of the lab that made a decision, as given by [`Decision::adaptation`].
    pub fn safeguards_of(&self, adaptation: Option<usize>) -> &Safeguards {
        adaptation.map_or(&self.safeguards, |index| &self.adaptations[index].safeguards)
    }

    /// The features that a correction learns from. A table's rows are only scaled, and complete, for the detector.
    fn correction_features<'a>(&self, case: ScoredCase<'a>) -> &'a Bag {
        let is_usable = self.predictor.table_columns().is_none() && case.head_bag.width <= WIDEST_FEATURES;
        if is_usable { case.head_bag } else { case.ood_bag }
    }

    /// Nothing if the case is most like those that the model was trained on.
    fn nearest_adaptation(&self, adaptations: &[&Adaptation], bag: &Bag) -> Result<Option<usize>> {
        if adaptations.is_empty() {
            return Ok(None);
        }
        let mut nearest = None;
        let mut least = Remoteness::of(bag, &self.safeguards)?;
        for (index, adaptation) in adaptations.iter().enumerate() {
            let of_lab = Remoteness::of(bag, &adaptation.safeguards)?;
            if of_lab <= least {
                nearest = Some(index);
                least = of_lab;
            }
        }
        Ok(nearest)
    }
}

/// How far a case is from one lab's. The fields are compared in order, so a lab that admits the case comes first.
#[derive(PartialEq, PartialOrd)]
struct Remoteness {
    is_out_of_scope: bool,
    has_unusual_appearance: bool,
    /// As a multiple of the lab's typical distance. Its limit would favour a small lab, whose limit is wide.
    distance: f64,
}

impl Remoteness {
    fn of(bag: &Bag, safeguards: &Safeguards) -> Result<Self> {
        let ood = &safeguards.detectors.ood;
        let to_limit = ood.relative_distance(&ood.distances(bag)?);
        let patients: usize = safeguards.conformal().classes().iter().map(|class| class.patients).sum();
        let handicap = 1.0 + SMALL_LAB_HANDICAP / (patients.max(1) as f64).sqrt();
        Ok(Self {
            is_out_of_scope: to_limit > 1.0,
            has_unusual_appearance: safeguards
                .detectors
                .appearance_distance(bag)
                .is_some_and(|distance| distance > 1.0),
            distance: handicap * to_limit * ood.limit / ood.typical,
        })
    }
}
