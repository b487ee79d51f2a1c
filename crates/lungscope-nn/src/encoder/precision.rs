//! Calibration for int8, and the one-pixel test that decides `auto`.

use rayon::prelude::*;

use super::phantom::{Appearance, Phantom};
use crate::device::{ActivationStats, CompiledEncoder, Constants};
use crate::graph::Network;
use crate::{Device, Error, Precision, Weights};

const TEST_APPEARANCES: [Appearance; 4] = [Appearance::Section, Appearance::Smear, Appearance::Dark, Appearance::Pale];
const CALIBRATION_APPEARANCES: [Appearance; 6] = [
    Appearance::Section,
    Appearance::Smear,
    Appearance::Dark,
    Appearance::Section,
    Appearance::Pale,
    Appearance::Artefact,
];

/// Calibration's seeds count from 0 and the test's from here, so that they share no tile.
const FIRST_TEST_SEED: u64 = 1 << 32;

/// Compiles a network in the `wanted` precision, and returns the one in use. For `auto` that is the fastest to pass the
/// one-pixel test.
pub fn compile(
    device: &dyn Device,
    network: &Network,
    weights: &Weights,
    wanted: Precision,
) -> Result<(Box<dyn CompiledEncoder>, Precision), Error> {
    let compile =
        |precision, stats: &[ActivationStats]| device.freeze(network, precision, Constants::Weights(weights, stats));
    let mut offered = device.precisions();
    offered.retain(|&precision| precision != Precision::Int8 || network.is_fused() || network.is_transformer());
    let candidates = if wanted == Precision::Auto { &offered[..] } else { &[wanted] };
    let needs_calibration = |precision| precision == Precision::Int8 && network.is_fused();
    if wanted != Precision::Auto && !(needs_calibration(wanted) && offered.contains(&wanted)) {
        return Ok((compile(wanted, &[])?, wanted));
    }
    let exact = compile(Precision::F32, &[])?;
    let mut test = None;
    for &precision in candidates.iter().take_while(|&&precision| precision != Precision::F32) {
        let stats = if needs_calibration(precision) { calibrate(&*exact, network) } else { Vec::new() };
        let candidate = compile(precision, &stats)?;
        if precision == wanted || test.get_or_insert_with(|| OnePixelTest::new(&*exact, network)).passes(&*candidate) {
            return Ok((candidate, precision));
        }
    }
    Ok((exact, Precision::F32))
}

/// How many tiles to make of each appearance, so that together they have about the area of `count` tiles of 224 pixels.
fn rounds(network: &Network, count: usize) -> usize {
    (count * 224 * 224 / network.side().pow(2)).clamp(1, 4 * count)
}

/// The means of every channel, and the highest value that int8 should have room for.
fn calibrate(exact: &dyn CompiledEncoder, network: &Network) -> Vec<ActivationStats> {
    let appearances = CALIBRATION_APPEARANCES.repeat(rounds(network, 4));
    let observe = |(&appearance, seed)| exact.observe(&Phantom::new(appearance, network.side() + 1, seed).tile(0));
    let merge = |mut all: Vec<ActivationStats>, tile: Vec<ActivationStats>| {
        for (all, tile) in all.iter_mut().zip(tile) {
            all.means.extend(tile.means);
            all.maxima.iter_mut().zip(tile.maxima).for_each(|(all, maximum)| *all = all.max(maximum));
        }
        all
    };
    let mut stats = appearances.iter().zip(0..).map(observe).reduce(merge).unwrap_or_default();
    for (index, ActivationStats { maxima, .. }) in stats.iter_mut().enumerate() {
        // A channel that the phantoms leave quiet may still fire on real tissue, the more so the deeper it lies.
        let depth = index as f32 / network.layers.len() as f32;
        let floor = (maxima.iter().sum::<f32>() / maxima.len() as f32 * (0.7 + 0.4 * depth)).max(1e-6);
        maxima.iter_mut().for_each(|maximum| *maximum = maximum.max(floor) * (1.05 + 0.25 * depth));
    }
    stats
}

/// For each appearance of the one-pixel test, a procedural tile of this `side` and the same tile shifted by one pixel.
pub fn test_tiles(side: usize) -> Vec<[Vec<u8>; 2]> {
    let pair = |(appearance, seed)| {
        let phantom = Phantom::new(appearance, side + 1, seed);
        [0, 1].map(|shift| phantom.tile(shift))
    };
    TEST_APPEARANCES.into_iter().zip(FIRST_TEST_SEED..).map(pair).collect()
}

/// A precision passes if its features differ from those of f32 by less than shifting the tile one pixel changes them.
/// Where the tile grid falls on a slide is arbitrary, so a smaller error cannot matter.
struct OnePixelTest(Vec<TestTile>);

struct TestTile {
    rgb: Vec<u8>,
    /// In f32.
    features: Vec<f32>,
    /// The distance from those to the features of the tile shifted by one pixel.
    shift: f32,
}

impl OnePixelTest {
    fn new(exact: &dyn CompiledEncoder, network: &Network) -> Self {
        let case = |(appearance, seed)| {
            let phantom = Phantom::new(appearance, network.side() + 1, seed);
            let rgb = phantom.tile(0);
            let mut features = vec![0.0; network.feature_count()];
            exact.encode(&rgb, &mut features);
            let shift = distance(exact, &phantom.tile(1), &features);
            TestTile { rgb, features, shift }
        };
        let cases: Vec<_> = TEST_APPEARANCES.repeat(rounds(network, 2)).into_iter().zip(FIRST_TEST_SEED..).collect();
        Self(cases.into_par_iter().map(case).collect())
    }

    /// Whether, for each appearance, the `candidate` errs by less on average than the shift does.
    fn passes(&self, candidate: &dyn CompiledEncoder) -> bool {
        (0..TEST_APPEARANCES.len()).into_par_iter().all(|appearance| {
            let cases = self.0[appearance..].iter().step_by(TEST_APPEARANCES.len());
            cases.map(|tile| distance(candidate, &tile.rgb, &tile.features) - tile.shift).sum::<f32>() < 0.0
        })
    }
}

/// The relative L2 distance of a tile's features from `exact`.
fn distance(network: &dyn CompiledEncoder, tile: &[u8], exact: &[f32]) -> f32 {
    let mut features = vec![0.0; exact.len()];
    network.encode(tile, &mut features);
    let error: f32 = features.iter().zip(exact).map(|(ours, exact)| (ours - exact) * (ours - exact)).sum();
    (error / exact.iter().map(|exact| exact * exact).sum::<f32>()).sqrt()
}
