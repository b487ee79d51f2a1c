//! `tile`, `embed`, and the whole path from slides.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::lab::{Lab, QUICK, finish, metric};

const PINK: [u8; 3] = [235, 150, 195];
const PURPLE: [u8; 3] = [170, 110, 200];
const EMBED: &str = "embed --encoder seeded";

fn cached_files(lab: &Lab) -> usize {
    lab.path(".cache/features").read_dir().unwrap().count()
}

#[test]
fn tile_keeps_the_tissue_and_writes_each_tile_under_its_coordinates() {
    let lab = Lab::new();
    lab.slide("007.v2.svs", 1024, PINK, |x, y| x >= 512 && y < 512);
    assert!(lab.run("tile 007.v2.svs -o out --images").results.contains("4 tiles at 0.500 µm/px (left out: glass 12)"));
    for name in ["007.v2.preview.png", "007.v2/512_0.png", "007.v2/768_256.png"] {
        assert!(lab.bytes(&format!("out/{name}")).starts_with(b"\x89PNG"));
    }
    assert!(lab.run("tile 007.v2.svs -o coarse --set tiles.mpp=1").results.contains("1 tile at 1.000"));
    assert_eq!(lab.run("inspect out/007.v2.h5 --json").objects()[0]["tiles"], 4);
}

#[test]
fn embed_tells_namesakes_apart_and_finishes_past_a_broken_slide() {
    let lab = Lab::new();
    lab.slide("in/a/slide.svs", 512, PINK, |_, _| true);
    lab.slide("in/b/slide.svs", 768, PURPLE, |_, _| true);
    lab.slide("in/glass.svs", 512, PINK, |_, _| false);
    lab.write("in/broken.svs", &lab.bytes("in/a/slide.svs")[..900]);
    // The second run finds the first one's results inside its input.
    for _ in 0..2 {
        assert_eq!(lab.expect(1, &format!("{EMBED} in -o in/out")).says(&["broken.svs"]).results.lines().count(), 3);
    }
    for (name, tiles) in [("a_slide", 4), ("b_slide", 9), ("glass", 0)] {
        assert_eq!(lab.run(&format!("inspect in/out/{name}.h5 --json")).objects()[0]["tiles"], tiles);
    }
    lab.expect(1, "tile in/glass.svs -o in/out").says(&["holds features"]);
}

#[test]
fn the_cache_follows_the_slide_and_the_settings_and_is_never_trusted_when_damaged() {
    let lab = Lab::new();
    lab.slide("s.svs", 1024, PINK, |_, _| true);
    let embed = |options: &str| {
        lab.run(&format!("{EMBED} s.svs -o out {options}"));
        (lab.bytes("out/s.h5"), cached_files(&lab))
    };
    let first = embed("--threads 1");
    assert!(embed("") == first);
    let entry = lab.path(".cache/features").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::write(entry, &first.0[..first.0.len() / 2]).unwrap();
    assert!(embed("--threads 4") == first);

    assert_eq!(embed("--set tiles.size=128").1, 2);
    assert_eq!(embed("--slide-mpp 0.25").1, 3);
    lab.slide("s.svs", 1024, PURPLE, |_, _| true);
    assert!(embed("").0 != first.0);
}

#[test]
fn a_model_trained_on_our_features_reads_a_slide_as_they_were_made() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    for patient in 0..20 {
        lab.slide(&format!("slides/{patient}.svs"), 512, [PINK, PURPLE][patient % 2], |_, _| true);
        sheet += &format!("features/{patient}.h5,{},{patient}\n", ["benign", "ADC"][patient % 2]);
    }
    lab.write("own.csv", sheet);
    lab.run(&format!("{EMBED} slides -o features --set tiles.size=128"));
    lab.run(&format!("train own.csv -o run {QUICK}")).says(&["tiles of 128 px"]);
    assert_eq!(metric(&lab.json("run/metrics.json"), "accuracy"), 1.0);

    lab.slide("new.svs", 1024, PURPLE, |x, _| x >= 512);
    lab.slide("glass.svs", 1024, PURPLE, |_, _| false);
    lab.run(&format!("{EMBED} new.svs -o same --set tiles.size=128"));
    let results = lab.run("diagnose run new.svs same/new.h5 glass.svs --json -o out").objects();
    assert_eq!((&results[0]["prediction"], &results[0]["tiles"]), (&"ADC".into(), &32.into()));
    assert_eq!(results[0]["probabilities"], results[1]["probabilities"]);
    assert_eq!(results[2]["status"], "inadequate");
    let tiles = lab.json("out/new.geojson")["features"].as_array().unwrap().clone();
    assert!(
        tiles.len() == 32 && tiles.iter().all(|tile| tile["geometry"]["coordinates"][0][0][0].as_f64() >= Some(512.0))
    );

    lab.run(&format!("{EMBED} new.svs -o other"));
    lab.expect(1, "diagnose run other/new.h5").says(&["tiles of 256 px", "not seeded"]);
    lab.edit("own.csv", |sheet| sheet + "other/new.h5,ADC,x\n");
    lab.expect(2, "train own.csv -o mixed")
        .says(&["row 22", "Extract all features with the same encoder and settings"]);
    lab.write("again.csv", "path,label,patient\nslides/3.svs,ADC,someone else\n");
    lab.expect(2, "evaluate run again.csv -o test").says(&["1 file"]);
}

#[test]
fn missing_or_wrong_weights_stop_the_job_with_the_remedy() {
    let lab = Lab::new();
    lab.slide("s.svs", 512, PINK, |_, _| true);
    lab.write("weights.safetensors", "something else");
    lab.expect(2, "embed s.svs -o out").says(&["HF_HUB_OFFLINE", "--encoder FILE"]);
    lab.expect(2, "embed s.svs -o out --encoder weights.safetensors").says(&["weights.safetensors", "timm's layout"]);
    lab.expect(2, "embed s.svs -o out --encoder resnet5").says(&["no encoder \"resnet5\""]);
    lab.expect(2, "embed s.svs -o out --encoder seeded --device cuda:99").says(&["cannot use a GPU"]);
    lab.expect(2, "embed s.svs -o out --encoder seeded --precision f16").says(&["--device gpu"]);
}

#[test]
fn a_download_that_is_cut_short_is_not_kept() {
    let lab = Lab::new();
    lab.slide("s.svs", 512, PINK, |_, _| true);
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = lab.command("embed s.svs -o out");
    command.env_remove("HF_HUB_OFFLINE").env("NO_PROXY", "127.0.0.1");
    command.env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()));
    std::thread::spawn(move || {
        let (mut connection, _) = hub.accept().unwrap();
        BufReader::new(&connection).lines().find(|line| line.as_ref().unwrap().is_empty());
        connection.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nthe first few bytes").unwrap();
    });
    finish(2, &mut command).says(&["cut short"]);
    assert!(!lab.path(".cache/weights").exists());
}

#[test]
fn embed_keeps_the_features_of_a_namesake_but_follows_its_own_slide() {
    let lab = Lab::new();
    for name in ["north/a.svs", "south/a.svs"] {
        lab.slide(name, 512, [200, 120, 180], |_, _| true);
    }
    lab.run("embed north/a.svs --encoder seeded -o out");
    let first = lab.bytes("out/a.h5");
    lab.expect(1, "embed south/a.svs --encoder seeded -o out").says(&["a.h5", "another case"]);
    assert!(lab.bytes("out/a.h5") == first);
    lab.slide("north/a.svs", 512, [150, 110, 200], |_, _| true);
    lab.run("embed north/a.svs --encoder seeded -o out");
    assert!(lab.bytes("out/a.h5") != first);
}

#[test]
fn a_recipe_reads_the_same_however_windows_saved_it() {
    let lab = Lab::new();
    lab.slide("a.svs", 512, [200, 120, 180], |_, _| true);
    let text = "# Größe\r\n[tiles]\r\nsize = 128\r\n";
    let wide = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), wide] {
        lab.write("recipe.toml", bytes);
        assert!(lab.run("tile a.svs --recipe recipe.toml -o out").results.contains("16 tiles"));
    }
}

#[test]
fn a_made_sheet_keeps_its_table_its_annotations_and_its_tcga_patients() {
    let lab = Lab::new();
    for slide in ["DX1", "DX2"] {
        lab.bag(&format!("lab/TCGA-05-4000-01Z-00-{slide}.npy"), 4, &[], 0);
    }
    lab.write("lab/drawn/a.xml", "");
    lab.write(
        "lab/table.csv",
        "path,label,annotations\nTCGA-05-4000-01Z-00-DX1,ADC,drawn/a.xml\nTCGA-05-4000-01Z-00-DX2,SCC,\n",
    );
    lab.expect(2, "sheet lab --table lab/table.csv -o lab/table.csv --overwrite").says(&["being read"]);
    lab.run("sheet lab --table lab/table.csv -o moved.csv");
    assert_eq!(lab.rows("moved.csv")[0]["annotations"], "lab/drawn/a.xml");
    lab.expect(2, "train lab/table.csv --one-patient-per-row -o run").says(&["TCGA patients: TCGA-05-4000"]);
}
