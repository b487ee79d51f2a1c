//! Numeric and right-censored targets: their losses, linear models, metrics and tests.

mod concordance;
mod linear;
mod loss;
mod metrics;
mod ridge_path;
mod survival;

pub use linear::{Coefficient, LinearModel};
pub use loss::{Loss, Response};
pub use metrics::{Predicted, RegressionMetrics, TimeDependentAuc};
pub use ridge_path::ridge_paths;
pub use survival::{KaplanMeier, log_rank};
