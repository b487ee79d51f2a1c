//! The sheet: one row for each case.

use crate::base::table::Row;
use itertools::izip;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::other_columns::OtherCells;
use super::remarks::{RemarkColumns, Remarks};
use super::split::Partition;
use super::{Case, assign_ids, columns, markers};
use crate::base::context::Progress;
use crate::base::error::Result;
use crate::base::table::{LABEL, PATH, PATIENT, SITE, Spellings, Table, key, known_text, within};
use crate::input::Source;
use crate::input::paths::{is_slide_or_features, known_extensions};
use crate::input::scans::seed::{self, Seeding};
use crate::recipe::{Recipe, Target};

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

    /// `by` names columns to group metrics by. Fails only if the file is no table of cases at all.
    pub fn read(path: &Path, recipe: &Recipe, by: &[String]) -> Result<Self> {
        let table = Self::table(path)?;
        let remark_columns = RemarkColumns::of(&table, by);
        let is_features = recipe.head.capabilities.takes_feature_tables
            && (table.column(PATH)?.is_none() || columns::is_from_pyradiomics(&table));
        let file = if is_features { None } else { Some(table.required_column(PATH)?) };
        let label = match &recipe.target {
            None => table.column(LABEL)?,
            Some(Target::Label(name)) => table.column_where(|header| key(header) == key(name))?,
            Some(Target::Value(_) | Target::Survival(_)) => None,
        };
        let patient = table.column(PATIENT)?;
        let site = table.column(SITE)?;
        let split = table.column(SPLIT)?;
        let scale = table.column(MPP)?;
        let mut annotators = annotation_columns(&table)?;
        if is_features {
            annotators.clear();
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        let reads_scans = recipe.is_for_ct() && !is_features;

        // These are read a column at a time, since a number's notation depends on the others in its column.
        let mut problems = Vec::new();
        let row_count = table.rows.len();
        let scales = match scale {
            Some(column) => table.numbers(column, &mut problems),
            None => vec![None; row_count],
        };
        let markers = markers::read_columns(&table, &recipe.markers, &mut problems)?;
        let seedings = if reads_scans {
            Seeding::read_columns(&table, folder, &mut problems)?
        } else {
            vec![Seeding::default(); row_count]
        };
        let features = if is_features { columns::read(&table, recipe, by, &mut problems)? } else { Vec::new() };

        let feature_names: HashSet<_> = features.iter().take(1).flat_map(|row| row.columns.iter()).cloned().collect();
        let others = OtherCells::read(&table, patient, |column, header| {
            // What the model is given is meant to predict the label.
            let marker = markers::recognise(&recipe.markers, header);
            let is_input = feature_names.contains(header)
                || marker.is_some_and(|(marker, _)| !recipe.markers[marker].baseline)
                || (reads_scans && seed::COLUMNS.iter().any(|spellings| spellings.contains(&key(header).as_str())));
            let is_known =
                [file, label, patient, site, split, scale].contains(&Some(column)) || recipe.is_target_column(header);
            is_input || is_known || remark_columns.is_reader(column) || annotators.iter().any(|(at, _)| *at == column)
        });

        let mut features = features.into_iter();
        let mut cases = Vec::new();
        for (row, mpp, markers, seeding, others) in izip!(&table.rows, scales, markers, seedings, others) {
            if let Some(column) = file
                && row.filled(column).is_none()
            {
                problems.push(table.problem(row, column, "is empty. Give the case's file, or remove the row"));
                continue;
            }
            let case_path = row.filled(file).map_or(path.into(), |name| locate(folder, name, reads_scans));
            let mut remarks = Remarks { others, ..Remarks::default() };
            remark_columns.read(row, &mut remarks);
            cases.push(Case {
                id: String::new(),
                source: features.next().map_or_else(|| Source::of_path(&case_path, reads_scans), Source::Row),
                path: case_path,
                line: row.line,
                label: row.text(label).into(),
                patient: known_text(row.text(patient)).into(),
                site: site_of(row.text(site)).into(),
                response: None,
                counted_as: None,
                partition: split.and_then(|column| read_partition(&table, row, column, &mut problems)),
                mpp,
                annotations: annotation_files(row, &annotators, folder),
                markers,
                remarks,
                seeding,
            });
        }
        merge_site_spellings(&mut cases);
        assign_ids(&mut cases);
        Ok(Self { path: path.into(), cases, has_labels: label.is_some(), has_patients: patient.is_some(), problems })
    }

    /// Published tables of features have every patient, whether or not the histology is known.
    pub(super) fn leave_out_unlabelled_rows(&mut self, progress: &dyn Progress) {
        let is_unknown = |case: &Case| self.has_labels && case.row().is_some() && known_text(&case.label).is_empty();
        let (unknown, known): (Vec<_>, _) = std::mem::take(&mut self.cases).into_iter().partition(is_unknown);
        self.cases = known;
        if !unknown.is_empty() {
            progress.note(&format!("leaving out {}: the label is missing", super::checks::rows(&unknown)));
        }
    }
}

/// Each column of annotation files, with its annotator's name. The plain `annotations` column has none.
fn annotation_columns(table: &Table) -> Result<Vec<(usize, &str)>> {
    let unnamed = table.column(ANNOTATIONS)?.map(|column| (column, ""));
    Ok(unnamed.into_iter().chain(table.prefixed("annotations_")).collect())
}

/// Each annotator's name and file in one row of a sheet in `folder`.
fn annotation_files(row: &Row, annotators: &[(usize, &str)], folder: &Path) -> Vec<(String, PathBuf)> {
    let cells = annotators.iter().map(|&(column, annotator)| (annotator, known_text(row.text(column))));
    let filled = cells.filter(|(_, name)| !name.is_empty());
    filled.map(|(annotator, name)| (annotator.into(), within(folder, name))).collect()
}

fn read_partition(table: &Table, row: &Row, column: usize, problems: &mut Vec<String>) -> Option<Partition> {
    match row.text(column).parse() {
        Ok(partition) => Some(partition),
        Err(cause) => {
            problems.push(table.problem(row, column, cause));
            None
        }
    }
}

pub(crate) fn site_of(cell: &str) -> &str {
    // In TCGA, "NA" is a hospital's code and not a missing value.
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
    let scan_extensions = if is_scan { &lungscope_ct::EXTENSIONS[..] } else { &[] };
    let extensions = scan_extensions.iter().copied().chain(known_extensions());
    let mut completed = extensions.map(|extension| within(folder, &format!("{name}.{extension}")));
    completed.find(|path| path.is_file()).unwrap_or(path)
}
