//! One network, from where it starts to its calibration and its rule for slides.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use lungscope_nn::{Precision, TrainerSpec, Weights};
use lungscope_report::LearningCurve;
use lungscope_stats::fit_temperature;
use rayon::prelude::*;

use super::epochs::{Run, Sample};
use super::{Course, linear};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::seeds::Seed;
use crate::cohort::split::TrainValSplit;
use crate::encoder;
use crate::encoder::EncoderIdentity;
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::provenance::FeatureSpec;
use crate::heads::tilewise::overlap::{
    Candidate, {self},
};
use crate::learn::diverged;
use crate::model::network::{
    Classifier, Network, {self},
};
use crate::model::slide_rule::{Known, SlideRule, Tally};
use crate::model::{Ensemble, softmax};

/// The encoder that some rounds start from.
pub(super) struct Start<'a> {
    method: FeatureSpec,
    /// Its weights, if an earlier model trained them.
    trained: Option<&'a Weights>,
    pub frozen: Option<Frozen<'a>>,
}

/// The work of an encoder that no learner changes.
pub(super) struct Frozen<'a> {
    bags: Arc<Vec<Bag>>,
    /// Of each store's tiles, by its path.
    features: HashMap<&'a Path, Vec<f32>>,
    /// Whether a network has taken the trained encoder's weights into the model.
    is_stored: Cell<bool>,
}

pub(super) struct Learnt {
    pub network: Network,
    /// Every case, in the features of its encoder.
    pub bags: Arc<Vec<Bag>>,
    pub curve: LearningCurve,
}

impl<'a> Start<'a> {
    /// `round` is that of the earlier model, if there is one.
    pub fn of(course: &'a Course, round: usize) -> Result<Self> {
        let Course { recipe, method, context, .. } = course;
        let earlier = course.earlier.and_then(|model| {
            let Ensemble::Networks(networks) = &model.ensemble else { return None };
            Some(network::holder(networks, round * model.recipe.train.learners))
        });
        let encoder = earlier.map_or(&method.encoder, |network| &network.method.encoder);
        let method = FeatureSpec {
            tiles: method.tiles.clone(),
            encoder: EncoderIdentity { input: recipe.encoder.input, ..encoder.clone() },
        };
        let trained = earlier.filter(|network| network.has_own_encoder()).map(|network| &network.weights);
        if recipe.encoder.frozen < 1.0 {
            return Ok(Self { method, trained, frozen: None });
        }
        let loaded = match trained {
            Some(trained) => encoder::prepare(&method.encoder, context, || Ok(trained))?,
            None => encoder::load(&method.encoder, context)?,
        };
        let extractor = Extractor::new(method.clone(), loaded, context)?;
        let stores = course.examples.iter().flat_map(|example| &example.stores).collect_vec();
        let features = context.stage("Encoding training tiles", stores.len() as u64, || {
            let encode = |store| linear::encode(store, &extractor).inspect(|_| context.progress.advance(1));
            stores.par_iter().map(|&store| Ok((store.path.as_path(), encode(store)?))).collect::<Result<_>>()
        })?;
        let frozen = Frozen {
            bags: Arc::new(course.encode(&extractor, Extractor::bag)?),
            features,
            is_stored: Cell::new(false),
        };
        Ok(Self { method, trained, frozen: Some(frozen) })
    }
}

impl Course<'_> {
    /// Trains the learner of this `number`.
    pub(super) fn learn(&self, stage: &str, split: &TrainValSplit, number: usize, start: &Start) -> Result<Learnt> {
        let run = self.run(split, number, start)?;
        let mut method = start.method.clone();
        let width = method.encoder.architecture.features();
        let (weights, epochs, logits) = match &start.frozen {
            Some(Frozen { features, is_stored, .. }) => {
                let features = |sample: &Sample| &features[sample.store.path.as_path()][sample.tile * width..][..width];
                let (last_layer, epochs) = run.train_last_layer(&features)?;
                let classifier = Classifier::of(&last_layer, run.spec.classes, width).map_err(diverged)?;
                let logits = run.validation.iter().map(|sample| classifier.logits(features(sample))).collect();
                let mut weights = start.trained.filter(|_| !is_stored.replace(true)).cloned().unwrap_or_default();
                classifier.put_in(&mut weights);
                (weights, epochs, logits)
            }
            None => {
                let is_public = start.trained.is_none() && !method.encoder.is_seeded();
                let public = is_public.then(|| encoder::fetch(&method.encoder, self.context)).transpose()?;
                let (weights, epochs) = run.train(stage, start.trained.or(public.as_ref()))?;
                (method.encoder.name, method.encoder.sha256) =
                    (format!("a trained {}", method.encoder.architecture), encoder::hash(&weights));
                let logits = run.validation_logits(&weights)?;
                (weights, epochs, logits)
            }
        };
        let (temperature, false_alarms) = self.calibrate(&logits, &run.validation);
        let classifier = Classifier::of(&weights, run.spec.classes, width).map_err(diverged)?;
        let mut network =
            Network { method, weights, classifier, temperature, rule: SlideRule::fit(&[], false_alarms, self.classes) };
        let bags = match &start.frozen {
            Some(frozen) => frozen.bags.clone(),
            None => Arc::new(self.encode(
                &network.extractor(&Context { cache: self.workshop.into(), ..self.context.clone() })?,
                Extractor::bag,
            )?),
        };
        network.rule = SlideRule::fit(&self.known(&network, &bags, split)?, false_alarms, self.classes);
        let curve = LearningCurve {
            name: String::new(),
            kept: Some(run.kept(&epochs)),
            epochs: epochs.into_iter().map_into().collect(),
        };
        Ok(Learnt { network, bags, curve })
    }

    /// The cases' tiles on the slides' own grids, and with `overlapping` the others too, each with its patient.
    fn samples(&self, cases: &[usize], overlapping: bool) -> Vec<(Sample<'_>, Candidate)> {
        let mut samples = Vec::new();
        for (draw, &case) in cases.iter().enumerate() {
            // A patient whom bagging draws twice counts twice, up to the cap each time.
            let repeat = cases[..draw].iter().rev().take_while(|&&earlier| earlier == case).count();
            let example = &self.examples[case];
            let patient = self.examples[case].subject.group + repeat * self.examples.len();
            for store in example.stores.iter().take(if overlapping { usize::MAX } else { 1 }) {
                let of_tile = |(tile, class)| {
                    (Sample { store, tile, class }, Candidate { class, patient, overlap: store.overlap(tile) })
                };
                samples.extend(store.classes().enumerate().map(of_tile));
            }
        }
        samples
    }

    fn run(&self, split: &TrainValSplit, number: usize, start: &Start) -> Result<Run<'_>> {
        let Self { recipe, classes, context, .. } = self;
        let (samples, candidates): (Vec<_>, Vec<_>) = self.samples(&split.train, true).into_iter().unzip();
        let train =
            overlap::choose(&candidates, recipe.train.max_tiles).into_iter().map(|at| samples[at]).collect_vec();
        let untaught = classes
            .names()
            .into_iter()
            .enumerate()
            .filter(|(class, _)| !train.iter().any(|sample| sample.class == *class));
        let untaught = untaught.map(|(_, name)| name).collect_vec();
        if !untaught.is_empty() {
            let names = untaught.join(", ");
            let setting = recipe.classes.setting_to_drop(&untaught);
            let remedy = format!("Annotate larger regions on more patients, or give {setting}");
            return Err(Error::Request(format!("the training patients have no tile of {names}. {remedy}")));
        }
        let precision = if context.precision == Precision::Int8 { Precision::Auto } else { context.precision };
        let spec = TrainerSpec {
            encoder: encoder::spec(start.method.encoder.architecture, recipe.encoder.input, precision),
            classes: classes.leaves.len(),
            frozen_share: recipe.encoder.frozen as f32,
            frozen_norms: recipe.encoder.frozen_batch_norm,
            dropout: recipe.head.dropout as f32,
            optimiser: recipe.train.optimiser(),
            seed: Seed(recipe.train.seed).and(number).0,
        };
        let names = |cases: &[usize]| {
            cases.iter().flat_map(|&case| &self.examples[case].stores).map(|store| store.path.file_name()).collect_vec()
        };
        let decisive =
            (recipe, &start.method, number, context.precision, names(&split.train), names(&split.validation));
        let checkpoint = self.workshop.join(files::name_for(decisive));
        let validation = self.samples(&split.validation, false).into_iter().map(|(sample, _)| sample).collect();
        Ok(Run { recipe, spec, train, validation, checkpoint, context })
    }

    /// The temperature for tiles, and the share of benign validation tiles that are then taken for tumour.
    fn calibrate(&self, logits: &[Vec<f64>], validation: &[Sample]) -> (f64, f64) {
        let classes = self.classes;
        let truth = validation.iter().map(|sample| sample.class).collect_vec();
        let temperature = fit_temperature(&logits.concat(), classes.leaves.len(), &truth, &vec![1.0; truth.len()]);
        let benign = logits
            .iter()
            .zip(&truth)
            .filter(|(_, class)| !classes.is_tumour(**class))
            .map(|(logits, _)| logits)
            .collect_vec();
        let is_alarm = |logits: &&&Vec<f64>| {
            classes.tumour_probability(&softmax(logits.iter().map(|logit| logit / temperature))) > 0.5
        };
        (temperature, benign.iter().filter(is_alarm).count() as f64 / benign.len().max(1) as f64)
    }

    /// What the network makes of its own patients' whole slides.
    fn known(&self, network: &Network, bags: &[Bag], split: &TrainValSplit) -> Result<Vec<Known>> {
        let classes = self.classes;
        let known = |&(case, unseen): &(usize, bool)| {
            let label = self.examples[case].subject.label;
            let tally = Tally::of(&network.tile_probabilities(&bags[case])?, classes);
            Ok(Known {
                tally,
                is_tumour: !classes.tree.is_benign(label),
                unseen_class: classes.leaf_of(label).filter(|_| unseen),
            })
        };
        let cases = split
            .train
            .iter()
            .dedup()
            .map(|&case| (case, false))
            .chain(split.validation.iter().map(|&case| (case, true)));
        cases.filter(|(case, _)| bags[*case].tiles > 0).collect_vec().par_iter().map(known).collect()
    }
}
