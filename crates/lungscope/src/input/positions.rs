//! Where tiles lie on their slide.

use lungscope_slide::TilePlan;

/// Where a case's tiles lie, in level-0 pixels.
#[derive(Clone, Debug, Default)]
pub(crate) struct Positions {
    /// Each tile's top left.
    pub corners: Vec<[i64; 2]>,
    pub side: f64,
}

impl Positions {
    /// Of the tiles at these indices.
    pub fn subset(&self, tiles: &[usize]) -> Self {
        Self { corners: tiles.iter().map(|&tile| self.corners[tile]).collect(), side: self.side }
    }

    /// Of the plan's candidates at these indices.
    pub fn of(plan: &TilePlan, tiles: impl Iterator<Item = usize>) -> Self {
        let corners = tiles.map(|tile| plan.candidates()[tile]).map(|tile| [tile.x.into(), tile.y.into()]);
        Self { corners: corners.collect(), side: plan.side_level0().into() }
    }
}
