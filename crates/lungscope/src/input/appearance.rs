//! Measures the appearance of a sample of a slide's tiles while they are being read.

use std::collections::BTreeMap;
use std::sync::Mutex;

use lungscope_slide::Appearance;

const SAMPLED_TILES: usize = 32;
/// 2⁶⁴ divided by the golden ratio. Its multiples scatter neighbouring indices evenly.
const SCATTER: u64 = 0x9E37_79B9_7F4A_7C15;

/// Keeps the tiles whose scattered index is lowest, so the sample does not depend on the order in which they come.
#[derive(Default)]
pub(crate) struct AppearanceSample(Mutex<BTreeMap<u64, Appearance>>);

impl AppearanceSample {
    pub fn offer(&self, tile: usize, pixels: &[u8]) {
        let rank = (tile as u64).wrapping_mul(SCATTER);
        let sample = || self.0.lock().expect("no thread panics with the sample");
        if sample().range(..rank).count() >= SAMPLED_TILES {
            return;
        }
        let Some(appearance) = Appearance::of(pixels) else { return };
        let mut sample = sample();
        sample.insert(rank, appearance);
        if sample.len() > SAMPLED_TILES {
            sample.pop_last();
        }
    }

    pub fn tiles(&self) -> Vec<Appearance> {
        self.0.lock().expect("no thread panics with the sample").values().copied().collect()
    }
}
