//! Encodes a slide's tiles into the cache, once.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use itertools::Itertools;
use lungscope_nn::Encoder;
use lungscope_slide::{Slide, TileCensus, TilePlan, Tiling};

use super::bag::Bag;
use super::h5::{Contents, Positions};
use super::provenance::{EncoderIdentity, FEATURES_FORMAT, Method, Origin, SlideFacts};
use super::weights;
use crate::cohort::Case;
use crate::context::Context;
use crate::error::{Error, FileContext, Result};
use crate::{Recipe, files};

/// Features wait in memory up to this size, and on disk beyond it.
const SPOOL_BYTES: usize = 4 << 20;
/// The slides surveyed to estimate the tiles of a whole cohort.
const SURVEYED_SLIDES: usize = 6;

pub(crate) struct Extractor<'a> {
    context: &'a Context<'a>,
    pub method: Method,
    tiling: Tiling,
    pub encoder: Encoder,
}

impl<'a> Extractor<'a> {
    pub fn new(recipe: &Recipe, encoder: EncoderIdentity, context: &'a Context) -> Result<Self> {
        files::prepare_folder(&context.features_folder())?;
        Ok(Self {
            context,
            encoder: weights::load(&encoder, context)?,
            method: Method { tiles: recipe.tiles.clone(), encoder },
            tiling: recipe.tiling(),
        })
    }

    /// The slide's features, from the cache if they are there. Progress advances by the case's weight.
    pub fn bag(&self, case: &Case) -> Result<Bag> {
        let slide = open_at_scale(case, &self.tiling, self.context)?;
        let cached = self.cache_entry(case)?;
        if let Ok(bag) = Bag::open(&cached) {
            self.context.progress.advance(case.weight());
            return Ok(bag);
        }
        let plan = TilePlan::new(&slide, &self.tiling)?;
        let (candidates, width) = (plan.candidates(), self.encoder.features());
        let row_bytes = width * size_of::<f32>();
        let folder = self.context.features_folder();
        check_space(&folder, 2 * (candidates.len() * row_bytes) as u64)?;

        // Tiles finish in any order, and some are dropped only once they are seen, so rows first go to a spool.
        let spool = Mutex::new((tempfile::spooled_tempfile_in(SPOOL_BYTES, &folder), Vec::new()));
        let weight = case.weight();
        let census = plan.read_tiles(&slide, |tile, pixels| -> Result<()> {
            if let Ok(pixels) = pixels {
                let mut row = vec![0.0; width];
                self.encoder.encode(pixels, &mut row);
                let (rows, arrivals) = &mut *spool.lock().expect("no thread panics with the spool");
                rows.write_all(bytemuck::cast_slice(&row)).writing(&folder)?;
                arrivals.push(tile.index);
            }
            self.context.progress.advance(share_of(weight, tile.index, candidates.len()));
            Ok(())
        })?;
        if self.cache_entry(case)? != cached {
            return Err(Error::file(&case.path, "changed while it was being read. Run again once it is complete"));
        }

        let (mut rows, arrivals) = spool.into_inner().expect("no thread panics with the spool");
        let kept = arrivals.into_iter().zip(0..).sorted().collect_vec();
        let positions = positions(&plan, kept.iter().map(|&(tile, _)| tile));
        let origin = Origin {
            format: FEATURES_FORMAT,
            method: self.method.clone(),
            precision: self.encoder.precision().to_string(),
            slide: slide_facts(&slide, &self.tiling, &plan, &census)?,
            fingerprint: files::fingerprint(&case.path)?,
        };
        let contents = Contents { grid: Some((&positions, self.tiling.size, &origin.slide)), origin: Some(&origin) };
        contents.write_with_features(&cached, [kept.len(), width], |out| {
            let mut row = vec![0; row_bytes];
            let mut copy = |&(_, arrival): &(usize, u64)| {
                rows.seek(SeekFrom::Start(arrival * row_bytes as u64))?;
                rows.read_exact(&mut row)?;
                out.write_all(&row)
            };
            kept.iter().try_for_each(&mut copy).writing(&cached)
        })?;
        Bag::open(&cached)
    }

    /// Where the slide's features are cached.
    fn cache_entry(&self, case: &Case) -> Result<PathBuf> {
        let key = files::cache_key(&case.path, (case.mpp, &self.method, self.encoder.precision()))?;
        Ok(self.context.features_folder().join(format!("{key}.h5")))
    }

    /// States the disk and time that the uncached slides need, and fails if they cannot fit.
    pub fn announce_cost(&self, cases: &[Case]) -> Result<()> {
        let slides = cases.iter().filter(|case| !case.is_stored_features());
        let uncached = slides.filter(|case| self.cache_entry(case).is_ok_and(|path| !path.exists())).collect_vec();
        let survey = |case: &&Case| {
            let plan = TilePlan::new(&case.open_slide().ok()?, &self.tiling).ok()?;
            Some((plan.candidates().len() as f64, case.weight() as f64))
        };
        let surveyed = uncached.iter().step_by(uncached.len().div_ceil(SURVEYED_SLIDES).max(1)).filter_map(survey);
        let Some((tiles, weight)) = surveyed.reduce(|a, b| (a.0 + b.0, a.1 + b.1)) else { return Ok(()) };
        let tiles: f64 = uncached.iter().map(|case| (tiles / weight * case.weight() as f64).round().max(1.0)).sum();
        let bytes = (tiles * (self.encoder.features() * size_of::<f32>()) as f64) as u64;
        let time = self.time_per_tile().mul_f64(tiles / rayon::current_num_threads() as f64);
        self.context.progress.note(&format!(
            "{} slides or images to encode: about {tiles:.0} tiles, {} in {}, and {}",
            uncached.len(),
            megabytes(bytes),
            self.context.cache.display(),
            match time.as_secs() {
                0..120 => format!("{} s", time.as_secs() + 1),
                seconds @ 120..7200 => format!("{} min", seconds / 60),
                seconds => format!("{:.1} h", seconds as f64 / 3600.0),
            }
        ));
        check_space(&self.context.features_folder(), bytes)
    }

    fn time_per_tile(&self) -> Duration {
        let pixels = vec![128; 3 * self.tiling.output_size.pow(2) as usize];
        let mut row = vec![0.0; self.encoder.features()];
        let time = |_| {
            let start = Instant::now();
            self.encoder.encode(&pixels, &mut row);
            start.elapsed()
        };
        (0..3).map(time).min().unwrap_or_default()
    }
}

/// Opens a slide that has a usable scale, and says so if the user's scale replaces a plausible one.
pub(crate) fn open_at_scale(case: &Case, tiling: &Tiling, context: &Context) -> Result<Slide> {
    let slide = case.open_slide()?;
    let used = slide.scale_for(tiling)?.0;
    if let Some(stated) =
        slide.info().stated_mpp.filter(|stated| (1.05..5.0).contains(&(stated.0 / used).max(used / stated.0)))
    {
        let path = case.path.display();
        context.progress.note(&format!("{path}: states {} µm/px; using {used} as you asked", stated.0));
    }
    Ok(slide)
}

/// The part of `weight` that falls to one of `count` items, so that the parts add up exactly.
pub(crate) fn share_of(weight: u64, item: usize, count: usize) -> u64 {
    let up_to = |items: usize| (u128::from(weight) * items as u128 / count as u128) as u64;
    up_to(item + 1) - up_to(item)
}

pub(crate) fn positions(plan: &TilePlan, tiles: impl Iterator<Item = usize>) -> Positions {
    let corners = tiles.map(|tile| plan.candidates()[tile]).map(|tile| [tile.x.into(), tile.y.into()]);
    Positions { corners: corners.collect(), side: plan.side_level0().into() }
}

pub(crate) fn slide_facts(slide: &Slide, tiling: &Tiling, plan: &TilePlan, census: &TileCensus) -> Result<SlideFacts> {
    Ok(SlideFacts {
        width: slide.info().width.into(),
        height: slide.info().height.into(),
        mpp: slide.scale_for(tiling)?.0,
        achieved_mpp: plan.achieved_mpp().0,
        scale_assumed: plan.scale_assumed(),
        dropped: census.dropped().into_iter().map(|(reason, count)| (reason.to_string(), count)).collect(),
    })
}

fn check_space(folder: &Path, needed: u64) -> Result<()> {
    let free = fs4::available_space(folder).reading(folder)?;
    if free < needed {
        let (free, needed) = (megabytes(free), megabytes(needed));
        return Err(Error::file(
            folder,
            format!("has {free} free, and {needed} is needed. Make room, or give --cache DIR"),
        ));
    }
    Ok(())
}

pub(crate) fn megabytes(bytes: u64) -> String {
    format!("{} MB", bytes.div_ceil(1_000_000))
}
