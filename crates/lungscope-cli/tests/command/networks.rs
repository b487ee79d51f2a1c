//! Tile models: annotations, training, resuming, and `compare`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::lab::{Lab, metric};

pub const STROMA: [u8; 3] = [235, 150, 195];
const TUMOURS: [(&str, [u8; 3]); 4] =
    [("ADC", [150, 90, 200]), ("SCC", [215, 90, 110]), ("LCNEC", [190, 150, 110]), ("SCLC", [110, 80, 130])];
const SMALL: &str = "--recipe biopsy-scratch-cnn --set encoder.input=48 --set train.batch=16 --set train.rate=0.01";

pub fn region(name: &str, left: u32, right: u32) -> String {
    let corners =
        [(left, 0), (right, 0), (right, 1024), (left, 1024)].map(|(x, y)| format!("<Vertex X='{x}' Y='{y}'/>"));
    format!("<Region Type='0' Text='{name}'><Vertices>{}</Vertices></Region>", corners.concat())
}

pub fn annotation_xml(regions: &[String]) -> String {
    format!("<Annotations><Annotation><Regions>{}</Regions></Annotation></Annotations>", regions.concat())
}

/// Slides of 4 × 4 tiles, five of each class. A tumour fills the left half, and is annotated in a file beside the slide.
fn cohort(tumours: usize) -> Lab {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..5 * (tumours + 1) {
        let (label, colour) = TUMOURS[..tumours].get(patient % (tumours + 1)).copied().unwrap_or(("normal", STROMA));
        lab.painted(&format!("{patient}.svs"), 1024, |x, _| Some(if x < 512 { colour } else { STROMA }));
        if label != "normal" {
            lab.write(&format!("{patient}.xml"), annotation_xml(&[region(["", "Tumor", label][patient % 3], 0, 512)]));
        }
        sheet += &format!("{patient}.svs,{label},{patient}\n");
    }
    lab.write("own.csv", sheet);
    lab
}

#[test]
fn annotations_label_tiles_and_a_small_tumour_is_found_without_them() {
    let lab = cohort(2);
    let outcome = lab.run(&format!("train own.csv -o run {SMALL} --set train.epochs=25"));
    outcome.says(&["epoch 25/25, loss", "validation loss"]);
    let metrics = lab.json("run/metrics.json");
    // One slide of each class is held out: all 16 tiles of the benign one count, and the 8 annotated ones of the others.
    assert_eq!((metrics["cases"].as_u64(), metrics["by_tile"]["cases"].as_u64()), (Some(3), Some(32)));
    assert!(metric(&metrics["by_tile"], "accuracy") > 0.95 && metric(&metrics, "accuracy") == 1.0);
    assert!(!lab.path("run/lungscope-checkpoints").exists());

    lab.painted("new.svs", 2560, |x, _| Some(if x < 256 { TUMOURS[1].1 } else { STROMA }));
    let found = &lab.run("diagnose run new.svs -o out --json").objects()[0];
    assert_eq!((&found["prediction"], found["shares"]["SCC"].as_f64()), (&"SCC".into(), Some(0.1)));
    for tile in lab.json("out/new.geojson")["features"].as_array().unwrap() {
        let is_left = tile["geometry"]["coordinates"][0][0][0] == 0.0;
        assert_eq!(tile["properties"]["classification"]["name"], if is_left { "SCC" } else { "benign" });
    }
    lab.write("new.xml", annotation_xml(&[region("squamous", 0, 256)]));
    lab.write("new.csv", "path,label,patient\nnew.svs,SCC,new\n");
    lab.run("evaluate run new.csv -o test");
    assert_eq!(lab.rows("test/tile_predictions.csv").len(), 4);
}

#[test]
fn a_killed_run_resumes_and_ends_with_the_same_model() {
    let lab = cohort(1);
    let options = format!(
        "{SMALL} --set train.epochs=150 --set train.flips=true --set train.stain_jitter=0.1 --set head.dropout=0.2"
    );
    lab.run(&format!("train own.csv -o whole {options}"));
    let mut run = lab.command(&format!("train own.csv -o killed {options}")).stderr(Stdio::piped()).spawn().unwrap();
    let mut messages = BufReader::new(run.stderr.take().unwrap()).lines();
    messages.find(|line| line.as_ref().unwrap().contains("epoch 3/")).unwrap().unwrap();
    run.kill().and_then(|()| run.wait()).unwrap();
    assert!(!lab.path("killed/model.safetensors").exists());
    lab.run(&format!("train own.csv -o killed {options}")).says(&["resuming after epoch"]);
    assert!(lab.bytes("killed/model.safetensors") == lab.bytes("whole/model.safetensors"));
}

#[test]
fn early_stopping_keeps_the_epoch_with_the_least_validation_loss() {
    let lab = cohort(1);
    lab.run(&format!(
        "train own.csv -o run {SMALL} --set train.epochs=200 --set train.patience=2 --set train.rate=0.05"
    ));
    let curve = &lab.json("run/metrics.json")["learning"][0];
    let losses: Vec<_> =
        curve["epochs"].as_array().unwrap().iter().map(|epoch| epoch["validation_loss"].as_f64().unwrap()).collect();
    let kept = curve["kept"].as_u64().unwrap() as usize;
    assert!(losses.len() == kept + 2 && losses.iter().all(|&loss| loss >= losses[kept - 1]), "{kept} of {losses:?}");
}

#[test]
fn faults_in_annotations_are_listed_before_training() {
    let lab = cohort(2);
    lab.write("0.xml", annotation_xml(&[region("ADC", 0, 512), region("necrosis", 512, 768)]));
    lab.write("1.xml", "<Annotations><Annotation>");
    lab.write("2.xml", annotation_xml(&[region("SCC", 0, 512)]));
    let train = format!("train own.csv -o run {SMALL} --set train.epochs=1");
    lab.expect(2, &train).says(&["0.xml: has regions called \"necrosis\"", "1.xml", "2.xml: marks a tumour"]);

    for name in ["1.xml", "2.xml"] {
        std::fs::remove_file(lab.path(name)).unwrap();
    }
    let train = format!("{train} --set outlines.ignore=Necrosis");
    lab.expect(2, &train).says(&["row 3: the slide has no annotations"]);
    lab.write("3.xml", annotation_xml(&[region("", 0, 512), region("", 900, 950)]));
    lab.run(&format!("{train} --set outlines.inherit=true"))
        .says(&["3.xml: these regions are too small for a tile, or miss the tissue: 2"]);
}

#[test]
fn a_tumour_too_small_for_a_tile_is_still_tested_and_a_new_patient_joins_a_reused_split() {
    let lab = cohort(1);
    let train = format!("train own.csv {SMALL} --set train.epochs=1 --set split.folds=2");
    lab.write("0.xml", annotation_xml(&[region("", 0, 100)]));
    lab.run(&format!("{train} -o run")).says(&["0.xml: these regions are too small"]);
    assert_eq!(lab.rows("run/predictions.csv").len(), 10);
    lab.edit("run/splits.csv", |table| {
        table.lines().filter(|row| !row.starts_with("3,")).map(|row| format!("{row}\n")).collect()
    });
    lab.run(&format!("{train} -o again --splits run")).says(&["have joined it: 3"]);
}

#[test]
fn tile_keeps_what_is_inside_the_annotations() {
    let lab = Lab::new();
    lab.slide("s.svs", 1024, STROMA, |_, _| true);
    lab.write("s.XML", annotation_xml(&[region("", 0, 512)]));
    lab.write("hole.xml", annotation_xml(&[region("ADC", 0, 768), region("necrosis", 256, 512)]));
    assert!(
        lab.run("tile s.svs -o out --annotations hole.xml --set outlines.ignore=necrosis")
            .results
            .contains(": 8 tiles")
    );
    lab.write("other.xml", annotation_xml(&[region("ADC", 250, 520)]));
    assert!(lab.run("tile s.svs -o out").results.contains("8 tiles at 0.500 µm/px (left out: outside the outlines 8)"));
    assert!(
        lab.run("tile s.svs -o out --annotations other.xml --set tiles.stain=reinhard").results.contains(": 4 tiles")
    );
}

#[test]
fn classes_are_dropped_or_merged_in_training_and_in_scoring_and_runs_are_compared() {
    let lab = cohort(4);
    let train = |run: &str, options: &str| {
        lab.run(&format!("train own.csv -o {run} {SMALL} --set train.epochs=3 --set split.folds=2 {options}"));
    };
    let classes = |run: &str| -> Vec<_> {
        let metrics = lab.json(&format!("{run}/metrics.json"));
        let class = |class: &serde_json::Value| format!("{} {}", class["name"].as_str().unwrap(), class["support"]);
        metrics["classes"].as_array().unwrap().iter().map(class).collect()
    };
    train("five", "");
    for (run, setting, expected) in [
        ("four", "classes.drop=LCNEC", &["benign 5", "ADC 5", "SCC 5", "SCLC 5"][..]),
        ("three", "classes.merge=NSCLC", &["benign 5", "NSCLC 15", "SCLC 5"]),
    ] {
        train(run, &format!("--splits five --set {setting}"));
        lab.run(&format!("score five/predictions.csv -o scored --recipe biopsy --set {setting}"));
        assert_eq!(
            (classes(run), classes("scored")),
            (expected.iter().map(|&text| text.into()).collect(), classes(run))
        );
    }
    train("rival", "--splits five --set train.seed=1");
    assert!(lab.run("compare five rival three -o comparison").results.contains("five minus rival"));
    let levels = lab.json("comparison/comparison.json")["levels"].clone();
    assert_eq!((&levels[0]["unit"], levels[0]["comparison"]["pairs"].as_array().unwrap().len()), (&"tile".into(), 1));
    assert_eq!(
        levels[0]["comparison"]["summaries"][0]["macro_auc"]["value"],
        lab.json("five/metrics.json")["by_tile"]["macro_auc"]["value"]
    );

    train("stranger", "--set train.seed=1");
    lab.expect(2, "compare five stranger -o comparison").says(&["different splits", "--splits five"]);
}

#[test]
fn every_published_recipe_runs_on_five_classes() {
    let lab = cohort(4);
    for (recipe, input) in
        [("scratch-cnn", 224), ("resnet152", 32), ("vgg19", 32), ("xception", 48), ("nasnet-large", 48)]
    {
        let small = format!(
            "--set encoder.pretrained=false --set encoder.input={input} --set train.epochs=1 --set train.max_tiles=1"
        );
        lab.run(&format!("train own.csv -o run --overwrite --recipe biopsy-{recipe} --precision f32 {small}"));
        let metrics = lab.json("run/metrics.json");
        assert_eq!((metrics["classes"].as_array().unwrap().len(), metrics["by_tile"]["cases"].as_u64()), (5, Some(48)));
    }
}
