//! Metrics, intervals, tests, calibration and classical learners, on numbers in memory.
//!
//! [`Outcomes`] holds a model's answers beside the truth. [`Summary::of`] turns them into figures, each an
//! [`Estimate`] whose interval comes from resampling patients. [`Agreement`] does the same for human [`Readings`], and
//! [`SiteTest`] asks whether the hospital gives the label away. [`fit_temperature`] and [`ShrunkGaussian`] tell a model
//! how far to trust itself, [`Conformal`] which classes it may rule out, and [`Reliability`] whether its probabilities
//! hold. A [`Comparison`] tests whether models differ, and [`Balance`] whether splits do. `docs/statistics.md` defines
//! every figure.
//!
//! A [`Selection`] reduces a table of features and a [`Classifier`] learns from it. [`Discrimination`] says whether any
//! score is predictive.

mod balance;
mod bootstrap;
mod classical;
mod comparison;
mod conformal;
mod estimate;
mod gaussian;
mod kappa;
mod quantile;
mod ranks;
mod readers;
mod reliability;
mod roc;
mod sites;
mod summary;
mod tally;
mod temperature;

pub use balance::{Balance, BalanceTest};
pub use classical::{Classifier, ClassifierKind, ClassifierSettings, FitError, Selection, SelectionSettings};
pub use comparison::{AucDifference, Comparison, PairedAucs};
pub use conformal::{ClassThreshold, Conformal};
pub use estimate::Estimate;
pub use gaussian::{GaussianError, ShrunkGaussian};
pub use kappa::{Kappa, KappaBand};
pub use quantile::{Quartiles, quantile};
pub use ranks::{Discrimination, KruskalWallis, RankSum, RankedPair};
pub use readers::{Agreement, ReaderClass, ReaderScore, Readings};
pub use reliability::{Reliability, ReliabilityBin, SelectiveAccuracy};
pub use roc::RocPoint;
pub use sites::SiteTest;
pub use summary::{ClassSummary, Outcomes, Summary};
pub use temperature::fit_temperature;
