//! Trains a network for each fold, decision and ensemble member, side by side, and then calibrates each fold.

use std::sync::Arc;

use itertools::{Itertools, iproduct, izip};
use lungscope_nn::{HeadSpec, Weights};
use rayon::prelude::*;

use super::member::MemberTraining;
use super::predict::{AttentionPredictor, FoldModel};
use super::{AttentionConfig, ablation};
use crate::base::error::Result;
use crate::base::files;
use crate::cohort::split::{Fold, TrainValSplit};
use crate::heads::casewise::{Example, InputScaling, labelled_at, member_seed};
use crate::heads::shared::fusion::Fusion;
use crate::heads::{Ablation, CohortBags, FitResult, FoldFit, Setup, Trainer};
use crate::recipe::Marker;
use crate::recipe::tree::{Classes, DecisionNode};

/// It owns its config, classes and markers, since ablations train with changed copies.
#[derive(Clone)]
pub(super) struct AttentionTrainer<'a> {
    pub config: AttentionConfig,
    pub setup: Setup<'a>,
    pub classes: Classes,
    pub markers: Vec<Marker>,
    pub examples: Arc<[Example<'a>]>,
    pub bags: CohortBags,
    /// Sets every feature to zero, to show what the markers can do alone.
    pub hides_features: bool,
}

impl Trainer for AttentionTrainer<'_> {
    fn fit(&self, stage: &str, folds: &[Fold]) -> Result<FitResult> {
        let scalings: Vec<_> = folds.par_iter().map(|fold| self.input_scaling(fold)).collect();
        let mut trained = self.train_networks(stage, izip!(0.., folds, &scalings).collect())?.into_iter();
        let mut of_fold = |fold: &Fold| {
            let of_decision = |_| trained.by_ref().take(fold.splits.len()).collect();
            self.classes.decisions.iter().map(of_decision).collect()
        };
        let uncalibrated = izip!(folds, scalings).map(|(fold, scaling)| (fold, scaling, of_fold(fold))).collect_vec();
        let calibrate = |(fold, scaling, weights)| self.calibrate(fold, scaling, weights);
        let calibrated: Vec<_> = uncalibrated.into_par_iter().map(calibrate).collect::<Result<_>>()?;
        let mut models = Vec::new();
        let mut fits = Vec::new();
        for (model, calibration) in calibrated {
            let model = Arc::new(model);
            let predictor = Box::new(self.predictor(vec![model.clone()]));
            fits.push(FoldFit { predictor, bags: vec![self.bags.clone()], calibration });
            models.push(model);
        }
        Ok(FitResult::new(self.predictor(models), fits))
    }

    fn ood_bags(&self, _training: &[usize]) -> CohortBags {
        self.bags.clone()
    }

    fn parts(&self, folds: &[Fold]) -> usize {
        folds.len()
    }

    fn fit_part(&self, stage: &str, folds: &[Fold], part: usize) -> Result<()> {
        files::prepare_folder(self.setup.checkpoint_dir)?;
        self.train_networks(stage, vec![(part, &folds[part], &self.input_scaling(&folds[part]))]).map(drop)
    }

    fn ablations(&self, folds: &[Fold]) -> Result<Vec<Ablation>> {
        if self.config.ablations { ablation::run(self, folds) } else { Ok(Vec::new()) }
    }
}

impl AttentionTrainer<'_> {
    fn predictor(&self, folds: Vec<Arc<FoldModel>>) -> AttentionPredictor {
        AttentionPredictor { folds, classes: self.classes.clone(), is_bagged: self.config.casewise.ensemble.bagging }
    }

    fn input_scaling(&self, fold: &Fold) -> InputScaling {
        let mut scaling = InputScaling::fit(fold, &self.examples, &self.markers, &self.classes, &self.config.casewise);
        if self.hides_features {
            scaling.features.gain.fill(0.0);
        }
        scaling
    }

    /// The weights by fold, then decision, then member. Each fold comes with its number.
    fn train_networks(&self, stage: &str, folds: Vec<(usize, &Fold, &InputScaling)>) -> Result<Vec<Weights>> {
        let casewise = &self.config.casewise;
        let jobs = iproduct!(folds, 0..self.classes.decisions.len(), 0..casewise.ensemble.members).collect_vec();
        let train = |&((number, fold, scaling), decision, member): &((usize, &Fold, &InputScaling), usize, usize)| {
            let split = &fold.splits[member];
            let node = &self.classes.decisions[decision];
            let fusion = &scaling.markers[decision];
            self.restore_or_train(&MemberTraining {
                cases: &labelled_at(node, &split.train, &self.examples, &self.classes),
                validation: &labelled_at(node, &split.validation, &self.examples, &self.classes),
                benign: &self.diluting_cases(split, node),
                tree: &self.classes.tree,
                init_weights: self.init_weights(fold, node, member),
                spec: self.spec(node, fusion),
                fusion,
                scaling: &scaling.features,
                seed: member_seed(self.setup.recipe, number, decision, member),
                config: &self.config,
                class_weights: self.setup.recipe.train.class_weights,
            })
        };
        let epochs = (jobs.len() * casewise.descent.epochs) as u64;
        self.setup.context.stage(stage, epochs, || jobs.par_iter().with_max_len(1).map(train).collect())
    }

    pub fn dilutes(&self) -> bool {
        self.config.dilutes(self.setup.recipe, &self.classes)
    }

    /// Whether this decision must find a little tumour in much benign tissue.
    pub fn finds_small_tumours(&self, decision: &DecisionNode) -> bool {
        self.dilutes() && self.classes.has_benign_beneath(decision)
    }

    /// The benign cases whose tiles may dilute the other cases at this decision.
    fn diluting_cases(&self, split: &TrainValSplit, decision: &DecisionNode) -> Vec<&Example<'_>> {
        if !self.finds_small_tumours(decision) {
            return Vec::new();
        }
        let examples = split.train.iter().map(|&case| &self.examples[case]);
        examples.filter(|example| self.classes.tree.is_benign(example.subject.label)).collect()
    }

    /// From the model given as `--init`: its network for the same decision if it has one, or else for its first.
    fn init_weights(&self, fold: &Fold, decision: &DecisionNode, member: usize) -> Option<&Weights> {
        let init_model = self.setup.init_model?;
        let name = self.classes.tree.name(decision.node);
        let is_same = |other: &DecisionNode| init_model.classes.tree.name(other.node) == name;
        let same = init_model.classes.decisions.iter().position(is_same).unwrap_or(0);
        let members = &init_model.predictor_as::<AttentionPredictor>()?.folds[fold.init_fold].decisions[same].weights;
        Some(&members[member % members.len()])
    }

    pub fn spec(&self, decision: &DecisionNode, fusion: &Fusion) -> HeadSpec {
        self.config.spec(self.bags[0].width, fusion.width(), decision.branches.len())
    }
}
