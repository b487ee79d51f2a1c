//! The local cases, each as the original head scores it.

use itertools::{Itertools, izip};

use crate::base::context::Context;
use crate::base::error::{Error, Result, some_of};
use crate::cohort::annotations::labels::TileLabels;
use crate::cohort::groups::Groups;
use crate::cohort::split::Subject;
use crate::cohort::training::{TrainingCase, TrainingCohort, mark_linked_patients};
use crate::cohort::{Case, near_duplicates};
use crate::jobs::new_cohort::NewCohort;
use crate::model::Model;
use crate::model::inference::{HeadOutput, Inference};
use crate::recipe::tree::{Classes, Node};

/// Of each of two classes. Every fold then has one to learn from and one to validate on.
const FEWEST_PATIENTS: usize = 3;

/// `entries`, `outputs` and `subjects` have one item for each case that could be read.
pub(super) struct ScoredCohort {
    pub entries: Vec<TrainingCase>,
    pub outputs: Vec<HeadOutput>,
    pub subjects: Vec<Subject>,
    pub failures: Vec<(Case, Error)>,
    /// What the user should know about the cohort.
    pub notes: Vec<String>,
}

impl ScoredCohort {
    /// `weights` names a local copy of the encoder's weights. Fails if too few cases can be read.
    pub fn read(new: NewCohort, model: &Model, weights: Option<&str>, context: &Context) -> Result<Self> {
        let NewCohort { sheet, failures, .. } = new;
        let classes = &model.classes;
        let label_of = |case: &Case| classes.tree.find(&case.label).filter(|&label| classes.covers(label));
        let (cases, foreign): (Vec<_>, Vec<_>) = sheet.cases.into_iter().partition(|case| label_of(case).is_some());
        let inference = Inference::new(model, &cases, weights, context)?;
        inference.announce_cost(&cases)?;

        let mut cohort = TrainingCohort { cases: Vec::new(), failures };
        for case in cases {
            match case.fingerprint() {
                Ok(fingerprint) => cohort.cases.push(TrainingCase {
                    case,
                    fingerprint,
                    near_duplicates: None,
                    labels: TileLabels::Unknown,
                }),
                Err(error) => cohort.failures.push((case, error)),
            }
        }
        cohort.cases.sort_by_cached_key(|entry| (entry.case.patient_key(), entry.fingerprint.clone()));
        near_duplicates::mark(&mut cohort.cases, context);
        let outputs = cohort.read_each("Reading cases", context, |entry| inference.score(&entry.case));
        let TrainingCohort { cases: mut entries, failures } = cohort;
        Error::check_storage(&failures)?;

        let Groups { of_case: groups, mut notes } = Groups::new(&entries);
        let subject = |(entry, group): (&TrainingCase, usize)| {
            let label = label_of(&entry.case).expect("the other cases were set apart");
            let class = classes.leaf_of(label).map(|class| classes.leaves[class]);
            Subject { group, label: class.unwrap_or(label), site: None, annotated: 0 }
        };
        let subjects = izip!(&entries, groups).map(subject).collect_vec();
        if let Some(problem) =
            too_few_patients(subjects.iter().map(|subject| (Some(subject.label), subject.group)), classes)
        {
            let problems = failures.iter().map(|(_, error)| error.to_string()).chain([problem]).collect();
            return Err(Error::Table { path: sheet.path, problems });
        }
        mark_linked_patients(&mut entries, &subjects);
        if !foreign.is_empty() {
            let labels = foreign.iter().map(|case| &case.label).unique().join(", ");
            let ids = some_of(foreign.iter().map(|case| &case.id));
            notes.push(format!(
                "The model has no class for {labels}, and adapting adds none. These cases were left out: {ids}."
            ));
        }
        notes.iter().for_each(|note| context.progress.note(note));
        Ok(Self { entries, outputs, subjects, failures, notes })
    }

    pub fn labelled(&self) -> impl Iterator<Item = (&Case, Node)> {
        izip!(&self.entries, &self.subjects).map(|(entry, subject)| (&entry.case, subject.label))
    }
}

/// Says so unless two classes have enough patients. Each case is given as its label and its patient.
pub(super) fn too_few_patients<Patient: Clone + Eq + std::hash::Hash>(
    cases: impl Iterator<Item = (Option<Node>, Patient)>,
    classes: &Classes,
) -> Option<String> {
    let patients = cases.filter_map(|(label, patient)| Some((classes.leaf_of(label?)?, patient))).unique();
    let counts = patients.counts_by(|(class, _)| class);
    if counts.values().filter(|&&count| count >= FEWEST_PATIENTS).count() >= 2 {
        return None;
    }
    let sizes = izip!(0.., classes.names()).map(|(class, name)| format!("{name} {}", counts.get(&class).unwrap_or(&0)));
    Some(format!(
        "has too few patients to adapt on ({}). Give at least {FEWEST_PATIENTS} of each of two classes; 20 is better",
        sizes.format(", ")
    ))
}
