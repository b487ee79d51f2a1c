//! Slides that OpenSlide reads for us. Only their scanned bounds are kept, as in QuPath.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};

use super::openslide_library::Handle;
use super::{SlideContents, limits};
use crate::level::{self, Decoded, Level, TileStore};
use crate::pixels::{Pixels, Rgb, WHITE};
use crate::{Format, LevelInfo, MicronsPerPixel, SlideProblem};

/// The side of the squares that a level is read in, if its own tiles are unknown or of an awkward size.
const TILE: u32 = 256;
/// Each unreadable tile costs a reopening, which can take a second.
const MAX_BAD_TILES: usize = 200;

pub(super) fn open(path: &Path, format: Format) -> Result<SlideContents, SlideProblem> {
    let handle = Handle::open(path, format)?;
    check_supported(&handle, format)?;
    let number = |name: &str| {
        let value = handle.property(&format!("openslide.{name}"))?.parse().ok();
        value.filter(|value: &f64| value.is_finite() && *value > 0.0)
    };
    let stored = handle.levels();
    let whole = limits::image_size(stored.first().map_or([0; 2], |level| as_size(level.0)))?;
    let origin = ["bounds-x", "bounds-y"].map(|name| number(name).unwrap_or(0.0) as u32);
    let size = limits::image_size([(0, "bounds-width"), (1, "bounds-height")].map(|(axis, name)| {
        number(name).map_or(u32::MAX, |side| side as u32).min(whole[axis].saturating_sub(origin[axis]))
    }))?;
    let tile = |level: usize| {
        let side = |name| number(&format!("level[{level}].tile-{name}")).map(|side| side as u32);
        ["width", "height"].map(|name| side(name).filter(|side| (128..=1024).contains(side)).unwrap_or(TILE))
    };
    let tiles: Vec<_> = (0..stored.len()).map(tile).collect();
    let scale = ["mpp-x", "mpp-y"].map(|name| number(name).map(MicronsPerPixel));
    let magnification = number("objective-power");
    let background = handle.property("openslide.background-color").and_then(|hex| u32::from_str_radix(&hex, 16).ok());
    let background = background.map_or(WHITE, |rgb| [16, 8, 0].map(|shift| (rgb >> shift) as u8));

    let state = RwLock::new((handle, HashMap::new()));
    let source = Arc::new(OpenSlideFile { path: path.to_owned(), format, background, state });
    let mut levels = Vec::new();
    for (level, ((full, stated), tile)) in (0..).zip(stored.into_iter().zip(tiles)) {
        // OpenSlide averages the two ratios of rounded sizes, and so gives 4.0003 for 4.
        let rounded = level::downsample(whole, as_size(full)).filter(|downsample| downsample.fract() == 0.0);
        let downsample = rounded.unwrap_or(stated);
        if levels.is_empty() || (downsample.is_finite() && level::is_new(downsample, &levels)) {
            let [width, height] = size.map(|side| ((f64::from(side) / downsample) as u32).max(1));
            let start = origin.map(|place| (f64::from(place) / downsample).round());
            let last = [(width - 1) / tile[0], (height - 1) / tile[1]];
            let store = Box::new(Squares { source: Arc::clone(&source), level, stated, start, tile, last });
            levels.push(Level { info: LevelInfo { width, height, downsample }, tile, halves_quickly: false, store });
        }
    }
    Ok(SlideContents { magnification, origin, ..SlideContents::new(format, levels, scale) })
}

fn check_supported(handle: &Handle, format: Format) -> Result<(), SlideProblem> {
    // As a generic TIFF, its tiles would be misplaced or its label taken for the slide.
    if handle.property("openslide.vendor").is_none_or(|vendor| vendor == "generic-tiff") {
        return Err(SlideProblem::RefusedByOpenSlide(format, "it does not recognise the scanner's header".into()));
    }
    if handle.property("mirax.GENERAL.SLIDE_TYPE").is_some_and(|kind| kind.contains("FLUORESCENCE")) {
        return Err(SlideProblem::NotBrightfield);
    }
    Ok(())
}

fn as_size(size: [i64; 2]) -> [u32; 2] {
    size.map(|side| side.clamp(0, u32::MAX.into()) as u32)
}

/// Why each unreadable square could not be read, by level and corner.
type Failures = HashMap<(i32, [i64; 2]), String>;

struct OpenSlideFile {
    path: PathBuf,
    format: Format,
    background: Rgb,
    state: RwLock<(Handle, Failures)>,
}

impl OpenSlideFile {
    /// The outer error fails the slide, the inner only this square.
    fn read(&self, level: i32, corner: [i64; 2], size: [u32; 2]) -> Result<Result<Vec<u32>, String>, SlideProblem> {
        {
            let (handle, failures) = &*self.state.read().expect("reading does not panic");
            if let Some(cause) = failures.get(&(level, corner)) {
                return Ok(Err(cause.clone()));
            }
            if let Ok(argb) = handle.read(level, corner, size) {
                return Ok(Ok(argb));
            }
        }
        // An error disables the handle for all threads, so it may be another square's.
        // So the read is repeated under an exclusive lock.
        let (handle, failures) = &mut *self.state.write().expect("reading does not panic");
        if failures.len() > MAX_BAD_TILES {
            return Err(SlideProblem::damaged(format!("over {MAX_BAD_TILES} stored tiles are unreadable")));
        }
        if handle.error().is_some() {
            *handle = Handle::open(&self.path, self.format)?;
        }
        let argb = handle.read(level, corner, size);
        if let Err(cause) = &argb {
            failures.insert((level, corner), cause.clone());
        }
        Ok(argb)
    }
}

/// One of OpenSlide's levels, read in squares as if they were stored so.
struct Squares {
    source: Arc<OpenSlideFile>,
    level: i32,
    /// The downsample by which OpenSlide divides a corner.
    stated: f64,
    /// The corner of the bounds in this level's pixels. It is whole, or OpenSlide would interpolate.
    start: [f64; 2],
    tile: [u32; 2],
    last: [u32; 2],
}

impl TileStore for Squares {
    fn codec(&self) -> &'static str {
        "read by OpenSlide"
    }

    fn decode(&self, at: [u32; 2], shrink: u32, _: &mut Vec<u8>, out: &mut Pixels) -> Result<Decoded, SlideProblem> {
        let place = |axis: usize| (self.start[axis] + f64::from(at[axis] * self.tile[axis])) * self.stated;
        let argb = self.source.read(self.level, [0, 1].map(|axis| place(axis).round() as i64), self.tile)?;
        Ok(argb.map(|argb| {
            out.reshape(self.tile[0] as usize, self.tile[1] as usize);
            for (pixel, argb) in out.rgb.iter_mut().zip(argb) {
                *pixel = over(argb, self.source.background);
            }
            out.shrink(shrink as usize);
        }))
    }

    fn check_whole(&self) -> Result<(), SlideProblem> {
        self.check_tile(self.last)
    }
}

/// A premultiplied pixel laid on a background.
fn over(argb: u32, background: Rgb) -> Rgb {
    let [alpha, rgb @ ..] = argb.to_be_bytes();
    if alpha == u8::MAX {
        return rgb;
    }
    [0, 1, 2].map(|at| rgb[at].saturating_add(((u16::from(background[at]) * u16::from(!alpha) + 127) / 255) as u8))
}

#[cfg(test)]
mod tests {
    use super::over;

    #[test]
    fn the_background_shows_through_by_what_alpha_leaves() {
        assert_eq!(over(0xFF_102030, [255; 3]), [0x10, 0x20, 0x30]);
        assert_eq!(over(0, [1, 2, 3]), [1, 2, 3]);
        assert_eq!(over(0x80_800040, [255, 200, 0]), [255, 100, 64]);
    }
}
