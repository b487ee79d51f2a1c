//! Conformal calls, time budgets, clinical columns and the analyses of a cohort.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;
use serde_json::Value;

use crate::lab::{Lab, QUICK, metric, signal_of};

/// Writes a sheet whose classes overlap, with so many patients of each label.
pub fn overlapping(lab: &Lab, name: &str, labels: &[(&str, usize)], first_seed: u64) {
    let patients = labels.iter().enumerate().flat_map(|(class, &(label, count))| vec![(class, label); count]);
    let rows = patients.zip(first_seed..).map(|((class, label), patient)| {
        let signal: Vec<_> = signal_of(class).iter().map(|value| value * [0.6, 0.6, 0.6, 0.2][class]).collect();
        lab.bag(&format!("{patient}.npy"), 3, &signal, patient);
        format!("{patient}.npy,{label},{patient}\n")
    });
    lab.write(name, rows.fold("path,label,patient\n".to_owned(), |sheet, row| sheet + &row));
}

#[test]
fn calls_cover_every_class_of_new_patients_even_a_rare_and_hard_one() {
    let lab = Lab::new();
    overlapping(&lab, "own.csv", &[("benign", 200), ("ADC", 200), ("SCC", 200), ("LCNEC", 40)], 0);
    overlapping(&lab, "new.csv", &[("benign", 200), ("ADC", 200), ("SCC", 200), ("LCNEC", 200)], 1000);
    lab.run(&format!("train own.csv -o run {QUICK} --set train.learners=5 --set train.class_weights=false"));
    lab.run("evaluate run new.csv -o test");
    let metrics = lab.metrics("test");
    assert!(metric(&metrics["classes"][3], "recall") < 0.5);
    for class in metrics["coverage"]["classes"].as_array().unwrap() {
        assert!(class["guaranteed"] == true && metric(class, "covered") >= 0.92, "{class}");
    }
    assert!(
        lab.rows("test/predictions.csv").iter().any(|row| row["call"] == "malignant" && row["status"] == "uncertain")
    );
}

#[test]
fn a_small_class_is_ruled_out_at_the_rate_that_it_supports_and_a_tiny_one_is_named() {
    let lab = Lab::new();
    lab.bag("new.npy", 12, &signal_of(1), 1000);
    let answer = |rare: usize| {
        let labels = [("benign", 30), ("ADC", 30), ("SCC", rare)];
        let patients = labels.iter().enumerate().flat_map(|(class, &(label, count))| vec![(class, label); count]);
        let rows = patients.zip(0..).map(|((class, label), patient)| {
            lab.bag(&format!("{patient}.npy"), 12, &signal_of(class), patient);
            format!("{patient}.npy,{label},{patient}\n")
        });
        lab.write("own.csv", rows.fold("path,label,patient\n".to_owned(), |sheet, row| sheet + &row));
        lab.run(&format!("train own.csv -o run --overwrite {QUICK} --set train.learners=5 --set train.epochs=40"));
        lab.run("diagnose run new.npy --json").objects().remove(0)
    };
    let small = answer(9);
    assert!(small["call"] == "ADC" && small["possible"] == serde_json::json!(["ADC"]), "{small}");
    assert!(small["notes"].to_string().contains("10.0% for SCC (9 patients)"), "{small}");
    let tiny = answer(3);
    assert!(tiny["call"] == "ADC" && tiny["possible"] == serde_json::json!(["ADC", "SCC"]), "{tiny}");
    assert!(tiny["explanation"].as_str().unwrap().contains("could not rule out SCC"), "{tiny}");
    lab.bag("second.npy", 12, &signal_of(1), 1001);
    lab.write("new.csv", "path,patient\nnew.npy,P\nsecond.npy,P\n");
    lab.run("diagnose run new.csv -o out");
    for table in ["out/predictions.csv", "out/patients.csv"] {
        assert_eq!(lab.rows(table)[0]["not_ruled_out"], "SCC");
    }
    assert!(lab.text("out/patient-reports/P.html").contains("could not rule out SCC"));
}

#[test]
fn a_marker_that_one_class_never_has_tells_the_model_nothing() {
    let lab = Lab::new();
    let mut random = Pcg32::seed_from_u64(0);
    let mut sheet = String::from("path,label,patient,CEA\n");
    for patient in 0..240 {
        // Tumours look alike. CEA is high in one subtype and never measured in the other.
        let (label, level) = [("benign", 1.0), ("LUAD", 30.0), ("LUSC", 0.0)][patient % 3];
        lab.bag(&format!("{patient}.npy"), 6, &signal_of(usize::from(label != "benign")), patient as u64);
        let cell = if level > 0.0 { format!("{:.2}", level * random.random_range(0.5..2.0)) } else { String::new() };
        sheet += &format!("{patient}.npy,{label},{patient},{cell}\n");
    }
    lab.write("own.csv", sheet);
    lab.run(&format!("train own.csv -o run --recipe rose --set trust.ablations=false {QUICK}"));
    assert!(metric(&lab.metrics("run")["decisions"]["LUAD or LUSC"], "macro_auc") < 0.62);
}

#[test]
fn clinical_columns_are_fused_and_the_report_has_subgroups_readers_and_balance() {
    let lab = Lab::new();
    let mut sheet = "path,label,patient,Specimen,reader_Ada\n".to_owned();
    let mut table = "patient;Smoking;Age;ward\n".to_owned();
    for patient in 0..80 {
        let class = patient % 2;
        lab.bag(&format!("{patient}.npy"), 6, &[], patient as u64);
        let reading = ["adenocarcinoma", "squamous"][if patient < 60 { class } else { 1 - class }];
        sheet += &format!(
            "{patient}.npy,{},{patient},{},{reading}\n",
            ["ADC", "SCC"][class],
            ["TBB", "tbb", "TBNA"][patient % 3]
        );
        table += &format!("{patient};{};{},5;{}\n", ["never", "Current"][class], 50 + patient % 7, patient / 40);
    }
    lab.write("own.csv", sheet);
    lab.write("clinical.csv", table);
    let train = format!("train own.csv -o run --clinical clinical.csv {QUICK}");
    lab.expect(2, &format!("{train} --set clinical.columns=smokes")).says(&["no column \"smokes\""]);
    lab.expect(2, &format!("{train} --set clinical.columns=label")).says(&["would leak the label"]);
    lab.expect(2, &format!("{train} --set clinical.columns=age --by wards")).says(&["--by wards"]);
    lab.run(&format!("{train} --set clinical.columns=smoking,age --set trust.ablations=true --by ward"));

    let metrics = lab.metrics("run");
    let aucs = metrics["ablations"][0]["overall"]["summaries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|summary| metric(summary, "macro_auc"));
    let [both, slides, markers] = aucs.collect::<Vec<_>>()[..] else { panic!("{metrics}") };
    assert!(both > 0.95 && markers > 0.95 && slides < 0.7, "{both} {slides} {markers}");
    let sizes = |groups: &Value| {
        groups["values"].as_array().unwrap().iter().map(|group| group[1]["cases"].as_u64().unwrap()).collect()
    };
    assert_eq!(
        metrics["subgroups"].as_array().unwrap().iter().map(sizes).collect::<Vec<Vec<_>>>(),
        [[54, 26], [40, 40]]
    );
    assert_eq!(metric(&metrics["readers"][0], "accuracy"), 0.75);
    assert!(metrics["balance"]["Smoking"]["p_value"].as_f64().unwrap() > 0.9);

    lab.bag("new.npy", 6, &[], 1000);
    let found = &lab.run("diagnose run new.npy --marker smoking=current --json -o out").objects()[0];
    assert!(found["probabilities"]["SCC"].as_f64() > found["without_markers"]["SCC"].as_f64());
    assert!(lab.text("out/new.html").contains("Current"));
    lab.expect(2, "diagnose run new.npy --marker smoking=often").says(&["Current, never"]);
}

#[test]
fn a_budget_reads_part_of_a_slide_without_clearing_it_and_with_time_to_spare_reads_all() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    let colours = [[235, 150, 195], [170, 110, 200]];
    for patient in 0..50 {
        lab.slide(&format!("{patient}.svs"), 512, colours[patient % 2], |_, _| true);
        sheet += &format!("{patient}.svs,{},{patient}\n", ["benign", "ADC"][patient % 2]);
    }
    lab.write("own.csv", sheet);
    lab.run(&format!("train own.csv -o run --encoder seeded --set tiles.size=32 --set encoder.input=320 {QUICK}"));
    let diagnose = |arguments: &str| lab.run(&format!("diagnose run --json {arguments}")).objects().remove(0);

    lab.slide("small.svs", 768, colours[0], |_, _| true);
    let limited = diagnose("small.svs --budget 1h --cache one");
    let unlimited = diagnose("small.svs --cache two");
    assert_eq!((&limited, &limited["status"], &limited["examined"]), (&unlimited, &"confident".into(), &1.0.into()));

    // 147,456 tiles, which no processor reads in a second on one thread.
    lab.slide("large.svs", 12_288, colours[0], |_, _| true);
    let part = diagnose("large.svs --budget 1s --threads 1 --cache three -o out");
    assert!(part["examined"].as_f64() < Some(0.5) && part["status"] != "confident" && part["call"].is_null(), "{part}");
    assert_eq!(lab.path("three/features").read_dir().unwrap().count(), 0);
    lab.expect(2, "diagnose run large.svs --budget soon").says(&["90s"]);
}

#[test]
fn the_smear_demo_needs_both_the_cells_and_the_markers() {
    let lab = Lab::new();
    lab.run("demo --recipe rose -o demo");
    let metrics = lab.metrics("demo/model");
    let accuracies = metrics["ablations"][0]["overall"]["summaries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|summary| metric(summary, "accuracy"));
    let [both, slides, markers] = accuracies.collect::<Vec<_>>()[..] else { panic!("{metrics}") };
    assert!(both > 0.85 && both > slides + 0.15 && both > markers + 0.15, "{both} {slides} {markers}");
    assert_eq!(metrics["classes"].as_array().unwrap().len(), 6);
}

#[test]
fn another_patients_faulty_marker_and_a_case_called_metrics_spoil_nothing() {
    let lab = Lab::new();
    for (name, stored) in [("model.safetensors", "model.safetensors"), ("metrics.h5", "case.h5")] {
        lab.write(name, crate::stored::stored(&format!("format-1/{stored}")));
    }
    lab.write("serum.csv", "patient,NSE\nother,haemolysed\nmetrics,40\n");
    for _ in 0..2 {
        let answer = lab.run("diagnose model.safetensors metrics.h5 --clinical serum.csv --json -o out").objects();
        assert!(answer[0]["case"] == "metrics-2" && answer[0]["without_markers"].is_object());
    }
    lab.write("serum.csv", "patient,NSE\nother,40\nmetrics,haemolysed\n");
    lab.expect(2, "diagnose model.safetensors metrics.h5 --clinical serum.csv").says(&["row 3"]);
}
