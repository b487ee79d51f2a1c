//! `sheet`: from the way that a cohort was delivered to a sheet.

mod sources;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_report::{Cell, CsvWriter};
use regex_lite::Regex;
use sources::{Listing, SheetRow};

use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result, some_of};
use crate::base::files;
use crate::base::table::within;
use crate::base::text::counted;
use crate::cohort;
use crate::cohort::tcga::Barcode;
use crate::input::paths::name_of;
use crate::recipe::Recipe;

/// Writes the sheet of a folder with one subfolder a class, of another tool's sheet, or of a download from the GDC.
#[derive(Clone, Debug, Default)]
pub struct MakeSheet {
    /// The slides, images or feature files, at any depth.
    pub folder: PathBuf,
    /// A sheet that names them, such as CLAM's or the GDC's. Without one, the subfolders are the classes.
    pub table: Option<PathBuf>,
    /// A regular expression that finds the patient in a file's path within the folder: its first group, or its match.
    pub patient: Option<String>,
    /// The CSV file to write.
    pub output: PathBuf,
    /// Whether that file may be replaced.
    pub overwrite: bool,
}

/// A sheet that was written.
#[derive(Debug)]
pub struct MadeSheet {
    /// Each label, in order, with its number of cases.
    pub labels: Vec<(String, usize)>,
    /// The files and rows that were left out.
    pub failures: Vec<Error>,
}

impl MakeSheet {
    /// Fails if there is no case to write.
    pub fn run(&self, context: &Context) -> Result<MadeSheet> {
        if files::extension(&self.output) != "csv" {
            return Err(Error::file(&self.output, "is not the name of a CSV file. Give one such as -o cohort.csv"));
        }
        let _lock = files::Lock::file(&self.output)?;
        self.check_paths()?;
        let pattern = self.patient.as_deref().map(Regex::new).transpose();
        let pattern =
            pattern.map_err(|cause| Error::Request(format!("--patient is not a valid regular expression: {cause}")))?;
        let found = cohort::gather(std::slice::from_ref(&self.folder), &Recipe::default(), None)?
            .into_iter()
            .map(|case| case.path);
        let Listing { mut entries, columns, failures } = sources::list(&self.folder, self.table.as_deref(), found)?;
        if entries.is_empty() {
            return Err(Error::Table {
                path: self.folder.clone(),
                problems: failures.iter().map(Error::to_string).collect(),
            });
        }
        entries.iter_mut().for_each(|entry| self.complete(entry, pattern.as_ref()));
        notes(&entries).for_each(|note| context.progress.note(&note));
        self.write(&entries, &columns)?;
        let labels = entries.into_iter().map(|entry| entry.label).sorted().dedup_with_count();
        Ok(MadeSheet { labels: labels.map(|(cases, label)| (label, cases)).collect(), failures })
    }

    fn check_paths(&self) -> Result<()> {
        if self.output.exists() && !self.overwrite {
            return Err(Error::file(&self.output, "exists already. Give another name, or --overwrite"));
        }
        if let Some(table) = &self.table
            && let (Ok(table), Ok(output)) = (table.canonicalize(), self.output.canonicalize())
            && table == output
        {
            return Err(Error::file(&self.output, "is the table that is being read. Give another name"));
        }
        if !self.folder.is_dir() {
            return Err(Error::file(&self.folder, "is not a folder. Give the slides' folder, and a sheet as --table"));
        }
        Ok(())
    }

    /// Fills what the source left blank from the pattern, and then from a TCGA barcode.
    fn complete(&self, entry: &mut SheetRow, pattern: Option<&Regex>) {
        let within = slashed(entry.path.strip_prefix(&self.folder).unwrap_or(&entry.path));
        let matched = pattern.and_then(|pattern| pattern.captures(&within));
        let matched = matched.and_then(|groups| groups.get(1).or(groups.get(0)));
        let fill = |cell: &mut String, value: Option<&str>| {
            if cell.is_empty() {
                cell.extend(value);
            }
        };
        fill(&mut entry.patient, matched.map(|matched| matched.as_str()));
        if let Some(barcode) = Barcode::within(&name_of(&entry.path)) {
            fill(&mut entry.patient, Some(&barcode.patient));
            fill(&mut entry.site, Some(&barcode.site));
            fill(&mut entry.tissue, barcode.tissue);
            fill(&mut entry.preparation, barcode.preparation);
        }
    }

    /// Leaves out a column that is blank throughout.
    fn write(&self, entries: &[SheetRow], others: &[String]) -> Result<()> {
        let sheet_folder =
            self.output.parent().filter(|sheet_folder| *sheet_folder != Path::new("")).unwrap_or(Path::new("."));
        files::prepare_folder(sheet_folder)?;
        let folder = self.folder.canonicalize().reading(&self.folder)?;
        let sheet_folder = sheet_folder.canonicalize().reading(sheet_folder)?;
        let start = pathdiff::diff_paths(&folder, &sheet_folder).unwrap_or(folder);
        let table = self.table.as_ref().and_then(|table| table.canonicalize().ok()?.parent().map(PathBuf::from));
        // A cell may name a file, such as of annotations, relative to the table. It must now be relative to the sheet.
        let relocated = |cell: &String| {
            let file = table.as_ref().map(|folder| within(folder, cell)).filter(|file| file.is_file());
            file.and_then(|file| pathdiff::diff_paths(file, &sheet_folder)).map_or(cell.clone(), |file| slashed(&file))
        };
        let row = |entry: &SheetRow| {
            let path = slashed(&start.join(entry.path.strip_prefix(&self.folder).unwrap_or(&entry.path)));
            let cells = [&path, &entry.label, &entry.patient, &entry.site, &entry.tissue, &entry.preparation];
            cells.into_iter().cloned().chain(entry.others.iter().map(relocated)).collect_vec()
        };
        let headers = ["path", "label", "patient", "site", "tissue", "preparation"].map(String::from);
        let rows = [[&headers, others].concat()].into_iter().chain(entries.iter().map(row)).collect_vec();
        let filled =
            (0..rows[0].len()).filter(|&column| rows[1..].iter().any(|row| !row[column].is_empty())).collect_vec();
        files::write_with(&self.output, |out| {
            // Without the mark, Excel takes UTF-8 for its own code page.
            if !rows.iter().flatten().all(|cell| cell.is_ascii()) {
                std::io::Write::write_all(out, "\u{feff}".as_bytes())?;
            }
            let mut table = CsvWriter::new(out);
            rows.iter().try_for_each(|row| table.row(filled.iter().map(|&column| Cell::Text(&row[column]))))?;
            table.finish()
        })
    }
}

fn slashed(path: &Path) -> String {
    let text = path.to_string_lossy();
    // Such a prefix, which Windows puts on a path to another drive, works only with backslashes.
    text.trim_start_matches(r"\\?\").replace(std::path::MAIN_SEPARATOR, "/")
}

/// What the user must still look at.
fn notes(entries: &[SheetRow]) -> impl Iterator<Item = String> {
    let unknown = entries.iter().filter(|entry| entry.patient.is_empty()).count();
    let patients = (unknown > 0).then(|| {
        let cases = counted(unknown, "case");
        format!("No patient is known for {cases}, and `train` needs them. Fill in a patient column, or give --patient.")
    });
    let labels =
        |tissue: &'static str| entries.iter().filter(move |entry| entry.tissue == tissue).map(|entry| &entry.label);
    let of_tumours = labels("tumour").unique().collect_vec();
    let shared = labels("normal").filter(|label| !label.is_empty() && of_tumours.contains(label)).collect_vec();
    let normal = (!shared.is_empty()).then(|| {
        let slides = counted(shared.len(), "slide");
        let labels = some_of(shared.iter().unique());
        format!("The barcode says normal tissue for {slides} labelled {labels}. Check the rows whose tissue is normal.")
    });
    patients.into_iter().chain(normal)
}
