//! A report, and its plots as files of their own.

use std::path::Path;

use lungscope_report::Plot;

use crate::base::error::{FileContext, Result};
use crate::base::files;

const FOLDER: &str = "plots";

/// Writes the page, and replaces the plots of an earlier one beside it.
pub(crate) fn write_report(path: &Path, html: &str) -> Result<()> {
    let folder = path.with_file_name(FOLDER);
    let plots = Plot::all_in(html);
    plots.iter().try_for_each(|plot| files::write(&folder.join(&plot.file_name), &plot.svg))?;
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let path = entry.path();
        let is_current = plots.iter().any(|plot| entry.file_name() == *plot.file_name);
        if !is_current
            && files::extension(&path) == "svg"
            && files::read_text(&path, 1).is_ok_and(|svg| Plot::is_ours(&svg))
        {
            std::fs::remove_file(&path).writing(&path)?;
        }
    }
    files::write(path, html)
}
