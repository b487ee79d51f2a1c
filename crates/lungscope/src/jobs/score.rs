//! `score`: the figures of any table of predictions, and the agreement of its readers.

use std::path::PathBuf;

use itertools::Itertools;
use lungscope_report::CohortReport;
use lungscope_stats::{Agreement, Readings};

use crate::cohort::{Case, site_of};
use crate::error::{Error, Result};
use crate::model::verdict::Verdict;
use crate::recipe::tree::{Classes, LabelTree, Node};
use crate::results::assessment::{self, Assessment, INTERVAL_SEED};
use crate::results::predictions::Prediction;
use crate::table::{LABEL, PATIENT, Row, SITE, Spellings, Table, key, number};
use crate::{Recipe, counted};

const ROW_LIMIT: usize = 5_000_000;
const CASE: Spellings = &["case", "id", "slide", "slideid", "sample", "path", "file"];
const PREDICTION: Spellings = &["prediction", "predicted", "predictedlabel", "pred", "ypred"];
const STATUS: Spellings = &["status"];
const CALL: Spellings = &["call"];

/// Scores a table that has `label`, and `prediction` or a `p_<class>` column for each class.
#[derive(Clone, Debug, Default)]
pub struct Score {
    /// The table. Columns named `reader_<name>` are human readers.
    pub table: PathBuf,
    /// The folder for the predictions, the metrics and the report.
    pub output: PathBuf,
    /// Gives the labels their aliases and their tree, and so figures for each decision.
    pub recipe: Option<Recipe>,
}

/// Which column holds what.
struct Columns<'a> {
    label: usize,
    prediction: Option<usize>,
    /// With each one's class.
    probabilities: Vec<(usize, &'a str)>,
    /// With each one's reader.
    readers: Vec<(usize, &'a str)>,
}

impl Score {
    /// Fails, with all the faults at once, if the table cannot be scored.
    pub fn run(&self) -> Result<Assessment> {
        let table = Table::read(&self.table, &[LABEL, PREDICTION, PATIENT], ROW_LIMIT)?;
        let mut probabilities = prefixed(&table, "p_");
        probabilities.retain(|(_, class)| key(class) != "value");
        let (label, prediction) = (table.required_column(LABEL)?, table.column(PREDICTION)?);
        let columns = Columns { label, prediction, probabilities, readers: prefixed(&table, "reader_") };
        if prediction.is_none() && columns.probabilities.is_empty() {
            return Err(Error::file(
                &table.path,
                "has neither a `prediction` column nor `p_<class>` columns. Add either",
            ));
        }
        let (classes, lacking) = self.classes(&table, &columns)?;
        let rows = read_rows(&table, &columns, &classes)?;
        assessment::prepare_results_folder(&self.output, std::slice::from_ref(&self.table))?;

        let name = self.table.file_name().unwrap_or_default().to_string_lossy();
        let mut report = CohortReport {
            title: format!("Scores for {name}"),
            subtitle: format!("{}, as the table gives them", counted(rows.len(), "case")),
            readers: agreement(&table, &columns, &classes.tree, &rows),
            ..assessment::assess(&classes, &rows)
        };
        report.cautions.extend(lacking);
        if table.column(PATIENT)?.is_none() {
            let caution =
                "The table has no patient column. If a patient has several rows, the intervals are too narrow.";
            report.cautions.push(caution.into());
        }
        assessment::publish(&self.output, &classes, &rows, report, Vec::new())
    }

    /// The table's classes, and a caution if some of them have no probabilities.
    fn classes(&self, table: &Table, columns: &Columns) -> Result<(Classes, Option<String>)> {
        let named_in = |columns: Vec<usize>| {
            let cells = table.rows.iter().flat_map(|row| columns.iter().filter_map(|&column| class_in(row, column)));
            cells.unique().sorted().collect_vec()
        };
        let with_column = columns.probabilities.iter().map(|(_, class)| *class).collect_vec();
        let named =
            [&with_column[..], &named_in(columns.prediction.into_iter().chain([columns.label]).collect())].concat();
        let all = [&named[..], &named_in(columns.readers.iter().map(|(column, _)| *column).collect())].concat();
        let tree = match self.recipe.as_ref().filter(|recipe| !recipe.labels.is_empty()) {
            Some(recipe) => recipe.tree()?,
            None => LabelTree::new(&LabelTree::flat_labels(all.iter().copied()))
                .map_err(|cause| Error::file(&table.path, cause))?,
        };
        let unknown = all.iter().unique().filter(|name| tree.find(name).is_none());
        let unknown = unknown
            .map(|name| format!("\"{name}\" is not among the recipe's labels. Use one of {}", tree.names().join(", ")));
        let twice = with_column.iter().duplicates_by(|name| tree.find(name));
        let twice = twice.map(|name| format!("two columns hold the probability of {name}. Remove one"));
        Error::check_table(&table.path, unknown.chain(twice).collect())?;

        // With a tree, the columns are the model's classes, and other labels are reported apart as `evaluate` does.
        let by_columns = self.recipe.is_some() && with_column.len() > 1;
        let nodes = if by_columns { &with_column } else { &named }.iter().filter_map(|name| tree.find(name)).collect();
        let classes = Classes::new(tree.clone(), tree.leaves_taught_by(&nodes));
        let has_column = |class: &&Node| with_column.iter().any(|name| tree.find(name) == Some(**class));
        let without =
            classes.leaves.iter().filter(|class| !has_column(class)).map(|&class| tree.name(class)).join(", ");
        let lacking = (with_column.len() > 1 && !without.is_empty()).then(|| {
            format!("The table has no p_ column for {without}, which gets whatever probability is left over.")
        });
        Ok((classes, lacking))
    }
}

/// The columns whose header starts with `prefix`, each with the rest of its header.
fn prefixed<'a>(table: &'a Table, prefix: &str) -> Vec<(usize, &'a str)> {
    let rest = |(column, header): (usize, &'a String)| {
        let (start, rest) = header.split_at_checked(prefix.len())?;
        (start.replace([' ', '-'], "_").eq_ignore_ascii_case(prefix) && !rest.is_empty())
            .then_some((column, rest.trim()))
    };
    table.headers.iter().enumerate().filter_map(rest).collect()
}

/// A class's name. Data frames write the class 1 as 1.0 once its column has a gap.
fn class_in(row: &Row, column: usize) -> Option<&str> {
    let name = row.filled(column).filter(|name| !["NA", "N/A", "#N/A", "NaN", "nan"].contains(name))?;
    Some(name.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(name))
}

fn read_rows(table: &Table, columns: &Columns, classes: &Classes) -> Result<Vec<Prediction>> {
    let [id, patient, site, status, call] = [CASE, PATIENT, SITE, STATUS, CALL].map(|name| table.column(name));
    let (id, patient, site, status, call) = (id?, patient?, site?, status?, call?);
    let mut problems = Vec::new();
    let class_of = |name| classes.leaf_of(classes.tree.find(name)?);
    let numbers = columns
        .probabilities
        .iter()
        .map(|&(column, name)| (column, class_of(name), table.numbers(column, |text| text, &mut problems)));
    let numbers = numbers.collect_vec();
    let mut rows = Vec::with_capacity(table.rows.len());
    for (index, row) in table.rows.iter().enumerate() {
        let mut given = vec![None; classes.leaves.len()];
        let any_given = numbers.iter().any(|(.., values)| values[index].is_some());
        for (column, class, values) in numbers.iter().filter(|_| any_given) {
            match (values[index], class) {
                (Some(value), Some(class)) if (0.0..=1.0 + 1e-6).contains(&value) => {
                    *given[*class].get_or_insert(0.0) += value
                }
                (Some(_), None) => {}
                (None, _) if !number::is_missing(row.text(*column)) => {}
                _ => problems.push(table.problem(row, *column, "needs a probability from 0 to 1")),
            }
        }
        let left_over = (1.0 - given.iter().flatten().sum::<f64>()).max(0.0)
            / given.iter().filter(|given| given.is_none()).count() as f64;
        // What rounding leaves over would rank cases at random.
        let left_over = if left_over > 0.02 || given.len() == 2 { left_over } else { 0.0 };
        let probabilities = given.iter().filter(|_| any_given).map(|given| given.unwrap_or(left_over)).collect_vec();
        let stated = columns.prediction.and_then(|column| Some((column, class_in(row, column)?)));
        let prediction = match stated {
            Some((column, name)) => class_of(name).or_else(|| {
                problems.push(table.problem(
                    row,
                    column,
                    format!("{name} is not one of {}", classes.names().join(", ")),
                ));
                None
            }),
            None => any_given.then(|| classes.predict(&probabilities)),
        };
        if let (Some((column, _)), Some(_), false) =
            (numbers.first().map(|(column, class, _)| (*column, class)), prediction, any_given)
        {
            problems.push(table.problem(row, column, "is blank though the row has a prediction. Fill it in"));
        }
        let case = Case {
            id: row.filled(id).map_or_else(|| format!("row {}", row.line), String::from),
            label: class_in(row, columns.label).unwrap_or_default().into(),
            patient: row.text(patient).into(),
            site: site_of(row.text(site)).into(),
            ..Case::default()
        };
        let status = row.filled(status).and_then(|status| serde_json::from_value(status.to_lowercase().into()).ok());
        let call = classes.tree.find(row.text(call));
        let verdict = Verdict { status: status.unwrap_or_default(), call, prediction, probabilities };
        rows.push(Prediction { label: classes.tree.find(&case.label), case, verdict, judged: status.is_some() });
    }
    if problems.is_empty() && rows.iter().all(|row| row.outcome(classes).is_none()) {
        problems.push("has no row with both a label and a prediction. Fill them in".into());
    }
    Error::check_table(&table.path, problems).map(|()| rows)
}

fn agreement(table: &Table, columns: &Columns, tree: &LabelTree, rows: &[Prediction]) -> Option<Agreement> {
    // Readers may give any label, also one that no model predicted. Names start at the node after the root.
    let ratings = |column| table.rows.iter().map(|row| Some(tree.find(class_in(row, column)?)? - 1)).collect();
    let readings = (!columns.readers.is_empty()).then(|| Readings {
        classes: tree.names().map_into().collect(),
        truth: ratings(columns.label),
        patient: assessment::patient_numbers(rows.iter()),
        readers: columns.readers.iter().map(|&(column, name)| (name.into(), ratings(column))).collect(),
    })?;
    Some(Agreement::of(&readings, INTERVAL_SEED))
}
