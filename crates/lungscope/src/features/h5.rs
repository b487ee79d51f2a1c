//! HDF5 feature files. Ours follow TRIDENT's layout: `features`, and `coords` in level-0 pixels.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use hdf5_pure::{AttrValue, Dataset, Datatype, DatatypeByteOrder, File, FileBuilder, Layout};
use lungscope_slide::TilePlan;

use super::bag::{Bag, Element, RawReader, Storage};
use super::provenance::{FEATURES_FORMAT, Origin, SlideFacts};
use crate::error::{Error, FileContext, Result};
use crate::files::Draft;

/// The root attribute that holds an [`Origin`] as JSON.
const ORIGIN: &str = "lungscope";
const SIDE: &str = "patch_size_level0";

/// Where a case's tiles lie, in level-0 pixels.
#[derive(Clone, Debug, Default)]
pub(crate) struct Positions {
    /// Each tile's top left.
    pub corners: Vec<[i64; 2]>,
    pub side: f64,
}

impl Positions {
    /// Of the plan's candidates at these places.
    pub fn of(plan: &TilePlan, tiles: impl Iterator<Item = usize>) -> Self {
        let corners = tiles.map(|tile| plan.candidates()[tile]).map(|tile| [tile.x.into(), tile.y.into()]);
        Self { corners: corners.collect(), side: plan.side_level0().into() }
    }
}

fn features(file: &File, path: &Path) -> Result<Dataset> {
    file.dataset("features").or_else(|_| file.dataset("feats")).map_err(|_| {
        Error::file(path, "has no `features` dataset. If it holds only coordinates, run `lungscope embed` on the slide")
    })
}

pub(super) fn open(path: &Path) -> Result<Bag> {
    let file = File::open_streaming(path).reading(path)?;
    let features = features(&file, path)?;
    let element = match features.datatype().reading(path)? {
        Datatype::FloatingPoint(float) if float.byte_order() == DatatypeByteOrder::LittleEndian => {
            [Element::F16, Element::F32, Element::F64]
                .into_iter()
                .find(|known| known.bytes() == float.size().get() as usize)
        }
        _ => None,
    };
    let element = element.ok_or_else(|| Error::file(path, "does not hold floats. Save the features as float32"))?;
    let storage = match features.layout().reading(path)? {
        Layout::Contiguous { address: Some(offset), .. } => Storage::Rows(element, offset),
        _ => Storage::Chunks(element),
    };
    let shape = features.shape().reading(path)?;
    if matches!(storage, Storage::Chunks(_)) && shape.len() != 2 {
        return Err(Error::file(path, format!("has the shape {shape:?}. Save features as tiles × features")));
    }
    let mut bag = Bag::new(path, &shape, storage)?;
    if let Some(json) = file.root().attrs().reading(path)?.get(ORIGIN).and_then(AttrValue::as_str) {
        let origin: serde_json::Value = serde_json::from_str(json).reading(path)?;
        if origin["format"].as_u64().is_some_and(|format| format > FEATURES_FORMAT.into()) {
            return Err(Error::file(path, "was written by a newer lungscope. Upgrade this one"));
        }
        bag.origin = Some(serde_json::from_value(origin).reading(path)?);
    }
    Ok(bag)
}

pub(super) fn chunk_reader(path: &Path) -> Result<RawReader<'static>> {
    let features = features(&File::open_streaming(path).reading(path)?, path)?;
    Ok(Box::new(move |rows| features.read_raw_rows(rows.start as u64, rows.len() as u64).map_err(io::Error::other)))
}

/// Nothing, unless the file states both the corners and the side in level-0 pixels.
pub(super) fn positions(path: &Path) -> Result<Option<Positions>> {
    let file = File::open_streaming(path).reading(path)?;
    let Ok(coords) = file.dataset("coords") else { return Ok(None) };
    let side = coords.attrs().reading(path)?.get(SIDE).and_then(|side| side.as_f64().or(Some(side.as_i64()? as f64)));
    let tiles = features(&file, path)?.shape().reading(path)?.first().copied().unwrap_or(0);
    let Some(side) = side.filter(|side| *side >= 1.0 && coords.shape().is_ok_and(|shape| shape == [tiles, 2])) else {
        return Ok(None);
    };
    Ok(Some(Positions { corners: coords.read_i64().reading(path)?.as_chunks().0.to_vec(), side }))
}

/// How many tiles a file lists, if it has their coordinates and no features.
pub(crate) fn coordinates_only(path: &Path) -> Option<u64> {
    let file = File::open_streaming(path).ok().filter(|file| features(file, path).is_err())?;
    file.dataset("coords").ok()?.shape().ok()?.first().copied()
}

/// A file to be written; `tile` gives it positions only.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    /// The tiles, their side in their own pixels, and their slide.
    pub grid: Option<(&'a Positions, u32, &'a SlideFacts)>,
    pub origin: Option<&'a Origin>,
}

impl Contents<'_> {
    fn builder(&self) -> FileBuilder {
        let mut builder = FileBuilder::new();
        if let Some((Positions { corners, side }, size, slide)) = self.grid {
            let coords = builder.create_dataset("coords");
            coords.with_i64_data(corners.as_flattened()).with_shape(&[corners.len() as u64, 2]);
            coords.set_attr(SIDE, AttrValue::I64(side.round() as i64));
            coords.set_attr("patch_size", AttrValue::I64(size.into()));
            coords.set_attr("level0_width", AttrValue::I64(slide.width as i64));
            coords.set_attr("level0_height", AttrValue::I64(slide.height as i64));
            coords.set_attr("mpp", AttrValue::F64(slide.achieved_mpp));
        }
        if let Some(origin) = self.origin {
            let json = serde_json::to_string(origin).expect("an origin is plain data");
            builder.set_attr(ORIGIN, AttrValue::VarLenString(json));
        }
        builder
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        crate::files::write_with(path, |out| self.builder().finish_to(out).map_err(io::Error::other))
    }

    /// Also writes `features`, whose float32 rows `fill` supplies in order.
    pub fn write_with_features(
        &self,
        path: &Path,
        [tiles, width]: [usize; 2],
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let mut builder = self.builder();
        // The library cannot append rows. Zeroed memory that is only read takes no room, so the dataset is
        // written as zeros and then filled in place.
        let zeros = vec![0; tiles * width * size_of::<f32>()];
        let dataset = builder.create_dataset("features");
        dataset.with_raw_data(hdf5_pure::make_f32_type(), zeros, (tiles * width) as u64);
        dataset.with_shape(&[tiles as u64, width as u64]);
        if let Some(origin) = self.origin {
            dataset.set_attr("encoder", AttrValue::VarLenString(origin.method.encoder.name.clone()));
        }
        let mut draft = Draft::of(path)?;
        builder.finish_to(draft.file.as_file_mut()).writing(path)?;
        let written = File::open_streaming(draft.file.path()).and_then(|file| file.dataset("features")?.layout());
        if let Layout::Contiguous { address: Some(offset), .. } = written.writing(path)? {
            let mut out = BufWriter::with_capacity(1 << 16, draft.file.as_file_mut());
            out.seek(SeekFrom::Start(offset)).writing(path)?;
            fill(&mut out)?;
            out.flush().writing(path)?;
        }
        draft.publish()
    }
}
