//! The pen rule. Colour alone cannot tell ink from blood, dense nuclei or Diff-Quik, but those are made of cells and
//! ink is smooth.

use super::glass::{Shade, extremes};
use super::judge::{LATTICE, Lattice, POINTS, point};
use crate::pixels::Rgb;

/// Neighbours on the lattice that differ by no more than this in any channel are alike.
const ALIKE: u8 = 12;
/// Ink is alike across this share of neighbours. Cells are too small to reach it, even if each is one flat colour.
const SMOOTH_SHARE: f64 = 0.8;
/// The share of an H&E tile that must be of a foreign colour for it to be ink over tissue.
const FOREIGN_SHARE: f64 = 0.5;
/// The same for a deep colour. Dense nuclei come close to it, but have lighter gaps, which ink would cover too.
const DEEP_SHARE: f64 = 0.95;

/// A green or light blue, which no mixture of haematoxylin and eosin gives since both absorb green the most.
#[inline(always)]
pub(super) fn is_foreign(pixel: Rgb) -> bool {
    let [r, g, _] = widen(pixel);
    g > r + 20
}

/// Pure dark blue, or nearly black.
#[inline(always)]
fn is_deep(pixel: Rgb) -> bool {
    let [r, g, b] = widen(pixel);
    (r.max(g) <= 70) & ((b > 2 * r.max(g) + 20) | (r.max(g).max(b) <= 55))
}

#[inline(always)]
fn could_be_ink(pixel: Rgb) -> bool {
    let ([r, g, b], (darkest, brightest)) = (widen(pixel), extremes(pixel));
    let blue = (b > r + 50) & (g + 15 >= r);
    let red = (r > g + 70) & (4 * (b - g) < r - g);
    let black = (brightest < 140) & (brightest - darkest <= 20);
    is_foreign(pixel) | is_deep(pixel) | blue | red | black
}

#[inline(always)]
fn widen([r, g, b]: Rgb) -> [i16; 3] {
    [r.into(), g.into(), b.into()]
}

/// The share of the tile that is ink, if that outweighs whatever tissue it has.
#[inline(always)]
pub(super) fn cover(lattice: &Lattice, shades: &[Shade; POINTS], mostly_he: bool, min_share: f64) -> Option<f64> {
    let (mut inky, mut ink, mut tissue) = ([false; POINTS], 0u16, 0u16);
    for (at, inky) in inky.iter_mut().enumerate() {
        let marked = shades[at] != Shade::Glass;
        *inky = marked & could_be_ink(point(lattice, at));
        ink += u16::from(*inky);
        tissue += u16::from(marked & !*inky);
    }
    let outweighs = ink > tissue || (ink > 0 && f64::from(tissue) < min_share * POINTS as f64);
    let is_ink = outweighs && ((mostly_he && is_tinted(lattice)) || is_smooth(lattice, &inky));
    is_ink.then(|| f64::from(ink) / POINTS as f64)
}

fn is_tinted(lattice: &Lattice) -> bool {
    let share = |is: fn(Rgb) -> bool| (0..POINTS).filter(|&at| is(point(lattice, at))).count() as f64 / POINTS as f64;
    share(is_foreign) >= FOREIGN_SHARE || share(is_deep) >= DEEP_SHARE
}

/// One direction is enough: a tile may hold only a narrow strip of a stroke's edge.
fn is_smooth(lattice: &Lattice, inky: &[bool; POINTS]) -> bool {
    [1, LATTICE].into_iter().any(|step| {
        let (mut pairs, mut alike) = (0u32, 0u32);
        for at in (step..POINTS).filter(|&at| (step > 1 || at % LATTICE > 0) && (inky[at] || inky[at - step])) {
            pairs += 1;
            alike += u32::from(lattice.iter().all(|channel| channel[at].abs_diff(channel[at - step]) <= ALIKE));
        }
        f64::from(alike) > SMOOTH_SHARE * f64::from(pairs)
    })
}
