//! One part of a slide is never outvoted by the rest: a small tumour, a second subtype, or another organ.

use serde_json::Value;

use crate::lab::{Lab, QUICK, WIDTH, signal_of};
use crate::stored::stored;

const LABELS: [&str; 3] = ["benign", "ADC", "SCC"];
/// A fourth kind of tile, which no training case has.
const FOREIGN: usize = 3;

fn signal(class: usize) -> Vec<f32> {
    match class {
        FOREIGN => (0..WIDTH).map(|feature| if feature < 6 { signal_of(0)[feature] } else { 4.0 }).collect(),
        _ => signal_of(class).iter().map(|value| 1.5 * value).collect(),
    }
}

/// Writes a bag with so many tiles of each label, and then of foreign tissue.
fn composed(lab: &Lab, name: &str, counts: [usize; 4], seed: u64) {
    let tiles: Vec<_> = (0..4).flat_map(|class| vec![signal(class); counts[class]]).collect();
    lab.bag_of(name, &tiles, seed);
}

/// Writes `pure.csv`, in which every case is one class throughout.
fn pure_cohort(lab: &Lab, tiles: usize) {
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..150 {
        let mut counts = [0; 4];
        counts[patient % 3] = tiles;
        composed(lab, &format!("pure/{patient}.npy"), counts, patient as u64);
        sheet += &format!("pure/{patient}.npy,{},{patient}\n", LABELS[patient % 3]);
    }
    lab.write("pure.csv", sheet);
}

/// The model's answers for ten such slides.
fn answers(lab: &Lab, model: &str, counts: [usize; 4]) -> Vec<Value> {
    (0..10).for_each(|slide| composed(lab, &format!("new/{slide}.npy"), counts, 1000 + slide));
    lab.run(&format!("diagnose {model} new --json")).objects()
}

fn called(answers: &[Value], calls: &[&str]) -> usize {
    answers.iter().filter(|answer| calls.iter().any(|call| answer["call"] == *call)).count()
}

/// What holds for every model, however old.
#[track_caller]
fn assert_no_part_is_outvoted(lab: &Lab, model: &str) {
    let benign = answers(lab, model, [500, 0, 0, 0]);
    assert!(called(&benign, &["benign"]) >= 8, "{benign:?}");
    assert_eq!(called(&answers(lab, model, [0, 100, 0, 0]), &["ADC"]), 10);
    for counts in [[495, 5, 0, 0], [1980, 0, 20, 0], [60, 40, 0, 0]] {
        let answers = answers(lab, model, counts);
        assert_eq!(called(&answers, &["benign"]), 0, "{counts:?}");
        assert!(answers.iter().all(|answer| answer["suspicious_tiles"].as_u64() > Some(0)), "{counts:?}");
    }
    for answer in answers(lab, model, [0, 30, 70, 0]) {
        assert_eq!((&answer["status"], &answer["call"]), (&"uncertain".into(), &"NSCLC".into()), "{answer}");
        assert!((answer["mixture"]["ADC"].as_f64().unwrap() - 0.3).abs() < 0.05, "{answer}");
        assert!(["SCC in", "ADC in"].iter().all(|name| answer["explanation"].as_str().unwrap().contains(name)));
    }
    for counts in [[55, 0, 0, 45], [85, 0, 0, 15]] {
        assert!(answers(lab, model, counts).iter().all(|answer| answer["call"].is_null()), "{counts:?}");
    }
}

#[test]
fn every_head_of_features_finds_a_small_tumour_after_training_on_pure_cases() {
    let undiluted = format!("{QUICK} --set train.learners=5 --set train.dilution=0");
    let attention = format!("{QUICK} --set train.learners=5");
    let [knn, forest] =
        ["knn", "forest"].map(|kind| format!("--set head.kind=classical --set head.classifiers={kind}"));
    let mean = "--set head.kind=mean".to_owned();
    for (tiles, options) in
        [(1, &attention), (20, &attention), (20, &undiluted), (20, &mean), (1, &knn), (20, &knn), (20, &forest)]
    {
        let lab = Lab::new();
        pure_cohort(&lab, tiles);
        lab.run(&format!("train pure.csv -o run {options}"));
        assert_no_part_is_outvoted(&lab, "run");
        assert_eq!(called(&answers(&lab, "run", [450, 0, 50, 0]), &["malignant", "SCC"]), 10, "{tiles} {options}");
    }
}

#[test]
fn a_model_that_was_stored_without_calibration_on_tiles_is_guarded_too() {
    let lab = Lab::new();
    lab.write("model.safetensors", stored("format-2/attention.safetensors"));
    assert_no_part_is_outvoted(&lab, "model.safetensors");
}

#[test]
fn foreign_tissue_along_one_side_of_the_grid_is_noticed() {
    let lab = Lab::new();
    lab.write("model.safetensors", stored("format-2/attention.safetensors"));
    // In rows of ten, so that an even sample of 128 tiles would lie in one column.
    let tiles: Vec<_> = (0..1280).map(|tile| signal(if tile % 10 < 4 { FOREIGN } else { 1 })).collect();
    lab.bag_of("side.npy", &tiles, 0);
    assert_eq!(lab.run("diagnose model.safetensors side.npy --json").objects()[0]["status"], "out_of_scope");
}

#[test]
fn a_label_called_benign_is_guarded_even_without_a_tree() {
    let lab = Lab::new();
    pure_cohort(&lab, 20);
    lab.write("flat.toml", "[train]\ndilution = 0.0\n");
    lab.run(&format!("train pure.csv --recipe flat.toml -o run {QUICK} --set train.learners=5"));
    assert_eq!(called(&answers(&lab, "run", [495, 5, 0, 0]), &["benign"]), 0);
}

#[test]
fn a_tile_model_finds_a_small_tumour_and_its_report_shows_the_tiles() {
    let lab = Lab::new();
    let colours = [[235, 150, 195], [170, 110, 200], [200, 90, 130]];
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..75 {
        lab.slide(&format!("{patient}.svs"), 768, colours[patient % 3], |_, _| true);
        sheet += &format!("{patient}.svs,{},{patient}\n", LABELS[patient % 3]);
    }
    lab.write("own.csv", sheet);
    let options = "--encoder seeded --set encoder.frozen=1 --set train.rate=0.01 --set split.validation=0.3";
    lab.run(&format!("train own.csv --recipe biopsy-tiles -o run {options}"));
    // Of 225 tiles, the first so many are of one class and the rest of another.
    let diagnose = |name: &str, count: u32, [first, rest]: [usize; 2]| {
        let class = |x: u32, y: u32| if y / 256 * 15 + x / 256 < count { first } else { rest };
        lab.painted(&format!("{name}.svs"), 15 * 256, |x, y| Some(colours[class(x, y)]));
        lab.run(&format!("diagnose run {name}.svs --json -o out")).objects().remove(0)
    };
    assert_eq!(diagnose("clear", 0, [1, 0])["call"], "benign");
    assert!(lab.text("out/clear.html").contains("No tile exceeds the malignancy threshold"));
    let focus = diagnose("focus", 3, [1, 0]);
    assert!(focus["call"] != "benign" && focus["suspicious_tiles"] == 3, "{focus}");
    assert!(lab.text("out/focus.html").contains("3 of 225 tiles look malignant"));
    assert!(["malignant", "ADC"].contains(&diagnose("tenth", 23, [1, 0])["call"].as_str().unwrap()));
    assert_eq!(diagnose("mixed", 68, [1, 2])["call"], "NSCLC");
}
