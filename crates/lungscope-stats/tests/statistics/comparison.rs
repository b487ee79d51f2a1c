//! Paired tests of AUCs, and intervals over tiles: whether they keep their error rates when patients are few.

use lungscope_stats::{Comparison, Estimate, Outcomes, PairedAucs, Summary};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;
use statrs::function::erf::erfc;

const CLASSES: usize = 3;

/// Two runs on the same tiles. Half of a score's noise belongs to the patient, and the runs share some of it.
/// Patients have about `tiles` tiles, some several times as many as others.
fn runs(seed: u64, patients_a_class: usize, tiles: f64, skills: [f64; 2]) -> [Outcomes; 2] {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let mut normal = || random.sample::<f64, _>(StandardNormal);
    let classes = (0..CLASSES).map(|class| class.to_string()).collect();
    let empty = Outcomes { classes, ..Default::default() };
    let mut runs = [empty.clone(), empty];
    for patient in 0..CLASSES * patients_a_class {
        let patient_effects = [(); CLASSES].map(|()| [normal(), normal(), normal()]);
        for _ in 0..(tiles * (0.8 * normal()).exp()).ceil() as usize {
            let truth = patient % CLASSES;
            let shared = [(); CLASSES].map(|()| normal());
            for (index, run) in runs.iter_mut().enumerate() {
                let mut noise = |class: usize| {
                    (patient_effects[class][index] + patient_effects[class][2] + shared[class] + normal()) / 2.0
                };
                let row = [0, 1, 2].map(|class| noise(class) + skills[index] * f64::from(class == truth));
                run.predicted.extend((0..CLASSES).max_by(|&a, &b| row[a].total_cmp(&row[b])));
                run.probabilities.get_or_insert_default().extend(row);
                run.truth.push(truth);
                run.patient.push(patient);
            }
        }
    }
    runs
}

fn true_auc(skill: f64) -> f64 {
    erfc(-skill / 2.0) / 2.0
}

fn holds(estimate: Estimate, truth: f64) -> bool {
    (estimate.low.unwrap()..=estimate.high.unwrap()).contains(&truth)
}

/// How often each of some events happens over seeded trials.
fn rates<const N: usize>(trials: u64, trial: impl Fn(u64) -> [bool; N] + Sync + Send) -> [f64; N] {
    let all: Vec<_> = (0..trials).into_par_iter().map(trial).collect();
    std::array::from_fn(|event| all.iter().filter(|one| one[event]).count() as f64 / trials as f64)
}

#[test]
fn equal_models_seldom_differ() {
    for (patients, tiles, least) in [(4, 20.0, 0.005), (10, 10.0, 0.02), (60, 0.01, 0.035), (60, 3.0, 0.035)] {
        let rates = rates(2000, |seed| {
            let pair = PairedAucs::among(&runs(seed, patients, tiles, [1.2; 2])).remove(0);
            [pair.macro_auc, pair.classes[0]].map(|test| test.p_value.unwrap() < 0.05)
        });
        println!("{patients} patients a class: false alarms {rates:?}");
        assert!(rates.iter().all(|rate| (least..0.065).contains(rate)), "{patients} patients: {rates:?}");
    }
}

#[test]
fn a_better_model_is_found_and_its_lead_is_in_the_interval() {
    let [found, held] = rates(500, |seed| {
        let test = PairedAucs::among(&runs(seed, 30, 5.0, [1.6, 1.0]))[0].macro_auc;
        [test.difference.low.unwrap() > 0.0, holds(test.difference, true_auc(1.6) - true_auc(1.0))]
    });
    assert!(found > 0.8 && held > 0.925, "{found} and {held}");
}

#[test]
fn intervals_over_the_tiles_of_few_patients_hold_the_truth() {
    let many = runs(0, 20_000, 0.01, [1.2; 2]);
    let accuracy = many[0].truth.iter().zip(&many[0].predicted).filter(|(a, b)| a == b).count() as f64 / 60_000.0;
    for patients in [2, 4, 10] {
        let rates = rates(600, |seed| {
            let summary = Summary::of(&runs(seed, patients, 15.0, [1.2; 2])[0], seed);
            let auc = true_auc(1.2);
            let class = &summary.classes[0];
            let metrics =
                [(summary.accuracy, accuracy), (class.recall, accuracy), (summary.macro_auc, auc), (class.auc, auc)];
            metrics.map(|(estimate, truth)| holds(estimate, truth))
        });
        println!("{patients} patients a class: coverage {rates:?}");
        assert!(rates.iter().all(|&rate| rate > 0.92), "{patients} patients: {rates:?}");
    }
}

#[test]
fn differences_are_those_of_the_summaries_whatever_the_order_or_number_of_a_patients_rows() {
    let [first, second] = runs(1, 8, 4.0, [1.5, 1.0]);
    let rows = || (0..second.truth.len()).rev().flat_map(|row| [row; 3]);
    let pick = |values: &[usize]| rows().map(|row| values[row]).collect();
    let scores = second.probabilities.as_ref().unwrap().as_chunks::<CLASSES>().0;
    let repeated = Outcomes {
        folds: 0,
        classes: second.classes.clone(),
        truth: pick(&second.truth),
        predicted: pick(&second.predicted),
        probabilities: Some(rows().flat_map(|row| scores[row]).collect()),
        patient: pick(&second.patient),
    };
    let Comparison { summaries, pairs } = Comparison::of(&[first, second, repeated], 0);
    let lead = summaries[0].macro_auc.value.unwrap() - summaries[1].macro_auc.value.unwrap();
    assert!((pairs[0].macro_auc.difference.value.unwrap() - lead).abs() < 1e-12);
    assert!((pairs[0].macro_auc.p_value.unwrap() - pairs[1].macro_auc.p_value.unwrap()).abs() < 1e-9);
    assert_eq!((pairs[2].runs, pairs[2].macro_auc.p_value), ([1, 2], None));
}

#[test]
fn what_cannot_be_tested_is_not() {
    let [first, second] = runs(0, 5, 3.0, [1.0; 2]);
    let others = Outcomes { patient: second.patient.iter().map(|id| id + 1).collect(), ..second.clone() };
    let renamed = Outcomes { classes: vec!["a".into(); CLASSES], ..second.clone() };
    let unscored = Outcomes { probabilities: None, ..second };
    assert_eq!(PairedAucs::among(&[first, others, renamed, unscored, Outcomes::default()]), []);

    let lone = PairedAucs::among(&runs(0, 1, 100.0, [2.0, 0.0]))[0].macro_auc;
    assert!(lone.difference.value.is_some() && lone.difference.low.is_none() && lone.p_value.is_none());
}
