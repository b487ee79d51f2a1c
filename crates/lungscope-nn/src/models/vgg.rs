//! VGG (Simonyan and Zisserman 2015, table 1), with its dense layers written as convolutions, as in timm.

use crate::graph::{Graph, Kernel, Value};

/// With some number of `convolutions` in each stage.
pub fn vgg(graph: &mut Graph, image: Value, convolutions: [usize; 5]) -> Value {
    // timm numbers every convolution, ReLU and pool in one series.
    let (mut x, mut number) = (image, 0);
    for (count, channels) in convolutions.into_iter().zip([64, 128, 256, 512, 512]) {
        for index in 1..=count {
            x = graph.conv_with_bias(&format!("features.{number}"), x, channels, Kernel::padded(3, 1));
            if index == count {
                x = graph.max_pool(x, Kernel::valid(2, 2));
                number += 1;
            }
            x = graph.relu(x);
            number += 2;
        }
    }
    if graph[x].shape.side() < 7 {
        x = graph.resize(x, 7);
    }
    for (name, size) in [("pre_logits.fc1", 7), ("pre_logits.fc2", 1)] {
        x = graph.conv_with_bias(name, x, 4096, Kernel::valid(size, 1));
        x = graph.relu(x);
    }
    x
}
