//! JPEG 2000 with subsampled colour, as Aperio writes it.

use lungscope_slide::{MicronsPerPixel, Tiling, TissueMode};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use tiff::tags::Tag;

use crate::support::*;

const RAMP: &[u8] = include_bytes!("../fixtures/ramp_422.j2k");

fn slide_of(tile: &[u8]) -> Saved {
    let mut slide = Directory::raw(64, 64, 64, |_, _| GLASS);
    slide.tiles = vec![tile.to_vec()];
    slide.number(Tag::Compression, 33003).save()
}

fn whole_tile(reduction: u32) -> Tiling {
    let size = 64 / reduction;
    Tiling { mpp: MicronsPerPixel(0.5 * f64::from(reduction)), size, output_size: size, ..tiling(TissueMode::All) }
}

#[test]
fn subsampled_ycbcr_is_read_at_every_size() {
    let slide = slide_of(RAMP).open();
    for reduction in [1, 2, 4, 8] {
        let side = 64 / reduction;
        let ramp = |at: u32| (4 * at * reduction + 2 * (reduction - 1)) as u8;
        let expected = picture(side, side, |x, y| [ramp(x), ramp(y), 128]);
        let mean_error = |picture: image::RgbImage| {
            picture.iter().zip(expected.iter()).map(|(a, b)| u32::from(a.abs_diff(*b))).sum::<u32>() / (3 * side * side)
        };
        assert!(mean_error(slide.read_tile(&whole_tile(reduction), 0, 0).unwrap()) < 4, "{reduction}");
        // Wavelet levels lie up to half a pixel off centre, which only an overview may show.
        assert!(mean_error(slide.overview(side).unwrap()) <= 2 * reduction, "{reduction}");
    }
}

#[test]
fn a_tile_cut_short_is_unreadable_even_with_an_end_marker() {
    for length in (1..RAMP.len() - 3).step_by(7) {
        for ending in [&[][..], &[0xFF, 0xD9]] {
            assert!(slide_of(&[&RAMP[..length], ending].concat()).read(&whole_tile(1)).is_err(), "{length}");
        }
    }
}

#[test]
fn corrupt_tiles_never_panic() {
    let mut rng = Pcg64::seed_from_u64(1);
    let mut unreadable = 0;
    for _ in 0..1500 {
        let mut tile = RAMP.to_vec();
        for _ in 0..rng.random_range(1..4) {
            let within = [90, RAMP.len()][rng.random_range(0..2)];
            tile[rng.random_range(0..within)] = [0, 1, 255, rng.random()][rng.random_range(0..4)];
        }
        unreadable += usize::from(slide_of(&tile).read(&whole_tile(1 << rng.random_range(0..4))).is_err());
    }
    assert!(unreadable > 100);
}
