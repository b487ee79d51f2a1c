//! Stores each case's labelled tiles in the cache.

use itertools::Itertools;

use super::store::{StoreRequest, TileStore};
use crate::base::error::Result;
use crate::base::files;
use crate::base::text::megabytes;
use crate::cohort::training::{TrainingCase, TrainingCohort};
use crate::features::cost;
use crate::features::extract::Extractor;
use crate::heads::shared::bags::no_tissue;
use crate::heads::shared::ood_encoder;
use crate::heads::{CaseCache, CaseSize, Setup};
use crate::input::coverage::NO_TISSUE;
use crate::recipe::tree::Classes;

/// The labelled tiles of each case, on its slide's own grid.
pub(crate) struct TileStores {
    pub on_grid: Vec<TileStore>,
}

/// Stores the tiles of any case of one cohort.
pub(super) struct TileWriter<'a> {
    setup: Setup<'a>,
    classes: &'a Classes,
    max_tiles: usize,
    /// Set if the encoder never changes, so that its features can be stored in place of the pixels.
    frozen: Option<Extractor<'a>>,
}

impl<'a> TileWriter<'a> {
    pub fn new(setup: &Setup<'a>, classes: &'a Classes, max_tiles: usize) -> Result<Self> {
        files::prepare_folder(&setup.context.tiles_folder())?;
        // An inherited encoder may differ from fold to fold, so it needs the pixels even if it is frozen.
        let is_frozen = !setup.recipe.head.capabilities.trains_encoder && setup.init_model.is_none();
        let frozen = match setup.feature_spec {
            Some(spec) if is_frozen => Some(Extractor::load(spec, setup.context)?),
            _ => None,
        };
        Ok(Self { setup: *setup, classes, max_tiles, frozen })
    }

    /// For the tiles on the slide's own grid.
    pub fn request<'s>(&'s self, entry: &'s TrainingCase) -> StoreRequest<'s> {
        StoreRequest {
            case: &entry.case,
            labels: &entry.labels,
            shifts: None,
            classes: self.classes,
            recipe: self.setup.recipe,
            max_tiles: self.max_tiles,
            frozen: self.frozen.as_ref(),
        }
    }

    fn is_cached(&self, entry: &TrainingCase) -> bool {
        self.request(entry).cache_path(self.setup.context).is_ok_and(|path| path.exists())
    }

    /// States the disk space that the uncached cases need, and fails if it is lacking.
    fn announce_cost(&self, cases: &[TrainingCase]) -> Result<()> {
        let Setup { recipe, context, .. } = self.setup;
        let uncached = cases.iter().filter(|entry| !self.is_cached(entry)).collect_vec();
        let slides = uncached.iter().map(|entry| &entry.case).collect_vec();
        let tiles = cost::estimate_tiles(&slides, &recipe.tiles, |index, tiles| {
            let (labels, _) = uncached[index].labels.of_tiles(tiles, self.classes, &recipe.outlines);
            labels.into_iter().flatten().counts().into_values().map(|count| count.min(self.max_tiles)).sum()
        });
        let Some((tiles, first)) = tiles.zip(uncached.first()) else { return Ok(()) };
        let bytes = (tiles * self.request(first).tile_bytes()) as u64;
        let disk = megabytes(bytes);
        let cache = context.cache.display();
        let more = if recipe.outlines.overlap { ", and overlapping ones more" } else { "" };
        context.progress.note(&format!("Storing about {tiles} training tiles needs {disk} in {cache}{more}."));
        files::check_space(&context.tiles_folder(), bytes)
    }
}

impl TileStores {
    /// A case without any tile fails, unless its label or its annotations are the reason.
    pub fn read(cohort: &mut TrainingCohort, setup: &Setup, classes: &Classes, max_tiles: usize) -> Result<Self> {
        let writer = TileWriter::new(setup, classes, max_tiles)?;
        writer.announce_cost(&cohort.cases)?;
        let on_grid = cohort.read_each("Storing tiles", setup.context, |entry| {
            let store = writer.request(entry).store(setup.context)?;
            let has_class = classes.tree.find(&entry.case.label).and_then(|label| classes.leaf_of(label)).is_some();
            // A tumour too small for a tile gives nothing to train on, but is the very case to test on.
            if store.classes().len() == 0 && has_class && entry.labels.annotated().next().is_none() {
                return Err(no_tissue(&entry.case.path, store.why_empty().unwrap_or(NO_TISSUE)));
            }
            Ok(store)
        });
        Ok(Self { on_grid })
    }

    pub fn sizes(&self) -> Vec<CaseSize> {
        let size = |store: &TileStore| CaseSize { tiles: store.classes().len(), scale_assumed: store.scale_assumed() };
        self.on_grid.iter().map(size).collect()
    }
}

/// A case's training tiles, and the features of all its tissue from the encoders that are known beforehand.
struct TileCache<'a> {
    writer: TileWriter<'a>,
    ood: Extractor<'a>,
}

pub(crate) fn case_cache<'a>(
    setup: &Setup<'a>,
    classes: &'a Classes,
    max_tiles: usize,
) -> Result<Option<Box<dyn CaseCache + 'a>>> {
    let Some(spec) = setup.feature_spec else { return Ok(None) };
    let writer = TileWriter::new(setup, classes, max_tiles)?;
    Ok(Some(Box::new(TileCache { writer, ood: ood_encoder::extractor(spec, setup.context)? })))
}

impl TileCache<'_> {
    fn extractors(&self) -> impl Iterator<Item = &Extractor<'_>> {
        std::iter::once(&self.ood).chain(&self.writer.frozen)
    }
}

impl CaseCache for TileCache<'_> {
    fn is_filled(&self, entry: &TrainingCase) -> bool {
        self.writer.is_cached(entry) && self.extractors().all(|extractor| extractor.has_cached(&entry.case))
    }

    fn fill(&self, entry: &TrainingCase) -> Result<()> {
        self.writer.request(entry).store(self.writer.setup.context)?;
        self.extractors().try_for_each(|extractor| extractor.bag(&entry.case, 0).map(drop))
    }
}
