//! The figures of the CT study: each class against the others, for the model, its variants and clinical baselines.

use std::collections::HashMap;

use itertools::Itertools;
use lungscope_report::{Candidate, CohortReport, LabelSpread, OneVsRest};
use lungscope_stats::{Discrimination, Estimate, KruskalWallis, Quartiles, SelectiveAccuracy};

use super::analyses;
use super::assessment::{INTERVAL_SEED, outcomes, patient_numbers};
use super::predictions::Prediction;
use crate::base::table::key;
use crate::cohort::Case;
use crate::model::baseline::Baseline;
use crate::recipe::tree::{Classes, likeliest};
use crate::recipe::{HeadKind, Recipe};
use crate::validate::decision::Decision;

/// Everything that is tested on one set of cases.
pub(crate) struct Candidates<'a> {
    pub recipe: &'a Recipe,
    pub classes: &'a Classes,
    /// The model's own answers.
    pub rows: &'a [Prediction],
    /// Those of named learners, in the same order. The first is the model.
    pub variants: &'a [(String, Vec<Prediction>)],
    /// Each baseline's answers, by its marker.
    pub baselines: HashMap<usize, Vec<Prediction>>,
}

/// What each of `baselines` makes of those of the `tested` cases that have its variable, by its marker.
///
/// Probabilities become ranks within the `cohort`. A fold that lost a man with SCC fits men a lower risk, so pooled
/// probabilities would break every tie against the truth, and make any model look better beside its baselines.
pub(crate) fn baseline_predictions(
    baselines: &[Baseline],
    tested: &[&Case],
    cohort: &[&Case],
    classes: &Classes,
) -> Vec<(usize, Prediction)> {
    let answers = |baseline: &Baseline| {
        let all = cohort.iter().filter_map(|case| baseline.probabilities(case)).collect_vec();
        let column = |class: usize| all.iter().map(|own| own[class]).sorted_by(f64::total_cmp).collect_vec();
        let columns = (0..classes.leaves.len()).map(column).collect_vec();
        let rank = |(own, all): (&f64, &Vec<f64>)| {
            (all.partition_point(|other| other < own) + all.partition_point(|other| other <= own)) as f64
        };
        let answer = |case: &&Case| {
            let own = baseline.probabilities(case)?;
            let probabilities = own.iter().zip(&columns).map(rank).collect();
            let decision = Decision { prediction: Some(likeliest(&own)), probabilities, ..Decision::default() };
            Some((baseline.marker, Prediction::new(case, decision, classes)))
        };
        tested.iter().filter_map(answer).collect_vec()
    };
    baselines.iter().flat_map(answers).collect()
}

impl Candidates<'_> {
    /// Adds nothing unless the recipe is one for CT, a classical head or baselines. Gives the result in a sentence.
    pub fn add_to(&self, report: &mut CohortReport) -> Option<String> {
        let Self { recipe, classes, rows, variants, baselines } = self;
        let asks_for_baselines = !recipe.clinical.baselines.is_empty();
        if recipe.tiles.ct.is_none()
            && recipe.head.kind != HeadKind::Classical
            && !asks_for_baselines
            && baselines.is_empty()
        {
            return None;
        }
        let names = classes.names();
        let last = classes.leaves.len() - 1;
        let is_lacking =
            |row: &&Prediction| !row.case.label.is_empty() && !row.label.is_some_and(|label| classes.covers(label));
        let lacking = rows.iter().filter(is_lacking).map(|row| row.label_name(classes)).unique().join(", ");
        let known = (0..=last).filter(|&class| last > 1 || class == last).map(|class| {
            let others = if last > 1 { "the other classes" } else { &names[0] };
            self.contest(format!("{} against {others}", names[class]), class, |row| row.outcome(classes).is_some())
        });
        let all = (0..=last).filter(|_| !lacking.is_empty()).map(|class| {
            let name = format!("{} against all others, with {lacking}", names[class]);
            self.contest(name, class, |row| row.outcome(classes).is_some() || is_lacking(&row))
        });
        report.one_vs_rest = known.chain(all).filter(|contest| !contest.candidates.is_empty()).collect();
        report.label_spread = self.label_spread(last).filter(|_| !lacking.is_empty());
        report.by_confidence = SelectiveAccuracy::by_threshold(&outcomes(classes, *rows), INTERVAL_SEED);
        if variants.len() > 1 {
            let variants = variants.iter().map(|(name, rows)| (name.as_str(), &rows[..])).collect_vec();
            report.ablations.push(analyses::ablation("Classical learners", classes, &variants));
        }
        let tested =
            report.one_vs_rest.iter().flat_map(|contest| &contest.candidates).map(|own| key(&own.name)).collect_vec();
        let untested =
            recipe.clinical.baselines.iter().filter(|names| !names.split('|').any(|name| tested.contains(&key(name))));
        let untested = untested.filter_map(|names| names.split('|').next()).join(", ");
        if !untested.is_empty() {
            report.cautions.push(format!(
                "There is no baseline for {untested}, which alone might do as well as the model. It needs a column in the sheet or in --clinical, with values that vary and are written as they were for training."
            ));
        }
        report.cautions.extend(report.one_vs_rest.first().and_then(unbeaten));
        summary(&report.one_vs_rest)
    }

    fn contest(&self, name: String, class: usize, counts: impl Fn(&Prediction) -> bool) -> OneVsRest {
        let contender = |name: &str, is_baseline, rows: &[Prediction]| {
            let rows = rows.iter().filter(|row| counts(row) && !row.decision.probabilities.is_empty()).collect_vec();
            let is_positive = |row: &Prediction| row.label.and_then(|label| self.classes.leaf_of(label)) == Some(class);
            let (scores, positive): (Vec<_>, Vec<_>) =
                rows.iter().map(|row| (row.decision.probabilities[class], is_positive(row))).unzip();
            let patients = patient_numbers(rows.iter().map(|row| &row.case));
            let right_among = |side: Option<bool>| {
                let cases = itertools::izip!(&rows, &positive, &patients)
                    .filter(|(_, own, _)| side.is_none_or(|side| side == **own));
                let right =
                    cases.map(|(row, &own, &patient)| ((row.decision.prediction == Some(class)) == own, patient));
                Estimate::proportion(right, INTERVAL_SEED)
            };
            Some(Candidate {
                name: name.into(),
                is_baseline,
                cases: rows.len(),
                discrimination: Discrimination::of(&scores, &positive, &patients, INTERVAL_SEED)?,
                accuracy: right_among(None),
                sensitivity: right_among(Some(true)),
                specificity: right_among(Some(false)),
            })
        };
        let model = self.variants.is_empty().then(|| contender("The model", false, self.rows));
        let variants = self.variants.iter().map(|(name, rows)| contender(name, false, rows));
        let baselines = self.baselines.iter().sorted_by_key(|(marker, _)| **marker);
        let baselines = baselines.map(|(&marker, rows)| contender(&self.recipe.markers[marker].name, true, rows));
        OneVsRest { name, candidates: model.into_iter().chain(variants).chain(baselines).flatten().collect() }
    }

    fn label_spread(&self, class: usize) -> Option<LabelSpread> {
        let scored = self.rows.iter().filter_map(|row| {
            Some(((row.label_name(self.classes), row.case.patient_key()), *row.decision.probabilities.get(class)?))
        });
        // A patient's cases are one piece of evidence.
        let patients = scored.into_group_map().into_iter();
        let means = patients.map(|((label, _), own)| (label, own.iter().sum::<f64>() / own.len() as f64));
        let (labels, groups): (Vec<_>, Vec<_>) =
            means.into_group_map().into_iter().sorted_by_key(|(label, _)| *label).unzip();
        Some(LabelSpread {
            class: self.classes.names().swap_remove(class),
            labels: labels
                .iter()
                .zip(&groups)
                .filter_map(|(&label, own)| Some((label.into(), Quartiles::of(own)?)))
                .collect(),
            test: KruskalWallis::of(&groups)?,
        })
    }
}

/// Says so if a clinical variable reaches the interval of the model's AUC.
fn unbeaten(contest: &OneVsRest) -> Option<String> {
    let low = contest.candidates.first()?.discrimination.auc.low?;
    let close = contest.candidates.iter().filter(|own| own.is_baseline && own.discrimination.auc.value >= Some(low));
    let close = close.map(|own| &own.name).join(" or ");
    (!close.is_empty())
        .then(|| format!("The model is not shown to do better than {close} alone, for {}.", contest.name))
}

fn summary(contests: &[OneVsRest]) -> Option<String> {
    let sentence = |contest: &OneVsRest| {
        let Estimate { value, low, high } = contest.candidates.first()?.discrimination.auc;
        let baselines = contest.candidates.iter().filter(|own| own.is_baseline);
        let baselines = baselines
            .filter_map(|own| Some(format!("{} alone gave {:.2}", own.name, own.discrimination.auc.value?)))
            .join(", ");
        let baselines = if baselines.is_empty() { "no clinical baseline was tested" } else { &baselines };
        Some(format!(
            "For {} its AUC was {:.2} (95% interval {:.2} to {:.2}); {baselines}.",
            contest.name, value?, low?, high?
        ))
    };
    let cases = crate::base::text::counted(contests.first()?.candidates.first()?.cases, "held-out case");
    Some(format!("The model was tested on {cases}. {}", contests.iter().filter_map(sentence).join(" ")))
}
