//! Whether a score tells groups apart, by its ranks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use statrs::function::erf::erfc;
use statrs::statistics::Statistics;

use crate::bootstrap::Patients;
use crate::comparison::holm;
use crate::estimate::p_value_over_folds;
use crate::roc::Ranking;
use crate::sites::stratified::{Observation, StratifiedRanking};
use crate::{Balance, Estimate};

/// A score is predictive above this AUC, if its p-value is also below [`PREDICTIVE_P`].
const PREDICTIVE_AUC: f64 = 0.60;
const PREDICTIVE_P: f64 = 0.05;

/// Wilcoxon's rank-sum test, which is Mann and Whitney's. Each value must be a different patient's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankSum {
    /// The chance that a value of the first group is above one of the second. A tie counts half.
    pub auc: f64,
    /// Two-sided, against no difference.
    pub p_value: f64,
}

impl RankSum {
    /// Tests the finite values, or gives `None` if a group has none.
    pub fn of(first: &[f64], second: &[f64]) -> Option<Self> {
        let groups = [first, second].map(sorted_finite);
        let [first, second] = &groups;
        let beaten = |a: &f64| second.partition_point(|b| b < a) + second.partition_point(|b| b <= a);
        let auc = first.iter().map(beaten).sum::<usize>() as f64 / (2 * first.len() * second.len()) as f64;
        auc.is_finite().then(|| Self { auc, p_value: p_value(&groups) })
    }
}

/// Kruskal and Wallis's test, with a rank-sum test of each pair. Each value must be a different patient's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KruskalWallis {
    /// Against no difference between any groups. With two groups it is their rank-sum test's.
    pub p_value: f64,
    /// Each pair of groups that have values.
    pub pairs: Vec<RankedPair>,
}

/// Two groups of a [`KruskalWallis`] test.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankedPair {
    /// The index of the earlier group.
    pub first: usize,
    /// The index of the later one.
    pub second: usize,
    /// Their test.
    #[serde(flatten)]
    pub test: RankSum,
    /// Its p-value with Holm's correction over the pairs.
    pub holm_p_value: f64,
}

impl KruskalWallis {
    /// Tests the finite values, or gives `None` unless two groups have some.
    pub fn of(groups: &[Vec<f64>]) -> Option<Self> {
        let index_pairs =
            (0..groups.len()).flat_map(|first| (first + 1..groups.len()).map(move |second| (first, second)));
        let pair = |(first, second): (usize, usize)| {
            Some(RankedPair { first, second, test: RankSum::of(&groups[first], &groups[second])?, holm_p_value: 1.0 })
        };
        let mut pairs: Vec<_> = index_pairs.filter_map(pair).collect();
        for (pair, corrected) in holm(pairs.iter_mut().map(|pair| (pair.test.p_value, pair))) {
            pair.holm_p_value = corrected;
        }
        (!pairs.is_empty()).then(|| Self { p_value: p_value(groups), pairs })
    }
}

/// How well a score that is higher for positive cases finds them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Discrimination {
    /// Over the cases, with an interval from resampling patients.
    pub auc: Estimate,
    /// The rank-sum test's, on each patient's mean score, as a patient's cases are one piece of evidence.
    pub p_value: f64,
    /// Whether the AUC is above 0.60 and the p-value below 0.05.
    pub predictive: bool,
}

impl Discrimination {
    /// Scores the cases with a finite score, or gives `None` unless they have both outcomes. `patients` holds any
    /// number that is the same for all cases of one patient. `folds` is as [`Outcomes::folds`](crate::Outcomes::folds).
    ///
    /// # Panics
    /// If the lists disagree in length.
    pub fn of(scores: &[f64], positive: &[bool], patients: &[usize], folds: usize, seed: u64) -> Option<Self> {
        assert!(positive.len() == scores.len() && patients.len() == scores.len(), "one entry a case");
        let cases: Vec<_> = (0..scores.len()).filter(|&case| scores[case].is_finite()).collect();
        let (ids, sides): (Vec<_>, Vec<_>) = cases.iter().map(|&at| (patients[at], usize::from(positive[at]))).unzip();
        let patients = Patients::new(&ids, &sides, 2).over_folds(folds);
        let cases =
            Vec::from_iter(cases.iter().zip(&patients.of_case).map(|(&at, &id)| (scores[at], positive[at], id)));

        let mut scores_by_patient = [BTreeMap::new(), BTreeMap::new()];
        for &(score, positive, patient) in &cases {
            scores_by_patient[usize::from(positive)].entry(patient).or_insert_with(Vec::new).push(score);
        }
        let means = scores_by_patient.map(|side| Vec::from_iter(side.values().map(|scores| scores.mean())));
        let ranking = Ranking::new(cases)?;
        let fewer = means[0].len().min(means[1].len()) as f64;
        let auc = patients.resample(seed, |weights| ranking.auc(weights)).estimate_auc(fewer, |&auc| auc);
        let p_value = p_value_over_folds(p_value(&means), folds);
        Self::new(auc, p_value)
    }

    /// As [`Self::of`], but a case is compared only with those that have the same number in `strata`: the AUC is
    /// [stratified](crate::Stratified), and so is the rank-sum test. Gives `None` unless a stratum has both outcomes.
    ///
    /// # Panics
    /// If the lists disagree in length.
    pub fn within(
        strata: &[usize],
        scores: &[f64],
        positive: &[bool],
        patients: &[usize],
        folds: usize,
        seed: u64,
    ) -> Option<Self> {
        assert!([strata.len(), positive.len(), patients.len()] == [scores.len(); 3], "one entry a case");
        let cases: Vec<_> = (0..scores.len()).filter(|&case| scores[case].is_finite()).collect();
        let (ids, sides): (Vec<_>, Vec<_>) = cases.iter().map(|&at| (patients[at], usize::from(positive[at]))).unzip();
        let patients = Patients::new(&ids, &sides, 2).over_folds(folds);
        let observation = |(&at, &patient): (&usize, _)| Observation {
            stratum: strata[at],
            score: scores[at],
            is_positive: positive[at],
            patient,
        };
        let cases: Vec<_> = cases.iter().zip(&patients.of_case).map(observation).collect();
        let ranking = StratifiedRanking::new(&cases, &patients)?;
        let resampled = patients.resample(seed, |weights| ranking.auc(weights));
        let auc = resampled.estimate_auc(ranking.matched_patients, |&auc| auc);
        Self::new(auc, p_value_over_folds(stratified_p_value(&cases), folds))
    }

    fn new(auc: Estimate, p_value: f64) -> Option<Self> {
        Some(Self { auc, p_value, predictive: auc.value? > PREDICTIVE_AUC && p_value < PREDICTIVE_P })
    }
}

/// The stratified rank-sum test on each patient's mean score: the strata's Mann-Whitney statistics and their variances
/// are added up. Every pair so has the same weight, as in the stratified AUC. The normal approximation is corrected for
/// ties and for continuity.
fn stratified_p_value(cases: &[Observation]) -> f64 {
    let mut strata = BTreeMap::<_, [BTreeMap<_, Vec<f64>>; 2]>::new();
    for case in cases {
        let side = &mut strata.entry(case.stratum).or_default()[usize::from(case.is_positive)];
        side.entry(case.patient).or_default().push(case.score);
    }
    let mut statistic = 0.0;
    let mut variance = 0.0;
    for sides in strata.into_values().filter(|sides| sides.iter().all(|side| !side.is_empty())) {
        let means = sides.map(|side| Vec::from_iter(side.values().map(|scores| scores.mean())));
        let all = sorted_finite(&means.concat());
        let total = all.len() as f64;
        let centred_rank = |value: &f64| {
            let doubled = all.partition_point(|other| other < value) + all.partition_point(|other| other <= value);
            (doubled as f64 - total) / 2.0
        };
        let rank_variance = all.iter().map(|value| centred_rank(value).powi(2)).sum::<f64>() / (total - 1.0);
        statistic += means[1].iter().map(centred_rank).sum::<f64>();
        variance += rank_variance * means[0].len() as f64 * means[1].len() as f64 / total;
    }
    if variance > 0.0 { erfc((statistic.abs() - 0.5) / (2.0 * variance).sqrt()).min(1.0) } else { 1.0 }
}

/// Values that are all equal are no evidence of a difference.
fn p_value(groups: &[Vec<f64>]) -> f64 {
    Balance::of_values(groups).map_or(1.0, |balance| balance.p_value)
}

fn sorted_finite(values: &[f64]) -> Vec<f64> {
    let mut finite: Vec<_> = values.iter().copied().filter(|value| value.is_finite()).collect();
    finite.sort_unstable_by(f64::total_cmp);
    finite
}
