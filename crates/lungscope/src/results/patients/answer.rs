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
    pub case: String,
    /// Empty if unknown.
    pub patient: String,
    /// Empty if unknown.
    pub label: String,
    /// Nothing if the model has no answer for it.
    pub status: Option<Status>,
    /// Nothing if it has no answer, or was declined.
    pub result: Option<CaseCall>,
}

#[derive(Clone)]
pub(crate) struct CaseCall {
    call: Option<Node>,
    prediction: usize,
    probabilities: Vec<f64>,
    is_mixed: bool,
    is_screen_positive: bool,
}

impl Finding {
    pub fn unread(case: &Case) -> Self {
        Self { case: case.id.clone(), patient: case.patient.clone(), label: case.label.clone(), ..Self::default() }
    }

    pub fn of_row(row: &Prediction) -> Self {
        let decision = &row.decision;
        let result = decision.prediction.filter(|_| !decision.is_declined()).map(|prediction| CaseCall {
            call: decision.call,
            prediction,
            probabilities: decision.probabilities.clone(),
            is_mixed: decision.mixture.is_some(),
            is_screen_positive: decision.screen == Some(true),
        });
        Self { status: Some(decision.status), result, ..Self::unread(&row.case) }
    }

    /// An `answer` from a model with other classes counts as none.
    pub fn with_answer(self, answer: &Answer, classes: &Classes) -> Self {
        if answer.is_declined() {
            return Self { status: answer.status, ..self };
        }
        let result = answer.probabilities_of(classes).and_then(|probabilities| {
            Some(CaseCall {
                call: answer.call.as_deref().and_then(|call| classes.tree.find(call)),
                prediction: classes.leaf_of(classes.tree.find(answer.prediction.as_deref()?)?)?,
                probabilities,
                is_mixed: !answer.mixture.is_empty(),
                is_screen_positive: answer.screen_positive == Some(true),
            })
        });
        Self { status: result.as_ref().and(answer.status), result, ..self }
    }
}

/// The answer for each patient who is named, in the order of first mention.
pub(crate) fn of_patients(findings: &[Finding], model: &Model) -> Vec<PatientAnswer> {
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
    let results = cases.iter().filter_map(|finding| finding.result.as_ref()).collect_vec();
    let is_out_of_scope = cases.iter().any(|finding| finding.status == Some(Status::OutOfScope));
    let mut answer = PatientAnswer {
        patient: cases[0].patient.clone(),
        label: label(classes, labels).map(|label| tree.name(label).into()),
        status: if is_out_of_scope { Status::OutOfScope } else { Status::Inadequate },
        classes: classes.names(),
        cases_agree: results.iter().map(|result| result.prediction).all_equal(),
        cases: cases.iter().map(|finding| shown(finding, classes)).collect(),
        ..PatientAnswer::default()
    };
    if !results.is_empty() {
        let probabilities =
            merge_probabilities(classes, &results.iter().map(|result| &result.probabilities[..]).collect_vec());
        let flagged = results.iter().find(|result| result.is_screen_positive);
        let prediction = flagged.map_or(classes.predict(&probabilities), |result| result.prediction);
        let class = classes.leaves[prediction];
        let is_sure = |&node: &Node| {
            node != ROOT
                && tree.is_within(class, node)
                && classes.probability_within(node, &probabilities) >= confidence
        };
        let call = shared_call(cases, classes).and_then(|finest| tree.lineage(finest).find(is_sure));
        answer.status = if call == Some(class) { Status::Confident } else { Status::Uncertain };
        answer.call = call.map(|call| tree.name(call).into());
        answer.prediction = Some(tree.name(class).into());
        answer.probabilities = probabilities;
    }
    answer.explanation = explain(&answer, classes);
    answer
}

/// The finest label that no case's call contradicts. A benign case does not contradict a tumour, but a benign call
/// takes every case, also those that have no answer.
fn shared_call(cases: &[&Finding], classes: &Classes) -> Option<Node> {
    let tree = &classes.tree;
    let calls = cases
        .iter()
        .filter_map(|finding| finding.result.as_ref())
        .filter_map(|result| Some((result.call?, result.is_mixed)));
    let (benign, tumours): (Vec<_>, Vec<_>) = calls.partition(|&(call, _)| tree.is_benign(call));
    let calls = if benign.len() == cases.len() { benign } else { tumours };
    // A call above the label only says less, unless its case showed both subtypes.
    let suits = |node| {
        calls.iter().all(|&(call, is_mixed)| tree.is_within(call, node) || (!is_mixed && tree.is_within(node, call)))
    };
    let candidates = calls.iter().flat_map(|&(call, _)| tree.lineage(call));
    candidates.filter(|&node| suits(node)).max_by_key(|&node| tree.lineage(node).count())
}

fn shown(finding: &Finding, classes: &Classes) -> PatientCase {
    let name = |node| classes.tree.name(node).to_owned();
    let result = finding.result.as_ref();
    PatientCase {
        case: finding.case.clone(),
        status: finding.status,
        call: result.and_then(|result| result.call).map(name),
        prediction: result.map(|result| name(classes.leaves[result.prediction])),
        probabilities: result.map(|result| result.probabilities.clone()).unwrap_or_default(),
    }
}

fn explain(answer: &PatientAnswer, classes: &Classes) -> String {
    let Some(prediction) = &answer.prediction else {
        return format!(
            "None of the {} was answered. This is not a benign result.",
            counted(answer.cases.len(), "case")
        );
    };
    let ids_with = |prediction: Option<&String>| {
        answer.cases.iter().filter(|case| case.prediction.as_ref() == prediction).map(|case| &case.case).collect_vec()
    };
    let unanswered = ids_with(None);
    let mut sentences = Vec::new();
    if answer.cases_agree {
        let which = if unanswered.is_empty() { "case" } else { "case that was answered" };
        sentences.push(format!("Every {which} points to {prediction}."));
    } else {
        let groups =
            answer.classes.iter().map(|class| (class, ids_with(Some(class)))).filter(|(_, ids)| !ids.is_empty());
        let groups = groups.map(|(class, ids)| format!("{class} in {}", some_of(ids))).join("; ");
        sentences.push(format!("The cases disagree: {groups}."));
    }
    if !unanswered.is_empty() {
        sentences.push(format!("There is no answer for {}.", some_of(unanswered)));
    }
    let is_benign = |name: &String| classes.tree.find(name).is_some_and(|node| classes.tree.is_benign(node));
    sentences.extend(match &answer.call {
        None if is_benign(prediction) => Some("A patient is called benign only if every case is.".into()),
        None => Some("Together they are not sure enough for a call.".into()),
        Some(call) if call != prediction => Some(format!("Together they support {call}, and no subtype.")),
        Some(_) if answer.cases.iter().filter_map(|case| case.prediction.as_ref()).any(is_benign) => {
            Some("Benign tissue in one case does not outweigh a tumour in another.".into())
        }
        Some(_) => None,
    });
    sentences.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn case(call: &str, probabilities: [f64; 3]) -> Finding {
        let classes = Classes::of_biopsy();
        let result = CaseCall {
            call: classes.tree.find(call),
            prediction: classes.predict(&probabilities),
            probabilities: probabilities.into(),
            is_mixed: false,
            is_screen_positive: false,
        };
        Finding { status: Some(Status::Confident), result: Some(result), ..Finding::default() }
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
        mixed.result.as_mut().unwrap().is_mixed = true;
        assert_eq!(call(&[&mixed, &adc, &adc]).unwrap(), "NSCLC");
    }

    #[test]
    fn a_patient_is_benign_only_if_every_case_is() {
        let benign = case("benign", [0.99, 0.005, 0.005]);
        let declined = Finding { status: Some(Status::OutOfScope), ..Finding::default() };
        assert_eq!(call(&[&benign, &benign]).unwrap(), "benign");
        for other in [case("", [0.95, 0.03, 0.02]), declined, Finding::default()] {
            assert_eq!(call(&[&benign, &benign, &other]), None);
        }
    }
}
