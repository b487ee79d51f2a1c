//! Recolours a slide's overview or a picture, and prints as JSON how long that takes for a tile of 224 px.
//!
//! `stain SLIDE PICTURE none|macenko|reinhard [STRENGTH SEED]`
//!
//! A picture is fitted on all its pixels and a slide on a sample of its tiles. `STRENGTH` adds stain augmentation.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use lungscope_slide::{MicronsPerPixel, Slide, StainNormaliser, TilePlan, Tiling, augment_stain, orient};
use rand::SeedableRng;
use serde_json::{from_value, json};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [slide, output, method, rest @ ..] = &arguments[..] else {
        return Err("usage: stain SLIDE PICTURE METHOD [STRENGTH SEED]".into());
    };
    let slide = Slide::open(Path::new(slide), None)?;
    let method = from_value(json!(method))?;
    let mut picture = slide.overview(1500)?;
    let normaliser = if slide.info().plain_image {
        StainNormaliser::fit(method, &picture)
    } else {
        let tissue = from_value(json!({ "mode": "section" }))?;
        let tiling = Tiling { mpp: MicronsPerPixel(0.5), size: 256, output_size: 224, tissue };
        StainNormaliser::for_slide(method, &slide, &TilePlan::new(&slide, &tiling)?)?
    };
    let tile: Vec<u8> = picture.iter().copied().cycle().skip(picture.len() / 6 * 3).take(224 * 224 * 3).collect();
    normaliser.apply(&mut picture);
    let mut rng = rand_pcg::Pcg64::seed_from_u64(rest.get(1).map_or(Ok(0), |seed| seed.parse())?);
    if let Some(strength) = rest.first() {
        augment_stain(&mut picture, strength.parse()?, &mut rng);
    }
    picture.save(output)?;

    let best_milliseconds = |change: &mut dyn FnMut(&mut [u8])| {
        let times = (0..20).map(|_| {
            let mut tile = tile.clone();
            let start = Instant::now();
            change(black_box(&mut tile));
            start.elapsed().as_secs_f64() * 1e3
        });
        times.fold(f64::MAX, f64::min)
    };
    let milliseconds = json!({
        "normalise": best_milliseconds(&mut |tile| normaliser.apply(tile)),
        "augment": best_milliseconds(&mut |tile| augment_stain(tile, 0.2, &mut rng)),
        "orient": best_milliseconds(&mut |tile| orient(tile, 7)),
    });
    println!("{}", json!({ "changes_nothing": normaliser.changes_nothing(), "milliseconds": milliseconds }));
    Ok(())
}
