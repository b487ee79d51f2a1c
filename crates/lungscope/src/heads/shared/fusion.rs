//! Turns markers and clinical values into the numbers that one decision's classifier takes.
//!
//! Each is centred on the decision's own training cases that have it, and a missing one is 0. So a class in which
//! a value is never measured looks like the average case, and being missing tells the classifier nothing.

use itertools::Itertools;
use lungscope_nn::{OnnxElement, OnnxValue};
use serde::{Deserialize, Serialize};

use super::export::ModelExport;
use super::scaling::mean_and_variance;
use crate::cohort::markers::MarkerValues;
use crate::recipe::{Marker, MarkerKind};

/// Assays report zero, which has no logarithm.
pub(crate) const LOWEST_MARKER: f64 = 0.01;
/// No value counts for more deviations than this, so that a mistyped one cannot count without limit.
const REACH: f64 = 4.0;
/// A value that fewer of the decision's training cases have is not used.
const FEWEST_VALUES: usize = 5;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Form {
    Logarithm,
    Plain,
    /// 1 for the category at this place, and 0 for the others.
    Is(usize),
}

impl Form {
    fn of(self, value: f64) -> f64 {
        match self {
            Self::Logarithm => value.max(LOWEST_MARKER).ln(),
            Self::Plain => value,
            Self::Is(category) => f64::from(value as usize == category),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Input {
    /// Its place among the recipe's markers.
    marker: usize,
    form: Form,
    mean: f64,
    deviation: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Fusion {
    inputs: Vec<Input>,
    gain: f64,
}

impl Fusion {
    /// Fits those of the `offered` markers that vary among the training `cases`.
    pub fn fit<'a>(offered: impl Iterator<Item = (usize, &'a Marker)>, cases: &[&MarkerValues], gain: f64) -> Self {
        let forms = offered.flat_map(|(place, marker)| match marker.kind {
            MarkerKind::Serum => vec![(place, Form::Logarithm)],
            MarkerKind::Number => vec![(place, Form::Plain)],
            MarkerKind::Category => (0..marker.values.len()).map(|category| (place, Form::Is(category))).collect(),
        });
        let inputs = forms.filter_map(|(marker, form)| {
            let values = cases.iter().filter_map(|case| case[marker]).map(|value| form.of(value)).collect_vec();
            let (mean, variance) = mean_and_variance(values.iter().copied());
            // Standardising would make a rare category the loudest.
            let deviation = if matches!(form, Form::Is(_)) { 1.0 } else { variance.sqrt() };
            (values.len() >= FEWEST_VALUES && variance > 1e-12).then_some(Input { marker, form, mean, deviation })
        });
        Self { inputs: inputs.collect(), gain }
    }

    /// How many numbers it gives.
    pub fn width(&self) -> usize {
        self.inputs.len()
    }

    /// The places of the markers that it uses.
    pub fn markers(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().map(|input| input.marker)
    }

    /// A marker beyond the end of `values` is missing.
    pub fn extras(&self, values: &[Option<f64>]) -> Vec<f32> {
        let extra = |&Input { marker, form, mean, deviation }: &Input| {
            Some(self.gain * ((form.of((*values.get(marker)?)?) - mean) / deviation).clamp(-REACH, REACH))
        };
        self.inputs.iter().map(|input| extra(input).unwrap_or(0.0) as f32).collect()
    }

    /// Adds [`Self::extras`] to a graph, each as 1 × 1. There a missing marker is NaN.
    pub fn export(&self, export: &mut ModelExport) -> Vec<OnnxValue> {
        let extra = |&Input { marker, form, mean, deviation }: &Input| {
            let value = export.marker(marker);
            let graph = &mut export.graph;
            let mut extra = match form {
                Form::Logarithm => {
                    let positive = graph.with_scalar("Max", &value, LOWEST_MARKER);
                    graph.op("Log", &[&positive])
                }
                Form::Plain => value.clone(),
                Form::Is(category) => {
                    let is_equal = graph.with_scalar("Equal", &value, category as f64);
                    graph.cast(&is_equal, OnnxElement::F32)
                }
            };
            for (operator, scalar) in
                [("Sub", mean), ("Div", deviation), ("Max", -REACH), ("Min", REACH), ("Mul", self.gain)]
            {
                extra = graph.with_scalar(operator, &extra, scalar);
            }
            let is_missing = graph.op("IsNaN", &[&value]);
            let zero = graph.constant(&[], &[0.0]);
            graph.op("Where", &[&is_missing, &zero, &extra])
        };
        self.inputs.iter().map(extra).collect()
    }
}
