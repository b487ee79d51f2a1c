//! `score`.

use crate::lab::{Lab, QUICK, metric};

fn score(table: &str) -> serde_json::Value {
    let lab = Lab::new();
    lab.write("table.csv", table);
    lab.run("score table.csv -o out");
    lab.metrics("out")
}

#[test]
fn scoring_a_runs_table_gives_the_runs_metrics() {
    let lab = Lab::new();
    lab.cohort("own", &["benign", "ADC", "SCC", "NSCLC"], 40);
    lab.run(&format!("train own.csv -o run {QUICK} --set train.epochs=1"));
    lab.run("score run/predictions.csv -o out --recipe run/recipe.toml");
    let scored = lab.metrics("out");
    let trained = lab.metrics("run");
    for name in ["accuracy", "macro_auc", "kappa", "decisions", "by_patient", "statuses"] {
        assert_eq!(scored[name], trained[name], "{name}");
    }
    assert_eq!(lab.text("out/predictions.csv"), lab.text("run/predictions.csv"));
    lab.expect(2, "score out/predictions.csv -o out").says(&["would be replaced"]);
}

#[test]
fn predictions_alone_give_no_auc_and_a_perfect_score_still_has_an_interval() {
    let metrics = score("label,prediction\nADC,adc\nSCC,SCC\nscc,SCC\n");
    assert!(metrics["macro_auc"]["value"].is_null());
    assert!(metric(&metrics, "accuracy") == 1.0 && metrics["accuracy"]["low"].as_f64().unwrap() < 0.5);
}

#[test]
fn one_column_of_probabilities_serves_two_classes_in_any_notation() {
    let plain = score("label,p_1\n1,0.9\n0,0.6\n1,0.4\n0,0.1\n");
    assert_eq!((metric(&plain, "macro_auc"), metric(&plain, "accuracy")), (0.75, 0.5));
    assert_eq!(plain, score("Our results\n\nLabel;P_1\n1.0;0,9\n0;0,6\n;\n1;0,4\n0;0,1\n"));
}

#[test]
fn readers_are_scored_against_each_other_and_the_label() {
    let metrics = score("label,prediction,reader_A,reader_B\nx,x,x,x\nx,x,y,y\ny,y,y,y\ny,x,y,\n");
    assert_eq!(metric(&metrics, "fleiss_kappa"), 1.0);
    assert_eq!((&metrics["readers"][0]["name"], metric(&metrics["readers"][0], "accuracy")), (&"A".into(), 0.75));
}

#[test]
fn a_faulty_table_is_refused_with_its_cells() {
    let lab = Lab::new();
    lab.write("table.csv", "label,p_a,p_b\na,90,10\nb,0.2,high\nb,,0.5\n");
    lab.expect(2, "score table.csv -o out").says(&[
        "row 2, column \"p_a\"",
        "row 3, column \"p_b\"",
        "row 4, column \"p_a\"",
    ]);
    lab.write("table.csv", "label,guess\na,a\n");
    lab.expect(2, "score table.csv -o out").says(&["neither"]);
}

#[test]
fn a_rating_that_is_no_diagnosis_is_refused_by_its_cell() {
    let lab = Lab::new();
    let table = |ratings: [&str; 4]| {
        let rows = ["ADC", "ADC", "SCC", "SCC"]
            .iter()
            .zip(ratings)
            .map(|(label, ratings)| format!("{label},{label},{ratings}\n"));
        format!("label,prediction,reader_A\n{}", String::from_iter(rows))
    };
    lab.write("table.csv", table(["ACD", "adenocarcinoma", "scc", "not read"]));
    let outcome = lab.expect(2, "score table.csv -o out");
    outcome.says(&["row 2, column \"reader_A\": \"ACD\"", "row 3, column \"reader_A\"", "row 5, column \"reader_A\""]);
    assert!(!outcome.messages.contains("row 4"));
    let outcome = lab.expect(2, "score table.csv -o out --recipe biopsy");
    assert!(!outcome.says(&["row 2, column \"reader_A\"", "row 5, column"]).messages.contains("row 3"));
    // The viewer lets a reader give any label of the tree. NSCLC is right for SCC, and SCLC is wrong for ADC.
    assert_eq!(metric(&score(&table(["ADC", "SCLC", "SCC", "NSCLC"]))["readers"][0], "accuracy"), 0.75);
}

#[test]
fn sites_are_merged_as_in_training_and_the_unicode_minus_is_a_minus() {
    let plain = score("label,p_1,site\n1,0.9,ZURICH\n-1,1e-2,ZURICH\n1,0.4,Bern\n-1,0.6,Bern\n");
    assert_eq!(plain, score("label,p_1,site\n1,0.9,ZURICH\n−1,1e−2,Zurich\n1,0.4,Bern\n-1,0.6,BERN\n"));
}

#[test]
fn another_tools_splits_beside_its_predictions_are_not_read() {
    let lab = Lab::new();
    lab.write("theirs/predictions.csv", "label,prediction\nADC,ADC\nADC,SCC\nSCC,SCC\nSCC,SCC\n");
    lab.write("theirs/splits.csv", "train,test\na,b\n");
    lab.run("score theirs/predictions.csv -o scored");
    assert_eq!(metric(&lab.json("scored/metrics.json"), "accuracy"), 0.75);
}
