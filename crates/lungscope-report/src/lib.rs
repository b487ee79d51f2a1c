//! Reports and exports, drawn from plain results.
//!
//! A [`CohortReport`] shows how well a model did on many cases, and a [`CaseReport`] shows one diagnosis with its
//! evidence. A [`ComparisonReport`] puts several runs side by side, a [`PatientAnswer`] joins one patient's
//! cases, and a [`ModelCard`] describes a model. Fill in the fields and call `render` for
//! one self-contained [`Page`], with its plots and tables as files; the wording and the plots are in `templates/`.
//! [`write_geojson`] and [`CsvWriter`] carry results to QuPath and to spreadsheets.

mod attention;
mod case;
mod class_map;
mod cohort;
mod comparison;
mod confounding;
mod estimate;
mod file_name;
mod frame;
mod geojson;
mod learning;
mod model_card;
mod numbers;
mod one_vs_rest;
mod overlay;
mod page;
mod patient;
mod patterns;
mod picture;
mod plot;
mod publication;
mod read_progress;
mod regression;
mod retraining;
mod scan;
mod status;
mod table;
mod table_export;
mod targets;
mod tumour_outline;

pub use attention::{COLOURS as ATTENTION_COLOURS, ranked as attention_steps};
pub use case::{
    CaseReport, CloseReading, Evidence, MarkerEffect, MarkerValue, READ_CLOSELY_COLOUR, Suspicious, TellingTile,
    TileLayout, TreeNode,
};
pub use class_map::ClassMap;
pub use cohort::{
    Ablation, ClassCoverage, ClinicalGroup, CohortReport, ConformalCoverage, MetricTable, Mistake, SplitCount,
    StatusCounts, Subgroups,
};
pub use comparison::{ComparisonLevel, ComparisonReport, Unit};
pub use confounding::*;
pub use estimate::{CaseEstimate, RiskGroup, TumourArea};
pub use geojson::*;
/// The picture type of [`TileLayout`] and [`TellingTile`].
pub use image::RgbImage;
pub use learning::{Epoch, LearningCurve};
pub use model_card::{ClassCount, ModelCard, NamedMetric, TrainingRecord};
pub use one_vs_rest::{Candidate, LabelSpread, OneVsRest};
pub use page::{Page, RenderError};
pub use patient::{PatientAnswer, PatientCase};
pub use patterns::{PatternShare, Patterns};
pub use plot::{Plot, PlotKind};
pub use publication::*;
pub use read_progress::ReadProgress;
pub use regression::*;
pub use retraining::*;
pub use scan::{ChestView, Closeup, Closeups};
pub use status::Status;
pub use table::{Cell, CsvWriter, unguard};
pub use table_export::TableFile;
pub use targets::TargetSummary;
pub use tumour_outline::write_tumour_outline;
