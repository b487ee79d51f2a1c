//! Tiles as GeoJSON that QuPath opens.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use serde::{Serialize, Serializer};

/// Writes a feature collection with one QuPath tile object for each of `tiles`, given by its top left corner and
/// `side` in level-0 pixels. Each of `measurements` is a name and a value for every tile; a value that is not finite
/// is left out. Memory does not grow with the tiles.
///
/// # Errors
/// If `side` is not a positive number, a measurement has another length than `tiles`, or writing fails.
pub fn write_geojson(
    out: impl Write,
    tiles: &[[i64; 2]],
    side: f64,
    measurements: &[(&str, &[f32])],
) -> io::Result<()> {
    let invalid = |reason: String| Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
    if !(side.is_finite() && side > 0.0) {
        return invalid(format!("a tile's side cannot be {side}"));
    }
    if let Some((name, values)) = measurements.iter().find(|(_, values)| values.len() != tiles.len()) {
        return invalid(format!("the measurement “{name}” has {} values for {} tiles", values.len(), tiles.len()));
    }
    let features = tiles.iter().enumerate().map(|(index, &[x, y])| {
        let (left, top) = (x as f64, y as f64);
        let (right, bottom) = (left + side, top + side);
        let ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]];
        let values = measurements.iter().map(|&(name, values)| (name, values[index]));
        Feature {
            geometry: Polygon { coordinates: [ring] },
            properties: Tile {
                object_type: "tile",
                measurements: values.filter(|(_, value)| value.is_finite()).collect(),
            },
        }
    });
    let mut out = BufWriter::new(out);
    out.write_all(br#"{"type":"FeatureCollection","features":"#)?;
    serde_json::Serializer::new(&mut out).collect_seq(features)?;
    out.write_all(b"}\n")?;
    out.flush()
}

#[derive(Serialize)]
#[serde(tag = "type")]
struct Feature<'a> {
    geometry: Polygon,
    properties: Tile<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type")]
struct Polygon {
    coordinates: [[[f64; 2]; 5]; 1],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tile<'a> {
    object_type: &'static str,
    measurements: BTreeMap<&'a str, f32>,
}
