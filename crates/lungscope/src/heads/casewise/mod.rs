//! What the heads that learn from each case's label, on frozen features, have in common: one classifier for each
//! decision of the label tree, standardised features, markers, and random shifts against site effects.

mod methods;
mod shift;

use itertools::{Itertools, izip};
use rand::Rng;
use rand::seq::{SliceRandom, index};
use serde::{Deserialize, Serialize};
pub(super) use shift::Shift;

use super::Task;
use super::shared::bags::Bags;
use super::shared::descent::GradientDescent;
use super::shared::fusion::Fusion;
use super::shared::scaling::{Moments, Scaling};
use crate::base::error::Result;
use crate::base::seeds::Seed;
use crate::cohort::Case;
use crate::cohort::split::{EnsembleSize, Fold, Subject};
use crate::features::bag::Bag;
use crate::recipe::checks::KeyRange;
use crate::recipe::tree::{Classes, DecisionNode};
use crate::recipe::{Marker, Recipe};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct CasewiseConfig {
    #[serde(flatten)]
    pub descent: GradientDescent,
    #[serde(flatten)]
    pub ensemble: EnsembleSize,
    /// Whether each feature is standardised on the training cases.
    #[serde(rename = "head.standardise")]
    pub standardise: bool,
    /// Multiplies standardised markers, so that their few weights learn as fast as the features' many.
    #[serde(rename = "head.marker_gain")]
    pub marker_gain: f64,
    /// How often a marker is hidden in training, so that any may be missing later.
    #[serde(rename = "train.marker_dropout")]
    pub marker_dropout: f64,
    /// How far cases are moved at random along the differences between sites, in units of those differences.
    #[serde(rename = "train.site_shift")]
    pub site_shift: f64,
    /// The same for the differences between cases of one class, and for noise in every direction.
    #[serde(rename = "train.case_shift")]
    pub case_shift: f64,
}

impl Default for CasewiseConfig {
    fn default() -> Self {
        Self {
            descent: GradientDescent::default(),
            ensemble: EnsembleSize::default(),
            standardise: true,
            marker_gain: 8.0,
            marker_dropout: 0.2,
            site_shift: 3.0,
            case_shift: 1.0,
        }
    }
}

impl CasewiseConfig {
    pub fn ranges(&self, recipe: &Recipe) -> Vec<KeyRange> {
        let mut ranges = self.descent.ranges();
        ranges.extend([
            self.ensemble.range(&recipe.split),
            ("head.marker_gain", self.marker_gain, 0.0, 1000.0),
            ("train.marker_dropout", self.marker_dropout, 0.0, 0.9),
            ("train.site_shift", self.site_shift, 0.0, 10.0),
            ("train.case_shift", self.case_shift, 0.0, 10.0),
        ]);
        ranges
    }

    pub fn why_unused(&self, key: &str, recipe: &Recipe) -> Option<&'static str> {
        match key {
            "head.marker_gain" | "train.marker_dropout" if !recipe.has_markers() => Some("the recipe has no markers"),
            _ => self.ensemble.why_unused(key),
        }
    }

    /// The case's markers for one step, of which some are hidden at random.
    pub fn markers_with_dropout(&self, case: &Case, random: &mut impl Rng) -> Vec<Option<f64>> {
        // At times all are hidden, since the answer without markers is reported too.
        let hides_all = random.random_bool(self.marker_dropout / 2.0);
        let chance = if hides_all { 1.0 } else { self.marker_dropout / 2.0 };
        let mut keep = |value: f64| if random.random_bool(chance) { None } else { Some(value) };
        case.markers.iter().map(|value| value.and_then(&mut keep)).collect()
    }
}

/// A smaller sample would too often miss a small tumour.
pub(super) const FEWEST_TILES: usize = 8;

/// How many of a case's tiles one step of training sees.
#[derive(Clone, Copy)]
pub(super) struct TileSampling {
    pub share: f64,
    pub most: usize,
}

impl TileSampling {
    /// Adds a random sample of the bag to `rows`, and gives its number of tiles.
    pub fn draw(self, bag: &Bag, rows: &mut Vec<f32>, random: &mut impl Rng) -> Result<usize> {
        let wanted = ((bag.tiles as f64 * self.share).ceil() as usize).max(FEWEST_TILES);
        let drawn = wanted.min(self.most).min(bag.tiles);
        bag.gather(index::sample(random, bag.tiles, drawn), rows)?;
        Ok(drawn)
    }
}

/// One labelled case.
pub(super) struct Example<'a> {
    pub case: &'a Case,
    pub subject: Subject,
    pub bag: &'a Bag,
    pub moments: &'a Moments,
}

/// A case with the branch that its label takes at one decision.
pub(super) type Labelled<'a> = (&'a Example<'a>, usize);

pub(super) fn examples<'a>(task: &Task<'a>, bags: &'a Bags) -> Vec<Example<'a>> {
    izip!(task.cases, task.subjects, &*bags.bags, &bags.moments)
        .map(|(entry, &subject, bag, moments)| Example { case: &entry.case, subject, bag, moments })
        .collect()
}

/// Those of `cases` whose label lies beneath the decision.
pub(super) fn labelled_at<'a>(
    decision: &DecisionNode,
    cases: &[usize],
    examples: &'a [Example<'a>],
    classes: &Classes,
) -> Vec<Labelled<'a>> {
    let examples = cases.iter().map(|&case| &examples[case]);
    examples.filter_map(|example| Some((example, classes.branch_of(decision, example.subject.label)?))).collect()
}

/// The cases without end, shuffled anew for each pass.
pub(super) fn shuffled_passes<'a>(cases: &[Labelled<'a>], seed: Seed) -> impl Iterator<Item = Labelled<'a>> {
    let mut random = seed.and("order").generator();
    let pass = move || {
        let mut pass = cases.to_vec();
        pass.shuffle(&mut random);
        pass
    };
    std::iter::repeat_with(pass).flatten()
}

/// How one fold's features and markers are scaled, as fitted on its training cases.
pub(super) struct InputScaling {
    pub features: Scaling,
    /// For each decision.
    pub markers: Vec<Fusion>,
}

impl InputScaling {
    pub fn fit(
        fold: &Fold,
        examples: &[Example],
        markers: &[Marker],
        classes: &Classes,
        config: &CasewiseConfig,
    ) -> Self {
        let cases = fold.splits.iter().flat_map(|split| split.train.iter().copied()).sorted().dedup().collect_vec();
        let moments = cases.iter().map(|&case| examples[case].moments).collect_vec();
        let fusion = |decision: &DecisionNode| {
            let names_decision = |name: &String| classes.tree.find_decision(name) == Some(decision.node);
            let is_offered = |marker: &Marker| {
                !marker.baseline && (marker.decisions.is_empty() || marker.decisions.iter().any(names_decision))
            };
            let offered = markers.iter().enumerate().filter(|(_, marker)| is_offered(marker));
            let labelled = labelled_at(decision, &cases, examples, classes);
            let values = labelled.iter().map(|(example, _)| &example.case.markers).collect_vec();
            Fusion::fit(offered, &values, config.marker_gain)
        };
        Self {
            features: Scaling::fit(&moments, config.standardise),
            markers: classes.decisions.iter().map(fusion).collect(),
        }
    }
}

/// The seed of one ensemble member's classifier for one decision.
pub(super) fn member_seed(recipe: &Recipe, fold: usize, decision: usize, member: usize) -> Seed {
    Seed(recipe.train.seed).and(format!("{fold} {decision} {member}"))
}
