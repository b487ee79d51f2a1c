//! An image's thumbnail, the patches that are sampled from it, and their filters.

use image::RgbImage;
use itertools::{iproduct, izip};

use super::frame::Frame;

/// A smaller image has too few pixels to rule out a chance match.
const MIN_THUMBNAIL_SIDE: u32 = 40;
/// A longer strip than this many times its width is not compared.
const MAX_ASPECT_RATIO: u32 = 20;

/// Samples across a patch.
pub(super) const SIDE: usize = 40;
/// Samples from a patch's centre to its edge.
pub(super) const RADIUS: f32 = (SIDE - 1) as f32 / 2.0;

/// The central square of an image, in grey.
pub(super) struct Thumbnail {
    side: usize,
    grey: Vec<u8>,
}

impl Thumbnail {
    /// The longer side of an overview from which to make a thumbnail of this `side`, for an image of this size.
    pub fn overview_side(side: u32, width: u32, height: u32) -> u32 {
        let aspect_ratio = f64::from(width.max(height)) / f64::from(width.min(height));
        (f64::from(side) * aspect_ratio.min(MAX_ASPECT_RATIO.into())).round() as u32
    }

    pub fn of(overview: &RgbImage) -> Option<Self> {
        let side = overview.width().min(overview.height());
        let left = (overview.width() - side) / 2;
        let top = (overview.height() - side) / 2;
        let luma = |(y, x)| {
            let [red, green, blue] = overview.get_pixel(left + x, top + y).0.map(f32::from);
            (0.299 * red + 0.587 * green + 0.114 * blue).round() as u8
        };
        (side >= MIN_THUMBNAIL_SIDE)
            .then(|| Self { side: side as usize, grey: iproduct!(0..side, 0..side).map(luma).collect() })
    }

    /// Pixels from the centre to the edge.
    pub fn radius(&self) -> f32 {
        (self.side - 1) as f32 / 2.0
    }

    /// Samples bilinearly. Beyond the edge, the edge's pixels repeat.
    pub fn patch(&self, frame: &Frame) -> Patch {
        let radius = self.radius();
        let sample = |index: usize| {
            let [x, y] = frame.apply(position(index));
            let x = (x + radius).clamp(0.0, 2.0 * radius);
            let y = (y + radius).clamp(0.0, 2.0 * radius);
            let column = (x as usize).min(self.side - 2);
            let row = (y as usize).min(self.side - 2);
            let along = |row: usize| {
                let pixels = &self.grey[row * self.side + column..];
                interpolate(pixels[0].into(), pixels[1].into(), x - column as f32)
            };
            interpolate(along(row), along(row + 1), y - row as f32)
        };
        Patch((0..SIDE * SIDE).map(sample).collect())
    }
}

fn interpolate(from: f32, to: f32, share: f32) -> f32 {
    from + (to - from) * share
}

/// Where the sample at this index lies in its patch, from -1 to 1.
pub(super) fn position(index: usize) -> [f32; 2] {
    [(index % SIDE) as f32 / RADIUS - 1.0, (index / SIDE) as f32 / RADIUS - 1.0]
}

/// The index and the position of each sample in the unit disc. None of them is on the patch's border.
pub(super) fn disc() -> impl Iterator<Item = (usize, [f32; 2])> {
    (0..SIDE * SIDE).map(|index| (index, position(index))).filter(|(_, [x, y])| x * x + y * y < 1.0)
}

/// Grey levels, row by row.
pub(super) struct Patch(pub Vec<f32>);

impl Patch {
    /// With a binomial kernel, which is close to a Gaussian of one sample.
    pub fn blurred(&self) -> Self {
        self.convolved(&[1.0, 4.0, 6.0, 4.0, 1.0].map(|weight| weight / 16.0))
    }

    /// The mean of the `WIDTH` × `WIDTH` samples round each.
    pub fn local_mean<const WIDTH: usize>(&self) -> Self {
        self.convolved(&[1.0 / WIDTH as f32; WIDTH])
    }

    pub fn minus(&self, other: &Self) -> Self {
        Self(izip!(&self.0, &other.0).map(|(value, other)| value - other).collect())
    }

    /// Divides a patch of zero local mean by its local contrast, so that a few strong edges, such as the tissue's
    /// outline, count for no more than as much texture. One grey level is added, which keeps blank glass near zero.
    pub fn contrast_normalised(&self) -> Self {
        let power = Self(self.0.iter().map(|value| value * value).collect()).local_mean::<7>();
        Self(izip!(&self.0, power.0).map(|(value, power)| value / (power.sqrt() + 1.0)).collect())
    }

    /// By central differences, at a sample of the [`disc`].
    pub fn gradient(&self, index: usize) -> [f32; 2] {
        [(self.0[index + 1] - self.0[index - 1]) / 2.0, (self.0[index + SIDE] - self.0[index - SIDE]) / 2.0]
    }

    fn convolved(&self, kernel: &[f32]) -> Self {
        self.convolved_down(kernel).transposed().convolved_down(kernel).transposed()
    }

    fn convolved_down(&self, kernel: &[f32]) -> Self {
        let mut sums = vec![0.0; SIDE * SIDE];
        for (row, sums) in sums.chunks_exact_mut(SIDE).enumerate() {
            for (tap, weight) in kernel.iter().enumerate() {
                let source = (row + tap).saturating_sub(kernel.len() / 2).min(SIDE - 1);
                izip!(&mut *sums, &self.0[source * SIDE..][..SIDE]).for_each(|(sum, value)| *sum += weight * value);
            }
        }
        Self(sums)
    }

    fn transposed(&self) -> Self {
        Self((0..SIDE * SIDE).map(|index| self.0[index % SIDE * SIDE + index / SIDE]).collect())
    }
}
