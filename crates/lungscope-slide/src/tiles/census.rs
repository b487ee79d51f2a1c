//! What became of every tile.

use std::collections::BTreeMap;

use super::{Grid, TilePlan};
use crate::{DropReason, Problem, SlideError};

const MAX_UNREADABLE_PERCENT: usize = 20;

/// The verdict on every cell of a slide's grid.
#[derive(Debug, Clone)]
pub struct TileCensus {
    pub(super) grid: Grid,
    /// Row by row; `None` for a candidate that was not read.
    pub(super) verdicts: Vec<Option<Result<(), DropReason>>>,
}

impl TilePlan {
    /// The census after reading only the candidates in `read`, of which [`TilePlan::read_some`] found `dropped`.
    ///
    /// Fails if over 20% of the tissue tiles that were read are unreadable.
    pub fn census(&self, read: &[usize], dropped: &[(usize, DropReason)]) -> Result<TileCensus, SlideError> {
        let mut verdicts: Vec<_> = self.verdicts.iter().map(|verdict| verdict.err().map(Err)).collect();
        let kept = read.iter().map(|&index| (index, Ok(())));
        for (index, verdict) in kept.chain(dropped.iter().map(|&(index, reason)| (index, Err(reason)))) {
            let tile = self.candidates()[index];
            verdicts[self.grid.cell_at(tile.x, tile.y)] = Some(verdict);
        }
        let census = TileCensus { grid: self.grid.clone(), verdicts };
        let count = |reason| census.count(Some(Err(reason)));
        let unreadable = count(DropReason::Unreadable);
        let tissue = unreadable + census.kept() + count(DropReason::Blur) + count(DropReason::Blood);
        if unreadable * 100 > tissue * MAX_UNREADABLE_PERCENT {
            return Err(Problem::TooManyBadTiles { unreadable, tissue }.at(&self.path));
        }
        Ok(census)
    }
}

impl TileCensus {
    fn count(&self, verdict: Option<Result<(), DropReason>>) -> usize {
        self.verdicts.iter().filter(|&&other| other == verdict).count()
    }

    /// How many tiles were read and kept.
    pub fn kept(&self) -> usize {
        self.count(Some(Ok(())))
    }

    /// How many candidates were not read.
    pub fn unread(&self) -> usize {
        self.count(None)
    }

    /// How many tiles were dropped, for each reason that occurs.
    pub fn dropped(&self) -> BTreeMap<DropReason, usize> {
        let mut counts = BTreeMap::new();
        for reason in self.verdicts.iter().filter_map(|&verdict| verdict?.err()) {
            *counts.entry(reason).or_default() += 1;
        }
        counts
    }

    /// Every cell but the unread, row by row: x and y of its top left in level-0 pixels, and `Ok` if it was kept.
    pub fn cells(&self) -> impl Iterator<Item = (u32, u32, Result<(), DropReason>)> {
        self.verdicts.iter().enumerate().filter_map(|(cell, &verdict)| {
            let [x, y] = self.grid.rect(cell % self.grid.columns, cell / self.grid.columns).origin;
            Some((x, y, verdict?))
        })
    }
}
