//! What a network's frozen layers make of each tile, computed once however many epochs there are.

use std::collections::HashMap;
use std::path::PathBuf;

use itertools::Itertools;
use lungscope_nn::NetworkTrainer;

use crate::base::error::Result;
use crate::heads::tilewise::Sample;

/// Beyond this, tiles go through the frozen layers each time.
const MEMORY_BYTES: usize = 2 << 30;

#[derive(Default)]
pub(super) struct ActivationCache {
    /// By store, tile and orientation.
    outputs: HashMap<(PathBuf, usize, u8), Vec<f32>>,
}

impl ActivationCache {
    /// The frozen layers' outputs for `tiles`, each in an orientation. `pixels` reads those that are not yet known.
    pub fn outputs<'a>(
        &mut self,
        trainer: &NetworkTrainer,
        tiles: &[(Sample<'a>, u8)],
        pixels: impl FnOnce(&[(Sample<'a>, u8)]) -> Result<Vec<u8>>,
    ) -> Result<Vec<f32>> {
        let key = |(sample, orientation): &(Sample, u8)| (sample.store.path.clone(), sample.tile, *orientation);
        let new = tiles.iter().filter(|tile| !self.outputs.contains_key(&key(tile))).unique_by(|tile| key(tile));
        let new = new.copied().collect_vec();
        let size = trainer.frozen_size();
        let computed = if new.is_empty() { None } else { trainer.frozen_outputs(&pixels(&new)?) };
        self.outputs.extend(new.iter().map(key).zip(computed.unwrap_or_default().chunks(size).map(Vec::from)));
        let outputs = tiles.iter().map(|tile| &self.outputs[&key(tile)][..]).collect_vec().concat();
        if self.outputs.len() * size * size_of::<f32>() > MEMORY_BYTES {
            new.iter().for_each(|tile| drop(self.outputs.remove(&key(tile))));
        }
        Ok(outputs)
    }
}
