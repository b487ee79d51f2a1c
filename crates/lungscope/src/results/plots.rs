//! A report, and its plots and tables as files of their own.
//!
//! Users keep their own work in these folders too, so a file is removed or replaced only if a report wrote it and it
//! has not been edited since. A plot shows that by how it starts. A CSV file has no place for such a mark, so the
//! tables' checksums are kept beside them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use lungscope_report::{Page, Plot, TableFile};

use crate::base::error::{FileContext, Result};
use crate::base::files;

const PLOTS_FOLDER: &str = "plots";
const TABLES_FOLDER: &str = "tables";
/// Each table's file name, with the SHA-256 of what was written.
const CHECKSUMS_FILE: &str = ".lungscope-tables.json";
/// Enough of a plot to hold its opening tag's mark.
const PLOT_START_BYTES: u64 = 256;

/// Writes the page, and replaces the plots and tables of an earlier one beside it.
pub(crate) fn write_report(path: &Path, page: &Page) -> Result<()> {
    replace_plots(&path.with_file_name(PLOTS_FOLDER), &page.plots)?;
    replace_tables(&path.with_file_name(TABLES_FOLDER), &page.tables)?;
    files::write(path, &page.html)
}

/// The tables that the next report in a results folder will remove or replace.
pub(crate) fn replaced_tables(results: &Path) -> Vec<PathBuf> {
    unedited_tables(&results.join(TABLES_FOLDER))
}

fn replace_plots(folder: &Path, plots: &[Plot]) -> Result<()> {
    for file in files_in(folder).filter(|file| is_our_plot(file)) {
        fs::remove_file(&file).writing(&file)?;
    }
    plots.iter().try_for_each(|plot| files::write(&folder.join(free_name(folder, &plot.file_name)), &plot.svg))
}

/// The checksums are written between removing and writing, so they cover our tables wherever a run is killed.
fn replace_tables(folder: &Path, tables: &[TableFile]) -> Result<()> {
    for file in unedited_tables(folder) {
        fs::remove_file(&file).writing(&file)?;
    }
    let named: BTreeMap<_, _> = tables.iter().map(|table| (free_name(folder, &table.file_name), &table.csv)).collect();
    let checksums: BTreeMap<_, _> = named.iter().map(|(name, csv)| (name, files::sha256(csv))).collect();
    let checksums_path = folder.join(CHECKSUMS_FILE);
    files::write(&checksums_path, serde_json::to_vec_pretty(&checksums).writing(&checksums_path)?)?;
    named.iter().try_for_each(|(name, csv)| files::write(&folder.join(name), csv))
}

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_our_plot(path: &Path) -> bool {
    let mut start = Vec::new();
    files::extension(path) == "svg"
        && File::open(path).and_then(|file| file.take(PLOT_START_BYTES).read_to_end(&mut start)).is_ok()
        && Plot::is_ours(&String::from_utf8_lossy(&start))
}

fn unedited_tables(folder: &Path) -> Vec<PathBuf> {
    let recorded = fs::read(folder.join(CHECKSUMS_FILE)).unwrap_or_default();
    let checksums: BTreeMap<String, String> = serde_json::from_slice(&recorded).unwrap_or_default();
    let is_unedited = |path: &PathBuf| {
        let checksum = path.file_name().and_then(|name| checksums.get(name.to_str()?));
        checksum.is_some_and(|checksum| fs::read(path).is_ok_and(|bytes| files::sha256(bytes) == *checksum))
    };
    files_in(folder).filter(is_unedited).collect()
}

/// The name, or `<stem>.new.<extension>` if a file of the user's has it.
fn free_name(folder: &Path, name: &str) -> String {
    match name.rsplit_once('.') {
        Some((stem, extension)) if folder.join(name).exists() => free_name(folder, &format!("{stem}.new.{extension}")),
        _ => name.to_owned(),
    }
}
