//! Decides, before any tile arrives, where everything lives and how each layer is computed.
//!
//! The arena starts with zeros, which windows read in place of padding. Then come the padded tile, the slots that the
//! layers share, and Winograd's scratch space. Offsets are in bytes.

use std::ops::Range;

use super::{pack, winograd};
use crate::Precision;
use crate::cpu::isa::Kernels;
use crate::cpu::kernel::{COLUMN_GROUP, WORD, panel_width};
use crate::graph::{Access, Convolution, Layer, LayerKind, Network, Window, assign_slots};

/// Max pooling takes this many channels at a time.
pub const POOL_CHANNELS: usize = 64;

/// A block of rows, read again for every panel, should take about this much of the second-level cache.
const BLOCK_BYTES: usize = 256 << 10;

pub struct Plan {
    /// One for each layer.
    pub steps: Vec<Step>,
    pub constant_bytes: usize,
    pub arena_bytes: usize,
    /// The tile with its padding, and the bytes of a pixel that is zero once normalised.
    pub image: Range<usize>,
    pub padding_pixel: Vec<u8>,
}

pub struct Step {
    pub side: usize,
    pub channels: usize,
    /// Where its first pixel goes, and the pixels from each line to the next.
    pub output: usize,
    pub row_pixels: usize,
    pub work: Work,
}

pub enum Work {
    Pixels,
    MaxPool(Windows),
    Direct { windows: Windows, block_rows: usize, residual: Option<usize>, averaged: bool, filters: Filters },
    Winograd { input: usize, input_channels: usize, scratch: usize, filters: Filters },
}

/// Where the window of each output pixel lies, as runs of words called taps.
#[derive(Default)]
pub struct Windows {
    /// The length of each tap.
    pub words: Vec<usize>,
    /// For each pixel, the start of each tap.
    pub starts: Vec<u32>,
}

/// A convolution's constants: for each channel a bias, a scale and a scale for the residual; then panels of weights.
#[derive(Clone, Copy)]
pub struct Filters {
    pub vectors: usize,
    pub panels: usize,
    pub panel_width: usize,
    pub panel_bytes: usize,
}

/// The weights of one tap of a branch. A line of the padded tile is one tap, as three channels would fill few words.
pub fn tap_length(kernels: &Kernels, input: &Layer, window: Window) -> usize {
    let pixels = if matches!(input.kind, LayerKind::Pixels) { window.size } else { 1 };
    (pixels * input.channels).next_multiple_of(WORD / kernels.element)
}

impl Plan {
    pub fn new(kernels: &Kernels, network: &Network) -> Self {
        let layers = &network.layers;
        let border = branches(layers).filter(|branch| branch.input == 0).map(|branch| branch.window.padding());
        let border = border.max().unwrap_or(0);
        let padded_side = layers[0].side + 2 * border;
        let zeros = layers.iter().map(|layer| layer.channels * WORD).max().unwrap_or(0).next_multiple_of(64);
        // The last tap may run a little past the last pixel.
        let image = zeros..zeros + (padded_side * padded_side + 1) * 3 * kernels.element;
        let (outputs, scratch) = place_layers(layers, kernels.element, image.end.next_multiple_of(64));
        let first_pixel = image.start + (border * padded_side + border) * 3 * kernels.element;
        let mut plan = Self {
            steps: Vec::new(),
            constant_bytes: 0,
            arena_bytes: scratch,
            image,
            padding_pixel: pack::activations(kernels.precision, &network.pixel_mean),
        };
        for (index, layer @ &Layer { side, channels, .. }) in layers.iter().enumerate() {
            let (mut output, mut row_pixels) = (outputs[index], side);
            let work = match &layer.kind {
                LayerKind::Pixels => {
                    (output, row_pixels) = (first_pixel, padded_side);
                    Work::Pixels
                }
                &LayerKind::MaxPool { input, window } => {
                    assert!(channels.is_multiple_of(POOL_CHANNELS));
                    Work::MaxPool(plan.windows(kernels, layers, &[(input, window)], side))
                }
                LayerKind::Convolution(convolution) => plan.convolution(kernels, layers, convolution, scratch),
            };
            plan.steps.push(Step { side, channels, output, row_pixels, work });
        }
        assert!(u32::try_from(plan.arena_bytes).is_ok());
        plan
    }

    /// Plans the next layer, which is this `convolution`.
    fn convolution(&mut self, kernels: &Kernels, layers: &[Layer], convolution: &Convolution, scratch: usize) -> Work {
        let Layer { side, channels, .. } = layers[self.steps.len()];
        let averaged = self.steps.len() == layers.len() - 1;
        let reads: Vec<_> = convolution.branches.iter().map(|branch| (branch.input, branch.window)).collect();
        if let [(input @ 1.., Window { size: 3, stride: 1 })] = reads[..]
            && kernels.precision == Precision::F32
            && convolution.residual.is_none()
            && !averaged
        {
            let input_channels = layers[input].channels;
            let filters = self.filters(kernels, channels, winograd::POINTS * input_channels);
            let needed = winograd::scratch_bytes(input_channels, filters.panel_width);
            self.arena_bytes = self.arena_bytes.max(scratch + needed);
            return Work::Winograd { input: self.steps[input].output, input_channels, scratch, filters };
        }
        let windows = self.windows(kernels, layers, &reads, side);
        let filters = self.filters(kernels, channels, windows.words.iter().sum());
        let row_channels: usize = reads.iter().map(|&(input, _)| layers[input].channels).sum();
        let blocks = (side * side * row_channels * kernels.element).div_ceil(BLOCK_BYTES);
        // Twelve rows make whole register tiles of either height.
        let block_rows = (side * side).div_ceil(blocks).next_multiple_of(12);
        let residual = convolution.residual.map(|layer| self.steps[layer].output);
        Work::Direct { windows, block_rows, residual, averaged, filters }
    }

    /// Reserves the constants of `channels` filters, each of `words`.
    fn filters(&mut self, kernels: &Kernels, channels: usize, words: usize) -> Filters {
        assert!(channels.is_multiple_of(COLUMN_GROUP));
        let (vectors, panel_width) = (self.constant_bytes, panel_width(channels, kernels.widest_panel));
        let panels = vectors + 3 * channels * WORD;
        self.constant_bytes = panels + channels * words * WORD;
        Filters { vectors, panels, panel_width, panel_bytes: panel_width * words * WORD }
    }

    /// The taps of an output of one `side` that slides windows over earlier layers.
    fn windows(&self, kernels: &Kernels, layers: &[Layer], reads: &[(usize, Window)], side: usize) -> Windows {
        let taps_across = |input: usize, window: Window| if input == 0 { 1 } else { window.size };
        let mut windows = Windows::default();
        for &(input, window) in reads {
            let words = tap_length(kernels, &layers[input], window) * kernels.element / WORD;
            windows.words.extend(vec![words; window.size * taps_across(input, window)]);
        }
        for (y, x) in (0..side).flat_map(|y| (0..side).map(move |x| (y, x))) {
            for &(input, window) in reads {
                let step = &self.steps[input];
                let offset = |y: usize, x: usize| (y * step.row_pixels + x) * step.channels * kernels.element;
                for down in 0..window.size {
                    for across in 0..taps_across(input, window) {
                        let start = if input == 0 {
                            let corner = step.output - offset(window.padding(), window.padding());
                            corner + offset(y * window.stride + down, x * window.stride)
                        } else {
                            let source = window.source(y, down, step.side).zip(window.source(x, across, step.side));
                            source.map_or(0, |(y, x)| step.output + offset(y, x))
                        };
                        windows.starts.push(start as u32);
                    }
                }
            }
        }
        windows.starts.resize((side * side).next_multiple_of(2) * windows.words.len(), 0);
        windows
    }
}

fn branches(layers: &[Layer]) -> impl Iterator<Item = &crate::graph::Branch> {
    layers.iter().flat_map(|layer| match &layer.kind {
        LayerKind::Convolution(convolution) => &convolution.branches[..],
        _ => &[],
    })
}

/// The offset of each layer's output, in slots from `start` on, and where those slots end.
fn place_layers(layers: &[Layer], element: usize, start: usize) -> (Vec<usize>, usize) {
    let access = |layer: &Layer| match &layer.kind {
        LayerKind::Pixels => Access { reads: vec![], may_overwrite: None },
        LayerKind::MaxPool { input, .. } => Access { reads: vec![*input], may_overwrite: None },
        LayerKind::Convolution(Convolution { branches, residual }) => {
            let inputs: Vec<_> = branches.iter().map(|branch| branch.input).collect();
            let may_overwrite = residual.filter(|residual| !inputs.contains(residual));
            Access { reads: inputs.into_iter().chain(*residual).collect(), may_overwrite }
        }
    };
    let slots = assign_slots(&layers.iter().map(access).collect::<Vec<_>>(), &[0]);
    let mut sizes = vec![0; layers.len()];
    // The tile has a place of its own.
    for (layer, &slot) in layers.iter().zip(&slots).skip(1) {
        let bytes = (layer.side * layer.side).next_multiple_of(2) * layer.channels * element;
        sizes[slot] = bytes.next_multiple_of(64).max(sizes[slot]);
    }
    let offset = |slot: usize| start + sizes[..slot].iter().sum::<usize>();
    (slots.iter().map(|&slot| offset(slot)).collect(), offset(layers.len()))
}
