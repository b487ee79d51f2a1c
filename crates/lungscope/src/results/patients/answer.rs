//! One answer for a patient, from those for their cases.

use itertools::Itertools;
use lungscope_report::{PatientAnswer, PatientCase, Status};

use super::{label, merge_probabilities};
use crate::base::error::some_of;
use crate::base::text::counted;
use crate::cohort::{Case, patient_key};
use crate::model::Model;
use crate::recipe::tree::{Classes, Node, ROOT};
use crate::results::folder::answer::Answer;
use crate::results::predictions::Prediction;

/// What one case adds to its patient's answer.
#[derive(Clone, Default)]
pub(crate) struct Finding {
    pub shown: PatientCase,
    /// Empty if unknown.
    pub patient: String,
    /// Empty if unknown.
    pub label: String,
    not_ruled_out: Vec<String>,
    is_mixed: bool,
    is_screen_positive: bool,
}

impl Finding {
    /// Of a case that has no answer yet.
    pub fn new(case: &str, patient: &str, label: &str) -> Self {
        let shown = PatientCase { case: case.into(), ..PatientCase::default() };
        Self { shown, patient: patient.into(), label: label.into(), ..Self::default() }
    }

    pub fn unread(case: &Case) -> Self {
        Self::new(&case.id, &case.patient, &case.label)
    }

    pub fn of_row(row: &Prediction, classes: &Classes) -> Self {
        let decision = &row.decision;
        let answer = Answer {
            status: Some(decision.status),
            call: decision.call.map(|call| classes.tree.name(call).into()),
            prediction: row.predicted_name(classes).map(String::from),
            probabilities: classes.names().into_iter().zip(decision.probabilities.iter().copied()).collect(),
            not_ruled_out: decision.not_ruled_out(classes),
            screen_positive: decision.screen,
            ..Answer::default()
        };
        Self { is_mixed: decision.mixture.is_some(), ..Self::unread(&row.case).with_answer(&answer, classes) }
    }

    /// An `answer` from a model with other classes keeps its call, but not its probabilities.
    pub fn with_answer(mut self, answer: &Answer, classes: &Classes) -> Self {
        self.shown.status = answer.status;
        if !answer.is_declined() {
            self.shown.call.clone_from(&answer.call);
            self.shown.prediction.clone_from(&answer.prediction);
            self.shown.probabilities = answer.probabilities_of(classes).unwrap_or_default();
            self.not_ruled_out.clone_from(&answer.not_ruled_out);
            self.is_mixed = !answer.mixture.is_empty();
            self.is_screen_positive = answer.screen_positive == Some(true);
        }
        self
    }
}

/// The answer for each patient who is named, in the order of first mention.
pub(crate) fn of_patients(findings: &[Finding], model: &Model) -> Vec<PatientAnswer> {
    if !model.predicts_classes() {
        return Vec::new();
    }
    let named = findings.iter().enumerate().filter(|(_, finding)| !finding.patient.is_empty());
    let patients = named.into_group_map_by(|(_, finding)| patient_key(&finding.patient)).into_values();
    let answer = |cases: Vec<(usize, &Finding)>| PatientAnswer {
        synthetic_model: model.recipe.synthetic,
        ..of_patient(
            &cases.into_iter().map(|(_, finding)| finding).collect_vec(),
            &model.classes,
            model.recipe.trust.confidence,
        )
    };
    patients.sorted_by_key(|cases| cases[0].0).map(answer).collect()
}

fn of_patient(cases: &[&Finding], classes: &Classes, confidence: f64) -> PatientAnswer {
    let tree = &classes.tree;
    let labels = cases.iter().filter_map(|finding| tree.find(&finding.label));
    let shown = || cases.iter().map(|finding| &finding.shown);
    let least_declined = [Status::Confident, Status::Uncertain, Status::OutOfScope];
    let least_declined = least_declined.into_iter().find(|&status| shown().any(|case| case.status == Some(status)));
    let mut answer = PatientAnswer {
        patient: cases[0].patient.clone(),
        label: label(classes, labels).map(|label| tree.name(label).into()),
        status: least_declined.unwrap_or(Status::Inadequate),
        classes: classes.names(),
        cases_agree: shown().filter_map(|case| case.prediction.as_ref()).all_equal(),
        cases: shown().cloned().collect(),
        ..PatientAnswer::default()
    };
    let probabilities = shown().map(|case| &case.probabilities[..]).filter(|values| !values.is_empty()).collect_vec();
    if !probabilities.is_empty() {
        answer.probabilities = merge_probabilities(classes, &probabilities);
    }
    if let [only] = cases {
        answer.call.clone_from(&only.shown.call);
        answer.prediction.clone_from(&only.shown.prediction);
    } else if !answer.status.is_declined() {
        decide(&mut answer, cases, classes, confidence);
    }
    if let Some(call) = answer.call.as_deref().and_then(|call| tree.find(call)) {
        let is_outside = |class: &&String| tree.find(class).is_none_or(|class| !tree.is_within(class, call));
        let passed_over = cases.iter().flat_map(|finding| &finding.not_ruled_out);
        answer.not_ruled_out = passed_over.filter(is_outside).unique().cloned().collect();
    }
    answer.explanation = explain(&answer, classes);
    answer
}

/// Gives the `answer` the prediction, the call and the status that follow from its probabilities and its `cases`.
fn decide(answer: &mut PatientAnswer, cases: &[&Finding], classes: &Classes, confidence: f64) {
    let tree = &classes.tree;
    answer.status = Status::Uncertain;
    if answer.probabilities.is_empty() {
        return;
    }
    let flagged = cases.iter().filter(|finding| finding.is_screen_positive);
    let flagged = flagged.filter_map(|finding| classes.leaf_of(tree.find(finding.shown.prediction.as_ref()?)?)).next();
    let class = classes.leaves[flagged.unwrap_or(classes.predict(&answer.probabilities))];
    let is_sure = |&node: &Node| {
        node != ROOT
            && tree.is_within(class, node)
            && classes.probability_within(node, &answer.probabilities) >= confidence
    };
    let call = shared_call(cases, classes).and_then(|finest| tree.lineage(finest).find(is_sure));
    if call == Some(class) {
        answer.status = Status::Confident;
    }
    answer.call = call.map(|call| tree.name(call).into());
    answer.prediction = Some(tree.name(class).into());
}

/// The finest label that no case's call contradicts. A benign case does not contradict a tumour, but a benign call
/// takes every case, also those that have no answer.
fn shared_call(cases: &[&Finding], classes: &Classes) -> Option<Node> {
    let tree = &classes.tree;
    let calls = cases.iter().filter_map(|finding| Some((finding.shown.call.as_ref()?, finding.is_mixed)));
    // Another model's call may be no label of this one's.
    let calls: Vec<_> = calls.map(|(call, is_mixed)| Some((tree.find(call)?, is_mixed))).collect::<Option<_>>()?;
    let (benign, tumours): (Vec<_>, Vec<_>) = calls.into_iter().partition(|&(call, _)| tree.is_benign(call));
    let calls = if benign.len() == cases.len() { benign } else { tumours };
    // A call above the label only says less, unless its case showed both subtypes.
    let suits = |node| {
        calls.iter().all(|&(call, is_mixed)| tree.is_within(call, node) || (!is_mixed && tree.is_within(node, call)))
    };
    let candidates = calls.iter().flat_map(|&(call, _)| tree.lineage(call));
    candidates.filter(|&node| suits(node)).max_by_key(|&node| tree.lineage(node).count())
}

fn explain(answer: &PatientAnswer, classes: &Classes) -> String {
    let predictions = answer.cases.iter().filter_map(|case| case.prediction.as_ref()).unique().collect_vec();
    if predictions.is_empty() {
        return format!(
            "None of the {} was answered. This is not a benign result.",
            counted(answer.cases.len(), "case")
        );
    }
    let ids_with = |prediction: Option<&String>| {
        answer.cases.iter().filter(|case| case.prediction.as_ref() == prediction).map(|case| &case.case).collect_vec()
    };
    let unanswered = ids_with(None);
    let mut sentences = Vec::new();
    if let [prediction] = predictions[..] {
        let which = if unanswered.is_empty() { "case" } else { "case that was answered" };
        sentences.push(format!("Every {which} points to {prediction}."));
    } else {
        let groups =
            predictions.iter().map(|&class| format!("{class} in {}", some_of(ids_with(Some(class))))).join("; ");
        sentences.push(format!("The cases disagree: {groups}."));
    }
    if !unanswered.is_empty() {
        sentences.push(format!("There is no answer for {}.", some_of(unanswered)));
    }
    if answer.cases.iter().any(|case| case.prediction.is_some() && case.probabilities.is_empty()) {
        sentences.push("Some were diagnosed by a model with other classes, and are not in the probabilities.".into());
    }
    let is_benign = |name: &String| classes.tree.find(name).is_some_and(|node| classes.tree.is_benign(node));
    sentences.extend(match &answer.call {
        None if answer.prediction.as_ref().is_some_and(is_benign) => {
            Some("A patient is called benign only if every case is.".into())
        }
        None => Some("Combined, they are not confident enough for a call.".into()),
        Some(call) if answer.call != answer.prediction => {
            Some(format!("Together they support {call}, with the subtype undetermined."))
        }
        Some(call) if !is_benign(call) && predictions.iter().copied().any(is_benign) => {
            Some("Benign tissue in one case does not outweigh a tumour in another.".into())
        }
        Some(_) => None,
    });
    if !answer.not_ruled_out.is_empty() {
        let classes = answer.not_ruled_out.join(" or ");
        sentences
            .push(format!("The model could not rule out {classes}, for which it had too few calibration patients."));
    }
    sentences.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn case(call: &str, probabilities: [f64; 3]) -> Finding {
        let classes = Classes::of_biopsy();
        let shown = PatientCase {
            status: Some(Status::Confident),
            call: (!call.is_empty()).then(|| call.into()),
            prediction: Some(classes.names().remove(classes.predict(&probabilities))),
            probabilities: probabilities.into(),
            ..PatientCase::default()
        };
        Finding { shown, ..Finding::default() }
    }

    fn call(cases: &[&Finding]) -> Option<String> {
        of_patient(cases, &Classes::of_biopsy(), 0.9).call
    }

    #[test]
    fn a_tumour_is_named_as_far_as_the_cases_agree() {
        let benign = case("benign", [0.99, 0.005, 0.005]);
        let adc = case("ADC", [0.0, 0.99, 0.01]);
        let scc = case("SCC", [0.0, 0.01, 0.99]);
        let leans_to_adc = case("NSCLC", [0.0, 0.85, 0.15]);
        assert_eq!(call(&[&benign, &benign, &benign, &adc]).unwrap(), "ADC");
        assert_eq!(call(&[&leans_to_adc, &adc]).unwrap(), "ADC");
        assert_eq!(call(&[&leans_to_adc, &scc]).unwrap(), "NSCLC");
        assert_eq!(call(&[[&adc; 20].as_slice(), &[&scc]].concat()).unwrap(), "NSCLC");

        let mut mixed = leans_to_adc;
        mixed.is_mixed = true;
        assert_eq!(call(&[&mixed, &adc, &adc]).unwrap(), "NSCLC");
    }

    #[test]
    fn a_patient_is_benign_only_if_every_case_is() {
        let benign = case("benign", [0.99, 0.005, 0.005]);
        let mut declined = Finding::default();
        declined.shown.status = Some(Status::OutOfScope);
        assert_eq!(call(&[&benign, &benign]).unwrap(), "benign");
        for other in [case("", [0.95, 0.03, 0.02]), declined, Finding::default()] {
            assert_eq!(call(&[&benign, &benign, &other]), None);
        }
    }
}
