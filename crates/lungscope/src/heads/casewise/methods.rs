//! What the methods section says of every head that learns from each case's label.

use itertools::Itertools;
use lungscope_report::Methods;

use super::CasewiseConfig;
use crate::heads::methods::{DescribedModel, Optimisation, describe_ensemble, listed};
use crate::recipe::MarkerKind;

impl CasewiseConfig {
    /// The start of the paragraph, up to the subject of the sentence in which a head says how it pools.
    pub fn describe_features(&self, model: &DescribedModel) -> String {
        let standardised = if self.standardise { " standardised" } else { "" };
        format!("The encoder was not trained. The{standardised} features of a case’s {}s", model.tile_noun())
    }

    /// All that follows the description of the pooling.
    pub fn describe_training(&self, model: &DescribedModel, patience: usize, methods: &mut Methods) {
        let classes = model.classes;
        if classes.decisions.len() > 1 {
            let decisions = classes.decisions.iter().map(|decision| classes.branch_names(decision).join(" vs "));
            methods.add(format!(
                "A separate model was trained for each decision of the label tree ({}), and a class’s probability was \
                 the product along its path.",
                decisions.format("; ")
            ));
        }
        self.describe_markers(model, methods);
        let optimiser = self.descent.describe_adamw(methods);
        Optimisation { descent: &self.descent, optimiser, example: "case", patience, max_steps: 0 }
            .describe(model.recipe, methods);
        self.describe_shifts(model, methods);
        describe_ensemble(self.ensemble, model, methods);
    }

    /// Names only the markers that the model uses, since the recipe may offer some that the sheet lacks.
    fn describe_markers(&self, model: &DescribedModel, methods: &mut Methods) {
        let markers = model.recipe.markers.iter().enumerate();
        let used = markers.filter(|(index, _)| model.predictor.uses_marker(*index)).map(|(_, marker)| marker);
        let used = used.collect_vec();
        if used.is_empty() {
            return;
        }
        let names = listed(used.iter().map(|marker| &marker.name));
        let which = if model.classes.decisions.len() > 1 { " of at least one decision" } else { "" };
        methods.add(format!("The classifier{which} also took {names}."));
        let codings = [
            (MarkerKind::Serum, "serum markers were log-transformed and standardised"),
            (MarkerKind::Number, "numeric variables were standardised"),
            (MarkerKind::Category, "categories were one-hot encoded"),
        ];
        let codings = codings.into_iter().filter(|(kind, _)| used.iter().any(|marker| marker.kind == *kind));
        let hidden = if self.marker_dropout > 0.0 { " Values were masked at random during training." } else { "" };
        methods.add(format!(
            "Of these inputs, {}; a missing value was replaced by the training mean.{hidden}",
            listed(codings.map(|(_, coding)| coding))
        ));
    }

    fn describe_shifts(&self, model: &DescribedModel, methods: &mut Methods) {
        let mut shifts = Vec::new();
        if self.site_shift > 0.0 && model.may_have_sites {
            shifts.push(format!("between any sites that shared a label (strength {})", self.site_shift));
        }
        if self.case_shift > 0.0 {
            shifts.push(format!("between cases of one label, with added noise (strength {})", self.case_shift));
        }
        if !shifts.is_empty() {
            let shifts = listed(shifts);
            methods.add(format!("Features were augmented by random shifts along the differences {shifts}."));
        }
    }
}
