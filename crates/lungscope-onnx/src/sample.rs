//! A few procedural tiles with their right features, which a device must match before it is given any other.

use lungscope_nn::{Encoder, Precision, test_tiles};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::session::Session;
use crate::{Error, NetworkFile, Result, Target};

/// The most relative L2 distance in f32. It allows for TensorRT, which multiplies in TF32.
const F32_LIMIT: f32 = 0.005;
/// The same in 16 bits.
const REDUCED_LIMIT: f32 = 0.02;

/// The features of [`test_tiles`] in f32 on the CPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// The side of the tiles.
    side: usize,
    features: Vec<Vec<f32>>,
    /// How far the features move, on average, when a tile is shifted by one pixel.
    shift: f32,
}

impl Sample {
    /// From our own engine's `encoder` in f32, which takes tiles of this `side`.
    ///
    /// Fails if its features are not finite.
    pub fn of_engine(encoder: &Encoder, side: usize) -> Result<Self> {
        let encode = |tile: &Vec<u8>| {
            let mut features = vec![0.0; encoder.features()];
            encoder.encode(tile, &mut features);
            features
        };
        Self::new(side, test_tiles(side).as_flattened().par_iter().map(encode).collect())
    }

    /// From a file on ONNX Runtime's own kernels, one tile at a time.
    ///
    /// Fails if it cannot run, or does not give each tile one row of finite features that depend on it alone.
    pub fn of_file(file: &NetworkFile) -> Result<Self> {
        let mut session = Session::open(file, &Target::cpu(), 0, Precision::F32, 2)?;
        let tiles = test_tiles(file.side).into_iter().flatten();
        let sample =
            Self::new(file.side, tiles.map(|tile| Ok(session.run(&[&tile])?.remove(0))).collect::<Result<_>>()?)?;
        if sample.distance_on(&mut session)? > F32_LIMIT {
            return Err(Error::Unsuitable("a tile's features depend on the rest of its batch, or on chance".into()));
        }
        Ok(sample)
    }

    /// `rows` has each tile's features, and then those of its shifted copy.
    fn new(side: usize, rows: Vec<Vec<f32>>) -> Result<Self> {
        if !rows.iter().flatten().all(|feature| feature.is_finite()) {
            return Err(Error::NotFinite);
        }
        let shifts = rows.chunks(2).map(|pair| distance(&pair[1], &pair[0]));
        let shift = shifts.sum::<f32>() / (rows.len() / 2) as f32;
        Ok(Self { side, features: rows.into_iter().step_by(2).collect(), shift })
    }

    /// How many numbers each tile gives.
    pub fn width(&self) -> usize {
        self.features.first().map_or(0, Vec::len)
    }

    /// The most distance in a `precision`. Unless that was `asked` for, it must also pass the one-pixel test.
    pub(crate) fn limit(&self, precision: Precision, asked: Precision) -> f32 {
        match (precision, asked) {
            (Precision::F32, _) => F32_LIMIT,
            (_, Precision::Auto) => self.shift.min(REDUCED_LIMIT),
            _ => REDUCED_LIMIT,
        }
    }

    /// The distance on the worst tile. Every tile is tried, and every place in the session's batch.
    pub(crate) fn distance_on(&self, session: &mut Session) -> Result<f32> {
        let tiles = test_tiles(self.side);
        let cases = tiles.iter().map(|[tile, _]| &tile[..]).zip(&self.features);
        let cases: Vec<_> = cases.cycle().take(tiles.len().next_multiple_of(session.batch)).collect();
        let mut worst = 0.0_f32;
        for batch in cases.chunks(session.batch) {
            let (tiles, right): (Vec<_>, Vec<_>) = batch.iter().copied().unzip();
            worst =
                session.run(&tiles)?.iter().zip(right).map(|(row, right)| distance(row, right)).fold(worst, f32::max);
        }
        Ok(worst)
    }
}

/// The relative L2 distance. It is never NaN, which no comparison would notice.
pub(crate) fn distance(features: &[f32], right: &[f32]) -> f32 {
    let square = |value: f32| f64::from(value).powi(2);
    let error: f64 = features.iter().zip(right).map(|(feature, right)| square(feature - right)).sum();
    let distance = (error / right.iter().copied().map(square).sum::<f64>().max(f64::MIN_POSITIVE)).sqrt() as f32;
    if distance.is_nan() || features.len() != right.len() { f32::INFINITY } else { distance }
}

/// Fails if the `distance` is beyond the `limit`.
pub(crate) fn require(distance: f32, limit: f32) -> Result<f32> {
    match distance {
        f32::INFINITY => Err(Error::NotFinite),
        _ if distance > limit => Err(Error::Disagrees { distance, limit }),
        _ => Ok(distance),
    }
}
