//! A cohort's metrics, as `metrics.json` holds them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use lungscope_report::{
    Ablation, AddedValue, CohortReport, ConformalCoverage, Confounder, LabelSpread, LearningCurve, LeftOut,
    MetricTable, OneVsRest, Publication, Retraining, Sites, Status, Subgroups,
};
use lungscope_stats::{Balance, Estimate, Kappa, ReaderScore, Reliability, SelectiveAccuracy, Summary};
use serde::{Deserialize, Serialize};

use super::by_name::ByName;
use super::folder::METRICS_FILE;
use crate::base::error::{FileContext, Result};
use crate::base::files;

/// For each label that the model has no class for, how many of its cases got each prediction.
pub(super) type ClassesLacking = BTreeMap<String, BTreeMap<String, usize>>;

/// What `train`, `evaluate` or `score` measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Metrics {
    /// Over all cases that have a class and a prediction, whatever their status.
    #[serde(flatten)]
    pub overall: Summary,
    /// For each decision of the label tree.
    pub decisions: ByName<Summary>,
    /// For a tile model, with each labelled tile counted once.
    pub by_tile: Option<Summary>,
    /// The learning curve of each network.
    pub learning: Vec<LearningCurve>,
    /// With each patient counted once, if some patient has several cases.
    pub by_patient: Option<Summary>,
    /// The report's tables on growth patterns, annotators and ensemble members.
    #[serde(rename = "figures")]
    pub tables: Vec<MetricTable>,
    /// Each class against the rest, for the model, other classifiers and clinical baselines.
    #[serde(rename = "contests")]
    pub one_vs_rest: Vec<OneVsRest>,
    /// The probabilities given to cases whose label the model has no class for.
    pub label_spread: Option<LabelSpread>,
    /// Accuracy among the cases that reach each probability.
    pub by_confidence: Vec<SelectiveAccuracy>,
    /// By the values of some columns.
    pub subgroups: Vec<Subgroups>,
    /// Variants of the model on the same cases.
    pub ablations: Vec<Ablation>,
    /// After `adapt`: the adapted model, the original and a local-only model on the same cases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adaptation: Option<Ablation>,
    /// How well the probabilities are calibrated.
    pub reliability: Option<Reliability>,
    /// How often the call included the true class.
    pub coverage: Option<ConformalCoverage>,
    /// For each clinical variable, whether it differs between the splits.
    pub balance: ByName<Balance>,
    /// Patients by site, whether the site predicts the label, and the metrics on unseen sites.
    pub sites: Option<Sites>,
    /// The same table and test for the ways in which slides were prepared.
    pub preparations: Option<Sites>,
    /// Each other column and property of the files, tested against the label.
    #[serde(default)]
    pub confounders: Vec<Confounder>,
    /// Repeated splits, the permutation test and the search over settings.
    #[serde(default)]
    pub retraining: Retraining,
    /// For a named target, whether the images say more than the clinical variables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added_value: Option<AddedValue>,
    /// For a named target, how many cases were left out because it is blank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blank_targets: Option<usize>,
    /// The methods paragraph, the flow of cases and the other parts for a paper.
    #[serde(default)]
    pub publication: Publication,

    /// How many cases have each status, if they have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statuses: Option<BTreeMap<Status, usize>>,
    /// The accuracy among the confident cases, if cases have a status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confident_accuracy: Option<Estimate>,
    /// The agreement among human readers, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleiss_kappa: Option<Kappa>,
    /// Each of those readers against the label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readers: Option<Vec<ReaderScore>>,
    /// For each label that the model has no class for, how many of its cases got each prediction.
    pub classes_lacking: ClassesLacking,
    /// The cases that are in no metric.
    pub left_out: Vec<LeftOut>,
    /// Whether the model was trained on synthetic data.
    pub synthetic_model: bool,
    /// Reasons to distrust the metrics.
    pub cautions: Vec<String>,
}

impl Metrics {
    /// Reads the `metrics.json` of a results folder.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(METRICS_FILE);
        serde_json::from_reader(BufReader::new(File::open(&path).reading(&path)?)).reading(&path)
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(METRICS_FILE);
        files::write(&path, serde_json::to_vec_pretty(self).writing(&path)?)
    }

    /// The numbers that `report` shows, so that the page and the file cannot disagree.
    pub(super) fn of(report: &CohortReport, classes_lacking: ClassesLacking) -> Self {
        let report = report.clone();
        Self {
            overall: report.overall,
            decisions: report.decisions.into_iter().collect(),
            by_tile: report.by_tile,
            learning: report.learning,
            by_patient: report.by_patient,
            tables: report.metric_tables,
            one_vs_rest: report.one_vs_rest,
            label_spread: report.label_spread,
            by_confidence: report.by_confidence,
            subgroups: report.subgroups,
            ablations: report.ablations,
            adaptation: report.adaptation,
            reliability: report.reliability,
            coverage: report.coverage,
            balance: report.balance.into_iter().collect(),
            sites: report.sites,
            preparations: report.preparations,
            confounders: report.confounders,
            retraining: report.retraining,
            added_value: report.added_value,
            blank_targets: report.blank_targets,
            publication: report.publication,
            statuses: report.statuses.as_ref().map(|statuses| statuses.counts.iter().copied().collect()),
            confident_accuracy: report.statuses.map(|statuses| statuses.confident_accuracy),
            fleiss_kappa: report.readers.as_ref().map(|agreement| agreement.fleiss_kappa),
            readers: report.readers.map(|agreement| agreement.readers),
            classes_lacking,
            left_out: report.left_out.into_iter().map(|(case, reason)| LeftOut { case, reason }).collect(),
            synthetic_model: report.synthetic,
            cautions: report.cautions,
        }
    }
}
