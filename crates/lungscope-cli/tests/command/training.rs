//! `train`, `evaluate` and `diagnose` on stored features.

use std::collections::{HashMap, HashSet};

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

use crate::lab::{Lab, QUICK, Row, metric, signal_of};

fn trained(labels: &[&str]) -> Lab {
    let lab = Lab::new();
    lab.cohort("own", labels, 20 * labels.len());
    lab.run(&format!("train own.csv -o run {QUICK}"));
    lab
}

/// Adds a column, with `cell` of each row's text and number.
fn add_column(lab: &Lab, sheet: &str, header: &str, cell: impl Fn(&str, usize) -> String) {
    lab.edit(sheet, |text| {
        let patient = |row: &str| row.split(',').nth(2).unwrap().rsplit('-').next().unwrap().parse().unwrap();
        let mut lines = text.lines();
        let header = format!("{},{header}\n", lines.next().unwrap());
        lines.fold(header, |sheet, row| sheet + &format!("{row},{}\n", cell(row, patient(row))))
    });
}

#[test]
fn every_case_is_held_out_once_with_its_patient_and_under_the_recipes_names() {
    let lab = trained(&["Normal", "luad", "squamous cell carcinoma"]);
    let predictions = lab.rows("run/predictions.csv");
    let splits = lab.rows("run/splits.csv");
    assert!(
        lab.text("run/predictions.csv")
            .starts_with("case,patient,label,prediction,call,status,p_benign,p_ADC,p_SCC,tumour_share\n")
    );
    assert_eq!((predictions.len(), splits.len()), (75, 75));
    assert_eq!(splits.iter().map(|row| (&row["patient"], &row["fold"])).collect::<HashSet<_>>().len(), 60);
    for row in &predictions {
        let probability = |class: &str| row[&format!("p_{class}")].parse::<f64>().unwrap();
        assert!((["benign", "ADC", "SCC"].map(probability).iter().sum::<f64>() - 1.0).abs() < 1e-9);
        assert!(row["status"] != "confident" || (row["call"] == row["prediction"] && probability(&row["call"]) >= 0.9));
    }
    let metrics = lab.json("run/metrics.json");
    assert!(metric(&metrics, "accuracy") > 0.9 && metric(&metrics["decisions"]["ADC or SCC"], "macro_auc") > 0.9);
    assert_eq!(metrics["by_patient"]["cases"], 60);
    assert!(!String::from_utf8_lossy(&lab.bytes("run/model.safetensors")).contains("own-0"));
}

#[test]
fn the_same_seed_gives_the_same_model_on_any_number_of_threads() {
    let lab = trained(&["ADC", "SCC"]);
    lab.run("train own.csv -o again --recipe run/recipe.toml --threads 3");
    lab.run("train own.csv -o other --recipe run/recipe.toml --set train.seed=1");
    for file in ["model.safetensors", "predictions.csv", "splits.csv"] {
        assert!(lab.bytes(&format!("run/{file}")) == lab.bytes(&format!("again/{file}")), "{file}");
        assert!(lab.bytes(&format!("run/{file}")) != lab.bytes(&format!("other/{file}")), "{file}");
    }
    lab.run("train own.csv -o reused --recipe other/recipe.toml --splits run");
    assert_eq!(lab.text("reused/splits.csv"), lab.text("run/splits.csv"));
}

#[test]
fn a_cohort_too_small_for_the_folds_gets_fewer() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 7);
    lab.run(&format!("train own.csv -o run {QUICK}")).says(&["SCC has 3 patients, so there are 3 folds and not 5"]);
    assert_eq!(lab.rows("run/splits.csv").iter().map(|row| row["fold"].as_str()).max(), Some("2"));
}

#[test]
fn all_the_faults_of_a_sheet_are_listed_at_once() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 20);
    lab.bag("rare.npy", 9, &[], 1);
    lab.bag("typo.npy", 9, &[], 2);
    lab.bag("nobody.npy", 9, &[], 3);
    let faults = "rare.npy,SCLC,a\ntypo.npy,ADCC,b\ngone.npy,ADC,c\nnobody.npy,ADC,\nown/001.0.npy,SCC,d\n";
    lab.edit("own.csv", |sheet| sheet + faults);
    lab.expect(2, "train own.csv -o run").says(&[
        "own.csv: 5 problems",
        "SCLC has 1 patient, too few to both learn and test it",
        "row 28: the label \"ADCC\" is unknown",
        "row 29: gone.npy is missing",
        "row 30: the patient is blank",
        "rows 4, 31: own/001.0.npy is listed more than once",
    ]);
    assert!(!lab.path("run").exists());
}

#[test]
fn a_sheet_without_patients_must_be_declared_to_have_one_a_row() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 20);
    lab.edit("own.csv", |sheet| sheet.replace(",patient", ",remark"));
    lab.expect(2, "train own.csv -o run").says(&["--one-patient-per-row"]);
    lab.run(&format!("train own.csv -o run --one-patient-per-row {QUICK}"));
    assert_eq!(lab.json("run/metrics.json")["patients"], 25);
}

#[test]
fn a_split_column_replaces_the_folds_and_no_patient_may_cross_it() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 40);
    add_column(&lab, "own.csv", "Split", |_, patient| ["Train", "train", "val", "TEST"][patient / 10].into());
    lab.run(&format!("train own.csv -o run {QUICK}"));
    let tested: HashSet<_> = lab.rows("run/predictions.csv").into_iter().map(|row| row["patient"].clone()).collect();
    assert_eq!(tested, (30..40).map(|patient| format!("own-0{patient}")).collect());

    lab.edit("own.csv", |sheet| sheet.replacen("own-000,Train", "OWN-000,test", 1));
    lab.expect(2, "train own.csv -o crossed").says(&["own-000", "in both test and train"]);
}

#[test]
fn copies_of_one_file_stay_in_one_fold_whatever_their_patients() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 20);
    for copy in 0..6 {
        lab.write(&format!("copy{copy}.npy"), lab.bytes("own/001.0.npy"));
        lab.edit("own.csv", |sheet| sheet + &format!("copy{copy}.npy,SCC,alias{copy}\n"));
    }
    lab.run(&format!("train own.csv -o run {QUICK}")).says(&["own-001 with alias0"]);
    let is_copy = |row: &Row| row["case"].starts_with("copy") || row["case"] == "001.0";
    assert_eq!(
        lab.rows("run/splits.csv")
            .into_iter()
            .filter(is_copy)
            .map(|row| row["fold"].clone())
            .collect::<HashSet<_>>()
            .len(),
        1
    );
}

#[test]
fn damaged_cases_fail_alone() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 20);
    lab.write("own/001.0.npy", &lab.bytes("own/001.0.npy")[..300]);
    lab.bag("own/002.0.npy", 9, &[f32::NAN], 0);
    lab.bag("own/003.0.npy", 0, &[], 0);
    lab.expect(1, &format!("train own.csv -o run {QUICK}")).says(&[
        "001.0.npy: is cut short",
        "002.0.npy: holds NaN",
        "003.0.npy: has no",
    ]);
    assert_eq!(lab.rows("run/predictions.csv").len(), 22);
    assert_eq!(lab.json("run/metrics.json")["left_out"].as_array().unwrap().len(), 3);
}

#[test]
fn a_model_and_its_results_are_replaced_only_on_request() {
    let lab = trained(&["ADC", "SCC"]);
    lab.cohort("new", &["ADC", "SCC"], 4);
    let before = lab.text("run/predictions.csv");
    lab.expect(2, "train own.csv -o run").says(&["--overwrite"]);
    for command in ["evaluate run new.csv", "diagnose run new", "score run/predictions.csv"] {
        lab.expect(2, &format!("{command} -o run")).says(&["holds a model"]);
    }
    assert_eq!(lab.text("run/predictions.csv"), before);
    lab.run(&format!("train own.csv -o run --overwrite --set train.seed=2 {QUICK}"));
    assert_ne!(lab.text("run/predictions.csv"), before);
}

#[test]
fn evaluate_refuses_training_patients_and_training_files() {
    let lab = trained(&["ADC", "SCC"]);
    lab.cohort("new", &["ADC", "SCC"], 6);
    lab.write("renamed.npy", lab.bytes("own/007.0.npy"));
    lab.edit("new.csv", |sheet| sheet.replace("new-003", "OWN-003") + "renamed.npy,SCC,stranger\n");
    lab.expect(2, "evaluate run new.csv -o test").says(&["1 patient", "OWN-003", "1 file", "renamed"]);
}

#[test]
fn ids_that_differ_only_in_leading_zeros_never_cross_a_split() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 40);
    lab.edit("own.csv", |sheet| sheet.replace(",own-004", ",2").replace(",own-", ","));
    lab.run(&format!("train own.csv -o run {QUICK}")).says(&["leading zeros", "2 with 002"]);
    lab.cohort("new", &["ADC", "SCC"], 6);
    lab.edit("new.csv", |sheet| sheet.replace(",new-003", ",3"));
    lab.expect(2, "evaluate run new.csv -o test").says(&["1 patient", "leading zeros"]);
}

#[test]
fn evaluate_reports_a_class_that_the_model_lacks_apart() {
    let lab = trained(&["ADC", "SCC"]);
    lab.cohort("new", &["ADC", "SCC", "small cell"], 12);
    lab.run("evaluate run/model.safetensors new.csv -o test");
    let metrics = lab.json("test/metrics.json");
    assert_eq!((lab.rows("test/predictions.csv").len(), metrics["cases"].as_u64()), (15, Some(10)));
    assert_eq!(
        metrics["classes_lacking"]["SCLC"].as_object().unwrap().values().flat_map(|count| count.as_u64()).sum::<u64>(),
        5
    );
    assert!(metric(&metrics, "accuracy") > 0.8 && lab.text("test/report.html").contains("no class for SCLC"));
}

#[test]
fn diagnose_answers_declines_or_fails_each_case_by_itself() {
    let lab = trained(&["benign", "ADC", "SCC"]);
    lab.bag("a-usual.npy", 3000, &signal_of(1), 1);
    lab.bag("b-strange.npy", 1, &[40.0; 12], 2);
    lab.bag("c-empty.npy", 0, &[], 3);
    lab.write("d-broken.npy", "not an array");
    lab.slide("e-slide.svs", 512, [200, 120, 180], |_, _| true);
    lab.write("new.csv", "path\na-usual\nb-strange.npy\nc-empty.npy\nd-broken.npy\ne-slide.svs\nf-gone.npy\n");
    let outcome = lab.expect(1, "diagnose run new.csv --json -o out");
    outcome.says(&["d-broken.npy: cannot be read", "e-slide.svs: cannot be read by this model", "f-gone.npy"]);
    let [usual, strange, empty] = &outcome.objects()[..] else { panic!("{outcome:?}") };
    assert_eq!((&usual["prediction"], &usual["tiles"]), (&"ADC".into(), &3000.into()));
    assert!(["out_of_scope", "inadequate"].contains(&strange["status"].as_str().unwrap()) && strange["call"].is_null());
    assert_eq!((&empty["status"], &empty["call"]), (&"inadequate".into(), &serde_json::Value::Null));
    assert_eq!(&lab.json("out/a-usual.json"), usual);
    assert_eq!(lab.rows("out/predictions.csv").len(), 3);
}

#[test]
fn a_recipe_without_a_tree_takes_its_classes_from_the_sheet_and_text_stays_text() {
    let lab = Lab::new();
    lab.cohort("own", &["=cmd()", "<script>x</script>"], 20);
    lab.write("flat.toml", "[train]\nepochs = 5\n");
    lab.run("train own.csv -o run --recipe flat.toml");
    assert!(lab.rows("run/predictions.csv").iter().any(|row| row["label"] == "'=cmd()"));
    lab.run("diagnose run own/001.0.npy -o out");
    for page in ["run/report.html", "out/001.0.html"] {
        assert!(!lab.text(page).contains("<script>x") && lab.text(page).contains("&lt;script&gt;x"));
    }
    lab.run("score run/predictions.csv -o scores");
    assert_eq!(lab.json("scores/metrics.json")["classes"], lab.json("run/metrics.json")["classes"]);
}

#[test]
fn a_model_that_can_only_learn_the_site_is_shown_up_on_unseen_sites() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient,site\n");
    for patient in 0..120 {
        // Each of six sites has a look of its own and one label; the labels themselves look alike.
        let site = patient % 6;
        lab.bag(&format!("{patient}.npy"), 12, &signal_of(site), patient as u64);
        sheet += &format!("{patient}.npy,{},{patient},site {site}\n", ["ADC", "SCC"][site % 2]);
    }
    lab.write("own.csv", sheet);
    lab.run(&format!("train own.csv -o run --set train.site_shift=0 {QUICK}"));
    let metrics = lab.json("run/metrics.json");
    assert!(metric(&metrics, "macro_auc") > 0.9 && metric(&metrics["sites"]["unseen"], "macro_auc") < 0.7);
    assert!(metrics["sites"]["test"]["p_value"].as_f64().unwrap() < 0.01);
    assert!(lab.text("run/report.html").contains("Site predicts the label"));
}

#[test]
fn markers_decide_a_subtype_that_the_cells_do_not_show_but_never_malignancy() {
    let lab = Lab::new();
    let mut random = Pcg32::seed_from_u64(0);
    let mut sheet = "path,label,patient\n".to_owned();
    let mut serum = "Patient ID;CEA (pg/ml);NSE\n".to_owned();
    for patient in 0..90 {
        let class = patient % 3;
        let nse = random.random_range(5..15);
        lab.bag(&format!("{patient}.npy"), 12, &signal_of(class.min(1)), patient as u64);
        sheet += &format!("{patient}.npy,{},{patient:03}\n", ["benign", "LUAD", "SCLC"][class]);
        serum +=
            &format!("{patient:03};{},5;{}\n", random.random_range(900..5000), if class == 2 { 8 * nse } else { nse });
    }
    lab.write("own.csv", sheet);
    lab.write("serum.csv", serum + "999;1,5;2\n");
    lab.run(&format!("train own.csv -o run --recipe rose --clinical serum.csv {QUICK} --set train.epochs=30"))
        .says(&["no case for 999"]);
    assert!(metric(&lab.json("run/metrics.json")["decisions"]["LUAD or SCLC"], "macro_auc") > 0.9);

    lab.bag("new.npy", 12, &signal_of(1), 1000);
    let with = |markers: &str| -> HashMap<String, f64> {
        serde_json::from_value(
            lab.run(&format!("diagnose run new.npy --json {markers}")).objects()[0]["probabilities"].clone(),
        )
        .unwrap()
    };
    let low = with("--marker NSE=6");
    let missing = with("");
    let high = with("--marker nse=120");
    assert!(low["SCLC"] < missing["SCLC"] && missing["SCLC"] < high["SCLC"]);
    assert_eq!(low["benign"], high["benign"]);
    lab.expect(2, "diagnose run new.npy --marker NES=6").says(&["NES", "NSE"]);
    for header in ["NSEE", "Serum NSE", "CYFRA21", "CEA (ng per mL)"] {
        lab.write("typo.csv", format!("path,{header}\nnew.npy,6\n"));
        lab.expect(2, "diagnose run typo.csv").says(&[header, "looks like a marker"]);
    }
    lab.expect(2, "diagnose run new.npy 1.npy --marker NSE=6").says(&["one case"]);
}

#[test]
fn the_published_recipe_holds_out_one_set_of_patients_and_knows_only_the_others() {
    let lab = Lab::new();
    lab.cohort("own", &["benign", "LUAD", "LUSC", "NSCLC-NOS", "SCLC", "other"], 60);
    lab.run("train own.csv -o run --recipe rose-hmlcs --set train.epochs=10 --set train.rate=0.01");
    let metrics = lab.json("run/metrics.json");
    assert_eq!((metrics["patients"].as_u64(), metrics["decisions"].as_object().unwrap().len()), (Some(12), 3));
    assert!(metric(&metrics, "macro_auc") > 0.9);
    assert_eq!(lab.run("inspect run --json").objects()[0]["training_patients"], 48);
}
