//! Writes a slide's bag while its tiles are being encoded.

use std::io::{BufWriter, IntoInnerError, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use itertools::Itertools;
use lungscope_onnx::PendingFeatures;
use lungscope_slide::Tile;
use tempfile::SpooledTempFile;

use super::bag::Bag;
use super::extract::Extractor;
use super::h5::Contents;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::cohort::Case;
use crate::encoder::{InFlight, why_unencoded};
use crate::input::facts::SlideFacts;
use crate::input::positions::Positions;
use crate::input::slide::TiledSlide;

/// Features wait in memory up to this size, and on disk beyond it.
const SPOOL_BYTES: usize = 4 << 20;

/// One slide's features as they come. Tiles finish in any order, and some are dropped only once they are seen.
pub(crate) struct BagWriter<'a> {
    extractor: &'a Extractor<'a>,
    case: &'a Case,
    /// Where the bag belongs in the cache.
    pub(super) cached: PathBuf,
    /// The rows in the order in which they arrived, and the index of each one's tile.
    rows: Mutex<(BufWriter<SpooledTempFile>, Vec<usize>)>,
    in_flight: InFlight<Tile>,
}

impl<'a> BagWriter<'a> {
    pub fn new(extractor: &'a Extractor, case: &'a Case) -> Result<Self> {
        let file = tempfile::spooled_tempfile_in(SPOOL_BYTES, extractor.context.features_folder());
        let cached = extractor.cache_entry(case)?;
        let rows = Mutex::new((BufWriter::with_capacity(1 << 18, file), Vec::new()));
        Ok(Self { extractor, case, cached, rows, in_flight: InFlight::new() })
    }

    /// Adds a tile without waiting for a GPU, so that the thread can decode the next, and writes what is ready.
    pub fn add(&self, tile: Tile, pixels: &[u8]) -> Result<()> {
        let ready = self.in_flight.exchange(tile, self.submit(pixels));
        ready.into_iter().try_for_each(|(tile, row)| self.write(tile, row).map(drop))
    }

    pub fn submit(&self, pixels: &[u8]) -> PendingFeatures {
        self.extractor.encoder.submit(pixels)
    }

    /// Adds a tile that was submitted, and gives its features.
    pub fn write(&self, tile: Tile, row: PendingFeatures) -> Result<Vec<f32>> {
        let row = row.wait().map_err(|cause| Error::file(&self.case.path, why_unencoded(cause)))?;
        let (rows, arrivals) = &mut *self.rows.lock().expect("no thread panics while it writes");
        arrivals.push(tile.index);
        rows.write_all(bytemuck::cast_slice(&row)).writing(&self.cached).map(|()| row)
    }

    /// Puts the rows in the slide's order. Only a whole slide goes into the cache; a part lasts as long as its bag.
    pub fn finish(self, slide: &TiledSlide, facts: SlideFacts, is_whole: bool) -> Result<Bag> {
        self.in_flight.drain().into_iter().try_for_each(|(tile, row)| self.write(tile, row).map(drop))?;
        let Self { extractor, case, cached, rows, .. } = self;
        if extractor.cache_entry(case)? != cached {
            return Err(Error::file(&case.path, "changed while it was being read. Run again once it is complete"));
        }

        let (rows, arrivals) = rows.into_inner().expect("no thread panics while it writes");
        let mut rows = rows.into_inner().map_err(IntoInnerError::into_error).writing(&cached)?;
        let kept = arrivals.into_iter().zip(0..).sorted().collect_vec();
        let positions = Positions::of(&slide.plan, kept.iter().map(|&(tile, _)| tile));
        let mut provenance = extractor.provenance(facts, files::fingerprint(&case.path)?);
        provenance.appearance = slide.appearance();
        let grid = (&positions, provenance.method.tiles.size, &provenance.slide);
        let contents = Contents { grid: Some(grid), provenance: Some(&provenance) };
        extractor.store(cached, is_whole, |path| {
            contents.write_with_features(path, [kept.len(), extractor.encoder.features()], |out| {
                let mut row = vec![0; extractor.row_bytes()];
                let mut copy = |&(_, arrival): &(usize, u64)| {
                    rows.seek(SeekFrom::Start(arrival * row.len() as u64))?;
                    rows.read_exact(&mut row)?;
                    out.write_all(&row)
                };
                kept.iter().try_for_each(&mut copy).writing(path)
            })
        })
    }
}
