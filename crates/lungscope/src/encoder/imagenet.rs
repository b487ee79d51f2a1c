//! The convolutional networks, their names and their ImageNet weights.

use lungscope_nn::Architecture;

use super::{SEEDED, hub};

pub(crate) const RESNET50: &str = "timm/resnet50.tv_in1k";
pub(super) const RESNET50_SHA256: &str = "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888";

/// Each architecture's ImageNet weights. A user's file is taken for the first that it fits, and a deeper
/// network's weights also fit a shallower one of its family, so the deepest comes first.
pub(super) const IMAGENET: [(Architecture, &str); 11] = [
    (Architecture::ResNet152, "timm/resnet152.tv_in1k"),
    (Architecture::ResNet50, RESNET50),
    (Architecture::ResNet50Layer3, RESNET50),
    (Architecture::ResNet34, "timm/resnet34.tv_in1k"),
    (Architecture::ResNet18, "timm/resnet18.tv_in1k"),
    (Architecture::Vgg19, "timm/vgg19.tv_in1k"),
    (Architecture::Vgg16, "timm/vgg16.tv_in1k"),
    (Architecture::Vgg16Crop, "timm/vgg16.tv_in1k"),
    (Architecture::InceptionV3, "timm/inception_v3.tv_in1k"),
    (Architecture::Xception, "timm/legacy_xception.tf_in1k"),
    (Architecture::NasNetLarge, "timm/nasnetalarge.tf_in1k"),
];

/// The id on Hugging Face of the weights for a `name` that states this architecture.
pub(super) fn hub_id(name: &str, architecture: Architecture) -> Option<&str> {
    if architecture_in_id(name).is_some() {
        return Some(name);
    }
    IMAGENET.iter().find(|(known, _)| *known == architecture).map(|(_, id)| *id)
}

/// The architecture in an id such as `timm/resnet18.a1_in1k`.
fn architecture_in_id(name: &str) -> Option<&str> {
    if !hub::is_id(name) {
        return None;
    }
    name.strip_prefix("timm/")?.split('.').next()
}

/// The architecture that an encoder's name states. A file's does not.
pub(crate) fn named_architecture(name: &str) -> Option<Architecture> {
    let name = name.to_lowercase();
    if name == SEEDED {
        Some(Architecture::Tiny)
    } else {
        architecture_in_id(&name).unwrap_or(&name).trim_start_matches("legacy_").parse().ok()
    }
}
