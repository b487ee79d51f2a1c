//! Seeded damage to a sound file of each kind that we read. Every copy must be read or refused, and never panic.

use std::path::Path;

use hdf5_pure::FileBuilder;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

use crate::base::error::Result;
use crate::base::table::{LABEL, PATH, Table};
use crate::features::bag::Bag;
use crate::features::layout::FileLayout;

const COPIES: usize = 300;

fn damaged(sound: &[u8], random: &mut Pcg32) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..random.random_range(1..4) {
        let at = random.random_range(0..sound.len()).min(bytes.len() - 1);
        match random.random_range(0..8) {
            0 => bytes.truncate(at + 1),
            1 => bytes[at..].iter_mut().take(4).for_each(|byte| *byte = 0xff),
            2 => drop(bytes.splice(at..at, *b"99999999999999999999")),
            3 | 4 => bytes[at] = b"\"\n\r,;.(-"[random.random_range(0..8)],
            _ => bytes[at] = random.random(),
        }
    }
    bytes
}

/// Some copies must be refused and some read, or the damage would prove little.
fn assert_never_panics(name: &str, sound: &[u8], read: fn(&Path) -> Result<()>) {
    let folder = tempfile::tempdir().unwrap();
    let mut random = Pcg32::seed_from_u64(0);
    let path = folder.path().join(name);
    let attempt = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        read(&path)
    };
    attempt(sound).unwrap();
    let refusals: Vec<_> = (0..COPIES).filter_map(|_| attempt(&damaged(sound, &mut random)).err()).collect();
    assert!((1..COPIES).contains(&refusals.len()), "{name}: {} refused", refusals.len());
    assert!(refusals.iter().all(|refusal| refusal.to_string().contains(name)));
}

fn features(path: &Path) -> Result<()> {
    let bag = Bag::open(path)?;
    bag.positions()?;
    bag.stream(|_| Ok(()))
}

#[test]
fn tables() {
    let sound = "A title\n\npath;label;mpp\n\"é;1.svs\";ADC;0,25\nb.svs;\"S\nCC\";1.234,5\n";
    let utf16: Vec<_> = format!("\u{feff}{sound}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for sound in [sound.as_bytes(), &utf16] {
        assert_never_panics("a.csv", sound, |path| {
            let table = Table::read(path, &[PATH, LABEL], 3)?;
            (0..table.headers.len()).for_each(|column| drop(table.numbers(column, &mut Vec::new())));
            Ok(())
        });
    }
}

#[test]
fn numpy_files() {
    for order in ["False", "True"] {
        let header = format!("{{'descr': '<f4', 'fortran_order': {order}, 'shape': (3, 4), }}");
        let sound = [b"\x93NUMPY\x01\x00\x46\x00", format!("{header:69}\n").as_bytes(), &[1; 48]].concat();
        assert_never_panics("a.npy", &sound, features);
    }
}

#[test]
fn pytorch_files() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../lungscope-cli/tests/stored/format-1/case.h5");
    let provenance = Bag::open(&stored).unwrap().provenance.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let bag = Bag::in_memory(Path::new(""), 4, vec![1.0; 12]);
    FileLayout::Clam.write(bag, &provenance, &[], folder.path(), "a").unwrap();
    assert_never_panics("a.pt", &std::fs::read(folder.path().join("pt_files/a.pt")).unwrap(), features);
}

#[test]
fn hdf5_files() {
    let mut file = FileBuilder::new();
    file.create_dataset("features").with_f32_data(&[1.0; 12]).with_shape(&[3, 4]).with_chunks(&[1, 4]);
    file.create_dataset("coords").with_i64_data(&[0, 0, 0, 8, 0, 16]).with_shape(&[3, 2]);
    assert_never_panics("a.h5", &file.finish().unwrap(), features);
}
