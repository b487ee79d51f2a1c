//! No held-out label may reach the answers of its own fold, whatever the head.
//!
//! Each test trains on two folds, falsifies the labels of the first, and trains again on the same split. The other fold
//! then learns only from false labels, so whatever the first fold borrows from it changes for certain.

use std::collections::HashSet;

use crate::classical::table;
use crate::lab::{Lab, Row};
use crate::networks::{annotation_xml, region};
use crate::{ct, patterns};

/// At this error rate, a fold's few validation patients are enough for confident calls.
const TWO_FOLDS: &str = "--set split.folds=2 --set split.validation=0.34 --set trust.error_rate=0.3";

fn patients_of_first_fold(lab: &Lab, run: &str) -> HashSet<String> {
    let rows = lab.rows(&format!("{run}/splits.csv")).into_iter();
    rows.filter(|row| row["fold"] == "0").map(|row| row["patient"].clone()).collect()
}

/// Writes `swapped.csv`, in which the first fold of `run` has ADC for SCC, and SCC for ADC.
fn swap_labels(lab: &Lab, sheet: &str, run: &str) {
    let patients = patients_of_first_fold(lab, run);
    let swap = |row: &str| {
        if !row.split(',').any(|cell| patients.contains(cell)) {
            row.to_owned()
        } else if row.contains("ADC") {
            row.replace("ADC", "SCC")
        } else {
            row.replace("SCC", "ADC")
        }
    };
    lab.write("swapped.csv", lab.text(sheet).lines().map(|row| swap(row) + "\n").collect::<String>());
}

/// Checks that the two runs give their first fold the same probabilities, calls and statuses, and that the other fold
/// did notice the change. Gives the first fold's rows.
#[track_caller]
fn assert_same_first_fold(lab: &Lab, honest: &str, falsified: &str) -> Vec<Row> {
    let patients = patients_of_first_fold(lab, honest);
    let answers = |run: &str| -> (Vec<Row>, Vec<Row>) {
        let mut rows = lab.rows(&format!("{run}/predictions.csv"));
        rows.iter_mut().for_each(|row| drop(row.remove("label")));
        rows.into_iter().partition(|row| patients.contains(&row["patient"]))
    };
    let (first, second) = answers(honest);
    let (first_again, second_again) = answers(falsified);
    assert!(first.len() >= 10);
    assert_eq!(first, first_again, "{honest}");
    assert_ne!(second, second_again, "{honest}");
    first
}

#[track_caller]
fn assert_no_leak(lab: &Lab, sheet: &str, run: &str, options: &str) {
    lab.run(&format!("train {sheet} -o {run} {options} {TWO_FOLDS}"));
    swap_labels(lab, sheet, run);
    lab.run(&format!("train swapped.csv -o {run}-swapped --splits {run} {options} {TWO_FOLDS}"));
    let rows = assert_same_first_fold(lab, run, &format!("{run}-swapped"));
    // Only a confident call shows that the thresholds took part.
    assert!(rows.iter().any(|row| row["status"] == "confident"), "{run}");
}

/// Forty slides of four tiles.
fn slides() -> Lab {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..40 {
        let (label, colour) = [("ADC", [150, 90, 200]), ("SCC", [215, 90, 110])][patient % 2];
        lab.slide(&format!("{patient}.svs"), 512, colour.map(|channel| channel + patient as u8 / 4), |_, _| true);
        sheet += &format!("{patient}.svs,{label},p{patient}\n");
    }
    lab.write("slides.csv", sheet);
    lab
}

#[test]
fn no_head_on_slides_leaks() {
    let lab = slides();
    let training = "--set train.epochs=10 --set train.rate=0.01 --set train.learners=3";
    for (run, options) in [
        ("attention", format!("{training} --set head.projection=32")),
        ("mean", format!("{training} --set head.kind=mean")),
        ("tile", format!("{training} --recipe biopsy-tiles")),
        ("linear", format!("{training} --recipe biopsy-tiles --set head.kind=linear")),
        ("classical", "--set head.kind=classical".into()),
        ("search", format!("{training} --search head.kind=attention,mean --search train.case_shift=0,8")),
    ] {
        assert_no_leak(&lab, "slides.csv", run, &format!("--encoder seeded --set encoder.input=32 {options}"));
    }
}

#[test]
fn a_classical_head_on_a_table_does_not_leak() {
    let lab = Lab::new();
    table(&lab, "cohort", 80);
    assert_no_leak(&lab, "cohort.csv", "run", "--recipe ct-radiomics");
}

#[test]
fn no_head_on_scans_leaks_nor_one_that_starts_from_another() {
    let lab = Lab::new();
    lab.scans("cohort", &["ADC", "SCC"], 48);
    assert_no_leak(
        &lab,
        "cohort.csv",
        "linear",
        "--recipe ct --encoder seeded --set train.rate=0.01 --set train.learners=3",
    );
    assert_no_leak(&lab, "cohort.csv", "network", ct::NETWORK);

    let classical = "--recipe ct-radiomics --set head.layer=block2 --set trust.error_rate=0.3";
    lab.run(&format!("train cohort.csv -o classical --init network {classical}"));
    lab.run(&format!("train swapped.csv -o classical-swapped --init network-swapped {classical}"));
    assert_same_first_fold(&lab, "classical", "classical-swapped");

    // The network was trained on every fold's validation patients, so they must not vouch for a call.
    lab.run(&format!("train cohort.csv -o tuned --init network {} {TWO_FOLDS} --set train.seed=1", ct::NETWORK));
    for run in ["classical", "tuned"] {
        assert_eq!(lab.json(&format!("{run}/metrics.json"))["statuses"]["confident"], 0, "{run}");
        assert!(lab.text(&format!("{run}/report.html")).contains("could not be calibrated"), "{run}");
    }
}

#[test]
fn held_out_annotations_do_not_change_a_pattern_models_fold() {
    let lab = patterns::cohort();
    let options = format!(
        "--recipe patterns {} --set train.rate=0.01 --set split.folds=2 --set trust.error_rate=0.3",
        patterns::SMALL
    );
    lab.run(&format!("train own.csv -o run {options}"));
    // This changes how many tiles each pattern has, and so how many overlapping ones would balance the classes.
    for (number, patient) in patients_of_first_fold(&lab, "run").iter().enumerate() {
        let pattern = ["acinar", "solid"].get(number).unwrap_or(&"lepidic");
        lab.write(&format!("{}.xml", &patient[1..]), annotation_xml(&[region(pattern, 0, 768)]));
    }
    lab.run(&format!("train own.csv -o falsified --splits run {options}"));
    assert_same_first_fold(&lab, "run", "falsified");
}

#[test]
fn a_tile_models_out_of_distribution_detector_does_not_depend_on_which_fold_is_first() {
    let lab = slides();
    let options =
        "--recipe biopsy-tiles --encoder seeded --set encoder.frozen=1 --set train.epochs=1 --set split.folds=2";
    lab.run(&format!("train slides.csv -o run {options}"));
    lab.write("renumbered.csv", lab.text("run/splits.csv").replace(",0\n", ",2\n"));
    lab.run(&format!("train slides.csv -o renumbered --splits renumbered.csv {options}"));
    let centre = |run: &str| {
        let model = lungscope_nn::Weights::from_safetensors(&lab.bytes(&format!("{run}/model.safetensors"))).unwrap();
        model.tensors["scope.mean"].values().to_vec()
    };
    assert!(lab.bytes("run/model.safetensors") != lab.bytes("renumbered/model.safetensors"));
    assert_eq!(centre("run"), centre("renumbered"));
}
