//! Encodes a slide's tiles into the cache, once.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use itertools::Itertools;
use lungscope_nn::Encoder;

use super::bag::Bag;
use super::h5::{Contents, Positions};
use super::provenance::{FEATURES_FORMAT, Method, Origin};
use crate::cohort::Case;
use crate::context::Context;
use crate::error::{Error, FileContext, Result};
use crate::tiles::cut::{Cut, open_at_scale};
use crate::{cost, files};

/// Features wait in memory up to this size, and on disk beyond it.
const SPOOL_BYTES: usize = 4 << 20;

pub(crate) struct Extractor<'a> {
    context: &'a Context<'a>,
    method: Method,
    pub encoder: Encoder,
}

impl<'a> Extractor<'a> {
    /// `encoder` is the one that `method` names.
    pub fn new(method: Method, encoder: Encoder, context: &'a Context) -> Result<Self> {
        files::prepare_folder(&context.features_folder())?;
        Ok(Self { context, method, encoder })
    }

    /// The slide's features, from the cache if they are there. Progress advances by `weight`.
    pub fn bag(&self, case: &Case, weight: u64) -> Result<Bag> {
        let Self { context, method, encoder } = self;
        let slide = open_at_scale(case, &method.tiles, context)?;
        let cached = self.cache_entry(case)?;
        if let Ok(bag) = Bag::open(&cached) {
            context.progress.advance(weight);
            return Ok(bag);
        }
        let cut = Cut::new(slide, &method.tiles, method.encoder.input)?;
        let (folder, row_bytes) = (context.features_folder(), self.row_bytes());
        files::check_space(&folder, 2 * (cut.plan.candidates().len() * row_bytes) as u64)?;

        // Tiles finish in any order, and some are dropped only once they are seen, so rows first go to a spool.
        let spool = Mutex::new((tempfile::spooled_tempfile_in(SPOOL_BYTES, &folder), Vec::new()));
        let (_, slide) = cut.read(
            |_| true,
            (context, weight),
            |tile, pixels| {
                let mut row = vec![0.0; encoder.features()];
                encoder.encode(pixels, &mut row);
                let (rows, arrivals) = &mut *spool.lock().expect("no thread panics with the spool");
                arrivals.push(tile.index);
                rows.write_all(bytemuck::cast_slice(&row)).writing(&folder)
            },
        )?;
        if self.cache_entry(case)? != cached {
            return Err(Error::file(&case.path, "changed while it was being read. Run again once it is complete"));
        }

        let (mut rows, arrivals) = spool.into_inner().expect("no thread panics with the spool");
        let kept = arrivals.into_iter().zip(0..).sorted().collect_vec();
        let positions = Positions::of(&cut.plan, kept.iter().map(|&(tile, _)| tile));
        let (precision, fingerprint) = (encoder.precision().to_string(), files::fingerprint(&case.path)?);
        let origin = Origin { format: FEATURES_FORMAT, method: method.clone(), precision, slide, fingerprint };
        let contents = Contents { grid: Some((&positions, method.tiles.size, &origin.slide)), origin: Some(&origin) };
        contents.write_with_features(&cached, [kept.len(), encoder.features()], |out| {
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

    fn row_bytes(&self) -> usize {
        self.encoder.features() * size_of::<f32>()
    }

    /// Where the slide's features are cached.
    fn cache_entry(&self, case: &Case) -> Result<PathBuf> {
        let key = files::cache_key(&case.path, (case.mpp, &self.method, self.encoder.precision()))?;
        Ok(self.context.features_folder().join(format!("{key}.h5")))
    }

    /// States the disk and time that the uncached slides need, with so many encoders like this one.
    /// Fails if they cannot fit.
    pub fn announce_cost(&self, cases: &[Case], encoders: usize) -> Result<()> {
        let slides = cases.iter().filter(|case| !case.is_stored_features());
        let uncached = slides.filter(|case| self.cache_entry(case).is_ok_and(|path| !path.exists())).collect_vec();
        let Some(tiles) = cost::estimate_tiles(&uncached, &self.method.tiles, |_, tiles| tiles.corners.len()) else {
            return Ok(());
        };
        let pixels = vec![128; 3 * self.method.encoder.input.pow(2) as usize];
        let mut row = vec![0.0; self.encoder.features()];
        let trials = (0..3).map(|_| {
            let start = Instant::now();
            self.encoder.encode(&pixels, &mut row);
            start.elapsed()
        });
        let time =
            trials.min().unwrap_or_default().mul_f64((tiles * encoders) as f64 / rayon::current_num_threads() as f64);
        let bytes = (tiles * encoders * self.row_bytes()) as u64;
        let (cache, disk, time) = (self.context.cache.display(), cost::megabytes(bytes), cost::duration(time));
        self.context.progress.note(&format!("Encoding about {tiles} tiles needs {disk} in {cache}, and about {time}."));
        files::check_space(&self.context.features_folder(), bytes)
    }
}
