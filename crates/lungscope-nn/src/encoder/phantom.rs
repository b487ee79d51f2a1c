//! Procedural tiles, for calibration and for the one-pixel test.
//!
//! Only arithmetic and square roots are used, so a seed gives the same pixels on every machine.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

/// What a tile imitates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Appearance {
    Section,
    Smear,
    Dark,
    Pale,
    /// Any colours, with hard edges and grain, as from ink, debris or another stain.
    Artefact,
}

/// A square RGB image.
pub struct Phantom {
    side: usize,
    rgb: Vec<u8>,
}

impl Phantom {
    pub fn new(appearance: Appearance, side: usize, seed: u64) -> Self {
        let mut painter = Painter { side, random: Pcg32::seed_from_u64(seed) };
        let mut nuclei = vec![0.0; side * side];
        let mut cytoplasm = vec![0.0; side * side];
        if appearance != Appearance::Smear {
            cytoplasm = painter.stroma();
        }
        let radius = painter.between(2.0, 9.0);
        let cover = painter.between(0.05, 0.45);
        let grain = painter.between(1.2, 3.0);
        let chromatin = painter.between(0.3, 1.0);
        for _ in 0..((side * side) as f32 * cover / (3.0 * radius * radius)) as usize {
            let centre = [(); 2].map(|()| painter.between(0.0, side as f32));
            if appearance == Appearance::Smear {
                painter.ellipse(&mut cytoplasm, centre, 2.0 * radius, 0.5);
            }
            painter.ellipse(&mut nuclei, centre, radius, 1.0);
        }
        let texture = painter.noise([grain; 2]);
        let strength = match appearance {
            Appearance::Dark => painter.between(3.0, 5.0),
            Appearance::Pale => painter.between(0.12, 0.3),
            _ => painter.between(0.7, 1.8),
        };
        // Optical densities of haematoxylin and of its counterstain.
        let stains =
            [[1.0, 1.3, 0.5], if appearance == Appearance::Smear { [0.7, 0.4, 0.2] } else { [0.15, 0.75, 0.3] }];
        let stains = stains.map(|stain| {
            stain.map(|density| {
                if appearance == Appearance::Artefact {
                    painter.between(0.0, 2.5)
                } else {
                    density * painter.between(0.7, 1.3)
                }
            })
        });
        let light = painter.between(230.0, 255.0);
        let sensor_noise = painter.between(0.5, 3.0);
        let mut rgb = Vec::with_capacity(side * side * 3);
        for ((nucleus, cytoplasm), texture) in nuclei.iter().zip(&cytoplasm).zip(texture) {
            let nucleus = nucleus * (1.0 + chromatin * texture) + 0.1 * cytoplasm;
            for (first, second) in stains[0].into_iter().zip(stains[1]) {
                let density = strength * (first * nucleus + second * cytoplasm * (1.0 + 0.4 * texture));
                // The first terms of the exponential in Beer's law.
                let passed = light / (1.0 + density * (1.0 + density * (0.5 + density / 6.0)));
                rgb.push((passed + painter.between(-sensor_noise, sensor_noise)) as u8);
            }
        }
        if appearance == Appearance::Artefact {
            painter.blots(&mut rgb);
        }
        Self { side, rgb }
    }

    /// The tile one pixel smaller than the image, moved `shift` pixels to the right: 0 or 1.
    pub fn tile(&self, shift: usize) -> Vec<u8> {
        let side = self.side - 1;
        self.rgb.chunks(self.side * 3).take(side).flat_map(|line| &line[shift * 3..][..side * 3]).copied().collect()
    }
}

struct Painter {
    side: usize,
    random: Pcg32,
}

impl Painter {
    fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.random.random::<f32>()
    }

    /// A unit vector.
    fn direction(&mut self) -> [f32; 2] {
        let slope = self.between(-1.0, 1.0);
        [(1.0 - slope * slope) / (1.0 + slope * slope), 2.0 * slope / (1.0 + slope * slope)]
    }

    /// Smooth noise from -1 to 1, whose blobs have a given length and width and point one random way.
    fn noise(&mut self, size: [f32; 2]) -> Vec<f32> {
        const PERIOD: usize = 64;
        let lattice: Vec<_> = (0..PERIOD * PERIOD).map(|_| self.between(-1.0, 1.0)).collect();
        let [cos, sin] = self.direction();
        let origin = 2.0 * self.side as f32;
        let at = |pixel: usize| {
            let y = (pixel / self.side) as f32;
            let x = (pixel % self.side) as f32;
            let u = (origin + x * cos + y * sin) / size[0];
            let v = (origin + y * cos - x * sin) / size[1];
            let knot = |du: usize, dv: usize| lattice[(u as usize + du) % PERIOD * PERIOD + (v as usize + dv) % PERIOD];
            let blend = |a: f32, b: f32, at: f32| {
                let t = at - (at as usize) as f32;
                a + (b - a) * t * t * (3.0 - 2.0 * t)
            };
            blend(blend(knot(0, 0), knot(0, 1), v), blend(knot(1, 0), knot(1, 1), v), u)
        };
        (0..self.side * self.side).map(at).collect()
    }

    /// Fibrous tissue with open spaces.
    fn stroma(&mut self) -> Vec<f32> {
        let [space, length, width, openness] =
            [(10.0, 50.0), (4.0, 25.0), (1.5, 5.0), (-0.9, 0.2)].map(|(low, high)| self.between(low, high));
        let spaces = self.noise([space; 2]);
        let ragged = self.noise([space / 4.0; 2]);
        let fibres = self.noise([length, width]);
        let density = |((space, ragged), fibre): ((f32, f32), f32)| {
            ((space + 0.4 * ragged - openness) * 8.0).clamp(0.0, 1.0) * (0.9 + 0.6 * fibre + 0.2 * ragged)
        };
        spaces.into_iter().zip(ragged).zip(fibres).map(density).collect()
    }

    /// Adds one cell or nucleus of about this `radius` and `density`.
    fn ellipse(&mut self, layer: &mut [f32], centre: [f32; 2], radius: f32, density: f32) {
        let long = radius * self.between(0.8, 1.7);
        let short = radius * self.between(0.5, 0.9);
        let [cos, sin] = self.direction();
        let density = density * self.between(0.4, 1.3);
        let rim = self.between(0.0, 0.6);
        let span = |centre: f32| (centre - long) as usize..self.side.min((centre + long) as usize + 1);
        for y in span(centre[0]) {
            for x in span(centre[1]) {
                let dy = y as f32 - centre[0];
                let dx = x as f32 - centre[1];
                let u = (dx * cos + dy * sin) / long;
                let v = (dy * cos - dx * sin) / short;
                let reach = (u * u + v * v).sqrt();
                let value = ((1.0 - reach) * short * 0.7).clamp(0.0, 1.0) * density * (1.0 - rim + 1.5 * rim * reach);
                layer[y * self.side + x] = layer[y * self.side + x].max(value);
            }
        }
    }

    /// Covers parts of the image in black, white and the six purest colours, which bound what colour filters can see.
    fn blots(&mut self, rgb: &mut [u8]) {
        for corner in 0..8 {
            let colour = [1, 2, 4].map(|bit| if corner & bit == 0 { 0 } else { 255 });
            let size = [self.between(8.0, 120.0), self.between(3.0, 30.0)];
            for (pixel, noise) in rgb.chunks_mut(3).zip(self.noise(size)) {
                if noise > 0.65 {
                    pixel.copy_from_slice(&colour);
                }
            }
        }
    }
}
