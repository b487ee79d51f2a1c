//! Learning curves, and their place on a plot 100 units square.

use minijinja::value::Serde;
use minijinja::{Value, context};
use serde::{Deserialize, Serialize};

/// An axis has at most this many steps.
const STEPS: f64 = 5.0;
/// The loss axis stops at this multiple of the highest training loss, so that one wild validation loss does not
/// flatten the rest of the plot.
const HEADROOM: f64 = 2.5;

/// The losses and the validation accuracy of one network, by epoch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LearningCurve {
    /// Which network: "Fold 1".
    pub name: String,
    /// Each epoch in turn.
    pub epochs: Vec<Epoch>,
    /// The epoch whose weights were kept, counted from 1.
    pub kept: Option<usize>,
}

/// One pass over the training tiles. A value that is not finite is left off the plot.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Epoch {
    /// The mean loss on the training tiles.
    #[serde(deserialize_with = "nan_if_null")]
    pub training_loss: f64,
    /// The mean loss on the validation tiles.
    pub validation_loss: Option<f64>,
    /// The share of validation tiles predicted correctly.
    pub validation_accuracy: Option<f64>,
}

/// JSON has no NaN, so the loss of a network that diverged is written as null.
fn nan_if_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::NAN))
}

impl LearningCurve {
    pub(crate) fn view(&self) -> Value {
        let series = |value: fn(&Epoch) -> Option<f64>| -> Vec<(f64, f64)> {
            let values =
                self.epochs.iter().zip(1..).filter_map(|(epoch, number)| Some((f64::from(number), value(epoch)?)));
            values.filter(|(_, value)| value.is_finite()).collect()
        };
        let training = series(|epoch| Some(epoch.training_loss));
        let validation = series(|epoch| epoch.validation_loss);
        let highest = |series: &[(f64, f64)]| series.iter().fold(1e-6, |high, &(_, value)| value.max(high));
        let loss = highest(&validation).min(HEADROOM * highest(&training)).max(highest(&training));
        let top = (loss / round_step(loss)).ceil() * round_step(loss);

        let last = self.epochs.len().max(1) as f64;
        let across = |epoch: f64| 100.0 * (epoch - 0.5) / last;
        let line = |series: &[(f64, f64)], top: f64| {
            let point = |&(epoch, value): &(f64, f64)| [across(epoch), 100.0 - 100.0 * (value / top).clamp(0.0, 1.0)];
            Serde(series.iter().map(point).collect::<Vec<_>>())
        };
        let multiples = |step: f64, end: f64| (0..=(end / step + 1e-9) as u32).map(move |at| f64::from(at) * step);
        let ticks =
            |top: f64| Serde(Vec::from_iter(multiples(round_step(top), top).map(|at| (at, 100.0 - 100.0 * at / top))));
        context! {
            name => self.name.as_str(),
            epochs => self.epochs.len(),
            kept => self.kept,
            kept_at => self.kept.map(|epoch| across(epoch as f64)),
            epoch_ticks => Serde(Vec::from_iter(multiples(round_step(last).max(1.0), last).skip(1).map(|at| (at, across(at))))),
            loss_ticks => ticks(top),
            accuracy_ticks => ticks(100.0),
            training => line(&training, top),
            validation => line(&validation, top),
            accuracy => line(&series(|epoch| epoch.validation_accuracy), 1.0),
        }
    }
}

/// The smallest of 1, 2 or 5 times a power of ten that spans `range` in few enough steps.
fn round_step(range: f64) -> f64 {
    let decade = 10_f64.powf((range / STEPS).log10().floor());
    decade * [1.0, 2.0, 5.0].into_iter().find(|step| step * decade * STEPS >= range * (1.0 - 1e-9)).unwrap_or(10.0)
}
