//! Selection and the five classifiers.

use lungscope_stats::{
    Classifier, ClassifierKind, ClassifierSettings, FitError, RankSum, Selection, SelectionSettings,
};
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64Mcg;
use serde_json::{Value, json};

const KINDS: [ClassifierKind; 5] = [
    ClassifierKind::Knn,
    ClassifierKind::LinearSvm,
    ClassifierKind::RbfSvm,
    ClassifierKind::Forest,
    ClassifierKind::Logistic,
];

/// Noise, in which the column numbered as a row's class is raised by `signal`.
fn table(labels: &[usize], width: usize, signal: f64, seed: u64) -> Vec<Vec<f64>> {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let mut cell = |raised: bool| random.sample::<f64, _>(StandardNormal) + signal * f64::from(raised);
    labels.iter().map(|&label| (0..width).map(|column| cell(column == label)).collect()).collect()
}

fn single(rows: &[Vec<f64>]) -> Vec<Vec<f32>> {
    rows.iter().map(|row| row.iter().map(|&value| value as f32).collect()).collect()
}

#[test]
fn every_classifier_finds_the_classes_and_gives_an_absent_one_nothing() {
    for present in [&[1, 3][..], &[0, 2, 3]] {
        let labels = present.repeat(30);
        let train = table(&labels, 5, 4.0, 0);
        let test = table(&labels, 5, 4.0, 1);
        for kind in KINDS {
            let classifier = Classifier::fit(kind, &train, &labels, 4, &ClassifierSettings::default()).unwrap();
            assert_eq!(classifier.check(5, 4), Ok(()));
            let answers: Vec<_> = test.iter().map(|row| classifier.probabilities(row)).collect();
            let right = answers.iter().zip(&labels).filter(|(answer, label)| answer[**label] > 0.5).count();
            assert!(right * 100 >= labels.len() * 93, "{kind}: {right}");
            let known = |answer: &Vec<f64>| present.iter().map(|&class| answer[class]).sum::<f64>();
            assert!(answers.iter().all(|answer| (known(answer) - 1.0).abs() < 1e-12), "{kind}");
        }
    }
}

#[test]
fn labels_unrelated_to_the_features_give_chance_through_the_whole_chain() {
    let labels = [0, 1].repeat(40);
    let mut means = [0.0; KINDS.len()];
    for seed in 0..12 {
        let [train, test] = [seed, seed + 100].map(|seed| single(&table(&labels, 200, 0.0, seed)));
        let selection = Selection::fit(&train, &labels, 2, &SelectionSettings::default()).unwrap();
        let [train, test] = [train, test].map(|rows| Vec::from_iter(rows.iter().map(|row| selection.apply(row))));
        for (kind, mean) in KINDS.into_iter().zip(&mut means) {
            let classifier = Classifier::fit(kind, &train, &labels, 2, &ClassifierSettings::default()).unwrap();
            let scores = |class| test.iter().skip(class).step_by(2).map(|row| classifier.probabilities(row)[1]);
            *mean += RankSum::of(&Vec::from_iter(scores(1)), &Vec::from_iter(scores(0))).unwrap().auc / 12.0;
        }
    }
    assert!(means.iter().all(|mean| (mean - 0.5).abs() < 0.06), "{means:?}");
}

#[test]
fn weighing_classes_finds_more_of_a_rare_one() {
    let labels = [0, 0, 0, 0, 0, 0, 0, 0, 0, 1].repeat(20);
    let train = table(&labels, 2, 1.0, 0);
    let rare = table(&[1; 200], 2, 1.0, 1);
    for kind in KINDS {
        let [plain, weighed] = [false, true].map(|weigh_classes| {
            let settings = ClassifierSettings { weigh_classes, ..ClassifierSettings::default() };
            let classifier = Classifier::fit(kind, &train, &labels, 2, &settings).unwrap();
            rare.iter().filter(|row| classifier.probabilities(row)[1] > 0.5).count()
        });
        assert!(weighed > plain + 10, "{kind}: {plain} and {weighed}");
    }
}

#[test]
fn the_smallest_and_flattest_tables_give_probabilities() {
    for rows in [[0.0, 1.0, 1.0], [7.0; 3], [-1e15, 1e15, 0.0], [1.0, 1.0_f64.next_up(), 1.0]] {
        for kind in KINDS {
            let rows = rows.map(|value| vec![value]);
            let classifier = Classifier::fit(kind, &rows, &[0, 1, 2], 3, &ClassifierSettings::default()).unwrap();
            let answer = classifier.probabilities(&rows[0]);
            assert!(answer.iter().all(|share| (0.0..=1.0).contains(share)), "{kind} on {rows:?}: {answer:?}");
            assert_eq!(classifier.check(1, 3), Ok(()), "{kind} on {rows:?}");
        }
    }
}

#[test]
fn gaps_and_constant_columns_count_as_the_training_mean() {
    let nan = f32::NAN;
    let rows = [vec![1.0, 0.1, nan], vec![3.0, 0.1, nan], vec![nan, 0.1, nan]];
    for variance in [0.0, 1.0] {
        let selection = Selection::fit(&rows, &[0, 1, 1], 2, &SelectionSettings { variance, alpha: 0.0 }).unwrap();
        assert_eq!((selection.components(), selection.kept()), (1, 1));
        assert_eq!(selection.apply(&[5.0, 99.0, 99.0]), [3.0]);
        assert_eq!(selection.apply(&[f32::INFINITY, nan, 0.0]), [0.0]);
    }
}

#[test]
fn a_penalty_that_leaves_nothing_keeps_the_best_and_says_so() {
    let labels = [2, 4].repeat(40);
    let mut rows = single(&table(&labels, 4, 3.0, 0));
    rows.iter_mut().for_each(|row| row.push(row[2]));
    for variance in [0.0, 0.95] {
        let fit = |alpha| Selection::fit(&rows, &labels, 5, &SelectionSettings { variance, alpha }).unwrap();
        let usual = fit(0.01);
        let harsh = fit(9.0);
        assert!(!usual.none_survived() && harsh.none_survived() && harsh.kept() == 1);
        assert!(harsh.apply(&rows[0]) > harsh.apply(&rows[1]) && harsh.check(5).is_ok());
    }
}

#[test]
fn what_cannot_be_fitted_is_refused() {
    let fit = |rows: &[Vec<f64>], labels: &[usize]| {
        let selection = Selection::fit(&single(rows), labels, 2, &SelectionSettings::default());
        (selection.err(), Classifier::fit(ClassifierKind::Knn, rows, labels, 2, &ClassifierSettings::default()).err())
    };
    let one = vec![1.0];
    let two = vec![2.0];
    assert_eq!(fit(&[], &[]), (Some(FitError::OneClass), Some(FitError::OneClass)));
    assert_eq!(fit(&[one.clone(), two.clone()], &[0, 2]), (Some(FitError::Shape), Some(FitError::Shape)));
    assert_eq!(fit(&[one, vec![]], &[0, 1]), (Some(FitError::Shape), Some(FitError::Shape)));
    assert_eq!(fit(&[two, vec![f64::NAN]], &[0, 1]), (Some(FitError::NoSpread), Some(FitError::NotFinite)));
    assert!(ClassifierSettings { cost: f64::NAN, ..ClassifierSettings::default() }.check().is_err());
    assert!(SelectionSettings { variance: 95.0, alpha: 0.01 }.check().is_err());
}

/// Every copy of `value` with one number changed or one list shortened.
fn damaged(value: &Value) -> Vec<Value> {
    let within = |place: &dyn Fn(&mut Value) -> &mut Value| {
        let put = |part| {
            let mut copy = value.clone();
            *place(&mut copy) = part;
            copy
        };
        Vec::from_iter(damaged(place(&mut value.clone())).into_iter().map(put))
    };
    match value {
        Value::Array(items) if !items.is_empty() => {
            let inner = (0..items.len()).flat_map(|at| within(&move |copy| &mut copy[at]));
            inner.chain([json!([]), json!(items[1..])]).collect()
        }
        Value::Object(fields) => fields.keys().flat_map(|key| within(&move |copy| &mut copy[key])).collect(),
        _ => vec![json!(0), json!(1), json!(u64::MAX), json!(-1e300), Value::Null],
    }
}

#[test]
fn a_damaged_model_is_refused_or_answers_without_a_panic() {
    let labels = [0, 1, 2].repeat(2);
    let rows = table(&labels, 2, 1.0, 0);
    for kind in KINDS {
        let fitted =
            Classifier::fit(kind, &rows, &labels, 3, &ClassifierSettings { trees: 2, ..ClassifierSettings::default() });
        let copies = damaged(&json!(fitted.unwrap())).into_iter().flat_map(serde_json::from_value::<Classifier>);
        let (sound, refused): (Vec<_>, Vec<_>) = copies.partition(|copy| copy.check(2, 3).is_ok());
        assert!(
            !refused.is_empty() && sound.iter().all(|copy| rows.iter().all(|row| copy.probabilities(row).len() == 3))
        );
    }
    for variance in [0.0, 0.95] {
        let fitted = Selection::fit(&single(&rows), &labels, 3, &SelectionSettings { variance, alpha: 0.0 });
        let copies = damaged(&json!(fitted.unwrap())).into_iter().flat_map(serde_json::from_value::<Selection>);
        let (sound, refused): (Vec<_>, Vec<_>) = copies.partition(|copy| copy.check(2).is_ok());
        assert!(!refused.is_empty() && sound.iter().all(|copy| copy.apply(&[1.0, 2.0]).len() == copy.kept()));
    }
}

#[test]
fn the_number_of_threads_changes_no_classifier() {
    let labels = [0, 1, 2].repeat(30);
    let rows = table(&labels, 6, 1.0, 0);
    let all = || KINDS.map(|kind| Classifier::fit(kind, &rows, &labels, 3, &ClassifierSettings::default()));
    let on = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(all);
    assert!(on(1) == on(3));
}

/// Model files hold this form. The answers are worked out by hand.
#[test]
fn the_stored_form_keeps_its_meaning() {
    let machine = json!([{ "weights": [2.0], "bias": -1.0, "slope": 0.5, "offset": 0.25 }]);
    let sigmoid = |logit: f64| 1.0 / (1.0 + (-logit).exp());
    let near = json!({ "count": 2, "rows": [[2.0], [9.0], [4.0]], "labels": [0, 0, 1], "class_weights": [1.0, 3.0] });
    let basis = json!({ "gamma": 0.5, "vectors": [[1.0]] });
    for (fitted, first) in [
        (json!({ "neighbours": near }), 0.25),
        (json!({ "svm": { "basis": null, "machines": machine } }), sigmoid(2.75)),
        (json!({ "svm": { "basis": basis, "machines": machine } }), sigmoid((-2.0_f64).exp() - 0.25)),
        (json!({ "forest": [[{ "split": [0, 3.0, 2] }, { "leaf": [4, 1] }, { "leaf": [0, 1] }]] }), 0.8),
        (json!({ "logistic": [[1.0, -2.0], [0.0, 0.5]] }), sigmoid(0.5)),
    ] {
        let stored = json!({ "inputs": 1, "classes": 3, "present": [1, 2], "fitted": fitted });
        let classifier: Classifier = serde_json::from_value(stored).unwrap();
        assert!(classifier.check(1, 3).is_ok() && (classifier.probabilities(&[3.0])[1] - first).abs() < 1e-12);
    }
    for (outputs, expected) in [(json!({ "columns": [1] }), 6.0), (json!({ "axes": [[1.0, -0.5]] }), -2.0)] {
        let columns = [[1.0, 0.5], [0.0, 2.0]];
        let stored = json!({ "columns": columns, "outputs": outputs, "components": 2, "none_survived": false });
        assert_eq!(serde_json::from_value::<Selection>(stored).unwrap().apply(&[3.0, 3.0]), [expected]);
    }
}

#[test]
fn neighbours_found_in_a_batch_are_those_found_one_by_one_even_among_ties_far_from_the_origin() {
    let mut random = Pcg64Mcg::seed_from_u64(0);
    for offset in [0.0, 1e4] {
        let mut row = |_| (0..6).map(|_| offset + f64::from(random.random_range(0..4)) / 3.0).collect::<Vec<_>>();
        let rows: Vec<_> = (0..1500).map(&mut row).collect();
        let (train, test) = rows.split_at(1200);
        let labels: Vec<_> = (0..train.len()).map(|case| case % 3).collect();
        let knn = Classifier::fit(ClassifierKind::Knn, train, &labels, 3, &ClassifierSettings::default()).unwrap();
        assert!(knn.probabilities_of_all(test).into_iter().eq(test.iter().map(|row| knn.probabilities(row))));
    }
}
