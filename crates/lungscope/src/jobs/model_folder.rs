//! Saves the model so that a folder which has one is always a finished run, even if the process dies or the disk fills.

use crate::base::error::{Error, FileContext, Result};
use crate::model::training_set::TrainingSet;
use crate::model::{self, Model};
use crate::results::folder::sources::{model_file, resolved};
use crate::results::folder::{METRICS_FILE, SPLITS_FILE, prepare};
use crate::results::model_card;
use std::fs;
use std::path::{Path, PathBuf};

/// The folder, within the output, that holds what has been trained until the run is finished.
pub(super) const CHECKPOINT_DIR: &str = "lungscope-checkpoints";

/// Where a model that is being replaced waits, among the checkpoints, until its successor is whole.
const REPLACED: &str = "replaced.safetensors";

/// The output of a job that writes a model.
pub(super) struct ModelFolder<'a> {
    pub output: &'a Path,
    /// Whether a model or a cohort's results there may be replaced.
    pub overwrite: bool,
}

impl ModelFolder<'_> {
    pub fn check_nothing_is_lost(&self) -> Result<()> {
        self.check_no_model_is_lost()?;
        // A run that was cut short has its split before its metrics.
        let holds_an_evaluation = self.output.join(METRICS_FILE).exists() && !self.output.join(SPLITS_FILE).exists();
        if holds_an_evaluation && !self.overwrite {
            let cause = "holds a cohort's results, which this would replace. Give another folder, or --overwrite";
            return Err(Error::file(self.output, cause));
        }
        prepare::check_holds_no_other_kind(self.output)
    }

    /// Fails if the folder is that of the `source` model, which the new one is made from.
    pub fn check_is_not_of(&self, source: &Path) -> Result<()> {
        if resolved(&model_file(source)) == resolved(&self.model_path()) {
            return Err(Error::file(self.output, "holds the model that was given, which is kept. Give another folder"));
        }
        Ok(())
    }
    pub fn model_path(&self) -> PathBuf {
        self.output.join(model::FILE_NAME)
    }

    /// Where the model waits until all its results are written.
    pub fn staged_path(&self) -> PathBuf {
        self.output.join(CHECKPOINT_DIR).join(model::FILE_NAME)
    }

    fn check_no_model_is_lost(&self) -> Result<()> {
        if self.model_path().exists() && !self.overwrite {
            return Err(Error::file(&self.model_path(), "exists already. Give another folder, or --overwrite"));
        }
        Ok(())
    }

    /// Comes before the first result, which an older model must not stand beside.
    pub fn stage(&self, model: &Model) -> Result<()> {
        // Another run may have finished here meanwhile.
        self.check_no_model_is_lost()?;
        model.save(&self.staged_path())?;
        let existing = self.model_path();
        if existing.exists() {
            let replaced = self.staged_path().with_file_name(REPLACED);
            fs::rename(&existing, &replaced).writing(&existing)?;
            let patients = TrainingSet::path_beside(&existing);
            if patients.exists() {
                fs::rename(&patients, TrainingSet::path_beside(&replaced)).writing(&patients)?;
            }
        }
        model.training_set.save_beside(&self.model_path())?;
        model_card::write(self.output, model)
    }

    /// Comes after the last result.
    pub fn finish(&self) -> Result<()> {
        fs::rename(self.staged_path(), self.model_path()).writing(&self.model_path())?;
        fs::remove_dir_all(self.output.join(CHECKPOINT_DIR)).ok();
        Ok(())
    }
}
