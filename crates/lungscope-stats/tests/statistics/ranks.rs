//! Tests by rank, and accuracy against confidence.

use lungscope_stats::{Discrimination, KruskalWallis, Outcomes, RankSum, SelectiveAccuracy};

#[test]
fn three_values_above_three_others_happen_once_in_ten() {
    let test = RankSum::of(&[4.0, 5.0, f64::NAN, 6.0], &[1.0, 2.0, 3.0]).unwrap();
    assert!(test.auc == 1.0 && (test.p_value - 0.1).abs() < 1e-12);
    assert_eq!(RankSum::of(&[1.0], &[1.0, 1.0]), Some(RankSum { auc: 0.5, p_value: 1.0 }));
    assert_eq!(RankSum::of(&[1.0], &[f64::NAN]), None);
}

#[test]
fn an_empty_group_has_no_pairs_and_the_others_keep_their_places() {
    let test = KruskalWallis::of(&[vec![1.0, 2.0], vec![], vec![3.0, 4.0], vec![5.0, 6.0]]).unwrap();
    assert_eq!(Vec::from_iter(test.pairs.iter().map(|pair| (pair.first, pair.second))), [(0, 2), (0, 3), (2, 3)]);
    assert_eq!(KruskalWallis::of(&[vec![1.0], vec![]]), None);
}

#[test]
fn more_cases_of_the_same_patients_are_no_more_evidence() {
    let scores = [0.9, 0.8, 0.7, 0.3, 0.2, 0.1];
    let positive = [true, true, true, false, false, false];
    let of =
        |patients: Vec<usize>| Discrimination::of(&scores.repeat(5), &positive.repeat(5), &patients, 0, 0).unwrap();
    let few = of([0, 1, 2, 3, 4, 5].repeat(5));
    let many = of((0..30).collect());
    assert!((few.p_value - 0.1).abs() < 1e-12 && !few.predictive && many.predictive && few.auc.low < many.auc.low);
    assert_eq!(Discrimination::of(&[0.1, f64::NAN], &[true, false], &[0, 1], 0, 0), None);
}

#[test]
fn a_threshold_counts_the_cases_at_or_above_it() {
    let outcomes = Outcomes {
        classes: vec!["a".into(), "b".into()],
        truth: vec![0, 0],
        predicted: vec![0, 1],
        probabilities: Some(vec![0.6, 0.4, 0.5, 0.5]),
        patient: vec![0, 1],
        folds: 0,
    };
    let points = SelectiveAccuracy::by_threshold(&outcomes, 0);
    let points = Vec::from_iter(points.iter().map(|point| (point.threshold, point.share, point.accuracy.value)));
    assert_eq!(points, [(0.5, 1.0, Some(0.5)), (0.55, 0.5, Some(1.0)), (0.6, 0.5, Some(1.0))]);
}
