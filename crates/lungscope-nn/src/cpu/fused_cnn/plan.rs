//! Decides, before any tile arrives, which kernel computes each layer and where everything lies in memory.
//!
//! The arena starts with zeros, which windows read in place of padding. Then come the padded tile, the slots that the
//! layers share, and scratch space. Offsets are in bytes. The kernels trust them, so a plan cannot be changed once made.

use std::ops::Range;

use super::winograd;
use crate::Precision;
use crate::cpu::dispatch::{AnyArithmetic, Format};
use crate::cpu::gemm::{COLUMN_MULTIPLE, WORD_BYTES, panel_width};
use crate::cpu::quantise;
use crate::graph::{Access, FusedLayer, Network, SquareWindow, assign_slots};

/// A block of rows is read again for every panel, so it should take about this much of the L2 cache.
const BLOCK_BYTES: usize = 256 << 10;

/// Layers with more channels have so few pixels that fetching Winograd's larger weights costs more than it saves.
const MAX_WINOGRAD_CHANNELS: usize = 256;

/// Quantisation steps of the fine plane in one step of the coarse plane. See [`planes`].
pub const FINE_STEPS: f32 = 8.0;

const CACHE_LINE: usize = 64;

pub struct Plan {
    arithmetic: AnyArithmetic,
    /// One for each layer.
    steps: Vec<Step>,
    constant_bytes: usize,
    arena_bytes: usize,
    /// Where the tile lies in the arena, with its padding.
    padded_tile: Range<usize>,
    /// The bytes of the pixel that is zero once normalised.
    padding_pixel: Vec<u8>,
}

pub struct Step {
    pub side: usize,
    pub channels: usize,
    /// With 2, each pixel's channels are followed by their rounding remainders. See [`planes`].
    pub planes: usize,
    /// The offset of its first pixel.
    pub output: usize,
    /// Pixels from one line of its output to the next.
    pub line_pixels: usize,
    /// The offset of the scratch space.
    pub scratch: usize,
    pub filters: PackedFilters,
    pub kernel: Kernel,
}

pub enum Kernel {
    /// The first step, which copies the tile into the arena.
    CopyTile,
    Direct {
        windows: Indirection,
        /// Pixels that are multiplied by every panel before the next ones are.
        block_rows: usize,
        residual: Option<Residual>,
        /// Whether this is the last layer, whose mean is the features.
        averaged: bool,
    },
    Pooled {
        windows: Indirection,
        pool: SquareWindow,
        unpooled_side: usize,
    },
    Winograd(winograd::Input),
}

/// The earlier output that a layer adds to its own. Only its coarse plane is read.
#[derive(Clone, Copy)]
pub struct Residual {
    pub offset: usize,
    pub planes: usize,
}

/// An indirection table, which takes the place of im2col. It says where the window of each output pixel lies, as runs
/// of words called taps.
#[derive(Default)]
pub struct Indirection {
    /// The length of each tap.
    pub words: Vec<usize>,
    /// For each pixel, the offset of each tap.
    pub starts: Vec<u32>,
}

/// Where a layer's constants lie: as panels of `width` filters, in the order of their use.
#[derive(Clone, Copy, Default)]
pub struct PackedFilters {
    pub start: usize,
    pub width: usize,
    /// The length of one filter.
    pub words: usize,
    /// Panels for the same channels: one, or one for each of Winograd's points.
    pub points: usize,
}

impl PackedFilters {
    /// Rows before a panel's weights: the biases, the scales of the sums, and the scales of the residual.
    pub const HEADER_ROWS: usize = 3;

    pub fn panel_bytes(&self) -> usize {
        (Self::HEADER_ROWS + self.words) * self.width * WORD_BYTES
    }

    /// The offset of the panel whose first channel is `column`.
    pub fn panel_offset(&self, column: usize, point: usize) -> usize {
        self.start + (column / self.width * self.points + point) * self.panel_bytes()
    }
}

/// In int8 the stem's output is stored in two planes: a coarse one, and a fine one with what rounding left out.
///
/// With eight bits, its rounding would outweigh all other error on pale tiles, whose faint edges share a scale with
/// black on white. Its pooled output is small, so a second plane costs little.
fn planes(format: Format, layer: &FusedLayer) -> usize {
    if format.precision == Precision::Int8 && layer.pool.is_some() { 2 } else { 1 }
}

impl Step {
    /// The pixels in one tap on this step's output. The tile's three channels would fill few words, so there a tap is
    /// a whole line of the window.
    pub fn tap_pixels(&self, window: SquareWindow) -> usize {
        if matches!(self.kernel, Kernel::CopyTile) { window.size } else { 1 }
    }

    pub fn tap_words(&self, format: Format, window: SquareWindow) -> usize {
        (self.tap_pixels(window) * self.channels * self.planes * format.element_bytes).div_ceil(WORD_BYTES)
    }

    fn suits_winograd(&self, window: SquareWindow) -> bool {
        let channels = COLUMN_MULTIPLE..=MAX_WINOGRAD_CHANNELS;
        window.size == 3 && window.stride == 1 && self.planes == 1 && channels.contains(&self.channels)
    }
}

impl Plan {
    /// Panics if the shapes of the network's fused layers do not fit together.
    pub fn new(arithmetic: AnyArithmetic, network: &Network) -> Self {
        let format = arithmetic.format();
        let layers = &network.layers;
        check_shapes(layers);

        let on_tile = layers.iter().flat_map(|layer| &layer.branches).filter(|branch| branch.input == 0);
        let border = on_tile.map(|branch| branch.window.padding()).max().unwrap_or(0);
        let padded_side = layers[0].side + 2 * border;
        let pixel_bytes = 3 * format.element_bytes;
        let max_channels = layers.iter().map(|layer| layer.channels).max().unwrap_or(0);
        let zero_bytes = (max_channels * WORD_BYTES).next_multiple_of(CACHE_LINE);
        // One pixel more, because the last tap is rounded up to whole words.
        let padded_tile = zero_bytes..zero_bytes + (padded_side * padded_side + 1) * pixel_bytes;
        let first_pixel = padded_tile.start + (border * padded_side + border) * pixel_bytes;
        let (outputs, scratch) = place_layers(format, layers, padded_tile.end.next_multiple_of(CACHE_LINE));

        let mut plan = Self {
            arithmetic,
            steps: Vec::new(),
            constant_bytes: 0,
            arena_bytes: scratch,
            padded_tile,
            padding_pixel: quantise::to_bytes(format.precision, &network.pixel_mean),
        };
        for (index, layer) in layers.iter().enumerate() {
            let mut step = Step {
                side: layer.side,
                channels: layer.channels,
                planes: planes(format, layer),
                output: outputs[index],
                line_pixels: layer.side,
                scratch,
                filters: PackedFilters::default(),
                kernel: Kernel::CopyTile,
            };
            if index == 0 {
                step.output = first_pixel;
                step.line_pixels = padded_side;
            } else {
                plan.plan_convolution(layer, index == layers.len() - 1, &mut step);
            }
            plan.steps.push(step);
        }
        assert!(u32::try_from(plan.arena_bytes).is_ok(), "indirection tables hold 32-bit offsets");
        plan
    }

    pub fn arithmetic(&self) -> AnyArithmetic {
        self.arithmetic
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn constant_bytes(&self) -> usize {
        self.constant_bytes
    }

    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// Fills the tile's place in an `arena` with padding.
    pub fn write_padding(&self, arena: &mut [u8]) {
        for pixel in arena[self.padded_tile.clone()].chunks_exact_mut(self.padding_pixel.len()) {
            pixel.copy_from_slice(&self.padding_pixel);
        }
    }

    /// Chooses the kernel of a layer's `step`, and reserves its constants and its scratch space.
    fn plan_convolution(&mut self, layer: &FusedLayer, averaged: bool, step: &mut Step) {
        let format = self.arithmetic.format();
        let reads: Vec<_> = layer.branches.iter().map(|branch| (&self.steps[branch.input], branch.window)).collect();
        let width = panel_width(layer.channels, format.max_panel_width);
        let mut filters = PackedFilters { start: self.constant_bytes, width, words: 0, points: 1 };
        let mut scratch_words = 0;
        step.kernel = match (&reads[..], layer.pool) {
            (_, Some((pool, unpooled_side))) => {
                let windows = indirection(format, &reads, unpooled_side);
                filters.words = windows.words.iter().sum();
                scratch_words = pool.size * unpooled_side.next_multiple_of(2) * width;
                Kernel::Pooled { windows, pool, unpooled_side }
            }
            (&[(input, window)], None) if input.suits_winograd(window) && layer.residual.is_none() && !averaged => {
                let input = winograd::Input::new(format, input);
                filters.words = input.words;
                filters.points = winograd::patch_side(format.precision).pow(2);
                scratch_words = filters.points * (winograd::point_stride(input.words) + winograd::point_stride(width));
                Kernel::Winograd(input)
            }
            _ => {
                let windows = indirection(format, &reads, layer.side);
                filters.words = windows.words.iter().sum();
                let pixels = layer.side * layer.side;
                let channels: usize = reads.iter().map(|(input, _)| input.channels * input.planes).sum();
                let blocks = (pixels * channels * format.element_bytes).div_ceil(BLOCK_BYTES);
                // The microkernel takes 4 or 6 rows at once, and 12 is a multiple of both.
                let block_rows = pixels.div_ceil(blocks).next_multiple_of(12);
                let shortcut = layer.residual.map(|layer| &self.steps[layer]);
                let residual = shortcut.map(|step| Residual { offset: step.output, planes: step.planes });
                Kernel::Direct { windows, block_rows, residual, averaged }
            }
        };
        step.filters = filters;
        self.constant_bytes = filters.panel_offset(layer.channels, 0);
        self.arena_bytes = self.arena_bytes.max(step.scratch + scratch_words * WORD_BYTES);
    }
}

/// Asserts all that the kernels take for granted about the layers.
fn check_shapes(layers: &[FusedLayer]) {
    assert!(layers[0].channels == 3 && layers[0].pool.is_none(), "the first layer must be an RGB tile");
    for layer in &layers[1..] {
        assert!(layer.channels.is_multiple_of(COLUMN_MULTIPLE), "channels must fill whole vectors");
        let mut convolved_side = layer.side;
        if let Some((pool, unpooled_side)) = layer.pool {
            assert!((1..=pool.stride + 1).contains(&pool.size), "pooling windows may share one line at most");
            assert_eq!(unpooled_side.div_ceil(pool.stride), layer.side, "pooling does not give its layer's side");
            convolved_side = unpooled_side;
        }
        for branch in &layer.branches {
            let side = layers[branch.input].side.div_ceil(branch.window.stride);
            assert_eq!(side, convolved_side, "a branch does not give its layer's side");
        }
        if let Some(residual) = layer.residual {
            let residual = &layers[residual];
            assert!(residual.side == layer.side && residual.channels == layer.channels, "a residual has another shape");
        }
    }
}

/// The table for an output of some `side`, whose windows slide over the outputs of earlier steps.
fn indirection(format: Format, reads: &[(&Step, SquareWindow)], side: usize) -> Indirection {
    let mut table = Indirection::default();
    for &(input, window) in reads {
        let taps = window.size.pow(2) / input.tap_pixels(window);
        table.words.extend(vec![input.tap_words(format, window); taps]);
    }
    for (y, x) in (0..side).flat_map(|y| (0..side).map(move |x| (y, x))) {
        for &(input, window) in reads {
            let offset = |y, x| (y * input.line_pixels + x) * input.channels * input.planes * format.element_bytes;
            for down in 0..window.size {
                if let Kernel::CopyTile = input.kernel {
                    let corner = input.output - offset(window.padding(), window.padding());
                    table.starts.push((corner + offset(y * window.stride + down, x * window.stride)) as u32);
                    continue;
                }
                for across in 0..window.size {
                    // A tap in the padding reads the zeros at the start of the arena.
                    let source = window.source(y, down, input.side).zip(window.source(x, across, input.side));
                    table.starts.push(source.map_or(0, |(y, x)| input.output + offset(y, x)) as u32);
                }
            }
        }
    }
    // The microkernel takes rows in pairs, so it may read one row past the last.
    table.starts.extend(vec![0; table.words.len()]);
    table
}

/// Gives the layers' outputs slots from `start` on. Returns the offset of each output, and where the slots end.
fn place_layers(format: Format, layers: &[FusedLayer], start: usize) -> (Vec<usize>, usize) {
    let access = |FusedLayer { branches, residual, .. }: &FusedLayer| {
        let inputs: Vec<_> = branches.iter().map(|branch| branch.input).collect();
        let may_overwrite =
            residual.filter(|&residual| !inputs.contains(&residual) && planes(format, &layers[residual]) == 1);
        Access { reads: inputs.into_iter().chain(*residual).collect(), may_overwrite }
    };
    let slots = assign_slots(&layers.iter().map(access).collect::<Vec<_>>(), &[0]);
    let mut sizes = vec![0; layers.len()];
    // The first layer is the tile, which lies before the slots.
    for (layer, &slot) in layers.iter().zip(&slots).skip(1) {
        let pixel_bytes = layer.channels * planes(format, layer) * format.element_bytes;
        let bytes = layer.side.pow(2).next_multiple_of(2) * pixel_bytes;
        sizes[slot] = bytes.next_multiple_of(CACHE_LINE).max(sizes[slot]);
    }
    let offset = |slot: usize| start + sizes[..slot].iter().sum::<usize>();
    (slots.iter().map(|&slot| offset(slot)).collect(), offset(layers.len()))
}
