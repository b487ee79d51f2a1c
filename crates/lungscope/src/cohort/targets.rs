//! Reads a target from the sheet or the clinical table: a class, a number, or a time and an event.

use std::collections::HashMap;
use std::path::Path;

use itertools::{Itertools, izip};
use lungscope_stats::{Response, quantile};

use super::{Case, Sheet, checks, clinical, patient_key};
use crate::base::context::Progress;
use crate::base::error::{Error, Result, some_of};
use crate::base::table::{PATIENT, Row, Table, key, known_text, number, without_point};
use crate::base::text::counted;
use crate::recipe::Target;

/// How an event column says yes and no, as [`key`] writes it. Those with a number are cBioPortal's.
const EVENT: [&str; 12] = [
    "1",
    "yes",
    "y",
    "true",
    "dead",
    "died",
    "death",
    "deceased",
    "event",
    "1deceased",
    "1progression",
    "1recurredprogressed",
];
const CENSORED: [&str; 10] =
    ["0", "no", "n", "false", "alive", "living", "censored", "0living", "0censored", "0diseasefree"];
/// Under such a header, 1 often means that there was no event.
const REVERSED_HEADERS: [&str; 4] = ["censor", "alive", "living", "survived"];

const DASHES: [&str; 4] = ["-", "−", "–", "—"];
/// A model needs this many patients with a value, or with the event.
const FEWEST_PATIENTS: usize = 10;
/// A column with more different numbers than this is a measurement, and not a list of classes.
const MOST_NUMBERED_CLASSES: usize = 12;

#[derive(Clone, PartialEq)]
enum Observation {
    Class(String),
    Response(Response),
}

/// Whether the sheet or the `clinical` table has the target's columns.
pub(crate) fn is_given(target: &Target, sheet: &Path, clinical: Option<&Path>) -> Result<bool> {
    let in_clinical = || clinical.map_or(Ok(false), |path| Ok(columns_in(&clinical::table(path)?, target)?.is_some()));
    if columns_in(&Sheet::table(sheet)?, target)?.is_some() { Ok(true) } else { in_clinical() }
}

/// Gives each case its label or its response, and leaves out the cases whose target is blank.
///
/// Fails if neither table has the columns, if a cell cannot be read, or if two rows contradict each other.
pub(super) fn read(sheet: &mut Sheet, target: &Target, clinical: Option<&Path>, progress: &dyn Progress) -> Result<()> {
    let mut observations = vec![None; sheet.cases.len()];
    let own = Sheet::table(&sheet.path)?;
    let by_line = sheet.cases.iter().map(|case| case.line.to_string()).collect_vec();
    let mut is_found = fill(&mut observations, &by_line, &own, |row| row.line.to_string(), target)?;
    let joined = clinical.map(clinical::table).transpose()?;
    if let Some(table) = &joined {
        let patient = table.required_column(PATIENT)?;
        let by_patient = sheet.cases.iter().map(Case::patient_key).collect_vec();
        is_found |= fill(&mut observations, &by_patient, table, |row| patient_key(row.text(patient)), target)?;
    }
    if !is_found {
        let wanted = target.columns().iter().map(|column| format!("\"{column}\"")).join(" and ");
        let headers = [&own].into_iter().chain(&joined).flat_map(|table| &table.headers).unique().take(40).join(", ");
        let remedy = "Correct the name, or give a table that has it as --clinical";
        return Err(Error::file(&sheet.path, format!("no table has {wanted}; the columns are {headers}. {remedy}")));
    }

    let mut blank = Vec::new();
    for (case, observation) in izip!(std::mem::take(&mut sheet.cases), observations) {
        match observation {
            Some(Observation::Class(label)) => sheet.cases.push(Case { label, ..case }),
            Some(Observation::Response(response)) => {
                sheet.cases.push(Case { response: Some(response), label: describe(response), ..case })
            }
            None => blank.push(case),
        }
    }
    if sheet.cases.is_empty() {
        return Err(Error::file(&sheet.path, format!("{} is blank for every case. Fill it in", target.name())));
    }
    if !blank.is_empty() {
        progress.note(&format!(
            "{} is blank for {}, which are left out: {}",
            target.name(),
            counted(blank.len(), "case"),
            checks::rows(&blank)
        ));
    }
    sheet.has_labels = true;
    if let Target::Survival(_) = target {
        let outcomes = sheet.cases.iter().into_group_map_by(|case| case.patient_key()).into_values();
        let conflicts = outcomes.filter(|cases| !cases.iter().map(|case| case.response).all_equal());
        let conflicts = conflicts
            .map(|cases| format!("{}: one patient has conflicting survival data. Correct it", checks::rows(cases)));
        sheet.problems.extend(conflicts.sorted());
    }
    Ok(())
}

/// A response in the place of a label. As is usual, a censored time has a plus.
pub(crate) fn describe(response: Response) -> String {
    format!("{}{}", response.value, if response.is_censored { "+" } else { "" })
}

fn columns_in(table: &Table, target: &Target) -> Result<Option<Vec<usize>>> {
    target.columns().iter().map(|name| table.column_where(|header| key(header) == key(name))).collect()
}

/// Fills each case's observation from the rows with its key. Gives whether the table has the target at all.
fn fill(
    observations: &mut [Option<Observation>],
    case_keys: &[String],
    table: &Table,
    key_of: impl Fn(&Row) -> String,
    target: &Target,
) -> Result<bool> {
    let Some(columns) = columns_in(table, target)? else { return Ok(false) };
    let cases: HashMap<_, _> = case_keys.iter().zip(0..).into_group_map();
    let notation = table.notation(columns[0]);
    let rows = table.rows.iter().filter(|row| cases.contains_key(&key_of(row))).collect_vec();
    let mut problems = match target {
        Target::Label(_) => Vec::new(),
        Target::Value(_) => mixed_scales(table, &rows, columns[0]).into_iter().collect(),
        Target::Survival(_) => one_outcome_incomplete(&rows, &columns).into_iter().collect(),
    };
    let has_plus = rows.iter().any(|row| row.text(columns[0]).starts_with('+'));
    // "None" is a class of many columns, such as the mutation, and a dash is one beside a plus, as in a stain's score.
    let is_class = |cell: &str| {
        matches!(target, Target::Label(_))
            && (cell.eq_ignore_ascii_case("none") || (has_plus && DASHES.contains(&cell)))
    };
    for row in rows {
        let cases = &cases[&key_of(row)];
        let cells = columns.iter().map(|&column| row.text(column)).collect_vec();
        if cells.iter().any(|cell| is_blank(cell) && !is_class(cell)) {
            continue;
        }
        let number = || {
            number::parse(number::without_flags(cells[0].trim_end_matches('%')), notation)
                .map_err(|cause| table.problem(row, columns[0], cause))
        };
        let observation = match target {
            Target::Label(_) if DASHES.contains(&cells[0]) => Ok(Observation::Class("-".into())),
            Target::Label(_) => Ok(Observation::Class(without_point(cells[0]).into())),
            Target::Value(_) => number().map(|value| Observation::Response(Response::observed(value))),
            Target::Survival(_) => {
                number().and_then(|time| follow_up(time, table, row, &columns)).map(Observation::Response)
            }
        };
        match observation {
            Ok(observation) => {
                for &case in cases {
                    let known: &mut Option<Observation> = &mut observations[case];
                    if !known.get_or_insert(observation.clone()).agrees_with(&observation) {
                        problems.push(table.problem(
                            row,
                            columns[0],
                            "differs from another row for this case. Keep one",
                        ));
                    }
                }
            }
            Err(problem) => problems.push(problem),
        }
    }
    Error::check_table(&table.path, problems.into_iter().unique().collect())?;
    Ok(true)
}

/// Names a fraction among percentages: beside `50%`, `0.5` may be either.
fn mixed_scales(table: &Table, rows: &[&Row], column: usize) -> Option<String> {
    rows.iter().find(|row| row.text(column).ends_with('%'))?;
    let is_fraction = |cell| number::parse(cell, table.notation(column)).is_ok_and(|value| 0.0 < value && value < 1.0);
    let row = rows.iter().find(|row| is_fraction(row.text(column)))?;
    Some(table.problem(row, column, "may be a fraction, though other cells are percentages. Write it with %"))
}

/// Says so if most patients of one outcome lack a time or a status. Leaving them out would bias every result.
fn one_outcome_incomplete(rows: &[&Row], columns: &[usize]) -> Option<String> {
    let blanks = |row: &Row| columns.iter().filter(|&&column| is_blank(row.text(column))).count();
    let has_event = |row: &&Row| EVENT.contains(&key(without_point(row.text(columns[1]))).as_str());
    let (events, others): (Vec<_>, Vec<_>) = rows.iter().copied().filter(|row| blanks(row) < 2).partition(has_event);
    [(events, "with"), (others, "without")].into_iter().find_map(|(rows, outcome)| {
        let incomplete = rows.iter().filter(|row| blanks(row) > 0).count();
        (2 * incomplete > rows.len()).then(|| {
            format!(
                "{incomplete} of the {} rows {outcome} the event lack a time or a status. Give every patient both: the \
                 time to the event or to the last follow-up, and 1 for an event or 0 for censored",
                rows.len()
            )
        })
    })
}

impl Observation {
    fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Class(first), Self::Class(second)) => first.to_lowercase() == second.to_lowercase(),
            _ => self == other,
        }
    }
}

fn is_blank(cell: &str) -> bool {
    known_text(cell).is_empty()
}

fn follow_up(time: f64, table: &Table, row: &Row, columns: &[usize]) -> Result<Response, String> {
    let cell = without_point(row.text(columns[1]));
    let word = if cell.starts_with('-') { cell.into() } else { key(cell) };
    let refuse = |cause: &str| Err(table.problem(row, columns[1], cause));
    let is_plain_answer = EVENT[..4].contains(&word.as_str()) || CENSORED[..4].contains(&word.as_str());
    if time < 0.0 {
        Err(table.problem(row, columns[0], "is negative. Give the time of follow-up, or leave it blank"))
    } else if is_plain_answer && REVERSED_HEADERS.iter().any(|header| key(&table.headers[columns[1]]).contains(header))
    {
        refuse(
            "may mean either outcome under this header. Give a column named event, with 1 for an event and 0 for censored",
        )
    } else if EVENT.contains(&word.as_str()) || CENSORED.contains(&word.as_str()) {
        Ok(Response { value: time, is_censored: CENSORED.contains(&word.as_str()) })
    } else {
        refuse(&format!("\"{cell}\" is not an event status. Write 1 for an event and 0 for censored"))
    }
}

/// Replaces the labels of cases with a response by two strata, in which the folds are then balanced.
///
/// Fails if there are too few patients to learn from, or if the response hardly varies.
pub(crate) fn stratify(sheet: &mut Sheet) -> Result<()> {
    let patients =
        sheet.cases.iter().unique_by(|case| case.patient_key()).filter_map(|case| case.response).collect_vec();
    let censored = patients.iter().filter(|response| response.is_censored).count();
    let observed = patients.len() - censored;
    if observed < FEWEST_PATIENTS {
        let kind = if censored > 0 { "the event" } else { "a value" };
        return Err(Error::file(
            &sheet.path,
            format!("has {} with {kind}. Give at least {FEWEST_PATIENTS}", counted(observed, "patient")),
        ));
    }
    let values = patients.iter().map(|response| response.value).collect_vec();
    let median = quantile(&values, 0.5).unwrap_or_default();
    // Many values may equal the median, as those of PD-L1 do at 0 or 100.
    let count = |is_counted: fn(&f64, &f64) -> bool| values.iter().filter(|value| is_counted(value, &median)).count();
    let is_apart = if count(f64::gt) >= count(f64::lt) { f64::gt } else { f64::lt };
    let is_by_censoring = censored >= FEWEST_PATIENTS;
    if !is_by_censoring && count(is_apart) < FEWEST_PATIENTS / 2 {
        return Err(Error::file(
            &sheet.path,
            format!("nearly every patient's target is {median}. Give a column that varies"),
        ));
    }
    for case in &mut sheet.cases {
        let is_second = |response: Response| {
            if is_by_censoring { response.is_censored } else { is_apart(&response.value, &median) }
        };
        case.label = if case.response.is_some_and(is_second) { "stratum 2" } else { "stratum 1" }.into();
    }
    Ok(())
}

/// Fails if the labels are a measurement, each of whose values would become a class.
pub(crate) fn check_labels_are_classes(sheet: &Sheet) -> Result<()> {
    let numbers =
        sheet.cases.iter().map(|case| &case.label).unique().filter(|label| number::is_number(label)).collect_vec();
    if numbers.len() <= MOST_NUMBERED_CLASSES {
        return Ok(());
    }
    let cause = format!("its labels are {} different numbers ({})", numbers.len(), some_of(&numbers));
    Err(Error::file(
        &sheet.path,
        format!("{cause}. Give --value COLUMN or --survival TIME,EVENT, or name the classes in words"),
    ))
}
