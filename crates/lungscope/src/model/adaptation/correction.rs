//! Turns a head's scores into those for another lab, one decision of the label tree at a time.
//!
//! Among the branches that had local cases, the new logits are a weighted sum of the head's and those of a local linear
//! discriminant. The other branches keep their proportions, and their share falls by one offset in log odds.

use itertools::{Itertools, izip};
use lungscope_nn::Weights;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::probability::softmax;
use crate::features::bag::Bag;
use crate::heads::Scores;
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::storage::{Damage, StoredHead, add_tensors_under, ensure};
use crate::recipe::tree::{Classes, DecisionNode};

/// The weight of a benign tile in the mean that subtypes are told by. It counts only if no tile leans to tumour.
const BENIGN_WEIGHT: f64 = 1e-3;
/// A lower probability would let one case of rounding outweigh all others.
const LOWEST_PROBABILITY: f64 = 1e-30;

pub(crate) struct Correction {
    /// The number of features that it reads.
    pub(super) width: usize,
    pub(super) decisions: Vec<DecisionCorrection>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct DecisionCorrection {
    /// The branches that had local cases. With none, the decision is left as it is.
    pub local_branches: Vec<usize>,
    /// Added to the log odds of those branches against the others.
    pub offset: f64,
    /// Multiplies the head's logits.
    pub head_weight: f64,
    /// For each local branch.
    pub bias: Vec<f64>,
    /// From unscaled features to logits for the local branches, if there are several.
    #[serde(skip)]
    pub discriminant: Option<LinearLayer>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CorrectionHeader {
    width: usize,
    decisions: Vec<DecisionCorrection>,
}

/// The mean features of a case.
pub(super) struct MeanFeatures {
    all: Vec<f32>,
    /// With each tile weighted by the head's probability of tumour, since benign tissue says nothing of the subtype.
    tumour: Vec<f32>,
}

impl MeanFeatures {
    pub fn of(bag: &Bag, scores: &Scores, classes: &Classes) -> Result<Self> {
        let mut tiles = aligned_tiles(bag, scores, classes);
        let mut all = vec![0.0; bag.width];
        let mut tumour = vec![0.0; bag.width];
        let mut tumour_weight = 0.0;
        bag.stream(|rows| {
            for row in rows.chunks(bag.width) {
                let weight = tiles.next().map_or(1.0, |tile| classes.tumour_probability(tile) + BENIGN_WEIGHT);
                tumour_weight += weight;
                for (all, tumour, &value) in izip!(&mut all, &mut tumour, row) {
                    *all += f64::from(value);
                    *tumour += weight * f64::from(value);
                }
            }
            Ok(())
        })?;
        let mean = |sums: Vec<f64>, weight: f64| sums.into_iter().map(|sum| (sum / weight) as f32).collect();
        Ok(Self { all: mean(all, bag.tiles as f64), tumour: mean(tumour, tumour_weight) })
    }

    pub fn for_decision(&self, node: &DecisionNode, classes: &Classes) -> &[f32] {
        if classes.has_benign_beneath(node) { &self.all } else { &self.tumour }
    }
}

/// The probabilities of each of the bag's tiles. Empty if the head scored other tiles, or none.
pub(super) fn aligned_tiles<'a>(bag: &Bag, scores: &'a Scores, classes: &Classes) -> std::slice::Chunks<'a, f64> {
    let is_aligned = scores.tiles.len() == bag.tiles * classes.leaves.len();
    if is_aligned { &scores.tiles[..] } else { &[] }.chunks(classes.leaves.len())
}

impl Correction {
    /// The members' own probabilities are dropped, so that they do not vote.
    pub fn apply(&self, scores: &Scores, bag: &Bag, classes: &Classes) -> Result<Scores> {
        if bag.width != self.width {
            return Err(Error::file(&bag.path, "gives other features than the model was adapted on. Adapt it again"));
        }
        let means = MeanFeatures::of(bag, scores, classes)?;
        let mut aligned = aligned_tiles(bag, scores, classes);
        let mut tiles = Vec::new();
        if aligned.len() == 0 {
            let of_tile = |tile| self.of_case(tile, &means, classes);
            tiles.extend(scores.tiles.chunks(classes.leaves.len()).flat_map(of_tile));
        } else {
            bag.stream(|rows| {
                let of_tile = |(row, tile)| self.of_tile(tile, row, classes);
                tiles.extend(rows.chunks(bag.width).zip(&mut aligned).flat_map(of_tile));
                Ok(())
            })?;
        }
        Ok(Scores {
            estimate: None,
            probabilities: self.of_case(&scores.probabilities, &means, classes),
            members: Vec::new(),
            tiles,
        })
    }

    /// The class probabilities that replace the `head`'s.
    pub(super) fn of_case(&self, head: &[f64], means: &MeanFeatures, classes: &Classes) -> Vec<f64> {
        self.corrected(head, |node| means.for_decision(node, classes), classes)
    }

    pub(super) fn of_tile(&self, head: &[f64], features: &[f32], classes: &Classes) -> Vec<f64> {
        self.corrected(head, |_| features, classes)
    }

    fn corrected<'a>(
        &self,
        head: &[f64],
        features: impl Fn(&DecisionNode) -> &'a [f32],
        classes: &Classes,
    ) -> Vec<f64> {
        let branches = izip!(&self.decisions, &classes.decisions)
            .map(|(decision, node)| decision.probabilities(&node.probabilities(head), features(node)));
        classes.leaf_probabilities(&branches.collect_vec())
    }

    pub fn save(&self, tensors: &mut Weights, prefix: &str) -> CorrectionHeader {
        for (index, decision) in self.decisions.iter().enumerate() {
            if let Some(layer) = &decision.discriminant {
                add_tensors_under(tensors, &layer_prefix(prefix, index), &layer.to_weights());
            }
        }
        CorrectionHeader { width: self.width, decisions: self.decisions.clone() }
    }

    pub fn load(header: CorrectionHeader, stored: &StoredHead, prefix: &str) -> Result<Self, Damage> {
        let CorrectionHeader { width, mut decisions } = header;
        ensure(decisions.len() == stored.classes.decisions.len())?;
        for (index, decision, node) in izip!(0.., &mut decisions, &stored.classes.decisions) {
            let local = &decision.local_branches;
            ensure(decision.bias.len() == local.len() && local.iter().all(|&branch| branch < node.branches.len()))?;
            if local.len() > 1 {
                let weights = stored.tensors_under(&layer_prefix(prefix, index));
                decision.discriminant = Some(LinearLayer::of(&weights, local.len(), width)?);
            }
        }
        Ok(Self { width, decisions })
    }
}

fn layer_prefix(prefix: &str, decision: usize) -> String {
    format!("{prefix}decision.{decision}.")
}

impl DecisionCorrection {
    /// The branch probabilities that replace the `head`'s.
    fn probabilities(&self, head: &[f64], features: &[f32]) -> Vec<f64> {
        let mut logits = head.iter().map(|&probability| log(probability)).collect_vec();
        let local_share = log(self.local_share(head)) + self.offset;
        for (&branch, probability) in izip!(&self.local_branches, softmax(self.logits(head, features).into_iter())) {
            logits[branch] = local_share + log(probability);
        }
        softmax(logits.into_iter())
    }

    /// For the local branches.
    pub fn logits(&self, head: &[f64], features: &[f32]) -> Vec<f64> {
        let mut logits = self.head_logits(head);
        izip!(&mut logits, &self.bias).for_each(|(logit, bias)| *logit = self.head_weight * *logit + bias);
        if let Some(layer) = &self.discriminant {
            izip!(&mut logits, layer.logits(features)).for_each(|(logit, local)| *logit += local);
        }
        logits
    }

    /// The `head`'s logits for the local branches.
    pub fn head_logits(&self, head: &[f64]) -> Vec<f64> {
        self.local_branches.iter().map(|&branch| log(head[branch])).collect()
    }

    /// The `head`'s log odds of the local branches against the others.
    pub fn local_log_odds(&self, head: &[f64]) -> f64 {
        let others = (0..head.len()).filter(|branch| !self.local_branches.contains(branch));
        log(self.local_share(head)) - log(others.map(|branch| head[branch]).sum())
    }

    fn local_share(&self, head: &[f64]) -> f64 {
        self.local_branches.iter().map(|&branch| head[branch]).sum()
    }
}

fn log(probability: f64) -> f64 {
    probability.max(LOWEST_PROBABILITY).ln()
}
