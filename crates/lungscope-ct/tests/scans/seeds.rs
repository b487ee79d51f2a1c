//! Seeds as they are typed, marked and segmented, and what is said of a misplaced one.

use std::path::Path;

use lungscope_ct::{Point, Scan, read_seed, write_nifti};
use lungscope_dicom::tags::SLICE_THICKNESS;
use tempfile::tempdir;

use crate::support::*;

const TUMOUR: Point = Point { x: 40.5, y: -202.25, z: -214.0 };

fn no_seed(file: &Path, name: Option<&str>) -> String {
    read_seed(file, name).unwrap_err().to_string()
}

#[test]
fn a_point_is_read_as_people_type_it() {
    for text in [
        "40.5,-202.25,-214",
        " (40.5, -202.25, -214.0) mm",
        "[40.5 -202.25\t-214]",
        "40,5; −202,25; -214",
        "40,5 -202,25 -214",
        "L 40.5, A 202.25, I 214",
        "R: -40.5, A: 202.25, S: -214",
        &TUMOUR.to_string(),
    ] {
        assert_eq!(text.parse::<Point>().unwrap(), TUMOUR, "{text}");
    }
    for text in ["", "1,2", "40,5,202,25,214", "1,2,nan", "1,2,inf", "A 1, R 2, S 3", "x,y,z"] {
        assert!(text.parse::<Point>().is_err(), "{text}");
    }
}

#[test]
fn a_point_list_is_read_however_it_was_saved() {
    let folder = tempdir().unwrap();
    let utf16 = format!("\u{feff}{FCSV}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let reordered = "# CoordinateSystem = 1\n# columns = label,z,y,x\nTumour,-214,-202.25,40.5\n";
    for bytes in [
        FCSV.into(),
        FCSV.replace("RAS", "0").replace('\n', "\r\n\r\n").into(),
        FCSV.replace(',', ";").replace('.', ",").replace("RAS", "RAS;;;;").into(),
        utf16,
        reordered.into(),
        Vec::from(MARKUPS),
    ] {
        assert_eq!(read_seed(&write(&folder.path().join("points"), bytes), Some(" tumour")).unwrap(), TUMOUR);
    }
}

#[test]
fn several_points_need_a_name_and_nothing_is_guessed() {
    let folder = tempdir().unwrap();
    let save = |text: &str| write(&folder.path().join("points"), text);
    assert_eq!(read_seed(&save(MARKUPS), None).unwrap(), TUMOUR);
    assert_eq!(read_seed(&save(FCSV), Some("upper lobe, left")).unwrap(), TUMOUR);
    for (text, name, cause) in [
        (FCSV, None, "2 points could be the seed: `Tumour` (upper lobe, left), `Node`; choose"),
        (MARKUPS, Some("Node"), "nothing in it is called `Node`: it has `Tumour`"),
        (&FCSV.replace("# CoordinateSystem = RAS\n", ""), None, "whether its points are LPS or RAS"),
        (&FCSV.replace("RAS", "IJK"), None, "coordinate system is `IJK`"),
        (&FCSV.replace("202.25", ""), None, "has no x, y and z"),
        (&MARKUPS.replace(", -214", ""), None, "is not three numbers"),
        (&MARKUPS.replace("Fiducial", "Curve"), None, "it marks nothing"),
        (&MARKUPS[..200], None, "damaged or incomplete"),
        (&format!("{FCSV}{}", "3,1,2,3\n".repeat(10_000)), None, "over 10000 points"),
        (&format!("{{\"markups\": [{}", "{},".repeat(30_000)), None, "over 10000 points"),
        ("x,y,z\n1,2,3\n", None, "neither a point list nor a mask"),
    ] {
        let message = no_seed(&save(text), name);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_point_that_is_not_placed_is_no_seed() {
    let folder = tempdir().unwrap();
    let save = |text: &str| write(&folder.path().join("points"), text);
    for status in [0, 1, 3] {
        let list = FCSV.replace("left\",", "left\",,2,0").replace("Node,,", &format!("Node,,,{status},0"));
        let padded = list.replace("associatedNodeID", "associatedNodeID,,");
        for text in [&list, &padded, &list.replace("2,1,2,3", "2,,,")] {
            assert_eq!(read_seed(&save(text), None).unwrap(), TUMOUR);
            assert!(no_seed(&save(text), Some("Node")).contains("nothing in it is called `Node`"));
        }
        assert!(no_seed(&save(&list.replace(",,2,0", ",,0,0")), None).contains("not yet placed"));
        let other_column = list.replace("associatedNodeID", "associatedNodeID,reader");
        assert!(no_seed(&save(&other_column), None).contains("2 points could be the seed"));
    }
    for status in ["undefined", "preview", "missing"] {
        let text = MARKUPS.replace("\"defined\"", &format!("\"{status}\""));
        assert!(no_seed(&save(&text), None).contains("not yet placed"));
    }
}

#[test]
fn overlapping_segments_are_read_from_the_layers_of_each_format() {
    let folder = tempdir().unwrap();
    let lung = vec![1; SIDE.pow(3)];
    let mut tumour = vec![0; SIDE.pow(3)];
    tumour[(20 * SIDE + 13) * SIDE + 14] = 1;
    let stacked = little_endian(&[&lung[..], &tumour].concat());
    let interleaved = little_endian(&lung.iter().zip(&tumour).flat_map(|(&a, &b)| [a, b]).collect::<Vec<_>>());

    let layers_first = NRRD.replace("24 24 24", "2 24 24 24").replace("(1,0,0)", "none (1,0,0)");
    let layers_last = NRRD.replace("24 24 24", "24 24 24 2").replace("(0,0,1)", "(0,0,1) none");
    let segments = "Segment0_Name:=Tumour\nSegment0_Layer:=1\nSegment0_LabelValue:=1\n\
        Segment1_Name:=Lung\nSegment1_Layer:=0\nSegment1_LabelValue:=1\n";
    let old_segments = "Segment0_Name:=Lung\nSegment1_Name:=Tumour\n";
    let channels = METAIMAGE.replace("ElementType", "ElementNumberOfChannels = 2\nElementType");
    let mut nifti_header = nifti(folder.path(), &lung)[..352].to_vec();
    // Four dimensions, of which the fourth has two layers.
    nifti_header[40] = 4;
    nifti_header[48] = 2;
    for (bytes, name) in [
        (nrrd(&format!("{layers_first}{segments}"), &interleaved), "tumour"),
        (nrrd(&format!("{layers_first}{old_segments}").replace("raw", "gzip"), &gzip(&interleaved)), "tumour"),
        (nrrd(&format!("{layers_last}{segments}"), &stacked), "tumour"),
        ([channels.as_bytes(), &interleaved].concat(), "layer 1 label 1"),
        ([nifti_header, stacked].concat(), "layer 1 label 1"),
    ] {
        let mask = write(&folder.path().join("mask"), bytes);
        assert_eq!(read_seed(&mask, Some(name)).unwrap(), at(2.0, 1.0, 8.0));
        assert!(no_seed(&mask, Some("1")).contains("2 points could be the seed"));
        assert!(refusal(&mask, None).contains("4 dimensions"));
    }
    let dicom = Dicom::axial(0.0).save(&folder.path().join("seg.dcm"));
    assert!(no_seed(&dicom, None).contains("unsupported"));
}

#[test]
fn a_mask_gives_the_centre_of_the_chosen_label() {
    let folder = tempdir().unwrap();
    let header = format!("{NRRD}Segment0_Name:=Primary\nSegment0_LabelValue:=2\n");
    let save = |voxels: &[([usize; 3], i16)]| {
        let mut values = vec![0; SIDE.pow(3)];
        voxels.iter().for_each(|&([x, y, z], label)| values[(z * SIDE + y) * SIDE + x] = label);
        write(&folder.path().join("mask.seg.nrrd"), nrrd(&header, &little_endian(&values)))
    };
    let two_labels = save(&[([0, 0, 0], 1), ([14, 13, 20], 2), ([15, 13, 22], 2)]);
    assert_eq!(read_seed(&two_labels, Some("primary")).unwrap(), at(2.5, 1.0, 9.0));
    assert_eq!(read_seed(&two_labels, Some("1")).unwrap(), at(-12.0, -12.0, -12.0));
    assert!(no_seed(&two_labels, None).contains("`1`, `2` (Primary)"));
    assert!(no_seed(&save(&[]), None).contains("it marks nothing"));
    assert!(no_seed(&save(&[([1, 1, 1], 1), ([1, 20, 1], 1)]), None).contains("separate parts"));
    assert!(no_seed(&save(&[([1, 1, 1], -1000)]), None).contains("this is not a mask"));
}

#[test]
fn a_seed_in_air_or_outside_is_noticed_and_its_mirror_is_tried() {
    let folder = tempdir().unwrap();
    let solid = at(20.0, 20.0, 0.0);
    let glass = at(-10.0, 35.0, 0.0);
    let cavity = at(50.0, 0.0, 0.0);
    let size = [50, 40, 20];
    let origin = at(-30.0, -30.0, -20.0);
    let hu = |voxel: usize| {
        let point = origin + Point::from([voxel % 50, voxel / 50 % 40, voxel / 2000].map(|index| index as f64)) * 2.0;
        let from = |centre: Point| <[f64; 3]>::from(point - centre).iter().map(|mm| mm * mm).sum::<f64>().sqrt();
        if from(solid) < 8.0 || (9.0..14.0).contains(&from(cavity)) {
            30
        } else if from(glass) < 8.0 {
            -650
        } else {
            -900
        }
    };
    let path = folder.path().join("lung.nii.gz");
    write_nifti(&path, size, [2.0; 3], origin, &(0..40_000).map(hu).collect::<Vec<_>>()).unwrap();
    let scan = Scan::open(&path, None).unwrap();

    for (seed, hu) in [(solid, 30.0), (glass, -650.0), (cavity, -900.0)] {
        let check = scan.check_seed(seed).unwrap();
        assert_eq!((check.hu, check.doubt), (hu, None));
    }
    let doubt = |seed| scan.check_seed(seed).unwrap().doubt.unwrap();
    assert!(doubt(at(-20.0, -20.0, 0.0)).contains("aerated lung (-900 HU); its mirror 20,20,0 lies in tissue (30 HU)"));
    assert!(doubt(at(0.0, -15.0, 0.0)).contains("does not fit either"));
    let outside = |seed| scan.check_seed(seed).unwrap_err().to_string();
    assert!(
        outside(at(10.0, -35.0, 0.0)).contains("y -31 to 49 and z -21 to 19 mm; its mirror -10,35,0 lies in tissue")
    );
    assert!(outside(at(20.0, 20.0, 99.0)).contains("does not fit either"));
    assert!(outside(at(f64::NAN, 0.0, f64::INFINITY)).contains("outside the scan"));
}

#[test]
fn slices_that_are_missing_at_the_seed_are_noticed() {
    let folder = tempdir().unwrap();
    let thin = [-8.0, -6.0, -4.0, 0.0, 2.0, 4.0, 6.0].map(Dicom::axial);
    export(folder.path(), thin.into_iter().chain([11.0, 50.0].map(|z| Dicom::axial(z).with(SLICE_THICKNESS, 5))));
    let scan = Scan::open(folder.path(), None).unwrap();
    let doubt = |z| scan.check_seed(at(0.0, 0.0, z)).unwrap().doubt;
    assert!(doubt(-2.0).unwrap().contains("a gap of 4 mm, where 2 is usual"));
    assert_eq!([doubt(3.0), doubt(8.0)], [None, None]);
    assert!(scan.check_seed(at(0.0, 0.0, 30.0)).unwrap_err().to_string().contains("a gap of 39 mm"));
    assert_eq!(hu_at(&scan, at(0.0, 0.0, 30.0)), -1000.0);
}
