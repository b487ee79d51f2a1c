//! A trained model: the ensemble, and all that is needed to apply it as it was trained.

mod file;
pub(crate) mod member;
pub(crate) mod register;
pub(crate) mod scaling;
pub(crate) mod scope;
pub(crate) mod verdict;

use crate::Recipe;
use crate::cohort::Case;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::provenance::Method;
use crate::features::weights;
use crate::recipe::EncoderChoice;
use crate::recipe::tree::Classes;
pub(crate) use file::{FILE_NAME, FORMAT};
use member::Member;
use register::Register;
use scope::Scope;
use verdict::Judge;

pub(crate) struct Model {
    /// With the labels that it was trained with, also where they came from the sheet.
    pub recipe: Recipe,
    /// Whether they did, so that any other label is a class that it lacks and not a mistake.
    pub labels_from_sheet: bool,
    pub classes: Classes,
    /// Nothing if it learnt from stored features that do not say how they were made.
    pub method: Option<Method>,
    pub members: Vec<Member>,
    pub scope: Scope,
    pub register: Register,
    /// What to bear in mind about every result.
    pub cautions: Vec<String>,
}

impl Model {
    pub fn judge(&self) -> Judge<'_> {
        Judge { classes: &self.classes, members: &self.members, scope: &self.scope }
    }

    /// The features of one tile.
    pub fn width(&self) -> usize {
        self.scope.usual.mean().len()
    }

    /// Whether any decision uses the recipe's marker at this place.
    pub fn uses_marker(&self, marker: usize) -> bool {
        let uses = |member: &Member| member.deciders.iter().any(|decider| decider.markers.contains(&marker));
        self.members.iter().any(|member| member.scaling.markers[marker].is_some() && uses(member))
    }

    /// What encodes slides as they were in training, if `cases` has any and the model can read them.
    /// `weights` names a local copy of the encoder's weights.
    pub fn extractor<'a>(
        &self,
        cases: &[Case],
        weights: Option<&str>,
        context: &'a Context,
    ) -> Result<Option<Extractor<'a>>> {
        let Some(method) = self.method.as_ref().filter(|_| !cases.iter().all(Case::is_stored_features)) else {
            return Ok(None);
        };
        if let Some(name) = weights {
            let given =
                weights::identify(&EncoderChoice { name: name.into(), ..self.recipe.encoder.clone() }, context)?;
            if given != method.encoder {
                let (needed, sha256) = (&method.encoder.name, &method.encoder.sha256);
                let cause = format!("is not this model's encoder. Give {needed}, whose SHA-256 is {sha256}");
                return Err(Error::file(name.as_ref(), cause));
            }
        }
        Extractor::new(&self.recipe, method.encoder.clone(), context).map(Some)
    }

    /// A case's features, if they are of the kind that the model learnt from. Progress advances by its weight.
    pub fn bag(&self, case: &Case, extractor: Option<&Extractor>, context: &Context) -> Result<Bag> {
        if !case.is_stored_features() {
            let cause = "cannot be read by this model, which learnt from stored features of an unknown encoder. \
                         Give features made as those were";
            return extractor.ok_or_else(|| Error::file(&case.path, cause))?.bag(case);
        }
        context.progress.advance(case.weight());
        let bag = Bag::open(&case.path)?;
        let difference = match (&bag.origin, &self.method) {
            _ if bag.width != self.width() => Some(format!("has {} features a tile, not {}", bag.width, self.width())),
            (Some(origin), Some(method)) => origin.method.difference_from(method),
            _ => None,
        };
        let remedy = "Give features made as the model's were";
        difference.map_or(Ok(bag), |difference| Err(Error::file(&case.path, format!("{difference}. {remedy}"))))
    }

    /// Names and values that describe the model.
    pub fn facts(&self) -> Vec<(String, String)> {
        let heads: usize = self.members.iter().map(|member| member.deciders[0].weights.len()).sum();
        let features = match &self.method {
            Some(method) => method.to_string(),
            None => format!("stored, {} a tile, from an unknown encoder", self.width()),
        };
        let facts = [
            ("Recipe", self.recipe.name.clone()),
            ("Classes", self.classes.names().join(", ")),
            ("Features", features),
            ("Model", format!("{heads} attention heads a decision, from {} patients", self.register.patients())),
        ];
        facts.map(|(name, value)| (name.into(), value)).into()
    }
}
