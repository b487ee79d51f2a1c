//! Readers, sites, quartiles and balance.

use lungscope_stats::{Agreement, Balance, BalanceTest, Kappa, KappaBand, Quartiles, Readings, SiteTest, quantile};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

/// One character a case: a digit for a class, anything else for a blank.
fn agreement(truth: &str, readers: &[&str]) -> Agreement {
    let parse = |text: &str| text.chars().map(|mark| mark.to_digit(3).map(|class| class as usize)).collect();
    let readings = Readings {
        classes: ["a", "b", "c"].map(String::from).to_vec(),
        truth: parse(truth),
        patient: (0..truth.len()).collect(),
        readers: readers.iter().map(|&ratings| (ratings.to_owned(), parse(ratings))).collect(),
    };
    Agreement::of(&readings, 0)
}

#[test]
fn blank_ratings_and_labels_are_passed_over() {
    let found = agreement("0011.2", &["0011.2", "01110.", "0..10."]);
    // The last case has one rating. In the other five, 4 of 5 agree and the classes have equal shares.
    assert_eq!(found.shared_cases, 5);
    assert!((found.fleiss_kappa.estimate.value.unwrap() - 0.6).abs() < 1e-12);
    assert_eq!(found.fleiss_kappa.band, Some(KappaBand::Moderate));
    let scores: Vec<_> = found.readers.iter().map(|reader| (reader.cases, reader.accuracy.value)).collect();
    assert_eq!(scores, [(5, Some(1.0)), (4, Some(0.75)), (2, Some(1.0))]);
    assert_eq!(found.readers[1].kappa.estimate.value, Some(0.5));
}

#[test]
fn agreement_needs_two_readers_and_two_classes() {
    for readers in [&[][..], &["012"], &["0..", ".12"], &["111", "111"]] {
        assert_eq!(agreement("012", readers).fleiss_kappa, Kappa::default(), "{readers:?}");
    }
}

#[test]
fn sites_with_one_label_each_give_the_label_away() {
    let test = SiteTest::of(&[vec![9, 0], vec![0, 6], vec![4, 0], vec![0, 0], vec![0, 1]], 0).unwrap();
    assert!((test.cramers_v - 1.0).abs() < 1e-12 && test.p_value < 0.001, "{test:?}");
    // The patient who is alone at a site is guessed from the cohort, wrongly.
    assert_eq!((test.site_accuracy, test.commonest_accuracy), (19.0 / 20.0, 13.0 / 20.0));
}

#[test]
fn sites_of_one_patient_prove_nothing() {
    let sites: Vec<_> = (0..40).map(|site| vec![site % 2, 1 - site % 2]).collect();
    let test = SiteTest::of(&sites, 0).unwrap();
    assert!(test.p_value == 1.0 && (test.cramers_v - test.chance_v).abs() < 1e-9, "{test:?}");
}

#[test]
fn many_small_sites_raise_no_more_false_alarms_than_they_should() {
    let mut random = Pcg64Mcg::seed_from_u64(0);
    let mut site = |size: usize| {
        let first = (0..size).filter(|_| random.random_bool(0.3)).count();
        vec![first, size - first]
    };
    let tables: Vec<Vec<_>> = (0..200).map(|_| (0..20).map(|index| site(1 + index % 4)).collect()).collect();
    let alarms = tables.iter().filter(|table| SiteTest::of(table, 0).unwrap().p_value < 0.05).count();
    assert!((2..=18).contains(&alarms), "{alarms} of 200");
}

#[test]
fn the_site_test_needs_two_sites_and_two_classes() {
    for table in [vec![], vec![vec![3, 4]], vec![vec![3, 0], vec![4, 0]], vec![vec![0, 0], vec![0, 0]]] {
        assert_eq!(SiteTest::of(&table, 0), None);
    }
}

#[test]
fn quartiles_interpolate_and_ignore_gaps() {
    let expected = Quartiles { count: 4, lower: 1.75, median: 3.0, upper: 5.0 };
    assert_eq!(Quartiles::of(&[8.0, 1.0, f64::NAN, 4.0, 2.0]), Some(expected));
    assert_eq!(Quartiles::of(&[f64::NAN]), None);
    assert_eq!(quantile(&[3.0, 1.0], 1.0), Some(3.0));
}

#[test]
fn a_reader_has_a_sensitivity_and_specificity_for_each_class() {
    let classes = agreement("000111.", &["0011112"]).readers.remove(0).classes;
    let thirds = |share: Option<f64>| share.map(|share| (3.0 * share).round());
    let points: Vec<_> =
        classes.iter().map(|class| [class.sensitivity.value, class.specificity.value].map(thirds)).collect();
    assert_eq!(points, [[Some(2.0), Some(3.0)], [Some(3.0), Some(2.0)], [None, Some(3.0)]]);
}

#[test]
fn balance_passes_over_gaps_and_empty_groups() {
    // Of the ten ways to place two values among five, one is as low and one as high.
    let found = Balance::of_values(&[vec![1.0, f64::NAN, 2.0], vec![], vec![3.0, 4.0, 5.0]]).unwrap();
    assert!(found.test == BalanceTest::MannWhitney && (found.p_value - 0.2).abs() < 1e-12, "{found:?}");
    let even = Balance::of_counts(&[vec![10, 0, 20], vec![0; 3], vec![20, 0, 40]], 0);
    assert_eq!(even, Some(Balance { test: BalanceTest::ChiSquare, p_value: 1.0 }));
    assert_eq!(Balance::of_counts(&[vec![3, 1], vec![1, 3]], 0).unwrap().test, BalanceTest::Permutation);
}

#[test]
fn balance_needs_two_groups_and_two_values() {
    for groups in [vec![], vec![vec![1.0, 2.0], vec![f64::NAN]], vec![vec![0.0; 3], vec![-0.0]]] {
        assert_eq!(Balance::of_values(&groups), None);
    }
    for table in [vec![], vec![vec![]], vec![vec![30, 40]], vec![vec![30, 0], vec![4, 0]], vec![vec![0, 0]; 2]] {
        assert_eq!(Balance::of_counts(&table, 0), None);
    }
}
