//! Growth patterns: annotations as labels, annotators, bagging, `--init` and `--then`.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::lab::{Lab, QUICK, metric};
use crate::networks::{STROMA, annotation_xml, region};

const PATTERNS: [(&str, [u8; 3]); 3] =
    [("lepidic", [150, 90, 200]), ("acinar", [215, 90, 110]), ("solid", [110, 80, 130])];
const SQUAMOUS: [u8; 3] = [190, 150, 110];
/// The test slides' own scale, at which each has 4 × 4 tiles.
pub const SMALL: &str = "--encoder seeded --set tiles.mpp=0.5 --set tiles.size=256 --set encoder.input=32";

/// Columns of tiles: two of one pattern, one of another, and one of normal lung.
fn tumour(lab: &Lab, name: &str, [first, second]: [usize; 2]) {
    lab.painted(&format!("{name}.svs"), 1024, |x, _| {
        Some([PATTERNS[first].1, PATTERNS[first].1, PATTERNS[second].1, STROMA][x as usize / 256])
    });
    lab.write(
        &format!("{name}.xml"),
        annotation_xml(&[region(PATTERNS[first].0, 0, 512), region(PATTERNS[second].0, 512, 768)]),
    );
}

/// `own.csv` has 24 annotated adenocarcinomas and no labels. `weak.csv` has half of them, and other slides.
pub fn cohort() -> Lab {
    let lab = Lab::new();
    let mut annotated = String::from("path,patient\n");
    let mut weak = String::from("path,label,patient\n");
    for patient in 0..24 {
        tumour(&lab, &patient.to_string(), [patient % 3, (patient + 1 + patient / 3 % 2) % 3]);
        annotated += &format!("{patient}.svs,p{patient}\n");
        if patient < 12 {
            let (label, colour) = [("LUSC", SQUAMOUS), ("normal", STROMA)][patient % 2];
            lab.slide(&format!("other{patient}.svs"), 1024, colour, |_, _| true);
            weak += &format!("{patient}.svs,LUAD,p{patient}\nother{patient}.svs,{label},q{patient}\n");
        }
    }
    lab.write("own.csv", annotated);
    lab.write("weak.csv", weak);
    lab
}

fn table<'a>(metrics: &'a Value, title: &str) -> HashMap<&'a str, f64> {
    let found =
        metrics["figures"].as_array().unwrap().iter().find(|table| table["title"].as_str().unwrap().starts_with(title));
    let rows = found.unwrap_or_else(|| panic!("no table {title}"))["rows"].as_array().unwrap();
    rows.iter().map(|row| (row[0].as_str().unwrap(), row[1][0]["value"].as_f64().unwrap())).collect()
}

#[test]
fn annotations_alone_train_patterns_and_a_chain_grades_only_adenocarcinoma() {
    let lab = cohort();
    lab.run(&format!("train own.csv --recipe patterns -o patterns {SMALL} --set train.rate=0.01"));
    let metrics = lab.metrics("patterns");
    assert_eq!(
        table(&metrics, "Growth patterns"),
        [("Predominant (24 slides)", 1.0), ("Secondary (24 slides)", 1.0)].into()
    );
    assert!(table(&metrics, "Ensemble and its members").contains_key("Mean of 10 members"));
    // Held-out tiles are never oversampled.
    assert_eq!(metrics["by_tile"]["cases"], 24 * 16);

    lab.run(&format!("train weak.csv -o subtypes {SMALL} {QUICK}"));
    tumour(&lab, "new", [0, 2]);
    lab.slide("squamous.svs", 1024, SQUAMOUS, |_, _| true);
    let chain = "diagnose subtypes new.svs squamous.svs --then patterns --json -o out";
    let [new, squamous] = &lab.run(&format!("{chain} --specimen resection")).objects()[..] else { panic!() };
    assert_eq!(
        (&new["prediction"], &new["predominant"], &new["secondary"], &new["grade"]),
        (&"ADC".into(), &"lepidic".into(), &"solid".into(), &3.into())
    );
    assert!(
        (new["patterns"]["solid"].as_f64().unwrap() - 1.0 / 3.0).abs() < 1e-9
            && new["patterns"].get("normal").is_none()
    );
    assert!(squamous["prediction"] == "SCC" && squamous.get("patterns").is_none());
    assert!(lab.text("out/new.html").contains("IASLC grade 3") && lab.text("out/new.html").contains("<polyline"));
    assert_eq!(lab.json("out/new.patterns.geojson")["features"].as_array().unwrap().len(), 16);
    assert_eq!(lab.rows("out/patterns.csv")[0]["grade"], "3");
    assert!(lab.run(&format!("{chain} --specimen pre-resection-biopsy")).objects()[0]["grade"].is_null());
    lab.run("diagnose subtypes squamous.svs --then patterns -o out");
    assert_eq!(lab.rows("out/patterns.csv")[0]["predominant"], "lepidic", "an earlier run's case stays");
    lab.run("diagnose subtypes new.svs -o out");
    assert!(!lab.path("out/patterns.csv").exists());
    lab.expect(2, "diagnose patterns new.svs --then subtypes").says(&["cannot follow"]);
}

#[test]
fn the_published_stages_run_with_ten_ensemble_members_and_pretraining_patients_only_train() {
    let lab = cohort();
    let quick = format!("{SMALL} --set train.epochs=1");
    lab.run(&format!("train weak.csv --recipe patterns-pretrain -o first {quick}"));
    lab.expect(2, "train own.csv --recipe patterns-resnet18 --init first -o second").says(&["--encoder tiny"]);
    lab.run(&format!("train own.csv --recipe patterns-resnet18 --init first -o second {quick}"));
    assert_eq!(lab.metrics("second")["learning"].as_array().unwrap().len(), 10);
    let places = |run: &str| -> HashMap<_, _> {
        lab.rows(&format!("{run}/splits.csv"))
            .into_iter()
            .map(|row| (row["patient"].clone(), row["fold"].clone()))
            .collect()
    };
    let first = places("first");
    let second = places("second");
    let shared: Vec<_> = second.iter().filter_map(|(patient, place)| Some((first.get(patient)?, place))).collect();
    assert!(shared.len() == 12 && shared.iter().all(|(before, after)| before == after));

    lab.run(&format!("train own.csv --recipe patterns-resnet18 --splits second -o plain {quick}"));
    assert!(lab.run("compare second plain -o comparison").results.contains("second minus plain"));
    let pretrained = first.iter().find(|(patient, place)| patient.starts_with('q') && *place == "train").unwrap().0;
    tumour(&lab, "new", [0, 1]);
    lab.write("new.csv", format!("path,patient\nnew.svs,{pretrained}\n"));
    lab.expect(2, "evaluate second new.csv -o test").says(&[pretrained]);

    let trained = first.iter().find(|(patient, place)| patient.starts_with('p') && *place == "train").unwrap().0;
    lab.edit("second/splits.csv", |table| table.replace(&format!("{trained},,train"), &format!("{trained},,test")));
    lab.expect(2, &format!("train own.csv --recipe patterns-resnet18 --init first --splits second -o leak {quick}"))
        .says(&[trained]);
}

#[test]
fn bagged_attention_starts_from_another_model_fold_by_fold() {
    let lab = Lab::new();
    lab.cohort("own", &["benign", "ADC", "SCC"], 45);
    lab.run(&format!("train own.csv -o first {QUICK} --set split.folds=3"));
    let bagged =
        format!("{QUICK} --set train.bagging=true --set train.learners=7 --set train.patience=2 --set train.seed=9");
    lab.run(&format!("train own.csv -o second --init first {bagged}"));
    assert_eq!(lab.text("second/splits.csv"), lab.text("first/splits.csv"));
    let metrics = lab.metrics("second");
    assert!(
        metric(&metrics, "accuracy") > 0.9
            && table(&metrics, "Ensemble and its members").contains_key("Mean of 7 members")
    );
    lab.expect(2, "train own.csv -o third --init first").says(&["head.projection=32"]);
}

#[test]
fn a_general_annotation_neither_hides_nor_invents_a_pattern() {
    let lab = cohort();
    let train = format!("train own.csv --recipe patterns -o run --overwrite {SMALL} --set train.learners=1");
    lab.write("0.xml", annotation_xml(&[region("Tumor", 0, 768), region("lepidic", 0, 512)]));
    lab.write("1.xml", annotation_xml(&[region("normal", 768, 1024)]));
    lab.edit("own.csv", |sheet| sheet.replace('\n', ",adenocarcinoma\n").replacen("adenocarcinoma", "label", 1));
    lab.run(&train);
    let tiles = lab.rows("run/tile_predictions.csv");
    let count = |patient: &str, label: &str| {
        tiles.iter().filter(|row| row["patient"] == patient && row["label"] == label).count()
    };
    assert_eq!([count("p0", "lepidic"), count("p0", "normal"), count("p1", "normal")], [8, 4, 4]);

    (0..24).for_each(|slide| lab.write(&format!("{slide}.xml"), annotation_xml(&[region("Tumor", 0, 768)])));
    lab.expect(2, &train).says(&["none of its growth patterns"]);
}

#[test]
fn a_cohort_trains_without_normal_if_its_tissue_is_all_annotated_or_the_class_is_dropped() {
    let lab = cohort();
    let taught = |options: &str| {
        lab.run(&format!("train own.csv --recipe patterns -o run --overwrite {SMALL} {options}"));
        let has_normal = lab.rows("run/predictions.csv")[0].contains_key("p_normal");
        assert_eq!(lab.text("run/report.html").contains("no training case of normal"), !has_normal);
        has_normal
    };
    assert!(!taught("--set classes.drop=normal"));
    // Six patients with normal tissue are enough for five folds, and one is not.
    for (first_annotated, has_normal) in [(6, true), (1, false), (0, false)] {
        for slide in first_annotated..24 {
            lab.edit(&format!("{slide}.xml"), |xml| xml.replace("X='768'", "X='1024'"));
        }
        assert_eq!(taught(""), has_normal, "{first_annotated}");
    }
}

#[test]
fn renumbered_patients_are_known_by_their_files() {
    let lab = cohort();
    let quick = format!("--recipe patterns {SMALL} --set train.learners=1");
    lab.run(&format!("train own.csv -o first {quick}"));
    lab.edit("own.csv", |sheet| sheet.replace(",p", ",renamed").replace("renamedatient", "patient"));
    lab.run(&format!("train own.csv -o second --init first {quick} --set train.seed=5"));
    assert_eq!(lab.text("second/splits.csv").replace("renamed", "p"), lab.text("first/splits.csv"));
}

#[test]
fn annotators_are_compared_with_each_other_and_with_the_model() {
    let lab = cohort();
    let mut sheet = String::from("path,patient,annotations_Ada,annotations_Bo\n");
    for patient in 0..24 {
        lab.write(&format!("bo/{patient}.xml"), lab.text(&format!("{patient}.xml")).replace("solid", "acinar"));
        sheet += &format!("{patient}.svs,{patient},{patient}.xml,bo/{patient}.xml\n");
    }
    lab.write("own.csv", sheet);
    let train = format!("train own.csv --recipe patterns -o run --overwrite {SMALL} --set train.rate=0.01");
    lab.run(&format!("{train} --set outlines.annotators=ada"));
    let metrics = lab.metrics("run");
    let kappas = table(&metrics, "Annotators");
    // They agree on 3/4 of the tiles, where chance gives 1/4.
    assert!(
        (kappas["Ada and Bo"] - 2.0 / 3.0).abs() < 1e-9 && kappas["The model and Ada"] > kappas["The model and Bo"]
    );

    lab.expect(2, &format!("{train} --set outlines.annotators=Cy")).says(&["annotations_Cy"]);
    lab.run(&format!("{train} --set outlines.annotators=Bo"));
    let labels: HashSet<_> = lab.rows("run/tile_predictions.csv").into_iter().map(|row| row["label"].clone()).collect();
    assert_eq!(labels, ["normal", "lepidic", "acinar"].map(String::from).into());
}
