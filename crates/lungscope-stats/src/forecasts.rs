//! One class's probabilities, taken at their face value and not only as a ranking.

use crate::Outcomes;
use crate::bootstrap::{PatientIndex, Patients};

/// Probabilities that were rounded and then added may pass 1 by this much.
const ROUNDING: f64 = 1e-4;

/// What a model gave one class in one case, and what was true.
#[derive(Clone, Copy)]
pub(crate) struct Forecast {
    pub probability: f64,
    pub is_positive: bool,
    pub patient: PatientIndex,
}

/// The forecast of `class` in each case, or `None` if there is no case or any score is not a probability.
pub(crate) fn of_class(outcomes: &Outcomes, patients: &Patients, class: usize) -> Option<Vec<Forecast>> {
    let rows = outcomes.probabilities.as_ref()?.chunks_exact(outcomes.classes.len());
    let forecast = |((row, &truth), &patient): ((&[f64], &usize), &PatientIndex)| {
        let is_probability = (0.0..=1.0 + ROUNDING).contains(&row[class]);
        is_probability.then(|| Forecast { probability: row[class].min(1.0), is_positive: truth == class, patient })
    };
    let forecasts: Vec<_> = rows.zip(&outcomes.truth).zip(&patients.of_case).map(forecast).collect::<Option<_>>()?;
    (!forecasts.is_empty()).then_some(forecasts)
}

/// Each patient's part of the Brier score: the squared errors of their cases, added up.
pub(crate) fn squared_errors(forecasts: &[Forecast], patients: &Patients) -> Vec<f64> {
    let mut errors = vec![0.0; patients.count];
    for forecast in forecasts {
        errors[forecast.patient as usize] += (forecast.probability - f64::from(forecast.is_positive)).powi(2);
    }
    errors
}
