//! A regular subsample of a tile's pixels. The colour rules use it, because it costs little beside decoding the tile.

use crate::pixels::{Pixels, Rgb};

/// Sample points along each side of the tile.
pub(super) const LATTICE: usize = 32;
pub(super) const POINTS: usize = LATTICE * LATTICE;

/// The red, green and blue of the sample points, each row by row.
pub(super) type Lattice = [[u8; POINTS]; 3];

#[inline(always)]
pub(super) fn sample(tile: &Pixels) -> Lattice {
    let offsets: [usize; LATTICE] = std::array::from_fn(|step| (2 * step + 1) * tile.width / (2 * LATTICE));
    let mut lattice = [[0; POINTS]; 3];
    for (row, y) in offsets.iter().enumerate() {
        let line = &tile.rgb[y * tile.width..][..tile.width];
        for (at, &x) in (row * LATTICE..).zip(&offsets) {
            [lattice[0][at], lattice[1][at], lattice[2][at]] = line[x];
        }
    }
    lattice
}

#[inline(always)]
pub(super) fn point(lattice: &Lattice, at: usize) -> Rgb {
    [lattice[0][at], lattice[1][at], lattice[2][at]]
}
