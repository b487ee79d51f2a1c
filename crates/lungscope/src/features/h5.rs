//! HDF5 feature files. Ours follow TRIDENT's layout: `features`, and `coords` in level-0 pixels.

use std::io::{
    BufWriter, Seek, SeekFrom, Write, {self},
};
use std::path::Path;

use hdf5_pure::{
    AttrValue, Dataset, Datatype, DatatypeByteOrder, File, FileBuilder, FloatingPointTypeBuilder, Layout,
    MantissaNormalization,
};
use itertools::Itertools;
use lungscope_slide::TilePlan;

use super::bag::{Bag, Element, RawReader, Storage};
use super::coords::{Attributes, SIDE, count_corners};
use super::provenance::{Origin, SlideFacts};
use super::stated::Stated;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files::Draft;

/// The root attribute that holds an [`Origin`] as JSON.
const ORIGIN: &str = "lungscope";
/// Deflate shrinks nothing more than this, even if a value is one byte.
const MOST_VALUES_A_BYTE: u64 = 1032;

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
    let shape = features.shape().reading(path)?;
    let storage = match features.layout().reading(path)? {
        Layout::Contiguous { address: Some(offset), .. } => Storage::Rows(element, offset),
        _ => Storage::Chunks(element),
    };
    let mut bag = Bag::new(path, &shape, storage)?;
    let root = Attributes(file.root().attrs().reading(path)?);
    bag.origin = root.text(ORIGIN).map(|json| Origin::parse(json.as_bytes(), path)).transpose()?;
    if bag.origin.is_none() {
        bag.stated = stated(&file, &features, &root);
    }
    Ok(bag)
}

/// Reads the rows of a bag of so many `tiles`, whichever axis counts them.
pub(super) fn chunk_reader(path: &Path, tiles: usize) -> Result<RawReader<'static>> {
    let features = features(&File::open_streaming(path).reading(path)?, path)?;
    check_chunks(&features, path)?;
    let shape = features.shape().reading(path)?;
    let tile_axis = shape.iter().position(|&side| side == tiles as u64);
    Ok(Box::new(move |rows| {
        let mut start = vec![0; shape.len()];
        let mut count = shape.clone();
        // A plain vector has no such axis, and is one row.
        if let Some(axis) = tile_axis {
            (start[axis], count[axis]) = (rows.start as u64, rows.len() as u64);
        }
        features.read_raw_region(&start, &count).map_err(io::Error::other)
    }))
}

/// The library allocates what a chunk claims before it reads it, and gives zeros for one that was never written.
pub(super) fn check_chunks(dataset: &Dataset, path: &Path) -> Result<()> {
    let Layout::Chunked { chunk_shape, .. } = dataset.layout().reading(path)? else { return Ok(()) };
    let size = std::fs::metadata(path).reading(path)?.len();
    let shape = dataset.shape().reading(path)?;
    let across = shape.iter().zip(&chunk_shape).map(|(whole, &part)| whole.div_ceil(part.max(1)));
    let needed = across.fold(1, u64::saturating_mul);
    let values = chunk_shape.iter().copied().fold(1, u64::saturating_mul);
    let sound = needed <= size && values <= size.saturating_mul(MOST_VALUES_A_BYTE) && {
        let chunks = dataset.chunks().reading(path)?;
        chunks.len() as u64 >= needed
            && chunks.iter().all(|chunk| chunk.address.saturating_add(chunk.storage_size) <= size)
    };
    sound.then_some(()).ok_or_else(|| Error::file(path, "is damaged or was never finished. Copy it or make it again"))
}

/// TRIDENT states a magnification and no scale. Ten times is 1 µm/px.
fn stated(file: &File, features: &Dataset, root: &Attributes) -> Stated {
    let of = |dataset: &Dataset| Attributes(dataset.attrs().unwrap_or_default());
    let own = of(features);
    let coords = file.dataset("coords").map(|coords| of(&coords)).unwrap_or_default();
    let trident_side = || Some(coords.number("patch_size")? * 10.0 / coords.number("target_magnification")?);
    Stated {
        encoder: own.text("encoder").or(root.text("extractor")).map(String::from),
        tile_microns: root.stamp_side().or_else(trident_side),
    }
}

/// How many tiles a file lists, if it has their coordinates and no features.
pub(crate) fn coordinates_only(path: &Path) -> Option<u64> {
    let file = File::open_streaming(path).ok().filter(|file| features(file, path).is_err())?;
    count_corners(&file.dataset("coords").ok()?.shape().ok()?)
}

/// A file to be written; `tile` gives it positions only.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    /// The tiles, their side in their own pixels, and their slide.
    pub grid: Option<(&'a Positions, u32, &'a SlideFacts)>,
    pub origin: Option<&'a Origin>,
}

impl Contents<'_> {
    pub fn builder(&self) -> FileBuilder {
        let mut builder = FileBuilder::new();
        if let Some(grid) = self.grid {
            add_coords(&mut builder, grid, []);
        }
        if let Some(origin) = self.origin {
            builder.set_attr(ORIGIN, AttrValue::VarLenString(origin.json()));
        }
        builder
    }

    /// Also writes `features`, whose float32 rows `fill` supplies in order.
    pub fn write_with_features(
        &self,
        path: &Path,
        shape: [usize; 2],
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        write_rows(self.builder(), path, ("features", Element::F32), shape, self.origin, fill)
    }
}

/// Adds `coords` in level-0 pixels. A layout's `own` attributes join or replace ours.
pub(super) fn add_coords(
    builder: &mut FileBuilder,
    (Positions { corners, side }, size, slide): (&Positions, u32, &SlideFacts),
    own: impl IntoIterator<Item = (&'static str, AttrValue)>,
) {
    let coords = builder.create_dataset("coords");
    coords.with_i64_data(corners.as_flattened()).with_shape(&[corners.len() as u64, 2]);
    let usual = [
        (SIDE, AttrValue::I64(side.round() as i64)),
        ("patch_size", AttrValue::I64(size.into())),
        ("level0_width", AttrValue::I64(slide.width as i64)),
        ("level0_height", AttrValue::I64(slide.height as i64)),
        ("mpp", AttrValue::F64(slide.achieved_mpp)),
    ];
    for (name, value) in own.into_iter().chain(usual).unique_by(|(name, _)| *name) {
        coords.set_attr(name, value);
    }
}

/// Writes the file with one more dataset, of float16 or float32 rows that `fill` supplies in order.
pub(super) fn write_rows(
    mut builder: FileBuilder,
    path: &Path,
    (name, element): (&str, Element),
    [tiles, width]: [usize; 2],
    origin: Option<&Origin>,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let datatype = match element {
        Element::F16 => float16(),
        _ => hdf5_pure::make_f32_type(),
    };
    // The library cannot append rows. Zeroed memory that is only read takes no room, so the dataset is
    // written as zeros and then filled in place.
    let dataset = builder.create_dataset(name);
    dataset.with_raw_data(datatype, vec![0; tiles * width * element.bytes()], (tiles * width) as u64);
    dataset.with_shape(&[tiles as u64, width as u64]);
    if let Some(origin) = origin {
        dataset.set_attr("encoder", AttrValue::VarLenString(origin.method.encoder.name.clone()));
    }
    let mut draft = Draft::of(path)?;
    builder.finish_to(draft.file.as_file_mut()).writing(path)?;
    let written = File::open_streaming(draft.file.path()).and_then(|file| file.dataset(name)?.layout());
    if let Layout::Contiguous { address: Some(offset), .. } = written.writing(path)? {
        let mut out = BufWriter::with_capacity(1 << 16, draft.file.as_file_mut());
        out.seek(SeekFrom::Start(offset)).writing(path)?;
        fill(&mut out)?;
        out.flush().writing(path)?;
    }
    draft.publish()
}

fn float16() -> Datatype {
    let float = FloatingPointTypeBuilder::new().size(2).byte_order(DatatypeByteOrder::LittleEndian);
    let float = float.bit_offset(0).bit_precision(16).sign_location(15);
    let float = float.exponent_location(10).exponent_size(5).exponent_bias(15);
    let float = float.mantissa_location(0).mantissa_size(10);
    let float = float.mantissa_normalization(MantissaNormalization::ImpliedLeadingOne).build();
    Datatype::FloatingPoint(float.expect("this is IEEE 754's binary16"))
}
