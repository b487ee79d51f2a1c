//! A Diff-Quik smear: red cells and normal cells everywhere, and perhaps some clumps of tumour.

use std::path::Path;

use lungscope_slide::{MicronsPerPixel, write_svs};
use rand::Rng;

use super::{Canvas, Colour, GLASS, stain};
use crate::base::error::Result;
use crate::base::seeds::Seed;

const WIDTH: u32 = 1792;
const HEIGHT: u32 = 1120;
const RED_CELL: Colour = [226.0, 178.0, 176.0];
const CYTOPLASM: Colour = [158.0, 168.0, 222.0];
const NUCLEUS: Colour = [104.0, 48.0, 150.0];

/// The cells of a clump: their radius, their nucleus's, and how many there are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cells(f32, f32, usize);

impl Cells {
    const NORMAL: Self = Self(13.0, 6.0, 3);
    pub const LARGE: Self = Self(26.0, 14.0, 9);
    pub const SMALL: Self = Self(11.0, 10.0, 40);
}

pub(crate) fn write(path: &Path, tumour: Option<Cells>, site: usize, patient: u64) -> Result<()> {
    let mut random = Seed(patient).generator();
    let seed = random.random();
    let stain = stain(site, &mut random);
    let tumour_share = random.random_range(0.25..0.5);
    let paint = |x, y, rgb: &mut [u8]| {
        let mut canvas = Canvas::new([x, y], GLASS, seed);
        canvas.scatter(34.0, 0.5, |canvas, centre, random| {
            if random.random_bool(0.35) {
                canvas.disc(centre, 7.0, RED_CELL);
            }
        });
        canvas.scatter(200.0, 0.4, |canvas, centre, random| {
            let Cells(radius, nucleus, count) =
                tumour.filter(|_| random.random_bool(tumour_share)).unwrap_or(Cells::NORMAL);
            let (count, reach) = (if random.random_bool(0.7) { count } else { 0 }, radius * (count as f32).sqrt());
            let cells: Vec<_> = (0..count).map(|_| centre.map(|at| at + random.random_range(-reach..reach))).collect();
            cells.iter().for_each(|&at| canvas.disc(at, radius, CYTOPLASM));
            cells.iter().for_each(|&at| canvas.disc(at, nucleus * random.random_range(0.8..1.1), NUCLEUS));
        });
        canvas.develop(stain, rgb);
    };
    Ok(write_svs(path, WIDTH, HEIGHT, MicronsPerPixel(0.5), paint)?)
}
