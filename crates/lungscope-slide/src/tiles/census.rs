//! What became of every tile.

use std::collections::BTreeMap;

use super::{Grid, Tile, TilePlan};
use crate::{DropReason, Problem};

const MAX_UNREADABLE_PERCENT: usize = 20;

/// The final verdict on every cell of a slide's grid.
#[derive(Debug, Clone)]
pub struct TileCensus {
    pub(super) grid: Grid,
    /// Row by row.
    pub(super) verdicts: Vec<Result<(), DropReason>>,
}

impl TileCensus {
    /// Adds what reading found to the survey's verdicts. Fails if too much of the tissue is unreadable.
    pub(super) fn new(plan: &TilePlan, dropped: impl Iterator<Item = (Tile, DropReason)>) -> Result<Self, Problem> {
        let mut census = Self { grid: plan.grid.clone(), verdicts: plan.verdicts.clone() };
        for (tile, reason) in dropped {
            census.verdicts[plan.grid.cell_at(tile.x, tile.y)] = Err(reason);
        }
        let unreadable = census.count(Err(DropReason::Unreadable));
        let tissue = unreadable + census.kept() + census.count(Err(DropReason::Blur));
        if unreadable * 100 > tissue * MAX_UNREADABLE_PERCENT {
            return Err(Problem::TooManyBadTiles { unreadable, tissue });
        }
        Ok(census)
    }

    fn count(&self, verdict: Result<(), DropReason>) -> usize {
        self.verdicts.iter().filter(|&&other| other == verdict).count()
    }

    /// How many tiles were kept.
    pub fn kept(&self) -> usize {
        self.count(Ok(()))
    }

    /// How many tiles were dropped, for each reason that occurs.
    pub fn dropped(&self) -> BTreeMap<DropReason, usize> {
        let mut counts = BTreeMap::new();
        for reason in self.verdicts.iter().filter_map(|verdict| verdict.err()) {
            *counts.entry(reason).or_default() += 1;
        }
        counts
    }

    /// Every cell, row by row: x and y of its top left in level-0 pixels, and `Ok` if it was kept.
    pub fn cells(&self) -> impl Iterator<Item = (u32, u32, Result<(), DropReason>)> {
        self.verdicts.iter().enumerate().map(|(cell, &verdict)| {
            let [x, y] = self.grid.rect(cell % self.grid.columns, cell / self.grid.columns).origin;
            (x, y, verdict)
        })
    }
}
