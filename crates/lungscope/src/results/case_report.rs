//! One case's report: the call in words, with all that bears on it.

use itertools::Itertools;
use lungscope_report::{CaseReport, Layout, Marker, Status, TreeNode};

use crate::cohort::Case;
use crate::counted;
use crate::error::Result;
use crate::features::bag::Bag;
use crate::features::h5::Positions;
use crate::model::Model;
use crate::model::examine::TileView;
use crate::model::verdict::{CONFIDENCE, Verdict};
use crate::recipe::tree::{Branch, Classes};

const OVERVIEW_SIDE: u32 = 1200;

/// All that is known about one diagnosed case.
pub(crate) struct Findings<'a> {
    pub model: &'a Model,
    pub case: &'a Case,
    pub bag: &'a Bag,
    pub verdict: &'a Verdict,
    pub view: &'a TileView,
}

impl Findings<'_> {
    /// The result in a sentence or two.
    pub fn explanation(&self) -> String {
        let Self { model, verdict, bag, .. } = self;
        let (classes, path) = (&model.classes, self.path());
        let chance = |&(branch, probability): &(&Branch, f64)| {
            format!("{} ({})", classes.tree.name(branch.shown), percent(probability))
        };
        let sure = path.iter().take_while(|(_, probability)| *probability >= CONFIDENCE).last().map(chance);
        let (likeliest, needed) = (path.last().map(chance).unwrap_or_default(), percent(CONFIDENCE));
        match (verdict.status, sure) {
            (Status::Inadequate, _) if bag.tiles == 0 => "No tissue was found. This is not a benign result.".into(),
            (Status::Inadequate, _) => format!(
                "It has {}, and the model needs {}. This is not a benign result.",
                counted(bag.tiles, "usable tile"),
                model.scope.fewest_tiles
            ),
            (Status::OutOfScope, _) => {
                "It does not look like the model's training cases. Check the tissue, the stain and the scale.".into()
            }
            (Status::Confident, _) => format!("{likeliest} passes the {needed} that a call needs."),
            (Status::Uncertain, Some(sure)) => {
                format!(
                    "The model can say {sure}, but not which kind. The likeliest is {likeliest}; a call needs {needed}."
                )
            }
            (Status::Uncertain, None) => format!("The likeliest class is {likeliest}; a call needs {needed}."),
        }
    }

    /// What the reader should know about this case in particular.
    pub fn notes(&self, fingerprint: &str) -> Vec<String> {
        let Self { model, case, bag, verdict, .. } = self;
        let mut notes = Vec::new();
        if model.register.has_file(fingerprint) || model.register.has_patient(&case.patient_key()) {
            notes.push("This case or its patient was in the model's training data, so the result flatters it.".into());
        }
        if verdict.call.is_some_and(|call| model.classes.tree.is_benign(call)) {
            notes.push("A benign result describes this sample only. The lesion may have been missed.".into());
        }
        match (&bag.origin, &model.method) {
            (Some(origin), _) if origin.slide.scale_assumed => {
                notes.push(format!("The image states no scale, and was taken to be at {} µm/px.", origin.slide.mpp));
            }
            (None, Some(method)) => {
                notes.push(format!("The file does not say how its features were made. The model expects {method}."));
            }
            _ => {}
        }
        let markers = model.recipe.markers.iter().zip(&case.markers).enumerate();
        let ignored = markers.filter(|(at, (_, value))| value.is_some() && !model.uses_marker(*at));
        let ignored = ignored.map(|(_, (marker, _))| &marker.name).join(", ");
        if !ignored.is_empty() {
            notes.push(format!("The model did not learn from {ignored}, and ignores the value given."));
        }
        let markers = model.recipe.markers.iter().zip(&case.markers).enumerate();
        let missing = markers.filter(|(at, (_, value))| value.is_none() && model.uses_marker(*at));
        let missing = missing.map(|(_, (marker, _))| &marker.name).join(", ");
        notes.extend((!missing.is_empty()).then(|| format!("No value was given for {missing}.")));
        notes
    }

    /// `notes` come before the model's own cautions.
    pub fn report(&self, notes: &[String], positions: Option<&Positions>) -> Result<CaseReport> {
        let Self { model, case, bag, verdict, .. } = self;
        let slide = (!case.is_stored_features()).then(|| case.open_slide()).transpose()?;
        let facts = bag.origin.as_ref().map(|origin| &origin.slide);
        let markers =
            model.recipe.markers.iter().zip(&case.markers).enumerate().filter(|(at, _)| model.uses_marker(*at));
        Ok(CaseReport {
            case: case.id.clone(),
            status: verdict.status,
            call: verdict.call.map(|call| model.classes.tree.name(call).into()),
            explanation: self.explanation(),
            synthetic: model.recipe.synthetic,
            tree: verdict
                .prediction
                .map_or(Vec::new(), |_| tree(&model.classes, 0, &verdict.probabilities, &self.path())),
            markers: markers
                .map(|(_, (marker, value))| Marker {
                    name: marker.name.clone(),
                    value: *value,
                    text: None,
                    unit: marker.unit.clone(),
                })
                .collect(),
            marker_effect: None,
            examined: None,
            notes: [notes, &model.cautions].concat(),
            facts: self.facts(),
            layout: Layout {
                overview: slide.as_ref().map(|slide| slide.overview(OVERVIEW_SIDE)).transpose()?,
                size: facts.map(|facts| [facts.width, facts.height]),
                mpp: facts.filter(|facts| !facts.scale_assumed).map(|facts| facts.mpp),
                tiles: positions.map(|positions| positions.corners.clone()).unwrap_or_default(),
                side: positions.map_or(0.0, |positions| positions.side),
            },
            evidence: self.evidence(slide.as_ref(), positions)?,
            class_map: self.class_map(),
        })
    }

    pub(super) fn path(&self) -> Vec<(&Branch, f64)> {
        self.verdict.prediction.map_or(Vec::new(), |_| self.model.classes.likeliest_path(&self.verdict.probabilities))
    }

    fn facts(&self) -> Vec<(String, String)> {
        let mut facts = vec![("Tiles read".to_owned(), self.bag.tiles.to_string())];
        if let Some(origin) = &self.bag.origin {
            let dropped = origin.slide.dropped.iter().map(|(reason, count)| format!("{reason} {count}")).join(", ");
            facts.extend((!dropped.is_empty()).then(|| ("Tiles left out".into(), dropped)));
            facts.push(("Scale achieved".into(), format!("{:.3} µm/px", origin.slide.achieved_mpp)));
            facts.push(("Precision".into(), origin.precision.clone()));
        }
        [facts, self.model.facts()].concat()
    }
}

fn tree(classes: &Classes, decision: usize, leaves: &[f64], path: &[(&Branch, f64)]) -> Vec<TreeNode> {
    let node = |branch: &Branch| TreeNode {
        name: classes.tree.name(branch.shown).into(),
        probability: branch.probability(leaves),
        followed: path.iter().any(|(followed, _)| followed.shown == branch.shown),
        possible: false,
        children: branch.next.map_or(Vec::new(), |next| tree(classes, next, leaves, path)),
    };
    classes.decisions[decision].branches.iter().map(node).collect()
}

/// Rounded down, so that 89.9% never reads as the 90% that a call needs, nor anything as certain.
pub(super) fn percent(probability: f64) -> String {
    format!("{:.0}%", (100.0 * probability + 1e-9).floor().min(99.0))
}
