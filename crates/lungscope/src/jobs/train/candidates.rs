//! The recipes that a training tries: one, or with `--search` one for each combination of the values given.

use itertools::{Itertools, izip};

use super::checks::ValidatedCohort;
use super::plan::Plan;
use crate::base::context::Silent;
use crate::base::error::{Error, Result};
use crate::heads::recipes::head_of;
use crate::heads::{CaseSize, Dataset, InitModel, Setup, Task};
use crate::recipe::Recipe;
use crate::validate::search::SearchTrainer;

/// Each is trained in every fold, and all are held in memory at once.
const CANDIDATE_LIMIT: usize = 64;

pub(super) struct Candidate {
    /// Each as `KEY=VALUE`. Empty without a search.
    settings: Vec<String>,
    recipe: Recipe,
}

/// The grid of `search`, each of which is `KEY=A,B`. Fails unless every key can be searched and takes its values.
pub(super) fn grid(recipe: &Recipe, search: &[String], init_model: Option<InitModel>) -> Result<Vec<Candidate>> {
    if search.is_empty() {
        return Ok(vec![Candidate { settings: Vec::new(), recipe: recipe.clone() }]);
    }
    let axes: Vec<_> = search.iter().map(|axis| settings_of(axis)).try_collect()?;
    if let Some(key) = search.iter().filter_map(|axis| axis.split('=').next()).map(str::trim).duplicates().next() {
        return Err(Error::Request(format!("--search has {key} twice. Give all its values in one list")));
    }
    if axes.iter().fold(1_usize, |count, axis| count.saturating_mul(axis.len())) > CANDIDATE_LIMIT {
        return Err(Error::Request(format!(
            "--search has over {CANDIDATE_LIMIT} combinations. Give fewer keys or values"
        )));
    }
    let candidate = |settings: Vec<String>| {
        let mut changed = recipe.with_settings(&settings)?;
        if let Some(model) = init_model {
            let adapted = head_of(&changed)?.warm_start(changed, &model, &Silent);
            changed = adapted.map_err(|cause| Error::file(model.path, cause))?;
        }
        if !trains_on_same_cases(recipe, &changed)? {
            let cause = "only settings of the head and its training can be searched, not the tiles, the encoder, the split or the size of the ensemble";
            let remedy = "Train once for each value with --set and --splits, and `compare` the runs";
            return Err(Error::Request(format!("--search {}: {cause}. {remedy}", settings.join(" "))));
        }
        Ok(Candidate { settings, recipe: changed })
    };
    axes.into_iter().multi_cartesian_product().map(candidate).collect()
}

/// `KEY=A,B` as `KEY=A` and `KEY=B`.
fn settings_of(axis: &str) -> Result<Vec<String>> {
    let (key, values) = axis.split_once('=').unwrap_or((axis, ""));
    let values = values.split(',').map(str::trim).filter(|value| !value.is_empty()).unique().collect_vec();
    if values.len() < 2 {
        return Err(Error::Request(format!(
            "--search {axis}: give a key and two or more values, such as train.rate=0.001,0.01"
        )));
    }
    Ok(values.into_iter().map(|value| format!("{}={value}", key.trim())).collect())
}

/// Whether both recipes read the same features and split the patients alike.
fn trains_on_same_cases(recipe: &Recipe, changed: &Recipe) -> Result<bool> {
    let mut apart_from_head = Recipe { head: recipe.head.clone(), ..changed.clone() };
    apart_from_head.train.class_weights = recipe.train.class_weights;
    Ok(apart_from_head == *recipe
        && changed.head.capabilities == recipe.head.capabilities
        && head_of(changed)?.ensemble_size() == head_of(recipe)?.ensemble_size())
}

/// The candidates, each with what its head has read of the cases.
pub(super) struct Datasets {
    candidates: Vec<Candidate>,
    datasets: Vec<Box<dyn Dataset>>,
}

impl Datasets {
    /// Also gives the plan for the cases that could be read.
    pub fn read(candidates: Vec<Candidate>, cohort: &mut ValidatedCohort, setup: &Setup) -> Result<(Plan, Self)> {
        let memory_bytes = setup.memory_bytes / candidates.len();
        loop {
            let mut plans = Vec::new();
            let mut datasets = Vec::new();
            for Candidate { recipe, .. } in &candidates {
                let (plan, dataset) =
                    cohort.read_with(&*head_of(recipe)?, &Setup { recipe, memory_bytes, ..*setup })?;
                plans.push(plan);
                datasets.push(dataset);
            }
            // A case that failed only for a later candidate must leave the earlier ones too.
            if plans.iter().map(|plan| plan.subjects.len()).all_equal() {
                return Ok((plans.swap_remove(0), Self { candidates, datasets }));
            }
        }
    }

    pub fn sizes(&self) -> Vec<CaseSize> {
        self.datasets[0].sizes()
    }

    pub fn recipe(&self, candidate: usize) -> &Recipe {
        &self.candidates[candidate].recipe
    }

    /// Calls `work` with a trainer of all the candidates. They take the seed of the task's recipe.
    pub fn with_trainer<T, E: From<Error>>(
        &self,
        task: &Task,
        work: impl FnOnce(&SearchTrainer) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut recipes = self.candidates.iter().map(|candidate| candidate.recipe.clone()).collect_vec();
        recipes.iter_mut().for_each(|recipe| recipe.train.seed = task.setup.recipe.train.seed);
        let tasks =
            recipes.iter().map(|recipe| Task { setup: Setup { recipe, ..task.setup }, ..task.clone() }).collect_vec();
        let mut trainers = Vec::new();
        for (candidate, dataset, task) in izip!(&self.candidates, &self.datasets, &tasks) {
            trainers.push((&candidate.settings[..], dataset.trainer(task)?));
        }
        work(&SearchTrainer::new(trainers, task.classes))
    }
}
