//! A model that is asked again about a case that it has answered.

use std::path::Path;

use lungscope_report::{ClassMap, Highlights, MarkerValue, Measure, TreeNode};
use lungscope_slide::Tiling;

use super::CaseFile;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::cohort::Case;
use crate::features::precision::with_fitting_precision;

use crate::model::Model;
use crate::model::inference::Inference;
use crate::model::training_set::Exposure;
use crate::results::case::{CaseResult, by_class, label_tree, used_markers};
use crate::results::diagnosis::Growth;
use crate::results::folder::answer::Answer;
use crate::results::folder::cases::{Job, StoredCase};
use crate::results::folder::sources::model_file;
use crate::validate::decision::Decision;

/// Another processor's arithmetic moves a probability by less than this. Another model or other features move it more.
const AGREEMENT: f64 = 0.05;

/// A model, or the part of its ensemble that one fold trained.
pub struct OpenModel(pub(super) Model);

/// What a model made of a slide's tiles.
pub struct TileEvidence {
    /// The x and y of each tile's top left corner, in level-0 pixels.
    pub corners: Vec<[i64; 2]>,
    /// The side of a tile.
    pub side: f64,
    /// Each tile's share of each decision's attention, or its probability of each class.
    pub measurements: Vec<(Measure, Vec<f32>)>,
    /// For a tile model, the class of each tile.
    pub classes: Option<ClassMap>,
    /// The telling and the suspicious tiles.
    pub highlights: Highlights,
    /// For a model of growth patterns, their shares and the grade.
    pub growth: Option<Growth>,
}

impl OpenModel {
    /// Opens a model's file, or the folder that `train` wrote. Fails unless it has the hash `content`, if one is given.
    pub fn open(path: &Path, content: Option<&str>, context: &Context) -> Result<Self> {
        let path = &model_file(path);
        if let Some(content) = content
            && !files::is_recorded_as(path, content)?
        {
            return Err(Error::file(path, "is no longer the model that gave this answer. Give that one as --model"));
        }
        Model::open(path, context.device).map(Self)
    }

    /// The fold that held out the case's patient. Fails if the model does not say.
    pub fn fold_holding_out(&self, case: &CaseFile) -> Result<usize> {
        match self.0.training_set.exposure(&case.0.patient_key(), "") {
            Exposure::HeldOutIn(fold) if fold < self.0.predictor.folds() => Ok(fold),
            _ => Err(Error::Request("The model does not say which fold held out this patient".into())),
        }
    }

    /// Only the ensemble members and the thresholds of this fold. If there is no such fold, all of them.
    pub fn into_fold(self, fold: usize) -> Self {
        let mut model = self.0;
        if fold < model.predictor.folds() {
            model.predictor = model.predictor.of_fold(fold);
        }
        if let Some(rules) = model.fold_rules.get(fold) {
            model.safeguards.calibration.conformal = rules.conformal.clone();
            model.safeguards.tile_rules = rules.tile_rules.clone();
        }
        Self(model)
    }

    /// Whether it was trained on synthetic data.
    pub fn is_synthetic(&self) -> bool {
        self.0.recipe.synthetic
    }

    /// Whether it has been adapted to another lab.
    pub fn is_adapted(&self) -> bool {
        !self.0.adaptations.is_empty()
    }

    /// Whether it reads CT scans.
    pub fn reads_scans(&self) -> bool {
        self.0.recipe.is_for_ct()
    }

    /// Whether its classes are growth patterns.
    pub fn finds_growth_patterns(&self) -> bool {
        self.0.recipe.patterns.is_some()
    }

    /// What to bear in mind about all its answers.
    pub fn cautions(&self) -> &[String] {
        &self.0.cautions
    }

    /// How it cuts a slide into tiles.
    pub fn tiling(&self) -> Tiling {
        self.0.recipe.tiling()
    }

    /// Every label of its tree. A model of a number or of survival has none.
    pub fn labels(&self) -> Vec<String> {
        self.0.classes.tree.names().filter(|_| self.0.predicts_classes()).map(String::from).collect()
    }

    /// Whether two labels or aliases are the same, or one lies within the other, as LUAD does within NSCLC.
    pub fn labels_agree(&self, first: &str, second: &str) -> bool {
        let tree = &self.0.classes.tree;
        let nodes = tree.find(first).zip(tree.find(second));
        nodes.is_some_and(|(first, second)| tree.is_within(first, second) || tree.is_within(second, first))
    }

    /// Its label tree with the probabilities of `answer`, if those are of its classes.
    pub fn label_tree(&self, answer: &Answer) -> Option<Vec<TreeNode>> {
        let classes = &self.0.classes;
        let possible: Vec<_> = classes.names().iter().map(|class| answer.possible.contains(class)).collect();
        Some(label_tree(classes, &answer.probabilities_of(classes)?, &possible))
    }

    /// The markers that it uses, each with the value that the case had, and with its categories if it has any.
    ///
    /// Empty if the folder does not record the values, since a blank would pass for a missing one.
    pub fn markers_of(&self, stored: &StoredCase) -> Vec<(MarkerValue, Vec<String>)> {
        let Some(source) = &stored.source else { return Vec::new() };
        used_markers(&self.0, &source.markers).map(|(marker, value)| (value, marker.values.clone())).collect()
    }

    /// Fails unless it can read a slide under a time budget.
    pub fn check_takes_budget(&self) -> Result<()> {
        self.0.check_takes_budget()
    }

    /// Fails unless its encoder can be loaded. `weights` names a local copy, which is then kept in the cache.
    pub fn check_encoder(&self, weights: Option<&str>, context: &Context) -> Result<()> {
        Inference::new(&self.0, &[Case::default()], weights, context).map(drop)
    }

    /// The answer, without a status, that these probabilities of its classes give while a slide is being read.
    pub fn interim_answer(&self, probabilities: &[f64]) -> Answer {
        let classes = &self.0.classes;
        Answer {
            prediction: Some(classes.tree.name(classes.leaves[classes.predict(probabilities)]).into()),
            probabilities: by_class(classes, probabilities),
            ..Answer::default()
        }
    }

    /// Fails unless `fresh` has the probabilities of `recorded`, but for another processor's arithmetic.
    pub fn check_reproduces(&self, recorded: &Answer, fresh: &Answer) -> Result<()> {
        let estimates = recorded.estimate.zip(fresh.estimate).map(|(recorded, fresh)| [recorded.value, fresh.value]);
        let has_same_estimate =
            estimates.is_none_or(|[recorded, fresh]| (recorded - fresh).abs() <= AGREEMENT * recorded.abs().max(1.0));
        let [recorded, fresh] =
            [recorded, fresh].map(|answer| answer.probabilities_of(&self.0.classes).unwrap_or_default());
        let is_near = recorded.iter().zip(&fresh).all(|(recorded, fresh)| (recorded - fresh).abs() <= AGREEMENT);
        if is_near && has_same_estimate && recorded.len() == fresh.len() {
            Ok(())
        } else {
            Err(Error::Request("The model does not reproduce the recorded answer".into()))
        }
    }

    /// The evidence for the `stored` answer, if the case's tiles have positions.
    ///
    /// Fails unless the model gives that answer again, so that no map ever belongs to another answer. Unless it
    /// `may_encode`, it also fails if the features that gave the answer are not in the cache.
    pub fn tile_evidence(
        &self,
        case: CaseFile,
        stored: &StoredCase,
        may_encode: bool,
        context: &Context,
    ) -> Result<Option<TileEvidence>> {
        let model = &self.0;
        let case = self.with_marker_slots(case);
        let recorded = &stored.answer;
        let inference = Inference::new(model, std::slice::from_ref(&case), None, context)?;
        if !may_encode && (recorded.ran_out_of_time() || inference.must_encode(&case)) {
            return Err(Error::file(&case.path, "is not in the cache as it was read"));
        }
        let mut output = inference.run(&case, None)?;
        // `adapt` keeps no fold's correction. But the maps are the head's, which never saw a local patient.
        if !(self.is_adapted() && stored.job == Job::HeldOut) {
            self.check_reproduces(recorded, &scores_of(&output.decision, model))?;
        }
        // A held-out case got its status from its fold's safeguards, which the model does not keep.
        output.decision.status = recorded.status.unwrap_or_default();
        output.decision.probabilities = recorded.probabilities_of(&model.classes).unwrap_or_default();

        let result = CaseResult::new(model, &case, &output, None);
        let Some(positions) = result.bag.positions()? else { return Ok(None) };
        let mut growth = result.growth();
        growth.iter_mut().for_each(|growth| growth.grade_notes.extend(result.grade_note()));
        Ok(Some(TileEvidence {
            measurements: result.measurements(),
            classes: result.class_map(),
            highlights: result.highlights(&positions)?,
            growth,
            corners: positions.corners,
            side: positions.side,
        }))
    }

    /// The answer for a scan at its seed point, with Grad-CAM. `job` is the one that first answered the case.
    ///
    /// Fails if this is not a CT model, or if the seed lies outside the scan.
    pub fn answer_for_scan(&self, case: CaseFile, job: Job, context: &Context) -> Result<Answer> {
        let model = &self.0;
        if !self.reads_scans() {
            return Err(Error::Request("This model reads slides. Give a CT model as --model".into()));
        }
        let context = &with_fitting_precision(context, &model.recipe.tiles);
        let case = self.with_marker_slots(case);
        let case = &*case.opened(&model.recipe.tiles)?;
        let output = Inference::new(model, std::slice::from_ref(case), None, context)?.run(case, None)?;
        let result = CaseResult::new(model, case, &output, None);
        let answer = fresh_answer(&result, job)?;
        let grad_cam = model.predictor.grad_cam(None, context)?;
        Ok(Answer { seed: result.seed(grad_cam.as_ref()), ..answer })
    }

    /// The case with a value, perhaps a missing one, for each of the recipe's markers.
    pub(super) fn with_marker_slots(&self, CaseFile(mut case): CaseFile) -> Case {
        case.markers.resize(self.0.recipe.markers.len(), None);
        case
    }
}

fn scores_of(decision: &Decision, model: &Model) -> Answer {
    Answer {
        probabilities: by_class(&model.classes, &decision.probabilities),
        estimate: decision.estimate,
        ..Answer::default()
    }
}

/// The answer in a `result` that was computed just now, for a case that `job` first answered.
pub(super) fn fresh_answer(result: &CaseResult, job: Job) -> Result<Answer> {
    let CaseResult { model, decision, bag, .. } = result;
    let fingerprint = bag.fingerprint()?;
    let mut notes = [result.notes(&fingerprint), model.cautions.clone()].concat();
    if job == Job::HeldOut {
        // The patient is in the training set, but these ensemble members never saw them.
        let training_note = result.training_note(&fingerprint);
        notes.retain(|note| Some(note) != training_note.as_ref());
        let note = "These probabilities come from a model trained without this patient. The status is not held out: \
                    its thresholds were calibrated on data that include this patient.";
        if model.fold_rules.is_empty() {
            notes.insert(0, note.into());
        }
    }
    Ok(Answer {
        status: Some(decision.status),
        call: result.call(),
        prediction: result.prediction(),
        estimate: result.estimate(),
        tumour: decision.tumour,
        probabilities: by_class(&model.classes, &decision.probabilities),
        possible: result.possible(),
        explanation: result.explanation(),
        notes,
        suspicious_tiles: Some(decision.suspicious),
        tiles: Some(bag.tiles),
        examined: Some(result.share_examined()),
        synthetic_model: Some(model.recipe.synthetic),
        ..Answer::default()
    })
}
