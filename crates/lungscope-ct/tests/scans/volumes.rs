//! NIfTI, NRRD and MetaImage.

use std::io::Write;
use std::path::Path;

use flate2::write::ZlibEncoder;
use lungscope_ct::{CtError, Scan, read_seed, write_nifti};
use tempfile::tempdir;

use crate::support::*;

#[test]
fn each_format_and_layout_gives_the_same_scan() {
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let values = cube(1.0);
    let raw = little_endian(&cube(1.0));
    write(&path("data/voxels.raw"), [b"skipped", &raw[..]].concat());
    let big_floats: Vec<u8> = values.iter().flat_map(|&value| f32::from(value).to_be_bytes()).collect();
    let in_ras = NRRD
        .replace("left-posterior", "right-anterior")
        .replace("(0,1,0)", "(0,-1,0)")
        .replace("(-12,-12,", "(-12,12,");
    let detached = METAIMAGE.replace("ElementDataFile = LOCAL", "HeaderSize = -1\nElementDataFile = data\\voxels.raw");
    let mut only_qform = nifti(folder.path(), &values);
    only_qform[254] = 0;
    for (name, bytes) in [
        ("a.nii", nifti(folder.path(), &values)),
        ("a.nii.gz", gzip(&nifti(folder.path(), &values))),
        ("qform.nii", only_qform),
        ("a.nrrd", nrrd(NRRD, &raw)),
        ("gzip.nrrd", nrrd(&NRRD.replace("raw", "gzip"), &gzip(&raw))),
        ("float.nrrd", nrrd(&NRRD.replace("short", "float").replace("little", "big"), &big_floats)),
        ("ras.nrrd", nrrd(&in_ras, &little_endian(&cube(-1.0)))),
        ("a.nhdr", format!("{NRRD}byte skip: 7\ndata file: data/voxels.raw").replace('\n', "\r\n").into()),
        ("a.mha", [METAIMAGE.as_bytes(), &raw].concat()),
        ("a.mhd", detached.into()),
    ] {
        println!("{name}");
        assert_shows_field(&Scan::open(&write(&path(name), bytes), None).unwrap(), 0.0);
    }
    let identity = |name| Scan::open(&path(name), None).unwrap().identity();
    assert_eq!(identity("a.nii.gz"), identity("float.nrrd"));
}

#[test]
fn what_a_user_adds_to_a_header_never_replaces_the_formats_fields() {
    let folder = tempdir().unwrap();
    let raw = little_endian(&cube(1.0));
    let pairs = "space:=RAS\nspace origin:=(5,5,5)\nendian:=big\ndata file:=a.raw\nspace:unit:=cm\n# space: RAS\n";
    let notes = "offset = 5 5 5\norigin = scanner\nElement Spacing = 2 2 2\nElementDataFileName = a\nElementDataFile";
    for bytes in [
        nrrd(&format!("{NRRD}{pairs}"), &raw),
        nrrd(&NRRD.replace("type", &format!("{pairs}type")), &raw),
        [METAIMAGE.replace("ElementDataFile", notes).as_bytes(), &raw].concat(),
    ] {
        assert_shows_field(&Scan::open(&write(&folder.path().join("a"), bytes), None).unwrap(), 0.0);
    }
}

#[test]
fn metaimage_is_read_in_its_rarer_spellings() {
    let folder = tempdir().unwrap();
    let header = "NDims = 4\nOffset = 0 0 0 0\nOrigin: -12 -12 -12 0\nElementSpacing = 1 1 1 1\nDimSize = 24 24 24 1\n\
        TransformMatrix = 1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1\nBinaryDataByteOrderMSB = 1\nElementType = MET_SHORT\n\
        ElementDataFile = LOCAL\n";
    let bytes: Vec<u8> = header.bytes().chain(cube(1.0).into_iter().flat_map(i16::to_be_bytes)).collect();
    assert_shows_field(&Scan::open(&write(&folder.path().join("a.mha"), bytes), None).unwrap(), 0.0);
}

#[test]
fn a_valid_volume_that_is_not_read_is_called_unsupported() {
    let folder = tempdir().unwrap();
    let raw = little_endian(&cube(1.0));
    let mut detached = nifti(folder.path(), &cube(1.0))[..348].to_vec();
    detached[344..].copy_from_slice(b"ni1\0");
    let two_channels = METAIMAGE.replace("24 24 24", "24 24 12\nElementNumberOfChannels = 2");
    for (bytes, cause) in [
        (detached, ".hdr and .img"),
        (gzip(&nrrd(NRRD, &raw)), "gzipped"),
        (nrrd(&NRRD.replace("raw", "gzip\nbyte skip: -1"), &gzip(&raw)), "byte skip"),
        (nrrd(&NRRD.replace("(1,0,0)", "none"), &raw), "dimensions"),
        ([two_channels.as_bytes(), &raw].concat(), "4 dimensions"),
        (b"PK\x03\x04".into(), "archive"),
    ] {
        let message = refusal(&write(&folder.path().join("a"), bytes), None);
        assert!(message.contains(cause) && message.contains("is unsupported"), "{message}");
    }
}

#[test]
fn values_that_cannot_be_hounsfield_units_are_refused() {
    let folder = tempdir().unwrap();
    let masked = |hu: i16| i16::from(hu > -300);
    let unscaled = |hu: i16| hu + 1024;
    let normalised = |hu: i16| (hu + 300) / 60;
    let phase = |hu: i16| hu.wrapping_mul(997) % 4096;
    for change in [masked as fn(i16) -> i16, unscaled, normalised, phase] {
        let values: Vec<i16> = cube(1.0).into_iter().map(change).collect();
        let file = write(&folder.path().join("a.nii"), nifti(folder.path(), &values));
        assert!(refusal(&file, None).contains("not a CT scan (it has values from"));
    }
}

#[test]
fn a_scan_whose_first_slices_are_blank_is_still_ct() {
    let folder = tempdir().unwrap();
    let mut values = cube(1.0);
    values[..5 * SIDE * SIDE].fill(0);
    let file = write(&folder.path().join("a.nii.gz"), gzip(&nifti(folder.path(), &values)));
    assert_shows_field(&Scan::open(&file, None).unwrap(), 0.0);
}

#[test]
fn headers_that_cannot_be_followed_are_refused_by_their_cause() {
    let folder = tempdir().unwrap();
    let raw = little_endian(&cube(1.0));
    write(&folder.path().join("outside.raw"), &raw);
    for (old, new, cause) in [
        ("24 24 24", "24 24 25", "fewer voxels than it states"),
        ("24 24 24", "24 24 24 2", "4 dimensions"),
        ("24 24 24", "24 24", "2 dimensions"),
        ("24 24 24", "24 -24 24", "not counts"),
        ("24 24 24", "1e18 1e18 2", "over 8388608 pixels in a slice"),
        ("24 24 24", "16385 1 1", "over 16384 pixels a side"),
        ("24 24 24", "1 1 20001", "over 20000 slices"),
        ("24 24 24", "2048 2048 513", "over 2147483648 voxels"),
        ("(0,0,1)", "(0,1,0)", "no plausible size"),
        ("(0,0,1)", "(0,0,nan)", "`spacedirections` is not the numbers"),
        ("(-12,-12,-12)", "(0,1e9,0)", "origin is implausible"),
        ("left-posterior-superior", "3D-right-handed", "where it lies in the patient"),
        ("raw", "raw\nspace: RAS", "states `space` twice"),
        ("raw", "bzip2", "encoding `bzip2`"),
        ("raw", "raw\ndata file: ../outside.raw", "outside the header's folder"),
        ("raw", "raw\ndata file: absent.raw", "`absent.raw` is not beside it"),
        ("raw", "raw\ndata file: slice%03d.raw 1 24 1", "a file for each slice"),
        ("raw", "gzip\nbyte skip: 1e15", "fewer voxels than it states"),
        ("raw", &format!("raw\n#{}", "-".repeat(4 << 20)), "4 MB of header"),
    ] {
        let message = refusal(&write(&folder.path().join("in/a.nrrd"), nrrd(&NRRD.replace(old, new), &raw)), None);
        assert!(message.contains(cause), "{message}");
    }
    let mut no_geometry = nifti(folder.path(), &cube(1.0));
    no_geometry[252..256].fill(0);
    assert!(refusal(&write(&folder.path().join("a.nii"), no_geometry), None).contains("neither a qform nor an sform"));
}

#[test]
fn a_compressed_file_that_is_cut_short_or_altered_is_refused() {
    let folder = tempdir().unwrap();
    let whole = gzip(&nifti(folder.path(), &cube(1.0)));
    let mut altered = whole.clone();
    altered[whole.len() - 6] ^= 1;
    for bytes in [&whole[..whole.len() * 3 / 4], &altered] {
        assert!(refusal(&write(&folder.path().join("a.nii.gz"), bytes), None).contains("damaged or incomplete"));
    }
}

#[test]
fn damage_far_from_the_first_slices_of_a_large_compressed_volume_is_refused() {
    const SIZE: [usize; 3] = [512, 512, 40];
    let folder = tempdir().unwrap();
    let path = folder.path().join("large");
    let volume = |value: i16| vec![value; SIZE.iter().product()];
    let nifti = |value| {
        write_nifti(&path, SIZE, [1.0; 3], at(0.0, 0.0, 0.0), &volume(value)).unwrap();
        std::fs::read(&path).unwrap()
    };
    let raw = little_endian(&volume(-800));
    let resized = |header: &str| header.replace("24 24 24", "512 512 40");
    let mut zlib = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(&raw).unwrap();
    let metaimage = resized(METAIMAGE).replace("ElementDataFile", "CompressedData = True\nElementDataFile");
    type Read = fn(&Path) -> Result<(), CtError>;
    let as_scan: Read = |path| Scan::open(path, None).map(drop);
    let as_mask: Read = |path| read_seed(path, None).map(drop);
    // With each, how far from the end its checksum starts.
    for (sound, checksum, read) in [
        (nifti(-800), 8, as_scan),
        (nrrd(&resized(NRRD).replace("raw", "gzip"), &gzip(&raw)), 8, as_scan),
        ([metaimage.into(), zlib.finish().unwrap()].concat(), 4, as_scan),
        (nifti(1), 8, as_mask),
    ] {
        read(&write(&path, [&sound[..], b"\r\n"].concat())).unwrap();
        let mut altered = sound.clone();
        altered[sound.len() - checksum] ^= 1;
        for damaged in [&altered, &sound[..sound.len() - checksum]] {
            assert!(read(&write(&path, damaged)).unwrap_err().to_string().contains("damaged or incomplete"));
        }
    }
}

#[test]
fn every_member_of_a_gzip_file_is_read() {
    let folder = tempdir().unwrap();
    let members: Vec<u8> = nifti(folder.path(), &cube(1.0)).chunks(5000).flat_map(gzip).collect();
    assert_shows_field(&Scan::open(&write(&folder.path().join("a.nii.gz"), members), None).unwrap(), 0.0);
}
