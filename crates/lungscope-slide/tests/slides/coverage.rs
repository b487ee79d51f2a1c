//! Tissue that is lost in each way must be counted, and marks on bare glass must not be.

use lungscope_slide::UnreadCause::{self, *};
use lungscope_slide::{DropReason, SlideError, TilePlan, TissueCoverage, TissueMode};
use tiff::tags::Tag;

use crate::support::*;

const TILE_MM2: f64 = 0.128 * 0.128;
const INKS: [Rgb; 3] = [[40, 160, 90], [40, 70, 200], [50, 50, 55]];

/// A slide with one tile for each letter: `#` is tissue, `.` is glass, and `paint` gives the others.
fn drawn(rows: &[&str], paint: impl Fn(u32, u32) -> Rgb) -> Directory {
    let [width, height] = [rows[0].len(), rows.len()].map(|tiles| tiles as u32 * TILE);
    Directory::jpeg(width, height, |x, y| match rows[(y / TILE) as usize].as_bytes()[(x / TILE) as usize] {
        b'#' => section(x, y),
        b'.' => GLASS,
        _ => paint(x, y),
    })
}

/// The same with the other tiles empty.
fn with_holes(rows: &[&str]) -> Directory {
    let mut slide = drawn(rows, section);
    slide
        .tiles
        .iter_mut()
        .zip(rows.concat().bytes())
        .filter(|(_, kind)| *kind == b'x')
        .for_each(|(tile, _)| tile.clear());
    slide
}

fn coverage(levels: &[Directory]) -> TissueCoverage {
    save(levels).read(&tiling(TissueMode::Section)).unwrap().counts.coverage()
}

/// The unread area for each cause, in tiles.
fn unread(coverage: &TissueCoverage) -> Vec<(UnreadCause, f64)> {
    coverage.unread_mm2.iter().map(|(&cause, area)| (cause, (100.0 * area / TILE_MM2).round() / 100.0)).collect()
}

fn blurred(x: u32, y: u32) -> Rgb {
    mix([120, 60, 150], [225, 130, 180], 0.5 + 0.4 * (x as f32 / 20.0).sin() * (y as f32 / 20.0).sin())
}

#[test]
fn blurred_tiles_are_unread_and_only_those_that_touch_make_one_piece() {
    let found = coverage(&[drawn(&["xx##x", "#x###", "##x#."], blurred)]);
    assert_eq!(unread(&found), [(Blur, 5.0)]);
    assert!((found.largest_unread_mm2 / TILE_MM2 - 4.0).abs() < 0.01 && (found.share_read() - 9.0 / 14.0).abs() < 1e-9);
}

#[test]
fn a_blurred_shadow_is_no_tissue() {
    let file = drawn(&["##.xx", "##..."], |x, y| [blurred(x, y)[0] / 2 + 70; 3]).save();
    let counts = file.read(&tiling(TissueMode::Section)).unwrap().counts;
    assert_eq!((counts.dropped()[&DropReason::Blur], counts.coverage().share_read()), (2, 1.0));
}

#[test]
fn ink_counts_where_tissue_shows_through_it_or_runs_under_it() {
    for ink in INKS {
        let apart = ["##.xx", "##.xx", "....."];
        assert_eq!(unread(&coverage(&[drawn(&apart, |x, y| through(ink, section(x, y)))])), [(Pen, 4.0)], "{ink:?}");
        assert_eq!(unread(&coverage(&[drawn(&apart, |_, _| ink)])), []);
        assert_eq!(unread(&coverage(&[drawn(&[".#xxx#.", "......."], |_, _| ink)])), [(Pen, 3.0)]);
        assert_eq!(unread(&coverage(&[drawn(&["#xxx", "#xxx"], |_, _| ink)])), [(Pen, 6.0)]);
        assert_eq!(unread(&coverage(&[drawn(&["##xxxxxx.", "##......."], |_, _| ink)])), [(Pen, 4.0)]);
    }
}

#[test]
fn tissue_under_thin_ink_is_unread_though_its_cells_can_be_made_out() {
    for ink in [[40, 70, 200], [40, 40, 45]] {
        let found = coverage(&[drawn(&["###.x", "###.x"], |x, y| mix(section(x, y), ink, 0.75))]);
        assert_eq!(unread(&found), [(Pen, 2.0)], "{ink:?}");
    }
}

#[test]
fn a_soft_edged_stroke_on_bare_glass_is_no_tissue() {
    for ink in INKS {
        let stroke = |x: u32, y: u32| {
            let from_middle = (x as f32 - 1200.0 - y as f32 / 4.0).abs();
            mix(ink, GLASS, ((from_middle - 300.0) / 80.0).clamp(0.0, 1.0))
        };
        let found = coverage(&[drawn(&["##.xxxxxx"; 8], stroke)]);
        assert_eq!(unread(&found), [], "{ink:?}");
    }
}

#[test]
fn corrupt_tiles_are_unread() {
    let mut slide = drawn(&["#####", "#####"], section);
    slide.tiles[3..5].iter_mut().for_each(|tile| tile.truncate(900));
    assert_eq!(unread(&coverage(&[slide])), [(Unreadable, 2.0)]);
}

#[test]
fn empty_tiles_are_unread_where_tissue_runs_into_them() {
    assert_eq!(unread(&coverage(&[with_holes(&["#xxx#"])])), [(Missing, 3.0)]);
    assert_eq!(unread(&coverage(&[with_holes(&["###", "#xx", "#xx"])])), [(Missing, 4.0)]);
    assert_eq!(unread(&coverage(&[with_holes(&["xxxxxx", "x....x", "x.##.x", "x....x"])])), []);
    assert_eq!(unread(&coverage(&[drawn(&["#xx#"], |_, _| [0; 3])])), [(Black, 2.0)]);
}

#[test]
fn a_narrow_core_that_is_cut_off_goes_on_for_half_a_millimetre() {
    let found = coverage(&[with_holes(&["..........", ".##xxxxxxx", ".##xxxxxxx", ".........."])]);
    assert_eq!(unread(&found), [(Missing, 8.0)]);
    assert!(found.largest_unread_mm2 > 0.1);
}

#[test]
fn empty_tiles_smaller_than_the_grids_count_by_their_area() {
    let mut slide = Directory::raw(512, 256, 64, section);
    slide.tiles[8..16].fill(Vec::new());
    assert_eq!(unread(&coverage(&[slide])), [(Missing, 0.5)]);
}

#[test]
fn blank_tiles_are_unread_where_a_reduced_level_shows_tissue() {
    let rows = ["##.xx", "##.xx"];
    let reduced = Directory::jpeg(320, 128, |x, y| if x / 64 == 2 { GLASS } else { section(4 * x, 4 * y) });
    for base in [with_holes(&rows), drawn(&rows, |_, _| [255; 3])] {
        let counts = save(&[base, reduced.clone()]).read(&tiling(TissueMode::Section)).unwrap().counts;
        assert_eq!((counts.dropped()[&DropReason::Missing], unread(&counts.coverage())), (4, vec![(Missing, 4.0)]));
    }
}

#[test]
fn an_empty_tile_of_a_reduced_level_is_redrawn_from_a_finer_one() {
    let mut reduced = Directory::jpeg(512, 256, |x, y| section(2 * x, 2 * y));
    reduced.tiles[1].clear();
    let file = save(&[drawn(&["####", "####"], section), reduced]);
    for (mpp, tiles) in [(0.5, 8), (1.0, 2)] {
        let mut tiling = tiling(TissueMode::Section);
        tiling.mpp.0 = mpp;
        let counts = file.read(&tiling).unwrap().counts;
        assert_eq!((counts.kept(), counts.coverage().share_read()), (tiles, 1.0));
    }
}

#[test]
fn the_black_round_a_microscopes_field_is_no_tissue() {
    let field =
        |x: u32, y: u32| if (x as f32 - 768.0).hypot(y as f32 - 768.0) < 700.0 { section(x, y) } else { [0; 3] };
    let file = Saved::by("a.png", |path| picture(1536, 1536, field).save(path).unwrap());
    let counts = file.read(&tiling(TissueMode::Section)).unwrap().counts;
    assert!(counts.dropped()[&DropReason::Black] >= 4 && counts.coverage().share_read() == 1.0);
}

#[test]
fn tissue_past_the_last_whole_tile_is_unread_unless_edge_tiles_are_asked_for() {
    // The strip at the right is tissue, and that at the bottom is glass.
    let file = Directory::raw(640, 576, 64, |x, y| if y < 512 { section(x, y) } else { GLASS }).save();
    let Read { plan, counts, .. } = file.read(&tiling(TissueMode::Section)).unwrap();
    assert_eq!((counts.kept(), counts.unread(), unread(&counts.coverage())), (4, 0, vec![(Edge, 1.0)]));

    let whole: TilePlan = plan.clone().with_edge_tiles();
    assert_eq!(whole.candidates()[..4], *plan.candidates());
    assert_eq!(whole.edge_tiles().iter().map(|tile| (tile.x, tile.y)).collect::<Vec<_>>(), [(384, 0), (384, 256)]);
    let read = whole.read_tiles(&file.open(), |_, _| Ok::<_, SlideError>(())).unwrap();
    assert_eq!(read.coverage().share_read(), 1.0);
    assert_eq!(read.coverage_without(whole.edge_tiles(), Edge), counts.coverage());
}

#[test]
fn each_page_of_a_tiled_tiff_that_shows_another_place_is_read() {
    let page = |rows: &[&str]| {
        let mut page = drawn(rows, section);
        page.describe("").number(Tag::ResolutionUnit, 3).set(Tag::XResolution, Value::Ratio(20_000, 1));
        page
    };
    let read = save(&[page(&["##", "##"]), page(&["###"])]).read(&tiling(TissueMode::Section)).unwrap();
    assert_eq!((read.counts.kept(), read.counts.coverage().share_read()), (7, 1.0));
    // Only its pixels tell a page of the same size from a focal plane.
    for (second, kept) in [([".#", "##"], 4), (["#.", ".."], 1)] {
        let read = save(&[page(&["#.", ".."]), page(&second)]).read(&tiling(TissueMode::Section)).unwrap();
        assert_eq!(read.counts.kept(), kept);
    }
}

#[test]
fn a_page_of_half_the_size_that_repeats_the_scale_is_a_level_only_if_it_shows_the_same_tissue() {
    let with_scale = |mut page: Directory| {
        page.describe("").number(Tag::ResolutionUnit, 3).set(Tag::XResolution, Value::Ratio(20_000, 1));
        page
    };
    let paint = |x: u32, y: u32| if x % 256 < 160 && y < 256 { section(x, y) } else { GLASS };
    let base = with_scale(Directory::jpeg(1024, 512, paint));
    let reduced = with_scale(Directory::jpeg(512, 256, |x, y| paint(2 * x, 2 * y)));
    for (second, kept) in [(reduced, 4), (with_scale(drawn(&["##"], section)), 6)] {
        assert_eq!(save(&[base.clone(), second]).read(&tiling(TissueMode::Section)).unwrap().counts.kept(), kept);
    }
}

#[test]
fn further_pages_of_a_picture_count_as_unread() {
    let file = Saved::by("a.tif", |path| {
        let mut encoder = tiff::encoder::TiffEncoder::new(std::fs::File::create(path).unwrap()).unwrap();
        // The last is a thumbnail.
        for side in [256, 256, 64] {
            encoder.write_image::<tiff::encoder::colortype::RGB8>(side, side, &picture(side, side, section)).unwrap();
        }
    });
    assert_eq!(unread(&file.read(&tiling(TissueMode::Section)).unwrap().counts.coverage()), [(OtherScan, 1.0)]);
}
