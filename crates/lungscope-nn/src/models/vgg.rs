//! VGG (Simonyan and Zisserman 2015, table 1), with its dense layers written as convolutions, as in timm.

use crate::graph::{Graph, Kernel, Value};
use crate::{Tensor, Weights};

/// The side of the last pool that the published dense layers read.
pub const PUBLISHED_POOL: usize = 7;

/// With some number of `convolutions` in each stage, and a first dense layer that reads a `pool` of some side.
pub fn vgg(graph: &mut Graph, image: Value, convolutions: [usize; 5], pool: usize) -> Value {
    // timm numbers every convolution, ReLU and pool in one series.
    let mut names = (0..).map(|number| format!("features.{number}"));
    let mut x = image;
    let mut name = || names.next().unwrap_or_default();
    for (count, channels) in convolutions.into_iter().zip([64, 128, 256, 512, 512]) {
        for _ in 0..count {
            x = graph.conv_with_bias(&name(), x, channels, Kernel::padded(3, 1));
            x = graph.relu(x);
            graph.name(&name(), x);
        }
        x = graph.max_pool(x, Kernel::valid(2, 2));
        graph.name(&name(), x);
    }
    if graph[x].shape.side() < pool {
        x = graph.resize(x, pool);
    }
    for (number, size) in [(1, pool), (2, 1)] {
        x = graph.conv_with_bias(&format!("pre_logits.fc{number}"), x, 4096, Kernel::valid(size, 1));
        x = graph.relu(x);
        graph.name(&format!("pre_logits.act{number}"), x);
    }
    x
}

/// Published `weights` for a last pool of one pixel, or nothing if they are not of the published shape.
///
/// timm repeats that pixel over the first dense layer's kernel, which is the same as summing the kernel.
pub fn for_one_pixel(weights: &Weights) -> Option<Weights> {
    const FIRST_DENSE: &str = "pre_logits.fc1.weight";
    let kernels = weights.tensors.get(FIRST_DENSE)?;
    let &[outputs, inputs, PUBLISHED_POOL, PUBLISHED_POOL] = kernels.shape() else { return None };
    let sums = kernels.values().chunks(PUBLISHED_POOL.pow(2)).map(|kernel| kernel.iter().sum()).collect();
    let mut weights = weights.clone();
    weights.tensors.insert(FIRST_DENSE.into(), Tensor::new(vec![outputs, inputs, 1, 1], sums));
    Some(weights)
}
