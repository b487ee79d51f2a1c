//! The sheet: one row for each case.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::remarks::{RemarkColumns, Remarks};
use super::split::Partition;
use super::{Case, assign_ids, columns, markers};
use crate::base::context::Progress;
use crate::base::error::Result;
use crate::base::table::{LABEL, PATH, PATIENT, SITE, Spellings, Table, known_text, within};
use crate::input::Source;
use crate::input::paths::{is_slide_or_features, known_extensions};
use crate::input::scans::seed::Seeding;
use crate::recipe::{HeadKind, Recipe};

const ROW_LIMIT: usize = 200_000;
pub(super) const SPLIT: Spellings = &["split", "set", "subset", "partition"];
const ANNOTATIONS: Spellings = &["annotations", "annotation", "outlines", "xml", "geojson", "roi"];
const MPP: Spellings = &["mpp", "slidempp", "micronsperpixel", "µmpx", "umpx"];

/// A sheet's cases, with every fault found so far, so that a job can add its own and list them all at once.
pub(crate) struct Sheet {
    pub path: PathBuf,
    pub cases: Vec<Case>,
    pub has_labels: bool,
    pub has_patients: bool,
    pub problems: Vec<String>,
}

impl Sheet {
    pub fn table(path: &Path) -> Result<Table> {
        Table::read(path, &[PATH, LABEL, PATIENT], ROW_LIMIT)
    }

    /// `by` names columns to group figures by. Fails only if the file is no table of cases at all.
    pub fn read(path: &Path, recipe: &Recipe, by: &[String]) -> Result<Self> {
        let table = Self::table(path)?;
        let remark_columns = RemarkColumns::of(&table, by);
        let is_features = recipe.head.kind == HeadKind::Classical
            && (table.column(PATH)?.is_none() || columns::is_from_pyradiomics(&table));
        let file = (!is_features).then(|| table.required_column(PATH)).transpose()?;
        let [label, patient, site, split, mpp] = [LABEL, PATIENT, SITE, SPLIT, MPP].map(|name| table.column(name));
        let label = label?;
        let patient = patient?;
        let site = site?;
        let split = split?;
        let named = table.prefixed("annotations_");
        let annotators = table
            .column(ANNOTATIONS)?
            .map(|column| (column, ""))
            .into_iter()
            .chain(named)
            .filter(|_| !is_features)
            .collect::<Vec<_>>();
        let mut problems = Vec::new();
        let scales = mpp?.map(|column| table.numbers(column, &mut problems));
        let markers = markers::read_columns(&table, &recipe.markers, &mut problems)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let reads_scans = recipe.tiles.ct.is_some() && !is_features;
        let seedings = reads_scans.then(|| Seeding::read_columns(&table, folder, &mut problems)).transpose()?;
        let features = is_features.then(|| columns::read(&table, recipe, by, &mut problems)).transpose()?;
        let mut seedings = seedings.into_iter().flatten();
        let mut features = features.into_iter().flatten();
        let mut cases = Vec::new();
        for (index, (row, markers)) in table.rows.iter().zip(markers).enumerate() {
            let seeding = seedings.next().unwrap_or_default();
            let features = features.next();
            if let Some(file) = file.filter(|&file| row.filled(file).is_none()) {
                problems.push(table.problem(row, file, "is empty. Give the case's file, or remove the row"));
                continue;
            }
            let partition = split.and_then(|column| {
                let side = row.text(column).parse::<Partition>();
                side.map_err(|cause| problems.push(table.problem(row, column, cause))).ok()
            });
            let mut remarks = Remarks::default();
            remark_columns.read(row, &mut remarks);
            let case_path = row.filled(file).map_or(path.into(), |name| locate(folder, name, reads_scans));
            let source = features.map_or_else(|| Source::of_path(&case_path, reads_scans), Source::Row);
            cases.push(Case {
                remarks,
                id: String::new(),
                path: case_path,
                source,
                seeding,

                line: row.line,
                label: row.text(label).into(),
                patient: known_text(row.text(patient)).into(),
                site: site_of(row.text(site)).into(),
                partition,
                mpp: scales.as_ref().and_then(|scales| scales[index]),
                annotations: annotators
                    .iter()
                    .map(|&(column, annotator)| (annotator, known_text(row.text(column))))
                    .filter(|(_, name)| !name.is_empty())
                    .map(|(annotator, name)| (annotator.into(), within(folder, name)))
                    .collect(),
                markers,
            });
        }
        merge_site_spellings(&mut cases);
        assign_ids(&mut cases);
        Ok(Self { path: path.into(), cases, has_labels: label.is_some(), has_patients: patient.is_some(), problems })
    }

    /// Published tables of features have every patient, whether or not the histology is known.
    pub fn leave_out_unlabelled_rows(&mut self, progress: &dyn Progress) {
        let is_unknown = |case: &Case| self.has_labels && case.row().is_some() && known_text(&case.label).is_empty();
        let (unknown, known): (Vec<_>, _) = std::mem::take(&mut self.cases).into_iter().partition(is_unknown);
        self.cases = known;
        if !unknown.is_empty() {
            progress.note(&format!("leaving out {}, for want of a label", super::checks::rows(&unknown)));
        }
    }
}

pub(crate) fn site_of(cell: &str) -> &str {
    // A hospital's code in TCGA.
    if cell == "NA" { cell } else { known_text(cell) }
}

/// "Leeds" and "LEEDS" are one site, under its first spelling. As two, it would be trained on while it was held out.
pub(crate) fn merge_site_spellings<'a>(cases: impl IntoIterator<Item = &'a mut Case>) {
    let mut spellings = HashMap::new();
    for case in cases {
        case.site = spellings.entry(case.site.to_lowercase()).or_insert_with(|| case.site.clone()).clone();
    }
}

/// Finds a case's file, which CLAM's sheets name without its extension.
fn locate(folder: &Path, name: &str, is_scan: bool) -> PathBuf {
    let path = within(folder, name);
    if is_slide_or_features(&path) || path.is_file() || (is_scan && path.is_dir()) {
        return path;
    }
    let scans = lungscope_ct::EXTENSIONS.into_iter().filter(|_| is_scan);
    let mut completed = scans.chain(known_extensions()).map(|extension| within(folder, &format!("{name}.{extension}")));
    completed.find(|path| path.is_file()).unwrap_or(path)
}
