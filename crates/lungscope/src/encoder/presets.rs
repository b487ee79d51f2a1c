//! Pathology's foundation models, with what their model cards say and their files do not.

use std::path::Path;

use lungscope_nn::{Interpolation, Pooling, Preprocessing};

use crate::base::table::key;

/// A published encoder that has a short name.
pub(super) struct Preset {
    pub name: &'static str,
    /// On Hugging Face.
    pub id: &'static str,
    pub licence: &'static str,
    /// The side in pixels of the tiles that it is meant for, at [`MPP`].
    pub tile: u32,
    pub pooling: Pooling,
    /// Set where the model card gives it only as code, so that the model's files may lack it.
    pub preprocessing: Option<Preprocessing>,
}

/// The scale that all of them are meant for.
pub(super) const MPP: f64 = 0.5;

const NON_COMMERCIAL: &str = "CC BY-NC-ND 4.0";
const APACHE: &str = "Apache 2.0";
const OWKIN: &str = "Owkin's non-commercial licence";

const fn uncropped(interpolation: Interpolation, mean: [f32; 3], std: [f32; 3]) -> Option<Preprocessing> {
    Some(Preprocessing { resized: 224, interpolation, margin: 0, side: 224, mean, std })
}

const UNI: Option<Preprocessing> = uncropped(Interpolation::Bilinear, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
const H_OPTIMUS: Option<Preprocessing> =
    uncropped(Interpolation::Bicubic, [0.707_223, 0.578_729, 0.703_617], [0.211_883, 0.230_117, 0.177_517]);
const MIDNIGHT: Option<Preprocessing> = uncropped(Interpolation::Bilinear, [0.5; 3], [0.5; 3]);

pub(super) const PRESETS: [Preset; 9] = {
    use Pooling::{Class, ClassAndMean};
    [
        Preset::new("uni", "MahmoodLab/UNI", NON_COMMERCIAL, 256, Class, UNI),
        Preset::new("uni2-h", "MahmoodLab/UNI2-h", NON_COMMERCIAL, 256, Class, UNI),
        Preset::new("virchow", "paige-ai/Virchow", APACHE, 224, ClassAndMean, None),
        Preset::new("virchow2", "paige-ai/Virchow2", NON_COMMERCIAL, 224, ClassAndMean, None),
        Preset::new("h-optimus-0", "bioptimus/H-optimus-0", APACHE, 224, Class, H_OPTIMUS),
        Preset::new("h-optimus-1", "bioptimus/H-optimus-1", NON_COMMERCIAL, 224, Class, H_OPTIMUS),
        Preset::new("phikon", "owkin/phikon", OWKIN, 224, Class, None),
        Preset::new("phikon-v2", "owkin/phikon-v2", OWKIN, 224, Class, None),
        Preset::new("midnight", "kaiko-ai/midnight", "MIT", 224, ClassAndMean, MIDNIGHT),
    ]
};

/// The names that CLAM, TRIDENT, STAMP and Hugging Face have for one encoder, each after ours, as [`key`] writes them.
const ALIASES: [(&str, &[&str]); 9] = [
    ("uni", &["univ1", "mahmooduni"]),
    ("uni2h", &["uni2", "univ2", "mahmooduni2"]),
    ("virchow", &["virchowfull"]),
    ("hoptimus0", &["hoptimus"]),
    ("midnight", &["midnight12k"]),
    ("conch", &["mahmoodconch"]),
    ("conch15", &["conchv15", "mahmoodconch15"]),
    ("gigapath", &["provgigapath"]),
    ("resnet50", &["resnet50trunc", "resnet50layer3"]),
];

/// The one spelling of an encoder's name, whichever tool gave it and whatever the case and the punctuation.
pub(crate) fn canonical_name(name: &str) -> String {
    let name = key(name);
    ALIASES.iter().find(|(_, aliases)| aliases.contains(&name.as_str())).map_or(name, |(ours, _)| (*ours).into())
}

impl Preset {
    const fn new(
        name: &'static str,
        id: &'static str,
        licence: &'static str,
        tile: u32,
        pooling: Pooling,
        preprocessing: Option<Preprocessing>,
    ) -> Self {
        Self { name, id, licence, tile, pooling, preprocessing }
    }

    /// By its name or its id, whatever the case and the punctuation.
    pub fn named(name: &str) -> Option<&'static Self> {
        let is_id = |preset: &Self| name.contains('/') && key(preset.id) == key(name);
        // A path such as `./uni` is no name.
        let is_name = |preset: &Self| !name.contains(['/', '.']) && key(preset.name) == canonical_name(name);
        PRESETS.iter().find(|preset| is_id(preset) || is_name(preset))
    }

    /// The one that a `folder` is named after, as a clone or a snapshot in Hugging Face's cache is.
    pub fn of_folder(folder: &Path) -> Option<&'static Self> {
        let folder = folder.canonicalize().ok()?;
        let is_snapshot = folder.parent()?.ends_with("snapshots");
        let name = folder.ancestors().nth(if is_snapshot { 2 } else { 0 })?.file_name()?.to_str()?;
        Self::named(&name.trim_start_matches("models--").replace("--", "/"))
    }
}
