//! Feature selection: standardisation, then PCA, then LASSO.

use faer::{Col, Mat, MatRef};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::pca::Pca;
use super::{FitError, argmax_abs, classes_present, has_finite_values, lasso, require};

/// How a [`Selection`] is fitted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SelectionSettings {
    /// The share of the total variance that the principal components must explain. Zero skips PCA.
    pub variance: f64,
    /// LASSO's penalty, as in scikit-learn. Zero skips LASSO.
    pub alpha: f64,
}

impl Default for SelectionSettings {
    fn default() -> Self {
        Self { variance: 0.95, alpha: 0.01 }
    }
}

impl SelectionSettings {
    /// # Errors
    /// Names the first setting that is out of range.
    pub fn check(&self) -> Result<(), FitError> {
        require((0.0..=1.0).contains(&self.variance), FitError::Setting("variance must be from 0 to 1"))?;
        require((0.0..f64::INFINITY).contains(&self.alpha), FitError::Setting("alpha must be 0 or more"))
    }
}

/// Standardises features, turns them into principal components, and keeps those that LASSO gives a weight.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    columns: Vec<ColumnScale>,
    outputs: Outputs,
    components: usize,
    none_survived: bool,
}

/// The dot product, in separate sums that the compiler can make one vector: every tile of a slide passes through it.
fn project(axis: &[f32], row: &[f64]) -> f64 {
    let mut sums = [0.0; 16];
    for (weights, values) in axis.chunks(sums.len()).zip(row.chunks(sums.len())) {
        sums.iter_mut().zip(weights).zip(values).for_each(|((sum, &weight), value)| *sum += f64::from(weight) * value);
    }
    sums.iter().sum()
}

/// A column's mean and the inverse of its standard deviation, which is zero if it never varied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct ColumnScale(f64, f64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outputs {
    Columns(Vec<usize>),
    Axes(Vec<Vec<f32>>),
}

impl Selection {
    /// Learns from training rows alone. A value that is not finite is missing, and is imputed as its column's mean.
    ///
    /// # Errors
    /// If a setting is out of range, the rows are uneven or of one class, or no column varies.
    pub fn fit(
        rows: &[Vec<f32>],
        labels: &[usize],
        classes: usize,
        settings: &SelectionSettings,
    ) -> Result<Self, FitError> {
        settings.check()?;
        let present = classes_present(rows, labels, classes)?;
        let columns = scales(rows);
        let varying: Vec<_> = (0..columns.len()).filter(|&column| columns[column].1 > 0.0).collect();
        require(!varying.is_empty(), FitError::NoSpread)?;
        let standard: Vec<f64> = rows.iter().flat_map(|row| standardised(&columns, row)).collect();
        let table = MatRef::from_row_major_slice(&standard, rows.len(), columns.len());

        // With two classes, the second against the rest is the first's problem with the sign changed.
        let targets = &present[usize::from(present.len() == 2)..];
        let members = Mat::from_fn(rows.len(), targets.len(), |row, at| f64::from(labels[row] == targets[at]));
        let covariances = table.transpose() * &members / rows.len() as f64;
        let pca = (settings.variance > 0.0).then(|| Pca::of(table, settings.variance)).transpose()?;
        let (candidates, covariances) = match &pca {
            Some(pca) => ((0..pca.axes.ncols()).collect(), pca.axes.transpose() * covariances),
            None => (varying, covariances),
        };
        let strength = Col::from_fn(covariances.nrows(), |at| covariances.row(at).norm_max());
        let mut kept = candidates.clone();
        if settings.alpha > 0.0 && pca.is_some() {
            // Components are uncorrelated, so LASSO reduces to thresholding each one's covariance with the label.
            kept.retain(|&at| strength[at] > settings.alpha);
        } else if settings.alpha > 0.0 {
            let each = |at| lasso::weights(table, covariances.col(at), settings.alpha);
            let weights: Vec<_> = (0..targets.len()).into_par_iter().map(each).collect();
            kept.retain(|&at| weights.iter().any(|weights| weights[at] != 0.0));
        }
        let none_survived = kept.is_empty();
        if none_survived {
            kept.push(candidates[argmax_abs(candidates.iter().map(|&at| strength[at]))]);
        }
        let outputs = match pca {
            Some(pca) => Outputs::Axes(kept.iter().map(|&at| pca.axis(at)).collect()),
            None => Outputs::Columns(kept),
        };
        Ok(Self { columns, outputs, components: candidates.len(), none_survived })
    }

    /// The [`kept`](Self::kept) values of a row as long as those fitted.
    pub fn apply(&self, row: &[f32]) -> Vec<f64> {
        assert_eq!(row.len(), self.columns.len(), "a row of the fitted width");
        let row: Vec<_> = standardised(&self.columns, row).collect();
        match &self.outputs {
            Outputs::Columns(columns) => columns.iter().map(|&column| row[column]).collect(),
            Outputs::Axes(axes) => axes.iter().map(|axis| project(axis, &row)).collect(),
        }
    }

    /// For each column, the sum of its squared weights in the kept values. It is zero for a column that is not used.
    pub fn loadings(&self) -> Vec<f64> {
        let of_column = |column: usize| match &self.outputs {
            Outputs::Columns(columns) => f64::from(columns.contains(&column)),
            Outputs::Axes(axes) => axes.iter().map(|axis| f64::from(axis[column]).powi(2)).sum(),
        };
        (0..self.columns.len()).map(of_column).collect()
    }

    /// How many principal components LASSO chose among; without PCA, how many columns varied.
    pub fn components(&self) -> usize {
        self.components
    }

    /// How many of them it kept.
    pub fn kept(&self) -> usize {
        match &self.outputs {
            Outputs::Columns(columns) => columns.len(),
            Outputs::Axes(axes) => axes.len(),
        }
    }

    /// Whether LASSO gave nothing a weight, so that the one that came nearest was kept.
    pub fn none_survived(&self) -> bool {
        self.none_survived
    }

    /// Makes sure that a stored selection can be applied to rows of `inputs` features.
    ///
    /// # Errors
    /// [`FitError::Damaged`] if it cannot.
    pub fn check(&self, inputs: usize) -> Result<(), FitError> {
        let scales =
            self.columns.len() == inputs && self.columns.iter().all(|scale| has_finite_values(&[scale.0, scale.1], 2));
        let outputs = match &self.outputs {
            Outputs::Columns(columns) => columns.iter().all(|&column| column < inputs),
            Outputs::Axes(axes) => axes.iter().all(|axis| has_finite_values(axis, inputs)),
        };
        require(scales && outputs && self.kept() > 0, FitError::Damaged)
    }
}

fn standardised(columns: &[ColumnScale], row: &[f32]) -> impl Iterator<Item = f64> {
    let one = |(scale, &value): (&ColumnScale, &f32)| (f64::from(value) - scale.0) * scale.1;
    columns.iter().zip(row).map(one).map(|value| if value.is_finite() { value } else { 0.0 })
}

/// Welford's running mean leaves a constant column a variance of exactly zero.
fn scales(rows: &[Vec<f32>]) -> Vec<ColumnScale> {
    let mut moments = vec![[0.0; 3]; rows[0].len()];
    for row in rows {
        for ([count, mean, squares], &value) in moments.iter_mut().zip(row).filter(|cell| cell.1.is_finite()) {
            let step = f64::from(value) - *mean;
            *count += 1.0;
            *mean += step / *count;
            *squares += step * (f64::from(value) - *mean);
        }
    }
    let scale = |[count, mean, squares]: [f64; 3]| {
        ColumnScale(mean, if squares > 0.0 { (count / squares).sqrt() } else { 0.0 })
    };
    moments.into_iter().map(scale).collect()
}
