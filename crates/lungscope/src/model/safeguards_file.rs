//! One lab's safeguards in the model file.

use lungscope_nn::Weights;
use lungscope_stats::ShrunkGaussian;
use serde::{Deserialize, Serialize};

use crate::heads::storage::{Damage, StoredHead, add_tensor, ensure};
use crate::validate::appearance::AppearanceDetector;
use crate::validate::ood::OodDetector;
use crate::validate::safeguards::{Calibration, Detectors, Safeguards};
use crate::validate::screen::Screen;
use crate::validate::tile_rules::{ScreeningGuard, TileRules};

pub(super) const OOD_MEAN: &str = "scope.mean";
const OOD_WHITENING: &str = "scope.whitening";
/// Assumed for a model that did not record its typical distance.
const TYPICAL_SHARE_OF_LIMIT: f64 = 0.7;

#[derive(Serialize, Deserialize)]
pub(super) struct SafeguardsHeader {
    #[serde(rename = "scope_limit")]
    ood_limit: f64,
    fewest_tiles: usize,
    #[serde(flatten)]
    calibration: Calibration,
    /// Formats 1 and 2 lack this and the next.
    #[serde(default, rename = "scope_usual_tile")]
    ood_tile_quantile: f64,
    #[serde(default)]
    tile_rules: Option<TileRules>,
    /// Formats before 5 lack this and the rest.
    #[serde(default, rename = "scope_typical")]
    ood_typical: Option<f64>,
    #[serde(default)]
    appearance: Option<AppearanceDetector>,
    #[serde(default)]
    screen: Option<Screen>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    screening_guard: Option<ScreeningGuard>,
}

/// The names of its tensors start with `prefix`.
pub(super) fn save(safeguards: &Safeguards, tensors: &mut Weights, prefix: &str) -> SafeguardsHeader {
    let Detectors { ood, appearance, screening } = &safeguards.detectors;
    let width = ood.gaussian.mean().len();
    add_tensor(tensors, format!("{prefix}{OOD_MEAN}"), &[width], ood.gaussian.mean());
    add_tensor(tensors, format!("{prefix}{OOD_WHITENING}"), &[width, width], ood.gaussian.whitening());
    SafeguardsHeader {
        ood_limit: ood.limit,
        ood_typical: Some(ood.typical),
        fewest_tiles: ood.fewest_tiles,
        calibration: safeguards.calibration.clone(),
        ood_tile_quantile: ood.tile_quantile,
        tile_rules: safeguards.tile_rules.clone(),
        appearance: appearance.clone(),
        screen: safeguards.screen.clone(),
        screening_guard: screening.clone(),
    }
}

pub(super) fn load(header: SafeguardsHeader, stored: &StoredHead, prefix: &str) -> Result<Safeguards, Damage> {
    let StoredHead { classes, recipe, width, .. } = *stored;
    let class_count = classes.leaves.len();
    ensure(header.calibration.is_sound(classes))?;
    ensure(header.tile_rules.iter().flat_map(|rules| &rules.mixture).all(|rule| rule.is_sound(class_count)))?;
    ensure(header.screen.iter().all(|screen| class_count == 2 && screen.positive < 2))?;
    ensure(header.screening_guard.iter().all(ScreeningGuard::is_sound))?;
    let mean = stored.tensor(&format!("{prefix}{OOD_MEAN}"), &[width])?;
    let whitening = stored.tensor(&format!("{prefix}{OOD_WHITENING}"), &[width, width])?;
    let ood = OodDetector {
        gaussian: ShrunkGaussian::from_parts(mean, whitening)?,
        limit: header.ood_limit,
        typical: header.ood_typical.unwrap_or(TYPICAL_SHARE_OF_LIMIT * header.ood_limit),
        tile_quantile: header.ood_tile_quantile,
        fewest_tiles: header.fewest_tiles,
    };
    Ok(Safeguards {
        detectors: Detectors { ood, appearance: header.appearance, screening: header.screening_guard },
        calibration: header.calibration,
        // A model that was not calibrated on tiles gets the fixed thresholds.
        tile_rules: header.tile_rules.or_else(|| TileRules::fit(&[], classes, recipe)),
        confidence: recipe.trust.confidence,
        screen: header.screen,
    })
}
