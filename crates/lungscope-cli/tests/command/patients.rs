//! One answer for a patient with several cases.

use crate::lab::{Lab, QUICK, signal_of};

fn with_model() -> Lab {
    let lab = Lab::new();
    lab.cohort("own", &["benign", "ADC", "SCC"], 90);
    lab.run(&format!("train own.csv -o run {QUICK} --set train.learners=5 --set train.epochs=30"));
    lab
}

/// Writes a sheet of new cases, each given as its name and its patient. A name's first letter is its class.
fn sheet(lab: &Lab, cases: &[(&str, &str)]) {
    let mut sheet = String::from("path,patient\n");
    for (name, patient) in cases {
        let signal: Vec<_> = signal_of("bas".find(&name[..1]).unwrap()).iter().map(|value| 1.3 * value).collect();
        lab.bag(&format!("{name}.npy"), 15, &signal, 7000 + u64::from(name.as_bytes()[1]));
        sheet += &format!("{name}.npy,{patient}\n");
    }
    lab.write("new.csv", sheet);
}

fn summary(lab: &Lab, table: &str) -> Vec<String> {
    let columns = ["patient", "cases", "cases_agree", "call"];
    lab.rows(table).iter().map(|row| columns.map(|column| row[column].as_str()).join(" ")).collect()
}

#[test]
fn diagnose_answers_for_each_patient_over_several_runs_and_shows_disagreement() {
    let lab = with_model();
    let odd = "../<b>=x";
    sheet(&lab, &[("b1", "P"), ("a1", "p"), ("a2", odd), ("s1", odd), ("b2", "R"), ("b3", "")]);
    assert!(lab.run("diagnose run new.csv").results.contains("Patient P: ADC (confident)"));
    assert_eq!(lab.run("diagnose run new.csv -o out --json").objects().len(), 6);
    sheet(&lab, &[("b4", "R")]);
    let printed = lab.run("diagnose run new.csv -o out").results;
    assert!(printed.contains("Patient R: benign") && !printed.contains("Patient P"), "{printed}");
    assert_eq!(summary(&lab, "out/patients.csv"), ["P 2 false ADC", "../<b>=x 2 false NSCLC", "R 2 true benign"]);
    assert!(lab.text("out/patient-reports/P.html").contains("The cases disagree: benign in b1; ADC in a1."));
    let reports = lab.contents("out/patient-reports");
    assert!(reports.len() == 6 && reports.values().all(|text| !String::from_utf8_lossy(text).contains("<b><b>")));
}

#[test]
fn a_slide_that_could_not_be_read_keeps_its_patient_from_a_benign_call_until_it_is() {
    let lab = with_model();
    let cases = [("b1", "P"), ("b2", "P"), ("b3", "P")];
    sheet(&lab, &cases);
    lab.write("b3.npy", "damaged");
    lab.write("first.csv", "path,patient\nb3.npy,P\n");
    lab.expect(1, "diagnose run first.csv -o out");
    sheet(&lab, &cases[..2]);
    assert!(lab.run("diagnose run new.csv -o out").results.contains("There is no answer for b3"));
    lab.run("diagnose run b1.npy -o out");
    assert_eq!(summary(&lab, "out/patients.csv"), ["P 3 true "]);
    sheet(&lab, &cases);
    lab.run("diagnose run new.csv -o out");
    assert_eq!(summary(&lab, "out/patients.csv"), ["P 3 true benign"]);
}

#[test]
fn train_and_evaluate_write_the_table_and_keep_a_users_own() {
    let lab = with_model();
    let rows = lab.rows("run/patients.csv");
    assert!(rows.len() == 90 && rows.iter().filter(|row| row["prediction"] == row["label"]).count() > 85);
    lab.cohort("other", &["benign", "ADC", "SCC"], 9);
    lab.write("test/patients.csv", "patient,age\nother-000,70\n");
    lab.run("evaluate run other.csv -o test");
    assert_eq!(lab.text("test/patients.csv"), "patient,age\nother-000,70\n");
    assert_eq!(lab.rows("test/patients-lungscope.csv").len(), 9);

    lab.edit("other.csv", |sheet| sheet.lines().filter(|line| !line.contains(".1.npy")).collect::<Vec<_>>().join("\n"));
    lab.run("evaluate run other.csv -o test");
    assert!(!lab.path("test/patients-lungscope.csv").exists());
}

#[test]
fn another_model_in_the_folder_changes_no_other_patient_and_hides_no_tumour() {
    let lab = with_model();
    lab.run(&format!("train own.csv -o two {QUICK} --set train.learners=5 --set classes.drop=SCC"));
    sheet(&lab, &[("s1", "P"), ("s2", "P"), ("s3", "R"), ("s4", "R"), ("s5", "S")]);
    lab.run("diagnose run new.csv -o out");
    sheet(&lab, &[("b1", "R")]);
    assert!(lab.run("diagnose two new.csv -o out").results.contains("SCC in s3, s4; benign in b1"));
    assert_eq!(summary(&lab, "out/patients.csv"), ["P 2 true SCC", "R 3 false ", "S 1 true SCC"]);
}
