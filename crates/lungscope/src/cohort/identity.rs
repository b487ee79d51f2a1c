//! Knows a case again: in a model's training set, in the cache, and among the results of earlier runs.

use itertools::Itertools;

use super::Case;
use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::features::bag::Bag;

/// How many digits of each hash a result records.
const SOURCE_DIGITS: usize = 16;

impl Case {
    /// Knows its content again under any name. A scan must have been opened.
    pub fn fingerprint(&self) -> Result<String> {
        match (&self.lesion, &self.row) {
            (Some(lesion), _) => Ok(lesion.fingerprint.clone()),
            (_, Some(row)) => Ok(row.fingerprint()),
            _ if self.is_stored_features() => Bag::open(&self.path)?.fingerprint(),
            _ => files::fingerprint(&self.path),
        }
    }

    /// Names what is derived from its pixels with some settings. A scan must have been opened.
    pub fn cache_key(&self, settings: impl serde::Serialize) -> Result<String> {
        if let Some(lesion) = &self.lesion {
            let versions = (env!("CARGO_PKG_VERSION"), lungscope_ct::READER_VERSION);
            return Ok(files::name_for((versions, lesion.key(), settings)));
        }
        // A slide with neither scale is read at the recipe's, which is among the settings.
        let scale = match self.mpp {
            Some(given) => Some(given),
            None => self.open_slide()?.info().stated_mpp.map(|stated| stated.0),
        };
        files::cache_key(&self.path, (lungscope_slide::READER_VERSION, scale, settings))
    }

    /// Hashes of its place and of its content, which a result records. One that shares neither is a namesake's.
    /// A scan must have been opened.
    pub fn source(&self) -> Result<[String; 2]> {
        let short = |hash: String| hash[..SOURCE_DIGITS].to_owned();
        let (part, content) = match (&self.row, &self.lesion) {
            (Some(row), _) => (row.name.clone(), short(row.fingerprint())),
            // Another lesion or series of the same scan is another case.
            (_, Some(lesion)) => (format!("{}{}", lesion.seed, self.seeding.series), short(lesion.key())),
            _ => (String::new(), files::content_id(&self.path)?),
        };
        let path = self.path.canonicalize().reading(&self.path)?.into_os_string().into_encoded_bytes();
        Ok([short(files::sha256([path, part.into()].concat())), content])
    }

    /// Every hash of its content by which a result may know it, starting with the one in [`Case::source`].
    pub fn content_ids(&self) -> Result<Vec<String>> {
        if self.row.is_some() || self.lesion.is_some() {
            let [_, content] = self.source()?;
            return Ok(vec![content]);
        }
        files::content_ids(&self.path)
    }

    /// Whether a result that `recorded` this hash of the content came from this case, or from a copy of its file.
    pub fn has_content(&self, recorded: &str) -> Result<bool> {
        Ok(self.content_ids()?.iter().any(|id| id == recorded))
    }
}

/// For each case, a key that it shares only with copies of its file.
///
/// Slides that share a fingerprint are read whole to settle it. Where stored features are among them, the slide that
/// those came from is not at hand, so all stay together: parting them could put one slide on both sides of a split.
pub(crate) fn same_file_keys(cases: &[&Case], fingerprints: &[String]) -> Vec<String> {
    let is_slide = |&case: &usize| cases[case].lesion.is_none() && !cases[case].is_stored_features();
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
