//! A transformer's weights, from the layout of timm or of transformers to that of the graph.

use std::collections::BTreeMap;

use super::Transformer;
use crate::resample::{self, Interpolation};
use crate::{Error, Tensor, Weights};

/// Parts of the names that transformers gives, each with timm's, in the order that they are replaced.
const RENAMED: [(&str, &str); 25] = [
    ("embeddings.cls_token", "cls_token"),
    ("embeddings.register_tokens", "reg_token"),
    ("embeddings.mask_token", "mask_token"),
    ("embeddings.position_embeddings", "pos_embed"),
    ("embeddings.patch_embeddings.projection", "patch_embed.proj"),
    ("encoder.layer.", "blocks."),
    ("layernorm_before", "norm1"),
    ("layernorm_after", "norm2"),
    ("layernorm.", "norm."),
    ("attention.attention.", "attn."),
    ("attention.output.dense", "attn.proj"),
    ("attention.q_proj", "attn.query"),
    ("attention.k_proj", "attn.key"),
    ("attention.v_proj", "attn.value"),
    ("attention.o_proj", "attn.proj"),
    ("intermediate.dense", "mlp.fc1"),
    ("output.dense", "mlp.fc2"),
    ("weights_in", "fc1"),
    ("weights_out", "fc2"),
    ("layer_scale1.lambda1", "ls1.gamma"),
    ("layer_scale2.lambda1", "ls2.gamma"),
    // DINOv2's own names, which some of its descendants keep.
    ("register_tokens", "reg_token"),
    ("mlp.w12", "mlp.fc1"),
    ("mlp.w3", "mlp.fc2"),
    ("pooler.", "head."),
];

/// What transformers puts before every name in a model that has a classifier.
const BACKBONES: [&str; 3] = ["vit.", "dinov2.", "dinov2_with_registers."];

/// Tensors that play no part in the features.
const UNUSED: [&str; 3] = ["head.", "classifier.", "mask_token"];

/// The tensors that make the features, under timm's names.
pub fn renamed(weights: &Weights) -> Weights {
    let rename = |name: &str| {
        let name = BACKBONES.iter().find_map(|backbone| name.strip_prefix(backbone)).unwrap_or(name);
        RENAMED.iter().fold(name.to_owned(), |name, (theirs, ours)| name.replace(theirs, ours))
    };
    let mut tensors: BTreeMap<_, _> =
        weights.tensors.iter().map(|(name, tensor)| (rename(name), tensor.clone())).collect();
    tensors.retain(|name, _| !UNUSED.iter().any(|unused| name.starts_with(unused)));
    Weights { tensors, ..Weights::default() }
}

impl Transformer {
    /// The weights as the graph has them. Fails if one is missing or is of no use, which another design would cause.
    pub(crate) fn adapt(&self, weights: &Weights) -> Result<Weights, Error> {
        let mut weights = renamed(weights);
        if !weights.tensors.contains_key("tokens.extra") {
            self.place_tokens(&mut weights)?;
        }
        for block in 0..self.depth {
            self.join_projections(&mut weights, &format!("blocks.{block}.attn"))?;
        }
        let (graph, _) = crate::Architecture::Transformer(*self).graph(self.preprocessing.side);
        let known: std::collections::BTreeSet<_> = graph.parameters().map(|(_, name)| name).collect();
        match weights.tensors.keys().find(|name| !known.contains(name.as_str())) {
            Some(name) => Err(Error::Setting(format!("its tensor `{name}` is no part of a plain ViT or of DINOv2"))),
            None => {
                graph.parameters().try_for_each(|(value, _)| graph.look_up(value, &weights).map(drop)).map(|()| weights)
            }
        }
    }

    /// Joins the class token and the registers, adds their positions, and resamples those of the patches.
    fn place_tokens(&self, weights: &mut Weights) -> Result<(), Error> {
        let width = self.width;
        let side = self.preprocessing.side / self.patch;
        let mut extra = weights.require("cls_token", &[1, 1, width])?.to_vec();
        if self.registers > 0 {
            extra.extend(weights.require("reg_token", &[1, self.registers, width])?);
        }
        let rows = weights.tensors.get("pos_embed").map_or(0, |positions| positions.values().len() / width);
        let positions = weights.require("pos_embed", &[1, rows, width])?;
        // None of the extra tokens has a position, or the class token has, or all have.
        let square = [0, 1, 1 + self.registers]
            .into_iter()
            .filter(|&placed| placed < rows && (rows - placed).isqrt().pow(2) == rows - placed);
        let placed = square.min_by_key(|placed| rows - placed != side * side);
        let placed = placed.ok_or_else(|| Error::Setting(format!("its {rows} positions do not make a square")))?;
        let (extra_positions, patches) = positions.split_at(placed * width);
        extra.iter_mut().zip(extra_positions).for_each(|(token, position)| *token += position);
        let taps = if self.antialiased_positions {
            resample::antialiased(Interpolation::Bicubic, (rows - placed).isqrt(), side)
        } else {
            resample::plain_bicubic((rows - placed).isqrt(), side)
        };
        let patches = resample::grid(patches, width, &taps);
        weights.tensors.retain(|name, _| !["cls_token", "reg_token", "pos_embed"].contains(&name.as_str()));
        for (name, values) in [("tokens.extra", extra), ("tokens.positions", patches)] {
            weights.tensors.insert(name.into(), Tensor::new(vec![values.len() / width, width], values));
        }
        Ok(())
    }

    /// Makes one layer of the queries, keys and values, with a bias of zero if it has none.
    fn join_projections(&self, weights: &mut Weights, attention: &str) -> Result<(), Error> {
        for (part, mut shape) in [("weight", vec![self.width; 2]), ("bias", vec![self.width])] {
            let names = ["query", "key", "value"].map(|role| format!("{attention}.{role}.{part}"));
            if weights.tensors.contains_key(&names[0]) {
                let parts: Vec<_> = names.iter().map(|name| weights.require(name, &shape)).collect::<Result<_, _>>()?;
                shape[0] *= 3;
                let joined = Tensor::new(shape, parts.concat());
                weights.tensors.retain(|name, _| !names.contains(name));
                weights.tensors.insert(format!("{attention}.qkv.{part}"), joined);
            }
        }
        let zeros = || Tensor::new(vec![3 * self.width], vec![0.0; 3 * self.width]);
        weights.tensors.entry(format!("{attention}.qkv.bias")).or_insert_with(zeros);
        Ok(())
    }
}
