//! What one clinical variable can do alone: a logistic regression that is set beside the model, and is no part of it.

use itertools::Itertools;
use lungscope_stats::{Classifier, ClassifierKind, ClassifierSettings, LinearModel, Loss};
use serde::{Deserialize, Serialize};

use crate::cohort::Case;
use crate::heads::shared::fusion::Fusion;
use crate::recipe::Marker;

/// It shrinks the effect of a category with only a few patients.
const BASELINE_RIDGE: f64 = 1.0;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Baseline {
    /// Its variable's index among the recipe's markers.
    pub marker: usize,
    fusion: Fusion,
    classifier: Classifier,
}

impl Baseline {
    /// One for each of the `markers` that is a baseline and varies among `cases`, which come with their classes.
    pub fn fit_all(markers: &[Marker], cases: &[(&Case, usize)], classes: usize, weigh_classes: bool) -> Vec<Self> {
        let fit = |(marker, definition): (usize, &Marker)| {
            let measured = cases.iter().filter(|(case, _)| case.markers[marker].is_some());
            let (values, labels): (Vec<_>, Vec<_>) = measured.map(|(case, class)| (&case.markers, *class)).unzip();
            let fusion = Fusion::fit([(marker, definition)].into_iter(), &values, 1.0);
            let rows = values.iter().map(|values| inputs(&fusion, values)).collect_vec();
            if fusion.width() == 0 {
                return None;
            }
            let settings = ClassifierSettings { weigh_classes, ..ClassifierSettings::default() };
            let classifier = Classifier::fit(ClassifierKind::Logistic, &rows, &labels, classes, &settings).ok()?;
            Some(Self { marker, fusion, classifier })
        };
        markers.iter().enumerate().filter(|(_, marker)| marker.baseline).filter_map(fit).collect()
    }

    /// Of each class, if the case has the variable.
    pub fn probabilities(&self, case: &Case) -> Option<Vec<f64>> {
        case.markers[self.marker].map(|_| self.classifier.probabilities(&inputs(&self.fusion, &case.markers)))
    }

    pub fn is_sound(&self, markers: usize, classes: usize) -> bool {
        self.fusion.markers().chain([self.marker]).all(|marker| marker < markers)
            && self.classifier.check(self.fusion.width(), classes).is_ok()
    }
}

pub(crate) fn inputs(fusion: &Fusion, markers: &[Option<f64>]) -> Vec<f64> {
    fusion.extras(markers).into_iter().map(f64::from).collect()
}

/// The same for a numeric or survival target: a linear or Cox regression on one variable, or on all of them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RegressionBaseline {
    pub name: String,
    fusion: Fusion,
    model: LinearModel,
}

impl RegressionBaseline {
    /// One for each of the `markers` that varies among `cases`, and one for all together. A blank counts as the mean.
    pub fn fit_all(markers: &[Marker], cases: &[&Case], loss: Loss) -> Vec<Self> {
        let cases =
            cases.iter().unique_by(|case| case.patient_key()).filter_map(|case| Some((&case.markers, case.response?)));
        let (values, responses): (Vec<_>, Vec<_>) = cases.unzip();
        let fit = |name: String, variables: &[(usize, &Marker)]| {
            let fusion =
                Some(Fusion::fit(variables.iter().copied(), &values, 1.0)).filter(|fusion| fusion.width() > 0)?;
            let rows = values.iter().map(|values| inputs(&fusion, values)).collect_vec();
            Some(Self { name, model: LinearModel::fit(loss, &rows, &responses, BASELINE_RIDGE)?, fusion })
        };
        let variables = markers.iter().enumerate().collect_vec();
        let mut baselines = variables
            .iter()
            .filter_map(|&variable| fit(format!("{} alone", variable.1.name), &[variable]))
            .collect_vec();
        if baselines.len() > 1 {
            baselines.extend(fit("all clinical variables".into(), &variables));
        }
        baselines
    }

    pub fn score(&self, case: &Case) -> f64 {
        self.model.score(inputs(&self.fusion, &case.markers))
    }

    /// Whether the case has any of its variables.
    pub fn applies_to(&self, case: &Case) -> bool {
        self.fusion.markers().any(|marker| case.markers[marker].is_some())
    }

    pub fn is_sound(&self, markers: usize) -> bool {
        self.fusion.markers().all(|marker| marker < markers)
    }
}
