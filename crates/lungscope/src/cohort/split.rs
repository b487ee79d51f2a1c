//! Who trains, who calibrates and who is held out. All of a patient's cases stay together throughout.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::base::seeds::Seed;
use crate::base::table::key;
use crate::recipe::tree::Node;

/// A side of a single split.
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
            _ => Err(format!("\"{text}\" is no split. Write train, validation or test")),
        }
    }
}

/// Where a case is, as `splits.csv` states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum SplitAssignment {
    Fold(usize),
    Partition(Partition),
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
    /// Cases of one group are never parted: a patient's, and copies of one file.
    pub group: usize,
    pub label: Node,
    pub site: Option<usize>,
    /// A bit for each label that its outlines have, folded into the bits that there are.
    pub outlined: u64,
}

/// The cases of one learner. It never learns from its validation cases; they calibrate it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TrainValSplit {
    pub train: Vec<usize>,
    pub validation: Vec<usize>,
}

/// One training, and the cases that it is then tested on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fold {
    pub splits: Vec<TrainValSplit>,
    pub held_out: Vec<usize>,
    /// The round of an earlier model that it starts from, if there is one.
    pub start: usize,
}

impl Fold {
    /// The cases that any of its learners trains or validates on.
    pub fn taught(&self) -> Vec<usize> {
        self.splits.iter().flat_map(TrainValSplit::cases).sorted().dedup().collect()
    }
}

impl TrainValSplit {
    pub fn cases(&self) -> impl Iterator<Item = usize> {
        self.train.iter().chain(&self.validation).copied()
    }
}

/// Deals splits of one cohort. Cases are places in `subjects`.
pub(crate) struct Splitter<'a> {
    pub subjects: &'a [Subject],
    pub learners: usize,
    pub validation_parts: usize,
    pub bagging: bool,
    pub seed: Seed,
}

impl Splitter<'_> {
    /// Stratified folds by patient.
    pub fn folds(&self, folds: usize) -> Vec<SplitAssignment> {
        let parts = self.deal(&self.all(), |subject| subject.group, &vec![1.0; folds], self.seed.and("folds"));
        parts.into_iter().map(SplitAssignment::Fold).collect()
    }

    /// One stratified test set of patients.
    pub fn hold_out(&self, share: f64) -> Vec<SplitAssignment> {
        let parts = self.deal(&self.all(), |subject| subject.group, &[1.0 - share, share], self.seed.and("test"));
        parts.into_iter().map(|part| SplitAssignment::Partition([Partition::Train, Partition::Test][part])).collect()
    }

    /// A round for each fold, or one for a single split. Without test cases, the validation cases are held out.
    pub fn rounds(&self, places: &[SplitAssignment]) -> Vec<Fold> {
        let at = |place| places.iter().positions(|&other| other == place).collect_vec();
        let folds =
            places.iter().filter(|place| matches!(place, SplitAssignment::Fold(_))).sorted().dedup().collect_vec();
        if !folds.is_empty() {
            return folds.into_iter().map(|&fold| self.round_without(at(fold))).collect();
        }
        let [train, validation, test] =
            [Partition::Train, Partition::Validation, Partition::Test].map(|side| at(SplitAssignment::Partition(side)));
        vec![match (validation.is_empty(), test.is_empty()) {
            (false, false) if !self.bagging => {
                Fold { splits: vec![TrainValSplit { train, validation }; self.learners], held_out: test, start: 0 }
            }
            (_, false) => self.round_without(test),
            (_, true) => self.round_without(validation),
        }]
    }

    /// Rounds that test the same cases as `usual` does, each without anything from the case's site.
    /// A site stays in training if a class would go with it, and a single test set stays out of all training.
    pub fn site_rounds(&self, folds: usize, usual: &[Fold]) -> Vec<Fold> {
        let kept_in: HashSet<_> = self.confounded().into_iter().map(|(_, site)| site).collect();
        let is_movable = |subject: &Subject| subject.site.is_some_and(|site| !kept_in.contains(&site));
        let movable = self.subjects.iter().positions(is_movable).collect_vec();
        let site = |subject: &Subject| subject.site.unwrap_or_default();
        let parts = self.deal(&movable, site, &vec![1.0; folds], self.seed.and("sites"));
        let tested: HashSet<_> = usual.iter().flat_map(|round| &round.held_out).collect();
        let test_set = if let [only] = usual { &only.held_out[..] } else { &[] };
        let round = |fold| {
            let away = parts.iter().positions(|&part| part == fold).map(|at| movable[at]).collect_vec();
            let held_out = away.iter().copied().filter(|case| tested.contains(case)).collect();
            Fold { held_out, ..self.round_without([&away[..], test_set].concat()) }
        };
        let is_whole = |round: &Fold| {
            let train = &round.splits[0].train;
            let all = &self.all();
            self.labels(train) == self.labels(all) && self.outlined(train) == self.outlined(all)
        };
        (0..folds).map(round).filter(|round| !round.held_out.is_empty() && is_whole(round)).collect()
    }

    /// Each label that comes from one site only, with that site.
    pub fn confounded(&self) -> Vec<(Node, usize)> {
        let sites = self.subjects.iter().map(|subject| (subject.label, subject.site)).unique().into_group_map();
        let only_site = |(label, sites): (Node, Vec<_>)| Some((label, sites.into_iter().exactly_one().ok()??));
        sites.into_iter().filter_map(only_site).sorted().collect()
    }

    /// Trains on every patient who has no held-out case.
    pub fn round_without(&self, held_out: Vec<usize>) -> Fold {
        let away: HashSet<_> = held_out.iter().map(|&case| self.subjects[case].group).collect();
        let cases = self.subjects.iter().positions(|subject| !away.contains(&subject.group)).collect_vec();
        if self.bagging {
            return Fold {
                splits: (0..self.learners).map(|learner| self.bag(&cases, learner)).collect(),
                held_out,
                start: 0,
            };
        }
        let parts =
            self.deal(&cases, |subject| subject.group, &vec![1.0; self.validation_parts], self.seed.and("validation"));
        let splits = (0..self.learners).map(|learner| {
            let side = |validates| cases.iter().zip(&parts).filter(move |(_, part)| (**part == learner) == validates);
            let taught = self.labels(&side(false).map(|(case, _)| *case).collect_vec());
            // A class's last patients are worth more in training than in calibration.
            let needed = side(true).map(|(case, _)| self.subjects[*case]).filter(|case| !taught.contains(&case.label));
            let needed: HashSet<_> = needed.map(|subject| subject.group).collect();
            let validation: HashSet<_> = side(true).map(|(case, _)| *case).collect();
            let validates = |case: &usize| validation.contains(case) && !needed.contains(&self.subjects[*case].group);
            let (validation, train) = cases.iter().copied().partition(validates);
            TrainValSplit { train, validation }
        });
        Fold { splits: splits.collect(), held_out, start: 0 }
    }

    /// Draws each class's patients with replacement. Those left out validate. A case drawn twice stands twice in a row.
    fn bag(&self, cases: &[usize], learner: usize) -> TrainValSplit {
        let patients =
            cases.iter().copied().into_group_map_by(|&case| self.subjects[case].group).into_values().sorted();
        let classes = patients.into_group_map_by(|cases| self.labels(cases)).into_iter().sorted().collect_vec();
        let draw = |attempt| {
            let mut random = self.seed.and(format!("bag {learner} {attempt}")).generator();
            let drawn = classes
                .iter()
                .flat_map(|(_, patients)| patients.iter().map(|_| patients.choose(&mut random)).collect_vec());
            drawn.flatten().flatten().copied().sorted().collect_vec()
        };
        // A draw that loses a class which only outlines have is made again.
        let train =
            (0..100).map(draw).find(|train| self.outlined(train) == self.outlined(cases)).unwrap_or(cases.to_vec());
        TrainValSplit {
            validation: cases.iter().copied().filter(|case| train.binary_search(case).is_err()).collect(),
            train,
        }
    }

    fn all(&self) -> Vec<usize> {
        (0..self.subjects.len()).collect()
    }

    fn outlined(&self, cases: &[usize]) -> u64 {
        cases.iter().fold(0, |all, &case| all | self.subjects[case].outlined)
    }

    pub fn labels(&self, cases: &[usize]) -> BTreeSet<Node> {
        cases.iter().map(|&case| self.subjects[case].label).collect()
    }

    /// Gives each of `cases` a part, so that whole `unit`s stay together and each part has its share of each label.
    ///
    /// Units go in turn, those that hold most of a label first, to the part that is shortest of their labels.
    fn deal(&self, cases: &[usize], unit: impl Fn(&Subject) -> usize, shares: &[f64], seed: Seed) -> Vec<usize> {
        let subjects = cases.iter().map(|&case| self.subjects[case]).collect_vec();
        let totals = subjects.iter().unique_by(|subject| (subject.group, subject.label)).counts_by(|case| case.label);
        let members = (0..cases.len()).into_group_map_by(|&at| unit(&subjects[at]));
        let mut units = members.into_iter().sorted().map(|(_, members)| members).collect_vec();
        units.shuffle(&mut seed.generator());
        let holdings = |members: &[usize]| {
            let patients = members.iter().map(|&at| (subjects[at].group, subjects[at].label)).unique();
            let counts = patients.counts_by(|(_, label)| label).into_iter().sorted();
            counts.map(|(label, count)| (label, count as f64 / totals[&label] as f64)).collect_vec()
        };
        let mut units = units.into_iter().map(|members| (holdings(&members), members)).collect_vec();
        let largest = |holdings: &[(Node, f64)]| holdings.iter().map(|(_, share)| *share).fold(0.0, f64::max);
        units.sort_by(|(a, _), (b, _)| largest(b).total_cmp(&largest(a)));

        let label_count = totals.keys().max().map_or(0, |last| last + 1);
        let mut loads = vec![vec![0.0; label_count]; shares.len()];
        let mut sizes = vec![0; shares.len()];
        let mut parts = vec![0; cases.len()];
        for (holdings, members) in units {
            let cost = |part: usize| {
                let crowding = holdings.iter().map(|&(label, held)| held * (loads[part][label] + held / 2.0));
                (crowding.sum::<f64>() / shares[part], sizes[part] as f64 / shares[part])
            };
            let part =
                (0..shares.len()).map(cost).position_min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
            let part = part.expect("there is at least one part");
            holdings.iter().for_each(|&(label, held)| loads[part][label] += held);
            sizes[part] += members.len();
            members.iter().for_each(|&at| parts[at] = part);
        }
        parts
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
            subjects.extend(vec![Subject { group, label, site, outlined: 0 }; random.random_range(1..4)]);
            if random.random_bool(0.3) {
                subjects.push(Subject { group, label: 4, site, outlined: 0 });
            }
        }
        subjects
    }

    fn assert_sound(splitter: &Splitter, round: &Fold) {
        let groups = |cases: &[usize]| cases.iter().map(|&case| splitter.subjects[case].group).collect::<HashSet<_>>();
        for TrainValSplit { train, validation } in &round.splits {
            for (a, b) in [train, validation, &round.held_out].into_iter().tuple_combinations() {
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
                learners: 3,
                validation_parts: 5,
                bagging: seed % 2 == 0,
                seed: Seed(seed),
            };
            let rounds = splitter.rounds(&splitter.folds(5));
            assert_eq!(rounds, splitter.rounds(&splitter.folds(5)));
            assert_eq!(rounds.iter().flat_map(|round| round.held_out.clone()).sorted().collect_vec(), splitter.all());
            for round in rounds.iter().chain(&splitter.rounds(&splitter.hold_out(0.2))) {
                assert_sound(&splitter, round);
                assert!(splitter.labels(&round.held_out).contains(&3));
            }
        }
    }

    #[test]
    fn site_folds_hold_out_whole_sites_and_keep_a_confounded_one_in_training() {
        for seed in 0..40 {
            let subjects = cohort(seed);
            let splitter =
                Splitter { subjects: &subjects, learners: 1, validation_parts: 5, bagging: false, seed: Seed(seed) };
            assert_eq!(splitter.confounded(), [(3, 0)]);
            let rounds = splitter.site_rounds(5, &splitter.rounds(&splitter.folds(5)));
            assert!(rounds.len() >= 4);
            let single = splitter.rounds(&splitter.hold_out(0.2));
            let of_single = splitter.site_rounds(5, &single);
            for round in &of_single {
                let is_test = |case| single[0].held_out.contains(case);
                assert!(round.held_out.iter().all(is_test) && !round.splits[0].train.iter().any(is_test));
            }
            for round in rounds.iter().chain(&of_single) {
                assert_sound(&splitter, round);
                let sites = |cases: &[usize]| cases.iter().map(|&case| subjects[case].site).collect::<HashSet<_>>();
                let TrainValSplit { train, validation } = &round.splits[0];
                assert!(sites(&round.held_out).is_disjoint(&sites(&[&train[..], validation].concat())));
            }
        }
    }
}
