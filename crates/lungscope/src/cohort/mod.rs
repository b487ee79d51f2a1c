//! Cases, from a sheet or from files and folders, and how they are split by patient.

pub(crate) mod annotations;
pub(crate) mod checks;
mod clinical;
pub(crate) mod columns;
mod identity;
mod inputs;
pub(crate) mod leakage;
pub(crate) mod markers;
mod names;
pub(crate) mod remarks;
mod sheet;
pub(crate) mod split;
mod supplements;
pub(crate) mod tcga;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use identity::same_file_keys;
pub(crate) use inputs::{PREVIEW_SUFFIX, gather, gather_slides};
use lungscope_slide::{MicronsPerPixel, Slide};
use markers::MarkerValues;
pub(crate) use names::{assign_ids, name_of, numbered, with_folder};
use names::{is_slide_or_features, known_extensions};
pub(crate) use sheet::{Sheet, known_text, merge_site_spellings, site_of};
use split::Partition;
pub use supplements::Supplements;
pub(crate) use supplements::check_groups;

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::table::key;
use crate::features::bag;
use crate::input::scans::Lesion;
use crate::input::scans::seed::Seeding;

/// A scan counts as this many bytes, so that several are read side by side.
const SCAN_WEIGHT: u64 = 4 << 20;

/// One slide, image, scan, feature file or row of features, with what is known about it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Case {
    /// Unique among the cases of a job, and safe as a file name.
    pub id: String,
    pub path: PathBuf,
    /// The sheet's row.
    pub line: u64,
    /// As it was typed. This and the two below are empty where unknown.
    pub label: String,
    pub patient: String,
    pub site: String,
    pub side: Option<Partition>,
    /// Replaces the scale that the file states.
    pub mpp: Option<f64>,
    /// Each annotator's name and outlines, if they are not beside the slide.
    pub annotations: Vec<(String, PathBuf)>,
    pub markers: MarkerValues,
    pub remarks: remarks::Remarks,
    pub seeding: Seeding,
    /// What a scan shows round its seed, once it has been opened.
    pub lesion: Option<Arc<Lesion>>,
    /// Its features, if `path` is a table of them.
    pub row: Option<columns::FeatureRow>,
}

impl AsRef<Case> for Case {
    fn as_ref(&self) -> &Case {
        self
    }
}

impl Case {
    pub fn is_stored_features(&self) -> bool {
        self.row.is_some() || bag::EXTENSIONS.contains(&files::extension(&self.path).as_str())
    }

    /// Tells the cases of one file apart: a scan's lesions and series, or a table's rows.
    pub fn part(&self) -> String {
        format!("{:?}", (&self.seeding, self.row.as_ref().map(|_| self.line)))
    }

    pub fn is_resection(&self) -> bool {
        let kinds =
            ["resection", "surgical resection", "wedge resection", "segmentectomy", "lobectomy", "pneumonectomy"];
        self.remarks.specimen().is_some_and(|specimen| kinds.map(key).contains(&key(specimen)))
    }

    pub fn open_slide(&self) -> Result<Slide> {
        let refuse = |cause| Err(Error::file(&self.path, cause));
        match Slide::open(&self.path, self.mpp.map(MicronsPerPixel)) {
            Err(_) if self.open_scan().map_or_else(|error| error.needs_choice(), |_| true) => {
                refuse("is a scan, and this recipe reads slides. Use a CT recipe or model, such as --recipe ct")
            }
            Ok(_) if self.seeding != Seeding::default() => {
                refuse("is a slide, which has no seed or series. Leave those out")
            }
            slide => Ok(slide?),
        }
    }

    /// The file's size, as a measure of the work that it holds.
    pub fn weight(&self) -> u64 {
        match self.lesion.is_some() || self.seeding != Seeding::default() {
            _ if self.row.is_some() => 1,
            true => SCAN_WEIGHT,
            false => {
                let sizes = lungscope_slide::slide_files(&self.path).into_iter().flat_map(std::fs::metadata);
                sizes.map(|file| file.len()).sum::<u64>().max(1)
            }
        }
    }

    /// Who the case belongs to; a case without a patient stands for one of its own.
    pub fn patient_name(&self) -> &str {
        if self.patient.is_empty() { &self.id } else { &self.patient }
    }

    pub fn patient_key(&self) -> String {
        patient_key(self.patient_name())
    }
}

/// Ids that differ only in letter case, or as 7 and 7.0 do, are one patient: parting them could put a patient on both
/// sides of a split.
pub(crate) fn patient_key(patient: &str) -> String {
    crate::base::table::without_point(patient).to_lowercase()
}
