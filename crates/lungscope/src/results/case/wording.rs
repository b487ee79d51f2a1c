//! A case's result in words: the explanation of the call, and the notes that qualify it.

use itertools::Itertools;
use lungscope_report::Status;

use super::CaseResult;
use crate::base::text::counted;
use crate::recipe::tree::Branch;
use crate::results::coverage;
use crate::validate::decision::why_inadequate;

impl CaseResult<'_> {
    /// The result in a sentence or two.
    pub fn explanation(&self) -> String {
        [self.screen_result(), Some(self.explain_call()), self.set_aside_sentence()].into_iter().flatten().join(" ")
    }

    fn screen_result(&self) -> Option<String> {
        let screen = self.safeguards().screen.as_ref()?;
        let result = match (self.decision.screen?, screen.is_positive(&self.decision.probabilities)) {
            (true, true) => "positive",
            (true, false) => "positive, since a part of the slide looks malignant or could not be judged",
            (false, _) => "negative",
        };
        Some(format!(
            "The screen for {} is {result}. Its probability is {:.3}, and the threshold {:.3}.",
            self.model.classes.names()[screen.positive],
            self.decision.probabilities[screen.positive],
            screen.threshold
        ))
    }

    fn set_aside_sentence(&self) -> Option<String> {
        let set_aside = self.decision.not_ruled_out(&self.model.classes).join(" or ");
        (!set_aside.is_empty()).then(|| {
            format!("The model could not rule out {set_aside}, for which it had too few calibration patients.")
        })
    }

    fn explain_call(&self) -> String {
        let Self { model, case, decision, bag, .. } = self;
        let path = self.likeliest_path();
        let describe = |&(branch, probability): &(&Branch, f64)| {
            format!("{} ({})", model.classes.tree.name(branch.shown), percent(probability))
        };
        let likeliest = path.last().map(describe).unwrap_or_default();
        if let Some(explanation) =
            self.explanation_by_scope(&likeliest).or_else(|| self.explanation_by_tiles(&likeliest))
        {
            return explanation;
        }
        match decision.status {
            Status::Inadequate => why_inadequate(case, bag, self.safeguards().detectors.ood.fewest_tiles),
            Status::Estimated => self.explain_estimate(),
            Status::Confident => {
                let others = if decision.set_aside.is_empty() { "other classes" } else { "other calibrated classes" };
                format!(
                    "{likeliest} reaches the {} confidence threshold, and the model's {others} are ruled out.",
                    self.confidence()
                )
            }
            Status::Uncertain | Status::OutOfScope => {
                let doubt = self.why_uncertain();
                match path.iter().find(|(branch, _)| Some(branch.shown) == decision.call).map(describe) {
                    Some(call) => {
                        format!(
                            "The call is {call}, with the subtype undetermined. The likeliest is {likeliest}; {doubt}."
                        )
                    }
                    None => format!("The likeliest class is {likeliest}; {doubt}."),
                }
            }
        }
    }

    fn confidence(&self) -> String {
        crate::heads::methods::percent(self.safeguards().confidence)
    }

    fn why_uncertain(&self) -> String {
        let prediction = self.prediction();
        let others = self.possible().into_iter().filter(|class| Some(class) != prediction.as_ref()).join(", ");
        if others.is_empty() {
            format!("the confidence threshold is {}", self.confidence())
        } else {
            format!("{others} cannot be ruled out")
        }
    }

    /// What the reader should know about this case in particular. `fingerprint` is that of its file.
    pub fn notes(&self, fingerprint: &str) -> Vec<String> {
        let mut notes = Vec::from_iter(self.training_note(fingerprint));
        notes.extend(self.adaptation_note());
        notes.extend(self.error_rate_note());
        notes.extend(self.lesion_notes());
        notes.extend(self.coverage_note());
        notes.extend(self.selection_note());
        notes.extend(self.small_focus_note());
        notes.extend(self.benign_note());
        notes.extend(self.provenance_note());
        notes.extend(self.marker_notes());
        notes
    }

    /// Says so if the model has seen the case's file or its patient.
    pub fn training_note(&self, fingerprint: &str) -> Option<String> {
        let training_set = &self.model.training_set;
        let is_known = training_set.has_file(fingerprint) || training_set.has_patient(&self.case.patient_key());
        is_known.then(|| {
            "This case or its patient was in the model's training data, so the result is optimistically biased.".into()
        })
    }

    fn adaptation_note(&self) -> Option<String> {
        let record = &self.model.adaptations[self.decision.adaptation?].record;
        let cases = counted(record.class_counts.iter().map(|class| class.cases).sum(), "case");
        (!self.decision.is_declined()).then(|| {
            format!(
                "The case was treated as coming from the lab that the model was adapted to on {}, using {cases}.",
                record.date
            )
        })
    }

    fn error_rate_note(&self) -> Option<String> {
        self.decision.call?;
        coverage::higher_error_rates(&self.model.classes, self.safeguards().conformal())
    }

    fn benign_note(&self) -> Option<String> {
        let decision = self.decision;
        let leans_to_benign = decision.prediction.is_some_and(|class| !self.model.classes.is_tumour(class));
        let is_benign = leans_to_benign
            && !decision.is_declined()
            && decision.suspicious == 0
            && self.screening_obstacle().is_none();
        is_benign.then(|| "A benign result describes this sample only. The lesion may have been missed.".into())
    }

    /// Says what had to be assumed about how the features were made.
    fn provenance_note(&self) -> Option<String> {
        match (&self.bag.provenance, &self.model.feature_spec) {
            (Some(provenance), _) if provenance.slide.scale_assumed => {
                Some(format!("The image states no scale, and was taken to be at {} µm/px.", provenance.slide.mpp))
            }
            (None, Some(method)) => {
                Some(format!("The file does not say how its features were made. The model expects {method}."))
            }
            _ => None,
        }
    }

    /// Names the markers that were given but are not used, and those that are used but were not given.
    fn marker_notes(&self) -> Vec<String> {
        let mut ignored = Vec::new();
        let mut missing = Vec::new();
        for (index, (marker, value)) in self.model.recipe.markers.iter().zip(&self.case.markers).enumerate() {
            let is_used = self.model.predictor.uses_marker(index);
            if value.is_some() && !is_used && !marker.baseline {
                ignored.push(marker.name.as_str());
            } else if value.is_none() && is_used {
                missing.push(marker.name.as_str());
            }
        }
        let mut notes = Vec::new();
        if !ignored.is_empty() {
            notes.push(format!("The model did not learn from {}, and ignores the value given.", ignored.join(", ")));
        }
        if !missing.is_empty() {
            notes.push(format!("These markers or values were not given: {}.", missing.join(", ")));
        }
        notes
    }
}

/// Rounded down, so that 89.9% never reads as the 90% that a call needs, nor anything as certain.
pub(super) fn percent(probability: f64) -> String {
    format!("{:.0}%", (100.0 * probability + 1e-9).floor().min(99.0))
}
