//! A results folder as it is on disk: its cases, where their files are, and readers' verdicts.

pub(crate) mod answer;
pub(crate) mod cases;
pub(crate) mod journal;
pub(crate) mod sources;
pub(crate) mod tables;
pub(crate) mod verdicts;

pub(crate) const SPLITS_FILE: &str = "splits.csv";
pub(crate) const RECIPE_FILE: &str = "recipe.toml";
