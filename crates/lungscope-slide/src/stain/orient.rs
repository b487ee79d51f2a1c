//! Flips and quarter turns. Tissue has no up or down, so each is as true a tile as the original.

/// How many ways a square can be flipped and turned.
pub const ORIENTATIONS: u8 = 8;

/// Puts a square RGB tile into one of its [`ORIENTATIONS`]; 0 leaves it as it is. Bit 2 swaps rows with columns, and
/// then bit 0 flips left with right and bit 1 top with bottom.
///
/// Panics if the tile is not square.
pub fn orient(rgb: &mut [u8], orientation: u8) {
    let side = (rgb.len() / 3).isqrt();
    assert_eq!(rgb.len(), side * side * 3, "the tile is square");
    let pixels = rgb.as_chunks_mut::<3>().0;
    if orientation & 4 != 0 {
        for y in 1..side {
            let (above, row) = pixels.split_at_mut(y * side);
            above.chunks_exact_mut(side).zip(row).for_each(|(other, pixel)| std::mem::swap(&mut other[y], pixel));
        }
    }
    if orientation & 1 != 0 {
        pixels.chunks_exact_mut(side.max(1)).for_each(<[_]>::reverse);
    }
    if orientation & 2 != 0 {
        for y in 0..side / 2 {
            let (above, below) = rgb.split_at_mut((side - 1 - y) * side * 3);
            above[y * side * 3..][..side * 3].swap_with_slice(&mut below[..side * 3]);
        }
    }
}
