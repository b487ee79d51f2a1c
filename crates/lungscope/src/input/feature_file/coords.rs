//! The `coords` of an HDF5 file, in the terms of whichever tool wrote it.

use std::collections::HashMap;
use std::path::Path;

use hdf5_pure::{AttrValue, File};
use itertools::Itertools;

use super::h5::check_chunks;
use super::matrix::TILE_LIMIT;
use crate::base::error::{Error, FileContext, Result};
use crate::input::positions::Positions;

pub(crate) const SIDE: &str = "patch_size_level0";
/// The root attribute that says what was added to our coordinates to give another tool's.
pub(crate) const SHIFT: &str = "lungscope_shift";

/// A dataset's or a group's attributes.
#[derive(Default)]
pub(super) struct Attributes(pub HashMap<String, AttrValue>);

impl Attributes {
    /// Integers or floats above zero, one or several.
    fn numbers(&self, name: &str) -> Vec<f64> {
        let as_floats =
            |value: &AttrValue| value.to_f64s().or_else(|| Some(value.to_i64s()?.iter().map(|&n| n as f64).collect()));
        let are_plausible = |numbers: &Vec<f64>| numbers.iter().all(|number| (1e-6..1e9).contains(number));
        self.0.get(name).and_then(as_floats).filter(are_plausible).unwrap_or_default()
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.numbers(name).first().copied()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    /// STAMP's tile side in µm, from the root. Its first releases named it otherwise.
    pub fn stamp_side(&self) -> Option<f64> {
        let older = if self.text("unit") == Some("um") { self.number("tile_size") } else { None };
        self.number("tile_size_um").or(older)
    }

    /// CLAM counts pixels of the level that was read. This is their width and height in those of level 0.
    fn clam_downsample(&self) -> Option<[f64; 2]> {
        match self.numbers("downsample")[..] {
            [both] => Some([both; 2]),
            [across, down] => Some([across, down]),
            _ => (self.0.get("patch_level")?.as_i64()? == 0).then_some([1.0; 2]),
        }
    }

    /// CLAM's tile side in level-0 pixels, from `coords`.
    fn clam_side(&self) -> Option<f64> {
        Some(self.number("patch_size")? * self.clam_downsample()?[0])
    }

    /// The size at level 0 of CLAM's slide, and how far off it may be, as a reduced level's size is rounded.
    fn clam_slide(&self) -> Option<([f64; 2], f64)> {
        let [width, height]: [f64; 2] = self.numbers("level_dim").try_into().ok()?;
        let [across, down] = self.clam_downsample()?;
        // A downsample that is the mean of both axes' carries the short side's rounding over to the long one.
        let error = (across - 1.0).abs() * f64::max(width / height, height / width);
        Some(([width * across, height * down], error))
    }
}

/// Where a file says that its tiles lie.
pub(crate) struct Coords {
    corners: Vec<[f64; 2]>,
    side: Option<f64>,
    /// Whether both are in µm, and not in level-0 pixels.
    in_microns: bool,
    /// How far they lie beyond our own, if we wrote them. Other tools count from the scanner's canvas.
    shift: Option<[i64; 2]>,
    /// The slide's width and height at level 0, if the file says, and how far off they may be.
    slide: Option<([f64; 2], f64)>,
}

/// How many corners an array of this shape lists. Axes of length one, such as a batch of one, mean nothing.
pub(super) fn count_corners(shape: &[u64]) -> Option<u64> {
    let [ref leading @ .., 2] = *shape else { return None };
    leading.iter().filter(|&&side| side != 1).at_most_one().ok().map(|tiles| tiles.copied().unwrap_or(1))
}

impl Coords {
    /// Nothing if the file has no list of corners on a slide, or not of the `expected` number.
    pub fn read(path: &Path, expected: Option<usize>) -> Result<Option<Self>> {
        let file = File::open_streaming(path).reading(path)?;
        let Ok(coords) = file.dataset("coords") else { return Ok(None) };
        let Some(tiles) = count_corners(&coords.shape().reading(path)?) else { return Ok(None) };
        if expected.is_some_and(|expected| tiles != expected as u64) {
            return Ok(None);
        }
        if tiles > TILE_LIMIT {
            return Err(Error::file(path, format!("lists over {TILE_LIMIT} tiles, the limit. Cut larger tiles")));
        }
        let root = Attributes(file.root().attrs().reading(path)?);
        let attributes = Attributes(coords.attrs().reading(path)?);
        check_chunks(&coords, path)?;
        let corners = coords.read_f64().reading(path)?.as_chunks().0.to_vec();
        if !corners.as_flattened().iter().all(|place| place.abs() < 1e9) {
            return Ok(None);
        }
        let shift = root.0.get(SHIFT).and_then(|shift| shift.to_i64s()?.try_into().ok());
        let is_ours = attributes.number("mpp").is_some() && attributes.number(SIDE).is_some();
        let stated = attributes.number("level0_width").zip(attributes.number("level0_height"));
        Ok(Some(Self {
            corners,
            shift: shift.or(is_ours.then_some([0; 2])),
            side: root.stamp_side().or_else(|| attributes.number(SIDE)).or_else(|| attributes.clam_side()),
            in_microns: root.stamp_side().is_some()
                || file.dataset("feats").is_ok() && attributes.number(SIDE).is_none(),
            slide: stated.map(|size| (size.into(), 0.0)).or_else(|| attributes.clam_slide()),
        }))
    }

    /// Keeps only the first `tiles` corners.
    pub fn truncate(&mut self, tiles: usize) {
        self.corners.truncate(tiles);
    }

    /// Whether they can be for a slide of this width and height.
    pub fn allow_size(&self, size: [f64; 2]) -> bool {
        self.slide.is_none_or(|(stated, error)| (0..2).all(|axis| (stated[axis] - size[axis]).abs() <= error))
    }

    /// In level-0 pixels of a slide that starts at `origin` on its canvas. Nothing if that needs the slide's `mpp` and
    /// there is none, or if the side cannot be told.
    pub fn positions(&self, mpp: Option<f64>, origin: [u32; 2]) -> Option<Positions> {
        // STAMP's first files give no side, and count in a unit of their own.
        let side = if self.in_microns { self.side? } else { self.side.or_else(|| self.usual_step())? };
        let unit = if self.in_microns { mpp? } else { 1.0 };
        let shift = self.shift.unwrap_or(origin.map(i64::from));
        let place =
            |corner: &[f64; 2]| [0, 1].map(|axis| ((corner[axis] / unit).round() as i64).saturating_sub(shift[axis]));
        let corners = self.corners.iter().map(place).collect();
        Some(Positions { corners, side: (side / unit).round() }).filter(|positions| positions.side >= 1.0)
    }

    /// CLAM's feature files give no side. Unless tiles overlap, it is the commonest step down a column.
    fn usual_step(&self) -> Option<f64> {
        let sorted = self.corners.iter().map(|corner| corner.map(|place| place as i64)).sorted_unstable().dedup();
        let steps = sorted.tuple_windows().filter(|(a, b)| a[0] == b[0]).map(|(a, b)| b[1] - a[1]);
        steps.counts().into_iter().max_by_key(|&(step, times)| (times, -step)).map(|(step, _)| step as f64)
    }
}
