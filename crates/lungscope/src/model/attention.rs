//! A member of an attention ensemble: what one round of training learnt, and how members together read a bag.

use itertools::Itertools;
use lungscope_nn::{Device, Head, HeadSpec, Weights};
use rayon::prelude::*;

use super::fusion::Fusion;
use super::scaling::Scaling;
use super::verdict::Opinion;
use super::{mean, softmax};
use crate::error::Result;
use crate::features::bag::Bag;
use crate::recipe::tree::Classes;

/// The heads of one decision. Their logits are averaged and then divided by the temperature.
pub(crate) struct Decider {
    pub spec: HeadSpec,
    pub fusion: Fusion,
    pub temperature: f64,
    pub weights: Vec<Weights>,
    heads: Vec<Head>,
}

impl Decider {
    pub fn new(
        device: &dyn Device,
        spec: HeadSpec,
        fusion: Fusion,
        temperature: f64,
        weights: Vec<Weights>,
    ) -> Result<Self, lungscope_nn::Error> {
        let heads = weights.iter().map(|weights| Head::new(device, &spec, weights)).try_collect()?;
        Ok(Self { spec, fusion, temperature, weights, heads })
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

/// One head's progress through a bag.
struct Pool<'a> {
    bag: lungscope_nn::Bag<'a>,
    scores: Vec<f32>,
}

/// Some members reading one bag, through every head at once. Its answers are their mean, and need a tile.
pub(crate) struct Reading<'a> {
    members: &'a [Member],
    /// By member, decision and learner.
    pools: Vec<Vec<Vec<Pool<'a>>>>,
}

impl<'a> Reading<'a> {
    pub fn start(members: &'a [Member]) -> Self {
        let start = |decider: &'a Decider| {
            decider.heads.iter().map(|head| Pool { bag: head.bag(), scores: Vec::new() }).collect()
        };
        Self { members, pools: members.iter().map(|member| member.deciders.iter().map(start).collect()).collect() }
    }

    pub fn of(members: &'a [Member], bag: &Bag) -> Result<Self> {
        let mut reading = Self::start(members);
        bag.stream(|rows| {
            reading.push(rows);
            Ok(())
        })?;
        Ok(reading)
    }

    pub fn push(&mut self, rows: &[f32]) {
        self.pools.par_iter_mut().zip(self.members).for_each(|(pools, member)| {
            let mut rows = rows.to_vec();
            member.scaling.apply(&mut rows);
            pools.iter_mut().flatten().for_each(|pool| pool.scores.extend(pool.bag.push(&rows).scores));
        });
    }

    /// Each class's probability from the tiles so far and these markers.
    pub fn probabilities(&self, markers: &[Option<f64>], classes: &Classes) -> Vec<f64> {
        let decide = |decision: usize| {
            mean(self.members.iter().zip(&self.pools).map(|(member, pools)| {
                let decider = &member.deciders[decision];
                let extras = decider.fusion.extras(markers);
                decider.probabilities(pools[decision].iter().filter_map(|pool| pool.bag.finish(&extras)))
            }))
        };
        classes.leaf_probabilities(&(0..classes.decisions.len()).map(decide).collect_vec())
    }

    /// The same, with each learner's own probabilities if they are `bagged`.
    pub fn opinion(&self, markers: &[Option<f64>], classes: &Classes, bagged: bool) -> Opinion {
        let of_learner = |member: &Member, pools: &[Vec<Pool>], learner: usize| {
            let decide = |(decider, pools): (&Decider, &Vec<Pool>)| {
                decider.probabilities(pools[learner].bag.finish(&decider.fusion.extras(markers)).into_iter())
            };
            classes.leaf_probabilities(&member.deciders.iter().zip(pools).map(decide).collect_vec())
        };
        let members = self.members.iter().zip(&self.pools).filter(|_| bagged);
        let learners = members
            .flat_map(|(member, pools)| (0..pools[0].len()).map(move |learner| of_learner(member, pools, learner)));
        Opinion { probabilities: self.probabilities(markers, classes), learners: learners.collect() }
    }

    /// For each decision, each tile's share of the attention.
    pub fn attention(&self) -> Vec<Vec<f32>> {
        let shares = |decision: usize| {
            let heads = self.pools.iter().flat_map(|pools| &pools[decision]);
            let shares = mean(heads.map(|pool| softmax(pool.scores.iter().map(|&score| score.into()))));
            shares.into_iter().map(|share| share as f32).collect()
        };
        (0..self.pools[0].len()).into_par_iter().map(shares).collect()
    }
}

/// The branch probabilities that each of `rows` would get at `decision` by itself, without markers.
pub(crate) fn read_tiles(members: &[Member], decision: usize, rows: &[f32]) -> Vec<Vec<f64>> {
    let branches = members[0].deciders[decision].spec.classes;
    let of_each_member = members.iter().map(|member| {
        let (decider, mut rows) = (&member.deciders[decision], rows.to_vec());
        member.scaling.apply(&mut rows);
        let extras = decider.fusion.extras(&[]);
        let logits = decider.heads.iter().map(|head| head.tile_logits(&head.bag().push(&rows), &extras)).collect_vec();
        let of_tile = |at| decider.probabilities(logits.iter().map(|logits| logits[at..at + branches].to_vec()));
        (0..logits[0].len()).step_by(branches).flat_map(of_tile).collect()
    });
    mean(of_each_member).chunks(branches).map(<[f64]>::to_vec).collect()
}
