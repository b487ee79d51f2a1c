//! Brier score, calibration, average precision and decision curves: at the edges, and whether their intervals hold.

use lungscope_stats::{ClassSummary, Estimate, Outcomes, Summary};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

/// Cases of one patient each, given as the probability of the second class and the true class.
fn outcomes(cases: &[(f64, usize)]) -> Outcomes {
    Outcomes {
        classes: vec!["a".into(), "b".into()],
        truth: cases.iter().map(|case| case.1).collect(),
        predicted: cases.iter().map(|case| usize::from(case.0 > 0.5)).collect(),
        probabilities: Some(cases.iter().flat_map(|case| [1.0 - case.0, case.0]).collect()),
        patient: (0..cases.len()).collect(),
        folds: 0,
    }
}

fn second_class(outcomes: &Outcomes) -> ClassSummary {
    Summary::of(outcomes, 0).classes.remove(1)
}

/// Two normal scores `gap` apart, with equal classes, have the log odds `gap` × score. So this model is calibrated.
fn calibrated(patients: usize, cases_each: usize, gap: f64, seed: u64) -> Outcomes {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let mut cases = Vec::new();
    for patient in 0..patients {
        let truth = patient % 2;
        let shared: f64 = random.sample(StandardNormal);
        for _ in 0..cases_each {
            let score = gap * (truth as f64 - 0.5) + 0.8 * shared + 0.6 * random.sample::<f64, _>(StandardNormal);
            cases.push((1.0 / (1.0 + (-gap * score).exp()), truth));
        }
    }
    Outcomes { patient: (0..cases.len()).map(|case| case / cases_each).collect(), ..outcomes(&cases) }
}

fn holds(estimate: Estimate, truth: f64) -> bool {
    estimate.low.zip(estimate.high).is_some_and(|(low, high)| (low..=high).contains(&truth))
}

fn width(estimate: Estimate) -> f64 {
    estimate.high.unwrap() - estimate.low.unwrap()
}

fn scalars(class: &ClassSummary) -> [Estimate; 5] {
    [class.npv, class.brier_score, class.average_precision, class.calibration.slope, class.calibration.intercept]
}

#[test]
fn metrics_match_a_worked_example() {
    let class = second_class(&outcomes(&[(0.9, 1), (0.8, 0), (0.4, 1), (0.4, 0), (0.1, 0)]));
    let near = |found: Option<f64>, expected: f64| assert!((found.unwrap() - expected).abs() < 1e-12, "{found:?}");
    near(class.npv.value, 2.0 / 3.0);
    near(class.brier_score.value, (0.01 + 0.64 + 0.36 + 0.16 + 0.01) / 5.0);
    // The tied cases pass the threshold together.
    near(class.average_precision.value, (1.0 + 2.0 / 4.0) / 2.0);
    let at_tie = class.decision_curve.iter().find(|point| point.threshold == 0.4).unwrap();
    near(Some(at_tie.model), (2.0 - 2.0 * 0.4 / 0.6) / 5.0);
    near(Some(at_tie.treat_all), 0.0);
}

#[test]
fn separated_classes_have_no_slope_and_a_doubtful_intercept() {
    let sure_and_right = [(0.999, 1), (0.998, 1), (0.001, 0), (0.002, 0)].repeat(10);
    let calibration = second_class(&outcomes(&sure_and_right)).calibration;
    assert_eq!(calibration.slope, Estimate::default());
    assert!(holds(calibration.intercept, -3.0) && holds(calibration.intercept, 3.0), "{calibration:?}");

    let touching = [(0.9, 1), (0.5, 1), (0.5, 0), (0.1, 0)];
    let reversed = [(0.1, 1), (0.2, 1), (0.8, 0), (0.9, 0)];
    let constant = [(0.3, 1), (0.3, 1), (0.3, 0), (0.3, 0)];
    for cases in [touching, reversed, constant] {
        let calibration = second_class(&outcomes(&cases)).calibration;
        assert!(calibration.slope.value.is_none() && calibration.intercept.value.is_some(), "{cases:?}");
    }
}

#[test]
fn a_certain_mistake_lowers_the_slope_and_is_counted() {
    let usual = [(0.8, 1), (0.8, 1), (0.8, 1), (0.8, 1), (0.8, 0), (0.2, 0), (0.2, 0), (0.2, 0), (0.2, 0), (0.2, 1)];
    let with = |certain: &[(f64, usize)]| second_class(&outcomes(&[&usual.repeat(4), certain].concat())).calibration;
    let right = with(&[(1.0, 1), (0.0, 0)]);
    assert!(right.clipped == 2 && (right.slope.value.unwrap() - 1.0).abs() < 1e-3, "{right:?}");
    assert!(with(&[(1.0, 0), (0.0, 0)]).slope.value.unwrap() < 0.5);
}

#[test]
fn answers_of_only_zero_and_one_have_a_brier_score_and_no_calibration() {
    let class = second_class(&outcomes(&[(1.0, 1), (1.0, 1), (1.0, 0), (0.0, 0), (0.0, 1)]));
    assert_eq!(class.brier_score.value, Some(0.4));
    assert_eq!([class.calibration.slope, class.calibration.intercept], [Estimate::default(); 2]);
    assert_eq!(class.calibration.clipped, 5);

    let perfect = second_class(&outcomes(&[(1.0, 1), (0.0, 0)].repeat(5)));
    assert!(perfect.brier_score.high > Some(0.3) && perfect.average_precision.low < Some(0.5), "{perfect:?}");
}

#[test]
fn an_absent_class_and_scores_that_are_no_probabilities_give_no_false_numbers() {
    let is_defined = |cases: &[(f64, usize)]| {
        let class = second_class(&outcomes(cases));
        (scalars(&class).map(|estimate| estimate.value.is_some()), !class.decision_curve.is_empty())
    };
    assert_eq!(is_defined(&[(0.2, 0), (0.6, 0)]), ([true, true, false, false, false], false));
    assert_eq!(is_defined(&[(0.7, 1), (0.6, 1)]), ([false, true, false, false, false], false));
    assert_eq!(is_defined(&[(2.0, 1), (0.1, 1), (0.6, 0), (-1.0, 0)]), ([true, false, true, false, false], false));
    assert_eq!(is_defined(&[(f64::NAN, 1), (0.1, 0)]), ([true, false, false, false, false], false));
    assert_eq!(is_defined(&[(0.5, 1), (0.1, 0), (0.6, 0)]), ([true, true, true, false, false], true));
}

#[test]
fn five_folds_widen_each_interval_by_half() {
    let independent = calibrated(2000, 1, 1.0, 0);
    let [fixed, pooled] = [0, 5].map(|folds| scalars(&second_class(&Outcomes { folds, ..independent.clone() })));
    for (fixed, pooled) in fixed.into_iter().zip(pooled) {
        assert_eq!(fixed.value, pooled.value);
        assert!((width(pooled) / width(fixed) - 1.5).abs() < 0.01, "{fixed:?} {pooled:?}");
    }
}

#[test]
fn intervals_hold_the_truth_when_cases_cluster_by_patient() {
    const TRIALS: u64 = 300;
    let mut truth = scalars(&second_class(&calibrated(100_000, 1, 1.5, u64::MAX))).map(|found| found.value.unwrap());
    assert!((truth[3] - 1.0).abs() < 0.03 && truth[4].abs() < 0.03, "{truth:?}");
    truth[3..].copy_from_slice(&[1.0, 0.0]);
    let mut held = [0.0; 5];
    for seed in 0..TRIALS {
        let found = scalars(&second_class(&calibrated(80, 4, 1.5, seed)));
        for metric in 0..held.len() {
            held[metric] += f64::from(holds(found[metric], truth[metric])) / TRIALS as f64;
        }
    }
    assert!(held[..4].iter().all(|share| (0.92..0.98).contains(share)), "{held:?}");
    // The intercept's interval also allows for the luck of the mix of classes, which is fixed here.
    assert!(held[4] >= 0.95, "{held:?}");
}
