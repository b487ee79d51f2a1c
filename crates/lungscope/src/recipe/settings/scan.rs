//! The section of a recipe that turns a CT scan and a seed point into pictures.

use lungscope_ct::{Crop, Plane, Point};
use serde::{Deserialize, Serialize};

use crate::recipe::checks::KeyRange;

/// How the views round a seed point are cut. Their side in pixels is `tiles.size`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CtViews {
    /// Millimetres a pixel.
    pub spacing: f64,
    /// Hounsfield units at or below this are black.
    pub lowest_hu: f32,
    /// Those at or above this are white.
    pub highest_hu: f32,
    /// The planes through the seed.
    pub planes: Vec<Plane>,
    /// How many parallel slices lie on each side of the seed, in each plane.
    pub neighbours: usize,
    /// The millimetres between those slices.
    pub step: f64,
    /// Whether a seed in air stops a case.
    pub refuse_air: bool,
}

impl Default for CtViews {
    fn default() -> Self {
        Self {
            spacing: 1.0,
            lowest_hu: -1000.0,
            highest_hu: 400.0,
            planes: vec![Plane::Axial],
            neighbours: 0,
            step: 2.0,
            refuse_air: true,
        }
    }
}

impl CtViews {
    /// Each view with its name. Those centred on the seed come first, one for each plane.
    pub(crate) fn crops(&self, seed: Point, side: u32) -> Vec<(String, Crop)> {
        let depths = (1..=self.neighbours).flat_map(|slice| [-1.0, 1.0].map(|way| way * slice as f64 * self.step));
        let view = |(depth, &plane): (f64, &Plane)| {
            let (axis, step) = match plane {
                Plane::Sagittal => ('x', [depth, 0.0, 0.0]),
                Plane::Coronal => ('y', [0.0, depth, 0.0]),
                Plane::Axial => ('z', [0.0, 0.0, depth]),
            };
            let name = if depth == 0.0 { plane.to_string() } else { format!("{plane}_{axis}{depth:+}") };
            (name, Crop { centre: seed + step.into(), plane, side: side as usize, spacing_mm: self.spacing })
        };
        itertools::iproduct!([0.0].into_iter().chain(depths), &self.planes).map(view).collect()
    }

    /// Each setting that has a range, with its value and that range.
    pub(crate) fn ranges(&self) -> [KeyRange; 6] {
        [
            ("tiles.ct.spacing", self.spacing, 0.1, 10.0),
            ("tiles.ct.lowest_hu", self.lowest_hu.into(), -1024.0, 3000.0),
            ("tiles.ct.highest_hu", self.highest_hu.into(), f64::from(self.lowest_hu) + 1.0, 3071.0),
            ("the number of tiles.ct.planes", self.planes.len() as f64, 1.0, 3.0),
            ("tiles.ct.neighbours", self.neighbours as f64, 0.0, 10.0),
            ("tiles.ct.step", self.step, 0.1, 20.0),
        ]
    }
}
