//! Which tiles were kept, and why the others were dropped.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::{DroppedTile, Tile, TileGrid, TilePlan};
use crate::tissue::MaskCell;
use crate::{DropReason, SlideError, SlideProblem};

const MAX_UNREADABLE_PERCENT: usize = 20;

/// `Ok` if a tile was kept, the reason if it was dropped, and `None` for a candidate that was not read.
pub(super) type TileOutcome = Option<Result<(), DropReason>>;

/// Whether each tile of a slide was kept, dropped or not read. The counts leave out edge tiles; the coverage has them.
#[derive(Debug, Clone)]
pub struct TileCounts {
    pub(super) grid: TileGrid,
    /// Row by row.
    pub(super) outcomes: Vec<TileOutcome>,
    /// The tissue mask, row by row.
    pub(super) mask: Arc<Vec<MaskCell>>,
    /// The cells with pen marks through which tissue shows.
    pub(super) inked_tissue: HashSet<usize>,
    /// The minimum fraction of tissue in a tissue tile.
    pub(super) min_share: f32,
    pub(super) reads_edge: bool,
    pub(super) unread_scans: usize,
}

impl TilePlan {
    /// The counts after reading only the candidates in `read`, of which [`TilePlan::read_some`] found `dropped`.
    ///
    /// Fails if over 20% of the tissue tiles that were read are unreadable.
    pub fn tile_counts(&self, read: &[usize], dropped: &[DroppedTile]) -> Result<TileCounts, SlideError> {
        let cell = |index: usize| self.grid.cell_at(self.candidates()[index].x, self.candidates()[index].y);
        let mut outcomes: Vec<_> = self.mask.iter().map(|cell| cell.outcome.err().map(Err)).collect();
        let kept = read.iter().map(|&index| (index, Ok(())));
        for (index, outcome) in kept.chain(dropped.iter().map(|tile| (tile.index, Err(tile.reason)))) {
            outcomes[cell(index)] = Some(outcome);
        }
        let counts = TileCounts {
            grid: self.grid.clone(),
            outcomes,
            mask: Arc::clone(&self.mask),
            inked_tissue: dropped.iter().filter(|tile| tile.shows_tissue).map(|tile| cell(tile.index)).collect(),
            min_share: self.filter.rule.min_share() as f32,
            reads_edge: self.reads_edge,
            unread_scans: self.unread_scans,
        };
        let count = |reason| counts.count(Some(Err(reason)));
        let unreadable = count(DropReason::Unreadable);
        let tissue = unreadable + counts.kept() + count(DropReason::Blur) + count(DropReason::Blood);
        if unreadable * 100 > tissue * MAX_UNREADABLE_PERCENT {
            return Err(SlideProblem::TooManyBadTiles { unreadable, tissue }.at(&self.path));
        }
        Ok(counts)
    }
}

impl TileCounts {
    /// The column, row and outcome of each cell of the regular grid.
    fn regular(&self) -> impl Iterator<Item = (usize, usize, TileOutcome)> {
        let [columns, rows] = self.grid.regular;
        let cell = |column: usize, row: usize| (column, row, self.outcomes[row * self.grid.columns + column]);
        (0..rows).flat_map(move |row| (0..columns).map(move |column| cell(column, row)))
    }

    fn count(&self, outcome: TileOutcome) -> usize {
        self.regular().filter(|&(.., other)| other == outcome).count()
    }

    /// How many tiles were read and kept.
    pub fn kept(&self) -> usize {
        self.count(Some(Ok(())))
    }

    /// Whether one of the plan's candidates was read and kept.
    pub fn is_kept(&self, tile: &Tile) -> bool {
        self.outcomes[self.grid.cell_at(tile.x, tile.y)] == Some(Ok(()))
    }

    /// How many candidates were not read.
    pub fn unread(&self) -> usize {
        self.count(None)
    }

    /// How many tiles were dropped, for each reason that occurs.
    pub fn dropped(&self) -> BTreeMap<DropReason, usize> {
        let mut counts = BTreeMap::new();
        for reason in self.regular().filter_map(|(.., outcome)| outcome?.err()) {
            *counts.entry(reason).or_default() += 1;
        }
        counts
    }

    /// Every cell but the unread, row by row: x and y of its top left in level-0 pixels, and `Ok` if it was kept.
    pub fn cells(&self) -> impl Iterator<Item = (u32, u32, Result<(), DropReason>)> {
        self.regular().filter_map(|(column, row, outcome)| {
            let [x, y] = self.grid.rect(column, row).origin;
            Some((x, y, outcome?))
        })
    }
}
