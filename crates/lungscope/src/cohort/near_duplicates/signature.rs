//! Hashes the centre of an image so that rotation, reflection, zoom and stretch change few bits.
//!
//! Affine shape adaptation undoes a stretch: it finds the ellipse in which the gradients are isotropic. The patch in
//! that ellipse is expanded in circular harmonics, ring by ring. A rotation turns every ring's phase alike and a
//! reflection negates it, so the cosine of the phase difference between two rings survives both, and its sign is one bit.
//! A zoom only moves a hash to another scale.

use std::sync::LazyLock;

use itertools::{Itertools, izip};

use super::frame::Frame;
use super::patch::{Patch, Thumbnail, disc};

/// Together these span a zoom of 2.7.
pub(super) const SCALES: usize = 9;
const SCALE_STEP: f32 = 1.13;
/// The largest patch's radius, as a share of the thumbnail's.
const LARGEST_RADIUS: f32 = 0.9;
/// Steps of shape adaptation before the largest scale. Each scale then takes one more, from the shape of the last.
const INITIAL_STEPS: usize = 2;
/// Without a limit, parallel fibres would flatten the ellipse to a line.
const MAX_ELONGATION: f32 = 2.5;

const RINGS: usize = 6;
/// From the first. The zeroth, a ring's mean, has no phase.
pub(super) const ORDERS: usize = 8;
pub(super) const HASH_BITS: usize = RINGS * (RINGS - 1) / 2 * ORDERS;

pub(super) struct Signature {
    pub thumbnail: Thumbnail,
    /// For each scale, from the largest.
    pub frames: [Frame; SCALES],
    pub hashes: [u128; SCALES],
}

impl Signature {
    pub fn new(thumbnail: Thumbnail) -> Self {
        let largest = LARGEST_RADIUS * thumbnail.radius();
        let mut shape = (0..INITIAL_STEPS).fold(Frame::IDENTITY, |shape, _| adapted(&thumbnail, &shape, largest));
        let frames = std::array::from_fn(|scale| {
            let radius = largest / SCALE_STEP.powi(scale as i32);
            shape = adapted(&thumbnail, &shape, radius);
            shape.scaled(radius)
        });
        let hashes = frames.map(|frame| Harmonics::of(&thumbnail.patch(&frame)).hash());
        Self { thumbnail, frames, hashes }
    }
}

/// One step of shape adaptation. A `shape` is symmetric and keeps areas.
fn adapted(thumbnail: &Thumbnail, shape: &Frame, radius: f32) -> Frame {
    let patch = thumbnail.patch(&shape.scaled(radius)).blurred();
    // The second-moment matrix of the gradients. Its start keeps a blank patch round.
    let mut xx = 1e-3;
    let mut yy = 1e-3;
    let mut xy = 0.0;
    for (index, [x, y]) in disc() {
        let weight = 1.0 - x * x - y * y;
        let [across, down] = patch.gradient(index);
        xx += weight * across * across;
        yy += weight * down * down;
        xy += weight * across * down;
    }
    // The new shape is the square root of this. The adjugate serves as the inverse, since size is normalised away.
    let [[a, b], [_, c]] = shape.after(&Frame::linear([[yy, -xy], [-xy, xx]])).after(&shape.transposed()).matrix;
    let spread = (a - c).hypot(2.0 * b);
    let elongation = ((a + c + spread) / (a + c - spread)).sqrt().min(MAX_ELONGATION);
    let axes = Frame::rotation((2.0 * b).atan2(a - c) / 2.0);
    let stretch = Frame::linear([[elongation.sqrt(), 0.0], [0.0, elongation.sqrt().recip()]]);
    axes.after(&stretch).after(&axes.transposed())
}

/// A complex coefficient for each order.
#[derive(Clone, Copy, Default)]
pub(super) struct Spectrum {
    pub real: [f32; ORDERS],
    pub imaginary: [f32; ORDERS],
}

/// What one sample adds to one ring's spectrum, for each grey level.
struct BasisTerm {
    index: usize,
    ring: usize,
    weights: Spectrum,
}

/// Each ring has a triangular profile that reaches to its neighbours' middles.
static BASIS: LazyLock<Vec<BasisTerm>> = LazyLock::new(|| {
    let term = |((index, [x, y]), ring): ((usize, [f32; 2]), usize)| {
        let share = 1.0 - (x.hypot(y) * (RINGS as f32 + 0.6) - (ring + 1) as f32).abs();
        let phases: [f32; ORDERS] = std::array::from_fn(|order| -((order + 1) as f32) * y.atan2(x));
        let real = phases.map(|phase| share * phase.cos());
        let imaginary = phases.map(|phase| share * phase.sin());
        (share > 0.0).then_some(BasisTerm { index, ring, weights: Spectrum { real, imaginary } })
    };
    disc().cartesian_product(0..RINGS).filter_map(term).collect()
});

/// The circular harmonics of a patch, for each ring from the innermost.
pub(super) struct Harmonics(pub [Spectrum; RINGS]);

impl Harmonics {
    pub fn of(patch: &Patch) -> Self {
        // Broad shading would give all rings the same phase, and so all images the same bits.
        let detail = patch.minus(&patch.local_mean::<9>());
        let mut rings = [Spectrum::default(); RINGS];
        for BasisTerm { index, ring, weights } in BASIS.iter() {
            let value = detail.0[*index];
            let Spectrum { real, imaginary } = &mut rings[*ring];
            izip!(real, &weights.real).for_each(|(sum, weight)| *sum += value * weight);
            izip!(imaginary, &weights.imaginary).for_each(|(sum, weight)| *sum += value * weight);
        }
        Self(rings)
    }

    pub fn norm(&self) -> f32 {
        self.0
            .iter()
            .flat_map(|ring| ring.real.iter().chain(&ring.imaginary))
            .map(|part| part * part)
            .sum::<f32>()
            .sqrt()
    }

    fn hash(&self) -> u128 {
        let mut hash = 0;
        for (inner, outer) in self.0.iter().tuple_combinations() {
            for order in 0..ORDERS {
                let product = inner.real[order] * outer.real[order] + inner.imaginary[order] * outer.imaginary[order];
                hash = hash << 1 | u128::from(product > 0.0);
            }
        }
        hash
    }
}
