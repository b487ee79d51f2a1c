//! A case: one input, with what the sheet says about it.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lungscope_ct::Scan;
use lungscope_slide::Slide;
use lungscope_stats::Response;

use super::markers::MarkerValues;
use super::remarks::Remarks;
use super::split::Partition;
use crate::base::context::Weighted;
use crate::base::error::Result;
use crate::base::table::{key, without_point};
use crate::input::row::FeatureRow;
use crate::input::scans::Lesion;
use crate::input::scans::seed::Seeding;
use crate::input::{Input, Source};
use crate::recipe::Tiles;

const RESECTIONS: [&str; 6] =
    ["resection", "surgical resection", "wedge resection", "segmentectomy", "lobectomy", "pneumonectomy"];

/// One slide, image, scan, feature file or row of features, with what is known about it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Case {
    /// Unique among the cases of a job, and safe as a file name.
    pub id: String,
    pub path: PathBuf,
    pub source: Source,
    /// The sheet's row, or 0 if the case is not from a sheet.
    pub line: u64,
    /// As it was typed. This and the two below are empty where unknown.
    pub label: String,
    pub patient: String,
    pub site: String,
    /// The numeric or survival target, if the job has one.
    pub response: Option<Response>,
    /// Another patient with whom this one shares a file or an image. The metrics count the two as one.
    pub counted_as: Option<String>,
    /// From the sheet's `split` column.
    pub partition: Option<Partition>,
    /// Replaces the scale that the file states.
    pub mpp: Option<f64>,
    /// Each annotator's name and file, if the annotations are not beside the slide.
    pub annotations: Vec<(String, PathBuf)>,
    pub markers: MarkerValues,
    pub remarks: Remarks,
    pub seeding: Seeding,
}

impl Case {
    /// A case of which nothing is known but its file. See [`Source::of_path`].
    pub fn at(path: &Path, reads_scans: bool) -> Self {
        Self { path: path.into(), source: Source::of_path(path, reads_scans), ..Self::default() }
    }

    /// Who the case belongs to. A case without a patient counts as a patient of its own.
    pub fn patient_name(&self) -> &str {
        if self.patient.is_empty() { &self.id } else { &self.patient }
    }

    pub fn patient_key(&self) -> String {
        patient_key(self.patient_name())
    }

    /// The same for all cases that are not independent of each other, and so are resampled together.
    pub fn cluster_key(&self) -> String {
        patient_key(self.counted_as.as_deref().unwrap_or(self.patient_name()))
    }

    pub fn is_resection(&self) -> bool {
        self.remarks.specimen().is_some_and(|specimen| RESECTIONS.map(key).contains(&key(specimen)))
    }

    /// Tells the cases of one file apart: a scan's lesions and series, or a table's rows.
    pub(super) fn part_of_file(&self) -> String {
        format!("{:?}", (&self.seeding, self.row().map(|_| self.line)))
    }

    /// Whether it must be encoded, as opposed to being features already.
    pub fn has_pixels(&self) -> bool {
        self.source.has_pixels()
    }

    /// Its features, if it is a row of a table.
    pub fn row(&self) -> Option<&FeatureRow> {
        if let Source::Row(row) = &self.source { Some(row) } else { None }
    }

    pub fn row_mut(&mut self) -> Option<&mut FeatureRow> {
        if let Source::Row(row) = &mut self.source { Some(row) } else { None }
    }

    /// What it shows round its seed point, if it is a scan that has been opened.
    pub fn lesion(&self) -> Option<&Lesion> {
        if let Source::Scan(lesion) = &self.source { lesion.as_deref() } else { None }
    }

    pub fn with_lesion(&self, lesion: Arc<Lesion>) -> Self {
        Self { source: Source::Scan(Some(lesion)), ..self.clone() }
    }

    /// The case with its lesion, if it is a scan. The other kinds are read as they are needed.
    pub fn opened(&self, tiles: &Tiles) -> Result<Cow<'_, Self>> {
        let (Source::Scan(None), Some(settings)) = (&self.source, &tiles.ct) else { return Ok(Cow::Borrowed(self)) };
        let lesion = Lesion::read(self.input(), settings, tiles)?;
        Ok(Cow::Owned(self.with_lesion(Arc::new(lesion))))
    }

    /// Whether a result that `recorded` this hash of the content came from this case, or from a copy of its file.
    pub fn has_content(&self, recorded: &str) -> Result<bool> {
        Ok(self.content_ids()?.iter().any(|id| id == recorded))
    }
}

/// Shorthands for the methods of [`Input`], where they are described.
impl Case {
    pub fn input(&self) -> Input<'_> {
        Input { source: &self.source, path: &self.path, mpp: self.mpp, seeding: &self.seeding }
    }

    pub fn weight(&self) -> u64 {
        self.input().weight()
    }

    pub fn open_slide(&self) -> Result<Slide> {
        self.input().open_slide()
    }

    pub fn open_scan(&self) -> Result<Scan> {
        self.input().open_scan()
    }

    pub fn fingerprint(&self) -> Result<String> {
        self.input().fingerprint()
    }

    pub fn cache_key(&self, settings: impl serde::Serialize) -> Result<String> {
        self.input().cache_key(settings)
    }

    pub fn identity_hashes(&self) -> Result<[String; 2]> {
        self.input().identity_hashes()
    }

    pub fn content_ids(&self) -> Result<Vec<String>> {
        self.input().content_ids()
    }
}

impl AsRef<Case> for Case {
    fn as_ref(&self) -> &Case {
        self
    }
}

/// Whatever holds a case is as much work as the case.
impl<C: AsRef<Case>> Weighted for C {
    fn weight(&self) -> u64 {
        self.as_ref().input().weight()
    }
}

/// Ids that differ only in letter case, or as 7 and 7.0 do, are one patient: parting them could put a patient on both
/// sides of a split.
pub(crate) fn patient_key(patient: &str) -> String {
    without_point(patient).to_lowercase()
}
