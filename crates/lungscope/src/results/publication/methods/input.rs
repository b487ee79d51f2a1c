//! The paragraph on how a case became features: tiles or CT views, and the encoder.

use lungscope_nn::Architecture;
use lungscope_report::Methods;
use lungscope_slide::{StainNormalisation, TissueMode, TissueRule};

use super::TrainingDesign;
use crate::base::text::counted;
use crate::encoder::EncoderIdentity;
use crate::features::foreign::ForeignProvenance;
use crate::heads::methods::{DescribedModel, listed, percent};
use crate::model::Model;
use crate::recipe::{CtViews, Recipe, Tiles};

const MACENKO: &str = "Macenko et al. A method for normalizing histology slides for quantitative analysis.";
const REINHARD: &str = "Reinhard et al. Color Transfer between Images.";
const RESNET: &str = "He et al. Deep Residual Learning for Image Recognition.";
const VGG: &str = "Simonyan and Zisserman. Very Deep Convolutional Networks for Large-Scale Image Recognition.";
const INCEPTION: &str = "Szegedy et al. Rethinking the Inception Architecture for Computer Vision.";
const XCEPTION: &str = "Chollet. Xception: Deep Learning with Depthwise Separable Convolutions.";
const NASNET: &str = "Zoph et al. Learning Transferable Architectures for Scalable Image Recognition.";
const TRANSFORMER: &str =
    "Dosovitskiy et al. An Image is Worth 16x16 Words: Transformers for Image Recognition at Scale.";

/// Where the encoder's weights came from.
#[derive(Clone, Copy)]
pub(super) enum EncoderStart<'a> {
    /// Those that the model's [`EncoderIdentity`] names.
    Named,
    /// A model of this recipe, which had trained them.
    InitModel(&'a str),
    Unknown,
}

impl<'a> EncoderStart<'a> {
    pub fn of(model: &Model, init_model: Option<&'a Model>) -> Self {
        let inherits = model.recipe.head.capabilities.inherits_encoder;
        let trained = init_model.filter(|init_model| inherits && init_model.predictor.holds_encoder_weights());
        trained.map_or(Self::Named, |init_model| Self::InitModel(&init_model.recipe.name))
    }
}

/// Without a `design`, only what the model file records is said.
pub(super) fn describe(
    model: &Model,
    described: &DescribedModel,
    start: EncoderStart,
    design: Option<&TrainingDesign>,
    methods: &mut Methods,
) {
    if let Some(columns) = model.predictor.table_columns() {
        methods.add(format!("Each case was one row of a table of {}.", counted(columns.names.len(), "feature")));
        return;
    }
    let Some(spec) = &model.feature_spec else {
        let source = if model.foreign == ForeignProvenance::default() {
            "the files did not record the encoder or the tiling".into()
        } else {
            format!("they had been made by {}", model.foreign)
        };
        let width = model.width();
        methods.add(format!("Each case was a file of precomputed tile features, {width} for each tile; {source}."));
        if let Some(count) = model.recipe.tiles.select {
            methods.add(describe_selection(count));
        }
        return;
    };
    let are_declared =
        model.recipe.encoder.made_stored_features && design.is_none_or(|design| design.feature_files > 0);
    if are_declared {
        // Another tool cut those tiles, by a rule for tissue of its own.
        let Tiles { size, mpp, .. } = spec.tiles;
        let tiling =
            if spec.tiles.ct.is_some() { String::new() } else { format!(" on tiles of {size} px at {mpp} µm/px") };
        methods.begin_paragraph(format!(
            "Precomputed features were declared to come from the encoder below{tiling}. Any case given as an image \
             was processed as follows."
        ));
    }
    let sentences = match &spec.tiles.ct {
        Some(views) => describe_views(views, spec.tiles.size),
        None => describe_tiling(&spec.tiles, design).join(" "),
    };
    if are_declared {
        methods.add(sentences);
    } else {
        methods.begin_paragraph(sentences);
    }
    if spec.tiles.ct.is_none() {
        describe_stain(spec.tiles.stain, methods);
        if let Some(design) = design
            && model.recipe.head.capabilities.labels_tiles
        {
            describe_tile_labels(&model.recipe, design, methods);
        }
    }
    let network = describe_architecture(spec.encoder.architecture, methods);
    let weights = describe_weights(&spec.encoder, start);
    let side = crate::encoder::export::side_of(&spec.encoder);
    let noun = described.tile_noun();
    methods.add(format!("The encoder was {network}{weights}, and read {noun}s at {side} × {side} pixels."));
    if let Some((count, screen)) = spec.tiles.select.zip(spec.screen.as_ref()) {
        let network = describe_architecture(screen.architecture, methods);
        let weights = describe_weights(screen, EncoderStart::Named);
        methods.add(format!("Every tile was first screened by {network}{weights}. {}", describe_selection(count)));
    }
}

fn describe_selection(count: usize) -> String {
    format!(
        "Up to {count} tiles of each slide were selected without labels, half as k-means medoids and half by \
         farthest-point sampling. Only these were analysed further, each weighted by the number of tiles nearest to \
         it."
    )
}

fn describe_views(views: &CtViews, size: u32) -> String {
    let CtViews { spacing, lowest_hu, highest_hu, planes, neighbours, step, .. } = views;
    let plural = if planes.len() > 1 { "s" } else { "" };
    let parallel = match neighbours {
        0 => String::new(),
        _ => format!(", with {} on each side at steps of {step} mm", counted(*neighbours, "parallel slice")),
    };
    let window = format!("{lowest_hu} to {highest_hu} HU").replace('-', "−");
    format!(
        "From each CT scan, {} of {size} × {size} pixels at {spacing} mm per pixel {} cut around the lesion’s seed \
         point, in the {} plane{plural}{parallel}. Attenuation was clipped to the range {window}.",
        counted(planes.len() * (1 + 2 * neighbours), "view"),
        if planes.len() == 1 && *neighbours == 0 { "was" } else { "were" },
        listed(planes)
    )
}

fn describe_tiling(tiles: &Tiles, design: Option<&TrainingDesign>) -> Vec<String> {
    let Tiles { size, mpp, .. } = tiles;
    let assumed = design.map_or(0, |design| design.assumed_scales);
    let single = design.map_or(0, |design| design.single_tile_cases);
    if design.is_some_and(|design| assumed == design.cases && single == design.cases) {
        return vec![format!("Each image gave a single tile of {size} × {size} pixels; none had a recorded scale.")];
    }
    let mut sentences = vec![format!("Images were cut into tiles of {size} × {size} pixels at {mpp} µm/px.")];
    if assumed > 0 {
        sentences.push(format!("That scale was assumed for the {} without a recorded one.", counted(assumed, "image")));
    }
    let reasons = reasons_to_discard(&tiles.tissue);
    if !reasons.is_empty() {
        sentences.push(format!("Tiles were discarded automatically for {}.", listed(reasons)));
    }
    if single > 0 {
        sentences.push(format!(
            "There was only one tile in {}; an image no larger than a tile was resized to one, and discarded only if \
             blank.",
            counted(single, "case")
        ));
    }
    sentences
}

fn reasons_to_discard(rule: &TissueRule) -> Vec<String> {
    let mut reasons = match rule.mode {
        TissueMode::Section => vec!["too little tissue".to_owned()],
        TissueMode::Smear => vec!["too few cells".to_owned(), "blood alone".to_owned()],
        TissueMode::All => Vec::new(),
    };
    reasons.extend(rule.max_background.map(|share| format!("over {} background", percent(share))));
    if rule.mode != TissueMode::All {
        reasons.extend(rule.drop_pen.then(|| "pen marks".into()));
        reasons.extend(rule.drop_blur.then(|| "blur".into()));
    }
    reasons
}

fn describe_stain(stain: StainNormalisation, methods: &mut Methods) {
    let (name, reference) = match stain {
        StainNormalisation::None => return methods.add("Stain was not normalised."),
        StainNormalisation::Macenko => ("Macenko", MACENKO),
        StainNormalisation::Reinhard => ("Reinhard", REINHARD),
    };
    let citation = methods.cite(reference);
    methods.add(format!("Stain was normalised by {name}’s method {citation}."));
}

fn describe_tile_labels(recipe: &Recipe, design: &TrainingDesign, methods: &mut Methods) {
    let outlines = &recipe.outlines;
    if design.annotated_cases > 0 {
        methods.add(format!(
            "In {} with annotations, a tile took the label of a region that covered at least {} of it.",
            counted(design.annotated_cases, "case"),
            percent(outlines.min_inside)
        ));
        if design.labels_unannotated_tissue {
            methods.add(format!("Tissue outside the annotations was labelled {}.", outlines.rest));
        }
    }
    if design.inheriting_cases > 0 {
        methods.add(format!("In {}, every tile took its case’s label.", counted(design.inheriting_cases, "case")));
    }
    if outlines.overlap {
        methods.add("Classes with few tiles were supplemented in training by overlapping tiles, where possible.");
    }
}

fn describe_architecture(architecture: Architecture, methods: &mut Methods) -> String {
    let (name, reference, variant) = match architecture {
        Architecture::ScratchCnn => return "a network of four blocks of convolution and pooling".into(),
        Architecture::Tiny => return "a network of three strided convolutions".into(),
        Architecture::Transformer(transformer) => {
            return format!("a vision transformer {} ({transformer})", methods.cite(TRANSFORMER));
        }
        Architecture::Onnx(_) => return "a network in ONNX format".into(),
        Architecture::ResNet18 => ("ResNet-18", RESNET, ""),
        Architecture::ResNet34 => ("ResNet-34", RESNET, ""),
        Architecture::ResNet50 => ("ResNet-50", RESNET, ""),
        Architecture::ResNet50Layer3 => ("ResNet-50", RESNET, " up to its third stage"),
        Architecture::ResNet152 => ("ResNet-152", RESNET, ""),
        Architecture::Vgg16 => ("VGG-16", VGG, ""),
        Architecture::Vgg16Crop => ("VGG-16", VGG, ", its first dense layer reduced to a feature map of one pixel"),
        Architecture::Vgg19 => ("VGG-19", VGG, ""),
        Architecture::InceptionV3 => ("Inception v3", INCEPTION, ""),
        Architecture::Xception => ("Xception", XCEPTION, ""),
        Architecture::NasNetLarge => ("NASNet-A Large", NASNET, ""),
    };
    format!("{name} {}{variant}", methods.cite(reference))
}

fn describe_weights(encoder: &EncoderIdentity, start: EncoderStart) -> String {
    let name = &encoder.name;
    let hash: String = encoder.sha256.chars().take(12).collect();
    let weights = if encoder.is_seeded() {
        "random weights".to_owned()
    } else if name.starts_with("timm/") && name.ends_with("_in1k") {
        format!("weights pre-trained on ImageNet ({name})")
    } else if name.contains('/') {
        format!("the pre-trained weights {name}")
    } else {
        format!("weights from a local file (SHA-256 {hash}…)")
    };
    match start {
        EncoderStart::Named => format!(", with {weights}"),
        EncoderStart::InitModel(recipe) => {
            format!(", initialised with {weights} and then trained as part of an earlier “{recipe}” model")
        }
        EncoderStart::Unknown => String::new(),
    }
}
