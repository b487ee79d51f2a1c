//! Repeated splits, the permutation test and `--search`.

use serde_json::Value;

use crate::lab::{Lab, metric, signal_of};
use crate::networks::{annotation_xml, region};

const MEAN: &str = "--set head.kind=mean --set train.epochs=5 --set train.learners=2 --set train.rate=0.02";

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Writes `own.csv`. The bags show only which of four sites they come from, and `is_scc` gives each patient's label.
fn bags_that_show_their_site(lab: &Lab, is_scc: impl Fn(usize, usize) -> bool) {
    let mut sheet = String::from("path,label,patient,site\n");
    for patient in 0..80 {
        let site = patient % 4;
        lab.bag(&format!("{patient}.npy"), 9, &signal_of(site), patient as u64);
        sheet +=
            &format!("{patient}.npy,{},{patient},site{site}\n", if is_scc(site, patient / 4) { "SCC" } else { "ADC" });
    }
    lab.write("own.csv", sheet);
}

#[test]
fn repeats_give_a_mean_and_a_spread_and_leave_the_predictions_as_they_were() {
    let lab = Lab::new();
    bags_that_show_their_site(&lab, |site, number| number < 4 + 4 * site);
    lab.run(&format!("train own.csv -o once {MEAN}"));
    lab.run(&format!("train own.csv -o thrice {MEAN} --set split.repeats=3"));
    assert_eq!(lab.text("once/predictions.csv"), lab.text("thrice/predictions.csv"));
    let metrics = lab.json("thrice/metrics.json");
    let repeated = metrics["retraining"]["repeats"]["metrics"].as_array().unwrap();
    let auc = repeated.iter().find(|metric| metric["name"] == "Macro AUC").unwrap();
    let values = numbers(&auc["values"]);
    assert!(values.len() == 3 && values[0] == metric(&metrics, "macro_auc") && values[1] != values[2], "{values:?}");
    let squares: f64 = values.iter().map(|value| (value - mean(&values)).powi(2)).sum();
    assert!((auc["standard_deviation"].as_f64().unwrap() - (squares / 2.0).sqrt()).abs() < 1e-12);
    assert!(lab.text("thrice/report.html").contains("run 3 times with different random splits"));
}

#[test]
fn a_real_signal_beats_every_permutation_whatever_the_head() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 40);
    lab.scans("scans", &["ADC", "SCC"], 30);
    for options in [
        format!("own.csv {MEAN}"),
        "own.csv --set head.kind=classical --set head.classifiers=logistic".into(),
        "scans.csv --recipe ct --encoder seeded --set train.rate=0.01 --set train.learners=1 --set train.epochs=3"
            .into(),
    ] {
        lab.run(&format!("train {options} -o run --overwrite --set trust.permutations=24 --set split.folds=3"));
        let test = lab.json("run/metrics.json")["retraining"]["permutation_test"].clone();
        assert_eq!((&test["scheme"], &test["p_value"]), (&"patients".into(), &0.04.into()), "{options}: {test}");
        assert!((mean(&numbers(&test["permuted"])) - 0.5).abs() < 0.1, "{options}: {test}");
    }
}

#[test]
fn a_model_that_only_recognises_the_site_fails_the_permutation_test() {
    let lab = Lab::new();
    let mostly_by_site: fn(usize, usize) -> bool = |site, number| (site < 2) == (number < 17);
    for (is_scc, scheme) in [(mostly_by_site, "within_sites"), (|site, _| site < 2, "sites")] {
        bags_that_show_their_site(&lab, is_scc);
        let options = "--set trust.permutations=40 --set train.site_shift=0 --set split.by_site=false";
        lab.run(&format!("train own.csv -o run --overwrite {MEAN} {options}"));
        let metrics = lab.json("run/metrics.json");
        let test = &metrics["retraining"]["permutation_test"];
        assert_eq!(test["scheme"], scheme);
        assert!(test["observed"].as_f64() > Some(0.7) && test["p_value"].as_f64() > Some(0.05), "{test}");
        lab.run(&format!("diagnose run 0.npy -o {scheme}"));
        assert!(lab.text(&format!("{scheme}/0.html")).contains("not significantly higher than with permuted labels"));
    }
}

#[test]
fn a_permutation_test_that_can_show_nothing_is_refused_before_training() {
    let lab = Lab::new();
    lab.small_slides(12);
    let train = "train slides.csv -o run --encoder seeded --recipe biopsy-tiles --set split.folds=2";
    lab.expect(2, &format!("{train} --set trust.permutations=5")).says(&["20 or more"]);
    lab.write("slides/0.xml", annotation_xml(&[region("", 0, 256)]));
    lab.expect(2, &format!("{train} --set trust.permutations=20 --set outlines.inherit=true"))
        .says(&["learns from annotations"]);
    assert!(!lab.path("run").exists());
}

#[test]
fn a_search_keeps_the_setting_that_learns_and_saves_it() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 40);
    // The discriminant would learn at any rate.
    let quick = "--set train.epochs=10 --set train.learners=2 --set head.projection=32 --set head.discriminant=false";
    lab.run(&format!("train own.csv -o searched {quick} --search train.rate=0.0000001,0.01"));
    lab.run(&format!("train own.csv -o given {quick} --set train.rate=0.01"));
    let search = lab.json("searched/metrics.json")["retraining"]["search"].clone();
    assert_eq!((&search["chosen"], numbers(&search["chosen_by_fold"])), (&1.into(), vec![1.0; 5]), "{search}");
    for file in ["predictions.csv", "recipe.toml"] {
        assert_eq!(lab.text(&format!("searched/{file}")), lab.text(&format!("given/{file}")));
    }
    assert!(lab.text("searched/report.html").contains("Hyperparameter search"));

    lab.run("train own.csv -o heads --set train.epochs=2 --search head.kind=attention,mean --search train.class_weights=true,false");
    assert_eq!(lab.json("heads/metrics.json")["retraining"]["search"]["candidates"].as_array().unwrap().len(), 4);
    lab.run("diagnose heads own/000.0.npy");
}

#[test]
fn a_search_that_cannot_be_made_names_its_cause() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 20);
    for (search, cause) in [
        ("train.rate=0.01", "two or more values"),
        ("train.rate", "two or more values"),
        ("train.rat=1,2", "unknown key"),
        ("train.rate=fast,slow", "invalid type"),
        ("train.epochs=0,1", "set it from 1"),
        ("head.trees=1,2", "does not apply"),
        ("tiles.mpp=0.5,1", "`compare`"),
        ("train.learners=1,2", "`compare`"),
        ("train.epochs=1,2 --search train.epochs=3,4", "twice"),
        ("train.epochs=1,2,3,4,5,6,7,8,9 --search train.batch=1,2,3,4,5,6,7,8", "over 64"),
    ] {
        lab.expect(2, &format!("train own.csv -o run --search {search}")).says(&["--search", cause]);
    }
    assert!(!lab.path("run").exists());
}

#[test]
fn predictions_on_unseen_sites_are_saved_and_never_outlive_their_run() {
    let lab = Lab::new();
    bags_that_show_their_site(&lab, |site, number| number < 4 + 4 * site);
    lab.run(&format!("train own.csv -o run {MEAN}"));
    assert_eq!(lab.rows("run/unseen_site_predictions.csv").len(), 80);
    assert_ne!(lab.text("run/unseen_site_predictions.csv"), lab.text("run/predictions.csv"));
    lab.run(&format!("train own.csv -o run --overwrite {MEAN} --set split.by_site=false"));
    assert!(!lab.path("run/unseen_site_predictions.csv").exists());
}
