//! How much of a slide's tissue was read, and why the rest was not.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Tile, TileCounts, occlusion};
use crate::{DropReason, connectivity};

/// Why some tissue was not read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnreadCause {
    /// A time budget ran out.
    Time,
    /// It is out of focus.
    Blur,
    /// It lies under ink.
    Pen,
    /// It lies in an area that is black.
    Black,
    /// Its stored tiles are corrupt.
    Unreadable,
    /// Its stored tiles are empty, or its pixels are transparent.
    Missing,
    /// It lies beyond the last whole row or column of tiles.
    Edge,
    /// It lies outside the tiles that another program chose.
    Coordinates,
    /// It is in a scan of another part of the glass, which cannot be read.
    OtherScan,
}

impl fmt::Display for UnreadCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Time => "not reached in the time",
            Self::Blur => "out of focus",
            Self::Pen => "under ink",
            Self::Black => "blacked out",
            Self::Unreadable => "in corrupt tiles",
            Self::Missing => "missing from the file",
            Self::Edge => "beyond the last whole row or column of tiles",
            Self::Coordinates => "outside the given coordinates",
            Self::OtherScan => "in other images of the file",
        })
    }
}

/// The area of a slide's tissue tiles, by whether they were read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TissueCoverage {
    /// What was read.
    pub read_mm2: f64,
    /// What was not, for each cause that occurs.
    pub unread_mm2: BTreeMap<UnreadCause, f64>,
    /// The most tissue in any one group of unread tiles that touch. The glass in those tiles does not count.
    pub largest_unread_mm2: f64,
}

impl TissueCoverage {
    /// From 0 to 1. It is 1 for a slide without tissue.
    pub fn share_read(&self) -> f64 {
        let unread: f64 = self.unread_mm2.values().sum();
        if unread > 0.0 { self.read_mm2 / (self.read_mm2 + unread) } else { 1.0 }
    }
}

/// The unread part of one cell of the grid.
#[derive(Clone, Copy)]
pub(super) struct UnreadPart {
    pub cause: UnreadCause,
    /// The share of the cell that was not read.
    pub unread: f32,
    /// The share of the cell that is tissue and was not read.
    pub tissue: f32,
}

impl TileCounts {
    /// How much of the tissue was read.
    pub fn coverage(&self) -> TissueCoverage {
        self.measure(self.unread_parts())
    }

    /// The same if these of the kept tiles are not used after all.
    pub fn coverage_without(&self, tiles: &[Tile], cause: UnreadCause) -> TissueCoverage {
        let mut unread_parts = self.unread_parts();
        for cell in tiles.iter().filter(|tile| self.is_kept(tile)).map(|tile| self.grid.cell_at(tile.x, tile.y)) {
            unread_parts[cell] = Some(self.whole_cell(cell, cause));
        }
        self.measure(unread_parts)
    }

    fn whole_cell(&self, cell: usize, cause: UnreadCause) -> UnreadPart {
        UnreadPart { cause, unread: 1.0, tissue: self.mask[cell].tissue }
    }

    fn unread_parts(&self) -> Vec<Option<UnreadPart>> {
        let mut unread_parts: Vec<_> = (0..self.outcomes.len()).map(|cell| self.visible_unread_part(cell)).collect();
        occlusion::add_hidden_tissue(self, &mut unread_parts);
        unread_parts
    }

    /// The unread tissue that is visible in the cell at some level of the pyramid.
    fn visible_unread_part(&self, cell: usize) -> Option<UnreadPart> {
        let mask_cell = &self.mask[cell];
        let cause = match self.outcomes[cell] {
            None if self.grid.is_edge(cell) && !self.reads_edge => UnreadCause::Edge,
            None => UnreadCause::Time,
            Some(Ok(())) if mask_cell.empty > 0.0 && mask_cell.empty < 1.0 && mask_cell.may_be_solid() => {
                return Some(UnreadPart {
                    cause: UnreadCause::Missing,
                    unread: mask_cell.empty,
                    tissue: mask_cell.empty,
                });
            }
            // Shadows and the coverslip's edge are out of focus too, and have no stain.
            Some(Err(DropReason::Blur)) if mask_cell.tissue >= self.min_share => UnreadCause::Blur,
            Some(Err(DropReason::Unreadable)) => UnreadCause::Unreadable,
            Some(Err(DropReason::Missing)) => UnreadCause::Missing,
            Some(Err(DropReason::Pen)) if self.inked_tissue.contains(&cell) => {
                return Some(UnreadPart { cause: UnreadCause::Pen, unread: 1.0, tissue: mask_cell.marked });
            }
            Some(_) => return None,
        };
        Some(self.whole_cell(cell, cause))
    }

    fn measure(&self, unread_parts: Vec<Option<UnreadPart>>) -> TissueCoverage {
        let grid = &self.grid;
        let mut coverage = TissueCoverage::default();
        for (cell, part) in unread_parts.iter().enumerate() {
            let unread = part.map_or(0.0, |part| f64::from(part.unread));
            if let Some(part) = part {
                *coverage.unread_mm2.entry(part.cause).or_default() += unread * grid.area(cell).0;
            }
            if self.outcomes[cell] == Some(Ok(())) {
                coverage.read_mm2 += (1.0 - unread) * grid.area(cell).0;
            }
        }
        let tissue = |&cell: &usize| unread_parts[cell].map_or(0.0, |part| f64::from(part.tissue) * grid.area(cell).0);
        connectivity::for_each_component(
            unread_parts.iter().map(Option::is_some).collect(),
            grid.size(),
            |component| {
                coverage.largest_unread_mm2 = coverage.largest_unread_mm2.max(component.iter().map(tissue).sum());
            },
        );
        if self.unread_scans > 0 {
            // Nothing is known of such a scan, so it is taken to hold as much tissue as the slide that was opened.
            let each = (coverage.read_mm2 + coverage.unread_mm2.values().sum::<f64>()).max(grid.area(0).0);
            coverage.unread_mm2.insert(UnreadCause::OtherScan, each * self.unread_scans as f64);
            coverage.largest_unread_mm2 = coverage.largest_unread_mm2.max(each);
        }
        coverage
    }
}
