//! Segments the aerated lung in one axial plane, and tells it from the other air in a scan.
//!
//! The usual rule, that air which touches the image's edge is outside the body, fails on a scan that was cropped round
//! its tumour. So each connected region of air is classified by its density, its area and the tissue that covers it.

use crate::{CtError, Point, Scan};

const PIXEL_MM: f64 = 2.0;
/// From any point in a patient, this reaches past the skin on every side.
const REACH_MM: f64 = 500.0;
/// Aerated lung and every kind of gas are below this.
const AERATED_HU: f32 = -400.0;
/// Lung holds tissue and blood, which keep its median above this. Room air and bowel gas are below it.
const GAS_HU: f32 = -975.0;
/// The foam of a mattress or a table is below this, and so is the lung of some patients with emphysema.
const FOAM_HU: f32 = -920.0;
/// A scan this wide shows the whole chest, so that a region at its edge is seldom lung.
const UNCROPPED_MM: f64 = 250.0;
/// Resampling blurs the edge of a scanner's padding into values below this. Other scanners pad with a constant of air.
const PADDING_HU: f32 = -1200.0;
/// The trachea, the oesophagus and most loops of bowel are smaller in cross-section.
const SMALLEST_LUNG_MM2: f64 = 800.0;
/// Gas of this area within the body is emphysema or a pneumothorax, and no stomach.
const LARGEST_GAS_BUBBLE_MM2: f64 = 6_000.0;
/// Both lungs together are smaller, so a larger region is the room, whatever blankets do to its median.
const LARGEST_LUNGS_MM2: f64 = 50_000.0;
/// The chest wall is thicker. The shell of the table, whose foam is as dense as lung, is thinner.
const THINNEST_WALL_MM: f64 = 10.0;

/// An axial plane, row by row. A pixel has no value beyond the scan or its field of view.
struct AxialImage {
    width: usize,
    hu: Vec<Option<f32>>,
}

/// Connected pixels of air.
struct AirRegion {
    pixels: Vec<usize>,
    /// The pixels with air all round, which are free of partial volume effects.
    interior: Vec<usize>,
    median_hu: f32,
    /// Whether it reaches the edge of the scan, so that its true size is unknown.
    is_cut_off: bool,
}

impl Scan {
    /// Points 2 mm apart that lie well inside aerated lung, in the axial plane through `centre`.
    pub(super) fn lung_in_plane(&self, centre: Point) -> Result<Vec<Point>, CtError> {
        let [low, high] = self.bounds();
        let steps = |low: f64, high: f64, centre: f64| {
            let low = low.max(centre - REACH_MM);
            let high = high.min(centre + REACH_MM);
            (0..((high - low) / PIXEL_MM) as usize).map(move |step| low + (step as f64 + 0.5) * PIXEL_MM)
        };
        let columns = steps(low.x, high.x, centre.x);
        let rows = steps(low.y, high.y, centre.y);
        let points: Vec<_> = rows.flat_map(|y| columns.clone().map(move |x| Point { x, y, z: centre.z })).collect();
        let image = AxialImage { width: columns.len(), hu: self.sample(points.iter().copied())? };
        Ok(image.without_padding().lung().into_iter().map(|pixel| points[pixel]).collect())
    }
}

impl AxialImage {
    /// The pixel and the eight round it, or fewer at the image's edge.
    fn neighbourhood(&self, pixel: usize) -> impl Iterator<Item = usize> + use<> {
        let width = self.width;
        let height = self.hu.len() / self.width;
        let round = |at: usize, count: usize| at.saturating_sub(1)..count.min(at + 2);
        let columns = round(pixel % width, width);
        round(pixel / width, height).flat_map(move |row| columns.clone().map(move |column| row * width + column))
    }

    fn values_round(&self, pixel: usize) -> impl Iterator<Item = f32> {
        self.neighbourhood(pixel).filter_map(|neighbour| self.hu[neighbour])
    }

    fn without_padding(&self) -> Self {
        let is_padding = |pixel: usize, hu: f32| {
            hu < PADDING_HU || (hu < GAS_HU && self.values_round(pixel).all(|other| (other - hu).abs() < 0.5))
        };
        let hu = self.hu.iter().enumerate().map(|(pixel, hu)| hu.filter(|&hu| !is_padding(pixel, hu)));
        Self { width: self.width, hu: hu.collect() }
    }

    fn smoothed(&self) -> Vec<Option<f32>> {
        let mean = |pixel| {
            let (sum, count) = self.values_round(pixel).fold((0.0, 0.0), |(sum, count), hu| (sum + hu, count + 1.0));
            sum / count
        };
        (0..self.hu.len()).map(|pixel| self.hu[pixel].map(|_| mean(pixel))).collect()
    }

    /// The interior pixels of each region that is lung.
    fn lung(&self) -> Vec<usize> {
        let lightest_lung_hu = if self.width as f64 * PIXEL_MM >= UNCROPPED_MM { FOAM_HU } else { GAS_HU };
        let is_outside = |region: &AirRegion| {
            region.is_cut_off && (region.median_hu < lightest_lung_hu || region.area_mm2() > LARGEST_LUNGS_MM2)
        };
        let (outside, others): (Vec<_>, Vec<_>) = self.regions_of_air().into_iter().partition(is_outside);
        let is_shallow = self.shallow_beneath(&outside);
        let is_in_body = |region: &AirRegion| {
            let shallow = region.interior.iter().filter(|&&pixel| is_shallow[pixel]).count();
            2 * shallow < region.interior.len()
        };
        let lungs = others.into_iter().filter(|region| region.looks_like_lung() && is_in_body(region));
        lungs.flat_map(|region| region.interior).collect()
    }

    /// The connected components of air that have an interior.
    fn regions_of_air(&self) -> Vec<AirRegion> {
        let smoothed = self.smoothed();
        let mut unvisited: Vec<bool> = smoothed.iter().map(|hu| hu.is_some_and(|hu| hu < AERATED_HU)).collect();
        let mut regions = Vec::new();
        for start in 0..unvisited.len() {
            if !std::mem::take(&mut unvisited[start]) {
                continue;
            }
            let mut pixels = vec![start];
            let mut next = 0;
            while let Some(&pixel) = pixels.get(next) {
                pixels.extend(self.neighbourhood(pixel).filter(|&other| std::mem::take(&mut unvisited[other])));
                next += 1;
            }
            let is_interior = |&pixel: &usize| self.values_round(pixel).all(|hu| hu < AERATED_HU);
            let interior: Vec<_> = pixels.iter().copied().filter(is_interior).collect();
            let mut values: Vec<_> = interior.iter().filter_map(|&pixel| smoothed[pixel]).collect();
            if !values.is_empty() {
                let middle = values.len() / 2;
                let median_hu = *values.select_nth_unstable_by(middle, f32::total_cmp).1;
                let is_cut_off = pixels.iter().any(|&pixel| self.values_round(pixel).count() < 9);
                regions.push(AirRegion { pixels, interior, median_hu, is_cut_off });
            }
        }
        regions
    }

    /// For each pixel, whether less than a chest wall separates it from the `outside` air in front of it or behind it.
    fn shallow_beneath(&self, outside: &[AirRegion]) -> Vec<bool> {
        let mut is_outside = vec![false; self.hu.len()];
        let mut is_shallow = vec![false; self.hu.len()];
        outside.iter().flat_map(|region| &region.pixels).for_each(|&pixel| is_outside[pixel] = true);
        let mut follow = |line: &mut dyn Iterator<Item = usize>| {
            let mut wall_mm = f64::INFINITY;
            for pixel in line {
                if is_outside[pixel] {
                    wall_mm = 0.0;
                } else if self.hu[pixel].is_some_and(|hu| hu >= AERATED_HU) {
                    wall_mm += PIXEL_MM;
                }
                is_shallow[pixel] |= wall_mm < THINNEST_WALL_MM;
            }
        };
        for column in 0..self.width {
            let line = (column..self.hu.len()).step_by(self.width);
            follow(&mut line.clone());
            follow(&mut line.rev());
        }
        is_shallow
    }
}

impl AirRegion {
    fn area_mm2(&self) -> f64 {
        self.pixels.len() as f64 * PIXEL_MM * PIXEL_MM
    }

    fn looks_like_lung(&self) -> bool {
        if self.median_hu < GAS_HU {
            self.area_mm2() > LARGEST_GAS_BUBBLE_MM2
        } else {
            self.is_cut_off || self.area_mm2() >= SMALLEST_LUNG_MM2
        }
    }
}
