//! The mean-pooling head.

use crate::lab::{Lab, metric, signal_of};

const MEAN: &str = "--set head.kind=mean --set train.epochs=30 --set train.rate=0.01";

#[test]
fn it_follows_the_label_tree_and_markers_decide_only_where_they_are_offered() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient,NSE\n");
    // The two tumours look alike, and only NSE tells them apart.
    for patient in 0..90 {
        let class = patient % 3;
        let nse = (5 + patient % 10) * if class == 2 { 8 } else { 1 };
        lab.bag(&format!("{patient}.npy"), 12, &signal_of(class.min(1)), patient as u64);
        sheet += &format!("{patient}.npy,{},{patient},{nse}\n", ["benign", "LUAD", "SCLC"][class]);
    }
    lab.write("own.csv", sheet);
    lab.run(&format!("train own.csv -o run --recipe rose {MEAN}"));
    let decisions = lab.json("run/metrics.json")["decisions"].clone();
    let aucs: Vec<_> = decisions.as_object().unwrap().values().map(|decision| metric(decision, "macro_auc")).collect();
    assert!(aucs.len() == 2 && aucs.iter().all(|&auc| auc > 0.9), "{aucs:?}");

    lab.bag("new.npy", 12, &signal_of(1), 1000);
    let with = |markers: &str| {
        let answer = lab.run(&format!("diagnose run new.npy --json {markers}")).objects().remove(0);
        ["benign", "SCLC"].map(|class| answer["probabilities"][class].as_f64().unwrap())
    };
    let [benign_if_low, sclc_if_low] = with("--marker NSE=6");
    let [_, sclc_if_missing] = with("");
    let [benign_if_high, sclc_if_high] = with("--marker NSE=120");
    assert!(sclc_if_low < sclc_if_missing && sclc_if_missing < sclc_if_high);
    assert_eq!(benign_if_low, benign_if_high);
}

#[test]
fn a_slide_gets_one_answer_whole_or_under_a_budget_and_its_report_shows_the_telling_tiles() {
    let lab = Lab::new();
    let colours = [[150, 90, 200], [215, 90, 110]];
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..20 {
        lab.slide(&format!("{patient}.svs"), 512, colours[patient % 2], |_, _| true);
        sheet += &format!("{patient}.svs,{},{patient}\n", ["ADC", "SCC"][patient % 2]);
    }
    lab.write("own.csv", sheet);
    lab.run(&format!("train own.csv -o run --encoder seeded {MEAN}"));
    lab.slide("new.svs", 1024, colours[1], |_, _| true);
    let in_time = lab.run("diagnose run new.svs --json --budget 60s").objects().remove(0);
    let whole = lab.run("diagnose run new.svs --json -o out").objects().remove(0);
    assert!(whole["prediction"] == "SCC" && whole["probabilities"] == in_time["probabilities"], "{whole} {in_time}");
    assert!(lab.text("out/new.html").contains("Most like SCC"));
    lab.expect(2, &format!("train own.csv -o again --encoder seeded --init run {MEAN}")).says(&["Leave out --init"]);
}
