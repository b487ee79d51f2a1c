//! Prints a scan's description, a seed's check and crops about it as JSON, for comparison with other readers.
//!
//! `crop SCAN SEED SIDE SPACING_MM PLANE...`, where `SEED` is `X,Y,Z`, a file, or `FILE#NAME`.

use std::error::Error;
use std::path::Path;

use lungscope_ct::{Crop, Scan, read_seed};
use serde_json::{Value, json};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [scan, seed, side, spacing_mm, planes @ ..] = &arguments[..] else {
        return Err("usage: crop SCAN SEED SIDE SPACING_MM PLANE...".into());
    };
    let (file, name) = seed.split_once('#').map_or((&**seed, None), |(file, name)| (file, Some(name)));
    let centre = seed.parse().or_else(|_| read_seed(Path::new(file), name)).map_err(|error| error.to_string())?;
    let scan = Scan::open(Path::new(scan), None).map_err(|error| error.to_string())?;
    let check = match scan.check_seed(centre) {
        Ok(check) => json!({ "hu": check.hu, "doubt": check.doubt, "off_lung": check.off_lung }),
        Err(error) => json!({ "error": error.to_string() }),
    };
    let mut found = json!({ "description": scan.description(), "seed": centre, "check": check });
    for name in planes {
        let plane = serde_json::from_value(Value::from(&**name))?;
        let crop = Crop { centre, plane, side: side.parse()?, spacing_mm: spacing_mm.parse()? };
        found[name] = scan.crop(&crop).map_err(|error| error.to_string())?.hu.into();
    }
    println!("{found}");
    Ok(())
}
