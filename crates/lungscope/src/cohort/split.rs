//! Who trains, who calibrates and who is held out. All of a patient's cases stay together throughout.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::str::FromStr;

use itertools::{Itertools, izip};
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use super::stratify::stratify;
use crate::base::seeds::Seed;
use crate::base::table::key;
use crate::recipe::Split;
use crate::recipe::checks::KeyRange;
use crate::recipe::tree::Node;

/// A part of a single split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Partition {
    Train,
    Validation,
    Test,
}

impl FromStr for Partition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match key(text).as_str() {
            "train" | "training" => Ok(Self::Train),
            "validation" | "val" | "valid" | "dev" => Ok(Self::Validation),
            "test" | "testing" | "holdout" => Ok(Self::Test),
            _ => Err(format!("\"{text}\" is not a split. Write train, validation or test")),
        }
    }
}

/// Where a case is, as `splits.csv` states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum SplitAssignment {
    Fold(usize),
    Partition(Partition),
}

impl SplitAssignment {
    /// The folds among `assignments`, in order.
    pub fn distinct_folds<'a>(assignments: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        assignments
            .into_iter()
            .copied()
            .filter(|assignment| matches!(assignment, Self::Fold(_)))
            .sorted()
            .dedup()
            .collect()
    }
}

impl FromStr for SplitAssignment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self::Fold).or_else(|_| text.parse().map(Self::Partition))
    }
}

impl fmt::Display for SplitAssignment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fold(fold) => write!(out, "{fold}"),
            Self::Partition(Partition::Train) => out.write_str("train"),
            Self::Partition(Partition::Validation) => out.write_str("validation"),
            Self::Partition(Partition::Test) => out.write_str("test"),
        }
    }
}

/// All that a split needs to know about a case.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Subject {
    /// The index of the first case of its group. A group always stays together: a patient's cases, and copies of one file.
    pub group: usize,
    pub label: Node,
    pub site: Option<usize>,
    /// The [`label_bit`] of each label that its annotations have.
    pub annotated: u64,
}

/// Labels beyond the 64th share a bit with an earlier one.
pub(crate) fn label_bit(label: Node) -> u64 {
    1 << (label % 64)
}

/// The cases of one ensemble member. It never learns from its validation cases; they calibrate it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TrainValSplit {
    pub train: Vec<usize>,
    pub validation: Vec<usize>,
}

impl TrainValSplit {
    pub fn cases(&self) -> impl Iterator<Item = usize> {
        self.train.iter().chain(&self.validation).copied()
    }
}

/// One training, and the cases that it is then tested on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fold {
    /// For each ensemble member.
    pub splits: Vec<TrainValSplit>,
    pub held_out: Vec<usize>,
    /// The fold that it starts from in the model given as `--init`, if there is one.
    pub init_fold: usize,
}

impl Fold {
    /// The cases that any of its members trains or validates on.
    pub fn training_cases(&self) -> Vec<usize> {
        self.splits.iter().flat_map(TrainValSplit::cases).sorted().dedup().collect()
    }

    /// Each member's index with each of its validation cases.
    pub fn validation_cases(&self) -> impl Iterator<Item = (usize, usize)> {
        let splits = self.splits.iter().enumerate();
        splits.flat_map(|(member, split)| split.validation.iter().map(move |&case| (member, case)))
    }
}

/// How many ensemble members each fold trains, and on which patients. Its serde names are recipe keys.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct EnsembleSize {
    #[serde(rename = "train.learners")]
    pub members: usize,
    /// Whether each member draws its patients with replacement, in place of leaving out one part of them.
    #[serde(rename = "train.bagging")]
    pub bagging: bool,
}

impl Default for EnsembleSize {
    fn default() -> Self {
        Self { members: 5, bagging: false }
    }
}

impl EnsembleSize {
    pub const ONE: Self = Self { members: 1, bagging: false };

    /// Without bagging, each member needs a part of the patients to validate on.
    pub fn range(&self, split: &Split) -> KeyRange {
        let most = if self.bagging { 100 } else { split.validation_parts() };
        ("train.learners", self.members as f64, 1.0, most as f64)
    }

    pub fn why_unused(&self, key: &str) -> Option<&'static str> {
        let reason = "with train.bagging, each ensemble member is validated on its out-of-bag patients";
        (key == "split.validation" && self.bagging).then_some(reason)
    }
}

/// Splits one cohort. Cases are indices into `subjects`.
pub(crate) struct Splitter<'a> {
    pub subjects: &'a [Subject],
    pub ensemble: EnsembleSize,
    pub validation_parts: usize,
    pub seed: Seed,
}

impl Splitter<'_> {
    /// Stratified folds by patient.
    pub fn assign_folds(&self, folds: usize) -> Vec<SplitAssignment> {
        let parts = self.stratify(&self.all(), |subject| subject.group, &vec![1.0; folds], "folds");
        parts.into_iter().map(SplitAssignment::Fold).collect()
    }

    /// One stratified test set of patients.
    pub fn hold_out(&self, share: f64) -> Vec<SplitAssignment> {
        let parts = self.stratify(&self.all(), |subject| subject.group, &[1.0 - share, share], "test");
        parts.into_iter().map(|part| SplitAssignment::Partition([Partition::Train, Partition::Test][part])).collect()
    }

    /// The folds that `assignments` describe. A single split is one fold, which holds out its test cases, or its
    /// validation cases if it has none.
    pub fn folds(&self, assignments: &[SplitAssignment]) -> Vec<Fold> {
        let cases_in = |assignment| assignments.iter().positions(|&other| other == assignment).collect_vec();
        let folds = SplitAssignment::distinct_folds(assignments);
        if !folds.is_empty() {
            return folds.into_iter().map(|fold| self.fold_without(cases_in(fold))).collect();
        }
        let train = cases_in(SplitAssignment::Partition(Partition::Train));
        let validation = cases_in(SplitAssignment::Partition(Partition::Validation));
        let test = cases_in(SplitAssignment::Partition(Partition::Test));
        let fold = if test.is_empty() {
            self.fold_without(validation)
        } else if validation.is_empty() || self.ensemble.bagging {
            self.fold_without(test)
        } else {
            Fold {
                splits: vec![TrainValSplit { train, validation }; self.ensemble.members],
                held_out: test,
                init_fold: 0,
            }
        };
        vec![fold]
    }

    /// Folds that test the same cases as `by_patient` does, each without anything from the case's site.
    /// A site stays in training if a class would go with it, and a single test set stays out of all training.
    pub fn site_folds(&self, folds: usize, by_patient: &[Fold]) -> Vec<Fold> {
        let always_trained: HashSet<_> = self.confounded().into_iter().map(|(_, site)| site).collect();
        let is_movable = |subject: &Subject| subject.site.is_some_and(|site| !always_trained.contains(&site));
        let movable = self.subjects.iter().positions(is_movable).collect_vec();
        let parts = self.stratify(&movable, |subject| subject.site.unwrap_or_default(), &vec![1.0; folds], "sites");
        let tested: HashSet<_> = by_patient.iter().flat_map(|fold| &fold.held_out).collect();
        let test_set = if let [only] = by_patient { &only.held_out[..] } else { &[] };
        let fold = |number| {
            let of_sites = parts.iter().positions(|&part| part == number).map(|index| movable[index]).collect_vec();
            let held_out = of_sites.iter().copied().filter(|case| tested.contains(case)).collect();
            Fold { held_out, ..self.fold_without([&of_sites[..], test_set].concat()) }
        };
        let all = &self.all();
        let has_every_class = |fold: &Fold| {
            let train = &fold.splits[0].train;
            self.labels(train) == self.labels(all) && self.annotated(train) == self.annotated(all)
        };
        (0..folds).map(fold).filter(|fold| !fold.held_out.is_empty() && has_every_class(fold)).collect()
    }

    /// Each label that comes from one site only, with that site.
    pub fn confounded(&self) -> Vec<(Node, usize)> {
        let sites = self.subjects.iter().map(|subject| (subject.label, subject.site)).unique().into_group_map();
        let only_site = |(label, sites): (Node, Vec<_>)| Some((label, sites.into_iter().exactly_one().ok()??));
        sites.into_iter().filter_map(only_site).sorted().collect()
    }

    /// Trains on every patient who has no held-out case.
    pub fn fold_without(&self, held_out: Vec<usize>) -> Fold {
        let excluded: HashSet<_> = held_out.iter().map(|&case| self.subjects[case].group).collect();
        let cases = self.subjects.iter().positions(|subject| !excluded.contains(&subject.group)).collect_vec();
        let members = 0..self.ensemble.members;
        let splits = if self.ensemble.bagging {
            members.map(|member| self.bootstrap(&cases, member)).collect()
        } else {
            let parts = self.stratify(&cases, |subject| subject.group, &vec![1.0; self.validation_parts], "validation");
            members.map(|member| self.validate_on_part(&cases, &parts, member)).collect()
        };
        Fold { splits, held_out, init_fold: 0 }
    }

    /// `parts` has the part of each of `cases`. A class's last patients are worth more in training than in
    /// calibration, so they train whichever part they are in.
    fn validate_on_part(&self, cases: &[usize], parts: &[usize], part: usize) -> TrainValSplit {
        let other_parts = izip!(cases, parts).filter(|(_, other)| **other != part).map(|(case, _)| *case);
        let trained_labels = self.labels(&other_parts.collect_vec());
        let last_of_class =
            cases.iter().map(|&case| self.subjects[case]).filter(|case| !trained_labels.contains(&case.label));
        let must_train: HashSet<_> = last_of_class.map(|subject| subject.group).collect();
        let mut split = TrainValSplit { train: Vec::new(), validation: Vec::new() };
        for (&case, &case_part) in izip!(cases, parts) {
            if case_part == part && !must_train.contains(&self.subjects[case].group) {
                split.validation.push(case);
            } else {
                split.train.push(case);
            }
        }
        split
    }

    /// Draws each class's patients with replacement. Those left out validate. A case drawn twice stands twice in a row.
    fn bootstrap(&self, cases: &[usize], member: usize) -> TrainValSplit {
        let patients =
            cases.iter().copied().into_group_map_by(|&case| self.subjects[case].group).into_values().sorted();
        let classes = patients.into_group_map_by(|cases| self.labels(cases)).into_iter().sorted().collect_vec();
        let draw = |attempt| {
            let mut random = self.seed.and(format!("bag {member} {attempt}")).generator();
            let drawn = classes
                .iter()
                .flat_map(|(_, patients)| patients.iter().map(|_| patients.choose(&mut random)).collect_vec());
            drawn.flatten().flatten().copied().sorted().collect_vec()
        };
        // A draw that loses a class which only annotations have is made again.
        let train =
            (0..100).map(draw).find(|train| self.annotated(train) == self.annotated(cases)).unwrap_or(cases.to_vec());
        TrainValSplit {
            validation: cases.iter().copied().filter(|case| train.binary_search(case).is_err()).collect(),
            train,
        }
    }

    pub fn all(&self) -> Vec<usize> {
        (0..self.subjects.len()).collect()
    }

    /// The [`label_bit`] of each label that the cases' annotations have.
    pub fn annotated(&self, cases: &[usize]) -> u64 {
        cases.iter().fold(0, |all, &case| all | self.subjects[case].annotated)
    }

    pub fn labels(&self, cases: &[usize]) -> BTreeSet<Node> {
        cases.iter().map(|&case| self.subjects[case].label).collect()
    }

    /// Each `purpose` has random numbers of its own.
    fn stratify(&self, cases: &[usize], unit: impl Fn(&Subject) -> usize, shares: &[f64], purpose: &str) -> Vec<usize> {
        stratify(&cases.iter().map(|&case| self.subjects[case]).collect_vec(), unit, shares, self.seed.and(purpose))
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;

    /// Patients with one to three cases, some with a second label, from sites that each favour one label.
    fn cohort(seed: u64) -> Vec<Subject> {
        let mut random = Seed(seed).generator();
        let mut subjects = Vec::new();
        for group in 0..random.random_range(40..120) {
            let label = if group < 5 { 3 } else { 1 + group % 2 };
            let site = Some(if label == 3 { 0 } else { 2 * random.random_range(0..6) + label });
            subjects.extend(vec![Subject { group, label, site, annotated: 0 }; random.random_range(1..4)]);
            if random.random_bool(0.3) {
                subjects.push(Subject { group, label: 4, site, annotated: 0 });
            }
        }
        subjects
    }

    fn assert_sound(splitter: &Splitter, fold: &Fold) {
        let groups = |cases: &[usize]| cases.iter().map(|&case| splitter.subjects[case].group).collect::<HashSet<_>>();
        for TrainValSplit { train, validation } in &fold.splits {
            for (a, b) in [train, validation, &fold.held_out].into_iter().tuple_combinations() {
                assert!(groups(a).is_disjoint(&groups(b)));
            }
            assert_eq!(splitter.labels(train), splitter.labels(&splitter.all()));
        }
    }

    #[test]
    fn patients_never_cross_and_every_fold_has_its_share_of_a_rare_class() {
        for seed in 0..40 {
            let subjects = cohort(seed);
            let splitter = Splitter {
                subjects: &subjects,
                ensemble: EnsembleSize { members: 3, bagging: seed % 2 == 0 },
                validation_parts: 5,
                seed: Seed(seed),
            };
            let folds = splitter.folds(&splitter.assign_folds(5));
            assert_eq!(folds, splitter.folds(&splitter.assign_folds(5)));
            assert_eq!(folds.iter().flat_map(|fold| fold.held_out.clone()).sorted().collect_vec(), splitter.all());
            for fold in folds.iter().chain(&splitter.folds(&splitter.hold_out(0.2))) {
                assert_sound(&splitter, fold);
                assert!(splitter.labels(&fold.held_out).contains(&3));
            }
        }
    }

    #[test]
    fn site_folds_hold_out_whole_sites_and_keep_a_confounded_one_in_training() {
        for seed in 0..40 {
            let subjects = cohort(seed);
            let splitter =
                Splitter { subjects: &subjects, ensemble: EnsembleSize::ONE, validation_parts: 5, seed: Seed(seed) };
            assert_eq!(splitter.confounded(), [(3, 0)]);
            let folds = splitter.site_folds(5, &splitter.folds(&splitter.assign_folds(5)));
            assert!(folds.len() >= 4);
            let single = splitter.folds(&splitter.hold_out(0.2));
            let of_single = splitter.site_folds(5, &single);
            for fold in &of_single {
                let is_test = |case| single[0].held_out.contains(case);
                assert!(fold.held_out.iter().all(is_test) && !fold.splits[0].train.iter().any(is_test));
            }
            for fold in folds.iter().chain(&of_single) {
                assert_sound(&splitter, fold);
                let sites = |cases: &[usize]| cases.iter().map(|&case| subjects[case].site).collect::<HashSet<_>>();
                let TrainValSplit { train, validation } = &fold.splits[0];
                assert!(sites(&fold.held_out).is_disjoint(&sites(&[&train[..], validation].concat())));
            }
        }
    }
}
