//! Numbers as they are typed: decimal points or commas, with or without thousands separators.

use std::borrow::Cow;

use itertools::Itertools;

use super::Table;

/// What people and programs write for "no value".
const MISSING: [&str; 13] = ["", "-", "−", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none", "missing"];
/// The Unicode minus, and the dashes and hyphens that word processors put in its place.
const MINUS_SIGNS: [char; 7] = ['−', '–', '\u{2010}', '\u{2011}', '\u{2012}', '\u{fe63}', '\u{ff0d}'];

/// How to read an ambiguous number such as `5,902` or `5.902`, as the other numbers in its column show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Notation {
    DecimalPoint,
    DecimalComma,
    /// They show nothing. A point is then a decimal point, as programs write it.
    Unstated,
    /// They show nothing, but the rest of the table has signs of decimal commas.
    Doubtful,
}

pub(crate) fn is_missing(text: &str) -> bool {
    MISSING.iter().any(|missing| missing.eq_ignore_ascii_case(text))
}

/// A value beyond an assay's range, or flagged with a star, is read as the number that it states.
pub(crate) fn without_flags(text: &str) -> &str {
    text.trim_start_matches(['<', '>', '≤', '≥', '=', '*', ' ']).trim_end_matches(['*', ' '])
}

fn with_plain_minus(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.replace(MINUS_SIGNS, "-").into() }
}

/// The decimal mark that `text` proves. `5,902` and `5.902` prove nothing: either may be thousands.
fn proven_mark(text: &str) -> Option<char> {
    let at = text.rfind([',', '.'])?;
    let whole = &text[..at];
    let mark = text.as_bytes()[at] as char;
    let fraction = &text[at + 1..];
    if whole.contains(mark) {
        return Some(other_mark(mark));
    }
    let whole = whole.trim_start_matches(['-', '+']).trim_start_matches(MINUS_SIGNS);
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

/// Whether `text` is a number in some notation.
pub(crate) fn is_number(text: &str) -> bool {
    [Notation::DecimalPoint, Notation::DecimalComma].into_iter().any(|notation| parse(text, notation).is_ok())
}

/// Reads one number. Its own decimal mark, where it proves one, comes before the `notation` of those around it.
pub(crate) fn parse(text: &str, notation: Notation) -> Result<f64, String> {
    let text = &*with_plain_minus(text);
    let mark = match (proven_mark(text), notation) {
        (Some(mark), _) => mark,
        (None, Notation::DecimalComma | Notation::Doubtful) if text.contains('.') => return Err(ambiguous(text)),
        (None, Notation::Unstated | Notation::Doubtful) if text.contains(',') => return Err(ambiguous(text)),
        (None, Notation::DecimalComma) => ',',
        (None, _) => '.',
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
    let thousands = text.replace([',', '.'], "");
    let decimal = text.replace(',', ".");
    // Three decimals would be ambiguous again.
    let decimal = decimal.strip_suffix('0').map_or(format!("{decimal}0"), String::from);
    format!("\"{text}\" may be {thousands} or {decimal}. Write one of those")
}

impl Table {
    /// How a column's numbers are written.
    pub fn notation(&self, column: usize) -> Notation {
        match self.proven_marks(column).all_equal_value() {
            Ok('.') => Notation::DecimalPoint,
            Ok(_) => Notation::DecimalComma,
            Err(_) if *self.may_have_decimal_commas.get_or_init(|| self.shows_decimal_commas()) => Notation::Doubtful,
            Err(_) => Notation::Unstated,
        }
    }

    fn proven_marks(&self, column: usize) -> impl Iterator<Item = char> {
        let cells = self.rows.iter().map(move |row| without_flags(row.text(column)));
        cells.filter_map(|cell| {
            let mark = proven_mark(cell)?;
            is_number(cell).then_some(mark)
        })
    }

    fn shows_decimal_commas(&self) -> bool {
        let marks = (0..self.headers.len()).flat_map(|column| self.proven_marks(column)).unique().take(2).collect_vec();
        match marks[..] {
            // Excel separates with semicolons where the comma is taken.
            [] => self.separator == Some(b';'),
            [mark] => mark == ',',
            // A workbook's true numbers reach us with points, whatever was typed in its cells of text.
            _ => self.separator.is_some(),
        }
    }

    /// Reads a column of numbers, blank where a cell is. Each faulty cell adds to `problems`.
    pub fn numbers(&self, column: usize, problems: &mut Vec<String>) -> Vec<Option<f64>> {
        let notation = self.notation(column);
        let numbers = self.rows.iter().map(|row| {
            let text = Some(row.text(column)).filter(|text| !is_missing(text))?;
            parse(text, notation).map_err(|cause| problems.push(self.problem(row, column, cause))).ok()
        });
        numbers.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Notation::*;
    use super::*;

    #[test]
    fn reads_each_notation() {
        for (text, notation, expected) in [
            ("4.77", Unstated, 4.77),
            ("4,77", Unstated, 4.77),
            ("0,499", Unstated, 0.499),
            ("5,902.4", Unstated, 5902.4),
            ("5.902,4", Unstated, 5902.4),
            ("5 902,4", Unstated, 5902.4),
            ("1,234,567", Unstated, 1_234_567.0),
            ("5,902", DecimalPoint, 5902.0),
            ("5,902", DecimalComma, 5.902),
            ("5.902", Unstated, 5.902),
            ("−4,77", Doubtful, -4.77),
            ("–1.5e−3", Unstated, -0.0015),
            ("1e-3", Unstated, 0.001),
            ("1,5E-3", Unstated, 0.0015),
        ] {
            assert_eq!(parse(text, notation), Ok(expected), "{text}");
        }
    }

    #[test]
    fn never_guesses() {
        for (text, notation) in [
            ("5,902", Unstated),
            ("1.250", Doubtful),
            ("−1,250", Doubtful),
            ("5.902", DecimalComma),
            ("1.2.3", Unstated),
            ("4 5", Unstated),
            ("inf", Unstated),
        ] {
            assert!(parse(text, notation).is_err(), "{text}");
        }
    }
}
