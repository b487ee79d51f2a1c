//! NASNet-A with 6 cells a stage and 4,032 features (Zoph et al. 2018, figure 4), as timm has it.

use crate::graph::{Averaging, Graph, Kernel, Value};

const EPSILON: f32 = 1e-3;

pub fn nasnet_large(graph: &mut Graph, image: Value) -> Value {
    let mut x = graph.conv("conv0.conv", image, 96, Kernel::valid(3, 2));
    x = graph.batch_norm("conv0.bn", x, EPSILON);

    let mut cell = Cell { graph, name: "cell_stem_0".into(), channels: 42 };
    let squeezed = cell.squeeze("conv_1x1", x);
    let mut previous = cell.reduction(squeezed, x);
    cell = Cell { graph, name: "cell_stem_1".into(), channels: 84 };
    let squeezed = cell.squeeze("conv_1x1", previous);
    let halved = cell.halve(x);
    x = cell.reduction(squeezed, halved);

    for (stage, channels) in [168, 336, 672].into_iter().enumerate() {
        if stage > 0 {
            cell = Cell { graph, name: format!("reduction_cell_{}", stage - 1), channels };
            let left = cell.squeeze("conv_prev_1x1", previous);
            let right = cell.squeeze("conv_1x1", x);
            x = cell.reduction(right, left);
        }
        for index in 0..6 {
            cell = Cell { graph, name: format!("cell_{}", 6 * stage + index), channels };
            let left = if index == 0 { cell.halve(previous) } else { cell.squeeze("conv_prev_1x1", previous) };
            let right = cell.squeeze("conv_1x1", x);
            previous = x;
            x = cell.normal(right, left);
        }
    }
    x = graph.relu(x);
    graph.name("act", x)
}

struct Cell<'a> {
    graph: &'a mut Graph,
    name: String,
    channels: usize,
}

impl Cell<'_> {
    /// From the last cell's output `h` and the output `p` of the one before.
    fn normal(&mut self, h: Value, p: Value) -> Value {
        let pairs = [
            [self.separable("0_left", h, 5, 1), self.separable("0_right", p, 3, 1)],
            [self.separable("1_left", p, 5, 1), self.separable("1_right", p, 3, 1)],
            [self.average(h, 1), p],
            [self.average(p, 1), self.average(p, 1)],
            [self.separable("4_left", h, 3, 1), h],
        ];
        let [a, b, c, d, e] = pairs.map(|[left, right]| self.graph.add(left, right));
        self.finish(&[p, a, b, c, d, e])
    }

    fn reduction(&mut self, h: Value, p: Value) -> Value {
        let highest = self.graph.max_pool(h, Kernel::same(3, 2));
        let pairs = [
            [self.separable("0_left", h, 5, 2), self.separable("0_right", p, 7, 2)],
            [highest, self.separable("1_right", p, 7, 2)],
            [self.average(h, 2), self.separable("2_right", p, 5, 2)],
        ];
        let [a, b, c] = pairs.map(|[left, right]| self.graph.add(left, right));
        let pairs = [[self.average(a, 1), b], [self.separable("4_left", a, 3, 1), highest]];
        let [d, e] = pairs.map(|[left, right]| self.graph.add(left, right));
        self.finish(&[b, c, d, e])
    }

    fn finish(&mut self, parts: &[Value]) -> Value {
        let joined = self.graph.concat(parts);
        self.graph.name(&self.name, joined)
    }

    /// ReLU, a separable convolution and batch norm, twice.
    fn separable(&mut self, part: &str, mut x: Value, size: usize, stride: usize) -> Value {
        let name = format!("{}.comb_iter_{part}", self.name);
        for (number, stride) in [(1, stride), (2, 1)] {
            x = self.graph.relu(x);
            x = self.graph.depthwise(
                &format!("{name}.separable_{number}.depthwise_conv2d"),
                x,
                Kernel::same(size, stride),
            );
            x = self.graph.conv(
                &format!("{name}.separable_{number}.pointwise_conv2d"),
                x,
                self.channels,
                Kernel::valid(1, 1),
            );
            x = self.graph.batch_norm(&format!("{name}.bn_sep_{number}"), x, EPSILON);
        }
        x
    }

    fn average(&mut self, x: Value, stride: usize) -> Value {
        self.graph.average_pool(x, Kernel::same(3, stride), Averaging::Inside)
    }

    /// Brings an input to the cell's channels.
    fn squeeze(&mut self, part: &str, mut x: Value) -> Value {
        x = self.graph.relu(x);
        x = self.graph.conv(&format!("{}.{part}.conv", self.name), x, self.channels, Kernel::valid(1, 1));
        self.graph.batch_norm(&format!("{}.{part}.bn", self.name), x, EPSILON)
    }

    /// Brings an input from before a reduction to the cell's channels and side.
    fn halve(&mut self, mut x: Value) -> Value {
        x = self.graph.relu(x);
        let paths = [(1, Kernel::valid(1, 2)), (2, Kernel::ODD_PIXELS)].map(|(path, kernel)| {
            self.graph.conv(&format!("{}.path_{path}.conv", self.name), x, self.channels / 2, kernel)
        });
        x = self.graph.concat(&paths);
        self.graph.batch_norm(&format!("{}.final_path_bn", self.name), x, EPSILON)
    }
}
