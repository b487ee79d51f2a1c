//! Reads all tissue tiles of a slide and prints the counts and the speed as JSON.
//!
//! `read_tiles SLIDE [threads=N] [mpp=0.5] [size=256] [output_size=SIZE] [slide_mpp=M] [mode=section] [save=DIR]`
//!
//! The time runs from opening the file to the last tile, the tissue mask included. `save` also writes the preview, and
//! each kept tile as raw RGB bytes in `X_Y.rgb`.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;
use std::time::Instant;

use lungscope_slide::{MicronsPerPixel, Slide, TilePlan, Tiling};
use serde_json::json;

type Failure = Box<dyn Error + Send + Sync>;

fn main() -> std::process::ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments) {
        Ok(report) => println!("{report}"),
        Err(error) => {
            eprintln!("{error}");
            return 1.into();
        }
    }
    0.into()
}

fn run(arguments: &[String]) -> Result<serde_json::Value, Failure> {
    let (path, options) = arguments.split_first().ok_or("usage: read_tiles SLIDE [KEY=VALUE]...")?;
    let options: Option<HashMap<_, _>> = options.iter().map(|option| option.split_once('=')).collect();
    let mut options = options.ok_or("options are KEY=VALUE")?;
    let size = options.remove("size").unwrap_or("256");
    let tiling = Tiling {
        mpp: MicronsPerPixel(options.remove("mpp").unwrap_or("0.5").parse()?),
        size: size.parse()?,
        output_size: options.remove("output_size").unwrap_or(size).parse()?,
        tissue: serde_json::from_value(json!({ "mode": options.remove("mode").unwrap_or("section") }))?,
    };
    let slide_mpp = options.remove("slide_mpp").map(str::parse).transpose()?.map(MicronsPerPixel);
    let save = options.remove("save").map(Path::new);
    rayon::ThreadPoolBuilder::new().num_threads(options.remove("threads").unwrap_or("0").parse()?).build_global()?;
    if let Some(unknown) = options.keys().next() {
        return Err(format!("unknown option {unknown}").into());
    }

    let start = Instant::now();
    let slide = Slide::open(Path::new(path), slide_mpp)?;
    let plan = TilePlan::new(&slide, &tiling)?;
    let mask_seconds = start.elapsed().as_secs_f64();
    let counts = plan.read_tiles(&slide, |tile, pixels| -> Result<(), Failure> {
        if let (Some(folder), Ok(pixels)) = (save, std::hint::black_box(pixels)) {
            std::fs::write(folder.join(format!("{}_{}.rgb", tile.x, tile.y)), pixels)?;
        }
        Ok(())
    })?;
    let seconds = start.elapsed().as_secs_f64();
    if let Some(folder) = save {
        counts.preview(&slide)?.save(folder.join("preview.png"))?;
    }
    Ok(json!({
        "slide": slide.info(),
        "whole": Slide::check_whole(Path::new(path)).is_ok(),
        "threads": rayon::current_num_threads(),
        "tiles": counts.kept(),
        "dropped": counts.dropped(),
        "coverage": counts.coverage(),
        "side_level0": plan.side_level0(),
        "achieved_mpp": plan.achieved_mpp(),
        "mask_seconds": mask_seconds,
        "seconds": seconds,
        "tiles_per_second": counts.kept() as f64 / seconds,
    }))
}
