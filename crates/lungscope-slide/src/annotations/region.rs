//! What a region is, and the limits on how many there may be.

use super::{AnnotationProblem, damaged};

const MAX_REGIONS: usize = 50_000;
const MAX_VERTICES: usize = 5_000_000;
pub(super) const MAX_NAME_LETTERS: usize = 200;
/// No slide is this many pixels across.
pub(super) const MAX_COORDINATE: f64 = 1e8;

/// One annotated area of a slide.
#[derive(Debug, Clone, PartialEq)]
pub struct Region {
    /// What the file calls it, likeliest to be its class first. Empty for an unnamed region.
    pub names: Vec<String>,
    /// Its separate pieces; never empty.
    pub parts: Vec<Polygon>,
}

/// The inside of an outline, less its holes.
#[derive(Debug, Clone, PartialEq)]
pub struct Polygon {
    /// The outer edge.
    pub outline: Ring,
    /// What is cut out. Holes may overlap each other and reach beyond the outline.
    pub holes: Vec<Ring>,
}

/// A closed line. Where it crosses itself, the non-zero winding rule says what is inside.
#[derive(Debug, Clone, PartialEq)]
pub struct Ring {
    /// The last repeats the first.
    points: Vec<[f64; 2]>,
    /// The top left and the bottom right.
    bounds: [[f64; 2]; 2],
}

impl Region {
    /// The outlines and holes of all its parts.
    pub fn rings(&self) -> impl Iterator<Item = &Ring> {
        self.parts.iter().flat_map(|part| [&part.outline].into_iter().chain(&part.holes))
    }
}

impl Ring {
    /// `None` if the points are too few or too flat to enclose anything.
    pub(super) fn new(mut points: Vec<[f64; 2]>) -> Result<Option<Self>, AnnotationProblem> {
        if let Some(wild) = points.as_flattened().iter().find(|value| value.is_nan() || value.abs() > MAX_COORDINATE) {
            return Err(damaged(format!("the coordinate {wild:e} is on no slide")));
        }
        points.dedup();
        if points.first() != points.last() {
            points.push(points[0]);
        }
        let extreme = |pick: fn(f64, f64) -> f64| {
            [0, 1].map(|axis| points.iter().map(|point| point[axis]).reduce(pick).unwrap_or(0.0))
        };
        let bounds @ [low, high] = [extreme(f64::min), extreme(f64::max)];
        Ok((points.len() > 3 && low[0] < high[0] && low[1] < high[1]).then_some(Self { points, bounds }))
    }

    /// x and y of each vertex in level-0 pixels. The last repeats the first.
    pub fn points(&self) -> &[[f64; 2]] {
        &self.points
    }

    pub(super) fn move_origin_to(&mut self, [x, y]: [f64; 2]) {
        self.points.iter_mut().chain(&mut self.bounds).for_each(|point| *point = [point[0] - x, point[1] - y]);
    }

    pub(super) fn bounds(&self) -> [[f64; 2]; 2] {
        self.bounds
    }

    /// Whether their bounding boxes overlap.
    pub(super) fn is_near(&self, other: &Self) -> bool {
        (0..2).all(|axis| self.bounds[0][axis] < other.bounds[1][axis] && other.bounds[0][axis] < self.bounds[1][axis])
    }
}

/// The regions read so far, kept within the limits.
#[derive(Default)]
pub(super) struct Collector {
    pub regions: Vec<Region>,
    vertices: usize,
}

impl Collector {
    /// Leaves out blank and repeated names, and a region without parts.
    pub fn add<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a str>,
        parts: Vec<Polygon>,
    ) -> Result<(), AnnotationProblem> {
        let mut region = Region { names: Vec::new(), parts };
        for name in names.into_iter().map(str::trim).filter(|name| !name.is_empty()).take(8) {
            if !region.names.iter().any(|known| known == name) {
                region.names.push(name.chars().take(MAX_NAME_LETTERS).collect());
            }
        }
        self.vertices += region.rings().map(|ring| ring.points.len()).sum::<usize>();
        if !region.parts.is_empty() {
            self.regions.push(region);
        }
        self.check_room(0)
    }

    /// Fails unless so many more vertices would fit.
    pub fn check_room(&self, vertices: usize) -> Result<(), AnnotationProblem> {
        check_limits(self.regions.len(), self.vertices + vertices)
    }
}

pub(super) fn check_limits(regions: usize, vertices: usize) -> Result<(), AnnotationProblem> {
    if regions > MAX_REGIONS {
        return Err(AnnotationProblem::TooLarge(format!("{MAX_REGIONS} regions")));
    }
    if vertices > MAX_VERTICES {
        return Err(AnnotationProblem::TooLarge(format!("{MAX_VERTICES} vertices")));
    }
    Ok(())
}

/// `name`, or nothing if it is one that a program gives by itself, such as "Layer 2".
pub(super) fn unless_numbered<'a>(name: &'a str, word: &str) -> &'a str {
    let automatic = name.strip_prefix(word).is_some_and(|number| number.trim().parse::<u32>().is_ok());
    if automatic { "" } else { name }
}
