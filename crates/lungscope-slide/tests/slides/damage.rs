//! Each case damages a good slide in one way and states what must follow.

use std::io::Write;

use lungscope_slide::{DropReason, MicronsPerPixel, Slide, TissueMode};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use tiff::tags::Tag;

use crate::support::*;

/// Ten tiles of tissue.
fn good() -> Directory {
    Directory::jpeg(5 * TILE, 2 * TILE, section)
}

#[track_caller]
fn assert_refused(file: &Saved, expected: &str) {
    let error = file.read(&tiling(TissueMode::Section)).err().unwrap_or_else(|| panic!("expected: {expected}"));
    let message = error.to_string();
    assert!(message.starts_with(file.0.to_str().unwrap()) && message.contains(expected), "{message} lacks {expected}");
    assert!(!message.contains("Secret"));
}

#[test]
fn bad_descriptions_are_refused() {
    let good = good();
    for (description, expected) in [
        ("Aperio|AppMag = 20", "does not state its scale; give the true scale with --slide-mpp"),
        ("Aperio|MPP = NaN", "does not state its scale"),
        ("Aperio|MPP = ", "does not state its scale"),
        ("Aperio|MPP = 0", "0 µm/px is implausible"),
        ("Aperio|MPP = -0.5", "implausible"),
        ("Aperio|MPP = 0.0499", "0.0499 µm/px is implausible"),
        ("Aperio|MPP = 250", "implausible"),
        ("Aperio|AppMag = 20|MPP = 4.99", "contradicts the magnification of 20×"),
        ("Aperio|AppMag = 4|MPP = 0.25", "contradicts the magnification of 4×"),
        ("made by anything else", "does not state its scale"),
        ("Motic|AppMag = 20|MPP = 4.99", "contradicts the magnification of 20×"),
        ("<scn xmlns='http://www.leica-microsystems.com/scn/2010/10/01'>", "Leica SCN"),
        ("<PerkinElmer-QPI-ImageDescription>", "QPTIFF"),
    ] {
        assert_refused(&good.clone().describe(description).save(), expected);
    }
}

#[test]
fn bad_tags_are_refused() {
    let good = good();
    let number = |number| Value::Numbers(vec![number]);
    let text = |text: &str| Value::Text(text.into());
    for (tag, value, expected) in [
        (Tag::ImageWidth, number(0), "damaged"),
        (Tag::ImageWidth, number(9 * TILE), "damaged"),
        (Tag::ImageLength, number(u32::MAX), "the limit is 1000000 a side"),
        (Tag::ImageLength, text("tall"), "damaged"),
        (Tag::TileWidth, number(0), "damaged"),
        (Tag::TileByteCounts, number(100), "damaged"),
        (Tag::TileByteCounts, Value::Numbers(vec![u32::MAX; 10]), "10 of 10 tissue tiles are unreadable"),
        (Tag::TileOffsets, Value::Numbers(vec![u32::MAX; 10]), "10 of 10 tissue tiles are unreadable"),
        (Tag::TileOffsets, Value::Numbers(vec![0; 10]), "10 of 10 tissue tiles are unreadable"),
        (Tag::Compression, number(33005), "10 of 10 tissue tiles are unreadable"),
        (Tag::Compression, number(50001), "10 of 10 tissue tiles are unreadable"),
        (Tag::Compression, number(50002), "compression 50002"),
        (Tag::PhotometricInterpretation, number(8), "colour model 8"),
        (Tag::BitsPerSample, Value::Numbers(vec![16; 3]), "8-bit"),
        (Tag::SubIfd, number(u32::MAX), "damaged"),
        (Tag::Unknown(65420), number(1), "Hamamatsu"),
        (Tag::Software, text("Philips DP v1.0"), "Philips"),
        (Tag::Unknown(700), text("<iScan Magnification='40'/>"), "Ventana"),
    ] {
        assert_refused(&good.clone().set(tag, value).save(), expected);
    }
}

#[test]
fn sizes_past_the_limits_are_refused() {
    let unscanned = |width: u32, height: u32, tile: u32| {
        let mut slide = Directory::raw(16, 16, 16, section);
        slide.tiles = vec![Vec::new(); (width.div_ceil(tile) * height.div_ceil(tile)) as usize];
        slide.number(Tag::ImageWidth, width).number(Tag::ImageLength, height);
        slide.number(Tag::TileWidth, tile).number(Tag::TileLength, tile).save()
    };
    assert_refused(&unscanned(1_000_001, 256, 256), "the limit is 1000000 a side");
    assert_refused(&unscanned(60_000, 60_000, 60_000), "the limit is 4096 a side");
    assert_refused(&unscanned(900_000, 900_000, 4096), "the limit is 4000000");
    let largest = unscanned(250_000, 250_000, 240).open();
    let corner = largest.read_tile(&tiling(TissueMode::All), 249_744, 249_744).unwrap();
    assert!(corner.iter().all(|&value| value == 255));
}

#[test]
fn other_files_are_refused() {
    let slide = tiff(&[good()]);
    let photograph = jpeg(&picture(300, 300, section));
    let png = std::fs::read(&Saved::by("a.png", |path| picture(300, 300, section).save(path).unwrap()).0).unwrap();
    let mut huge = photograph.clone();
    let frame = huge.windows(2).position(|marker| marker == [0xFF, 0xC0]).unwrap();
    huge[frame + 5..frame + 9].fill(0xF0);
    for (name, bytes, expected) in [
        ("a.svs", &b""[..], "not a slide"),
        ("a.svs", b"path,label\n", "not a slide"),
        ("a.svs", &slide[..6], "damaged or incomplete"),
        ("a.svs", &slide[..slide.len() / 2], "damaged or incomplete"),
        ("a.czi", b"ZISRAWFILE", "Zeiss CZI"),
        ("a.MRXS", &photograph, "MIRAX"),
        ("a.vsi", &slide, "Olympus VSI"),
        ("a.jpg", &photograph[..photograph.len() / 2], "damaged or incomplete"),
        ("a.jpg", &[&photograph[..photograph.len() / 2], &[0xFF, 0xD9]].concat(), "damaged or incomplete"),
        ("a.jpg", &huge, "50 megapixels"),
        ("a.png", &png[..png.len() / 2], "damaged or incomplete"),
    ] {
        assert_refused(&Saved::bytes(name, bytes), expected);
    }
    assert_refused(&Saved::by("missing.svs", |_| {}), "check the path");
    assert_refused(&Saved::by("folder.svs", |path| std::fs::create_dir(path).unwrap()), "not a slide");
}

#[test]
fn a_slide_without_a_scale_opens_and_takes_an_override() {
    for description in ["Aperio", "Aperio|MPP = 0.005", "Aperio|AppMag = 20|MPP = 5"] {
        let file = good().describe(description).save();
        let tiling = tiling(TissueMode::Section);
        let scale = |given: Option<f64>| Slide::open(&file.0, given.map(MicronsPerPixel)).unwrap().scale_for(&tiling);
        assert!(scale(None).is_err() && scale(Some(50.0)).is_err() && scale(Some(f64::NAN)).is_err());
        assert_eq!(scale(Some(0.25)).unwrap(), MicronsPerPixel(0.25));
    }
}

#[test]
fn a_broken_tile_is_counted_and_over_a_fifth_fails_the_slide() {
    let damages: [fn(&mut Vec<u8>); 6] = [
        |tile| tile.truncate(tile.len() / 2),
        |tile| tile.truncate(1),
        |tile| tile.fill(0),
        |tile| tile[2000..].fill(0),
        |tile| drop(tile.drain(2000..tile.len() - 2)),
        |tile| *tile = jpeg(&picture(128, 128, section)),
    ];
    let good = good();
    for damage in damages {
        let mut slide = good.clone();
        slide.tiles[3..5].iter_mut().for_each(damage);
        let file = slide.save();
        let read = file.read(&tiling(TissueMode::Section)).unwrap();
        assert_eq!((read.tiles.len(), read.counts.dropped()), (8, [(DropReason::Unreadable, 2)].into()));
        assert!(file.open().read_tile(&tiling(TissueMode::Section), 3 * TILE, 0).is_err());
        damage(&mut slide.tiles[5]);
        assert_refused(&slide.save(), "3 of 10 tissue tiles are unreadable");
    }
}

#[test]
fn a_broken_pyramid_level_loses_no_tissue() {
    let mut reduced = Directory::jpeg(256, 128, section);
    reduced.tiles[0].truncate(700);
    let base = Directory::jpeg(1024, 512, |x, y| if x < 512 { section(x, y) } else { GLASS });
    let counts = save(&[base, reduced]).read(&tiling(TissueMode::Section)).unwrap().counts;
    assert_eq!((counts.kept(), counts.dropped()), (4, [(DropReason::Glass, 4)].into()));
}

#[test]
fn empty_tiles_are_unscanned_glass() {
    let mut slide = good();
    slide.tiles[..6].fill(Vec::new());
    let counts = slide.save().read(&tiling(TissueMode::Section)).unwrap().counts;
    assert_eq!((counts.kept(), counts.dropped()), (4, [(DropReason::Glass, 6)].into()));
}

#[test]
fn a_directory_that_points_to_itself_does_not_hang() {
    let mut bytes = tiff(&[good()]);
    let end = bytes.len() - 4;
    bytes.copy_within(4..8, end);
    if let Ok(slide) = Slide::open(&Saved::bytes("a.svs", &bytes).0, None) {
        assert_eq!(slide.info().levels.len(), 1);
    }
}

#[test]
fn the_description_that_tifffile_adds_does_not_hide_the_scale() {
    let texts = Value::Texts(["Aperio|MPP = 0.25".into(), r#"{"shape": [512, 1280, 3]}"#.into()]);
    let slide = good().set(Tag::ImageDescription, texts).save().open();
    assert_eq!(slide.info().stated_mpp, Some(MicronsPerPixel(0.25)));
}

#[test]
fn counts_past_the_limits_are_refused() {
    let small = Directory::raw(16, 16, 16, section);
    assert_refused(&save(&vec![small.clone(); 1025]), "over 1024 images");
    let mut many = small.clone();
    many.number(Tag::ImageWidth, 30_000).number(Tag::ImageLength, 30_000);
    assert_refused(&many.save(), "the limit of 2500000 in a level");
    let mut tagged = small;
    for tag in 40_000..41_024 {
        tagged.number(Tag::Unknown(tag), 0);
    }
    assert_refused(&tagged.save(), "1 to 1024");
}

#[test]
fn a_corrupt_directory_never_panics() {
    let levels = [Directory::raw(32, 16, 16, section), Directory::raw(16, 8, 16, section)];
    let bytes = tiff(&levels);
    mutate(&bytes, 2 * 768..tiff(&levels[..1]).len());
    mutate(&bytes, tiff(&levels[..1]).len() + 768..bytes.len());
}

#[test]
fn corrupt_bytes_never_panic() {
    let mut deflated = Directory::raw(64, 48, 32, section);
    for tile in &mut deflated.number(Tag::Compression, 8).tiles {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(tile).unwrap();
        *tile = encoder.finish().unwrap();
    }
    let mut lzw = Directory::raw(64, 48, 32, section);
    for tile in &mut lzw.number(Tag::Compression, 5).number(Tag::Predictor, 2).tiles {
        *tile = weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8).encode(tile).unwrap();
    }
    let plain = |name| std::fs::read(&Saved::by(name, |path| picture(70, 40, section).save(path).unwrap()).0).unwrap();
    let pyramid = [Directory::jpeg(200, 100, |_, _| [200, 90, 160]), Directory::raw(50, 25, 16, section)];
    let files = [
        tiff(&pyramid),
        tiff(&[deflated]),
        tiff(&[lzw]),
        plain("a.png"),
        plain("a.tif"),
        jpeg(&picture(70, 40, section)),
    ];
    let mut rng = Pcg64::seed_from_u64(7);
    let file = Saved::bytes("a", b"");
    let small = lungscope_slide::Tiling { size: 32, output_size: 24, ..tiling(TissueMode::Section) };
    for good in files {
        let mut refused = 0;
        for _ in 0..400 {
            let mut bytes = good.clone();
            for _ in 0..rng.random_range(1..4) {
                // Headers are at one end or the other.
                let depth = rng.random_range(0..300);
                let at = [depth, good.len() - 1 - depth, rng.random_range(0..good.len())][rng.random_range(0..3)];
                bytes[at] = [0, 255, rng.random()][rng.random_range(0..3)];
            }
            overwrite(&file.0, &bytes);
            refused += usize::from(file.read(&small).and_then(|_| file.open().overview(20)).is_err());
        }
        assert!(refused > 0);
    }
}
