//! The geometry of a pyramid, whatever the format: levels, and which one to read for a given scale.

use crate::pixels::Pixels;

use crate::{LevelInfo, SlideProblem};

/// Tiles in TIFF are multiples of this, so they shrink by it without remainder.
const MAX_SHRINK: u32 = 16;

/// Where a level's stored tiles come from.
pub(crate) trait TileStore: Send + Sync {
    fn codec(&self) -> &'static str;

    /// Decodes one stored tile at 1/`shrink` of its side. The outer error fails the slide, the inner only this tile.
    fn decode(
        &self,
        at: [u32; 2],
        shrink: u32,
        scratch: &mut Vec<u8>,
        out: &mut Pixels,
    ) -> Result<Decoded, SlideProblem>;

    /// Whether the file holds no bytes for a stored tile, which then decodes as white.
    fn is_empty(&self, _at: [u32; 2]) -> bool {
        false
    }

    /// A stored tile as a JPEG file, if it is stored as one and is all there.
    fn jpeg(&self, _at: [u32; 2]) -> Option<Vec<u8>> {
        None
    }

    /// Fails if tiles are still to come. A copy may have its full length before it has its bytes, so the tile that
    /// was written last is decoded.
    fn check_whole(&self) -> Result<(), SlideProblem>;

    fn check_tile(&self, at: [u32; 2]) -> Result<(), SlideProblem> {
        self.decode(at, 1, &mut Vec::new(), &mut Pixels::default())?.map_err(SlideProblem::Damaged)
    }
}

/// Whether a stored tile could be decoded, or else why not.
pub(crate) type Decoded = Result<(), String>;

pub(crate) struct Level {
    pub info: LevelInfo,
    /// Width and height of a stored tile.
    pub tile: [u32; 2],
    /// Whether decoding at half size is quicker than decoding whole.
    pub halves_quickly: bool,
    pub store: Box<dyn TileStore>,
}

impl Level {
    /// Leaves out the padding of a level that reaches further than level 0, which has this size.
    pub fn trim_to(&mut self, base: [u32; 2]) {
        for (side, base) in [&mut self.info.width, &mut self.info.height].into_iter().zip(base) {
            let shown = (f64::from(base) / self.info.downsample).ceil() as u32;
            // One pixel more is a writer's rounding.
            if *side > shown + 1 {
                *side = shown;
            }
        }
    }

    /// The share of a rectangle of level 0 that lies in this level's empty stored tiles.
    pub fn empty_share(&self, rect: Rect) -> f32 {
        let bounds = Rect { origin: [0, 0], size: [self.info.width, self.info.height] };
        let Some(inside) = rect.reduced(self.info.downsample).overlap(&bounds) else { return 0.0 };
        let empty = inside.tiles(self.tile).filter(|&(at, _)| self.store.is_empty(at));
        let area: u64 = empty.filter_map(|(_, tile)| tile.overlap(&inside)).map(|part| part.area()).sum();
        (area as f64 / inside.area() as f64) as f32
    }
}

/// How many pixels of `base` make one of `level`, or `None` if `level` is not a reduction of the same picture.
pub(crate) fn downsample(base: [u32; 2], level: [u32; 2]) -> Option<f64> {
    let long = usize::from(base[1] > base[0]);
    let ratio = f64::from(base[long]) / f64::from(level[long]);
    let fits = |ratio: f64, slack: f64| {
        (0..2).all(|axis| (f64::from(base[axis]) / ratio - f64::from(level[axis])).abs() < slack)
    };
    // Scanners reduce by a whole number and round the size, which makes the ratio of sizes 4.0001 or 3.999.
    [(ratio.round(), 1.0), (ratio, 2.0)].into_iter().find(|&(ratio, slack)| fits(ratio, slack)).map(|(ratio, _)| ratio)
}

/// The smallest power of two such that `base`, reduced by it and padded to whole tiles, has the size of `level`.
pub(crate) fn padded_halving(base: [u32; 2], level: [u32; 2], tile: [u32; 2]) -> Option<f64> {
    let pads = |factor: u32, axis: usize| {
        base[axis].div_ceil(factor).checked_next_multiple_of(tile[axis]) == Some(level[axis])
    };
    (1..20).map(|halvings| 1 << halvings).find(|&factor| (0..2).all(|axis| pads(factor, axis))).map(f64::from)
}

/// As [`downsample`], for a level that may be padded to whole tiles, so that the ratio of sizes misleads. `by_scale` is
/// the ratio of the two levels' stated scales.
pub(crate) fn padded_downsample(base: [u32; 2], level: [u32; 2], tile: [u32; 2], by_scale: Option<f64>) -> Option<f64> {
    let covers = |factor: f64, axis: usize| {
        let padding = f64::from(level[axis]) - f64::from(base[axis]) / factor;
        let tile = f64::from(tile[axis]);
        // The base may be padded too.
        -tile / factor < padding && padding <= tile
    };
    if let Some(by_scale) = by_scale
        && let whole = by_scale.round()
        && whole > 1.0
        && (by_scale / whole - 1.0).abs() < 0.005
        && (0..2).all(|axis| covers(whole, axis))
    {
        return Some(whole);
    }
    let by_size = downsample(base, level).filter(|downsample| downsample.is_finite());
    match padded_halving(base, level, tile) {
        Some(factor) if by_size.is_none_or(|by_size| by_size.log2().fract() != 0.0) => {
            // A level with over 10% padding could have any downsample, or be a label. Finer levels are used instead.
            (0..2).all(|axis| f64::from(level[axis]) * factor < 1.1 * f64::from(base[axis])).then_some(factor)
        }
        _ => by_size,
    }
}

/// Whether a downsample is above 1 and differs by over 10% from that of every level so far.
pub(crate) fn is_new(downsample: f64, levels: &[Level]) -> bool {
    downsample > 1.0 && levels.iter().all(|level| (downsample / level.info.downsample).ln().abs() > 0.1)
}

/// A rectangle of pixels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rect {
    pub origin: [u32; 2],
    pub size: [u32; 2],
}

impl Rect {
    pub fn end(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.origin[axis] + self.size[axis])
    }

    pub fn area(&self) -> u64 {
        u64::from(self.size[0]) * u64::from(self.size[1])
    }

    /// The nearest whole pixels in a picture that is `downsample` times smaller.
    pub fn reduced(&self, downsample: f64) -> Self {
        let nearest = |length: u32| (f64::from(length) / downsample).round() as u32;
        Self { origin: self.origin.map(nearest), size: self.size.map(|side| nearest(side).max(1)) }
    }

    /// The column and row, and the rectangle, of each tile that it overlaps in a grid of this `size`, row by row.
    pub fn tiles(self, size: [u32; 2]) -> impl Iterator<Item = ([u32; 2], Self)> {
        let span = move |axis: usize| self.origin[axis] / size[axis]..self.end()[axis].div_ceil(size[axis]);
        let tile =
            move |column: u32, row: u32| ([column, row], Self { origin: [column * size[0], row * size[1]], size });
        span(1).flat_map(move |row| span(0).map(move |column| tile(column, row)))
    }

    /// The part that is also in `other`, if any.
    pub fn overlap(&self, other: &Self) -> Option<Self> {
        let origin = [0, 1].map(|axis| self.origin[axis].max(other.origin[axis]));
        let size = [0, 1].map(|axis| self.end()[axis].min(other.end()[axis]).saturating_sub(origin[axis]));
        (!size.contains(&0)).then_some(Self { origin, size })
    }

    /// Where this starts, counted from the corner of a rectangle that holds it.
    pub fn offset_in(&self, outer: &Self) -> [usize; 2] {
        [0, 1].map(|axis| (self.origin[axis] - outer.origin[axis]) as usize)
    }
}

/// A level decoded at 1/`shrink` of its side, which stands in for levels that the pyramid lacks.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LevelView {
    pub level: usize,
    pub shrink: u32,
    /// Level-0 pixels to one of this view's.
    pub downsample: f64,
}

impl LevelView {
    /// The coarsest stored level whose downsample is at most `limit`, else level 0.
    pub fn stored(levels: &[Level], limit: f64) -> Self {
        let level = levels.iter().rposition(|level| level.info.downsample <= limit).unwrap_or(0);
        Self { level, shrink: 1, downsample: levels[level].info.downsample }
    }

    /// This view shrunk by halves for as long as its downsample stays at most `limit`.
    pub fn shrunk(mut self, levels: &[Level], limit: f64) -> Self {
        let divides = |shrink: u32| levels[self.level].tile.iter().all(|side| side.is_multiple_of(shrink));
        while self.shrink < MAX_SHRINK && self.downsample * 2.0 <= limit && divides(self.shrink * 2) {
            self.shrink *= 2;
            self.downsample *= 2.0;
        }
        self
    }

    /// The view that is cheapest to read among those whose downsample is at most `limit`.
    pub fn coarsest(levels: &[Level], limit: f64) -> Self {
        Self::stored(levels, limit).shrunk(levels, limit)
    }

    /// The whole view. A last pixel that is partly a stored tile's padding is left out.
    pub fn bounds(&self, levels: &[Level]) -> Rect {
        let info = levels[self.level].info;
        Rect { origin: [0, 0], size: [info.width, info.height].map(|side| (side / self.shrink).max(1)) }
    }

    /// Width and height of a stored tile in this view's pixels.
    pub fn tile(&self, levels: &[Level]) -> [u32; 2] {
        levels[self.level].tile.map(|side| side / self.shrink)
    }

    /// The nearest whole pixels of this view to a rectangle of level 0.
    pub fn project(&self, rect: Rect) -> Rect {
        rect.reduced(self.downsample)
    }
}
