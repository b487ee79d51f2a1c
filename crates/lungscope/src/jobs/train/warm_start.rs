//! How the split of the model given as `--init` binds the new one.
//!
//! Each new fold starts from one fold of that model, and is tested only on patients whom that fold never saw.

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::plan::Problems;
use crate::base::error::some_of;
use crate::cohort::Case;
use crate::cohort::split::{Fold, Partition, SplitAssignment, Splitter, Subject};
use crate::cohort::training::TrainingCase;
use crate::model::Model;
use crate::model::training_set::Exposure;
use crate::recipe::Split;

pub(super) struct WarmStart {
    /// For each case, the model's exposure to the case's group.
    exposures: Vec<Exposure>,
    /// How many folds the model has.
    folds: usize,
}

impl WarmStart {
    pub fn new(init_model: &Model, cases: &[TrainingCase], subjects: &[Subject]) -> Self {
        let exposure =
            |entry: &TrainingCase| init_model.training_set.exposure(&entry.case.patient_key(), &entry.fingerprint);
        let of_cases: Vec<_> = cases.par_iter().map(exposure).collect();
        let groups = subjects.iter().map(|subject| subject.group);
        let by_group =
            izip!(groups.clone(), of_cases).filter(|(_, exposure)| *exposure != Exposure::Unseen).into_group_map();
        // A group whose cases were held out in different folds was seen by every fold.
        let of_group = |group| match by_group.get(&group) {
            Some(exposures) => exposures.iter().copied().all_equal_value().unwrap_or(Exposure::Seen),
            None => Exposure::Unseen,
        };
        Self { exposures: groups.map(of_group).collect(), folds: init_model.predictor.folds() }
    }

    /// Whether the model knows any of these patients.
    pub fn overlaps(&self) -> bool {
        self.exposures.iter().any(|&exposure| exposure != Exposure::Unseen)
    }

    /// The same for each case.
    pub fn knows_cases(&self) -> Vec<bool> {
        self.exposures.iter().map(|&exposure| exposure != Exposure::Unseen).collect()
    }

    /// Patients keep the model's split where they can, and new patients are split afresh. Those whom every fold of the
    /// model saw are never tested.
    pub fn assignments(&self, splitter: &Splitter, split: &Split) -> Vec<SplitAssignment> {
        let inherits_folds = split.folds > 1 && self.folds > 1;
        let fresh = match split.folds {
            1 => splitter.hold_out(split.test),
            folds => splitter.assign_folds(if inherits_folds { self.folds } else { folds }),
        };
        let assign = |(&exposure, fresh): (&Exposure, SplitAssignment)| match exposure {
            Exposure::HeldOutIn(fold) if inherits_folds => SplitAssignment::Fold(fold),
            Exposure::HeldOutIn(0) if split.folds == 1 => SplitAssignment::Partition(Partition::Test),
            Exposure::Unseen | Exposure::HeldOutIn(0) => fresh,
            _ => SplitAssignment::Partition(Partition::Train),
        };
        izip!(&self.exposures, fresh).map(assign).collect()
    }

    /// Gives each fold one of the model's that saw none of its held-out cases, or names the patients in the way.
    pub fn choose_init_folds(&self, folds: &mut [Fold], cases: &[&Case]) -> Result<(), Problems> {
        for (number, fold) in folds.iter_mut().enumerate() {
            let seen_by = |init_fold| {
                let is_unseen =
                    |case: usize| [Exposure::Unseen, Exposure::HeldOutIn(init_fold)].contains(&self.exposures[case]);
                fold.held_out.iter().copied().filter(|&case| !is_unseen(case)).collect_vec()
            };
            // Starting at the fold's own number spreads the folds over the model's, if any would do.
            let candidates = (0..self.folds).map(|step| (number + step) % self.folds);
            let init_fold = candidates.min_by_key(|&init_fold| seen_by(init_fold).len()).unwrap_or_default();
            let seen = some_of(seen_by(init_fold).into_iter().map(|case| cases[case].patient_name()).unique());
            if !seen.is_empty() {
                return Err(vec![format!(
                    "the initial model (--init) was trained on these held-out patients: {seen}. Move them to training"
                )]);
            }
            fold.init_fold = init_fold;
        }
        if folds.iter().all(|fold| fold.held_out.is_empty()) {
            return Err(vec![
                "has no patient left to test on, as the initial model (--init) has seen them all. Add new patients"
                    .into(),
            ]);
        }
        Ok(())
    }
}
