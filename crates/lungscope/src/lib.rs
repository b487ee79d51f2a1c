//! Lung cancer subtyping, from a sheet of labelled cases to a validated model and a diagnosis.
//!
//! A [`Recipe`] sets the method, and a [`Context`] says where to cache, how to compute and whom to tell. The two meet
//! in a job: [`Train`], [`Evaluate`], [`Adapt`], [`Calibrate`], [`Diagnose`], [`Embed`], [`Tile`], [`Score`], [`Compare`],
//! [`Export`] or [`Demo`]. Each is one call that reads its inputs and fills its output folder, so that every front end gives the same files.
//!
//! ```
//! let folder = tempfile::tempdir()?;
//! let table = folder.path().join("readings.csv");
//! std::fs::write(&table, "label,prediction\nADC,ADC\nADC,SCC\nSCC,SCC\nSCC,SCC\n")?;
//! let scores = lungscope::Score { table, output: folder.path().join("scores"), ..Default::default() }.run()?;
//! assert_eq!(scores.metrics.overall.accuracy.value, Some(0.75));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Inside, the modules follow the pipeline: `input` and `cohort` read the cases, `features` encodes them, `heads` learn
//! from them, `validate` tests what was learnt, a `model` keeps it, and `results` reports its decisions.
//! `docs/architecture.md` is the map.

mod arrays;
mod base;
mod cluster;
mod cohort;
#[cfg(test)]
mod damage;
mod encoder;
mod features;
mod heads;
mod input;
mod jobs;

mod model;
mod phantom;
pub mod recipe;
mod results;
mod validate;

pub use arrays::{Features, TissueTiles};
pub use base::context::{Context, Progress, Silent};
pub use base::devices::{DeviceChoice, Placement};
pub use base::error::{Error, FileContext, Result};
pub use cluster::{Shard, Slurm, Stage};
pub use cohort::Supplements;
pub use encoder::onnx::probe::probe;
pub use features::layout::FileLayout;
pub use input::scans::seed::Seeding;
pub use jobs::adapt::Adapt;
pub use jobs::calibrate::Calibrate;
pub use jobs::compare::{Compare, Compared};
pub use jobs::demo::{Demo, DemoResults};
pub use jobs::diagnose::{Diagnose, PatientDiagnosis};
pub use jobs::doctor::{MachineDescription, doctor};
pub use jobs::embed::Embed;
pub use jobs::evaluate::Evaluate;
pub use jobs::export::Export;
pub use jobs::gpu_check::{GpuCheck, GpuFinding, NetworkFinding};
pub use jobs::inspect::{Inspection, SYNTHETIC_MODEL, inspect};
pub use jobs::replay;
pub use jobs::score::Score;
pub use jobs::sheet::{MadeSheet, MakeSheet};
pub use jobs::targets::{Results, TargetResults};
pub use jobs::task::run_task;
pub use jobs::tile::{Tile, Tiled};
pub use jobs::train::Train;
pub use lungscope_ct::Point;
pub use lungscope_nn::{Cpu, Device, Precision};
pub use lungscope_onnx::search_python_path;
pub use lungscope_report::{
    AucScope, CaseEstimate, LeftOut, PatientAnswer, PatientCase, RegressionReport, RiskGroup, SiteMetrics, Status,
    TargetSummary, TumourArea,
};
pub use lungscope_stats::Estimate;
pub use recipe::{Recipe, Target};
pub use results::assessment::Assessment;
pub use results::by_name::ByName;
pub use results::diagnosis::{CropHeat, Diagnosis, Growth, SeedFindings, SourceHashes, Unlikeness};
pub use results::metrics::Metrics;
pub use validate::appearance::Difference;
pub use validate::screen::ScreenGoal;
