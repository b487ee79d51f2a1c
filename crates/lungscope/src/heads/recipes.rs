//! Loads a recipe: merges its files and overrides, and gives the chosen head the keys that are its own.

use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{HEADS, Head, linear};
use crate::base::error::{Error, Result};
use crate::recipe::keys::{self, Keys};
use crate::recipe::{HeadChoice, Recipe, file};

pub(super) const KIND: &str = "head.kind";

/// A head, and all of its keys with their defaults filled in.
type Configured = (Box<dyn Head>, Keys);

/// One kind of head.
pub(super) struct Registration {
    kind: &'static str,
    /// Takes its own keys, and passes over the others.
    configure: fn(&Keys) -> Result<Configured, String>,
}

pub(super) const fn register<Config>(kind: &'static str) -> Registration
where
    Config: Head + Serialize + DeserializeOwned + 'static,
{
    Registration { kind, configure: configure::<Config> }
}

fn configure<Config: Head + Serialize + DeserializeOwned + 'static>(given: &Keys) -> Result<Configured, String> {
    let config: Config = keys::parse(given.clone()).map_err(|cause| {
        // Serde does not say which key of a flattened struct was wrong.
        let is_wrong = |(key, value): &(&String, &toml::Value)| {
            keys::parse::<Config>(Keys::from_iter([((*key).clone(), (*value).clone())])).is_err()
        };
        match given.iter().find(is_wrong) {
            Some((key, _)) if !cause.contains(key.as_str()) => format!("{cause} in `{key}`"),
            _ => cause,
        }
    })?;
    let all = Keys::try_from(&config).map_err(|cause| cause.to_string())?;
    Ok((Box::new(config), all))
}

impl Registration {
    fn of_kind(kind: &str) -> Result<&'static Self, String> {
        let known = || HEADS.iter().map(|head| head.kind).join(", ");
        let unknown = || format!("there is no head \"{kind}\". Set {KIND} to one of {}", known());
        HEADS.iter().find(|head| head.kind == kind).ok_or_else(unknown)
    }

    fn defaults(&self) -> Keys {
        (self.configure)(&Keys::new()).expect("every key of a head has a default").1
    }
}

/// The recipe's head.
pub(crate) fn head_of(recipe: &Recipe) -> Result<Box<dyn Head>> {
    let configured = Registration::of_kind(&recipe.head.kind).and_then(|head| (head.configure)(&recipe.head.keys));
    configured.map(|(head, _)| head).map_err(|cause| Error::Request(format!("recipe {}: {cause}", recipe.name)))
}

impl Recipe {
    /// Loads a built-in recipe by name or a TOML file by path, then applies each `KEY=VALUE` of `overrides`.
    ///
    /// Fails on an unknown name, an unknown key, a value out of range, or an override that would have no effect.
    pub fn load(name_or_path: &str, overrides: &[String]) -> Result<Self> {
        let head_defaults: Keys = HEADS.iter().flat_map(Registration::defaults).collect();
        let files = file::read_with_bases(name_or_path)?;
        let mut merged = Keys::new();
        let mut recipe = Self::default();
        for file in &files {
            merge(&mut merged, &file.keys);
            recipe = build(&merged, &head_defaults).map_err(|cause| Error::file(&file.path, cause))?;
        }

        let mut recipe = apply_overrides(recipe, merged, "--set", overrides)?;

        let file = files.last().expect("the chain ends with the recipe itself");
        Error::check_table(&file.path, recipe.problems_with(head_of(&recipe)?.ranges(&recipe)))?;
        if recipe.name.is_empty() {
            recipe.name = file.path.file_stem().unwrap_or_default().to_string_lossy().into();
        }
        // A file may have other heads' keys, since `train` once saved them all. Only changed ones are worth a note.
        if file::built_in(name_or_path).is_err() {
            let is_ignored = |key: &str| is_another_heads(key, &recipe);
            let is_changed = |key: &str, value| head_defaults.get(key).is_some_and(|default| default != value);
            let ignored = file.keys.iter().filter(|(key, value)| is_changed(key, *value) && is_ignored(key));
            recipe.head.ignored = ignored.map(|(key, _)| key.clone()).collect();
        }
        Ok(recipe)
    }

    /// The same recipe with the settings of one candidate of `--search`. Fails as an override does.
    pub(crate) fn with_settings(&self, settings: &[String]) -> Result<Self> {
        let recipe = apply_overrides(self.clone(), keys::flatten(self.to_table()), "--search", settings)?;
        match &recipe.problems_with(head_of(&recipe)?.ranges(&recipe))[..] {
            [] => Ok(recipe),
            problems => Err(Error::Request(format!("--search: {}", problems.join("; ")))),
        }
    }

    /// The text of a built-in recipe, complete in itself. Fails if there is none of that name.
    pub fn built_in(name: &str) -> Result<String> {
        let text = file::built_in(name)?;
        if file::read_with_bases(name)?.len() == 1 {
            return Ok(text.into());
        }
        file::with_comments(name, &Self::load(name, &[])?.to_toml())
    }

    /// The reverse of [`Recipe::to_table`], for the recipe in a model file.
    pub(crate) fn from_table(table: toml::Table) -> Result<Self, String> {
        let mut merged = Keys::new();
        merge(&mut merged, &keys::flatten(table));
        build(&merged, &HEADS.iter().flat_map(Registration::defaults).collect())
    }
}

/// `merged` has the keys that gave `recipe`. Errors name the command's `option`.
fn apply_overrides(mut recipe: Recipe, mut merged: Keys, option: &str, overrides: &[String]) -> Result<Recipe> {
    let head_defaults: Keys = HEADS.iter().flat_map(Registration::defaults).collect();
    let mut overridden = Vec::new();
    for setting in overrides {
        let refuse = move |cause| Error::Request(format!("{option} {setting}: {cause}"));
        let examples = head_defaults.clone().into_iter().chain(keys::flatten(recipe.shared_table())).collect();
        let changes = keys::parse_override(setting, &examples).map_err(refuse)?;
        merge(&mut merged, &changes);
        recipe = build(&merged, &head_defaults).map_err(refuse)?;
        overridden.extend(changes.into_iter().map(|(key, _)| (key, refuse)));
    }
    // Whether a key applies can depend on a later override.
    let head = head_of(&recipe)?;
    for (key, refuse) in overridden {
        if let Some(reason) = why_unused(&key, &recipe, &*head) {
            let refusal = refuse(format!("`{key}` does not apply: {reason}. Leave it out"));
            if !recipe.is_read_by_tile_command(&key) {
                return Err(refusal);
            }
            recipe.head.training_refusal = Some(refusal.to_string());
        }
    }

    Ok(recipe)
}

fn merge(merged: &mut Keys, changes: &Keys) {
    merged.extend(changes.clone());
    linear::choose_kind_by_frozen_share(merged, changes);
}

/// `head_defaults` has the keys of every kind of head.
fn build(merged: &Keys, head_defaults: &Keys) -> Result<Recipe, String> {
    let mut shared = merged.clone();
    let kind = match shared.remove(KIND) {
        Some(kind) => kind.as_str().map_or_else(|| kind.to_string(), String::from),
        None => HeadChoice::default().kind,
    };
    let registration = Registration::of_kind(&kind)?;
    let is_empty_head_section = |key: &str, value: &toml::Value| key == "head" && value.is_table();
    shared.retain(|key, value| !head_defaults.contains_key(key) && !is_empty_head_section(key, value));
    check_known(&shared, registration)?;
    let (head, keys) = (registration.configure)(merged)?;
    Recipe::from_keys(&shared, HeadChoice { kind, capabilities: head.capabilities(), keys, ..HeadChoice::default() })
}

/// Refuses an unknown key in the sections that the head adds to, where serde would suggest only the shared keys.
fn check_known(shared: &Keys, registration: &Registration) -> Result<(), String> {
    let mut known = registration.defaults();
    known.extend(keys::flatten(Recipe::default().to_table()));
    for key in shared.keys().filter(|key| !known.contains_key(*key)) {
        if let Some(section) = ["head.", "train.", "trust."].into_iter().find(|section| key.starts_with(section)) {
            let names = known.keys().filter_map(|known| known.strip_prefix(section));
            let names = names.map(|name| format!("`{name}`")).join(", ");
            return Err(format!("unknown key `{key}`, expected one of {names}"));
        }
    }
    Ok(())
}

/// The kinds of head that have this key.
fn kinds_with(key: &str) -> Vec<&'static str> {
    HEADS.iter().filter(|head| head.defaults().contains_key(key)).map(|head| head.kind).collect()
}

fn is_another_heads(key: &str, recipe: &Recipe) -> bool {
    let kinds = kinds_with(key);
    !kinds.is_empty() && !kinds.contains(&recipe.head.kind.as_str()) && !linear::is_chosen_by(key, recipe)
}

fn why_unused(key: &str, recipe: &Recipe, head: &dyn Head) -> Option<String> {
    if is_another_heads(key, recipe) {
        return Some(format!("it is for {KIND}={}, and this is {}", kinds_with(key).join(" or "), recipe.head.kind));
    }
    recipe.why_unused(key).or_else(|| head.why_unused(key, recipe).map(String::from))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recipe::BUILT_IN;

    fn load(name: &str, settings: &str) -> Result<Recipe> {
        Recipe::load(name, &settings.split(';').filter(|one| !one.is_empty()).map(String::from).collect_vec())
    }

    #[test]
    fn built_in_recipes_survive_being_written_out_and_printed() {
        for (name, _) in BUILT_IN {
            let recipe = load(name, "").unwrap();
            assert_eq!(recipe.name, name);
            for text in [recipe.to_toml(), Recipe::built_in(name).unwrap()] {
                assert_eq!(Recipe::from_table(text.parse().unwrap()).unwrap(), recipe);
            }
        }
        assert!(Recipe::built_in("biopsy-vgg19").unwrap().contains("# ours: without batch norm"));
    }

    #[test]
    fn left_out_keys_have_the_values_of_biopsy() {
        let biopsy = load("biopsy", "").unwrap();
        let bare = Recipe { name: String::new(), description: String::new(), labels: Vec::new(), ..biopsy };
        assert_eq!(bare, Recipe::from_table(toml::Table::new()).unwrap());
        assert_eq!(bare.head.capabilities, Recipe::default().head.capabilities);
    }

    #[test]
    fn heads_that_share_a_key_share_its_default() {
        let defaults = HEADS.iter().flat_map(Registration::defaults).into_group_map();
        assert!(defaults.values().all(|values| values.iter().all_equal()), "{defaults:?}");
    }

    #[test]
    fn overrides_take_numbers_and_bare_text() {
        let with = |setting| load("biopsy", setting).unwrap();
        assert_eq!(with("tiles.mpp=1").tiles.mpp, 1.0);
        assert_eq!(with("train.seed = 7").train.seed, 7);
        assert_eq!(with("classes.drop=LCNEC, SCLC").classes.drop, ["LCNEC", "SCLC"]);
        assert_eq!(with("classes.merge=[NSCLC]"), with("classes.merge=['NSCLC']"));
        assert_eq!(with("name=2024").name, "2024");
        assert_eq!(with("train.schedule=constant").head.keys["train.schedule"], "constant".into());
        assert_eq!(with("train.weight_decay=1").head.keys["train.weight_decay"], 1.0.into());
        assert_eq!(with("head.trees=7;head.kind=classical"), with("head.kind=classical;head.trees=7"));
    }

    #[test]
    fn a_wrong_override_names_its_cause() {
        for (setting, cause) in [
            ("train.epoch=3", "expected one of `epochs`"),
            ("train.epochs", "KEY=VALUE"),
            ("train.epochs=many", "invalid type"),
            ("train.epochs=0", "set it from 1"),
            ("classes.drop=LCNC", "LCNC"),
            ("tiles.mpp=nan", "tiles.mpp"),
            ("tiles.mpp.x=1", "tiles.mpp"),
            ("head.kind=forest", "one of attention, mean"),
            ("head.capabilities.uses_markers=true", "unknown key"),
        ] {
            let error = load("biopsy", setting).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn an_override_without_effect_is_refused() {
        for (name, settings) in [
            ("biopsy", "head.trees=9 train.flips=false train.max_steps=9 encoder.frozen=0.5 train.optimiser=sgd"),
            ("biopsy", "outlines.overlap=true split.test=0.3 train.marker_dropout=0.1 head.marker_gain=2"),
            ("biopsy", "head.kind=mean;head.attention=8 head.kind=classical;head.classifiers=knn;head.trees=9"),
            ("biopsy-tiles", "head.attention=8 train.site_shift=1 trust.ablations=true head.standardise=false"),
            ("biopsy-resnet152", "train.weight_decay=0.1"),
            ("patterns", "train.flips=false train.stain_jitter=0.1 head.dropout=0.1 train.optimiser=sgd"),
            ("ct", "tiles.mpp=1 tiles.stain=macenko tiles.tissue.drop_pen=false outlines.inherit=true"),
            ("ct-vgg16", "train.stain_jitter=0.1"),
            ("ct-radiomics", "train.epochs=2 train.learners=2 train.bagging=true"),
            ("rose-hmlcs", "head.dropout=0.1"),
        ] {
            for setting in settings.split(' ') {
                let error = load(name, setting).unwrap_err().to_string();
                assert!(error.contains("does not apply"), "{name} {setting}: {error}");
            }
        }
    }

    #[test]
    fn the_frozen_share_chooses_between_the_tile_and_the_linear_head() {
        for (name, settings, kind) in [
            ("biopsy-tiles", "encoder.frozen=1", "linear"),
            ("biopsy", "encoder.frozen=1;head.kind=tile", "linear"),
            ("biopsy-tiles", "head.kind=linear", "linear"),
            ("ct", "encoder.frozen=0.5", "tile"),
            ("ct", "head.kind=tile", "tile"),
        ] {
            assert_eq!(load(name, settings).unwrap().head.kind, kind, "{name} {settings}");
        }
    }
}
