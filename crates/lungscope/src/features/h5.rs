//! Writes HDF5 feature files. Ours follow TRIDENT's layout: `features`, and `coords` in level-0 pixels.

use std::fs;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use hdf5_pure::{
    AttrValue, Datatype, DatatypeByteOrder, File, FileBuilder, FloatingPointTypeBuilder, Layout, MantissaNormalization,
};
use itertools::Itertools;

use super::provenance::Provenance;
use crate::base::error::{FileContext, Result};
use crate::base::files::Draft;
use crate::input::facts::SlideFacts;
use crate::input::feature_file::coords::SIDE;
use crate::input::feature_file::h5::PROVENANCE_ATTRIBUTE;
use crate::input::feature_file::matrix::Element;
use crate::input::positions::Positions;

/// A file to be written; `tile` gives it positions only.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    /// The tiles, their side in their own pixels, and their slide.
    pub grid: Option<(&'a Positions, u32, &'a SlideFacts)>,
    pub provenance: Option<&'a Provenance>,
}

impl Contents<'_> {
    pub fn builder(&self) -> FileBuilder {
        let mut builder = FileBuilder::new();
        if let Some(grid) = self.grid {
            add_coords(&mut builder, grid, []);
        }
        if let Some(provenance) = self.provenance {
            builder.set_attr(PROVENANCE_ATTRIBUTE, AttrValue::VarLenString(provenance.json()));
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
        write_rows(self.builder(), path, ("features", Element::F32), shape, self.provenance, fill)
    }
}

/// Adds `coords` in level-0 pixels. A layout's `attributes` join or replace ours.
pub(super) fn add_coords(
    builder: &mut FileBuilder,
    (Positions { corners, side }, size, slide): (&Positions, u32, &SlideFacts),
    attributes: impl IntoIterator<Item = (&'static str, AttrValue)>,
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
    for (name, value) in attributes.into_iter().chain(usual).unique_by(|(name, _)| *name) {
        coords.set_attr(name, value);
    }
}

/// Writes the file with one more dataset, of float16 or float32 rows that `fill` supplies in order.
pub(super) fn write_rows(
    mut builder: FileBuilder,
    path: &Path,
    (name, element): (&str, Element),
    [tiles, width]: [usize; 2],
    provenance: Option<&Provenance>,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let datatype = match element {
        Element::F16 => float16(),
        _ => hdf5_pure::make_f32_type(),
    };
    // The library cannot append rows. Zeroed memory that is only read takes no room, so the dataset is
    // given as zeros, which are skipped, and then filled in place.
    let zeros = vec![0; tiles * width * element.bytes()];
    let placeholder = zeros.as_ptr_range();
    let dataset = builder.create_dataset(name);
    dataset.with_raw_data(datatype, zeros, (tiles * width) as u64);
    dataset.with_shape(&[tiles as u64, width as u64]);
    if let Some(provenance) = provenance {
        dataset.set_attr("encoder", AttrValue::VarLenString(provenance.method.encoder.name.clone()));
    }
    let mut draft = Draft::of(path)?;
    builder.finish_to(Skipping { file: draft.file.as_file_mut(), placeholder }).writing(path)?;
    let written = File::open_streaming(draft.file.path()).and_then(|file| file.dataset(name)?.layout());
    if let Layout::Contiguous { address: Some(offset), .. } = written.writing(path)? {
        let mut out = BufWriter::with_capacity(1 << 16, draft.file.as_file_mut());
        out.seek(SeekFrom::Start(offset)).writing(path)?;
        fill(&mut out)?;
        out.flush().writing(path)?;
    }
    draft.publish()
}

/// Leaves a hole in a file in place of one buffer, which is known by its address.
struct Skipping<'a> {
    file: &'a mut fs::File,
    placeholder: Range<*const u8>,
}

impl Write for Skipping<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.as_ptr_range() != self.placeholder {
            return self.file.write(bytes);
        }
        let end = self.file.seek(SeekFrom::Current(bytes.len() as i64))?;
        self.file.set_len(end).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn float16() -> Datatype {
    let float = FloatingPointTypeBuilder::new().size(2).byte_order(DatatypeByteOrder::LittleEndian);
    let float = float.bit_offset(0).bit_precision(16).sign_location(15);
    let float = float.exponent_location(10).exponent_size(5).exponent_bias(15);
    let float = float.mantissa_location(0).mantissa_size(10);
    let float = float.mantissa_normalization(MantissaNormalization::ImpliedLeadingOne).build();
    Datatype::FloatingPoint(float.expect("this is IEEE 754's binary16"))
}
