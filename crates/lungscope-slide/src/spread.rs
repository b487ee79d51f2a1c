//! Orders that spread evenly over a slide, so that work cut short has still seen all of it, and neighbours
//! in a grid.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use rayon::prelude::*;

use crate::SlideError;

/// A number from 0 to 1 for each place in a grid, such that the places below any threshold lie evenly over it. This
/// is Roberts's R2 sequence; the constants are the inverse of the plastic number and its square.
pub(crate) fn rank(column: usize, row: usize) -> f64 {
    (0.5 + column as f64 * 0.754_877_666_246_692_7 + row as f64 * 0.569_840_290_998_053_2).fract()
}

/// Works on the parts of a grid in parallel, in spread order, and starts none after the deadline unless fewer than
/// `at_least` are started. Each thread has its own `state`. Returns whether every part was done.
pub(crate) fn for_each_until<S>(
    [columns, rows]: [usize; 2],
    deadline: Option<Instant>,
    at_least: usize,
    state: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, [usize; 2]) -> Result<(), SlideError> + Sync,
) -> Result<bool, SlideError> {
    let mut parts: Vec<_> = (0..rows).flat_map(|row| (0..columns).map(move |column| [column, row])).collect();
    parts.sort_by_cached_key(|&[column, row]| rank(column, row).to_bits());
    let started = AtomicUsize::new(0);
    let in_time = || started.load(Ordering::Relaxed) < at_least || deadline.is_none_or(|end| Instant::now() < end);
    (0..rayon::current_num_threads().min(parts.len())).into_par_iter().with_max_len(1).try_for_each(|_| {
        let mut state = state();
        while in_time()
            && let Some(&part) = parts.get(started.fetch_add(1, Ordering::Relaxed))
        {
            work(&mut state, part)?;
        }
        Ok::<_, SlideError>(())
    })?;
    Ok(started.into_inner() >= parts.len())
}

/// A place in a grid and the up to eight that touch it, all numbered row by row.
pub(crate) fn around(place: usize, [columns, rows]: [usize; 2]) -> impl Iterator<Item = usize> {
    let near = |index: usize, count: usize| index.saturating_sub(1)..count.min(index + 2);
    near(place / columns, rows)
        .flat_map(move |row| near(place % columns, columns).map(move |column| row * columns + column))
}

/// Calls `visit` with the places of each group of `members` that touch, at a side or a corner.
pub(crate) fn for_each_patch(mut members: Vec<bool>, size: [usize; 2], mut visit: impl FnMut(&[usize])) {
    let mut patch = Vec::new();
    for start in 0..members.len() {
        if !std::mem::take(&mut members[start]) {
            continue;
        }
        patch.clear();
        patch.push(start);
        let mut next = 0;
        while let Some(&place) = patch.get(next) {
            patch.extend(around(place, size).filter(|&neighbour| std::mem::take(&mut members[neighbour])));
            next += 1;
        }
        visit(&patch);
    }
}
