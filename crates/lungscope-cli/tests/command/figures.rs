//! A report's plots and tables as files.

use std::collections::BTreeSet;

use crate::lab::{Lab, metric};

fn files(lab: &Lab, folder: &str) -> BTreeSet<String> {
    lab.contents(folder).into_keys().collect()
}

/// Ten cases of `class` and ten of `b`, of which three and two are predicted wrongly.
fn predictions(class: &str) -> String {
    let mut table = format!("case,label,p_{class},p_b\n");
    for case in 0..10 {
        let probability = f64::from(case) / 16.0;
        table += &format!("a{case},{class},{},{}\n", 0.9 - probability, 0.1 + probability);
        table += &format!("b{case},b,{},{}\n", 0.05 + probability, 0.95 - probability);
    }
    table
}

#[test]
fn the_tables_hold_the_unrounded_numbers_of_metrics_json() {
    let lab = Lab::new();
    lab.write("a.csv", predictions("a"));
    lab.run("score a.csv -o out");
    let metrics = lab.json("out/metrics.json");
    assert_eq!(lab.text("out/tables/confusion-matrix.csv"), "true_class,a,b\na,7,3\nb,2,8\n");
    assert_eq!(lab.text("out/tables/normalised-confusion-matrix.csv"), "true_class,a,b\na,0.7,0.3\nb,0.2,0.8\n");
    assert_eq!(metric(&metrics["classes"][0], "npv"), 1.0 - 3.0 / 11.0);

    for (table, column, key) in [
        ("metrics", "macro_auc", "/macro_auc"),
        ("metrics-by-class", "npv", "/classes/0/npv"),
        ("average-precision", "average_precision", "/classes/0/average_precision"),
        ("calibration", "brier_score", "/classes/0/brier_score"),
        ("calibration", "calibration_slope", "/classes/0/calibration/slope"),
        ("calibration", "calibration_intercept", "/classes/0/calibration/intercept"),
    ] {
        let row = lab.rows(&format!("out/tables/{table}.csv")).remove(0);
        for (part, ending) in [("value", ""), ("low", "_low"), ("high", "_high")] {
            let written: f64 = row[&format!("{column}{ending}")].parse().unwrap();
            assert!((written - metrics.pointer(key).unwrap()[part].as_f64().unwrap()).abs() < 1e-14, "{key} {part}");
        }
    }
    assert_eq!(lab.rows("out/tables/decision-curves.csv").len(), 2 * 99);
}

#[test]
fn plots_keep_their_names_when_the_report_gains_a_part() {
    let lab = Lab::new();
    lab.write("a.csv", predictions("a"));
    lab.run("score a.csv -o out");
    let before = files(&lab, "out/plots");
    for name in ["confusion-matrix", "normalised-confusion-matrix", "roc-curves", "roc-curve-a", "decision-curve-b"] {
        assert!(before.contains(&format!("{name}.svg")), "{name} is not among {before:?}");
    }
    let overlay = lab.text("out/plots/roc-curves.svg");
    assert!([">ROC curves<", ">a: AUC 0.", ">b: AUC 0."].iter().all(|text| overlay.contains(text)), "{overlay}");

    let with_patient = |(number, line): (usize, &str)| match number {
        0 => format!("patient,{line}\n"),
        _ => format!("{}{},{line}\n", number % 2, number / 4),
    };
    lab.edit("a.csv", |table| table.lines().enumerate().map(with_patient).collect());
    lab.run("score a.csv -o out");
    let after = files(&lab, "out/plots");
    assert!(after.is_superset(&before) && after.contains("by-patient_precision-recall-curves.svg"), "{after:?}");
}

#[test]
fn a_report_replaces_its_own_files_and_never_the_users() {
    let lab = Lab::new();
    lab.write("out/tables/metrics.csv", "mine");
    lab.write("a.csv", predictions("a") + "unlabelled,,0.5,0.5\n");
    lab.run("score a.csv -o out");
    assert!(lab.path("out/tables/excluded-cases.csv").exists());
    lab.edit("out/tables/calibration.csv", |table| table + "my note\n");
    lab.write("out/plots/roc-curves.svg", "<svg>mine</svg>");

    lab.write("a.csv", predictions("c"));
    lab.run("score a.csv -o out");
    assert!(!lab.path("out/tables/excluded-cases.csv").exists() && !lab.path("out/plots/roc-curve-a.svg").exists());
    assert!(lab.text("out/tables/confusion-matrix.csv").starts_with("true_class,c,b"));
    for (file, users_text) in
        [("tables/metrics.csv", "mine"), ("tables/calibration.csv", "my note"), ("plots/roc-curves.svg", "mine")]
    {
        assert!(lab.text(&format!("out/{file}")).contains(users_text), "{file}");
        assert!(!lab.text(&format!("out/{}", file.replace('.', ".new."))).contains(users_text), "{file}");
    }
    let once = lab.contents("out");
    lab.run("score a.csv -o out");
    assert!(lab.contents("out") == once);

    lab.expect(2, "score out/tables/most-confident-errors.csv -o out").says(&["would be replaced"]);
}

#[test]
fn a_class_named_like_a_formula_stays_text() {
    let lab = Lab::new();
    lab.write("a.csv", predictions("=1+x<y"));
    lab.run("score a.csv -o out");
    assert!(lab.text("out/tables/confusion-matrix.csv").starts_with("true_class,'=1+x<y,b\n'=1+x<y,7,3\n"));
    for name in files(&lab, "out/tables") {
        let table = lab.text(&format!("out/tables/{name}"));
        assert_eq!(table.matches("=1+x").count(), table.matches("'=1+x<y").count(), "{name}");
    }
}
