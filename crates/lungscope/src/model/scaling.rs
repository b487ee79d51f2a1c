//! Standardises features, with figures from training cases only.

use itertools::izip;

use crate::base::error::Result;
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
        let mut sums = Sums::default();
        bag.stream(|rows| {
            rows.chunks(bag.width).for_each(|row| sums.add(row));
            Ok(())
        })?;
        Ok(sums.into())
    }

    pub fn of_rows<'a>(rows: impl Iterator<Item = &'a [f32]>) -> Self {
        let mut sums = Sums::default();
        rows.for_each(|row| sums.add(row));
        sums.into()
    }
}

#[derive(Default)]
struct Sums {
    rows: f64,
    /// Of each feature, and of its square.
    features: Vec<[f64; 2]>,
}

impl Sums {
    fn add(&mut self, row: &[f32]) {
        self.features.resize(row.len(), [0.0; 2]);
        for ([sum, square], &value) in izip!(&mut self.features, row) {
            *sum += f64::from(value);
            *square += f64::from(value).powi(2);
        }
        self.rows += 1.0;
    }
}

impl From<Sums> for Moments {
    fn from(Sums { rows, features }: Sums) -> Self {
        let moments = features.into_iter().map(|[sum, square]| (sum / rows, square / rows - (sum / rows).powi(2)));
        let (mean, variance) = moments.map(|(mean, variance)| (mean as f32, variance.max(0.0) as f32)).unzip();
        Self { mean, variance }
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
