//! Finds the cases that are copies of one file, so that a split keeps them together.

use itertools::Itertools;

use super::Case;
use crate::base::error::Result;
use crate::base::files;
use crate::input::Source;

/// For each case, a key that it shares only with copies of its file.
///
/// Slides that share a fingerprint are read whole to settle it. Where stored features are among them, the slide that
/// those came from is not at hand, so all stay together: parting them could put one slide on both sides of a split.
pub(super) fn same_file_keys(cases: &[&Case], fingerprints: &[String]) -> Vec<String> {
    let is_slide = |&case: &usize| matches!(cases[case].source, Source::Slide);
    let mut keys = fingerprints.to_vec();
    for alike in (0..cases.len()).into_group_map_by(|&case| &fingerprints[case]).into_values() {
        if alike.len() > 1
            && alike.iter().all(is_slide)
            && let Ok(digests) = alike.iter().map(|&case| files::digest(&cases[case].path)).collect::<Result<Vec<_>>>()
        {
            alike.into_iter().zip(digests).for_each(|(case, digest)| keys[case] = digest);
        }
    }
    keys
}
