//! `inspect`: what is in a file. It shows nothing that could identify a patient.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::{files, table};
use crate::cohort::{Case, Sheet, checks};
use crate::features::bag::Bag;
use crate::input::feature_file::h5;
use crate::model::{
    Model, {self},
};
use crate::recipe::Recipe;

/// The caution that goes with every answer of a model such as the demo's.
pub const SYNTHETIC_MODEL: &str =
    "The model was trained on synthetic data. Its answers say nothing about real patients.";

const LISTS_PATIENTS: &str =
    "Its training patients' ids can be recovered from this file by guessing. Train it again before you share it.";

/// Describes a slide, an image, a scan, a sheet, a feature file or a model, as a JSON object whose `kind` says which.
/// `slide_mpp` replaces a slide's own scale. Fails if the file is none of those.
pub fn inspect(path: &Path, slide_mpp: Option<f64>, context: &Context) -> Result<Value> {
    let case = Case { mpp: slide_mpp, ..Case::at(path, false) };
    if path.join(model::FILE_NAME).exists() || files::extension(path) == "safetensors" {
        Model::open(path, context.device).map(|model| of_model(&model))
    } else if table::is_table(path) {
        of_sheet(path)
    } else if !case.has_pixels() {
        of_features(path)
    } else {
        of_slide(&case).or_else(|not_a_slide| {
            if path.is_dir() || lungscope_ct::is_scan_file(path) { of_scan(&case) } else { Err(not_a_slide) }
        })
    }
}

fn of_scan(case: &Case) -> Result<Value> {
    let description = match case.open_scan() {
        // It lists the series.
        Err(error) if error.needs_choice() => json!({"problems": [error.to_string()]}),
        scan => json!(scan?.description()),
    };
    Ok([("kind".to_owned(), json!("scan"))]
        .into_iter()
        .chain(description.as_object().cloned().into_iter().flatten())
        .collect())
}

fn of_slide(case: &Case) -> Result<Value> {
    let slide = case.open_slide()?;
    let mut description = json!({"kind": if slide.info().plain_image { "image" } else { "slide" }});
    if let (Value::Object(description), Value::Object(info)) = (&mut description, json!(slide.info())) {
        description.extend(info);
    }
    let is_assumed = slide.info().plain_image && slide.info().stated_mpp.is_none() && case.mpp.is_none();
    let scale = slide.scale_for(&Recipe::default().tiling());
    description["mpp"] = json!(scale.as_ref().ok().filter(|_| !is_assumed));
    description["problems"] = scale.err().iter().map(ToString::to_string).collect();
    Ok(description)
}

fn of_sheet(path: &Path) -> Result<Value> {
    let recipe = Recipe::load("rose", &[])?;
    let recipe = Recipe { tiles: Recipe::load("ct", &[])?.tiles, ..recipe };
    let sheet = Sheet::read(path, &recipe, &[])
        .or_else(|error| Sheet::read(path, &Recipe::load("ct-radiomics", &[])?, &[]).or(Err(error)))?;
    let features = sheet.cases.first().and_then(|case| case.row()).map(|row| row.columns.len());
    let markers = if features.is_some() { Vec::new() } else { recipe.markers };
    let count = |of: fn(&Case) -> &String| -> BTreeMap<_, _> {
        sheet.cases.iter().map(of).filter(|name| !name.is_empty()).counts().into_iter().collect()
    };
    let measured = markers
        .iter()
        .enumerate()
        .map(|(at, marker)| (&marker.name, sheet.cases.iter().filter(|case| case.markers[at].is_some()).count()));
    Ok(json!({
        "kind": "sheet",
        "cases": sheet.cases.len(),
        "patients": sheet.has_patients.then(|| sheet.cases.iter().map(Case::patient_key).unique().count()),
        "features": features,
        "labels": count(|case| &case.label),
        "sites": count(|case| &case.site).len(),
        "markers": measured.filter(|(_, cases)| *cases > 0).collect::<BTreeMap<_, _>>(),
        "problems": checks::of_labelled(&sheet, None),
    }))
}

fn of_features(path: &Path) -> Result<Value> {
    if let Some(tiles) = h5::coordinates_only(path) {
        return Ok(json!({"kind": "coordinates", "tiles": tiles}));
    }
    let bag = Bag::open(path)?;
    Ok(json!({
        "kind": "features",
        "tiles": bag.tiles,
        "features": bag.width,
        "has_positions": bag.positions()?.is_some(),
        "method": bag.provenance.as_ref().map(|origin| &origin.method),
        "precision": bag.provenance.as_ref().map(|origin| &origin.precision),
        "slide": bag.provenance.as_ref().map(|origin| &origin.slide),
    }))
}

fn of_model(model: &Model) -> Value {
    let Model { recipe, classes, .. } = model;
    let markers = recipe.markers.iter().enumerate().filter(|(marker, _)| model.uses_marker(*marker));
    let synthetic = recipe.synthetic.then_some(SYNTHETIC_MODEL);
    let lists_patients = (model.format < model::FIRST_ANONYMOUS_FORMAT).then_some(LISTS_PATIENTS);
    json!({
        "kind": "model",
        "format": model.format,
        "recipe": recipe.name,
        "classes": classes.names(),
        "decisions": classes.decisions.iter().map(|decision| classes.decision_name(decision)).collect_vec(),
        "markers": markers.map(|(_, marker)| &marker.name).collect_vec(),
        "features": model.width(),
        "method": model.method,
        "head": recipe.head.kind,
        "training_patients": model.training_set.patients(),
        "synthetic_model": recipe.synthetic,
        "cautions": synthetic.into_iter().chain(lists_patients).chain(model.cautions.iter().map(String::as_str)).collect_vec(),
    })
}
