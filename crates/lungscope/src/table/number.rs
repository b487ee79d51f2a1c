//! Numbers as they are typed: decimal points or commas, with or without thousands separators.

use super::Table;

/// What people and programs write for "no value".
const MISSING: [&str; 12] = ["", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none", "missing"];

pub(crate) fn is_missing(text: &str) -> bool {
    MISSING.iter().any(|missing| missing.eq_ignore_ascii_case(text))
}

/// The decimal mark that `text` proves. `5,902` and `5.902` prove nothing: either may be thousands.
fn proven_mark(text: &str) -> Option<char> {
    let at = text.rfind([',', '.'])?;
    let (whole, mark, fraction) = (&text[..at], text.as_bytes()[at] as char, &text[at + 1..]);
    if whole.contains(mark) {
        return Some(other_mark(mark));
    }
    let whole = whole.trim_start_matches(['-', '+']);
    let may_be_thousands = is_first_group(whole) && is_group(fraction);
    (!may_be_thousands).then_some(mark)
}

fn other_mark(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

fn is_first_group(digits: &str) -> bool {
    (1..=3).contains(&digits.len()) && !digits.starts_with('0') && digits.bytes().all(|b| b.is_ascii_digit())
}

fn is_group(digits: &str) -> bool {
    digits.len() == 3 && digits.bytes().all(|b| b.is_ascii_digit())
}

/// Reads one number. `usual_mark` is the decimal mark of the numbers around it, if they agree on one.
pub(crate) fn parse(text: &str, usual_mark: Option<char>) -> Result<f64, String> {
    let mark = match (proven_mark(text), usual_mark) {
        (Some(mark), _) => mark,
        (None, Some(',')) if text.contains('.') => return Err(ambiguous(text)),
        (None, Some(mark)) => mark,
        (None, None) if text.contains(',') => return Err(ambiguous(text)),
        (None, None) => '.',
    };
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let separators = [other_mark(mark), ' ', '\u{a0}', '\u{202f}', '\''];
    let grouped_well = whole.split(separators).skip(1).all(is_group);
    let point = if fraction.is_empty() { "" } else { "." };
    let plain = format!("{}{point}{fraction}", whole.replace(separators, ""));
    let number = plain.parse().ok().filter(|number: &f64| grouped_well && number.is_finite());
    number.ok_or_else(|| format!("\"{text}\" is not a number. Correct it, or leave the cell blank"))
}

fn ambiguous(text: &str) -> String {
    let (thousands, decimal) = (text.replace([',', '.'], ""), text.replace(',', "."));
    // Three decimals would be ambiguous again.
    let decimal = decimal.strip_suffix('0').map_or(format!("{decimal}0"), String::from);
    format!("\"{text}\" may be {thousands} or {decimal}. Write one of those")
}

impl Table {
    /// The decimal mark that a column's numbers agree on, if any. `bare` strips what may stand around the digits.
    pub fn usual_mark(&self, column: usize, bare: impl Fn(&str) -> &str) -> Option<char> {
        let mut marks = self.rows.iter().filter_map(|row| proven_mark(bare(row.text(column))));
        marks.next().filter(|&first| marks.all(|mark| mark == first))
    }

    /// Reads a column of numbers, blank where a cell is. Each faulty cell adds to `problems`.
    pub fn numbers(&self, column: usize, problems: &mut Vec<String>) -> Vec<Option<f64>> {
        let usual_mark = self.usual_mark(column, |text| text);
        let numbers = self.rows.iter().map(|row| {
            let text = Some(row.text(column)).filter(|text| !is_missing(text))?;
            parse(text, usual_mark).map_err(|cause| problems.push(self.problem(row, column, cause))).ok()
        });
        numbers.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_notation() {
        for (text, usual_mark, expected) in [
            ("4.77", None, 4.77),
            ("4,77", None, 4.77),
            ("0,499", None, 0.499),
            ("5,902.4", None, 5902.4),
            ("5.902,4", None, 5902.4),
            ("5 902,4", None, 5902.4),
            ("1,234,567", None, 1_234_567.0),
            ("5,902", Some('.'), 5902.0),
            ("5,902", Some(','), 5.902),
            ("5.902", None, 5.902),
            ("1e-3", None, 0.001),
            ("1,5E-3", None, 0.0015),
        ] {
            assert_eq!(parse(text, usual_mark), Ok(expected), "{text}");
        }
    }

    #[test]
    fn never_guesses() {
        for (text, usual_mark) in [("5,902", None), ("5.902", Some(',')), ("1.2.3", None), ("4 5", None), ("inf", None)]
        {
            assert!(parse(text, usual_mark).is_err(), "{text}");
        }
    }
}
