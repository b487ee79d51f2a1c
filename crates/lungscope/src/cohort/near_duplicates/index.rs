//! Finds each image's nearest hashes by locality-sensitive hashing, in time that grows about as the cohort does.
//!
//! Each table sorts the hashes by a random sample of their bits, and only those that agree in all of these are compared.

use itertools::Itertools;
use rand::Rng;
use rayon::prelude::*;

use super::signature::{HASH_BITS, SCALES, Signature};
use crate::base::seeds::Seed;

/// The most candidates that one search gives an image.
pub(super) const NEIGHBOURS: usize = 8;
const TABLES: usize = 64;
/// A table samples as many bits as would put about this many random hashes in a bucket.
const BUCKET_SIZE: usize = 8;
/// A hash meets at most this many of the next in its bucket, so that a cohort of blank images is not quadratic.
const WINDOW: usize = 64;
/// Copies differ in about a tenth of their bits, and unrelated hashes in half.
const MAX_DISTANCE: u32 = 36;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Neighbour {
    /// The Hamming distance between the two hashes.
    distance: u32,
    pub image: usize,
    /// The scale of the image whose neighbour this is, and then its own.
    pub scales: [usize; 2],
}

#[derive(Clone, Copy)]
struct ScaleHash {
    hash: u128,
    image: usize,
    scale: usize,
}

/// For each image that `is_wanted`, the nearest images outside its own of `groups`, nearest first.
pub(super) fn nearest(signatures: &[Signature], groups: &[usize], is_wanted: &[bool]) -> Vec<Vec<Neighbour>> {
    let all = (0..signatures.len()).cartesian_product(0..SCALES);
    let mut hashes =
        all.map(|(image, scale)| ScaleHash { hash: signatures[image].hashes[scale], image, scale }).collect_vec();
    let key_bits = (hashes.len() / BUCKET_SIZE).max(1).ilog2();
    let mut neighbours = vec![Vec::new(); signatures.len()];
    // What counts as a copy must not depend on the recipe's seed.
    let mut random = Seed(0).generator();
    for _ in 0..TABLES {
        let mut mask = 0_u128;
        while mask.count_ones() < key_bits {
            mask |= 1 << random.random_range(0..HASH_BITS as u32);
        }
        // The sort is stable, so the order within a bucket is the last table's, and the window meets other hashes.
        hashes.par_sort_by_key(|entry| entry.hash & mask);
        for (place, first) in hashes.iter().enumerate() {
            let bucket =
                hashes[place + 1..].iter().take(WINDOW).take_while(|next| (next.hash ^ first.hash) & mask == 0);
            for second in bucket {
                let distance = (first.hash ^ second.hash).count_ones();
                if distance > MAX_DISTANCE || groups[first.image] == groups[second.image] {
                    continue;
                }
                for (from, to) in [(first, second), (second, first)] {
                    if is_wanted[from.image] {
                        let neighbour = Neighbour { distance, image: to.image, scales: [from.scale, to.scale] };
                        offer(&mut neighbours[from.image], neighbour);
                    }
                }
            }
        }
    }
    neighbours
}

/// Keeps `nearest` sorted and short, with each image once.
fn offer(nearest: &mut Vec<Neighbour>, offered: Neighbour) {
    if nearest.len() == NEIGHBOURS && nearest[NEIGHBOURS - 1] <= offered {
        return;
    }
    match nearest.iter_mut().find(|known| known.image == offered.image) {
        Some(known) => *known = offered.min(*known),
        None => nearest.push(offered),
    }
    nearest.sort_unstable();
    nearest.truncate(NEIGHBOURS);
}
