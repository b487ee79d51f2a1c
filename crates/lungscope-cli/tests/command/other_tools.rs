//! CLAM's, TRIDENT's, STAMP's and the GDC's files, and plots that stand alone.

use hdf5_pure::{AttrValue, FileBuilder};

use crate::lab::{Lab, QUICK, WIDTH};

const SEEDED: &str = "--encoder seeded --set encoder.input=32";
const PINK: [u8; 3] = [220, 140, 190];

fn text(value: &str) -> AttrValue {
    AttrValue::VarLenString(value.into())
}

/// Writes the features of one of the lab's `.npy` bags again, as TRIDENT or STAMP would have.
pub fn convert(lab: &Lab, npy: &str, name: &str, tool: &str, encoder: &str, microns: f64) {
    let values: Vec<_> = lab.bytes(npy)[128..].as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    let tiles = (values.len() / WIDTH) as u64;
    let mut file = FileBuilder::new();
    let features = file.create_dataset(if tool == "stamp" { "feats" } else { "features" });
    features.with_f32_data(&values).with_shape(&[tiles, WIDTH as u64]);
    if tool == "trident" {
        features.set_attr("encoder", text(encoder));
    }
    let corners: Vec<_> = (0..tiles).flat_map(|tile| [0.0, tile as f32 * 128.0]).collect();
    let coords = file.create_dataset("coords");
    coords.with_f32_data(&corners).with_shape(&[tiles, 2]);
    if tool == "trident" {
        coords.set_attr("patch_size", AttrValue::I64(256));
        coords.set_attr("target_magnification", AttrValue::F64(2560.0 / microns));
    } else if tool == "stamp" {
        file.set_attr("extractor", text(encoder));
        file.set_attr("tile_size_um", AttrValue::F64(microns));
    }
    file.write(lab.path(name)).unwrap();
}

#[test]
fn other_tools_features_of_another_encoder_or_scale_never_meet_a_model() {
    let lab = Lab::new();
    lab.cohort("a", &["ADC", "SCC"], 12);
    for row in lab.rows("a.csv") {
        convert(&lab, &row["path"], &row["path"].replace("npy", "h5"), "trident", "uni_v1", 128.0);
    }
    lab.edit("a.csv", |sheet| sheet.replace("npy", "h5"));
    lab.run(&format!("train a.csv -o run {QUICK}"));

    lab.bag("new.npy", 15, &[], 1);
    for (name, tool, encoder, microns) in [
        ("same.h5", "stamp", "uni-0a1b2c3d", 128.0),
        ("silent.h5", "clam", "", 0.0),
        ("other.h5", "trident", "phikon_v2", 128.0),
        ("wider.h5", "stamp", "uni", 256.0),
    ] {
        convert(&lab, "new.npy", name, tool, encoder, microns);
    }
    let outcome = lab.expect(1, "diagnose run same.h5 silent.h5 other.h5 wider.h5 --json -o out --slide-mpp 0.25");
    outcome.says(&["other.h5: was made by phikon_v2", "wider.h5: was made by uni on tiles of 256 µm, not uni_v1"]);
    assert_eq!(outcome.objects().len(), 2);
    // STAMP counts in µm. CLAM counts in pixels, and leaves the side to be told from the steps.
    let corner = |name: &str| lab.json(name)["features"][1]["geometry"]["coordinates"][0][2].clone();
    let corners = ["out/same.geojson", "out/silent.geojson"]
        .map(|name| serde_json::from_value::<[f64; 2]>(corner(name)).unwrap());
    assert_eq!(corners, [[512.0, 1024.0], [128.0, 256.0]]);

    lab.write("b.csv", "path,label,patient\nother.h5,ADC,x\nsame.h5,SCC,y\n");
    lab.expect(1, "evaluate run b.csv -o tested").says(&["was made by phikon_v2"]);
    lab.edit("a.csv", |sheet| sheet + "other.h5,ADC,x\nwider.h5,SCC,y\n");
    lab.expect(2, "train a.csv -o mixed").says(&["row 17: the file was made by phikon_v2", "row 18: the file was"]);
}

#[test]
fn each_layout_keeps_its_origin_and_gives_back_its_tiles() {
    let lab = Lab::new();
    lab.slide("s.svs", 1024, PINK, |x, _| x >= 512);
    lab.run(&format!("embed s.svs -o trident {SEEDED}"));
    let usual = lab.run("inspect trident/s.h5 --json").objects();
    for (layout, files) in [("clam", &["h5_files/s.h5", "pt_files/s.pt"][..]), ("stamp", &["s.h5"])] {
        lab.run(&format!("embed s.svs -o {layout} --layout {layout} {SEEDED}"));
        for file in files {
            let found = lab.run(&format!("inspect {layout}/{file} --json")).objects();
            assert!(["tiles", "features", "method"].iter().all(|name| found[0][name] == usual[0][name]), "{file}");
        }
        lab.run(&format!("embed s.svs -o again --coords {layout} {SEEDED}"));
        let features =
            |name: &str| hdf5_pure::File::open(lab.path(name)).unwrap().dataset("features").unwrap().read_f32();
        assert!(features("again/s.h5").unwrap() == features("trident/s.h5").unwrap());
    }
}

#[test]
fn coordinates_of_another_scale_or_slide_are_refused() {
    let lab = Lab::new();
    lab.slide("s.svs", 1024, PINK, |_, _| true);
    lab.slide("small.svs", 512, PINK, |_, _| true);
    lab.run("tile s.svs -o tiles --set tiles.mpp=1");
    let embed = |status, rest: &str| lab.expect(status, &format!("embed {rest} {SEEDED}"));
    embed(1, "s.svs --coords tiles -o out").says(&["tiles of 256 µm", "--set tiles.mpp=1.00"]);
    embed(1, "s.svs small.svs --coords tiles -o out --set tiles.mpp=1.00").says(&["has no small.h5"]);
    assert_eq!(lab.run("inspect out/s.h5 --json").objects()[0]["tiles"], 4);
    embed(1, "small.svs --coords tiles/s.h5 -o out").says(&["was not made for this slide"]);
    embed(2, "s.svs small.svs --coords tiles/s.h5 -o out").says(&["is for one slide"]);
    embed(1, "s.svs --coords tiles -o tiles --set tiles.mpp=1").says(&["would replace"]);
}

#[test]
fn subfolders_become_classes_and_a_pattern_finds_patients() {
    let lab = Lab::new();
    for name in ["train/ADC/007_a.svs", "train/ADC/deep/007_b.svs", "test/肺/8_a.png", "stray.svs"] {
        lab.write(&format!("slides/{name}"), "");
    }
    lab.expect(1, "sheet slides -o lists/a.csv").says(&["stray.svs: is in no class", "No patient is known for 3"]);
    lab.expect(2, "sheet slides -o lists/a.csv").says(&["--overwrite"]);
    lab.expect(1, "sheet slides -o lists/a.csv --overwrite --patient '/([^/_]+)_'");
    let expected = "\u{feff}path,label,patient,split\n../slides/test/肺/8_a.png,肺,8,test\n\
                    ../slides/train/ADC/007_a.svs,ADC,007,train\n../slides/train/ADC/deep/007_b.svs,ADC,007,train\n";
    assert_eq!(lab.text("lists/a.csv"), expected);
}

#[test]
fn clams_sheet_finds_each_slide_and_keeps_its_other_columns() {
    let lab = Lab::new();
    for name in ["masks/01.2.jpg", "one/01.2.svs", "one/twin.svs", "two/twin.svs", "TCGA-05-4244-11A-01-TS1.svs"] {
        lab.write(&format!("slides/{name}"), "");
    }
    let rows = "0,p1,01.2,A,-6\n1,p2,twin,A,\n2,p3,two\\twin.svs,=B,\n3,p4,gone,A,\n4,,TCGA-05-4244-11A-01-TS1,A,\n";
    lab.write("clam.csv", format!(",case_id,slide_id,label,score\n{rows}"));
    lab.expect(1, "sheet slides --table clam.csv -o a.csv").says(&["row 3", "may be any of", "\"gone\" is not in"]);
    let expected = "path,label,patient,site,tissue,preparation,score\nslides/one/01.2.svs,A,p1,,,,'-6\n\
                    slides/two/twin.svs,'=B,p3,,,,\nslides/TCGA-05-4244-11A-01-TS1.svs,A,TCGA-05-4244,05,normal,frozen,\n";
    assert_eq!(lab.text("a.csv"), expected);
}

#[test]
fn a_tcga_download_trains_and_its_frozen_normals_are_called_a_confounder() {
    let lab = Lab::new();
    let mut samples = String::from("File ID\tFile Name\tData Type\tProject ID\tCase ID\tSample ID\tSample Type\n");
    for case in 0..24 {
        let patient = format!("TCGA-0{}-{case:04}", case / 12);
        let id = format!("{case:08}-0000-0000-0000-000000000000");
        let name = format!("{patient}-{}.{id}", ["01Z-00-DX1", "11A-01-TS1"][case % 2]);
        lab.bag(&format!("gdc/{id}/{name}.npy"), 12, &crate::lab::signal_of(case % 2), case as u64);
        samples += &format!("{id}\t{name}.svs\tSlide Image\tTCGA-LUAD\t{patient}, {patient}\t\t\n");
    }
    lab.expect(2, "sheet gdc -o a.csv").says(&["sample sheet as --table"]);
    lab.write("gdc/gdc_sample_sheet.2026-01-01.tsv", samples + "x\tx.vcf\tMutation\tTCGA-LUAD\tx\t\t\n");
    lab.run("sheet gdc -o a.csv");
    let rows = lab.rows("a.csv");
    let cells = |row: usize| ["label", "patient", "site", "tissue", "preparation"].map(|column| &rows[row][column][..]);
    assert_eq!(cells(0), ["LUAD", "TCGA-00-0000", "00", "tumour", "fixed"]);
    assert_eq!(cells(23), ["normal", "TCGA-01-0023", "01", "normal", "frozen"]);

    lab.run(&format!("train a.csv -o run {QUICK}"));
    // The table of predictions has no such column, so there the barcodes tell.
    lab.run("score run/predictions.csv -o scores");
    for folder in ["run", "scores"] {
        assert_eq!(lab.json(&format!("{folder}/metrics.json"))["preparations"]["test"]["cramers_v"], 1.0);
        assert!(lab.text(&format!("{folder}/report.html")).contains("between preparations (fixed, frozen)"));
    }
}

#[test]
fn plots_stand_alone_and_replace_only_an_earlier_reports() {
    let lab = Lab::new();
    let files = |folder: &str| {
        let names = lab.path(folder).read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        Vec::from_iter(std::collections::BTreeSet::from_iter(names))
    };
    let table = |class: &str| format!("case,label,p_{class},p_b\n1,{class},0.9,0.1\n2,b,0.2,0.8\n3,b,0.6,0.4\n");
    lab.write("a.csv", table("old"));
    lab.run("score a.csv -o one");
    lab.write("one/plots/01-mine.svg", "<svg/>");
    lab.write("a.csv", table("</svg>&x"));
    lab.run("score a.csv -o one");
    let plots = files("one/plots");
    assert!(plots.contains(&"01-mine.svg".into()) && !plots.concat().contains("old"), "{plots:?}");
    let hostile = lab.text(&format!("one/plots/{}", plots.iter().find(|name| *name == "roc-curve-svg-x.svg").unwrap()));
    assert!(hostile.matches("</svg>").count() == 1 && hostile.contains("AUC 1.00") && !hostile.contains("var("));

    lab.run("score a.csv -o two");
    lab.run("compare one two -o both");
    let overlaid = lab.text(&format!("both/plots/{}", files("both/plots")[0]));
    assert!(overlaid.contains(">one 1.00") && overlaid.contains(">two 1.00"), "{overlaid}");
}
