//! Metrics, intervals, tests and calibration, on numbers in memory.
//!
//! [`Outcomes`] holds a model's answers beside the truth. [`Summary::of`] turns them into figures, each an
//! [`Estimate`] whose interval comes from resampling patients. [`Agreement`] does the same for human [`Readings`], and
//! [`SiteTest`] asks whether the hospital gives the label away. [`fit_temperature`] and [`ShrunkGaussian`] tell a model
//! how far to trust itself. A [`Comparison`] tests whether models differ. `docs/statistics.md` defines every figure.

mod bootstrap;
mod comparison;
mod estimate;
mod gaussian;
mod kappa;
mod quantile;
mod readers;
mod roc;
mod sites;
mod summary;
mod tally;
mod temperature;

pub use comparison::{AucDifference, Comparison, PairedAucs};
pub use estimate::Estimate;
pub use gaussian::{GaussianError, ShrunkGaussian};
pub use kappa::{Band, Kappa};
pub use quantile::{Quartiles, quantile};
pub use readers::{Agreement, ReaderScore, Readings};
pub use roc::RocPoint;
pub use sites::SiteTest;
pub use summary::{ClassSummary, Outcomes, Summary};
pub use temperature::fit_temperature;
