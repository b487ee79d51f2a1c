//! Feature files as CLAM, TRIDENT and STAMP write them. Each also carries our [`Provenance`], which those tools ignore.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use hdf5_pure::AttrValue::{self, F64, I64, VarLenString};
use hdf5_pure::FileBuilder;

use super::bag::Bag;
use super::h5::Contents;
use super::provenance::Provenance;
use super::{h5, pt};
use crate::base::error::{Error, FileContext, Result};
use crate::cohort::Case;
use crate::input::feature_file::coords::SHIFT;
use crate::input::feature_file::matrix::Element;
use crate::input::positions::Positions;

/// The first release with these attributes. STAMP refuses a file from a later one than itself.
const STAMP_VERSION: &str = "2.1.0";
/// The root attribute with hashes of the location and the content of the case that a file is from.
pub(crate) const SOURCE: &str = "lungscope_source";
/// The objectives that TRIDENT tells apart.
const MAGNIFICATIONS: [f64; 6] = [80.0, 60.0, 40.0, 20.0, 10.0, 5.0];

/// Whose files `embed` writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum FileLayout {
    /// `<id>.h5`, with float32 `features` and `coords` in level-0 pixels.
    #[default]
    Trident,
    /// `h5_files/<id>.h5`, and the features alone in `pt_files/<id>.pt`.
    Clam,
    /// `<id>.h5`, with float16 `feats` and `coords` in µm.
    Stamp,
}

impl FromStr for FileLayout {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_lowercase().as_str() {
            "trident" => Ok(Self::Trident),
            "clam" => Ok(Self::Clam),
            "stamp" => Ok(Self::Stamp),
            _ => Err("choose trident, clam or stamp"),
        }
    }
}

impl FileLayout {
    /// A case's files. The first is the HDF5 file, which is written last.
    pub(crate) fn paths(self, folder: &Path, id: &str) -> Vec<PathBuf> {
        let file = |within: &str, extension: &str| folder.join(within).join(format!("{id}.{extension}"));
        match self {
            Self::Clam => vec![file("h5_files", "h5"), file("pt_files", "pt")],
            Self::Trident | Self::Stamp => vec![file("", "h5")],
        }
    }

    /// Whether the file at `path` was made from another case: one with neither its location nor its content.
    pub(crate) fn is_anothers(path: &Path, case: &Case) -> Result<bool> {
        let attributes = hdf5_pure::File::open_streaming(path).and_then(|file| file.root().attrs()).ok();
        let recorded = attributes.as_ref().and_then(|all| all.get(SOURCE)?.as_str()?.split_once(' '));
        let Some((location, content)) = recorded else { return Ok(false) };
        Ok(location != case.identity_hashes()?[0] && !case.has_content(content)?)
    }

    /// Writes a bag with its `provenance`. `source` has hashes of its slide's location and content.
    pub(crate) fn write(
        self,
        bag: Bag,
        provenance: &Provenance,
        source: &[String],
        folder: &Path,
        id: &str,
    ) -> Result<()> {
        let paths = self.paths(folder, id);
        let mut builder = Contents { grid: None, provenance: Some(provenance) }.builder();
        if let Some(selection) = &bag.selection
            && let Some(positions) = bag.positions()?
        {
            selection.add_to(&mut builder, &positions)?;
        }
        let bag = &bag.without_screened_tiles();
        let positions = bag.positions()?;
        if self == Self::Clam {
            pt::write(&paths[1], bag, provenance)?;
        }
        let path = &paths[0];
        builder.set_attr(SOURCE, VarLenString(source.join(" ")));
        if let Some(mut positions) = positions {
            let shift = provenance.slide.origin.map(i64::from);
            positions.corners.iter_mut().for_each(|[x, y]| [*x, *y] = [*x + shift[0], *y + shift[1]]);
            builder.set_attr(SHIFT, AttrValue::I64Array(shift.into()));
            self.add_coords(&mut builder, &positions, provenance, id);
        }
        let dataset = if self == Self::Stamp { ("feats", Element::F16) } else { ("features", Element::F32) };
        let fill = |out: &mut dyn Write| {
            bag.stream(|rows| match self {
                Self::Stamp => out.write_all(&to_float16(rows, path)?).writing(path),
                Self::Trident | Self::Clam => out.write_all(bytemuck::cast_slice(rows)).writing(path),
            })
        };
        h5::write_rows(builder, path, dataset, [bag.tiles, bag.width], Some(provenance), fill)
    }

    fn add_coords(self, builder: &mut FileBuilder, positions: &Positions, provenance: &Provenance, id: &str) {
        let Positions { corners, side } = positions;
        let slide = &provenance.slide;
        let size = provenance.method.tiles.size;
        let text = |text: &str| VarLenString(text.into());
        let attributes = match self {
            Self::Trident => {
                let distance = |power: &f64| (power * slide.mpp / 10.0).ln().abs();
                let level0 = MAGNIFICATIONS.into_iter().min_by(|a, b| distance(a).total_cmp(&distance(b)));
                let level0 = level0.expect("the list is not empty");
                vec![
                    ("level0_magnification", number(level0)),
                    // TRIDENT finds a tile's side from the ratio of the two, so it must be exact.
                    ("target_magnification", number(level0 * f64::from(size) / side)),
                    ("overlap", I64(0)),
                ]
            }
            Self::Clam => vec![("patch_size", number(*side)), ("patch_level", I64(0))],
            Self::Stamp => {
                let microns = corners.as_flattened().iter().map(|&place| (place as f64 * slide.mpp) as f32);
                let shape = [corners.len() as u64, 2];
                builder.create_dataset("coords").with_f32_data(&Vec::from_iter(microns)).with_shape(&shape);
                builder.set_attr("stamp_version", text(STAMP_VERSION));
                builder.set_attr("extractor", text(&provenance.method.encoder.name));
                builder.set_attr("unit", text("um"));
                builder.set_attr("tile_size_um", F64(side * slide.mpp));
                builder.set_attr("tile_size_px", I64(provenance.method.encoder.input.into()));
                builder.set_attr("feat_type", text("tile"));
                return;
            }
        };
        h5::add_coords(builder, (positions, size, slide), attributes.into_iter().chain([("name", text(id))]));
    }
}

/// An integer where it is whole, as those tools write it.
fn number(value: f64) -> AttrValue {
    if value.fract() == 0.0 { I64(value as i64) } else { F64(value) }
}

fn to_float16(rows: &[f32], path: &Path) -> Result<Vec<u8>> {
    if rows.iter().any(|value| value.abs() > half::f16::MAX.into()) {
        return Err(Error::file(path, "cannot hold these features, which exceed float16. Choose another --layout"));
    }
    Ok(rows.iter().flat_map(|&value| half::f16::from_f32(value).to_le_bytes()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::feature_file::coords::Coords;

    #[test]
    fn other_tools_count_from_the_canvas_and_we_from_the_scanned_bounds() {
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../lungscope-cli/tests/stored/format-1/case.h5");
        let bag = Bag::open(&stored).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let mut provenance = bag.provenance.clone().unwrap();
        let ours = bag.positions().unwrap().unwrap().corners;
        provenance.slide.origin = [0, 7000];
        for (layout, unit) in
            [(FileLayout::Trident, 1.0), (FileLayout::Clam, 1.0), (FileLayout::Stamp, provenance.slide.mpp)]
        {
            layout.write(Bag::open(&stored).unwrap(), &provenance, &[], folder.path(), "a").unwrap();
            let path = &layout.paths(folder.path(), "a")[0];
            let theirs = hdf5_pure::File::open(path).unwrap().dataset("coords").unwrap().read_f64().unwrap();
            assert_eq!((theirs[1] / unit).round() as i64, ours[0][1] + 7000);
            assert_eq!(Bag::open(path).unwrap().positions().unwrap().unwrap().corners, ours);
        }
        let path = folder.path().join("b.h5");
        let mut foreign = FileBuilder::new();
        foreign.create_dataset("coords").with_i64_data(&[5, 7000, 5, 7256]).with_shape(&[2, 2]);
        foreign.write(&path).unwrap();
        let found = Coords::read(&path, None).unwrap().unwrap().positions(None, [0, 7000]).unwrap();
        assert_eq!((found.corners, found.side), (vec![[5, 0], [5, 256]], 256.0));
    }
}
