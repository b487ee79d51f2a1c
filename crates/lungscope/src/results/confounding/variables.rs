//! The variables that might confound a cohort, and how each divides its cases into strata.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use itertools::Itertools;
use lungscope_report::ConfounderSource;
use rayon::prelude::*;

use crate::base::table::key;
use crate::cohort::Case;
use crate::input::properties::{Property, Value, format_by_name};

/// A column's value that fewer patients have could identify them, so such values are joined in one stratum.
const RARE: usize = 5;
/// A longer value is free text, which may say anything about a patient.
const LONGEST_NAME: usize = 30;
const MOST_WORDS: usize = 3;
/// A number with no more values than this, such as a stage, is taken for a category.
const FEW_VALUES: usize = 8;
/// Any other number is cut into quintiles, which remove about 90% of the bias that it causes (Cochran, 1968).
const QUANTILES: usize = 5;

/// A column or a property of the files.
pub(super) struct Variable {
    pub name: String,
    pub source: ConfounderSource,
    /// For each of the cohort's cases.
    pub values: Vec<Option<Value>>,
}

/// A variable's cases, divided.
pub(super) struct Strata {
    /// Fit to be shown in a report.
    pub names: Vec<String>,
    /// For each of the cohort's cases, the index of its stratum's name.
    pub of_case: Vec<Option<usize>>,
    /// Whether they are quantile groups of a number.
    pub are_quantiles: bool,
}

/// The properties of the `cases`' files.
pub(super) fn of_files(cases: &[&Case]) -> Vec<Variable> {
    // A table of predictions comes without files, though it may name its cases after them.
    let properties = |case: &&Case| {
        let has_file = !case.path.as_os_str().is_empty();
        if has_file { case.input().properties() } else { Vec::from_iter(format_by_name(Path::new(&case.id))) }
    };
    let by_case: Vec<Vec<Property>> = cases.par_iter().map(properties).collect();
    let variable = |name: &str| {
        let value = |known: &Vec<Property>| Some(known.iter().find(|(other, _)| *other == name)?.1.clone());
        Variable { name: name.into(), source: ConfounderSource::File, values: by_case.iter().map(value).collect() }
    };
    by_case.iter().flatten().map(|(name, _)| *name).unique().map(variable).collect()
}

/// The sheet's other columns, and those of a clinical table that the metrics are grouped by.
pub(super) fn of_columns<'a>(cases: &'a [&Case]) -> impl Iterator<Item = Variable> + 'a {
    let variable = |name: &str, values| Variable { name: name.into(), source: ConfounderSource::Column, values };
    let names = cases.first().map(|case| case.remarks.others.names().collect_vec()).unwrap_or_default();
    let in_sheet: HashSet<_> = names.iter().map(|name| key(name)).collect();
    let of_sheet = names.into_iter().enumerate().map(move |(column, name)| {
        variable(name, cases.iter().map(|case| case.remarks.others.value(column).cloned()).collect())
    });
    let groups = cases.iter().flat_map(|case| &case.remarks.groups).map(|(name, _)| name).unique();
    let of_groups = groups.filter(move |name| !in_sheet.contains(&key(name))).map(move |name| {
        let value = |case: &&Case| {
            let (_, text) = case.remarks.groups.iter().find(|(other, text)| other == name && !text.is_empty())?;
            Some(Value::Category(text.clone()))
        };
        variable(name, cases.iter().map(value).collect())
    });
    of_sheet.chain(of_groups)
}

impl Variable {
    pub fn number(&self, case: usize) -> Option<f64> {
        if let Some(Value::Number(number)) = self.values[case] { Some(number) } else { None }
    }

    /// Divides the cases, going by those in `sample`, in which no patient is counted twice for a label. `ids` are the
    /// patients' and cases' in lower case. Nothing for a column of identifiers or of free text.
    pub fn strata(&self, sample: &[usize], ids: &HashSet<String>) -> Option<Strata> {
        let numbers = sample.iter().filter_map(|&case| self.number(case)).sorted_by(f64::total_cmp).collect_vec();
        if numbers.iter().dedup().count() > FEW_VALUES {
            Some(self.quantile_groups(&numbers))
        } else {
            self.categories(sample, ids)
        }
    }

    /// The groups are named by rank, since a limit would be some patient's own age or date.
    fn quantile_groups(&self, sorted: &[f64]) -> Strata {
        // Tied values go together, to the group of their middle rank.
        let group = |value: f64| {
            let below = sorted.partition_point(|&other| other < value);
            let up_to = sorted.partition_point(|&other| other <= value);
            (QUANTILES * (below + up_to) / (2 * sorted.len())).min(QUANTILES - 1)
        };
        Strata {
            names: (1..=QUANTILES).map(|number| format!("quintile {number}")).collect(),
            of_case: (0..self.values.len()).map(|case| self.number(case).map(group)).collect(),
            are_quantiles: true,
        }
    }

    fn categories(&self, sample: &[usize], ids: &HashSet<String>) -> Option<Strata> {
        let text = |case: usize| match self.values[case].as_ref()? {
            Value::Category(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
        };
        // By value in lower case: its first spelling, and how many patients have it.
        let mut counts = BTreeMap::<String, (String, usize)>::new();
        for text in sample.iter().filter_map(|&case| text(case)) {
            counts.entry(text.to_lowercase()).or_insert((text, 0)).1 += 1;
        }
        let is_column = self.source == ConfounderSource::Column;
        let (common, rare): (Vec<_>, Vec<_>) = counts.iter().partition(|(_, (_, count))| !is_column || *count >= RARE);
        let patients =
            |values: &[(&String, &(String, usize))]| values.iter().map(|(_, (_, count))| count).sum::<usize>();
        if patients(&rare) > patients(&common) {
            return None;
        }
        let is_private = is_column && common.iter().any(|(text, _)| may_be_private(text, ids));
        let name = |(place, (_, (text, _))): (usize, &(&String, &(String, usize)))| {
            if is_private { format!("value {}", place + 1) } else { text.clone() }
        };
        let mut names = common.iter().enumerate().map(name).collect_vec();
        names.push("rarer values".into());
        let places: HashMap<&String, usize> = common.iter().map(|(text, _)| *text).zip(0..).collect();
        let stratum = |text: String| places.get(&text.to_lowercase()).copied().unwrap_or(common.len());
        let of_case = (0..self.values.len()).map(|case| text(case).map(stratum)).collect();
        Some(Strata { names, of_case, are_quantiles: false })
    }
}

/// Whether a value, in lower case, is free text or holds one of the `ids`. Ids of a digit or two are no secret, and
/// are also what stages and grades look like.
fn may_be_private(text: &str, ids: &HashSet<String>) -> bool {
    let words = || text.split([' ', ',', ';', '(', ')']).filter(|word| !word.is_empty());
    let is_id = |word: &str| word.len() > 2 && ids.contains(word);
    text.chars().count() > LONGEST_NAME || words().count() > MOST_WORDS || is_id(text) || words().any(is_id)
}
