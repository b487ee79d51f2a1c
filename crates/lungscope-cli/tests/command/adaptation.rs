//! A model at another lab: what it says before `adapt`, and what `adapt` changes and keeps.

use serde_json::Value;

use crate::lab::{Lab, QUICK, Row, WIDTH, metric, signal_of};

const LABELS: [&str; 3] = ["benign", "ADC", "SCC"];

impl Lab {
    /// Writes `<name>.csv`, with tumours from a lab whose features lie far off and lean to SCC.
    fn other_lab(&self, name: &str, patients: std::ops::Range<u64>) {
        let mut sheet = String::from("path,label,patient\n");
        for patient in patients {
            let class = 1 + patient as usize % 2;
            let offset = |feature: usize| [0.0, 0.0, 1.5, 6.0, 6.0, 6.0][feature / 2];
            let signal = signal_of(class);
            let tile = |tile: usize| {
                (0..WIDTH).map(|at| offset(at) + signal[at] * f32::from(tile.is_multiple_of(3))).collect()
            };
            self.bag_of(&format!("far/{patient}.npy"), &(0..15).map(tile).collect::<Vec<_>>(), 5000 + patient);
            sheet += &format!("far/{patient}.npy,{},far-{patient}\n", LABELS[class]);
        }
        self.write(&format!("{name}.csv"), sheet);
    }

    fn with_model_and_other_lab() -> Self {
        let lab = Self::new();
        lab.cohort("own", &LABELS, 75);
        lab.run(&format!("train own.csv -o run {QUICK} --set train.learners=5"));
        lab.other_lab("local", 0..40);
        lab
    }
}

#[test]
fn an_adapted_model_answers_the_new_lab_and_is_unchanged_at_home() {
    let lab = Lab::with_model_and_other_lab();
    lab.other_lab("later", 100..300);
    lab.cohort("home", &LABELS, 30);
    let before = lab.run("diagnose run far/100.npy --json").objects().remove(0);
    assert!(before["status"] == "out_of_scope" && before["unlike_training"]["distance"].as_f64() > Some(1.0));
    assert!(before["explanation"].as_str().unwrap().contains("lungscope adapt"));

    // The training data is not needed.
    std::fs::remove_dir_all(lab.path("own")).unwrap();
    assert!(lab.run("adapt run local.csv -o adapted").results.contains("Local only"));
    assert_eq!(
        lab.metrics("adapted")["adaptation"]["variants"],
        serde_json::json!(["Adapted", "Original", "Local only"])
    );

    lab.run("evaluate adapted later.csv -o later");
    let later = lab.metrics("later");
    assert!(metric(&later, "accuracy") > 0.95 && metric(&later, "confident_accuracy") > 0.97);
    assert!(
        later["statuses"]["out_of_scope"].as_u64() < Some(10) && later["statuses"]["confident"].as_u64() > Some(140)
    );

    for table in ["later/predictions.csv", "adapted/predictions.csv"] {
        assert!(lab.rows(table).iter().all(|row| row["status"] != "confident" || row["not_ruled_out"] == "benign"));
    }

    lab.run("evaluate run home.csv -o before");
    lab.run("evaluate adapted home.csv -o after");
    assert_eq!(lab.text("before/predictions.csv"), lab.text("after/predictions.csv"));
    lab.bag_of("alien.npy", &vec![vec![-6.0; WIDTH]; 15], 0);
    assert_eq!(lab.run("diagnose adapted alien.npy --json").objects()[0]["status"], "out_of_scope");
    lab.expect(2, "evaluate adapted local.csv -o again").says(&["40 patients"]);
    lab.cohort("own", &LABELS, 3);
    lab.expect(2, "evaluate adapted own.csv -o again").says(&["3 patients"]);
}

#[test]
fn local_labels_that_mean_nothing_give_chance_and_no_confidence() {
    let lab = Lab::with_model_and_other_lab();
    lab.other_lab("local", 0..120);
    let relabelled =
        (0..120).map(|patient| format!("far/{patient}.npy,{},far-{patient}\n", LABELS[1 + patient / 2 % 2]));
    lab.write("local.csv", relabelled.fold("path,label,patient\n".to_owned(), |sheet, row| sheet + &row));
    lab.run("adapt run local.csv -o adapted");
    assert!(metric(&lab.metrics("adapted"), "accuracy") < 0.62);
    let is_confident = |row: &&Row| row["status"] == "confident";
    assert_eq!(lab.rows("adapted/predictions.csv").iter().filter(is_confident).count(), 0);
}

#[test]
fn adapt_refuses_what_would_lose_a_model_or_mislead() {
    let lab = Lab::with_model_and_other_lab();
    lab.expect(2, "adapt run local.csv -o run --overwrite").says(&["holds the model that was given"]);
    lab.expect(2, "adapt run own.csv -o adapted").says(&["75 patients"]);
    lab.other_lab("few", 0..5);
    lab.expect(2, "adapt run few.csv -o adapted").says(&["few.csv", "ADC 3, SCC 2"]);
    lab.write("unnamed.csv", lab.text("local.csv").replace("patient", "note"));
    lab.expect(2, "adapt run unnamed.csv -o adapted").says(&["--one-patient-per-row"]);

    lab.write("far/7.npy", "damaged");
    lab.expect(1, "adapt run local.csv -o adapted").says(&["7.npy"]);
    assert_eq!(lab.rows("adapted/predictions.csv").len(), 39);
    lab.expect(2, "adapt run local.csv -o adapted").says(&["--overwrite"]);
}

#[test]
fn a_model_describes_its_training_and_each_adaptation() {
    let lab = Lab::with_model_and_other_lab();
    lab.run("adapt run local.csv -o adapted");
    lab.write("shared.safetensors", lab.bytes("adapted/model.safetensors"));
    let found = lab.run("inspect shared.safetensors --json").objects().remove(0);
    let patients = |record: &Value| {
        let classes = record["class_counts"].as_array().unwrap().iter();
        classes.map(|class| class["patients"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!((patients(&found), patients(&found["adaptations"][0])), (vec![25; 3], vec![20; 2]));
    assert!(found["date"] == "2027-01-15" && found["software"].as_str().unwrap().ends_with(env!("CARGO_PKG_VERSION")));
    let auc = found["validation"][0]["value"].as_f64().unwrap();
    assert!((auc - metric(&lab.metrics("run"), "macro_auc")).abs() < 1e-3);
    let card = lab.text("adapted/model-card.html");
    assert!(card.contains("2027-01-15") && !card.contains("far-1") && !card.contains("own-0"));
    assert!(!String::from_utf8_lossy(&lab.bytes("shared.safetensors")).contains("far-1"));
}

#[test]
fn stain_normalisation_does_not_hide_another_stain() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..50 {
        let (label, colour) = [("ADC", [190, 110, 170]), ("SCC", [220, 130, 150])][patient % 2];
        lab.slide(&format!("{patient}.svs"), 512, colour, |_, _| true);
        sheet += &format!("{patient}.svs,{label},{patient}\n");
    }
    lab.write("own.csv", sheet);
    lab.run(&format!(
        "train own.csv -o run --encoder seeded --set tiles.stain=reinhard --set encoder.input=64 {QUICK}"
    ));
    lab.slide("usual.svs", 512, [190, 110, 170], |_, _| true);
    lab.slide("bluer.svs", 512, [150, 110, 210], |_, _| true);
    let [usual, bluer] =
        ["usual", "bluer"].map(|name| lab.run(&format!("diagnose run {name}.svs --json")).objects().remove(0));
    assert!(usual["unlike_training"].is_null(), "{usual}");
    assert!(bluer["call"].is_null() && bluer["unlike_training"]["differences"][0] == "stain", "{bluer}");
}

#[test]
fn a_few_patients_take_no_cases_from_a_larger_cohort_that_is_like_them() {
    let lab = Lab::with_model_and_other_lab();
    let adapted_cases = |arguments: &str, from: &str| {
        let answers = lab.run(&format!("diagnose {arguments} --json")).objects();
        answers.iter().filter(|answer| answer["notes"].to_string().contains(from)).count()
    };
    lab.cohort("alike", &LABELS, 9);
    lab.cohort("home", &LABELS, 60);
    lab.run("adapt run alike.csv -o alike-adapted");
    assert!(adapted_cases("alike-adapted home.csv", "adapted to") <= 3);

    lab.other_lab("first", 50..56);
    lab.other_lab("later", 100..200);
    lab.run("adapt run first.csv -o once");
    lab.run("adapt once local.csv -o twice");
    assert!(adapted_cases("twice later.csv", "using 40 cases") >= 90);
}

#[test]
fn a_subtype_whose_rivals_had_no_local_patient_is_not_called() {
    let lab = Lab::with_model_and_other_lab();
    lab.other_lab("later", 100..160);
    let benign = (0..20).map(|patient| {
        lab.bag_of(
            &format!("far/b{patient}.npy"),
            &vec![[[3.0; 2], [0.0; 2], [1.5; 2], [6.0; 2], [6.0; 2], [6.0; 2]].concat(); 15],
            9000 + patient,
        );
        format!("far/b{patient}.npy,benign,far-b{patient}\n")
    });
    let benign: String = benign.collect();
    lab.edit("local.csv", |sheet| {
        sheet.split_inclusive('\n').filter(|row| !row.contains("SCC")).collect::<String>() + &benign
    });
    lab.run("adapt run local.csv -o adapted");
    lab.run("evaluate adapted later.csv -o later");
    let calls =
        lab.rows("later/predictions.csv").into_iter().map(|mut row| row.remove("call").unwrap()).collect::<Vec<_>>();
    assert!(!calls.contains(&"ADC".into()) && calls.contains(&"malignant".into()), "{calls:?}");
}
