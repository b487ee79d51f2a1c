//! MetaImage, with its voxels after the header or in a file beside it. Its frame is LPS.

use std::collections::BTreeMap;
use std::path::Path;

use super::fields::{Fields, data_file, read_header};
use super::voxels::{Compression, VoxelStorage, Voxels};
use super::{Layers, Volume};
use crate::error::excerpt;
use crate::grid::VoxelGrid;
use crate::slice::{Rescale, VoxelType};
use crate::{Cause, Point};

pub(super) fn recognises(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    let mut names = text.lines().filter_map(|line| Some(line.split_once('=')?.0.trim_start_matches('\u{feff}').trim()));
    names.any(|name| ["ObjectType", "NDims", "DimSize"].contains(&name))
}

/// Where a field has several names, they are listed in ITK's order of precedence.
pub(super) fn read(path: &Path) -> Result<Volume, Cause> {
    let (header, header_bytes) = read_header(path, |line| name_and_value(line).0 == "ElementDataFile")?;
    // Names keep their case, since ITK writes a user's own `origin` or `offset` among the format's fields.
    let fields = Fields(header.lines().map(name_and_value).map(|(name, value)| (name.into(), value.into())).collect());
    let is_true = |names: &[&str]| fields.word(names).starts_with(['t', '1']);

    let mut sizes = fields.list(&["DimSize"])?;
    let dimensions = sizes.len();
    let channels = fields.numbers(&["ElementNumberOfChannels"])?.filter(|&[channels]| channels != 1.0);
    sizes.splice(..0, channels.into_iter().flatten());
    let (size, layers) = Layers::split(&sizes, channels.map(|_| 0))?;
    if fields.text(&["BinaryData"]).is_some() && !is_true(&["BinaryData"]) {
        return Err(Cause::Unsupported("MetaImage with its voxels as text".into()));
    }
    let [origin, across, down, slice_step] = geometry(&fields, dimensions)?;
    let grid = VoxelGrid::even(size, origin, [across, down, slice_step])?;

    let [header_size] = fields.numbers(&["HeaderSize"])?.unwrap_or([0.0]);
    let (file, start) =
        match fields.text(&["ElementDataFile"]).ok_or_else(|| Cause::damaged("it names no data file"))? {
            name if name.eq_ignore_ascii_case("local") => (path.to_owned(), header_bytes.max(header_size as u64)),
            name => (data_file(path, name)?, header_size as u64),
        };
    let compressed = is_true(&["CompressedData"]);
    let storage = VoxelStorage {
        format: "MetaImage",
        file,
        start: (header_size >= 0.0 || compressed).then_some(start),
        compression: if compressed { Compression::Zlib } else { Compression::None },
        skipped: 0,
        voxel_type: voxel_type(&fields.word(&["ElementType"]))?,
        big_endian: is_true(&["BinaryDataByteOrderMSB", "ElementByteOrderMSB"]),
        rescale: Rescale::NONE,
    };
    Ok(Volume { voxels: Voxels::new(storage, &grid, layers)?, grid, layers, segment_names: BTreeMap::new() })
}

fn name_and_value(line: &str) -> (&str, &str) {
    let (name, value) = line.split_once(['=', ':']).unwrap_or_default();
    (name.trim(), value.trim_start_matches('=').trim())
}

/// The origin and the step along each axis. Of three or more `dimensions`, the first three are those of space.
fn geometry(fields: &Fields, dimensions: usize) -> Result<[Point; 4], Cause> {
    let rows = |names: &[&str], count: usize| {
        let numbers = fields.list(names)?;
        if numbers.len() != count * dimensions && fields.text(names).is_some() {
            return Err(Fields::misstated(names));
        }
        Ok(numbers.chunks(dimensions).map(|row| Point::from([row[0], row[1], row[2]])).collect::<Vec<_>>())
    };
    let spacing = rows(&["ElementSpacing", "ElementSize"], 1)?.pop();
    let spacing = spacing.ok_or(Cause::NoGeometry("it has no `ElementSpacing`".into()))?;
    let origin = rows(&["Origin", "Offset", "Position"], 1)?.pop().unwrap_or_default();
    let directions = rows(&["TransformMatrix", "Rotation", "Orientation"], dimensions)?;
    let [across, down, slice_step] = directions.first_chunk().copied().unwrap_or([Point::X, Point::Y, Point::Z]);
    Ok([origin, across * spacing.x, down * spacing.y, slice_step * spacing.z])
}

fn voxel_type(name: &str) -> Result<VoxelType, Cause> {
    Ok(match name.trim_start_matches("met_") {
        "char" => VoxelType::I8,
        "uchar" => VoxelType::U8,
        "short" => VoxelType::I16,
        "ushort" => VoxelType::U16,
        "int" | "long" => VoxelType::I32,
        "uint" | "ulong" => VoxelType::U32,
        "long_long" => VoxelType::I64,
        "ulong_long" => VoxelType::U64,
        "float" => VoxelType::F32,
        "double" => VoxelType::F64,
        _ => return Err(Cause::Unsupported(format!("MetaImage's type `{}`", excerpt(name)))),
    })
}
