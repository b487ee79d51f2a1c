//! ResNet (He et al. 2016, table 1), with the stride on the 3×3 convolution as in torchvision and timm.

use crate::graph::{Graph, Kernel, Value};

const EPSILON: f32 = 1e-5;

/// The channels, kernel size and stride of each convolution in a block of some width and stride.
type Block = fn(usize, usize) -> Vec<(usize, usize, usize)>;

pub fn basic(width: usize, stride: usize) -> Vec<(usize, usize, usize)> {
    vec![(width, 3, stride), (width, 3, 1)]
}

pub fn bottleneck(width: usize, stride: usize) -> Vec<(usize, usize, usize)> {
    vec![(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
}

/// With some number of `blocks` in each stage.
pub fn resnet(graph: &mut Graph, image: Value, block: Block, blocks: &[usize]) -> Value {
    let mut x = graph.conv("conv1", image, 64, Kernel::padded(7, 2));
    x = graph.batch_norm("bn1", x, EPSILON);
    x = graph.max_pool(x, Kernel::padded(3, 2));
    x = graph.relu(x);
    for (stage, &count) in blocks.iter().enumerate() {
        for index in 0..count {
            let stride = if stage > 0 && index == 0 { 2 } else { 1 };
            x = residual(graph, &format!("layer{}.{index}", stage + 1), x, &block(64 << stage, stride), stride);
        }
        graph.name(&format!("layer{}", stage + 1), x);
    }
    x
}

fn residual(
    graph: &mut Graph,
    name: &str,
    input: Value,
    convolutions: &[(usize, usize, usize)],
    stride: usize,
) -> Value {
    let mut x = input;
    for (number, &(channels, size, stride)) in (1..).zip(convolutions) {
        if number > 1 {
            x = graph.relu(x);
        }
        x = graph.conv(&format!("{name}.conv{number}"), x, channels, Kernel::padded(size, stride));
        x = graph.batch_norm(&format!("{name}.bn{number}"), x, EPSILON);
    }
    let mut shortcut = input;
    let channels = graph[x].shape.channels();
    if graph[input].shape.channels() != channels {
        shortcut = graph.conv(&format!("{name}.downsample.0"), input, channels, Kernel::valid(1, stride));
        shortcut = graph.batch_norm(&format!("{name}.downsample.1"), shortcut, EPSILON);
    }
    x = graph.add(x, shortcut);
    x = graph.relu(x);
    graph.name(name, x)
}
