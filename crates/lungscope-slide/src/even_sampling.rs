//! An order of work that covers the slide evenly, so that a job stopped by a deadline has sampled all of it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use rayon::prelude::*;

use crate::SlideError;

/// A number from 0 to 1 for each cell of a grid, such that the cells below any threshold lie evenly over it. This
/// is Roberts's R2 sequence; the constants are the inverse of the plastic number and its square.
pub(crate) fn rank(column: usize, row: usize) -> f64 {
    (0.5 + column as f64 * 0.754_877_666_246_692_7 + row as f64 * 0.569_840_290_998_053_2).fract()
}

/// Works on the parts of a grid in parallel, in order of [`rank`], and starts none after the deadline unless fewer than
/// `min_parts` are started. Each thread has its own `state`. Returns whether every part was done.
pub(crate) fn for_each_until<S>(
    [columns, rows]: [usize; 2],
    deadline: Option<Instant>,
    min_parts: usize,
    state: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, [usize; 2]) -> Result<(), SlideError> + Sync,
) -> Result<bool, SlideError> {
    let mut parts: Vec<_> = (0..rows).flat_map(|row| (0..columns).map(move |column| [column, row])).collect();
    parts.sort_by_cached_key(|&[column, row]| rank(column, row).to_bits());
    let started = AtomicUsize::new(0);
    let in_time = || started.load(Ordering::Relaxed) < min_parts || deadline.is_none_or(|end| Instant::now() < end);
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
