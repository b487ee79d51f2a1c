//! The tile decoder against zune-jpeg.

use jpeg_encoder::{ColorType, Encoder, SamplingFactor};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::*;

/// Waves under noise. Strong noise at high quality gives long codes and blocks without an end mark.
fn encode(rng: &mut Pcg64, size: [usize; 2], noise: f32, set_up: impl FnOnce(&mut Encoder<&mut Vec<u8>>)) -> Vec<u8> {
    let wave =
        |at: usize| ((at / 3 % size[0]) as f32 / 19.0 + (at / 3 / size[0]) as f32 / 23.0 + (at % 3) as f32).sin();
    let rgb: Vec<u8> = (0..size[0] * size[1] * 3)
        .map(|at| (128.0 + 90.0 * wave(at) + rng.random_range(-noise..=noise)) as u8)
        .collect();
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes, [20, 75, 95, 100][rng.random_range(0..4)]);
    set_up(&mut encoder);
    encoder.encode(&rgb, size[0] as u16, size[1] as u16, ColorType::Rgb).unwrap();
    bytes
}

fn differences(a: &Pixels, b: &Pixels) -> Vec<u8> {
    assert_eq!([a.width, a.height], [b.width, b.height]);
    a.rgb.as_flattened().iter().zip(b.rgb.as_flattened()).map(|(a, b)| a.abs_diff(*b)).collect()
}

const SAMPLINGS: [SamplingFactor; 3] = [SamplingFactor::F_1_1, SamplingFactor::F_2_1, SamplingFactor::F_2_2];

#[test]
fn baseline_tiles_match_the_library() {
    let (mut rng, mut decoder) = (Pcg64::seed_from_u64(1), TileDecoder::default());
    let (mut ours, mut theirs) = (Pixels::default(), Pixels::default());
    for case in 0..150 {
        let size = [16 * rng.random_range(1..20), 16 * rng.random_range(1..5)];
        let bytes = encode(&mut rng, size, [0.0, 10.0, 200.0][case / 3 % 3], |encoder| {
            encoder.set_sampling_factor(SAMPLINGS[case % 3]);
            encoder.set_restart_interval([0, 0, 1, 5, 16][case % 5]);
        });
        assert!(Header::of_baseline(&bytes).is_some());
        decoder.decode(&bytes, size, 1, &mut ours).unwrap();
        library::decode(&bytes, size, 1, &mut theirs).unwrap();
        // The library rounds a little differently from libjpeg, which the reference suite holds us to exactly.
        assert!(differences(&ours, &theirs).iter().all(|&difference| difference <= 4), "case {case}");
    }
}

#[test]
fn shrinking_while_decoding_is_close_to_averaging() {
    let (mut rng, mut decoder) = (Pcg64::seed_from_u64(2), TileDecoder::default());
    let (mut shrunk, mut averaged) = (Pixels::default(), Pixels::default());
    for (sampling, shrink) in SAMPLINGS.into_iter().flat_map(|sampling| [2, 4, 8].map(|shrink| (sampling, shrink))) {
        let bytes = encode(&mut rng, [272, 48], 0.0, |encoder| encoder.set_sampling_factor(sampling));
        decoder.decode(&bytes, [272, 48], shrink, &mut shrunk).unwrap();
        decoder.decode(&bytes, [272, 48], 1, &mut averaged).unwrap();
        averaged.shrink(shrink);
        let differences = differences(&shrunk, &averaged);
        let total: usize = differences.iter().map(|&difference| usize::from(difference)).sum();
        assert!(total < 2 * differences.len(), "{sampling:?} by {shrink}");
    }
}

#[test]
fn progressive_tiles_are_read() {
    let bytes = encode(&mut Pcg64::seed_from_u64(3), [32, 32], 0.0, |encoder| encoder.set_progressive(true));
    let mut pixels = Pixels::default();
    TileDecoder::default().decode(&bytes, [32, 32], 2, &mut pixels).unwrap();
    assert_eq!(pixels.width, 16);
    assert!(pixels.rgb[0][0].abs_diff(132) < 16);
}

#[test]
fn a_tile_cut_short_is_refused_even_with_an_end_marker() {
    let bytes = encode(&mut Pcg64::seed_from_u64(4), [32, 32], 30.0, |_| {});
    let (mut decoder, mut pixels) = (TileDecoder::default(), Pixels::default());
    for length in 0..bytes.len() - 3 {
        for ending in [&[][..], &[0xFF, 0xD9]] {
            assert!(
                decoder.decode(&[&bytes[..length], ending].concat(), [32, 32], 1, &mut pixels).is_err(),
                "{length}"
            );
        }
    }
}

#[test]
fn corrupt_tiles_never_panic_or_spoil_the_next() {
    let (mut rng, mut decoder) = (Pcg64::seed_from_u64(5), TileDecoder::default());
    let (mut before, mut after) = (Pixels::default(), Pixels::default());
    for sampling in SAMPLINGS {
        let bytes = encode(&mut rng, [32, 32], 30.0, |encoder| encoder.set_sampling_factor(sampling));
        decoder.decode(&bytes, [32, 32], 1, &mut before).unwrap();
        for _ in 0..3000 {
            let mut broken = bytes.clone();
            for _ in 0..rng.random_range(1..4) {
                broken[rng.random_range(0..bytes.len())] = rng.random();
            }
            let _ = decoder.decode(&broken, [32, 32], 1 << rng.random_range(0..4), &mut after);
            decoder.decode(&bytes, [32, 32], 1, &mut after).unwrap();
            assert!(before.rgb == after.rgb);
        }
    }
}
