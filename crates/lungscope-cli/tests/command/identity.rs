//! Files that could pass for one another, and results that could be lost on their way out.

use std::fs::File;
use std::time::{Duration, UNIX_EPOCH};

use itertools::Itertools;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;
use serde_json::{Value, json};

use crate::lab::Lab;

const PINK: [u8; 3] = [235, 150, 195];
const PURPLE: [u8; 3] = [170, 110, 200];

impl Lab {
    /// Writes an uncompressed TIFF of white glass, whose one tile of tissue lies between two samples of the fingerprint.
    /// All have the same size and date.
    fn mostly_glass(&self, name: &str, colour: [u8; 3], noise: u64) {
        const WIDTH: u32 = 256;
        const HEIGHT: u32 = 36 * 256;
        const PIXELS_AT: u32 = 256;
        let size = 3 * WIDTH * HEIGHT;
        let mut random = Pcg32::seed_from_u64(noise);
        let tags = [
            (256, WIDTH),
            (257, HEIGHT),
            (258, 8),
            (259, 1),
            (262, 2),
            (273, PIXELS_AT),
            (277, 3),
            (278, HEIGHT),
            (279, size),
        ];
        let mut bytes = [&b"II*\0\x08\0\0\0"[..], &(tags.len() as u16).to_le_bytes()].concat();
        for (tag, value) in tags {
            bytes.extend([tag | 4 << 16, 1, value].map(u32::to_le_bytes).as_flattened());
        }
        bytes.resize(PIXELS_AT as usize, 0);
        let shades: Vec<u8> = (0..32 * 32).map(|_| random.random_range(0..70)).collect();
        for (x, y) in (0..HEIGHT as usize).flat_map(|y| (0..WIDTH as usize).map(move |x| (x, y))) {
            let tissue = || colour.map(|channel| channel - shades[y / 8 * 32 + x / 8]);
            bytes.extend(if (24..256).contains(&y) { tissue() } else { [255; 3] });
        }
        self.write(name, bytes);
        let file = File::options().write(true).open(self.path(name)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(1 << 30)).unwrap();
    }

    /// Diagnoses `slide` into `out` with a reader's verdict, identified by fingerprint as in a version 0.1 folder.
    fn diagnose_as_version_0_1(&self, slide: &str) {
        self.run(&format!("embed {slide} -o features --encoder seeded"));
        let attributes = hdf5_pure::File::open(self.path("features/slide.h5")).unwrap().root().attrs().unwrap();
        let origin: Value = serde_json::from_str(attributes["lungscope"].as_str().unwrap()).unwrap();
        let sampled = &origin["fingerprint"].as_str().unwrap()[..16];
        let answer = self.run(&format!("diagnose model {slide} -o out --json")).objects().remove(0);
        let content = answer["source"][1].as_str().unwrap();
        assert_ne!(content, sampled);
        for file in ["out/slide.json", "out/sources.jsonl"] {
            self.edit(file, |text| text.replace(content, sampled));
        }
        let verdict = json!({ "case": "slide", "content": sampled, "reader": "AB", "label": "SCC", "time": 0 });
        self.write("out/verdicts.jsonl", verdict.to_string());
    }

    /// Each case in `out` with the reader's verdict.
    fn verdicts(&self) -> Vec<String> {
        let rows = self.rows("out/predictions_with_readers.csv");
        rows.iter().map(|row| format!("{:.13},{}", row["case"], row["reader_AB"])).sorted().collect()
    }

    fn train_on_small_slides(&self) {
        self.small_slides(12);
        self.run(&format!("train slides.csv -o model {}", Lab::HEADS));
    }
}

#[test]
fn slides_of_one_size_date_and_name_each_get_and_keep_their_own_results() {
    let lab = Lab::new();
    lab.train_on_small_slides();
    lab.mostly_glass("smith/slide.tif", PINK, 1);
    lab.mostly_glass("jones/slide.tif", PURPLE, 2);
    let answer = |arguments: &str| lab.run(&format!("diagnose model {arguments} --json")).objects().remove(0);
    let smith = answer("smith/slide.tif -o out");
    let jones = answer("jones/slide.tif -o out");
    assert_ne!(smith["probabilities"], jones["probabilities"]);
    assert_eq!(jones["probabilities"], answer("jones/slide.tif --cache empty")["probabilities"]);
    assert_eq!(lab.json("out/slide.json")["probabilities"], smith["probabilities"]);
    assert_eq!(jones["case"], "slide-2");

    for command in ["embed --encoder seeded", "tile --images"] {
        let folder = &command[..4];
        lab.run(&format!("{command} smith/slide.tif -o {folder}"));
        let smiths = lab.contents(folder);
        lab.expect(1, &format!("{command} jones/slide.tif -o {folder}")).says(&["slide.h5", "of that name"]);
        assert!(lab.contents(folder) == smiths, "{command}");
        lab.write("copy/slide.tif", lab.bytes("smith/slide.tif"));
        lab.run(&format!("{command} copy/slide.tif -o {folder}"));
    }
}

#[test]
fn a_slide_replaces_the_diagnosis_that_version_0_1_gave_it_and_keeps_its_verdicts() {
    let lab = Lab::new();
    lab.train_on_small_slides();
    lab.slide("slide.svs", 1024, PINK, |_, _| true);
    let mut padding = vec![0; 1 << 20];
    Pcg32::seed_from_u64(0).fill(&mut padding[..]);
    lab.write("slide.svs", [lab.bytes("slide.svs"), padding].concat());
    lab.diagnose_as_version_0_1("slide.svs");
    lab.write("copy/slide.svs", lab.bytes("slide.svs"));
    for slide in ["slide.svs", "slide.svs", "copy/slide.svs"] {
        lab.run(&format!("diagnose model {slide} -o out"));
        assert_eq!(lab.verdicts(), ["slide,SCC"]);
    }
}

#[test]
fn a_slide_of_glass_never_takes_over_a_diagnosis_that_version_0_1_gave_its_like() {
    let lab = Lab::new();
    lab.train_on_small_slides();
    lab.mostly_glass("smith/slide.tif", PINK, 1);
    lab.diagnose_as_version_0_1("smith/slide.tif");
    lab.mostly_glass("jones/slide.tif", PURPLE, 2);
    lab.run("diagnose model jones/slide.tif -o out");
    assert_eq!(lab.verdicts(), ["slide,SCC", "slide-2,"]);
    lab.mostly_glass("smith/slide.tif", PURPLE, 3);
    lab.run("diagnose model smith/slide.tif -o out");
    assert_eq!(lab.verdicts(), ["slide,", "slide-2,", "slide-earlier,SCC"]);
}

#[test]
fn annotation_files_of_one_size_and_date_are_two_files() {
    let lab = Lab::new();
    lab.slide("s.svs", 1024, PINK, |_, _| true);
    for (name, side) in [("s.geojson", 512), ("s.GEOJSON", 768)] {
        let square =
            json!({ "type": "Polygon", "coordinates": [[[0, 0], [side, 0], [side, side], [0, side], [0, 0]]] });
        lab.write(name, json!({ "type": "Feature", "geometry": square }).to_string());
        File::options().write(true).open(lab.path(name)).unwrap().set_modified(UNIX_EPOCH).unwrap();
    }
    if lab.bytes("s.geojson") == lab.bytes("s.GEOJSON") {
        // The file system ignores letter case, so there is one.
        lab.run("tile s.svs -o out");
    } else {
        lab.expect(1, "tile s.svs -o out").says(&["s.geojson", "s.GEOJSON"]);
    }
}

#[test]
fn only_true_copies_of_a_slide_are_kept_on_one_side_of_a_split() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient,split\n");
    for number in 0..16 {
        let (label, colour) = [("ADC", PINK), ("SCC", PURPLE)][number % 2];
        lab.mostly_glass(&format!("{number}.tif"), colour, number as u64);
        sheet += &format!("{number}.tif,{label},patient-{number},{}\n", if number < 12 { "train" } else { "test" });
    }
    lab.write("sheet.csv", sheet);
    lab.run(&format!("train sheet.csv -o run {}", Lab::HEADS));
    lab.write("14.tif", lab.bytes("0.tif"));
    lab.expect(2, &format!("train sheet.csv -o again {}", Lab::HEADS)).says(&["rows 2, 16:", "share a file"]);
}

#[test]
fn pictures_are_those_of_the_last_tiling_and_other_files_stay() {
    let lab = Lab::new();
    lab.slide("s.svs", 1024, PINK, |_, _| true);
    lab.write("out/s/notes.png", "the user's");
    let pictures_after = |options: &str| {
        lab.run(&format!("tile s.svs -o out {options}"));
        assert_eq!(lab.text("out/s/notes.png"), "the user's");
        lab.contents("out/s").len() - 1
    };
    assert_eq!(pictures_after("--images"), 16);
    assert_eq!(pictures_after(""), 16);
    assert_eq!(pictures_after("--images --set tiles.mpp=1"), 4);
    assert_eq!(pictures_after(""), 0);

    for (unknown, named) in [("a/s/0_0.png", "a/s"), ("b/s.h5", "b/s.h5")] {
        lab.write(unknown, "another tool's");
        lab.expect(1, &format!("tile s.svs --images -o {}", &unknown[..1])).says(&[named, "do not say which case"]);
        assert_eq!(lab.text(unknown), "another tool's");
    }
}

#[test]
fn a_scans_views_are_never_replaced_by_another_lesions_or_mixed_with_other_views() {
    let lab = Lab::new();
    lab.scan("smith/ct.nii.gz", 9.0, 1);
    lab.scan("jones/ct.nii.gz", 12.0, 2);
    lab.run("tile smith/ct.nii.gz --seed-point 20,6,-30 --recipe ct --images -o out");
    let smiths = lab.contents("out");
    for other in ["jones/ct.nii.gz --seed-point 20,6,-30", "smith/ct.nii.gz --seed-point 22,6,-30"] {
        lab.expect(1, &format!("tile {other} --recipe ct --images -o out"))
            .says(&["ct.h5", "another scan, series or seed"]);
        assert!(lab.contents("out") == smiths);
    }
    assert_eq!(lab.contents("out/ct").len(), 15);
    lab.run("tile smith/ct.nii.gz --seed-point 20,6,-30 --recipe ct-vgg16 --images -o out");
    assert_eq!(Vec::from_iter(lab.contents("out/ct").into_keys()), ["axial.png"]);
}

#[cfg(target_os = "linux")]
#[test]
fn results_that_meet_a_full_disk_fail_the_command_and_a_closed_pipe_does_not() {
    let lab = Lab::new();
    lab.train_on_small_slides();
    let diagnose = |folder: &str| format!("diagnose model slides --json -o {folder}");
    for line in [
        &diagnose("full"),
        "inspect model --json",
        "tile slides -o tiles",
        "recipes",
        "doctor",
        "completions bash",
        "--help",
    ] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let outcome = crate::lab::finish(2, lab.command(line).stdout(full));
        assert_eq!(outcome.messages.matches("standard output: cannot be written").count(), 1, "{line}");
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    crate::lab::finish(0, lab.command(&diagnose("piped")).stdout(writer.try_clone().unwrap()).stderr(writer));
    assert_eq!(["full", "piped"].map(|folder| lab.rows(&format!("{folder}/predictions.csv")).len()), [12, 12]);
}
