//! Decides, before any tile arrives, where everything lives and how each layer is computed.
//!
//! The arena starts with zeros, which windows read in place of padding. Then come the padded tile, the slots that the
//! layers share, and scratch space. Offsets are in bytes.

use std::ops::Range;

use super::{round, winograd};
use crate::Precision;
use crate::cpu::isa::Kernels;
use crate::cpu::kernel::{COLUMN_GROUP, WORD, panel_width};
use crate::graph::{Access, Layer, Network, Square, assign_slots};

/// A block of rows, read again for every panel, should take about this much of the second-level cache.
const BLOCK_BYTES: usize = 256 << 10;

/// Wider layers have so few pixels that fetching Winograd's larger weights costs more than it saves.
const WINOGRAD_CHANNELS: usize = 256;

/// Steps of the fine plane in one of the coarse plane.
pub const FINE_STEPS: f32 = 8.0;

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
    /// With 2, each pixel's channels are followed by what rounding left out of them. See [`planes`].
    pub planes: usize,
    /// Where its first pixel goes, and the pixels from each line to the next.
    pub output: usize,
    pub row_pixels: usize,
    pub scratch: usize,
    pub filters: Filters,
    pub work: Work,
}

pub enum Work {
    Pixels,
    /// The `residual` is an offset and a number of planes, of which only the coarse one is read.
    Direct {
        windows: Windows,
        block_rows: usize,
        residual: Option<(usize, usize)>,
        averaged: bool,
    },
    Pooled {
        windows: Windows,
        pool: Square,
        unpooled_side: usize,
    },
    Winograd(winograd::Input),
}

/// Where the window of each output pixel lies, as runs of words called taps.
#[derive(Default)]
pub struct Windows {
    /// The length of each tap.
    pub words: Vec<usize>,
    /// For each pixel, the start of each tap.
    pub starts: Vec<u32>,
}

/// A layer's constants, as panels of `width` filters in the order of their use.
#[derive(Clone, Copy, Default)]
pub struct Filters {
    pub start: usize,
    pub width: usize,
    /// The length of one filter.
    pub words: usize,
    /// Panels for the same channels: one, or one for each of Winograd's points.
    pub points: usize,
}

impl Filters {
    /// Rows before a panel's weights: the biases, the scales of the sums, and the scales of the residual.
    pub const HEADER: usize = 3;

    pub fn panel_bytes(&self) -> usize {
        (Self::HEADER + self.words) * self.width * WORD
    }

    /// The offset of the panel whose first channel is `column`.
    pub fn panel(&self, column: usize, point: usize) -> usize {
        self.start + (column / self.width * self.points + point) * self.panel_bytes()
    }
}

/// Eight bits are too few for the stem: its rounding would outweigh all other error on pale tiles, whose faint edges
/// share a scale with black on white. Its pooled output is small, so a second plane costs little.
fn planes(kernels: &Kernels, layer: &Layer) -> usize {
    if kernels.precision == Precision::Int8 && layer.pool.is_some() { 2 } else { 1 }
}

impl Step {
    /// The pixels that one tap takes from this step's output. Three channels would fill few words, so a tap on the
    /// padded tile is a whole line of the window.
    pub fn tap_pixels(&self, window: Square) -> usize {
        if matches!(self.work, Work::Pixels) { window.size } else { 1 }
    }

    pub fn tap_words(&self, kernels: &Kernels, window: Square) -> usize {
        (self.tap_pixels(window) * self.channels * self.planes * kernels.element).div_ceil(WORD)
    }
}

impl Plan {
    pub fn new(kernels: &Kernels, network: &Network) -> Self {
        let layers = &network.layers;
        let on_tile = layers.iter().flat_map(|layer| &layer.branches).filter(|branch| branch.input == 0);
        let border = on_tile.map(|branch| branch.window.padding()).max().unwrap_or(0);
        let padded_side = layers[0].side + 2 * border;
        let zeros = layers.iter().map(|layer| layer.channels * WORD).max().unwrap_or(0).next_multiple_of(64);
        // The last tap may run a little past the last pixel.
        let image = zeros..zeros + (padded_side * padded_side + 1) * 3 * kernels.element;
        let (outputs, scratch) = place_layers(kernels, layers, image.end.next_multiple_of(64));
        let first_pixel = image.start + (border * padded_side + border) * 3 * kernels.element;
        let padding_pixel = round::activations(kernels.precision, &network.pixel_mean);
        let mut plan = Self { steps: Vec::new(), constant_bytes: 0, arena_bytes: scratch, image, padding_pixel };
        for (index, layer @ &Layer { side, channels, .. }) in layers.iter().enumerate() {
            let (output, row_pixels) = if index == 0 { (first_pixel, padded_side) } else { (outputs[index], side) };
            let (planes, filters) = (planes(kernels, layer), Filters::default());
            let mut step = Step { side, channels, planes, output, row_pixels, scratch, filters, work: Work::Pixels };
            if index > 0 {
                plan.convolution(kernels, layer, index == layers.len() - 1, &mut step);
            }
            plan.steps.push(step);
        }
        assert!(u32::try_from(plan.arena_bytes).is_ok());
        plan
    }

    /// Chooses the work of a layer's `step`, and reserves its constants and its scratch space.
    fn convolution(&mut self, kernels: &Kernels, layer: &Layer, averaged: bool, step: &mut Step) {
        assert!(layer.channels.is_multiple_of(COLUMN_GROUP));
        let reads: Vec<_> = layer.branches.iter().map(|branch| (&self.steps[branch.input], branch.window)).collect();
        let width = panel_width(layer.channels, kernels.widest_panel);
        let (mut words, mut points, mut scratch_bytes) = (0, 1, 0);
        step.work = match (&reads[..], layer.pool) {
            (_, Some((pool, unpooled_side))) => {
                assert!(pool.size <= pool.stride + 1, "pooling windows may share one line at most");
                scratch_bytes = pool.size * unpooled_side.next_multiple_of(2) * width * WORD;
                Work::Pooled { windows: windows(kernels, &reads, unpooled_side), pool, unpooled_side }
            }
            (
                &[
                    (
                        input @ Step { channels: COLUMN_GROUP..=WINOGRAD_CHANNELS, planes: 1, .. },
                        Square { size: 3, stride: 1 },
                    ),
                ],
                _,
            ) if layer.residual.is_none() && !averaged => {
                let input = winograd::Input::new(kernels, input);
                (words, points) = (input.words, winograd::patch_side(kernels.precision).pow(2));
                scratch_bytes = points * (winograd::point_stride(words) + winograd::point_stride(width)) * WORD;
                Work::Winograd(input)
            }
            _ => {
                let pixels = layer.side * layer.side;
                let channels: usize = reads.iter().map(|(input, _)| input.channels * input.planes).sum();
                let blocks = (pixels * channels * kernels.element).div_ceil(BLOCK_BYTES);
                // Twelve rows make whole register tiles of either height.
                let block_rows = pixels.div_ceil(blocks).next_multiple_of(12);
                let residual = layer.residual.map(|layer| (self.steps[layer].output, self.steps[layer].planes));
                Work::Direct { windows: windows(kernels, &reads, layer.side), block_rows, residual, averaged }
            }
        };
        if let Work::Direct { windows, .. } | Work::Pooled { windows, .. } = &step.work {
            words = windows.words.iter().sum();
        }
        step.filters = Filters { start: self.constant_bytes, width, words, points };
        self.constant_bytes = step.filters.panel(layer.channels, 0);
        self.arena_bytes = self.arena_bytes.max(step.scratch + scratch_bytes);
    }
}

/// The taps of an image of one `side` that slides windows over earlier steps.
fn windows(kernels: &Kernels, reads: &[(&Step, Square)], side: usize) -> Windows {
    let mut windows = Windows::default();
    for &(input, window) in reads {
        windows.words.extend(vec![input.tap_words(kernels, window); window.size.pow(2) / input.tap_pixels(window)]);
    }
    for (y, x) in (0..side).flat_map(|y| (0..side).map(move |x| (y, x))) {
        for &(input, window) in reads {
            let offset = |y, x| (y * input.row_pixels + x) * input.channels * input.planes * kernels.element;
            for down in 0..window.size {
                if let Work::Pixels = input.work {
                    let corner = input.output - offset(window.padding(), window.padding());
                    windows.starts.push((corner + offset(y * window.stride + down, x * window.stride)) as u32);
                    continue;
                }
                for across in 0..window.size {
                    let source = window.source(y, down, input.side).zip(window.source(x, across, input.side));
                    windows.starts.push(source.map_or(0, |(y, x)| input.output + offset(y, x)) as u32);
                }
            }
        }
    }
    // The kernel takes rows in pairs, so it may start one past the last.
    windows.starts.extend(vec![0; windows.words.len()]);
    windows
}

/// The offset of each layer's output, in slots from `start` on, and where those slots end.
fn place_layers(kernels: &Kernels, layers: &[Layer], start: usize) -> (Vec<usize>, usize) {
    let access = |Layer { branches, residual, .. }: &Layer| {
        let inputs: Vec<_> = branches.iter().map(|branch| branch.input).collect();
        let may_overwrite =
            residual.filter(|&residual| !inputs.contains(&residual) && planes(kernels, &layers[residual]) == 1);
        Access { reads: inputs.into_iter().chain(*residual).collect(), may_overwrite }
    };
    let slots = assign_slots(&layers.iter().map(access).collect::<Vec<_>>(), &[0]);
    let mut sizes = vec![0; layers.len()];
    // The tile has a place of its own.
    for (layer, &slot) in layers.iter().zip(&slots).skip(1) {
        let bytes = layer.side.pow(2).next_multiple_of(2) * layer.channels * planes(kernels, layer) * kernels.element;
        sizes[slot] = bytes.next_multiple_of(64).max(sizes[slot]);
    }
    let offset = |slot: usize| start + sizes[..slot].iter().sum::<usize>();
    (slots.iter().map(|&slot| offset(slot)).collect(), offset(layers.len()))
}
