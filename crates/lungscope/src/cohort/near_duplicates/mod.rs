//! Finds near-duplicate images: copies of one picture that were rotated, flipped, zoomed or stretched about its centre,
//! recoloured or recompressed.
//!
//! | Step | File |
//! |---|---|
//! | Reduce each image to a grey thumbnail, from which patches are sampled | `patch`, `frame` |
//! | Hash its centre at several scales, in a way that those changes leave alone | `signature` |
//! | List each image's nearest hashes, without comparing all pairs | `index` |
//! | Register each such pair, and accept it if the fine detail agrees | `registration` |
//!
//! CT views are not compared. Patients share their anatomy, so unrelated views can agree as closely as copies do.

mod frame;
mod index;
mod patch;
mod registration;
mod signature;

use std::collections::HashSet;

use itertools::Itertools;
use lungscope_slide::SlideInfo;
use patch::Thumbnail;
use rayon::prelude::*;
use registration::{CLOSER, Registration};
use signature::Signature;

use super::Case;
use super::groups::{UnionFind, patient_groups};
use super::training::TrainingCase;
use crate::base::context::Context;
use crate::input::Source;

/// A cohort's thumbnails stay in memory, at 6.4 kB each.
const THUMBNAIL_SIDE: u32 = 80;
/// From this side on, a thumbnail shows the tissue's outline but no cells, and outlines can agree by design, as those of
/// cytospins do. Two such images are read again, and must also agree at a finer scale.
const LARGE_SIDE: u32 = 1024;
/// A slide whose coarsest level has more pixels than this is not compared, since it would have to be read twice.
const MAX_PIXELS: u64 = 1 << 26;

/// Sets `near_duplicates` in each case that has one under another patient.
pub(crate) fn mark(entries: &mut [TrainingCase], context: &Context) {
    let slides = entries.iter().positions(|entry| matches!(entry.case.source, Source::Slide)).collect_vec();
    if slides.len() < 2 {
        return;
    }
    let mut cases = Vec::new();
    let mut sides = Vec::new();
    let mut signatures = Vec::new();
    let describe = |entry: &TrainingCase| {
        thumbnail(&entry.case, THUMBNAIL_SIDE).map(|(thumbnail, side)| (Signature::new(thumbnail), side))
    };
    context.for_some_cases("Looking for near-duplicates", entries, &slides, describe, |case, described| {
        if let Some((signature, side)) = described {
            sides.push(side);
            cases.push(case);
            signatures.push(signature);
        }
    });
    let groups = patient_groups(entries);
    let is_confirmed = |images: [usize; 2], registration: &Registration| {
        if images.iter().any(|&image| sides[image] < LARGE_SIDE) {
            return true;
        }
        match images.map(|image| thumbnail(&entries[cases[image]].case, CLOSER * THUMBNAIL_SIDE)) {
            [Some((first, _)), Some((second, _))] => registration.holds_closer([&first, &second]),
            _ => false,
        }
    };
    let pairs = matching_pairs(&signatures, &cases.iter().map(|&case| groups[case]).collect_vec(), is_confirmed);
    let mut copies = UnionFind::new(cases.len());
    pairs.iter().for_each(|&[first, second]| copies.join(first, second));
    for image in pairs.into_iter().flatten() {
        entries[cases[image]].near_duplicates = Some(copies.root(image));
    }
}

/// A thumbnail, and the shorter side of the image itself. A file that cannot be read has none.
/// It is reported when its tiles are read.
fn thumbnail(case: &Case, side: u32) -> Option<(Thumbnail, u32)> {
    let slide = case.open_slide().ok()?;
    let coarsest = slide.info().levels.last()?;
    if u64::from(coarsest.width) * u64::from(coarsest.height) > MAX_PIXELS {
        return None;
    }
    let SlideInfo { width, height, .. } = *slide.info();
    let overview = slide.overview(Thumbnail::overview_side(side, width, height)).ok()?;
    Some((Thumbnail::of(&overview)?, width.min(height)))
}

/// Enough pairs of near-duplicates to connect all copies of each picture. Images in one of `groups` are not compared.
fn matching_pairs(
    signatures: &[Signature],
    groups: &[usize],
    is_confirmed: impl Fn([usize; 2], &Registration) -> bool + Sync,
) -> Vec<[usize; 2]> {
    let mut joined = UnionFind::new(signatures.len());
    joined.join_equal(groups.iter().map(Some));
    let mut matches = Vec::new();
    let mut compared = HashSet::new();
    let mut is_wanted = vec![true; signatures.len()];
    while is_wanted.contains(&true) {
        let neighbours = index::nearest(signatures, &joined.roots(), &is_wanted);
        let mut candidates = Vec::new();
        for (image, neighbours) in neighbours.iter().enumerate() {
            let pair_with = |other: usize| [image.min(other), image.max(other)];
            candidates.extend(
                neighbours.iter().filter(|other| compared.insert(pair_with(other.image))).map(|other| (image, other)),
            );
        }
        let is_match = |&(image, other): &(usize, &index::Neighbour)| {
            registration::register([&signatures[image], &signatures[other.image]], other.scales)
                .is_some_and(|registration| is_confirmed([image, other.image], &registration))
        };
        for (image, other) in candidates.into_par_iter().filter(is_match).collect::<Vec<_>>() {
            joined.join(image, other.image);
            matches.push([image, other.image]);
        }
        // An image whose list was filled by its own copies may have more, which those kept off the list.
        let roots = joined.roots();
        for (image, neighbours) in neighbours.iter().enumerate() {
            is_wanted[image] = neighbours.len() == index::NEIGHBOURS
                && neighbours.iter().all(|other| roots[other.image] == roots[image]);
        }
    }
    matches
}
