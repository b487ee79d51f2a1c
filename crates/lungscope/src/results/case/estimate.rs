//! What a case's result says when the model gives a number or a risk.

use itertools::Itertools;
use lungscope_report::{CaseEstimate, Evidence};
use lungscope_slide::Slide;

use super::CaseResult;
use super::evidence::TELLING_TILES;
use crate::base::error::Result;
use crate::heads::methods::percent;
use crate::input::positions::Positions;
use crate::recipe::Target;

impl CaseResult<'_> {
    /// Nothing if the case was declined.
    pub fn estimate(&self) -> Option<CaseEstimate> {
        self.decision.estimate.filter(|_| !self.decision.is_declined())
    }

    fn target_name(&self) -> String {
        self.model.recipe.target.as_ref().map(Target::name).unwrap_or_default()
    }

    pub(super) fn estimate_headline(&self) -> Option<String> {
        let estimate = self.estimate()?;
        Some(if estimate.risk_group.is_some() {
            estimate.to_string()
        } else {
            format!("{}: {estimate}", self.target_name())
        })
    }

    pub(super) fn explain_estimate(&self) -> String {
        let target = self.target_name();
        match self.decision.estimate {
            Some(CaseEstimate { risk_group: Some(_), .. }) => {
                format!(
                    "The hazard for {target} is relative to the median training patient. It ranks patients by risk, \
                     and does not predict an individual survival time."
                )
            }
            Some(CaseEstimate { interval: Some(_), .. }) => {
                let coverage = percent(1.0 - self.model.recipe.trust.error_rate);
                format!(
                    "The interval contains the true {target} for {coverage} of patients like those that the model was \
                     trained on."
                )
            }
            _ => format!("The model had too few patients to give a prediction interval for this estimate of {target}."),
        }
    }

    /// A map of each tile's own estimate, with the tiles that have the highest and the lowest.
    pub(super) fn estimate_evidence(
        &self,
        estimates: &[f32],
        slide: Option<&Slide>,
        positions: Option<&Positions>,
    ) -> Result<Evidence> {
        let read = (0..estimates.len()).filter(|&tile| self.bag.is_read_closely(tile));
        let ranked = read.sorted_by(|&a, &b| estimates[b].total_cmp(&estimates[a])).collect_vec();
        let shown = (TELLING_TILES / 2).min(ranked.len() / 2);
        let highest = ranked[..shown].iter().map(|&tile| (tile, "among the highest".to_owned()));
        let lowest = ranked[ranked.len() - shown..].iter().map(|&tile| (tile, "among the lowest".to_owned()));
        let is_risk = matches!(self.model.recipe.target, Some(Target::Survival(_)));
        Ok(Evidence {
            name: if is_risk { "Risk".into() } else { self.target_name() },
            attention: positions.map_or(Vec::new(), |_| estimates.to_vec()),
            telling: self.pictured(highest.chain(lowest).collect(), slide, positions)?,
        })
    }
}
