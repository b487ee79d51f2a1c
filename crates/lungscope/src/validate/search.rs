//! `--search`: chooses among settings inside each fold, so that no held-out case has a say in how it is predicted.

use std::sync::OnceLock;

use itertools::{Itertools, izip};
use lungscope_report::{Search, SearchCandidate};

use super::auc::macro_auc;
use crate::base::error::{Error, Result};
use crate::cohort::split::Fold;
use crate::heads::{Ablation, CohortBags, FitResult, FoldFit, Trainer};
use crate::recipe::tree::Classes;

/// A trainer that fits every candidate, and keeps for each fold the one that did best on the fold's validation cases.
/// With one candidate it is just that candidate.
pub(crate) struct SearchTrainer<'a> {
    /// Each with its settings.
    candidates: Vec<(&'a [String], Box<dyn Trainer + 'a>)>,
    classes: &'a Classes,
    first_search: OnceLock<Search>,
}

impl<'a> SearchTrainer<'a> {
    pub fn new(candidates: Vec<(&'a [String], Box<dyn Trainer + 'a>)>, classes: &'a Classes) -> Self {
        Self { candidates, classes, first_search: OnceLock::new() }
    }

    /// What the first call of [`Trainer::fit`] chose, which gives the model. Nothing with a single candidate.
    pub fn search(&self) -> Option<&Search> {
        self.first_search.get()
    }

    /// The index of the model's candidate.
    pub fn chosen(&self) -> usize {
        self.search().map_or(0, |search| search.chosen)
    }

    fn validation_auc(&self, fit: &FoldFit) -> Result<f64> {
        let cases = fit.calibration.iter().map(|case| (case.subject.label, &case.probabilities[..]));
        macro_auc(cases, self.classes).ok_or_else(|| {
            let cause =
                "--search: a fold lacks the validation patients of two classes that are needed to choose a setting";
            Error::Request(format!(
                "{cause}. A classical head has no validation patients after --init on the same patients; any other \
                 head needs more patients. Leave out --search"
            ))
        })
    }

    /// Of equal candidates, the first that the user listed wins.
    fn choose(&self, fits: &[FitResult]) -> Result<Search> {
        let mut candidates = Vec::new();
        for ((settings, _), fit) in izip!(&self.candidates, fits) {
            let validation_aucs = fit.folds.iter().map(|fold| self.validation_auc(fold)).try_collect()?;
            candidates.push(SearchCandidate { settings: settings.to_vec(), validation_aucs });
        }
        let best_by = |score: &dyn Fn(&[f64]) -> f64| {
            let scores = candidates.iter().map(|candidate| score(&candidate.validation_aucs));
            scores.position_min_by(|a, b| b.total_cmp(a)).unwrap_or_default()
        };
        let chosen_by_fold = (0..fits[0].folds.len()).map(|fold| best_by(&|aucs| aucs[fold])).collect();
        Ok(Search { chosen: best_by(&|aucs| aucs.iter().sum()), chosen_by_fold, candidates })
    }

    fn stage_of(&self, stage: &str, settings: &[String]) -> String {
        if settings.is_empty() { stage.into() } else { format!("{stage} ({})", settings.join(", ")) }
    }
}

impl Trainer for SearchTrainer<'_> {
    fn fit(&self, stage: &str, folds: &[Fold]) -> Result<FitResult> {
        let fit = |(settings, trainer): &(&[String], Box<dyn Trainer + '_>)| {
            trainer.fit(&self.stage_of(stage, settings), folds)
        };
        let mut fits: Vec<_> = self.candidates.iter().map(fit).try_collect()?;
        if fits.len() == 1 {
            return Ok(fits.remove(0));
        }
        let search = self.choose(&fits)?;
        let alternatives = alternatives_as_chosen(&fits, folds, &search.chosen_by_fold);
        let mut fold_fits = fits.iter_mut().map(|fit| std::mem::take(&mut fit.folds).into_iter()).collect_vec();
        let take_next_fold =
            |&chosen: &usize| fold_fits.iter_mut().filter_map(Iterator::next).collect_vec().swap_remove(chosen);
        let folds = search.chosen_by_fold.iter().map(take_next_fold).collect();
        let best = fits.swap_remove(search.chosen);
        self.first_search.get_or_init(|| search);
        Ok(FitResult { folds, alternatives, ..best })
    }

    fn ood_bags(&self, training: &[usize]) -> CohortBags {
        self.candidates[0].1.ood_bags(training)
    }

    fn parts(&self, folds: &[Fold]) -> usize {
        self.candidates.iter().map(|(_, trainer)| trainer.parts(folds)).sum()
    }

    fn fit_part(&self, stage: &str, folds: &[Fold], part: usize) -> Result<()> {
        let mut parts =
            self.candidates.iter().flat_map(|(_, trainer)| (0..trainer.parts(folds)).map(move |part| (trainer, part)));
        parts.nth(part).map_or(Ok(()), |(trainer, part)| trainer.fit_part(stage, folds, part))
    }

    fn ablations(&self, folds: &[Fold]) -> Result<Vec<Ablation>> {
        self.candidates[self.chosen()].1.ablations(folds)
    }
}

/// The other classifiers, with each fold's predictions from that fold's candidate. Nothing unless all candidates have
/// the same classifiers.
fn alternatives_as_chosen(fits: &[FitResult], folds: &[Fold], chosen_by_fold: &[usize]) -> Option<Ablation> {
    let all = fits.iter().map(|fit| fit.alternatives.as_ref()).collect::<Option<Vec<_>>>()?;
    let names = all
        .iter()
        .map(|ablation| (&ablation.model_name, ablation.variants.iter().map(|variant| &variant.name).collect_vec()));
    if !names.into_iter().all_equal() {
        return None;
    }
    let mut merged = all[0].clone();
    for (fold, &chosen) in izip!(folds, chosen_by_fold) {
        for (variant, of_chosen) in izip!(&mut merged.variants, &all[chosen].variants) {
            let held_out =
                fold.held_out.iter().filter_map(|case| Some((*case, of_chosen.probabilities.get(case)?.clone())));
            variant.probabilities.extend(held_out);
        }
    }
    Some(merged)
}
