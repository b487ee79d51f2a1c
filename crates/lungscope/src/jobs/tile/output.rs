//! A case's files in `tile`'s folder, which never replace a namesake's and never mix with another tiling's.
//!
//! `<id>.h5` says which case and which tiling the files of that id belong to. Earlier pictures are removed before it is
//! replaced and new ones are written after it, so it describes the pictures correctly even when a run is killed.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use hdf5_pure::AttrValue::VarLenString;
use hdf5_pure::FileBuilder;
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder, RgbImage};
use regex_lite::Regex;
use serde::Serialize;

use crate::base::error::{Error, FileContext, Result};
use crate::base::files::{self, Lock};
use crate::cohort::{Case, PREVIEW_SUFFIX};
use crate::features::bag::Bag;
use crate::features::layout::{FileLayout, SOURCE};

/// The root attribute with a hash of all that decides the pictures.
const TILING: &str = "lungscope_tiling";

/// A tile's or a view's file name. The folder may hold other files too: a MIRAX slide's data has the same name.
static PICTURE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(\d+_\d+|(axial|coronal|sagittal)(_[xyz][-+][\d.]+)?)\.png$").expect("a valid pattern")
});

pub(super) struct Output<'a> {
    case: &'a Case,
    source: [String; 2],
    pub h5: PathBuf,
    preview: PathBuf,
    pictures: PathBuf,
}

impl<'a> Output<'a> {
    /// Fails if `folder` has files of the case's id that are not known to be its own. A scan must have been opened.
    pub fn of(case: &'a Case, folder: &Path) -> Result<Self> {
        let path = |suffix: &str| folder.join(format!("{}{suffix}", case.id));
        let output = Self {
            case,
            source: case.identity_hashes()?,
            h5: path(".h5"),
            preview: path(PREVIEW_SUFFIX),
            pictures: path(""),
        };
        output.check_name_is_free()?;
        Ok(output)
    }

    fn check_name_is_free(&self) -> Result<()> {
        const UNKNOWN: &str = "holds tiles that do not say which case they are from. Give another folder, or delete";
        if Bag::open(&self.h5).is_ok() {
            Err(Error::file(&self.h5, "holds features, which this would replace. Give another folder"))
        } else if FileLayout::is_anothers(&self.h5, self.case)? {
            let other = if self.case.lesion().is_some() { "another scan, series or seed" } else { "another slide" };
            let remedy = "Give another folder, or tile both in one command";
            Err(Error::file(&self.h5, format!("holds the tiles of {other} of that name. {remedy}")))
        } else if self.attribute(SOURCE).is_some() {
            Ok(())
        } else if self.h5.exists() {
            Err(Error::file(&self.h5, format!("{UNKNOWN} it")))
        } else if self.earlier_pictures().next().is_some() {
            Err(Error::file(&self.pictures, format!("{UNKNOWN} them")))
        } else {
            Ok(())
        }
    }

    fn attribute(&self, name: &str) -> Option<String> {
        let attributes = hdf5_pure::File::open_streaming(&self.h5).and_then(|file| file.root().attrs()).ok()?;
        attributes.get(name)?.as_str().map(String::from)
    }

    fn earlier_pictures(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.pictures).into_iter().flatten().flatten();
        entries.filter(|entry| PICTURE.is_match(&entry.file_name().to_string_lossy())).map(|entry| entry.path())
    }

    /// Writes the preview and `<id>.h5`, and removes the pictures that were cut with other `settings`.
    pub fn write(&self, mut file: FileBuilder, preview: &RgbImage, settings: impl Serialize) -> Result<()> {
        // Jobs may share the folder, and another may have taken the name while the slide was being read.
        let _lock = Lock::file_when_free(&self.h5)?;
        self.check_name_is_free()?;
        let tiling = files::name_for((&self.source[1], self.case.mpp, settings));
        if self.attribute(TILING).as_ref() != Some(&tiling) {
            self.earlier_pictures().try_for_each(|picture| fs::remove_file(&picture).writing(&picture))?;
        }
        file.set_attr(SOURCE, VarLenString(self.source.join(" ")));
        file.set_attr(TILING, VarLenString(tiling));
        write_png(&self.preview, preview, preview.dimensions())?;
        files::write_with(&self.h5, |out| file.finish_to(out).map_err(io::Error::other))
    }

    /// Adds `<id>/<name>.png`, after [`Self::write`].
    pub fn add_picture(&self, name: &str, pixels: &[u8], size: (u32, u32)) -> Result<()> {
        write_png(&self.pictures.join(format!("{name}.png")), pixels, size)
    }
}

/// `pixels` are RGB or grey.
fn write_png(path: &Path, pixels: &[u8], (width, height): (u32, u32)) -> Result<()> {
    let colour =
        if pixels.len() == (width * height) as usize { ExtendedColorType::L8 } else { ExtendedColorType::Rgb8 };
    files::write_with(path, |out| {
        PngEncoder::new(out).write_image(pixels, width, height, colour).map_err(io::Error::other)
    })
}
