//! Cases, from a sheet or from files and folders, and how they are split by patient.

pub(crate) mod checks;
mod clinical;
mod inputs;
pub(crate) mod markers;
pub(crate) mod remarks;
mod sheet;
pub(crate) mod split;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_slide::{MicronsPerPixel, Slide};

use crate::context::Progress;
use crate::error::{Error, Result};
use crate::features::bag;
use crate::files;
use crate::recipe::{Marker, Recipe};
use crate::table::{LABEL, PATH, PATIENT, key};
pub(crate) use inputs::{PREVIEW_SUFFIX, gather, gather_slides};
use markers::MarkerValues;
pub(crate) use sheet::{Sheet, known_text, site_of};
use split::Side;

/// One slide, image or feature file, with what is known about it.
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
    pub side: Option<Side>,
    /// Replaces the scale that the file states.
    pub mpp: Option<f64>,
    /// Each annotator's name and outlines, if they are not beside the slide.
    pub annotations: Vec<(String, PathBuf)>,
    pub markers: MarkerValues,
    pub remarks: remarks::Remarks,
}

impl AsRef<Case> for Case {
    fn as_ref(&self) -> &Case {
        self
    }
}

impl Case {
    pub fn is_stored_features(&self) -> bool {
        bag::EXTENSIONS.contains(&files::extension(&self.path).as_str())
    }

    pub fn is_resection(&self) -> bool {
        let kinds =
            ["resection", "surgical resection", "wedge resection", "segmentectomy", "lobectomy", "pneumonectomy"];
        self.remarks.specimen().is_some_and(|specimen| kinds.map(key).contains(&key(specimen)))
    }

    pub fn open_slide(&self) -> Result<Slide> {
        Ok(Slide::open(&self.path, self.mpp.map(MicronsPerPixel))?)
    }

    /// The file's size, as a measure of the work that it holds.
    pub fn weight(&self) -> u64 {
        std::fs::metadata(&self.path).map_or(0, |file| file.len()).max(1)
    }

    /// Who the case belongs to; a case without a patient stands for one of its own.
    pub fn patient_name(&self) -> &str {
        if self.patient.is_empty() { &self.id } else { &self.patient }
    }

    pub fn patient_key(&self) -> String {
        patient_key(self.patient_name())
    }
}

/// What the user adds to what the files and the sheet say.
#[derive(Clone, Debug, Default)]
pub struct Supplements {
    /// Replaces the scale, in µm/px, of every slide that has none in the sheet.
    pub slide_mpp: Option<f64>,
    /// A table of markers, joined by patient.
    pub clinical: Option<PathBuf>,
    /// Columns of the sheet or of that table, for each of whose values the report gives figures.
    pub by: Vec<String>,
}

impl Supplements {
    pub(crate) fn apply(&self, cases: &mut [Case], markers: &[Marker], progress: &dyn Progress) -> Result<()> {
        for case in cases.iter_mut() {
            case.mpp = case.mpp.or(self.slide_mpp);
        }
        self.clinical.as_ref().map_or(Ok(()), |table| clinical::join(cases, table, markers, &self.by, progress))?;
        check_groups(cases.iter(), &self.by)
    }

    /// Turns the recipe's clinical columns into markers, as `sheet` or the clinical table has them.
    pub(crate) fn adopt_clinical_columns(&self, sheet: &Path, recipe: &mut Recipe) -> Result<()> {
        if recipe.clinical.columns.is_empty() {
            return Ok(());
        }
        let tables = [Some(Sheet::table(sheet)?), self.clinical.as_deref().map(clinical::table).transpose()?];
        for name in std::mem::take(&mut recipe.clinical.columns) {
            if [LABEL, PATIENT, PATH].concat().contains(&key(&name).as_str()) {
                return Err(Error::Request(format!(
                    "clinical.columns has \"{name}\", which gives the answer away. Remove it"
                )));
            }
            let found = tables.iter().flatten().find_map(|table| markers::describe(table, &name).transpose());
            let missing = || {
                Error::file(
                    sheet,
                    format!("has no column \"{name}\", nor has a clinical table. Correct clinical.columns"),
                )
            };
            let marker = found.ok_or_else(missing)??;
            if !recipe.markers.iter().any(|known| known.keys().contains(&key(&name))) {
                recipe.markers.push(Marker { decisions: recipe.clinical.decisions.clone(), ..marker });
            }
        }
        Ok(())
    }
}

/// Fails if no case has one of the columns named in `by`.
pub(crate) fn check_groups<'a>(cases: impl Iterator<Item = &'a Case> + Clone, by: &[String]) -> Result<()> {
    let is_found =
        |name: &String| cases.clone().flat_map(|case| &case.remarks.groups).any(|(own, _)| key(own) == key(name));
    let missing = by.iter().find(|name| !is_found(name));
    missing
        .map_or(Ok(()), |name| Err(Error::Request(format!("--by {name}: there is no such column. Check its header"))))
}

/// Ids that differ only in letter case are one patient: parting them could put a patient on both sides of a split.
pub(crate) fn patient_key(patient: &str) -> String {
    patient.to_lowercase()
}

fn known_extensions() -> impl Iterator<Item = &'static str> {
    lungscope_slide::EXTENSIONS.iter().copied().chain(bag::EXTENSIONS)
}

fn is_case_file(path: &Path) -> bool {
    let extension = files::extension(path);
    known_extensions().any(|known| known == extension)
}

/// The file name less its known extension. Other dots stay, as TCGA names need them.
fn name_of(path: &Path) -> String {
    let name = if is_case_file(path) { path.file_stem() } else { path.file_name() };
    let name = name.unwrap_or_default().to_string_lossy();
    let name = name.strip_suffix(".ome").unwrap_or(&name);
    // "." and ".." would name a folder other than the case's own.
    if name.trim_matches('.').is_empty() { "case".into() } else { name.into() }
}

/// Names each case after its file. Namesakes gain their folder's name and, if need be, a number.
fn assign_ids(cases: &mut [Case]) {
    // Some file systems ignore letter case.
    let folded = |name: &str| name.to_lowercase();
    let uses = cases.iter().map(|case| folded(&name_of(&case.path))).counts();
    let mut taken: HashSet<_> = uses.iter().filter(|(_, uses)| **uses == 1).map(|(name, _)| name.clone()).collect();
    for case in cases {
        let name = name_of(&case.path);
        case.id = if uses[&folded(&name)] == 1 {
            name
        } else {
            let folder = case.path.parent().and_then(Path::file_name);
            let base = folder.map_or(name.clone(), |folder| format!("{}_{name}", folder.to_string_lossy()));
            let mut ids = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}-{number}")));
            ids.find(|id| taken.insert(folded(id))).expect("the numbers never end")
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_their_dots_and_zeros_and_never_collide() {
        let paths =
            ["007.svs", "T-1.d4ff.SVS", "T-1.36ff.svs", "a/s.svs", "b/s.svs", "b/S.png", "a_s.h5", "x.y", "...svs"];
        let mut cases = paths.map(|path| Case { path: path.into(), ..Case::default() });
        assign_ids(&mut cases);
        let expected = ["007", "T-1.d4ff", "T-1.36ff", "a_s-2", "b_s", "b_S-2", "a_s", "x.y", "case"];
        assert_eq!(cases.map(|case| case.id), expected);
    }
}
