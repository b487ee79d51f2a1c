//! Trains variants of a model on its own folds, only to show what each of its parts is worth.

use super::fit::AttentionTrainer;
use crate::base::error::Result;
use crate::cohort::split::Fold;
use crate::heads::{Ablation, Trainer, Variant, predict_held_out};

pub(super) fn run(trainer: &AttentionTrainer, folds: &[Fold]) -> Result<Vec<Ablation>> {
    let mut ablations = Vec::new();
    // Without the tree, or without the slides, markers have to join every decision.
    let mut markers_everywhere = trainer.clone();
    markers_everywhere.markers.iter_mut().for_each(|marker| marker.decisions.clear());

    if trainer.examples.iter().any(|example| example.case.markers.iter().any(Option::is_some)) {
        let slides_alone = AttentionTrainer { markers: Vec::new(), ..trainer.clone() };
        let mut markers_alone = AttentionTrainer { hides_features: true, ..markers_everywhere.clone() };
        markers_alone.setup.init_model = None;
        // With the features hidden, the smallest network does as well as any.
        markers_alone.config.discriminant = false;
        markers_alone.config.projection = 0;
        markers_alone.config.attention = 1;
        markers_alone.config.max_tiles = 1;
        markers_alone.config.casewise.case_shift = 0.0;
        let variants = vec![
            variant("Slides alone", &slides_alone, "Training on slides alone", folds)?,
            variant("Markers alone", &markers_alone, "Training on markers alone", folds)?,
        ];
        ablations.push(Ablation { name: "Slides and markers".into(), model_name: "Both".into(), variants });
    }
    if trainer.classes.decisions.len() > 1 {
        let flat = AttentionTrainer { classes: trainer.classes.flattened(), ..markers_everywhere };
        let variants = vec![variant("Flat", &flat, "Training without the tree", folds)?];
        ablations.push(Ablation { name: "Tree and flat".into(), model_name: "Tree".into(), variants });
    }
    Ok(ablations)
}

fn variant(name: &str, trainer: &AttentionTrainer, stage: &str, folds: &[Fold]) -> Result<Variant> {
    let fits = trainer.fit(stage, folds)?.folds;
    let probabilities =
        predict_held_out(folds, &fits, |case| &trainer.examples[case].case.markers)?.into_iter().collect();
    Ok(Variant { name: name.into(), probabilities })
}
