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

/// The cells of one clump. Radii are in pixels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cells {
    radius: f32,
    nucleus_radius: f32,
    count: usize,
}

impl Cells {
    const NORMAL: Self = Self { radius: 13.0, nucleus_radius: 6.0, count: 3 };
    pub const LARGE: Self = Self { radius: 26.0, nucleus_radius: 14.0, count: 9 };
    pub const SMALL: Self = Self { radius: 11.0, nucleus_radius: 10.0, count: 40 };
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
            let Cells { radius, nucleus_radius, count } = match tumour {
                Some(cells) if random.random_bool(tumour_share) => cells,
                _ => Cells::NORMAL,
            };
            if !random.random_bool(0.7) {
                return;
            }
            let reach = radius * (count as f32).sqrt();
            let cells: Vec<_> = (0..count).map(|_| centre.map(|at| at + random.random_range(-reach..reach))).collect();
            cells.iter().for_each(|&at| canvas.disc(at, radius, CYTOPLASM));
            cells.iter().for_each(|&at| canvas.disc(at, nucleus_radius * random.random_range(0.8..1.1), NUCLEUS));
        });
        canvas.render(stain, rgb);
    };
    Ok(write_svs(path, WIDTH, HEIGHT, MicronsPerPixel(0.5), paint)?)
}
