//! What the weights do not say about a transformer: its heads, its epsilon and its preprocessing.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Pooling, Preprocessing, Transformer, tensors};
use crate::resample::Interpolation;
use crate::{Error, Weights};

/// The heads of timm's sizes.
const HEADS: [(&str, usize); 7] =
    [("tiny", 3), ("small", 6), ("base", 12), ("large", 16), ("huge", 16), ("giant", 16), ("gigantic", 16)];

/// The width of DINOv2's giant, which has heads of 64 numbers. UNI2-h has it too, under the name of timm's own giant.
const WIDE_GIANT: usize = 1536;

/// The `config.json` of a vision transformer, from timm or from transformers.
pub struct TransformerConfig {
    config: Value,
    heads: Option<usize>,
    /// The heads that its name in timm implies.
    usual_heads: usize,
    epsilon: f32,
    antialiased_positions: bool,
}

impl TransformerConfig {
    /// Fails if the text is not JSON, or describes another kind of network.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let config = json(text, "config.json")?;
        let unknown = |kind: &str| Error::Setting(format!("it is a {kind}, not a plain ViT or a DINOv2"));
        if let Some(name) = field::<String>(&config, "/architecture")? {
            let usual_heads = timm_heads(&name).ok_or_else(|| unknown(&name))?;
            for (key, known) in
                [("act_layer", &["gelu", "silu"][..]), ("norm_layer", &["layernorm"]), ("block_fn", &[])]
            {
                let stated = field::<String>(&config, &format!("/model_args/{key}"))?;
                if let Some(stated) = stated.filter(|stated| !known.contains(&stated.to_lowercase().as_str())) {
                    return Err(unknown(&format!("{name} with {stated}")));
                }
            }
            let heads = field(&config, "/model_args/num_heads")?;
            return Ok(Self { config, heads, usual_heads, epsilon: 1e-6, antialiased_positions: true });
        }
        let kind: String = required(&config, "/model_type", "config.json")?;
        let (epsilon, antialiased_positions) = match kind.as_str() {
            "vit" => (1e-12, false),
            "dinov2" => (1e-6, false),
            "dinov2_with_registers" => (1e-6, true),
            _ => return Err(unknown(&kind)),
        };
        let is_gated = field(&config, "/use_swiglu_ffn")?.unwrap_or(false);
        if let Some(activation) = field::<String>(&config, "/hidden_act")?.filter(|name| name != "gelu" && !is_gated) {
            return Err(unknown(&format!("{kind} with {activation}")));
        }
        let heads = field(&config, "/num_attention_heads")?;
        let epsilon = field(&config, "/layer_norm_eps")?.unwrap_or(epsilon);
        Ok(Self { config, heads, usual_heads: 12, epsilon, antialiased_positions })
    }

    /// Whether its preprocessing is in a second file, `preprocessor_config.json`, as in transformers.
    pub fn has_preprocessor(&self) -> bool {
        self.config.get("architecture").is_none()
    }

    /// With the text of that second file, which timm's models do without.
    ///
    /// Fails if a setting is missing or is not one that can be followed.
    pub fn preprocessing(&self, preprocessor: &str) -> Result<Preprocessing, Error> {
        if self.has_preprocessor() {
            return of_transformers(&json(preprocessor, "preprocessor_config.json")?);
        }
        // Older files have these at the top.
        let config = self.config.get("pretrained_cfg").unwrap_or(&self.config);
        let [_, height, width] = required(config, "/input_size", "config.json")?;
        let side = square([height, width])?;
        let resized = (side as f64 / field(config, "/crop_pct")?.unwrap_or(0.875)) as usize;
        Ok(Preprocessing {
            resized,
            interpolation: interpolation(&field(config, "/interpolation")?.unwrap_or("bicubic".to_owned()))?,
            margin: (resized.saturating_sub(side) as f64 / 2.0).round_ties_even() as usize,
            side,
            mean: required(config, "/mean", "config.json")?,
            std: required(config, "/std", "config.json")?,
        })
    }

    /// The transformer that has these `weights`, and gives its class token.
    ///
    /// Fails if they are not those of a plain ViT or a DINOv2, or a size is beyond its limits.
    pub fn transformer(&self, weights: &Weights, preprocessing: Preprocessing) -> Result<Transformer, Error> {
        let named = tensors::renamed(weights).tensors;
        let size = |name: &str, axis: usize| {
            named
                .get(name)
                .and_then(|tensor| tensor.shape().get(axis).copied())
                .ok_or(Error::MissingTensor(name.into()))
        };
        let width = size("patch_embed.proj.weight", 0)?;
        let hidden = size("blocks.0.mlp.fc2.weight", 1)?;
        let is_wide_giant = width == WIDE_GIANT && !self.has_preprocessor();
        let transformer = Transformer {
            width,
            depth: (0..).take_while(|block| named.contains_key(&format!("blocks.{block}.norm1.weight"))).count(),
            heads: self.heads.unwrap_or(if is_wide_giant { WIDE_GIANT / 64 } else { self.usual_heads }),
            hidden,
            patch: size("patch_embed.proj.weight", 2)?,
            registers: size("reg_token", 1).unwrap_or(0),
            swiglu: size("blocks.0.mlp.fc1.weight", 0)? != hidden,
            layer_scale: named.contains_key("blocks.0.ls1.gamma"),
            epsilon: self.epsilon,
            antialiased_positions: self.antialiased_positions,
            pooling: Pooling::Class,
            preprocessing,
        };
        transformer.check()?;
        transformer.adapt(weights).map(|_| transformer)
    }
}

/// For a name such as `vit_large_patch14_reg4_dinov2`. Any other word in it stands for another design.
fn timm_heads(name: &str) -> Option<usize> {
    // The makers of GigaPath-Flash register a small DINOv2 under a name of their own.
    let name = if name == "gigapath_tile_enc_dinov2s" { "vit_small_patch16_dinov2" } else { name };
    let mut words = name.split('.').next()?.split('_');
    let family = words.next()?;
    let size = words.next()?;
    let is_plain =
        |word: &str| ["", "patch", "reg", "dinov"].contains(&word.trim_end_matches(|c: char| c.is_ascii_digit()));
    let heads = HEADS.iter().find(|(known, _)| *known == size)?.1;
    (["vit", "deit", "deit3"].contains(&family) && words.all(is_plain)).then_some(heads)
}

fn of_transformers(config: &Value) -> Result<Preprocessing, Error> {
    const FILE: &str = "preprocessor_config.json";
    let side = |key: &str| match config.get(key) {
        Some(Value::Object(sides)) if sides.contains_key("shortest_edge") => {
            required(config, &format!("/{key}/shortest_edge"), FILE)
        }
        Some(Value::Object(_)) => square([
            required(config, &format!("/{key}/height"), FILE)?,
            required(config, &format!("/{key}/width"), FILE)?,
        ]),
        _ => required(config, &format!("/{key}"), FILE),
    };
    let does = |step: &str| Ok::<_, Error>(field(config, &format!("/do_{step}"))?.unwrap_or(true));
    let is_to_one = field(config, "/rescale_factor")?.is_none_or(|factor: f64| (factor * 255.0 - 1.0).abs() < 1e-6);
    if !(does("resize")? && does("rescale")? && is_to_one) {
        return Err(Error::Setting(format!("its {FILE} does not resize, or does not divide pixels by 255")));
    }
    // ViT's processor neither crops nor is bicubic unless it says so. DINOv2's does and is.
    let has_crop = config.get("crop_size").is_some_and(|size| !size.is_null());
    let resized: usize = side("size")?;
    let side = if has_crop && does("center_crop")? { side("crop_size")? } else { resized };
    let filter = match field(config, "/resample")?.unwrap_or(if has_crop { 3 } else { 2 }) {
        2 => "bilinear".into(),
        3 => "bicubic".into(),
        other => format!("Pillow's filter {other}"),
    };
    let (mean, std) = if does("normalize")? {
        (required(config, "/image_mean", FILE)?, required(config, "/image_std", FILE)?)
    } else {
        ([0.0; 3], [1.0; 3])
    };
    Ok(Preprocessing {
        resized,
        interpolation: interpolation(&filter)?,
        margin: resized.saturating_sub(side) / 2,
        side,
        mean,
        std,
    })
}

fn interpolation(name: &str) -> Result<Interpolation, Error> {
    serde_json::from_value(name.into())
        .map_err(|_| Error::Setting(format!("it resizes by {name}, not bilinear or bicubic")))
}

fn square([height, width]: [usize; 2]) -> Result<usize, Error> {
    (height == width)
        .then_some(height)
        .ok_or_else(|| Error::Setting(format!("its input is {width} × {height}, not square")))
}

fn json(text: &str, file: &str) -> Result<Value, Error> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| Error::Setting(format!("its {file} is not JSON ({cause})")))
}

/// The setting at a JSON `pointer`, if it is stated.
fn field<T: DeserializeOwned>(config: &Value, pointer: &str) -> Result<Option<T>, Error> {
    let value = config.pointer(pointer).cloned().unwrap_or_default();
    serde_json::from_value(value)
        .map_err(|cause| Error::Setting(format!("its setting `{}` is wrong ({cause})", &pointer[1..])))
}

fn required<T: DeserializeOwned>(config: &Value, pointer: &str, file: &str) -> Result<T, Error> {
    field(config, pointer)?.ok_or_else(|| Error::Setting(format!("its {file} lacks `{}`", &pointer[1..])))
}
