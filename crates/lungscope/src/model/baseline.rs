//! What one clinical variable can do alone: a logistic regression that is set beside the model, and is no part of it.

use itertools::Itertools;
use lungscope_stats::{Classifier, ClassifierKind, ClassifierSettings};
use serde::{Deserialize, Serialize};

use crate::cohort::Case;
use crate::heads::shared::fusion::Fusion;
use crate::recipe::Marker;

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

fn inputs(fusion: &Fusion, markers: &[Option<f64>]) -> Vec<f64> {
    fusion.extras(markers).into_iter().map(f64::from).collect()
}
