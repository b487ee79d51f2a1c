//! One case's growth patterns, for its report and its JSON.

use itertools::Itertools;
use lungscope_report::{PatternShare, Patterns, TileLayout};

use super::CaseResult;
use crate::cohort::annotations::regions::Regions;
use crate::heads::TileView;
use crate::heads::tilewise::patterns::{Composition, HIGH_GRADE_SHARE, Share};
use crate::model::Model;
use crate::results::diagnosis::Growth;

/// Patterns are recorded in steps of 5%, so less unread tissue than that cannot change one by a whole step.
const LEAST_READ_FOR_A_GRADE: f64 = 0.95;

impl CaseResult<'_> {
    fn composition(&self) -> Option<Composition> {
        let TileView::Classes(reading) = self.view else { return None };
        Composition::of(reading, self.model.recipe.patterns.as_ref()?, &self.model.classes)
    }

    /// A grade rests on shares of the whole tumour, which a small unread patch hardly moves.
    fn is_read_for_a_grade(&self) -> bool {
        let ran_out_of_time = self.bag.provenance.as_ref().is_some_and(|provenance| provenance.slide.unread > 0);
        !ran_out_of_time && self.share_examined() >= LEAST_READ_FOR_A_GRADE
    }

    /// Nothing unless the model is one of growth patterns.
    pub fn growth(&self) -> Option<Growth> {
        self.model.recipe.patterns.as_ref()?;
        let composition = match self.composition() {
            Some(composition) if !self.decision.is_declined() => composition,
            _ => return Some(Growth::default()),
        };
        let names = self.model.classes.names();
        let shares = || composition.shares.iter().map(|(class, share)| (names[*class].clone(), *share));
        let mut growth = Growth {
            patterns: shares().map(|(name, share)| (name, share.value)).collect(),
            spread: shares().map(|(name, share)| (name, [share.low, share.high])).collect(),
            ..Growth::default()
        };
        // Stray tiles on a slide that is normal as a whole have no predominant pattern.
        if self.leans_to_tumour() {
            growth.predominant = Some(names[composition.predominant()].clone());
            growth.secondary = composition.secondary().map(|class| names[class].clone());
            if self.case.is_resection() && self.is_read_for_a_grade() {
                growth.grade = Some(composition.grade);
                growth.grade_is_borderline = composition.is_borderline();
            }
            growth.grade_notes = grading_notes(&growth, composition.high_grade);
        }
        Some(growth)
    }

    /// What limits the grade.
    pub fn grade_note(&self) -> Option<String> {
        let Model { recipe, classes, .. } = self.model;
        let growth = self.growth().filter(|growth| growth.predominant.is_some())?;
        let Some(grade) = growth.grade else {
            if self.case.is_resection() {
                return Some("There is no grade, as too much of the tissue was not read.".into());
            }
            let specimen = self.case.remarks.specimen()?;
            return Some(format!("There is no grade, as the specimen is “{specimen}” and not “resection”."));
        };
        let high_grade = recipe.patterns.iter().flat_map(|patterns| &patterns.high_grade);
        let has_class = |name: &str| classes.tree.find(name).is_some_and(|label| classes.covers(label));
        let lacking = high_grade.filter(|name| !has_class(name)).join(", ");
        (grade < 3 && !lacking.is_empty())
            .then(|| format!("The model has no class for {lacking}, so it may undergrade."))
    }

    /// The report's section on growth patterns, drawn on `layout`.
    pub fn patterns(&self, layout: &TileLayout) -> Option<Patterns> {
        let growth = self.growth()?;
        if let Some(summary) = summary(&growth)
            && let Some(composition) = self.composition()
            && let Some(map) = self.class_map()
        {
            let share =
                |&(class, Share { value, low, high }): &(usize, Share)| PatternShare { class, value, low, high };
            return Some(Patterns {
                summary,
                shares: composition.shares.iter().map(share).collect(),
                notes: growth.grade_notes,
                annotations: self.annotated_rings(),
                layout: TileLayout { overview: None, ..layout.clone() },
                map,
            });
        }
        let why =
            if self.decision.is_declined() { self.explanation() } else { "The pattern model finds no tumour.".into() };
        Some(Patterns { summary: "Not assessed".into(), notes: vec![why], ..Patterns::default() })
    }

    /// The boundary of each annotated region, with its class if it has one.
    fn annotated_rings(&self) -> Vec<(Option<usize>, Vec<[f64; 2]>)> {
        let Model { recipe, classes, .. } = self.model;
        let label = classes.tree.find(&self.case.label);
        // Annotations are only drawn here, so a faulty file is no reason to withhold the result.
        let annotators = Regions::of(self.case, label, &classes.tree, &recipe.outlines).unwrap_or_default();
        let mut rings = Vec::new();
        for regions in &annotators {
            for (region, class) in regions.annotations.regions().iter().zip(regions.classes(classes).0) {
                rings.extend(region.rings().map(|ring| (class, ring.points().to_vec())));
            }
        }
        rings
    }
}

/// Such as "predominantly acinar; secondary solid; IASLC grade 2". Nothing without a predominant pattern.
fn summary(growth: &Growth) -> Option<String> {
    let mut parts = vec![format!("predominantly {}", growth.predominant.as_ref()?)];
    if let Some(secondary) = &growth.secondary {
        parts.push(format!("secondary {secondary}"));
    }
    if let Some(grade) = growth.grade {
        parts.push(format!("IASLC grade {grade}{}", if growth.grade_is_borderline { " (borderline)" } else { "" }));
    }
    Some(parts.join("; "))
}

fn grading_notes(growth: &Growth, high_grade: Share) -> Vec<String> {
    // Rounded down, so that a share under the line for grade 3 never reads as on it.
    let mut notes = vec![format!(
        "High-grade patterns make up {:.1}% ({:.0}–{:.0}% across ensemble members).",
        (1000.0 * high_grade.value + 1e-9).floor() / 10.0,
        100.0 * high_grade.low,
        100.0 * high_grade.high
    )];
    notes.push(match growth.grade {
        Some(_) => "The grade applies to non-mucinous adenocarcinoma, and rests on this slide alone.".into(),
        None => "The IASLC grade is given only for a whole slide whose specimen is “resection”.".into(),
    });
    if growth.grade_is_borderline {
        let line = 100.0 * HIGH_GRADE_SHARE;
        notes.push(format!("The {line:.0}% cut-off for grade 3 is within that range: review the grade."));
    }
    notes
}
