//! A linear discriminant on the mean features, whose logits are added to those of the attention networks.
//!
//! With a few hundred patients it is often the better of the two, and with thousands attention is. So the validation
//! cases decide its share.

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::fit::AttentionTrainer;
use crate::base::error::Result;
use crate::base::probability::calibrated;
use crate::cohort::split::{Fold, TrainValSplit};
use crate::heads::casewise::{Labelled, Shift, labelled_at};
use crate::heads::shared::descent::temperature_for;
use crate::heads::shared::discriminant::{DiscriminantCase, fit_discriminant};
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::shared::scaling::Scaling;
use crate::recipe::tree::DecisionNode;

/// The discriminant's shares of the calibrated logits that are tried. The first wins a tie.
const SHARES: [f64; 4] = [0.5, 0.25, 0.75, 0.0];
/// Multiplies the shifts between sites. A linear model cannot otherwise ignore the site as well as a network does.
const SITE_SHIFT_FACTOR: f32 = 2.0;

impl AttentionTrainer<'_> {
    /// A layer for each member of the fold. None where a mean would hide a small tumour, or would learn the site.
    pub fn fit_discriminants(&self, fold: &Fold, node: &DecisionNode, scaling: &Scaling) -> Result<Vec<LinearLayer>> {
        let cases = labelled_at(node, &fold.training_cases(), &self.examples, &self.classes);
        if !self.config.discriminant || self.finds_small_tumours(node) || sites_give_the_answer(&cases) {
            return Ok(Vec::new());
        }
        let fit = |split: &TrainValSplit| {
            let labelled = labelled_at(node, &split.train, &self.examples, &self.classes);
            let shift = Shift::measure(&labelled, scaling, &self.config.casewise);
            let lengthened = |site: &Vec<f32>| site.iter().map(|value| SITE_SHIFT_FACTOR * value).collect();
            let sites = shift.site_directions().iter().map(lengthened).collect_vec();
            let cases = labelled.iter().map(|&(example, branch)| DiscriminantCase {
                bag: example.bag,
                mean: &example.moments.mean,
                branch,
            });
            fit_discriminant(&cases.collect_vec(), node.branches.len(), scaling, &sites)
        };
        fold.splits.par_iter().map(fit).collect()
    }
}

/// Whether most cases come from a site that has only one branch. Validation cases from the same sites would then reward
/// the discriminant for recognising them, which costs accuracy at a new one.
fn sites_give_the_answer(cases: &[Labelled]) -> bool {
    let by_site = cases.iter().filter_map(|&(case, branch)| Some((case.subject.site?, branch))).into_group_map();
    let at_one_branch: usize = by_site.values().filter(|branches| branches.iter().all_equal()).map(Vec::len).sum();
    2 * at_one_branch > cases.len()
}

/// What to multiply the discriminant's logits by before they are added to the network's, for the lowest log loss on
/// validation cases with this `truth`.
pub(super) fn discriminant_weight(network: &[Vec<f64>], discriminant: &[Vec<f64>], truth: &[usize]) -> f64 {
    let branches = network.first().map_or(0, Vec::len);
    let temperature = |logits: &[Vec<f64>]| temperature_for(logits, branches, truth);
    let scale = temperature(network) / temperature(discriminant);
    let loss = |weight: f64| {
        let joined = izip!(network, discriminant).map(|(a, b)| weighted_sum(a, b, weight)).collect_vec();
        let temperature = temperature(&joined);
        izip!(&joined, truth).map(|(logits, &branch)| -calibrated(logits, temperature)[branch].ln()).sum::<f64>()
    };
    let weights = SHARES.map(|share| scale * share / (1.0 - share));
    weights
        .map(|weight| (weight, loss(weight)))
        .into_iter()
        .min_by(|a, b| a.1.total_cmp(&b.1))
        .map_or(0.0, |best| best.0)
}

/// An empty `discriminant` adds nothing.
pub(super) fn weighted_sum(network: &[f64], discriminant: &[f64], weight: f64) -> Vec<f64> {
    let mut logits = network.to_vec();
    izip!(&mut logits, discriminant).for_each(|(logit, other)| *logit += weight * other);
    logits
}
