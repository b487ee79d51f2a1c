//! The three ways in which a cohort comes: sorted into folders, with another tool's sheet, or from the GDC.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use crate::base::error::{Error, FileContext, Result, some_of};
use crate::base::files;
use crate::base::table::{LABEL, PATH, PATIENT, Row, SITE, Spellings, Table, key};
use crate::cohort::Sheet;
use crate::cohort::remarks::PREPARATION;
use crate::cohort::split::Partition;
use crate::cohort::tcga::Barcode;
use crate::input::feature_file::h5;
use crate::input::paths::name_of;

const TISSUE: Spellings = &["tissue"];
const GDC_FILE: Spellings = &["fileid"];
const GDC_PROJECT: Spellings = &["projectid"];
const GDC_KIND: Spellings = &["datatype"];
/// The GDC's sheets had the first of these, and now have the second.
const GDC_TISSUE: Spellings = &["sampletype", "tissuetype"];

/// One row of the sheet that will be written. What is unknown is empty.
#[derive(Default)]
pub(super) struct SheetRow {
    pub path: PathBuf,
    pub label: String,
    pub patient: String,
    pub site: String,
    pub tissue: String,
    pub preparation: String,
    /// One cell for each of the listing's `columns`.
    pub others: Vec<String>,
}

#[derive(Default)]
pub(super) struct Listing {
    pub entries: Vec<SheetRow>,
    /// The names of further columns.
    pub columns: Vec<String>,
    pub failures: Vec<Error>,
}

/// Lists the cases among the files `found` in `folder`.
pub(super) fn list(folder: &Path, table: Option<&Path>, found: impl Iterator<Item = PathBuf>) -> Result<Listing> {
    let is_case = |path: &PathBuf| files::extension(path) != "h5" || h5::coordinates_only(path).is_none();
    let (found, unnamed): (Vec<_>, Vec<_>) = found.filter(is_case).partition(|path| path.to_str().is_some());
    let table = match table {
        Some(given) => Some(given.into()),
        None => sample_sheet(folder)?,
    };
    let mut listing = match table {
        Some(table) => from_table(&Sheet::table(&table)?, folder, &found)?,
        None => from_folders(folder, found)?,
    };
    let unnamed = unnamed.iter().map(|path| Error::file(path, "has a name that is not Unicode. Rename it"));
    listing.failures.extend(unnamed);
    Ok(listing)
}

/// The GDC's sample sheet, if it lies in the download.
fn sample_sheet(folder: &Path) -> Result<Option<PathBuf>> {
    let entries = folder.read_dir().reading(folder)?.flatten();
    let sheets = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"gdc_sample_sheet"));
    let several = |_| Error::file(folder, "holds several sample sheets. Choose one with --table");
    sheets.map(|entry| entry.path()).at_most_one().map_err(several)
}

/// `<class>/…/file`, or the same under `train`, `validation` and `test`.
fn from_folders(folder: &Path, found: Vec<PathBuf>) -> Result<Listing> {
    let mut listing = Listing { columns: vec!["split".into()], ..Listing::default() };
    for path in found {
        let within = path.parent().and_then(|parent| parent.strip_prefix(folder).ok()).unwrap_or(Path::new(""));
        let mut folders = within.iter().map(|name| name.to_string_lossy().into_owned()).peekable();
        let split = folders.next_if(|name| name.parse::<Partition>().is_ok()).unwrap_or_default();
        match folders.next() {
            Some(label) => listing.entries.push(SheetRow { path, label, others: vec![split], ..SheetRow::default() }),
            None => listing.failures.push(Error::file(&path, "is in no class's subfolder. Move it, or give --table")),
        }
    }
    let is_uuid = |name: &str| name.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    if listing.entries.iter().any(|entry| is_uuid(&entry.label)) {
        return Err(Error::file(folder, "is a download from the GDC. Give the cart's sample sheet as --table"));
    }
    Ok(listing)
}

fn from_table(table: &Table, folder: &Path, found: &[PathBuf]) -> Result<Listing> {
    let file = table.required_column(PATH)?;
    let standard = [
        table.column(LABEL)?,
        table.column(PATIENT)?,
        table.column(SITE)?,
        table.column(TISSUE)?,
        table.column(PREPARATION)?,
    ];
    let gdc_file = table.column(GDC_FILE)?;
    let kind = table.column(GDC_KIND)?;
    let sample = table.column(GDC_TISSUE)?;
    let project = gdc_file.and(table.column(GDC_PROJECT)?);
    let is_from_gdc = project.is_some();
    // A data frame's index has no header, and the GDC's other columns describe files.
    let is_kept = |&at: &usize| at != file && !standard.contains(&Some(at)) && !table.headers[at].is_empty();
    let others = if is_from_gdc { Vec::new() } else { (0..table.headers.len()).filter(is_kept).collect() };
    let mut listing =
        Listing { columns: others.iter().map(|&at| table.headers[at].clone()).collect(), ..Listing::default() };
    let by_name = found.iter().into_group_map_by(|path| folded(path));
    let is_slide = |row: &&Row| !is_from_gdc || kind.is_none() || key(row.text(kind)) == "slideimage";
    for row in table.rows.iter().filter(is_slide) {
        let path = match find(row.text(file), row.text(gdc_file), folder, &by_name) {
            Ok(path) => path.clone(),
            Err(cause) => {
                listing.failures.push(Error::file(&table.path, table.problem(row, file, cause)));
                continue;
            }
        };
        let [mut label, mut patient, site, tissue, preparation] = standard.map(|column| row.text(column).to_owned());
        if is_from_gdc {
            // A file of several samples repeats its cells, with commas between.
            let first = |cell: &str| cell.split(',').next().unwrap_or_default().trim().to_owned();
            let barcode = Barcode::within(&name_of(&path)).and_then(|barcode| barcode.tissue);
            let is_normal =
                barcode.map_or_else(|| key(row.text(sample)).contains("normal"), |tissue| tissue == "normal");
            label = if is_normal { "normal".into() } else { first(row.text(project).trim_start_matches("TCGA-")) };
            patient = first(&patient);
        }
        let others = others.iter().map(|&at| row.text(at).into()).collect();
        listing.entries.push(SheetRow { path, label, patient, site, tissue, preparation, others });
    }
    if listing.entries.is_empty() && listing.failures.is_empty() {
        return Err(Error::file(&table.path, "lists no slide image. Give the sample sheet of a cart of slides"));
    }
    Ok(listing)
}

/// The file that a cell names, with or without its folder and extension. The GDC puts each in a folder of its `id`.
fn find<'a>(
    cell: &str,
    id: &str,
    folder: &Path,
    by_name: &HashMap<String, Vec<&'a PathBuf>>,
) -> Result<&'a PathBuf, String> {
    let named = PathBuf::from(cell.replace('\\', "/"));
    let namesakes = by_name.get(&folded(&named)).into_iter().flatten().copied();
    // CLAM keeps a slide's mask and mosaic as pictures under its name, and its features in two forms.
    let rank = |path: &&PathBuf| {
        let kind = match files::extension(path).as_str() {
            "h5" | "hdf5" => 1,
            "pt" | "npy" => 2,
            "jpg" | "jpeg" | "png" => 3,
            _ => 0,
        };
        let is_within = |parent: &Path| path.parent().is_some_and(|folder| folder.ends_with(parent));
        (!path.ends_with(&named), !named.parent().is_some_and(is_within), !is_within(id.as_ref()), kind)
    };
    match namesakes.min_set_by_key(rank)[..] {
        [only] => Ok(only),
        [] => Err(format!("\"{cell}\" is not in {}, so it is left out", folder.display())),
        ref several => {
            let paths = some_of(several.iter().map(|path| path.display()));
            Err(format!("\"{cell}\" may be any of {paths}, so it is left out. Name its folder too"))
        }
    }
}

/// A file's name, whatever its letter case and however its accents are stored.
fn folded(path: &Path) -> String {
    name_of(path).to_lowercase().nfc().collect()
}
