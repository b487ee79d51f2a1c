//! Whole-slide images: formats, scale, tissue detection and tiles.
//!
//! A [`Slide`] is an open file. A [`Tiling`] says at what scale to tile it and what counts as tissue. From the two, a
//! [`TilePlan`] computes a tissue mask at low resolution and lists the candidate tiles. [`TilePlan::read_tiles`]
//! decodes those in parallel and returns [`TileCounts`]: how many were kept, and why the others were dropped. Its
//! [`TissueCoverage`] says how much of the tissue was read.
//!
//! [`Annotations`] tell which tiles lie in annotated regions, and a [`StainNormaliser`] normalises a slide's tiles.
//!
//! From bytes to meaning: `format` finds the pyramid levels in a file, `codec` decodes one stored tile, `mosaic` joins
//! a file's scans, `region` joins stored tiles into any rectangle, `tissue` has the rules for background, pen marks,
//! blur and blood, and `tiles` lays out the grid and reads it.

mod annotations;
mod codec;
mod connectivity;
mod deep_zoom;
mod error;
mod even_sampling;
mod format;
mod level;
mod mosaic;
mod overview;
mod pixels;
mod region;
mod resample;
mod scale;
mod slide;
mod stain;
mod tiles;
mod tissue;
mod units;
mod write;
mod zoom;

pub use annotations::{AnnotationOverlap, AnnotationProblem, Annotations, Polygon, Region, Ring};
pub use deep_zoom::DeepZoom;
pub use error::{SlideError, SlideProblem};
pub use format::{EXTENSIONS, is_dicom_slide, one_per_slide, openslide_version, slide_files};
pub use slide::{Format, LevelInfo, ScanInfo, Slide, SlideInfo};
pub use stain::{Appearance, ORIENTATIONS, StainNormalisation, StainNormaliser, augment_stain, orient};
pub use tiles::{DroppedTile, Tile, TileBlock, TileCounts, TilePlan, TileReader, Tiling, TissueCoverage, UnreadCause};
pub use tissue::{DropReason, TissueMode, TissueRule};
pub use units::{MicronsPerPixel, SquareMillimetres};
pub use write::{SVS_TILE_SIDE, write_svs};

/// Rises with any change to the tiles, pixels or measurements that some file gives, so that caches can tell stale results.
pub const READER_VERSION: u32 = 3;
