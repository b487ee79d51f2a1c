//! What training again, on other splits, labels or settings, showed.

use serde::{Deserialize, Serialize};

/// The results of the further trainings that were asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Retraining {
    /// From `split.repeats`.
    pub repeats: Option<Repeats>,
    /// From `trust.permutations`.
    pub permutation_test: Option<PermutationTest>,
    /// From `--search`.
    pub search: Option<Search>,
}

/// The whole validation, repeated with other seeds. The first repeat is the one that the rest of the report shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repeats {
    /// How many there were.
    pub count: usize,
    /// Whether each split the patients anew. Otherwise the split was given, and only the training varied.
    pub splits_differ: bool,
    /// Each metric that every repeat has.
    pub metrics: Vec<RepeatedMetric>,
}

/// One metric over the repeats.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RepeatedMetric {
    /// As it is shown.
    pub name: String,
    /// In each repeat.
    pub values: Vec<f64>,
    /// Their mean.
    pub mean: f64,
    /// Their sample standard deviation.
    pub standard_deviation: f64,
}

/// The macro AUC against those of models that were trained and tested on permuted labels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PermutationTest {
    /// Who exchanged labels.
    pub scheme: PermutationScheme,
    /// On the true labels.
    pub observed: f64,
    /// On each permutation.
    pub permuted: Vec<f64>,
    /// One-sided: the share of all the labellings, the true one included, that do at least as well as it.
    pub p_value: f64,
}

/// Who exchanges labels in a permutation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PermutationScheme {
    /// Any patients, since there is one site or none.
    Patients,
    /// Patients of one site, so that what the site says of the label is kept.
    WithinSites,
    /// Whole sites, since each has only one label.
    Sites,
}

/// Settings that were chosen within each fold, on its validation patients.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Search {
    /// Each combination that was tried.
    pub candidates: Vec<SearchCandidate>,
    /// The index of the one that each fold chose, and was tested with.
    pub chosen_by_fold: Vec<usize>,
    /// The index of the one that the saved model has.
    pub chosen: usize,
}

/// One combination of settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchCandidate {
    /// Each as `KEY=VALUE`.
    pub settings: Vec<String>,
    /// The macro AUC on each fold's validation patients.
    pub validation_aucs: Vec<f64>,
}

impl Retraining {
    /// A sentence for a methods section on each part that there is.
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if let Some(search) = &self.search {
            let tried: Vec<_> = search.candidates.iter().map(|candidate| candidate.settings.join(", ")).collect();
            sentences.push(format!(
                "Hyperparameters were chosen among {} settings ({}) by the macro AUC on the validation patients within each \
                 training set, never on held-out patients; the final model uses {}.",
                tried.len(),
                tried.join("; "),
                tried[search.chosen]
            ));
        }
        if let Some(Repeats { count, splits_differ, .. }) = &self.repeats {
            let varied =
                if *splits_differ { "with different random splits" } else { "on the same split with different seeds" };
            sentences.push(format!("The validation was run {count} times {varied}."));
        }
        if let Some(test) = &self.permutation_test {
            let among = match test.scheme {
                PermutationScheme::Patients => "among patients",
                PermutationScheme::WithinSites => "among the patients of each site",
                PermutationScheme::Sites => "among whole sites",
            };
            sentences.push(format!(
                "The macro AUC was tested against chance by repeating training and validation on {} permutations of the labels {among}.",
                test.permuted.len()
            ));
        }
        sentences
    }
}
