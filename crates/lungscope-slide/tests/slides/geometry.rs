//! Scale, levels and the place of every pixel.

use lungscope_slide::{MicronsPerPixel, TilePlan, Tiling, TissueMode, write_svs};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use tiff::tags::Tag;

use crate::support::*;

#[test]
fn tiles_hold_the_stored_pixels_whatever_the_two_grids() {
    let mut rng = Pcg64::seed_from_u64(1);
    for _ in 0..40 {
        let [width, height, size] = [20..700, 20..300, 8..90].map(|range| rng.random_range(range));
        let file = Directory::raw(width, height, 16 * rng.random_range(1..6), section).save();
        let read = file.read(&Tiling { size, output_size: size, ..tiling(TissueMode::All) }).unwrap();
        assert_eq!(read.tiles.len() as u32, (width / size).max(1) * (height / size).max(1));
        for ((left, top), tile) in read.tiles {
            let pixel = |x, y| if x < width && y < height { section(x, y) } else { [255; 3] };
            assert!(tile == *picture(size, size, |x, y| pixel(left + x, top + y)).as_raw(), "{left}, {top}");
        }
    }
}

#[test]
fn tiles_are_cut_by_true_scale() {
    let slide = Directory::raw(600, 600, 256, section);
    for (stated, side, achieved) in [
        ("0.5", 256, 0.5),
        ("0,4990", 256, 0.499),
        ("0.509", 256, 0.509),
        ("0.46", 278, 0.4995),
        ("0.2527", 512, 0.5054),
        ("0.2275", 563, 0.5003),
        ("1", 128, 0.5),
    ] {
        let slide = slide.clone().describe(&format!("Aperio|MPP = {stated}")).save().open();
        let plan = TilePlan::new(&slide, &tiling(TissueMode::Section)).unwrap();
        assert_eq!(plan.side_level0(), side, "{stated}");
        assert!((plan.achieved_mpp().0 - achieved).abs() < 1e-4 && !plan.scale_assumed(), "{stated}");
    }
}

#[test]
fn exact_halving_is_bilinear_resampling() {
    let file = Directory::raw(74, 74, 32, section).describe("Aperio|MPP = 0.25").save();
    let ours = file.open().read_tile(&Tiling { size: 37, output_size: 37, ..tiling(TissueMode::All) }, 0, 0).unwrap();
    let expected = image::imageops::resize(&picture(74, 74, section), 37, 37, image::imageops::Triangle);
    assert!(ours.iter().zip(expected.iter()).all(|(a, b)| a.abs_diff(*b) <= 1));
}

#[test]
fn resolution_tags_give_the_scale_unless_they_are_for_print() {
    let inch = 2;
    let centimetre = 3;
    for (unit, across, down, expected) in [
        (centimetre, 20_000, 20_000, Some(0.5)),
        (inch, 101_600, 101_600, Some(0.25)),
        (centimetre, 20_000, 40_000, None),
        (inch, 72, 72, None),
        (inch, 300, 300, None),
        (1, 20_000, 20_000, None),
        (centimetre, 0, 0, None),
    ] {
        let mut slide = Directory::raw(16, 16, 16, section);
        slide.describe("").number(Tag::ResolutionUnit, unit);
        slide.set(Tag::XResolution, Value::Ratio(across, 1)).set(Tag::YResolution, Value::Ratio(down, 1));
        let scale = slide.save().open().scale_for(&tiling(TissueMode::Section));
        assert_eq!(scale.ok(), expected.map(MicronsPerPixel), "{across} × {down} per unit {unit}");
    }
}

#[test]
fn a_level_a_hair_off_the_wanted_scale_is_the_one_read() {
    for (base, mpp) in [(1027, 2.0), (1021, 2.0), (1024, 1.98), (1024, 2.02)] {
        let levels = [Directory::raw(base, base, 256, |_, _| [0; 3]), Directory::raw(256, 256, 256, section)];
        let tiling = Tiling { mpp: MicronsPerPixel(mpp), size: 64, output_size: 64, ..tiling(TissueMode::All) };
        let read = save(&levels).read(&tiling).unwrap();
        assert!(read.tiles[&(512, 256)] == *picture(64, 64, |x, y| section(128 + x, 64 + y)).as_raw(), "{base} {mpp}");
    }
}

#[test]
fn labels_macro_images_and_descriptions_are_never_shown() {
    let other = |width, height| Directory::raw(width, height, 64, |_, _| [0; 3]);
    let slide = save(&[
        Directory::raw(512, 512, 256, |_, _| GLASS),
        other(128, 128).describe("Aperio Image Library\nlabel 128x128").clone(),
        other(64, 64).number(Tag::NewSubfileType, 9).clone(),
        other(256, 100),
    ])
    .open();
    assert_eq!(slide.info().levels.len(), 1);
    assert_eq!(slide.overview(50).unwrap(), picture(50, 50, |_, _| GLASS));
    assert!(!serde_json::to_string(slide.info()).unwrap().contains("Secret"));
}

#[test]
fn a_written_slide_reads_back_at_every_level() {
    let width = 4357;
    let height = 1025;
    let ramp = move |x: u32, y: u32| [(x * 200 / width) as u8, (y * 200 / height) as u8, 128];
    let paint = |left, top, rgb: &mut [u8]| rgb.copy_from_slice(&picture(TILE, TILE, |x, y| ramp(left + x, top + y)));
    let slide = Saved::by("a.svs", |path| write_svs(path, width, height, MicronsPerPixel(0.25), paint).unwrap()).open();
    assert_eq!(slide.info().levels.iter().map(|level| level.downsample).collect::<Vec<_>>(), [1.0, 4.0, 16.0]);
    assert_eq!(slide.info().stated_mpp, Some(MicronsPerPixel(0.25)));
    for side in [3000, 1000, 200, 40] {
        let overview = slide.overview(side).unwrap();
        assert_eq!(overview.width(), side);
        let centre = |at: u32, of: u32, full: u32| (2 * at + 1) * full / (2 * of);
        let expected =
            picture(side, overview.height(), |x, y| ramp(centre(x, side, width), centre(y, overview.height(), height)));
        let error: usize = overview.iter().zip(expected.iter()).map(|(a, b)| usize::from(a.abs_diff(*b))).sum();
        assert!(error < 2 * overview.len(), "{side}");
    }
}

#[test]
fn settings_out_of_range_are_refused() {
    let slide = Directory::raw(16, 16, 16, section).save().open();
    let changes: [fn(&mut Tiling); 6] = [
        |tiling| tiling.size = 0,
        |tiling| tiling.output_size = 100_000,
        |tiling| tiling.mpp.0 = 0.0,
        |tiling| tiling.mpp.0 = f64::NAN,
        |tiling| tiling.tissue.min_share = Some(50.0),
        |tiling| tiling.tissue = serde_json::from_str(r#"{"min_fragment_mm2": -1}"#).unwrap(),
    ];
    for change in changes {
        let mut tiling = tiling(TissueMode::Section);
        change(&mut tiling);
        assert!(slide.scale_for(&tiling).unwrap_err().to_string().contains("tile settings"));
    }
    assert!(serde_json::from_str::<lungscope_slide::TissueRule>(r#"{"min_shar": 0.5}"#).is_err());
}

#[test]
fn only_asap_counts_from_the_corner_of_the_canvas() {
    let corner = |text: &str| {
        let annotations = lungscope_slide::Annotations::read(&Saved::bytes("a", text.as_bytes()).0).unwrap();
        annotations.relative_to([30, 40]).regions()[0].parts[0].outline.points()[0]
    };
    let points = "<Coordinate X='50' Y='50'/><Coordinate X='90' Y='50'/><Coordinate X='50' Y='90'/>";
    assert_eq!(
        corner(&format!("<ASAP_Annotations><Annotation>{points}</Annotation></ASAP_Annotations>")),
        [20.0, 10.0]
    );
    let polygon = r#"{"type": "Polygon", "coordinates": [[[50, 50], [90, 50], [50, 90], [50, 50]]]}"#;
    assert_eq!(corner(&format!(r#"{{"type": "Feature", "geometry": {polygon}}}"#)), [50.0, 50.0]);
}

#[test]
fn a_scale_in_the_description_is_read() {
    for (description, per_unit, expected) in [
        ("ImageJ=1.54f\nunit=micron", 4, Some(0.25)),
        ("ImageJ=1.54f\nunit=\\u00B5m\n", 4, Some(0.25)),
        ("ImageJ=1.54f\nunit=mm", 2000, Some(0.5)),
        ("ImageJ=1.54f\nunit=pixel", 1, None),
        ("ImageJ=1.54f\nunit=inch", 300, None),
        ("Motic V1.0.0 16x16|AppMag = 20|MPP = 0.5000", 1, Some(0.5)),
    ] {
        let mut tiled = Directory::raw(16, 16, 16, section);
        tiled.describe(description).number(Tag::ResolutionUnit, 1).set(Tag::XResolution, Value::Ratio(per_unit, 1));
        for layout in [tiled.in_strips(16), tiled] {
            assert_eq!(layout.save().open().info().stated_mpp, expected.map(MicronsPerPixel), "{description}");
        }
    }
}

#[test]
fn resolution_tags_outrank_any_description_but_the_scale_of_aperio() {
    for (description, expected) in [("Aperio|MPP = 0.25", 0.25), ("Aperio|AppMag = 20", 0.5), ("Copy|MPP = 0.25", 0.5)]
    {
        let mut slide = Directory::raw(16, 16, 16, section);
        slide.describe(description).number(Tag::ResolutionUnit, 3).number(Tag::XResolution, 20_000);
        assert_eq!(slide.save().open().info().stated_mpp, Some(MicronsPerPixel(expected)), "{description}");
    }
}

#[test]
fn a_level_that_is_padded_to_whole_tiles_shows_the_right_places() {
    // Each level is half size. Without a scale of its own, one with much padding is not used.
    for ([width, height], states_scale, downsamples) in [
        ([80_u32, 80_u32], true, &[1.0, 2.0][..]),
        ([112, 48], true, &[1.0, 2.0]),
        ([80, 80], false, &[1.0]),
        ([336, 336], false, &[1.0, 2.0]),
        ([336, 400], false, &[1.0, 2.0]),
    ] {
        let paint = |x: u32, y: u32| [(x / 8 * 5) as u8, (y / 8 * 5) as u8, 128];
        let halved = |x, y| if 2 * x < width && 2 * y < height { paint(2 * x, 2 * y) } else { [0; 3] };
        let [columns, rows] = [width, height].map(|side| (side / 2).next_multiple_of(16));
        let mut levels = [Directory::raw(width, height, 16, paint), Directory::raw(columns, rows, 16, halved)];
        for (level, per_centimetre) in levels.iter_mut().zip([20_000, if states_scale { 10_000 } else { 20_000 }]) {
            level.describe("").number(Tag::ResolutionUnit, 3).set(Tag::XResolution, Value::Ratio(per_centimetre, 1));
        }
        let slide = save(&levels).open();
        assert_eq!(slide.info().levels.iter().map(|level| level.downsample).collect::<Vec<_>>(), downsamples);
        assert!(slide.overview(width.max(height) / 2).unwrap() == picture(width / 2, height / 2, halved));
    }
}
