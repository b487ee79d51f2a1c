//! The report on a cohort: what `train`, `evaluate` and `score` found.

use lungscope_stats::{Agreement, Balance, Comparison, Conformal, Estimate, Quartiles, Reliability, Summary};
use minijinja::context;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};

use crate::{LearningCurve, Page, RenderError, Sites, Status, page};

/// The content of a cohort's report. A part that is empty or `None` is left off the page.
#[derive(Clone, Debug, Default, Serialize)]
pub struct CohortReport {
    /// The page's heading.
    pub title: String,
    /// A line beneath it, such as how the cases were held out.
    pub subtitle: String,
    /// Whether the model was trained on synthetic data; the page then opens with a banner.
    pub synthetic: bool,
    /// Names and values that describe the run: recipe, encoder, split.
    pub facts: Vec<(String, String)>,
    /// Reasons to distrust the metrics, each a sentence or two.
    pub cautions: Vec<String>,
    /// The metrics over all cases.
    pub overall: Summary,
    /// Each class against the rest, for the model, other classifiers and clinical baselines.
    pub one_vs_rest: Vec<crate::OneVsRest>,
    /// The probabilities given to cases whose label the model has no class for.
    pub label_spread: Option<crate::LabelSpread>,
    /// Accuracy among the cases that reach each probability.
    pub by_confidence: Vec<lungscope_stats::SelectiveAccuracy>,
    /// The metrics with each patient counted once.
    pub by_patient: Option<Summary>,
    /// The metrics of a tile model, with each labelled tile counted once.
    pub by_tile: Option<Summary>,
    /// The learning curve of each network.
    pub learning: Vec<LearningCurve>,
    /// The name and metrics of each decision of the label tree.
    pub decisions: Vec<(String, Summary)>,
    /// Where the patients came from.
    pub sites: Option<Sites>,
    /// The same for the ways in which slides were prepared, such as frozen and fixed, if there are several.
    pub preparations: Option<Sites>,
    /// Each other column and property of the files, tested against the label.
    pub confounders: Vec<crate::Confounder>,
    /// Repeated splits, the permutation test and the search over settings.
    pub retraining: crate::Retraining,
    /// The methods paragraph, the flow of cases and the other parts for a paper.
    pub publication: crate::Publication,

    /// How many cases have each status.
    pub statuses: Option<StatusCounts>,
    /// How well the probabilities are calibrated.
    pub reliability: Option<Reliability>,
    /// How often the call included the true class.
    pub coverage: Option<ConformalCoverage>,
    /// The metrics by the values of some columns.
    pub subgroups: Vec<Subgroups>,
    /// Further small tables.
    pub metric_tables: Vec<MetricTable>,
    /// For a named target, whether the images say more than the clinical variables.
    pub added_value: Option<crate::AddedValue>,
    /// For a named target, how many cases were left out because it is blank.
    pub blank_targets: Option<usize>,
    /// For an adapted model: itself, the original and a local-only model on the same cases.
    pub adaptation: Option<Ablation>,
    /// Variants of the model on the same cases.
    pub ablations: Vec<Ablation>,
    /// The size of each class in each split or fold. Rows and columns follow the order of first mention.
    pub splits: Vec<SplitCount>,
    /// Clinical variables in each class and split, in the order of first mention.
    pub clinical: Vec<ClinicalGroup>,
    /// Whether a variable of `clinical`, given by its name there, differs between the splits.
    pub balance: Vec<(String, Balance)>,
    /// Human readers. Each is a point on the ROC plot of every class of `overall` whose name they share.
    pub readers: Option<Agreement>,
    /// The same readers, in the same order, on a decision that is given by its name in `decisions`.
    pub decision_readers: Vec<(String, Agreement)>,
    /// Each case that is not in the metrics, and why.
    pub left_out: Vec<(String, String)>,
    /// The wrong predictions to show, the most confident first.
    pub mistakes: Vec<Mistake>,
}

impl CohortReport {
    /// The report as one self-contained page.
    ///
    /// # Errors
    /// Only if the built-in template is at fault.
    pub fn render(&self) -> Result<Page, RenderError> {
        let curves: Vec<_> =
            self.learning.iter().filter(|curve| !curve.epochs.is_empty()).map(LearningCurve::view).collect();
        let patients_needed = self.coverage.as_ref().map(|coverage| Conformal::patients_needed(coverage.error_rate));
        page::render("cohort.html", context! { curves, patients_needed, ..Serde(self) })
    }
}

/// How many cases have each status, and how accurate the confident ones are.
#[derive(Clone, Debug, Default, Serialize)]
pub struct StatusCounts {
    /// The number of cases with each status.
    pub counts: Vec<(Status, usize)>,
    /// The accuracy among the confident cases.
    pub confident_accuracy: Estimate,
}

/// The coverage that conformal prediction promises, and the coverage observed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConformalCoverage {
    /// The promised chance, at most, of ruling out the true class.
    pub error_rate: f64,
    /// Each class.
    pub classes: Vec<ClassCoverage>,
}

/// The conformal coverage of one class.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClassCoverage {
    /// The class.
    pub name: String,
    /// How many patients it was calibrated on.
    pub patients: usize,
    /// Whether they were enough for the error rate.
    pub guaranteed: bool,
    /// The error rate that they support, which is higher if they were not. Nothing if they support none.
    #[serde(default)]
    pub error_rate: Option<f64>,
    /// The share of its cases whose call was the class or a group that holds it.
    pub covered: Estimate,
}

/// A small table of metrics with its own heading.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MetricTable {
    /// The heading.
    pub title: String,
    /// A sentence beneath it.
    pub note: String,
    /// What each metric of a row is.
    pub columns: Vec<String>,
    /// Each row's name and metrics. One without an interval is shown alone.
    pub rows: Vec<(String, Vec<Estimate>)>,
}

/// The cohort divided by one column.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Subgroups {
    /// The column: "Specimen type".
    pub column: String,
    /// Each of its values, with the metrics of the cases that have it.
    pub values: Vec<(String, Summary)>,
}

/// Variants of a model that answer one question.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ablation {
    /// The question: "Slides and markers".
    pub name: String,
    /// The name of each of [`Comparison::summaries`]. The first is the main model, and the others are tested against it.
    pub variants: Vec<String>,
    /// The variants over all classes, from [`Comparison::against_first`].
    pub overall: Comparison,
    /// The same variants on each named decision.
    pub decisions: Vec<(String, Comparison)>,
}

/// The size of one class in one split or fold.
#[derive(Clone, Debug, Default, Serialize)]
pub struct SplitCount {
    /// The split or fold, as it should be shown: "Fold 1", "Test".
    pub split: String,
    /// The class.
    pub class: String,
    /// How many patients.
    pub patients: usize,
    /// How many cases.
    pub cases: usize,
    /// How many tiles, where that is known.
    pub tiles: Option<usize>,
}

/// One clinical variable in one class and split.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ClinicalGroup {
    /// The variable, with its unit: "CEA (ng/mL)".
    pub variable: String,
    /// The split or fold, as it should be shown.
    pub split: String,
    /// The class.
    pub class: String,
    /// Of a numeric variable; `None` if no case of the group has a value.
    pub quartiles: Option<Quartiles>,
    /// Of a categorical variable: each category and how many have it.
    pub counts: Vec<(String, usize)>,
}

/// A wrong prediction.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Mistake {
    /// The case's id.
    pub case: String,
    /// Its label.
    pub label: String,
    /// What the model said.
    pub prediction: String,
    /// The probability that the model gave to its prediction.
    pub probability: f64,
    /// The case's status, where the table has one.
    pub status: Option<Status>,
}
