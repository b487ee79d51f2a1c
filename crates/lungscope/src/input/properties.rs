//! What is known of a case's file apart from its content. A model can learn these in place of the disease.

use std::path::Path;

use lungscope_ct::ScanDescription;
use lungscope_slide::SlideInfo;

use super::paths::known_extensions;
use super::{Input, Source};
use crate::base::files;

/// The value of one variable for one case.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Category(String),
    Number(f64),
}

/// A property's name and its value.
pub(crate) type Property = (&'static str, Value);

const FORMAT: &str = "file format";
const SCALE: &str = "scale (µm/px)";
const FILE_SIZE: &str = "file size";

impl Input<'_> {
    /// Those properties that its header or its opened scan gives. A file that no longer opens has none.
    pub fn properties(self) -> Vec<Property> {
        let file_size = || (FILE_SIZE, Value::Number(self.weight() as f64));
        match self.source {
            Source::Slide => {
                let Ok(slide) = self.open_slide() else { return Vec::new() };
                of_slide(slide.info(), self.mpp).into_iter().chain([file_size()]).collect()
            }
            Source::Scan(Some(lesion)) => of_scan(&lesion.description),
            Source::FeatureFile => {
                let scale = self.mpp.map(|mpp| (SCALE, Value::Number(mpp)));
                format_by_name(self.path).into_iter().chain(scale).chain([file_size()]).collect()
            }
            Source::Scan(None) | Source::Row(_) => Vec::new(),
        }
    }
}

/// The format of a file that is known only by its name, if the extension is one of an input's.
pub(crate) fn format_by_name(path: &Path) -> Option<Property> {
    let extension = files::extension(path);
    let known = known_extensions().chain(lungscope_ct::EXTENSIONS).find(|known| *known == extension)?;
    let format = match known {
        "jpeg" => "jpg",
        "tiff" => "tif",
        other => other,
    };
    Some((FORMAT, Value::Category(format.into())))
}

/// `given_mpp` replaces the scale that the file states.
fn of_slide(info: &SlideInfo, given_mpp: Option<f64>) -> Vec<Property> {
    let mut properties = vec![
        (FORMAT, Value::Category(info.format.to_string())),
        ("compression", Value::Category(info.codec.into())),
        ("image size", Value::Number(f64::from(info.width) * f64::from(info.height))),
    ];
    let mpp = given_mpp.or(info.stated_mpp.map(|mpp| mpp.0));
    properties.extend(mpp.map(|mpp| (SCALE, Value::Number(mpp))));
    // The format is the vendor's, and with the objective it is all that every header says of the scanner.
    let scanner = info.magnification.map(|power| format!("{}, {power}×", info.format));
    properties.extend(scanner.map(|scanner| ("scanner", Value::Category(scanner))));
    properties
}

fn of_scan(scan: &ScanDescription) -> Vec<Property> {
    let [pixel, _, gap] = scan.spacing_mm;
    vec![
        (FORMAT, Value::Category(scan.format.into())),
        ("image size", Value::Number(scan.size[0] as f64 * scan.size[1] as f64)),
        ("number of slices", Value::Number(scan.slices as f64)),
        ("pixel spacing (mm)", Value::Number(pixel)),
        ("slice spacing (mm)", Value::Number(gap)),
    ]
}
