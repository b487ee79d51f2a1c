//! Values that are not Hounsfield units, and padding, in DICOM and in converted volumes.

use std::path::{Path, PathBuf};

use lungscope_ct::{Crop, Plane, Scan};
use lungscope_dicom::tags::*;
use lungscope_dicom::uids;
use tempfile::tempdir;

use crate::support::*;

const PIXELS: usize = SIDE * SIDE;
/// How many columns on the left of each slice are padding.
const PADDED_COLUMNS: usize = 8;
/// A pixel of the chest wall, whose value is `hu(WALL)`.
const WALL: usize = 12 * SIDE + 18;

/// A slice of air, lung and chest wall, in bands from top to bottom, with noise.
fn hu(pixel: usize) -> i32 {
    let noise = (pixel * 7 % 31) as i32 - 15;
    noise + [-1000, -850, 40, 40][pixel / SIDE / 6]
}

fn padded(padding: impl Fn(usize) -> i32, stored: impl Fn(i32) -> i32) -> Vec<i32> {
    (0..PIXELS).map(|pixel| if pixel % SIDE < PADDED_COLUMNS { padding(pixel) } else { stored(hu(pixel)) }).collect()
}

/// One enhanced file whose slices all hold these signed 16-bit values, with an intercept of 0.
fn dicom(stored: &[i32]) -> Dicom {
    with_intercept(stored, 0)
}

fn with_intercept(stored: &[i32], intercept: i32) -> Dicom {
    let slice = |mut slice: Dicom| {
        slice.frames = vec![stored.iter().map(|&value| value as u16).collect()];
        slice.with_short(BITS_STORED, 16).with_short(PIXEL_REPRESENTATION, 1).with(RESCALE_INTERCEPT, intercept)
    };
    Dicom::enhanced(chest().map(slice).collect())
}

/// The same slices as 32-bit NRRD.
fn volume(folder: &Path, values: &[i32]) -> PathBuf {
    let header = NRRD.replace("short", "int").replace("(-12,-12,", "(-11.5,-11.5,");
    let voxels: Vec<u8> = values.repeat(SIDE).into_iter().flat_map(i32::to_le_bytes).collect();
    write(&folder.join("a.nrrd"), nrrd(&header, &voxels))
}

#[track_caller]
fn assert_padding_is_outside(file: &Path) {
    let scan = Scan::open(file, None).unwrap();
    let crop = Crop { centre: at(0.0, 0.0, 0.5), plane: Plane::Axial, side: SIDE, spacing_mm: 1.0 };
    let section = scan.crop(&crop).unwrap();
    let values: Vec<i32> = section.hu.iter().map(|hu| hu.round() as i32).collect();
    assert_eq!(values, padded(|_| -1000, |hu| hu));
    assert_eq!(section.outside, PADDED_COLUMNS as f32 / SIDE as f32);
    // The first measured pixel of a row reaches half way to the padding, and is not mixed with it.
    assert_eq!(hu_at(&scan, at(-3.9, 0.5, 0.0)), f64::from(hu(12 * SIDE + PADDED_COLUMNS)));
    assert!(scan.check_seed(at(-9.0, 5.0, 0.0)).unwrap_err().to_string().contains("in the padding"));
}

#[test]
fn values_that_cannot_be_a_chest_are_refused_in_dicom_as_in_a_volume() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("a.dcm");
    let changed = |change: fn(i32) -> i32| (0..PIXELS).map(hu).map(change).collect::<Vec<_>>();
    Scan::open(&dicom(&changed(|hu| hu)).save(&file), None).unwrap();
    for (fault, values) in [
        ("no intercept", changed(|hu| hu + 1024)),
        ("no intercept, with noisy air", changed(|hu| if hu < -1013 { -300 } else { hu + 1024 })),
        ("no intercept, with corners of air", padded(|_| -1024, |hu| hu + 1024)),
        ("no intercept, with padding", padded(|_| -2000, |hu| hu + 1024)),
        ("half the intercept", changed(|hu| hu + 512)),
        ("the intercept twice", changed(|hu| hu - 1024)),
        ("twice the slope", changed(|hu| 2 * (hu + 1024) - 1024)),
        ("ten times the values", changed(|hu| hu * 10)),
        ("a tenth of the values", changed(|hu| hu / 10)),
        ("inverted", changed(|hu| -hu)),
        ("a soft-tissue window", changed(|hu| hu.clamp(-160, 240))),
        ("bytes swapped", changed(|hu| (hu as i16).swap_bytes().into())),
    ] {
        println!("{fault}");
        for path in [dicom(&values).save(&file), volume(folder.path(), &values)] {
            assert!(refusal(&path, None).contains("not a CT scan (it has values from"));
        }
    }
}

#[test]
fn one_slice_that_has_lost_its_rescaling_is_named() {
    let folder = tempdir().unwrap();
    let mut bare = Dicom::axial(10.0);
    export(folder.path(), chest());
    bare.elements.remove(&RESCALE_INTERCEPT);
    let file = bare.save(&folder.path().join("bare"));
    let error = Scan::open(folder.path(), None).err().unwrap();
    assert!(error.path == file && error.to_string().contains("lacks the Rescale Intercept"), "{error}");
}

#[test]
fn a_scan_with_a_damaged_slice_opens_and_its_other_slices_are_read() {
    let folder = tempdir().unwrap();
    export(folder.path(), chest().filter(|slice| slice.frames != Dicom::axial(0.0).frames));
    let bytes = Dicom::axial(0.0).encode(uids::EXPLICIT_VR_LITTLE_ENDIAN);
    write(&folder.path().join("cut"), &bytes[..bytes.len() - 30]);
    let scan = Scan::open(folder.path(), None).unwrap();
    assert_eq!(hu_at(&scan, at(0.5, 0.5, 6.0)), field(at(0.5, 0.5, 6.0)));
}

#[test]
fn stated_padding_is_outside_the_scan() {
    let folder = tempdir().unwrap();
    let unsigned =
        |padding: i32| with_intercept(&padded(|_| padding, |hu| hu + 1024), -1024).with_short(PIXEL_REPRESENTATION, 0);
    let range = |first: i32| dicom(&padded(|pixel| first + pixel as i32 % 50, |hu| hu));
    for (image, value, limit) in [
        (unsigned(63536), 63536, None),
        (unsigned(63536).with_short(BITS_STORED, 12), 63536, None),
        (unsigned(4095), 4095, None),
        (unsigned(0), 0, None),
        (dicom(&padded(|_| -1100, |hu| hu)), -1100, None),
        (range(-1150), -1150, Some(-1101)),
        (range(4000), 4049, Some(4000)),
    ] {
        let mut image = image.with_short(PIXEL_PADDING_VALUE, value as u16);
        image.elements.extend(limit.map(|limit: i32| (PIXEL_PADDING_RANGE_LIMIT, Value::Short(limit as u16))));
        for syntax in SYNTAXES {
            println!("{value} in {syntax}");
            assert_padding_is_outside(&write(&folder.path().join("a.dcm"), image.encode(syntax)));
        }
    }
}

#[test]
fn a_padding_value_that_tissue_shares_cuts_no_holes_in_the_patient() {
    let folder = tempdir().unwrap();
    let image = dicom(&(0..PIXELS).map(hu).collect::<Vec<_>>()).with(PIXEL_PADDING_VALUE, hu(WALL));
    let scan = Scan::open(&image.save(&folder.path().join("a.dcm")), None).unwrap();
    assert_eq!(hu_at(&scan, at(6.5, 0.5, 0.0)), f64::from(hu(WALL)));
}

#[test]
fn padding_that_no_tag_states_is_known_by_its_value() {
    let folder = tempdir().unwrap();
    for padding in [-1500, -2000, -2048, -3024, -32768, 32767] {
        let values = padded(|_| padding, |hu| hu);
        assert_padding_is_outside(&dicom(&values).save(&folder.path().join("a.dcm")));
        assert_padding_is_outside(&volume(folder.path(), &values));
    }
    assert_padding_is_outside(&volume(folder.path(), &padded(|_| 62512, |hu| hu)));
}

#[test]
fn a_slice_of_padding_is_not_mixed_into_its_neighbour() {
    let folder = tempdir().unwrap();
    let mut values = cube(1.0);
    values[..5 * PIXELS].fill(-3024);
    let scan = Scan::open(&write(&folder.path().join("a.nii"), nifti(folder.path(), &values)), None).unwrap();
    assert_eq!(hu_at(&scan, at(0.0, 0.0, -7.25)), field(at(0.0, 0.0, -7.0)));
    assert_eq!(hu_at(&scan, at(0.0, 0.0, -7.75)), -1000.0);
}
