//! Starting from another model: what must fit, and how its split binds the new one.
//!
//! Each round starts from one round of the earlier model, and is tested on nobody whom that round saw.

use std::path::Path;

use itertools::Itertools;
use rayon::prelude::*;

use super::intake::Admitted;
use crate::base::context::Context;
use crate::base::error::{Error, Result, some_of};
use crate::cohort::split::{Fold, Partition, SplitAssignment, Splitter};
use crate::encoder;
use crate::model::training_set::Exposure;
use crate::model::{Ensemble, Model};
use crate::recipe::{HeadKind, Recipe, Split};

/// Opens the model to start from, if `recipe` can use it. A classical head reads its features as the model does,
/// so `recipe` then takes over its tiles, its encoder and its split.
pub(super) fn open(path: &Path, recipe: &mut Recipe, context: &Context) -> Result<Model> {
    let model = Model::open(path, context.device)?;
    if let (HeadKind::Classical, Ensemble::Networks(networks)) = (recipe.head.kind, &model.ensemble) {
        let theirs = model.recipe.clone();
        let layers = networks[0].method.encoder.architecture.layers();
        if recipe.head.layer.is_empty() {
            recipe.head.layer = layers.last().cloned().unwrap_or_default();
        }
        if !layers.iter().any(|layer| layer.eq_ignore_ascii_case(&recipe.head.layer)) {
            let layer = &recipe.head.layer;
            let known = layers.join(", ");
            return Err(Error::file(path, format!("has no layer \"{layer}\". Set head.layer to one of {known}")));
        }
        (recipe.tiles, recipe.encoder, recipe.split) = (theirs.tiles, theirs.encoder, theirs.split);
        recipe.synthetic |= theirs.synthetic;
        if recipe.classes == Default::default() && recipe.labels == theirs.labels {
            recipe.classes = theirs.classes;
        }
        return Ok(model);
    }
    let own = &recipe.head;
    let theirs = &model.recipe.head;
    let architecture = model.method.as_ref().map(|method| method.encoder.architecture);
    let misfit = match (own.kind, &model.ensemble, architecture) {
        (HeadKind::Classical, ..) => Some("has no network to take features from. Give a tile model".into()),
        (_, Ensemble::Classical(_), _) => Some("is a classical model, which can start no other".into()),
        (HeadKind::Attention, Ensemble::Networks(_), _) => {
            Some("is a tile model, which can start only another. Use a recipe whose head.kind is tile".into())
        }
        (HeadKind::Attention, ..) if (own.projection, own.attention) != (theirs.projection, theirs.attention) => {
            Some(format!(
                "has other layers. Set head.projection={} and head.attention={}",
                theirs.projection, theirs.attention
            ))
        }
        (HeadKind::Tile, _, None) => Some("learnt from stored features, so it has no encoder to start from".into()),
        (HeadKind::Tile, _, Some(architecture))
            if encoder::named_architecture(&recipe.encoder.name).is_some_and(|own| own != architecture) =>
        {
            Some(format!("has the encoder {architecture}, and the recipe another. Give --encoder {architecture}"))
        }
        _ => None,
    };
    let has_own_encoder = matches!(&model.ensemble, Ensemble::Networks(networks) if networks[0].has_own_encoder());
    if misfit.is_none() && own.kind == HeadKind::Tile && !has_own_encoder {
        context
            .progress
            .note(&format!("{} never trained its encoder, so it passes on only its split.", path.display()));
    }
    misfit.map_or(Ok(model), |cause: String| Err(Error::file(path, cause)))
}

/// What the earlier model has had to do with each case's group.
pub(super) struct Heritage {
    cases: Vec<Exposure>,
    rounds: usize,
}

impl Heritage {
    pub fn of(model: &Model, admitted: &[&Admitted], groups: &[usize]) -> Self {
        let own: Vec<_> = admitted
            .par_iter()
            .map(|own| model.training_set.exposure(&own.case.patient_key(), &own.fingerprint))
            .collect();
        let of_groups = groups.iter().zip(own).filter(|(_, own)| *own != Exposure::Unseen).into_group_map();
        let of_group = |group| {
            of_groups
                .get(&group)
                .map_or(Exposure::Unseen, |all| all.iter().copied().all_equal_value().unwrap_or(Exposure::Seen))
        };
        Self { cases: groups.iter().map(of_group).collect(), rounds: model.rounds() }
    }

    pub fn overlaps(&self) -> bool {
        self.cases.iter().any(|&case| case != Exposure::Unseen)
    }

    /// The earlier split where it applies, and a fresh one for strangers. Whom it saw throughout only trains.
    pub fn places(&self, splitter: &Splitter, split: &Split) -> Vec<SplitAssignment> {
        let inherits_folds = split.folds > 1 && self.rounds > 1;
        let fresh = match split.folds {
            1 => splitter.hold_out(split.test),
            folds => splitter.folds(if inherits_folds { self.rounds } else { folds }),
        };
        let place = |(&case, fresh): (&Exposure, SplitAssignment)| match case {
            Exposure::HeldOutIn(round) if inherits_folds => SplitAssignment::Fold(round),
            Exposure::HeldOutIn(0) if split.folds == 1 => SplitAssignment::Partition(Partition::Test),
            Exposure::Unseen | Exposure::HeldOutIn(0) => fresh,
            _ => SplitAssignment::Partition(Partition::Train),
        };
        self.cases.iter().zip(fresh).map(place).collect()
    }

    /// Gives each round an earlier one that saw none of its held-out cases, or says who stands in the way.
    pub fn assign_starts(&self, rounds: &mut [Fold], admitted: &[&Admitted]) -> Result<(), Vec<String>> {
        for (number, round) in rounds.iter_mut().enumerate() {
            let seen_by = |start| {
                round
                    .held_out
                    .iter()
                    .filter(move |&&case| ![Exposure::Unseen, Exposure::HeldOutIn(start)].contains(&self.cases[case]))
            };
            let starts = (0..self.rounds).map(|step| (number + step) % self.rounds);
            let start = starts.min_by_key(|&start| seen_by(start).count()).unwrap_or_default();
            let seen = some_of(seen_by(start).map(|&case| admitted[case].case.patient_name()).unique());
            if !seen.is_empty() {
                return Err(vec![format!(
                    "the model to start from was trained on these held-out patients: {seen}. Move them to training"
                )]);
            }
            round.start = start;
        }
        if rounds.iter().all(|round| round.held_out.is_empty()) {
            return Err(vec!["has no patient to test on whom the model to start from has not seen. Add some".into()]);
        }
        Ok(())
    }
}
