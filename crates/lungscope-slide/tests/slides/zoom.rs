//! Regions for a viewer, and slides that are not yet whole.

use lungscope_slide::{Slide, SlideProblem};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;

#[test]
fn a_region_shows_the_place_that_was_asked_for() {
    // Red and green tell the place, to four level-0 pixels.
    let ramp = |scale: u32| move |x: u32, y: u32| [(x * scale / 4) as u8, (y * scale / 4) as u8, 9];
    let file = save(&[Directory::raw(1000, 1000, 48, ramp(1)), Directory::raw(250, 250, 48, ramp(4))]);
    let slide = file.open();
    let mut rng = Pcg64::seed_from_u64(1);
    for _ in 0..200 {
        let origin = [(); 2].map(|()| rng.random_range(0..500));
        let size = rng.random_range(1..480);
        let output = rng.random_range(20..60);
        let region = slide.read_region(origin, [size; 2], [output; 2]).unwrap();
        for (x, y, pixel) in region.enumerate_pixels() {
            for (axis, at) in [x, y].into_iter().enumerate() {
                let place = origin[axis] as f32 + (at as f32 + 0.5) * size as f32 / output as f32;
                assert!((f32::from(pixel[axis]) - (place / 4.0 - 0.5)).abs() < 1.5, "{origin:?} {size} {output}");
            }
        }
    }
}

#[test]
fn a_region_at_full_size_is_as_stored_and_white_outside() {
    let file = Directory::raw(1100, 200, 48, section).save();
    let slide = file.open();
    let expected = |x, y| if x < 1100 && y < 200 { section(x, y) } else { [255; 3] };
    for _twice in 0..2 {
        let region = slide.read_region([30, 150], [2200, 70], [2200, 70]).unwrap();
        assert!(region == picture(2200, 70, |x, y| expected(x + 30, y + 150)));
    }
    for (size, output) in [(0, 1), (1, 0), (9000, 4097), (u32::MAX, 1)] {
        assert!(matches!(
            slide.read_region([0; 2], [size; 2], [output; 2]).unwrap_err().problem,
            SlideProblem::BadRegion
        ));
    }
}

#[test]
fn a_slide_is_whole_only_with_all_its_bytes() {
    let mut levels = [Directory::jpeg(512, 256, section), Directory::jpeg(128, 64, section)];
    let bytes = tiff(&levels);
    let is_whole = |bytes: &[u8]| Slide::check_whole(&Saved::bytes("a.svs", bytes).0).is_ok();
    assert!(is_whole(&bytes));
    for length in (0..bytes.len() - 4).rev().step_by(bytes.len() / 50) {
        assert!(!is_whole(&bytes[..length]));
    }
    levels[1].tiles[0].fill(0);
    assert!(!is_whole(&tiff(&levels)));
    levels[1].tiles[0].clear();
    assert!(!is_whole(&tiff(&levels)));
}
