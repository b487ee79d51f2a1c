//! The pen rule. Colour alone cannot tell ink from blood, dense nuclei or Diff-Quik, but those are made of cells and
//! ink is smooth.

use super::background::{Shade, extremes};
use super::lattice::{LATTICE, Lattice, POINTS, point};
use crate::pixels::{Pixels, Rgb};

/// Neighbours on the lattice that differ by no more than this in any channel are alike.
const MAX_ALIKE_DIFFERENCE: u8 = 12;
/// In ink, more than this fraction of neighbouring points are alike. Cells are too small to reach it, even if each is
/// one flat colour.
const SMOOTH_SHARE: f64 = 0.8;
/// The share of an H&E tile that must be of a colour that H&E cannot give for it to be ink over tissue.
const NON_HE_SHARE: f64 = 0.5;
/// The same for dark blue or black. Dense nuclei come close to it, but have lighter gaps, which ink would cover too.
const DARK_INK_SHARE: f64 = 0.95;
/// The same for the colours of tissue under thin blue or black ink. Real H&E stays under 0.1.
const THIN_INK_SHARE: f64 = 0.85;
/// Three neighbouring spots in a line are mottled if their second difference is over this in some channel. Averaged
/// noise stays below it, and so does the even slope of a stroke's soft edge.
const MOTTLED_DIFFERENCE: i16 = 7;
/// At this [`mottling`] or more, tissue shows through the ink. Painted ink on glass stays under 0.1.
pub(super) const TISSUE_MOTTLING: f64 = 0.13;
/// The thickest clusters of a real Giemsa smear have a [`mottling`] of 0.44 and more.
const CLUSTER_MOTTLING: f64 = 0.3;

/// Which colours the slide's own stain cannot give.
#[derive(Debug, Clone, Copy)]
pub(super) enum Stain {
    /// A section in H&E, so that other colours can only be ink.
    MostlyHe,
    /// A section in some other stain, or one with more ink than tissue.
    OtherSection,
    /// A smear, which may have any colour.
    Smear,
}

/// A green or light blue, which no mixture of haematoxylin and eosin gives since both absorb green the most.
#[inline(always)]
pub(super) fn is_non_he_colour(pixel: Rgb) -> bool {
    let [r, g, _] = widen(pixel);
    g > r + 20
}

/// Pure dark blue, or nearly black.
#[inline(always)]
fn is_dark_ink(pixel: Rgb) -> bool {
    let [r, g, b] = widen(pixel);
    (r.max(g) <= 70) & ((b > 2 * r.max(g) + 20) | (r.max(g).max(b) <= 55))
}

/// Tissue under thin blue ink, which lets more green through than red, or under thin black ink.
#[inline(always)]
fn is_under_thin_ink(pixel: Rgb) -> bool {
    let [r, g, b] = widen(pixel);
    let (darkest, brightest) = extremes(pixel);
    ((g >= r) & (b > r + 50) & (r <= 120)) | ((brightest <= 120) & (brightest - darkest <= 35))
}

/// Tissue under green ink, which is darker and purer than the green of any stain for sections.
fn is_dark_green(pixel: Rgb) -> bool {
    let [r, g, b] = widen(pixel);
    g <= 130 && g > r + 10 && 2 * g > 3 * r && 4 * g >= 3 * b
}

#[inline(always)]
fn could_be_ink(pixel: Rgb) -> bool {
    let [r, g, b] = widen(pixel);
    let (darkest, brightest) = extremes(pixel);
    let blue = (b > r + 50) & (g + 15 >= r);
    let red = (r > g + 70) & (4 * (b - g) < r - g);
    let black = (brightest < 140) & (brightest - darkest <= 20);
    is_non_he_colour(pixel) | is_dark_ink(pixel) | is_under_thin_ink(pixel) | blue | red | black
}

#[inline(always)]
fn widen([r, g, b]: Rgb) -> [i16; 3] {
    [r.into(), g.into(), b.into()]
}

/// The fraction of the tile that is ink. `None` unless there is more ink than tissue, or too little tissue to keep.
#[inline(always)]
pub(super) fn ink_share(lattice: &Lattice, shades: &[Shade; POINTS], stain: Stain, min_share: f64) -> Option<f64> {
    let mut inky = [false; POINTS];
    let mut ink = 0u16;
    let mut tissue = 0u16;
    for (at, inky) in inky.iter_mut().enumerate() {
        let marked = shades[at] != Shade::Glass;
        *inky = marked & could_be_ink(point(lattice, at));
        ink += u16::from(*inky);
        tissue += u16::from(marked & !*inky);
    }
    let dominates = ink > tissue || (ink > 0 && f64::from(tissue) < min_share * POINTS as f64);
    let is_ink = dominates && (has_ink_tint(lattice, stain) || is_smooth(lattice, &inky));
    is_ink.then(|| f64::from(ink) / POINTS as f64)
}

/// Whether most of the tile has a colour that the stain cannot give, as tissue has under translucent ink.
fn has_ink_tint(lattice: &Lattice, stain: Stain) -> bool {
    let share = |is: fn(Rgb) -> bool| (0..POINTS).filter(|&at| is(point(lattice, at))).count() as f64 / POINTS as f64;
    let is_not_he = || {
        share(is_non_he_colour) >= NON_HE_SHARE
            || share(is_dark_ink) >= DARK_INK_SHARE
            || share(is_under_thin_ink) >= THIN_INK_SHARE
    };
    match stain {
        Stain::MostlyHe => is_not_he() || share(is_dark_green) >= NON_HE_SHARE,
        Stain::OtherSection => share(is_dark_green) >= NON_HE_SHARE,
        Stain::Smear => false,
    }
}

/// Whether the ink-coloured points are uniform, along rows or along columns.
/// One direction is enough: a tile may hold only a narrow strip of a stroke's edge.
fn is_smooth(lattice: &Lattice, inky: &[bool; POINTS]) -> bool {
    [1, LATTICE].into_iter().any(|step| {
        let mut pairs = 0u32;
        let mut alike = 0u32;
        for at in (step..POINTS).filter(|&at| (step > 1 || at % LATTICE > 0) && (inky[at] || inky[at - step])) {
            pairs += 1;
            alike += u32::from(
                lattice.iter().all(|channel| channel[at].abs_diff(channel[at - step]) <= MAX_ALIKE_DIFFERENCE),
            );
        }
        f64::from(alike) > SMOOTH_SHARE * f64::from(pairs)
    })
}

/// The share of the tile that has ink's colour and is faintly uneven, as it is where cells lie beneath. A felt tip
/// leaves streaks, so the smoother of the two directions counts.
pub(super) fn mottling(tile: &Pixels) -> f64 {
    let side = tile.width / LATTICE / 2 + 1;
    let spot = |at: usize| {
        let [left, top] = [at % LATTICE, at / LATTICE].map(|step| step * tile.width / LATTICE);
        let pixels = || (top..top + side).flat_map(|y| &tile.rgb[y * tile.width + left..][..side]);
        let mean = |channel: usize| pixels().map(|pixel| usize::from(pixel[channel])).sum::<usize>() / (side * side);
        Some([0, 1, 2].map(|channel| mean(channel) as u8)).filter(|&colour| could_be_ink(colour))
    };
    let spots: Vec<Option<Rgb>> = (0..POINTS).map(spot).collect();
    let is_mottled = |line: [usize; 3]| {
        let [Some(a), Some(b), Some(c)] = line.map(|at| spots[at].map(widen)) else { return false };
        (0..3).any(|channel| (a[channel] + c[channel] - 2 * b[channel]).abs() > MOTTLED_DIFFERENCE)
    };
    let along = |step: usize| {
        let middles = (0..POINTS).filter(|at| (1..LATTICE - 1).contains(&(at / step % LATTICE)));
        middles.filter(|&at| is_mottled([at - step, at, at + step])).count()
    };
    along(1).min(along(LATTICE)) as f64 / (POINTS - 2 * LATTICE) as f64
}

/// Whether what looks like blue ink in a smear is a thick cluster of cells.
/// Such a cluster is mottled and violet, while ink is smooth and greenish.
pub(super) fn is_thick_cluster(lattice: &Lattice, mottling: f64) -> bool {
    let is_violet = |&at: &usize| {
        let [r, g, b] = widen(point(lattice, at));
        b > g + 30 && g <= r + 10
    };
    mottling >= CLUSTER_MOTTLING && 2 * (0..POINTS).filter(is_violet).count() >= POINTS
}
