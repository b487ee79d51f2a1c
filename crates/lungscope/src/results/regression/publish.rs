//! Writes the predictions, the metrics and the report of a numeric or survival target.

use std::path::Path;

use lungscope_report::{Cell, CohortReport, CsvWriter, LeftOut, RegressionReport};

use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::base::text::counted;
use crate::cohort::Case;
use crate::results::assessment::Assessment;
use crate::results::folder::{METRICS_FILE, REPORT_FILE};
use crate::results::metrics::Metrics;
use crate::results::optional_columns::OptionalColumns;
use crate::results::predictions::{self, Prediction};
use crate::results::publication::METHODS_FILE;
use crate::results::{doubtful_labels, patients, plots, tiles};

/// `failures` are the unread cases, with their errors.
pub(crate) fn publish(
    folder: &Path,
    rows: &[Prediction],
    mut report: RegressionReport,
    failures: Vec<(Case, Error)>,
) -> Result<Assessment> {
    report
        .left_out
        .extend(failures.iter().map(|(case, error)| LeftOut { case: case.id.clone(), reason: error.without_folder() }));
    if !failures.is_empty() {
        report
            .cautions
            .push(format!("{} could not be read, and the metrics exclude them.", counted(failures.len(), "case")));
    }
    report.facts.push(("Cases with a blank target".into(), report.blank_targets.to_string()));
    // These would be left from a model of classes that this one replaces.
    patients::table::replace(folder, &[])?;
    for name in [doubtful_labels::FILE_NAME, tiles::FILE_NAME] {
        std::fs::remove_file(folder.join(name)).ok();
    }
    write_table(&folder.join(predictions::FILE_NAME), rows)?;
    files::write(&folder.join(METHODS_FILE), report.methods.join("\n\n") + "\n")?;
    let metrics_path = folder.join(METRICS_FILE);
    files::write(&metrics_path, serde_json::to_vec_pretty(&report).writing(&metrics_path)?)?;
    let report_path = folder.join(REPORT_FILE);
    plots::write_report(&report_path, &report.render().writing(&report_path)?)?;
    let empty = CohortReport::default();
    Ok(Assessment {
        metrics: Metrics::of(&empty, Default::default()),
        report: empty,
        regression: Some(report),
        report_path,
        failures: failures.into_iter().map(|(_, error)| error).collect(),
    })
}

/// Without `rows`, it only removes the table of an earlier run.
pub(crate) fn write_table(path: &Path, rows: &[Prediction]) -> Result<()> {
    if rows.is_empty() {
        std::fs::remove_file(path).ok();
        return Ok(());
    }
    let optional = OptionalColumns::of(rows.iter().map(Prediction::optional_values));
    let is_survival = optional.names().any(|name| name == "risk_group");
    let observed = if is_survival { &["time", "event"][..] } else { &["value"] };
    files::write_with(path, |out| {
        let mut table = CsvWriter::new(out);
        table.row(
            ["case", "patient", "status"].iter().chain(observed).copied().chain(optional.names()).map(Cell::Text),
        )?;
        for row in rows {
            let status = row.decision.status.to_string();
            let mut cells = Vec::from([&row.case.id, &row.case.patient, &status].map(|text| Cell::Text(text)));
            if let Some(response) = row.case.response {
                cells.push(Cell::Number(response.value));
                cells.extend(is_survival.then_some(Cell::Text(if response.is_censored { "0" } else { "1" })));
            }
            table.row(cells.into_iter().chain(optional.cells(row.optional_values())))?;
        }
        table.finish()
    })
}
