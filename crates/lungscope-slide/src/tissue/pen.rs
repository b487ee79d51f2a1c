//! The pen rule. Colour alone cannot tell ink from blood, dense nuclei or Diff-Quik, but those are made of cells and
//! ink is smooth.

use super::glass::{Shade, extremes};
use super::judge::{LATTICE, Lattice, POINTS, point};
use crate::pixels::Rgb;

/// Neighbours on the lattice that differ by no more than this in any channel are alike.
const ALIKE: u8 = 12;
/// Ink is alike across this share of neighbours. Cells are too small to reach it, even if each is one flat colour.
const SMOOTH_SHARE: f64 = 0.8;
/// The share of an H&E tile that must be blue or green for it to be ink over tissue.
const TINTED_SHARE: f64 = 0.5;

/// A green or blue that no mixture of haematoxylin and eosin gives, since both absorb green the most.
#[inline(always)]
pub(super) fn is_foreign(pixel: Rgb) -> bool {
    let [r, g, b] = widen(pixel);
    (g > r + 20) | ((g + 5 >= r) & (b > 3 * r + 30))
}

#[inline(always)]
fn could_be_ink(pixel: Rgb) -> bool {
    let ([r, g, b], (darkest, brightest)) = (widen(pixel), extremes(pixel));
    let blue = (b > r + 50) & (g + 15 >= r);
    let red = (r > g + 70) & (4 * (b - g) < r - g);
    let black = (brightest < 140) & (brightest - darkest <= 20);
    is_foreign(pixel) | blue | red | black
}

#[inline(always)]
fn widen([r, g, b]: Rgb) -> [i16; 3] {
    [r.into(), g.into(), b.into()]
}

/// Whether ink outweighs whatever tissue the tile has.
#[inline(always)]
pub(super) fn covers(lattice: &Lattice, shades: &[Shade; POINTS], mostly_he: bool, min_share: f64) -> bool {
    let (mut inky, mut ink, mut tissue) = ([false; POINTS], 0u16, 0u16);
    for (at, inky) in inky.iter_mut().enumerate() {
        let marked = shades[at] != Shade::Glass;
        *inky = marked & could_be_ink(point(lattice, at));
        ink += u16::from(*inky);
        tissue += u16::from(marked & !*inky);
    }
    let outweighs = ink > tissue || (ink > 0 && f64::from(tissue) < min_share * POINTS as f64);
    outweighs && ((mostly_he && is_tinted(lattice, &inky)) || is_smooth(lattice, &inky))
}

fn is_tinted(lattice: &Lattice, inky: &[bool; POINTS]) -> bool {
    (0..POINTS).filter(|&at| inky[at] && is_foreign(point(lattice, at))).count() as f64 >= TINTED_SHARE * POINTS as f64
}

fn is_smooth(lattice: &Lattice, inky: &[bool; POINTS]) -> bool {
    let across = (0..POINTS).filter(|at| at % LATTICE > 0).map(|at| (at - 1, at));
    let down = (LATTICE..POINTS).map(|at| (at - LATTICE, at));
    let (mut pairs, mut alike) = (0u32, 0u32);
    for (a, b) in across.chain(down).filter(|&(a, b)| inky[a] || inky[b]) {
        pairs += 1;
        alike += u32::from(lattice.iter().all(|channel| channel[a].abs_diff(channel[b]) <= ALIKE));
    }
    f64::from(alike) >= SMOOTH_SHARE * f64::from(pairs)
}
