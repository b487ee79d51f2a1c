//! Conformal sets keep their coverage for every class, and reliability bins say how far probabilities hold.

use lungscope_stats::{Conformal, Estimate, Outcomes, Reliability, TreeCase};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;

/// A model of three classes, and the patients whom it meets.
#[derive(Clone, Copy, Debug)]
struct World {
    /// What the logits are multiplied by. Above 1 the model is too sure.
    sharpness: f64,
    /// What is taken off the last class's logit.
    neglect: f64,
    /// The cases of a patient whom the model finds easy, and of one whom it finds hard.
    cases: [usize; 2],
}

impl World {
    /// The probabilities of each of a new patient's cases, which are much alike.
    fn patient(&self, class: usize, random: &mut Pcg64Mcg) -> Vec<[f64; 3]> {
        let mut normal = || random.sample::<f64, _>(StandardNormal);
        let patient_effects = [normal(), normal(), normal()];
        let case = |_| {
            let lean = |at: usize| 1.5 * f64::from(at == class) - self.neglect * f64::from(at == 2);
            let odds = [0, 1, 2].map(|at| (self.sharpness * (patient_effects[at] + 0.3 * normal() + lean(at))).exp());
            odds.map(|one| one / odds.iter().sum::<f64>())
        };
        (0..self.cases[usize::from(patient_effects[class] < 0.0)]).map(case).collect()
    }

    /// For each class, how often a new patient's case keeps it, over many calibrations on so many `patients`.
    fn coverage(&self, patients: [usize; 3], error_rate: f64) -> [f64; 3] {
        const TRIALS: usize = 1500;
        const NEW_PATIENTS: usize = 40;
        let mut random = Pcg64Mcg::seed_from_u64(0);
        let mut kept = [0.0; 3];
        for _ in 0..TRIALS {
            let mut truth = Vec::new();
            let mut probabilities = Vec::new();
            let mut ids = Vec::new();
            for (id, class) in (0..3).flat_map(|class| vec![class; patients[class]]).enumerate() {
                for case in self.patient(class, &mut random) {
                    truth.push(class);
                    probabilities.extend(case);
                    ids.push(id);
                }
            }
            let conformal = Conformal::fit(3, &truth, &probabilities, &ids, error_rate);
            for class in [0, 1, 2].repeat(NEW_PATIENTS) {
                kept[class] += f64::from(conformal.set(&self.patient(class, &mut random)[0])[class]);
            }
        }
        kept.map(|kept| kept / (TRIALS * NEW_PATIENTS) as f64)
    }
}

const PLAIN: World = World { sharpness: 1.0, neglect: 0.0, cases: [1, 1] };

#[test]
fn every_class_is_covered_at_the_stated_rate_and_hardly_more() {
    let miscalibrated = World { sharpness: 5.0, neglect: 3.0, ..PLAIN };
    let clustered = [[6, 6], [12, 1], [1, 12]].map(|cases| World { cases, ..miscalibrated });
    let patients = [199, 50, 19];
    for world in [PLAIN, miscalibrated].iter().chain(&clustered) {
        let coverage = world.coverage(patients, 0.05);
        println!("{world:?}: {coverage:.3?}");
        for (covered, patients) in coverage.into_iter().zip(patients) {
            // The theory allows an excess of two patients' votes; 0.005 is three standard errors of the simulation.
            assert!((0.945..0.955 + 2.0 / (patients + 1) as f64).contains(&covered), "{world:?}: {coverage:?}");
        }
    }
}

#[test]
fn a_class_of_too_few_patients_is_never_ruled_out_however_many_cases_they_have() {
    assert_eq!([0.01, 0.05, 0.07, 0.1, 0.2, 0.9].map(Conformal::patients_needed), [99, 19, 14, 9, 4, 1]);
    for (patients, guaranteed) in [(18, false), (19, true)] {
        let ids = Vec::from_iter((0..900).map(|case| case % patients));
        let conformal = Conformal::fit(2, &[0; 900], &[0.9, 0.1].repeat(900), &ids, 0.05);
        assert_eq!((conformal.classes()[0].patients, conformal.is_guaranteed(0)), (patients, guaranteed));
        assert_eq!(conformal.set(&[0.0, 0.0]), [!guaranteed, true]);
        assert_eq!([0.9, f64::NAN].map(|first| conformal.set(&[first, 0.1])[0]), [true; 2]);
        assert!(!conformal.is_guaranteed(1) && conformal.is_valid(2));
    }
}

#[test]
fn repeating_a_patients_cases_changes_nothing() {
    let fit = |ids: Vec<usize>| {
        let probabilities = Vec::from_iter(ids.iter().map(|&id| (id + 1) as f64 / 100.0));
        Conformal::fit(1, &vec![0; ids.len()], &probabilities, &ids, 0.05)
    };
    let once = fit((0..59).collect());
    assert_eq!(once.classes()[0].threshold, 0.03);
    assert_eq!(fit((0..59).flat_map(|id| vec![id; 3 + id % 7]).collect()), once);
}

#[test]
fn a_stored_calibration_is_checked() {
    let is_valid = |error_rate: f64, patients: usize, threshold: f64, classes| {
        let class = serde_json::json!({"patients": patients, "threshold": threshold});
        let stored = serde_json::json!({"error_rate": error_rate, "classes": [class]});
        serde_json::from_value::<Conformal>(stored).unwrap().is_valid(classes)
    };
    assert!(is_valid(0.05, 19, 0.3, 1) && is_valid(0.05, 0, 0.0, 1));
    for (error_rate, patients, threshold, classes) in
        [(0.05, 19, 0.3, 2), (0.05, 18, 0.3, 1), (0.05, 19, 1.1, 1), (0.05, 19, -0.1, 1), (0.0, 19, 0.0, 1)]
    {
        assert!(!is_valid(error_rate, patients, threshold, classes), "{error_rate} {patients} {threshold}");
    }
}

#[test]
fn reliability_bins_the_predicted_class_and_passes_over_gaps() {
    let mut outcomes = Outcomes {
        folds: 0,
        classes: vec!["a".into(), "b".into()],
        truth: vec![0, 1, 1, 1, 0],
        predicted: vec![0, 0, 1, 1, 0],
        probabilities: Some(vec![1.0, 0.0, 0.92, 0.08, 0.4, 0.6, 0.45, 0.55, f64::NAN, f64::NAN]),
        patient: (0..5).collect(),
    };
    let found = Reliability::of(&outcomes, 0).unwrap();
    let bins: Vec<_> = found.bins.iter().map(|bin| (bin.cases, bin.accuracy.value)).collect();
    assert_eq!(bins, [(2, Some(1.0)), (2, Some(0.5))]);
    assert!((found.calibration_error - (0.425 + 0.46) / 2.0).abs() < 1e-12);
    outcomes.probabilities = Some(vec![f64::NAN; 10]);
    assert_eq!(Reliability::of(&outcomes, 0), None);
}

#[test]
fn a_share_is_no_surer_for_repeating_each_patient() {
    let share = |copies: usize| Estimate::proportion((0..40 * copies).map(|case| (case % 40 < 30, case % 40)), 0);
    assert_eq!((share(1).value, share(50)), (Some(0.75), share(1)));
    assert_eq!(share(0), Estimate::default());
}

#[test]
fn a_small_class_in_a_tree_is_covered_at_the_rate_that_is_stated_for_it() {
    const TRIALS: usize = 4000;
    let world = World { sharpness: 3.0, neglect: 1.5, cases: [1, 3] };
    let mut random = Pcg64Mcg::seed_from_u64(0);
    let mut kept = [0.0; 3];
    let mut stated = [None; 3];
    for _ in 0..TRIALS {
        let patients = [[0; 9].as_slice(), &[1; 40], &[2; 6]].concat();
        let scores: Vec<_> = patients.iter().map(|&class| world.patient(class, &mut random)).collect();
        let mut cases = Vec::new();
        for (patient, (&class, scores)) in patients.iter().zip(&scores).enumerate() {
            cases.extend(scores.iter().map(|probabilities| TreeCase { classes: vec![class], probabilities, patient }));
        }
        let conformal = Conformal::fit_tree(3, &[vec![0], vec![1, 2], vec![1], vec![2]], &cases, 0.05);
        assert!(conformal.is_valid(3));
        stated = [0, 1, 2].map(|class| conformal.error_rate_of(class));
        for class in [0, 1, 2].repeat(10) {
            kept[class] +=
                f64::from(conformal.set(&world.patient(class, &mut random)[0])[class]) / (10 * TRIALS) as f64;
        }
    }
    assert_eq!(stated, [Some(0.1), Some(0.05), Some(1.0 / 7.0)]);
    for (kept, rate) in kept.iter().zip(stated) {
        assert!((1.0 - rate.unwrap() - 0.01..0.99).contains(kept), "{kept} at {rate:?}");
    }
}
