//! Tissue that was not read is never taken for benign.

use serde_json::Value;

use crate::lab::{Lab, QUICK};

const BENIGN: [u8; 3] = [235, 150, 195];
const TUMOUR: [u8; 3] = [170, 110, 200];
const TILE_MODEL: &str = "--recipe biopsy-tiles --set encoder.frozen=1 --set train.rate=0.01";
const INK: [u8; 3] = [40, 160, 90];

/// Writes a slide with a tile for each letter, `width` pixels wide: benign `b`, tumour `T`, tumour that is out of focus
/// `~` or under ink `i`, ink on glass `p`, and glass.
fn slide(lab: &Lab, name: &str, width: u32, rows: &[&str]) {
    let paint = |left: u32, top: u32, rgb: &mut [u8]| {
        let kind = rows[top as usize / 256].as_bytes()[left as usize / 256];
        for (at, pixel) in (0..).zip(rgb.as_chunks_mut::<3>().0) {
            let x = left + at % 256;
            let y = top + at / 256;
            let seed = name.bytes().chain((x / 8 + 1000 * (y / 8)).to_le_bytes());
            let hash = seed
                .fold(0, |hash: u64, byte| (hash ^ hash >> 29 ^ u64::from(byte)).wrapping_mul(0x9E37_79B9_7F4A_7C15));
            let shade = ((hash >> 40) % 70) as u8;
            let wave = (35.0 + 30.0 * (x as f32 / 20.0).sin()) as u8;
            *pixel = match kind {
                b'b' => BENIGN.map(|channel| channel - shade),
                b'T' => TUMOUR.map(|channel| channel - shade),
                b'~' => TUMOUR.map(|channel| channel - wave),
                b'i' => [0, 1, 2].map(|at| (u16::from(TUMOUR[at] - shade) * u16::from(INK[at]) / 255) as u8),
                b'p' => INK,
                _ => [255; 3],
            };
        }
    };
    let height = 256 * rows.len() as u32;
    let mpp = lungscope_slide::MicronsPerPixel(0.5);
    lungscope_slide::write_svs(&lab.path(name), width, height, mpp, paint).unwrap();
}

fn trained(options: &str) -> Lab {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..60 {
        slide(&lab, &format!("{patient}.svs"), 512, &[["bb", "TT"][patient % 2]; 2]);
        sheet += &format!("{patient}.svs,{},{patient}\n", ["benign", "ADC"][patient % 2]);
    }
    lab.write("own.csv", sheet);
    lab.run(&format!("train own.csv -o run --encoder seeded {options}"));
    lab
}

fn diagnose(lab: &Lab, arguments: &str) -> Value {
    lab.run(&format!("diagnose run --json {arguments}")).objects().remove(0)
}

fn notes(answer: &Value) -> String {
    answer["notes"].to_string()
}

fn check_unread_tissue(lab: &Lab, options: &str) {
    // Under a third is lost, so that it is the size of the piece that counts.
    for (name, lost, words) in [("blur", "~~~", "out of focus"), ("pen", "iii", "under ink")] {
        let row = format!("bbb.{lost}");
        let rest = "bbbbbbb";
        slide(lab, &format!("{name}.svs"), 1792, &[&row, &row, &row, "bbb....", rest, rest]);
        let answer = diagnose(lab, &format!("{name}.svs {options}"));
        assert!(answer["status"] == "uncertain" && answer["call"].is_null(), "{answer}");
        assert!((answer["examined"].as_f64().unwrap() - 26.0 / 35.0).abs() < 1e-6 && notes(&answer).contains(words));
        assert!(answer["unread_mm2"][name].as_f64() > Some(0.14), "{answer}");
    }
    slide(lab, "stray.svs", 1792, &["~bbb.pp", "bbbb.pp", "bbbb.pp", "bbb~.pp"]);
    let answer = diagnose(lab, &format!("stray.svs {options}"));
    assert!(answer["status"] == "confident" && answer["call"] == "benign", "{answer}");
    assert!(answer["examined"].as_f64() < Some(0.9) && notes(&answer).contains("in small pieces"), "{answer}");
    assert!(!notes(&answer).contains("cannot be ruled out"), "{answer}");
}

#[test]
fn unread_tissue_bars_a_benign_call_of_an_attention_model_in_every_form() {
    let lab = trained(QUICK);
    check_unread_tissue(&lab, "--budget 1h --cache timed");
    check_unread_tissue(&lab, "-o out");
    assert!(lab.text("out/blur.html").contains("26 of 35 tiles"));
    lab.run("embed blur.svs --encoder seeded -o features");
    let stored = diagnose(&lab, "features/blur.h5");
    let direct = lab.json("out/blur.json");
    assert!(stored["call"].is_null() && stored["examined"] == direct["examined"] && notes(&stored) == notes(&direct));

    slide(&lab, "tumour.svs", 1536, &["TTT~~~"; 3]);
    let answer = diagnose(&lab, "tumour.svs");
    assert!(answer["call"] == "ADC" && notes(&answer).contains("Only 50.0% of the tissue"), "{answer}");

    for (row, reason) in [("~~", "out of focus. Scan the slide again"), ("ii", "under ink"), ("..", "No tissue")] {
        slide(&lab, "lost.svs", 512, &[row; 2]);
        let answer = diagnose(&lab, "lost.svs --cache lost");
        assert!(answer["status"] == "inadequate" && answer["explanation"].to_string().contains(reason), "{answer}");
        std::fs::remove_dir_all(lab.path("lost")).unwrap();
    }
}

#[test]
fn unread_tissue_bars_a_benign_call_of_a_tile_model() {
    let lab = trained(TILE_MODEL);
    check_unread_tissue(&lab, "--budget 1h --cache timed");
    check_unread_tissue(&lab, "");
}

#[test]
fn unread_tissue_bars_a_benign_call_of_a_classical_model() {
    check_unread_tissue(&trained("--set head.kind=classical"), "");
}

#[test]
fn the_last_partial_column_is_read_from_a_slide_and_is_unread_in_its_stored_features() {
    let lab = trained(QUICK);
    slide(&lab, "cropped.svs", 740, &["bbb"; 8]);
    let direct = diagnose(&lab, "cropped.svs");
    assert!(direct["tiles"] == 24 && direct["examined"] == 1.0 && direct["call"] == "benign", "{direct}");

    let cached = || lab.path(".cache/features").read_dir().unwrap().count();
    let before = cached();
    lab.run("embed cropped.svs --encoder seeded -o features");
    assert_eq!(cached(), before);
    let stored = diagnose(&lab, "features/cropped.h5 -o out");
    assert!(stored["tiles"] == 16 && stored["call"].is_null() && notes(&stored).contains("Give the slide"), "{stored}");
    assert_eq!(lab.json("out/cropped.geojson")["features"].as_array().unwrap().len(), 16);
}

#[test]
fn tissue_outside_given_coordinates_is_unread() {
    let lab = trained(QUICK);
    slide(&lab, "half.svs", 1024, &["bb.."; 4]);
    slide(&lab, "whole.svs", 1024, &["bbTT"; 4]);
    lab.run("tile half.svs -o coords");
    lab.run("embed whole.svs --coords coords/half.h5 --encoder seeded -o features");
    let answer = diagnose(&lab, "features/whole.h5");
    assert!(answer["call"].is_null() && notes(&answer).contains("outside the given coordinates"), "{answer}");
}

#[test]
fn train_says_why_a_slide_gave_no_tiles() {
    let lab = trained(QUICK);
    slide(&lab, "soft.svs", 512, &["~~"; 2]);
    lab.edit("own.csv", |sheet| sheet + "soft.svs,ADC,other\n");
    for (at, options) in [QUICK, TILE_MODEL].iter().enumerate() {
        let outcome = lab.expect(1, &format!("train own.csv -o again{at} --encoder seeded {options}"));
        outcome.says(&["soft.svs", "out of focus. Scan the slide again"]);
    }
}
