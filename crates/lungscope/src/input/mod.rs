//! The four kinds of input, and all that differs between them.
//!
//! A [`Source`] says which kind a case is. [`Input`] opens it, weighs it and identifies it, so that other code seldom
//! has to ask. Each kind has a module: `slide`, `scans`, `feature_file` and `row`.

pub(crate) mod appearance;
pub(crate) mod coverage;
pub(crate) mod facts;
pub(crate) mod feature_file;
mod identity;
pub(crate) mod paths;
pub(crate) mod positions;
pub(crate) mod properties;
pub(crate) mod row;
pub(crate) mod scans;
pub(crate) mod slide;

use std::path::Path;
use std::sync::Arc;

use lungscope_ct::Scan;
use lungscope_slide::{MicronsPerPixel, Slide};
use row::FeatureRow;
use scans::Lesion;
use scans::seed::Seeding;

use crate::base::error::{Error, Result};

/// A scan counts as this many bytes, so that several are read side by side.
const SCAN_WEIGHT: u64 = 4 << 20;

/// The kind of a case's input. It is decided once, when the case is found.
#[derive(Clone, Debug, Default)]
pub(crate) enum Source {
    /// A whole-slide image or a plain image.
    #[default]
    Slide,
    /// A CT scan, with the lesion at its seed point once the scan has been opened.
    Scan(Option<Arc<Lesion>>),
    /// A file of tile features.
    FeatureFile,
    /// One row of a table of features.
    Row(FeatureRow),
}

impl Source {
    /// The kind of the file or folder at `path`. A DICOM folder may be a slide or a scan, so for files with pixels it is
    /// the recipe that decides, by whether it `reads_scans`.
    pub fn of_path(path: &Path, reads_scans: bool) -> Self {
        if feature_file::is_feature_file(path) {
            Self::FeatureFile
        } else if reads_scans {
            Self::Scan(None)
        } else {
            Self::Slide
        }
    }

    /// Whether it must be encoded, as opposed to being features already.
    pub fn has_pixels(&self) -> bool {
        match self {
            Self::Slide | Self::Scan(_) => true,
            Self::FeatureFile | Self::Row(_) => false,
        }
    }

    /// In a sentence, why a scan or a row gives a model too little. For the other kinds their tiles tell.
    pub fn why_empty(&self) -> Option<String> {
        match self {
            Self::Scan(Some(lesion)) => {
                lesion.refusal().map(|cause| format!("The scan was not read: {}.", cause.trim_end_matches('.')))
            }
            Self::Row(_) => Some("Most of its features are blank.".into()),
            Self::Slide | Self::Scan(None) | Self::FeatureFile => None,
        }
    }
}

/// All that is needed to read one case.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub source: &'a Source,
    pub path: &'a Path,
    /// Replaces the scale that a slide states.
    pub mpp: Option<f64>,
    pub seeding: &'a Seeding,
}

impl Input<'_> {
    /// How much work it is to read, in bytes. Progress is counted in these.
    pub fn weight(self) -> u64 {
        match self.source {
            Source::Slide | Source::FeatureFile => {
                let files = lungscope_slide::slide_files(self.path).into_iter().flat_map(std::fs::metadata);
                files.map(|file| file.len()).sum::<u64>().max(1)
            }
            Source::Scan(_) => SCAN_WEIGHT,
            Source::Row(_) => 1,
        }
    }

    /// Fails, with the remedy, if the file is a scan after all, or if a slide was given a seed point.
    pub fn open_slide(self) -> Result<Slide> {
        let refuse = |cause| Err(Error::file(self.path, cause));
        match Slide::open(self.path, self.mpp.map(MicronsPerPixel)) {
            Err(_) if self.holds_a_scan() => {
                refuse("is a scan, and this recipe reads slides. Use a CT recipe or model, such as --recipe ct")
            }
            Ok(_) if *self.seeding != Seeding::default() => {
                refuse("is a slide, which has no seed or series. Leave those out")
            }
            slide => Ok(slide?),
        }
    }

    pub fn open_scan(self) -> Result<Scan> {
        let series = Some(self.seeding.series.as_str()).filter(|series| !series.is_empty());
        Ok(Scan::open(self.path, series)?)
    }

    fn holds_a_scan(self) -> bool {
        match self.open_scan() {
            Ok(_) => true,
            // It has several series.
            Err(error) => error.needs_choice(),
        }
    }
}
