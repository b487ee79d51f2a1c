//! How much of each tile the regions cover.

use rayon::prelude::*;

use super::spans::{IndexedRing, LINES, STEPS, Spans};
use super::{Annotations, Region};

/// Tiles measured against regions, by [`Annotations::overlap`].
#[derive(Debug, Clone, PartialEq)]
pub struct AnnotationOverlap {
    classes: usize,
    /// Tile by tile.
    shares: Vec<f32>,
    tiles_inside: Vec<usize>,
}

impl AnnotationOverlap {
    /// The share of a tile's area that each class covers, from 0 to 1. Overlapping regions of one class count once,
    /// and those of different classes count for each.
    pub fn class_fractions(&self, tile: usize) -> &[f32] {
        &self.shares[tile * self.classes..][..self.classes]
    }

    /// For each region, with a class or without, how many tiles have at least `min_share` of their area inside it.
    pub fn tiles_inside(&self) -> &[usize] {
        &self.tiles_inside
    }
}

impl Annotations {
    /// Measures square `tiles`, each given by x and y of its top left and all by their `side`, in level-0 pixels.
    /// `region_classes` has for each region a class below `classes`, or none. `min_share` serves
    /// [`AnnotationOverlap::tiles_inside`]. Runs on rayon's current pool, row of tiles by row.
    ///
    /// A share is exactly 0 or 1 for a tile wholly outside or inside, and within 1/128 for each edge through it.
    ///
    /// Panics unless `region_classes` is as long as [`Annotations::regions`].
    pub fn overlap(
        &self,
        tiles: &[[u32; 2]],
        side: u32,
        region_classes: &[Option<usize>],
        classes: usize,
        min_share: f32,
    ) -> AnnotationOverlap {
        assert_eq!(region_classes.len(), self.regions.len(), "each region has a class or none");
        let shapes: Vec<IndexedRegion> = self.regions.iter().map(IndexedRegion::new).collect();
        let mut order: Vec<usize> = (0..tiles.len()).collect();
        order.par_sort_unstable_by_key(|&tile| (tiles[tile][1], tiles[tile][0]));
        let side = f64::from(side.max(1));

        let measure = |members: &[usize]| {
            let top = f64::from(tiles[members[0]][1]);
            let lefts = members.iter().map(|&tile| i64::from(tiles[tile][0]) * STEPS as i64).collect();
            let row = TileRow { lefts, side: (side * STEPS) as i64 };
            let mut by_class = Vec::from_iter((0..classes).map(|_| Vec::new()));
            let mut inside = Vec::new();
            for (region, shape) in shapes.iter().enumerate() {
                if shape.top < top + side && shape.bottom > top {
                    let spans = shape.spans(top, side);
                    let enough = |&(_, share): &(usize, f32)| share > 0.0 && share >= min_share;
                    inside.push((region, row.shares(&spans).filter(enough).count()));
                    if let Some(class) = region_classes[region] {
                        by_class[class].push(spans);
                    }
                }
            }
            let mut shares = vec![0.0; members.len() * classes];
            for (class, spans) in by_class.into_iter().enumerate() {
                row.shares(&Spans::union(spans)).for_each(|(member, share)| shares[member * classes + class] = share);
            }
            (shares, inside)
        };
        let rows: Vec<&[usize]> = order.chunk_by(|&a, &b| tiles[a][1] == tiles[b][1]).collect();
        let measured: Vec<_> = rows.par_iter().map(|members| measure(members)).collect();

        let shares = vec![0.0; tiles.len() * classes];
        let tiles_inside = vec![0; shapes.len()];
        let mut overlap = AnnotationOverlap { classes, shares, tiles_inside };
        for (members, (shares, inside)) in rows.into_iter().zip(measured) {
            for (&tile, shares) in members.iter().zip(shares.chunks(classes.max(1))) {
                overlap.shares[tile * classes..][..classes].copy_from_slice(shares);
            }
            inside.into_iter().for_each(|(region, count)| overlap.tiles_inside[region] += count);
        }
        overlap
    }
}

/// A region made ready for scanning.
struct IndexedRegion<'a> {
    top: f64,
    bottom: f64,
    /// Each outline with its holes.
    parts: Vec<(IndexedRing<'a>, Vec<IndexedRing<'a>>)>,
}

impl<'a> IndexedRegion<'a> {
    fn new(region: &'a Region) -> Self {
        let edges = |corner: usize| region.parts.iter().map(move |part| part.outline.bounds()[corner][1]);
        let parts = region.parts.iter();
        let parts =
            parts.map(|part| (IndexedRing::new(&part.outline), part.holes.iter().map(IndexedRing::new).collect()));
        Self {
            top: edges(0).fold(f64::MAX, f64::min),
            bottom: edges(1).fold(f64::MIN, f64::max),
            parts: parts.collect(),
        }
    }

    fn spans(&self, top: f64, side: f64) -> Spans {
        Spans::union(self.parts.iter().map(|(outline, holes)| {
            outline.spans(top, side).without(&Spans::union(holes.iter().map(|hole| hole.spans(top, side))))
        }))
    }
}

/// Tiles with one top edge, from left to right, in steps.
struct TileRow {
    lefts: Vec<i64>,
    side: i64,
}

impl TileRow {
    /// The place in the row and the covered share of each tile within reach of `spans`.
    fn shares(&self, spans: &Spans) -> impl Iterator<Item = (usize, f32)> + use<> {
        let side = self.side;
        let (start, end) =
            spans.across().fold((i64::MAX, i64::MIN), |(low, high), x| (low.min(x.start), high.max(x.end)));
        let first = self.lefts.partition_point(|&left| left + side <= start);
        let lefts = &self.lefts[first..];
        let lefts = &lefts[..lefts.partition_point(|&left| left < end)];
        // An interval is the half-line from its start minus the half-line from its end. A half-line cuts one or two
        // tiles and covers all that follow, so covered lengths are kept as differences from one tile to the next.
        let mut changes = vec![0; lefts.len() + 1];
        for (x, sign) in spans.across().flat_map(|span| [(span.start, 1), (span.end, -1)]) {
            let covered = lefts.partition_point(|&left| left < x);
            changes[covered] += sign * side;
            for cut in (0..covered).rev().take_while(|&tile| lefts[tile] + side > x) {
                let length = sign * (lefts[cut] + side - x);
                changes[cut] += length;
                changes[cut + 1] -= length;
            }
        }
        changes.pop();
        (first..).zip(changes.into_iter().scan(0, move |length, change| {
            *length += change;
            Some((*length as f64 / (side * LINES) as f64) as f32)
        }))
    }
}
