//! Decides a training's classes and split, or lists why the cohort allows none.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use itertools::Itertools;

use super::SPLITS_FILE;
use super::heritage::Heritage;
use super::intake::Admitted;
use crate::base::error::{Error, Result, some_of};
use crate::base::seeds::Seed;
use crate::base::table::{PATIENT, Spellings, Table};
use crate::base::text::counted;
use crate::cohort::split::{Fold, Partition, SplitAssignment, Splitter, Subject, TrainValSplit};
use crate::cohort::{Case, checks, patient_key, same_file_keys};
use crate::model::Model;
use crate::recipe::tree::{Classes, LabelTree, Node};
use crate::recipe::{ClassChanges, Recipe, Split};

const FOLD: Spellings = &["fold"];
const SPLIT_ROW_LIMIT: usize = 1_000_000;
/// Folds by site, where the recipe holds out a single set of patients.
const SITE_FOLDS: usize = 5;

pub(super) struct Plan {
    pub classes: Classes,
    pub subjects: Vec<Subject>,
    pub places: Vec<SplitAssignment>,
    pub rounds: Vec<Fold>,
    pub site_rounds: Vec<Fold>,
    /// All cases that the final model may learn from.
    pub whole: TrainValSplit,
    pub description: String,
    /// Whether the model to start from has seen some of these patients.
    pub is_inherited: bool,
    /// What the user should know about the plan.
    pub notes: Vec<String>,
    /// Names the recipe's classes that the model lacks.
    pub class_caution: Option<String>,
}

pub(super) struct Planner<'a> {
    /// The model to start from.
    pub earlier: Option<&'a Model>,
    bagging: bool,
    /// The class whose growth patterns are to be learnt.
    patterns_of: Option<Node>,
    pub tree: LabelTree,
    changes: ClassChanges,
    split: Split,
    learners: usize,
    seed: Seed,
    /// Each patient's place in an earlier run.
    reused: Option<HashMap<String, SplitAssignment>>,
}

impl<'a> Planner<'a> {
    pub fn new(recipe: &Recipe, earlier_run: Option<&Path>, earlier: Option<&'a Model>) -> Result<Self> {
        let tree = recipe.tree()?;
        Ok(Self {
            earlier,
            bagging: recipe.train.bagging,
            patterns_of: recipe.patterns.as_ref().and_then(|patterns| tree.find(&patterns.follows)),
            tree,
            changes: recipe.classes.clone(),
            split: recipe.split.clone(),
            learners: recipe.train.learners,
            seed: Seed(recipe.train.seed),
            reused: earlier_run.map(read_splits).transpose()?,
        })
    }

    /// Every case must have a label of the tree.
    pub fn plan(&self, admitted: &[&Admitted]) -> Result<Plan, Vec<String>> {
        let cases = &admitted.iter().map(|own| &own.case).collect_vec()[..];
        let groups = link(cases, &admitted.iter().map(|own| own.fingerprint.clone()).collect_vec());
        let sites = cases.iter().map(|case| &case.site).filter(|site| !site.is_empty()).sorted().dedup().collect_vec();
        let subjects = admitted.iter().zip(&groups).map(|(Admitted { case, labels, .. }, &group)| Subject {
            group,
            outlined: labels.annotated().fold(0, |all, label| all | bit(label)),
            label: self.tree.find(&case.label).expect("unknown labels were refused"),
            site: sites.binary_search(&&case.site).ok(),
        });
        let mut subjects = subjects.collect_vec();
        let outlined = admitted.iter().flat_map(|own| own.labels.annotated());
        let labels: BTreeSet<_> = subjects.iter().map(|subject| subject.label).chain(outlined).collect();
        let classes = Classes::new(self.tree.clone(), self.tree.leaves_taught_by(&labels));
        if classes.leaves.len() < 2 {
            return Err(vec![format!(
                "has fewer than two classes to tell apart ({}). Add cases",
                classes.names().join(", ")
            )]);
        }
        if let Some(whole) = self.patterns_of.filter(|whole| classes.leaves.contains(whole)) {
            let name = self.tree.name(whole);
            return Err(vec![format!(
                "has {name}, but none of its growth patterns. Name the outlines after the patterns"
            )]);
        }
        let mut notes = Vec::new();
        for &label in &labels {
            if let Some(class) =
                classes.leaf_of(label).map(|class| classes.leaves[class]).filter(|&class| class != label)
            {
                let name = self.tree.name(label);
                let class_name = self.tree.name(class);
                notes.push(format!(
                    "{name} is learnt as {class_name}, since no other kind of {class_name} is labelled."
                ));
                subjects.iter_mut().filter(|subject| subject.label == label).for_each(|subject| subject.label = class);
            }
        }
        let merged =
            cases.iter().zip(&groups).filter(|(case, group)| case.patient_name() != cases[**group].patient_name());
        let merged =
            merged.map(|(case, &group)| format!("{} with {}", case.patient_name(), cases[group].patient_name()));
        let merged = some_of(merged.unique());
        if !merged.is_empty() {
            notes.push(format!(
                "These patients share a file, or an id but for letter case, and stay together: {merged}."
            ));
        }

        let added =
            self.reused.iter().flat_map(|reused| cases.iter().filter(|case| !reused.contains_key(&case.patient_key())));
        let added = some_of(added.map(|case| case.patient_name()).unique());
        notes.extend(
            (!added.is_empty())
                .then(|| format!("These patients were not in the split that is reused, and have joined it: {added}.")),
        );
        let splitter = Splitter {
            subjects: &subjects,
            learners: self.learners,
            validation_parts: self.split.validation_parts(),
            bagging: self.bagging,
            seed: self.seed,
        };
        let heritage = self.earlier.map(|model| Heritage::of(model, admitted, &groups));
        let (places, description) = self.places(cases, &groups, &splitter, &classes, heritage.as_ref())?;
        let mut rounds = splitter.rounds(&places);
        heritage.as_ref().map_or(Ok(()), |heritage| heritage.assign_starts(&mut rounds, admitted))?;
        let taught = rounds.iter().flat_map(|round| &round.splits).map(|split| splitter.labels(&split.train));
        // A class that outlines have is checked once its tiles are known.
        let outlined = subjects.iter().fold(0, |all, subject| all | subject.outlined);
        let of_cases = &splitter.labels(&(0..cases.len()).collect_vec());
        let untaught = taught.flat_map(|taught| {
            classes.leaves.iter().filter(move |class| {
                of_cases.contains(class) && outlined & bit(**class) == 0 && !taught.contains(class)
            })
        });
        let untaught = untaught.unique().map(|&class| self.tree.name(class)).join(", ");
        if !untaught.is_empty() {
            return Err(vec![format!("the split leaves no training patient with {untaught}. Move some to training")]);
        }
        let whole = match &rounds[..] {
            [only] => only.splits[0].clone(),
            _ => splitter.round_without(Vec::new()).splits.remove(0),
        };
        let mut site_rounds =
            splitter.site_rounds(if self.split.folds > 1 { self.split.folds } else { SITE_FOLDS }, &rounds);
        // The earlier model may have seen every site.
        let is_inherited = heritage.as_ref().is_some_and(Heritage::overlaps);
        site_rounds.retain(|_| !is_inherited);
        let class_caution = self.class_caution(&classes);
        notes.extend(class_caution.clone());
        Ok(Plan {
            classes,
            places,
            rounds,
            site_rounds,
            whole,
            description,
            is_inherited,
            notes,
            class_caution,
            subjects,
        })
    }

    fn places(
        &self,
        cases: &[&Case],
        groups: &[usize],
        splitter: &Splitter,
        classes: &Classes,
        heritage: Option<&Heritage>,
    ) -> Result<(Vec<SplitAssignment>, String), Vec<String>> {
        let given = |places: Vec<SplitAssignment>, source: &str| match checks::of_split(cases, groups, &places) {
            problems if problems.is_empty() => Ok((places, format!("by patient, from {source}"))),
            problems => Err(problems),
        };
        if let Some(reused) = &self.reused {
            if 2 * cases.iter().filter(|case| !reused.contains_key(&case.patient_key())).count() > cases.len() {
                return Err(vec![
                    "the split to reuse lacks most of these patients. Check the run, or leave out --splits".into(),
                ]);
            }
            // A patient that it lacks, such as one whose slide failed then, joins a fold or the training side.
            let folds = reused
                .values()
                .filter(|place| matches!(place, SplitAssignment::Fold(_)))
                .sorted()
                .dedup()
                .collect_vec();
            let joined = |group: usize| {
                folds
                    .get(group % folds.len().max(1))
                    .map_or(SplitAssignment::Partition(Partition::Train), |fold| **fold)
            };
            let places = cases
                .iter()
                .zip(groups)
                .map(|(case, &group)| reused.get(&case.patient_key()).copied().unwrap_or(joined(group)));
            return given(places.collect(), "an earlier run");
        }
        if cases.iter().any(|case| case.partition.is_some()) {
            // A case without a side has been refused already; any side lets the other checks run.
            return given(
                cases
                    .iter()
                    .map(|case| SplitAssignment::Partition(case.partition.unwrap_or(Partition::Train)))
                    .collect(),
                "the sheet",
            );
        }
        if let Some(heritage) = heritage.filter(|heritage| heritage.overlaps()) {
            return Ok((
                heritage.places(splitter, &self.split),
                "by patient, from the model that it starts from".into(),
            ));
        }
        let Split { folds, test, .. } = self.split;
        let few = classes.leaves.iter().filter_map(|&class| {
            let holders =
                splitter.subjects.iter().filter(|subject| subject.label == class || subject.outlined & bit(class) != 0);
            let patients = Some(holders.map(|subject| subject.group).unique().count())
                .filter(|&patients| patients < folds.max(2))?;
            let name = self.tree.name(class);
            let mut remedies = vec!["Add patients".to_owned()];
            remedies.extend((patients > 1).then(|| format!("give --set split.folds={patients}")));
            if classes.leaves.len() > 2 {
                remedies.push(format!("give {}", self.changes.setting_to_drop(&[name.into()])));
            }
            let patients = counted(patients, "patient");
            let remedy = remedies.join(", or ");
            Some(format!("{name} has {patients}, fewer than the {} folds. {remedy}", folds.max(2)))
        });
        let few = few.collect_vec();
        match folds {
            _ if !few.is_empty() => Err(few),
            1 => {
                let places = splitter.hold_out(test);
                if places.iter().all_equal() {
                    return Err(vec!["has too few patients for a test set. Add patients, or raise split.test".into()]);
                }
                Ok((places, format!("{:.0}% of patients held out", 100.0 * test)))
            }
            _ => Ok((splitter.folds(folds), format!("{folds} folds by patient"))),
        }
    }

    fn class_caution(&self, classes: &Classes) -> Option<String> {
        let lacking = self.tree.tips().filter(|&tip| !classes.covers(tip)).map(|tip| self.tree.name(tip)).join(", ");
        let known = classes.names().join(", ");
        (!lacking.is_empty()).then(|| {
            format!("The model chooses among {known} only. It had no training case of {lacking}, and cannot give that answer.")
        })
    }
}

/// A label's bit in [`Subject::outlined`].
fn bit(label: Node) -> u64 {
    1 << (label % 64)
}

/// Numbers each case by the first case that shares its patient or its file, directly or through others.
fn link(cases: &[&Case], fingerprints: &[String]) -> Vec<usize> {
    fn first(links: &[usize], case: usize) -> usize {
        std::iter::successors(Some(case), |&case| (links[case] != case).then_some(links[case])).last().unwrap_or(case)
    }
    let mut links = (0..cases.len()).collect_vec();
    for keys in [&cases.iter().map(|case| case.patient_key()).collect_vec()[..], &same_file_keys(cases, fingerprints)] {
        let mut seen = HashMap::new();
        for (case, key) in keys.iter().enumerate() {
            let own = first(&links, case);
            let other = first(&links, *seen.entry(key).or_insert(case));
            links[own.max(other)] = own.min(other);
        }
    }
    (0..cases.len()).map(|case| first(&links, case)).collect()
}

pub(crate) fn read_splits(run: &Path) -> Result<HashMap<String, SplitAssignment>> {
    let path = if run.is_dir() { run.join(SPLITS_FILE) } else { run.into() };
    let table = Table::read(&path, &[PATIENT, FOLD], SPLIT_ROW_LIMIT)?;
    let patient = table.required_column(PATIENT)?;
    let fold = table.required_column(FOLD)?;
    let mut places = HashMap::new();
    let mut problems = Vec::new();
    for row in &table.rows {
        match row.text(fold).parse() {
            Ok(place) if *places.entry(patient_key(row.text(patient))).or_insert(place) == place => {}
            Ok(_) => problems.push(table.problem(row, fold, "this patient is in another fold too. Keep one")),
            Err(cause) => problems.push(table.problem(row, fold, cause)),
        }
    }
    Error::check_table(&path, problems).map(|()| places)
}
