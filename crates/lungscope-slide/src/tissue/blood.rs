//! The blood rule. Diff-Quik and haematoxylin stain nuclei purple or blue. Red cells have none, and stain pink,
//! orange or grey-green. Mauve could be either, and counts as a nucleus.

use super::background::Glass;
use super::lattice::{Lattice, POINTS, point};
use crate::pixels::{Pixels, Rgb};

/// A third of a small lymphocyte's nucleus, in µm². A tile with less has no nucleated cell.
pub(super) const MIN_NUCLEAR_AREA: f64 = 10.0;
/// Nuclear colour counts only where it fills a square of this side in µm. That excludes platelets, and the coloured
/// fringes that JPEG compression leaves on red cells.
pub(super) const MIN_NUCLEUS_MICRONS: f64 = 1.5;
/// Red cells fill at least this share of a tile of blood. That is about three of them.
const MIN_RED_CELL_SHARE: f64 = 0.01;

/// Haemoglobin is dark and absorbs blue, unlike the faint violet film that the stain leaves on the glass.
pub(super) fn has_red_cells(glass: Glass, lattice: &Lattice) -> bool {
    let is_red_cell = |&at: &usize| {
        let [red, green, blue] = glass.absorbed(point(lattice, at)).map(u16::from);
        let most = red.max(green).max(blue);
        most >= 40 && 5 * blue >= 3 * most
    };
    (0..POINTS).filter(is_red_cell).count() as f64 >= MIN_RED_CELL_SHARE * POINTS as f64
}

#[inline(always)]
pub(super) fn is_nuclear(glass: Glass, pixel: Rgb) -> bool {
    let [red, green, blue] = glass.absorbed(pixel);
    let [red, green, blue] = [u16::from(red), u16::from(green), u16::from(blue)];
    let most = red.max(green);
    // Eosin and haemoglobin let red through, and grey-green cells absorb blue as much as any colour.
    let purple = (20 * red >= 7 * green) & (5 * blue <= 4 * most);
    // Dense chromatin absorbs nearly everything, but the light that passes is still purple.
    let dense = (pixel[2] > pixel[1].saturating_add(15)) & (pixel[2].saturating_add(10) >= pixel[0]) & (most >= 150);
    (most >= 25) & (purple | dense)
}

/// The share of a tile that is nuclear at all four corners of a square of `side` pixels.
#[inline(always)]
pub(super) fn nuclear_share(glass: Glass, tile: &Pixels, side: usize) -> f64 {
    let mut above = vec![false; tile.width];
    let mut here = vec![false; tile.width];
    let mut nuclear = 0;
    for row in tile.rgb.chunks_exact(tile.width).step_by(side) {
        for (mark, &pixel) in here.iter_mut().zip(row) {
            *mark = is_nuclear(glass, pixel);
        }
        for x in side..tile.width {
            nuclear += u32::from(here[x] & here[x - side] & above[x] & above[x - side]);
        }
        std::mem::swap(&mut above, &mut here);
    }
    f64::from(nuclear) / (tile.width * tile.height.div_ceil(side)) as f64
}
