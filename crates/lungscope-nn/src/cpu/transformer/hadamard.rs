//! The fast Walsh–Hadamard transform of each block of channels, which spreads an outlier channel over its block.

use crate::cpu::maths;
use crate::cpu::simd::{FloatArithmetic, vectorise};

/// Channels that are rotated together. Tokens are padded to whole blocks, which are whole panels too.
pub const BLOCK_CHANNELS: usize = 64;

/// The most lanes in a vector, and the most vectors in a block.
const MAX_LANES: usize = 16;

/// One for each channel, or minus one where `channel & (channel >> shift | mask)` has an odd number of bits.
const fn signs(shift: u32, mask: usize) -> [f32; BLOCK_CHANNELS] {
    let mut signs = [1.0; BLOCK_CHANNELS];
    let mut channel = 0;
    while channel < BLOCK_CHANNELS {
        if (channel & (channel >> shift | mask)).count_ones() % 2 == 1 {
            signs[channel] = -1.0;
        }
        channel += 1;
    }
    signs
}

/// Applied before the transform, which would otherwise gather channels that are all positive into one outlier. These
/// signs are a bent function, whose own transform has the same magnitude in every channel.
const INPUT_SIGNS: [f32; BLOCK_CHANNELS] = signs(3, 0);

/// For each butterfly stage within a vector, minus one in the lanes that take a difference.
const BUTTERFLY_SIGNS: [[f32; BLOCK_CHANNELS]; 4] = [signs(6, 1), signs(6, 2), signs(6, 4), signs(6, 8)];

/// Rotates each block of a `row`, and returns the largest magnitude in the result.
#[allow(clippy::needless_range_loop, reason = "indexed loops over constants unroll into registers")]
pub fn rotate<A: FloatArithmetic>(ops: A, row: &mut [f32]) -> f32 {
    vectorise!(ops, {
        let vectors = BLOCK_CHANNELS / A::LANES;
        let zero = ops.splat(0.0);
        let mut largest = zero;
        for block in row.as_chunks_mut::<BLOCK_CHANNELS>().0 {
            let mut x = [zero; MAX_LANES];
            for v in 0..vectors {
                x[v] = ops.load_f32(block, v * A::LANES) * ops.load_f32(&INPUT_SIGNS, v * A::LANES);
                for step in 0..A::LANES.ilog2() as usize {
                    x[v] = x[v].mul_add(ops.load_f32(&BUTTERFLY_SIGNS[step], 0), x[v].swap_lanes(1 << step));
                }
            }
            // The remaining stages pair whole vectors.
            for step in 0..vectors.ilog2() {
                for pair in 0..vectors / 2 {
                    let low = pair + (pair >> step << step);
                    let high = low + (1 << step);
                    (x[low], x[high]) = (x[low] + x[high], x[low] - x[high]);
                }
            }
            let mut block_largest = zero;
            for v in 0..vectors {
                x[v].store_f32(block, v * A::LANES);
                block_largest = block_largest.max(x[v].max(zero - x[v]));
            }
            largest = largest.max(block_largest);
        }
        let mut lanes = [0.0; MAX_LANES];
        largest.store_f32(&mut lanes, 0);
        maths::fold(&lanes, 0.0, maths::max)
    })
}
