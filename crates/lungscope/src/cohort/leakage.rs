//! Keeps a table's columns that leak the label out of training: outcomes, codes of the diagnosis and row numbers.
//!
//! Only training asks. A stored model is still given every column that it learnt from.

use std::hash::Hash;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use regex_lite::Regex;

use super::Case;
use crate::input::row::LeftOut;
use crate::recipe::tree::{LabelTree, Node};

/// Matched against a header's [`words`]. Words that also occur in the names of image features, such as "time", count
/// only when they are the whole header.
static OUTCOME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"\b(\w*survival\w*|surv(time|days|months|ived)?|(os|pfs|dfs|rfs|dss|efs|lrfs|dmfs)(time|days|months|years|status|event)?)\b",
        r"\b(pfi|dfi|ttp|tte|stime|fu|futime|fustat|follow ?up\w*|(days|months|years|time) (to|until)|last (contact|seen|visit))\b",
        r"\b(dead\w*|death\w*|died|deceased|alive|vital ?status|mortality|events?|censor\w*|outcomes?|prognosis)\b",
        r"\b(recurrence\w*|recurred|relapse\w*|progression\w*|progressed|responder|(treatment|best|recist) response)\b",
        r"^(status|time|days|months|response|recist|time (in )?(days|months|years))$",
    ])
});
static DIAGNOSIS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"\b(labels?|diagnos[ie]s|histolog\w*|histotype|subtype|icd|icdo|snomed|ground ?truth)\b",
        r"\b(class|target|dx|diag|morphology|pathology) ?(code|coded|encoded|num|number|index|idx)$",
        r"^(class|target|dx|truth|(tumou?r|cancer) type)$",
    ])
});

/// Fewer values than this can fall into any pattern by chance.
const FEWEST_VALUES: usize = 10;
/// A column counts as a code of the label despite a few typing slips: up to one for this many errors that always
/// guessing the commonest value would make.
const GUESSING_ERRORS_PER_SLIP: usize = 20;
/// Measured whole numbers repeat, and ids do not. Where chance would give this many repeats, a column has none only
/// once in 160,000 times.
const EXPECTED_REPEATS: f64 = 12.0;

fn pattern(alternatives: &[&str]) -> Regex {
    Regex::new(&alternatives.join("|")).expect("a valid pattern")
}

/// A header in lower case with spaces between its words, so that `vitalStatus_5y` is `vital status y`.
fn words(header: &str) -> String {
    let mut spaced = String::new();
    for (before, letter) in std::iter::once(' ').chain(header.chars()).tuple_windows() {
        if before.is_lowercase() && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter } else { ' ' });
    }
    spaced.to_lowercase().split_whitespace().join(" ")
}

fn leaks_by_name(header: &str) -> Option<LeftOut> {
    // A lone word with a number, such as `dx_3`, is one of a series of features.
    let is_numbered = header.ends_with(|letter: char| letter.is_ascii_digit());
    let words = words(header) + if is_numbered { " n" } else { "" };
    let kinds = [(&OUTCOME, LeftOut::Outcome), (&DIAGNOSIS, LeftOut::Diagnosis)];
    kinds.into_iter().find(|(pattern, _)| pattern.is_match(&words)).map(|(_, reason)| reason)
}

/// Takes the columns that are named as outcomes or diagnoses out of the cases' features.
pub(crate) fn leave_out_named_columns(cases: &mut [Case]) {
    let Some(first) = cases.iter().find_map(|case| case.row().cloned()) else { return };
    let reasons = first.columns.iter().map(|name| leaks_by_name(name)).collect_vec();
    let kept = reasons.iter().positions(Option::is_none).collect_vec();
    let columns: Arc<[_]> = kept.iter().map(|&column| first.columns[column].clone()).collect();
    let named = reasons.iter().zip(&*first.columns).filter_map(|(reason, name)| Some(((*reason)?, name.clone())));
    let left_out: Arc<[_]> = first.left_out.iter().cloned().chain(named).collect();
    for row in cases.iter_mut().filter_map(Case::row_mut) {
        row.values = kept.iter().map(|&column| row.values[column]).collect();
        row.columns = columns.clone();
        row.left_out = left_out.clone();
    }
}

/// Names each column whose values are the label again, or only number the rows, which were once sorted by label.
pub(crate) fn problems(cases: &[Case], tree: &LabelTree) -> Vec<String> {
    let rows = cases.iter().filter_map(|case| Some((case.patient_key(), tree.find(&case.label)?, case.row()?)));
    let rows = rows.collect_vec();
    let Some((.., first)) = rows.first() else { return Vec::new() };
    if first.columns.is_empty() {
        return vec![format!("has no features, but only {}. Add some", first.describe_left_out())];
    }
    let problem = |(column, name): (usize, &String)| {
        // A value that several of a patient's rows repeat counts as one observation.
        let cells = rows.iter().map(|(patient, label, row)| (patient, *label, row.values[column]));
        let cells = cells.unique_by(|&(patient, label, value)| (patient, label, value.to_bits())).collect_vec();
        let filled = || cells.iter().filter(|(.., value)| !value.is_nan());
        let cause = if codes_label(filled().map(|&(_, label, value)| (label, value.to_bits())))
            || codes_label(cells.iter().map(|&(_, label, value)| (label, value.is_nan())))
        {
            "is derived from the label, and would leak it"
        } else if let Some(cause) = numbering(&filled().map(|&(.., value)| value).collect_vec()) {
            cause
        } else if sorts_by_label(filled().map(|&(_, label, value)| (value, label)).collect()) {
            "has whole numbers in the order of the label, and may be an identifier"
        } else {
            return None;
        };
        Some(format!("the column \"{name}\" {cause}. Remove it"))
    };
    first.columns.iter().enumerate().filter_map(problem).collect()
}

/// Whether each label has its one value, as in a 0/1 column, or each value its one label, as ICD-O codes do.
fn codes_label<Value: Copy + Eq + Hash>(cells: impl Iterator<Item = (Node, Value)>) -> bool {
    let cells = cells.collect_vec();
    let reversed = cells.iter().map(|&(label, value)| (value, label)).collect_vec();
    // A measurement has a value for each case, and so trivially one label for each value.
    cells.len() >= FEWEST_VALUES && (determines(&cells, 2) || determines(&reversed, 5))
}

/// Whether the first of each pair predicts the second almost without error. It is false unless each distinct first has
/// at least `group_size` pairs on average.
fn determines<From: Copy + Eq + Hash, To: Copy + Eq + Hash>(pairs: &[(From, To)], group_size: usize) -> bool {
    let errors = |answers: Vec<To>| answers.len() - answers.into_iter().counts().into_values().max().unwrap_or(0);
    let groups = pairs.iter().copied().into_group_map();
    if groups.len() * group_size > pairs.len() {
        return false;
    }
    let guessing = errors(pairs.iter().map(|&(_, to)| to).collect());
    guessing > 0 && groups.into_values().map(errors).sum::<usize>() * GUESSING_ERRORS_PER_SLIP <= guessing
}

/// Whether these are whole numbers that seldom repeat, and sorting by them brings each label's rows together.
fn sorts_by_label(mut cells: Vec<(f32, Node)>) -> bool {
    cells.sort_by(|a, b| a.0.total_cmp(&b.0));
    let values = cells.iter().map(|(value, _)| *value);
    let is_id_like = values.clone().all(|value| value.fract() == 0.0) && 10 * values.dedup().count() >= 9 * cells.len();
    let labels = cells.iter().map(|(_, label)| *label);
    let runs = labels.clone().dedup().count();
    let classes = labels.unique().count();
    let slips = cells.len() / (2 * GUESSING_ERRORS_PER_SLIP);
    cells.len() >= 2 * FEWEST_VALUES && is_id_like && classes > 1 && runs <= classes + slips
}

/// Says how the values number their rows, if they do.
fn numbering(values: &[f32]) -> Option<&'static str> {
    let is_whole = |value: &f32| value.fract() == 0.0;
    if values.len() < FEWEST_VALUES || !values.iter().all(is_whole) {
        return None;
    }
    let (least, most) = values.iter().copied().minmax().into_option()?;
    let count = values.len() as f64;
    let range = f64::from(most - least) + 1.0;
    let is_dense = range == count || count * (count - 1.0) / (2.0 * range) >= EXPECTED_REPEATS;
    if values.is_sorted_by(|a, b| a < b) {
        Some("increases with the row number, like an identifier")
    } else if values.is_sorted_by(|a, b| a > b) {
        Some("decreases with the row number, and may be an identifier")
    } else if is_dense && values.iter().map(|value| value.to_bits()).all_unique() {
        Some("numbers the rows, like an identifier")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_with_gaps_or_a_repeat_is_found_by_the_order_that_it_gives_the_labels() {
        let column =
            |value: fn(usize) -> f32, label: fn(usize) -> Node| (0..60).map(|row| (value(row), label(row))).collect();
        assert!(sorts_by_label(column(|row| (37 * row.max(1)) as f32, |row| row / 30)));
        assert!(!sorts_by_label(column(|row| (37 * row) as f32, |row| row / 7 % 2)));
        assert!(!sorts_by_label(column(|row| row as f32 + 0.5, |row| row / 30)));
    }

    #[test]
    fn outcomes_and_diagnoses_are_known_by_name_and_image_features_are_not() {
        let outcomes = "Survival.time,deadstatus.event,OS_months,PFS,vitalStatus,days_to_death,Follow-up (days),status";
        let diagnoses = "label_code,ICD-O-3,histology2,Diagnosis (coded),class_idx,target";
        let features = "original_glcm_Idn,HISTO_Skewness,filter_response_mean,class_token_7,dx_3,morphology_volume,\
                        cos_angle,doubling_time,smoking status,f0";
        for (headers, expected) in
            [(outcomes, Some(LeftOut::Outcome)), (diagnoses, Some(LeftOut::Diagnosis)), (features, None)]
        {
            headers.split(',').for_each(|header| assert_eq!(leaks_by_name(header), expected, "{header}"));
        }
    }
}
