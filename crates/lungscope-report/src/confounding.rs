//! What else, beside the tissue, could explain a cohort's labels.

use lungscope_stats::{Estimate, SiteTest, Summary};
use serde::{Deserialize, Serialize};

use crate::CohortReport;

/// The sites of a cohort.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sites {
    /// The sites' names.
    pub names: Vec<String>,
    /// The classes' names.
    pub classes: Vec<String>,
    /// Patients by site (rows) and class (columns).
    pub patients: Vec<Vec<usize>>,
    /// Whether site predicts the label.
    pub test: Option<SiteTest>,
    /// Which AUC the headline and the tests against chance use.
    pub scope: AucScope,
    /// The metrics of the cases that have a site, with AUCs that compare only cases of one site. Nothing unless some
    /// site has several classes.
    pub within: Option<Summary>,
    /// The pairs of classes that share too few sites for `within` to say how well they are told apart.
    pub unmatched_classes: Vec<[String; 2]>,
    /// The same predictions at each site.
    pub by_site: Vec<SiteMetrics>,
    /// The metrics when each case was judged by a model that had seen nothing from its site.
    pub unseen: Option<Summary>,
    /// Whether the AUCs of `unseen` are within-site or pooled.
    pub unseen_scope: AucScope,
    /// The macro AUC of those predictions over all pairs of cases, whatever their sites.
    pub unseen_pooled_auc: Estimate,
    /// Those predictions at each site.
    pub unseen_by_site: Vec<SiteMetrics>,
}

/// Which pairs of cases an AUC compares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AucScope {
    /// All pairs, with no sign that the sites matter.
    #[default]
    AllCases,
    /// Only pairs from one site.
    WithinSite,
    /// All pairs, although the sites matter, because too few patients of different classes share one.
    PooledOverSites,
}

/// The main metrics at one site.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SiteMetrics {
    /// The site.
    pub name: String,
    /// How many of its cases were scored.
    pub cases: usize,
    /// How many patients they come from.
    pub patients: usize,
    /// The share of cases predicted rightly.
    pub accuracy: Estimate,
    /// The mean recall of the classes that it has.
    pub balanced_accuracy: Estimate,
    /// Undefined at a site with one class.
    pub macro_auc: Estimate,
}

/// One column of the sheet, or one property of the files, tested against the label.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Confounder {
    /// The column's header, or the property: "file format".
    pub name: String,
    /// Which of the two it is.
    pub source: ConfounderSource,
    /// Its categories, or the quantile groups of a number.
    pub strata: Vec<String>,
    /// The classes' names.
    pub classes: Vec<String>,
    /// Patients by stratum (rows) and class (columns).
    pub patients: Vec<Vec<usize>>,
    /// Cramér's V of that table.
    pub cramers_v: f64,
    /// The accuracy of giving each patient the commonest label among the others in their stratum.
    pub accuracy: f64,
    /// The accuracy of giving every patient the commonest label.
    pub commonest_accuracy: f64,
    /// Against no association with the label.
    pub p_value: f64,
    /// After Holm's correction over all the variables that were tested.
    pub holm_p_value: f64,
    /// Whether that is below 0.05.
    pub is_associated: bool,
    /// The model's macro AUC among cases of one stratum, and of one site if the headline's is. Undefined if too few
    /// patients of different classes share a stratum.
    pub auc_within: Estimate,
}

/// Where the values of a [`Confounder`] come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConfounderSource {
    /// A column of the sheet.
    #[default]
    Column,
    /// The cases' files.
    File,
}

impl CohortReport {
    /// Which pairs of cases the headline's AUC compares.
    pub fn auc_scope(&self) -> AucScope {
        self.sites.as_ref().map(|sites| sites.scope).unwrap_or_default()
    }

    /// The macro AUC to quote: the within-site one where the site predicts the label, and otherwise that of all cases.
    pub fn headline_auc(&self) -> Estimate {
        let sites = self.sites.as_ref().filter(|sites| sites.scope == AucScope::WithinSite);
        sites.and_then(|sites| sites.within.as_ref()).unwrap_or(&self.overall).macro_auc
    }
}
