//! A report, and its plots as files of their own.

use std::path::Path;

use lungscope_report::{Page, Plot};

use crate::base::error::{FileContext, Result};
use crate::base::files;

const FOLDER: &str = "plots";
const PLOT_LIMIT_MB: u64 = 1;

/// Writes the page, and replaces the plots of an earlier one beside it.
pub(crate) fn write_report(path: &Path, page: &Page) -> Result<()> {
    let folder = path.with_file_name(FOLDER);
    for plot in &page.plots {
        files::write(&folder.join(&plot.file_name), &plot.svg)?;
    }
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let file = entry.path();
        let is_current = page.plots.iter().any(|plot| entry.file_name() == *plot.file_name);
        if !is_current && is_our_plot(&file) {
            std::fs::remove_file(&file).writing(&file)?;
        }
    }
    files::write(path, &page.html)
}

fn is_our_plot(path: &Path) -> bool {
    files::extension(path) == "svg" && files::read_text(path, PLOT_LIMIT_MB).is_ok_and(|svg| Plot::is_ours(&svg))
}
