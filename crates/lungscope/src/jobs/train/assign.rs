//! Assigns each patient to a fold or to a part of a single split.

use std::collections::HashMap;

use itertools::{Itertools, izip};

use super::plan::Problems;
use super::warm_start::WarmStart;
use crate::base::error::some_of;
use crate::base::text::counted;
use crate::cohort::split::{Partition, SplitAssignment, Splitter, label_bit};
use crate::cohort::training::TrainingCase;
use crate::cohort::{Case, checks};
use crate::recipe::Recipe;
use crate::recipe::tree::{Classes, Node};

/// Of each class: one to learn from, and one to test on.
const FEWEST_PATIENTS: usize = 2;
const TRAIN: SplitAssignment = SplitAssignment::Partition(Partition::Train);

pub(super) struct Assigner<'a> {
    pub entries: &'a [TrainingCase],
    /// Those of the entries.
    pub cases: &'a [&'a Case],
    pub splitter: &'a Splitter<'a>,
    pub classes: &'a Classes,
    pub recipe: &'a Recipe,
}

pub(super) struct Assigned {
    /// For each case.
    pub assignments: Vec<SplitAssignment>,
    /// How they were made, for the report.
    pub description: String,
    pub note: Option<String>,
}

impl Assigner<'_> {
    /// From the first of these that applies: `--splits`, the sheet's `split` column, the `--init` model, the seed.
    pub fn assign(
        &self,
        reused: Option<&HashMap<String, SplitAssignment>>,
        warm_start: Option<&WarmStart>,
    ) -> Result<Assigned, Problems> {
        if let Some(reused) = reused {
            return self.reuse(reused);
        }
        if self.cases.iter().any(|case| case.partition.is_some()) {
            // A case without a partition has been refused already. Any will do to let the other checks run.
            let assignments = self.cases.iter().map(|case| case.partition.map_or(TRAIN, SplitAssignment::Partition));
            return self.given(assignments.collect(), "the sheet");
        }
        if let Some(warm_start) = warm_start.filter(|warm_start| warm_start.overlaps()) {
            let assignments = warm_start.assignments(self.splitter, &self.recipe.split);
            return Ok(Assigned {
                assignments,
                description: "by patient, from the model that it starts from".into(),
                note: None,
            });
        }
        self.draw()
    }

    fn given(&self, assignments: Vec<SplitAssignment>, source: &str) -> Result<Assigned, Problems> {
        let groups = self.splitter.subjects.iter().map(|subject| subject.group).collect_vec();
        let problems = checks::of_split(self.entries, &groups, &assignments);
        if !problems.is_empty() {
            return Err(problems);
        }
        Ok(Assigned { assignments, description: format!("by patient, from {source}"), note: None })
    }

    /// A patient whom that run lacks, such as one whose slide failed then, joins any copy of their images, or
    /// else a fold or the training set.
    fn reuse(&self, reused: &HashMap<String, SplitAssignment>) -> Result<Assigned, Problems> {
        let new = self.cases.iter().filter(|case| !reused.contains_key(&case.patient_key())).collect_vec();
        if 2 * new.len() > self.cases.len() {
            return Err(vec![
                "the split to reuse lacks most of these patients. Check the run, or leave out --splits".into(),
            ]);
        }
        let folds = SplitAssignment::distinct_folds(reused.values());
        let cases = || izip!(self.cases, self.splitter.subjects);
        let of_group: HashMap<_, _> =
            cases().filter_map(|(case, subject)| Some((subject.group, reused.get(&case.patient_key())?))).collect();
        let assignments = cases().map(|(case, subject)| {
            match reused.get(&case.patient_key()).or(of_group.get(&subject.group).copied()) {
                Some(&assignment) => assignment,
                None if folds.is_empty() => TRAIN,
                None => folds[subject.group % folds.len()],
            }
        });
        let names = some_of(new.iter().map(|case| case.patient_name()).unique());
        let note = (!new.is_empty())
            .then(|| format!("These patients were not in the split that is reused, and have joined it: {names}."));
        Ok(Assigned { note, ..self.given(assignments.collect(), "an earlier run")? })
    }

    fn draw(&self) -> Result<Assigned, Problems> {
        let split = &self.recipe.split;
        let sizes = self.classes.leaves.iter().map(|&class| (self.patients_of(class), class)).collect_vec();
        let too_small = sizes.iter().filter(|(patients, _)| *patients < FEWEST_PATIENTS);
        let problems = too_small.map(|&(patients, class)| self.too_few_patients(class, patients)).collect_vec();
        if !problems.is_empty() {
            return Err(problems);
        }
        if split.folds > 1 {
            let (patients, class) = sizes.into_iter().min().expect("a model has classes");
            // So that every fold tests every class.
            let folds = split.folds.min(patients);
            let name = self.classes.tree.name(class);
            let note = (folds < split.folds).then(|| {
                format!("{name} has {patients} patients, so there are {folds} folds and not {}.", split.folds)
            });
            let description = format!("{folds} folds by patient");
            return Ok(Assigned { assignments: self.splitter.assign_folds(folds), description, note });
        }
        let assignments = self.splitter.hold_out(split.test);
        if assignments.iter().all_equal() {
            return Err(vec!["has too few patients for a test set. Add patients, or raise split.test".into()]);
        }
        Ok(Assigned {
            assignments,
            description: format!("{:.0}% of patients held out", 100.0 * split.test),
            note: None,
        })
    }

    fn patients_of(&self, class: Node) -> usize {
        let subjects = self.splitter.subjects.iter();
        let with_class = subjects.filter(|subject| subject.label == class || subject.annotated & label_bit(class) != 0);
        with_class.map(|subject| subject.group).unique().count()
    }

    fn too_few_patients(&self, class: Node, patients: usize) -> String {
        let name = self.classes.tree.name(class);
        let mut remedy = "Add patients".to_owned();
        if self.classes.leaves.len() > 2 {
            remedy += &format!(", or give {}", self.recipe.classes.setting_to_drop(&[name.into()]));
        }
        format!("{name} has {}, too few to both learn and test it. {remedy}", counted(patients, "patient"))
    }
}
