//! What a training's report has beyond the figures of its predictions.

use std::collections::HashSet;

use itertools::{Itertools, izip};
use lungscope_report::CohortReport;

use super::intake::Admitted;
use super::plan::Plan;
use crate::base::context::Progress;
use crate::base::error::Result;
use crate::base::text::counted;
use crate::features::bag::Bag;
use crate::learn::{Taught, Teacher};
use crate::model::Model;
use crate::model::baseline::Baseline;
use crate::recipe::{HeadKind, Recipe};
use crate::results::one_vs_rest::{Candidates, baseline_predictions};
use crate::results::predictions::Prediction;
use crate::results::{analyses, assessment, cautions, cohort_table, sites};

/// What one case gave to learn from.
pub(super) struct Size {
    pub tiles: usize,
    pub scale_assumed: bool,
}

impl Size {
    pub const ROW: Self = Self { tiles: 1, scale_assumed: false };

    pub fn of(bag: &Bag) -> Self {
        Self { tiles: bag.tiles, scale_assumed: bag.scale_assumed() }
    }
}

pub(super) struct Cohort<'a> {
    pub recipe: &'a Recipe,
    pub cases: &'a [Admitted],
    pub sizes: &'a [Size],
    pub plan: &'a Plan,
}

impl Cohort<'_> {
    pub fn report(&self, rows: &[Prediction]) -> CohortReport {
        let Self { recipe, cases, sizes, plan } = self;
        let labelled = cases.iter().zip(&plan.subjects).map(|(own, subject)| (&own.case, Some(subject.label)));
        let mut report = CohortReport {
            title: format!("Validation of a {} model", recipe.name),
            subtitle: format!(
                "{}, each judged by a model that never saw the patient",
                counted(rows.len(), "held-out case")
            ),
            synthetic: recipe.synthetic,
            facts: vec![("Split".into(), plan.description.clone()), ("Seed".into(), recipe.train.seed.to_string())],
            ..assessment::assess_within(&plan.classes, rows, labelled)
        };
        let row = cases.first().and_then(|own| own.case.row());
        report.facts.extend(row.map(|row| ("Columns left out".into(), row.describe_left_out())));
        report.cautions.extend(plan.notes.iter().cloned());
        let assumed = sizes.iter().filter(|size| size.scale_assumed).count();
        if assumed > 0 {
            let images = counted(assumed, "image");
            let mpp = recipe.tiles.mpp;
            report.cautions.push(format!("No scale is stated in {images}; {mpp} µm/px was assumed."));
        }
        if recipe.head.kind == HeadKind::Tile && recipe.tiles.ct.is_none() {
            let labelled = izip!(*cases, *sizes).map(|(own, size)| (&own.labels, size.tiles));
            report.cautions.extend(cautions::of_inherited_labels(labelled, &plan.classes));
        }
        if report.sites.is_none() {
            let caution = "The sheet names no sites, so nothing here shows how the model does at another hospital.";
            report.cautions.push(caution.into());
        }
        let entries = izip!(*cases, &plan.places, &plan.subjects, *sizes);
        let entries = entries.map(|(own, &place, subject, size)| cohort_table::CohortCase {
            case: &own.case,
            split: place,
            label: subject.label,
            tiles: size.tiles,
        });
        cohort_table::add_to(&mut report, &entries.collect_vec(), &plan.classes.tree, &recipe.markers);
        report
    }

    /// The clinical baselines, fitted on the cases at these places.
    pub fn baselines(&self, cases: impl Iterator<Item = usize>) -> Vec<Baseline> {
        let Plan { classes, subjects, .. } = self.plan;
        let cases = cases.filter_map(|case| Some((&self.cases[case].case, classes.leaf_of(subjects[case].label)?)));
        Baseline::fit_all(
            &self.recipe.markers,
            &cases.collect_vec(),
            classes.leaves.len(),
            self.recipe.train.class_weights,
        )
    }

    /// Sets the model beside its variants and the baselines. Gives the result in a sentence, for each case's report.
    pub fn add_contests(&self, report: &mut CohortReport, Taught { rows, variants, .. }: &Taught) -> Option<String> {
        let classes = &self.plan.classes;
        let cohort = self.cases.iter().map(|own| &own.case).collect_vec();
        let answers = self.plan.rounds.iter().flat_map(|round| {
            let held_out = round.held_out.iter().map(|&case| cohort[case]).collect_vec();
            baseline_predictions(&self.baselines(round.taught().into_iter()), &held_out, &cohort, classes)
        });
        Candidates { recipe: self.recipe, classes, rows, variants, baselines: answers.into_group_map() }.add_to(report)
    }

    /// Gives a caution if the final model has a class without its guarantee.
    pub fn add_coverage(&self, report: &mut CohortReport, taught: &Taught, progress: &dyn Progress) -> Option<String> {
        let classes = &self.plan.classes;
        let conformal = &taught.safeguards.conformal;
        // The held-out calls rest on each round's own calibration, so the table shows the weakest of those.
        let weakest = taught.sets.iter().min_by_key(|sets| sets.classes().iter().map(|own| own.patients).min());
        report.coverage = weakest.map(|sets| analyses::coverage(classes, &taught.rows, sets));
        let caution = analyses::unguaranteed(classes, conformal);
        if let Some(caution) = &caution {
            progress.note(&format!("{caution} With split.folds above 1 every patient calibrates; after one split only the validation patients do. Otherwise add patients, drop or merge the class, or raise trust.error_rate."));
            report.cautions.push(caution.clone());
        } else if taught.sets.iter().any(|sets| analyses::unguaranteed(classes, sets).is_some()) {
            let caution = "Some folds had too few patients to rule a class out, so the final model will make confident calls that were not tested here.";
            report.cautions.push(caution.into());
        }
        caution
    }

    /// Trains again with whole sites held out, for the figures alone. Gives a caution if they are notably worse.
    pub fn add_unseen_sites(
        &self,
        report: &mut CohortReport,
        usual: &[Prediction],
        teacher: &dyn Teacher,
    ) -> Result<Option<String>> {
        let classes = &self.plan.classes;
        let rounds = &self.plan.site_rounds;
        let Some(sites) = report.sites.as_mut().filter(|sites| sites.names.len() > 1) else { return Ok(None) };
        if rounds.is_empty() || !self.recipe.split.by_site {
            let reason = if rounds.is_empty() {
                "no site can be held out, for a class would be lost or an earlier model has seen it"
            } else {
                "split.by_site is off"
            };
            report.cautions.push(format!("There are no figures on unseen sites, since {reason}."));
            return Ok(None);
        }
        let rows = teacher.teach("Training with sites held out", rounds)?.rows;
        let rows = rows.into_iter().sorted_by_key(|row| row.case.line).collect_vec();
        let mut unseen = assessment::overall(classes, &rows);
        let tested: HashSet<_> = rows.iter().map(|row| row.case.line).collect();
        let same_cases = assessment::overall(classes, usual.iter().filter(|row| tested.contains(&row.case.line)));
        let caution = sites::unseen_site_caution(&same_cases, &unseen, &assessment::statuses(classes, &rows));
        let absent = unseen.classes.iter().filter(|class| class.support == 0).map(|class| &class.name).join(", ");
        if !absent.is_empty() {
            // A mean over the easier classes would stand beside the usual one as if it were better.
            (unseen.macro_auc, unseen.macro_f1, unseen.balanced_accuracy) = Default::default();
            report
                .cautions
                .push(format!("The figures on unseen sites have no case of {absent}, and say nothing about it."));
        }
        sites.unseen = Some(unseen);
        report.cautions.splice(0..0, caution.clone());
        Ok(caution)
    }
}

pub(super) fn add_model(report: &mut CohortReport, model: &Model, progress: &dyn Progress) {
    report.facts.splice(0..0, model.facts());
    let unused =
        model.recipe.markers.iter().enumerate().filter(|(at, marker)| !marker.baseline && !model.uses_marker(*at));
    let unused = unused.map(|(_, marker)| &marker.name).join(", ");
    if !unused.is_empty() {
        let note =
            format!("The model does not use {unused}: too few cases have a value, or no decision here takes it.");
        progress.note(&note);
        report.cautions.push(note);
    }
}
