//! The stratified AUC: the share of rightly ranked pairs, among the pairs of a positive and a negative case from one
//! stratum. A score that only tells the strata apart gets 0.5.

use std::collections::{BTreeMap, BTreeSet};

use crate::bootstrap::{PatientIndex, Patients, REPLICATES_PER_PASS, ReplicateWeights};
use crate::roc::{self, Ranking};
use crate::{Estimate, Outcomes, RocPoint, Summary};

/// With fewer matched patients, the interval of even a good model's AUC reaches 0.5.
const ENOUGH_MATCHED: usize = 10;
/// The strata's ROC curves are averaged at this many steps of the false positive rate.
const CURVE_STEPS: usize = 400;

/// A model's outcomes, with the stratum of each case, such as its site.
#[derive(Clone, Debug, Default)]
pub struct Stratified {
    /// The predictions and the true labels.
    pub outcomes: Outcomes,
    /// For each case, any number that is the same throughout its stratum.
    pub strata: Vec<usize>,
}

impl Stratified {
    /// The metrics of [`Summary::of`], with stratified AUCs and ROC curves. Those that rank no cases, such as the
    /// accuracy, are unchanged. A class that shares no stratum with another has no AUC.
    ///
    /// # Panics
    /// As [`Summary::of`] does, or if a case has no stratum.
    pub fn summary(&self, seed: u64) -> Summary {
        let mut summary = Summary::of(&self.outcomes, seed);
        let patients = Patients::of(&self.outcomes);
        let rankings = self.rankings(&patients);
        let (macro_auc, aucs) = estimates(&rankings, &patients, seed);
        let curves: Vec<_> = rankings.iter().map(|ranking| ranking.as_ref().map(StratifiedRanking::curve)).collect();
        for ((class, auc), curve) in summary.classes.iter_mut().zip(aucs).zip(&curves) {
            class.auc = auc;
            class.roc = curve.as_deref().map(roc::thin).unwrap_or_default();
        }
        summary.macro_auc = macro_auc;
        summary.macro_roc = roc::thin(&roc::average(&Vec::from_iter(curves.into_iter().flatten())));
        summary
    }

    /// The macro AUC of [`Self::summary`] alone.
    pub fn macro_auc(&self, seed: u64) -> Estimate {
        let patients = Patients::of(&self.outcomes);
        estimates(&self.rankings(&patients), &patients, seed).0
    }

    /// The pairs of classes that share too few strata for the stratified AUC to say how well they are told apart.
    ///
    /// A pair's matched patients are those of the rarer class in each stratum. It needs ten, or else half of its rarer
    /// class, of which no AUC could say much more. Every pair counts: where each site has benign slides and one kind of
    /// tumour, every class has a high stratified AUC, yet no two tumours were ever compared.
    pub fn unmatched_classes(&self) -> Vec<[usize; 2]> {
        let Outcomes { classes, truth, patient, .. } = &self.outcomes;
        let members: BTreeSet<_> = self.strata.iter().zip(truth).zip(patient).collect();
        let mut counts = BTreeMap::new();
        for ((stratum, &class), _) in members {
            counts.entry(stratum).or_insert_with(|| vec![0_usize; classes.len()])[class] += 1;
        }
        let size = |class: usize| counts.values().map(|stratum| stratum[class]).sum::<usize>();
        let is_unmatched = |&[first, second]: &[usize; 2]| {
            let matched: usize = counts.values().map(|stratum| stratum[first].min(stratum[second])).sum();
            matched < ENOUGH_MATCHED && 2 * matched < size(first).min(size(second))
        };
        let pairs = (0..classes.len()).flat_map(|first| (first + 1..classes.len()).map(move |second| [first, second]));
        pairs.filter(is_unmatched).collect()
    }

    /// The cases as one class against the rest. `patients` has the patient of each. Empty without probabilities.
    pub(super) fn observations(&self, class: usize, patients: &[PatientIndex]) -> Vec<Observation> {
        let Outcomes { classes, truth, probabilities, .. } = &self.outcomes;
        assert!(self.strata.len() == truth.len(), "one stratum a case");
        let Some(probabilities) = probabilities else { return Vec::new() };
        let observation = |case: usize| Observation {
            stratum: self.strata[case],
            score: probabilities[case * classes.len() + class],
            is_positive: truth[case] == class,
            patient: patients[case],
        };
        (0..truth.len()).map(observation).collect()
    }

    fn rankings(&self, patients: &Patients) -> Vec<Option<StratifiedRanking>> {
        let ranking = |class| StratifiedRanking::new(&self.observations(class, &patients.of_case), patients);
        (0..self.outcomes.classes.len()).map(ranking).collect()
    }
}

/// The macro AUC, and the AUC of each class.
fn estimates(rankings: &[Option<StratifiedRanking>], patients: &Patients, seed: u64) -> (Estimate, Vec<Estimate>) {
    let ranked: Vec<_> = rankings.iter().flatten().collect();
    let mut aucs = vec![Estimate::default(); rankings.len()];
    if ranked.is_empty() {
        return (Estimate::default(), aucs);
    }
    let resampled = patients.resample(seed, |weights| {
        let by_class: Vec<_> = ranked.iter().map(|ranking| ranking.auc(weights)).collect();
        std::array::from_fn(|replicate| Vec::from_iter(by_class.iter().map(|class| class[replicate])))
    });
    let defined = aucs.iter_mut().zip(rankings).filter_map(|(auc, ranking)| Some((auc, ranking.as_ref()?)));
    for (place, (auc, ranking)) in defined.enumerate() {
        *auc = resampled.estimate_auc(ranking.matched_patients, |all| all[place]);
    }
    // The sample size is reckoned as for the pooled macro AUC, from the harmonic mean of the classes'.
    let classes = ranked.len() as f64;
    let each = classes / ranked.iter().map(|ranking| 1.0 / ranking.matched_patients).sum::<f64>();
    let macro_auc = resampled.estimate_auc((classes - 1.0).max(1.0) * each, |all| all.iter().sum::<f64>() / classes);
    (macro_auc, aucs)
}

/// One case in a question with two answers.
#[derive(Clone, Copy)]
pub(crate) struct Observation {
    pub stratum: usize,
    pub score: f64,
    pub is_positive: bool,
    pub patient: PatientIndex,
}

/// The strata that have both outcomes, each ranked by itself.
pub(crate) struct StratifiedRanking {
    strata: Vec<RankedStratum>,
    /// How many patients the AUC rests on: those of the smaller side in each stratum.
    pub matched_patients: f64,
}

struct RankedStratum {
    ranking: Ranking,
    /// The patient of each negative case, and of each positive one.
    sides: [Vec<PatientIndex>; 2],
}

impl StratifiedRanking {
    /// `None` unless a stratum has both outcomes, or with a score of NaN.
    pub fn new(cases: &[Observation], patients: &Patients) -> Option<Self> {
        if cases.iter().any(|case| case.score.is_nan()) {
            return None;
        }
        let mut by_stratum = BTreeMap::<_, Vec<_>>::new();
        for case in cases {
            by_stratum.entry(case.stratum).or_default().push((case.score, case.is_positive, case.patient));
        }
        let rank = |cases: Vec<(f64, bool, PatientIndex)>| {
            let side = |is_positive| cases.iter().filter(|case| case.1 == is_positive).map(|case| case.2).collect();
            let sides = [false, true].map(side);
            Some(RankedStratum { ranking: Ranking::new(cases)?, sides })
        };
        let strata: Vec<_> = by_stratum.into_values().filter_map(rank).collect();
        let matched = |RankedStratum { sides, .. }: &RankedStratum| {
            patients.distinct(&sides[0]).min(patients.distinct(&sides[1]))
        };
        (!strata.is_empty()).then(|| Self { matched_patients: strata.iter().map(matched).sum(), strata })
    }

    /// The AUC in each replicate. It is NaN in one that has drawn no pair.
    pub fn auc(&self, weights: &ReplicateWeights) -> [f64; REPLICATES_PER_PASS] {
        let mut concordant = [0.0; REPLICATES_PER_PASS];
        let mut all_pairs = [0.0; REPLICATES_PER_PASS];
        for RankedStratum { ranking, sides } in &self.strata {
            let auc = ranking.auc(weights);
            let [negatives, positives] = sides.each_ref().map(|side| weights.total(side));
            for replicate in 0..REPLICATES_PER_PASS {
                let pairs = negatives[replicate] * positives[replicate];
                if pairs > 0.0 {
                    concordant[replicate] += pairs * auc[replicate];
                    all_pairs[replicate] += pairs;
                }
            }
        }
        std::array::from_fn(|replicate| concordant[replicate] / all_pairs[replicate])
    }

    /// The strata's mean sensitivity at each false positive rate. Weighted by their pairs, its area is the AUC.
    fn curve(&self) -> Vec<RocPoint> {
        let pairs = |stratum: &RankedStratum| stratum.sides[0].len() as f64 * stratum.sides[1].len() as f64;
        let curves: Vec<_> = self.strata.iter().map(|stratum| (pairs(stratum), stratum.ranking.curve())).collect();
        let all_pairs: f64 = self.strata.iter().map(pairs).sum();
        let point = |step: usize| {
            let fpr = step as f64 / CURVE_STEPS as f64;
            let sum: f64 = curves.iter().map(|(pairs, curve)| pairs * sensitivity_at(curve, fpr)).sum();
            RocPoint { fpr, tpr: sum / all_pairs }
        };
        std::iter::once(RocPoint { fpr: 0.0, tpr: 0.0 }).chain((0..=CURVE_STEPS).map(point)).collect()
    }
}

/// The highest sensitivity of a whole `curve` at this false positive rate.
fn sensitivity_at(curve: &[RocPoint], fpr: f64) -> f64 {
    let passed = curve.partition_point(|point| point.fpr <= fpr);
    let before = curve[passed - 1];
    let between =
        |after: &RocPoint| before.tpr + (after.tpr - before.tpr) * (fpr - before.fpr) / (after.fpr - before.fpr);
    curve.get(passed).map_or(before.tpr, between)
}
