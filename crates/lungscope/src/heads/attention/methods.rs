//! The attention head in a paper: its part of the methods section, and its layers.

use lungscope_report::{LayerTable, Methods};

use super::AttentionConfig;
use super::predict::AttentionPredictor;
use crate::heads::methods::{DescribedModel, layer_table, percent};

const GATED_ATTENTION: &str = "Ilse et al. Attention-based Deep Multiple Instance Learning.";

pub(super) fn describe(config: &AttentionConfig, model: &DescribedModel, methods: &mut Methods) {
    let features = config.casewise.describe_features(model);
    let projected = match config.projection {
        0 => String::new(),
        width => format!("projected to {width} dimensions (ReLU, dropout {}), ", config.dropout),
    };
    let citation = methods.cite(GATED_ATTENTION);
    methods.begin_paragraph(format!(
        "{features} were {projected}pooled by gated attention {citation} of width {} and classified by a linear layer.",
        config.attention
    ));
    methods.add(format!(
        "Each training step drew {} of a case’s {}s at random (at least {} where it had as many, and at most {}).",
        percent(config.tile_share),
        model.tile_noun(),
        crate::heads::casewise::FEWEST_TILES.min(config.max_tiles),
        config.max_tiles
    ));
    if config.dilutes(model.recipe, model.classes) {
        methods.add(format!(
            "To detect small tumours, {} of the training bags were diluted with tiles of benign cases; any decision \
             between subtypes pooled only the tiles classified as tumour.",
            percent(config.dilution)
        ));
    }
    if model.predictor_as::<AttentionPredictor>().is_some_and(AttentionPredictor::has_discriminants) {
        let which = if config.dilutes(model.recipe, model.classes) {
            "each decision between subtypes"
        } else {
            "each decision"
        };
        methods.add(format!(
            "In {which}, the logits of a regularised linear discriminant on the mean features were added, with a \
             weight chosen on the validation patients; its covariance included that within cases."
        ));
    }
    config.casewise.describe_training(model, config.patience, methods);
}

/// The encoder, and then the first fold's network for each decision. Other folds can differ in their markers.
pub(super) fn layer_tables(model: &DescribedModel) -> Vec<LayerTable> {
    let mut tables = Vec::from_iter(model.encoder_table(None));
    let networks = model.predictor_as::<AttentionPredictor>().into_iter().flat_map(|head| &head.folds[0].decisions);
    for (network, decision) in networks.zip(&model.classes.decisions) {
        let name = format!("Attention head: {}", model.classes.decision_name(decision));
        tables.push(layer_table(name, network.spec.summary()));
    }
    tables
}
