//! Serum markers as laboratories report them: with limits, flags and the unit in the header.

use itertools::Itertools;

use crate::base::error::{Error, Result, some_of};
use crate::base::table::number::{self, Notation, without_flags};
use crate::base::table::{Table, key, known_text};
use crate::recipe::{Marker, MarkerKind};

/// One value for each of the recipe's markers: in the recipe's unit, or a category's index among its values.
pub(crate) type MarkerValues = Vec<Option<f64>>;

/// Splits `CEA (pg/ml)`, `CEA [pg/ml]`, `CEA, pg/ml` or `CEA_pg_ml` into the marker's index and the unit.
pub(super) fn recognise<'a>(markers: &[Marker], header: &'a str) -> Option<(usize, &'a str)> {
    const BREAKS: [char; 8] = ['(', ')', '[', ']', ',', ' ', '_', '.'];
    let find = |name: &str| markers.iter().position(|marker| marker.keys().contains(&key(name)));
    let with_unit = header.rmatch_indices(BREAKS).find_map(|(at, _)| {
        let unit = header[at..].trim_matches(BREAKS);
        // "CEA date" is another column, but "CEA (mmol/l)" is this marker in a unit that must be refused.
        let is_unit = unit.contains('/') || measure(unit).is_some();
        if is_unit { Some((find(&header[..at])?, unit)) } else { None }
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
    if unit.is_empty() || key(unit) == key(&marker.unit) {
        return Ok(1.0);
    }
    match (measure(unit), measure(&marker.unit)) {
        (Some((kind, size)), Some((marker_kind, marker_size))) if kind == marker_kind => Ok(size / marker_size),
        _ => Err(format!("{unit} cannot be converted. Give {} in {}", marker.name, marker.unit)),
    }
}

/// The number in a cell, without its flags. A `baseline` may also be an age as DICOM or an anonymiser writes it: "062Y",
/// "62 years" or "90+".
fn number_in(text: &str, baseline: bool) -> &str {
    const AGE_SUFFIXES: [&str; 5] = ["+", "Y", "y", "years", "yrs"];
    let age = if baseline { AGE_SUFFIXES.iter().find_map(|suffix| text.strip_suffix(suffix)) } else { None };
    without_flags(age.unwrap_or(text))
}

/// "Stage II" and "IIA" are 2, "IIB" is a third more, and "IIIA" is 3. As a dozen small categories, a stage would
/// predict less well, and make a model that is set beside it look better than it is.
fn stage_number(text: &str) -> Option<f64> {
    let text = key(text);
    let text = text.trim_start_matches("stage").trim_end_matches(['1', '2', '3']);
    let numeral = text.trim_end_matches(['a', 'b', 'c']);
    let stage = ["i", "ii", "iii", "iv"].iter().position(|&known| known == numeral)? + 1;
    let thirds = ["", "a", "b", "c"].iter().position(|&letter| letter == &text[numeral.len()..])?.saturating_sub(1);
    Some(stage as f64 + thirds as f64 / 3.0)
}

/// One cell's value; nothing if it is blank.
fn parse_cell(text: &str, marker: &Marker, factor: f64, notation: Notation) -> Result<Option<f64>, String> {
    let is_blank = known_text(text).is_empty();
    if marker.kind == MarkerKind::Category {
        return match find_category(text, marker) {
            Some(category) => Ok(Some(category as f64)),
            None if is_blank || marker.baseline => Ok(None),
            None => {
                Err(format!("\"{text}\" is not one of {}. Correct it, or leave it blank", marker.values.join(", ")))
            }
        };
    }
    if is_blank {
        return Ok(None);
    }
    let number = match stage_number(text).filter(|_| marker.baseline) {
        Some(stage) => stage,
        // Stage X could not be assessed.
        None if marker.baseline && key(text) == "stagex" => return Ok(None),
        None => number::parse(number_in(text, marker.baseline), notation)?,
    };
    if number < 0.0 && marker.kind == MarkerKind::Serum {
        return Err("a marker cannot be negative. Leave it blank if it was not measured".into());
    }
    Ok(Some(number * factor))
}

/// The index of a cell's text among the marker's categories.
fn find_category(text: &str, marker: &Marker) -> Option<usize> {
    let text = text.to_lowercase();
    let categories = marker.values.iter().map(|value| value.to_lowercase()).collect_vec();
    let exact = categories.iter().position(|category| *category == text);
    if exact.is_some() || !marker.baseline {
        return exact;
    }
    // One hospital writes "F" for another's "female".
    let is_initial = |short: &str, long: &str| short.len() == 1 && long.starts_with(short);
    let alike = categories.iter().positions(|category| is_initial(category, &text) || is_initial(&text, category));
    alike.exactly_one().ok()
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
    let is_number =
        |cell: &str| number::is_number(number_in(cell, baseline)) || (baseline && stage_number(cell).is_some());
    let numbers = cells.iter().filter(|cell| is_number(cell)).count();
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
    if marker.kind != MarkerKind::Serum {
        return None;
    }
    let is_result = |header: &str| ["p_", "reader_"].iter().any(|prefix| header.to_lowercase().starts_with(prefix));
    let is_unused = |header: &str| recognise(markers, header).is_none() && !is_result(header);
    let holds_numbers = |column| table.rows.iter().any(|row| number::is_number(without_flags(row.text(column))));
    let mut headers = table.headers.iter().enumerate();
    let (_, header) =
        headers.find(|&(column, header)| is_unused(header) && resembles(header, marker) && holds_numbers(column))?;
    Some(format!(
        "column \"{header}\" looks like a marker, but matches no marker's name. Call it \"{}\", or something else \
         altogether",
        marker.heading()
    ))
}

/// Whether a header, less its unit, has one of the marker's names as a word or is one typing error away from it.
fn resembles(header: &str, marker: &Marker) -> bool {
    let name = header.split(['(', '[']).next().unwrap_or_default();
    let words = name.split([' ', '_']).chain([name]).map(key).collect_vec();
    let name = key(name);
    let is_typing_error = |spelling: &str| name.len() >= 3 && strsim::damerau_levenshtein(&name, spelling) == 1;
    marker.keys().any(|spelling| words.contains(&spelling) || is_typing_error(&spelling))
}

/// The markers of each row. Each faulty cell adds to `problems`.
pub(crate) fn read_columns(table: &Table, markers: &[Marker], problems: &mut Vec<String>) -> Result<Vec<MarkerValues>> {
    let mut rows = vec![vec![None; markers.len()]; table.rows.len()];
    for (index, marker) in markers.iter().enumerate() {
        let unit_in = |header| recognise(markers, header).filter(|(found, _)| *found == index).map(|(_, unit)| unit);
        let Some(column) =
            table.column_where(|header| recognise(markers, header).is_some_and(|(at, _)| at == index))?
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
            match parse_cell(row.text(column), marker, factor, notation) {
                Ok(value) => values[index] = value,
                Err(cause) => problems.push(table.problem(row, column, cause)),
            }
        }
    }
    Ok(rows)
}

/// Sets the markers given as `NAME=VALUE`. Fails on an unknown name, or on one that has a value already.
pub(crate) fn set_typed(values: &mut MarkerValues, typed: &[String], markers: &[Marker]) -> Result<()> {
    let mut set = |text: &str| -> Result<(), String> {
        let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, such as CEA=4.2")?;
        let (index, unit) = recognise(markers, name.trim()).ok_or_else(|| match markers {
            [] => "this model uses no markers. Leave the option out".to_owned(),
            _ => format!("this model's markers are {}", markers.iter().map(|marker| &marker.name).join(", ")),
        })?;
        if values[index].is_some() {
            return Err("that marker has a value already, from the sheet, the table or this command. Keep one".into());
        }
        values[index] =
            parse_cell(value.trim(), &markers[index], conversion(unit, &markers[index])?, Notation::Unstated)?;
        Ok(())
    };
    typed.iter().try_for_each(|text| set(text).map_err(|cause| Error::Request(format!("--marker {text}: {cause}"))))
}

/// Gives the marker of this name, which may have a unit, another value. Fails on an unknown name or a faulty value.
pub(crate) fn replace_typed(values: &mut MarkerValues, name: &str, text: &str, markers: &[Marker]) -> Result<()> {
    let mut replace = || -> Result<(), String> {
        let (index, unit) = recognise(markers, name.trim()).ok_or("this model has no such marker")?;
        values[index] =
            parse_cell(text.trim(), &markers[index], conversion(unit, &markers[index])?, Notation::Unstated)?;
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
        for (text, index, expected) in [
            ("cea=<0.5", 0, 0.5),
            ("CEA (pg/ml)=5,902.4", 0, 5.9024),
            ("CEA_ug_L=3", 0, 3.0),
            ("CYFRA 21-1 [pg/mL]=*6202.71", 1, 6.20271),
            ("SCC-Ag, µg/l=1,5", 2, 1.5),
            ("CA-125 (kIU/L)=>35", 4, 35.0),
        ] {
            let value = typed(text).unwrap()[index].unwrap();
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
