//! Crops lie where the patient's frame says, however the slices do.

use lungscope_ct::{Crop, Plane, Point, Scan};
use lungscope_dicom::tags::*;
use rand::{Rng, SeedableRng};
use tempfile::tempdir;

use crate::support::*;

/// Three directions at right angles, turned and flipped at random.
fn turned_axes(random: &mut impl Rng) -> [Point; 3] {
    let mut axes = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, if random.random() { 1.0 } else { -1.0 }]];
    for (a, b) in [(0, 1), (1, 2), (2, 0)] {
        let (sin, cos) = random.random_range(0.0..6.3f64).sin_cos();
        for axis in &mut axes {
            (axis[a], axis[b]) = (cos * axis[a] - sin * axis[b], sin * axis[a] + cos * axis[b]);
        }
    }
    axes.map(Point::from)
}

#[test]
fn oblique_leaning_and_uneven_stacks_give_the_true_values() {
    let mut random = rand_pcg::Pcg64::seed_from_u64(1);
    for _ in 0..30 {
        let folder = tempdir().unwrap();
        let [across, down, normal] = turned_axes(&mut random);
        let spacings = [(); 2].map(|()| random.random_range(1.0..2.0));
        let lean = random.random_range(-0.4..0.4);
        let heights = (-5..=5).map(|step| f64::from(step) * 3.0 + random.random_range(-1.2..1.2));
        export(
            folder.path(),
            heights.map(|height| Dicom::slice((normal + down * lean) * height, [across, down], spacings)),
        );

        let scan = Scan::open(folder.path(), None).unwrap();
        assert_shows_field(&scan, 0.0);
        let description = scan.description();
        assert!(!description.even);
        assert!((description.tilt_degrees - f64::atan(lean).abs().to_degrees()).abs() < 0.01);
    }
}

#[test]
fn each_slice_has_its_own_rescaling_and_unused_bits_are_ignored() {
    let folder = tempdir().unwrap();
    let slices = chest().enumerate().map(|(index, mut slice)| {
        if index % 2 == 0 {
            // Twelve signed bits of half a unit each, under an overlay.
            let stored = |value: u16| (value.wrapping_sub(1800).wrapping_mul(2) & 0x0FFF) | 0x4000;
            slice.frames[0].iter_mut().for_each(|value| *value = stored(*value));
            slice.elements.insert(PIXEL_REPRESENTATION, Value::Short(1));
            slice = slice.with(RESCALE_SLOPE, 0.5).with(RESCALE_INTERCEPT, -248);
        }
        slice
    });
    export(folder.path(), slices);
    assert_shows_field(&Scan::open(folder.path(), None).unwrap(), 0.0);
}

#[test]
fn what_lies_beyond_the_scan_is_air_and_is_counted() {
    let folder = tempdir().unwrap();
    export(folder.path(), chest());
    let scan = Scan::open(folder.path(), None).unwrap();
    assert_eq!(scan.bounds(), [at(-12.0, -12.0, -9.0), at(12.0, 12.0, 9.0)]);

    let crop = Crop { centre: at(12.0, 0.0, 0.0), plane: Plane::Axial, side: 4, spacing_mm: 1.0 };
    let section = scan.crop(&crop).unwrap();
    assert_eq!((section.outside, &section.hu[..4]), (0.5, &[-261.0, -258.0, -1000.0, -1000.0][..]));
    assert_eq!(section.grey(-1000.0, -259.0)[..4], [254, 255, 0, 0]);
    for bad in [Crop { side: 0, ..crop }, Crop { side: usize::MAX, ..crop }, Crop { spacing_mm: f64::NAN, ..crop }] {
        assert!(scan.crop(&bad).unwrap_err().to_string().contains("cannot be cut"));
    }
}

#[test]
fn an_overview_spans_the_scan_and_maps_its_pixels_to_the_patient() {
    let folder = tempdir().unwrap();
    export(folder.path(), chest());
    let scan = Scan::open(folder.path(), None).unwrap();
    let (section, view) = scan.overview(Plane::Coronal, at(5.0, 3.0, -2.0), 48).unwrap();
    assert_eq!((section.width, section.height, section.outside, view.spacing_mm()), (48, 36, 0.0, 0.5));
    assert_eq!(view.point([0.0, 0.0]), at(-11.75, 3.0, 8.75));
    assert_eq!(view.pixel(at(5.25, 3.0, -2.25)), [34.0, 22.0]);
    assert!((f64::from(section.hu[22 * 48 + 34]) - field(at(5.25, 3.0, -2.25))).abs() < 0.51);
    assert_eq!(scan.slice_positions(), [-8.0, -6.0, -4.0, -2.0, 0.0, 2.0, 4.0, 6.0, 8.0]);
}

#[test]
fn a_coronal_stack_is_scrolled_by_its_rows() {
    let folder = tempdir().unwrap();
    let coronal = |y: i32| Dicom::slice(at(0.0, y.into(), 0.0), [at(1.0, 0.0, 0.0), at(0.0, 0.0, -1.0)], [1.0, 2.0]);
    export(folder.path(), (-5..5).map(coronal));
    let positions = Scan::open(folder.path(), None).unwrap().slice_positions();
    assert_eq!((positions.len(), positions[0], positions[23]), (24, -23.0, 23.0));
}

#[test]
fn only_the_slices_needed_are_decoded_and_each_only_once() {
    let folder = tempdir().unwrap();
    let files: Vec<_> =
        chest().zip(0..).map(|(slice, name)| slice.save(&folder.path().join(format!("{name}")))).collect();
    let scan = Scan::open(folder.path(), None).unwrap();
    files[..6].iter().chain(&files[8..]).for_each(|file| std::fs::remove_file(file).unwrap());
    assert_eq!(hu_at(&scan, at(0.5, 0.5, 5.0)), field(at(0.5, 0.5, 5.0)));
    files[6..8].iter().for_each(|file| std::fs::remove_file(file).unwrap());
    assert_eq!(hu_at(&scan, at(2.5, 0.5, 6.0)), field(at(2.5, 0.5, 6.0)));

    let far = Crop { centre: at(0.0, 0.0, 8.0), plane: Plane::Axial, side: 2, spacing_mm: 1.0 };
    assert_eq!(scan.crop(&far).unwrap_err().path, files[8]);
}
