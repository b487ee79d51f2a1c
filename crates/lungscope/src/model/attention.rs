//! A member of an attention ensemble: what one round of training learnt, and how members together read a bag.

use itertools::Itertools;
use lungscope_nn::{Device, Head, HeadSpec, Weights};
use rayon::prelude::*;

use super::scaling::Scaling;
use super::{mean, softmax};
use crate::cohort::markers::MarkerValues;
use crate::error::Result;
use crate::features::bag::Bag;

/// The heads of one decision. Their logits are averaged and then divided by the temperature.
pub(crate) struct Decider {
    pub spec: HeadSpec,
    /// Places among the recipe's markers.
    pub markers: Vec<usize>,
    pub temperature: f64,
    pub weights: Vec<Weights>,
    heads: Vec<Head>,
}

impl Decider {
    pub fn new(
        device: &dyn Device,
        spec: HeadSpec,
        markers: Vec<usize>,
        temperature: f64,
        weights: Vec<Weights>,
    ) -> Result<Self, lungscope_nn::Error> {
        let heads = weights.iter().map(|weights| Head::new(device, &spec, weights)).try_collect()?;
        Ok(Self { spec, markers, temperature, weights, heads })
    }

    fn probabilities(&self, logits_of_each_head: impl Iterator<Item = Vec<f32>>) -> Vec<f64> {
        let logits = mean(logits_of_each_head.map(|logits| logits.into_iter().map(f64::from).collect()));
        softmax(logits.into_iter().map(|logit| logit / self.temperature))
    }
}

pub(crate) struct Member {
    pub scaling: Scaling,
    /// One for each decision.
    pub deciders: Vec<Decider>,
}

/// What some members make of one bag, decision by decision.
pub(crate) struct Reading {
    /// Of each branch, given that the case reaches the decision.
    pub probabilities: Vec<Vec<f64>>,
    /// Each tile's share of the attention.
    pub attention: Vec<Vec<f32>>,
}

/// One head's progress through a bag.
struct Pool<'a> {
    bag: lungscope_nn::Bag<'a>,
    scores: Vec<f32>,
}

/// Streams a bag, which must have a tile, through every head at once. The result is the members' mean.
pub(crate) fn read(members: &[Member], bag: &Bag, markers: &MarkerValues) -> Result<Reading> {
    fn start(decider: &Decider) -> Vec<Pool<'_>> {
        decider.heads.iter().map(|head| Pool { bag: head.bag(), scores: Vec::new() }).collect()
    }
    let mut pools = members.iter().map(|member| member.deciders.iter().map(start).collect_vec()).collect_vec();
    bag.stream(|rows| {
        pools.par_iter_mut().zip(members).for_each(|(pools, member)| {
            let mut rows = rows.to_vec();
            member.scaling.apply(&mut rows);
            pools.iter_mut().flatten().for_each(|pool| pool.scores.extend(pool.bag.push(&rows)));
        });
        Ok(())
    })?;
    let decide = |decision: usize| {
        let probabilities = members.iter().zip(&pools).map(|(member, pools)| {
            let decider = &member.deciders[decision];
            let extras = member.scaling.markers(markers, &decider.markers);
            decider.probabilities(pools[decision].iter().filter_map(|pool| pool.bag.finish(&extras)))
        });
        let heads = pools.iter().flat_map(|pools| &pools[decision]);
        let attention = mean(heads.map(|pool| softmax(pool.scores.iter().map(|&score| score.into()))));
        (mean(probabilities), attention.into_iter().map(|share| share as f32).collect_vec())
    };
    let (probabilities, attention) = (0..members[0].deciders.len()).map(decide).unzip();
    Ok(Reading { probabilities, attention })
}

/// The branch probabilities that each of `rows` would get at `decision` by itself, without markers.
pub(crate) fn read_tiles(members: &[Member], decision: usize, rows: &[f32]) -> Vec<Vec<f64>> {
    let branches = members[0].deciders[decision].spec.classes;
    let of_each_member = members.iter().map(|member| {
        let (decider, mut rows) = (&member.deciders[decision], rows.to_vec());
        member.scaling.apply(&mut rows);
        let extras = vec![0.0; decider.markers.len()];
        let logits = decider.heads.iter().map(|head| head.tile_logits(&rows, &extras)).collect_vec();
        let of_tile = |at| decider.probabilities(logits.iter().map(|logits| logits[at..at + branches].to_vec()));
        (0..logits[0].len()).step_by(branches).flat_map(of_tile).collect()
    });
    mean(of_each_member).chunks(branches).map(<[f64]>::to_vec).collect()
}
