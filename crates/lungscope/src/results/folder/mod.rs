//! A results folder as it is on disk: its cases, where their files are, and readers' verdicts.

pub(crate) mod answer;
pub(crate) mod cases;
pub(crate) mod failures;
mod journal;
pub(crate) mod prepare;
pub(crate) mod sources;
pub(crate) mod splits;
pub(crate) mod tables;
pub(crate) mod verdicts;

use std::path::{Path, PathBuf};

pub(crate) const REPORT_FILE: &str = "report.html";
pub(crate) const METRICS_FILE: &str = "metrics.json";
pub(crate) const COMPARISON_FILE: &str = "comparison.json";
pub(crate) const SPLITS_FILE: &str = "splits.csv";
pub(crate) const RECIPE_FILE: &str = "recipe.toml";

/// One of the files of a diagnosis, which are all named after its case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiagnosisFile {
    /// `<id>.html`
    Report,
    /// `<id>.geojson`: the model's tiles.
    Tiles,
    /// `<id>.patterns.geojson`: the tiles of the model that was given as `--then`.
    PatternTiles,
    /// `<id>.tumour.geojson`: the malignant tiles, merged.
    TumourOutline,
    /// `<id>.json`
    Json,
}

impl DiagnosisFile {
    /// The JSON is last, because a folder has a case for as long as it has that file.
    pub(crate) const ALL: [Self; 5] = [Self::Report, Self::Tiles, Self::PatternTiles, Self::TumourOutline, Self::Json];

    pub(crate) fn path(self, folder: &Path, case: &str) -> PathBuf {
        let extension = match self {
            Self::Report => "html",
            Self::Tiles => "geojson",
            Self::PatternTiles => "patterns.geojson",
            Self::TumourOutline => "tumour.geojson",
            Self::Json => "json",
        };
        folder.join(format!("{case}.{extension}"))
    }
}
