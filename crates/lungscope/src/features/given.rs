//! Encodes a slide at another tool's coordinates, so that a lab keeps its tiling.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_slide::{
    DropReason, MicronsPerPixel, Slide, StainNormaliser, TilePlan, Tiling, TissueCoverage, UnreadCause,
};
use rayon::prelude::*;

use super::bag::Bag;
use super::extract::Extractor;
use super::foreign::same_scale;
use super::h5::Contents;
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::cohort::Case;
use crate::encoder::why_unencoded;
use crate::input::appearance::AppearanceSample;
use crate::input::facts::SlideFacts;
use crate::input::feature_file::coords::Coords;
use crate::input::positions::Positions;
use crate::input::slide::open_at_scale;
use crate::recipe::Tiles;

/// Tiles encoded between two writes.
const BATCH: usize = 512;
/// The largest fraction of the tiles that may be unreadable, as for a slide that we tile.
const MOST_UNREADABLE: f64 = 0.2;

/// The case's file in `given`, which is that file or a folder in CLAM's, TRIDENT's or STAMP's layout.
fn locate(given: &Path, id: &str) -> Result<PathBuf> {
    let names = [format!("{id}.h5"), format!("{id}_patches.h5")];
    let candidates = ["patches", "", "h5_files"].iter().cartesian_product(&names);
    let mut paths = candidates.map(|(folder, name)| given.join(folder).join(name)).chain([given.into()]);
    let missing =
        || Error::file(given, format!("has no {} or {}. Tile that slide, or leave it out", names[0], names[1]));
    paths.find(|path| path.is_file()).ok_or_else(missing)
}

/// The tiles that a file lists, if they are on this slide and as large as the recipe's.
fn positions(path: &Path, slide: &Slide, mpp: f64, tiles: &Tiles) -> Result<Positions> {
    let refuse = |cause: &str| Error::file(path, cause);
    let coords =
        Coords::read(path, None)?.ok_or_else(|| refuse("has no valid `coords` of tiles × 2. Check the file"))?;
    let positions = coords.positions(Some(mpp), slide.info().origin);
    let positions = positions.ok_or_else(|| refuse("does not say how large its tiles are. Give the patches file"))?;
    let size = [slide.info().width, slide.info().height].map(f64::from);
    let is_inside = |corner: &[i64; 2]| (0..2).all(|axis| (0.0..size[axis]).contains(&(corner[axis] as f64)));
    let outside = positions.corners.iter().filter(|corner| !is_inside(corner)).count();
    // Other tools open only the first of several scans.
    let first_scan = slide.info().scans.first().map(|scan| [scan.width, scan.height].map(f64::from));
    let fits = match slide.info().origin {
        [0, 0] => outside == 0 && first_scan.into_iter().chain([size]).any(|size| coords.allow_size(size)),
        // Other tools tile the whole canvas, so a few of their tiles may start beyond the scanned bounds.
        _ => outside as f64 <= MOST_UNREADABLE * positions.corners.len() as f64,
    };
    if !fits {
        let [width, height] = size;
        return Err(refuse(&format!("was not made for this slide of {width} × {height} px. Give the slide's own")));
    }
    let their_mpp = positions.side * mpp / f64::from(tiles.size);
    if !same_scale(their_mpp, tiles.mpp) {
        let found = their_mpp * f64::from(tiles.size);
        let expected = tiles.mpp * f64::from(tiles.size);
        let remedy = format!("To keep them, give --set tiles.mpp={their_mpp:.2}");
        return Err(refuse(&format!("has tiles of {found:.0} µm, where the recipe's are {expected:.0} µm. {remedy}")));
    }
    Ok(positions)
}

/// How much of the slide's tissue the tiles at these `corners` stand for.
fn coverage(plan: TilePlan, slide: &Slide, corners: &[[i64; 2]], side: f64) -> Result<TissueCoverage> {
    let plan = plan.with_edge_tiles();
    let outside = plan.candidates_outside(corners.iter().map(|corner| corner.map(|place| place as u32)), side as u32);
    // Only their pixels tell whether the other tool left out tissue, or ink.
    let dropped =
        plan.read_some(slide, &outside.iter().map(|tile| tile.index).collect_vec(), |_, _| Ok::<_, Error>(()))?;
    let counts = plan.tile_counts(&(0..plan.candidates().len()).collect_vec(), &dropped)?;
    Ok(counts.coverage_without(&outside, UnreadCause::Coordinates))
}

/// The features of every tile that is listed, in that order and whether or not it is tissue. They are cached.
pub(crate) fn bag(case: &Case, given: &Path, extractor: &Extractor, context: &Context) -> Result<Bag> {
    let coords_file = locate(given, &case.id)?;
    let (method, precision) = extractor.identity();
    let slide = open_at_scale(case.input(), &method.tiles, context)?;
    let recipe_tiling = method.tiles.tiling(method.encoder.input);
    let mpp = slide.scale_for(&recipe_tiling)?.0;
    let Positions { corners, side } = positions(&coords_file, &slide, mpp, &method.tiles)?;
    let key = || case.cache_key((method, &precision, &corners, side));
    let first_key = key()?;
    let cached = context.features_folder().join(format!("{first_key}.h5"));
    if let Ok(bag) = Bag::open(&cached) {
        context.progress.advance(case.weight());
        return Ok(bag);
    }

    extractor.check_space(corners.len())?;
    let plan = TilePlan::new(&slide, &recipe_tiling)?;
    let normaliser = StainNormaliser::for_slide(method.tiles.stain, &slide, &plan)?;
    let tiling = Tiling { mpp: MicronsPerPixel(side * mpp / f64::from(recipe_tiling.size)), ..recipe_tiling };
    let appearance = AppearanceSample::default();
    let places: HashMap<_, _> = corners.iter().zip(0..).collect();
    let read_tile = |[x, y]: [i64; 2]| {
        let mut pixels = slide.read_tile(&tiling, x as u32, y as u32).ok()?.into_raw();
        appearance.offer(places[&[x, y]], &pixels);
        normaliser.apply(&mut pixels);
        Some(pixels)
    };
    let (kept, mut rows) = encode_tiles(case, &corners, read_tile, extractor)?;
    let unreadable = corners.len() - kept.len();
    if unreadable as f64 > MOST_UNREADABLE * corners.len() as f64 || key()? != first_key {
        return Err(Error::file(&case.path, "is damaged, or changed while it was being read. Copy it again"));
    }

    let mut dropped = BTreeMap::new();
    if unreadable > 0 {
        dropped.insert(DropReason::Unreadable.to_string(), unreadable);
    }
    let facts = SlideFacts {
        width: slide.info().width.into(),
        height: slide.info().height.into(),
        origin: slide.info().origin,
        mpp,
        achieved_mpp: tiling.mpp.0,
        scale_assumed: slide.info().plain_image && case.mpp.is_none() && mpp == recipe_tiling.mpp.0,
        unread: 0,
        dropped,
        coverage: Some(coverage(plan, &slide, &kept, side)?),
        edge: None,
    };
    let mut provenance = extractor.provenance(facts, files::fingerprint(&case.path)?);
    provenance.appearance = appearance.tiles();
    let shape = [kept.len(), extractor.encoder.features()];
    let positions = Positions { corners: kept, side };
    let contents = Contents { grid: Some((&positions, tiling.size, &provenance.slide)), provenance: Some(&provenance) };
    let copy = |out: &mut dyn Write| rows.rewind().and_then(|()| io::copy(&mut rows, out)).map(drop).writing(&cached);
    contents.write_with_features(&cached, shape, copy)?;
    Bag::open(&cached)
}

/// Gives the corners of the tiles that could be read, and a temporary file of their features in the same order.
fn encode_tiles(
    case: &Case,
    corners: &[[i64; 2]],
    read_tile: impl Fn([i64; 2]) -> Option<Vec<u8>> + Sync,
    extractor: &Extractor,
) -> Result<(Vec<[i64; 2]>, File)> {
    let folder = extractor.context.features_folder();
    let weight = case.weight();
    let submit = |&corner: &[i64; 2]| Some((corner, extractor.encoder.submit(&read_tile(corner)?)));
    let mut rows = tempfile::tempfile_in(&folder).writing(&folder)?;
    let mut kept = Vec::new();
    for batch in corners.chunks(BATCH) {
        let (readable, pending): (Vec<_>, Vec<_>) = batch.par_iter().filter_map(submit).unzip();
        let features = pending.into_iter().map(|row| row.wait()).collect::<Result<Vec<_>, _>>();
        let features = features.map_err(|cause| Error::file(&case.path, why_unencoded(cause)))?;
        rows.write_all(bytemuck::cast_slice(&features.concat())).writing(&folder)?;
        kept.extend(readable);
        extractor.context.progress.advance(weight * batch.len() as u64 / corners.len() as u64);
    }
    Ok((kept, rows))
}
