//! What is said and shown about one case. Each file adds one part of that to [`CaseResult`].

mod coverage;
mod estimate;
mod evidence;
mod lesion;
mod patterns;
mod report;
mod scope;
mod selection;
mod tile_checks;
mod wording;

use std::time::Instant;

use lungscope_report::{ReadProgress, TreeNode};

pub(crate) use report::used_markers;

use super::by_name::ByName;
use super::diagnosis::{Diagnosis, SourceHashes};
use crate::cohort::Case;
use crate::features::bag::Bag;
use crate::heads::TileView;
use crate::heads::tilewise::grad_cam::GradCam;
use crate::model::Model;
use crate::model::inference;
use crate::recipe::tree::{Branch, Classes};
use crate::validate::decision::Decision;
use crate::validate::safeguards::Safeguards;

/// All that is known about one diagnosed case.
pub(crate) struct CaseResult<'a> {
    pub model: &'a Model,
    pub case: &'a Case,
    pub bag: &'a Bag,
    /// In the features of the out-of-distribution detector.
    pub ood_bag: &'a Bag,
    pub decision: &'a Decision,
    pub view: &'a TileView,
    /// Tiles × classes, each tile by itself.
    pub tile_probabilities: &'a [f64],
    pub without_markers: Option<&'a Decision>,
    pub progress: Option<&'a ReadProgress>,
    /// When the report must be done.
    pub deadline: Option<Instant>,
}

impl<'a> CaseResult<'a> {
    pub fn new(
        model: &'a Model,
        case: &'a Case,
        output: &'a inference::ModelOutput,
        deadline: Option<Instant>,
    ) -> Self {
        let inference::ModelOutput { bag, ood_bag, decision, view, tile_probabilities, without_markers, progress } =
            output;
        Self {
            model,
            case,
            bag,
            ood_bag: ood_bag.as_ref().unwrap_or(bag),
            decision,
            view,
            tile_probabilities,
            without_markers: without_markers.as_ref(),
            progress: progress.as_ref(),
            deadline,
        }
    }

    /// The result as data, with these `notes`. It has no report yet.
    pub fn diagnosis(&self, notes: Vec<String>, source: SourceHashes, grad_cam: Option<&GradCam>) -> Diagnosis {
        let Self { model, case, bag, decision, .. } = self;
        let classes = &model.classes;
        let without_markers = self.without_markers.map(|decision| by_class(classes, &decision.probabilities));
        Diagnosis {
            case: case.id.clone(),
            status: decision.status,
            call: self.call(),
            prediction: self.prediction(),
            probabilities: by_class(classes, &decision.probabilities),
            possible: self.possible(),
            not_ruled_out: decision.not_ruled_out(classes),
            estimate: self.estimate(),
            tumour: decision.tumour,
            without_markers: without_markers.unwrap_or_default(),
            suspicious_tiles: Some(decision.suspicious),
            mixture: self.mixture(),
            unlike_training: self.unlikeness(),
            screen_positive: decision.screen,
            tiles: bag.tiles,
            tiles_read_closely: self.tiles_read_closely(),
            examined: self.share_examined(),
            unread_mm2: bag.coverage().unwrap_or_default().unread_mm2.clone(),
            explanation: self.explanation(),
            notes,
            synthetic_model: Some(model.recipe.synthetic),
            shares: self.class_map().map(|map| by_class(classes, &map.shares)).unwrap_or_default(),
            growth: self.growth(),
            seed: self.seed(grad_cam),
            source,
            report_path: None,
        }
    }

    /// Those of the lab that decided the case.
    fn safeguards(&self) -> &Safeguards {
        self.model.safeguards_of(self.decision.adaptation)
    }

    /// The name of the class or group that the model stands behind.
    pub fn call(&self) -> Option<String> {
        self.decision.call.map(|call| self.model.classes.tree.name(call).into())
    }

    /// The name of the likeliest class.
    pub fn prediction(&self) -> Option<String> {
        let classes = &self.model.classes;
        self.decision.prediction.map(|class| classes.tree.name(classes.leaves[class]).into())
    }

    /// The names of the classes that are not ruled out.
    pub fn possible(&self) -> Vec<String> {
        let names = self.model.classes.names().into_iter().zip(&self.decision.possible);
        names.filter(|(_, is_possible)| **is_possible).map(|(name, _)| name).collect()
    }

    /// The likeliest branch of each decision from the root down, with its probability. Empty if no tile was read.
    fn likeliest_path(&self) -> Vec<(&Branch, f64)> {
        if self.decision.prediction.is_none() {
            return Vec::new();
        }
        self.model.classes.likeliest_path(&self.decision.probabilities)
    }
}

/// Each class's name with its value.
pub(crate) fn by_class(classes: &Classes, values: &[f64]) -> ByName<f64> {
    classes.names().into_iter().zip(values.iter().copied()).collect()
}

/// The label tree with the probability of each node. `possible` says of each class whether it is not ruled out.
pub(crate) fn label_tree(classes: &Classes, probabilities: &[f64], possible: &[bool]) -> Vec<TreeNode> {
    let path = classes.likeliest_path(probabilities);
    nodes_of_decision(classes, 0, probabilities, possible, &path)
}

fn nodes_of_decision(
    classes: &Classes,
    decision: usize,
    probabilities: &[f64],
    possible: &[bool],
    path: &[(&Branch, f64)],
) -> Vec<TreeNode> {
    let node = |branch: &Branch| TreeNode {
        name: classes.tree.name(branch.shown).into(),
        probability: branch.probability(probabilities),
        followed: path.iter().any(|(followed, _)| followed.shown == branch.shown),
        possible: branch.next.is_none() && possible.get(branch.leaves[0]) == Some(&true),
        children: branch
            .next
            .map_or(Vec::new(), |next| nodes_of_decision(classes, next, probabilities, possible, path)),
    };
    classes.decisions[decision].branches.iter().map(node).collect()
}
