//! The layers that architectures are built from.

use super::{Averaging, Graph, Init, Kernel, LeadingAxis, Op, Shape, Value, Window};

impl Graph {
    pub fn input(&mut self, leading: LeadingAxis, dims: &[usize]) -> Value {
        let index = self.nodes.iter().filter(|node| matches!(node.op, Op::Input(_))).count();
        self.push(Op::Input(index), &[], Shape { leading: Some(leading), dims: dims.to_vec() })
    }

    /// Lets a probe find a `value`.
    pub fn name(&mut self, name: &str, value: Value) -> Value {
        self.layers.push((name.into(), value));
        value
    }

    pub(super) fn parameter(&mut self, layer: &str, part: &str, dims: &[usize], start: Init, learnt: bool) -> Value {
        self.push(Op::Parameter { name: format!("{layer}.{part}"), start, learnt }, &[], Shape::fixed(dims))
    }

    /// Adds an operator that slides a window over its first input.
    fn slide(&mut self, op: impl Fn(Window) -> Op, inputs: &[Value], kernel: Kernel, channels: usize) -> Value {
        let (window, side) = kernel.place(self[inputs[0]].shape.side());
        self.push(op(window), inputs, Shape { leading: Some(LeadingAxis::Items), dims: vec![side, side, channels] })
    }

    /// The weight of the next convolution, drawn with a variance of 2 over the `fan`, counted in channels.
    fn filters(&mut self, name: &str, [outputs, inputs]: [usize; 2], kernel: Kernel, fan: usize) -> Value {
        let [height, width] = kernel.size;
        let start = Init::Uniform((6.0 / (fan * height * width) as f32).sqrt());
        self.depth += 1;
        self.parameter(name, "weight", &[outputs, inputs, height, width], start, self.depth > self.frozen_depth)
    }

    /// With no bias, and He's initial weights.
    pub fn conv(&mut self, name: &str, image: Value, channels: usize, kernel: Kernel) -> Value {
        let inputs = self[image].shape.channels();
        let weight = self.filters(name, [channels, inputs], kernel, inputs);
        let output = self.slide(Op::Conv, &[image, weight], kernel, channels);
        self.name(name, output)
    }

    /// With a bias, and Glorot's initial weights, as in Keras.
    pub fn conv_with_bias(&mut self, name: &str, image: Value, channels: usize, kernel: Kernel) -> Value {
        let inputs = self[image].shape.channels();
        let weight = self.filters(name, [channels, inputs], kernel, inputs + channels);
        let bias = self.parameter(name, "bias", &[channels], Init::Constant(0.0), self.depth > self.frozen_depth);
        let output = self.slide(Op::Conv, &[image, weight, bias], kernel, channels);
        self.name(name, output)
    }

    pub fn depthwise(&mut self, name: &str, image: Value, kernel: Kernel) -> Value {
        let channels = self[image].shape.channels();
        // No ReLU follows, so half of He's variance keeps the scale.
        let weight = self.filters(name, [channels, 1], kernel, 2);
        let output = self.slide(Op::Depthwise, &[image, weight], kernel, channels);
        self.name(name, output)
    }

    pub fn batch_norm(&mut self, name: &str, image: Value, epsilon: f32) -> Value {
        let channels = self[image].shape.channels();
        let learns = self.norms_learn && self.depth > self.frozen_depth;
        let mut inputs = vec![image];
        for (part, start, learnt) in
            [("weight", 1.0, learns), ("bias", 0.0, learns), ("running_mean", 0.0, false), ("running_var", 1.0, false)]
        {
            inputs.push(self.parameter(name, part, &[channels], Init::Constant(start), learnt));
        }
        inputs.extend(learns.then(|| self.push(Op::Moments, &[image], Shape::fixed(&[2, channels]))));
        self.map(Op::BatchNorm { epsilon }, &inputs)
    }

    /// The same before a ReLU as after it, and cheaper, so architectures pool first.
    pub fn max_pool(&mut self, image: Value, kernel: Kernel) -> Value {
        self.slide(Op::MaxPool, &[image], kernel, self[image].shape.channels())
    }

    pub fn average_pool(&mut self, image: Value, kernel: Kernel, over: fn(Window) -> Averaging) -> Value {
        self.slide(|window| Op::Average(over(window)), &[image], kernel, self[image].shape.channels())
    }

    /// PyTorch's adaptive average pooling.
    pub fn resize(&mut self, image: Value, side: usize) -> Value {
        let dims = vec![side, side, self[image].shape.channels()];
        self.push(Op::Average(Averaging::Adaptive), &[image], Shape { leading: Some(LeadingAxis::Items), dims })
    }

    pub fn global_mean(&mut self, image: Value) -> Value {
        let dims = vec![self[image].shape.channels()];
        self.push(Op::Average(Averaging::Adaptive), &[image], Shape { leading: Some(LeadingAxis::Items), dims })
    }

    /// With PyTorch's initial weights.
    pub fn linear(&mut self, name: &str, rows: Value, width: usize) -> Value {
        let start = self.pytorch_start(rows);
        self.dense(name, rows, width, start, Some(start))
    }

    pub fn linear_without_bias(&mut self, name: &str, rows: Value, width: usize) -> Value {
        self.dense(name, rows, width, self.pytorch_start(rows), None)
    }

    /// A linear layer with Glorot's initial weights, as in Keras.
    pub fn glorot_linear(&mut self, name: &str, rows: Value, width: usize) -> Value {
        let start = Init::Uniform((6.0 / (self[rows].shape.channels() + width) as f32).sqrt());
        self.dense(name, rows, width, start, Some(Init::Constant(0.0)))
    }

    fn pytorch_start(&self, rows: Value) -> Init {
        Init::Uniform((self[rows].shape.channels() as f32).sqrt().recip())
    }

    fn dense(&mut self, name: &str, rows: Value, width: usize, weight: Init, bias: Option<Init>) -> Value {
        let mut inputs =
            vec![rows, self.parameter(name, "weight", &[width, self[rows].shape.channels()], weight, true)];
        inputs.extend(bias.map(|start| self.parameter(name, "bias", &[width], start, true)));
        self.push(Op::Linear, &inputs, self[rows].shape.with_channels(width))
    }

    pub fn relu(&mut self, x: Value) -> Value {
        self.map(Op::Relu, &[x])
    }

    pub fn tanh(&mut self, x: Value) -> Value {
        self.map(Op::Tanh, &[x])
    }

    pub fn sigmoid(&mut self, x: Value) -> Value {
        self.map(Op::Sigmoid, &[x])
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        assert_eq!(self[a].shape, self[b].shape);
        self.map(Op::Add, &[a, b])
    }

    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        assert_eq!(self[a].shape, self[b].shape);
        self.map(Op::Mul, &[a, b])
    }

    pub fn dropout(&mut self, x: Value, rate: f32) -> Value {
        if rate == 0.0 { x } else { self.map(Op::Dropout { rate, mask: self.nodes.len() as u32 }, &[x]) }
    }

    pub fn concat(&mut self, parts: &[Value]) -> Value {
        let shape = self[parts[0]].shape.with_channels(self.channels_of(parts));
        assert!(parts.iter().all(|&part| self[part].shape.side() == shape.side()));

        self.push(Op::Concat, parts, shape)
    }

    pub(super) fn channels_of(&self, parts: &[Value]) -> usize {
        parts.iter().map(|&part| self[part].shape.channels()).sum()
    }

    /// The mean of each segment's rows, weighted by the softmax of their scores.
    pub fn softmax_pool(&mut self, scores: Value, rows: Value) -> Value {
        let shares = self.map(Op::SegmentSoftmax, &[scores]);
        self.push(
            Op::SegmentSum,
            &[shares, rows],
            Shape { leading: Some(LeadingAxis::Segments), ..self[rows].shape.clone() },
        )
    }

    /// The mean over rows of `-sum(targets * log_softmax(logits))`, where the targets are a new input.
    pub fn cross_entropy(&mut self, logits: Value) -> Value {
        let Shape { leading, dims } = self[logits].shape.clone();
        let targets = self.input(leading.expect("logits come in rows"), &dims);
        self.push(Op::CrossEntropy, &[logits, targets], Shape::fixed(&[1]))
    }
}
