//! A few tiles with their features on the CPU, which a GPU must match before it is given any other.

use rayon::prelude::*;

use super::libraries::Fault;
use super::worker::Worker;
use crate::device::Constants;
use crate::encoder::phantom::{Appearance, Phantom};
use crate::graph::Network;
use crate::{Cpu, Device, Error, Precision, Weights};

const APPEARANCES: [Appearance; 4] = [Appearance::Section, Appearance::Smear, Appearance::Dark, Appearance::Pale];
/// The most relative L2 distance from the CPU's f32, on any one tile.
const TOLERANCE: f32 = 0.01;

pub struct Sample {
    pub tiles: Vec<Vec<u8>>,
    features: Vec<f32>,
}

/// How a worker did on the sample.
#[derive(Clone, Copy, Default)]
pub struct Agreement {
    /// On the worst tile.
    pub distance: f32,
    nearly_overflows: bool,
}

impl Sample {
    fn blank(network: &Network) -> Self {
        let tile = |(seed, look)| Phantom::new(look, network.side() + 1, seed as u64).tile(0);
        let tiles = APPEARANCES.into_par_iter().enumerate().map(tile).collect();
        Self { tiles, features: vec![0.0; APPEARANCES.len() * network.feature_count()] }
    }

    /// Fails if the weights do not fit.
    pub fn new(network: &Network, weights: &Weights, cpu: Cpu) -> Result<Self, Error> {
        let exact = cpu.freeze(network, Precision::F32, Constants::Weights(weights, &[]))?;
        let mut sample = Self::blank(network);
        let rows = sample.features.par_chunks_mut(network.feature_count());
        rows.zip(&sample.tiles).for_each(|(row, tile)| exact.encode(tile, row));
        Ok(sample)
    }

    /// Stored with the constants, so that a later start needs neither the weights nor the CPU.
    pub fn to_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.features)
    }

    /// Fails if the bytes are not those of this network.
    pub fn from_bytes(network: &Network, bytes: &[u8]) -> Result<Self, Error> {
        let mut sample = Self::blank(network);
        if bytes.len() != sample.to_bytes().len() {
            return Err(Error::Stale);
        }
        bytemuck::cast_slice_mut(&mut sample.features).copy_from_slice(bytes);
        Ok(sample)
    }

    /// Tries every tile of the sample, and every place in the worker's batch.
    pub fn try_on(&self, worker: &mut Worker, so_far: Agreement) -> Result<Agreement, Fault> {
        let Agreement { mut distance, mut nearly_overflows } = so_far;
        let cases =
            self.tiles.iter().map(Vec::as_slice).zip(self.features.chunks(self.features.len() / APPEARANCES.len()));
        let cases: Vec<_> = cases.cycle().take(APPEARANCES.len().next_multiple_of(worker.batch)).collect();
        for batch in cases.chunks(worker.batch) {
            let (tiles, exact): (Vec<_>, Vec<_>) = batch.iter().copied().unzip();
            nearly_overflows |= worker.nearly_overflows(&tiles)?;
            distance = worker.features(tiles.len()).zip(exact).map(relative_distance).fold(distance, f32::max);
        }
        Ok(Agreement { distance, nearly_overflows })
    }
}

/// Never NaN, which no comparison would notice.
fn relative_distance((ours, exact): (&[f32], &[f32])) -> f32 {
    let square = |value: f32| f64::from(value).powi(2);
    let error: f64 = ours.iter().zip(exact).map(|(ours, exact)| square(ours - exact)).sum();
    let distance = (error / exact.iter().copied().map(square).sum::<f64>().max(f64::MIN_POSITIVE)).sqrt() as f32;
    if distance.is_nan() { f32::INFINITY } else { distance }
}

impl Agreement {
    /// Fails unless the GPU may be used.
    pub fn require(self, precision: Precision) -> Result<(), Error> {
        let remedy =
            if precision == Precision::F16 { "the precision `f32`, or the device `cpu`" } else { "the device `cpu`" };
        let problem = match self {
            Self { nearly_overflows: true, .. } => "its activations come too near to the largest f16".into(),
            Self { distance: ..=TOLERANCE, .. } => return Ok(()),
            Self { distance, .. } => format!(
                "in {precision} the GPU's features differ from the CPU's by {:.1}%, where {}% is allowed",
                100.0 * distance,
                100.0 * TOLERANCE
            ),
        };
        Err(Error::Disagrees(format!("{problem}; use {remedy}")))
    }
}
