//! Reports and exports, drawn from plain results.
//!
//! A [`CohortReport`] shows how well a model did on many cases, and a [`CaseReport`] shows one diagnosis with its
//! evidence. Fill in the fields and call `html` for one self-contained page; the wording and the plots are in
//! `templates/`. [`write_geojson`] and [`CsvWriter`] carry results to QuPath and to spreadsheets.

mod attention;
mod case;
mod cohort;
mod figures;
mod frame;
mod geojson;
mod page;
mod picture;
mod status;
mod table;

pub use case::{CaseReport, Evidence, Layout, Marker, TellingTile, TreeNode};
pub use cohort::{ClinicalGroup, CohortReport, Mistake, Sites, SplitCount, Statuses};
pub use geojson::write_geojson;
/// The picture type of [`Layout`] and [`TellingTile`].
pub use image::RgbImage;
pub use page::RenderError;
pub use status::Status;
pub use table::{Cell, CsvWriter, unguard};
