//! Decides whether two images show the same picture, by registering them and correlating their fine detail.

use std::f32::consts::TAU;
use std::sync::LazyLock;

use itertools::{Itertools, izip};

use super::frame::Frame;
use super::patch::{Patch, RADIUS, Thumbnail, disc};
use super::signature::{Harmonics, ORDERS, Signature, Spectrum};

/// The rotations that are tried before registration refines the best.
const ANGLES: usize = 128;
/// A pair whose harmonics correlate less than this at every rotation is not worth registering.
const MIN_COARSE_CORRELATION: f32 = 0.6;
const REGISTRATION_STEPS: usize = 4;
/// Copies in LC25000 have a median of 0.98. Different patients' images reach about 0.4.
const MIN_CORRELATION: f32 = 0.75;
/// The least mean square of a patch after contrast normalisation, which is 0 for glass and near 1 for texture. With
/// less, what agrees may be only an outline, or dust in the microscope.
const MIN_DETAIL: f32 = 0.2;
/// How many times finer a second comparison is.
pub(super) const CLOSER: u32 = 4;

/// The frames in which two images show the same tissue, in units of each thumbnail's radius.
pub(super) struct Registration([Frame; 2]);

/// Nothing unless the two thumbnails show the same picture. `scales` are those at which the two images' hashes are nearest.
pub(super) fn register([first, second]: [&Signature; 2], scales: [usize; 2]) -> Option<Registration> {
    let fixed = first.frames[scales[0]];
    let moving = second.frames[scales[1]];
    let first = &first.thumbnail;
    let second = &second.thumbnail;
    let (turn, correlation) = best_turn(&Harmonics::of(&first.patch(&fixed)), &Harmonics::of(&second.patch(&moving)));
    if correlation < MIN_COARSE_CORRELATION {
        return None;
    }
    let moving = registered(&first.patch(&fixed), second, moving.after(&turn));
    // The decision rests on the largest ellipse that both images hold.
    let growth = (first.radius() / fixed.reach()).min(second.radius() / moving.reach());
    let fixed = fixed.scaled(growth);
    let target = first.patch(&fixed);
    let moving = registered(&target, second, moving.scaled(growth));
    let relative = |frame: Frame, image: &Thumbnail| Frame::IDENTITY.scaled(image.radius().recip()).after(&frame);
    fine_detail_agrees(&[[target, second.patch(&moving)]])
        .then(|| Registration([relative(fixed, first), relative(moving, second)]))
}

impl Registration {
    /// Whether the detail also agrees in thumbnails that are [`CLOSER`] times as large, compared part by part.
    pub fn holds_closer(&self, images: [&Thumbnail; 2]) -> bool {
        let frames = [0, 1].map(|image| Frame::IDENTITY.scaled(images[image].radius()).after(&self.0[image]));
        let size = (CLOSER as f32).recip();
        let centres = (0..CLOSER).map(|part| (2 * part + 1) as f32 * size - 1.0);
        let parts = centres.clone().cartesian_product(centres).filter(|(x, y)| x.hypot(*y) < 1.0).map(|(x, y)| {
            let part = Frame { shift: [x, y], ..Frame::IDENTITY.scaled(size) };
            let target = images[0].patch(&frames[0].after(&part));
            let moving = registered(&target, images[1], frames[1].after(&part));
            [target, images[1].patch(&moving)]
        });
        fine_detail_agrees(&parts.collect_vec())
    }
}

/// For each angle, the unit complex number by which it turns each order.
static TURNS: LazyLock<Vec<(f32, Spectrum)>> = LazyLock::new(|| {
    let turn = |angle: f32| {
        let phases: [f32; ORDERS] = std::array::from_fn(|order| (order + 1) as f32 * angle);
        (angle, Spectrum { real: phases.map(f32::cos), imaginary: phases.map(f32::sin) })
    };
    (0..ANGLES).map(|step| turn(step as f32 * TAU / ANGLES as f32)).collect()
});

/// The rotation, with or without a reflection, that best takes the `fixed` patch to the `moving`, and their correlation.
fn best_turn(fixed: &Harmonics, moving: &Harmonics) -> (Frame, f32) {
    let mut best = (Frame::IDENTITY, 0.0);
    let norms = (fixed.norm() * moving.norm()).max(f32::MIN_POSITIVE);
    // A reflection conjugates the harmonics.
    for (reflection, sign) in [(Frame::IDENTITY, 1.0), (Frame::FLIP, -1.0)] {
        let mut cross = Spectrum::default();
        for ((fixed, moving), order) in izip!(&fixed.0, &moving.0).cartesian_product(0..ORDERS) {
            let real = moving.real[order];
            let imaginary = sign * moving.imaginary[order];
            cross.real[order] += fixed.real[order] * real + fixed.imaginary[order] * imaginary;
            cross.imaginary[order] += fixed.real[order] * imaginary - fixed.imaginary[order] * real;
        }
        for (angle, turn) in TURNS.iter() {
            let term =
                |order: usize| cross.real[order] * turn.real[order] - cross.imaginary[order] * turn.imaginary[order];
            let correlation = (0..ORDERS).map(term).sum::<f32>() / norms;
            if correlation > best.1 {
                best = (reflection.after(&Frame::rotation(*angle)), correlation);
            }
        }
    }
    best
}

/// Refines `frame` until its patch of `image` fits `target`: Lucas–Kanade registration of an affine map.
fn registered(target: &Patch, image: &Thumbnail, mut frame: Frame) -> Frame {
    let band_passed = |patch: &Patch| patch.blurred().minus(&patch.local_mean::<9>()).contrast_normalised();
    let target = band_passed(target);
    for _ in 0..REGISTRATION_STEPS {
        let patch = band_passed(&image.patch(&frame));
        // The normal equations, with the right side as a last column. The ridge keeps a blank patch where it is.
        let mut equations: [[f32; 7]; 6] =
            std::array::from_fn(|row| std::array::from_fn(|column| f32::from(row == column)));
        for (index, [x, y]) in disc() {
            let gradients = [target.gradient(index), patch.gradient(index)];
            let [across, down] = [0, 1].map(|axis| RADIUS * (gradients[0][axis] + gradients[1][axis]) / 2.0);
            let terms = [across * x, across * y, down * x, down * y, across, down, target.0[index] - patch.0[index]];
            for (equation, factor) in izip!(&mut equations, terms) {
                izip!(equation, terms).for_each(|(sum, term)| *sum += factor * term);
            }
        }
        let [xx, xy, yx, yy, x, y] = solved(equations);
        frame = frame.after(&Frame { matrix: [[1.0 + xx, xy], [yx, 1.0 + yy]], shift: [x, y] });
    }
    frame
}

/// Gauss–Jordan elimination. The matrix is positive definite, so it needs no pivoting.
fn solved(mut equations: [[f32; 7]; 6]) -> [f32; 6] {
    for pivot in 0..equations.len() {
        let unit = equations[pivot].map(|value| value / equations[pivot][pivot]);
        for equation in &mut equations {
            let factor = equation[pivot];
            izip!(equation, unit).for_each(|(value, unit)| *value -= factor * unit);
        }
        equations[pivot] = unit;
    }
    equations.map(|[.., solution]| solution)
}

/// This detail is finer than that which registration fitted, so a good fit alone does not make it agree.
fn fine_detail_agrees(pairs: &[[Patch; 2]]) -> bool {
    let detail = |patch: &Patch| patch.minus(&patch.blurred()).contrast_normalised();
    let pairs = pairs.iter().map(|pair| pair.each_ref().map(detail)).collect_vec();
    let samples = (pairs.len() * disc().count()) as f32;
    let mean_product = |first: usize, second: usize| {
        let products =
            pairs.iter().flat_map(|pair| disc().map(move |(index, _)| pair[first].0[index] * pair[second].0[index]));
        products.sum::<f32>() / samples
    };
    let details = [mean_product(0, 0), mean_product(1, 1)];
    details.iter().all(|&detail| detail >= MIN_DETAIL)
        && mean_product(0, 1) >= MIN_CORRELATION * (details[0] * details[1]).sqrt()
}
