//! The jobs. Each is one call that reads its inputs and fills its output folder.

pub(crate) mod demo;
pub(crate) mod diagnose;
pub(crate) mod doctor;
pub(crate) mod embed;
pub(crate) mod evaluate;
pub(crate) mod inspect;
pub(crate) mod score;
pub(crate) mod tile;
pub(crate) mod train;

use rayon::prelude::*;

use crate::cohort::Case;
use crate::context::Context;

/// A slide keeps every thread busy by itself, so only small files are worked on side by side.
const BATCH_BYTES: u64 = 8 << 20;
const BATCH_CASES_PER_THREAD: usize = 64;

/// Works through `cases` as one stage of progress, handing on each result in order and as soon as it can.
fn for_each_case<'a, T: Send>(
    stage: &str,
    cases: &'a [Case],
    context: &Context,
    work: impl Fn(&Case) -> T + Sync,
    mut done: impl FnMut(&'a Case, T),
) {
    let weights: Vec<_> = cases.iter().map(Case::weight).collect();
    let threads = rayon::current_num_threads();
    context.stage(stage, weights.iter().sum(), || {
        let mut start = 0;
        while start < cases.len() {
            let mut bytes = 0;
            let fits = weights[start..].iter().take(BATCH_CASES_PER_THREAD * threads).take_while(|weight| {
                bytes += **weight;
                bytes <= BATCH_BYTES * threads as u64
            });
            let batch = &cases[start..start + fits.count().max(1)];
            let results: Vec<_> = batch.par_iter().with_max_len(1).map(&work).collect();
            batch.iter().zip(results).for_each(|(case, result)| done(case, result));
            start += batch.len();
        }
    });
}
