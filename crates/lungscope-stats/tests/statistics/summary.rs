//! The metrics of a model: against naive references, at the edges, and whether their intervals hold the truth.

use lungscope_stats::{Estimate, KappaBand, Outcomes, RocPoint, Summary};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;
use statrs::function::erf::erfc;

/// One patient a case.
fn outcomes(classes: usize, truth: &[usize], predicted: &[usize]) -> Outcomes {
    Outcomes {
        classes: (0..classes).map(|class| class.to_string()).collect(),
        folds: 0,
        truth: truth.to_vec(),
        predicted: predicted.to_vec(),
        probabilities: Some(
            predicted.iter().flat_map(|&label| (0..classes).map(move |class| f64::from(class == label))).collect(),
        ),
        patient: (0..truth.len()).collect(),
    }
}

/// Few cases, many ties, and patients with several classes.
fn untidy(seed: u64) -> Outcomes {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let cases = random.random_range(1..40);
    let classes = random.random_range(2..6);
    let mut draw = |count, limit| -> Vec<usize> { (0..count).map(|_| random.random_range(0..limit)).collect() };
    let probabilities = Some(draw(cases * classes, 6).into_iter().map(|step| step as f64 / 5.0).collect());
    let patient = draw(cases, 15).into_iter().map(|id| usize::MAX - id).collect();
    Outcomes { probabilities, patient, ..outcomes(classes, &draw(cases, classes), &draw(cases, classes)) }
}

fn estimates(summary: &Summary) -> Vec<Estimate> {
    let mut all = vec![summary.accuracy, summary.balanced_accuracy, summary.macro_auc, summary.kappa.estimate];
    all.extend([summary.macro_f1, summary.macro_precision, summary.macro_recall, summary.kappa_fleiss_form.estimate]);
    all.extend([summary.weighted_f1, summary.weighted_precision, summary.weighted_recall]);
    all.extend(summary.classes.iter().flat_map(|one| [one.precision, one.recall, one.specificity, one.f1, one.auc]));
    all.extend(summary.classes.iter().flat_map(|one| [one.npv, one.average_precision, one.brier_score]));
    all.push(summary.macro_average_precision);
    all
}

fn area(curve: &[RocPoint]) -> f64 {
    curve.windows(2).map(|pair| (pair[1].fpr - pair[0].fpr) * (pair[0].tpr + pair[1].tpr) / 2.0).sum()
}

#[track_caller]
fn assert_near(actual: Option<f64>, expected: f64, tolerance: f64) {
    assert!(actual.is_some_and(|actual| (actual - expected).abs() <= tolerance), "{actual:?} is not {expected}");
}

#[test]
fn metrics_match_a_worked_example() {
    // Class 2 is never predicted, class 3 is never true, and class 4 is neither.
    let summary = Summary::of(&outcomes(5, &[0, 0, 0, 0, 1, 1, 2, 2], &[0, 0, 0, 1, 1, 3, 0, 1]), 0);
    assert_eq!(summary.confusion[..3], [[3, 1, 0, 0, 0], [0, 1, 0, 1, 0], [1, 1, 0, 0, 0]]);
    for (estimate, expected) in [
        (summary.accuracy, 0.5),
        (summary.balanced_accuracy, 1.25 / 3.0),
        (summary.macro_recall, 1.25 / 4.0),
        (summary.macro_precision, (0.75 + 1.0 / 3.0) / 4.0),
        (summary.macro_f1, 1.15 / 4.0),
        (summary.weighted_f1, 3.8 / 8.0),
        (summary.kappa.estimate, 10.0 / 42.0),
        (summary.kappa_fleiss_form.estimate, 34.0 / 162.0),
        (summary.classes[1].specificity, 4.0 / 6.0),
    ] {
        assert_near(estimate.value, expected, 1e-12);
    }
    assert_eq!(summary.kappa.band, Some(KappaBand::Fair));
    let undefined =
        [summary.classes[2].precision, summary.classes[3].recall, summary.classes[3].auc, summary.classes[4].f1];
    assert_eq!(undefined, [Estimate::default(); 4]);
}

#[test]
fn auc_is_the_share_of_pairs_in_order_and_the_area_of_the_curve() {
    for seed in 0..40 {
        let cases = untidy(seed);
        let summary = Summary::of(&cases, seed);
        for (class, found) in summary.classes.iter().enumerate() {
            let rows = cases.probabilities.as_ref().unwrap().chunks(cases.classes.len()).zip(&cases.truth);
            let side = |is_positive| {
                rows.clone().filter(move |(_, truth)| (**truth == class) == is_positive).map(|(row, _)| row[class])
            };
            let pairs = side(true).flat_map(|positive| {
                side(false).map(move |negative| f64::from(positive > negative) + f64::from(positive >= negative))
            });
            match pairs.clone().count() {
                0 => assert!(found.auc.value.is_none() && found.roc.is_empty()),
                count => assert_near(found.auc.value, pairs.sum::<f64>() / 2.0 / count as f64, 1e-12),
            }
            assert_near(Some(area(&found.roc)), found.auc.value.unwrap_or(0.0), 1e-12);
        }
        assert_near(Some(area(&summary.macro_roc)), summary.macro_auc.value.unwrap_or(0.0), 1e-4);
    }
}

#[test]
fn every_interval_has_width_and_holds_its_value() {
    let edges = [outcomes(2, &[0, 1], &[0, 1]), outcomes(2, &[0, 1], &[1, 0]), outcomes(2, &[0, 0, 1], &[0, 0, 0])];
    for cases in (0..40).map(untidy).chain(edges) {
        for estimate in estimates(&Summary::of(&cases, 0)).into_iter().filter(|&one| one != Estimate::default()) {
            let [value, low, high] = [estimate.value, estimate.low, estimate.high].map(Option::unwrap);
            assert!(-1.0 <= low && low <= value && value <= high && high <= 1.0 && high - low > 1e-3, "{estimate:?}");
        }
    }
}

#[test]
fn a_perfect_score_is_bounded_by_its_patients_however_many_cases_they_have() {
    for cases in [20, 2000] {
        let truth: Vec<usize> = (0..cases).map(|case| case % 2).collect();
        let patient = (0..cases).map(|case| case % 20).collect();
        let summary = Summary::of(&Outcomes { patient, ..outcomes(2, &truth, &truth) }, 0);
        assert_eq!((summary.cases, summary.patients), (cases, 20));
        // Clopper and Pearson's bounds for 20 of 20 and for 10 of 10; the normal tail beyond the root of 20.
        assert_near(summary.accuracy.low, 0.8316, 1e-4);
        assert_near(summary.macro_auc.low, 0.6915, 1e-4);
        assert_near(summary.kappa.p_value, 7.744e-6, 1e-9);
    }
}

#[test]
fn with_one_case_a_patient_a_recall_has_about_wilsons_interval() {
    let predicted: Vec<usize> = (0..200).map(|case| usize::from(case < 20)).collect();
    let recall = Summary::of(&outcomes(2, &[0; 200], &predicted), 0).classes[0].recall;
    assert_near(recall.low, 0.8506, 0.004);
    assert_near(recall.high, 0.9343, 0.004);
}

#[test]
fn what_cannot_be_measured_is_null() {
    for classes in [0, 3] {
        let none = Summary::of(&outcomes(classes, &[], &[]), 0);
        assert!(estimates(&none).iter().all(|&estimate| estimate == Estimate::default()));
    }
    let one_class = serde_json::json!(Summary::of(&outcomes(2, &[1, 1, 1], &[1, 1, 1]), 0));
    assert_eq!(one_class["accuracy"]["value"], 1.0);
    assert_eq!(one_class["macro_auc"], serde_json::json!({"high": null, "low": null, "value": null}));
    assert_eq!(
        one_class["kappa"],
        serde_json::json!({"band": null, "high": null, "low": null, "p_value": null, "value": null})
    );

    for probabilities in [None, Some(vec![f64::NAN; 4])] {
        let summary = Summary::of(&Outcomes { probabilities, ..outcomes(2, &[0, 1], &[0, 1]) }, 0);
        assert!(summary.macro_auc.value.is_none() && summary.macro_roc.is_empty());
    }
}

/// Two classes whose scores lie `gap` standard deviations apart. Most of the variance belongs to the patient.
fn clustered(patients: usize, gap: f64, seed: u64) -> Outcomes {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let mut cases = outcomes(2, &[], &[]);
    for patient in 0..patients {
        let patient_effect =
            gap * ((patient % 2) as f64 - 0.5) + 0.7_f64.sqrt() * random.sample::<f64, _>(StandardNormal);
        for _ in 0..random.random_range(1..8) {
            let score = patient_effect + 0.3_f64.sqrt() * random.sample::<f64, _>(StandardNormal);
            cases.truth.push(patient % 2);
            cases.predicted.push(usize::from(score > 0.0));
            cases.probabilities.get_or_insert_default().extend([-score, score]);
            cases.patient.push(patient);
        }
    }
    cases
}

/// The share of simulated cohorts whose intervals hold the true accuracy, AUC and kappa.
fn coverage(cohorts: u64, patients: usize, gap: f64, prepare: fn(Outcomes) -> Outcomes) -> [f64; 3] {
    let normal_below = |z: f64| erfc(-z / 2_f64.sqrt()) / 2.0;
    let accuracy = normal_below(gap / 2.0);
    let truths = [accuracy, normal_below(gap / 2_f64.sqrt()), 2.0 * accuracy - 1.0];
    let mut held = [0.0; 3];
    for seed in 0..cohorts {
        let summary = Summary::of(&prepare(clustered(patients, gap, seed)), seed);
        for (index, estimate) in [summary.accuracy, summary.macro_auc, summary.kappa.estimate].iter().enumerate() {
            held[index] += f64::from((estimate.low..=estimate.high).contains(&Some(truths[index]))) / cohorts as f64;
        }
    }
    held
}

#[test]
fn intervals_hold_the_truth_about_95_times_in_100_when_cases_cluster_by_patient() {
    let held = coverage(1000, 80, 1.5, |cases| cases);
    assert!(held.iter().all(|share| (0.925..0.975).contains(share)), "{held:?}");
    // The simulation can tell: taking each case for a patient falls well short.
    let held = coverage(200, 80, 1.5, |cases| Outcomes { patient: (0..cases.truth.len()).collect(), ..cases });
    assert!(held.iter().all(|&share| share < 0.88), "{held:?}");
}

#[test]
fn intervals_err_on_the_wide_side_for_a_good_model_on_few_patients() {
    let held = coverage(300, 16, 3.2, |cases| cases);
    assert!(held.iter().all(|&share| share >= 0.95), "{held:?}");
}

#[test]
fn a_long_curve_is_thinned_and_keeps_its_ends_and_area() {
    let summary = Summary::of(&clustered(2000, 1.0, 0), 0);
    for curve in [&summary.macro_roc, &summary.classes[0].roc] {
        assert!(curve.len() < 600);
        assert_eq!([curve[0], curve[curve.len() - 1]], [0.0, 1.0].map(|rate| RocPoint { fpr: rate, tpr: rate }));
        assert_near(summary.macro_auc.value, area(curve), 1e-3);
    }
}

#[test]
fn the_seed_alone_decides_the_intervals() {
    let cases = clustered(60, 1.0, 0);
    let on = |threads, seed| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| Summary::of(&cases, seed))
    };
    assert_eq!(on(1, 7), on(5, 7));
    assert_ne!(on(1, 7).macro_auc, on(1, 8).macro_auc);
}

#[test]
fn five_folds_widen_an_interval_by_half_and_leave_the_value() {
    let independent = clustered(2000, 0.5, 0);
    let [fixed, pooled] = [0, 5].map(|folds| Summary::of(&Outcomes { folds, ..independent.clone() }, 0).macro_auc);
    let width = |auc: Estimate| auc.high.unwrap() - auc.low.unwrap();
    assert_eq!(fixed.value, pooled.value);
    assert_near(Some(width(pooled) / width(fixed)), 1.5, 0.01);
}
