//! Blood and nucleated cells, painted in the range of colours that Diff-Quik gives.

use lungscope_slide::{DropReason, TissueMode};

use crate::support::*;

const RED_CELLS: [Rgb; 5] = [[232, 160, 172], [235, 170, 130], [160, 176, 165], [205, 80, 90], [200, 170, 165]];
/// Purple, blue, magenta, dense and pale, each with its cytoplasm.
const CELLS: [(Rgb, Rgb); 5] = [
    ([110, 50, 150], [140, 160, 215]),
    ([60, 70, 170], [150, 180, 220]),
    ([165, 65, 150], [215, 190, 215]),
    ([40, 20, 60], [110, 120, 180]),
    ([190, 165, 210], [220, 220, 238]),
];

/// One column for each kind of cell and a last without; rows of scattered blood, crowded blood, a thick film and glass.
fn smear(x: u32, y: u32, red_cell: Rgb, lamp: Rgb) -> Rgb {
    let red = match y / TILE {
        0 => in_cell(x, y, 40, 7.0),
        1 => in_cell(x, y, 17, 7.0) || in_cell(x + 8, y + 8, 19, 7.0),
        row => row == 2,
    };
    let mut colour = if red { mix(red_cell, GLASS, 0.06 * noise(x / 4, y / 4, 5)) } else { GLASS };
    // Two lymphocytes a tile.
    if let Some(&(nucleus, cytoplasm)) = CELLS.get((x / TILE) as usize) {
        let distance = ((x % 128) as f32 - 61.0).hypot((y % TILE) as f32 - 117.0);
        if distance < 10.0 {
            colour = if distance < 7.0 { mix(nucleus, cytoplasm, 0.2 * noise(x, y, 6)) } else { cytoplasm };
        }
    }
    through(lamp, colour)
}

#[test]
fn blood_alone_is_dropped_and_two_cells_save_a_tile() {
    let mut wrong = Vec::new();
    for (red_cell, lamp) in
        RED_CELLS.into_iter().flat_map(|red| [[255; 3], [238, 230, 210], [228, 232, 250]].map(|lamp| (red, lamp)))
    {
        let file = Directory::jpeg(6 * TILE, 4 * TILE, |x, y| smear(x, y, red_cell, lamp)).save();
        let counts = file.read(&tiling(TissueMode::Smear)).unwrap().counts;
        for (x, y, outcome) in counts.cells() {
            let expected = match (x / TILE, y / TILE) {
                (0..5, _) => &[Ok(())][..],
                (_, 3) => &[Err(DropReason::Glass)],
                // A thick film is as smooth as ink, and a few grey cells are as faint as dust.
                (_, 2) => &[Err(DropReason::Blood), Err(DropReason::Pen)],
                (_, 0) => &[Err(DropReason::Blood), Err(DropReason::Glass)],
                _ => &[Err(DropReason::Blood)],
            };
            if !expected.contains(&outcome) {
                wrong.push((red_cell, lamp, x, y, outcome));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn a_picture_that_is_one_tile_is_never_dropped_for_blood() {
    let blood = picture(200, 200, |x, y| if in_cell(x, y, 20, 7.0) { RED_CELLS[0] } else { GLASS });
    let file = Saved::by("a.png", |path| blood.save(path).unwrap());
    assert_eq!(file.read(&tiling(TissueMode::Smear)).unwrap().counts.kept(), 1);
}

/// The outcome on a painted tile beside glass.
fn outcome(paint: impl Fn(u32, u32) -> Rgb) -> Result<(), DropReason> {
    let file = Directory::jpeg(3 * TILE, TILE, |x, y| if x < TILE { paint(x, y) } else { GLASS }).save();
    file.read(&tiling(TissueMode::Smear)).unwrap().counts.cells().next().unwrap().2
}

#[test]
fn a_thick_cluster_is_kept_and_ink_of_its_colour_is_not() {
    assert_eq!(outcome(|x, y| if in_cell(x, y, 20, 8.0) { [13, 13, 93] } else { [20, 19, 103] }), Ok(()));
    assert_eq!(outcome(|x, y| mix([16, 16, 98], GLASS, 0.03 * noise(x, y, 1))), Err(DropReason::Pen));
}

#[test]
fn a_faint_film_is_glass() {
    assert_eq!(outcome(|x, y| mix([226, 224, 241], GLASS, 0.3 * noise(x / 9, y / 9, 1))), Err(DropReason::Glass));
}
