//! Slides that are made of several files: a DICOM series, MIRAX with its data folder, and VMS or VMU with their
//! pictures.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{dicom_series, mirax};
use crate::SlideProblem;

const MAX_FILES_IN_FOLDER: usize = 50_000;
const MAX_SETTINGS_BYTES: u64 = 1 << 20;

/// The files whose content makes up the slide at `path`, the main one first. For most slides, and for anything that
/// is not a slide or cannot be read, that is `path` alone. Any file of a DICOM series, and its folder, give the same.
pub fn slide_files(path: &Path) -> Vec<PathBuf> {
    match dicom_series::levels_of(path) {
        Ok(Some(levels)) => levels,
        _ => [vec![path.to_owned()], companion_files(path)].concat(),
    }
}

/// Leaves one path for each slide in a list of files, in the list's order. The parts of MIRAX and Hamamatsu slides
/// go. A DICOM series becomes its folder if the list has nothing else there, and otherwise its finest level. All other
/// paths stay.
pub fn one_per_slide(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let parts: HashSet<PathBuf> = paths.iter().flat_map(|path| companion_files(path)).collect();
    paths.retain(|path| !parts.contains(path));
    let members: Vec<_> = paths.iter().map(|path| dicom_series::SeriesFile::read(path).ok().flatten()).collect();
    let mut finest_levels = HashMap::new();
    let mut folders: HashMap<_, HashSet<_>> = HashMap::new();
    for (path, member) in paths.iter().zip(&members) {
        folders.entry(path.parent()).or_default().insert(member.as_ref().map(|member| &member.series));
        if let Some(member) = member {
            let finest = finest_levels.entry((path.parent(), &member.series)).or_insert(member);
            *finest = std::cmp::min_by_key(*finest, member, |member| member.rank());
        }
    }
    let mut slides = Vec::new();
    for (path, member) in paths.iter().zip(&members) {
        // The list may be only a part of the folder, and a folder stands for a slide only if it holds no other.
        let is_alone = |folder: &&Path| {
            folders[&path.parent()].len() == 1
                && folder.file_name().is_some()
                && matches!(dicom_series::levels_of(folder), Ok(Some(_)))
        };
        let Some(member) = member else {
            slides.push(path.clone());
            continue;
        };
        // Removing the entry lists each series once, at its first file.
        if let Some(finest) = finest_levels.remove(&(path.parent(), &member.series)) {
            slides.push(path.parent().filter(is_alone).unwrap_or(&finest.path).into());
        }
    }
    slides
}

/// The other files of a MIRAX or Hamamatsu slide.
fn companion_files(path: &Path) -> Vec<PathBuf> {
    let extension = |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match extension(path).as_str() {
        "mrxs" => {
            let is_data = |part: &PathBuf| matches!(extension(part).as_str(), "dat" | "ini");
            files_in(&mirax::data_folder(path)).unwrap_or_default().into_iter().filter(is_data).collect()
        }
        "vms" | "vmu" => {
            let named = settings(path).unwrap_or_default().into_iter().map(|(_, name)| path.with_file_name(name));
            named.filter(|part| part != path && part.parent() == path.parent() && part.is_file()).collect()
        }
        _ => Vec::new(),
    }
}

/// A folder's own files by name, less the hidden ones that file managers leave.
pub(super) fn files_in(folder: &Path) -> Result<Vec<PathBuf>, SlideProblem> {
    let mut files = Vec::new();
    for entry in fs::read_dir(if folder.as_os_str().is_empty() { Path::new(".") } else { folder })? {
        let name = entry?.file_name();
        if files.len() == MAX_FILES_IN_FOLDER {
            return Err(SlideProblem::Crowded(format!("over {MAX_FILES_IN_FOLDER} files")));
        }
        if !name.as_encoded_bytes().starts_with(b".") {
            files.push(folder.join(name));
        }
    }
    files.retain(|file| file.is_file());
    files.sort();
    Ok(files)
}

/// The keys and values of an INI file, whatever their sections.
pub(super) fn settings(path: &Path) -> Result<Vec<(String, String)>, SlideProblem> {
    let mut bytes = Vec::new();
    // Opening a pipe would wait for ever.
    if path.is_file() {
        File::open(path)?.take(MAX_SETTINGS_BYTES).read_to_end(&mut bytes)?;
    }
    let text = String::from_utf8_lossy(&bytes);
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    Ok(pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect())
}
