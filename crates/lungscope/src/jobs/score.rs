//! `score`: the metrics of any table of predictions, and the agreement of its readers.

use std::path::PathBuf;

use lungscope_report::CohortReport;

use crate::base::error::Result;
use crate::base::files::Lock;
use crate::base::text::counted;
use crate::recipe::Recipe;
use crate::results::assessment::{self, Assessment};
use crate::results::folder::prepare;
use crate::results::scored::Scored;
use crate::results::{patients, publication};

/// Scores a table that has `label`, and `prediction` or a `p_<class>` column for each class.
#[derive(Clone, Debug, Default)]
pub struct Score {
    /// The table. Columns named `reader_<name>` are human readers.
    pub table: PathBuf,
    /// The folder for the predictions, the metrics and the report.
    pub output: PathBuf,
    /// Gives the labels their aliases and their tree, and so metrics for each decision. It may drop or merge classes.
    pub recipe: Option<Recipe>,
    /// Columns for each of whose values the report gives metrics.
    pub by: Vec<String>,
}

impl Score {
    /// Fails, with all the faults at once, if the table cannot be scored, or if another job is writing to the folder.
    pub fn run(&self) -> Result<Assessment> {
        let _lock = Lock::folder(&self.output)?;
        let Scored { classes, rows, has_patients } = Scored::read(&self.table, self.recipe.as_ref(), &self.by)?;
        prepare::prepare_results_folder(&self.output, [&self.table])?;
        let mut report = CohortReport {
            title: format!("Scores for {}", self.table.file_name().unwrap_or_default().to_string_lossy()),
            subtitle: format!("{}, as the table gives them", counted(rows.len(), "row")),
            ..assessment::assess(&classes, &rows)
        };
        if let Some(recipe) = &self.recipe {
            for (heading, labels) in [("Dropped", &recipe.classes.drop), ("Merged", &recipe.classes.merge)] {
                if !labels.is_empty() {
                    report.facts.push((heading.into(), labels.join(", ")));
                }
            }
        }
        if !has_patients {
            let caution =
                "The table has no patient column. If a patient has several rows, the intervals are too narrow.";
            report.cautions.push(caution.into());
        }
        // These remove what an earlier evaluation has left.
        publication::write_methods(&self.output, &report.publication.methods)?;
        patients::table::replace(&self.output, &[])?;
        assessment::publish(&self.output, &classes, &rows, report, Vec::new())
    }
}
