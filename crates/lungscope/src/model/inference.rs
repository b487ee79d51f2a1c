//! Applies a model to a case, exactly as it was applied in training.

use std::time::Instant;

use itertools::Itertools;
use lungscope_report::ReadProgress;

use super::adaptation::{Judgement, ScoredCase};
use super::encoders::PerEncoder;
use super::{Model, budget};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::Case;
use crate::features::bag::Bag;
use crate::features::cost::Reading;
use crate::features::extract::Extractor;
use crate::heads::shared::bags::no_tissue;
use crate::heads::{Scores, TileClasses, TileView, predict};
use crate::validate::decision::Decision;

/// A model with its encoders ready.
pub(crate) struct Inference<'a> {
    pub model: &'a Model,
    /// Nothing if no case has pixels, or the model cannot read them.
    extractors: Option<PerEncoder<Extractor<'a>>>,
    pub context: &'a Context<'a>,
}

/// What a model made of one case.
pub(crate) struct ModelOutput {
    /// The features that the head read, from its first encoder.
    pub bag: Bag,
    /// Those that the out-of-distribution detector read, if they are others.
    pub ood_bag: Option<Bag>,
    pub decision: Decision,
    pub view: TileView,
    /// As [`Scores::tiles`].
    pub tile_probabilities: Vec<f64>,
    /// The decision without the case's markers, if it has any that the model uses.
    pub without_markers: Option<Decision>,
    /// How the answer moved, if the slide was read under a time budget.
    pub progress: Option<ReadProgress>,
}

/// What a model's head made of one case, before any adaptation or safeguard.
pub(crate) struct HeadOutput {
    bags: PerEncoder<Bag>,
    scores: Scores,
}

impl HeadOutput {
    pub fn scored(&self) -> ScoredCase<'_> {
        self.bags.scored(&self.scores)
    }
}

impl<'a> Inference<'a> {
    /// Prepares what `cases` need. `weights` names a local copy of the encoder's weights.
    pub fn new(model: &'a Model, cases: &[Case], weights: Option<&str>, context: &'a Context) -> Result<Self> {
        if let Some(name) = weights {
            model.adopt_weights(name, context)?;
        }
        let extractors = if cases.iter().any(Case::has_pixels) { model.extractors(context)? } else { None };
        Ok(Self { model, extractors, context })
    }

    pub fn announce_cost(&self, cases: &[Case]) -> Result<()> {
        // The detector's own encoder costs next to nothing.
        let Some(PerEncoder { head, .. }) = &self.extractors else { return Ok(()) };
        head[head.len() - 1].announce_cost(cases, Reading::AsTrained { encoders: head.len() })
    }

    /// Whether the case's features are neither given nor cached.
    pub fn must_encode(&self, case: &Case) -> bool {
        case.has_pixels()
            && self.extractors.iter().flat_map(PerEncoder::iter).any(|extractor| !extractor.has_cached(case))
    }

    /// Reads all of the case, or what it can of a slide before `deadline`. Progress advances by the case's weight.
    pub fn run(&self, case: &Case, deadline: Option<Instant>) -> Result<ModelOutput> {
        let model = self.model;
        let case = &*case.opened(&model.recipe.tiles)?;
        let (mut bags, progress) = self.read(case, deadline)?;
        let mut without_markers = None;
        let (Judgement { decision, tiles }, mut view) = if let Some(empty) = bags.iter().find(|bag| bag.tiles == 0) {
            (Judgement { decision: Decision::inadequate(case, empty), tiles: Vec::new() }, TileView::Nothing)
        } else {
            let prediction = predict(&*model.predictor, &bags.head.iter().collect_vec())?;
            let judge = |markers: &[Option<f64>]| model.judge(bags.scored(&prediction.scores(markers)));
            if case.markers.iter().positions(Option::is_some).any(|marker| model.predictor.uses_marker(marker)) {
                without_markers = Some(judge(&[])?.decision);
            }
            (judge(&case.markers)?, prediction.tile_view())
        };
        if let (Some(_), TileView::Classes(uncorrected)) = (decision.adaptation, &mut view) {
            let classes = tiles.chunks(model.classes.leaves.len()).map(|tile| model.classes.predict(tile)).collect();
            *uncorrected = TileClasses { classes, probabilities: tiles.clone(), ..TileClasses::default() };
        }
        let bag = bags.head.swap_remove(0);
        Ok(ModelOutput { bag, ood_bag: bags.ood, decision, view, tile_probabilities: tiles, without_markers, progress })
    }

    /// Reads all of the case, as far as the head's scores. Fails if it has no tile.
    pub fn score(&self, case: &Case) -> Result<HeadOutput> {
        let bags = self.read_whole(&*case.opened(&self.model.recipe.tiles)?)?;
        if let Some(empty) = bags.iter().find(|bag| bag.tiles == 0) {
            return Err(no_tissue(&case.path, &empty.why_inadequate(1)));
        }
        let scores = predict(&*self.model.predictor, &bags.head.iter().collect_vec())?.scores(&case.markers);
        Ok(HeadOutput { bags, scores })
    }

    /// The case's features, and how the answer moved if they were made under a time budget.
    fn read(&self, case: &Case, deadline: Option<Instant>) -> Result<(PerEncoder<Bag>, Option<ReadProgress>)> {
        // A scan's few views take no time.
        if let Some(deadline) = deadline
            && !self.model.recipe.is_for_ct()
        {
            self.model.check_takes_budget()?;
            if let Some(extractors) = &self.extractors
                && self.must_encode(case)
            {
                let (bags, progress) = budget::read_until(deadline, case, self.model, extractors, self.context)?;
                return Ok((bags, Some(progress)));
            }
        }
        Ok((self.read_whole(case)?, None))
    }

    fn read_whole(&self, case: &Case) -> Result<PerEncoder<Bag>> {
        if let Some(columns) = self.model.predictor.table_columns() {
            self.context.progress.advance(case.weight());
            let values = columns.values(case)?;
            return Ok(PerEncoder {
                ood: Some(columns.scaled(case, &values)),
                head: vec![Bag::of_row(&case.path, values)],
            });
        }
        if !case.has_pixels() {
            return self.open_features(case).map(PerEncoder::shared);
        }
        let Some(extractors) = &self.extractors else {
            let cause = "cannot be read by this model, which learnt from stored features of an unknown encoder";
            return Err(Error::file(&case.path, format!("{cause}. Give features extracted in the same way as those")));
        };
        let weight = case.weight() / extractors.iter().count() as u64;
        extractors.as_ref().try_map(|extractor| extractor.bag(case, weight))
    }

    /// Fails unless the case's file holds features of the kind that the model learnt from.
    fn open_features(&self, case: &Case) -> Result<Bag> {
        let Model { predictor, foreign, feature_spec, recipe, .. } = self.model;
        let refuse = |cause: &str| Err(Error::file(&case.path, cause));
        if case.row().is_some() {
            return refuse("has no `path` column. Add one with each case's file");
        }
        if predictor.has_own_encoders() {
            return refuse("holds features, and this model reads pixels. Give the slide or scan");
        }
        self.context.progress.advance(case.weight());
        let mut bag = Bag::open(&case.path)?;
        bag.slide_mpp = case.mpp;
        let width = self.model.width();
        let difference = if bag.width == width {
            foreign.misfit(&bag, feature_spec.as_ref(), recipe.encoder.made_stored_features)
        } else {
            Some(format!("has {} features per tile, not {width}", bag.width))
        };
        match difference {
            Some(cause) => refuse(&format!("{cause}. Give features extracted in the same way as the model's")),
            None => bag.with_selection(recipe.tiles.select),
        }
    }
}
