//! NIfTI-1 and NIfTI-2 in one file, gzipped or not. Their frame is RAS.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;

use super::voxels::{Compression, VoxelStorage, Voxels};
use super::{Layers, Volume};
use crate::grid::VoxelGrid;
use crate::slice::{Rescale, VoxelType};
use crate::{Cause, CtError, Point};

/// Where each field lies in a version's header, and the kind of its numbers.
struct Version {
    length: usize,
    magic: (usize, &'static [u8; 4]),
    dim: (usize, VoxelType),
    datatype: (usize, VoxelType),
    pixdim: (usize, VoxelType),
    vox_offset: (usize, VoxelType),
    /// The slope, then the intercept.
    scl: (usize, VoxelType),
    xyzt_units: (usize, VoxelType),
    /// The qform's code, then the sform's.
    codes: (usize, VoxelType),
    /// The quaternion's b, c and d, then the offset.
    qform: (usize, VoxelType),
    sform: (usize, VoxelType),
}

const NIFTI_1: Version = Version {
    length: 348,
    magic: (344, b"n+1\0"),
    dim: (40, VoxelType::I16),
    datatype: (70, VoxelType::I16),
    pixdim: (76, VoxelType::F32),
    vox_offset: (108, VoxelType::F32),
    scl: (112, VoxelType::F32),
    xyzt_units: (123, VoxelType::U8),
    codes: (252, VoxelType::I16),
    qform: (256, VoxelType::F32),
    sform: (280, VoxelType::F32),
};

const NIFTI_2: Version = Version {
    length: 540,
    magic: (4, b"n+2\0"),
    dim: (16, VoxelType::I64),
    datatype: (12, VoxelType::I16),
    pixdim: (104, VoxelType::F64),
    vox_offset: (168, VoxelType::I64),
    scl: (176, VoxelType::F64),
    xyzt_units: (500, VoxelType::I32),
    codes: (344, VoxelType::I32),
    qform: (352, VoxelType::F64),
    sform: (400, VoxelType::F64),
};

fn version(header: &[u8]) -> Option<&'static Version> {
    [&NIFTI_1, &NIFTI_2].into_iter().find(|version| {
        let (at, magic) = version.magic;
        header.len() >= version.length && header[at..].starts_with(magic)
    })
}

pub(super) fn recognises(start: &[u8]) -> bool {
    version(start).is_some()
}

/// A header starts with its own length, also where the voxels are in a file of their own.
pub(super) fn is_detached_header(start: &[u8]) -> bool {
    let lengths = [NIFTI_1.length as u32, NIFTI_2.length as u32];
    lengths.iter().any(|length| start.starts_with(&length.to_le_bytes()) || start.starts_with(&length.to_be_bytes()))
        && start.len() >= NIFTI_1.length
}

/// Reads a field of the header, through `f32`, which is precise enough for every field of either version.
fn numbers<const N: usize>(header: &[u8], (at, voxel_type): (usize, VoxelType), big_endian: bool) -> [f64; N] {
    let field =
        crate::slice::Slice::from_bytes(&header[at..][..N * voxel_type.bytes()], voxel_type, big_endian, Rescale::NONE);
    std::array::from_fn(|index| field.value(index).into())
}

pub(super) fn read(path: &Path, header: &[u8], gzipped: bool) -> Result<Volume, Cause> {
    let version = version(header).ok_or(Cause::NotAScan)?;
    let big_endian = header.starts_with(&(version.length as u32).to_be_bytes());
    let [rank, sizes @ ..] = numbers::<8>(header, version.dim, big_endian);
    let sizes = sizes.get(..rank as usize).ok_or_else(|| Cause::damaged("its sizes are not counts"))?;
    let (size, layers) = Layers::split(sizes, None)?;
    let [datatype] = numbers(header, version.datatype, big_endian);
    let voxel_type = voxel_type(datatype as i32)?;
    let [origin, across, down, slice_step] = geometry(header, version, big_endian)?;
    let grid = VoxelGrid::even(size, origin, [across, down, slice_step])?;

    let [offset] = numbers(header, version.vox_offset, big_endian);
    let [slope, intercept] = numbers(header, version.scl, big_endian);
    // Four bytes after the header say whether it has extensions.
    let offset = (offset as u64).max(version.length as u64 + 4);
    let compression = if gzipped { Compression::Gzip } else { Compression::None };
    // In a gzipped file the offset counts inflated bytes, so the stream is read from its start.
    let start = if gzipped { 0 } else { offset };
    let skipped = offset - start;
    let file = path.to_owned();
    let rescale = Rescale::new(slope, intercept);
    let storage = VoxelStorage {
        format: "NIfTI",
        file,
        start: Some(start),
        compression,
        skipped,
        voxel_type,
        big_endian,
        rescale,
    };
    Ok(Volume { voxels: Voxels::new(storage, &grid, layers)?, grid, layers, segment_names: BTreeMap::new() })
}

fn voxel_type(datatype: i32) -> Result<VoxelType, Cause> {
    Ok(match datatype {
        2 => VoxelType::U8,
        4 => VoxelType::I16,
        8 => VoxelType::I32,
        16 => VoxelType::F32,
        64 => VoxelType::F64,
        256 => VoxelType::I8,
        512 => VoxelType::U16,
        768 => VoxelType::U32,
        1024 => VoxelType::I64,
        1280 => VoxelType::U64,
        code => return Err(Cause::Unsupported(format!("NIfTI's data type {code}"))),
    })
}

/// The origin and the step along each axis.
fn geometry(header: &[u8], version: &Version, big_endian: bool) -> Result<[Point; 4], Cause> {
    let [qform_code, sform_code] = numbers(header, version.codes, big_endian);
    // Where the two differ, ITK's choice stands, because seeds are placed in viewers that are built on it.
    let in_ras: [Point; 4] = if sform_code == 1.0 || (sform_code > 0.0 && qform_code <= 0.0) {
        let rows = numbers::<12>(header, version.sform, big_endian);
        [3, 0, 1, 2].map(|column| [rows[column], rows[4 + column], rows[8 + column]].into())
    } else if qform_code > 0.0 {
        let [b, c, d, origin @ ..] = numbers::<6>(header, version.qform, big_endian);
        let [handedness, dx, dy, dz] = numbers(header, version.pixdim, big_endian);
        let axis = Point::from([b, c, d]);
        // The quaternion of a 180° rotation has a real part of zero, and rounding error must not change that.
        let (axis, a) = match 1.0 - axis.dot(axis) {
            left if left < 1e-7 => (axis.unit(), 0.0),
            left => (axis, left.sqrt()),
        };
        let rotate = |step: Point| step + (axis.cross(step) * a + axis.cross(axis.cross(step))) * 2.0;
        let dz = if handedness < 0.0 { -dz.abs() } else { dz.abs() };
        [origin.into(), rotate(Point::X * dx.abs()), rotate(Point::Y * dy.abs()), rotate(Point::Z * dz)]
    } else {
        return Err(Cause::NoGeometry("it has neither a qform nor an sform".into()));
    };
    let mm = match numbers(header, version.xyzt_units, big_endian).map(|units| units as u8 & 7) {
        [1] => 1000.0,
        [3] => 0.001,
        _ => 1.0,
    };
    Ok(in_ras.map(|point| point.mirrored() * mm))
}

/// Writes Hounsfield units as a `.nii.gz`, whole or not at all. `hu` runs along x, then y, then z, from the voxel at
/// `origin`. Fails if the file cannot be written.
///
/// # Panics
/// If `hu` does not have `size` values, or a size is over 32,767.
pub fn write_nifti(
    path: &Path,
    size: [usize; 3],
    spacing_mm: [f64; 3],
    origin: Point,
    hu: &[i16],
) -> Result<(), CtError> {
    assert_eq!(hu.len(), size.iter().product::<usize>(), "one value a voxel");
    let [columns, rows, slices] = size.map(|count| i16::try_from(count).expect("a size that NIfTI-1 can hold"));
    let [dx, dy, dz] = spacing_mm;
    let Point { x, y, z } = origin.mirrored();
    let shorts = |values: &[i16]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
    let floats = |values: &[f64]| values.iter().flat_map(|&value| (value as f32).to_le_bytes()).collect::<Vec<_>>();
    let mut header = [0; NIFTI_1.length + 4];
    for (at, bytes) in [
        (0, shorts(&[NIFTI_1.length as i16])),
        (NIFTI_1.dim.0, shorts(&[3, columns, rows, slices, 1, 1, 1, 1])),
        (NIFTI_1.datatype.0, shorts(&[4, 16])),
        (NIFTI_1.pixdim.0, floats(&[1.0, dx, dy, dz])),
        (NIFTI_1.vox_offset.0, floats(&[header.len() as f64, 1.0, 0.0])),
        (NIFTI_1.xyzt_units.0, vec![2]),
        (NIFTI_1.codes.0, shorts(&[1, 1])),
        (NIFTI_1.qform.0, floats(&[0.0, 0.0, 1.0, x, y, z])),
        (NIFTI_1.sform.0, floats(&[-dx, 0.0, 0.0, x, 0.0, -dy, 0.0, y, 0.0, 0.0, dz, z])),
        (NIFTI_1.magic.0, NIFTI_1.magic.1.to_vec()),
    ] {
        header[at..][..bytes.len()].copy_from_slice(&bytes);
    }
    let write = || -> std::io::Result<()> {
        let file =
            tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |path| std::fs::File::create_new(path))?;
        let mut stream = GzEncoder::new(file, flate2::Compression::fast());
        stream.write_all(&header)?;
        stream.write_all(&shorts(hu))?;
        stream.finish()?.persist(path)?;
        Ok(())
    };
    write().map_err(|error| Cause::Io(error).at(path))
}
