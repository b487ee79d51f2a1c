//! `inspect`: what is in a file. It shows nothing that could identify a patient.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use lungscope_ct::ScanDescription;
use lungscope_report::TrainingRecord;
use lungscope_slide::{MicronsPerPixel, SlideInfo};
use serde::Serialize;

use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::{files, table};
use crate::cohort::{Case, Sheet, checks};
use crate::features::bag::Bag;
use crate::features::provenance::FeatureSpec;
use crate::input::facts::SlideFacts;
use crate::input::feature_file::h5;
use crate::model::training_set::TrainingSet;
use crate::model::{self, Model};
use crate::recipe::Recipe;
use crate::results::model_card;

/// The caution that goes with every answer of a model such as the demo's.
pub const SYNTHETIC_MODEL: &str =
    "The model was trained on synthetic data. Its answers say nothing about real patients.";

/// What is in a file. It is serialised as an object whose `kind` says which kind of file that is.
#[derive(Debug, Serialize)]
pub struct Inspection(Contents);

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Contents {
    Slide(SlideContents),
    Image(SlideContents),
    Scan(ScanContents),
    Sheet(SheetContents),
    Coordinates { tiles: u64 },
    Features(Box<FeatureContents>),
    Model(Box<ModelContents>),
}

#[derive(Debug, Serialize)]
struct SlideContents {
    #[serde(flatten)]
    info: SlideInfo,
    /// The scale at which it would be read, unless that is only assumed.
    mpp: Option<MicronsPerPixel>,
    problems: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum ScanContents {
    Opened(ScanDescription),
    /// The problem lists the series to choose from.
    SeveralSeries {
        problems: Vec<String>,
    },
}

#[derive(Debug, Serialize)]
struct SheetContents {
    cases: usize,
    patients: Option<usize>,
    /// For a table of features, how many it has.
    features: Option<usize>,
    /// How many cases have each label.
    labels: BTreeMap<String, usize>,
    sites: usize,
    /// How many cases have a value for each marker.
    markers: BTreeMap<String, usize>,
    problems: Vec<String>,
}

#[derive(Debug, Serialize)]
struct FeatureContents {
    tiles: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    selected_tiles: Option<usize>,
    features: usize,
    has_positions: bool,
    method: Option<FeatureSpec>,
    precision: Option<String>,
    slide: Option<SlideFacts>,
}

#[derive(Debug, Serialize)]
struct ModelContents {
    format: u64,
    recipe: String,
    description: String,
    target: String,
    classes: Vec<String>,
    decisions: Vec<String>,
    markers: Vec<String>,
    features: usize,
    method: Option<FeatureSpec>,
    head: String,
    encoder: Option<String>,
    scale: Option<String>,
    training_patients: usize,
    /// Its date, software, class counts and validation.
    #[serde(flatten)]
    record: Option<TrainingRecord>,
    adaptations: Vec<TrainingRecord>,
    error_rate: f64,
    confidence: f64,
    screens: Vec<String>,
    synthetic_model: bool,
    cautions: Vec<String>,
}

/// Describes a slide, an image, a scan, a sheet, a feature file or a model. `slide_mpp` replaces the scale that a
/// slide states. Fails if the file is none of those.
pub fn inspect(path: &Path, slide_mpp: Option<f64>, context: &Context) -> Result<Inspection> {
    let case = Case { mpp: slide_mpp, ..Case::at(path, false) };
    let contents = if path.join(model::FILE_NAME).exists() || files::extension(path) == "safetensors" {
        of_model(&Model::open(path, context.device)?)
    } else if table::is_table(path) {
        of_sheet(path)?
    } else if !case.has_pixels() {
        of_features(path)?
    } else {
        match of_slide(&case) {
            Err(_) if path.is_dir() || lungscope_ct::is_scan_file(path) => of_scan(&case)?,
            slide => slide?,
        }
    };
    Ok(Inspection(contents))
}

fn of_scan(case: &Case) -> Result<Contents> {
    Ok(Contents::Scan(match case.open_scan() {
        Err(error) if error.needs_choice() => ScanContents::SeveralSeries { problems: vec![error.to_string()] },
        scan => ScanContents::Opened(scan?.description()),
    }))
}

fn of_slide(case: &Case) -> Result<Contents> {
    let slide = case.open_slide()?;
    let info = slide.info();
    let is_assumed = info.plain_image && info.stated_mpp.is_none() && case.mpp.is_none();
    let mut contents = SlideContents { info: info.clone(), mpp: None, problems: Vec::new() };
    match slide.scale_for(&Recipe::default().tiling()) {
        Ok(_) if is_assumed => {}
        Ok(scale) => contents.mpp = Some(scale),
        Err(error) => contents.problems.push(error.to_string()),
    }
    Ok(if info.plain_image { Contents::Image(contents) } else { Contents::Slide(contents) })
}

fn of_sheet(path: &Path) -> Result<Contents> {
    // No recipe is given, so the sheet is read with one that knows both serum markers and seed points. Failing that,
    // it may be a table of features.
    let recipe = Recipe { tiles: Recipe::load("ct", &[])?.tiles, ..Recipe::load("rose", &[])? };
    let sheet = match Sheet::read(path, &recipe, &[]) {
        Ok(sheet) => sheet,
        Err(error) => Sheet::read(path, &Recipe::load("ct-radiomics", &[])?, &[]).or(Err(error))?,
    };
    let cases = &sheet.cases;
    let features = cases.first().and_then(Case::row).map(|row| row.columns.len());
    let mut markers = BTreeMap::new();
    if features.is_none() {
        for (index, marker) in recipe.markers.iter().enumerate() {
            let measured = cases.iter().filter(|case| case.markers[index].is_some()).count();
            if measured > 0 {
                markers.insert(marker.name.clone(), measured);
            }
        }
    }
    let labels = cases.iter().map(|case| case.label.clone()).filter(|label| !label.is_empty());
    Ok(Contents::Sheet(SheetContents {
        cases: cases.len(),
        patients: sheet.has_patients.then(|| cases.iter().map(Case::patient_key).unique().count()),
        features,
        labels: labels.counts().into_iter().collect(),
        sites: cases.iter().map(|case| &case.site).filter(|site| !site.is_empty()).unique().count(),
        markers,
        problems: checks::of_labelled(&sheet, None),
    }))
}

fn of_features(path: &Path) -> Result<Contents> {
    if let Some(tiles) = h5::coordinates_only(path) {
        return Ok(Contents::Coordinates { tiles });
    }
    let bag = Bag::open(path)?;
    let provenance = bag.provenance.as_ref();
    Ok(Contents::Features(Box::new(FeatureContents {
        tiles: bag.tiles,
        selected_tiles: bag.selection.as_ref().map(|_| bag.stored_rows()),
        features: bag.width,
        has_positions: bag.positions()?.is_some(),
        method: provenance.map(|provenance| provenance.method.clone()),
        precision: provenance.map(|provenance| provenance.precision.clone()),
        slide: provenance.map(|provenance| provenance.slide.clone()),
    })))
}

impl Inspection {
    pub(super) fn of_model(model: &Model) -> Self {
        Self(of_model(model))
    }
}

fn of_model(model: &Model) -> Contents {
    let Model { recipe, classes, .. } = model;
    let markers = recipe.markers.iter().enumerate().filter(|(index, _)| model.predictor.uses_marker(*index));
    let card = model_card::of(model);
    let mut cautions = Vec::new();
    if recipe.synthetic {
        cautions.push(SYNTHETIC_MODEL.into());
    }
    cautions.extend(card.cautions);
    Contents::Model(Box::new(ModelContents {
        format: model.format,
        recipe: recipe.name.clone(),
        classes: model.class_names(),
        decisions: classes
            .decisions
            .iter()
            .filter(|_| model.predicts_classes())
            .map(|decision| classes.decision_name(decision))
            .collect(),
        markers: markers.map(|(_, marker)| marker.name.clone()).collect(),
        features: model.width(),
        method: model.feature_spec.clone(),
        head: recipe.head.kind.clone(),
        description: card.description,
        target: model_card::target(model),
        encoder: model.feature_spec.as_ref().map(|spec| spec.encoder.name.clone()),
        scale: model_card::scale(model),
        training_patients: model
            .training_set
            .lineage()
            .take(1 + model.adaptations.len())
            .map(TrainingSet::patients)
            .sum(),
        record: card.training,
        adaptations: card.adaptations,
        error_rate: recipe.trust.error_rate,
        confidence: recipe.trust.confidence,
        screens: model_card::screens(model),
        synthetic_model: recipe.synthetic,
        cautions,
    }))
}
