//! CT scans: formats, patient geometry, seed points and crops.
//!
//! A [`Scan`] is a stack of slices from a DICOM export or a NIfTI, NRRD or MetaImage file. A [`Point`] is a place in
//! the patient, typed or read by [`read_seed`]. A [`Crop`] about a point gives a [`Section`] in Hounsfield units, for
//! which only the slices that it touches are decoded.
//!
//! ```
//! use lungscope_ct::{Crop, Plane, Point, Scan, write_nifti};
//!
//! let folder = tempfile::tempdir()?;
//! let path = folder.path().join("lung.nii.gz");
//! write_nifti(&path, [64, 64, 8], [1.0, 1.0, 5.0], Point::default(), &[-850; 64 * 64 * 8])?;
//!
//! let scan = Scan::open(&path, None)?;
//! let section = scan.crop(&Crop { centre: "30, 30, 20".parse()?, plane: Plane::Axial, side: 50, spacing_mm: 1.0 })?;
//! assert_eq!(section.hu, [-850.0; 50 * 50]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cache;
mod describe;
mod dicom;
mod error;
mod find;
mod grid;
mod hounsfield;
mod mask;
mod point;
mod scan;
mod section;
mod seed;
mod slice;
mod volume;

pub use describe::ScanDescription;
pub use error::{Cause, CtError, SeriesChoice};
pub use find::{EXTENSIONS, find_scans, is_scan_file};
pub use mask::Mask;
pub use point::{ParsePointError, Point};
pub use scan::Scan;
pub use section::{Crop, Plane, Section, View};
pub use seed::{SeedCheck, read_seed};
pub use volume::write_nifti;

/// Raise this with any change to the values that a scan gives, so that nothing cached from the old ones is used.
pub const READER_VERSION: u32 = 2;
