//! What is kept, and why the rest is not.

use lungscope_slide::DropReason::{self, *};
use lungscope_slide::TissueMode::{self, *};
use lungscope_slide::{SquareMillimetres, Tiling};

use crate::support::*;

type Paint = fn(u32, u32) -> Rgb;
type Outcome = Result<(), DropReason>;

const GREEN_INK: Rgb = [40, 160, 90];
const BLUE_INK: Rgb = [40, 70, 200];
const BLACK_INK: Rgb = [50, 50, 55];
const RED_INK: Rgb = [225, 45, 60];

fn ink(x: u32, y: u32, colour: Rgb) -> Rgb {
    mix(colour, GLASS, 0.04 * noise(x / 5, y / 5, 3))
}

fn smear(x: u32, y: u32, pitch: u32, radius: f32) -> Rgb {
    if in_cell(x, y, pitch, radius) { [60, 70, 170] } else { GLASS }
}

/// The outcome on a painted tile beside two of tissue and three of glass, in a JPEG slide under a lamp of some colour.
fn outcome(tiling: &Tiling, lamp: Rgb, paint: impl Fn(u32, u32) -> Rgb) -> Outcome {
    let scene = |x, y| match (x / TILE, y / TILE) {
        (0, 0) => paint(x, y),
        (_, 0) => section(x, y),
        _ => GLASS,
    };
    let counts = Directory::jpeg(768, 512, |x, y| through(lamp, scene(x, y))).save().read(tiling).unwrap().counts;
    let outcomes: Vec<_> = counts.cells().map(|cell| cell.2).collect();
    let glass = if tiling.tissue.mode == All { Ok(()) } else { Err(Glass) };
    assert_eq!(outcomes[1..], [Ok(()), Ok(()), glass, glass, glass]);
    outcomes[0]
}

#[test]
fn each_kind_of_tile_is_kept_or_dropped_for_the_right_reason() {
    let cases: &[(&str, TissueMode, Paint, Outcome)] = &[
        ("pale", Section, |x, y| mix(GLASS, section(x, y), 0.15), Ok(())),
        ("dense tumour", Section, |x, y| cells(x, y, [25, 10, 70], [60, 45, 135]), Ok(())),
        ("blood", Section, |x, y| cells(x, y, [170, 20, 40], [215, 60, 70]), Ok(())),
        ("alveolar walls", Section, |x, y| if x % 64 < 8 || y % 64 < 8 { section(x, y) } else { GLASS }, Ok(())),
        ("a sliver", Section, |x, y| if x > 240 { section(x, y) } else { GLASS }, Err(Glass)),
        ("a shadow", Section, |_, _| GLASS.map(|value| value - 15), Err(Glass)),
        ("a few cells", Section, |x, y| smear(x, y, 128, 8.0), Err(Glass)),
        ("a few cells", Smear, |x, y| smear(x, y, 128, 8.0), Ok(())),
        ("cells at the edge", Smear, |x, y| if x > 240 && y % 64 < 16 { smear(x, y, 16, 7.0) } else { GLASS }, Ok(())),
        ("large blue cells", Smear, |x, y| smear(x, y, 64, 20.0), Ok(())),
        ("a blue cluster", Smear, |x, y| cells(x, y, [50, 40, 150], [90, 130, 200]), Ok(())),
        ("dust", Smear, |x, y| if in_cell(x, y, 256, 12.0) { [90; 3] } else { GLASS }, Err(Glass)),
        ("green pen", Section, |x, y| ink(x, y, GREEN_INK), Err(Pen)),
        ("blue pen", Section, |x, y| ink(x, y, BLUE_INK), Err(Pen)),
        ("blue pen", Smear, |x, y| ink(x, y, BLUE_INK), Err(Pen)),
        ("black pen", Section, |x, y| ink(x, y, BLACK_INK), Err(Pen)),
        ("red pen", Section, |x, y| ink(x, y, RED_INK), Err(Pen)),
        ("a stroke's edge", Section, |x, y| if x + y / 8 < 70 { ink(x, y, BLUE_INK) } else { GLASS }, Err(Pen)),
        ("a stroke's very edge", Smear, |x, y| if x < 10 { ink(x, y, BLUE_INK) } else { GLASS }, Err(Pen)),
        ("green over tissue", Section, |x, y| through(GREEN_INK, section(x, y)), Err(Pen)),
        ("blue over tissue", Section, |x, y| through(BLUE_INK, section(x, y)), Err(Pen)),
        ("black over tissue", Section, |x, y| through(BLACK_INK, section(x, y)), Err(Pen)),
        ("tissue beside pen", Section, |x, y| if x < 60 { BLUE_INK } else { section(x, y) }, Ok(())),
        ("a flat tint", Section, |_, _| [230, 170, 210], Err(Blur)),
        ("black", Section, |_, _| [0; 3], Err(Black)),
        ("the edge of black", Smear, |x, _| if x < 100 { [0; 3] } else { GLASS }, Err(Black)),
        ("black", All, |_, _| [0; 3], Ok(())),
    ];
    let found = cases
        .iter()
        .map(|&(name, mode, paint, expected)| (name, mode, outcome(&tiling(mode), [255; 3], paint), expected));
    let wrong: Vec<_> = found.filter(|case| case.2 != case.3).collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn tissue_is_detected_against_the_slides_own_glass() {
    for lamp in [[215, 215, 215], [235, 228, 205], [225, 235, 250], [255, 246, 252]] {
        assert_eq!(outcome(&tiling(Section), lamp, |x, y| mix(GLASS, section(x, y), 0.2)), Ok(()), "{lamp:?}");
    }
}

#[test]
fn a_slide_may_have_no_glass_or_no_tissue() {
    let cases: [(Paint, usize); 4] = [
        (section, 4),
        (|x, y| mix(GLASS, section(x, y), 0.15), 4),
        (|x, y| cells(x, y, [30, 60, 150], [90, 150, 200]), 4),
        (|x, y| GLASS.map(|value| value - (6.0 * noise(x, y, 0)) as u8), 0),
    ];
    for (paint, kept) in cases {
        assert_eq!(Directory::jpeg(512, 512, paint).save().read(&tiling(Section)).unwrap().counts.kept(), kept);
    }
}

#[test]
fn heavy_blur_is_dropped_and_slight_blur_is_not() {
    for (sigma, expected) in [(1.5, Ok(())), (5.0, Err(Blur)), (10.0, Err(Blur))] {
        let glands = picture(TILE, TILE, |x, y| if in_cell(x, y, 85, 25.0) { GLASS } else { section(x, y) });
        let blurred = image::imageops::blur(&glands, sigma);
        for output_size in [256, 224] {
            let tiling = Tiling { output_size, ..tiling(Section) };
            assert_eq!(outcome(&tiling, [255; 3], |x, y| blurred.get_pixel(x, y).0), expected, "{sigma}");
        }
    }
}

#[test]
fn a_coarse_slide_is_not_taken_for_blurred() {
    let file = Directory::jpeg(128, 128, section).describe("Aperio|MPP = 2").save();
    assert_eq!(file.read(&tiling(Section)).unwrap().counts.kept(), 4);
}

#[test]
fn the_pen_and_blur_rules_can_be_turned_off() {
    let mut tiling = tiling(Section);
    tiling.tissue.drop_pen = false;
    assert_eq!(outcome(&tiling, [255; 3], |_, _| BLUE_INK), Err(Blur));
    tiling.tissue.drop_blur = false;
    assert_eq!(outcome(&tiling, [255; 3], |_, _| BLUE_INK), Ok(()));
}

#[test]
fn max_background_counts_bright_pixels() {
    // 64, 128 and 129 bright columns of 256, beside columns one level too dark to count.
    let file =
        Directory::raw(768, 256, 256, |x, _| [if x % 256 < [64, 128, 129][x as usize / 256] { 220 } else { 219 }; 3]);
    let mut tiling = tiling(All);
    tiling.tissue.max_background = Some(0.5);
    let counts = file.save().read(&tiling).unwrap().counts;
    assert_eq!(counts.cells().map(|cell| cell.2).collect::<Vec<_>>(), [Ok(()), Ok(()), Err(Glass)]);
    let one_tile = Saved::by("a.png", |path| picture(99, 99, |_, _| GLASS).save(path).unwrap());
    assert_eq!(one_tile.read(&tiling).unwrap().counts.kept(), 1);
}

#[test]
fn fragments_are_measured_in_square_millimetres() {
    // A speck of 0.003 mm², and a biopsy crumb of 0.016 mm² that lies across four tiles.
    let within = |x: u32, y: u32, corner: u32, side: u32| x.min(y) >= corner && x.max(y) < corner + side;
    let paint = |x, y| if within(x, y, 64, 112) || within(x, y, 896, 256) { section(x, y) } else { GLASS };
    let file = Directory::jpeg(1280, 1280, paint).save();
    let mut tiling = tiling(Section);
    for (least, kept, specks) in [(None, 4, Some(1)), (Some(0.0), 5, None), (Some(0.03), 0, Some(5))] {
        tiling.tissue.min_fragment_mm2 = least.map(SquareMillimetres);
        let counts = file.read(&tiling).unwrap().counts;
        assert_eq!((counts.kept(), counts.dropped().get(&SmallFragment).copied()), (kept, specks));
    }
}
