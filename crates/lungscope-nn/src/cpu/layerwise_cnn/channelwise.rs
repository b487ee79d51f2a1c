//! The operators that slide a window over each channel by itself: depthwise convolution and pooling.

use super::layout::{ImageLayout, Images};
use super::run::Output;
use super::threads::Threads;
use crate::cpu::simd::{FloatArithmetic, FloatElement, FloatVector, vectorise};
use crate::graph::{Averaging, Window};

/// An input position that an output position reads, along one axis.
#[derive(Clone, Copy)]
struct Tap {
    position: usize,
    /// What it adds to the index of the filter's row.
    filter_row: usize,
    /// Its weight in an average.
    weight: f32,
}

/// For each axis and each output position, the taps that fall inside the image.
#[derive(Default)]
pub struct WindowTaps {
    axes: [Vec<Vec<Tap>>; 2],
    /// The positions in the whole window.
    area: usize,
}

impl WindowTaps {
    pub fn window(window: Window, input: ImageLayout, output: ImageLayout) -> Self {
        let taps = |axis: usize, written: usize| {
            let entry = |tap: usize| {
                let position =
                    usize::try_from(window.position(axis, written, tap)).ok().filter(|&at| at < input.side)?;
                Some(Tap {
                    position,
                    filter_row: tap * [window.size[1], 1][axis],
                    weight: 1.0 / window.size[axis] as f32,
                })
            };
            (0..window.size[axis]).filter_map(entry).collect()
        };
        let axes = [0, 1].map(|axis| (0..output.side).map(|written| taps(axis, written)).collect());
        Self { axes, area: window.size[0] * window.size[1] }
    }

    pub fn average(averaging: Averaging, input: ImageLayout, output: ImageLayout) -> Self {
        let mut taps = match averaging {
            Averaging::WithPadding(window) => return Self::window(window, input, output),
            Averaging::Inside(window) => Self::window(window, input, output),
            Averaging::Adaptive => {
                let span = |written: usize| {
                    written * input.side / output.side..((written + 1) * input.side).div_ceil(output.side)
                };
                let taps =
                    |written| span(written).map(|position| Tap { position, filter_row: 0, weight: 0.0 }).collect();
                Self { axes: [(); 2].map(|()| (0..output.side).map(taps).collect()), area: 0 }
            }
        };
        for taps in taps.axes.iter_mut().flatten() {
            let weight = 1.0 / taps.len() as f32;
            taps.iter_mut().for_each(|entry| entry.weight = weight);
        }
        taps
    }

    /// The taps that carry gradients back to the `input`.
    pub fn reversed(self, input: ImageLayout) -> Self {
        let reverse = |axis: Vec<Vec<Tap>>| {
            let mut reversed = vec![Vec::new(); input.side];
            for (position, taps) in axis.into_iter().enumerate() {
                taps.into_iter().for_each(|entry| reversed[entry.position].push(Tap { position, ..entry }));
            }
            reversed
        };
        Self { axes: self.axes.map(reverse), ..self }
    }

    /// Lists what pixel `x` of a `line` of the batch reads, as offsets into the `input` and into the filter.
    #[inline(always)]
    fn list(&self, line: Line, x: usize, input: ImageLayout, reads: &mut Vec<Tap>) {
        reads.clear();
        for down in &self.axes[0][line.y] {
            let start = (line.image * input.side + down.position) * input.side;
            reads.extend(self.axes[1][x].iter().map(|across| Tap {
                position: (start + across.position) * input.stride,
                filter_row: (down.filter_row + across.filter_row) * input.stride,
                weight: down.weight * across.weight,
            }));
        }
    }
}

#[derive(Clone, Copy)]
struct Line {
    image: usize,
    y: usize,
}

impl Line {
    fn new(index: usize, layout: ImageLayout) -> Self {
        Self { image: index / layout.side, y: index % layout.side }
    }
}

/// Sums each window, weighted by the `filter` or else by the taps' own weights.
pub fn weighted_sum<A: FloatArithmetic>(
    ops: A,
    taps: &WindowTaps,
    input: Images<A::Element>,
    filter: Option<&[f32]>,
    out: Output<A::Element>,
) {
    let layout = out.layout;
    out.threads.chunks(out.data, layout.line(), &|start, written| {
        let line = Line::new(start / layout.line(), layout);
        let mut reads = Vec::new();
        vectorise!(ops, {
            for (x, pixel) in written.chunks_mut(layout.stride).enumerate() {
                taps.list(line, x, input.layout, &mut reads);
                let mut channel = 0;
                while channel < layout.stride {
                    channel += match (layout.stride - channel) / A::LANES {
                        4.. => sum_vectors::<A, 4>(ops, &reads, input.data, filter, pixel, channel),
                        3 => sum_vectors::<A, 3>(ops, &reads, input.data, filter, pixel, channel),
                        2 => sum_vectors::<A, 2>(ops, &reads, input.data, filter, pixel, channel),
                        _ => sum_vectors::<A, 1>(ops, &reads, input.data, filter, pixel, channel),
                    };
                }
            }
        });
    });
}

/// Sums `V` vectors at once, to hide the latency of the additions, and returns the channels done.
#[inline(always)]
fn sum_vectors<A: FloatArithmetic, const V: usize>(
    ops: A,
    reads: &[Tap],
    input: &[A::Element],
    filter: Option<&[f32]>,
    pixel: &mut [A::Element],
    channel: usize,
) -> usize {
    let mut sums = [ops.splat(0.0); V];
    for read in reads {
        let values = &input[read.position + channel..][..V * A::LANES];
        let weights = filter.map(|filter| &filter[read.filter_row + channel..][..V * A::LANES]);
        for (index, sum) in sums.iter_mut().enumerate() {
            let weight = if let Some(weights) = weights {
                ops.load_f32(weights, index * A::LANES)
            } else {
                ops.splat(read.weight)
            };
            *sum = ops.load(values, index * A::LANES).mul_add(weight, *sum);
        }
    }
    for (index, sum) in sums.into_iter().enumerate() {
        sum.store(pixel, channel + index * A::LANES);
    }
    V * A::LANES
}

/// The gradient of a depthwise filter.
pub fn weight_gradient<A: FloatArithmetic>(
    ops: A,
    taps: &WindowTaps,
    gradient: Images<A::Element>,
    input: Images<A::Element>,
    threads: Threads,
) -> Vec<f32> {
    let layout = gradient.layout;
    let lines = gradient.count * gradient.layout.side;
    threads.sum(lines, lines.div_ceil(32), taps.area * layout.stride, &|lines, sums| {
        vectorise!(ops, {
            for index in lines.clone() {
                let line = Line::new(index, layout);
                let gradients = &gradient.data[index * layout.line()..][..layout.line()];
                for channel in (0..layout.stride).step_by(A::LANES) {
                    for down in &taps.axes[0][line.y] {
                        let values =
                            &input.data[(line.image * input.layout.side + down.position) * input.layout.line()..];
                        for (x, across) in taps.axes[1].iter().enumerate() {
                            let gradient = ops.load(gradients, x * layout.stride + channel);
                            for across in across {
                                let value = across.position * layout.stride;
                                let at = (down.filter_row + across.filter_row) * layout.stride + channel;
                                gradient
                                    .mul_add(ops.load(values, value + channel), ops.load_f32(sums, at))
                                    .store_f32(sums, at);
                            }
                        }
                    }
                }
            }
        });
    })
}

#[inline(always)]
fn maximum<A: FloatArithmetic>(ops: A, reads: &[Tap], input: &[A::Element], channel: usize) -> FloatVector<A> {
    let mut maximum = ops.splat(f32::NEG_INFINITY);
    for read in reads {
        maximum = maximum.max(ops.load(input, read.position + channel));
    }
    maximum
}

pub fn max_pool<A: FloatArithmetic>(ops: A, taps: &WindowTaps, input: Images<A::Element>, out: Output<A::Element>) {
    let layout = out.layout;
    out.threads.chunks(out.data, layout.line(), &|start, written| {
        let line = Line::new(start / layout.line(), layout);
        let mut reads = Vec::new();
        vectorise!(ops, {
            for x in 0..layout.side {
                taps.list(line, x, input.layout, &mut reads);
                for channel in (0..layout.stride).step_by(A::LANES) {
                    maximum(ops, &reads, input.data, channel).store(written, x * layout.stride + channel);
                }
            }
        });
    });
}

/// Each gradient goes to the first maximum in its window, as in PyTorch.
pub fn max_pool_gradient<A: FloatArithmetic>(
    ops: A,
    taps: &WindowTaps,
    gradient: Images<A::Element>,
    input: Images<A::Element>,
    out: Output<A::Element>,
) {
    let layout = out.layout;
    let pooled = gradient.layout;
    out.threads.chunks(out.data, layout.len(), &|start, written| {
        let gradients = &gradient.data[start / layout.len() * pooled.len()..];
        let values = &input.data[start..];
        let mut reads = Vec::new();
        let mut cleared = 0;
        vectorise!(ops, {
            for y in 0..pooled.side {
                // Lines are cleared just before they are needed, so that they are still in the cache.
                let reached = taps.axes[0][y].last().map_or(cleared, |last| (last.position + 1) * layout.line());
                written[cleared..reached].fill(A::Element::from_f32(0.0));
                cleared = reached;
                for x in 0..pooled.side {
                    taps.list(Line { image: 0, y }, x, layout, &mut reads);
                    for channel in (0..layout.stride).step_by(A::LANES) {
                        let maximum = maximum(ops, &reads, values, channel);
                        let mut remaining = ops.load(gradients, (y * pooled.side + x) * layout.stride + channel);
                        for read in &reads {
                            let at = read.position + channel;
                            let passed_on = remaining.where_greater(maximum, ops.load(values, at));
                            (ops.load(written, at) + (remaining - passed_on)).store(written, at);
                            remaining = passed_on;
                        }
                    }
                }
            }
        });
        written[cleared..].fill(A::Element::from_f32(0.0));
    });
}
