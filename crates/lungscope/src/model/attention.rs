//! A member of an attention ensemble: what one round of training learnt, and how members together read a bag.

use itertools::{Itertools, izip};
use lungscope_nn::{Attended, Device, Head, HeadSpec, Weights};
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

    /// Each tile's branch probabilities by itself and without markers, from some heads and what each made of the tiles.
    fn tile_probabilities(&self, heads: &[Head], attended: &[Attended]) -> Vec<Vec<f64>> {
        let extras = self.fusion.extras(&[]);
        let logits = izip!(heads, attended).map(|(head, tiles)| head.tile_logits(tiles, &extras));
        let logits = mean(logits.map(|logits| logits.into_iter().map(f64::from).collect()));
        let of_tile = |tile: &[f64]| softmax(tile.iter().map(|logit| logit / self.temperature));
        logits.chunks(self.spec.classes).map(of_tile).collect()
    }
}

pub(crate) struct Member {
    pub scaling: Scaling,
    /// One for each decision.
    pub deciders: Vec<Decider>,
}

impl Member {
    /// Tiles × classes for `rows`, by one learner alone.
    pub fn tile_probabilities(&self, learner: usize, mut rows: Vec<f32>, classes: &Classes) -> Vec<f64> {
        self.scaling.apply(&mut rows);
        let decide = |decider: &Decider| {
            let head = &decider.heads[learner];
            decider.tile_probabilities(std::slice::from_ref(head), &[head.bag().push(&rows)])
        };
        of_classes(self.deciders.iter().map(decide).collect(), classes)
    }
}

/// Tiles × classes, from branch probabilities by decision and tile.
fn of_classes(mut decisions: Vec<Vec<Vec<f64>>>, classes: &Classes) -> Vec<f64> {
    let tiles = decisions[0].len();
    let of_tile = |tile: usize| {
        let branches = decisions.iter_mut().map(|tiles| std::mem::take(&mut tiles[tile])).collect_vec();
        classes.leaf_probabilities(&branches)
    };
    (0..tiles).flat_map(of_tile).collect()
}

/// One head's progress through a bag.
struct Pool<'a> {
    bag: lungscope_nn::Bag<'a>,
    scores: Vec<f32>,
}

/// Some members reading one bag, through every head at once. Its answers are their mean, and need a tile.
pub(crate) struct Reading<'a> {
    members: &'a [Member],
    classes: &'a Classes,
    /// By member, decision and learner.
    pools: Vec<Vec<Vec<Pool<'a>>>>,
    /// As [`Opinion::tiles`].
    tiles: Vec<f64>,
}

impl<'a> Reading<'a> {
    pub fn start(members: &'a [Member], classes: &'a Classes) -> Self {
        let start = |decider: &'a Decider| {
            decider.heads.iter().map(|head| Pool { bag: head.bag(), scores: Vec::new() }).collect()
        };
        let pools = members.iter().map(|member| member.deciders.iter().map(start).collect()).collect();
        Self { members, classes, pools, tiles: Vec::new() }
    }

    pub fn of(members: &'a [Member], classes: &'a Classes, bag: &Bag) -> Result<Self> {
        let mut reading = Self::start(members, classes);
        bag.stream(|rows| {
            reading.push(rows);
            Ok(())
        })?;
        Ok(reading)
    }

    pub fn push(&mut self, rows: &[f32]) {
        let of_each_member = self.pools.par_iter_mut().zip(self.members).map(|(pools, member)| {
            let mut rows = rows.to_vec();
            member.scaling.apply(&mut rows);
            let decide = |(decider, pools): (&Decider, &mut Vec<Pool>)| {
                let attended = pools.iter_mut().map(|pool| pool.bag.push(&rows)).collect_vec();
                izip!(pools, &attended).for_each(|(pool, tiles)| pool.scores.extend(&tiles.scores));
                decider.tile_probabilities(&decider.heads, &attended)
            };
            of_classes(member.deciders.iter().zip(pools).map(decide).collect(), self.classes)
        });
        let of_each_member: Vec<_> = of_each_member.collect();
        self.tiles.extend(mean(of_each_member.into_iter()));
    }

    /// Each class's probability from the tiles so far and these markers.
    pub fn probabilities(&self, markers: &[Option<f64>]) -> Vec<f64> {
        let classes = self.classes;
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
    pub fn opinion(&self, markers: &[Option<f64>], bagged: bool) -> Opinion {
        let of_learner = |member: &Member, pools: &[Vec<Pool>], learner: usize| {
            let decide = |(decider, pools): (&Decider, &Vec<Pool>)| {
                decider.probabilities(pools[learner].bag.finish(&decider.fusion.extras(markers)).into_iter())
            };
            self.classes.leaf_probabilities(&member.deciders.iter().zip(pools).map(decide).collect_vec())
        };
        let members = self.members.iter().zip(&self.pools).filter(|_| bagged);
        let learners = members
            .flat_map(|(member, pools)| (0..pools[0].len()).map(move |learner| of_learner(member, pools, learner)));
        Opinion { probabilities: self.probabilities(markers), learners: learners.collect(), tiles: self.tiles.clone() }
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
