//! The methods section. Each sentence states what was done, so it comes from the trained model, the split and the
//! report, and from the recipe only where nothing can override that.

mod design;
mod input;
mod statistics;

pub(crate) use design::{SplitSource, TrainingDesign};
use input::EncoderStart;
use lungscope_report::{CohortReport, LayerTable, Methods};

use crate::base::error::Result;
use crate::base::text::counted;
use crate::heads::methods::{DescribedModel, listed, percent};
use crate::heads::recipes::head_of;
use crate::model::Model;
use crate::results::model_card;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CONFORMAL: &str = "Vovk. Conditional Validity of Inductive Conformal Predictors.";

/// The built-in recipes that keep a paper's settings, with its title.
const PUBLISHED_RECIPES: [(&[&str], &str); 4] = [
    (
        &["biopsy-scratch-cnn", "biopsy-resnet152", "biopsy-vgg19", "biopsy-xception", "biopsy-nasnet-large"],
        "Classification of subtypes including LCNEC in lung cancer biopsy slides using convolutional neural network \
         from scratch.",
    ),
    (
        &["patterns-pretrain", "patterns-inception-v3", "patterns-resnet18"],
        "A novel transfer-learning based physician-level general and subtype classifier for non-small cell lung cancer.",
    ),
    (
        &["rose-hmlcs"],
        "Automatic lung cancer subtyping using rapid on-site evaluation slides and serum biological markers.",
    ),
    (&["ct-vgg16", "ct-radiomics"], "Deep learning classification of lung cancer histology using CT images."),
];

/// For a `report` that is complete but for this.
pub(crate) fn of_training(model: &Model, design: &TrainingDesign, report: &CohortReport) -> Result<Methods> {
    let mut methods = Methods::default();
    let recipe = describe_recipe(model, &mut methods);
    methods.begin_paragraph(format!(
        "The model was developed with lungscope {VERSION}, using {recipe} and the random seed {}.",
        model.recipe.train.seed
    ));
    describe_task(model, &mut methods);
    design::describe_cohort("development cohort", &report.publication, &mut methods);

    let described = DescribedModel {
        validation_share: design.validation_share,
        may_have_sites: report.publication.cohort.sites > 1,
        ..described(model)
    };
    input::describe(model, &described, EncoderStart::of(model, design.init_model), Some(design), &mut methods);
    head_of(&model.recipe)?.describe_methods(&described, &mut methods);
    design::describe_init_model(model, design, &mut methods);
    describe_safeguards(model, &mut methods);
    design::describe_validation(design, report, &mut methods);
    for sentence in report.retraining.sentences() {
        methods.add(sentence);
    }
    statistics::describe(report, design.folds, &mut methods);
    Ok(methods)
}

/// Goes on from the methods of the model's `development`, or without those from what the model file records.
pub(crate) fn of_external_test(model: &Model, development: Option<Methods>, report: &CohortReport) -> Result<Methods> {
    let mut methods = match development {
        Some(methods) => methods,
        None => of_model_file(model)?,
    };
    methods.begin_paragraph(format!("The model was then tested, unchanged, with lungscope {VERSION}."));
    design::describe_cohort("external cohort", &report.publication, &mut methods);
    statistics::describe(report, 0, &mut methods);
    Ok(methods)
}

/// For the `report` of an adaptation that was cross-validated in so many `folds`.
pub(crate) fn of_adaptation(model: &Model, folds: usize, report: &CohortReport) -> Result<Methods> {
    let mut methods = of_model_file(model)?;
    methods.add(format!("The adaptation was validated in {folds} folds by patient, with lungscope {VERSION}."));
    design::describe_cohort("local cohort", &report.publication, &mut methods);
    statistics::describe(report, folds, &mut methods);
    Ok(methods)
}

fn of_model_file(model: &Model) -> Result<Methods> {
    let mut methods = Methods::default();
    let recipe = describe_recipe(model, &mut methods);
    methods.begin_paragraph(format!("The model had been developed with lungscope, using {recipe}."));
    describe_task(model, &mut methods);
    let described = described(model);
    // The file does not say which weights a trained encoder started from, since `--init` may have supplied them.
    let start = if model.predictor.holds_encoder_weights() { EncoderStart::Unknown } else { EncoderStart::Named };
    input::describe(model, &described, start, None, &mut methods);
    head_of(&model.recipe)?.describe_methods(&described, &mut methods);
    describe_safeguards(model, &mut methods);
    for adaptation in &model.adaptations {
        let counts = adaptation.record.class_counts.iter();
        let counts = listed(counts.map(|class| format!("{} with {}", counted(class.patients, "patient"), class.name)));
        methods.begin_paragraph(format!(
            "The model was adapted to another laboratory, using {counts}. For cases most similar to that laboratory’s, \
             its logits were recentred and combined with those of a regularised linear discriminant on the mean \
             features. The out-of-distribution detector, the temperature and the conformal thresholds were fitted \
             again, on cross-validated predictions for those patients."
        ));
    }
    Ok(methods)
}

pub(crate) fn layer_tables(model: &Model) -> Result<Vec<LayerTable>> {
    Ok(head_of(&model.recipe)?.layer_tables(&described(model)))
}

fn described(model: &Model) -> DescribedModel<'_> {
    let spec = if model.predictor.table_columns().is_none() { model.feature_spec.as_ref() } else { None };
    DescribedModel {
        recipe: &model.recipe,
        classes: &model.classes,
        predictor: &*model.predictor,
        encoder: spec.map(|spec| &spec.encoder),
        validation_share: None,
        may_have_sites: true,
    }
}

/// Any key of a recipe may have been changed, so the text claims no more than where its settings started from.
fn describe_recipe(model: &Model, methods: &mut Methods) -> String {
    let name = &model.recipe.name;
    let paper = PUBLISHED_RECIPES.iter().find(|(recipes, _)| recipes.contains(&name.as_str()));
    let source = paper.map(|(_, title)| format!(" (adapted from {})", methods.cite(title))).unwrap_or_default();
    format!("the recipe “{name}”{source} with the settings below")
}

fn describe_task(model: &Model, methods: &mut Methods) {
    methods.add(format!("Its classes were {}.", listed(model.classes.names())));
    if model.recipe.synthetic {
        methods.add("It was trained on synthetic data.");
    }
}

fn describe_safeguards(model: &Model, methods: &mut Methods) {
    let citation = methods.cite(CONFORMAL);
    methods.add(format!(
        "Classes were ruled out by class-conditional conformal prediction {citation} at an error rate of {}; a call \
         was confident if one class remained, with a probability of at least {}.",
        percent(model.recipe.trust.error_rate),
        model.recipe.trust.confidence
    ));
    if (0..model.classes.leaves.len()).any(|class| model.safeguards.conformal().is_relaxed(class)) {
        methods.add(
            "A class with too few calibration patients for that rate was ruled out at the rate 1/(n + 1) if it had \
             n ≥ 4, or together with a group of classes above it; otherwise calls were made among the other classes.",
        );
    }
    if let Some(screen) = &model.safeguards.screen {
        methods.add(format!(
            "The prediction was that of a screening test {}.",
            model_card::describe_screen(screen, &model.classes)
        ));
    }
    methods.add(
        "A case was declined if it had too little data, or was out of distribution by the Mahalanobis distance from \
         the training data.",
    );
    if model.safeguards.detectors.appearance.is_some() {
        methods.add("No call was made on a slide whose colour and texture were outliers among the training slides.");
    }
    let is_table = model.predictor.table_columns().is_some();
    if let Some(rules) = &model.safeguards.tile_rules
        && !is_table
    {
        if rules.guard.is_some() {
            let overruling = if model.recipe.patterns.is_none() { ", and could overrule the prediction" } else { "" };
            methods.add(format!(
                "Tiles that were individually classified as tumour could prevent a benign call{overruling}."
            ));
        }
        let subtypes = (0..model.classes.leaves.len()).filter(|&class| model.classes.is_tumour(class)).count();
        if rules.mixture.is_some() && subtypes > 1 {
            methods.add("Tiles of a second subtype could prevent a confident call.");
        }
    }
}
