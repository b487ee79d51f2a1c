//! DICOM exports. `image` reads each file's header, `stacks` sorts the images into stacks that are never mixed,
//! `choose` picks one, `codec` decodes its slices, and `padding` finds their pixels beyond the field of view.

mod choose;
mod codec;
mod image;
mod padding;
mod stacks;

use std::collections::BTreeSet;
use std::path::Path;

use rayon::prelude::*;

pub(crate) use image::{Study, study_of};

use crate::find::files_beneath;
use crate::grid::VoxelGrid;
use crate::slice::Slice;
use crate::{Cause, CtError};
use image::{Content, DicomImage};

const MAX_FILES: usize = 100_000;

/// The chosen stack's images, in order along its normal.
pub(crate) struct Series {
    images: Vec<DicomImage>,
    pub damaged_files: usize,
}

impl Series {
    pub fn open(path: &Path, choice: Option<&str>) -> Result<(VoxelGrid, Self), CtError> {
        let files: Vec<_> = files_beneath(path).take(MAX_FILES + 1).collect();
        if files.len() > MAX_FILES {
            return Err(Cause::TooLarge(format!("{MAX_FILES} files")).at(path));
        }
        let contents: Vec<_> = files.par_iter().map(|file| image::read(file).map_err(|cause| cause.at(file))).collect();
        let mut images = Vec::new();
        let mut others = BTreeSet::new();
        let mut errors = Vec::new();
        for content in contents {
            match content {
                Ok(Content::Ct(found)) => images.extend(found),
                Ok(Content::Other(kind)) => drop(others.insert(kind)),
                Ok(Content::NotDicom) => {}
                Err(error) => errors.push(error),
            }
        }
        let damaged_files = errors.len();
        if images.is_empty() {
            let only = || format!("it holds only {}", crate::error::list(others.iter().cloned()));
            let cause = if others.is_empty() { Cause::NotAScan } else { Cause::NotCt(only()) };
            return Err(errors.into_iter().next().unwrap_or_else(|| cause.at(path)));
        }
        let stack = choose::choose(stacks::sort(images), choice).map_err(|cause| cause.at(path))?;
        let images = stack.without_duplicates(path)?;
        check_rescaling(&images)?;
        let first = &images[0];
        let origins = images.iter().map(|image| image.origin).collect();
        let grid = VoxelGrid::new(first.size, first.steps, origins, first.thickness.unwrap_or(1.0));
        Ok((grid.map_err(|cause| cause.at(path))?, Self { images, damaged_files }))
    }

    pub fn decode(&self, index: usize) -> Result<Slice, CtError> {
        self.images[index].decode()
    }

    /// The thickness that a slice states.
    pub fn thickness(&self, index: usize) -> Option<f64> {
        self.images[index].thickness
    }
}

/// Only a few slices' values are checked, so one that has lost its rescaling must be found by its header.
fn check_rescaling(images: &[DicomImage]) -> Result<(), CtError> {
    let needs_intercept = images.iter().any(|image| image.rescale.intercept != 0.0);
    match images.iter().find(|image| needs_intercept && !image.states_intercept) {
        Some(image) => {
            Err(Cause::damaged("it lacks the Rescale Intercept that other slices have").at(&image.file.path))
        }
        None => Ok(()),
    }
}
