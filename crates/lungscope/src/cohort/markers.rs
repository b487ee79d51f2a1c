//! Serum markers as laboratories report them: with limits, flags and the unit in the header.

use itertools::Itertools;

use crate::base::error::{Error, Result, some_of};
use crate::base::table::number::{
    Notation, without_flags, {self},
};
use crate::base::table::{Table, key, known_text};
use crate::recipe::{Marker, MarkerKind};

/// One value for each of the recipe's markers: in the recipe's unit, or a category's place among its values.
pub(crate) type MarkerValues = Vec<Option<f64>>;

/// Splits `CEA (pg/ml)`, `CEA [pg/ml]`, `CEA, pg/ml` or `CEA_pg_ml` into the marker's place and the unit.
pub(super) fn recognise<'a>(markers: &[Marker], header: &'a str) -> Option<(usize, &'a str)> {
    const BREAKS: [char; 8] = ['(', ')', '[', ']', ',', ' ', '_', '.'];
    let find = |name: &str| markers.iter().position(|marker| marker.keys().contains(&key(name)));
    let with_unit = header.rmatch_indices(BREAKS).find_map(|(at, _)| {
        let unit = header[at..].trim_matches(BREAKS);
        // "CEA date" is another column, but "CEA (mmol/l)" is this marker in a unit that must be refused.
        let is_unit = unit.contains('/') || measure(unit).is_some();
        find(&header[..at]).filter(|_| is_unit).map(|marker| (marker, unit))
    });
    find(header).map(|marker| (marker, "")).or(with_unit)
}

/// A concentration's kind, and its size in grams or units per litre.
fn measure(unit: &str) -> Option<(char, f64)> {
    let unit = unit.to_lowercase().replace(['µ', 'μ'], "u").replace("iu", "u").replace("mcg", "ug");
    let (amount, volume) = unit.split_once(['/', '_'])?;
    let prefix = |prefix: &str| {
        let sizes = [("", 1.0), ("k", 1e3), ("d", 1e-1), ("m", 1e-3), ("u", 1e-6), ("n", 1e-9), ("p", 1e-12)];
        sizes.iter().find(|(name, _)| *name == prefix).map(|(_, size)| *size)
    };
    let kind = amount.trim().chars().next_back().filter(|kind| ['g', 'u'].contains(kind))?;
    Some((kind, prefix(amount.trim().strip_suffix(kind)?)? / prefix(volume.trim().strip_suffix('l')?)?))
}

/// What a value in `unit` is multiplied by to be in the marker's own unit.
fn conversion(unit: &str, marker: &Marker) -> Result<f64, String> {
    match (measure(unit), measure(&marker.unit)) {
        _ if unit.is_empty() || key(unit) == key(&marker.unit) => Ok(1.0),
        (Some((kind, size)), Some((own_kind, own_size))) if kind == own_kind => Ok(size / own_size),
        _ => Err(format!("{unit} cannot be converted. Give {} in {}", marker.name, marker.unit)),
    }
}

/// A `baseline` may also be an age as DICOM or an anonymiser writes it: "062Y", "62 years" or "90+".
fn bare(text: &str, baseline: bool) -> &str {
    let units = ["+", "Y", "y", "years", "yrs"].iter().filter(|_| baseline);
    without_flags(units.filter_map(|unit| text.strip_suffix(unit)).next().unwrap_or(text))
}

/// One cell's value; nothing if it is blank.
fn value(text: &str, marker: &Marker, factor: f64, notation: Notation) -> Result<Option<f64>, String> {
    let text_in_lower_case = text.to_lowercase();
    let values = marker.values.iter().map(|value| value.to_lowercase());
    // One hospital writes "F" for another's "female".
    let is_initial = |short: &str, long: &str| marker.baseline && short.len() == 1 && long.starts_with(short);
    let is_alike = |value: &String| is_initial(value, &text_in_lower_case) || is_initial(&text_in_lower_case, value);
    let alike = values.clone().positions(|value| is_alike(&value)).exactly_one().ok();
    let category = values.clone().position(|value| value == text_in_lower_case).or(alike);
    match marker.kind {
        MarkerKind::Category if category.is_some() => Ok(category.map(|category| category as f64)),
        _ if known_text(text).is_empty() => Ok(None),
        MarkerKind::Category if marker.baseline => Ok(None),
        MarkerKind::Category => {
            Err(format!("\"{text}\" is not one of {}. Correct it, or leave it blank", marker.values.join(", ")))
        }
        kind => match number::parse(bare(text, marker.baseline), notation)? {
            ..0.0 if kind == MarkerKind::Serum => {
                Err("a marker cannot be negative. Leave it blank if it was not measured".into())
            }
            number => Ok(Some(number * factor)),
        },
    }
}

/// Describes the column `name` as a marker, if the table has it: a number if most of its cells are, or else a category.
/// The rare categories of a `baseline` count as blank.
pub(crate) fn describe(table: &Table, name: &str, baseline: bool) -> Result<Option<Marker>> {
    const MOST_CATEGORIES: usize = 20;
    const FEWEST_ROWS: usize = 5;
    let Some(column) = table.column_where(|header| key(header) == key(name))? else { return Ok(None) };
    // "None" is a value of many categories.
    let is_filled = |cell: &&str| cell.eq_ignore_ascii_case("none") || !known_text(cell).is_empty();
    let cells = table.rows.iter().map(|row| row.text(column)).filter(is_filled).collect_vec();
    let numbers = cells.iter().filter(|cell| number::is_number(bare(cell, baseline))).count();
    let name = table.headers[column].clone();
    if 4 * numbers > 3 * cells.len() {
        return Ok(Some(Marker { name, kind: MarkerKind::Number, baseline, ..Marker::default() }));
    }
    // A model names its categories, and a rare one may be a remark about one patient.
    let uses = cells.iter().counts_by(|cell| cell.to_lowercase());
    let mut values = cells.into_iter().sorted().unique_by(|cell| cell.to_lowercase()).map(String::from).collect_vec();
    values.retain(|value| !baseline || uses[&value.to_lowercase()] >= FEWEST_ROWS);
    let rare = some_of(values.iter().filter(|value| uses[&value.to_lowercase()] < FEWEST_ROWS));
    if values.len() > MOST_CATEGORIES {
        let cause =
            format!("the column \"{name}\" has over {MOST_CATEGORIES} different words. Group them, or leave it out");
        return Err(Error::file(&table.path, cause));
    }
    if !rare.is_empty() {
        let cause = format!(
            "the column \"{name}\" has values in under {FEWEST_ROWS} rows: {rare}. Group them, or leave them blank"
        );
        return Err(Error::file(&table.path, cause));
    }
    Ok(Some(Marker { name, kind: MarkerKind::Category, values, baseline, ..Marker::default() }))
}

/// Names a column of numbers that looks meant for `marker`, whose values would otherwise be taken as missing.
fn misspelt(table: &Table, marker: &Marker, markers: &[Marker]) -> Option<String> {
    let resembles = |header: &str| {
        let name = header.split(['(', '[']).next().unwrap_or_default();
        let words = name.split([' ', '_']).chain([name]).map(key).collect_vec();
        let is_near = |word: &String, own: &String| {
            word == own || (word.len() >= 3 && strsim::damerau_levenshtein(word, own) == 1)
        };
        marker.keys().any(|own| words.contains(&own) || is_near(&key(name), &own))
    };
    let holds_numbers = |column| table.rows.iter().any(|row| number::is_number(without_flags(row.text(column))));
    let is_result = |header: &str| ["p_", "reader_"].iter().any(|prefix| header.to_lowercase().starts_with(prefix));
    let unused = table
        .headers
        .iter()
        .enumerate()
        .filter(|(_, header)| recognise(markers, header).is_none() && !is_result(header));
    let (_, header) = unused
        .filter(|_| marker.kind == MarkerKind::Serum)
        .find(|(column, header)| resembles(header) && holds_numbers(*column))?;
    Some(format!(
        "column \"{header}\" looks like a marker, but is none. Call it \"{}\", or something else altogether",
        marker.heading()
    ))
}

/// The markers of each row. Each faulty cell adds to `problems`.
pub(crate) fn read_columns(table: &Table, markers: &[Marker], problems: &mut Vec<String>) -> Result<Vec<MarkerValues>> {
    let mut rows = vec![vec![None; markers.len()]; table.rows.len()];
    for (place, marker) in markers.iter().enumerate() {
        let unit_in = |header| recognise(markers, header).filter(|(found, _)| *found == place).map(|(_, unit)| unit);
        let Some(column) =
            table.column_where(|header| recognise(markers, header).is_some_and(|(at, _)| at == place))?
        else {
            problems.extend(misspelt(table, marker, markers));
            continue;
        };
        let header = &table.headers[column];
        let factor = conversion(unit_in(header).unwrap_or_default(), marker).unwrap_or_else(|cause| {
            problems.push(format!("column \"{header}\": {cause}"));
            1.0
        });
        let notation = table.notation(column);
        for (values, row) in rows.iter_mut().zip(&table.rows) {
            let read = value(row.text(column), marker, factor, notation);
            values[place] = read.map_err(|cause| problems.push(table.problem(row, column, cause))).ok().flatten();
        }
    }
    Ok(rows)
}

/// Sets the markers given as `NAME=VALUE`. Fails on an unknown name, or on one that has a value already.
pub(crate) fn set_typed(values: &mut MarkerValues, typed: &[String], markers: &[Marker]) -> Result<()> {
    let mut set = |text: &str| -> Result<(), String> {
        let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, such as CEA=4.2")?;
        let (place, unit) = recognise(markers, name.trim()).ok_or_else(|| match markers {
            [] => "this model uses no markers. Leave the option out".to_owned(),
            _ => format!("this model's markers are {}", markers.iter().map(|marker| &marker.name).join(", ")),
        })?;
        if values[place].is_some() {
            return Err("that marker has a value already, from the sheet, the table or this command. Keep one".into());
        }
        values[place] =
            self::value(value.trim(), &markers[place], conversion(unit, &markers[place])?, Notation::Unstated)?;
        Ok(())
    };
    typed.iter().try_for_each(|text| set(text).map_err(|cause| Error::Request(format!("--marker {text}: {cause}"))))
}

/// Gives the marker of this name, which may have a unit, another value. Fails on an unknown name or a faulty value.
pub(crate) fn replace_typed(values: &mut MarkerValues, name: &str, text: &str, markers: &[Marker]) -> Result<()> {
    let mut replace = || -> Result<(), String> {
        let (place, unit) = recognise(markers, name.trim()).ok_or("this model has no such marker")?;
        values[place] = value(text.trim(), &markers[place], conversion(unit, &markers[place])?, Notation::Unstated)?;
        Ok(())
    };
    replace().map_err(|cause| Error::Request(format!("{name}: {cause}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recipe::Recipe;

    fn typed(text: &str) -> Result<MarkerValues> {
        let mut values = vec![None; 5];
        set_typed(&mut values, &[text.into()], &Recipe::load("rose", &[]).unwrap().markers).map(|()| values)
    }

    #[test]
    fn reads_limits_flags_separators_and_units() {
        for (text, place, expected) in [
            ("cea=<0.5", 0, 0.5),
            ("CEA (pg/ml)=5,902.4", 0, 5.9024),
            ("CEA_ug_L=3", 0, 3.0),
            ("CYFRA 21-1 [pg/mL]=*6202.71", 1, 6.20271),
            ("SCC-Ag, µg/l=1,5", 2, 1.5),
            ("CA-125 (kIU/L)=>35", 4, 35.0),
        ] {
            let value = typed(text).unwrap()[place].unwrap();
            assert!((value - expected).abs() < 1e-9, "{text} gave {value}");
        }
        assert_eq!(typed("CEA=").unwrap(), [None; 5]);
    }

    #[test]
    fn refuses_what_it_cannot_be_sure_of() {
        for (text, cause) in [
            ("CAE=1", "markers are CEA"),
            ("CEA date=1", "markers are CEA"),
            ("CEA (U/mL)=1", "cannot be converted"),
            ("CEA (nmol/L)=1", "cannot be converted"),
            ("CEA=-1", "negative"),
            ("CEA=high", "not a number"),
        ] {
            assert!(typed(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
