//! Classical learning on a table of features: [`Selection`] reduces the columns, and a [`Classifier`] learns from them.
//!
//! Both are stored in model files through serde, so the names and meanings of their fields must never change.

mod classifier;
mod forest;
mod lasso;
mod logistic;
mod neighbours;
mod pca;
mod selection;
mod svm;

pub use classifier::{Classifier, ClassifierKind, ClassifierSettings};
pub(crate) use pca::Pca;
pub use selection::{Selection, SelectionSettings};

use crate::distance::squared_distance;

/// Why a [`Selection`] or a [`Classifier`] cannot be fitted or used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FitError {
    /// The rows differ in length or are empty, or do not each have a label among the classes.
    #[error("every training case needs a known class and the same number of features, at least one")]
    Shape,
    /// There is nothing to tell apart.
    #[error("the training cases must be of at least two classes")]
    OneClass,
    /// There is nothing to tell them apart by.
    #[error("no feature differs between the training cases")]
    NoSpread,
    /// A classifier was given NaN or a number beyond 10¹⁵.
    #[error("a feature is not a number, or is far too large")]
    NotFinite,
    /// A setting is out of range. The text says which, and its range.
    #[error("{0}")]
    Setting(&'static str),
    /// Stored numbers do not fit together.
    #[error("its stored numbers do not fit its features and classes")]
    Damaged,
}

fn require(holds: bool, otherwise: FitError) -> Result<(), FitError> {
    holds.then_some(()).ok_or(otherwise)
}

/// The classes that have a row, in order, after checking the shape of the table.
fn classes_present<T>(rows: &[Vec<T>], labels: &[usize], classes: usize) -> Result<Vec<usize>, FitError> {
    let even = rows.iter().all(|row| !row.is_empty() && row.len() == rows[0].len());
    require(even && rows.len() == labels.len() && labels.iter().all(|&label| label < classes), FitError::Shape)?;
    let present: Vec<_> = (0..classes).filter(|class| labels.contains(class)).collect();
    require(present.len() >= 2, FitError::OneClass)?;
    Ok(present)
}

/// Whether there are exactly `count` values, all finite.
fn has_finite_values<T: Copy + Into<f64>>(values: &[T], count: usize) -> bool {
    values.len() == count && values.iter().all(|&value| value.into().is_finite())
}

fn dot(first: &[f64], second: &[f64]) -> f64 {
    faer::RowRef::from_slice(first) * faer::ColRef::from_slice(second)
}

/// The first index of the largest magnitude.
fn argmax_abs(values: impl Iterator<Item = f64>) -> usize {
    values.enumerate().min_by(|a, b| b.1.abs().total_cmp(&a.1.abs())).map_or(0, |(place, _)| place)
}
