//! The model card, and the record of a training that a model keeps for it.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use lungscope_report::{AucScope, ClassCount, CohortReport, ModelCard, NamedMetric, TrainingRecord};
use lungscope_stats::Estimate;

use super::assessment::{INTERVAL_SEED, patient_numbers};
use super::cautions::with_interval;
use super::coverage;
use super::predictions::{Prediction, folds_of};
use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::cohort::Case;
use crate::heads::methods::{listed, percent};
use crate::model::{self, Model};
use crate::recipe::Recipe;
use crate::recipe::tree::{Classes, Node};
use crate::validate::screen::{Screen, ScreenGoal};

pub(crate) const FILE_NAME: &str = "model-card.html";
const LISTS_PATIENTS: &str =
    "Its training patients' ids can be recovered from this file by guessing. Train it again before you share it.";

/// Of a training on these labelled `cases`, whose held-out `rows` gave the `report`. `split` says how they were held out.
pub(crate) fn record<'a>(
    cases: impl Iterator<Item = (&'a Case, Node)>,
    (rows, report): (&[Prediction], &CohortReport),
    split: &str,
    classes: &Classes,
    recipe: &Recipe,
) -> TrainingRecord {
    let by_label = cases.map(|(case, label)| (label, case.patient_key())).into_group_map().into_iter().sorted();
    let count = |(label, patients): (Node, Vec<String>)| ClassCount {
        name: classes.tree.name(label).into(),
        patients: patients.iter().unique().count(),
        cases: patients.len(),
    };
    let validated_by = format!("Held-out cases ({split}), at {}", operating_point(recipe));
    dated_record(by_label.map(count).collect(), validated_by, main_metrics(rows, report))
}

/// The record of a training that ended just now. Undefined `metrics` are left out.
pub(crate) fn dated_record(
    class_counts: Vec<ClassCount>,
    validated_by: String,
    metrics: Vec<(String, Estimate)>,
) -> TrainingRecord {
    let rounded = |value: Option<f64>| value.map(|value| (1000.0 * value).round() / 1000.0);
    let measured = metrics.into_iter().filter(|(_, estimate)| estimate.value.is_some());
    let named = measured.map(|(name, Estimate { value, low, high })| NamedMetric {
        name,
        estimate: Estimate { value: rounded(value), low: rounded(low), high: rounded(high) },
    });
    let software = format!("lungscope {}", env!("CARGO_PKG_VERSION"));
    TrainingRecord { date: today(), software, class_counts, validated_by, validation: named.collect() }
}

/// `SOURCE_DATE_EPOCH` replaces the clock, so that a model can be reproduced to the byte on another day.
fn today() -> String {
    let given = std::env::var("SOURCE_DATE_EPOCH").ok().and_then(|seconds| seconds.parse::<u32>().ok());
    let time = given.map_or_else(SystemTime::now, |seconds| UNIX_EPOCH + Duration::from_secs(seconds.into()));
    format!("{:.10}", humantime::format_rfc3339(time).to_string())
}

fn main_metrics(rows: &[Prediction], report: &CohortReport) -> Vec<(String, Estimate)> {
    let scope = |scope| match scope {
        AucScope::AllCases => "",
        AucScope::WithinSite => " within a site",
        AucScope::PooledOverSites => ", pooled over sites",
    };
    let pooled = if report.auc_scope() == AucScope::AllCases { "" } else { scope(AucScope::PooledOverSites) };
    let mut metrics = vec![(format!("AUC{}", scope(report.auc_scope())), report.headline_auc())];
    if let Some(sites) = &report.sites
        && let Some(unseen) = &sites.unseen
    {
        metrics.push((format!("Unseen sites' AUC{}", scope(sites.unseen_scope)), unseen.macro_auc));
    }
    let share = |is_counted: fn(&Prediction) -> bool| {
        let cases = rows.iter().map(is_counted).zip(patient_numbers(rows.iter().map(|row| &row.case)));
        Estimate::proportion_over_folds(cases, folds_of(rows), INTERVAL_SEED)
    };
    metrics.extend([
        (format!("Accuracy{pooled}"), report.overall.accuracy),
        (format!("Balanced accuracy{pooled}"), report.overall.balanced_accuracy),
        ("Share declined".into(), share(|row| row.decision.is_declined())),
        ("Share confident".into(), share(|row| row.decision.status == lungscope_report::Status::Confident)),
    ]);
    metrics.extend(report.statuses.as_ref().map(|found| ("Accuracy when confident".into(), found.confident_accuracy)));
    metrics
}

pub(crate) fn write(folder: &Path, model: &Model) -> Result<()> {
    let path = folder.join(FILE_NAME);
    files::write(&path, of(model).render().writing(&path)?.html)
}

pub(crate) fn of(model: &Model) -> ModelCard {
    let recipe = &model.recipe;
    let mut properties = vec![("Target".to_owned(), target(model))];
    properties.extend(model.facts());
    properties.extend(scale(model).map(|scale| ("Scale".into(), scale)));
    if model.predicts_classes() {
        properties.push(("Calls".into(), format!("made at {}", operating_point(recipe))));
    }
    properties.extend(screens(model).into_iter().map(|screen| ("Screen".into(), screen)));
    ModelCard {
        title: format!("A {} model", recipe.name),
        description: recipe.description.clone(),
        synthetic: recipe.synthetic,
        properties,
        cautions: cautions(model),
        training: model.record.clone(),
        adaptations: model.adaptations.iter().map(|adaptation| adaptation.record.clone()).collect(),
    }
}

pub(crate) fn target(model: &Model) -> String {
    let classes = listed(model.classes.names());
    if let Some(target) = &model.recipe.target {
        if model.predicts_classes() { format!("{}, among {classes}", target.name()) } else { target.name() }
    } else if model.recipe.patterns.is_some() {
        format!("the shares of {classes} in a slide")
    } else {
        format!("each case's label, among {classes}")
    }
}

/// Nothing if the model did not read pixels, or does not know how they were read.
pub(crate) fn scale(model: &Model) -> Option<String> {
    let tiles = &model.feature_spec.as_ref().filter(|_| model.predictor.table_columns().is_none())?.tiles;
    Some(match &tiles.ct {
        Some(ct) => format!("{} mm/px, in crops of {} px", ct.spacing, tiles.size),
        None => format!("{} µm/px, in tiles of {} px", tiles.mpp, tiles.size),
    })
}

fn operating_point(recipe: &Recipe) -> String {
    format!("an error rate of {} and a confidence of {}", percent(recipe.trust.error_rate), recipe.trust.confidence)
}

/// The screen of each lab, with what it reached.
pub(crate) fn screens(model: &Model) -> Vec<String> {
    let describe = |adaptation| {
        let screen = model.safeguards_of(adaptation).screen.as_ref()?;
        let reached = |estimate| with_interval(estimate).unwrap_or_else(|| "unknown".into());
        Some(format!(
            "{}{}: sensitivity {} and specificity {} on the calibration patients",
            lab_prefix(adaptation),
            describe_screen(screen, &model.classes),
            reached(screen.sensitivity),
            reached(screen.specificity)
        ))
    };
    labs(model).filter_map(describe).collect()
}

pub(crate) fn describe_screen(screen: &Screen, classes: &Classes) -> String {
    let goal = match screen.goal {
        ScreenGoal::Sensitivity(share) => format!("sensitivity of {}", percent(share)),
        ScreenGoal::Specificity(share) => format!("specificity of {}", percent(share)),
    };
    format!(
        "for {}, positive from a probability of {:.3}, set for a {goal}",
        classes.names()[screen.positive],
        screen.threshold
    )
}

fn cautions(model: &Model) -> Vec<String> {
    let mut cautions = Vec::new();
    if model.format < model::FIRST_ANONYMOUS_FORMAT {
        cautions.push(LISTS_PATIENTS.into());
    }
    cautions.extend(model.cautions.iter().cloned());
    for adaptation in labs(model).filter(|_| model.predicts_classes()) {
        let of_lab = coverage::cautions(&model.classes, model.safeguards_of(adaptation).conformal());
        cautions.extend(of_lab.into_iter().map(|caution| format!("{}{caution}", lab_prefix(adaptation))));
    }
    cautions
}

/// The model's own lab, and then each adaptation.
fn labs(model: &Model) -> impl Iterator<Item = Option<usize>> {
    std::iter::once(None).chain((0..model.adaptations.len()).map(Some))
}

fn lab_prefix(adaptation: Option<usize>) -> String {
    adaptation.map(|index| format!("Adaptation {}: ", index + 1)).unwrap_or_default()
}
