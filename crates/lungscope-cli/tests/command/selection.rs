//! `tiles.select`: every tile is screened, and a few are read closely.

use crate::lab::{Lab, Outcome, QUICK, WIDTH, signal_of};

const SELECT: &str = "--encoder seeded --set tiles.select=4";
pub const BENIGN: [u8; 3] = [225, 150, 190];
pub const TUMOUR: [u8; 3] = [140, 80, 190];

/// Trains `run` on slides of nine tiles.
pub fn train_on_slides(lab: &Lab, options: &str) -> Outcome {
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..20 {
        let (label, colour) = [("benign", BENIGN), ("ADC", TUMOUR)][patient % 2];
        lab.slide(&format!("slides/{patient}.svs"), 768, colour, |_, _| true);
        sheet += &format!("slides/{patient}.svs,{label},{patient}\n");
    }
    lab.write("own.csv", sheet);
    lab.run(&format!("train own.csv -o run {options} {QUICK} --set split.folds=2"))
}

#[test]
fn a_slide_gives_one_answer_whole_under_a_budget_and_from_its_feature_files() {
    let lab = Lab::new();
    train_on_slides(&lab, SELECT).says(&["Screening about"]);
    lab.painted("new.svs", 1536, |x, y| Some(if (x, y) == (512, 768) { TUMOUR } else { BENIGN }));
    let answer = |input: &str| lab.run(&format!("diagnose run {input} --json")).objects().remove(0);
    let in_time = answer("new.svs --budget 60s --cache other");
    let whole = answer("new.svs -o out");
    assert!(whole["tiles"] == 36 && whole["tiles_read_closely"] == 4 && whole["call"] != "benign", "{whole}");
    assert_eq!(whole["probabilities"], in_time["probabilities"]);

    lab.run(&format!("embed new.svs -o features --layout clam {SELECT}"));
    assert_eq!(answer("features/h5_files/new.h5")["probabilities"], whole["probabilities"]);
    let without_positions = answer("features/pt_files/new.pt");
    let benign = |answer: &serde_json::Value| answer["probabilities"]["benign"].as_f64().unwrap();
    assert!((benign(&without_positions) - benign(&whole)).abs() < 1e-5 && without_positions["tiles"] == 36);

    let tiles = lab.json("out/new.geojson")["features"].as_array().unwrap().clone();
    let weight = |tile: &serde_json::Value| tile["properties"]["measurements"]["Tiles represented"].as_f64().unwrap();
    assert_eq!((tiles.len(), tiles.iter().map(weight).sum::<f64>()), (36, 36.0));
    let focus = tiles.iter().find(|tile| tile["geometry"]["coordinates"][0][0] == serde_json::json!([512.0, 768.0]));
    assert_eq!(weight(focus.unwrap()), 1.0);
    assert!(lab.text("out/new.html").contains("4 of 36 tiles were read closely"));
    assert!(lab.text("run/methods.txt").contains("farthest-point sampling"));

    lab.run("embed new.svs -o all --encoder seeded");
    lab.expect(1, "diagnose run all/new.h5").says(&["4 of them selected"]);
}

#[test]
fn the_screening_features_are_those_of_a_full_pass_and_are_made_once() {
    let lab = Lab::new();
    lab.slide("a.svs", 1024, BENIGN, |_, _| true);
    let cached = || lab.path(".cache/features").read_dir().unwrap().count();
    lab.run("embed a.svs -o all --encoder seeded");
    lab.run(&format!("embed a.svs -o four {SELECT}"));
    lab.run(&format!("embed a.svs -o other {SELECT} --set encoder.input=64"));
    assert_eq!(cached(), 3);
}

#[test]
fn a_focus_that_is_not_selected_still_withholds_the_benign_call() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    let tumour: Vec<_> = signal_of(0).iter().map(|signal| 2.0 * signal).collect();
    for patient in 0..120 {
        let (label, signal) = [("benign", Vec::new()), ("ADC", tumour.clone())][patient % 2].clone();
        lab.bag_of(&format!("{patient}.npy"), &vec![signal; 30], patient as u64);
        sheet += &format!("{patient}.npy,{label},{patient}\n");
    }
    lab.write("own.csv", sheet);
    lab.run(&format!("train own.csv -o run {QUICK} --set tiles.select=2"));

    // One odd but benign tile takes the place that the focus would have had.
    let mut tiles = vec![Vec::new(); 200];
    tiles[0] = (0..WIDTH).map(|feature| if feature < 2 { -12.0 } else { 0.0 }).collect();
    lab.bag_of("clear.npy", &tiles, 1000);
    tiles[1..4].fill(tumour);
    lab.bag_of("focus.npy", &tiles, 1000);
    let [clear, focus] = &lab.run("diagnose run clear.npy focus.npy --json").objects()[..] else { panic!() };
    assert_eq!(clear["call"], "benign", "{clear}");
    assert!(focus["prediction"] == "benign" && focus["call"].is_null() && focus["suspicious_tiles"] == 0, "{focus}");
    assert!(focus["explanation"].as_str().unwrap().contains("screening found"), "{focus}");
}

#[test]
fn it_is_refused_where_it_would_have_no_effect() {
    let lab = Lab::new();
    lab.small_slides(8);
    lab.run("embed slides -o all --encoder seeded");
    lab.edit("slides.csv", |sheet| sheet.replace("slides/", "all/").replace(".svs", ".h5"));
    for (command, cause) in [
        ("train slides.csv -o run", "Embed again with tiles.select=4"),
        ("train slides.csv -o run --recipe ct", "few views"),
        ("train slides.csv -o run --recipe biopsy-tiles", "classifies every tile"),
        ("embed slides -o given --coords all", "--coords encodes every tile"),
    ] {
        lab.expect(2, &format!("{command} {SELECT}")).says(&[cause]);
    }
}
