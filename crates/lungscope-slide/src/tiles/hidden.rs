//! Whether tissue lies where nothing can be seen: under opaque ink, and in black, transparent or empty parts of a file.
//!
//! Only the surroundings can tell. Tissue that runs up to such an area does not end there, so it is taken to go on
//! for some way, and to fill the cells that have tissue in two directions. An area with glass all round is glass.

use super::TileCounts;
use super::coverage::{Loss, UnreadCause};
use crate::{DropReason, spread};

/// Left, right, up and down, as steps in columns and rows.
const DIRECTIONS: [[isize; 2]; 4] = [[-1, 0], [1, 0], [0, -1], [0, 1]];

/// How far tissue is taken to go on into a hidden area. A narrow core that is cut off must still count as a loss.
const REACH_MICRONS: f64 = 500.0;

#[derive(Clone, Copy, PartialEq)]
enum Sight {
    Glass,
    Tissue,
    Hidden(UnreadCause),
}

/// What lies at the end of the hidden cells in one direction.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Glass,
    /// With the number of hidden cells between.
    Tissue(u32),
    SlideEdge,
}

/// Adds the hidden tissue to `losses`, which holds what each cell's own pixels showed.
pub(super) fn infer(census: &TileCounts, losses: &mut [Option<Loss>]) {
    let mut sights: Vec<Sight> = (0..losses.len()).map(|cell| sight(census, cell, losses[cell])).collect();
    if !sights.iter().any(|sight| matches!(sight, Sight::Hidden(_))) {
        return;
    }
    discount_stroke_edges(census, &mut sights, losses);
    let ends = DIRECTIONS.map(|direction| ends(&sights, census.grid.size(), direction));
    let reach = (REACH_MICRONS / (f64::from(census.grid.side()) * census.grid.slide_mpp.0)).ceil() as u32;
    for (cell, sight) in sights.into_iter().enumerate() {
        let Sight::Hidden(cause) = sight else { continue };
        let around = [0, 1, 2, 3].map(|direction| ends[direction][cell]);
        let was_read = census.verdicts[cell] == Some(Ok(())) && cause == UnreadCause::Pen;
        if losses[cell].is_none() && !was_read && is_tissue(around, reach, cause, census.grid.is_picture) {
            let tissue = if cause == UnreadCause::Pen { census.survey[cell].marked } else { 1.0 };
            losses[cell] = Some(Loss { cause, unread: 1.0, tissue });
        }
    }
}

fn sight(census: &TileCounts, cell: usize, loss: Option<Loss>) -> Sight {
    let seen = &census.survey[cell];
    let verdict = census.verdicts[cell];
    match verdict {
        Some(Err(DropReason::Pen)) => Sight::Hidden(UnreadCause::Pen),
        Some(Err(DropReason::Black)) => Sight::Hidden(UnreadCause::Black),
        Some(Err(DropReason::Transparent)) => Sight::Hidden(UnreadCause::Missing),
        _ if seen.empty >= 0.5 && loss.is_none() => Sight::Hidden(UnreadCause::Missing),
        // A smear's scattered cells say nothing of the next tile.
        _ if seen.may_be_solid() && (verdict == Some(Ok(())) || loss.is_some()) => Sight::Tissue,
        _ => Sight::Glass,
    }
}

/// A pen stroke lies on the coverslip, so its edges are soft and pale, and pass for blurred or even for sharp tissue.
/// A cell beside ink is believed only if it also touches tissue that is clear of the ink.
fn discount_stroke_edges(census: &TileCounts, sights: &mut [Sight], losses: &mut [Option<Loss>]) {
    let around = |cell: usize| spread::around(cell, census.grid.size());
    let is_beside_ink = |cell: usize| around(cell).any(|near| census.verdicts[near] == Some(Err(DropReason::Pen)));
    let is_clear_tissue = |cell: usize| sights[cell] == Sight::Tissue && !is_beside_ink(cell);
    let could_be_edge = |cell: usize| match census.verdicts[cell] {
        // With more ink than this it would have been dropped as pen.
        Some(Ok(())) => census.survey[cell].tissue < 0.5,
        verdict => verdict == Some(Err(DropReason::Blur)),
    };
    let is_doubtful =
        |&cell: &usize| sights[cell] == Sight::Tissue && could_be_edge(cell) && !around(cell).any(is_clear_tissue);
    for cell in (0..sights.len()).filter(is_doubtful).collect::<Vec<_>>() {
        sights[cell] = Sight::Hidden(UnreadCause::Pen);
        losses[cell] = losses[cell].filter(|loss| loss.cause != UnreadCause::Blur);
    }
}

/// For each cell, what is met first by going through hidden cells in one direction.
fn ends(sights: &[Sight], [columns, rows]: [usize; 2], [across, down]: [isize; 2]) -> Vec<End> {
    let mut ends = vec![End::SlideEdge; sights.len()];
    // Each cell takes its answer from its neighbour, which must come first.
    for step in 0..sights.len() {
        let cell = if across + down < 0 { step } else { sights.len() - 1 - step };
        let column = (cell % columns).checked_add_signed(across).filter(|&column| column < columns);
        let row = (cell / columns).checked_add_signed(down).filter(|&row| row < rows);
        let Some(next) = column.zip(row).map(|(column, row)| row * columns + column) else { continue };
        ends[cell] = match (sights[next], ends[next]) {
            (Sight::Glass, _) => End::Glass,
            (Sight::Tissue, _) => End::Tissue(0),
            (Sight::Hidden(_), End::Tissue(between)) => End::Tissue(between + 1),
            (Sight::Hidden(_), end) => end,
        };
    }
    ends
}

/// `reach` is in cells.
fn is_tissue(ends: [End; 4], reach: u32, cause: UnreadCause, is_picture: bool) -> bool {
    let [left, right, up, down] = ends.map(|end| matches!(end, End::Tissue(_)));
    if is_picture && cause != UnreadCause::Pen {
        // The black round a microscope's field is the picture's own edge.
        return (left && right) || (up && down);
    }
    let directions = [left, right, up, down].into_iter().filter(|&meets_tissue| meets_tissue).count();
    // Ink from the tissue to the slide's edge leaves no sign that the tissue ends.
    let is_inked_to_edge = cause == UnreadCause::Pen && directions > 0 && !ends.contains(&End::Glass);
    let is_within_reach = ends.iter().any(|end| matches!(end, End::Tissue(between) if *between < reach));
    is_within_reach || directions >= 2 || is_inked_to_edge
}
