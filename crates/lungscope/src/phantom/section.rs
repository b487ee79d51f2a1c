//! An H&E core biopsy, part of which may be tumour.

use std::f32::consts::TAU;
use std::path::Path;

use lungscope_slide::{MicronsPerPixel, SVS_TILE_SIDE, write_svs};
use rand::Rng;
use rand_pcg::Pcg32;

use super::{Canvas, Colour, GLASS, stain};
use crate::base::error::Result;
use crate::base::seeds::Seed;

const WIDTH: u32 = 2560;
const HEIGHT: u32 = 1536;
pub(super) const STROMA: Colour = [232.0, 172.0, 200.0];
const CYTOPLASM: Colour = [196.0, 132.0, 190.0];
const KERATIN: Colour = [226.0, 122.0, 160.0];
const NUCLEUS: Colour = [88.0, 52.0, 138.0];

/// What the tissue is made of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pattern {
    Alveoli,
    Glands,
    Sheets,
    SmallCells,
    LinedSpaces,
    Fronds,
    Tufts,
}

impl Pattern {
    /// The distance in pixels from one air space, gland or cell to the next.
    fn spacing(self) -> f32 {
        match self {
            Self::Alveoli => 84.0,
            Self::Glands => 120.0,
            Self::Sheets => 38.0,
            Self::SmallCells => 17.0,
            Self::LinedSpaces => 96.0,
            Self::Fronds => 70.0,
            Self::Tufts => 54.0,
        }
    }
}

pub(crate) struct Section {
    lesion: Pattern,
    seed: u64,
    stain: Colour,
    /// Bends the core's edges.
    phase: f32,
    /// Where along the slide the lesion lies.
    lesion_span: (f32, f32),
}

impl Section {
    pub fn new(lesion: Pattern, site: usize, patient: u64) -> Self {
        let mut random = Seed(patient).generator();
        let start = random.random_range(0.0..0.45);
        Self {
            lesion,
            seed: random.random(),
            stain: stain(site, &mut random),
            phase: random.random_range(0.0..TAU),
            lesion_span: (start * WIDTH as f32, (start + random.random_range(0.35..0.55)) * WIDTH as f32),
        }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        Ok(write_svs(path, WIDTH, HEIGHT, MicronsPerPixel(0.5), |x, y, rgb| self.paint([x, y], rgb))?)
    }

    fn paint(&self, origin: [u32; 2], rgb: &mut [u8]) {
        let mut canvas = Canvas::new(origin, STROMA, self.seed);
        canvas.fill(Pattern::Alveoli, |at| !self.in_lesion(at));
        canvas.fill(self.lesion, |at| self.in_lesion(at));
        let edges: Vec<_> = (0..SVS_TILE_SIDE).map(|column| self.edges((origin[0] + column) as f32)).collect();
        for (at, pixel) in canvas.pixels.iter_mut().enumerate() {
            let (top, bottom) = edges[at % edges.len()];
            let y = origin[1] as usize + at / edges.len();
            if !(top..bottom).contains(&(y as f32)) {
                *pixel = GLASS;
            }
        }
        canvas.render(self.stain, rgb);
    }

    /// The core's top and bottom in one column.
    fn edges(&self, x: f32) -> (f32, f32) {
        let along = (x / WIDTH as f32 - 0.5) / 0.47;
        let half = (1.0 - along.powi(4)).max(0.0).sqrt() * (500.0 + 40.0 * (x / 170.0 + self.phase).sin());
        let middle = HEIGHT as f32 / 2.0 + 130.0 * (x / 600.0 + self.phase).sin();
        (middle - half, middle + half)
    }

    fn in_lesion(&self, [x, y]: [f32; 2]) -> bool {
        (self.lesion_span.0..self.lesion_span.1).contains(&(x + 90.0 * (y / 150.0 + self.phase).sin()))
    }
}

impl Canvas {
    /// Draws `pattern` wherever it is `wanted`.
    pub(super) fn fill(&mut self, pattern: Pattern, wanted: impl Fn([f32; 2]) -> bool) {
        self.scatter(pattern.spacing(), 0.22, |canvas, centre, random| {
            if wanted(centre) {
                canvas.draw(pattern, centre, random);
            }
        });
    }

    fn draw(&mut self, pattern: Pattern, centre: [f32; 2], random: &mut Pcg32) {
        let size = random.random_range(0.8..1.15);
        // Concentric discs, each with its radius, and then perhaps a ring of nuclei: its radius, their number and theirs.
        let (discs, ring): (&[(f32, Colour)], _) = match pattern {
            Pattern::Alveoli => (&[(22.0, GLASS)], Some((29.0, 5, 4.0))),
            Pattern::Glands => (&[(56.0, CYTOPLASM), (22.0, GLASS)], Some((42.0, 15, 8.0))),
            Pattern::Sheets => (&[(25.0, STROMA), (23.0, KERATIN), (9.0, NUCLEUS)], None),
            Pattern::SmallCells => (&[(11.0, CYTOPLASM), (7.0, NUCLEUS)], None),
            Pattern::LinedSpaces => (&[(36.0, GLASS)], Some((38.0, 20, 4.5))),
            Pattern::Fronds => (&[(33.0, CYTOPLASM), (14.0, KERATIN)], Some((24.0, 11, 5.5))),
            Pattern::Tufts => (&[(25.0, GLASS), (13.0, CYTOPLASM)], Some((7.0, 4, 4.5))),
        };
        discs.iter().for_each(|&(radius, colour)| self.disc(centre, radius * size, colour));
        let Some((distance, nuclei, radius)) = ring else { return };
        for nucleus in 0..nuclei {
            let (sine, cosine) = ((nucleus as f32 + random.random_range(0.0..0.5)) / nuclei as f32 * TAU).sin_cos();
            let at = [centre[0] + distance * size * cosine, centre[1] + distance * size * sine];
            self.disc(at, radius * random.random_range(0.8..1.1), NUCLEUS);
        }
    }
}
