//! A recipe sets every stage of the pipeline. The built-in ones are ordinary TOML files under `recipes/`.

mod settings;
pub(crate) mod tree;

use std::path::Path;

use itertools::Itertools;
use lungscope_slide::Tiling;
use serde::{Deserialize, Serialize};
pub use settings::*;
pub use tree::Label;
use tree::LabelTree;

use crate::base::error::{Error, Result};
use crate::base::files;

/// The name and the text of each built-in recipe.
pub const BUILT_IN: [(&str, &str); 16] = [
    ("biopsy", include_str!("../../recipes/biopsy.toml")),
    ("biopsy-tiles", include_str!("../../recipes/biopsy-tiles.toml")),
    ("biopsy-scratch-cnn", include_str!("../../recipes/biopsy-scratch-cnn.toml")),
    ("biopsy-resnet152", include_str!("../../recipes/biopsy-resnet152.toml")),
    ("biopsy-vgg19", include_str!("../../recipes/biopsy-vgg19.toml")),
    ("biopsy-xception", include_str!("../../recipes/biopsy-xception.toml")),
    ("biopsy-nasnet-large", include_str!("../../recipes/biopsy-nasnet-large.toml")),
    ("patterns", include_str!("../../recipes/patterns.toml")),
    ("patterns-pretrain", include_str!("../../recipes/patterns-pretrain.toml")),
    ("patterns-inception-v3", include_str!("../../recipes/patterns-inception-v3.toml")),
    ("patterns-resnet18", include_str!("../../recipes/patterns-resnet18.toml")),
    ("rose", include_str!("../../recipes/rose.toml")),
    ("rose-hmlcs", include_str!("../../recipes/rose-hmlcs.toml")),
    ("ct", include_str!("../../recipes/ct.toml")),
    ("ct-vgg16", include_str!("../../recipes/ct-vgg16.toml")),
    ("ct-radiomics", include_str!("../../recipes/ct-radiomics.toml")),
];

const SIZE_LIMIT_MB: u64 = 1;

/// Every setting of a method. A key that a file leaves out has its value in `biopsy`, except for labels and markers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// The name shown in reports.
    pub name: String,
    /// One line on what it is for.
    pub description: String,
    /// Marks every report as made from generated data.
    pub synthetic: bool,
    /// How slides are cut.
    pub tiles: Tiles,
    /// How outlines label tiles.
    pub outlines: Outlines,
    /// What turns a tile into features.
    pub encoder: EncoderChoice,
    /// What turns features into classes.
    pub head: Head,
    /// How the model learns.
    pub train: Training,
    /// How patients are held out.
    pub split: Split,
    /// Makes the classes growth patterns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patterns: Option<Patterns>,
    /// How far results are relied on.
    pub trust: Trust,
    /// Clinical columns to join as markers are.
    pub clinical: Clinical,
    /// Classes to drop or merge.
    pub classes: ClassChanges,
    /// Serum markers that decisions may use.
    pub markers: Vec<Marker>,
    /// The label tree. Without one, the classes are the sheet's labels.
    pub labels: Vec<Label>,
}

impl Recipe {
    /// Loads a built-in recipe by name or a TOML file by path, then applies each `KEY=VALUE` of `overrides`.
    ///
    /// Fails on an unknown name, an unknown key or a value out of range.
    pub fn load(name_or_path: &str, overrides: &[String]) -> Result<Self> {
        let path = Path::new(name_or_path);
        let text = match Self::built_in(name_or_path) {
            Ok(text) => text.to_owned(),
            Err(_) if path.is_file() => files::read_text(path, SIZE_LIMIT_MB)?,
            Err(unknown) => return Err(unknown),
        };
        let mut recipe: Self = toml::from_str(&text).map_err(|cause| Error::file(path, cause))?;
        if recipe.name.is_empty() {
            recipe.name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        }
        for setting in overrides {
            recipe = recipe.with(setting).map_err(|cause| Error::Request(format!("--set {setting}: {cause}")))?;
        }
        Error::check_table(path, recipe.problems())?;
        Ok(recipe)
    }

    /// The text of a built-in recipe. Fails if there is none of that name.
    pub fn built_in(name: &str) -> Result<&'static str> {
        let found = BUILT_IN.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, text)| *text).ok_or_else(|| {
            let known = BUILT_IN.iter().map(|(name, _)| name).join(", ");
            Error::Request(format!("there is no recipe \"{name}\". Give one of {known}, or the path of a TOML file"))
        })
    }

    /// The whole recipe as TOML, with every key written out.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a recipe holds only values that TOML has")
    }

    pub(crate) fn tiling(&self) -> Tiling {
        self.tiles.tiling(self.encoder.input)
    }

    pub(crate) fn tree(&self) -> Result<LabelTree> {
        LabelTree::changed(&self.labels, &self.classes)
            .map_err(|cause| Error::Request(format!("recipe {}: {cause}", self.name)))
    }

    fn with(&self, setting: &str) -> Result<Self, String> {
        let (key, text) = setting.split_once('=').ok_or("write it as KEY=VALUE, such as train.epochs=20")?;
        let mut whole = toml::Value::try_from(self).expect("a recipe holds only values that TOML has");
        let mut value = &mut whole;
        for part in key.trim().split('.') {
            let table = value.as_table_mut().ok_or(format!("there is no key `{part}` there"))?;
            // Optional keys are absent, so an unknown one is left for the conversion below to refuse.
            value = table.entry(part).or_insert(toml::Table::new().into());
        }
        let text = text.trim();
        *value = match text.parse::<toml::Value>() {
            Ok(parsed) if parsed.same_type(value) || !(value.is_str() || value.is_array()) => parsed,
            // Shells eat quotes, so bare text is text, and so is each item of a list.
            _ if value.is_array() => items(text),
            _ => text.into(),
        };
        whole.try_into().map_err(|cause: toml::de::Error| cause.message().to_owned())
    }

    /// Everything that is out of range or contradictory.
    pub(crate) fn problems(&self) -> Vec<String> {
        let Self { tiles, encoder, head, train, split, .. } = self;
        let ranges = [
            ("tiles.mpp", tiles.mpp, 0.1, 10.0),
            ("tiles.size", tiles.size.into(), 32.0, 4096.0),
            ("tiles.tissue.min_share", tiles.tissue.min_share.unwrap_or(0.0), 0.0, 1.0),
            ("tiles.tissue.min_fragment_mm2", tiles.tissue.min_fragment_mm2.map_or(0.0, |area| area.0), 0.0, 1000.0),
            ("encoder.input", encoder.input.into(), 32.0, 1024.0),
            ("head.projection", head.projection as f64, 0.0, 4096.0),
            ("head.attention", head.attention as f64, 1.0, 4096.0),
            ("head.dropout", head.dropout, 0.0, 0.9),
            ("train.epochs", train.epochs as f64, 1.0, 100_000.0),
            ("train.min_steps_per_epoch", train.min_steps_per_epoch as f64, 0.0, 100_000.0),
            ("train.batch", train.batch as f64, 1.0, 1024.0),
            ("train.rate", train.rate, 1e-9, 1.0),
            ("train.weight_decay", train.weight_decay, 0.0, 10.0),
            ("train.tile_share", train.tile_share, 0.001, 1.0),
            ("train.max_tiles", train.max_tiles as f64, 1.0, 1_000_000.0),
            ("train.site_shift", train.site_shift, 0.0, 10.0),
            ("train.case_shift", train.case_shift, 0.0, 10.0),
            ("train.dilution", train.dilution, 0.0, 0.5),
            ("train.marker_dropout", train.marker_dropout, 0.0, 0.9),
            (
                "train.learners",
                train.learners as f64,
                1.0,
                if train.bagging { 100.0 } else { split.validation_parts() as f64 },
            ),
            ("split.validation", split.validation, 0.05, 0.5),
            ("outlines.min_inside", self.outlines.min_inside, 0.01, 1.0),
            ("encoder.frozen", encoder.frozen, 0.0, 1.0),
            ("head.marker_gain", head.marker_gain, 0.0, 1000.0),
            ("train.stain_jitter", train.stain_jitter, 0.0, 1.0),
            ("trust.error_rate", self.trust.error_rate, 0.001, 0.5),
            ("split.folds", split.folds as f64, 1.0, 50.0),
            ("split.test", split.test, 0.05, 0.5),
            ("head.variance", head.variance, 0.0, 1.0),
            ("head.lasso", head.lasso, 0.0, 100.0),
            ("the number of head.classifiers", head.classifiers.len() as f64, 1.0, 5.0),
            ("head.neighbours", head.neighbours as f64, 1.0, 1000.0),
            ("head.cost", head.cost, 1e-6, 1e6),
            ("head.trees", head.trees as f64, 1.0, 2000.0),
        ];
        let ranges = ranges.into_iter().chain(tiles.ct.iter().flat_map(CtViews::ranges));
        let outside = ranges.filter(|(_, value, low, high)| !(low..=high).contains(&value));
        let outside = outside.map(|(key, value, low, high)| format!("`{key}` is {value}; set it from {low} to {high}"));
        let twice = self.markers.iter().flat_map(|marker| marker.keys().unique()).duplicates();
        let twice = twice.map(|name| format!("two markers are called \"{name}\"; rename one"));
        let tree_problems = match LabelTree::new(&self.labels) {
            Ok(tree) => {
                let decisions =
                    self.markers.iter().flat_map(|marker| &marker.decisions).chain(&self.clinical.decisions).unique();
                let unknown = decisions.filter(|name| tree.find_decision(name).is_none());
                unknown
                    .map(|name| format!("a marker's `decisions` has \"{name}\"; name a parent label, or all"))
                    .collect()
            }
            Err(cause) => vec![cause],
        };
        // A recipe without labels gets them from the sheet, and is checked then.
        let changes = LabelTree::changed(&self.labels, &self.classes).err().filter(|_| !self.labels.is_empty());
        let uses_markers = self.markers.iter().any(|marker| !marker.baseline) || !self.clinical.columns.is_empty();
        let conflicts = match head.kind {
            HeadKind::Tile if uses_markers => Some("a tile head cannot use markers; remove them"),
            HeadKind::Classical if uses_markers => Some("a classical head cannot use markers; remove them"),
            HeadKind::Classical if train.bagging => Some("a classical head cannot be bagged; use the forest"),
            _ if tiles.ct.is_some()
                && (self.patterns.is_some() || self.outlines.overlap || train.stain_jitter > 0.0) =>
            {
                Some("CT has no growth patterns, outlines or stain; remove those keys")
            }
            HeadKind::Attention if train.optimiser != OptimiserKind::AdamW => Some("attention learns with adamw only"),
            HeadKind::Attention | HeadKind::Classical if self.patterns.is_some() => {
                Some("growth patterns need a tile head")
            }
            _ => None,
        };
        let named = self.patterns.iter().flat_map(|patterns| patterns.high_grade.iter().chain(&patterns.low_grade));
        let named = named.chain([&self.outlines.rest]).filter(|name| !name.is_empty() && !self.labels.is_empty());
        let unknown = named.filter(|name| LabelTree::new(&self.labels).is_ok_and(|tree| tree.find(name).is_none()));
        let outside = outside.chain(unknown.map(|name| format!("\"{name}\" is named as a label, but is none")));
        outside.chain(twice).chain(tree_problems).chain(changes).chain(conflicts.map(String::from)).unique().collect()
    }
}

fn items(list: &str) -> toml::Value {
    let items = list.trim_matches(['[', ']']).split(',').map(|item| item.trim().trim_matches('"'));
    items.filter(|item| !item.is_empty()).collect_vec().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn biopsy_with(setting: &str) -> Result<Recipe> {
        Recipe::load("biopsy", &[setting.into()])
    }

    #[test]
    fn built_in_recipes_survive_being_written_out() {
        for (name, _) in BUILT_IN {
            let recipe = Recipe::load(name, &[]).unwrap();
            assert_eq!(recipe.name, name);
            assert_eq!(toml::from_str::<Recipe>(&recipe.to_toml()).unwrap(), recipe);
        }
    }

    #[test]
    fn left_out_keys_have_the_values_of_biopsy() {
        let biopsy = Recipe::load("biopsy", &[]).unwrap();
        let bare = Recipe { name: String::new(), description: String::new(), labels: Vec::new(), ..biopsy };
        assert_eq!(bare, Recipe::default());
    }

    #[test]
    fn overrides_take_numbers_and_bare_text() {
        assert_eq!(biopsy_with("tiles.mpp=1").unwrap().tiles.mpp, 1.0);
        assert_eq!(biopsy_with("train.seed = 7").unwrap().train.seed, 7);
        assert_eq!(biopsy_with("classes.drop=LCNEC, SCLC").unwrap().classes.drop, ["LCNEC", "SCLC"]);
        assert_eq!(biopsy_with("classes.merge=[NSCLC]").unwrap(), biopsy_with("classes.merge=['NSCLC']").unwrap());
        assert_eq!(biopsy_with("name=2024").unwrap().name, "2024");
        assert_eq!(biopsy_with("train.schedule=constant").unwrap().train.schedule, Schedule::Constant);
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
        ] {
            let error = biopsy_with(setting).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
