//! Encodes a slide's tiles, or a scan's views, into the cache, once.

use std::path::{Path, PathBuf};

use lungscope_nn::Weights;

use super::bag::Bag;
use super::h5::Contents;
use super::provenance::{FEATURES_FORMAT, FeatureSpec, Provenance};
pub(crate) use super::writer::BagWriter;
use crate::base::context::Context;
use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::cohort::Case;
use crate::encoder::{self, Encoding};
use crate::input::facts::SlideFacts;
use crate::input::scans::Lesion;
use crate::input::slide::{TiledSlide, open_at_scale};

/// Gives cases their bags with one encoder and one tiling.
pub(crate) struct Extractor<'a> {
    pub(super) context: &'a Context<'a>,
    method: FeatureSpec,
    pub encoder: Encoding,
    /// Reads every tile first, if `encoder` reads only a selection.
    screen: Option<Box<Self>>,
}

impl<'a> Extractor<'a> {
    /// `encoder` is the one that `method` names.
    pub fn new(method: FeatureSpec, encoder: Encoding, context: &'a Context) -> Result<Self> {
        files::prepare_folder(&context.features_folder())?;
        let screen_spec = method.screen.clone().map(|screen| FeatureSpec::of_all_tiles(&method.tiles, screen));
        let screen = screen_spec.map(|spec| Self::load(&spec, context)).transpose()?.map(Box::new);
        Ok(Self { context, method, encoder, screen })
    }

    /// With the frozen encoder that `method` names.
    pub fn load(method: &FeatureSpec, context: &'a Context) -> Result<Self> {
        Self::new(method.clone(), encoder::load(&method.encoder, context)?, context)
    }

    /// The screening encoder's extractor and the number of tiles to select, if tiles are selected.
    pub fn screening(&self) -> Option<(&Self, usize)> {
        self.screen.as_deref().zip(self.method.tiles.select)
    }

    /// Takes the features from a named layer of the network that `method` names, whose `weights` these are.
    pub fn at_layer(method: &FeatureSpec, weights: &Weights, layer: &str, context: &'a Context) -> Result<Self> {
        files::prepare_folder(&context.features_folder())?;
        let encoder = Encoding::at_layer(&method.encoder, weights, layer, context)?;
        let mut method = method.clone();
        method.encoder.sha256 = files::sha256(format!("{} {}", method.encoder.sha256, layer.to_lowercase()));
        Ok(Self { context, method, encoder, screen: None })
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
        if let Some(bag) = self.cached(case) {
            context.progress.advance(weight);
            return Ok(bag);
        }
        let first_reader = self.screen.as_deref().unwrap_or(self);
        let slide = TiledSlide::new(slide, &method.tiles, first_reader.input())?.with_edge_tiles();
        let Some((screen, count)) = self.screening() else { return self.read_all(case, &slide, weight) };
        let screening_weight = weight / 4 * 3;
        let screened = match screen.cached(case) {
            Some(bag) => {
                context.progress.advance(screening_weight);
                bag
            }
            None => screen.read_all(case, &slide, screening_weight)?,
        };
        self.read_closely(case, &slide, &screened, count)
            .inspect(|_| context.progress.advance(weight - screening_weight))
    }

    fn read_all(&self, case: &Case, slide: &TiledSlide, weight: u64) -> Result<Bag> {
        let writer = BagWriter::new(self, case)?;
        self.check_space(slide.plan.candidates().len())?;
        let counts = slide.read(|_| true, (self.context, weight), |tile, pixels| writer.add(tile, pixels))?;
        writer.finish(slide, slide.facts(&counts)?, true)
    }

    /// Has `write` write a bag, and opens it. That of a whole slide goes to its place in the cache, and a part lasts as
    /// long as its bag.
    pub(super) fn store(
        &self,
        cached: PathBuf,
        is_whole: bool,
        write: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Bag> {
        let scratch = if is_whole { None } else { Some(files::scratch_in(&self.context.features_folder())?) };
        let path = scratch.as_ref().map_or(cached, |scratch| scratch.path().join("part.h5"));
        write(&path)?;
        let mut bag = Bag::open(&path)?;
        bag.scratch = scratch;
        Ok(bag)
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
            weights: Vec::new(),
        }
    }

    /// Fails if the cache has no room for so many tiles, whose rows are on disk twice while their bag is written.
    pub(super) fn check_space(&self, tiles: usize) -> Result<()> {
        files::check_space(&self.context.features_folder(), 2 * (tiles * self.row_bytes()) as u64)
    }

    pub fn cached(&self, case: &Case) -> Option<Bag> {
        Bag::open(&self.cache_entry(case).ok()?).ok()
    }

    pub fn has_cached(&self, case: &Case) -> bool {
        self.cached(case).is_some()
    }

    /// The side in pixels of the tiles that its encoder takes.
    pub fn input(&self) -> u32 {
        self.method.encoder.input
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
}
