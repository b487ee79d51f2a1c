//! The pen rule. Colour alone cannot tell ink from blood, dense nuclei or Diff-Quik, but those are made of cells and
//! ink is smooth.

use super::glass::{Shade, extremes};
use super::judge::LATTICE;
use crate::pixels::Rgb;

/// Neighbours on the lattice that differ by no more than this in any channel are alike.
const ALIKE: u8 = 12;
/// Ink is alike across this share of neighbours. Cells are too small to reach it, even if each is one flat colour.
const SMOOTH_SHARE: f64 = 0.8;
/// The share of an H&E tile that must be blue or green for it to be ink over tissue.
const TINTED_SHARE: f64 = 0.5;

/// A green or blue that no mixture of haematoxylin and eosin gives, since both absorb green the most.
#[inline]
pub(super) fn is_foreign(pixel: Rgb) -> bool {
    let [r, g, b] = pixel.map(i16::from);
    (g > r + 20) | ((g + 5 >= r) & (b > 3 * r + 30))
}

#[inline]
fn could_be_ink(pixel: Rgb) -> bool {
    let ([r, g, b], (darkest, brightest)) = (pixel.map(i16::from), extremes(pixel));
    let blue = (b > r + 50) & (g + 15 >= r);
    let red = (r > g + 70) & (4 * (b - g) < r - g);
    let black = (brightest < 140) & (brightest - darkest <= 20);
    is_foreign(pixel) | blue | red | black
}

/// Whether ink outweighs whatever tissue the tile has.
pub(super) fn covers(
    pixels: &[[Rgb; LATTICE]; LATTICE],
    shades: &[[Shade; LATTICE]; LATTICE],
    mostly_he: bool,
    min_share: f64,
) -> bool {
    let (pixels, shades) = (pixels.as_flattened(), shades.as_flattened());
    let share = |count: usize| count as f64 / pixels.len() as f64;
    let marked = |at: usize| shades[at] != Shade::Glass;
    let inky: [bool; LATTICE * LATTICE] = std::array::from_fn(|at| marked(at) & could_be_ink(pixels[at]));
    let ink = share(inky.iter().filter(|&&inky| inky).count());
    let tissue = share((0..pixels.len()).filter(|&at| marked(at)).count()) - ink;
    if ink == 0.0 || tissue >= ink.max(min_share) {
        return false;
    }
    if mostly_he && share((0..pixels.len()).filter(|&at| inky[at] && is_foreign(pixels[at])).count()) >= TINTED_SHARE {
        return true;
    }
    let across = (0..pixels.len()).filter(|at| at % LATTICE > 0).map(|at| (at - 1, at));
    let down = (LATTICE..pixels.len()).map(|at| (at - LATTICE, at));
    let (mut pairs, mut alike) = (0u32, 0u32);
    for (a, b) in across.chain(down).filter(|&(a, b)| inky[a] || inky[b]) {
        pairs += 1;
        alike += u32::from((0..3).all(|channel| pixels[a][channel].abs_diff(pixels[b][channel]) <= ALIKE));
    }
    f64::from(alike) >= SMOOTH_SHARE * f64::from(pairs)
}
