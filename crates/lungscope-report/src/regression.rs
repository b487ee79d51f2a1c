//! The report on a numeric or survival target.

use std::collections::BTreeMap;

use lungscope_stats::{Coefficient, Estimate, KaplanMeier, RegressionMetrics};
use minijinja::context;
use minijinja::value::Serde;
use serde::Serialize;

use crate::{Page, RenderError, RiskGroup, Status, page};

/// How well a model predicted a number or survival. Serialised, it is `metrics.json`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RegressionReport {
    /// The heading.
    #[serde(skip)]
    pub title: String,
    /// A line beneath it.
    #[serde(skip)]
    pub subtitle: String,
    /// Names and values that describe the run.
    #[serde(skip)]
    pub facts: Vec<(String, String)>,
    /// The target's name.
    pub target: String,
    /// How many cases have an estimate.
    pub cases: usize,
    /// How many patients those are.
    pub patients: usize,
    /// For survival, how many of them had the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<usize>,
    /// How many cases were left out because their target is blank.
    pub blank_targets: usize,
    /// By case for a number, and by patient for survival.
    #[serde(flatten)]
    pub overall: RegressionMetrics,
    /// Against no association with the target. It is adjusted for the site if the target differs between sites.
    pub p_value: Option<f64>,
    /// The share of cases whose conformal interval held the true number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_coverage: Option<Estimate>,
    /// Each case's true and predicted number.
    #[serde(skip)]
    pub points: Vec<[f64; 2]>,
    /// For survival.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub risk_groups: Option<RiskGroups>,
    /// Nothing unless there are several.
    pub sites: Option<RegressionSites>,
    /// Each clinical variable alone, and all together.
    pub baselines: Vec<NamedRegression>,
    /// Whether the images say more than those do.
    pub added_value: AddedValue,
    /// By the values of some columns.
    pub subgroups: Vec<NamedRegression>,
    /// How many cases have each status.
    pub statuses: BTreeMap<Status, usize>,
    /// The cases that are in no metric.
    pub left_out: Vec<LeftOut>,
    /// Paragraphs for a paper.
    pub methods: Vec<String>,
    /// Whether the model was trained on synthetic data.
    pub synthetic_model: bool,
    /// Reasons to distrust the metrics.
    pub cautions: Vec<String>,
}

/// A case that is in no metric.
#[derive(Clone, Debug, Serialize, serde::Deserialize)]
pub struct LeftOut {
    /// Its id.
    pub case: String,
    /// Why, in a sentence.
    pub reason: String,
}

/// The metrics of a baseline or a subgroup.
#[derive(Clone, Debug, Serialize)]
pub struct NamedRegression {
    /// What was measured.
    pub name: String,
    /// On how many patients.
    pub patients: usize,
    /// With their intervals.
    #[serde(flatten)]
    pub metrics: RegressionMetrics,
}

/// What the hospital has to do with the result.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RegressionSites {
    /// How many there are.
    pub count: usize,
    /// Against the target being alike at all of them.
    pub p_value: Option<f64>,
    /// Harrell's C among patients of one site.
    pub within_site_c_index: Estimate,
    /// From folds that hold out whole sites.
    pub unseen: Option<NamedRegression>,
}

/// Patients above and below the training patients' median risk.
#[derive(Clone, Debug, Serialize)]
pub struct RiskGroups {
    /// Those that have patients.
    pub curves: Vec<RiskCurve>,
    /// Against equal survival in both.
    pub log_rank_p_value: Option<f64>,
    /// Of the high-risk group.
    pub hazard_ratio: Option<Coefficient>,
    /// The same, adjusted for the clinical variables.
    pub adjusted_hazard_ratio: Option<Coefficient>,
}

/// One risk group's survival.
#[derive(Clone, Debug, Serialize)]
pub struct RiskCurve {
    /// Which.
    pub group: RiskGroup,
    /// Its size.
    pub patients: usize,
    /// How many of them had the event.
    pub events: usize,
    /// The curve.
    #[serde(flatten)]
    pub survival: KaplanMeier,
    /// Each patient's time, for the numbers at risk.
    #[serde(skip)]
    pub times: Vec<f64>,
}

/// The association of the model's score with the target, alone and adjusted.
#[derive(Clone, Debug, Default, Serialize, serde::Deserialize)]
pub struct AddedValue {
    /// What an effect is, such as a hazard ratio.
    pub effect: String,
    /// For one standard deviation of the score.
    pub adjustments: Vec<Adjustment>,
    /// The answer in a sentence.
    pub conclusion: String,
}

/// The score's effect in one regression.
#[derive(Clone, Debug, Serialize, serde::Deserialize)]
pub struct Adjustment {
    /// The other variables in it.
    pub adjusted_for: String,
    /// With its interval and test.
    #[serde(flatten)]
    pub coefficient: Coefficient,
}

/// A plot's axis, with round numbers as its ticks.
#[derive(Serialize)]
struct Axis {
    low: f64,
    span: f64,
    ticks: Vec<f64>,
}

impl Axis {
    fn covering(values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        let least = values.clone().reduce(f64::min)?;
        let most = values.reduce(f64::max).filter(|&most| most > least)?;
        let rough_step = (most - least) / 5.0;
        let power = 10_f64.powf(rough_step.log10().floor());
        let step = [1.0, 2.0, 5.0, 10.0].map(|digit| digit * power).into_iter().find(|&step| step >= rough_step)?;
        let ticks = Vec::from_iter(
            ((least / step).floor() as i64..=(most / step).ceil() as i64).map(|tick| tick as f64 * step),
        );
        Some(Self { low: ticks[0], span: ticks.last()? - ticks[0], ticks })
    }
}

impl RegressionReport {
    /// The metrics to quote, by name.
    pub fn main_metrics(&self) -> Vec<(String, Estimate)> {
        let metrics = &self.overall;
        let sites = self.sites.as_ref();
        let named = [
            ("MAE", metrics.mae),
            ("R²", metrics.r2),
            ("Spearman", metrics.spearman),
            ("C-index", Some(metrics.c_index)),
            ("C-index within a site", sites.map(|sites| sites.within_site_c_index)),
            ("C-index, unseen sites", sites.and_then(|sites| Some(sites.unseen.as_ref()?.metrics.c_index))),
            ("Interval coverage", self.interval_coverage),
        ];
        named.into_iter().filter_map(|(name, estimate)| Some((name.into(), estimate?))).collect()
    }

    /// The report as one self-contained page.
    ///
    /// # Errors
    /// Only if a built-in template is at fault.
    pub fn render(&self) -> Result<Page, RenderError> {
        let curves = || self.risk_groups.iter().flat_map(|groups| &groups.curves);
        let times = curves().flat_map(|curve| curve.times.iter().copied().chain([0.0]));
        let axis = Axis::covering(self.points.iter().flatten().copied().chain(times));
        let at_risk = |curve: &RiskCurve| {
            let ticks = axis.iter().flat_map(|axis| &axis.ticks);
            Vec::from_iter(ticks.map(|tick| curve.times.iter().filter(|&time| time >= tick).count()))
        };
        page::render(
            "regression.html",
            context! {
                title => self.title.as_str(),
                subtitle => self.subtitle.as_str(),
                synthetic => self.synthetic_model,
                facts => Serde(&self.facts),
                report => Serde(self),
                points => Serde(&self.points),
                at_risk => Serde(Vec::from_iter(curves().map(at_risk))),
                axis => Serde(&axis),
            },
        )
    }
}
