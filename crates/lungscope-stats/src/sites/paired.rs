//! Whether the stratified AUCs of models differ on the same patients.
//!
//! The variance of a difference is the jackknife's, which leaves out one patient at a time.

use statrs::statistics::Statistics;

use super::stratified::{Observation, Stratified, StratifiedRanking};
use crate::bootstrap::{PatientIndex, Patients};
use crate::comparison::apply_holm;
use crate::{AucDifference, Comparison, PairedAucs};

impl Stratified {
    /// As [`Comparison::of`], with stratified AUCs. A patient must have the same number in every run.
    ///
    /// # Panics
    /// As [`Self::summary`] does.
    pub fn compare(runs: &[Self], seed: u64) -> Comparison {
        let jackknifed: Vec<_> = runs.iter().map(JackknifedRun::new).collect();
        let test = |pair: [usize; 2]| {
            let [first, second] = pair.map(|run| &jackknifed[run]);
            let outcomes = pair.map(|run| &runs[run].outcomes);
            let folds = outcomes[0].folds.max(outcomes[1].folds);
            let is_paired = outcomes[0].classes == outcomes[1].classes && first.ids == second.ids;
            if !is_paired || outcomes.iter().any(|outcomes| outcomes.probabilities.is_none()) {
                return None;
            }
            let classes = first.classes.iter().zip(&second.classes);
            let both: Vec<_> = classes.map(|(first, second)| Some([first.as_ref()?, second.as_ref()?])).collect();
            Some(PairedAucs {
                runs: pair,
                macro_auc: difference(&Vec::from_iter(both.iter().flatten().copied()), folds),
                classes: both.iter().map(|class| difference(class.as_slice(), folds)).collect(),
            })
        };
        let pairs = (0..runs.len()).flat_map(|first| (first + 1..runs.len()).map(move |second| [first, second]));
        let mut pairs: Vec<_> = pairs.filter_map(test).collect();
        apply_holm(pairs.iter_mut().map(|pair| &mut pair.macro_auc));
        apply_holm(pairs.iter_mut().flat_map(|pair| &mut pair.classes));
        Comparison { summaries: runs.iter().map(|run| run.summary(seed)).collect(), pairs }
    }
}

struct JackknifedRun {
    /// The patients' numbers, in rising order.
    ids: Vec<usize>,
    classes: Vec<Option<JackknifedAuc>>,
}

struct JackknifedAuc {
    auc: f64,
    /// The AUC without each patient. NaN for one who is in every pair.
    without: Vec<f64>,
    matched_patients: f64,
}

impl JackknifedRun {
    fn new(run: &Stratified) -> Self {
        let mut ids = run.outcomes.patient.clone();
        ids.sort_unstable();
        ids.dedup();
        let index = |id: &usize| ids.partition_point(|other| other < id) as PatientIndex;
        let indices: Vec<_> = run.outcomes.patient.iter().map(index).collect();
        let patients = Patients::of(&run.outcomes);
        let class = |class| JackknifedAuc::new(run.observations(class, &indices), &patients);
        Self { classes: (0..run.outcomes.classes.len()).map(class).collect(), ids }
    }
}

impl JackknifedAuc {
    fn new(mut cases: Vec<Observation>, patients: &Patients) -> Option<Self> {
        let matched_patients = StratifiedRanking::new(&cases, patients)?.matched_patients;
        let involving = PairCounts::by_patient(&mut cases, patients.count, |case| case.stratum);
        // A pair of one patient's cases is counted from both its ends, and must leave with the patient only once.
        let within_patient = PairCounts::by_patient(&mut cases, patients.count, |case| (case.stratum, case.patient));
        let concordant = involving.iter().map(|counts| counts.concordant).sum::<f64>() / 2.0;
        let pairs = involving.iter().map(|counts| counts.pairs).sum::<f64>() / 2.0;
        let without = involving.iter().zip(within_patient).map(|(involving, within_patient)| {
            (concordant - involving.concordant + within_patient.concordant / 2.0)
                / (pairs - involving.pairs + within_patient.pairs / 2.0)
        });
        Some(Self { auc: concordant / pairs, without: without.collect(), matched_patients })
    }
}

/// Pairs of a positive and a negative case, and how many of them are ranked rightly. A tie counts half.
#[derive(Clone, Copy, Default)]
struct PairCounts {
    pairs: f64,
    concordant: f64,
}

impl PairCounts {
    /// The pairs that each patient's cases form with the cases of the same `group`.
    fn by_patient<G: Ord>(cases: &mut [Observation], patients: usize, group: impl Fn(&Observation) -> G) -> Vec<Self> {
        let sizes = |cases: &[Observation]| {
            [false, true].map(|side| cases.iter().filter(|case| case.is_positive == side).count() as f64)
        };
        cases.sort_unstable_by(|a, b| group(a).cmp(&group(b)).then(a.score.total_cmp(&b.score)));
        let mut counts = vec![Self::default(); patients];
        for members in cases.chunk_by(|a, b| group(a) == group(b)) {
            let total = sizes(members);
            let mut below = [0.0; 2];
            for tied in members.chunk_by(|a, b| a.score == b.score) {
                let here = sizes(tied);
                let concordant = [total[1] - below[1] - here[1] / 2.0, below[0] + here[0] / 2.0];
                for case in tied {
                    let side = usize::from(case.is_positive);
                    counts[case.patient as usize].pairs += total[1 - side];
                    counts[case.patient as usize].concordant += concordant[side];
                }
                below = [below[0] + here[0], below[1] + here[1]];
            }
        }
        counts
    }
}

/// The mean over `classes` of the first AUC less the second.
fn difference(classes: &[[&JackknifedAuc; 2]], folds: usize) -> AucDifference {
    let Some([first, _]) = classes.first() else { return AucDifference::default() };
    let mean = |term: &dyn Fn(&JackknifedAuc) -> f64| classes.iter().map(|[a, b]| term(a) - term(b)).mean();
    let value = mean(&|class| class.auc);

    let patients = first.without.len();
    let without = (0..patients).map(|patient| mean(&|class| class.without[patient]));
    let variance = (patients - 1) as f64 * without.population_variance();
    // Patients whose stratum has one class add nothing, so the degrees of freedom come from the matched ones.
    let matched = classes.iter().flatten().map(|class| class.matched_patients).fold(f64::INFINITY, f64::min);
    AucDifference::by_t_test(value, variance, matched - 1.0, folds)
}
