//! Which files are inputs, and what each is called.

use std::path::Path;

use super::feature_file;
use crate::base::files;

pub(crate) fn known_extensions() -> impl Iterator<Item = &'static str> {
    lungscope_slide::EXTENSIONS.iter().copied().chain(feature_file::EXTENSIONS)
}

pub(crate) fn is_slide_or_features(path: &Path) -> bool {
    let extension = files::extension(path);
    known_extensions().any(|known| known == extension) || lungscope_slide::is_dicom_slide(path)
}

/// The file name less its known extension. Other dots stay, as TCGA names need them.
pub(crate) fn name_of(path: &Path) -> String {
    let is_known = is_slide_or_features(path) || lungscope_ct::is_scan_file(path);
    let name = if is_known { path.file_stem() } else { path.file_name() };
    let name = name.unwrap_or_default().to_string_lossy();
    let name = [".ome", ".nii", ".NII"].iter().find_map(|inner| name.strip_suffix(inner)).unwrap_or(&name);
    // "." and ".." would name a folder other than the case's own.
    if name.trim_matches('.').is_empty() { "case".into() } else { name.into() }
}
