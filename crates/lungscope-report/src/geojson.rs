//! Tiles as GeoJSON that QuPath opens, and the same files read back.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufReader, BufWriter, Read, Write};

use serde::{Deserialize, Serialize, Serializer};

use crate::ClassMap;

const ATTENTION_PREFIX: &str = "Attention: ";
const PROBABILITY_PREFIX: &str = "p_";
const ESTIMATE: &str = "Estimate";
const REPRESENTS: &str = "Tiles represented";

/// What a model measured of each tile. It is displayed as the measurement's name in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The tile's share of the attention in the decision of this name.
    Attention(String),
    /// The tile's probability of the class of this name.
    Probability(String),
    /// How many tiles a tile that was read closely stands for. A tile that was only screened has 0.
    Represents,
    /// The number or the risk that the tile would get as a case by itself.
    Estimate,
}

impl Measure {
    fn from_name(name: &str) -> Option<Self> {
        match name.strip_prefix(ATTENTION_PREFIX) {
            Some(decision) => Some(Self::Attention(decision.into())),
            None if name == ESTIMATE => Some(Self::Estimate),
            None if name == REPRESENTS => Some(Self::Represents),
            None => name.strip_prefix(PROBABILITY_PREFIX).map(|class| Self::Probability(class.into())),
        }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attention(decision) => write!(formatter, "{ATTENTION_PREFIX}{decision}"),
            Self::Estimate => formatter.write_str(ESTIMATE),
            Self::Represents => formatter.write_str(REPRESENTS),
            Self::Probability(class) => write!(formatter, "{PROBABILITY_PREFIX}{class}"),
        }
    }
}

/// The tiles that a report points to. They are kept in the GeoJSON, so that a viewer can point to the same ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Highlights {
    /// For each decision on the way to the answer, in that order.
    pub telling: Vec<TellingSet>,
    /// The indices of the tiles that look malignant, if they are what prevents a benign call.
    pub suspicious: Vec<usize>,
}

impl Highlights {
    /// The name of the set of suspicious tiles, which comes first if there is one.
    pub const SUSPICIOUS: &str = "Suspicious tiles";
}

/// One decision's most telling tiles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TellingSet {
    /// The decision.
    pub name: String,
    /// The side of a tile.
    pub side: f64,
    /// The most telling first.
    pub tiles: Vec<CaptionedTile>,
}

/// A tile of a [`TellingSet`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaptionedTile {
    /// Its top left corner.
    pub corner: Option<[i64; 2]>,
    /// A few words on it.
    pub caption: String,
}

/// Writes a feature collection with one QuPath tile object for each of `tiles`, given by its top left corner and
/// `side` in level-0 pixels. Each of `measurements` has a value for every tile; a value that is not finite
/// is left out. Memory does not grow with the tiles.
///
/// # Errors
/// If `side` is not a positive number, a measurement has another length than `tiles`, or writing fails.
pub fn write_geojson(
    out: impl Write,
    tiles: &[[i64; 2]],
    side: f64,
    measurements: &[(Measure, Vec<f32>)],
) -> io::Result<()> {
    write_geojson_with_highlights(out, tiles, side, measurements, None, &Highlights::default())
}

/// As [`write_geojson`], and each tile has its class as QuPath's `classification`, in the colour of the report's map.
///
/// # Errors
/// As [`write_geojson`], or if `classes` is for other tiles.
pub fn write_classified_geojson(
    out: impl Write,
    tiles: &[[i64; 2]],
    side: f64,
    measurements: &[(Measure, Vec<f32>)],
    classes: &ClassMap,
) -> io::Result<()> {
    write_geojson_with_highlights(out, tiles, side, measurements, Some(classes), &Highlights::default())
}

/// As the two above, with `highlights` as a foreign member, which other programs pass over.
///
/// # Errors
/// As they do.
pub fn write_geojson_with_highlights(
    out: impl Write,
    tiles: &[[i64; 2]],
    side: f64,
    measurements: &[(Measure, Vec<f32>)],
    classes: Option<&ClassMap>,
    highlights: &Highlights,
) -> io::Result<()> {
    if let Some(classes) = classes {
        classes.check(tiles.len()).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error.to_string()))?;
    }
    let invalid = |reason: String| Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
    if !(side.is_finite() && side > 0.0) {
        return invalid(format!("a tile's side cannot be {side}"));
    }
    if let Some((name, values)) = measurements.iter().find(|(_, values)| values.len() != tiles.len()) {
        return invalid(format!("the measurement “{name}” has {} values for {} tiles", values.len(), tiles.len()));
    }
    let names: Vec<_> = measurements.iter().map(|(measure, _)| measure.to_string()).collect();
    let features = tiles.iter().enumerate().map(|(index, &[x, y])| {
        let left = x as f64;
        let top = y as f64;
        let right = left + side;
        let bottom = top + side;
        let ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]];
        let values = names.iter().zip(measurements).map(|(name, (_, values))| (Cow::from(name), values[index]));
        Feature {
            geometry: Polygon { coordinates: [ring] },
            properties: Tile {
                object_type: "tile",
                classification: classes.map(|map| Classification {
                    name: map.classes[map.tiles[index]].clone(),
                    color: map.colour(map.tiles[index]),
                }),
                measurements: values.filter(|(_, value)| value.is_finite()).collect(),
            },
        }
    });
    let mut out = BufWriter::new(out);
    out.write_all(br#"{"type":"FeatureCollection","features":"#)?;
    serde_json::Serializer::new(&mut out).collect_seq(features)?;
    if *highlights != Highlights::default() {
        out.write_all(br#","highlights":"#)?;
        serde_json::to_writer(&mut out, highlights)?;
    }
    out.write_all(b"}\n")?;
    out.flush()
}

/// The tiles of a file that [`write_geojson`] or [`write_classified_geojson`] wrote.
#[derive(Clone, Debug, PartialEq)]
pub struct ExportedTiles {
    /// The x and y of each tile's top left corner, in level-0 pixels.
    pub corners: Vec<[i64; 2]>,
    /// The side of a tile.
    pub side: f64,
    /// In order of name, each with a value for every tile. A value that was left out is NaN.
    pub measurements: Vec<(Measure, Vec<f32>)>,
    /// Each tile's class, if it has one.
    pub classes: Vec<Option<Classification>>,
    /// The tiles that the report points to.
    pub highlights: Highlights,
}

/// Reads back the tiles that were exported.
///
/// # Errors
/// If reading fails, or the file is some other JSON.
pub fn read_geojson(file: impl Read) -> io::Result<ExportedTiles> {
    let Collection { features, highlights } = serde_json::from_reader(BufReader::new(file))?;
    let ring = |feature: &Feature| feature.geometry.coordinates[0];
    let values_of = |name: &str| {
        let value = |feature: &Feature| feature.properties.measurements.get(name).copied().unwrap_or(f32::NAN);
        features.iter().map(value).collect()
    };
    let names = features.first().into_iter().flat_map(|feature| feature.properties.measurements.keys());
    Ok(ExportedTiles {
        highlights,
        corners: features.iter().map(|feature| ring(feature)[0].map(|coordinate| coordinate as i64)).collect(),
        side: features.first().map(ring).map_or(0.0, |ring| ring[1][0] - ring[0][0]),
        measurements: names.filter_map(|name| Some((Measure::from_name(name)?, values_of(name)))).collect(),
        classes: features.iter().map(|feature| feature.properties.classification.clone()).collect(),
    })
}

#[derive(Deserialize)]
struct Collection<'a> {
    features: Vec<Feature<'a>>,
    #[serde(default)]
    highlights: Highlights,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type")]
struct Feature<'a> {
    geometry: Polygon,
    properties: Tile<'a>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type")]
struct Polygon {
    coordinates: [[[f64; 2]; 5]; 1],
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tile<'a> {
    #[serde(skip_deserializing)]
    object_type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    classification: Option<Classification>,
    measurements: BTreeMap<Cow<'a, str>, f32>,
}

/// A tile's class, as QuPath has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Classification {
    /// The class's name.
    pub name: String,
    /// Its colour on the map.
    pub color: [u8; 3],
}
