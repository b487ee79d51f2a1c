//! Reads a table of predictions, ours or anyone's.

use std::collections::HashSet;
use std::path::Path;

use itertools::Itertools;
use lungscope_report::Status;

use super::folder::splits::SplitsBeside;
use super::optional_columns::{self, OptionalValues};
use super::predictions::Prediction;
use crate::base::error::{Error, Result};
use crate::base::table::{LABEL, PATIENT, Row, SITE, Spellings, Table, key, known_text, number};
use crate::cohort::other_columns::OtherCells;
use crate::cohort::remarks::RemarkColumns;
use crate::cohort::{Case, merge_site_spellings};
use crate::recipe::tree::{Classes, Label, LabelTree, Node};
use crate::recipe::{BUILT_IN, Recipe};
use crate::validate::decision::Decision;

const ROW_LIMIT: usize = 5_000_000;
const CASE: Spellings = &["case", "id", "slide", "slideid", "sample", "path", "file"];
const PREDICTION: Spellings = &["prediction", "predicted", "predictedlabel", "pred", "ypred"];
const STATUS: Spellings = &["status"];
const CALL: Spellings = &["call"];
pub(super) const NOT_RULED_OUT: Spellings = &["notruledout"];
/// Other programs' tables have their model's outputs, and its folds, under headers that start so.
const OUTPUT_PREFIXES: [&str; 11] =
    ["prob", "pred", "logit", "score", "confidence", "entropy", "loss", "correct", "yhat", "fold", "split"];
/// Probabilities that fall short of 1 by less than this were rounded.
const ROUNDING: f64 = 0.03;

/// A table of predictions that is ready to be scored.
pub(crate) struct Scored {
    pub classes: Classes,
    pub rows: Vec<Prediction>,
    pub has_patients: bool,
}

/// One `p_<class>` column.
struct Probabilities<'a> {
    column: usize,
    class: &'a str,
    values: Vec<Option<f64>>,
}

/// A table, with which column holds what.
struct Columns<'a> {
    table: &'a Table,
    label: usize,
    prediction: Option<usize>,
    probabilities: Vec<Probabilities<'a>>,
    remarks: RemarkColumns<'a>,
}

impl Scored {
    /// `recipe` gives the labels their aliases and tree, and drops or merges classes. Fails with all faults at once.
    pub fn read(path: &Path, recipe: Option<&Recipe>, by: &[String]) -> Result<Self> {
        let table = &Table::read(path, &[LABEL, PREDICTION, PATIENT], ROW_LIMIT)?;
        let mut problems = Vec::new();
        let probabilities = table.prefixed("p_").into_iter().filter(|(_, class)| key(class) != "value");
        let probabilities = probabilities.map(|(column, class)| Probabilities {
            column,
            class,
            values: table.numbers(column, &mut problems),
        });
        let columns = Columns {
            table,
            probabilities: probabilities.collect(),
            label: table.required_column(LABEL)?,
            prediction: table.column(PREDICTION)?,
            remarks: RemarkColumns::of(table, by),
        };
        if columns.prediction.is_none() && columns.probabilities.is_empty() {
            return Err(Error::file(path, "has neither a `prediction` column nor `p_<class>` columns. Add either"));
        }
        let classes = columns.classes(columns.tree(recipe)?, &mut problems);
        let is_dropped = |row: &Row| {
            row.class(columns.label)
                .and_then(|name| classes.tree.find(name))
                .is_some_and(|label| classes.tree.is_dropped(label))
        };
        let kept = table.rows.iter().positions(|row| !is_dropped(row)).collect_vec();
        let mut rows = columns.rows(&kept, &classes, &mut problems)?;
        merge_site_spellings(rows.iter_mut().map(|row| &mut row.case));
        columns.check_ratings(&classes.tree, &mut problems);
        if problems.is_empty() && rows.iter().all(|row| row.outcome(&classes).is_none()) {
            let names = classes.names().join(", ");
            problems.push(format!(
                "has no row with a prediction and a label among {names}. Use the same names in both, or give --recipe"
            ));
        }
        Error::check_table(path, problems)?;
        crate::cohort::check_groups(rows.iter().map(|row| &row.case), by)?;
        Ok(Self { classes, rows, has_patients: table.column(PATIENT)?.is_some() })
    }
}

/// The readers' `ratings` that are valid diagnoses though they are not among the table's `labels`, as NSCLC is beside
/// ADC and SCC.
///
/// The built-in recipes that know all those labels decide. A rating that none of them has is a typing error, and one
/// that they take for one of the labels is only an alias.
fn further_diagnoses<'a>(mut ratings: Vec<&'a str>, labels: &[Label]) -> Vec<&'a str> {
    let Ok(table_tree) = LabelTree::new(labels) else { return Vec::new() };
    ratings.retain(|rating| table_tree.find(rating).is_none());
    if ratings.is_empty() {
        return ratings;
    }
    let trees = BUILT_IN.iter().filter_map(|(name, _)| Recipe::load(name, &[]).and_then(|recipe| recipe.tree()).ok());
    let trees = trees.filter(|tree| table_tree.names().all(|name| tree.find(name).is_some())).collect_vec();
    let is_alias = |tree: &LabelTree, node: Node| table_tree.names().any(|name| tree.find(name) == Some(node));
    ratings.retain(|rating| {
        let found = trees.iter().filter_map(|tree| Some((tree, tree.find(rating)?))).collect_vec();
        !found.is_empty() && !found.iter().any(|(tree, node)| is_alias(tree, *node))
    });
    ratings
}

impl<'a> Columns<'a> {
    fn names_in(&self, columns: impl Iterator<Item = usize>) -> Vec<&'a str> {
        let cells = columns.flat_map(|column| self.table.rows.iter().filter_map(move |row| row.class(column)));
        cells.unique().sorted().collect()
    }

    fn ratings(&self) -> Vec<&'a str> {
        self.names_in(self.remarks.readers.iter().map(|(column, _)| *column))
    }

    /// Lists each rating that is no label. It would count as the reader's mistake, though it may be the typist's.
    fn check_ratings(&self, tree: &LabelTree, problems: &mut Vec<String>) {
        let unknown: HashSet<_> = self.ratings().into_iter().filter(|rating| tree.find(rating).is_none()).collect();
        for (row, &(column, _)) in self.table.rows.iter().cartesian_product(&self.remarks.readers) {
            if let Some(rating) = row.class(column).filter(|rating| unknown.contains(rating)) {
                let remedy = "Correct it, leave it blank, or give a --recipe that has it";
                let cause = format!("\"{rating}\" is not one of {}. {remedy}", tree.names().join(", "));
                problems.push(self.table.problem(row, column, cause));
            }
        }
    }

    fn tree(&self, recipe: Option<&Recipe>) -> Result<LabelTree> {
        let with_column = self.probabilities.iter().map(|given| given.class);
        let names = with_column.clone().chain(self.names_in(self.prediction.into_iter().chain([self.label])));
        let names = names.collect_vec();
        let mut recipe = recipe.cloned().unwrap_or_default();
        if recipe.labels.is_empty() {
            recipe.labels = LabelTree::flat_labels(names.iter().copied());
            let further = further_diagnoses(self.ratings(), &recipe.labels);
            recipe.labels.extend(LabelTree::flat_labels(further.into_iter()));
        }
        let whole = LabelTree::new(&recipe.labels).map_err(|cause| Error::file(&self.table.path, cause))?;
        let unknown = names.iter().unique().filter(|name| whole.find(name).is_none());
        let unknown = unknown.map(|name| {
            format!("\"{name}\" is not among the recipe's labels. Use one of {}", whole.names().join(", "))
        });
        let twice = with_column.filter_map(|name| whole.find(name)).duplicates();
        let twice = twice.map(|node| format!("two columns hold the probability of {}. Remove one", whole.name(node)));
        Error::check_table(&self.table.path, unknown.chain(twice).collect())?;
        recipe.tree()
    }

    /// If the `p_` columns add up to 1, they are the classes, and other labels are reported apart as `evaluate` does.
    /// Otherwise one class may lack a column, and has the probability that is left over.
    fn classes(&self, tree: LabelTree, problems: &mut Vec<String>) -> Classes {
        let nodes = |names: Vec<&str>| names.into_iter().filter_map(|name| tree.find(name)).collect_vec();
        let with_column = nodes(self.probabilities.iter().map(|given| given.class).collect());
        let labelled = nodes(self.names_in([self.label].into_iter()));
        let predicted = nodes(self.names_in(self.prediction.into_iter()));
        let total = |row| self.probabilities.iter().map(|given| given.values[row]).sum::<Option<f64>>();
        let complete =
            with_column.len() > 1 && (0..self.table.rows.len()).filter_map(total).all(|total| total > 1.0 - ROUNDING);
        let mut named = [&with_column[..], &predicted].concat();
        if !complete {
            named.extend(labelled);
        }
        // A model without probabilities has no second choice, so its dropped answers stay, as mistakes.
        let stays = |node: &Node| !tree.is_dropped(*node) || (with_column.is_empty() && predicted.contains(node));
        let leaves = tree.leaves_taught_by(&named.into_iter().filter(stays).collect());
        let lacking =
            leaves.iter().filter(|&&leaf| !with_column.iter().any(|&node| tree.is_within(node, leaf))).collect_vec();
        if !with_column.is_empty() && lacking.len() > usize::from(!complete) {
            let names = lacking.iter().map(|&&leaf| tree.name(leaf)).join(", ");
            problems.push(format!("has no p_ column for {names}. Add them, or remove all p_ columns"));
        }
        Classes::new(tree, leaves)
    }

    /// One row's probability for each class. Empty if it has none.
    fn probabilities(
        &self,
        index: usize,
        nodes: &[Option<Node>],
        classes: &Classes,
        problems: &mut Vec<String>,
    ) -> Vec<f64> {
        let row = &self.table.rows[index];
        let has_prediction = self.prediction.is_some_and(|column| row.class(column).is_some());
        if self.probabilities.iter().all(|given| given.values[index].is_none()) && (!has_prediction || nodes.is_empty())
        {
            return Vec::new();
        }
        let mut by_class = vec![None; classes.leaves.len()];
        let mut total = 0.0;
        let mut has_dropped_class = false;
        for (given, node) in self.probabilities.iter().zip(nodes) {
            match given.values[index] {
                Some(value) if (0.0..=1.0 + 1e-6).contains(&value) => {
                    total += value;
                    match node.and_then(|node| classes.leaf_of(node)) {
                        Some(class) => *by_class[class].get_or_insert(0.0) += value,
                        None => has_dropped_class = true,
                    }
                }
                // Text that is no number is among the problems already.
                None if !number::is_missing(row.text(given.column)) => {}
                _ => problems.push(self.table.problem(row, given.column, "needs a probability from 0 to 1")),
            }
        }
        let values = by_class.iter().map(|value| value.unwrap_or((1.0 - total).max(0.0))).collect_vec();
        let scale = if has_dropped_class { values.iter().sum::<f64>().max(f64::MIN_POSITIVE) } else { 1.0 };
        values.into_iter().map(|value| value / scale).collect()
    }

    /// The class in the row's `prediction` column, or else the likeliest by its `probabilities`.
    fn prediction(
        &self,
        row: &Row,
        probabilities: &[f64],
        classes: &Classes,
        problems: &mut Vec<String>,
    ) -> Option<usize> {
        let tree = &classes.tree;
        if let Some(column) = self.prediction
            && let Some(node) = row.class(column).and_then(|name| tree.find(name))
        {
            if let Some(class) = classes.leaf_of(node) {
                return Some(class);
            }
            if !tree.is_dropped(node) {
                let cause = format!("{} is not one of {}", tree.name(node), classes.names().join(", "));
                problems.push(self.table.problem(row, column, cause));
                return None;
            }
        }
        if probabilities.is_empty() { None } else { Some(classes.predict(probabilities)) }
    }

    /// The rows with the indices in `kept`.
    fn rows(&self, kept: &[usize], classes: &Classes, problems: &mut Vec<String>) -> Result<Vec<Prediction>> {
        let table = self.table;
        let tree = &classes.tree;
        let id = table.column(CASE)?;
        let patient = table.column(PATIENT)?;
        let site = table.column(SITE)?;
        let mut status = table.column(STATUS)?;
        let call = table.column(CALL)?;
        let nodes = self.probabilities.iter().map(|given| tree.find(given.class)).collect_vec();
        // A status is about the classes that the model had, so it no longer holds if some were dropped or merged.
        let keeps_classes =
            nodes.iter().flatten().all(|node| classes.leaves.contains(node)) && nodes.iter().all_unique();
        if !keeps_classes {
            status = None;
        }
        let SplitsBeside { folds, sites, counted_as } = SplitsBeside::read(&table.path)?;

        let known = [
            id,
            patient,
            site,
            table.column(STATUS)?,
            call,
            table.column(NOT_RULED_OUT)?,
            self.prediction,
            Some(self.label),
        ];
        let others = OtherCells::read(table, patient, |column, header| {
            let is_output = self.probabilities.iter().any(|given| given.column == column)
                || optional_columns::NAMES.contains(&header)
                || OUTPUT_PREFIXES.iter().any(|prefix| key(header).starts_with(prefix));
            is_output || known.contains(&Some(column)) || self.remarks.is_reader(column)
        });
        let optional_values = OptionalValues::reader(table);
        let mut rows = Vec::new();
        for &index in kept {
            let row = &table.rows[index];
            let probabilities = self.probabilities(index, &nodes, classes, problems);
            let prediction = self.prediction(row, &probabilities, classes, problems);
            let mut case = Case {
                id: row.filled(id).map_or_else(|| format!("row {}", row.line), String::from),
                line: row.line,
                label: row.class(self.label).unwrap_or_default().into(),
                patient: known_text(row.text(patient)).into(),
                site: crate::cohort::site_of(
                    row.filled(site).or(sites.get(row.text(id)).map(String::as_str)).unwrap_or_default(),
                )
                .into(),
                counted_as: counted_as.get(row.text(patient)).cloned(),
                ..Case::default()
            };
            self.remarks.read(row, &mut case.remarks);
            case.remarks.others = others[index].clone();
            let mut decision =
                Decision { prediction, probabilities, tumour: optional_values(row).tumour, ..Decision::default() };
            let status = row.filled(status).and_then(|status| Status::from_name(&status.to_lowercase()));
            if let Some(status) = status {
                decision.status = status;
                decision.call = tree.find(row.text(call));
            }
            rows.push(Prediction {
                label: tree.find(&case.label),
                case,
                decision,
                has_status: status.is_some(),
                folds,
            });
        }
        Ok(rows)
    }
}
