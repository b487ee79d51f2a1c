//! Which parts of a tile or a CT view spoke for a tile model's answer.

use itertools::Itertools;
use lungscope_nn::{Heatmap, Precision, Probe};

use super::network::{
    Classifier, Network, {self},
};
use super::{Ensemble, Model};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::encoder;

/// All of a model's networks, opened at one layer.
pub(crate) struct GradCam {
    pub layer: String,
    classes: usize,
    /// One for each distinct encoder.
    probes: Vec<Probe>,
}

impl GradCam {
    /// Without a `layer`, it takes the last that has more than one pixel. Nothing unless the model has CNNs.
    pub fn new(model: &Model, layer: Option<&str>, context: &Context) -> Result<Option<Self>> {
        let Ensemble::Networks(networks) = &model.ensemble else {
            let refusal = "--layer is for Grad-CAM, which needs a model whose head.kind is tile. Leave it out";
            return layer.map_or(Ok(None), |_| Err(Error::Request(refusal.into())));
        };
        let architecture = networks[0].method.encoder.architecture;
        let input = model.recipe.encoder.input;
        if layer.is_none() && architecture.layers().is_empty() {
            return Ok(None);
        }
        let layer = layer.map_or_else(|| architecture.last_spatial_layer(input as usize), String::from);
        let probe = |first: &Network| {
            let identity = &first.method.encoder;
            let mut weights =
                if first.has_own_encoder() { first.weights.clone() } else { encoder::fetch(identity, context)? };
            summed(networks.iter().filter(|own| own.method.encoder.sha256 == identity.sha256)).put_in(&mut weights);
            Probe::new(context.device, &encoder::spec(architecture, input, Precision::F32), &weights, &layer)
                .map_err(|cause| Error::Request(cause.to_string()))
        };
        let probes = network::distinct(networks).map(probe).try_collect()?;
        Ok(Some(Self { layer, classes: model.classes.leaves.len(), probes }))
    }

    /// What speaks for `class` against the others, from 0 to 1 within this picture.
    pub fn heat(&self, rgb: &[u8], class: usize) -> Heatmap {
        // Softmax ignores what all logits share, so training leaves that part as noise.
        let against = -1.0 / (self.classes - 1) as f32;
        let contrast = (0..self.classes).map(|own| if own == class { 1.0 } else { against }).collect_vec();
        let add = |mut sum: Heatmap, own: Heatmap| {
            sum.values.iter_mut().zip(own.values).for_each(|(sum, value)| *sum += value);
            sum
        };
        let mut heat = self.probes.iter().map(|probe| probe.grad_cam(rgb, &contrast)).reduce(add).expect("a network");
        let highest = heat.values.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        heat.values.iter_mut().for_each(|value| *value /= highest);
        heat
    }
}

/// One last layer that gives the sum of the networks' calibrated logits.
fn summed<'a>(networks: impl Iterator<Item = &'a Network>) -> Classifier {
    let mut sum = Classifier { matrix: Vec::new(), bias: Vec::new() };
    for Network { classifier, temperature, .. } in networks {
        for (sums, own) in [(&mut sum.matrix, &classifier.matrix), (&mut sum.bias, &classifier.bias)] {
            sums.resize(own.len(), 0.0);
            sums.iter_mut().zip(own).for_each(|(sum, value)| *sum += value / *temperature as f32);
        }
    }
    sum
}
