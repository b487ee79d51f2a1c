//! Orientation, stain augmentation and stain normalisation, on tiles mixed from known stains.

use std::collections::HashSet;

use lungscope_slide::StainNormalisation::{self, Macenko, Reinhard};
use lungscope_slide::{MicronsPerPixel, ORIENTATIONS, Slide, StainNormaliser, TilePlan, Tiling, augment_stain, orient};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

const BLUISH: [[f64; 3]; 2] = [[0.70, 0.65, 0.28], [0.28, 0.86, 0.42]];
const REDDISH: [[f64; 3]; 2] = [[0.75, 1.00, 0.52], [0.30, 1.10, 0.70]];

/// The same tissue of 96 px a side, whatever the stains.
fn stained([first, second]: [[f64; 3]; 2]) -> Vec<u8> {
    let mut random = Pcg64Mcg::seed_from_u64(0);
    let pixel = |_| {
        let amount = random.random_range(0.7..1.8);
        let mix = random.random_range(-0.2..1.2_f64).clamp(0.0, 1.0);
        [0, 1, 2].map(|i| (240.0 * (-amount * (mix * first[i] + (1.0 - mix) * second[i])).exp() - 0.5) as u8)
    };
    (0..96 * 96).flat_map(pixel).collect()
}

fn distance(a: &[u8], b: &[u8]) -> f64 {
    a.iter().zip(b).map(|(a, b)| f64::from(a.abs_diff(*b))).sum::<f64>() / a.len() as f64
}

fn normalised(method: StainNormalisation, mut rgb: Vec<u8>) -> Vec<u8> {
    StainNormaliser::fit(method, &rgb).apply(&mut rgb);
    rgb
}

#[test]
fn the_orientations_are_the_eight_of_a_square() {
    use image::imageops::{flip_horizontal, rotate90};
    for side in [2, 5, 8] {
        let tile = image::RgbImage::from_vec(side, side, (0..(side * side * 3) as u8).collect()).unwrap();
        let turns = std::iter::successors(Some(tile.clone()), |tile| Some(rotate90(tile))).take(4);
        let expected: HashSet<_> =
            turns.flat_map(|turn| [flip_horizontal(&turn).into_raw(), turn.into_raw()]).collect();
        let mut all = vec![tile.to_vec(); ORIENTATIONS.into()];
        all.iter_mut().zip(0..).for_each(|(rgb, orientation)| orient(rgb, orientation));
        assert_eq!(all[0], tile.to_vec());
        assert_eq!(HashSet::from_iter(all), expected);
    }
}

#[test]
fn augmentation_grows_with_its_strength_and_spares_glass() {
    let varied = |mut rgb: Vec<u8>, strength, seed| {
        augment_stain(&mut rgb, strength, &mut Pcg64Mcg::seed_from_u64(seed));
        rgb
    };
    let tile = stained(BLUISH);
    let every_level = Vec::from_iter((0..=255).cycle().take(3 * 257));
    let glass: Vec<u8> = (220..=255).cycle().take(3 * 101).collect();
    for seed in 0..20 {
        let [slight, marked] = [0.05, 0.2].map(|strength| distance(&varied(tile.clone(), strength, seed), &tile));
        assert!(0.0 < slight && 2.0 * slight < marked && marked < 40.0, "{slight} and {marked}");
        assert_eq!(varied(glass.clone(), 1.0, seed), glass);
        assert!([0.0, f32::NAN].iter().all(|&none| varied(every_level.clone(), none, seed) == every_level));
    }
}

#[test]
fn normalisation_brings_two_stainings_of_one_tissue_together() {
    assert!(distance(&stained(BLUISH), &stained(REDDISH)) > 20.0);
    // Reinhard's method does not separate the stains, so it cannot undo a change of their hues exactly.
    for (method, limit) in [(Macenko, 1.5), (Reinhard, 8.0)] {
        let [bluish, reddish] = [BLUISH, REDDISH].map(|stains| normalised(method, stained(stains)));
        assert!(distance(&bluish, &reddish) < limit, "{method:?}: {}", distance(&bluish, &reddish));
        let mut glass = [238, 239, 240];
        StainNormaliser::fit(method, &stained(REDDISH)).apply(&mut glass);
        assert!(distance(&glass, &[238, 239, 240]) < 2.0);
    }
}

#[test]
fn pixels_that_show_no_stain_are_left_alone() {
    let mut random = Pcg64Mcg::seed_from_u64(0);
    let noisy = [180, 90, 160].repeat(5000).into_iter().map(|value| value + random.random_range(0..5)).collect();
    let grey = (0..5000).flat_map(|at| [(at % 256) as u8; 3]).collect();
    let few = stained(BLUISH)[..300].to_vec();
    for rgb in [Vec::new(), vec![255; 9000], vec![0; 9000], [200, 100, 150].repeat(5000), noisy, grey, few] {
        assert!([Macenko, Reinhard].iter().all(|&method| StainNormaliser::fit(method, &rgb).changes_nothing()));
    }
    assert_eq!(normalised(Macenko, stained([BLUISH[0]; 2])), stained([BLUISH[0]; 2]));
    assert_eq!(normalised(StainNormalisation::None, stained(BLUISH)), stained(BLUISH));
}

#[test]
fn a_picture_is_fitted_on_its_own_tiles() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("picture.png");
    image::RgbImage::from_vec(96, 96, stained(REDDISH)).unwrap().save(&path).unwrap();
    let slide = Slide::open(&path, None).unwrap();
    let tissue = serde_json::from_str(r#"{"mode": "section"}"#).unwrap();
    for (method, size) in [(Macenko, 96), (Reinhard, 96), (Macenko, 48)] {
        let plan = TilePlan::new(&slide, &Tiling { mpp: MicronsPerPixel(0.5), size, output_size: size, tissue });
        let mut rgb = stained(REDDISH);
        StainNormaliser::for_slide(method, &slide, &plan.unwrap()).unwrap().apply(&mut rgb);
        assert!(distance(&rgb, &normalised(method, stained(REDDISH))) < 1.0, "{method:?} at {size}");
    }
}
