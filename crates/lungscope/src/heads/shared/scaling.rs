//! Standardises features, with statistics from the training cases only.

use crate::heads::storage::{Damage, StoredHead, add_tensor};
use itertools::izip;
use lungscope_nn::{OnnxGraph, OnnxValue, Weights};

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
        let mut running = RunningMoments::default();
        bag.stream(|rows| {
            rows.chunks(bag.width).for_each(|row| running.add(row));
            Ok(())
        })?;
        Ok(running.moments())
    }

    pub fn of_rows<'a>(rows: impl Iterator<Item = &'a [f32]>) -> Self {
        let mut running = RunningMoments::default();
        rows.for_each(|row| running.add(row));
        running.moments()
    }
}

/// The sums behind [`Moments`], for rows that come one at a time.
#[derive(Default)]
pub(crate) struct RunningMoments {
    rows: f64,
    /// Of each feature, and of its square.
    features: Vec<[f64; 2]>,
}

impl RunningMoments {
    pub fn add(&mut self, row: &[f32]) {
        self.features.resize(row.len(), [0.0; 2]);
        for ([sum, square], &value) in izip!(&mut self.features, row) {
            *sum += f64::from(value);
            *square += f64::from(value).powi(2);
        }
        self.rows += 1.0;
    }

    pub fn moments(&self) -> Moments {
        let of_feature = |[sum, square]: &[f64; 2]| {
            let mean = sum / self.rows;
            (mean as f32, (square / self.rows - mean.powi(2)).max(0.0) as f32)
        };
        let (mean, variance) = self.features.iter().map(of_feature).unzip();
        Moments { mean, variance }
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

    pub fn save(&self, tensors: &mut Weights, prefix: &str) {
        add_tensor(tensors, format!("{prefix}mean"), &[self.mean.len()], &self.mean);
        add_tensor(tensors, format!("{prefix}gain"), &[self.gain.len()], &self.gain);
    }

    pub fn load(stored: &StoredHead, prefix: &str) -> Result<Self, Damage> {
        let tensor = |name| stored.tensor(&format!("{prefix}{name}"), &[stored.width]);
        Ok(Self { mean: tensor("mean")?, gain: tensor("gain")? })
    }

    /// Adds [`Self::apply`] to a graph.
    pub fn export(&self, rows: &OnnxValue, graph: &mut OnnxGraph) -> OnnxValue {
        let [mean, gain] = [&self.mean, &self.gain].map(|values| graph.constant(&[values.len()], values));
        let centred = graph.op("Sub", &[rows, &mean]);
        graph.op("Mul", &[&centred, &gain])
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

pub(crate) fn mean_and_variance(values: impl ExactSizeIterator<Item = f64> + Clone) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, values.map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}
