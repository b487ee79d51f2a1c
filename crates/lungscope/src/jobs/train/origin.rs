//! The one way in which all of a cohort's features were, or will be, made.

use itertools::Itertools;

use crate::base::context::Context;
use crate::base::error::Result;
use crate::cohort::{Case, checks};
use crate::encoder::EncoderIdentity;
use crate::features::bag::Bag;
use crate::features::foreign::ForeignProvenance;
use crate::features::provenance::FeatureSpec;
use crate::model::Model;
use crate::recipe::Recipe;

/// A case that is a feature file.
type Stored<'a> = (&'a Case, Bag);

pub(super) struct FeatureOrigin {
    /// Nothing for a table, or for stored features that do not say how they were made.
    pub spec: Option<FeatureSpec>,
    /// What other tools' files say.
    pub foreign: ForeignProvenance,
    /// Whether `spec` was read from stored features, and not from the recipe.
    is_from_files: bool,
}

impl FeatureOrigin {
    /// Adds to `problems` each way in which the `stored` features differ from each other, from the slides' or from
    /// those of `init_model`.
    pub fn agree(
        stored: &[Stored],
        has_slides: bool,
        recipe: &Recipe,
        init_model: Option<&Model>,
        context: &Context,
        problems: &mut Vec<String>,
    ) -> Result<Self> {
        let inherits_encoder = recipe.head.capabilities.inherits_encoder;
        let mut is_from_files = false;
        let spec = match init_model.and_then(|model| model.feature_spec.as_ref()) {
            Some(inherited) if inherits_encoder => {
                // An ONNX file has a side of its own.
                let is_file = matches!(inherited.encoder.architecture, lungscope_nn::Architecture::Onnx(_));
                let input = if is_file { inherited.encoder.input } else { recipe.encoder.input };
                let encoder = EncoderIdentity { input, ..inherited.encoder.clone() };
                Some(FeatureSpec::of_all_tiles(&recipe.tiles, encoder))
            }
            _ if has_slides || recipe.encoder.made_stored_features => Some(FeatureSpec::of_recipe(recipe, context)?),
            _ => {
                is_from_files = true;
                stored.iter().find_map(|(_, bag)| stated_spec(bag)).cloned()
            }
        };
        problems.extend(differing_widths(stored));
        if let Some(spec) = &spec {
            problems.extend(differing_origins(stored, spec, recipe));
            if let Some(count) = recipe.tiles.select.filter(|&count| spec.tiles.select != Some(count)) {
                problems.push(format!(
                    "the features were made by {spec}. Embed again with tiles.select={count}, or leave it out"
                ));
            }
            let reads_as_recipe = spec.tiles == recipe.tiles
                && spec.encoder.input == recipe.encoder.input
                && spec.encoder.name == recipe.encoder.name;
            if is_from_files && !reads_as_recipe {
                context
                    .progress
                    .note(&format!("The features were made by {spec}, so the model will read slides that way."));
            }
        }
        let foreign = ForeignProvenance::agreed(stored, spec.as_ref(), problems);
        let origin = Self { spec, foreign, is_from_files };
        if !inherits_encoder && init_model.is_some_and(|model| origin.differs_from(model, stored)) {
            let cause = "its features are not of the kind that the initial model (--init) was trained on";
            problems.push(format!("{cause}. Use that model's encoder"));
        }
        Ok(origin)
    }

    /// The recipe that reads slides as these features were made, so that `diagnose` does too.
    pub fn applied_to(&self, mut recipe: Recipe) -> Recipe {
        if let Some(spec) = &self.spec {
            recipe.tiles = spec.tiles.clone();
            recipe.encoder.input = spec.encoder.input;
            if self.is_from_files {
                recipe.encoder.name = spec.encoder.name.clone();
            }
        }
        recipe
    }

    fn differs_from(&self, model: &Model, stored: &[Stored]) -> bool {
        model.feature_spec.as_ref().map(|spec| &spec.encoder) != self.spec.as_ref().map(|spec| &spec.encoder)
            || stored.iter().any(|(_, bag)| bag.width != model.width())
            || self.foreign.difference_from(&model.foreign).is_some()
    }
}

fn stated_spec(bag: &Bag) -> Option<&FeatureSpec> {
    bag.provenance.as_ref().map(|provenance| &provenance.method)
}

fn differing_widths(stored: &[Stored]) -> Option<String> {
    let by_width = stored.iter().map(|(case, bag)| (bag.width, *case)).into_group_map();
    if by_width.len() < 2 {
        return None;
    }
    let by_width = by_width.into_iter().sorted_by_key(|(width, _)| *width);
    let widths = by_width.map(|(width, cases)| format!("{width} in {}", checks::rows(cases))).join("; ");
    Some(format!("the number of features per tile differs: {widths}. Use one encoder for all"))
}

fn differing_origins(stored: &[Stored], spec: &FeatureSpec, recipe: &Recipe) -> Vec<String> {
    let mut problems = Vec::new();
    let differing = stored.iter().filter_map(|(case, bag)| Some((stated_spec(bag)?.difference_from(spec)?, *case)));
    for (difference, cases) in differing.into_group_map().into_iter().sorted_by_key(|(_, cases)| cases[0].line) {
        problems.push(format!(
            "{}: the file {difference}. Extract all features with the same encoder and settings",
            checks::rows(cases)
        ));
    }
    let unstated = stored.iter().filter(|(_, bag)| bag.provenance.is_none()).map(|(case, _)| *case).collect_vec();
    if !unstated.is_empty() && !recipe.encoder.made_stored_features {
        problems.push(format!(
            "{}: the features do not say how they were made, so they cannot join the other cases. \
             If they come from {spec}, give --set encoder.made_stored_features=true",
            checks::rows(unstated)
        ));
    }
    problems
}
