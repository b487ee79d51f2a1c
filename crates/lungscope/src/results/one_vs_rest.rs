//! One-vs-rest metrics, as in the CT study: for the model, for other classifiers and for clinical baselines.

use std::collections::{BTreeMap, HashMap};

use itertools::{Itertools, izip};
use lungscope_report::{AucScope, Candidate, CohortReport, LabelSpread, OneVsRest};
use lungscope_stats::{Discrimination, Estimate, KruskalWallis, Quartiles, SelectiveAccuracy};

use super::assessment::{INTERVAL_SEED, outcomes, patient_numbers};
use super::cautions::with_interval;
use super::confounding::strata;
use super::predictions::{Prediction, folds_of};
use crate::base::table::key;
use crate::base::text::counted;
use crate::cohort::Case;
use crate::model::baseline::Baseline;
use crate::recipe::Recipe;
use crate::recipe::tree::{Classes, likeliest};
use crate::validate::decision::Decision;

/// Everything that is tested on one set of cases.
pub(crate) struct Candidates<'a> {
    pub recipe: &'a Recipe,
    pub classes: &'a Classes,
    /// The model's predictions.
    pub rows: &'a [Prediction],
    /// Those of named classifiers, in the same order. The first is the model.
    pub variants: &'a [(String, Vec<Prediction>)],
    /// Each baseline's predictions, by the index of its marker.
    pub baselines: HashMap<usize, Vec<Prediction>>,
}

/// Each baseline's predictions for those of the `tested` cases that have its variable, with the index of its marker.
///
/// Probabilities become ranks within the `cohort`. A fold that holds out a man with SCC fits a lower risk for men, so
/// probabilities pooled over folds would break every tie against the truth. That would lower the baselines' AUCs, and
/// make any model look better beside them.
pub(crate) fn baseline_predictions(
    baselines: &[Baseline],
    tested: &[&Case],
    cohort: &[&Case],
    classes: &Classes,
) -> Vec<(usize, Prediction)> {
    let mut predictions = Vec::new();
    for baseline in baselines {
        let of_cohort = cohort.iter().filter_map(|case| baseline.probabilities(case)).collect_vec();
        let sorted_column =
            |class: usize| of_cohort.iter().map(|row| row[class]).sorted_by(f64::total_cmp).collect_vec();
        let columns = (0..classes.leaves.len()).map(sorted_column).collect_vec();
        for case in tested {
            let Some(probabilities) = baseline.probabilities(case) else { continue };
            let ranks = probabilities.iter().zip(&columns).map(|(&value, column)| doubled_mid_rank(value, column));
            let prediction = Some(likeliest(&probabilities));
            let decision = Decision { prediction, probabilities: ranks.collect(), ..Decision::default() };
            predictions.push((baseline.marker, Prediction::new(case, decision, classes)));
        }
    }
    predictions
}

/// Twice the middle rank of `value` and its ties among `sorted`.
pub(super) fn doubled_mid_rank(value: f64, sorted: &[f64]) -> f64 {
    (sorted.partition_point(|&other| other < value) + sorted.partition_point(|&other| other <= value)) as f64
}

impl Candidates<'_> {
    /// Adds nothing unless the recipe is one for CT, a classical head or baselines. Gives the result in a sentence.
    pub fn add_to(&self, report: &mut CohortReport) -> Option<String> {
        let Self { recipe, classes, rows, baselines, .. } = self;
        let asks_for_baselines = !recipe.clinical.baselines.is_empty();
        if !recipe.is_for_ct()
            && !recipe.head.capabilities.takes_feature_tables
            && !asks_for_baselines
            && baselines.is_empty()
        {
            return None;
        }
        let without_class = rows.iter().filter(|row| row.has_label_without_class(classes));
        let lacking_labels = without_class.map(|row| row.label_name(classes)).unique().join(", ");
        report.one_vs_rest = self.comparisons(&lacking_labels, report.auc_scope());
        if !lacking_labels.is_empty() {
            report.label_spread = self.label_spread(classes.leaves.len() - 1);
        }
        report.by_confidence = SelectiveAccuracy::by_threshold(&outcomes(classes, *rows), INTERVAL_SEED);

        report.cautions.extend(untested_baselines(recipe, &report.one_vs_rest));
        report.cautions.extend(report.one_vs_rest.first().and_then(unbeaten_baselines));
        summary(&report.one_vs_rest)
    }

    /// Each class against the other classes, and then also against the `lacking_labels`, if there are any.
    fn comparisons(&self, lacking_labels: &str, scope: AucScope) -> Vec<OneVsRest> {
        let names = self.classes.names();
        let has_class = |row: &Prediction| row.outcome(self.classes).is_some();
        let mut comparisons = Vec::new();
        if names.len() > 2 {
            for (class, name) in names.iter().enumerate() {
                comparisons.push(self.one_vs_rest(
                    format!("{name} against the other classes"),
                    class,
                    scope,
                    has_class,
                ));
            }
        } else {
            // Of two classes, either says all that the other would.
            let last = names.len() - 1;
            comparisons.push(self.one_vs_rest(format!("{} against {}", names[last], names[0]), last, scope, has_class));
        }
        if !lacking_labels.is_empty() {
            let has_label = |row: &Prediction| has_class(row) || row.has_label_without_class(self.classes);
            for (class, name) in names.iter().enumerate() {
                let name = format!("{name} against all others, with {lacking_labels}");
                comparisons.push(self.one_vs_rest(name, class, scope, has_label));
            }
        }
        comparisons.retain(|comparison| !comparison.candidates.is_empty());
        comparisons
    }

    /// Every candidate's metrics for `class`, on the rows that are `included`.
    fn one_vs_rest(
        &self,
        name: String,
        class: usize,
        scope: AucScope,
        included: impl Fn(&Prediction) -> bool,
    ) -> OneVsRest {
        let mut candidates = Vec::new();
        let mut add = |name: &str, is_baseline, rows: &[Prediction]| {
            let scored = rows.iter().filter(|row| included(row) && !row.decision.probabilities.is_empty());
            let rows =
                scored.filter(|row| scope != AucScope::WithinSite || strata::site_of(row).is_some()).collect_vec();
            candidates.extend(self.candidate(name, is_baseline, class, scope, &rows));
        };
        if self.variants.is_empty() {
            add("The model", false, self.rows);
        }
        for (name, rows) in self.variants {
            add(name, false, rows);
        }
        for (&marker, rows) in self.baselines.iter().sorted_by_key(|(marker, _)| **marker) {
            add(&self.recipe.markers[marker].name, true, rows);
        }
        OneVsRest { name, scope, candidates }
    }

    /// Nothing unless the rows have both positive and negative cases of `class`.
    fn candidate(
        &self,
        name: &str,
        is_baseline: bool,
        class: usize,
        scope: AucScope,
        rows: &[&Prediction],
    ) -> Option<Candidate> {
        let scores = rows.iter().map(|row| row.decision.probabilities[class]).collect_vec();
        let true_classes = rows.iter().map(|row| row.label.and_then(|label| self.classes.leaf_of(label)));
        let positives = true_classes.map(|truth| truth == Some(class)).collect_vec();
        let patients = patient_numbers(rows.iter().map(|row| &row.case));
        // A baseline is fitted on the same folds as the model.
        let folds = folds_of(self.rows);
        let accuracy_among = |included: fn(bool) -> bool| {
            let cases = izip!(rows, &positives, &patients).filter(|(_, is_positive, _)| included(**is_positive));
            let outcomes = cases.map(|(row, &is_positive, &patient)| {
                let is_predicted_positive = row.decision.prediction == Some(class);
                (is_predicted_positive == is_positive, patient)
            });
            Estimate::proportion_over_folds(outcomes, folds, INTERVAL_SEED)
        };
        let pooled = Discrimination::of(&scores, &positives, &patients, folds, INTERVAL_SEED)?;
        let discrimination = if scope == AucScope::WithinSite {
            let sites = strata::numbered(rows.iter().map(|row| &row.case.site));
            Discrimination::within(&sites, &scores, &positives, &patients, folds, INTERVAL_SEED)?
        } else {
            pooled
        };
        Some(Candidate {
            name: name.into(),
            is_baseline,
            cases: rows.len(),
            discrimination,
            pooled_auc: pooled.auc,
            accuracy: accuracy_among(|_| true),
            sensitivity: accuracy_among(|is_positive| is_positive),
            specificity: accuracy_among(|is_positive| !is_positive),
        })
    }

    /// How the probability of `class` differs between the labels.
    fn label_spread(&self, class: usize) -> Option<LabelSpread> {
        let scored = self.rows.iter().filter_map(|row| {
            Some(((row.label_name(self.classes), row.case.cluster_key()), *row.decision.probabilities.get(class)?))
        });
        // A patient's cases are not independent, so each patient counts once, with their mean.
        let mut means_by_label = BTreeMap::<&str, Vec<f64>>::new();
        for ((label, _), scores) in scored.into_group_map() {
            means_by_label.entry(label).or_default().push(scores.iter().sum::<f64>() / scores.len() as f64);
        }
        let quartiles = means_by_label.iter().filter_map(|(&label, means)| Some((label.into(), Quartiles::of(means)?)));
        Some(LabelSpread {
            class: self.classes.names().swap_remove(class),
            labels: quartiles.collect(),
            test: KruskalWallis::of(&means_by_label.into_values().collect_vec())?,
        })
    }
}

/// Says so if the recipe asks for a baseline that could not be tested.
fn untested_baselines(recipe: &Recipe, comparisons: &[OneVsRest]) -> Option<String> {
    let candidates = comparisons.iter().flat_map(|comparison| &comparison.candidates);
    let tested = candidates.map(|candidate| key(&candidate.name)).collect_vec();
    let is_tested = |aliases: &str| aliases.split('|').any(|name| tested.contains(&key(name)));
    let untested = recipe.clinical.baselines.iter().filter(|aliases| !is_tested(aliases));
    let untested = untested.filter_map(|aliases| aliases.split('|').next()).join(", ");
    (!untested.is_empty()).then(|| {
        format!(
            "There is no baseline for {untested}, which alone might do as well as the model. It needs a column in the \
             sheet or in --clinical, with values that vary and are written as they were for training."
        )
    })
}

/// Says so if a clinical variable's AUC reaches the interval of the model's.
fn unbeaten_baselines(comparison: &OneVsRest) -> Option<String> {
    let model_low = comparison.candidates.first()?.discrimination.auc.low?;
    let baselines = comparison.candidates.iter().filter(|candidate| candidate.is_baseline);
    let unbeaten = baselines.filter(|baseline| baseline.discrimination.auc.value >= Some(model_low));
    let unbeaten = unbeaten.map(|baseline| &baseline.name).join(" or ");
    (!unbeaten.is_empty()).then(|| {
        format!("These results do not show that the model outperforms {unbeaten} alone, for {}.", comparison.name)
    })
}

fn summary(comparisons: &[OneVsRest]) -> Option<String> {
    let sentence = |comparison: &OneVsRest| {
        let auc = with_interval(comparison.candidates.first()?.discrimination.auc)?;
        let scope = match comparison.scope {
            AucScope::AllCases => "",
            AucScope::WithinSite => " within sites",
            AucScope::PooledOverSites => ", pooled over sites with different class distributions,",
        };
        let baselines = comparison.candidates.iter().filter(|candidate| candidate.is_baseline);
        let describe = |baseline: &Candidate| {
            Some(format!("{} alone gave {:.2}", baseline.name, baseline.discrimination.auc.value?))
        };
        let baselines = baselines.filter_map(describe).join(", ");
        let baselines = if baselines.is_empty() { "no clinical baseline was tested" } else { &baselines };
        Some(format!("For {} its AUC{scope} was {auc}; {baselines}.", comparison.name))
    };
    let cases = counted(comparisons.first()?.candidates.first()?.cases, "held-out case");
    Some(format!("The model was tested on {cases}. {}", comparisons.iter().filter_map(sentence).join(" ")))
}
