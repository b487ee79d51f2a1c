//! Joins stored tiles into any rectangle of a level, keeping those that the next rectangles will need.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::level::{Decoded, LevelView, Rect};
use crate::pixels::{Pixels, Rgb, WHITE};
use crate::{Slide, SlideError};

/// The most decoded pixels that one thread keeps for later rectangles.
const CACHE_BYTES: usize = 12 << 20;
/// The most decoded pixels that a slide keeps for a viewer.
const SHARED_BYTES: usize = 32 << 20;
/// How an unreadable stored tile looks in an overview.
const UNREADABLE: Rgb = [200; 3];

struct StoredTile {
    rect: Rect,
    pixels: Pixels,
    decoded: Decoded,
}

/// A stored tile's level, shrink, column and row.
type Key = (usize, u32, [u32; 2]);

/// Decoded tiles that all threads share, oldest first.
#[derive(Default)]
pub(crate) struct SharedTiles(Mutex<VecDeque<(Key, Arc<Pixels>)>>);

impl SharedTiles {
    fn get(&self, key: Key) -> Option<Arc<Pixels>> {
        let tiles = self.0.lock().expect("no holder panics");
        tiles.iter().rev().find(|tile| tile.0 == key).map(|tile| Arc::clone(&tile.1))
    }

    fn put(&self, key: Key, pixels: Pixels) {
        let mut tiles = self.0.lock().expect("no holder panics");
        tiles.push_back((key, Arc::new(pixels)));
        while tiles.len() > 512 || tiles.iter().map(|tile| 3 * tile.1.rgb.len()).sum::<usize>() > SHARED_BYTES {
            tiles.pop_front();
        }
    }
}

/// A rectangle that was read.
pub(crate) struct DecodedRect<'a> {
    pub pixels: &'a Pixels,
    /// The parts that could not be decoded, in the view's pixels, each with its cause.
    pub damage: &'a [(Rect, String)],
}

/// One thread's reader of one view. It is quickest when rectangles come left to right, then top to bottom.
pub(crate) struct RegionReader<'a> {
    slide: &'a Slide,
    view: LevelView,
    shared: Option<&'a SharedTiles>,
    /// Oldest first.
    cache: Vec<StoredTile>,
    /// The buffer of the last evicted tile, for reuse.
    spare: Pixels,
    scratch: Vec<u8>,
    canvas: Pixels,
    damage: Vec<(Rect, String)>,
}

impl<'a> RegionReader<'a> {
    pub fn new(slide: &'a Slide, view: LevelView) -> Self {
        Self {
            slide,
            view,
            shared: None,
            cache: Vec::new(),
            spare: Pixels::default(),
            scratch: Vec::new(),
            canvas: Pixels::default(),
            damage: Vec::new(),
        }
    }

    /// A reader for one rectangle, which keeps what it decodes in the slide's shared cache.
    pub fn sharing(slide: &'a Slide, view: LevelView) -> Self {
        Self { shared: Some(&slide.recent), ..Self::new(slide, view) }
    }

    /// Reads a rectangle of the view, white where it lies outside. Fails only if the file itself cannot be read.
    pub fn read(&mut self, wanted: Rect) -> Result<DecodedRect<'_>, SlideError> {
        let tile = self.view.tile(&self.slide.levels);
        let inside = wanted.overlap(&self.view.bounds(&self.slide.levels));
        self.damage.clear();
        self.canvas.reshape(wanted.size[0] as usize, wanted.size[1] as usize);
        if inside != Some(wanted) {
            self.canvas.rgb.fill(WHITE);
        }
        if let Some(inside) = inside {
            for (at, rect) in inside.tiles(tile) {
                let slot = self.fetch(rect, at)?;
                let stored = &mut self.cache[slot];
                let part = rect.overlap(&inside).expect("the span holds only tiles that overlap");
                if let Err(cause) = &stored.decoded {
                    self.damage.push((part, cause.clone()));
                }
                if rect == wanted && part == wanted {
                    std::mem::swap(&mut self.canvas, &mut stored.pixels);
                } else {
                    let size = part.size.map(|side| side as usize);
                    self.canvas.paste(part.offset_in(&wanted), &stored.pixels, part.offset_in(&rect), size);
                }
                // Only a tile that reaches further right or down is needed again.
                if (0..2).all(|axis| rect.end()[axis] <= wanted.end()[axis]) {
                    self.spare = self.cache.remove(slot).pixels;
                }
            }
        }
        Ok(DecodedRect { pixels: &self.canvas, damage: &self.damage })
    }

    /// The index in the cache of a stored tile, which is decoded if it is not there.
    fn fetch(&mut self, rect: Rect, at: [u32; 2]) -> Result<usize, SlideError> {
        if let Some(slot) = self.cache.iter().rposition(|stored| stored.rect == rect) {
            return Ok(slot);
        }
        let level = &self.slide.levels[self.view.level];
        // A shrunk tile may keep the buffer of its full size.
        let capacity = (CACHE_BYTES / (3 * level.tile[0] as usize * level.tile[1] as usize)).clamp(2, 256);
        let mut pixels =
            if self.cache.len() >= capacity { self.cache.remove(0).pixels } else { std::mem::take(&mut self.spare) };
        let key = (self.view.level, self.view.shrink, at);
        let mut decoded = Ok(());
        if let Some(known) = self.shared.and_then(|shared| shared.get(key)) {
            pixels.clone_from(&known);
        } else {
            decoded = self.decode(rect, at, &mut pixels)?;
            if decoded.is_err() {
                pixels.fill(rect.size[0] as usize, rect.size[1] as usize, UNREADABLE);
            } else if let Some(shared) = self.shared {
                shared.put(key, pixels.clone());
            }
        }
        self.cache.push(StoredTile { rect, pixels, decoded });
        Ok(self.cache.len() - 1)
    }

    /// Scanners sometimes leave a tile of a reduced level empty though it has tissue. It is redrawn from a finer level.
    fn decode(&mut self, rect: Rect, at: [u32; 2], pixels: &mut Pixels) -> Result<Decoded, SlideError> {
        let slide = self.slide;
        let view = self.view;
        let finer = &slide.levels[..view.level];
        let store = &slide.levels[view.level].store;
        let on_slide = rect.reduced(1.0 / view.downsample);
        if store.is_empty(at) && finer.iter().rev().any(|level| level.empty_share(on_slide) < 1.0) {
            pixels.fill(rect.size[0] as usize, rect.size[1] as usize, WHITE);
            let corners = [rect.origin, rect.end()].map(|corner| corner.map(|at| f64::from(at) * view.downsample));
            return slide.draw_into(LevelView::coarsest(finer, view.downsample), corners, rect.size, (pixels, [0, 0]));
        }
        store.decode(at, view.shrink, &mut self.scratch, pixels).map_err(|problem| slide.error(problem))
    }
}
