//! Runs the validation again: with other seeds for `split.repeats`, and on permuted labels for `trust.permutations`.

use std::fs;

use itertools::{Itertools, izip};
use lungscope_report::{CohortReport, PermutationScheme, PermutationTest, RepeatedMetric, Repeats};
use rand::Rng;

use super::candidates::Datasets;
use super::fit::Run;
use crate::base::context::{Context, Silent};
use crate::base::error::{Error, Result};
use crate::base::seeds::Seed;
use crate::cohort::split::{Fold, SplitAssignment, Splitter, Subject};
use crate::cohort::training::TrainingCase;
use crate::heads::recipes::head_of;
use crate::heads::{FoldFit, Setup, Task, Trainer, predict_held_out};
use crate::recipe::Recipe;
use crate::results::assessment::{self, INTERVAL_SEED};
use crate::results::confounding::strata;
use crate::results::predictions::Prediction;
use crate::validate::auc::macro_auc;
use crate::validate::cross_validation::CrossValidation;
use crate::validate::permutation;

const SIGNIFICANT: f64 = 0.05;
/// With fewer, no p-value can be below [`SIGNIFICANT`].
const FEWEST_PERMUTATIONS: usize = 20;

/// Fails if the recipe asks for a permutation test that these cases do not allow, or that could show nothing.
pub(super) fn check_permutations(recipe: &Recipe, cases: &[TrainingCase]) -> Result<()> {
    let permutations = recipe.trust.permutations;
    if (1..FEWEST_PERMUTATIONS).contains(&permutations) {
        let cause = format!("with trust.permutations={permutations}, no p-value can be below {SIGNIFICANT}");
        return Err(Error::Request(format!("{cause}. Set it to {FEWEST_PERMUTATIONS} or more")));
    }
    if permutations > 0 && cases.iter().any(|entry| entry.labels.annotated().next().is_some()) {
        let cause = "a permutation test exchanges the labels of cases, and this model learns from annotations";
        return Err(Error::Request(format!("{cause}. Set trust.permutations=0")));
    }
    Ok(())
}

impl Run<'_> {
    /// The metrics of the held-out `rows`, and of each further repeat. Nothing if the recipe asks for none.
    pub fn repeats(&self, datasets: &Datasets, rows: &[Prediction]) -> Result<Option<Repeats>> {
        let count = self.setup.recipe.split.repeats;
        if count == 1 {
            return Ok(None);
        }
        let mut of_repeats = vec![self.repeated_metrics(rows)];
        for repeat in 2..=count {
            let stage = format!("Repeat {repeat} of {count}");
            let seed = self.seed_for("repeat", repeat);
            let validation =
                self.retrain(datasets, &self.plan.subjects, seed, self.setup.context, |task, trainer, folds| {
                    CrossValidation::run(task, trainer, &stage, folds, &|_, _, _| Ok(()))
                })?;
            of_repeats.push(self.repeated_metrics(&self.rows(validation.held_out)));
        }
        let summarise = |(index, (name, _)): (usize, &(&str, _))| {
            let values: Vec<f64> = of_repeats.iter().map(|metrics| metrics[index].1).collect::<Option<_>>()?;
            let mean = values.iter().sum::<f64>() / count as f64;
            let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1) as f64;
            Some(RepeatedMetric { name: (*name).into(), values, mean, standard_deviation: variance.sqrt() })
        };
        let metrics = of_repeats[0].iter().enumerate().filter_map(summarise).collect();
        Ok(Some(Repeats { count, splits_differ: self.fixed_split().is_none(), metrics }))
    }

    fn repeated_metrics(&self, rows: &[Prediction]) -> Vec<(&'static str, Option<f64>)> {
        let summary = assessment::overall(&self.plan.classes, rows);
        let by_site = strata::by_site(&self.plan.classes, rows);
        let within_site =
            strata::is_matched(&by_site).then(|| by_site.summary(INTERVAL_SEED).macro_auc.value).flatten();
        vec![
            ("Accuracy", summary.accuracy.value),
            ("Balanced accuracy", summary.balanced_accuracy.value),
            ("Macro AUC", summary.macro_auc.value),
            ("Macro AUC within a site", within_site),
            ("Macro F1", summary.macro_f1.value),
            ("Cohen’s kappa", summary.kappa.estimate.value),
        ]
    }

    /// Sets the AUC of the folds' `fits` against those on permuted labels, if the recipe asks for that. Gives a caution if it
    /// is not significantly higher.
    pub fn add_permutation_test(
        &self,
        report: &mut CohortReport,
        datasets: &Datasets,
        fits: &[FoldFit],
    ) -> Result<Option<String>> {
        let count = self.setup.recipe.trust.permutations;
        if count == 0 {
            return Ok(None);
        }
        let subjects = &self.plan.subjects;
        let Some(observed) = self.held_out_auc(subjects, &self.plan.folds, fits)? else {
            report.cautions.push("There is no permutation test, since the held-out cases are all of one class.".into());
            return Ok(None);
        };
        let scheme = permutation::scheme_for(subjects);
        let context = self.setup.context;
        let quiet = &Context { progress: &Silent, ..context.clone() };
        let auc_of_permutation = |number: usize| {
            let seed = self.seed_for("permutation", number);
            let subjects = permutation::permute(subjects, scheme, self.fixed_split(), &mut Seed(seed).generator());
            let auc = self.retrain(datasets, &subjects, seed, quiet, |_, trainer, folds| {
                self.held_out_auc(&subjects, folds, &trainer.fit("Training", folds)?.folds)
            });
            context.progress.advance(1);
            // A permutation that leaves nothing to test counts against the model.
            auc.map(|auc| auc.unwrap_or(observed))
        };
        let permuted: Vec<_> =
            context.stage("Permuting labels", count as u64, || (0..count).map(auc_of_permutation).try_collect())?;
        let p_value = permutation::p_value(observed, &permuted);
        let mean = permuted.iter().sum::<f64>() / count as f64;
        report.retraining.permutation_test = Some(PermutationTest { scheme, observed, permuted, p_value });
        if p_value < SIGNIFICANT {
            return Ok(None);
        }
        let pooled = if scheme == PermutationScheme::Patients { "" } else { "pooled " };
        let caution = format!(
            "The model's {pooled}AUC of {observed:.2} is not significantly higher than with permuted labels, which gave {mean:.2} on average (p = {p_value:.2})."
        );
        report.cautions.insert(0, caution.clone());
        Ok(Some(caution))
    }

    fn held_out_auc(&self, subjects: &[Subject], folds: &[Fold], fits: &[FoldFit]) -> Result<Option<f64>> {
        let scored = predict_held_out(folds, fits, |case| &self.cases[case].case.markers)?;
        Ok(macro_auc(
            scored.iter().map(|(case, probabilities)| (subjects[*case].label, &probabilities[..])),
            &self.plan.classes,
        ))
    }

    fn seed_for(&self, purpose: &str, number: usize) -> u64 {
        // A recipe is written as TOML, whose integers are signed.
        Seed(self.setup.recipe.train.seed).and(format!("{purpose} {number}")).generator().random::<u32>().into()
    }

    /// The split, if it may not be drawn again: the sheet gives it, or the `--init` model has seen some of the patients.
    fn fixed_split(&self) -> Option<&[SplitAssignment]> {
        let is_given = self.cases.iter().any(|entry| entry.case.partition.is_some());
        (is_given || self.plan.seen_by_init_model.contains(&true)).then_some(&self.plan.assignments)
    }

    /// Splits `subjects` as the plan's were split, with this `seed`, and calls `work` with a trainer for those folds.
    fn retrain<T>(
        &self,
        datasets: &Datasets,
        subjects: &[Subject],
        seed: u64,
        context: &Context,
        work: impl FnOnce(&Task, &dyn Trainer, &[Fold]) -> Result<T>,
    ) -> Result<T> {
        let mut recipe = self.setup.recipe.clone();
        recipe.train.seed = seed;
        let splitter = Splitter {
            subjects,
            ensemble: head_of(&recipe)?.ensemble_size(),
            validation_parts: recipe.split.validation_parts(),
            seed: Seed(seed),
        };
        let assignments = match (self.fixed_split(), self.plan.folds.len()) {
            (Some(fixed), _) => fixed.to_vec(),
            (None, 1) => splitter.hold_out(recipe.split.test),
            (None, folds) => splitter.assign_folds(folds),
        };
        let mut folds = splitter.folds(&assignments);
        izip!(&mut folds, &self.plan.folds).for_each(|(fold, first)| fold.init_fold = first.init_fold);

        // These networks are not kept, and a hundred trainings' checkpoints could fill the disk.
        let checkpoint_dir = &self.setup.checkpoint_dir.join("retraining");
        let task = Task {
            setup: Setup { recipe: &recipe, checkpoint_dir, context, ..self.setup },
            subjects,
            all_folds: folds.iter().collect_vec(),
            ..self.task(&[])
        };
        let result = datasets.with_trainer(&task, |trainer| work(&task, trainer, &folds))?;
        fs::remove_dir_all(checkpoint_dir).ok();
        Ok(result)
    }
}
