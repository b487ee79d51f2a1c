//! Standardises features and markers, with figures from training cases only.

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use crate::cohort::markers::MarkerValues;
use crate::error::Result;
use crate::features::bag::Bag;
use crate::recipe::Head;

/// This share of the mean variance is added to each, or a feature that is nearly constant would magnify rounding.
const VARIANCE_FLOOR: f64 = 0.01;
/// Assays report zero, which has no logarithm.
const LOWEST_MARKER: f64 = 0.01;
/// No marker counts for more deviations than this, so that one mistyped value cannot outvote the cells.
const MARKER_REACH: f64 = 4.0;
/// A marker that fewer training cases have is not used.
const FEWEST_MARKER_VALUES: usize = 5;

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

/// The mean and deviation of a marker's logarithm.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct MarkerScale {
    mean: f64,
    deviation: f64,
    gain: f64,
}

pub(crate) struct Scaling {
    pub mean: Vec<f32>,
    /// One over the deviation.
    pub gain: Vec<f32>,
    /// Nothing for a marker that training did not see vary.
    pub markers: Vec<Option<MarkerScale>>,
}

impl Scaling {
    /// Every case counts the same, however many tiles it has.
    pub fn fit(cases: &[(&Moments, &MarkerValues)], head: &Head) -> Self {
        let (width, marker_count) = (cases[0].0.mean.len(), cases[0].1.len());
        let markers = (0..marker_count).map(|marker| {
            let logs = cases.iter().filter_map(|(_, values)| values[marker]).map(logarithm).collect_vec();
            let (mean, variance) = mean_and_variance(logs.iter().copied());
            let usable = logs.len() >= FEWEST_MARKER_VALUES && variance > 1e-12;
            usable.then(|| MarkerScale { mean, deviation: variance.sqrt(), gain: head.marker_gain })
        });
        let markers = markers.collect();
        if !head.standardise {
            return Self { mean: vec![0.0; width], gain: vec![1.0; width], markers };
        }
        let features = (0..width).map(|feature| {
            let (mean, between) = mean_and_variance(cases.iter().map(|(case, _)| case.mean[feature].into()));
            let (within, _) = mean_and_variance(cases.iter().map(|(case, _)| case.variance[feature].into()));
            (mean as f32, between + within)
        });
        let (mean, variances): (Vec<_>, Vec<_>) = features.unzip();
        let floor = (VARIANCE_FLOOR * mean_and_variance(variances.iter().copied()).0).max(1e-30);
        let gain = variances.iter().map(|variance| (variance + floor).sqrt().recip() as f32).collect();
        Self { mean, gain, markers }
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

    /// The `used` markers, standardised. A missing one is the mean, so that its absence says nothing.
    pub fn markers(&self, values: &MarkerValues, used: &[usize]) -> Vec<f32> {
        let standardised = |&marker: &usize| {
            let MarkerScale { mean, deviation, gain } = self.markers[marker]?;
            Some((gain * ((logarithm(values[marker]?) - mean) / deviation).clamp(-MARKER_REACH, MARKER_REACH)) as f32)
        };
        used.iter().map(|marker| standardised(marker).unwrap_or(0.0)).collect()
    }
}

fn logarithm(value: f64) -> f64 {
    value.max(LOWEST_MARKER).ln()
}

fn mean_and_variance(values: impl ExactSizeIterator<Item = f64> + Clone) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, values.map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}
