//! Writes an Aperio slide that repeats a picture: `write_slide PICTURE OUT.svs WIDTH HEIGHT MPP`.

use std::error::Error;
use std::path::Path;

use lungscope_slide::{MicronsPerPixel, SVS_TILE_SIDE, Slide, write_svs};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [picture, out, width, height, mpp] = &arguments[..] else {
        return Err("usage: write_slide PICTURE OUT.svs WIDTH HEIGHT MPP".into());
    };
    let picture = Slide::open(Path::new(picture), None)?.overview(4096)?;
    write_svs(Path::new(out), width.parse()?, height.parse()?, MicronsPerPixel(mpp.parse()?), |left, top, rgb| {
        for (at, pixel) in (0..).zip(rgb.chunks_exact_mut(3)) {
            let x = left + at % SVS_TILE_SIDE;
            let y = top + at / SVS_TILE_SIDE;
            pixel.copy_from_slice(&picture.get_pixel(x % picture.width(), y % picture.height()).0);
        }
    })?;
    Ok(())
}
