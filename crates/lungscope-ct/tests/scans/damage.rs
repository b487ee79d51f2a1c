//! Damaged files give an error or a finite result, never a panic.

use std::io::Read;
use std::path::Path;

use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use lungscope_ct::{CtError, Plane, Scan, read_seed};
use lungscope_dicom::tags::*;
use lungscope_dicom::uids;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tempfile::tempdir;

use crate::support::*;

/// Lengths, tags and numbers that parsers trip on.
#[rustfmt::skip]
const TOKENS: [&[u8]; 16] = [
    b"\0\0\0\0", b"\xFF\xFF\xFF\xFF", b"\xFF\xFF\xFF\x7F", b"\xFF\x7F", b"\x01\0", b"\0\0\xC0\x7F",
    b"\xFE\xFF\0\xE0", b"\xFE\xFF\x0D\xE0", b"\xFE\xFF\xDD\xE0", b"SQ", b"UN",
    b"1e308", b"-", b"0", b"99999", b"\n",
];

fn mutate(bytes: &mut Vec<u8>, random: &mut impl Rng) {
    // Headers come first, and are where a change does the most.
    let reach = if random.random() { bytes.len().min(700) } else { bytes.len() };
    let start = random.random_range(0..=reach);
    let token = TOKENS.choose(random).unwrap().iter().copied();
    let span = |length: usize| start..bytes.len().min(start + length);
    let same = span(token.len());
    let any = span(random.random_range(0..24));
    match random.random_range(0..10) {
        0 => bytes.truncate(start),
        1 => drop(bytes.splice(any, token)),
        2 => drop(bytes.splice(start..start, bytes[any].to_vec())),
        3..6 => bytes.iter_mut().skip(start).take(1).for_each(|byte| *byte = random.random()),
        _ => drop(bytes.splice(same, token)),
    }
}

type Use = fn(&Path) -> Result<(), CtError>;

fn use_as_scan(path: &Path) -> Result<(), CtError> {
    let scan = Scan::open(path, None)?;
    let [low, high] = scan.bounds();
    assert!(scan.description().spacing_mm.iter().chain(&scan.slice_positions()).all(|mm| mm.is_finite()));
    assert!(scan.overview(Plane::Coronal, (low + high) * 0.5, 8)?.0.hu.iter().all(|hu| hu.is_finite()));
    scan.check_seed((low + high) * 0.5).map(drop)
}

fn use_as_seed(path: &Path) -> Result<(), CtError> {
    read_seed(path, Some("tumour")).map(|seed| assert!(<[f64; 3]>::from(seed).iter().all(|mm| mm.is_finite())))
}

/// `MUTATIONS=100000 cargo test --release -p lungscope-ct mutated` searches for longer.
#[test]
fn mutated_files_are_read_or_refused() {
    let rounds = std::env::var("MUTATIONS").map_or(200, |rounds| rounds.parse().unwrap());
    let folder = tempdir().unwrap();
    let raw = little_endian(&cube(1.0));
    let enhanced = Dicom::enhanced(chest().take(3).collect());
    let volumes = [nifti(folder.path(), &cube(1.0)), nrrd(NRRD, &raw), [METAIMAGE.as_bytes(), &raw].concat()];
    let mask = nrrd(&format!("{NRRD}Segment0_Name:=Tumour\nSegment0_LabelValue:=1\n"), &little_endian(&[1; 48]));
    let mask = String::from_utf8(mask).unwrap().replace("24 24 24", "4 4 3");

    let scans = SYNTAXES.map(|syntax| enhanced.encode(syntax)).into_iter().chain(volumes);
    let scans = scans.map(|bytes| (bytes, use_as_scan as Use));
    let seeds = [FCSV, MARKUPS, &mask].map(|text| (Vec::from(text), use_as_seed as Use));
    let path = folder.path().join("mutated");
    let mut random = rand_pcg::Pcg64::seed_from_u64(rounds);
    for (sound, read) in scans.chain(seeds) {
        read(&write(&path, &sound)).unwrap();
        let mut refused = 0;
        for _ in 0..rounds {
            let mut bytes = sound.clone();
            (0..random.random_range(1..4)).for_each(|_| mutate(&mut bytes, &mut random));
            refused += u64::from(read(&write(&path, bytes)).is_err());
        }
        assert!((1..rounds).contains(&refused));
    }
}

#[test]
fn a_slice_that_is_cut_short_is_refused_in_every_coding() {
    let folder = tempdir().unwrap();
    for syntax in SYNTAXES {
        let bytes = Dicom::axial(0.0).encode(syntax);
        let error = use_as_scan(&write(&folder.path().join("cut"), &bytes[..bytes.len() - 30])).unwrap_err();
        assert!(error.to_string().contains("damaged or incomplete"), "{syntax}: {error}");
    }
}

#[test]
fn headers_past_the_limits_are_refused() {
    let folder = tempdir().unwrap();
    let changed = |changes: Vec<_>| {
        let mut slice = Dicom::axial(0.0);
        slice.elements.extend(changes);
        slice.encode(uids::IMPLICIT_VR_LITTLE_ENDIAN)
    };
    let nested = (0..40).fold(Value::Items(vec![]), |inner, _| Value::Items(vec![[(CONTENT_SEQUENCE, inner)].into()]));
    let start = &changed(vec![])[..158];
    let mut interrupted = start.to_vec();
    interrupted.resize(1 << 20, 0);
    for (bytes, cause) in [
        (changed(vec![(CONTENT_SEQUENCE, nested)]), "nest over 32 deep"),
        (changed(vec![(ROWS, Value::Short(65535)), (COLUMNS, Value::Short(65535))]), "pixels in a slice"),
        (changed(vec![(NUMBER_OF_FRAMES, decimals(&[2e9]))]), "over 20000 slices"),
        (changed(vec![(SERIES_DESCRIPTION, Value::Text(b"LO", "a".repeat(2 << 20)))]), "implausibly large"),
        (changed(vec![(PIXEL_SPACING, decimals(&[0.0, 0.0]))]), "plausible orientation and pixel spacing"),
        (interrupted, "runs into zeros"),
        ([start, &b"\x09\0\x01\0\0\0\0\0".repeat(5_000_001)].concat(), "over 5000000 elements"),
        (
            changed(vec![(PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE, Value::Items(vec![[].into(); 1_100_000]))]),
            "implausibly large",
        ),
    ] {
        let message = refusal(&write(&folder.path().join("a.dcm"), bytes), None);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_deflated_slice_must_end_where_it_says() {
    let folder = tempdir().unwrap();
    let syntax = uids::DEFLATED_EXPLICIT_VR_LITTLE_ENDIAN;
    let whole = Dicom::axial(0.0).encode(syntax);
    // The preamble, and one element that names the syntax.
    let (meta, deflated) = whole.split_at(132 + 8 + syntax.len());
    let read = |after_pixels: &[u8], is_finished: bool| {
        let mut stream = DeflateEncoder::new(meta.to_vec(), flate2::Compression::fast());
        std::io::copy(&mut DeflateDecoder::new(deflated).chain(after_pixels), &mut stream).unwrap();
        let bytes = if is_finished { stream.finish() } else { stream.flush_finish() };
        use_as_scan(&write(&folder.path().join("a.dcm"), bytes.unwrap()))
    };
    read(b"", true).unwrap();
    read(b"\xFC\xFF\xFC\xFFOB\0\0\x02\0\0\0\0\0", true).unwrap();
    for damaged in [read(b"", false), read(&[7; 3], true), read(&[7; 300], true)] {
        assert!(damaged.unwrap_err().to_string().contains("damaged or incomplete"));
    }
}
