//! Pathology's foundation models, with what their model cards say and their files do not.

use std::path::Path;

use lungscope_nn::Interpolation::{self, Bicubic, Bilinear};
use lungscope_nn::{Pooling, Preprocessing};

use super::normalisation::{HALF, IMAGENET, Normalisation};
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
    /// Set where its maker gives it only as code, so that the model's files may lack it or state another.
    pub preprocessing: Option<Preprocessing>,
    /// Whether its maker says that it was pre-trained on TCGA, so that a test on TCGA is no external one.
    pub saw_tcga: bool,
}

/// The scale that all of them are meant for.
pub(super) const MPP: f64 = 0.5;

const NON_COMMERCIAL: &str = "CC BY-NC-ND 4.0";
const APACHE: &str = "Apache 2.0";
const OWKIN: &str = "Owkin's non-commercial licence";

/// A tile is `resized`, and the centre 224 pixels are kept.
const fn centre_of(resized: usize, interpolation: Interpolation, colours: Normalisation) -> Option<Preprocessing> {
    let Normalisation { mean, std } = colours;
    Some(Preprocessing { resized, interpolation, margin: (resized - 224) / 2, side: 224, mean, std })
}

const UNI: Option<Preprocessing> = centre_of(224, Bilinear, IMAGENET);
const GIGAPATH: Option<Preprocessing> = centre_of(256, Bicubic, IMAGENET);
const KAIKO: Option<Preprocessing> = centre_of(224, Bilinear, HALF);
const BIOPTIMUS: Option<Preprocessing> = centre_of(
    224,
    Bicubic,
    Normalisation { mean: [0.707_223, 0.578_729, 0.703_617], std: [0.211_883, 0.230_117, 0.177_517] },
);
const HIBOU: Option<Preprocessing> =
    centre_of(224, Bicubic, Normalisation { mean: [0.7068, 0.5755, 0.722], std: [0.195, 0.2316, 0.1816] });
const LUNIT: Option<Preprocessing> = centre_of(
    224,
    Bilinear,
    Normalisation { mean: [0.703_229_9, 0.536_064_86, 0.660_966_3], std: [0.217_165_36, 0.260_815_74, 0.207_234_64] },
);

pub(super) const PRESETS: [Preset; 21] = [
    Preset::new("uni", "MahmoodLab/UNI", NON_COMMERCIAL, 256, UNI),
    Preset::new("uni2-h", "MahmoodLab/UNI2-h", NON_COMMERCIAL, 256, UNI),
    Preset::new("virchow", "paige-ai/Virchow", APACHE, 224, None).with_patch_mean(),
    Preset::new("virchow2", "paige-ai/Virchow2", NON_COMMERCIAL, 224, None).with_patch_mean(),
    Preset::new("h-optimus-0", "bioptimus/H-optimus-0", APACHE, 224, BIOPTIMUS),
    Preset::new("h-optimus-1", "bioptimus/H-optimus-1", NON_COMMERCIAL, 224, BIOPTIMUS),
    Preset::new("h0-mini", "bioptimus/H0-mini", NON_COMMERCIAL, 224, BIOPTIMUS).trained_on_tcga(),
    Preset::new("phikon", "owkin/phikon", OWKIN, 224, None).trained_on_tcga(),
    Preset::new("phikon-v2", "owkin/phikon-v2", OWKIN, 224, None).trained_on_tcga(),
    Preset::new("midnight", "kaiko-ai/midnight", "MIT", 224, KAIKO).with_patch_mean().trained_on_tcga(),
    Preset::new("gigapath", "prov-gigapath/prov-gigapath", APACHE, 256, GIGAPATH),
    Preset::new("gigapath-flash", "prov-gigapath/prov-gigapath-flash", APACHE, 256, GIGAPATH),
    Preset::new("hibou-b", "histai/hibou-b", APACHE, 224, HIBOU),
    Preset::new("hibou-l", "histai/hibou-L", APACHE, 224, HIBOU),
    Preset::kaiko("kaiko-vits16", "1aurent/vit_small_patch16_224.kaiko_ai_towards_large_pathology_fms"),
    Preset::kaiko("kaiko-vits8", "1aurent/vit_small_patch8_224.kaiko_ai_towards_large_pathology_fms"),
    Preset::kaiko("kaiko-vitb16", "1aurent/vit_base_patch16_224.kaiko_ai_towards_large_pathology_fms"),
    Preset::kaiko("kaiko-vitb8", "1aurent/vit_base_patch8_224.kaiko_ai_towards_large_pathology_fms"),
    Preset::kaiko("kaiko-vitl14", "1aurent/vit_large_patch14_reg4_dinov2.kaiko_ai_towards_large_pathology_fms"),
    Preset::lunit("lunit-vits16", "1aurent/vit_small_patch16_224.lunit_dino"),
    Preset::lunit("lunit-vits8", "1aurent/vit_small_patch8_224.lunit_dino"),
];

/// The names that CLAM, TRIDENT, STAMP and Hugging Face have for one encoder, each after ours, as [`key`] writes them.
const ALIASES: [(&str, &[&str]); 8] = [
    ("uni", &["univ1", "mahmooduni"]),
    ("uni2h", &["uni2", "univ2", "mahmooduni2"]),
    ("virchow", &["virchowfull"]),
    ("hoptimus0", &["hoptimus"]),
    ("midnight", &["midnight12k"]),
    ("conch", &["conchv1", "mahmoodconch"]),
    ("conch15", &["conchv15", "mahmoodconch15"]),
    ("resnet50", &["resnet50trunc", "resnet50layer3"]),
];

/// The one spelling of an encoder's name, whichever tool gave it and whatever the case and the punctuation.
pub(crate) fn canonical_name(name: &str) -> String {
    let name = key(name);
    if let Some(preset) =
        PRESETS.iter().find(|preset| preset.id.rsplit('/').next().is_some_and(|model| key(model) == name))
    {
        return key(preset.name);
    }
    ALIASES.iter().find(|(_, aliases)| aliases.contains(&name.as_str())).map_or(name, |(ours, _)| (*ours).into())
}

impl Preset {
    const fn new(
        name: &'static str,
        id: &'static str,
        licence: &'static str,
        tile: u32,
        preprocessing: Option<Preprocessing>,
    ) -> Self {
        Self { name, id, licence, tile, pooling: Pooling::Class, preprocessing, saw_tcga: false }
    }

    /// Its maker publishes on GitHub. The `id` is that of a copy, as is Lunit's.
    const fn kaiko(name: &'static str, id: &'static str) -> Self {
        Self::new(name, id, "Kaiko's non-commercial licence", 256, KAIKO).trained_on_tcga()
    }

    const fn lunit(name: &'static str, id: &'static str) -> Self {
        Self::new(name, id, "Lunit's non-commercial licence", 224, LUNIT).trained_on_tcga()
    }

    const fn with_patch_mean(self) -> Self {
        Self { pooling: Pooling::ClassAndMean, ..self }
    }

    const fn trained_on_tcga(self) -> Self {
        Self { saw_tcga: true, ..self }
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
        // A clone has the model's name without its owner, and that may have a dot.
        let model = name.rsplit("--").next()?;
        PRESETS.iter().find(|preset| key(preset.name) == canonical_name(model))
    }
}
