//! Annotations drawn in ImageScope, QuPath or ASAP.
//!
//! `imagescope`, `qupath` and `asap` parse a file's `text` into [`Region`]s. `sidecar` finds the file beside a slide,
//! `overlap` measures how much of each tile is annotated, using the scan lines of `spans`, and `draw` shows them.

mod asap;
mod draw;
mod imagescope;
mod overlap;
mod qupath;
mod region;
mod sidecar;
mod spans;
mod text;
pub(crate) mod xml;

use std::path::Path;

pub use overlap::AnnotationOverlap;
pub use region::{Polygon, Region, Ring};

use crate::{SlideError, SlideProblem};

const EXPORT_AGAIN: &str = "save or export the annotations again";

/// The regions of one annotation file, in level-0 pixels.
#[derive(Debug, Clone, PartialEq)]
pub struct Annotations {
    regions: Vec<Region>,
    /// Whether the origin of their coordinates is the corner of the scanner's whole canvas, as ASAP's do.
    on_canvas: bool,
}

/// Why an annotation file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum AnnotationProblem {
    /// The content is of no known format.
    #[error("this is not an annotation file; give ImageScope XML, QuPath GeoJSON or ASAP XML")]
    NotAnnotations,
    /// GeoJSON that is empty, or has only tiles and detected cells.
    #[error("this GeoJSON has no annotations (tiles and detections do not count); export QuPath's annotation objects")]
    NoAnnotationObjects,
    /// The format is known, and the file breaks it.
    #[error("the annotations are damaged or incomplete ({0}); {EXPORT_AGAIN}")]
    Damaged(String),
    /// The file is past a stated limit.
    #[error("the annotations have over {0}, which is the limit; simplify the polygons and export them without cells")]
    TooLarge(String),
    /// Several files beside a slide could be its annotations.
    #[error("its annotations could be any of {0}; keep one, or name it in the sheet's `annotations` column")]
    Ambiguous(String),
}

fn damaged(cause: impl ToString) -> AnnotationProblem {
    AnnotationProblem::Damaged(cause.to_string())
}

impl Annotations {
    /// Reads ImageScope XML, QuPath GeoJSON or ASAP XML, whatever the file is called. Marks that enclose nothing
    /// (points, lines, arrows, rulers) are left out, so there may be no regions.
    ///
    /// Fails if the file is missing, of another format or damaged, or has over 256 MB, 50,000 regions,
    /// 5,000,000 vertices or 32 levels of XML.
    pub fn read(path: &Path) -> Result<Self, SlideError> {
        let read = || -> Result<Self, SlideProblem> { Ok(Self::parse(text::read(path)?)?) };
        read().map_err(|problem| problem.at(path))
    }

    fn parse(text: String) -> Result<Self, AnnotationProblem> {
        let start = text.trim_start();
        let (regions, on_canvas) = match start.chars().next() {
            Some('{' | '[') => (qupath::parse(text)?, false),
            Some('<') => match xml::root(start).as_deref() {
                Some("Annotations") => (imagescope::parse(start)?, false),
                Some("ASAP_Annotations") => (asap::parse(start)?, true),
                _ => return Err(AnnotationProblem::NotAnnotations),
            },
            _ => return Err(AnnotationProblem::NotAnnotations),
        };
        Ok(Self { regions, on_canvas })
    }

    /// These regions on a slide whose level 0 starts at [`crate::SlideInfo::origin`].
    pub fn relative_to(mut self, origin: [u32; 2]) -> Self {
        if self.on_canvas {
            for polygon in self.regions.iter_mut().flat_map(|region| &mut region.parts) {
                polygon.outline.move_origin_to(origin.map(f64::from));
            }
        }
        self
    }

    /// The regions, in the file's order.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }
}
