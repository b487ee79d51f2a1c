//! A recipe as a flat list of dotted keys, such as `train.epochs`. In this form one file extends another, `--set`
//! overrides both, and a head picks out the keys that are its own.

use itertools::Itertools;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

/// Values by their dotted keys. Only an empty section, such as a bare `[tiles.ct]`, is a table.
pub(crate) type Keys = Table;

pub(crate) fn flatten(table: Table) -> Keys {
    let mut keys = Keys::new();
    for (name, value) in table {
        match value {
            Value::Table(section) if !section.is_empty() => {
                keys.extend(flatten(section).into_iter().map(|(key, value)| (format!("{name}.{key}"), value)));
            }
            value => keys.extend([(name, value)]),
        }
    }
    keys
}

/// The reverse of [`flatten`]. Fails if a key lies beneath another that is no section.
pub(crate) fn nest(keys: &Keys) -> Result<Table, String> {
    let mut whole = Table::new();
    for (key, value) in keys {
        let mut names = key.split('.').collect_vec();
        let last = names.pop().unwrap_or_default();
        let mut section = &mut whole;
        for name in names {
            let inner = section.entry(name).or_insert(Table::new().into());
            section = inner.as_table_mut().ok_or_else(|| format!("there is no key `{key}`"))?;
        }
        let is_section_already = value.is_table() && section.get(last).is_some_and(Value::is_table);
        if !is_section_already {
            section.insert(last.into(), value.clone());
        }
    }
    Ok(whole)
}

/// Deserialises `table`, with any error on one line.
pub(crate) fn parse<T: DeserializeOwned>(table: Table) -> Result<T, String> {
    table.try_into().map_err(|cause: toml::de::Error| cause.to_string().lines().join(" "))
}

/// Reads the `KEY=VALUE` of a `--set`. The key's value in `examples` shows whether it takes text or a list.
pub(crate) fn parse_override(setting: &str, examples: &Keys) -> Result<Keys, String> {
    let (key, text) = setting.split_once('=').ok_or("write it as KEY=VALUE, such as train.epochs=20")?;
    let key = key.trim();
    let text = text.trim();
    // Shells remove quotes, so bare text is text, and so is each item of a list.
    let value = match (examples.get(key), text.parse::<Value>()) {
        (Some(example), Ok(parsed)) if parsed.same_type(example) => parsed,
        (Some(Value::Array(_)), _) => list_items(text),
        (Some(Value::String(_)), _) | (_, Err(_)) => text.into(),
        (_, Ok(parsed)) => parsed,
    };
    Ok(flatten(Table::from_iter([(key.to_owned(), value)])))
}

fn list_items(list: &str) -> Value {
    let items = list.trim_matches(['[', ']']).split(',').map(|item| item.trim().trim_matches('"'));
    items.filter(|item| !item.is_empty()).collect_vec().into()
}
