//! Xception (Chollet 2017, figure 5).

use crate::graph::{Graph, Kernel, Value};

const EPSILON: f32 = 1e-5;

pub fn xception(graph: &mut Graph, image: Value) -> Value {
    let mut x = image;
    for (number, channels, stride) in [(1, 32, 2), (2, 64, 1)] {
        x = graph.conv(&format!("conv{number}"), x, channels, Kernel::valid(3, stride));
        x = graph.batch_norm(&format!("bn{number}"), x, EPSILON);
        x = graph.relu(x);
        graph.name(&format!("act{number}"), x);
    }
    for number in 1..=12 {
        let widths: &[usize] = match number {
            1 => &[128, 128],
            2 => &[256, 256],
            3 => &[728, 728],
            12 => &[728, 1024],
            _ => &[728, 728, 728],
        };
        x = block(graph, number, x, widths);
    }
    for (number, channels) in [(3, 1536), (4, 2048)] {
        x = separable(graph, &format!("conv{number}"), &format!("bn{number}"), x, channels);
        x = graph.relu(x);
        graph.name(&format!("act{number}"), x);
    }
    x
}

/// Separable convolutions of some `widths`, and a shortcut. A block that adds channels also halves the image.
fn block(graph: &mut Graph, number: usize, input: Value, widths: &[usize]) -> Value {
    // timm numbers every ReLU, convolution and batch norm in one series. The first block has had its ReLU already.
    let mut x = input;
    let mut index = usize::from(number > 1);
    let name = |part: &str| format!("block{number}.{part}");
    for &channels in widths {
        if index > 0 {
            x = graph.relu(x);
        }
        x = separable(graph, &name(&format!("rep.{index}")), &name(&format!("rep.{}", index + 1)), x, channels);
        index += 3;
    }
    let mut shortcut = input;
    let channels = graph[x].shape.channels();
    if graph[input].shape.channels() != channels {
        x = graph.max_pool(x, Kernel::padded(3, 2));
        shortcut = graph.conv(&name("skip"), input, channels, Kernel::valid(1, 2));
        shortcut = graph.batch_norm(&name("skipbn"), shortcut, EPSILON);
    }
    x = graph.add(x, shortcut);
    graph.name(&format!("block{number}"), x)
}

fn separable(graph: &mut Graph, name: &str, norm: &str, mut x: Value, channels: usize) -> Value {
    x = graph.depthwise(&format!("{name}.conv1"), x, Kernel::padded(3, 1));
    x = graph.conv(&format!("{name}.pointwise"), x, channels, Kernel::valid(1, 1));
    graph.batch_norm(norm, x, EPSILON)
}
