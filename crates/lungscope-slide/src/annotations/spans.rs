//! Scan-line rasterisation of polygons across one row of tiles.
//!
//! The scan lines are laid end to end, so a shape is one sorted list of integer intervals. Unions and holes are then
//! exact integer arithmetic, which stays correct for freehand annotations that cross themselves.

use std::ops::Range;

use super::region::{MAX_COORDINATE, Ring};

/// Scan lines to a tile. A horizontal edge is located to within half their spacing, and others far closer.
pub(super) const LINES: i64 = 64;
/// Steps along a line to one pixel.
pub(super) const STEPS: f64 = 256.0;
/// The length of a line in steps, half of it to the left of the slide.
const LINE_LENGTH: i64 = 1 << 36;
const _: () = assert!(2.0 * MAX_COORDINATE * STEPS < LINE_LENGTH as f64);
/// Edges are grouped in runs of this many, so that a run which misses the row of tiles is skipped at once.
const RUN: usize = 32;

/// A ring, with the least and the greatest y of each run of its edges.
pub(super) struct IndexedRing<'a> {
    ring: &'a Ring,
    runs: Vec<[f64; 2]>,
}

/// Sorted intervals that do not overlap.
#[derive(Default)]
pub(super) struct Spans(Vec<Range<i64>>);

impl<'a> IndexedRing<'a> {
    pub fn new(ring: &'a Ring) -> Self {
        let extent =
            |run: &[[f64; 2]]| run.iter().fold([f64::MAX, f64::MIN], |[low, high], &[_, y]| [low.min(y), high.max(y)]);
        Self { ring, runs: runs(ring).map(extent).collect() }
    }

    /// The inside of the ring between `top` and `top + side`.
    pub fn spans(&self, top: f64, side: f64) -> Spans {
        let reaches = |[low, high]: [f64; 2]| low < top + side && high > top;
        if !reaches(self.ring.bounds().map(|corner| corner[1])) {
            return Spans::default();
        }
        let spacing = side / LINES as f64;
        // Both edges at a vertex get the same answer, so every line crosses the ring as often up as down.
        let first_line_below = |y: f64| ((y - top) / spacing - 0.5).ceil().clamp(0.0, LINES as f64) as i64;
        let mut crossings: Vec<(i64, i32)> = Vec::new();
        for (run, _) in runs(self.ring).zip(&self.runs).filter(|&(_, &extent)| reaches(extent)) {
            for edge in run.windows(2) {
                let [x0, y0] = edge[0];
                let [x1, y1] = edge[1];
                let from = first_line_below(y0);
                let to = first_line_below(y1);
                crossings.extend((from.min(to)..from.max(to)).map(|line| {
                    let along = ((top + (line as f64 + 0.5) * spacing - y0) / (y1 - y0)).clamp(0.0, 1.0);
                    let x = ((x0 + along * (x1 - x0)) * STEPS) as i64;
                    (line * LINE_LENGTH + LINE_LENGTH / 2 + x, if from < to { 1 } else { -1 })
                }));
            }
        }
        crossings.sort_unstable_by_key(|&(at, _)| at);
        let mut spans = Vec::with_capacity(crossings.len() / 2);
        let mut start = 0;
        let mut winding = 0;
        for (at, turn) in crossings {
            if winding == 0 {
                start = at;
            }
            winding += turn;
            if winding == 0 {
                spans.push(start..at);
            }
        }
        Spans(spans)
    }
}

/// The points of each run; the last of one is the first of the next.
fn runs(ring: &Ring) -> impl Iterator<Item = &[[f64; 2]]> {
    let points = ring.points();
    (0..points.len() - 1).step_by(RUN).map(move |first| &points[first..points.len().min(first + RUN + 1)])
}

impl Spans {
    pub fn union(all: impl IntoIterator<Item = Self>) -> Self {
        let mut spans: Vec<_> = all.into_iter().flat_map(|spans| spans.0).collect();
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        Self(spans)
    }

    pub fn without(self, holes: &Self) -> Self {
        let mut remaining = Vec::with_capacity(self.0.len());
        for Range { mut start, end } in self.0 {
            let first = holes.0.partition_point(|hole| hole.end <= start);
            for hole in holes.0[first..].iter().take_while(|hole| hole.start < end) {
                if start < hole.start {
                    remaining.push(start..hole.start);
                }
                start = hole.end;
            }
            if start < end {
                remaining.push(start..end);
            }
        }
        Self(remaining)
    }

    /// Each interval, in steps from the slide's left edge.
    pub fn across(&self) -> impl Iterator<Item = Range<i64>> {
        let x = |at: i64| (at & (LINE_LENGTH - 1)) - LINE_LENGTH / 2;
        self.0.iter().map(move |span| x(span.start)..x(span.end))
    }
}
