//! What a network's training has reached, saved after each epoch so that a killed run ends with the same model.

use std::fs;
use std::io::Write;
use std::path::Path;

use lungscope_nn::{Tensor, Weights};
use serde::{Deserialize, Serialize};

use crate::error::{FileContext, Result};
use crate::files;
use crate::model::network::Classifier;

/// How one epoch went.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Epoch {
    pub loss: f64,
    /// The loss and the accuracy on the validation tiles, if there are any.
    pub validation: Option<(f64, f64)>,
}

/// A network as it was after one epoch.
pub(super) struct Snapshot {
    pub epoch: usize,
    pub weights: Weights,
    pub classifier: Classifier,
}

const MATRIX: &str = "lungscope.matrix";
const BIAS: &str = "lungscope.bias";

/// The file is one line of JSON with the epochs so far, then the trainer's state.
pub(super) fn save_progress(path: &Path, epochs: &[Epoch], trainer: &[u8]) -> Result<()> {
    files::write_with(path, |out| {
        serde_json::to_writer(&mut *out, epochs)?;
        out.write_all(b"\n")?;
        out.write_all(trainer)
    })
}

/// The epochs so far, and what `restore` makes of the trainer's state. Nothing if either is missing or damaged.
pub(super) fn load_progress<T>(path: &Path, restore: impl FnOnce(&[u8]) -> Option<T>) -> Option<(Vec<Epoch>, T)> {
    let bytes = fs::read(path).ok()?;
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    Some((serde_json::from_slice(&bytes[..end]).ok()?, restore(&bytes[end + 1..])?))
}

impl Snapshot {
    pub fn save(mut self, path: &Path) -> Result<()> {
        for (name, values) in [(MATRIX, self.classifier.matrix), (BIAS, self.classifier.bias)] {
            self.weights.tensors.insert(name.into(), Tensor::new(vec![values.len()], values));
        }
        self.weights.metadata.insert("epoch".into(), self.epoch.to_string());
        files::write(path, self.weights.to_safetensors().writing(path)?)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let mut weights = Weights::from_safetensors(&fs::read(path).reading(path)?).reading(path)?;
        let mut take =
            |name| weights.tensors.remove(name).map(|tensor| tensor.values().to_vec()).ok_or("a layer is missing");
        let classifier = Classifier { matrix: take(MATRIX).reading(path)?, bias: take(BIAS).reading(path)? };
        let epoch = weights.metadata.remove("epoch").unwrap_or_default().parse().reading(path)?;
        Ok(Self { epoch, weights, classifier })
    }
}
