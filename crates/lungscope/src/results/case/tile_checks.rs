//! What a case's result says about single tiles: suspicious ones, a second subtype, and unfamiliar tissue.

use itertools::Itertools;
use lungscope_report::{Status, Suspicious};
use lungscope_slide::Slide;

use super::CaseResult;
use super::wording::percent;
use crate::base::error::Result;
use crate::base::text::counted;
use crate::input::positions::Positions;
use crate::results::by_name::ByName;
use crate::validate::decision::Unfamiliar;
use crate::validate::tile_rules::{LEAST_COMPONENT, by_malignancy};

/// A tumour call that rests on a smaller share of the tiles says so.
const SMALL_FOCUS: f64 = 0.05;
const TILES_SHOWN: usize = 6;

impl CaseResult<'_> {
    /// Each of the two subtypes of a mixed tumour with its share. Empty for any other case.
    pub fn mixture(&self) -> ByName<f64> {
        let names = self.model.classes.names();
        let mixture = self.decision.mixture.filter(|[_, (_, smaller)]| *smaller >= LEAST_COMPONENT);
        mixture.iter().flatten().map(|&(class, share)| (names[class].clone(), share)).collect()
    }

    pub fn leans_to_tumour(&self) -> bool {
        self.decision.prediction.is_some_and(|class| self.model.classes.is_tumour(class))
    }

    /// Such as "4 of 400 tiles look malignant".
    fn suspicious_count(&self) -> String {
        let verb = if self.decision.suspicious == 1 { "looks" } else { "look" };
        format!("{} of {} {verb} malignant", self.decision.suspicious, counted(self.bag.tiles, "tile"))
    }

    /// The explanation, if it was a part of the slide that limited the answer. `likeliest` names the prediction.
    pub(super) fn explanation_by_tiles(&self, likeliest: &str) -> Option<String> {
        let about = |share: f64| format!("about {:.0}% of the tissue", 100.0 * share);
        if self.decision.status == Status::OutOfScope {
            let part = match self.decision.unfamiliar? {
                Unfamiliar::Share(share) => about(share),
                Unfamiliar::Tumour => "the tissue that looks malignant".into(),
            };
            return Some(format!(
                "Part of the slide, {part}, does not look like the model's training cases. Check for another organ's \
                 tissue, another kind of tumour, or an artefact. {}",
self.adapt_advice()
).trim_end().into());
        }
        if self.decision.status != Status::Uncertain {
            return None;
        }
        if let [(first, larger), (second, smaller)] = &self.mixture()[..] {
            return Some(format!(
                "The tumour seems to have two subtypes: {first} in {:.0}% of its tiles and {second} in {:.0}%. It may \
                 be a mixed tumour, so neither is ruled out.",
                100.0 * larger,
                100.0 * smaller
            ));
        }
        if let Some([(main, _), _]) = self.decision.mixture {
            let main = &self.model.classes.names()[main];
            return Some(format!(
                "The slide as a whole leans to {likeliest}, but most of its tumour tiles look like {main}."
            ));
        }
        let obstacle = match self.decision.unfamiliar {
            _ if self.leans_to_tumour() => return None,
            _ if self.decision.suspicious > 0 => self.suspicious_count(),
            Some(Unfamiliar::Share(share)) => format!("{} does not look like the model's training cases", about(share)),
            _ if self.bag.is_partly_read() => "part of the tissue was not read".into(),
            _ => self.screening_obstacle()?,
        };
        Some(format!("The slide as a whole leans to {likeliest}, but {obstacle}. This is not a benign result."))
    }

    /// Says so if only a small part of the slide looks malignant.
    pub(super) fn small_focus_note(&self) -> Option<String> {
        let suspicious = self.decision.suspicious;
        if self.decision.is_declined() {
            return None;
        }
        if !self.leans_to_tumour() {
            let note = "The probabilities are pooled over the whole slide, and understate a tumour in a part of it.";
            return (suspicious > 0).then(|| note.into());
        }
        if self.decision.is_overruled {
            return Some(format!(
                "{}. The probabilities are taken from the most clearly malignant of these tiles.",
                self.suspicious_count()
            ));
        }
        let is_small = suspicious > 0 && (suspicious as f64) < SMALL_FOCUS * self.bag.tiles as f64;
        is_small.then(|| format!("Only {}, so the answer rests on little tissue.", self.suspicious_count()))
    }

    /// The suspicious tiles, with pictures of the most malignant tiles whether or not any is suspicious.
    /// Nothing for a single tile, or for a model that has no benign class.
    pub fn suspicious(&self, slide: Option<&Slide>, positions: Option<&Positions>) -> Result<Option<Suspicious>> {
        let classes = &self.model.classes;
        let has_guard = self.safeguards().tile_rules.as_ref().is_some_and(|rules| rules.guard.is_some());
        if !has_guard || self.tile_probabilities.len() <= classes.leaves.len() {
            return Ok(None);
        }
        let ranked = by_malignancy(self.tile_probabilities, classes).into_iter().map(|(tile, _)| tile).collect_vec();
        let caption =
            |&tile: &usize| (tile, format!("malignant {}", percent(classes.tumour_probability(self.tile(tile)))));
        let highest = ranked.iter().filter(|&&tile| self.bag.is_read_closely(tile)).take(TILES_SHOWN);
        let summary = match self.decision.suspicious {
            0 => "No tile exceeds the malignancy threshold for a slide of this size. The highest-scoring tiles are \
                 shown."
                .into(),
            _ => format!("{}. The highest-scoring tiles are shown.", self.suspicious_count()),
        };
        Ok(Some(Suspicious {
            summary,
            tiles: ranked[..self.decision.suspicious].to_vec(),
            most_malignant: self.pictured(highest.map(caption).collect(), slide, positions)?,
        }))
    }
}
