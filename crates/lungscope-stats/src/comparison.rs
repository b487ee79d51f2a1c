//! Several models on the same patients: their metrics, and whether their AUCs differ.
//!
//! The test is DeLong's. Its terms are added up within each patient before they are squared, as Obuchowski does, so
//! that a thousand tiles of one patient count as one piece of evidence.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use statrs::distribution::ContinuousCDF;

use crate::bootstrap::{Patients, effective_count};
use crate::estimate::{TAIL, student, training_inflation};
use crate::{Estimate, Outcomes, Summary};

/// The metrics of several runs, and a test of each pair.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Each run, in the order given.
    pub summaries: Vec<Summary>,
    /// Each pair of runs that can be tested: both have probabilities, the same classes and the same patients.
    pub pairs: Vec<PairedAucs>,
}

/// The AUCs of one run less those of another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PairedAucs {
    /// The indices of the two runs. Differences are above zero where the first is better.
    pub runs: [usize; 2],
    /// Over the classes that have an AUC in both runs.
    pub macro_auc: AucDifference,
    /// Each class against all the others.
    pub classes: Vec<AucDifference>,
}

/// A difference of AUCs. It has no interval or p-value if a class has only one patient, or if its variance is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AucDifference {
    /// The difference and its 95% interval, which is not corrected for the number of tests.
    pub difference: Estimate,
    /// Two-sided, against no difference.
    pub p_value: Option<f64>,
    /// After Holm's correction: over all pairs for the macro AUC, and over all pairs and classes for a class.
    pub holm_p_value: Option<f64>,
}

impl Comparison {
    /// Summarises each run and tests each pair. A patient must have the same number in every run. Rows may come in
    /// any order, and runs may even cut a patient into different tiles.
    ///
    /// # Panics
    /// As [`Summary::of`] does.
    pub fn of(runs: &[Outcomes], seed: u64) -> Self {
        Self::new(runs, PairedAucs::among(runs), seed)
    }

    /// As [`Self::of`], but only the first run is tested against the others, so Holm's correction costs less.
    ///
    /// # Panics
    /// As [`Summary::of`] does.
    pub fn against_first(runs: &[Outcomes], seed: u64) -> Self {
        Self::new(runs, PairedAucs::test_pairs(1, runs), seed)
    }

    fn new(runs: &[Outcomes], pairs: Vec<PairedAucs>, seed: u64) -> Self {
        Self { summaries: runs.iter().map(|run| Summary::of(run, seed)).collect(), pairs }
    }
}

impl PairedAucs {
    /// The tests of [`Comparison::of`] alone.
    pub fn among(runs: &[Outcomes]) -> Vec<Self> {
        Self::test_pairs(runs.len(), runs)
    }

    /// Tests each of the first `first_runs` against every later one.
    fn test_pairs(first_runs: usize, runs: &[Outcomes]) -> Vec<Self> {
        let ranked: Vec<_> = runs.par_iter().map(RankedRun::new).collect();
        let test = |pair: [usize; 2]| {
            let a = ranked[pair[0]].as_ref()?;
            let b = ranked[pair[1]].as_ref()?;
            let both: Vec<_> =
                a.classes.iter().zip(&b.classes).map(|(a, b)| Some([a.as_ref()?, b.as_ref()?])).collect();
            let folds = runs[pair[0]].folds.max(runs[pair[1]].folds);
            (runs[pair[0]].classes == runs[pair[1]].classes && a.ids == b.ids).then(|| Self {
                runs: pair,
                macro_auc: AucDifference::new(&Vec::from_iter(both.iter().flatten().copied()), &a.strata, folds),
                classes: both.iter().map(|class| AucDifference::new(class.as_slice(), &a.strata, folds)).collect(),
            })
        };
        let pairs = (0..first_runs).flat_map(|first| (first + 1..runs.len()).map(move |second| [first, second]));
        let mut pairs: Vec<Self> = pairs.filter_map(test).collect();
        apply_holm(pairs.iter_mut().map(|pair| &mut pair.macro_auc));
        apply_holm(pairs.iter_mut().flat_map(|pair| &mut pair.classes));
        pairs
    }
}

/// Each patient's influence on each AUC of one run.
struct RankedRun {
    /// The patients' numbers, in rising order.
    ids: Vec<usize>,
    strata: Vec<Stratum>,
    classes: Vec<Option<ClassAuc>>,
}

/// The patients of one class.
struct Stratum {
    /// Indices into [`RankedRun::ids`].
    patients: Vec<usize>,
    /// Degrees of freedom. A few patients with most of the rows leave fewer.
    freedom: f64,
}

struct ClassAuc {
    auc: f64,
    /// For each patient. Their squares add up to the AUC's variance.
    influence: Vec<f64>,
}

impl RankedRun {
    fn new(run: &Outcomes) -> Option<Self> {
        let probabilities = run.probabilities.as_ref()?;
        let classes = run.classes.len();
        let mut ids = run.patient.clone();
        ids.sort_unstable();
        ids.dedup();
        let index: Vec<usize> = run.patient.iter().map(|id| ids.partition_point(|other| other < id)).collect();

        let patients = Patients::new(&run.patient, &run.truth, classes);
        let mut indices = vec![0; ids.len()];
        let mut rows = vec![0.0; ids.len()];
        for (&patient, &index) in patients.of_case.iter().zip(&index) {
            indices[patient as usize] = index;
            rows[index] += 1.0;
        }
        let strata = patients.strata.iter().filter(|members| !members.is_empty()).map(|members| {
            let patients: Vec<usize> = members.iter().map(|&patient| indices[patient as usize]).collect();
            let effective = effective_count(&Vec::from_iter(patients.iter().map(|&patient| rows[patient])));
            Stratum { patients, freedom: (effective - 1.0).max(1.0) }
        });
        let rank = |class: usize| {
            let cases = probabilities.chunks_exact(classes).zip(&run.truth).zip(&index);
            ClassAuc::new(cases.map(|((row, &truth), &index)| (row[class], truth == class, index)).collect(), ids.len())
        };
        Some(Self { strata: strata.collect(), classes: (0..classes).into_par_iter().map(rank).collect(), ids })
    }
}

impl ClassAuc {
    /// From cases given as (score, is positive, patient). `None` without both outcomes, or with a score of NaN.
    fn new(mut cases: Vec<(f64, bool, usize)>, patients: usize) -> Option<Self> {
        let sizes = |cases: &[(f64, bool, usize)]| {
            let positives = cases.iter().filter(|case| case.1).count();
            [(cases.len() - positives) as f64, positives as f64]
        };
        let total = sizes(&cases);
        if total.contains(&0.0) || cases.iter().any(|case| case.0.is_nan()) {
            return None;
        }
        cases.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        // For a patient's negatives and positives: how many, and how many pairs with the other side are concordant.
        let mut counts = vec![[0.0; 2]; patients];
        let mut concordant = vec![[0.0; 2]; patients];
        let mut below = [0.0; 2];
        for tied in cases.chunk_by(|a, b| a.0 == b.0) {
            let here = sizes(tied);
            let concordant_here = [total[1] - below[1] - here[1] / 2.0, below[0] + here[0] / 2.0];
            for &(_, positive, patient) in tied {
                let side = usize::from(positive);
                counts[patient][side] += 1.0;
                concordant[patient][side] += concordant_here[side];
            }
            below = [below[0] + here[0], below[1] + here[1]];
        }
        let pairs = total[0] * total[1];
        let auc = concordant.iter().map(|concordant| concordant[1]).sum::<f64>() / pairs;
        // A patient is part of the AUC from which their residual is taken, so the residual is too small. The square
        // root is the leverage correction. For patients of one size it is DeLong's n / (n − 1); for a lone one it is
        // undefined.
        let influence_of = |count: f64, concordant: f64, total: f64| match count / total {
            1.0 => f64::NAN,
            share => (concordant / pairs - share * auc) / (1.0 - share).sqrt(),
        };
        let influence = counts
            .iter()
            .zip(concordant)
            .map(|(count, concordant)| (0..2).map(|i| influence_of(count[i], concordant[i], total[i])).sum());
        Some(Self { auc, influence: influence.collect() })
    }
}

impl AucDifference {
    /// The mean over `classes` of the first AUC less the second.
    fn new(classes: &[[&ClassAuc; 2]], strata: &[Stratum], folds: usize) -> Self {
        if classes.is_empty() {
            return Self::default();
        }
        let mean = |term: &dyn Fn(&ClassAuc) -> f64| {
            classes.iter().map(|[a, b]| term(a) - term(b)).sum::<f64>() / classes.len() as f64
        };
        let value = mean(&|class| class.auc);
        let square = |&patient: &usize| mean(&|class| class.influence[patient]).powi(2);
        let parts: Vec<f64> = strata.iter().map(|stratum| stratum.patients.iter().map(square).sum()).collect();
        let variance: f64 = parts.iter().sum();
        // The Welch-Satterthwaite degrees of freedom, with the classes as groups.
        let spread: f64 = parts.iter().zip(strata).map(|(part, stratum)| part * part / stratum.freedom).sum();
        Self::by_t_test(value, variance, variance * variance / spread, folds)
    }

    /// A difference with its interval and p-value, from its `variance` on an independent test set. It has neither if
    /// that is zero.
    pub(crate) fn by_t_test(value: f64, variance: f64, freedom: f64, folds: usize) -> Self {
        let mut result = Self::default();
        result.difference.value = Some(value);
        if variance > ROUNDING * ROUNDING {
            let t = student(freedom);
            let standard_error = (variance * training_inflation(folds)).sqrt();
            let half_width = t.inverse_cdf(1.0 - TAIL) * standard_error;
            result.difference.low = Some((value - half_width).max(-1.0));
            result.difference.high = Some((value + half_width).min(1.0));
            result.p_value = Some(2.0 * t.sf(value.abs() / standard_error));
        }
        result
    }
}

/// A standard error below this is floating-point error, and is treated as zero.
const ROUNDING: f64 = 1e-12;

pub(crate) fn apply_holm<'a>(tests: impl Iterator<Item = &'a mut AucDifference>) {
    for (test, corrected) in holm(tests.filter_map(|test| Some((test.p_value?, test)))) {
        test.holm_p_value = Some(corrected);
    }
}

/// Takes (p-value, test) pairs, and gives each test with its Holm-adjusted p-value.
pub fn holm<T>(tests: impl Iterator<Item = (f64, T)>) -> impl Iterator<Item = (T, f64)> {
    let mut tests: Vec<_> = tests.collect();
    tests.sort_by(|a, b| a.0.total_cmp(&b.0));
    (1..=tests.len()).rev().zip(tests).scan(0.0, |highest: &mut f64, (left, (p, test))| {
        *highest = highest.max(p * left as f64).min(1.0);
        Some((test, *highest))
    })
}
