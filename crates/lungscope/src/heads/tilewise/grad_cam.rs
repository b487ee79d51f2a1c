//! Grad-CAM: which parts of a tile or a CT view spoke for a tile model's answer.

use itertools::{Itertools, izip};
use lungscope_nn::{Heatmap, Precision, Probe, Weights};

use super::predict::{NetworkEncoder, TilePredictor};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::encoder::{self, EncoderIdentity};
use crate::heads::shared::linear_layer::LinearLayer;

/// All of a model's networks, opened at one layer.
pub(crate) struct GradCam {
    pub layer: String,
    classes: usize,
    /// One for each distinct encoder.
    probes: Vec<Probe>,
}

impl GradCam {
    /// Without a `layer`, it takes the last that has more than one pixel. Nothing unless the encoders are CNNs.
    pub(super) fn new(predictor: &TilePredictor, layer: Option<&str>, context: &Context) -> Result<Option<Self>> {
        let EncoderIdentity { architecture, input, .. } = predictor.encoder_of_fold(0).spec.encoder;
        if layer.is_none() && architecture.layers().is_empty() {
            return Ok(None);
        }
        let layer = layer.map_or_else(|| architecture.last_spatial_layer(input as usize), String::from);
        let probe = |encoder: &NetworkEncoder| {
            // One last layer gives the sum of the calibrated logits of all networks with this encoder.
            let networks = predictor.networks.iter().filter(|network| network.encoder.id() == encoder.id());
            let summed = LinearLayer::sum(networks.map(|network| (&network.layer, network.temperature as f32)));
            let mut weights: Weights = std::sync::Arc::unwrap_or_clone(encoder.fetch_weights(context)?);
            weights.tensors.extend(summed.to_weights().tensors);
            Probe::new(context.device, &encoder::spec(architecture, input, Precision::F32), &weights, &layer)
                .map_err(|cause| Error::Request(cause.to_string()))
        };
        let probes = predictor.encoders().map(probe).try_collect()?;
        Ok(Some(Self { layer, classes: predictor.classes.leaves.len(), probes }))
    }

    /// What speaks for `class` against the others, from 0 to 1 within this picture.
    pub fn heat(&self, rgb: &[u8], class: usize) -> Heatmap {
        // Softmax ignores what all logits share, so training leaves that part as noise.
        let mut contrast = vec![-1.0 / (self.classes - 1) as f32; self.classes];
        contrast[class] = 1.0;
        let add = |mut sum: Heatmap, next: Heatmap| {
            izip!(&mut sum.values, next.values).for_each(|(sum, value)| *sum += value);
            sum
        };
        let mut heat = self.probes.iter().map(|probe| probe.grad_cam(rgb, &contrast)).reduce(add).expect("a network");
        let highest = heat.values.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        heat.values.iter_mut().for_each(|value| *value /= highest);
        heat
    }
}
