//! Feature and coordinate files in the less usual forms that other tools give them.

use std::io::{Cursor, Write};

use hdf5_pure::{AttrValue, FileBuilder};
use serde_json::Value;

use crate::lab::{Lab, QUICK, WIDTH, signal_of};
use crate::other_tools::convert;

const TILES: usize = 15;

/// Has a model in `run`, and `new.npy`. Gives that bag's bytes and its probabilities.
fn trained() -> (Lab, Vec<u8>, Value) {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 12);
    lab.run(&format!("train own.csv -o run {QUICK}"));
    lab.bag("new.npy", TILES, &signal_of(0), 1);
    let bytes = lab.bytes("new.npy").split_off(128);
    let expected = probabilities(&lab, "new.npy");
    (lab, bytes, expected)
}

fn probabilities(lab: &Lab, file: &str) -> Value {
    lab.run(&format!("diagnose run {file} --json -o out")).objects()[0]["probabilities"].take()
}

/// What `torch.save` pickles for a NumPy array of float32, in protocol 2 or 3.
fn array_pickle(values: &[u8], protocol: u8, is_fortran_order: bool) -> Vec<u8> {
    let counted = |opcode: u8, bytes: &[u8]| [&[opcode], &(bytes.len() as u32).to_le_bytes()[..], bytes].concat();
    let text = |text: &str| counted(b'X', text.as_bytes());
    let bytes = |bytes: &[u8]| match protocol {
        2 => {
            let characters = String::from_iter(bytes.iter().map(|&byte| char::from(byte)));
            [&b"c_codecs\nencode\n"[..], &text(&characters), &text("latin1"), b"\x86R"].concat()
        }
        _ => counted(b'B', bytes),
    };
    [
        &[0x80, protocol][..],
        b"cnumpy._core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85",
        &bytes(b"b"),
        b"\x87R(K\x01",
        &[b'K', TILES as u8, b'K', WIDTH as u8, 0x86],
        b"cnumpy\ndtype\n",
        &text("f4"),
        b"\x89\x88\x87R(K\x03",
        &text("<"),
        b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
        &[if is_fortran_order { 0x88 } else { 0x89 }],
        &bytes(values),
        b"tb.",
    ]
    .concat()
}

fn torch_file(pickle: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    archive.start_file("s/data.pkl", options).unwrap();
    archive.write_all(pickle).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_numpy_array_in_a_pt_file_is_read_in_either_order_and_protocol() {
    let (lab, rows, expected) = trained();
    let columns = Vec::from_iter((0..WIDTH).flat_map(|at| rows.chunks(4).skip(at).step_by(WIDTH)).flatten().copied());
    for protocol in [2, 3] {
        for (values, is_fortran_order) in [(&rows, false), (&columns, true)] {
            lab.write("array.pt", torch_file(&array_pickle(values, protocol, is_fortran_order)));
            assert_eq!(probabilities(&lab, "array.pt"), expected, "{protocol} {is_fortran_order}");
        }
        lab.write("short.pt", torch_file(&array_pickle(&rows[4..], protocol, false)));
        lab.expect(1, "diagnose run short.pt").says(&["short.pt: is "]);
        // Nothing says which of two arrays has the features.
        let one = array_pickle(&rows, protocol, false);
        lab.write("two.pt", torch_file(&[&one[..one.len() - 1], &one[2..one.len() - 1], b"\x86."].concat()));
        lab.expect(1, "diagnose run two.pt").says(&["not one whole tensor or array"]);
    }
}

#[test]
fn axes_of_length_one_cost_neither_the_features_nor_their_positions() {
    let (lab, bytes, expected) = trained();
    let values = Vec::from_iter(bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)));
    let corners = Vec::from_iter((0..TILES as i64).flat_map(|tile| [0, 256 * tile]));
    let tiles = TILES as u64;
    let width = WIDTH as u64;
    for shape in [&[1, tiles, width][..], &[tiles, 1, width], &[tiles, width, 1, 1], &[1, 1, tiles, width]] {
        for is_chunked in [false, true] {
            let mut file = FileBuilder::new();
            let features = file.create_dataset("features");
            features.with_f32_data(&values).with_shape(shape);
            if is_chunked {
                features.with_chunks(&Vec::from_iter(shape.iter().map(|&side| side.min(4))));
            }
            file.create_dataset("coords").with_i64_data(&corners).with_shape(&[1, tiles, 2]);
            file.write(lab.path("batch.h5")).unwrap();
            std::fs::remove_dir_all(lab.path("out")).unwrap();
            assert_eq!(probabilities(&lab, "batch.h5"), expected, "{shape:?} {is_chunked}");
            assert_eq!(lab.json("out/batch.geojson")["features"].as_array().unwrap().len(), TILES);
        }
    }
}

#[test]
fn clams_patches_of_a_reduced_level_fit_their_slide_and_no_other() {
    let lab = Lab::new();
    let mut file = FileBuilder::new();
    let coords = file.create_dataset("coords");
    coords.with_i64_data(&[0, 0, 0, 512, 512, 0, 512, 512]).with_shape(&[4, 2]);
    coords.set_attr("patch_size", AttrValue::I64(256));
    coords.set_attr("patch_level", AttrValue::I64(1));
    coords.set_attr("level_dim", AttrValue::I64Array(vec![512; 2]));
    coords.set_attr("downsample", AttrValue::F64Array(vec![2.0; 2]));
    file.write(lab.path("patches.h5")).unwrap();
    for (side, status) in [(1024, 0), (1025, 0), (1280, 1)] {
        lab.slide("s.svs", side, [220, 140, 190], |_, _| true);
        let options = "--coords patches.h5 --encoder seeded --set tiles.mpp=1";
        let outcome = lab.expect(status, &format!("embed s.svs -o {side} {options}"));
        if status == 0 {
            assert_eq!(lab.run(&format!("inspect {side}/s.h5 --json")).objects()[0]["tiles"], 4);
        } else {
            outcome.says(&["was not made for this slide"]);
        }
    }
}

#[test]
fn an_encoder_is_one_under_each_tools_name_in_training_and_afterwards() {
    let lab = Lab::new();
    lab.cohort("own", &["ADC", "SCC"], 12);
    for (row, (tool, name)) in lab.rows("own.csv").iter().zip([("trident", "uni_v2"), ("stamp", "uni2")].iter().cycle())
    {
        convert(&lab, &row["path"], &row["path"].replace("npy", "h5"), tool, name, 128.0);
    }
    lab.edit("own.csv", |sheet| sheet.replace("npy", "h5"));
    lab.run(&format!("train own.csv -o run {QUICK}"));
    lab.bag("new.npy", TILES, &[], 1);
    for (name, status) in [("MahmoodLab/UNI2-h", 0), ("mahmood-uni2-0a1b2c3d", 0), ("uni", 1)] {
        convert(&lab, "new.npy", "new.h5", "stamp", name, 128.0);
        lab.expect(status, "diagnose run new.h5");
    }
}
