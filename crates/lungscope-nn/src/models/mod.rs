//! The architectures, each written once as a function that builds a graph.

mod attention;
mod resnet;
mod tiny;

pub use attention::{HeadSpec, Projection};

use crate::Weights;
use crate::graph::{Graph, Leading, Value};

/// A network that turns a tile into features.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    /// ResNet-50 as far as `layer3`, with timm's parameter names: the 1,024 features that CLAM uses.
    ResNet50Layer3,
    /// Three strided convolutions and 64 features, for demonstrations and tests.
    Tiny,
}

impl Architecture {
    /// Untrained weights, the same on every machine for one seed.
    pub fn seeded_weights(self, seed: u64) -> Weights {
        // No weight depends on the side of the tile.
        self.graph(1).0.seeded_weights(seed)
    }

    /// The graph for RGB tiles of one side, and its features.
    pub(crate) fn graph(self, side: usize) -> (Graph, Value) {
        let mut graph = Graph::default();
        let image = graph.input(Leading::Items, &[side, side, 3]);
        let features = match self {
            Self::ResNet50Layer3 => resnet::resnet50_to_layer3(&mut graph, image),
            Self::Tiny => tiny::tiny(&mut graph, image),
        };
        (graph, features)
    }
}
