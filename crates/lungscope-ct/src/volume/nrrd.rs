//! NRRD, with its voxels after the header or in a file beside it.

use std::collections::BTreeMap;
use std::path::Path;

use super::fields::{Fields, data_file, read_header};
use super::voxels::{Compression, VoxelStorage, Voxels};
use super::{Layers, Segment, Volume};
use crate::error::excerpt;
use crate::grid::VoxelGrid;
use crate::slice::{Rescale, VoxelType};
use crate::{Cause, Point};

pub(super) fn read(path: &Path) -> Result<Volume, Cause> {
    let (header, header_bytes) = read_header(path, str::is_empty)?;
    let (fields, key_values) = parse(&header)?;
    let sizes = fields.list(&["sizes"])?;
    let layer_axis = layer_axis(&fields);
    let (size, layers) = Layers::split(&sizes, layer_axis)?;
    if layers.count > 1 && layer_axis.is_none() {
        return Err(Cause::dimensions(sizes.len()));
    }
    let [origin, across, down, slice_step] = geometry(&fields)?;
    let grid = VoxelGrid::even(size, origin, [across, down, slice_step])?;

    let compression = match &*fields.word(&["encoding"]) {
        "raw" => Compression::None,
        "gzip" | "gz" => Compression::Gzip,
        other => return Err(Cause::Unsupported(format!("NRRD's encoding `{}`", excerpt(other)))),
    };
    if fields.numbers(&["lineskip"])?.is_some_and(|[lines]| lines != 0.0) {
        return Err(Cause::Unsupported("NRRD with lines to skip".into()));
    }
    let (file, start) = match fields.text(&["datafile"]) {
        Some(name) => (data_file(path, name)?, 0),
        None => (path.to_owned(), header_bytes),
    };
    let [skipped] = fields.numbers(&["byteskip"])?.unwrap_or([0.0]);
    let storage = VoxelStorage {
        format: "NRRD",
        file,
        start: (skipped >= 0.0).then_some(start),
        compression,
        skipped: skipped as u64,
        voxel_type: voxel_type(&fields.word(&["type"]))?,
        big_endian: fields.word(&["endian"]) == "big",
        rescale: Rescale::NONE,
    };
    Ok(Volume { voxels: Voxels::new(storage, &grid, layers)?, grid, layers, segment_names: segment_names(&key_values) })
}

/// The format's own `name: value` fields, named in lower case without spaces, and the `key:=value` pairs. Those are
/// any program's to write, and mean nothing to the format even where a key is a field's name.
fn parse(header: &str) -> Result<(Fields, BTreeMap<&str, &str>), Cause> {
    let mut fields = BTreeMap::new();
    let mut key_values = BTreeMap::new();
    for line in header.lines().filter(|line| !line.starts_with('#')) {
        if let Some((key, value)) = line.split_once(":=").filter(|(key, _)| !key.contains(": ")) {
            key_values.insert(key.trim(), value.trim());
        } else if let Some((name, value)) = line.split_once(':') {
            let earlier = fields.insert(name.to_lowercase().replace([' ', '\t'], ""), value.trim().to_owned());
            if earlier.is_some_and(|earlier| earlier != value.trim()) {
                return Err(Cause::damaged(format!("it states `{}` twice, with different values", excerpt(name))));
            }
        }
    }
    Ok((Fields(fields), key_values))
}

/// The axis whose direction in space is `none`. 3D Slicer puts a segmentation's layers first.
fn layer_axis(fields: &Fields) -> Option<usize> {
    let directions = fields.word(&["spacedirections"]);
    directions.split_once("none").map(|(before, _)| before.matches('(').count())
}

/// The origin and the step along each axis.
fn geometry(fields: &Fields) -> Result<[Point; 4], Cause> {
    let to_lps = match &*fields.word(&["space"]) {
        "left-posterior-superior" | "lps" => [1.0, 1.0, 1.0],
        "right-anterior-superior" | "ras" => [-1.0, -1.0, 1.0],
        "left-anterior-superior" | "las" => [1.0, -1.0, 1.0],
        _ => return Err(Cause::NoGeometry("its `space` is not LPS, RAS or LAS".into())),
    };
    let mm = match fields.word(&["spaceunits"]).split('"').nth(1) {
        None | Some("" | "mm") => 1.0,
        Some("cm") => 10.0,
        Some("m") => 1000.0,
        Some(other) => return Err(Cause::NoGeometry(format!("its unit is `{}`", excerpt(other)))),
    };
    let directions = fields.numbers(&["spacedirections"])?;
    let [a, b, c, d, e, f, g, h, i] = directions.ok_or(Cause::NoGeometry("it has no `space directions`".into()))?;
    let origin = fields.numbers(&["spaceorigin"])?.unwrap_or_default();
    Ok([origin, [a, b, c], [d, e, f], [g, h, i]].map(|point| Point::from(point).zip(to_lps.into(), |a, b| a * b * mm)))
}

fn voxel_type(name: &str) -> Result<VoxelType, Cause> {
    let unsigned = name.starts_with('u');
    let kind = name.trim_start_matches("unsigned").trim_start_matches("signed").trim_start_matches(['u', ' ']);
    let [signed_sample, unsigned_sample] = match kind.trim_end_matches("_t").trim_end_matches(" int") {
        "char" | "int8" => [VoxelType::I8, VoxelType::U8],
        "short" | "int16" => [VoxelType::I16, VoxelType::U16],
        "int" | "int32" => [VoxelType::I32, VoxelType::U32],
        "longlong" | "long long" | "int64" => [VoxelType::I64, VoxelType::U64],
        "float" => [VoxelType::F32; 2],
        "double" => [VoxelType::F64; 2],
        _ => return Err(Cause::Unsupported(format!("NRRD's type `{}`", excerpt(name)))),
    };
    Ok(if unsigned { unsigned_sample } else { signed_sample })
}

/// From 3D Slicer's `Segment0_Name`, `Segment0_LabelValue` and `Segment0_Layer`.
fn segment_names(key_values: &BTreeMap<&str, &str>) -> BTreeMap<Segment, String> {
    let named = |(key, name): (&&str, &&str)| {
        let number = key.strip_prefix("Segment")?.strip_suffix("_Name")?;
        let property = |property: &str| key_values.get(&*format!("Segment{number}_{property}")).copied();
        let (layer, label) = match property("LabelValue") {
            Some(label) => (property("Layer").unwrap_or("0"), label),
            // Before version 4.11, each segment had a layer to itself.
            None => (number, "1"),
        };
        Some((Segment { layer: layer.parse().ok()?, label: label.parse().ok()? }, (*name).to_owned()))
    };
    key_values.iter().filter_map(named).collect()
}
