//! Seeds in and out of the lung, on a trunk with every kind of air that is not lung.

use lungscope_ct::{Point, Scan, write_nifti};
use rand::{Rng, SeedableRng};
use tempfile::{TempDir, tempdir};

use crate::support::at;

const NODULE: Point = Point { x: -70.0, y: 0.0, z: 0.0 };
/// It is 60 mm across, and lies against the chest wall.
const MASS: Point = Point { x: 75.0, y: 30.0, z: 0.0 };
const SHOULDER: Point = Point { x: 165.0, y: 0.0, z: 90.0 };

fn trunk(point: Point) -> i16 {
    let Point { x, y, z } = point;
    let within = |[x, y]: [f64; 2], [wide, deep]: [f64; 2]| (x / wide).powi(2) + (y / deep).powi(2) < 1.0;
    let from = |centre: Point| <[f64; 3]>::from(point - centre).iter().map(|mm| mm * mm).sum::<f64>().sqrt();
    let is_within_lung = |margin: f64| within([x.abs() - 70.0, y], [50.0 + margin, 60.0 + margin]) && z.abs() < 40.0;
    let is_table = |margin: f64| x.abs() < 150.0 + margin && (y - 124.0).abs() < 16.0 + margin;
    // It leaves the field of view, and no room air lies between it and the shoulders.
    let is_mattress = y > 0.0 && z > 60.0;
    let is_trachea = within([x, y + 30.0], [10.0, 10.0]) && z > 0.0;
    let is_stomach_gas = from(at(50.0, -20.0, -100.0)) < 25.0;
    match () {
        () if from(NODULE) < 8.0 || from(MASS) < 30.0 => 35,
        () if is_within_lung(0.0) => -860,
        () if is_trachea => -950,
        () if is_stomach_gas => -995,
        () if is_within_lung(18.0) && !is_within_lung(10.0) => -100,
        () if within([x, y], [174.0, 98.0]) => 50,
        () if within([x, y], [180.0, 104.0]) => -100,
        () if is_table(0.0) => -930,
        () if is_table(4.0) => 200,
        () if is_mattress => -945,
        () => -1000,
    }
}

/// The part of the trunk that lies within `reach` of `centre`, with noise.
fn scan_of(centre: Point, reach: [f64; 3]) -> (Scan, TempDir) {
    let spacing = [2.0, 2.0, 5.0];
    let folder = tempdir().unwrap();
    let size = [0, 1, 2].map(|axis| (2.0 * reach[axis] / spacing[axis]) as usize);
    let origin = centre - reach.into();
    let mut random = rand_pcg::Pcg64::seed_from_u64(0);
    let hu = |voxel: usize| {
        let index = [voxel % size[0], voxel / size[0] % size[1], voxel / size[0] / size[1]];
        trunk(origin + [0, 1, 2].map(|axis| index[axis] as f64 * spacing[axis]).into()) + random.random_range(-25..=25)
    };
    let path = folder.path().join("trunk.nii.gz");
    write_nifti(&path, size, spacing, origin, &(0..size.iter().product()).map(hu).collect::<Vec<_>>()).unwrap();
    (Scan::open(&path, None).unwrap(), folder)
}

#[test]
fn tumours_pass_and_seeds_beside_other_air_do_not() {
    let (scan, _folder) = scan_of(Point::default(), [200.0, 160.0, 130.0]);
    let off_lung = |seed| scan.check_seed(seed).unwrap().off_lung;
    assert_eq!([NODULE, MASS].map(off_lung), [None, None]);
    for (place, seed) in [
        ("the shoulder, under the skin", SHOULDER),
        ("the neck, beside the trachea", at(15.0, -30.0, 100.0)),
        ("the liver", at(-70.0, 0.0, -95.0)),
        ("beside the stomach's gas", at(20.0, -20.0, -100.0)),
        ("the back, on the table", at(0.0, 95.0, 100.0)),
        ("the table's foam", at(0.0, 124.0, 0.0)),
    ] {
        assert!(off_lung(seed).is_some_and(|why| why.contains("far from any lung")), "{place}");
    }
    let chest_wall = off_lung(at(-146.0, 0.0, 0.0)).unwrap();
    assert!(chest_wall.contains("among fat or bone") && chest_wall.contains("does not fit either"), "{chest_wall}");
    assert!(off_lung(at(-75.0, -30.0, 90.0)).is_some());
}

#[test]
fn a_cropped_scan_is_checked_as_the_whole_one_is() {
    for (seed, is_off_lung) in [(NODULE, false), (MASS, false), (SHOULDER, true)] {
        let (scan, _folder) = scan_of(seed, [30.0; 3]);
        assert_eq!(scan.check_seed(seed).unwrap().off_lung.is_some(), is_off_lung, "{seed}");
    }
}

#[test]
fn a_wide_or_half_open_cavity_passes_and_lung_beside_a_wall_does_not() {
    let folder = tempdir().unwrap();
    let doubt = |is_wall: fn(f64, f64) -> bool| {
        let hu = |voxel: usize| {
            let [x, y, z] = [voxel % 50, voxel / 50 % 50, voxel / 2500].map(|index| 2.0 * index as f64 - 49.0);
            if is_wall((x * x + y * y + z * z).sqrt(), z) { 30 } else { -900 }
        };
        let path = folder.path().join("cavity.nii.gz");
        let hu = Vec::from_iter((0..125_000).map(hu));
        write_nifti(&path, [50; 3], [2.0; 3], Point::from([-49.0; 3]), &hu).unwrap();
        Scan::open(&path, None).unwrap().check_seed(Point::default()).unwrap().doubt
    };
    assert_eq!(doubt(|radius, _| (32.0..38.0).contains(&radius)), None);
    assert_eq!(doubt(|radius, z| (6.0..12.0).contains(&radius) && z < 3.0), None);
    assert!(doubt(|_, z| z > 4.0).unwrap().contains("aerated lung"));
}
