//! The CT images of one file: one, or the frames of an enhanced file.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use lungscope_dicom::tags::*;
use lungscope_dicom::{Dataset, Header, Tag, uids};

use super::{codec, padding};
use crate::error::excerpt;
use crate::grid::{MAX_SLICES, VoxelGrid};
use crate::slice::{Rescale, Slice};
use crate::{Cause, CtError, Point};

#[rustfmt::skip]
const WANTED: [Tag; 40] = [
    SOP_CLASS_UID, MODALITY, IMAGE_TYPE, PATIENT_ID, PATIENT_NAME, STUDY_INSTANCE_UID,
    SERIES_INSTANCE_UID, SERIES_NUMBER, SERIES_DESCRIPTION,
    ACQUISITION_NUMBER, TEMPORAL_POSITION_IDENTIFIER, CONVOLUTION_KERNEL, FRAME_OF_REFERENCE_UID,
    IMAGE_POSITION_PATIENT, IMAGE_ORIENTATION_PATIENT, PIXEL_SPACING, SLICE_THICKNESS,
    BITS_STORED, PIXEL_REPRESENTATION, RESCALE_SLOPE, RESCALE_INTERCEPT, RESCALE_TYPE,
    HIGH_BIT, PIXEL_PADDING_VALUE, PIXEL_PADDING_RANGE_LIMIT, MODALITY_LUT_SEQUENCE,
    SHARED_FUNCTIONAL_GROUPS_SEQUENCE, PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE,
    PLANE_POSITION_SEQUENCE, PLANE_ORIENTATION_SEQUENCE, PIXEL_MEASURES_SEQUENCE, PIXEL_VALUE_TRANSFORMATION_SEQUENCE,
    FRAME_CONTENT_SEQUENCE, FRAME_ACQUISITION_NUMBER, TEMPORAL_POSITION_INDEX, STACK_ID,
    CT_IMAGE_FRAME_TYPE_SEQUENCE, FRAME_TYPE, CARDIAC_SYNCHRONIZATION_SEQUENCE, NOMINAL_PERCENTAGE_OF_CARDIAC_PHASE,
];

/// What dual-energy scanners store in place of Hounsfield units.
const OTHER_UNITS: [&str; 7] = ["MGML", "MG/ML", "Z_EFF", "ED", "EDW", "PCT", "OD"];
/// Two ways of rescaling one value differ by less than this.
const ROUNDING_HU: f32 = 0.01;

pub(super) enum Content {
    Ct(Vec<DicomImage>),
    /// DICOM of another kind, named for a message.
    Other(String),
    NotDicom,
}

pub(super) struct File {
    pub path: PathBuf,
    pub header: Header,
    frames: OnceLock<Vec<Range<u64>>>,
}

pub(super) struct DicomImage {
    pub file: Arc<File>,
    frame: usize,
    /// Columns and rows.
    pub size: [usize; 2],
    pub origin: Point,
    /// To the next column and to the next row.
    pub steps: [Point; 2],
    pub thickness: Option<f64>,
    pub rescale: Rescale,
    pub states_intercept: bool,
    /// Hashes of the attributes that may tell two passes over the same anatomy apart, such as contrast phases or
    /// kernels.
    pub passes: [u64; 6],
}

/// A patient and a study, as hashes that serve only to tell them from others.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Study {
    pub(super) patient: u64,
    study: u64,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Study {
    pub(super) fn new(data: &Dataset) -> Self {
        let [id, name, study] = [PATIENT_ID, PATIENT_NAME, STUDY_INSTANCE_UID].map(|tag| data.text(tag));
        Self { patient: hash([id, name]), study: hash(study) }
    }
}

/// The study of a file that holds CT slices.
pub(crate) fn study_of(path: &Path) -> Option<Study> {
    let wanted = [SOP_CLASS_UID, MODALITY, IMAGE_TYPE, PATIENT_ID, PATIENT_NAME, STUDY_INSTANCE_UID, ROWS];
    let data = Header::read_start(path, &wanted).ok()??.data;
    (other_kind(&data).is_none() && !data.text(IMAGE_TYPE).is_some_and(is_scout)).then(|| Study::new(&data))
}

pub(super) fn read(path: &Path) -> Result<Content, Cause> {
    let Some(header) = Header::read(path, &WANTED)? else { return Ok(Content::NotDicom) };
    if let Some(kind) = other_kind(&header.data) {
        return Ok(Content::Other(kind));
    }
    let count = |tag| header.data.number(tag).map(|count| count as usize);
    let no_size = || Cause::damaged("it does not state its size");
    let columns = count(COLUMNS).ok_or_else(no_size)?;
    let rows = count(ROWS).ok_or_else(no_size)?;
    let frames = count(NUMBER_OF_FRAMES).unwrap_or(1).max(1);
    // A file of several phases may have more voxels than one scan can.
    VoxelGrid::check_size([columns, rows, 1])?;
    if frames > MAX_SLICES {
        return Err(Cause::TooLarge(format!("{MAX_SLICES} slices")));
    }
    if frames > header.data.items(PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE).len().max(1) {
        return Err(Cause::NoGeometry("its frames have no positions of their own".into()));
    }
    let file = Arc::new(File { path: path.to_owned(), header, frames: OnceLock::new() });
    let images = (0..frames).filter_map(|frame| DicomImage::new(&file, frame, [columns, rows]).transpose());
    let images = images.collect::<Result<Vec<_>, _>>()?;
    Ok(if images.is_empty() { Content::Other("scouts or maps in other units".into()) } else { Content::Ct(images) })
}

fn is_scout(image_type: &str) -> bool {
    image_type.contains("LOCALIZER")
}

/// What a file holds, in words for a message, unless that is CT slices.
fn other_kind(data: &Dataset) -> Option<String> {
    let class = data.text(SOP_CLASS_UID).unwrap_or_default();
    let is_ct_class = class == uids::CT_IMAGE_STORAGE || class.starts_with(&format!("{}.", uids::CT_IMAGE_STORAGE));
    // Dose reports, screen captures and raw data carry the scanner's modality too.
    let is_picture = class.starts_with(uids::SECONDARY_CAPTURE_IMAGE_STORAGE)
        || data.number(SAMPLES_PER_PIXEL).is_some_and(|samples| samples != 1.0)
        || (!is_ct_class && data.number(ROWS).is_none());
    match data.text(MODALITY) {
        Some("CT") if is_picture => Some("reports or screen captures".into()),
        Some("CT") => None,
        None if is_ct_class => None,
        Some(modality) => Some(format!("modality {}", excerpt(modality))),
        None => Some("DICOM files of no modality".into()),
    }
}

/// See [`DicomImage::passes`]. `content` and `cardiac` are the frame's functional groups of those names.
fn pass_hashes(data: &Dataset, content: &Dataset, cardiac: &Dataset, image_type: &str) -> [u64; 6] {
    let number = |data: &Dataset, tag| data.number(tag).map(f64::to_bits);
    [
        hash([number(data, ACQUISITION_NUMBER), number(content, FRAME_ACQUISITION_NUMBER)]),
        hash([number(data, TEMPORAL_POSITION_IDENTIFIER), number(content, TEMPORAL_POSITION_INDEX)]),
        hash(number(cardiac, NOMINAL_PERCENTAGE_OF_CARDIAC_PHASE)),
        hash(content.text(STACK_ID)),
        hash((image_type, data.text(CONVOLUTION_KERNEL))),
        hash(data.text(FRAME_OF_REFERENCE_UID)),
    ]
}

impl DicomImage {
    /// Gives nothing for a scout, or for a map of something other than attenuation.
    fn new(file: &Arc<File>, frame: usize, size: [usize; 2]) -> Result<Option<Self>, Cause> {
        let data = &file.header.data;
        let groups =
            [data.items(PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE).get(frame), data.item(SHARED_FUNCTIONAL_GROUPS_SEQUENCE)];
        // Enhanced CT keeps these attributes in per-frame or shared functional groups, and classic CT at the top level.
        let group = |tag| groups.iter().flatten().find_map(|group| group.item(tag)).unwrap_or(data);
        let measures = group(PIXEL_MEASURES_SEQUENCE);
        let values = group(PIXEL_VALUE_TRANSFORMATION_SEQUENCE);

        let kind = group(CT_IMAGE_FRAME_TYPE_SEQUENCE).text(FRAME_TYPE).or(data.text(IMAGE_TYPE)).unwrap_or_default();
        let unit = values.text(RESCALE_TYPE).unwrap_or_default();
        if is_scout(kind) || OTHER_UNITS.iter().any(|other| other.eq_ignore_ascii_case(unit)) {
            return Ok(None);
        }
        let missing = |name: &str| Cause::NoGeometry(format!("it has no {name}"));
        let origin =
            group(PLANE_POSITION_SEQUENCE).numbers(IMAGE_POSITION_PATIENT).ok_or_else(|| missing("position"))?;
        let orientation = group(PLANE_ORIENTATION_SEQUENCE).numbers(IMAGE_ORIENTATION_PATIENT);
        let [a, b, c, d, e, f] = orientation.ok_or_else(|| missing("orientation"))?;
        let [between_rows, between_columns] =
            measures.numbers(PIXEL_SPACING).ok_or_else(|| missing("pixel spacing"))?;
        let steps = [Point::from([a, b, c]).unit() * between_columns, Point::from([d, e, f]).unit() * between_rows];
        if !steps[0].cross(steps[1]).length().is_normal() {
            return Err(missing("plausible orientation and pixel spacing"));
        }

        let passes = pass_hashes(data, group(FRAME_CONTENT_SEQUENCE), group(CARDIAC_SYNCHRONIZATION_SEQUENCE), kind);
        let slope = values.number(RESCALE_SLOPE).filter(|&slope| slope != 0.0).unwrap_or(1.0);
        let intercept = values.number(RESCALE_INTERCEPT);
        let rescale = Rescale::new(slope, intercept.unwrap_or(0.0));
        let thickness = measures.number(SLICE_THICKNESS).filter(|&thickness| thickness > 0.0);
        Ok(Some(Self {
            file: file.clone(),
            frame,
            size,
            origin: origin.into(),
            steps,
            thickness,
            rescale,
            states_intercept: intercept.is_some(),
            passes,
        }))
    }

    /// Orders passes by their acquisition number, and otherwise as they were exported.
    pub fn export_order(&self) -> (Option<i64>, PathBuf, usize) {
        let acquisition = self.file.header.data.number(ACQUISITION_NUMBER).map(|number| number as i64);
        (acquisition, self.file.path.clone(), self.frame)
    }

    /// Whether an image of the same size holds the same Hounsfield units, however each is coded and rescaled.
    pub fn has_same_values(&self, other: &Self) -> Result<bool, CtError> {
        // Most copies are of the file itself, and need no decoding.
        if self.rescale == other.rescale && matches!((self.bytes(), other.bytes()), (Ok(a), Ok(b)) if a == b) {
            return Ok(true);
        }
        let a = self.decode()?;
        let b = other.decode()?;
        let is_same = |pixel: usize| {
            let is_padding_in_both = a.hu(pixel).is_none() && b.hu(pixel).is_none();
            is_padding_in_both || (a.value(pixel) - b.value(pixel)).abs() < ROUNDING_HU
        };
        Ok((0..self.size[0] * self.size[1]).all(is_same))
    }

    pub fn decode(&self) -> Result<Slice, CtError> {
        let slice = codec::decode(self).map_err(|cause| cause.at(&self.file.path))?;
        let padding = padding::find(self, &slice).unwrap_or_default();
        Ok(slice.with_padding(padding))
    }

    /// The pixels as they are stored.
    pub fn bytes(&self) -> Result<Vec<u8>, Cause> {
        let File { path, header, frames } = &*self.file;
        let frames = match frames.get() {
            Some(frames) => frames,
            None => header.spans(path).map(|found| frames.get_or_init(|| found))?,
        };
        Ok(header.read_frame(path, &frames[self.frame])?)
    }
}
