//! Serum markers as laboratories report them: with limits, flags and the unit in the header.

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::recipe::Marker;
use crate::table::{Table, key, number};

/// One value for each of the recipe's markers, in the recipe's unit.
pub(crate) type MarkerValues = Vec<Option<f64>>;

/// Splits `CEA (pg/ml)`, `CEA [pg/ml]`, `CEA, pg/ml` or `CEA_pg_ml` into the marker's place and the unit.
fn recognise<'a>(markers: &[Marker], header: &'a str) -> Option<(usize, &'a str)> {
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

/// A value beyond the assay's range, or flagged with a star, is read as the number that it states.
fn without_flags(text: &str) -> &str {
    text.trim_start_matches(['<', '>', '≤', '≥', '=', '*', ' ']).trim_end_matches(['*', ' '])
}

const NEGATIVE: &str = "a marker cannot be negative. Leave the cell blank if it was not measured";

/// The markers of each row. Each faulty cell adds to `problems`.
pub(crate) fn read_columns(table: &Table, markers: &[Marker], problems: &mut Vec<String>) -> Result<Vec<MarkerValues>> {
    let mut rows = vec![vec![None; markers.len()]; table.rows.len()];
    for (place, marker) in markers.iter().enumerate() {
        let unit_in = |header| recognise(markers, header).filter(|(found, _)| *found == place).map(|(_, unit)| unit);
        let Some(column) =
            table.column_where(|header| recognise(markers, header).is_some_and(|(at, _)| at == place))?
        else {
            continue;
        };
        let header = &table.headers[column];
        let factor = conversion(unit_in(header).unwrap_or_default(), marker).unwrap_or_else(|cause| {
            problems.push(format!("column \"{header}\": {cause}"));
            1.0
        });
        let values = table.numbers(column, without_flags, problems);
        for ((values, row), value) in rows.iter_mut().zip(&table.rows).zip(values) {
            if value.is_some_and(|value| value < 0.0) {
                problems.push(table.problem(row, column, NEGATIVE));
            }
            values[place] = value.map(|value| value * factor);
        }
    }
    Ok(rows)
}

/// Sets the markers given as `NAME=VALUE`. Fails on an unknown name, or on one given twice.
pub(crate) fn set_typed(values: &mut MarkerValues, typed: &[String], markers: &[Marker]) -> Result<()> {
    let mut given = Vec::new();
    let mut set = |text: &str| -> Result<(), String> {
        let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, such as CEA=4.2")?;
        let (place, unit) = recognise(markers, name.trim()).ok_or_else(|| match markers {
            [] => "this model uses no markers. Leave the option out".to_owned(),
            _ => format!("this model's markers are {}", markers.iter().map(|marker| &marker.name).join(", ")),
        })?;
        if given.contains(&place) {
            return Err("that marker is given twice. Keep one value".into());
        }
        given.push(place);
        let value = Some(value.trim()).filter(|value| !number::is_missing(value));
        let value = value.map(|value| number::parse(without_flags(value), None)).transpose()?;
        if value.is_some_and(|value| value < 0.0) {
            return Err(NEGATIVE.into());
        }
        let factor = conversion(unit, &markers[place])?;
        values[place] = value.map(|value| value * factor);
        Ok(())
    };
    typed.iter().try_for_each(|text| set(text).map_err(|cause| Error::Request(format!("--marker {text}: {cause}"))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Recipe;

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
