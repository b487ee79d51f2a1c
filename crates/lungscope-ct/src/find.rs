//! Which files and folders are scans.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use walkdir::WalkDir;

use crate::dicom::{Study, study_of};
use crate::seed::has_only_labels;
use crate::volume::Volume;
use crate::{Cause, Scan};

/// What the name of a scan file ends in, after a dot.
pub const EXTENSIONS: [&str; 7] = ["nii.gz", "nii", "nrrd", "nhdr", "mha", "mhd", "dcm"];

/// Whether a file is named like a scan, in any letter case. A `.dcm` file may yet be a slide.
pub fn is_scan_file(path: &Path) -> bool {
    extension(path).is_some()
}

fn lower_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn extension(path: &Path) -> Option<&'static str> {
    let name = lower_name(path);
    EXTENSIONS.into_iter().find(|extension| name.strip_suffix(extension).is_some_and(|stem| stem.ends_with('.')))
}

/// The files at or beneath a path in order of name, less the companions that macOS adds. Links are followed.
pub(crate) fn files_beneath(path: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_map(Result::ok);
    let is_companion = |entry: &walkdir::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"._");
    entries.filter(move |entry| entry.file_type().is_file() && !is_companion(entry)).map(walkdir::DirEntry::into_path)
}

/// The cases beneath a folder, in order of name: each volume file that is not a mask, and the outermost folder of
/// each DICOM study that has CT. That is the folder itself if it holds one study and nothing else.
pub fn find_scans(folder: &Path) -> Vec<PathBuf> {
    let (mut volumes, others): (Vec<_>, Vec<_>) =
        files_beneath(folder).partition(|file| extension(file).is_some_and(|extension| extension != "dcm"));
    volumes.retain(|file| !is_mask(file));
    let images: Vec<_> = others.par_iter().filter_map(|file| Some((file.as_path(), study_of(file)?))).collect();
    let with_volumes: HashSet<&Path> = volumes.iter().flat_map(|file| file.ancestors()).collect();
    let mut cases = volumes.clone();
    add_study_folders(folder, images, &with_volumes, &mut cases);
    cases.sort();
    cases
}

/// Both the name and the values must say so, so that no scan is passed over in silence.
fn is_mask(file: &Path) -> bool {
    let name = lower_name(file);
    if !["mask", "seg", "label", "roi", "gtv"].iter().any(|word| name.contains(word)) {
        return false;
    }
    match Volume::open(file) {
        Ok(Some(volume)) if volume.layers.count > 1 => has_only_labels(&volume),
        _ => Scan::open(file, None).is_err_and(|error| matches!(error.cause, Cause::NotCt(_))),
    }
}

/// Adds to `cases` the outermost folder of each study among `images`, which are at or beneath `folder`.
fn add_study_folders(
    folder: &Path,
    images: Vec<(&Path, Study)>,
    with_volumes: &HashSet<&Path>,
    cases: &mut Vec<PathBuf>,
) {
    let Some((_, first)) = images.first() else { return };
    let has_loose_images = images.iter().any(|(file, _)| file.parent() == Some(folder));
    if images.iter().all(|(_, study)| study == first) && (has_loose_images || !with_volumes.contains(folder)) {
        return cases.push(folder.to_owned());
    }
    let (loose_images, deeper): (Vec<_>, Vec<_>) =
        images.into_iter().partition(|(file, _)| file.parent() == Some(folder));
    // Multi-frame files hold a scan each. Loose slices of several studies are left for `Scan::open` to list.
    if loose_images.iter().map(|(_, study)| study).collect::<HashSet<_>>().len() == loose_images.len() {
        cases.extend(loose_images.iter().map(|(file, _)| file.to_path_buf()));
    } else {
        cases.push(folder.to_owned());
    }
    let mut by_child: BTreeMap<&Path, Vec<_>> = BTreeMap::new();
    for (file, study) in deeper {
        let child = file.ancestors().find(|ancestor| ancestor.parent() == Some(folder)).unwrap_or(file);
        by_child.entry(child).or_default().push((file, study));
    }
    by_child.into_iter().for_each(|(child, images)| add_study_folders(child, images, with_volumes, cases));
}
