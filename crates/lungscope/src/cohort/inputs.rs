//! Turns a command's inputs (files, folders and sheets) into cases.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_slide::{is_dicom_slide, one_per_slide, slide_files};
use walkdir::WalkDir;

use super::{Case, Sheet, Supplements, assign_ids};
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::{files, table};
use crate::input::feature_file::h5;
use crate::input::paths::{is_slide_or_features, known_extensions};
use crate::recipe::Recipe;

pub(crate) const PREVIEW_SUFFIX: &str = ".preview.png";

/// The cases in `inputs`, each file once. A missing file is still a case, so that it fails alone.
///
/// `output` is left out of folders, or a second run would read the first one's pictures as slides.
pub(crate) fn gather(inputs: &[PathBuf], recipe: &Recipe, output: Option<&Path>) -> Result<Vec<Case>> {
    let output = output.and_then(|output| output.canonicalize().ok());
    let reads_scans = recipe.is_for_ct();
    let case_at = |path: PathBuf| Case { markers: vec![None; recipe.markers.len()], ..Case::at(&path, reads_scans) };
    let mut cases = Vec::new();
    for input in inputs {
        if input.is_dir() {
            let scans = if reads_scans { lungscope_ct::find_scans(input) } else { Vec::new() };
            let paths = if scans.is_empty() { files_within(input, output.as_deref())? } else { scans };
            cases.extend(paths.into_iter().map(case_at));
        } else if table::is_table(input) {
            let sheet = Sheet::read(input, recipe, &[])?;
            Error::check_table(input, sheet.problems)?;
            cases.extend(sheet.cases);
        } else {
            cases.push(case_at(input.clone()));
        }
    }
    let same_case = |case: &Case| {
        let path = if is_dicom_slide(&case.path) { &slide_files(&case.path)[0] } else { &case.path };
        format!("{:?}", (path.components(), &case.patient, case.mpp, &case.markers, case.part_of_file()))
    };
    let mut cases = cases.into_iter().unique_by(same_case).collect_vec();
    assign_ids(&mut cases);
    Ok(cases)
}

impl Supplements {
    /// As [`gather`], but a typed seed makes one folder one scan, among whose series a choice can be made.
    pub(crate) fn gather(&self, inputs: &[PathBuf], recipe: &Recipe, output: Option<&Path>) -> Result<Vec<Case>> {
        let mut cases = gather(inputs, recipe, output)?;
        let is_seeded = self.seeding.point.is_some() || self.seeding.file.is_some();
        if let [folder] = inputs
            && is_seeded
            && folder.is_dir()
            && cases.len() > 1
            && cases.iter().all(|case| case.path.is_dir())
        {
            cases = vec![Case { path: folder.clone(), ..cases.swap_remove(0) }];
            assign_ids(&mut cases);
        }
        Ok(cases)
    }
}

/// The slides, images or scans in `inputs`, once `output` is ready for what is made from them.
pub(crate) fn gather_slides(
    inputs: &[PathBuf],
    recipe: &Recipe,
    output: &Path,
    supplements: &Supplements,
    context: &Context,
) -> Result<Vec<Case>> {
    let mut cases =
        supplements.gather(inputs, &Recipe { tiles: recipe.tiles.clone(), ..Recipe::default() }, Some(output))?;
    // Results may lie beside the slides. A feature file that is named outright stays, to be refused by name.
    cases.retain(|case| case.line > 0 || inputs.contains(&case.path) || case.has_pixels());
    if cases.is_empty() {
        return Err(Error::file(&inputs[0], "holds no slides or images. Check the folder"));
    }
    assign_ids(&mut cases);
    supplements.apply(&mut cases, &[], context.progress)?;
    files::prepare_folder(output)?;
    Ok(cases)
}

/// Whether `tile` wrote this: a preview, or the coordinates or the folder of pictures beside one.
fn is_from_tile(path: &Path) -> bool {
    let has_preview = |id: &Path| Path::new(&format!("{}{PREVIEW_SUFFIX}", id.display())).exists();
    path.to_string_lossy().ends_with(PREVIEW_SUFFIX)
        || (path.is_dir() && has_preview(path) && slide_files(path) == [path])
        || (files::extension(path) == "h5"
            && has_preview(&path.with_extension(""))
            && h5::coordinates_only(path).is_some())
}

fn files_within(folder: &Path, output: Option<&Path>) -> Result<Vec<PathBuf>> {
    let wanted = |entry: &walkdir::DirEntry| {
        // Hidden files include the "._slide.svs" that macOS leaves on shared drives.
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_output =
            entry.file_type().is_dir() && output.is_some() && entry.path().canonicalize().ok().as_deref() == output;
        entry.depth() == 0 || !(hidden || is_output || is_from_tile(entry.path()))
    };
    let mut paths = Vec::new();
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(wanted) {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) => paths.push(entry.into_path()),
            Err(error) if error.loop_ancestor().is_some() => {}
            // A broken link is a case that will fail by itself.
            Err(error) if error.path().is_some_and(|path| !path.is_dir()) => {
                paths.extend(error.path().map(PathBuf::from))
            }
            Err(error) => return Err(error).reading(folder),
        }
    }
    paths.retain(|path| is_slide_or_features(path));
    if paths.is_empty() {
        let known = known_extensions().join(", ");
        let remedy = "Check the folder; CT scans need a CT recipe or model";
        return Err(Error::file(folder, format!("holds no slides, images or features ({known}). {remedy}")));
    }
    Ok(one_per_slide(paths))
}
