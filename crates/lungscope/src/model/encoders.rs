//! The encoders that a model reads pixels with.

use itertools::Itertools;

use super::Model;
use super::adaptation::ScoredCase;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::encoder;
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::provenance::FeatureSpec;
use crate::heads::Scores;

use crate::heads::shared::ood_encoder;

/// One value for each encoder of a model, such as its extractor, or a case's bag of its features.
pub(super) struct PerEncoder<T> {
    /// For the out-of-distribution detector, unless that reads the same features as the head.
    pub ood: Option<T>,
    /// In the order in which the head numbers its encoders. Never empty.
    pub head: Vec<T>,
}

impl<T> PerEncoder<T> {
    /// The one that serves both the head and the detector.
    pub fn shared(value: T) -> Self {
        Self { ood: None, head: vec![value] }
    }

    pub fn for_ood(&self) -> &T {
        self.ood.as_ref().unwrap_or(&self.head[0])
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.ood.iter().chain(&self.head)
    }

    pub fn as_ref(&self) -> PerEncoder<&T> {
        PerEncoder { ood: self.ood.as_ref(), head: self.head.iter().collect() }
    }

    pub fn try_map<U>(self, change: impl Fn(T) -> Result<U>) -> Result<PerEncoder<U>> {
        Ok(PerEncoder {
            ood: self.ood.map(&change).transpose()?,
            head: self.head.into_iter().map(change).try_collect()?,
        })
    }
}

impl PerEncoder<Bag> {
    pub fn scored<'a>(&'a self, scores: &'a Scores) -> ScoredCase<'a> {
        ScoredCase { scores, head_bag: &self.head[0], ood_bag: self.for_ood() }
    }
}

impl Model {
    /// Nothing if it learnt from a table, or from stored features of an unknown encoder.
    pub(super) fn extractors<'a>(&self, context: &'a Context) -> Result<Option<PerEncoder<Extractor<'a>>>> {
        let Some(spec) = &self.feature_spec else { return Ok(None) };
        Ok(Some(if self.predictor.has_own_encoders() {
            PerEncoder {
                ood: Some(ood_encoder::extractor(spec, context)?),
                head: self.predictor.own_encoders(context)?,
            }
        } else {
            PerEncoder::shared(Extractor::load(spec, context)?)
        }))
    }

    /// Puts the local copy of its encoder's weights that `name` gives into the cache, where they will then be found.
    pub fn adopt_weights(&self, name: &str, context: &Context) -> Result<()> {
        let FeatureSpec { encoder: needed, screen, .. } = match &self.feature_spec {
            Some(spec) if !self.predictor.holds_encoder_weights() => spec,
            _ => return Err(Error::Request("this model needs no encoder's weights. Leave out --encoder".into())),
        };
        let mut recipe = self.recipe.clone();
        recipe.encoder.name = name.into();
        let is_screen = |screen| encoder::supplies(&recipe, screen, context).unwrap_or(false);
        if !screen.as_ref().is_some_and(is_screen) && !encoder::supplies(&recipe, needed, context)? {
            let cause =
                format!("is not this model's encoder. Give {}, whose SHA-256 is {}", needed.name, needed.sha256);
            return Err(Error::file(name.as_ref(), cause));
        }
        Ok(())
    }
}
