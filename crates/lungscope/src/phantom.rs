//! Paints cartoons of H&E biopsies. They prove that the pipeline runs and learns, never that it is accurate.

use std::f32::consts::TAU;
use std::path::Path;

use lungscope_slide::{MicronsPerPixel, SVS_TILE_SIDE, write_svs};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

use crate::error::Result;
use crate::seeds::Seed;

const WIDTH: u32 = 2560;
const HEIGHT: u32 = 1536;
const SIDE: f32 = SVS_TILE_SIDE as f32;

type Colour = [f32; 3];
const GLASS: Colour = [243.0, 242.0, 245.0];
const STROMA: Colour = [232.0, 172.0, 200.0];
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
}

impl Pattern {
    /// The distance in pixels from one air space, gland or cell to the next.
    fn spacing(self) -> f32 {
        match self {
            Self::Alveoli => 84.0,
            Self::Glands => 120.0,
            Self::Sheets => 38.0,
            Self::SmallCells => 17.0,
        }
    }
}

/// One core of lung, part of which may be tumour.
pub(crate) struct Phantom {
    lesion: Pattern,
    seed: u64,
    /// Multiplies each colour's distance from white.
    stain: Colour,
    /// Bends the core's edges.
    phase: f32,
    /// Where along the slide the lesion lies.
    lesion_span: (f32, f32),
}

/// One tile being painted.
struct Canvas<'a> {
    origin: [f32; 2],
    pixels: &'a mut [Colour],
}

impl Phantom {
    pub fn new(lesion: Pattern, site: usize, patient: u64) -> Self {
        let mut random = Seed(patient).generator();
        let (start, strength) = (random.random_range(0.0..0.45), random.random_range(0.94..1.06));
        Self {
            lesion,
            seed: random.random(),
            stain: [0, 1, 2].map(|colour| strength * if colour == site % 3 { 1.06 } else { 1.0 }),
            phase: random.random_range(0.0..TAU),
            lesion_span: (start * WIDTH as f32, (start + random.random_range(0.35..0.55)) * WIDTH as f32),
        }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        Ok(write_svs(path, WIDTH, HEIGHT, MicronsPerPixel(0.5), |x, y, rgb| self.paint([x as f32, y as f32], rgb))?)
    }

    fn paint(&self, origin: [f32; 2], rgb: &mut [u8]) {
        let mut pixels = vec![STROMA; rgb.len() / 3];
        let mut canvas = Canvas { origin, pixels: &mut pixels };
        self.scatter(&mut canvas, Pattern::Alveoli, |at| !self.in_lesion(at));
        self.scatter(&mut canvas, self.lesion, |at| self.in_lesion(at));
        let mut grain = Pcg32::seed_from_u64(self.seed ^ (origin[0] + 7.0 * origin[1]) as u64);
        let edges: Vec<_> = (0..SVS_TILE_SIDE).map(|column| self.edges(origin[0] + column as f32)).collect();
        for (at, (out, colour)) in rgb.chunks_mut(3).zip(pixels).enumerate() {
            let ((top, bottom), y) = (edges[at % edges.len()], origin[1] + (at / edges.len()) as f32);
            let (colour, noise) =
                if (top..bottom).contains(&y) { (colour, grain.random_range(0.9..1.1)) } else { (GLASS, 1.0) };
            for (out, colour, stain) in itertools::izip!(out, colour, self.stain) {
                *out = (255.0 - (255.0 - colour) * stain * noise) as u8;
            }
        }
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

    /// Draws `pattern` on a jittered grid. Each place has its own seed, so that neighbouring tiles agree.
    fn scatter(&self, canvas: &mut Canvas, pattern: Pattern, wanted: impl Fn([f32; 2]) -> bool) {
        let spacing = pattern.spacing();
        let [columns, rows] =
            canvas.origin.map(|start| (start / spacing) as i64 - 1..=((start + SIDE) / spacing) as i64 + 2);
        for (row, column) in itertools::iproduct!(rows, columns) {
            let mut random = Pcg32::seed_from_u64(self.seed.wrapping_add((row * 65_536 + column) as u64));
            let centre = [column, row].map(|place| (place as f32 + random.random_range(-0.22..0.22)) * spacing);
            if wanted(centre) {
                canvas.draw(pattern, centre, &mut random);
            }
        }
    }
}

impl Canvas<'_> {
    fn draw(&mut self, pattern: Pattern, centre: [f32; 2], random: &mut Pcg32) {
        let size = random.random_range(0.8..1.15);
        let (discs, ring): (&[(f32, Colour)], _) = match pattern {
            Pattern::Alveoli => (&[(38.0, GLASS)], Some((42.0, 5, 4.0))),
            Pattern::Glands => (&[(56.0, CYTOPLASM), (22.0, GLASS)], Some((42.0, 15, 8.0))),
            Pattern::Sheets => (&[(25.0, STROMA), (23.0, KERATIN), (9.0, NUCLEUS)], None),
            Pattern::SmallCells => (&[(11.0, CYTOPLASM), (7.0, NUCLEUS)], None),
        };
        discs.iter().for_each(|&(radius, colour)| self.disc(centre, radius * size, colour));
        let Some((distance, nuclei, radius)) = ring else { return };
        for nucleus in 0..nuclei {
            let (sine, cosine) = ((nucleus as f32 + random.random_range(0.0..0.5)) / nuclei as f32 * TAU).sin_cos();
            let at = [centre[0] + distance * size * cosine, centre[1] + distance * size * sine];
            self.disc(at, radius * random.random_range(0.8..1.1), NUCLEUS);
        }
    }

    fn disc(&mut self, centre: [f32; 2], radius: f32, colour: Colour) {
        let [x, y] = [centre[0] - self.origin[0], centre[1] - self.origin[1]];
        let within = |from: f32, to: f32| from.clamp(0.0, SIDE) as usize..to.clamp(0.0, SIDE) as usize;
        for row in within(y - radius, y + radius + 1.0) {
            let half = (radius.powi(2) - (row as f32 - y).powi(2)).max(0.0).sqrt();
            self.pixels[row * SVS_TILE_SIDE as usize..][within(x - half, x + half)].fill(colour);
        }
    }
}
