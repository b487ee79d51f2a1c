//! Encodes a slide's tiles, or a scan's views, into the cache, once.

use std::collections::VecDeque;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use itertools::Itertools;
use lungscope_nn::{Encoder, PendingFeatures, Weights};
use lungscope_slide::Tile;
use rayon::prelude::*;
use tempfile::SpooledTempFile;

use super::bag::Bag;
use super::encoding::Encoding;
use super::h5::Contents;
use super::provenance::{FEATURES_FORMAT, FeatureSpec, Provenance};
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::cohort::Case;
use crate::features::cost;
use crate::input::Source;
use crate::input::facts::SlideFacts;
use crate::input::positions::Positions;
use crate::input::scans::Lesion;
use crate::input::slide::{TiledSlide, open_at_scale};

/// Features wait in memory up to this size, and on disk beyond it.
const SPOOL_BYTES: usize = 4 << 20;

pub(crate) struct Extractor<'a> {
    context: &'a Context<'a>,
    method: FeatureSpec,
    pub encoder: Encoding,
}

impl<'a> Extractor<'a> {
    /// `encoder` is the one that `method` names.
    pub fn new(method: FeatureSpec, encoder: Encoder, context: &'a Context) -> Result<Self> {
        files::prepare_folder(&context.features_folder())?;
        Ok(Self { context, method, encoder: Encoding::Whole(encoder) })
    }

    /// Takes the features from a named layer of the network that `method` names, whose `weights` these are.
    pub fn at_layer(method: &FeatureSpec, weights: &Weights, layer: &str, context: &'a Context) -> Result<Self> {
        files::prepare_folder(&context.features_folder())?;
        let (mut method, encoder) = (method.clone(), Encoding::at_layer(&method.encoder, weights, layer, context)?);
        method.encoder.sha256 = files::sha256(format!("{} {}", method.encoder.sha256, layer.to_lowercase()));
        Ok(Self { context, method, encoder })
    }

    /// The slide's features, from the cache if they are there. Progress advances by `weight`.
    pub fn bag(&self, case: &Case, weight: u64) -> Result<Bag> {
        let Self { context, method, .. } = self;
        let case = &*case.opened(&method.tiles)?;
        if let Some(lesion) = case.lesion() {
            let cached = self.cache_entry(case)?;
            let bag =
                Bag::open(&cached).or_else(|_| self.encode_views(lesion, &cached).and_then(|()| Bag::open(&cached)));
            return bag.inspect(|_| context.progress.advance(weight));
        }
        let slide = open_at_scale(case.input(), &method.tiles, context)?;
        let spool = BagWriter::new(self, case)?;
        if let Ok(bag) = Bag::open(&spool.cached) {
            context.progress.advance(weight);
            return Ok(bag);
        }
        let cut = TiledSlide::new(slide, &method.tiles, method.encoder.input)?.with_edge_tiles();
        files::check_space(&context.features_folder(), 2 * (cut.plan.candidates().len() * self.row_bytes()) as u64)?;
        let census = cut.read(|_| true, (context, weight), |tile, pixels| spool.add(tile, pixels))?;
        spool.finish(&cut, cut.facts(&census)?, true)
    }

    /// The case's bag, with that of a moved seed where there is one, to fit an out-of-distribution detector on.
    pub fn ood_bag(&self, case: &Case, weight: u64) -> Result<Bag> {
        let mut bag = self.bag(case, weight)?;
        if let Some(moved) = case.lesion().and_then(|lesion| lesion.moved.clone()) {
            bag.moved = Some(Box::new(self.bag(&case.with_lesion(moved), 0)?));
        }
        Ok(bag)
    }

    fn encode_views(&self, lesion: &Lesion, path: &Path) -> Result<()> {
        let method = self.method.clone();
        let precision = self.arithmetic();
        let encode = |view| self.encode(&lesion.rgb(view, method.encoder.input));
        let rows = (0..lesion.usable_views()).into_par_iter().map(encode).collect::<Result<Vec<_>>>()?.concat();
        let slide = Lesion::facts(&method.tiles);
        let fingerprint = lesion.fingerprint.clone();
        let origin = Provenance { format: FEATURES_FORMAT, method, precision, slide, fingerprint };
        Contents { origin: Some(&origin), ..Contents::default() }.write_with_features(
            path,
            [lesion.usable_views(), self.encoder.features()],
            |out| out.write_all(bytemuck::cast_slice(&rows)).writing(path),
        )
    }

    pub fn has_cached(&self, case: &Case) -> bool {
        self.cache_entry(case).and_then(|path| Bag::open(&path)).is_ok()
    }

    /// One tile's features. Fails only on a GPU.
    pub fn encode(&self, pixels: &[u8]) -> Result<Vec<f32>> {
        self.encoder.submit(pixels).wait().map_err(Error::engine)
    }

    /// All that decides a tile's features.
    pub fn identity(&self) -> (&FeatureSpec, String) {
        (&self.method, self.arithmetic())
    }

    /// The precision, and the card if there is one, since each model rounds in its own way.
    fn arithmetic(&self) -> String {
        let precision = self.encoder.precision();
        self.encoder.gpu().map_or_else(|| precision.to_string(), |card| format!("{precision} on {card}"))
    }

    pub fn row_bytes(&self) -> usize {
        self.encoder.features() * size_of::<f32>()
    }

    /// Where the slide's features are cached.
    fn cache_entry(&self, case: &Case) -> Result<PathBuf> {
        let key = case.cache_key((case.mpp, self.identity()))?;
        Ok(self.context.features_folder().join(format!("{key}.h5")))
    }

    /// States the disk and time that the uncached slides need, with so many encoders like this one.
    /// Fails if they cannot fit.
    pub fn announce_cost(&self, cases: &[Case], encoders: usize) -> Result<()> {
        let slides = cases.iter().filter(|case| matches!(case.source, Source::Slide));
        let uncached = slides.filter(|case| !self.has_cached(case)).collect_vec();
        let Some(tiles) = cost::estimate_tiles(&uncached, &self.method.tiles, |_, tiles| tiles.corners.len()) else {
            return Ok(());
        };
        let bytes = (tiles * encoders * self.row_bytes()) as u64;
        let cache = self.context.cache.display();
        let disk = crate::base::text::megabytes(bytes);
        let time =
            self.time_for(tiles * encoders).map(|time| format!(", and about {}", crate::base::text::duration(time)));
        let time = time.unwrap_or_default();
        self.context.progress.note(&format!("Encoding about {tiles} tiles needs {disk} in {cache}{time}."));
        files::check_space(&self.context.features_folder(), bytes)
    }

    /// One tile says nothing about a card, where a whole batch takes as long and decoding may be the slower side.
    fn time_for(&self, tiles: usize) -> Option<Duration> {
        if self.encoder.gpu().is_some() {
            return None;
        }
        let pixels = vec![128; 3 * self.method.encoder.input.pow(2) as usize];
        let trials = (0..3).map(|_| {
            let start = Instant::now();
            self.encoder.submit(&pixels);
            start.elapsed()
        });
        Some(trials.min()?.mul_f64(tiles as f64 / rayon::current_num_threads() as f64))
    }
}

/// One slide's features as they come. Tiles finish in any order, and some are dropped only once they are seen.
pub(crate) struct BagWriter<'a> {
    extractor: &'a Extractor<'a>,
    case: &'a Case,
    cached: PathBuf,
    /// The rows, and the tile of each.
    rows: Mutex<(SpooledTempFile, Vec<usize>)>,
    /// The tiles that a card is still working on, oldest first.
    pending: Mutex<VecDeque<(Tile, PendingFeatures)>>,
}

impl<'a> BagWriter<'a> {
    pub fn new(extractor: &'a Extractor, case: &'a Case) -> Result<Self> {
        let file = tempfile::spooled_tempfile_in(SPOOL_BYTES, extractor.context.features_folder());
        let cached = extractor.cache_entry(case)?;
        let rows = Mutex::new((file, Vec::new()));
        Ok(Self { extractor, case, cached, rows, pending: Mutex::default() })
    }

    /// Adds a tile without waiting for a card, so that the thread can decode the next, and writes what is ready.
    fn add(&self, tile: Tile, pixels: &[u8]) -> Result<()> {
        let begun = self.extractor.encoder.submit(pixels);
        let mut ready = Vec::new();
        let mut pending = self.pending.lock().expect("no thread panics with the spool");
        pending.push_back((tile, begun));
        while pending.front_mut().is_some_and(|(_, oldest)| oldest.is_ready()) {
            ready.extend(pending.pop_front());
        }
        drop(pending);
        ready.into_iter().try_for_each(|(tile, row)| self.write(tile, row).map(drop))
    }

    /// Adds a tile, and gives its features.
    pub fn encode(&self, tile: Tile, pixels: &[u8]) -> Result<Vec<f32>> {
        self.write(tile, self.extractor.encoder.submit(pixels))
    }

    fn write(&self, tile: Tile, row: PendingFeatures) -> Result<Vec<f32>> {
        let row = row.wait().map_err(|cause| Error::file(&self.case.path, cause))?;
        let (rows, arrivals) = &mut *self.rows.lock().expect("no thread panics with the spool");
        arrivals.push(tile.index);
        rows.write_all(bytemuck::cast_slice(&row)).writing(&self.cached).map(|()| row)
    }

    /// Puts the rows in the slide's order. Only a whole slide goes into the cache; a part lasts as long as its bag.
    pub fn finish(self, cut: &TiledSlide, slide: SlideFacts, is_whole: bool) -> Result<Bag> {
        let pending = std::mem::take(&mut *self.pending.lock().expect("no thread panics with the spool"));
        pending.into_iter().try_for_each(|(tile, row)| self.write(tile, row).map(drop))?;
        let Self { extractor, case, cached, rows, .. } = self;
        if extractor.cache_entry(case)? != cached {
            return Err(Error::file(&case.path, "changed while it was being read. Run again once it is complete"));
        }
        let folder = extractor.context.features_folder();
        let scratch = (!is_whole).then(|| files::scratch_in(&folder)).transpose()?;
        let path = scratch.as_ref().map_or(cached, |scratch| scratch.path().join("part.h5"));
        let (mut rows, arrivals) = rows.into_inner().expect("no thread panics with the spool");
        let kept = arrivals.into_iter().zip(0..).sorted().collect_vec();
        let positions = Positions::of(&cut.plan, kept.iter().map(|&(tile, _)| tile));
        let precision = extractor.arithmetic();
        let fingerprint = files::fingerprint(&case.path)?;
        let origin =
            Provenance { format: FEATURES_FORMAT, method: extractor.method.clone(), precision, slide, fingerprint };
        let contents =
            Contents { grid: Some((&positions, origin.method.tiles.size, &origin.slide)), origin: Some(&origin) };
        contents.write_with_features(&path, [kept.len(), extractor.encoder.features()], |out| {
            let mut row = vec![0; extractor.row_bytes()];
            let mut copy = |&(_, arrival): &(usize, u64)| {
                rows.seek(SeekFrom::Start(arrival * row.len() as u64))?;
                rows.read_exact(&mut row)?;
                out.write_all(&row)
            };
            kept.iter().try_for_each(&mut copy).writing(&path)
        })?;
        let mut bag = Bag::open(&path)?;
        bag.scratch = scratch;
        Ok(bag)
    }
}
