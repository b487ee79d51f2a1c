//! Turns a graph into steps. A convolution or a linear layer takes in the batch norm, the shortcut and the ReLU after
//! it.

use super::constants::Packer;
use super::plan::Operand::{self, Absent};
use super::plan::{Convolution, GROUP, Product, Role, Step, Work, width};
use crate::Error;
use crate::graph::{Averaging, Graph, Network, Op, Shape, Value, Window};

const WARP: usize = 32;

/// What the `window` kernel does with its pixels.
#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Highest,
    MeanWithPadding,
    MeanInside,
    MeanOfShare,
    Depthwise,
}

/// The steps from a tile's bytes to its features, whose constants go to the `packer`. Fails if its weights do not fit.
pub fn lower(network: &Network, packer: &mut Packer) -> Result<Vec<Step>, Error> {
    let Network { graph, features, pixel_mean, pixel_std, .. } = network;
    let results = vec![Absent; graph.nodes.len()];
    let mut lowering = Lowering { graph, packer, results, steps: Vec::new() };
    let pixels = network.side().pow(2);
    let count = network.feature_count();
    let bytes = lowering.push(Work::Upload, &[], 3 * pixels);
    let normalise = kernel("pixels", pixels, &[], &[*pixel_mean, *pixel_std].concat());
    lowering.results[0] = lowering.push(normalise, &[bytes], lowering.bytes(&graph.nodes[0].shape));
    let (order, _) = graph.schedule(&[*features]);
    let mut chains = Vec::new();
    let mut absorbed = vec![false; graph.nodes.len()];
    for &value in order[1..].iter().rev() {
        if !absorbed[value.0] {
            chains.push(Chain::ending_in(graph, value, &mut absorbed));
        }
    }
    for chain in chains.iter().rev() {
        lowering.results[chain.end.0] = lowering.lower(chain)?;
    }
    let last = lowering.results[features.0];
    lowering.push(kernel("features", count, &[count, width(count)], &[]), &[last], 4 * count);

    Ok(lowering.steps)
}

fn kernel(name: &'static str, threads: usize, sizes: &[usize], factors: &[f32]) -> Work {
    Work::Kernel { name, threads, sizes: sizes.iter().map(|&size| size as isize).collect(), factors: factors.to_vec() }
}

/// Nodes that make one step: an operator, then a batch norm or a scale, a shortcut and a ReLU. Each may be missing.
struct Chain {
    end: Value,
    /// The operator, or else what the rest is applied to.
    start: Value,
    computes_start: bool,
    norm: Option<Value>,
    shortcut: Option<Value>,
    relu: bool,
}

impl Chain {
    /// Marks the nodes before the `end` that are `absorbed` into it.
    fn ending_in(graph: &Graph, end: Value, absorbed: &mut [bool]) -> Self {
        let readers = |value| graph.nodes.iter().flat_map(|node| &node.inputs).filter(|&&read| read == value).count();
        let is_own = |value| value == end || readers(value) == 1;
        let mut start = end;
        let mut take = |wanted: fn(&Op) -> bool, place: fn(&Graph, &[Value]) -> usize| {
            let taken = start;
            let inputs = &graph[start].inputs;
            (wanted(&graph[taken].op) && is_own(taken)).then(|| {
                let place = place(graph, inputs);
                (absorbed[taken.0], start) = (true, inputs[place]);
                (taken, inputs.get(1 - place).copied())
            })
        };
        let relu = take(|op| *op == Op::Relu, |_, _| 0).is_some();
        // The branch is the term that is computed last, and the other is the shortcut.
        let sum = take(|op| *op == Op::Add, |_, terms| usize::from(terms[1].0 > terms[0].0));
        let norm = take(|op| matches!(op, Op::BatchNorm { .. } | Op::Scale), |_, _| 0).map(|(norm, _)| norm);
        let fits = match graph[start].op {
            // A scale's gains can be so small that f16 weights times them would vanish.
            Op::Conv(_) | Op::Linear => norm.is_none_or(|norm| graph[norm].op != Op::Scale),
            Op::MaxPool(_) => sum.is_none() && norm.is_none(),
            _ => start == end,
        };
        let computes_start = fits && is_own(start);
        absorbed[start.0] |= computes_start;
        Self { end, start, computes_start, norm, shortcut: sum.and_then(|(_, other)| other), relu }
    }
}

struct Lowering<'a, 'b> {
    graph: &'a Graph,
    packer: &'a mut Packer<'b>,
    /// For each node that ends a chain, its step.
    results: Vec<Operand>,
    steps: Vec<Step>,
}

impl Lowering<'_, '_> {
    fn push(&mut self, work: Work, reads: &[Operand], bytes: usize) -> Operand {
        let can_overflow = match work {
            Work::Kernel { name, .. } => ["affine", "window", "layer_norm", "swiglu"].contains(&name),
            Work::Convolution(_) | Work::Product(Product { role: Role::Dense { .. }, .. }) => true,
            _ => false,
        };
        let reads = std::array::from_fn(|place| reads.get(place).copied().unwrap_or(Absent));
        self.steps.push(Step { work, reads, bytes, can_overflow });
        Operand::Result(self.steps.len() - 1)
    }

    fn bytes(&self, shape: &Shape) -> usize {
        shape.rows() * width(shape.channels()) * self.packer.number_bytes()
    }

    fn lower(&mut self, chain: &Chain) -> Result<Operand, Error> {
        let graph = self.graph;
        let &Chain { start, norm, relu, .. } = chain;
        let inputs = &graph[start].inputs;
        let shape = &graph[start].shape;
        let rows = shape.rows();
        let channels = shape.channels();
        let bytes = self.bytes(shape);
        let row = width(channels);
        let groups = width(channels) / GROUP;
        let shortcut = chain.shortcut.map_or(Absent, |shortcut| self.results[shortcut.0]);
        if !chain.computes_start {
            let [gains, biases] = match norm {
                Some(scale) if graph[scale].op == Op::Scale => [self.packer.rows(graph[scale].inputs[1])?, Absent],
                Some(norm) => self.packer.norm(norm)?,
                None => [Absent; 2],
            };
            let work = kernel("affine", rows * groups, &[groups, relu.into()], &[]);
            return Ok(self.push(work, &[self.results[start.0], gains, biases, shortcut], bytes));
        }
        let x = self.results[inputs[0].0];
        let from = &graph[inputs[0]].shape;
        let slide = |reduction, window| self::slide(reduction, window, from, shape.side(), relu);
        let (work, reads) = match graph[start].op {
            Op::Conv(_) | Op::Linear => return self.layer(chain, shortcut),
            Op::Attention { heads } => return Ok(self.attention(x, from, shape, heads)),
            Op::Concat => return Ok(self.concatenate(inputs, shape)),
            Op::Depthwise(window) => (slide(Reduction::Depthwise, window), vec![x, self.packer.taps(inputs[1])?]),
            Op::MaxPool(window) => (slide(Reduction::Highest, window), vec![x]),
            Op::Average(Averaging::WithPadding(window)) => (slide(Reduction::MeanWithPadding, window), vec![x]),
            Op::Average(Averaging::Inside(window)) => (slide(Reduction::MeanInside, window), vec![x]),
            Op::Average(Averaging::Adaptive) => (slide(Reduction::MeanOfShare, Window::POINT), vec![x]),
            Op::Tokens => (
                kernel("tokens", rows * groups, &[groups, rows, rows - from.rows()], &[]),
                vec![x, self.packer.rows(inputs[1])?, self.packer.rows(inputs[2])?],
            ),
            Op::TokenMean(ref tokens) => {
                (kernel("token_mean", groups, &[groups, from.rows(), tokens.start, tokens.end], &[]), vec![x])
            }
            Op::LayerNorm { epsilon } => (
                kernel("layer_norm", rows * WARP, &[channels, row], &[epsilon]),
                vec![x, self.packer.rows(inputs[1])?, self.packer.rows(inputs[2])?],
            ),
            Op::Gelu => (kernel("gelu", rows * groups, &[], &[]), vec![x]),
            Op::SwiGlu => (kernel("swiglu", rows * row, &[channels, row, width(from.channels())], &[]), vec![x]),
            ref op => unreachable!("no encoder has {op:?} by itself"),
        };
        Ok(self.push(work, &reads, bytes))
    }

    fn layer(&mut self, &Chain { start, norm, relu, .. }: &Chain, shortcut: Operand) -> Result<Operand, Error> {
        let node = &self.graph[start];
        let [filters, biases] = self.packer.layer(start, norm)?;
        let mut x = self.results[node.inputs[0].0];
        let from = &self.graph[node.inputs[0]].shape;
        let shape = &node.shape;
        let sides = [from, shape].map(Shape::side);
        let widths = [from, shape].map(|shape| width(shape.channels()));
        let work = match node.op {
            // cuDNN cannot start inside an image, so the pixels that this 1×1 kernel reads are picked out first.
            Op::Conv(window) if window.padding[0] < 0 => {
                let picked = shape.rows() * widths[0] * self.packer.number_bytes();
                x = self.push(slide(Reduction::MeanWithPadding, window, from, sides[1], false), &[x], picked);
                Work::Convolution(Convolution { window: Window::POINT, sides: [sides[1]; 2], widths, relu })
            }
            Op::Conv(window) if window.size != [sides[0]; 2] || window.padding != [0; 2] => {
                Work::Convolution(Convolution { window, sides, widths, relu })
            }
            // A kernel that covers its image is a dense layer too.
            _ => {
                let rows = shape.rows();
                let depth = from.rows() / shape.rows() * widths[0];
                Work::Product(Product { rows, depth, columns: widths[1], role: Role::Dense { relu } })
            }
        };
        Ok(self.push(work, &[x, filters, biases, shortcut], self.bytes(shape)))
    }

    fn concatenate(&mut self, parts: &[Value], shape: &Shape) -> Operand {
        let mut so_far = Absent;
        let mut start = 0;
        let joined = width(shape.channels());
        for &part in parts {
            let channels = self.graph[part].shape.channels();
            let span = if start + channels == shape.channels() { joined - start } else { channels };
            let work = kernel("place", shape.rows() * span, &[channels, width(channels), start, span, joined], &[]);
            so_far = self.push(work, &[self.results[part.0], so_far], self.bytes(shape));
            start += channels;
        }
        so_far
    }

    fn attention(&mut self, qkv: Operand, from: &Shape, shape: &Shape, heads: usize) -> Operand {
        let channels = shape.channels();
        let number_bytes = self.packer.number_bytes();
        let rows = shape.rows();
        let tokens = from.rows();
        let size = channels / heads;
        let padded = width(size);
        let columns = width(tokens);
        let [queries, keys, values] = [(0, rows), (1, columns), (2, columns)].map(|(part, rows)| {
            let numbers = heads * rows * padded;
            let row = width(from.channels());
            let work = kernel("split_heads", numbers, &[heads, size, padded, rows, tokens, row, part * channels], &[]);
            self.push(work, &[qkv], numbers * number_bytes)
        });
        let role = Role::Scores { heads, scale: (size as f32).sqrt().recip() };
        let scores = heads * rows * columns;
        let mut x =
            self.push(Work::Product(Product { rows, depth: padded, columns, role }), &[queries, keys], 4 * scores);
        x = self.push(kernel("softmax", heads * rows * WARP, &[tokens, columns], &[]), &[x], scores * number_bytes);
        let mixture = Product { rows, depth: columns, columns: padded, role: Role::Mixture { heads } };
        x = self.push(Work::Product(mixture), &[x, values], heads * rows * padded * number_bytes);
        let row = width(channels);
        self.push(kernel("join_heads", rows * row, &[heads, size, padded, rows, row], &[]), &[x], self.bytes(shape))
    }
}

/// The `window` kernel, from an image of some shape to one of some `side`.
fn slide(
    reduction: Reduction,
    Window { size, stride, padding }: Window,
    from: &Shape,
    side: usize,
    relu: bool,
) -> Work {
    let groups = width(from.channels()) / GROUP;
    let sizes = [reduction as usize, groups, from.side(), side, size[0], size[1], stride].map(|size| size as isize);
    let sizes = [&sizes[..], &padding, &[relu.into()]].concat();
    Work::Kernel { name: "window", threads: side * side * groups, sizes, factors: Vec::new() }
}
