//! Prints as JSON the regions of an annotation file and, given a tile's side, how they cover a grid of tiles.
//!
//! `annotations FILE [SIDE COLUMNS ROWS]`, or `annotations FILE SLIDE PICTURE` to draw them on the slide's preview.
//!
//! Each different first name is a class. A region counts the tiles that lie at least half inside it.

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use lungscope_slide::{Annotations, MicronsPerPixel, Slide, SlideError, TilePlan, Tiling};
use serde_json::{Value, json};

fn main() -> std::process::ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let report = run(&arguments).map(|report| println!("{report}"));
    u8::from(report.inspect_err(|error| eprintln!("{error}")).is_err()).into()
}

fn run(arguments: &[String]) -> Result<Value, Box<dyn Error>> {
    let (path, rest) = arguments.split_first().ok_or("usage: annotations FILE [SIDE COLUMNS ROWS | SLIDE PICTURE]")?;
    let annotations = Annotations::read(Path::new(path))?;
    let regions = annotations.regions();
    let mut names: Vec<String> = regions.iter().filter_map(|region| region.names.first().cloned()).collect();
    names.sort();
    names.dedup();
    let classes: Vec<_> = regions.iter().map(|region| names.binary_search(region.names.first()?).ok()).collect();
    match rest {
        [side, columns, rows] => {
            let side: u32 = side.parse()?;
            let columns: u32 = columns.parse()?;
            let rows: u32 = rows.parse()?;
            let tiles: Vec<_> = (0..rows).flat_map(|y| (0..columns).map(move |x| [x * side, y * side])).collect();
            let start = Instant::now();
            let coverage = annotations.overlap(&tiles, side, &classes, names.len(), 0.5);
            let seconds = start.elapsed().as_secs_f64();
            let shares: Vec<_> = (0..tiles.len()).map(|tile| coverage.class_fractions(tile)).collect();
            Ok(json!({ "classes": names, "seconds": seconds, "shares": shares, "inside": coverage.tiles_inside() }))
        }
        [slide, picture] => {
            let slide = Slide::open(Path::new(slide), None)?;
            let tissue = serde_json::from_value(json!({ "mode": "section" }))?;
            let plan = TilePlan::new(&slide, &Tiling { mpp: MicronsPerPixel(0.5), size: 256, output_size: 224, tissue })?;
            let preview = plan.read_tiles(&slide, |_, _| Ok::<_, SlideError>(()))?.preview(&slide)?;
            annotations.draw_on(&preview, &slide, &classes, &names).save(picture)?;
            Ok(json!({ "classes": names }))
        }
        _ => Ok(Value::from_iter(regions.iter().map(|region| {
            json!({ "names": region.names, "rings": region.rings().map(|ring| ring.points()).collect::<Vec<_>>() })
        }))),
    }
}
