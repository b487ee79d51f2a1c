//! The results of the `train` that made a model, if they lie beside it.

use std::path::Path;

use lungscope_report::{AucScope, InternalValidation};

use crate::results::folder::{METRICS_FILE, SPLITS_FILE};
use crate::results::metrics::Metrics;
use crate::results::model_card;

/// The metrics beside the `model_file` whose hash is `model_content`, or in a sentence or two why there are none.
pub(crate) fn read(model_file: &Path, model_content: &str) -> Result<Metrics, String> {
    let remedy = "Give the folder that `train` wrote.";
    let folder = model_file.parent().unwrap_or(Path::new(""));
    if !folder.join(METRICS_FILE).exists() && folder.join(model_card::FILE_NAME).exists() {
        return Err("They are in the folder of the model that this one was calibrated from.".into());
    }
    if !folder.join(METRICS_FILE).exists() {
        return Err(format!("Only the model file was given, and it does not describe its patients. {remedy}"));
    }
    let Ok(metrics) = Metrics::read(folder) else {
        return Err(format!("The {METRICS_FILE} beside the model cannot be read. {remedy}"));
    };
    let recorded = &metrics.publication.model_content;
    if recorded.is_empty() && folder.join(SPLITS_FILE).exists() {
        return Err(format!(
            "The {METRICS_FILE} beside the model is from an earlier lungscope, and does not say which model it \
             belongs to. Train the model again."
        ));
    }
    // A model may have been copied into another run's folder, or beside the results of one of its own tests.
    if recorded != model_content || is_of_external_test(&metrics) {
        return Err(format!("The {METRICS_FILE} beside the model is not from that model’s training. {remedy}"));
    }
    Ok(metrics)
}

/// Within sites if the training's headline was, since a pooled curve would then show the site's worth too.
pub(crate) fn internal_validation(metrics: &Metrics) -> InternalValidation {
    let scope = metrics.sites.as_ref().map(|sites| sites.scope).unwrap_or_default();
    let within = match &metrics.sites {
        Some(sites) if scope == AucScope::WithinSite => sites.within.as_ref(),
        _ => None,
    };
    InternalValidation { summary: within.unwrap_or(&metrics.overall).clone(), scope }
}

fn is_of_external_test(metrics: &Metrics) -> bool {
    metrics.publication.internal.is_some() || metrics.publication.development_note.is_some()
}
