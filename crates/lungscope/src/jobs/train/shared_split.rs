//! One split of the patients for several targets.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::{Itertools, izip};

use super::plan::Planner;
use super::resolve::Resolved;
use super::{Train, checks};
use crate::base::context::{Context, Silent};
use crate::base::error::Result;
use crate::base::files;
use crate::base::seeds::Seed;
use crate::cohort::groups::Groups;
use crate::cohort::near_duplicates;
use crate::cohort::split::{EnsembleSize, Splitter, Subject};
use crate::cohort::training::TrainingCase;
use crate::heads::recipes::head_of;
use crate::results::folder::{SPLITS_FILE, splits};

impl Train {
    /// Checks all `jobs` before any long work. Unless a split was given, it draws one that balances every combination
    /// of their classes, writes it to `folder` and gives its path.
    pub(in crate::jobs) fn share_split(jobs: &[Self], folder: &Path, context: &Context) -> Result<Option<PathBuf>> {
        let context = &Context { progress: &Silent, ..context.clone() };
        let mut by_line = BTreeMap::<u64, (TrainingCase, Vec<(usize, String)>)>::new();
        for (target, job) in jobs.iter().enumerate() {
            job.folder().check_nothing_is_lost()?;
            let Resolved { recipe, cohort, .. } = Resolved::new(job, None, context)?;
            let head = &*head_of(&recipe)?;
            let planner = Planner::new(&recipe, head.ensemble_size(), job.splits.as_deref(), None)?;
            for entry in checks::validate(cohort, head, &planner, context)?.into_cases().cases {
                let label = (target, entry.case.label.to_lowercase());
                by_line.entry(entry.case.line).or_insert((entry, Vec::new())).1.push(label);
            }
        }
        files::prepare_folder(folder)?;
        let entries = by_line
            .into_values()
            .sorted_by_cached_key(|(entry, _)| (entry.case.patient_key(), entry.fingerprint.clone()));
        let (mut entries, combinations): (Vec<_>, Vec<_>) = entries.unzip();
        if jobs[0].splits.is_some() || entries.iter().any(|entry| entry.case.partition.is_some()) {
            return Ok(jobs[0].splits.clone());
        }
        // Each target numbered the near-duplicates among its own cases only.
        entries.iter_mut().for_each(|entry| entry.near_duplicates = None);
        near_duplicates::mark(&mut entries, context);
        let strata = combinations.iter().sorted().dedup().collect_vec();
        let subjects = izip!(Groups::new(&entries).of_case, &combinations).map(|(group, combination)| Subject {
            group,
            label: strata.partition_point(|&other| other < combination),
            site: None,
            annotated: 0,
        });
        let recipe = &jobs[0].recipe;
        let splitter = Splitter {
            subjects: &subjects.collect_vec(),
            ensemble: EnsembleSize::ONE,
            validation_parts: 1,
            seed: Seed(recipe.train.seed),
        };
        let assignments = if recipe.split.folds > 1 {
            splitter.assign_folds(recipe.split.folds)
        } else {
            splitter.hold_out(recipe.split.test)
        };
        let path = folder.join(SPLITS_FILE);
        splits::write_splits(&path, &entries, &assignments)?;
        Ok(Some(path))
    }
}
