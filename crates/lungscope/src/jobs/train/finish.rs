//! Saves the model so that a folder which has one is always a finished run, even if the process dies or the disk fills.

use std::fs;
use std::path::PathBuf;

use super::{CHECKPOINT_DIR, Train};
use crate::base::error::{Error, FileContext, Result};
use crate::model::training_set::TrainingSet;
use crate::model::{self, Model};

/// Where a model that is being replaced waits, among the checkpoints, until its successor is whole.
const REPLACED: &str = "replaced.safetensors";

impl Train {
    pub(super) fn model_path(&self) -> PathBuf {
        self.output.join(model::FILE_NAME)
    }

    /// Where the model waits until all its results are written.
    pub(super) fn staged_path(&self) -> PathBuf {
        self.output.join(CHECKPOINT_DIR).join(model::FILE_NAME)
    }

    pub(super) fn check_no_model_is_lost(&self) -> Result<()> {
        if self.model_path().exists() && !self.overwrite {
            return Err(Error::file(&self.model_path(), "exists already. Give another folder, or --overwrite"));
        }
        Ok(())
    }

    /// Comes before the first result, which an older model must not stand beside.
    pub(super) fn stage(&self, model: &Model) -> Result<()> {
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
        model.training_set.save_beside(&self.model_path())
    }

    /// Comes after the last result.
    pub(super) fn finish(&self) -> Result<()> {
        fs::rename(self.staged_path(), self.model_path()).writing(&self.model_path())?;
        fs::remove_dir_all(self.output.join(CHECKPOINT_DIR)).ok();
        Ok(())
    }
}
