//! Which DICOM files make one slide: those of one folder and one series.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use lungscope_dicom::{Dataset, Header, Tag, tags, uids};

use super::companions::files_in;
use crate::SlideProblem;

const WANTED: [Tag; 5] = [
    tags::IMAGE_TYPE,
    tags::SOP_CLASS_UID,
    tags::SERIES_INSTANCE_UID,
    tags::TOTAL_PIXEL_MATRIX_COLUMNS,
    tags::TOTAL_PIXEL_MATRIX_ROWS,
];

/// Whether this is a file of a DICOM whole-slide image, and not CT or anything else. It reads the file's start only.
pub fn is_dicom_slide(path: &Path) -> bool {
    matches!(SeriesFile::read(path), Ok(Some(_)))
}

/// One file of a series.
pub(super) struct SeriesFile {
    pub path: PathBuf,
    pub series: String,
    /// Whether it holds the scan, and not the label, the overview or a thumbnail.
    is_level: bool,
    size: [u32; 2],
}

/// The size of the level that a file belongs to.
pub(super) fn size(data: &Dataset) -> [u32; 2] {
    [tags::TOTAL_PIXEL_MATRIX_COLUMNS, tags::TOTAL_PIXEL_MATRIX_ROWS].map(|tag| data.number(tag).unwrap_or(0.0) as u32)
}

/// One of the words of the image type, counting from 0.
fn image_type(data: &Dataset, place: usize) -> Option<&str> {
    data.text(tags::IMAGE_TYPE)?.split('\\').nth(place).map(str::trim)
}

pub(super) fn is_resampled(data: &Dataset) -> bool {
    image_type(data, 3) == Some("RESAMPLED")
}

/// Orthanc's converter states no image type unless it is given one. A label or an overview is not cut into tiles.
fn is_level(data: &Dataset) -> bool {
    match image_type(data, 2) {
        Some(kind) => kind == "VOLUME",
        None => data.number(tags::COLUMNS).is_some_and(|tile| tile < f64::from(size(data)[0])),
    }
}

impl SeriesFile {
    /// `None` for anything but a whole-slide image.
    pub fn read(path: &Path) -> Result<Option<Self>, SlideProblem> {
        // Opening a pipe would wait for ever.
        let header = if path.is_file() { Header::read_start(path, &WANTED)? } else { None };
        let is_slide = |data: &Dataset| data.text(tags::SOP_CLASS_UID) == Some(SLIDE);
        Ok(header.map(|header| header.data).filter(is_slide).map(|data| Self {
            path: path.to_owned(),
            series: data.text(tags::SERIES_INSTANCE_UID).unwrap_or_default().to_owned(),
            is_level: is_level(&data),
            size: size(&data),
        }))
    }

    /// Orders levels finest first, and all else after them.
    pub fn rank(&self) -> impl Ord + '_ {
        (!self.is_level, Reverse(u64::from(self.size[0]) * u64::from(self.size[1])), &self.path)
    }
}

const SLIDE: &str = uids::VL_WHOLE_SLIDE_MICROSCOPY_IMAGE_STORAGE;

/// The files that hold the levels of the slide that a file or folder names, finest first and never none. `None` if it
/// names no DICOM slide.
pub(super) fn levels_of(path: &Path) -> Result<Option<Vec<PathBuf>>, SlideProblem> {
    let named = SeriesFile::read(path)?;
    let files = match &named {
        // Without a series UID, nothing shows that another file in the folder is of the same patient.
        Some(member) if member.series.is_empty() => Vec::new(),
        Some(_) => files_in(path.parent().unwrap_or(path))?,
        None if path.is_dir() => files_in(path)?,
        None => return Ok(None),
    };
    let others = files.iter().filter(|file| file.file_name() != path.file_name() || named.is_none());
    let mut members: Vec<SeriesFile> = others.filter_map(|file| SeriesFile::read(file).ok()?).collect();
    if let Some(named) = named {
        members.retain(|member| member.series == named.series);
        members.push(named);
    }
    let Some(first) = members.first() else { return Ok(None) };
    if members[1..].iter().any(|member| member.series != first.series || member.series.is_empty()) {
        return Err(SlideProblem::Crowded("several DICOM slides".into()));
    }
    members.retain(|member| member.is_level);
    members.sort_by(|a, b| a.rank().cmp(&b.rank()));
    if members.is_empty() {
        return Err(SlideProblem::damaged("its series has a label or an overview, and no scan"));
    }
    Ok(Some(members.into_iter().map(|member| member.path).collect()))
}
