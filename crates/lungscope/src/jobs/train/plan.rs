//! Decides a training's classes and folds, or lists why the cohort allows none.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use itertools::{Itertools, izip};

use super::assign::Assigner;
use super::warm_start::WarmStart;
use crate::base::error::Result;
use crate::base::seeds::Seed;
use crate::cohort::groups::Groups;
use crate::cohort::split::{EnsembleSize, Fold, SplitAssignment, Splitter, Subject, TrainValSplit, label_bit};
use crate::cohort::training::TrainingCase;
use crate::model::Model;
use crate::recipe::Recipe;
use crate::recipe::tree::{Classes, LabelTree, Node};
use crate::results::folder::splits::read_splits;

/// Folds by site, where the recipe holds out a single set of patients.
const SITE_FOLDS: usize = 5;

/// Every reason why there can be no plan.
pub(super) type Problems = Vec<String>;

pub(super) struct Plan {
    pub classes: Classes,
    pub subjects: Vec<Subject>,
    pub assignments: Vec<SplitAssignment>,
    pub folds: Vec<Fold>,
    /// Folds that hold out whole sites.
    pub site_folds: Vec<Fold>,
    /// All cases that the final model may learn from.
    pub final_split: TrainValSplit,
    /// How the patients were split, for the report.
    pub description: String,
    /// For each case, whether the model given as `--init` was trained on its patient.
    pub seen_by_init_model: Vec<bool>,
    /// What the user should know about the plan.
    pub notes: Vec<String>,
    /// Names the recipe's classes that the model lacks.
    pub class_caution: Option<String>,
}

pub(super) struct Planner<'a> {
    pub recipe: &'a Recipe,
    pub tree: LabelTree,
    pub init_model: Option<&'a Model>,
    ensemble: EnsembleSize,
    /// Each patient's assignment in the run given as `--splits`.
    reused: Option<HashMap<String, SplitAssignment>>,
}

impl<'a> Planner<'a> {
    pub fn new(
        recipe: &'a Recipe,
        ensemble: EnsembleSize,
        splits: Option<&Path>,
        init_model: Option<&'a Model>,
    ) -> Result<Self> {
        Ok(Self { recipe, tree: recipe.tree()?, init_model, ensemble, reused: splits.map(read_splits).transpose()? })
    }

    /// Every case must have a label of the tree.
    pub fn plan(&self, entries: &[TrainingCase]) -> Result<Plan, Problems> {
        let split = &self.recipe.split;
        let cases = &entries.iter().map(|entry| &entry.case).collect_vec();
        let groups = Groups::new(entries);
        let mut subjects = self.subjects(entries, groups.of_case);
        let annotated = entries.iter().flat_map(|entry| entry.labels.annotated());
        let labels: BTreeSet<_> = subjects.iter().map(|subject| subject.label).chain(annotated).collect();
        let classes = self.classes(&labels)?;
        let mut notes = self.lift_lone_subtypes(&mut subjects, &labels, &classes);
        notes.extend(groups.notes);

        let splitter = &Splitter {
            subjects: &subjects,
            ensemble: self.ensemble,
            validation_parts: split.validation_parts(),
            seed: Seed(self.recipe.train.seed),
        };
        let warm_start = self.init_model.map(|model| WarmStart::new(model, entries, &subjects));
        let assigner = Assigner { entries, cases, splitter, classes: &classes, recipe: self.recipe };
        let assigned = assigner.assign(self.reused.as_ref(), warm_start.as_ref())?;
        notes.extend(assigned.note);
        let mut folds = splitter.folds(&assigned.assignments);
        if let Some(warm_start) = &warm_start {
            warm_start.choose_init_folds(&mut folds, cases)?;
        }
        check_every_class_trains(&folds, splitter, &classes)?;

        let seen_by_init_model = warm_start.as_ref().map_or_else(|| vec![false; cases.len()], WarmStart::knows_cases);
        // A model that was trained on these patients may have seen every site.
        let site_folds = if seen_by_init_model.contains(&true) {
            Vec::new()
        } else {
            splitter.site_folds(if split.folds > 1 { split.folds } else { SITE_FOLDS }, &folds)
        };
        let final_split = match &folds[..] {
            [only] => only.splits[0].clone(),
            _ => splitter.fold_without(Vec::new()).splits.remove(0),
        };
        let class_caution = self.class_caution(&classes);
        notes.extend(class_caution.clone());
        Ok(Plan {
            classes,
            subjects,
            assignments: assigned.assignments,
            folds,
            site_folds,
            final_split,
            description: assigned.description,
            seen_by_init_model,
            notes,
            class_caution,
        })
    }

    fn subjects(&self, entries: &[TrainingCase], groups: Vec<usize>) -> Vec<Subject> {
        let sites = entries.iter().map(|entry| &entry.case.site).filter(|site| !site.is_empty());
        let sites = sites.sorted().dedup().collect_vec();
        let subject = |(entry, group): (&TrainingCase, usize)| Subject {
            group,
            annotated: entry.labels.annotated().fold(0, |all, label| all | label_bit(label)),
            label: self.tree.find(&entry.case.label).expect("unknown labels were refused"),
            site: sites.binary_search(&&entry.case.site).ok(),
        };
        izip!(entries, groups).map(subject).collect()
    }

    /// The classes that these labels let a model tell apart.
    fn classes(&self, labels: &BTreeSet<Node>) -> Result<Classes, Problems> {
        let classes = Classes::new(self.tree.clone(), self.tree.leaves_taught_by(labels));
        if classes.leaves.len() < 2 {
            let names = classes.names().join(", ");
            return Err(vec![format!("has fewer than two classes to tell apart ({names}). Add cases")]);
        }
        if let Some(tumour) = self.recipe.patterns.as_ref().and_then(|patterns| self.tree.find(&patterns.follows))
            && classes.leaves.contains(&tumour)
        {
            let name = self.tree.name(tumour);
            return Err(vec![format!(
                "has {name}, but none of its growth patterns. Name the annotations after the patterns"
            )]);
        }
        Ok(classes)
    }

    /// A label that lies beneath its class, since no sibling of it occurs, becomes that class. Gives a note for each.
    fn lift_lone_subtypes(&self, subjects: &mut [Subject], labels: &BTreeSet<Node>, classes: &Classes) -> Vec<String> {
        let mut notes = Vec::new();
        for &label in labels {
            if let Some(class) = classes.leaf_of(label).map(|class| classes.leaves[class])
                && class != label
            {
                let name = self.tree.name(label);
                let class_name = self.tree.name(class);
                notes.push(format!(
                    "{name} is learnt as {class_name}, since no other kind of {class_name} is labelled."
                ));
                subjects.iter_mut().filter(|subject| subject.label == label).for_each(|subject| subject.label = class);
            }
        }
        notes
    }

    fn class_caution(&self, classes: &Classes) -> Option<String> {
        let lacking = self.tree.tips().filter(|&tip| !classes.covers(tip)).map(|tip| self.tree.name(tip)).join(", ");
        let known = classes.names().join(", ");
        (!lacking.is_empty()).then(|| {
            format!("The model chooses among {known} only. It had no training case of {lacking}, and cannot give that answer.")
        })
    }
}

/// A class that annotations have is checked later, once its tiles are known.
fn check_every_class_trains(folds: &[Fold], splitter: &Splitter, classes: &Classes) -> Result<(), Problems> {
    let annotated = splitter.annotated(&splitter.all());
    let labelled = splitter.labels(&splitter.all());
    let needed = classes.leaves.iter().filter(|class| labelled.contains(class) && annotated & label_bit(**class) == 0);
    let trained = folds.iter().flat_map(|fold| &fold.splits).map(|split| splitter.labels(&split.train)).collect_vec();
    let lacking = needed.filter(|class| trained.iter().any(|labels| !labels.contains(class)));
    let lacking = lacking.map(|&class| classes.tree.name(class)).join(", ");
    if lacking.is_empty() {
        Ok(())
    } else {
        Err(vec![format!("the split leaves no training patient with {lacking}. Move some to training")])
    }
}
