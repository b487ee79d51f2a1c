//! An open slide, and what it says of itself.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::level::Level;
use crate::region::SharedTiles;
use crate::{MicronsPerPixel, SlideError, SlideProblem, Tiling, format, mosaic, scale};

/// A slide or plain image, open for reading from any number of threads.
pub struct Slide {
    pub(crate) path: PathBuf,
    info: SlideInfo,
    scale_override: Option<MicronsPerPixel>,
    /// Finest first; never empty.
    pub(crate) levels: Vec<Level>,
    pub(crate) recent: SharedTiles,
}

/// What a file holds. It leaves out the description, label and macro image, which may identify the patient.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SlideInfo {
    /// The kind of file, recognised by its content.
    pub format: Format,
    /// The width of level 0 in pixels.
    pub width: u32,
    /// The height of level 0 in pixels.
    pub height: u32,
    /// Where level 0 starts on the scanner's whole canvas. Coordinates here count from it, as QuPath's do; those of
    /// OpenSlide and ASAP are larger by it. It is zero unless the file states scanned bounds, as MIRAX and Leica do.
    pub origin: [u32; 2],
    /// Where the file holds several parts of the glass as scans of their own, the place of each. Otherwise empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scans: Vec<ScanInfo>,
    /// How many more such scans it holds that cannot be read.
    pub unread_scans: usize,
    /// The pyramid, finest first.
    pub levels: Vec<LevelInfo>,
    /// How level 0 is compressed.
    pub codec: &'static str,
    /// The scale in the header, plausible or not.
    pub stated_mpp: Option<MicronsPerPixel>,
    /// The vertical scale, where the header gives it separately.
    pub stated_mpp_y: Option<MicronsPerPixel>,
    /// The objective's power in the header.
    pub magnification: Option<f64>,
    /// Whether this is a picture that may lack a scale (PNG, JPEG, stripped TIFF) and not a scanner's slide.
    pub plain_image: bool,
}

/// One of several scans in a file. They lie side by side along the top of level 0, the largest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct ScanInfo {
    /// Its left edge in level-0 pixels.
    pub x: u32,
    /// Its width in level-0 pixels.
    pub width: u32,
    /// Its height in level-0 pixels.
    pub height: u32,
}

/// One level of a pyramid.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct LevelInfo {
    /// The width in the level's own pixels.
    pub width: u32,
    /// The height in the level's own pixels.
    pub height: u32,
    /// Level-0 pixels to one of this level's.
    pub downsample: f64,
}

/// The kinds of file that are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Aperio SVS.
    Aperio,
    /// Tiled TIFF or BigTIFF from any other program.
    TiledTiff,
    /// Tiled OME-TIFF.
    OmeTiff,
    /// A series of DICOM whole-slide images.
    Dicom,
    /// Hamamatsu NDPI, VMS or VMU. OpenSlide reads this and the other vendors below.
    Hamamatsu,
    /// 3DHistech MIRAX.
    Mirax,
    /// Leica SCN.
    Leica,
    /// Philips TIFF.
    Philips,
    /// Ventana BIF or TIFF.
    Ventana,
    /// Trestle TIFF.
    Trestle,
    /// Sakura SVSLIDE.
    Sakura,
    /// Zeiss CZI.
    Zeiss,
    /// TIFF in strips.
    StrippedTiff,
    /// PNG.
    Png,
    /// JPEG.
    Jpeg,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Aperio => "Aperio SVS",
            Self::TiledTiff => "tiled TIFF",
            Self::OmeTiff => "OME-TIFF",
            Self::Dicom => "DICOM",
            Self::Hamamatsu => "Hamamatsu",
            Self::Mirax => "MIRAX",
            Self::Leica => "Leica SCN",
            Self::Philips => "Philips TIFF",
            Self::Ventana => "Ventana",
            Self::Trestle => "Trestle",
            Self::Sakura => "Sakura",
            Self::Zeiss => "Zeiss CZI",
            Self::StrippedTiff => "TIFF",
            Self::Png => "PNG",
            Self::Jpeg => "JPEG",
        })
    }
}

impl Slide {
    /// Reads the file's header. `scale_override` replaces the scale that the file states. A DICOM slide is named by
    /// its folder or by any of its files.
    ///
    /// Fails if the file is missing, damaged, too large or of a format that is not read. It does not fail for want
    /// of a scale: see [`Slide::scale_for`].
    pub fn open(path: &Path, scale_override: Option<MicronsPerPixel>) -> Result<Self, SlideError> {
        let contents = format::open(path).map_err(|problem| problem.at(path))?;
        Ok(Self::new(path, mosaic::join(contents, |scan| Self::new(path, scan, None)), scale_override))
    }

    fn new(path: &Path, mut contents: format::SlideContents, scale_override: Option<MicronsPerPixel>) -> Self {
        let size = contents.size();
        contents.levels.iter_mut().for_each(|level| level.trim_to(size));
        let base = &contents.levels[0];
        let info = SlideInfo {
            format: contents.format,
            width: base.info.width,
            height: base.info.height,
            origin: contents.origin,
            scans: contents.scans,
            unread_scans: contents.unread_scans,
            levels: contents.levels.iter().map(|level| level.info).collect(),
            codec: base.store.codec(),
            stated_mpp: contents.scale[0],
            stated_mpp_y: contents.scale[1],
            magnification: contents.magnification,
            plain_image: matches!(contents.format, Format::StrippedTiff | Format::Png | Format::Jpeg),
        };
        Self { path: path.to_owned(), info, scale_override, levels: contents.levels, recent: SharedTiles::default() }
    }

    /// Tells a finished slide from one that is still being written or copied, at the cost of its header and one tile
    /// of each level. A writer that pauses between two levels leaves a whole slide, so also wait for it to be still.
    ///
    /// Fails as [`Slide::open`] does, or with [`SlideProblem::Damaged`] if any tile's bytes are not there yet.
    pub fn check_whole(path: &Path) -> Result<(), SlideError> {
        format::check_whole(path).map_err(|problem| problem.at(path))
    }

    /// What the file holds.
    pub fn info(&self) -> &SlideInfo {
        &self.info
    }

    /// The scale of level 0 that tiling will use: the override, else the stated one, else for a plain image the
    /// tiling's own. Reads no pixels.
    ///
    /// Fails if the scale is missing, implausible or contradicted, or if the tiling does not suit the slide.
    pub fn scale_for(&self, tiling: &Tiling) -> Result<MicronsPerPixel, SlideError> {
        Ok(tiling.grid_for(self)?.slide_mpp)
    }

    pub(crate) fn known_scale(&self) -> Result<Option<MicronsPerPixel>, SlideProblem> {
        scale::resolve(&self.info, self.scale_override)
    }

    pub(crate) fn error(&self, problem: SlideProblem) -> SlideError {
        problem.at(&self.path)
    }
}
