//! ResNet (He et al. 2016, table 1), with the stride on the 3×3 convolution as in torchvision and timm.

use crate::graph::{Graph, Value};

pub fn resnet50_to_layer3(graph: &mut Graph, image: Value) -> Value {
    let mut x = graph.conv("conv1", image, 64, 7, 2);
    x = graph.batch_norm("bn1", x);
    x = graph.relu(x);
    x = graph.max_pool(x, 3, 2);
    for (layer, blocks, width, stride) in [("layer1", 3, 64, 1), ("layer2", 4, 128, 2), ("layer3", 6, 256, 2)] {
        for block in 0..blocks {
            x = bottleneck(graph, &format!("{layer}.{block}"), x, width, if block == 0 { stride } else { 1 });
        }
    }
    graph.global_mean(x)
}

fn bottleneck(graph: &mut Graph, block: &str, input: Value, width: usize, stride: usize) -> Value {
    let conv_norm = |graph: &mut Graph, conv: &str, norm: &str, x, channels, size, stride| {
        let x = graph.conv(&format!("{block}.{conv}"), x, channels, size, stride);
        graph.batch_norm(&format!("{block}.{norm}"), x)
    };
    let mut x = conv_norm(graph, "conv1", "bn1", input, width, 1, 1);
    x = graph.relu(x);
    x = conv_norm(graph, "conv2", "bn2", x, width, 3, stride);
    x = graph.relu(x);
    x = conv_norm(graph, "conv3", "bn3", x, 4 * width, 1, 1);
    let shortcut = if graph[input].shape == graph[x].shape {
        input
    } else {
        conv_norm(graph, "downsample.0", "downsample.1", input, 4 * width, 1, stride)
    };
    x = graph.add(x, shortcut);
    graph.relu(x)
}
