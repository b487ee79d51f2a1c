//! Metrics, confidence intervals, tests, calibration and classical classifiers, on numbers in memory.
//!
//! | Type | Does |
//! |---|---|
//! | [`Summary`] | The metrics of a model's [`Outcomes`], each an [`Estimate`] with a bootstrap interval |
//! | [`Calibration`], [`NetBenefit`] | Within a summary, each class's calibration slope and intercept, and its decision curve |
//! | [`Agreement`] | Inter-reader agreement of human [`Readings`] |
//! | [`Comparison`] | DeLong's test between the AUCs of models |
//! | [`Discrimination`] | Whether a single score is predictive |
//! | [`SiteTest`], [`Balance`] | Whether the site is confounded with the label, and whether splits are balanced |
//! | [`fit_temperature`], [`Reliability`] | Temperature scaling, and the reliability diagram |
//! | [`Conformal`] | Class-conditional conformal prediction sets |
//! | [`ShrunkGaussian`] | Mahalanobis distances, for out-of-distribution detection |
//! | [`Representatives`] | A few rows that stand for many, by k-means and farthest-point sampling |
//! | [`Predicted`], [`KaplanMeier`], [`log_rank`] | The metrics and tests of numeric and survival predictions |
//! | [`LinearModel`], [`Coefficient`], [`ridge_paths`] | Linear, logistic and Cox regression |
//! | [`solve_ridge`] | Systems in a regularised covariance, for linear discriminants |
//! | [`Selection`], [`Classifier`] | PCA with LASSO, and five classical classifiers |
//!
//! `docs/statistics.md` defines every metric.

mod balance;
mod bootstrap;
mod calibration;
mod classical;
mod comparison;
mod conformal;
mod confusion;
mod decision_curve;
mod distance;
mod estimate;
mod forecasts;
mod gaussian;
mod kappa;
mod precision_recall;
mod quantile;
mod ranks;
mod readers;
mod regression;
mod reliability;
mod representatives;
mod ridge;
mod roc;
mod sites;
mod summary;
mod temperature;

pub use balance::{Balance, BalanceTest};
pub use calibration::Calibration;
pub use classical::{Classifier, ClassifierKind, ClassifierSettings, FitError, Selection, SelectionSettings};
pub use comparison::{AucDifference, Comparison, PairedAucs, holm};
pub use conformal::{ClassThreshold, Conformal, TreeCase};
pub use decision_curve::NetBenefit;
pub use estimate::Estimate;
pub use gaussian::{GaussianError, ShrunkGaussian};
pub use kappa::{Kappa, KappaBand};
pub use precision_recall::PrecisionRecallPoint;
pub use quantile::{Quartiles, quantile};
pub use ranks::{Discrimination, KruskalWallis, RankSum, RankedPair};
pub use readers::*;
pub use regression::*;
pub use reliability::{Reliability, ReliabilityBin, SelectiveAccuracy};
pub use representatives::{Representatives, count_sketch};
pub use ridge::solve_ridge;
pub use roc::RocPoint;
pub use sites::*;
pub use summary::{ClassSummary, Outcomes, Summary};
pub use temperature::fit_temperature;
