//! Writers of small scans. Their values are linear in space, so interpolation must give them back anywhere.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use lungscope_ct::{Crop, Plane, Point, Scan};
use lungscope_dicom::tags::*;
use lungscope_dicom::{Tag, uids};

pub const SIDE: usize = 24;
pub const BIG_ENDIAN: &str = "1.2.840.10008.1.2.2";
pub const SYNTAXES: [&str; 6] = [
    uids::IMPLICIT_VR_LITTLE_ENDIAN,
    uids::EXPLICIT_VR_LITTLE_ENDIAN,
    BIG_ENDIAN,
    uids::DEFLATED_EXPLICIT_VR_LITTLE_ENDIAN,
    uids::RLE_LOSSLESS,
    uids::JPEGLS_LOSSLESS,
];

pub fn at(x: f64, y: f64, z: f64) -> Point {
    Point { x, y, z }
}

pub fn field(point: Point) -> f64 {
    3.0 * point.x - 5.0 * point.y + 7.0 * point.z - 300.0
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Some file systems wait for the disk when a file is overwritten.
    let _ = fs::remove_file(path);
    fs::write(path, bytes).unwrap();
    path.to_owned()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut stream = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    stream.write_all(bytes).unwrap();
    stream.finish().unwrap()
}

pub fn refusal(path: &Path, series: Option<&str>) -> String {
    Scan::open(path, series).err().expect("a refusal").to_string()
}

pub fn hu_at(scan: &Scan, centre: Point) -> f64 {
    scan.crop(&Crop { centre, plane: Plane::Axial, side: 1, spacing_mm: 1.0 }).unwrap().hu[0].into()
}

/// Each plane's crop about the origin is the field plus `offset`, the right way up.
#[track_caller]
pub fn assert_shows_field(scan: &Scan, offset: f64) {
    for (plane, right, down) in [
        (Plane::Axial, at(1.0, 0.0, 0.0), at(0.0, 1.0, 0.0)),
        (Plane::Coronal, at(1.0, 0.0, 0.0), at(0.0, 0.0, -1.0)),
        (Plane::Sagittal, at(0.0, 1.0, 0.0), at(0.0, 0.0, -1.0)),
    ] {
        let centre = at(0.3, -0.2, 0.4);
        let section = scan.crop(&Crop { centre, plane, side: 6, spacing_mm: 1.5 }).unwrap();
        assert_eq!(section.outside, 0.0);
        for (pixel, &hu) in section.hu.iter().enumerate() {
            let [column, row] = [pixel % 6, pixel / 6].map(|index| (index as f64 - 2.5) * 1.5);
            let expected = field(centre + right * column + down * row) + offset;
            assert!((f64::from(hu) - expected).abs() < 0.51, "{plane} pixel {pixel} is {hu}, not {expected}");
        }
    }
}

#[derive(Clone)]
pub enum Value {
    Text(&'static [u8; 2], String),
    Short(u16),
    Items(Vec<Elements>),
}

pub type Elements = BTreeMap<Tag, Value>;

pub fn decimals(numbers: &[f64]) -> Value {
    Value::Text(b"DS", numbers.iter().map(|number| format!("{number:.6}")).collect::<Vec<_>>().join("\\"))
}

/// A DICOM file: its elements, and each frame's stored values.
#[derive(Clone)]
pub struct Dicom {
    pub elements: Elements,
    pub frames: Vec<Vec<u16>>,
}

impl Dicom {
    /// A slice of the field whose middle is at `centre`. Its rows and columns have the given directions and spacings.
    pub fn slice(centre: Point, directions: [Point; 2], spacings: [f64; 2]) -> Self {
        let [across, down] = [0, 1].map(|axis| directions[axis] * spacings[axis]);
        let origin = centre - (across + down) * ((SIDE - 1) as f64 / 2.0);
        let point = |pixel: usize| origin + across * (pixel % SIDE) as f64 + down * (pixel / SIDE) as f64;
        let elements = Elements::from([
            (SOP_CLASS_UID, Value::Text(b"UI", uids::CT_IMAGE_STORAGE.into())),
            (IMAGE_POSITION_PATIENT, decimals(&<[f64; 3]>::from(origin))),
            (IMAGE_ORIENTATION_PATIENT, decimals(directions.map(<[f64; 3]>::from).as_flattened())),
            (PIXEL_SPACING, decimals(&[spacings[1], spacings[0]])),
            (RESCALE_INTERCEPT, decimals(&[-2048.0])),
            (ROWS, Value::Short(SIDE as u16)),
            (COLUMNS, Value::Short(SIDE as u16)),
            (BITS_ALLOCATED, Value::Short(16)),
            (BITS_STORED, Value::Short(12)),
        ]);
        let frames = vec![(0..SIDE * SIDE).map(|pixel| (field(point(pixel)) + 2048.0).round() as u16).collect()];
        Self { elements, frames }.with(MODALITY, "CT").with(PATIENT_ID, "P-0417").series(2, "Chest")
    }

    pub fn axial(z: f64) -> Self {
        Self::slice(at(0.0, 0.0, z), [at(1.0, 0.0, 0.0), at(0.0, 1.0, 0.0)], [1.0, 1.0])
    }

    pub fn with(mut self, tag: Tag, text: impl ToString) -> Self {
        self.elements.insert(tag, Value::Text(b"LO", text.to_string()));
        self
    }

    pub fn with_short(mut self, tag: Tag, number: u16) -> Self {
        self.elements.insert(tag, Value::Short(number));
        self
    }

    pub fn series(self, number: u32, description: &str) -> Self {
        let numbered = self.with(SERIES_NUMBER, number).with(SERIES_INSTANCE_UID, format!("1.2.3.{number}"));
        numbered.with(SERIES_DESCRIPTION, description)
    }

    /// The same slice, denser by so many Hounsfield units.
    pub fn plus(mut self, hu: u16) -> Self {
        self.frames[0].iter_mut().for_each(|stored| *stored += hu);
        self
    }

    /// One enhanced file of these slices.
    pub fn enhanced(slices: Vec<Self>) -> Self {
        let group = |slice: &Self, pairs: [(Tag, Tag); 2]| {
            let item = |tag| Value::Items(vec![Elements::from([(tag, slice.elements[&tag].clone())])]);
            Elements::from(pairs.map(|(sequence, tag)| (sequence, item(tag))))
        };
        let per_frame = [
            (PLANE_POSITION_SEQUENCE, IMAGE_POSITION_PATIENT),
            (PIXEL_VALUE_TRANSFORMATION_SEQUENCE, RESCALE_INTERCEPT),
        ];
        let shared =
            [(PLANE_ORIENTATION_SEQUENCE, IMAGE_ORIENTATION_PATIENT), (PIXEL_MEASURES_SEQUENCE, PIXEL_SPACING)];
        let mut elements = slices[0].elements.clone();
        elements.retain(|tag, _| per_frame.iter().chain(&shared).all(|pair| pair.1 != *tag));
        elements.insert(SHARED_FUNCTIONAL_GROUPS_SEQUENCE, Value::Items(vec![group(&slices[0], shared)]));
        let groups = slices.iter().map(|slice| group(slice, per_frame)).collect();
        elements.insert(PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE, Value::Items(groups));
        let count = slices.len();
        Self { elements, frames: slices.into_iter().flat_map(|slice| slice.frames).collect() }
            .with(NUMBER_OF_FRAMES, count)
    }

    pub fn save(&self, path: &Path) -> PathBuf {
        write(path, self.encode(uids::EXPLICIT_VR_LITTLE_ENDIAN))
    }

    pub fn encode(&self, syntax: &'static str) -> Vec<u8> {
        let mut meta = Writer { bytes: [&[0; 128][..], b"DICM"].concat(), syntax: "" };
        meta.elements(&Elements::from([(TRANSFER_SYNTAX_UID, Value::Text(b"UI", syntax.into()))]));
        let mut body = Writer { bytes: Vec::new(), syntax };
        body.elements(&self.elements);
        body.pixels(&self.frames);
        if syntax != uids::DEFLATED_EXPLICIT_VR_LITTLE_ENDIAN {
            return [meta.bytes, body.bytes].concat();
        }
        let mut stream = flate2::write::DeflateEncoder::new(meta.bytes, flate2::Compression::fast());
        stream.write_all(&body.bytes).unwrap();
        stream.finish().unwrap()
    }
}

/// Axial slices 2 mm apart, from -8 to 8.
pub fn chest() -> impl DoubleEndedIterator<Item = Dicom> {
    (-4..=4).map(|step| Dicom::axial(f64::from(step) * 2.0))
}

/// Saves slices under names whose order is not theirs.
pub fn export(folder: &Path, slices: impl IntoIterator<Item = Dicom>) {
    for (index, slice) in slices.into_iter().enumerate() {
        slice.save(&folder.join(format!("IM{}", index * 37 % 101)));
    }
}

struct Writer {
    bytes: Vec<u8>,
    syntax: &'static str,
}

/// Pixels are coded as JPEG-LS under any of these syntaxes.
const JPEG_FAMILY: &str = "1.2.840.10008.1.2.4.";
const UNDEFINED: usize = u32::MAX as usize;
const ITEM: Tag = Tag(0xFFFE, 0xE000);
const ITEM_END: Tag = Tag(0xFFFE, 0xE00D);
const SEQUENCE_END: Tag = Tag(0xFFFE, 0xE0DD);

impl Writer {
    fn number(&mut self, value: usize, width: usize) {
        match self.syntax {
            BIG_ENDIAN => self.bytes.extend(&(value as u32).to_be_bytes()[4 - width..]),
            _ => self.bytes.extend(&(value as u32).to_le_bytes()[..width]),
        }
    }

    fn header(&mut self, tag: Tag, vr: &[u8; 2], length: usize) {
        [tag.0, tag.1].into_iter().for_each(|half| self.number(half.into(), 2));
        if tag.0 == 0xFFFE || self.syntax == uids::IMPLICIT_VR_LITTLE_ENDIAN {
            return self.number(length, 4);
        }
        self.bytes.extend(vr);
        let is_long = [b"SQ", b"OW", b"OB"].contains(&vr);
        self.number(0, if is_long { 2 } else { 0 });
        self.number(length, if is_long { 4 } else { 2 });
    }

    fn padded(&mut self, tag: Tag, vr: &[u8; 2], value: &[u8]) {
        self.header(tag, vr, value.len().next_multiple_of(2));
        self.bytes.extend(value);
        self.number(0, value.len() % 2);
    }

    fn elements(&mut self, elements: &Elements) {
        for (&tag, value) in elements {
            match value {
                Value::Text(vr, text) => self.padded(tag, vr, text.as_bytes()),
                Value::Short(number) => {
                    self.header(tag, b"US", 2);
                    self.number((*number).into(), 2);
                }
                Value::Items(items) => {
                    self.header(tag, b"SQ", UNDEFINED);
                    for item in items {
                        self.header(ITEM, b"--", UNDEFINED);
                        self.elements(item);
                        self.header(ITEM_END, b"--", 0);
                    }
                    self.header(SEQUENCE_END, b"--", 0);
                }
            }
        }
    }

    fn pixels(&mut self, frames: &[Vec<u16>]) {
        if self.syntax != uids::RLE_LOSSLESS && !self.syntax.starts_with(JPEG_FAMILY) {
            self.header(PIXEL_DATA, b"OW", frames.len() * SIDE * SIDE * 2);
            return frames.iter().flatten().for_each(|&stored| self.number(stored.into(), 2));
        }
        self.header(PIXEL_DATA, b"OB", UNDEFINED);
        self.header(ITEM, b"--", 0);
        for frame in frames {
            if self.syntax == uids::RLE_LOSSLESS {
                self.padded(ITEM, b"--", &rle(frame));
            } else {
                let mut coded = Vec::new();
                jpegls::encode(frame, SIDE as u32, SIDE as u32, &mut coded).unwrap();
                coded.chunks(64).for_each(|fragment| self.padded(ITEM, b"--", fragment));
            }
        }
        self.header(SEQUENCE_END, b"--", 0);
    }
}

fn rle(frame: &[u16]) -> Vec<u8> {
    let [high, low] = [8, 0].map(|shift| {
        let plane: Vec<u8> = frame.iter().map(|stored| (stored >> shift) as u8).collect();
        let run = |row: &[u8]| {
            if row.iter().all(|&byte| byte == row[0]) {
                vec![(257 - SIDE) as u8, row[0]]
            } else {
                [&[SIDE as u8 - 1], row].concat()
            }
        };
        plane.chunks(SIDE).flat_map(run).collect::<Vec<u8>>()
    });
    let mut table: Vec<u8> = [2, 64, 64 + high.len() as u32].into_iter().flat_map(u32::to_le_bytes).collect();
    table.resize(64, 0);
    [table, high, low].concat()
}

/// The field on a cube of 1 mm voxels from -12 mm, whose x runs the given way.
pub fn cube(x_step: f64) -> Vec<i16> {
    let point =
        |voxel: usize| [voxel % SIDE, voxel / SIDE % SIDE, voxel / SIDE / SIDE].map(|index| index as f64 - 12.0);
    (0..SIDE.pow(3)).map(point).map(|[x, y, z]| field(at(x * x_step, y, z)) as i16).collect()
}

pub fn little_endian(values: &[i16]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub const NRRD: &str = "NRRD0004\ntype: short\ndimension: 3\nspace: left-posterior-superior\nsizes: 24 24 24\n\
    space directions: (1,0,0) (0,1,0) (0,0,1)\nendian: little\nencoding: raw\nspace origin: (-12,-12,-12)\n";
pub const METAIMAGE: &str = "ObjectType = Image\nNDims = 3\nTransformMatrix = 1 0 0 0 1 0 0 0 1\nOffset = -12 -12 -12\n\
    ElementSpacing = 1 1 1\nDimSize = 24 24 24\nElementType = MET_SHORT\nElementDataFile = LOCAL\n";

pub fn nrrd(header: &str, voxels: &[u8]) -> Vec<u8> {
    [header.as_bytes(), b"\n", voxels].concat()
}

/// A cube as uncompressed NIfTI.
pub fn nifti(folder: &Path, values: &[i16]) -> Vec<u8> {
    let path = folder.join("written.nii.gz");
    lungscope_ct::write_nifti(&path, [SIDE; 3], [1.0; 3], at(-12.0, -12.0, -12.0), values).unwrap();
    let mut bytes = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(fs::File::open(&path).unwrap()), &mut bytes).unwrap();
    fs::remove_file(path).unwrap();
    bytes
}

pub const FCSV: &str = "# Markups fiducial file version = 5.6\n# CoordinateSystem = RAS\n\
    # columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n\
    1,-40.5,202.25,-214,0,0,0,1,1,1,0,Tumour,\"upper lobe, left\",\n2,1,2,3,0,0,0,1,1,1,0,Node,,\n";
pub const MARKUPS: &str = r#"{"markups": [
    {"type": "Line", "controlPoints": [{"label": "L-1", "position": [0, 0, 0]}, {"label": "L-2", "position": [9, 9, 9]}]},
    {"type": "Fiducial", "coordinateSystem": "RAS", "coordinateUnits": "mm", "controlPoints": [
        {"label": "Tumour", "position": [-40.5, 202.25, -214], "positionStatus": "defined"},
        {"label": "Node", "position": "", "positionStatus": "undefined"}]}]}"#;
