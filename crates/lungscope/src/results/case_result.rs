//! One case's report: the call in words, with all that bears on it.

use std::time::{Duration, Instant};

use itertools::Itertools;
use lungscope_report::{CaseReport, MarkerEffect, MarkerValue, ReadProgress, Status, TileLayout, TreeNode};

use crate::base::error::Result;
use crate::cohort::Case;
use crate::features::bag::Bag;
use crate::input::positions::Positions;
use crate::model::Model;
use crate::model::inference::{
    TileView, {self},
};
use crate::recipe::tree::{Branch, Classes};
use crate::validate::decision::{CONFIDENCE, Decision, why_inadequate};

const OVERVIEW_SIDE: u32 = 1200;
/// What is left of a time budget for the page itself, once the overview is drawn.
const PAGE_TIME: Duration = Duration::from_millis(300);

/// All that is known about one diagnosed case.
pub(crate) struct CaseResult<'a> {
    pub model: &'a Model,
    pub case: &'a Case,
    pub bag: &'a Bag,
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
    pub fn new(model: &'a Model, case: &'a Case, examined: &'a inference::Examined, deadline: Option<Instant>) -> Self {
        let inference::Examined { bag, decision, view, tile_probabilities, without_markers, progress } = examined;
        Self {
            model,
            case,
            bag,
            decision,
            view,
            tile_probabilities,
            without_markers: without_markers.as_ref(),
            progress: progress.as_ref(),
            deadline,
        }
    }

    /// The result in a sentence or two.
    pub fn explanation(&self) -> String {
        let Self { model, decision, bag, .. } = self;
        let classes = &model.classes;
        let path = self.path();
        let chance = |&(branch, probability): &(&Branch, f64)| {
            format!("{} ({})", classes.tree.name(branch.shown), percent(probability))
        };
        let sure = path.iter().find(|(branch, _)| Some(branch.shown) == decision.call).map(chance);
        let likeliest = path.last().map(chance).unwrap_or_default();
        let needed = percent(CONFIDENCE);
        let others = decision
            .possible
            .iter()
            .positions(|&possible| possible)
            .filter(|&class| Some(class) != decision.prediction);
        let others = others.map(|class| classes.tree.name(classes.leaves[class])).join(", ");
        let doubt =
            if others.is_empty() { format!("a call needs {needed}") } else { format!("{others} cannot be ruled out") };
        if let Some(explanation) = self.explanation_by_tiles(&likeliest) {
            return explanation;
        }
        match (decision.status, sure) {
            (Status::Inadequate, _) => why_inadequate(self.case, bag, model.safeguards.ood.fewest_tiles),
            (Status::OutOfScope, _) if self.case.row().is_some() => {
                "It does not look like the model's training cases. Check how its features were computed.".into()
            }
            (Status::OutOfScope, _) if self.case.lesion().is_some() => {
                "It does not look like the model's training cases. Check the seed point and the series.".into()
            }
            (Status::OutOfScope, _) => {
                "It does not look like the model's training cases. Check the tissue, the stain and the scale.".into()
            }
            (Status::Confident, _) => format!(
                "{likeliest} passes the {needed} that a call needs, and the model's other classes are ruled out."
            ),
            (Status::Uncertain, Some(sure)) => {
                format!("The model can say {sure}, but not which kind. The likeliest is {likeliest}; {doubt}.")
            }
            (Status::Uncertain, None) => format!("The likeliest class is {likeliest}; {doubt}."),
        }
    }

    /// Says so if the model has seen the case's file or its patient.
    pub fn training_note(&self, fingerprint: &str) -> Option<String> {
        let register = &self.model.training_set;
        let is_known = register.has_file(fingerprint) || register.has_patient(&self.case.patient_key());
        is_known.then(|| "This case or its patient was in the model's training data, so the result flatters it.".into())
    }

    /// What the reader should know about this case in particular.
    pub fn notes(&self, fingerprint: &str) -> Vec<String> {
        let Self { model, case, bag, decision, .. } = self;
        let mut notes = Vec::from_iter(self.training_note(fingerprint));
        notes.extend(self.lesion_notes());
        notes.extend(self.coverage_note());
        notes.extend(self.focus_note());
        if !decision.is_declined()
            && decision.prediction.is_some_and(|class| !model.classes.is_tumour(class))
            && decision.suspicious == 0
        {
            notes.push("A benign result describes this sample only. The lesion may have been missed.".into());
        }
        match (&bag.provenance, &model.method) {
            (Some(origin), _) if origin.slide.scale_assumed => {
                notes.push(format!("The image states no scale, and was taken to be at {} µm/px.", origin.slide.mpp));
            }
            (None, Some(method)) => {
                notes.push(format!("The file does not say how its features were made. The model expects {method}."));
            }
            _ => {}
        }
        let markers = model.recipe.markers.iter().zip(&case.markers).enumerate();
        let ignored =
            markers.filter(|(at, (marker, value))| value.is_some() && !marker.baseline && !model.uses_marker(*at));
        let ignored = ignored.map(|(_, (marker, _))| &marker.name).join(", ");
        if !ignored.is_empty() {
            notes.push(format!("The model did not learn from {ignored}, and ignores the value given."));
        }
        let markers = model.recipe.markers.iter().zip(&case.markers).enumerate();
        let missing = markers.filter(|(at, (_, value))| value.is_none() && model.uses_marker(*at));
        let missing = missing.map(|(_, (marker, _))| &marker.name).join(", ");
        notes.extend((!missing.is_empty()).then(|| format!("These markers or values were not given: {missing}.")));
        notes
    }

    /// `notes` come before the model's own cautions.
    pub fn report(&self, notes: &[String], positions: Option<&Positions>) -> Result<CaseReport> {
        let Self { model, case, decision, .. } = self;
        let slide = (case.has_pixels() && case.lesion().is_none()).then(|| case.open_slide()).transpose()?;
        let layout = self.layout(positions);
        let markers =
            model.recipe.markers.iter().zip(&case.markers).enumerate().filter(|(at, _)| model.uses_marker(*at));
        let marker = |(_, (marker, value)): (_, (&crate::recipe::Marker, &Option<f64>))| {
            let text = value.and_then(|value| marker.category(value)).map(String::from);
            MarkerValue {
                name: marker.name.clone(),
                value: value.filter(|_| text.is_none()),
                text,
                unit: marker.unit.clone(),
            }
        };
        let overview = |slide: &lungscope_slide::Slide| match self.deadline {
            Some(deadline) => slide.overview_until(OVERVIEW_SIDE, deadline - PAGE_TIME),
            None => slide.overview(OVERVIEW_SIDE),
        };
        Ok(CaseReport {
            case: case.id.clone(),
            status: decision.status,
            call: decision.call.map(|call| model.classes.tree.name(call).into()),
            explanation: self.explanation(),
            synthetic: model.recipe.synthetic,
            tree: decision.prediction.map_or(Vec::new(), |_| tree(&model.classes, 0, decision, &self.path())),
            markers: markers.map(marker).collect(),
            marker_effect: self.without_markers.map(|without| MarkerEffect {
                call_without: without.call.map(|call| model.classes.tree.name(call).into()),
                classes: itertools::izip!(
                    model.classes.names(),
                    without.probabilities.clone(),
                    decision.probabilities.clone()
                )
                .collect(),
            }),
            read_progress: self.read_progress(),
            notes: [notes, &model.cautions].concat(),
            facts: self.facts(),
            patterns: self.patterns(&layout),
            layout: TileLayout { overview: slide.as_ref().map(overview).transpose()?, ..layout },
            suspicious: self.suspicious(slide.as_ref(), positions)?,
            evidence: self.evidence(slide.as_ref(), positions)?,
            class_map: self.class_map().filter(|_| model.recipe.patterns.is_none()),
            ..CaseReport::default()
        })
    }

    /// The slide and its tiles, without a picture.
    pub fn layout(&self, positions: Option<&Positions>) -> TileLayout {
        let facts = self.bag.provenance.as_ref().map(|origin| &origin.slide);
        TileLayout {
            overview: None,
            size: facts.map(|facts| [facts.width, facts.height]),
            mpp: facts.filter(|facts| !facts.scale_assumed).map(|facts| facts.mpp),
            tiles: positions.map(|positions| positions.corners.clone()).unwrap_or_default(),
            side: positions.map_or(0.0, |positions| positions.side),
        }
    }

    pub(super) fn path(&self) -> Vec<(&Branch, f64)> {
        self.decision.prediction.map_or(Vec::new(), |_| self.model.classes.likeliest_path(&self.decision.probabilities))
    }

    fn facts(&self) -> Vec<(String, String)> {
        if let Some(facts) = self.lesion_facts().or(self.case.row().map(|_| Vec::new())) {
            return [facts, self.model.facts()].concat();
        }
        let mut facts = self.coverage_facts();
        if let Some(origin) = &self.bag.provenance {
            facts.push(("Scale achieved".into(), format!("{:.3} µm/px", origin.slide.achieved_mpp)));
            if matches!(self.view, TileView::Attention(_)) {
                facts.push(("Precision".into(), origin.precision.clone()));
            }
        }
        [facts, self.model.facts()].concat()
    }
}

pub(crate) fn tree(classes: &Classes, node: usize, decision: &Decision, path: &[(&Branch, f64)]) -> Vec<TreeNode> {
    let child = |branch: &Branch| TreeNode {
        name: classes.tree.name(branch.shown).into(),
        probability: branch.probability(&decision.probabilities),
        followed: path.iter().any(|(followed, _)| followed.shown == branch.shown),
        possible: branch.next.is_none() && decision.possible.get(branch.leaves[0]) == Some(&true),
        children: branch.next.map_or(Vec::new(), |next| tree(classes, next, decision, path)),
    };
    classes.decisions[node].branches.iter().map(child).collect()
}

/// Rounded down, so that 89.9% never reads as the 90% that a call needs, nor anything as certain.
pub(super) fn percent(probability: f64) -> String {
    format!("{:.0}%", (100.0 * probability + 1e-9).floor().min(99.0))
}
