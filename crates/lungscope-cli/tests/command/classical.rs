//! Classical heads, on tables of features and on bags.

use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg32;

use crate::lab::{Lab, metric};

/// Writes `<name>.csv` with twenty features on unlike scales, of which two tell the labels apart.
pub fn table(lab: &Lab, name: &str, rows: usize) {
    let mut random = Pcg32::seed_from_u64(name.len() as u64);
    let header: Vec<_> = (0..20).map(|feature| format!("f{feature}")).collect();
    let mut text = format!(",patient_id,histology,sex,diagnostics_size,{}\n", header.join(","));
    for row in 0..rows {
        let value = |feature: i32| {
            let signal = if feature < 2 { 3.0 * (row % 2) as f64 } else { 0.0 };
            format!("{:.4}", (random.sample::<f64, _>(StandardNormal) + signal) * 10_f64.powi(feature % 7))
        };
        let mut values: Vec<_> = (0..20).map(value).collect();
        values[2 + row % 18].clear();
        let label = ["ADC", "SCC"][row % 2];
        let sex = ["male", "female"][usize::from(row % 3 == 0)];
        text += &format!("{row},{name}/{row},{label},{sex},{},{}\n", row % 2, values.join(","));
    }
    lab.write(&format!("{name}.csv"), text);
}

#[test]
fn a_table_of_features_is_a_cohort_whose_columns_are_matched_by_name() {
    let lab = Lab::new();
    table(&lab, "cohort", 120);
    lab.edit("cohort.csv", |text| text.replacen(",ADC,", ",NA,", 1));
    let trained = lab.run("train cohort.csv --recipe ct-radiomics --set split.folds=5 -o run");
    trained.says(&["row 2: the label is missing"]);
    let metrics = lab.json("run/metrics.json");
    let page = lab.text("run/report.html");
    let candidates = metrics["contests"][0]["contenders"].as_array().unwrap();
    assert!(candidates.len() == 5 && candidates[..4].iter().all(|candidate| metric(candidate, "auc") > 0.95));
    assert!(page.contains("of the 20 columns") && page.contains("Classical classifiers"));
    // As many men as women have each label, and pooling the folds must not hide that.
    assert!((metric(&candidates[4], "auc") - 0.5).abs() < 0.15);

    table(&lab, "external", 20);
    let plain = lab.run("diagnose run external.csv --json -o reports").objects();
    assert!(plain[1]["prediction"] == "SCC" && lab.path("reports/external_1.html").exists());
    let reversed = |line: &str| line.split(',').rev().collect::<Vec<_>>().join(";").replace('.', ",") + "\n";
    lab.write("reversed.csv", lab.text("external.csv").lines().map(reversed).collect::<String>());
    let again = lab.run("diagnose run reversed.csv --json").objects();
    assert!(plain.iter().zip(&again).all(|(a, b)| a["probabilities"] == b["probabilities"]));
    lab.run("evaluate run reversed.csv -o test");
    assert!(metric(&lab.json("test/metrics.json"), "accuracy") >= 0.85);

    lab.write("renamed.csv", lab.text("external.csv").replacen("f7", "g7", 1));
    lab.expect(1, "diagnose run renamed.csv").says(&["lacks the model's columns f7"]);
    lab.write(
        "odd.csv",
        format!(
            "patient,{}\nhuge{}\nblank,1{}\n",
            (0..20).map(|at| format!("f{at}")).collect::<Vec<_>>().join(","),
            ",1e9".repeat(20),
            ",".repeat(19)
        ),
    );
    let odd = lab.run("diagnose run odd.csv --json").objects();
    assert_eq!([&odd[0]["status"], &odd[1]["status"]], ["out_of_scope", "inadequate"]);
    lab.write("copied.csv", lab.text("cohort.csv").replace("cohort/", "other/").replace("diagnostics_size", "size"));
    lab.expect(2, "evaluate run copied.csv -o test").says(&["overlaps"]);
}

#[test]
fn a_column_that_repeats_the_label_or_holds_a_word_is_refused() {
    let lab = Lab::new();
    table(&lab, "cohort", 30);
    lab.edit("cohort.csv", |text| {
        format!("count{}", text.replace("diagnostics_size", "y"))
            + &format!("30,last,ADC,male,0,high{}\n", ",1".repeat(19))
    });
    lab.expect(2, "train cohort.csv --recipe ct-radiomics -o run").says(&[
        "\"y\" is derived from the label",
        "\"count\" increases with the row number",
        "row 32, column \"f0\"",
    ]);
}

#[test]
fn any_recipe_can_have_a_classical_head() {
    let lab = Lab::new();
    lab.cohort("cohort", &["benign", "ADC", "SCC"], 60);
    lab.run("train cohort.csv --set head.kind=classical --set head.classifiers=logistic,forest -o run");
    let metrics = lab.json("run/metrics.json");
    assert!(metric(&metrics, "macro_auc") > 0.95 && metrics["contests"].as_array().unwrap().len() == 3);
    assert_eq!(lab.run("diagnose run cohort/002.0.npy --json").objects()[0]["prediction"], "SCC");
}

/// Adds a column to `cohort.csv`, whose even rows are ADC.
fn add_column(lab: &Lab, name: &str, cell: impl Fn(usize) -> String) {
    lab.edit("cohort.csv", |text| {
        let cells = std::iter::once(name.to_owned()).chain((0..).map(&cell));
        text.lines().zip(cells).map(|(line, cell)| format!("{line},{cell}\n")).collect()
    });
}

#[test]
fn outcomes_codes_and_text_are_left_out_and_named() {
    let lab = Lab::new();
    table(&lab, "cohort", 60);
    let train = |folder: &str| lab.run(&format!("train cohort.csv --recipe ct-radiomics -o {folder}"));
    train("plain");
    add_column(&lab, "Survival.time", |row| format!("{}.5", 1000 - row % 2 * 500 + row));
    add_column(&lab, "label_code", |row| (row % 2).to_string());
    add_column(&lab, "scanner", |row| ["GE", "Siemens", "Philips"][row % 3].into());
    let left_out = ["Survival.time (outcomes)", "label_code (codes of the diagnosis)", "scanner (text)"];
    train("run").says(&left_out).says(&["20 columns: f0, f1"]);
    assert!(left_out.iter().all(|part| lab.text("run/report.html").contains(part)));
    assert_eq!(lab.text("run/predictions.csv"), lab.text("plain/predictions.csv"));
}

#[test]
fn codes_and_row_numbers_are_refused_under_any_name_with_gaps_and_in_any_order() {
    let lab = Lab::new();
    table(&lab, "cohort", 60);
    let with_gap = |row: usize, value: usize| if row == 7 { String::new() } else { value.to_string() };
    add_column(&lab, "gap", |row| with_gap(row, row % 2));
    add_column(&lab, "slip", |row| usize::from(row % 2 == 1 || row == 4).to_string());
    add_column(&lab, "codes", |row| [8140, 8070, 8250, 8071][row % 4].to_string());
    add_column(&lab, "filled", |row| if row % 2 == 0 { format!("0.{row}") } else { String::new() });
    add_column(&lab, "Order", |row| with_gap(row, 100 + row % 2 * 30 + row / 2));
    add_column(&lab, "voxels", |row| (500 + row * 7919 % 4001).to_string());
    add_column(&lab, "grade", |row| (row % 3).to_string());
    let outcome = lab.expect(2, "train cohort.csv --recipe ct-radiomics -o run");
    outcome.says(&[
        "\"gap\" is derived from the label",
        "\"slip\" is derived from the label",
        "\"codes\" is derived from the label",
        "\"filled\" is derived from the label",
        "\"Order\" numbers",
    ]);
    assert!(!outcome.messages.contains("voxels") && !outcome.messages.contains("grade"));
}
