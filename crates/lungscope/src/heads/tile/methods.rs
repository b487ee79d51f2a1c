//! The tile head's part of the methods section.

use lungscope_report::Methods;

use super::{OptimiserKind, TileConfig};
use crate::heads::methods::{DescribedModel, listed, percent};

pub(super) fn describe(config: &TileConfig, model: &DescribedModel, methods: &mut Methods) {
    let noun = model.tile_noun();
    let dropout = if config.dropout > 0.0 { format!(" (dropout {})", config.dropout) } else { String::new() };
    let frozen = if config.frozen_share > 0.0 {
        format!("the first {} of the encoder’s layers frozen", percent(config.frozen_share))
    } else {
        "none of the encoder’s convolutions frozen".into()
    };
    methods.begin_paragraph(format!(
        "The encoder and a linear output layer{dropout} were trained to classify single {noun}s, with {frozen}."
    ));
    if config.frozen_batch_norm {
        methods.add("Any batch normalisation layers were frozen.");
    }
    let mut augmentations = Vec::new();
    if config.flips {
        augmentations.push("random flips and right-angle rotations".to_owned());
    }
    if config.stain_jitter > 0.0 {
        augmentations.push(format!("random changes of stain (strength {})", config.stain_jitter));
    }
    if !augmentations.is_empty() {
        methods.add(format!("Training {noun}s were augmented by {}.", listed(augmentations)));
    }
    let descent = &config.tilewise.descent;
    let optimiser = match config.optimiser {
        OptimiserKind::AdamW => descent.describe_adamw(methods),
        OptimiserKind::Nadam => "Nadam".into(),
        OptimiserKind::Sgd => format!("SGD (momentum 0.9, weight decay {})", descent.weight_decay),
        OptimiserKind::RmsProp => "RMSProp (decay 0.9, momentum 0.9, epsilon 1)".into(),
    };
    config.tilewise.describe_training(model, optimiser, methods);
}
