//! Finds the annotation file that shares a slide's name.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{AnnotationProblem, Annotations, text};
use crate::{SlideError, SlideProblem};

const EXTENSIONS: [&str; 3] = ["xml", "geojson", "json"];
/// Enough to hold the first feature of a file of tiles.
const OPENING_BYTES: u64 = 4096;

impl Annotations {
    /// The annotation file of `slide.svs` in the same folder: `slide` or `slide.svs` followed by `.xml`, `.geojson`
    /// or `.json` in any letter case. Files of other content, such as the results of a diagnosis, are passed over.
    /// A damaged annotation file is not, so that [`Annotations::read`] can say what is wrong with it.
    ///
    /// Fails if several files could be its annotations.
    pub fn find_sidecar(slide: &Path) -> Result<Option<PathBuf>, SlideError> {
        let stem = slide.file_stem().map(Path::new);
        let before_ome = stem.filter(|stem| stem.extension().is_some_and(|end| end.eq_ignore_ascii_case("ome")));
        let mut bases = vec![slide.file_name(), slide.file_stem(), before_ome.and_then(Path::file_stem)];
        bases.dedup();
        let mut found: Vec<PathBuf> = (bases.into_iter().flatten())
            .flat_map(|base| EXTENSIONS.iter().flat_map(move |extension| existing_spellings(slide, base, extension)))
            .filter(|path| may_hold_annotations(path))
            .collect();
        if found.len() > 1 {
            let names: Vec<_> = found.iter().filter_map(|path| path.file_name()).map(OsStr::to_string_lossy).collect();
            return Err(SlideProblem::from(AnnotationProblem::Ambiguous(names.join(", "))).at(slide));
        }
        Ok(found.pop())
    }
}

/// Tries each spelling of the extension. Listing the folder for each slide would take quadratic time.
fn existing_spellings(slide: &Path, base: &OsStr, extension: &str) -> Vec<PathBuf> {
    let spellings = (0..1 << extension.len()).map(|capitals: u32| {
        let spell = |(at, letter): (usize, char)| match capitals >> at & 1 {
            1 => letter.to_ascii_uppercase(),
            _ => letter,
        };
        slide.with_file_name(base).with_added_extension(extension.char_indices().map(spell).collect::<String>())
    });
    let mut files: Vec<_> = spellings.filter(|path| path.is_file()).collect();
    // Only a file system that ignores case has every spelling, and then they are one file.
    if files.len() == 1 << extension.len() {
        files.truncate(1);
    }
    files
}

fn may_hold_annotations(path: &Path) -> bool {
    match Annotations::read(path).map_err(|error| error.problem) {
        Err(SlideProblem::Annotations(AnnotationProblem::NotAnnotations | AnnotationProblem::NoAnnotationObjects)) => {
            false
        }
        Err(SlideProblem::Annotations(AnnotationProblem::TooLarge(_))) => {
            !text::opening(path, OPENING_BYTES).is_ok_and(|opening| opening.contains(r#""objectType":"tile""#))
        }
        _ => true,
    }
}
