//! A member of an attention ensemble: what one round of training learnt, and how members together read a bag.

use std::ops::Range;

use itertools::{Itertools, izip};
use lungscope_nn::{AttentionHead, Device, HeadSpec, TileAttention, Weights};
use rayon::prelude::*;

use super::fusion::Fusion;
use super::scaling::Scaling;
use super::{mean, softmax};
use crate::base::error::Result;
use crate::features::bag::Bag;
use crate::recipe::tree::Classes;
use crate::validate::decision::Scores;

/// The log weight of a benign tile in a decision between tumours. It counts only if no tile leans to tumour.
const BENIGN_LOG_WEIGHT: f32 = -30.0;

/// The heads of one decision. Their logits are averaged and then divided by the temperature.
pub(crate) struct Decider {
    pub spec: HeadSpec,
    pub fusion: Fusion,
    pub temperature: f64,
    /// Whether it pools only the tiles that the first decision takes for tumour.
    pub pools_tumour_only: bool,
    pub weights: Vec<Weights>,
    heads: Vec<AttentionHead>,
}

impl Decider {
    /// It starts uncalibrated, and pools all tiles.
    pub fn new(
        device: &dyn Device,
        spec: HeadSpec,
        fusion: Fusion,
        weights: Vec<Weights>,
    ) -> Result<Self, lungscope_nn::Error> {
        let heads = weights.iter().map(|weights| AttentionHead::new(device, &spec, weights)).try_collect()?;
        Ok(Self { spec, fusion, temperature: 1.0, pools_tumour_only: false, weights, heads })
    }

    pub fn probabilities(&self, logits: &[f64]) -> Vec<f64> {
        softmax(logits.iter().map(|logit| logit / self.temperature))
    }

    /// Each tile's branch probabilities by itself and without markers, from some heads and what each made of the tiles.
    fn tile_probabilities(&self, heads: &[AttentionHead], attended: &[TileAttention]) -> Vec<Vec<f64>> {
        let extras = self.fusion.extras(&[]);
        let logits = mean_logits(izip!(heads, attended).map(|(head, tiles)| head.tile_logits(tiles, &extras)));
        logits.chunks(self.spec.classes).map(|tile| self.probabilities(tile)).collect()
    }
}

fn mean_logits(of_each_head: impl Iterator<Item = Vec<f32>>) -> Vec<f64> {
    mean(of_each_head.map(|logits| logits.into_iter().map(f64::from).collect()))
}

pub(crate) struct Member {
    pub scaling: Scaling,
    /// One for each decision.
    pub deciders: Vec<Decider>,
}

/// One head's progress through a bag.
struct Pool<'a> {
    bag: lungscope_nn::AttentionPool<'a>,
    scores: Vec<f32>,
}

/// Some of one member's learners reading one bag.
pub(crate) struct MemberReading<'a> {
    member: &'a Member,
    learners: Range<usize>,
    classes: &'a Classes,
    /// By decision and learner.
    pools: Vec<Vec<Pool<'a>>>,
}

impl<'a> MemberReading<'a> {
    pub fn start(member: &'a Member, learners: Range<usize>, classes: &'a Classes) -> Self {
        let start = |decider: &'a Decider| {
            decider.heads[learners.clone()].iter().map(|head| Pool { bag: head.pool(), scores: Vec::new() }).collect()
        };
        Self { pools: member.deciders.iter().map(start).collect(), member, learners, classes }
    }

    /// Adds tiles, and gives their own probabilities as tiles × classes.
    pub fn push(&mut self, rows: &[f32]) -> Vec<f64> {
        let mut rows = rows.to_vec();
        self.member.scaling.apply(&mut rows);
        // Branch probabilities by decision and tile.
        let mut decided: Vec<Vec<Vec<f64>>> = Vec::new();
        for (decider, pools) in izip!(&self.member.deciders, &mut self.pools) {
            let log_weights = match decided.first() {
                Some(first) if decider.pools_tumour_only => tumour_log_weights(first, self.classes),
                _ => Vec::new(),
            };
            let attended = pools.iter_mut().map(|pool| pool.bag.push_weighted(&rows, &log_weights)).collect_vec();
            izip!(pools, &attended).for_each(|(pool, tiles)| pool.scores.extend(&tiles.scores));
            decided.push(decider.tile_probabilities(&decider.heads[self.learners.clone()], &attended));
        }
        let tiles = decided[0].len();
        let of_tile = |tile: usize| {
            let branches = decided.iter_mut().map(|decision| std::mem::take(&mut decision[tile])).collect_vec();
            self.classes.leaf_probabilities(&branches)
        };
        (0..tiles).flat_map(of_tile).collect()
    }

    /// The learners' mean logits for a decision, from the tiles so far and these markers.
    pub fn logits(&self, decision: usize, markers: &[Option<f64>]) -> Vec<f64> {
        self.logits_of(&self.pools[decision], decision, markers)
    }

    fn logits_of(&self, pools: &[Pool], decision: usize, markers: &[Option<f64>]) -> Vec<f64> {
        let extras = self.member.deciders[decision].fusion.extras(markers);
        mean_logits(pools.iter().filter_map(|pool| pool.bag.finish(&extras)))
    }

    /// Each learner's own class probabilities.
    fn votes(&self, markers: &[Option<f64>]) -> Vec<Vec<f64>> {
        let of_learner = |learner: usize| {
            let decide = |(decision, decider): (usize, &Decider)| {
                decider.probabilities(&self.logits_of(&self.pools[decision][learner..=learner], decision, markers))
            };
            self.classes.leaf_probabilities(&self.member.deciders.iter().enumerate().map(decide).collect_vec())
        };
        (0..self.learners.len()).map(of_learner).collect()
    }
}

/// Each tile's log weight among tumour tiles, from its branch probabilities at the first decision.
fn tumour_log_weights(tiles: &[Vec<f64>], classes: &Classes) -> Vec<f32> {
    let branches = classes.decisions[0].branches.iter();
    let benign =
        branches.positions(|branch| !branch.leaves.iter().any(|&class| classes.is_tumour(class))).collect_vec();
    let is_benign = |tile: &[f64]| benign.iter().map(|&branch| tile[branch]).sum::<f64>() >= 0.5;
    tiles.iter().map(|tile| if is_benign(tile) { BENIGN_LOG_WEIGHT } else { 0.0 }).collect()
}

/// Some members reading one bag, through every head at once. Its answers are their mean, and need a tile.
pub(crate) struct Reading<'a> {
    members: Vec<MemberReading<'a>>,
    classes: &'a Classes,
    /// As [`Scores::tiles`].
    tiles: Vec<f64>,
}

impl<'a> Reading<'a> {
    pub fn start(members: &'a [Member], classes: &'a Classes) -> Self {
        let start = |member: &'a Member| MemberReading::start(member, 0..member.deciders[0].heads.len(), classes);
        Self { members: members.iter().map(start).collect(), classes, tiles: Vec::new() }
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
        let of_each_member: Vec<_> = self.members.par_iter_mut().map(|member| member.push(rows)).collect();
        self.tiles.extend(mean(of_each_member.into_iter()));
    }

    /// Each class's probability from the tiles so far and these markers.
    pub fn probabilities(&self, markers: &[Option<f64>]) -> Vec<f64> {
        let decide = |decision: usize| {
            let of_member = |reading: &MemberReading| {
                reading.member.deciders[decision].probabilities(&reading.logits(decision, markers))
            };
            mean(self.members.iter().map(of_member))
        };
        self.classes.leaf_probabilities(&(0..self.classes.decisions.len()).map(decide).collect_vec())
    }

    /// The same, with each learner's own probabilities if they are `bagged`.
    pub fn scores(&self, markers: &[Option<f64>], bagged: bool) -> Scores {
        let voters = if bagged { &self.members[..] } else { &[] };
        let learners = voters.iter().flat_map(|member| member.votes(markers)).collect();
        Scores { probabilities: self.probabilities(markers), learners, tiles: self.tiles.clone() }
    }

    /// For each decision, each tile's share of the attention.
    pub fn attention(&self) -> Vec<Vec<f32>> {
        let shares = |decision: usize| {
            let heads = self.members.iter().flat_map(|member| &member.pools[decision]);
            let shares = mean(heads.map(|pool| softmax(pool.scores.iter().map(|&score| score.into()))));
            shares.into_iter().map(|share| share as f32).collect()
        };
        (0..self.classes.decisions.len()).into_par_iter().map(shares).collect()
    }
}
