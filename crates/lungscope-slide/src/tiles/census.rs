//! What became of every tile.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::{DroppedTile, Grid, Tile, TilePlan};
use crate::tissue::Cell;
use crate::{DropReason, SlideError, SlideProblem};

const MAX_UNREADABLE_PERCENT: usize = 20;

/// The verdict on every cell of a slide's grid. Its counts are of the regular grid; edge tiles show in its coverage.
#[derive(Debug, Clone)]
pub struct TileCounts {
    pub(super) grid: Grid,
    /// Row by row; `None` for a cell that passed the survey and was not read.
    pub(super) verdicts: Vec<Option<Result<(), DropReason>>>,
    pub(super) survey: Arc<Vec<Cell>>,
    /// The cells with pen marks through which tissue shows.
    pub(super) inked_tissue: HashSet<usize>,
    /// The least share of tissue in a tissue tile.
    pub(super) min_share: f32,
    pub(super) reads_edge: bool,
    pub(super) unread_scans: usize,
}

impl TilePlan {
    /// The census after reading only the candidates in `read`, of which [`TilePlan::read_some`] found `dropped`.
    ///
    /// Fails if over 20% of the tissue tiles that were read are unreadable.
    pub fn tile_counts(&self, read: &[usize], dropped: &[DroppedTile]) -> Result<TileCounts, SlideError> {
        let cell = |index: usize| self.grid.cell_at(self.candidates()[index].x, self.candidates()[index].y);
        let mut verdicts: Vec<_> = self.survey.iter().map(|cell| cell.verdict.err().map(Err)).collect();
        let kept = read.iter().map(|&index| (index, Ok(())));
        for (index, verdict) in kept.chain(dropped.iter().map(|tile| (tile.index, Err(tile.reason)))) {
            verdicts[cell(index)] = Some(verdict);
        }
        let census = TileCounts {
            grid: self.grid.clone(),
            verdicts,
            survey: Arc::clone(&self.survey),
            inked_tissue: dropped.iter().filter(|tile| tile.shows_tissue).map(|tile| cell(tile.index)).collect(),
            min_share: self.judge.rule.min_share() as f32,
            reads_edge: self.reads_edge,
            unread_scans: self.unread_scans,
        };
        let count = |reason| census.count(Some(Err(reason)));
        let unreadable = count(DropReason::Unreadable);
        let tissue = unreadable + census.kept() + count(DropReason::Blur) + count(DropReason::Blood);
        if unreadable * 100 > tissue * MAX_UNREADABLE_PERCENT {
            return Err(SlideProblem::TooManyBadTiles { unreadable, tissue }.at(&self.path));
        }
        Ok(census)
    }
}

impl TileCounts {
    /// The column, row and verdict of each cell of the regular grid.
    fn regular(&self) -> impl Iterator<Item = (usize, usize, Option<Result<(), DropReason>>)> {
        let [columns, rows] = self.grid.regular;
        let cell = |column: usize, row: usize| (column, row, self.verdicts[row * self.grid.columns + column]);
        (0..rows).flat_map(move |row| (0..columns).map(move |column| cell(column, row)))
    }

    fn count(&self, verdict: Option<Result<(), DropReason>>) -> usize {
        self.regular().filter(|&(.., other)| other == verdict).count()
    }

    /// How many tiles were read and kept.
    pub fn kept(&self) -> usize {
        self.count(Some(Ok(())))
    }

    /// Whether one of the plan's candidates was read and kept.
    pub fn is_kept(&self, tile: &Tile) -> bool {
        self.verdicts[self.grid.cell_at(tile.x, tile.y)] == Some(Ok(()))
    }

    /// How many candidates were not read.
    pub fn unread(&self) -> usize {
        self.count(None)
    }

    /// How many tiles were dropped, for each reason that occurs.
    pub fn dropped(&self) -> BTreeMap<DropReason, usize> {
        let mut counts = BTreeMap::new();
        for reason in self.regular().filter_map(|(.., verdict)| verdict?.err()) {
            *counts.entry(reason).or_default() += 1;
        }
        counts
    }

    /// Every cell but the unread, row by row: x and y of its top left in level-0 pixels, and `Ok` if it was kept.
    pub fn cells(&self) -> impl Iterator<Item = (u32, u32, Result<(), DropReason>)> {
        self.regular().filter_map(|(column, row, verdict)| {
            let [x, y] = self.grid.rect(column, row).origin;
            Some((x, y, verdict?))
        })
    }
}
