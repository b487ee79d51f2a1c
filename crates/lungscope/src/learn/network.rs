//! Teaches whole networks from labelled tiles, then fits their rule for slides on all of each slide's tissue.

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;
use lungscope_nn::{Precision, TrainerSpec, Weights};
use lungscope_report::LearningCurve;
use lungscope_stats::fit_temperature;

use super::checkpoint::Epoch;
use super::epochs::{Run, Sample};
use super::{Taught, Teacher, calibrate_sets, diverged, final_sets};
use crate::cohort::Case;
use crate::cohort::split::{Lesson, Round, Subject};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::provenance::{EncoderIdentity, Method};
use crate::features::weights;
use crate::model::network::{self, Classifier, Network};
use crate::model::scope::Scope;
use crate::model::slide_rule::{Known, SlideRule, Tally};
use crate::model::verdict::{Safeguards, Verdict};
use crate::model::{Ensemble, softmax};
use crate::recipe::tree::Classes;
use crate::results::predictions::Prediction;
use crate::results::tiles::TilePredictions;
use crate::seeds::Seed;
use crate::tiles::labels::TileLabels;
use crate::tiles::store::TileStore;
use crate::{Recipe, files};

/// One labelled case, ready to learn from.
pub(crate) struct Example<'a> {
    pub case: &'a Case,
    pub subject: Subject,
    pub labels: &'a TileLabels,
    pub store: TileStore,
}

/// A cohort and a method. Cases are places in `examples`.
pub(crate) struct Course<'a> {
    pub recipe: &'a Recipe,
    pub classes: &'a Classes,
    pub examples: Vec<Example<'a>>,
    /// The tiling, and the encoder to start from.
    pub method: &'a Method,
    /// Holds checkpoints, and the features of networks that are not yet a model.
    pub workshop: &'a Path,
    pub context: &'a Context<'a>,
}

/// What one round's networks learnt and said.
struct Outcome {
    networks: Vec<Network>,
    curves: Vec<LearningCurve>,
    /// The class probabilities of validation cases, each from its own network.
    validated: Vec<(Subject, Vec<f64>)>,
    /// Those of the held-out cases that have tissue, by their places.
    held_out: Vec<(usize, Vec<f64>)>,
    tiles: Vec<TilePredictions>,
}

impl Teacher for Course<'_> {
    fn teach(&self, stage: &str, rounds: &[Round]) -> Result<Taught> {
        let (start, classes) = (&self.method.encoder, self.classes);
        let pretrained = (!start.is_seeded()).then(|| weights::fetch(start, self.context)).transpose()?;
        let sentinel = self.encode(&network::sentinel(self.method, self.context)?)?;
        let outcomes = (0..rounds.len()).map(|round| self.teach_round(stage, rounds, round, pretrained.as_ref()));
        let outcomes = outcomes.collect::<Result<Vec<_>>>()?;

        let (mut scopes, mut sets, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        for (number, (round, outcome)) in rounds.iter().zip(&outcomes).enumerate() {
            // One network's validation patients are too few to rule a class out, so folds lend each other theirs.
            let others = outcomes
                .iter()
                .enumerate()
                .filter(|(other, _)| *other != number)
                .flat_map(|(_, other)| &other.held_out);
            let lent =
                others.map(|(case, probabilities)| (self.examples[*case].subject, probabilities.clone())).collect_vec();
            let known = if lent.is_empty() { outcome.validated.clone() } else { lent };
            let bags =
                |cases: &[usize]| cases.iter().map(|&case| &sentinel[case]).filter(|bag| bag.tiles > 0).collect_vec();
            let safeguards = Safeguards {
                scope: Scope::fit(&bags(&round.lessons[0].train), &bags(&round.lessons[0].validation))?,
                conformal: calibrate_sets(known.into_iter(), classes, self.recipe),
            };
            let probabilities: HashMap<_, _> = outcome.held_out.iter().cloned().collect();
            for case in &round.held_out {
                let judge = |own: &Vec<f64>| Verdict::new(own.clone(), &sentinel[*case], classes, &safeguards);
                let verdict = probabilities.get(case).map_or(Ok(Verdict::inadequate()), judge)?;
                rows.push(Prediction::new(self.examples[*case].case, verdict, classes));
            }
            scopes.push(safeguards.scope);
            sets.push(safeguards.conformal);
        }
        let safeguards = Safeguards { scope: scopes.swap_remove(0), conformal: final_sets(&sets, &rows, classes) };
        let (mut networks, mut curves, mut tiles) = (Vec::new(), Vec::new(), Vec::new());
        for outcome in outcomes {
            networks.extend(outcome.networks);
            curves.extend(outcome.curves);
            tiles.extend(outcome.tiles);
        }
        Ok(Taught { ensemble: Ensemble::Networks(networks), safeguards, sets, rows, tiles, curves })
    }
}

impl Course<'_> {
    fn teach_round(
        &self,
        stage: &str,
        rounds: &[Round],
        round: usize,
        pretrained: Option<&Weights>,
    ) -> Result<Outcome> {
        let (classes, learners) = (self.classes, self.recipe.train.learners);
        let total = rounds.len() * learners;
        let (mut networks, mut curves, mut validated, mut bags) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (lesson, number) in rounds[round].lessons.iter().zip(round * learners + 1..) {
            let which = if total > 1 { format!(" {number} of {total}") } else { String::new() };
            let run = self.run(lesson, Seed(self.recipe.train.seed).and(number))?;
            let (weights, epochs) = run.train(&format!("{stage}{which}"), pretrained)?;
            curves.push(curve(format!("Network{which}"), &epochs, run.kept(&epochs)));
            let (network, own) = self.finish(&run, weights, lesson)?;
            for &case in lesson.validation.iter().filter(|&&case| own[case].tiles > 0) {
                let [probabilities, _] = network::read([(&network, &own[case])].into_iter(), classes)?;
                validated.push((self.examples[case].subject, probabilities));
            }
            networks.push(network);
            bags.push(own);
        }
        let (mut held_out, mut tiles) = (Vec::new(), Vec::new());
        for &at in rounds[round].held_out.iter().filter(|&&case| bags[0][case].tiles > 0) {
            let Example { case, labels, .. } = &self.examples[at];
            let [probabilities, of_tiles] =
                network::read(networks.iter().zip(bags.iter().map(|bags| &bags[at])), classes)?;
            held_out.push((at, probabilities));
            tiles.push(TilePredictions::new(case, &bags[0][at], labels, &of_tiles, classes, self.recipe)?);
        }
        Ok(Outcome { networks, curves, validated, held_out, tiles })
    }

    fn run(&self, lesson: &Lesson, seed: Seed) -> Result<Run<'_>> {
        let Self { recipe, classes, context, .. } = self;
        let stores = |cases: &[usize]| cases.iter().map(|&case| &self.examples[case].store).collect_vec();
        let samples = |cases: &[usize]| {
            let stores = stores(cases).into_iter();
            stores
                .flat_map(|store| store.classes().enumerate().map(move |(tile, class)| Sample { store, tile, class }))
                .collect_vec()
        };
        let train = samples(&lesson.train);
        let untaught = classes
            .names()
            .into_iter()
            .enumerate()
            .filter(|(class, _)| !train.iter().any(|sample| sample.class == *class));
        let untaught = untaught.map(|(_, name)| name).join(", ");
        if !untaught.is_empty() {
            let remedy = "Outline larger regions on more patients, or leave the class out with classes.drop";
            return Err(Error::Request(format!("the training patients have no tile of {untaught}. {remedy}")));
        }
        let precision = if context.precision == Precision::Int8 { Precision::Auto } else { context.precision };
        let spec = TrainerSpec {
            encoder: weights::spec(self.method.encoder.architecture, recipe.encoder.input, precision),
            classes: classes.leaves.len(),
            frozen_share: recipe.encoder.frozen as f32,
            frozen_norms: recipe.encoder.frozen_batch_norm,
            dropout: recipe.head.dropout as f32,
            optimiser: recipe.train.optimiser(),
            seed: seed.0,
        };
        let names = |cases: &[usize]| stores(cases).into_iter().map(|store| store.path.file_name()).collect_vec();
        let decisive =
            (recipe, self.method, seed.0, context.precision, names(&lesson.train), names(&lesson.validation));
        let checkpoint =
            self.workshop.join(&files::sha256(serde_json::to_vec(&decisive).expect("a key is plain data"))[..32]);
        Ok(Run { recipe, spec, train, validation: samples(&lesson.validation), checkpoint, context })
    }

    /// Calibrates a trained network, and encodes every case with it.
    fn finish(&self, run: &Run, weights: Weights, lesson: &Lesson) -> Result<(Network, Vec<Bag>)> {
        let classes = self.classes;
        let (logits, truth) =
            (run.validation_logits(&weights)?, run.validation.iter().map(|sample| sample.class).collect_vec());
        let temperature = fit_temperature(&logits.concat(), classes.leaves.len(), &truth, &vec![1.0; truth.len()]);
        let benign = logits.iter().zip(&truth).filter(|(_, class)| !classes.is_tumour(**class));
        let alarms = benign.map(|(logits, _)| {
            classes.tumour_probability(&softmax(logits.iter().map(|logit| logit / temperature))) > 0.5
        });
        let (alarms, benign) =
            alarms.fold((0.0, 0.0_f64), |(alarms, tiles), alarm| (alarms + f64::from(alarm), tiles + 1.0));
        let false_alarms = alarms / benign.max(1.0);

        let architecture = run.spec.encoder.architecture;
        let classifier = Classifier::of(&weights, classes.leaves.len(), architecture.features()).map_err(diverged)?;
        let name = format!("a trained {architecture}");
        let encoder = EncoderIdentity { name, sha256: weights::hash(&weights), ..self.method.encoder.clone() };
        let method = Method { tiles: self.method.tiles.clone(), encoder };
        let mut network =
            Network { method, weights, classifier, temperature, rule: SlideRule::fit(&[], false_alarms, classes) };
        let bags =
            self.encode(&network.extractor(&Context { cache: self.workshop.into(), ..self.context.clone() })?)?;
        let known = |(case, unseen): (&usize, bool)| {
            let label = self.examples[*case].subject.label;
            let tally = Tally::of(&network.tile_probabilities(&bags[*case])?, classes);
            Ok(Known {
                tally,
                is_tumour: !classes.tree.is_benign(label),
                unseen_class: classes.leaf_of(label).filter(|_| unseen),
            })
        };
        let cases =
            lesson.train.iter().map(|case| (case, false)).chain(lesson.validation.iter().map(|case| (case, true)));
        let known = cases.filter(|(case, _)| bags[**case].tiles > 0).map(known).collect::<Result<Vec<_>>>()?;
        network.rule = SlideRule::fit(&known, false_alarms, classes);
        Ok((network, bags))
    }

    fn encode(&self, extractor: &Extractor) -> Result<Vec<Bag>> {
        let (cases, mut bags) = (self.examples.iter().map(|example| example.case).collect_vec(), Vec::new());
        self.context.for_each_case(
            "Reading all tissue",
            &cases,
            |case| extractor.bag(case, case.weight()),
            |_, bag| bags.push(bag),
        );
        bags.into_iter().collect()
    }
}

fn curve(name: String, epochs: &[Epoch], kept: usize) -> LearningCurve {
    let epochs = epochs.iter().map(|epoch| lungscope_report::Epoch {
        training_loss: epoch.loss,
        validation_loss: epoch.validation.map(|(loss, _)| loss),
        validation_accuracy: epoch.validation.map(|(_, accuracy)| accuracy),
    });
    LearningCurve { name, epochs: epochs.collect(), kept: Some(kept) }
}
