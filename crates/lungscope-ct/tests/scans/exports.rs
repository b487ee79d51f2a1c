//! DICOM folders as hospitals export them.

use lungscope_ct::{Scan, find_scans, is_scan_file};
use lungscope_dicom::tags::*;
use lungscope_dicom::uids;
use tempfile::tempdir;

use crate::support::*;

#[test]
fn every_coding_of_an_enhanced_file_gives_the_same_scan() {
    let folder = tempdir().unwrap();
    export(&folder.path().join("plain"), chest());
    let identity = Scan::open(&folder.path().join("plain"), None).unwrap().identity();
    for syntax in SYNTAXES {
        let file = write(&folder.path().join("enhanced"), Dicom::enhanced(chest().rev().collect()).encode(syntax));
        let scan = Scan::open(&file, None).unwrap();
        assert_shows_field(&scan, 0.0);
        assert_eq!(scan.identity(), identity, "{syntax}");
    }
    export(&folder.path().join("other"), chest().map(|slice| slice.plus(1)));
    assert_ne!(Scan::open(&folder.path().join("other"), None).unwrap().identity(), identity);
}

#[test]
fn a_data_set_without_a_preamble_is_read() {
    let folder = tempdir().unwrap();
    let bytes = Dicom::enhanced(chest().collect()).encode(uids::IMPLICIT_VR_LITTLE_ENDIAN);
    let start = bytes.windows(4).position(|tag| tag == [8, 0, 0x16, 0]).unwrap();
    assert_shows_field(&Scan::open(&write(&folder.path().join("bare"), &bytes[start..]), None).unwrap(), 0.0);
}

#[test]
fn scouts_reports_other_modalities_copies_and_strays_are_passed_over() {
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    export(&path("DICOM/ST0/SE2"), chest());
    export(&path("DICOM/ST0/SE2 copy"), chest());
    export(&path("pet"), chest().map(|slice| slice.series(3, "PET").with(MODALITY, "PT")));
    export(&path("iodine"), chest().map(|slice| slice.series(4, "Iodine").with(RESCALE_TYPE, "MGML")));
    export(
        &path("dose"),
        chest().map(|slice| slice.series(5, "Dose").with(SOP_CLASS_UID, "1.2.840.10008.5.1.4.1.1.7")),
    );
    export(&path("monitoring"), (0..9).map(|time| Dicom::axial(0.0).series(6, "Monitoring").plus(time)));
    Dicom::axial(1.0).plus(500).with(IMAGE_TYPE, "ORIGINAL\\PRIMARY\\LOCALIZER").save(&path("DICOM/ST0/SE2/scout"));
    write(&path("README.txt"), "Insert the disc. ".repeat(20));
    write(&path("empty"), "");
    write(&path("cut.dcm"), &Dicom::axial(1.0).encode(uids::EXPLICIT_VR_LITTLE_ENDIAN)[..200]);

    let scan = Scan::open(folder.path(), None).unwrap();
    assert_shows_field(&scan, 0.0);
    let description = scan.description();
    assert_eq!((description.slices, description.even, description.damaged_files), (9, true, 1));
    let shown = serde_json::to_string(&description).unwrap();
    assert!(["P-0417", "1.2.3", "Chest"].iter().all(|private| !shown.contains(private)), "{shown}");

    assert!(refusal(&path("pet"), None).contains("not a CT scan (it holds only modality PT)"));
    assert!(refusal(&path("README.txt"), None).contains("this is not a scan"));
    assert!(refusal(&path("cut.dcm"), None).contains("damaged or incomplete"));
    assert!(refusal(&path("absent"), None).contains("check the path"));
}

#[test]
fn several_series_are_listed_and_one_is_chosen() {
    let folder = tempdir().unwrap();
    let second = chest().map(|slice| slice.plus(100).series(10, "Chest 3 mm lung"));
    export(folder.path(), chest().chain(second));
    let error = Scan::open(folder.path(), None).err().unwrap();
    let listed = "2 \"Chest\" (9 slices 2 mm apart, UID 1.2.3.2), 10 \"Chest 3 mm lung\" (9 slices";
    assert!(error.needs_choice() && error.to_string().contains(listed), "{error}");
    for (choice, offset) in [("2", 0.0), (" CHEST ", 0.0), ("10.0", 100.0), ("1.2.3.10", 100.0), ("lung", 100.0)] {
        assert_shows_field(&Scan::open(folder.path(), Some(choice)).unwrap(), offset);
    }
    assert!(refusal(folder.path(), Some("3")).contains("no CT series is `3`"));
}

#[test]
fn phases_of_one_series_are_never_mixed() {
    for (tag, shift) in [(ACQUISITION_NUMBER, 0.0), (ACQUISITION_NUMBER, 1.0), (TEMPORAL_POSITION_IDENTIFIER, 0.0)] {
        let folder = tempdir().unwrap();
        let later = (-4..=4).map(|step| Dicom::axial(f64::from(step) * 2.0 + shift).plus(100).with(tag, 2));
        export(folder.path(), chest().map(|slice| slice.with(tag, 1)).chain(later));
        assert!(refusal(folder.path(), Some("2")).contains("2 CT series could serve: 2a \"Chest\""));
        assert_shows_field(&Scan::open(folder.path(), Some("2a")).unwrap(), 0.0);
        assert_shows_field(&Scan::open(folder.path(), Some("2B")).unwrap(), 100.0);
    }
}

#[test]
fn acquisitions_that_follow_one_another_stay_together() {
    let folder = tempdir().unwrap();
    export(folder.path(), chest().enumerate().map(|(index, slice)| slice.with(ACQUISITION_NUMBER, index / 4)));
    assert_eq!(Scan::open(folder.path(), None).unwrap().description().slices, 9);
}

#[test]
fn different_slices_at_one_place_and_several_patients_are_refused() {
    let folder = tempdir().unwrap();
    let [twice, two] = ["twice", "two"].map(|name| folder.path().join(name));
    export(&twice, chest().chain([Dicom::axial(2.0).plus(1)]));
    assert!(refusal(&twice, None).contains("two different slices lie at -11.5,-11.5,2"));

    export(&two, chest().chain(chest().map(|slice| slice.plus(100).series(3, "Other").with(PATIENT_ID, "Q"))));
    assert!(refusal(&two, Some("3")).contains("several patients"));
    assert_shows_field(&Scan::open(&two, Some("1.2.3.3")).unwrap(), 100.0);
}

#[test]
fn copies_in_another_coding_or_rescaling_are_one_slice() {
    for syntax in SYNTAXES {
        let folder = tempdir().unwrap();
        export(folder.path(), chest());
        for (index, slice) in chest().enumerate() {
            let copy = if index % 2 == 0 { slice } else { slice.plus(100).with(RESCALE_INTERCEPT, -2148) };
            write(&folder.path().join(format!("copy{index}")), copy.encode(syntax));
        }
        let scan = Scan::open(folder.path(), None).unwrap();
        assert_shows_field(&scan, 0.0);
        assert_eq!(scan.description().slices, 9);

        let mut edited = Dicom::axial(2.0);
        edited.frames[0][300] += 1;
        write(&folder.path().join("edited"), edited.encode(syntax));
        assert!(refusal(folder.path(), None).contains("two different slices"), "{syntax}");
    }
}

#[test]
fn a_coding_that_is_not_decoded_is_called_unsupported() {
    let folder = tempdir().unwrap();
    let scan = Dicom::enhanced(chest().collect());
    let mut with_table = scan.clone();
    with_table.elements.insert(MODALITY_LUT_SEQUENCE, Value::Items(vec![Elements::new()]));
    for (bytes, cause) in [
        (scan.encode(uids::HTJ2K_LOSSLESS), "HTJ2K"),
        (scan.encode(uids::JPEG_EXTENDED12_BIT), "lossy JPEG"),
        (scan.encode(uids::JPEG_LOSSLESS_SV1), "other than the one that its transfer syntax states"),
        (scan.encode("1.2.840.10008.1.2.4.999"), "1.2.840.10008.1.2.4.999"),
        (with_table.encode(uids::EXPLICIT_VR_LITTLE_ENDIAN), "Modality LUT"),
        (gzip(&scan.encode(uids::EXPLICIT_VR_LITTLE_ENDIAN)), "gzipped"),
    ] {
        let message = refusal(&write(&folder.path().join("a.dcm"), bytes), None);
        assert!(message.contains(cause) && message.contains("is unsupported"), "{message}");
    }
}

#[test]
fn the_high_bit_is_followed_only_where_the_pixels_agree_with_it() {
    for shift in [0, 4] {
        let folder = tempdir().unwrap();
        let shifted = chest().map(|mut slice| {
            slice.frames[0].iter_mut().for_each(|stored| *stored <<= shift);
            slice.with_short(HIGH_BIT, 15)
        });
        export(folder.path(), shifted);
        assert_shows_field(&Scan::open(folder.path(), None).unwrap(), 0.0);
    }
}

#[test]
fn cases_are_found_however_they_are_nested() {
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let of = |patient: &'static str, study: u32| {
        chest().map(move |slice| slice.with(PATIENT_ID, patient).with(STUDY_INSTANCE_UID, study))
    };
    export(&path("site/A/2021/se1"), of("A", 1));
    export(&path("site/A/2021/se2"), of("A", 1).map(|slice| slice.series(3, "Lung")));
    export(&path("site/B/before/se1"), of("B", 2));
    export(&path("site/B/after/se1"), of("B", 3));
    export(&path("site/MR"), of("C", 4).map(|slice| slice.with(MODALITY, "MR")));
    Dicom::enhanced(of("D", 5).collect()).save(&path("frames/d.dcm"));
    Dicom::enhanced(of("E", 6).collect()).save(&path("frames/e.dcm"));
    export(&path("mixed/F"), of("F", 7));
    write(&path("mixed/G.NII"), nifti(folder.path(), &cube(1.0)));
    write(&path("mixed/._G.NII"), "a companion");
    write(&path("mixed/G-mask.nii"), nifti(folder.path(), &[1; SIDE.pow(3)]));
    let layered = NRRD.replace("24 24 24", "2 24 24 12").replace("(1,0,0)", "none (1,0,0)");
    write(&path("mixed/G.seg.nrrd"), nrrd(&layered, &little_endian(&[1; SIDE.pow(3)])));
    write(&path("mixed/unlabelled.nii"), nifti(folder.path(), &cube(1.0)));

    let cases = [
        "frames/d.dcm",
        "frames/e.dcm",
        "mixed/F",
        "mixed/G.NII",
        "mixed/unlabelled.nii",
        "site/A",
        "site/B/after",
        "site/B/before",
    ];
    assert_eq!(find_scans(folder.path()), cases.map(path));
    assert_eq!(find_scans(&path("site/A")), [path("site/A")]);
    assert!(is_scan_file(&path("a.b.Nii.GZ")) && !is_scan_file(&path("a.gz")) && !is_scan_file(&path("radcm")));
}
