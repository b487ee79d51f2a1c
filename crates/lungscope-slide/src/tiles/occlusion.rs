//! Infers tissue that cannot be seen: under opaque ink, and in black, transparent or empty parts of a file.
//!
//! Only the surroundings can tell. Tissue that runs up to an occluded area is assumed to continue into it for 500 µm,
//! and to fill the cells that have tissue in two directions. An area with glass on all sides is assumed to be glass.

use super::TileCounts;
use super::coverage::{UnreadCause, UnreadPart};
use crate::{DropReason, connectivity};

/// Left, right, up and down, as steps in columns and rows.
const DIRECTIONS: [[isize; 2]; 4] = [[-1, 0], [1, 0], [0, -1], [0, 1]];

/// How far tissue is taken to go on into a hidden area. A narrow core that is cut off must still count as unread.
const REACH_MICRONS: f64 = 500.0;

#[derive(Clone, Copy, PartialEq)]
enum Appearance {
    Glass,
    Tissue,
    Hidden(UnreadCause),
}

/// What lies at the end of the hidden cells in one direction.
#[derive(Clone, Copy, PartialEq)]
enum Boundary {
    Glass,
    /// With the number of hidden cells between.
    Tissue(u32),
    SlideEdge,
}

/// Adds the hidden tissue to `unread_parts`, which so far has only the unread tissue that is visible.
pub(super) fn add_hidden_tissue(counts: &TileCounts, unread_parts: &mut [Option<UnreadPart>]) {
    let mut appearances: Vec<Appearance> =
        (0..unread_parts.len()).map(|cell| appearance(counts, cell, unread_parts[cell])).collect();
    if !appearances.iter().any(|appearance| matches!(appearance, Appearance::Hidden(_))) {
        return;
    }
    discount_stroke_edges(counts, &mut appearances, unread_parts);
    let boundaries = DIRECTIONS.map(|direction| boundaries(&appearances, counts.grid.size(), direction));
    let reach = (REACH_MICRONS / (f64::from(counts.grid.side()) * counts.grid.slide_mpp.0)).ceil() as u32;
    for (cell, appearance) in appearances.into_iter().enumerate() {
        let Appearance::Hidden(cause) = appearance else { continue };
        let around = [0, 1, 2, 3].map(|direction| boundaries[direction][cell]);
        let was_read = counts.outcomes[cell] == Some(Ok(())) && cause == UnreadCause::Pen;
        if unread_parts[cell].is_none() && !was_read && hides_tissue(around, reach, cause, counts.grid.is_picture) {
            let tissue = if cause == UnreadCause::Pen { counts.mask[cell].marked } else { 1.0 };
            unread_parts[cell] = Some(UnreadPart { cause, unread: 1.0, tissue });
        }
    }
}

fn appearance(counts: &TileCounts, cell: usize, part: Option<UnreadPart>) -> Appearance {
    let mask_cell = &counts.mask[cell];
    let outcome = counts.outcomes[cell];
    match outcome {
        Some(Err(DropReason::Pen)) => Appearance::Hidden(UnreadCause::Pen),
        Some(Err(DropReason::Black)) => Appearance::Hidden(UnreadCause::Black),
        Some(Err(DropReason::Transparent)) => Appearance::Hidden(UnreadCause::Missing),
        _ if mask_cell.empty >= 0.5 && part.is_none() => Appearance::Hidden(UnreadCause::Missing),
        // A smear's scattered cells say nothing of the next tile.
        _ if mask_cell.may_be_solid() && (outcome == Some(Ok(())) || part.is_some()) => Appearance::Tissue,
        _ => Appearance::Glass,
    }
}

/// A pen stroke lies on the coverslip, so its edges are soft and pale, and pass for blurred or even for sharp tissue.
/// A cell beside ink counts as tissue only if it also touches tissue that is clear of the ink.
fn discount_stroke_edges(counts: &TileCounts, appearances: &mut [Appearance], unread_parts: &mut [Option<UnreadPart>]) {
    let around = |cell: usize| connectivity::neighbourhood(cell, counts.grid.size());
    let is_beside_ink = |cell: usize| around(cell).any(|near| counts.outcomes[near] == Some(Err(DropReason::Pen)));
    let is_clear_tissue = |cell: usize| appearances[cell] == Appearance::Tissue && !is_beside_ink(cell);
    let could_be_edge = |cell: usize| match counts.outcomes[cell] {
        // With more ink than this it would have been dropped as pen.
        Some(Ok(())) => counts.mask[cell].tissue < 0.5,
        outcome => outcome == Some(Err(DropReason::Blur)),
    };
    let is_doubtful = |&cell: &usize| {
        appearances[cell] == Appearance::Tissue && could_be_edge(cell) && !around(cell).any(is_clear_tissue)
    };
    for cell in (0..appearances.len()).filter(is_doubtful).collect::<Vec<_>>() {
        appearances[cell] = Appearance::Hidden(UnreadCause::Pen);
        unread_parts[cell] = unread_parts[cell].filter(|part| part.cause != UnreadCause::Blur);
    }
}

/// For each cell, what is met first by going through hidden cells in one direction.
fn boundaries(appearances: &[Appearance], [columns, rows]: [usize; 2], [across, down]: [isize; 2]) -> Vec<Boundary> {
    let mut boundaries = vec![Boundary::SlideEdge; appearances.len()];
    // Each cell takes its answer from its neighbour, which must come first.
    for step in 0..appearances.len() {
        let cell = if across + down < 0 { step } else { appearances.len() - 1 - step };
        let column = (cell % columns).checked_add_signed(across).filter(|&column| column < columns);
        let row = (cell / columns).checked_add_signed(down).filter(|&row| row < rows);
        let Some(next) = column.zip(row).map(|(column, row)| row * columns + column) else { continue };
        boundaries[cell] = match (appearances[next], boundaries[next]) {
            (Appearance::Glass, _) => Boundary::Glass,
            (Appearance::Tissue, _) => Boundary::Tissue(0),
            (Appearance::Hidden(_), Boundary::Tissue(between)) => Boundary::Tissue(between + 1),
            (Appearance::Hidden(_), boundary) => boundary,
        };
    }
    boundaries
}

/// `reach` is in cells.
fn hides_tissue(boundaries: [Boundary; 4], reach: u32, cause: UnreadCause, is_picture: bool) -> bool {
    let [left, right, up, down] = boundaries.map(|boundary| matches!(boundary, Boundary::Tissue(_)));
    if is_picture && cause != UnreadCause::Pen {
        // The black surround of a microscope's field of view hides nothing.
        return (left && right) || (up && down);
    }
    let directions = [left, right, up, down].into_iter().filter(|&meets_tissue| meets_tissue).count();
    // Ink from the tissue to the slide's edge leaves no sign that the tissue ends.
    let is_inked_to_edge = cause == UnreadCause::Pen && directions > 0 && !boundaries.contains(&Boundary::Glass);
    let is_within_reach =
        boundaries.iter().any(|boundary| matches!(boundary, Boundary::Tissue(between) if *between < reach));
    is_within_reach || directions >= 2 || is_inked_to_edge
}
