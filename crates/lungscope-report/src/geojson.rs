//! Tiles as GeoJSON that QuPath opens.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use serde::{Serialize, Serializer};

use crate::ClassMap;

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
    write(out, tiles, side, measurements, None)
}

/// As [`write_geojson`], and each tile has its class as QuPath's `classification`, in the colour of the report's map.
///
/// # Errors
/// As [`write_geojson`], or if `classes` is for other tiles.
pub fn write_classified_geojson(
    out: impl Write,
    tiles: &[[i64; 2]],
    side: f64,
    measurements: &[(&str, &[f32])],
    classes: &ClassMap,
) -> io::Result<()> {
    classes.check(tiles.len()).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error.to_string()))?;
    write(out, tiles, side, measurements, Some(classes))
}

fn write(
    out: impl Write,
    tiles: &[[i64; 2]],
    side: f64,
    measurements: &[(&str, &[f32])],
    classes: Option<&ClassMap>,
) -> io::Result<()> {
    let invalid = |reason: String| Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
    if !(side.is_finite() && side > 0.0) {
        return invalid(format!("a tile's side cannot be {side}"));
    }
    if let Some((name, values)) = measurements.iter().find(|(_, values)| values.len() != tiles.len()) {
        return invalid(format!("the measurement “{name}” has {} values for {} tiles", values.len(), tiles.len()));
    }
    let features = tiles.iter().enumerate().map(|(index, &[x, y])| {
        let left = x as f64;
        let top = y as f64;
        let right = left + side;
        let bottom = top + side;
        let ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]];
        let values = measurements.iter().map(|&(name, values)| (name, values[index]));
        Feature {
            geometry: Polygon { coordinates: [ring] },
            properties: Tile {
                object_type: "tile",
                classification: classes.map(|map| Classification {
                    name: &map.classes[map.tiles[index]],
                    color: map.colour(map.tiles[index]),
                }),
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
    #[serde(skip_serializing_if = "Option::is_none")]
    classification: Option<Classification<'a>>,
    measurements: BTreeMap<&'a str, f32>,
}

#[derive(Serialize)]
struct Classification<'a> {
    name: &'a str,
    color: [u8; 3],
}
