//! Gathers the content of a case's report.

use std::time::Duration;

use itertools::izip;
use lungscope_report::{CaseReport, MarkerEffect, MarkerValue, RgbImage, TileLayout};
use lungscope_slide::Slide;

use super::{CaseResult, label_tree};
use crate::base::error::Result;
use crate::heads::TileView;
use crate::input::Source;
use crate::input::positions::Positions;
use crate::model::Model;
use crate::recipe::Marker;

const OVERVIEW_SIDE: u32 = 1200;
/// The part of a time budget that is kept for rendering the page, once the overview is drawn.
const PAGE_TIME: Duration = Duration::from_millis(300);

impl CaseResult<'_> {
    /// `notes` come before the model's cautions.
    pub fn report(&self, notes: &[String], positions: Option<&Positions>) -> Result<CaseReport> {
        let Self { model, case, decision, .. } = self;
        let slide = match case.source {
            Source::Slide => Some(case.open_slide()?),
            Source::Scan(_) | Source::FeatureFile | Source::Row(_) => None,
        };
        let layout = self.layout(positions);
        let mut report = CaseReport {
            case: case.id.clone(),
            status: decision.status,
            call: self.call().or_else(|| self.estimate_headline()),
            tumour: decision.tumour,
            explanation: self.explanation(),
            synthetic: model.recipe.synthetic,
            markers: used_markers(model, &case.markers).map(|(_, value)| value).collect(),
            marker_effect: self.marker_effect(),
            read_progress: self.read_progress(),
            notes: [notes, &model.cautions].concat(),
            facts: [self.facts(), model.facts()].concat(),
            patterns: self.patterns(&layout),
            layout: TileLayout { overview: slide.as_ref().map(|slide| self.overview(slide)).transpose()?, ..layout },
            suspicious: self.suspicious(slide.as_ref(), positions)?,
            close_reading: self.close_reading(slide.as_ref(), positions)?,
            evidence: self.evidence(slide.as_ref(), positions)?,
            ..CaseReport::default()
        };
        if decision.prediction.is_some() {
            report.tree = label_tree(&model.classes, &decision.probabilities, &decision.possible);
        }
        // The section on growth patterns has this map already.
        if model.recipe.patterns.is_none() {
            report.class_map = self.class_map();
        }
        Ok(report)
    }

    /// The slide and its tiles, without a picture.
    pub fn layout(&self, positions: Option<&Positions>) -> TileLayout {
        let facts = self.bag.provenance.as_ref().map(|provenance| &provenance.slide);
        TileLayout {
            overview: None,
            size: facts.map(|facts| [facts.width, facts.height]),
            mpp: facts.filter(|facts| !facts.scale_assumed).map(|facts| facts.mpp),
            tiles: positions.map(|positions| positions.corners.clone()).unwrap_or_default(),
            side: positions.map_or(0.0, |positions| positions.side),
        }
    }

    fn overview(&self, slide: &Slide) -> Result<RgbImage> {
        Ok(match self.deadline {
            Some(deadline) => slide.overview_until(OVERVIEW_SIDE, deadline - PAGE_TIME)?,
            None => slide.overview(OVERVIEW_SIDE)?,
        })
    }

    fn marker_effect(&self) -> Option<MarkerEffect> {
        let classes = &self.model.classes;
        let without = self.without_markers.filter(|_| self.model.predicts_classes())?;
        Some(MarkerEffect {
            call_without: without.call.map(|call| classes.tree.name(call).into()),
            classes: izip!(classes.names(), without.probabilities.clone(), self.decision.probabilities.clone())
                .collect(),
        })
    }

    /// Names and values that describe what was read.
    fn facts(&self) -> Vec<(String, String)> {
        if let Some(facts) = self.lesion_facts() {
            return facts;
        }
        if self.case.row().is_some() {
            return Vec::new();
        }
        let mut facts = self.coverage_facts();
        if let Some(provenance) = &self.bag.provenance {
            facts.push(("Scale achieved".into(), format!("{:.3} µm/px", provenance.slide.achieved_mpp)));
            if matches!(self.view, TileView::Attention(_)) {
                facts.push(("Precision".into(), provenance.precision.clone()));
            }
        }
        facts
    }
}

/// The markers that the model uses, each with its value among a case's `values`.
pub(crate) fn used_markers<'a>(
    model: &'a Model,
    values: &'a [Option<f64>],
) -> impl Iterator<Item = (&'a Marker, MarkerValue)> {
    let markers = model.recipe.markers.iter().zip(values).enumerate();
    markers.filter(|(index, _)| model.predictor.uses_marker(*index)).map(|(_, (marker, &value))| {
        let text = value.and_then(|value| marker.category(value)).map(String::from);
        let value = if text.is_some() { None } else { value };
        (marker, MarkerValue { name: marker.name.clone(), value, text, unit: marker.unit.clone() })
    })
}
