//! A look inside a trained network: one layer's features, and Grad-CAM (Selvaraju et al. 2017).

use rayon::prelude::*;

use crate::device::{CompiledSubgraphs, ImageBatch};
use crate::graph::{Shape, Subgraph};
use crate::trainer::CLASSIFIER;
use crate::{Device, EncoderSpec, Error, Weights};

const FEATURES: usize = 0;
const GRAD_CAM: usize = 1;

/// Pixels that go through the network together. Small tiles share a pass over the weights.
const PIXELS_AT_ONCE: usize = 1 << 15;

/// How much each pixel of a layer's map speaks for a class.
#[derive(Clone, Debug, PartialEq)]
pub struct Heatmap {
    /// The side of the map, which covers the tile.
    pub side: usize,
    /// Line by line from the top. They are never negative, and are not scaled to any range.
    pub values: Vec<f32>,
}

/// One named layer of a trained network, in f32, for any number of threads at once.
pub struct Probe {
    views: Box<dyn CompiledSubgraphs>,
    layer: Shape,
    side: usize,
    classes: usize,
}

impl Probe {
    /// For Grad-CAM the `weights` must include the classifier, as those of a [`NetworkTrainer`](crate::NetworkTrainer) do.
    ///
    /// Fails if the `layer` is not among [`Architecture::layers`](crate::Architecture::layers), the spec is beyond
    /// its limits, or the weights do not fit.
    pub fn new(device: &dyn Device, spec: &EncoderSpec, weights: &Weights, layer: &str) -> Result<Self, Error> {
        let network = spec.network()?;
        let architecture = spec.architecture;
        architecture.require_gradients("probed")?;
        let mut graph = network.graph.clone();
        let Some(&(_, map)) = graph.layers.iter().find(|(name, _)| name.eq_ignore_ascii_case(layer.trim())) else {
            let known = architecture.layers().join(", ");
            return Err(Error::Setting(format!("{architecture} has no layer `{layer}`; choose from {known}")));
        };
        let classes = weights.tensors.get(&format!("{CLASSIFIER}.bias")).map_or(0, |bias| bias.values().len());
        let mut outputs = vec![vec![graph.global_mean(map)]];
        if classes > 0 {
            let logits = graph.linear(CLASSIFIER, network.features, classes);
            let gradient = graph.gradient_at(map, logits);
            outputs.push(vec![map, graph.global_mean(gradient)]);
        }
        let layer = graph[map].shape.clone();
        let views = outputs.into_iter().map(|outputs| Subgraph { graph: graph.clone(), outputs }).collect();
        Ok(Self {
            views: device.views(views, &network, &architecture.adapt(weights)?)?,
            layer,
            side: spec.side,
            classes,
        })
    }

    /// How many features each tile gives.
    pub fn width(&self) -> usize {
        self.layer.channels()
    }

    /// For each tile, the layer's output averaged over its pixels. A tile's features do not depend on the others.
    ///
    /// Panics unless `rgb` holds whole tiles of side × side × 3 bytes.
    pub fn features(&self, rgb: &[u8]) -> Vec<f32> {
        let batches = rgb.par_chunks(PIXELS_AT_ONCE.div_ceil(self.side.pow(2)) * self.side.pow(2) * 3);
        batches.flat_map_iter(|rgb| self.views.run(FEATURES, &ImageBatch::tiles(rgb, self.side)).remove(0)).collect()
    }

    /// The Grad-CAM of the sum of the logits, each times its class's weight.
    ///
    /// Panics unless `rgb` holds one tile, and the network has a classifier, with a weight here for each class.
    pub fn grad_cam(&self, rgb: &[u8], class_weights: &[f32]) -> Heatmap {
        let batch = ImageBatch { given: class_weights, ..ImageBatch::tiles(rgb, self.side) };
        assert!(
            batch.images == 1 && self.classes > 0 && class_weights.len() == self.classes,
            "one tile, and a weight for each class"
        );
        let results = self.views.run(GRAD_CAM, &batch);
        let heat = |pixel: &[f32]| pixel.iter().zip(&results[1]).map(|(a, b)| a * b).sum::<f32>().max(0.0);
        Heatmap { side: self.layer.side(), values: results[0].chunks(self.width()).map(heat).collect() }
    }
}
