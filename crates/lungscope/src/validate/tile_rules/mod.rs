//! Checks of a slide's single tiles, which its pooled probabilities cannot make: a small tumour (`guard`) or a second
//! subtype (`mixture`) is outvoted by the rest. They are the same for every kind of head.

mod guard;
mod mixture;
mod screened;

pub(crate) use guard::{BenignGuard, by_malignancy};
pub(crate) use mixture::{LEAST_SHARE as LEAST_COMPONENT, Mixture, MixtureRule};
pub(crate) use screened::ScreeningGuard;
use serde::{Deserialize, Serialize};

use crate::heads::CalibrationCase;
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;

/// The probability from which these rules take a tile or a slide to be clear. It does not follow `trust.confidence`,
/// so that another operating point changes no probability.
pub(crate) const CLEAR: f64 = 0.9;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TileRules {
    /// Nothing unless there are both benign and tumour classes.
    pub guard: Option<BenignGuard>,
    /// Nothing for growth patterns, of which most tumours have several.
    pub mixture: Option<MixtureRule>,
}

impl TileRules {
    /// With too few `cases` or none, the rules take fixed thresholds. CT has no rules: its views all show one lesion.
    pub fn fit(cases: &[CalibrationCase], classes: &Classes, recipe: &Recipe) -> Option<Self> {
        if recipe.is_for_ct() {
            return None;
        }
        let mut guard = classes.has_benign_and_tumour().then(|| BenignGuard::fit(cases, classes));
        if recipe.patterns.is_some() {
            // A pattern model's probabilities must stay those of its shares.
            guard = guard.map(BenignGuard::without_overruling);
            return Some(Self { guard, mixture: None });
        }
        Some(Self { guard, mixture: Some(MixtureRule::fit(cases, classes)) })
    }
}
