//! What the command line adds to a job's cases.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{Case, Sheet, clinical, markers, targets};
use crate::base::context::Progress;
use crate::base::error::{Error, Result};
use crate::base::table::{LABEL, PATH, PATIENT, key};
use crate::input::scans::seed::Seeding;
use crate::recipe::{Marker, Recipe};

/// What the user adds to what the files and the sheet say.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Supplements {
    /// Replaces the scale, in µm/px, of every slide that has none in the sheet.
    pub slide_mpp: Option<f64>,
    /// A table of markers, joined by patient.
    pub clinical: Option<PathBuf>,
    /// Columns of the sheet or of that table, for each of whose values the report gives metrics.
    pub by: Vec<String>,
    /// The seed point of a single scan, and the series of every scan that has none in the sheet.
    pub seeding: Seeding,
}

impl Supplements {
    pub(crate) fn apply(&self, cases: &mut [Case], markers: &[Marker], progress: &dyn Progress) -> Result<()> {
        self.join(cases, markers, false, progress)
    }

    /// Reads a sheet for training or testing. Also gives how many cases it left out for want of a label or a target.
    pub(crate) fn read_labelled(
        &self,
        path: &Path,
        recipe: &Recipe,
        progress: &dyn Progress,
    ) -> Result<(Sheet, usize)> {
        let mut sheet = Sheet::read(path, recipe, &self.by)?;
        self.join(&mut sheet.cases, &recipe.markers, recipe.target.is_some(), progress)?;
        let listed = sheet.cases.len();
        match &recipe.target {
            Some(target) => targets::read(&mut sheet, target, self.clinical.as_deref(), progress)?,
            None => sheet.leave_out_unlabelled_rows(progress),
        }
        let unlabelled = listed - sheet.cases.len();
        Ok((sheet, unlabelled))
    }

    fn join(&self, cases: &mut [Case], markers: &[Marker], has_target: bool, progress: &dyn Progress) -> Result<()> {
        let count = cases.len();
        for case in cases.iter_mut() {
            case.seeding.merge_options(&self.seeding, count)?;
            case.mpp = case.mpp.or(self.slide_mpp);
        }
        if let Some(table) = &self.clinical {
            clinical::join(cases, table, markers, &self.by, has_target, progress)?;
        }
        check_groups(cases.iter(), &self.by)
    }

    /// The recipe with its clinical columns and baselines as markers, as `sheet` or the clinical table has them.
    pub(crate) fn with_clinical_columns(&self, mut recipe: Recipe, sheet: &Path) -> Result<Recipe> {
        if recipe.clinical.columns.is_empty() && recipe.clinical.baselines.is_empty() {
            return Ok(recipe);
        }
        let mut tables = vec![Sheet::table(sheet)?];
        tables.extend(self.clinical.as_deref().map(clinical::table).transpose()?);
        let is_new = |name: &str, markers: &[Marker]| !markers.iter().any(|known| known.keys().contains(&key(name)));
        for name in std::mem::take(&mut recipe.clinical.columns) {
            if [LABEL, PATIENT, PATH].concat().contains(&key(&name).as_str()) {
                return Err(Error::Request(format!(
                    "clinical.columns has \"{name}\", which would leak the label. Remove it"
                )));
            }
            let found = tables.iter().find_map(|table| markers::describe(table, &name, false).transpose());
            let missing = format!("has no column \"{name}\", nor has a clinical table. Correct clinical.columns");
            let marker = found.ok_or_else(|| Error::file(sheet, missing))??;
            if is_new(&name, &recipe.markers) {
                recipe.markers.push(Marker { decisions: recipe.clinical.decisions.clone(), ..marker });
            }
        }
        for names in &recipe.clinical.baselines {
            let names = names.split('|').map(|name| name.trim().to_owned()).collect_vec();
            let mut columns = itertools::iproduct!(&tables, &names);
            let found = columns.find_map(|(table, name)| markers::describe(table, name, true).transpose());
            if let Some(marker) = found.transpose()?
                && is_new(&marker.name, &recipe.markers)
            {
                recipe.markers.push(Marker { aliases: names, ..marker });
            }
        }
        Ok(recipe)
    }
}

/// Fails if no case has one of the columns named in `by`.
pub(crate) fn check_groups<'a>(cases: impl Iterator<Item = &'a Case> + Clone, by: &[String]) -> Result<()> {
    for name in by {
        let mut groups = cases.clone().flat_map(|case| &case.remarks.groups);
        if !groups.any(|(header, _)| key(header) == key(name)) {
            return Err(Error::Request(format!("--by {name}: there is no such column. Check its header")));
        }
    }
    Ok(())
}
