//! Standardises features, with figures from training cases only.

use itertools::izip;

use crate::error::Result;
use crate::features::bag::Bag;

/// This share of the mean variance is added to each, or a feature that is nearly constant would magnify rounding.
const VARIANCE_FLOOR: f64 = 0.01;

/// Each feature's mean and variance over one bag.
pub(crate) struct Moments {
    pub mean: Vec<f32>,
    variance: Vec<f32>,
}

impl Moments {
    pub fn of(bag: &Bag) -> Result<Self> {
        let (mut sums, mut squares) = (vec![0.0; bag.width], vec![0.0; bag.width]);
        bag.stream(|rows| {
            for row in rows.chunks(bag.width) {
                for (sum, square, &value) in izip!(&mut sums, &mut squares, row) {
                    *sum += f64::from(value);
                    *square += f64::from(value).powi(2);
                }
            }
            Ok(())
        })?;
        let tiles = bag.tiles as f64;
        let moments = izip!(sums, squares).map(|(sum, square)| (sum / tiles, square / tiles - (sum / tiles).powi(2)));
        let (mean, variance) = moments.map(|(mean, variance)| (mean as f32, variance.max(0.0) as f32)).unzip();
        Ok(Self { mean, variance })
    }
}

pub(crate) struct Scaling {
    pub mean: Vec<f32>,
    /// One over the deviation.
    pub gain: Vec<f32>,
}

impl Scaling {
    /// Every case counts the same, however many tiles it has.
    pub fn fit(cases: &[&Moments], standardise: bool) -> Self {
        let width = cases[0].mean.len();
        if !standardise {
            return Self { mean: vec![0.0; width], gain: vec![1.0; width] };
        }
        let features = (0..width).map(|feature| {
            let (mean, between) = mean_and_variance(cases.iter().map(|case| case.mean[feature].into()));
            let (within, _) = mean_and_variance(cases.iter().map(|case| case.variance[feature].into()));
            (mean as f32, between + within)
        });
        let (mean, variances): (Vec<_>, Vec<_>) = features.unzip();
        let floor = (VARIANCE_FLOOR * mean_and_variance(variances.iter().copied()).0).max(1e-30);
        let gain = variances.iter().map(|variance| (variance + floor).sqrt().recip() as f32).collect();
        Self { mean, gain }
    }

    pub fn apply(&self, rows: &mut [f32]) {
        self.apply_shifted(rows, &vec![0.0; self.mean.len()]);
    }

    /// Standardises the rows, then adds `shift` to each.
    pub fn apply_shifted(&self, rows: &mut [f32], shift: &[f32]) {
        for row in rows.chunks_mut(self.mean.len()) {
            for (value, mean, gain, shift) in izip!(row, &self.mean, &self.gain, shift) {
                *value = (*value - mean) * gain + shift;
            }
        }
    }
}

pub(super) fn mean_and_variance(values: impl ExactSizeIterator<Item = f64> + Clone) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, values.map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}
