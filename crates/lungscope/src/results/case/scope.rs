//! What a case's result says when the case is unlike the training cases: how far out it is, why, and what to do.

use itertools::Itertools;
use lungscope_report::Status;

use super::CaseResult;
use crate::input::Source;
use crate::results::diagnosis::Unlikeness;
use crate::validate::appearance::Difference;

impl CaseResult<'_> {
    /// Nothing unless the case as a whole is past a limit.
    pub(super) fn unlikeness(&self) -> Option<Unlikeness> {
        let decision = self.decision;
        let is_far = decision.status == Status::OutOfScope && decision.distance > 1.0;
        let distance = if is_far { decision.distance } else { decision.unusual_appearance? };
        let detector = self.safeguards().detectors.appearance.as_ref();
        Some(Unlikeness { distance, differences: detector.and_then(|detector| detector.differences(self.ood_bag)) })
    }

    /// The explanation, if that is why the case has no call. `likeliest` names the prediction.
    pub(super) fn explanation_by_scope(&self, likeliest: &str) -> Option<String> {
        let Unlikeness { distance, differences } = self.unlikeness()?;
        // Rounded up, so that it never reads as within the limit.
        let distance = format!("{:.1} times the limit", (10.0 * distance).ceil() / 10.0);
        let finding = if self.decision.status == Status::OutOfScope {
            format!("It does not look like the model's training cases: its distance from them is {distance}.")
        } else {
            format!(
                "It leans to {likeliest}, but gets no call: its distance from the training slides in colour and \
                 texture is {distance}."
            )
        };
        let cause = match (&differences, &self.case.source) {
            (Some(differences), _) if differences.is_empty() && self.decision.status == Status::OutOfScope => {
                "Its colour and sharpness are usual, so check the tissue.".into()
            }
            (Some(differences), _) => differences.iter().map(|&difference| describe(difference)).join(" "),
            (None, Source::Row(_)) => "Check how its features were computed.".into(),
            (None, Source::Scan(_)) => "Check the seed point and the series.".into(),
            (None, Source::Slide | Source::FeatureFile) => {
                "Check the tissue, the stain, the scale and the focus.".into()
            }
        };
        Some([&finding, &cause, self.adapt_advice()].iter().filter(|part| !part.is_empty()).join(" "))
    }

    /// Empty for a model of growth patterns, a number or survival, which cannot be adapted.
    pub(super) fn adapt_advice(&self) -> &'static str {
        if self.model.recipe.patterns.is_some() || !self.model.predicts_classes() {
            return "";
        }
        "If it is from another lab, `lungscope adapt` fits the model to that lab from a few labelled cases."
    }
}

fn describe(difference: Difference) -> &'static str {
    match difference {
        Difference::Stain => "The stain looks different.",
        Difference::Scale => "The scale looks different, as if the magnification were lower.",
        Difference::FocusOrScale => "It looks out of focus, or its scale is a higher magnification.",
    }
}
