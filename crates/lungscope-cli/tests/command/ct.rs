//! CT scans with seed points, from the crop to the report.

use lungscope_ct::Point;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

use crate::lab::{Lab, metric};

/// A small network on one crop, partly frozen as the published one is.
pub const NETWORK: &str = "--recipe ct-vgg16 --encoder seeded --set encoder.frozen=0.34 --set train.epochs=12 \
                       --set train.optimiser=adam --set train.rate=0.01 --set train.batch=8";
const SEED: [f64; 3] = [20.0, 6.0, -30.0];

impl Lab {
    /// Writes 80 mm of lung round the origin, with a ball of this radius at [`SEED`].
    pub fn scan(&self, name: &str, radius: f64, noise: u64) {
        let mut random = Pcg32::seed_from_u64(noise);
        let voxel = |at: usize| {
            let place = [at % 50, at / 50 % 50, at / 2500].map(|step| 2.0 * step as f64);
            let offset = [place[0] - 49.0 - SEED[0], place[1] - 49.0 - SEED[1], place[2] - 49.0 - SEED[2]];
            let is_ball = offset.iter().map(|part| part * part).sum::<f64>() < radius * radius;
            random.random_range(-30..30) + if is_ball { 40 } else { -960 }
        };
        let hu: Vec<i16> = (0..50 * 50 * 24).map(voxel).collect();
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        lungscope_ct::write_nifti(&self.path(name), [50, 50, 24], [2.0; 3], Point::from([-49.0; 3]), &hu).unwrap();
    }

    /// Writes `<name>.csv` and its scans. Each label has its own size of ball, and SCC is in older patients.
    pub fn scans(&self, name: &str, labels: &[&str], patients: u64) {
        let mut sheet = String::from("path,label,patient,seed_x,seed_y,seed_z,Age,Gender\n");
        for patient in 0..patients {
            let class = patient as usize % labels.len();
            let path = format!("{name}/{patient:03}.nii.gz");
            self.scan(&path, 7.0 + 6.0 * class as f64 + (patient % 5) as f64 / 2.0, 1000 * name.len() as u64 + patient);
            let age = 50 + patient % 11 + 20 * u64::from(labels[class] == "SCC");
            let sex = ["F", "M"][patient as usize / 6 % 2];
            sheet += &format!("{path},{},{name}-{patient},20,6,-30,{age},{sex}\n", labels[class]);
        }
        self.write(&format!("{name}.csv"), sheet);
    }
}

#[test]
fn the_demo_learns_its_phantoms_and_shows_the_evidence() {
    let lab = Lab::new();
    assert!(lab.run("demo --recipe ct -o demo").results.contains("sex alone"));
    assert!(metric(&lab.metrics("demo/model"), "macro_auc") > 0.95);
    let case = lab.json("demo/diagnosis/synthetic-057.json");
    let page = lab.text("demo/diagnosis/synthetic-057.html");
    assert_eq!((&case["prediction"], &case["tiles"]), (&"SCC".into(), &15.into()));
    assert_eq!(case["seed"]["grad_cam"].as_array().unwrap().len(), 3);
    for part in ["Where the seed lies", "Grad-CAM at the layer", "95% interval", "age alone gave"] {
        assert!(page.contains(part), "{part}");
    }

    for (axis, step) in [(4, 2.0), (5, -2.0), (6, 2.0)] {
        let moved = |line: &str| {
            let mut cells: Vec<_> = line.split(',').map(String::from).collect();
            cells[axis] = cells[axis].parse().map_or(cells[axis].clone(), |at: f64| (at + step).to_string());
            cells.join(",") + "\n"
        };
        lab.write("demo/moved.csv", lab.text("demo/synthetic-test.csv").lines().map(moved).collect::<String>());
        let answers = lab.run("diagnose demo/model demo/moved.csv --json").objects();
        assert!(answers.iter().zip(["ADC", "SCC"].repeat(3)).all(|(answer, label)| answer["prediction"] == label));
        assert!(answers.iter().filter(|answer| answer["status"] == "out_of_scope").count() <= 1, "{answers:?}");
    }
}

#[test]
fn every_way_of_giving_a_seed_cuts_the_same_crop() {
    let lab = Lab::new();
    lab.scan("a.nii.gz", 9.0, 1);
    lab.run("tile a.nii.gz --recipe ct-vgg16 --seed-point 20,6,-30 --images -o typed");
    assert_eq!(lab.path("typed/a").read_dir().unwrap().count(), 1);
    lab.write(
        "two.fcsv",
        "# CoordinateSystem = RAS\n# columns = id,x,y,z,label\n1,0,0,-30,node\n2,-20,-6,-30,tumour\n",
    );
    lab.write("sheet.csv", "File;Seed X (mm);Seed Y (mm);Seed Z (mm)\na;20,0;6,0;-30,0\n");
    lab.write("named.csv", "path,seed,seed_name\na.nii.gz,two.fcsv,tumour\n");
    lab.write("cell.csv", "path;seed\na.nii.gz;20, 6, -30\n");
    for inputs in ["cell.csv", "a.nii.gz --seed two.fcsv --seed-name tumour", "sheet.csv", "named.csv"] {
        lab.run(&format!("tile {inputs} --recipe ct-vgg16 --images -o other"));
        assert_eq!(lab.bytes("other/a/axial.png"), lab.bytes("typed/a/axial.png"), "{inputs}");
    }
    lab.expect(1, "tile a.nii.gz --seed two.fcsv -o x").says(&["two.fcsv", "node", "tumour"]);
    lab.expect(1, "tile a.nii.gz --recipe ct -o x").says(&["a.nii.gz", "no seed point", "--seed-point"]);
    lab.expect(1, "tile a.nii.gz -o x").says(&["is a scan", "CT recipe"]);
    lab.scan("b.nii.gz", 9.0, 2);
    lab.expect(2, "tile a.nii.gz b.nii.gz --seed-point 20,6,-30 -o x").says(&["one scan"]);
    lab.write("b.fcsv", "# CoordinateSystem = LPS\n# columns = id,x,y,z,label\n1,20,6,-30,tumour\n");
    assert!(lab.run("tile b.nii.gz --recipe ct -o x").results.contains("15 views"));
}

#[test]
fn all_misplaced_seeds_are_listed_before_training_and_none_is_diagnosed() {
    let lab = Lab::new();
    lab.scans("cohort", &["ADC", "SCC"], 24);
    lab.write("cohort/023.nii.gz", "damaged");
    let broken = lab.text("cohort.csv").replace("-0,20,6,", "-0,-20,-6,").replace("-1,20,6,-30", "-1,20,6,300");
    lab.write("broken.csv", broken.replace("-2,20,6,-30", "-2,20,,-30").replace("-3,20,6,-30", "-3,,,"));
    let faults = ["row 2:", "mirror", "row 3:", "outside", "row 4: the seed needs", "row 5:", "no seed point"];
    lab.expect(2, &format!("train broken.csv {NETWORK} -o run")).says(&faults);
    lab.expect(1, &format!("train cohort.csv {NETWORK} -o run")).says(&["023.nii.gz", "epoch 12/12", " left\n"]);

    let air = lab.run("diagnose run cohort/000.nii.gz --seed-point -20,-6,-30 --json -o air").objects().remove(0);
    assert!(air["status"] == "inadequate" && air["call"].is_null());
    assert!(
        air["explanation"].as_str().unwrap().contains("mirror") && lab.text("air/000.html").contains("Where the seed")
    );
    lab.run("diagnose run cohort/000.nii.gz --seed-point 20,6,-30 --layer block1 -o air");
    assert!(lab.text("air/000-2.html").contains("layer block1"), "another seed keeps the first report");
    lab.expect(2, "diagnose run cohort/000.nii.gz --seed-point 20,6,-30 --layer none").says(&["block1"]);
    lab.slide("slide.svs", 512, [200, 120, 170], |_, _| true);
    lab.expect(1, "diagnose run slide.svs --seed-point 20,6,-30").says(&["slide.svs"]);
}

#[test]
fn model_a_and_its_radiomics_share_a_split_and_stand_beside_the_baselines() {
    let lab = Lab::new();
    lab.scans("cohort", &["ADC", "SCC", "large cell"], 60);
    lab.run(&format!("train cohort.csv {NETWORK} --set classes.drop=Other -o a"));
    let metrics = lab.metrics("a");
    let candidates = &metrics["contests"][0]["contenders"];
    assert_eq!(metrics["contests"][0]["name"], "SCC against ADC");
    assert_eq!([0, 1, 2].map(|at| candidates[at]["name"].as_str().unwrap()), ["The model", "Age", "Gender"]);
    assert!(metric(&candidates[0], "auc") > 0.9 && metric(&candidates[1], "auc") == 1.0);
    assert!(lab.text("a/report.html").contains("do not show that the model outperforms Age"));

    lab.expect(2, "train cohort.csv --recipe ct-radiomics --init a -o radiomics").says(&["head.layer", "block2"]);
    lab.run("train cohort.csv --recipe ct-radiomics --init a --set head.layer=block2 -o radiomics");
    assert_eq!(lab.text("radiomics/splits.csv"), lab.text("a/splits.csv"));
    let metrics = lab.metrics("radiomics");
    let candidates = metrics["contests"][0]["contenders"].as_array().unwrap();
    assert!(candidates.len() == 6 && candidates[..4].iter().all(|candidate| metric(candidate, "auc") > 0.9));
    lab.run("compare a radiomics -o both");

    lab.scans("external", &["ADC", "SCC", "large cell"], 18);
    lab.edit("external.csv", |sheet| sheet.replace(",F\n", "Y,female\n"));
    for model in ["a", "radiomics"] {
        lab.run(&format!("evaluate {model} external.csv -o test"));
        let metrics = lab.metrics("test");
        assert!(
            metric(&metrics, "macro_auc") > 0.9 && metrics["label_spread"]["test"]["p_value"].as_f64() < Some(0.05)
        );
        assert_eq!(metrics["contests"][1]["name"], "ADC against all others, with Other");
        assert_eq!(metrics["contests"][1]["contenders"][2]["cases"], 18);
        lab.write("renamed.csv", lab.text("cohort.csv").replace("cohort-", "other-"));
        lab.expect(2, &format!("evaluate {model} renamed.csv -o test")).says(&["overlaps"]);
    }
}

#[test]
fn frozen_layers_that_are_computed_once_give_the_same_model_on_any_number_of_threads() {
    let lab = Lab::new();
    lab.scans("cohort", &["ADC", "SCC"], 16);
    for threads in [1, 3] {
        lab.run(&format!("train cohort.csv {NETWORK} --set train.flips=true --threads {threads} -o run{threads}"));
    }
    assert!(lab.bytes("run1/model.safetensors") == lab.bytes("run3/model.safetensors"));
}

#[test]
fn permuted_labels_give_chance_through_the_whole_chain() {
    let lab = Lab::new();
    // The balls take two sizes, and the labels have nothing to do with them.
    lab.scans("cohort", &["x", "x"], 120);
    let mut random = Pcg32::seed_from_u64(7);
    let mut labels = ["ADC", "SCC"].repeat(60);
    rand::seq::SliceRandom::shuffle(&mut labels[..], &mut random);
    let sheet =
        labels.iter().fold(lab.text("cohort.csv"), |sheet, label| sheet.replacen(",x,", &format!(",{label},"), 1));
    lab.write("cohort.csv", sheet);
    lab.run(&format!("train cohort.csv {NETWORK} --set split.folds=4 -o network"));
    lab.run("train cohort.csv --recipe ct-radiomics --init network --set head.layer=block3 -o radiomics");
    for run in ["network", "radiomics"] {
        let metrics = lab.json(&format!("{run}/metrics.json"));
        for candidate in metrics["contests"][0]["contenders"].as_array().unwrap() {
            assert!((0.33..0.67).contains(&metric(candidate, "auc")), "{candidate}");
        }
        assert_eq!(metrics["statuses"]["confident"], 0);
    }
}

#[test]
fn a_seed_far_from_any_lung_gets_no_subtype_from_any_head() {
    let lab = Lab::new();
    lab.scans("cohort", &["ADC", "SCC"], 24);
    // A shoulder: muscle under the room's air.
    let mut random = Pcg32::seed_from_u64(0);
    let voxel = |at: usize| random.random_range(-30..30) + if at / 50 % 50 < 20 { -1000 } else { 40 };
    let hu = Vec::from_iter((0..50 * 50 * 24).map(voxel));
    let origin = Point::from([-49.0; 3]);
    lungscope_ct::write_nifti(&lab.path("shoulder.nii.gz"), [50, 50, 24], [2.0; 3], origin, &hu).unwrap();
    let with_shoulder = |sheet: &str| lab.text(sheet) + "shoulder.nii.gz,ADC,another,20,6,-30,60,F\n";
    lab.scans("external", &["ADC", "SCC"], 4);
    lab.write("training.csv", with_shoulder("cohort.csv"));
    lab.write("test.csv", with_shoulder("external.csv"));

    for (model, options) in [
        ("network", NETWORK),
        ("layer", "--recipe ct --encoder seeded --set tiles.ct.refuse_air=false"),
        ("classical", "--recipe ct-radiomics --init network --set head.layer=block2"),
    ] {
        lab.expect(2, &format!("train training.csv {options} -o {model}")).says(&["row 26:", "far from any lung"]);
        lab.run(&format!("train cohort.csv {options} -o {model}"));
        lab.expect(2, &format!("evaluate {model} test.csv -o test")).says(&["row 6:", "far from any lung"]);
        let diagnose = format!("diagnose {model} shoulder.nii.gz --seed-point 20,6,-30 --json -o {model}-out");
        let answer = lab.run(&diagnose).objects().remove(0);
        assert!(answer["status"] == "inadequate" && answer["call"].is_null() && answer["prediction"].is_null());
        assert!(answer["explanation"].as_str().unwrap().contains("far from any lung"), "{answer}");
        assert!(lab.text(&format!("{model}-out/shoulder.html")).contains("far from any lung"));
    }
}
