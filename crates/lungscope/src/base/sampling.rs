//! Deterministic samples of indices.

/// At most `most` indices, evenly spread over `count`.
pub(crate) fn spread(count: usize, most: usize) -> impl Iterator<Item = usize> {
    let taken = count.min(most);
    (0..taken).map(move |step| (2 * step + 1) * count / (2 * taken))
}

/// As [`spread`], but without a fixed stride, which could meet the same column of a slide's tiles in every row.
pub(crate) fn scatter(count: usize, most: usize) -> impl Iterator<Item = usize> {
    const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    let taken = count.min(most);
    (0..taken).map(move |step| {
        let start = step * count / taken;
        let end = (step + 1) * count / taken;
        start + ((step as f64 * GOLDEN_RATIO).fract() * (end - start) as f64) as usize
    })
}
