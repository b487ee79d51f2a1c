//! Reports and exports, drawn from plain results.
//!
//! A [`CohortReport`] shows how well a model did on many cases, and a [`CaseReport`] shows one diagnosis with its
//! evidence. A [`ComparisonReport`] puts several runs side by side. Fill in the fields and call `html` for one
//! self-contained page; the wording and the plots are in `templates/`. [`write_geojson`] and [`CsvWriter`] carry
//! results to QuPath and to spreadsheets.

mod attention;
mod case;
mod class_map;
mod cohort;
mod comparison;
mod contest;
mod examined;
mod figures;
mod frame;
mod geojson;
mod learning;
mod overlay;
mod page;
mod patterns;
mod picture;
mod plot;
mod scan;
mod status;
mod table;

pub use attention::{COLOURS as ATTENTION_COLOURS, ranked as attention_steps};
pub use case::{CaseReport, Evidence, Layout, Marker, MarkerEffect, Suspicious, TellingTile, TreeNode};
pub use class_map::ClassMap;
pub use cohort::{
    Ablation, ClassCoverage, ClinicalGroup, CohortReport, Coverage, Figures, Mistake, Sites, SplitCount, Statuses,
    Subgroups,
};
pub use comparison::{ComparisonLevel, ComparisonReport, Unit};
pub use contest::{Contender, Contest, LabelSpread};
pub use examined::Examined;
pub use geojson::{write_classified_geojson, write_geojson};
/// The picture type of [`Layout`] and [`TellingTile`].
pub use image::RgbImage;
pub use learning::{Epoch, LearningCurve};
pub use page::RenderError;
pub use patterns::{PatternShare, Patterns};
pub use plot::Plot;
pub use scan::{ChestView, Closeup, Closeups};
pub use status::Status;
pub use table::{Cell, CsvWriter, unguard};
