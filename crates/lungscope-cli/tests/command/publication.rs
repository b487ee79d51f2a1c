//! The parts for a paper: the methods section, the flow of cases, Table 1, the layers, and readers against the model.

use serde_json::{Value, json};

use crate::lab::{Lab, QUICK, signal_of};

#[track_caller]
fn assert_says(text: &str, said: &[&str], unsaid: &[&str]) {
    for part in said {
        assert!(text.contains(part), "\"{part}\" is not in:\n{text}");
    }
    for part in unsaid {
        assert!(!text.contains(part), "\"{part}\" is in:\n{text}");
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

/// Each step's cases and those that it leaves out, once it is checked that all of them add up.
#[track_caller]
fn flow(lab: &Lab, folder: &str) -> Vec<(u64, Vec<u64>)> {
    let metrics = lab.json(&format!("{folder}/metrics.json"));
    let cases = |group: &Value| group["cases"].as_u64().unwrap();
    let mut flow = Vec::new();
    let mut remaining = None;
    for step in items(&metrics["publication"]["flow"]["steps"]) {
        let parts = items(&step["parts"]);
        let left_out: Vec<_> = items(&step["left_out"]).iter().map(cases).collect();
        assert!(remaining.is_none_or(|remaining| remaining == cases(step)), "{step}");
        assert!(parts.is_empty() || parts.iter().map(cases).sum::<u64>() == cases(step), "{step}");
        remaining = Some(cases(step) - left_out.iter().sum::<u64>());
        flow.push((cases(step), left_out));
    }
    assert_eq!(remaining, metrics["cases"].as_u64());
    flow
}

/// Writes `<name>.csv` with one bag for each patient, who take the labels in turn and are `first_age` or older.
fn cohort(lab: &Lab, name: &str, labels: &[&str], patients: usize, first_age: usize) {
    let mut sheet = String::from("path,label,patient,age,specimen\n");
    for patient in 0..patients {
        let class = patient % labels.len();
        let age = if patient == 0 { String::new() } else { (first_age + patient).to_string() };
        lab.bag(&format!("{name}/{patient}.npy"), 12, &signal_of(class), (1000 * first_age + patient) as u64);
        sheet += &format!("{name}/{patient}.npy,{},{name}{patient},{age},<b>{name}\n", labels[class]);
    }
    lab.write(&format!("{name}.csv"), sheet);
}

#[test]
fn every_row_of_the_sheet_is_in_the_flow_and_the_methods_agree_with_it() {
    let lab = Lab::new();
    cohort(&lab, "own", &["ADC", "SCC", "SCLC"], 45, 30);
    lab.write("own/1.npy", "damaged");
    lab.edit("own.csv", |sheet| sheet.replace("own/0.npy,ADC", "own/0.npy,NSCLC"));
    lab.expect(1, &format!("train own.csv -o run {QUICK} --set classes.drop=SCLC"));
    assert_eq!(flow(&lab, "run"), [(45, vec![15, 1]), (29, vec![1]), (28, vec![])]);
    let said = [
        concat!("lungscope ", env!("CARGO_PKG_VERSION")),
        "29 cases from 29 patients, after the exclusion of 16 cases",
        "precomputed tile features, 12 for each tile",
        "projected to 32 dimensions",
        "learning rate of 0.01",
        "ensemble of 2 members was trained in each fold",
        "5-fold cross-validation",
        "Nadeau and Bengio. Inference for the Generalization Error.",
    ];
    assert_says(&lab.text("run/methods.txt"), &said, &["ResNet", "µm/px", "diluted", "SCLC", "unseen sites"]);
    assert_says(
        &lab.text("run/plots/flow-of-cases.svg"),
        &["Listed in the sheet: 45 cases", "Could not be read: 1 case"],
        &[],
    );

    lab.expect(1, "train own.csv -o single --set head.kind=mean --set split.folds=1 --set train.bagging=true");
    let single = flow(&lab, "single");
    assert_eq!((single.len(), single[1].0), (4, 44));
    let said = ["held-out set of", "were averaged", "bootstrap sample", "majority vote"];
    assert_says(&lab.text("single/methods.txt"), &said, &["cross-validation", "Nadeau", "attention", "each fold"]);
    let members = &lab.json("single/metrics.json")["figures"][0];
    assert_eq!((&members["columns"][4], &members["columns"][5]), (&json!("Macro precision"), &json!("Macro recall")));
    assert_eq!(members["rows"][1][1][4], lab.json("single/metrics.json")["macro_precision"]);
}

#[test]
fn an_external_test_is_set_beside_the_training_of_its_own_model_only() {
    let lab = Lab::new();
    cohort(&lab, "own", &["ADC", "SCC"], 30, 30);
    cohort(&lab, "other", &["ADC", "SCC", "SCLC"], 12, 60);
    let train = format!("train own.csv {QUICK} --set clinical.columns=age");
    lab.run(&format!("{train} -o run"));
    lab.run("evaluate run/model.safetensors other.csv -o test");
    assert_eq!(flow(&lab, "test"), [(12, vec![]), (12, vec![4]), (8, vec![])]);
    let publication = &lab.json("test/metrics.json")["publication"];
    assert_eq!(publication["internal"]["summary"]["macro_auc"], lab.json("run/metrics.json")["macro_auc"]);
    let cells = |variable: &str, category: &str| {
        let is_row =
            |row: &&Value| row["variable"].as_str().unwrap().starts_with(variable) && row["category"] == category;
        items(&publication["table_one"]["rows"]).iter().find(is_row).unwrap()["cells"].clone()
    };
    let counts = |cells: Value| [0, 1].map(|cohort| cells[cohort]["count"].as_u64().unwrap());
    assert_eq!(counts(cells("Patients", "")), [30, 12]);
    assert_eq!(counts(cells("Label", "SCLC")), [0, 4]);
    assert_eq!(counts(cells("age", "Missing")), [1, 1]);
    assert_eq!([0, 1].map(|cohort| cells("age", "")[cohort]["quartiles"]["median"].clone()), [45.0, 66.0]);
    let labels = items(&publication["probability_by_label"][0]["labels"]).iter().map(|label| &label[0]);
    assert_eq!(labels.collect::<Vec<_>>(), ["ADC", "SCC", "SCLC"]);
    assert_says(&lab.text("test/report.html"), &["Internal: AUC", "External: AUC", "&lt;b&gt;other"], &["<b>other"]);
    let said = ["development cohort had 30 cases", "also took age", "external cohort had 12 cases"];
    assert_says(&lab.text("test/methods.txt"), &said, &[]);

    let is_alone = |model: &str, cause: &str| {
        lab.run(&format!("evaluate {model} other.csv -o alone")).says(&[cause]);
        assert_eq!(lab.json("alone/metrics.json")["publication"]["table_one"]["cohorts"], json!(["External"]));
        assert_says(&lab.text("alone/report.html"), &[cause], &["Internal: AUC"]);
        assert_says(&lab.text("alone/methods.txt"), &["gated attention"], &["development cohort", "Nadeau"]);
    };
    lab.write("shared/model.safetensors", lab.bytes("run/model.safetensors"));
    is_alone("shared", "Only the model file was given");
    lab.write("shared/metrics.json", lab.bytes("test/metrics.json"));
    is_alone("shared", "is not from that model’s training");
    lab.run(&format!("{train} -o second --set train.seed=1"));
    lab.write("second/model.safetensors", lab.bytes("run/model.safetensors"));
    is_alone("second", "is not from that model’s training");
    let mut earlier = lab.json("run/metrics.json");
    earlier.as_object_mut().unwrap().remove("publication");
    lab.write("run/metrics.json", earlier.to_string());
    is_alone("run", "from an earlier lungscope");
    lab.write("run/metrics.json", "{");
    is_alone("run", "cannot be read");
}

#[test]
fn a_table_of_features_is_described_without_tiles_or_an_encoder() {
    let lab = Lab::new();
    let mut table = String::from("patient,label,split,volume,density\n");
    for patient in 0..40 {
        let label = if patient == 0 { "" } else { ["ADC", "SCC"][patient % 2] };
        let split = if patient < 30 { "train" } else { "test" };
        table += &format!("p{patient},{label},{split},{},{}\n", patient % 2 * 4 + patient % 7, patient * 13 % 11);
    }
    lab.write("own.csv", table);
    lab.run("train own.csv -o run --recipe ct-radiomics --set head.classifiers=logistic,knn --set head.lasso=0");
    assert_eq!(flow(&lab, "run"), [(40, vec![1]), (39, vec![29]), (10, vec![]), (10, vec![])]);
    let said = [
        "Deep learning classification of lung cancer histology using CT images.",
        "table of 2 features",
        "The model was an L2-penalised logistic regression",
        "held-out set of 10 patients",
        "as specified in the list of cases",
    ];
    assert_says(&lab.text("run/methods.txt"), &said, &["LASSO", "VGG", "encoder", "CT scan", "tile", "at random"]);
    assert_eq!(lab.json("run/metrics.json")["publication"]["networks"], json!([]));
}

#[test]
fn a_trained_network_has_its_layers_and_a_model_that_starts_from_it_says_so() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..12 {
        lab.slide(&format!("{patient}.svs"), 512, [[150, 90, 200], [215, 90, 110]][patient % 2], |_, _| true);
        sheet += &format!("{patient}.svs,{},{patient}\n", ["ADC", "SCC"][patient % 2]);
    }
    lab.write("own.csv", sheet);
    let small = "--recipe biopsy-scratch-cnn --set encoder.input=48 --set train.epochs=2";
    lab.run(&format!("train own.csv -o run {small}"));
    let said = ["with random weights", "at 48 × 48 pixels", "Nadam", "In 12 cases, every tile took its case’s label"];
    assert_says(&lab.text("run/methods.txt"), &said, &["ImageNet", "annotations", "earlier"]);
    let metrics = lab.json("run/metrics.json");
    let layers = items(&metrics["publication"]["networks"][0]["layers"]);
    assert_eq!(
        layers[1],
        json!({"name": "conv1", "operation": "Convolution 2 × 2", "output": [47, 47, 16], "parameters": 208})
    );
    assert_eq!(layers[layers.len() - 1]["output"], json!([2]));

    lab.run(&format!("train own.csv -o probe {small} --init run --set head.kind=linear"));
    let said = [
        "trained as part of an earlier “biopsy-scratch-cnn” model",
        "The encoder was frozen",
        "pre-trained on that patient",
    ];
    assert_says(&lab.text("probe/methods.txt"), &said, &["Nadam"]);
}

#[test]
fn a_reader_is_tested_against_the_model_on_shared_cases_with_each_patient_counted_once() {
    let lab = Lab::new();
    let mut table = String::from("patient,label,prediction,reader_a,reader_b\n");
    // Both readers miss ten cases that the model gets: a's are of ten patients, and b's all of one.
    for case in 0..10 {
        table += &format!("p{case},ADC,ADC,SCC,\nmany,SCC,SCC,,ADC\nq{case},SCC,SCC,SCC,SCC\n");
    }
    lab.write("read.csv", table);
    lab.run("score read.csv -o out");
    let readers = &lab.json("out/metrics.json")["readers"];
    assert_eq!(readers[0]["confusion"], json!([[0, 10], [0, 10]]));
    let [a, b] = [0, 1].map(|reader| &readers[reader]["against_model"]);
    assert!(a["cases"] == 20 && a["reader_accuracy"] == 0.5 && a["model_accuracy"] == 1.0, "{a}");
    assert!((a["holm_p_value"].as_f64().unwrap() - 4.0 / 1024.0).abs() < 1e-12, "{a}");
    assert!(b["model_better"] == 1 && b["p_value"].as_f64().unwrap() > 0.999, "{b}");
    assert_says(
        &lab.text("out/report.html"),
        &["The model did better", "No significant difference"],
        &["The reader did"],
    );
}

#[test]
fn where_the_site_predicts_the_label_the_internal_curve_is_the_one_within_sites() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient,site\n");
    // The features show only the site, and each site has three times as many patients of one class as of the other.
    for patient in 0..96 {
        let site = patient % 2;
        let label = ["ADC", "SCC"][if patient % 8 < 2 { 1 - site } else { site }];
        lab.bag(&format!("{patient}.npy"), 12, &signal_of(site), patient as u64);
        sheet += &format!("{patient}.npy,{label},{patient},site {site}\n");
    }
    lab.write("own.csv", sheet);
    cohort(&lab, "other", &["ADC", "SCC"], 12, 60);
    lab.run("train own.csv -o run --set head.kind=mean --set train.epochs=10 --set train.site_shift=0");
    lab.run("evaluate run other.csv -o test");
    let internal = &lab.json("test/metrics.json")["publication"]["internal"];
    assert_eq!(internal["summary"]["macro_auc"], lab.json("run/metrics.json")["sites"]["within"]["macro_auc"]);
    assert_says(&lab.text("test/report.html"), &["Internal, within sites: AUC"], &[]);
    assert_says(&lab.text("run/methods.txt"), &["compared only cases from the same site", "whole sites held out"], &[]);
}
