//! Maps to lay over a slide: tiles at their own coordinates, each with an entry of a legend.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use itertools::Itertools;
use lungscope_report::{ATTENTION_COLOURS, ClassMap, attention_steps};
use serde::{Deserialize, Serialize};

use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::input::positions::Positions;

const GEOJSON_LIMIT_MB: u64 = 2000;
/// How the name of a measurement of attention starts.
const ATTENTION: &str = "Attention: ";
pub(super) const SUSPICIOUS: &str = "Suspicious tiles";

/// Tiles of one size, with all the layers that colour them.
#[derive(Serialize)]
pub(super) struct Map {
    pub side: f64,
    pub corners: Vec<[i64; 2]>,
    pub layers: Vec<Layer>,
}

#[derive(Serialize)]
pub(super) struct Layer {
    pub kind: Kind,
    pub name: String,
    legend: Vec<Swatch>,
    /// For each tile, its place in the legend.
    entries: Vec<Option<usize>>,
    /// For attention, each tile's share of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<f32>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Attention,
    Classes,
    Patterns,
    Dropped,
}

#[derive(Serialize)]
struct Swatch {
    name: String,
    colour: [u8; 3],
}

impl Layer {
    /// Coloured by rank, as in the report.
    fn attention(decision: &str, values: Vec<f32>) -> Self {
        let mut entries = vec![None; values.len()];
        attention_steps(&values).into_iter().for_each(|(tile, step)| entries[tile] = Some(step.into()));
        let swatch = |(step, &colour)| Swatch { name: format!("attention tenth {} of 10", step + 1), colour };
        let legend = (0..).zip(&ATTENTION_COLOURS).map(swatch).collect();
        Self { kind: Kind::Attention, name: decision.into(), legend, entries, values }
    }

    pub fn named(kind: Kind, legend: impl Iterator<Item = (String, [u8; 3])>, entries: Vec<Option<usize>>) -> Self {
        let name = match kind {
            Kind::Patterns => "Growth patterns",
            Kind::Dropped => "Dropped tiles",
            _ => "Class of each tile",
        };
        let legend = legend.map(|(name, colour)| Swatch { name, colour }).collect();
        Self { kind, name: name.into(), legend, entries, values: Vec::new() }
    }

    /// Marks these of so many tiles.
    pub fn of_suspicious(suspicious: &[usize], tiles: usize) -> Self {
        let mut entries = vec![None; tiles];
        suspicious.iter().for_each(|&tile| entries[tile] = Some(0));
        let legend = [("looks malignant".to_owned(), ClassMap::default().colour(0))];
        Self { name: SUSPICIOUS.into(), ..Self::named(Kind::Classes, legend.into_iter(), entries) }
    }

    pub fn of_classes(kind: Kind, map: &ClassMap) -> Self {
        let legend = map.classes.iter().enumerate().map(|(class, name)| (name.clone(), map.colour(class)));
        Self::named(kind, legend, map.tiles.iter().copied().map(Some).collect())
    }
}

impl Map {
    pub fn new(tiles: Positions, measurements: Vec<(String, Vec<f32>)>, classes: Option<Layer>) -> Self {
        let attention = measurements.into_iter().filter(|_| tiles.corners.len() > 1);
        let attention =
            attention.filter_map(|(name, values)| Some(Layer::attention(name.strip_prefix(ATTENTION)?, values)));
        let layers = classes.into_iter().chain(attention).collect();
        Self { side: tiles.side, corners: tiles.corners, layers }
    }

    /// The map that `diagnose` exported, whose classes are of this `kind`.
    pub fn read(path: &Path, kind: Kind) -> Result<Self> {
        files::check_size(path, GEOJSON_LIMIT_MB)?;
        let file = BufReader::new(File::open(path).reading(path)?);
        let Collection { features } = serde_json::from_reader(file).reading(path)?;
        let rings = features.iter().map(|tile| tile.geometry.coordinates[0]);
        let tiles = Positions {
            side: rings.clone().next().map_or(0.0, |ring| ring[1][0] - ring[0][0]),
            corners: rings.map(|ring| ring[0].map(|at| at as i64)).collect(),
        };
        let properties = || features.iter().map(|tile| &tile.properties);
        let column =
            |name: &String| properties().map(|tile| *tile.measurements.get(name).unwrap_or(&f32::NAN)).collect();
        let names = properties().take(1).flat_map(|tile| tile.measurements.keys());
        let legend = properties().filter_map(|tile| tile.classification.as_ref()).unique().sorted().collect_vec();
        let classes = (!legend.is_empty()).then(|| {
            let entry =
                |tile: &Properties| legend.iter().position(|&class| Some(class) == tile.classification.as_ref());
            let swatches = legend.iter().map(|class| (class.name.clone(), class.color));
            Layer::named(kind, swatches, properties().map(entry).collect())
        });
        Ok(Self::new(tiles, names.map(|name| (name.clone(), column(name))).collect(), classes))
    }
}

#[derive(Deserialize)]
struct Collection {
    features: Vec<Feature>,
}

#[derive(Deserialize)]
struct Feature {
    geometry: Square,
    properties: Properties,
}

#[derive(Deserialize)]
struct Square {
    coordinates: [[[f64; 2]; 5]; 1],
}

#[derive(Deserialize)]
struct Properties {
    classification: Option<Classification>,
    measurements: BTreeMap<String, f32>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Classification {
    name: String,
    color: [u8; 3],
}
