//! What the methods section says of every head that learns from labelled tiles.

use lungscope_report::Methods;

use super::TilewiseConfig;
use crate::base::text::counted;
use crate::heads::methods::{DescribedModel, Optimisation, describe_ensemble};
use crate::recipe::Count;

impl TilewiseConfig {
    /// All that follows the description of the network. `optimiser` is as it is named in a sentence.
    pub fn describe_training(&self, model: &DescribedModel, optimiser: String, methods: &mut Methods) {
        let example = model.tile_noun();
        let Self { descent, patience, max_steps, .. } = self;
        Optimisation { descent, optimiser, example, patience: *patience, max_steps: *max_steps }
            .describe(model.recipe, methods);
        methods.add(format!(
            "Each patient contributed at most {} of each class to training.",
            counted(self.max_tiles, example)
        ));
        describe_ensemble(self.ensemble, model, methods);
        methods.add(describe_aggregation(model));
        if let Some(patterns) = &model.recipe.patterns {
            let amount = match patterns.count {
                Count::Tiles => "the number of tiles assigned to it",
                Count::Probabilities => "its probability summed over the tiles",
            };
            methods.add(format!(
                "A growth pattern’s share of the tumour was measured by {amount}, and the pattern with the largest \
                 share was predominant."
            ));
        }
    }
}

fn describe_aggregation(model: &DescribedModel) -> &'static str {
    if model.recipe.is_for_ct() {
        "A lesion’s probabilities were the mean over its views."
    } else if !model.classes.has_benign_and_tumour() {
        "A case’s probabilities were derived from those of all its tiles."
    } else {
        "For a case of several tiles, the probability of tumour was derived from the share of tiles classified as \
         tumour, against a threshold set on the training and validation cases, and any subtype from the tumour tiles."
    }
}
