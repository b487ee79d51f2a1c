//! Encodes a slide's tiles, or a scan's views, into the cache, once.

use crate::base::text::{duration, megabytes};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use itertools::Itertools;
use lungscope_nn::Weights;

use super::bag::Bag;
use super::h5::Contents;
use super::provenance::{FEATURES_FORMAT, FeatureSpec, Provenance};
pub(crate) use super::writer::BagWriter;
use crate::base::context::Context;
use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::cohort::Case;
use crate::encoder::Encoding;
use crate::features::cost;
use crate::input::Source;
use crate::input::facts::SlideFacts;
use crate::input::scans::Lesion;
use crate::input::slide::{TiledSlide, open_at_scale};

/// Gives cases their bags with one encoder and one tiling.
pub(crate) struct Extractor<'a> {
    pub(super) context: &'a Context<'a>,
    method: FeatureSpec,
    pub encoder: Encoding,
}

impl<'a> Extractor<'a> {
    /// `encoder` is the one that `method` names.
    pub fn new(method: FeatureSpec, encoder: Encoding, context: &'a Context) -> Result<Self> {
        files::prepare_folder(&context.features_folder())?;
        Ok(Self { context, method, encoder })
    }

    /// Takes the features from a named layer of the network that `method` names, whose `weights` these are.
    pub fn at_layer(method: &FeatureSpec, weights: &Weights, layer: &str, context: &'a Context) -> Result<Self> {
        files::prepare_folder(&context.features_folder())?;
        let encoder = Encoding::at_layer(&method.encoder, weights, layer, context)?;
        let mut method = method.clone();
        method.encoder.sha256 = files::sha256(format!("{} {}", method.encoder.sha256, layer.to_lowercase()));
        Ok(Self { context, method, encoder })
    }

    /// The case's features, from the cache if they are there. Progress advances by `weight`.
    pub fn bag(&self, case: &Case, weight: u64) -> Result<Bag> {
        let case = &*case.opened(&self.method.tiles)?;
        match case.lesion() {
            Some(lesion) => self.scan_bag(case, lesion, weight),
            None => self.slide_bag(case, weight),
        }
    }

    /// The case's bag, with that of a moved seed where there is one, to fit an out-of-distribution detector on.
    pub fn ood_bag(&self, case: &Case, weight: u64) -> Result<Bag> {
        let mut bag = self.bag(case, weight)?;
        if let Some(moved) = case.lesion().and_then(|lesion| lesion.moved.clone()) {
            bag.moved = Some(Box::new(self.bag(&case.with_lesion(moved), 0)?));
        }
        Ok(bag)
    }

    fn slide_bag(&self, case: &Case, weight: u64) -> Result<Bag> {
        let Self { context, method, .. } = self;
        let slide = open_at_scale(case.input(), &method.tiles, context)?;
        let writer = BagWriter::new(self, case)?;
        if let Ok(bag) = Bag::open(&writer.cached) {
            context.progress.advance(weight);
            return Ok(bag);
        }
        let slide = TiledSlide::new(slide, &method.tiles, method.encoder.input)?.with_edge_tiles();
        self.check_space(slide.plan.candidates().len())?;
        let counts = slide.read(|_| true, (context, weight), |tile, pixels| writer.add(tile, pixels))?;
        writer.finish(&slide, slide.facts(&counts)?, true)
    }

    fn scan_bag(&self, case: &Case, lesion: &Lesion, weight: u64) -> Result<Bag> {
        let cached = self.cache_entry(case)?;
        let bag = Bag::open(&cached).or_else(|_| self.write_views(lesion, &cached))?;
        self.context.progress.advance(weight);
        Ok(bag)
    }

    /// The features of each usable view, one after another.
    pub fn encode_views_of(&self, lesion: &Lesion) -> Result<Vec<f32>> {
        self.encoder.encode_all(lesion.usable_views(), |view| Ok(lesion.rgb(view, self.method.encoder.input)))
    }

    fn write_views(&self, lesion: &Lesion, path: &Path) -> Result<Bag> {
        let rows = self.encode_views_of(lesion)?;
        let provenance = self.provenance(Lesion::facts(&self.method.tiles), lesion.fingerprint.clone());
        let shape = [lesion.usable_views(), self.encoder.features()];
        let contents = Contents { grid: None, provenance: Some(&provenance) };
        contents.write_with_features(path, shape, |out| out.write_all(bytemuck::cast_slice(&rows)).writing(path))?;
        Bag::open(path)
    }

    /// The record that goes into the feature file of an input with this `fingerprint`.
    pub(super) fn provenance(&self, slide: SlideFacts, fingerprint: String) -> Provenance {
        self.encoder.mention_setback(self.context);
        Provenance {
            format: FEATURES_FORMAT,
            method: self.method.clone(),
            precision: self.encoder.arithmetic(),
            slide,
            fingerprint,
            appearance: Vec::new(),
        }
    }

    /// Fails if the cache has no room for so many tiles, whose rows are on disk twice while their bag is written.
    pub(super) fn check_space(&self, tiles: usize) -> Result<()> {
        files::check_space(&self.context.features_folder(), 2 * (tiles * self.row_bytes()) as u64)
    }

    pub fn has_cached(&self, case: &Case) -> bool {
        self.cache_entry(case).and_then(|path| Bag::open(&path)).is_ok()
    }

    /// All that decides under which key a tile's features are cached.
    pub fn identity(&self) -> (&FeatureSpec, &str) {
        (&self.method, self.encoder.cache_key())
    }

    pub fn row_bytes(&self) -> usize {
        self.encoder.features() * size_of::<f32>()
    }

    /// Where the slide's features are cached.
    pub(super) fn cache_entry(&self, case: &Case) -> Result<PathBuf> {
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
        let disk = megabytes(bytes);
        let time = self.time_for(tiles * encoders).map(|time| format!(", and about {}", duration(time)));
        let time = time.unwrap_or_default();
        self.context.progress.note(&format!("Encoding about {tiles} tiles needs {disk} in {cache}{time}."));
        files::check_space(&self.context.features_folder(), bytes)
    }

    /// Extrapolates from the time of one tile. That says nothing where tiles go in batches.
    fn time_for(&self, tiles: usize) -> Option<Duration> {
        if self.encoder.is_batched() {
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
