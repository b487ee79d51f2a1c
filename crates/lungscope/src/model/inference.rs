//! Applies a model to a case, exactly as it was applied in training.

use std::time::Instant;

use super::attention::Reading;
use super::classical::{Classical, pooled};
use super::{Ensemble, Model, budget, network};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::Case;
use crate::encoder;
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::validate::decision::{Decision, Scores};

const PIXELS_NEEDED: &str = "holds features, and this model reads pixels. Give the slide or scan";

/// A model with its encoders ready.
pub(crate) struct Inference<'a> {
    pub model: &'a Model,
    /// One for all attention heads, or the sentinel and then one for each distinct encoder. None if no case needs one.
    extractors: Vec<Extractor<'a>>,
    pub context: &'a Context<'a>,
}

/// What a model made of each tile.
pub(crate) enum TileView {
    /// There was no tile, or the model does not look at single ones.
    Nothing,
    /// For each decision, each tile's share of the attention.
    Attention(Vec<Vec<f32>>),
    /// Each tile's class and probabilities.
    Classes(network::Reading),
}

pub(crate) struct Examined {
    pub bag: Bag,
    pub decision: Decision,
    pub view: TileView,
    /// As [`Scores::tiles`].
    pub tile_probabilities: Vec<f64>,
    /// The decision without the case's markers, if it has any that the model uses.
    pub without_markers: Option<Decision>,
    /// How the answer moved, if the slide was read against the clock.
    pub progress: Option<lungscope_report::ReadProgress>,
}

impl<'a> Inference<'a> {
    /// Prepares what `cases` need. `weights` names a local copy of the encoder's weights.
    pub fn new(model: &'a Model, cases: &[Case], weights: Option<&str>, context: &'a Context) -> Result<Self> {
        if let Some(name) = weights {
            adopt_weights(model, name, context)?;
        }
        let extractors = match (&model.ensemble, &model.method) {
            _ if !cases.iter().any(Case::has_pixels) => Vec::new(),
            (Ensemble::Networks(networks), _) => {
                let own = network::distinct(networks).map(|network| network.extractor(context));
                [network::sentinel(&networks[0].method, context)].into_iter().chain(own).collect::<Result<_>>()?
            }
            (Ensemble::Classical(Classical { layers, .. }), Some(method)) if !layers.is_empty() => {
                let own = layers.iter().map(|layer| layer.extractor(&model.recipe.head.layer, context));
                [network::sentinel(method, context)].into_iter().chain(own).collect::<Result<_>>()?
            }
            (_, None) => Vec::new(),
            (_, Some(method)) => {
                vec![Extractor::new(method.clone(), encoder::load(&method.encoder, context)?, context)?]
            }
        };
        Ok(Self { model, extractors, context })
    }

    pub fn announce_cost(&self, cases: &[Case]) -> Result<()> {
        // The sentinel costs next to nothing.
        let encoders = self.extractors.len().saturating_sub(1).max(1);
        self.extractors.last().map_or(Ok(()), |extractor| extractor.announce_cost(cases, encoders))
    }

    /// Whether the case's features are neither given nor cached.
    pub fn must_encode(&self, case: &Case) -> bool {
        case.has_pixels() && self.extractors.iter().any(|extractor| !extractor.has_cached(case))
    }

    /// Reads all of the case, or what it can of a slide before `deadline`. Progress advances by the case's weight.
    pub fn examine(&self, case: &Case, deadline: Option<Instant>) -> Result<Examined> {
        let Self { model, extractors, context } = self;
        let Model { classes, safeguards, ensemble, .. } = model;
        // A scan's few views take no time.
        let deadline = deadline.filter(|_| model.recipe.tiles.ct.is_none());
        let case = &*case.opened(&model.recipe.tiles)?;
        deadline.map_or(Ok(()), |_| model.check_reads_against_the_clock())?;
        if let Ensemble::Classical(classical) = ensemble {
            return self.examine_vectors(case, classical);
        }
        let reads_pixels = matches!(ensemble, Ensemble::Networks(_));
        let (mut bags, progress) = match deadline.filter(|_| self.must_encode(case)) {
            Some(deadline) => budget::read_until(deadline, case, model, extractors, context)
                .map(|(bags, progress)| (bags, Some(progress)))?,
            None => (self.bags(case)?, None),
        };
        let judge = |scores: &Scores| Decision::new(scores, &bags[0], classes, safeguards);
        let mut without_markers = None;
        let (scores, view) = match ensemble {
            _ if bags.iter().any(|bag| bag.tiles == 0) => (None, TileView::Nothing),
            Ensemble::Attention(members) => {
                let reading = Reading::of(members, classes, &bags[0])?;
                let bagging = model.recipe.train.bagging;
                if case.markers.iter().enumerate().any(|(at, value)| value.is_some() && model.uses_marker(at)) {
                    without_markers = Some(judge(&reading.scores(&[], bagging))?);
                }
                (Some(reading.scores(&case.markers, bagging)), TileView::Attention(reading.attention()))
            }
            Ensemble::Networks(networks) => {
                let reading = network::Reading::of(network::paired(networks, &bags[1..]), &model.recipe, classes)?;
                (Some(reading.scores.clone()), TileView::Classes(reading))
            }
            Ensemble::Classical(_) => unreachable!("it was examined above"),
        };
        let decision = scores.as_ref().map_or_else(|| Ok(Decision::inadequate(case, emptiest(&bags))), judge)?;
        let bag = bags.swap_remove(usize::from(reads_pixels));
        let tile_probabilities = scores.unwrap_or_default().tiles;
        Ok(Examined { bag, decision, view, tile_probabilities, without_markers, progress })
    }

    fn examine_vectors(&self, case: &Case, classical: &Classical) -> Result<Examined> {
        let Model { classes, safeguards, .. } = self.model;
        // The first bag is the scope's. The layers' follow it, if there are any.
        let first_read = usize::from(!classical.layers.is_empty());
        let (mut bags, vectors) = match &classical.columns {
            Some(columns) => {
                self.context.progress.advance(case.weight());
                columns.features(case).map(|features| (vec![columns.bag(case, &features)], vec![features]))?
            }
            None => {
                let bags = self.bags(case)?;
                let vectors =
                    bags[first_read..].iter().filter(|bag| bag.tiles > 0).map(pooled).collect::<Result<_>>()?;
                (bags, vectors)
            }
        };
        let mut scores = Scores::default();
        let decision = if emptiest(&bags).tiles == 0 {
            Decision::inadequate(case, emptiest(&bags))
        } else {
            if !classical.fits(&vectors) {
                return Err(Error::file(&case.path, "gives other features than the model's. Train the model again"));
            }
            scores.probabilities = classical.probabilities(&vectors);
            if classical.columns.is_none() && safeguards.tile_rules.is_some() {
                scores.tiles = classical.tile_probabilities(&bags[first_read..])?;
            }
            Decision::new(&scores, &bags[0], classes, safeguards)?
        };
        let bag = bags.swap_remove(first_read);
        let tile_probabilities = scores.tiles;
        Ok(Examined {
            bag,
            decision,
            view: TileView::Nothing,
            tile_probabilities,
            without_markers: None,
            progress: None,
        })
    }

    /// The case's features for each extractor, if they are of the kind that the model learnt from. Never none.
    fn bags(&self, case: &Case) -> Result<Vec<Bag>> {
        let refuse = |cause: &str| Err(Error::file(&case.path, cause));
        match (!case.has_pixels(), &self.model.ensemble) {
            (false, _) if self.extractors.is_empty() => refuse(
                "cannot be read by this model, which learnt from stored features of an unknown encoder. \
                 Give features made as those were",
            ),
            (false, _) => {
                let weight = case.weight() / self.extractors.len() as u64;
                self.extractors.iter().map(|extractor| extractor.bag(case, weight)).collect()
            }
            (true, _) if case.row().is_some() => refuse("has no `path` column. Add one with each case's file"),
            (true, Ensemble::Networks(_)) => refuse(PIXELS_NEEDED),
            (true, Ensemble::Classical(classical)) if !classical.layers.is_empty() => refuse(PIXELS_NEEDED),
            (true, _) => {
                self.context.progress.advance(case.weight());
                let mut bag = Bag::open(&case.path)?;
                let Model { stated, method, recipe, .. } = self.model;
                bag.slide_mpp = case.mpp;
                let difference = match self.model.width() {
                    width if bag.width != width => Some(format!("has {} features a tile, not {width}", bag.width)),
                    _ => stated.misfit(&bag, method.as_ref(), recipe.encoder.made_stored_features),
                };
                difference
                    .map_or(Ok(vec![bag]), |cause| refuse(&format!("{cause}. Give features made as the model's were")))
            }
        }
    }
}

fn emptiest(bags: &[Bag]) -> &Bag {
    bags.iter().min_by_key(|bag| bag.tiles).expect("a case has a bag")
}

/// Puts a local copy of the model's encoder into the cache, where it will then be found.
fn adopt_weights(model: &Model, name: &str, context: &Context) -> Result<()> {
    let needed = match &model.ensemble {
        Ensemble::Networks(networks) => {
            networks.first().filter(|first| !first.has_own_encoder()).map(|first| &first.method)
        }
        Ensemble::Classical(own) if own.layers.iter().any(|layer| !layer.weights.tensors.is_empty()) => None,
        _ => model.method.as_ref(),
    };
    let needed = &needed
        .ok_or_else(|| Error::Request("this model needs no encoder's weights. Leave out --encoder".into()))?
        .encoder;
    let mut recipe = model.recipe.clone();
    recipe.encoder.name = name.into();
    if !encoder::supplies(&recipe, needed, context)? {
        let cause = format!("is not this model's encoder. Give {}, whose SHA-256 is {}", needed.name, needed.sha256);
        return Err(Error::file(name.as_ref(), cause));
    }
    Ok(())
}
