//! Hashes by which an input is recognised: in a model's training set, in the cache, and among earlier results.
//!
//! Stored models and feature files hold these hashes, so their definitions cannot change. A scan must have been opened
//! before it is asked for any of them.

use super::{Input, Source, feature_file};
use crate::base::error::{FileContext, Result};
use crate::base::files;

/// How many digits of each hash a result records.
const RECORDED_DIGITS: usize = 16;

fn shortened(hash: &str) -> String {
    hash[..RECORDED_DIGITS].to_owned()
}

impl Input<'_> {
    /// Identifies the content under any name. A slide shares it with the features that we made from it.
    pub fn fingerprint(self) -> Result<String> {
        match self.source {
            Source::Slide | Source::Scan(None) => files::fingerprint(self.path),
            Source::Scan(Some(lesion)) => Ok(lesion.fingerprint.clone()),
            Source::FeatureFile => feature_file::fingerprint(self.path),
            Source::Row(row) => Ok(row.fingerprint()),
        }
    }

    /// The name in the cache of what is derived from its pixels with these `settings`.
    pub fn cache_key(self, settings: impl serde::Serialize) -> Result<String> {
        if let Source::Scan(Some(lesion)) = self.source {
            let versions = (env!("CARGO_PKG_VERSION"), lungscope_ct::READER_VERSION);
            return Ok(files::name_for((versions, lesion.key(), settings)));
        }
        // A slide with neither scale is read at the recipe's, which is among the settings.
        let scale = match self.mpp {
            Some(given) => Some(given),
            None => self.open_slide()?.info().stated_mpp.map(|stated| stated.0),
        };
        files::cache_key(self.path, (lungscope_slide::READER_VERSION, scale, settings))
    }

    /// Hashes of its location and of its content, which a result records. A result that shares neither with a case
    /// belongs to another case of the same name.
    pub fn identity_hashes(self) -> Result<[String; 2]> {
        let (part_of_file, content) = match self.source {
            Source::Slide | Source::Scan(None) | Source::FeatureFile => (String::new(), files::content_id(self.path)?),
            // Another lesion or series of the same scan is another case.
            Source::Scan(Some(lesion)) => (format!("{}{}", lesion.seed, self.seeding.series), shortened(&lesion.key())),
            Source::Row(row) => (row.name.clone(), shortened(&row.fingerprint())),
        };
        let path = self.path.canonicalize().reading(self.path)?.into_os_string().into_encoded_bytes();
        let location = files::sha256([path, part_of_file.into()].concat());
        Ok([shortened(&location), content])
    }

    /// Every hash of its content that a result may have recorded, starting with the one in [`Self::identity_hashes`].
    pub fn content_ids(self) -> Result<Vec<String>> {
        match self.source {
            Source::Slide | Source::Scan(None) | Source::FeatureFile => files::content_ids(self.path),
            Source::Scan(Some(_)) | Source::Row(_) => {
                let [_, content] = self.identity_hashes()?;
                Ok(vec![content])
            }
        }
    }
}
