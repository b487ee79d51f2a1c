//! Reading part of a slide when time is short.

use std::time::{Duration, Instant};

use lungscope_slide::{DropReason, DroppedTile, Slide, SlideError, TilePlan, Tiling, TissueMode};

use crate::support::*;

const SIDE: u32 = 32;

fn small_tiles(mode: TissueMode) -> Tiling {
    Tiling { size: SIDE, output_size: SIDE, ..tiling(mode) }
}

fn read(plan: &TilePlan, slide: &Slide, tiles: &[usize]) -> Vec<DroppedTile> {
    plan.read_some(slide, tiles, |_, _| Ok::<_, SlideError>(())).unwrap()
}

#[test]
fn cellular_tiles_come_first_and_every_region_is_met_early() {
    // 64 × 64 tiles: dense nuclei on the left, a few in the middle, and none in the last quarter.
    let paint = |x: u32, y: u32| {
        let radius = [12.0, 6.0, 6.0, 0.0][x as usize / 512];
        if in_cell(x, y, SIDE, radius) { [80, 40, 130] } else { [232, 160, 172] }
    };
    let slide = Directory::raw(2048, 2048, 256, paint).save().open();
    for mode in [TissueMode::Section, TissueMode::Smear] {
        let plan = TilePlan::new(&slide, &small_tiles(mode)).unwrap();
        let mut order = plan.priority_order();
        assert_eq!(order, TilePlan::new(&slide, &small_tiles(mode)).unwrap().priority_order());
        let first: Vec<_> = order[..400].iter().map(|&index| plan.candidates()[index]).collect();
        let in_quarter = |quarter| first.iter().filter(|tile| tile.x / 512 == quarter).count();
        assert!(in_quarter(0) > 2 * in_quarter(1) && in_quarter(1) > 4 * in_quarter(3) && in_quarter(3) > 0);
        // Every square of 8 × 8 tiles with nuclei, each 1.6% of the slide, is in the first tenth.
        let met = |column, row| first.iter().any(|tile| (tile.x / 256, tile.y / 256) == (column, row));
        assert!((0..6).all(|column| (0..8).all(|row| met(column, row))));
        order.sort_unstable();
        assert!(order.into_iter().eq(0..64 * 64));
    }
}

#[test]
fn reading_in_batches_gives_the_counts_of_reading_all() {
    let mut directory = Directory::jpeg(6 * TILE, 2 * TILE, |x, y| if x < 5 * TILE { section(x, y) } else { GLASS });
    directory.tiles[0].truncate(900);
    let file = directory.save();
    let tiling = tiling(TissueMode::Section);
    let slide = file.open();
    let Read { plan, counts: whole, .. } = file.read(&tiling).unwrap();
    let order = plan.priority_order();
    let dropped: Vec<_> = order.chunks(3).flat_map(|batch| read(&plan, &slide, batch)).collect();
    let counts = plan.tile_counts(&order, &dropped).unwrap();
    assert!(counts.cells().eq(whole.cells()) && counts.unread() == 0);

    let part = plan.tile_counts(&[1, 2, 3], &read(&plan, &slide, &[3, 1, 2])).unwrap();
    assert_eq!((part.kept(), part.unread(), part.dropped()), (3, 7, [(DropReason::Glass, 2)].into()));
    let error = plan.tile_counts(&[0, 1], &read(&plan, &slide, &[0, 1])).unwrap_err();
    assert!(error.to_string().contains("1 of 2 tissue tiles are unreadable"));
}

#[test]
fn tiles_that_the_mask_had_no_time_for_are_filtered_when_read() {
    let slide = Directory::jpeg(1024, 512, |x, y| if x < 512 { section(x, y) } else { GLASS }).save().open();
    let tiling = tiling(TissueMode::Section);
    let counts = |plan: &TilePlan| plan.read_tiles(&slide, |_, _| Ok::<_, SlideError>(())).unwrap();
    let full = TilePlan::new(&slide, &tiling).unwrap();

    let late = TilePlan::with_deadline(&slide, &tiling, Instant::now()).unwrap();
    assert!(!late.is_complete() && late.priority_order().len() == 8);
    assert!(counts(&late).cells().eq(counts(&full).cells()));

    let in_time = TilePlan::with_deadline(&slide, &tiling, Instant::now() + Duration::from_secs(3600)).unwrap();
    assert!(in_time.is_complete() && in_time.candidates() == full.candidates());
}

#[test]
fn a_late_overview_is_coarse_but_whole() {
    // Unscanned but for the left third, and without a pyramid.
    let pink = [200, 100, 160];
    let mut directory = Directory::jpeg(TILE, TILE, |_, _| pink);
    directory.tiles =
        (0..48 * 24).map(|at| if at % 48 < 16 { directory.tiles[0].clone() } else { Vec::new() }).collect();
    directory.number(tiff::tags::Tag::ImageWidth, 48 * TILE).number(tiff::tags::Tag::ImageLength, 24 * TILE);
    let slide = directory.save().open();
    let full = slide.overview(192).unwrap();
    let late = slide.overview_until(192, Instant::now()).unwrap();
    let agreeing = late.pixels().zip(full.pixels()).filter(|(a, b)| a[1].abs_diff(b[1]) < 10).count();
    assert!(agreeing * 10 > full.pixels().len() * 8);
    assert!((0..96).all(|y| late.get_pixel(0, y)[1] < 110 && late.get_pixel(191, y)[1] == 255));
}
