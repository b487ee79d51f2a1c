//! The jobs. Each is one call that reads its inputs and fills its output folder.

pub(crate) mod adapt;
pub(crate) mod calibrate;
pub(crate) mod compare;
pub(crate) mod demo;
pub(crate) mod diagnose;
pub(crate) mod doctor;
pub(crate) mod embed;
pub(crate) mod evaluate;
pub(crate) mod export;
pub(crate) mod gpu_check;
pub(crate) mod inspect;
mod model_folder;
mod new_cohort;
pub mod replay;
pub(crate) mod score;
pub(crate) mod sheet;
pub(crate) mod targets;
pub(crate) mod task;
pub(crate) mod tile;
pub(crate) mod train;
