//! Maps to lay over a slide: tiles at their coordinates, each with an entry of a legend.

use itertools::Itertools;
use lungscope_report::{
    ATTENTION_COLOURS, ClassMap, ExportedTiles, Highlights, Measure, READ_CLOSELY_COLOUR, TellingSet, attention_steps,
};
use serde::Serialize;

/// Tiles of one size, with all the layers that colour them.
#[derive(Serialize)]
pub(crate) struct Map {
    pub(super) side: f64,
    pub(super) corners: Vec<[i64; 2]>,
    pub(super) layers: Vec<Layer>,
}

#[derive(Serialize)]
pub(super) struct Layer {
    kind: LayerKind,
    name: String,
    legend: Vec<Swatch>,
    /// For each tile, its index in the legend.
    entries: Vec<Option<usize>>,
    /// For attention, each tile's share of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    values: Vec<f32>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum LayerKind {
    Attention,
    Classes,
    Patterns,
    Dropped,
    Selected,
    Estimates,
    Quality,
}

#[derive(Serialize)]
pub(super) struct Swatch {
    pub name: String,
    pub colour: [u8; 3],
}

impl Layer {
    /// A layer that puts each tile in one category of `legend`, or in none.
    pub fn categories(kind: LayerKind, legend: Vec<Swatch>, entries: Vec<Option<usize>>) -> Self {
        let name = match kind {
            LayerKind::Patterns => "Growth patterns",
            LayerKind::Dropped => "Dropped tiles",
            LayerKind::Quality => "Tissue and quality",
            LayerKind::Selected => "Tiles read closely",
            LayerKind::Attention | LayerKind::Estimates | LayerKind::Classes => "Class of each tile",
        };
        Self { kind, name: name.into(), legend, entries, values: Vec::new() }
    }

    pub fn classes(kind: LayerKind, map: &ClassMap) -> Self {
        let swatch = |(class, name): (usize, &String)| Swatch { name: name.clone(), colour: map.colour(class) };
        let legend = map.classes.iter().enumerate().map(swatch).collect();
        Self::categories(kind, legend, map.tiles.iter().copied().map(Some).collect())
    }

    /// Marks the tiles with these indices, out of `tile_count`.
    fn suspicious(indices: &[usize], tile_count: usize) -> Self {
        let mut entries = vec![None; tile_count];
        for &tile in indices.iter().filter(|&&tile| tile < tile_count) {
            entries[tile] = Some(0);
        }
        let legend = vec![Swatch { name: "looks malignant".into(), colour: ClassMap::default().colour(0) }];
        Self { name: Highlights::SUSPICIOUS.into(), ..Self::categories(LayerKind::Classes, legend, entries) }
    }

    /// Marks the tiles that stand for others, given how many each stands for.
    fn read_closely(weights: &[f32]) -> Self {
        let entries = weights.iter().map(|&weight| (weight > 0.0).then_some(0)).collect();
        let legend = vec![Swatch { name: "read closely".into(), colour: READ_CLOSELY_COLOUR }];
        Self::categories(LayerKind::Selected, legend, entries)
    }

    /// Coloured by rank, as in the report.
    fn ranked(kind: LayerKind, name: String, values: Vec<f32>) -> Self {
        let mut entries = vec![None; values.len()];
        for (tile, step) in attention_steps(&values) {
            entries[tile] = Some(step.into());
        }
        let measure = if kind == LayerKind::Attention { "attention" } else { "estimate" };
        let swatch = |(step, &colour)| Swatch { name: format!("{measure} tenth {step} of 10"), colour };
        let legend = (1..).zip(&ATTENTION_COLOURS).map(swatch).collect();
        Self { kind, name, legend, entries, values }
    }
}

impl Map {
    /// A map with these `layers`, and after them one for each decision's attention among the `measurements`.
    pub(super) fn new(
        corners: Vec<[i64; 2]>,
        side: f64,
        mut layers: Vec<Layer>,
        mut measurements: Vec<(Measure, Vec<f32>)>,
        highlights: &Highlights,
    ) -> Self {
        if !highlights.suspicious.is_empty() {
            layers.insert(0, Layer::suspicious(&highlights.suspicious, corners.len()));
        }
        // The decisions on the way to the answer come first, in that order.
        measurements.sort_by_key(|(measure, _)| {
            let is_its_decision = |set: &TellingSet| matches!(measure, Measure::Attention(name) if *name == set.name);
            highlights.telling.iter().position(is_its_decision).unwrap_or(usize::MAX)
        });
        // A single tile has all the attention, which shows nothing.
        if corners.len() > 1 {
            for (measure, values) in measurements {
                match measure {
                    Measure::Attention(decision) => layers.push(Layer::ranked(LayerKind::Attention, decision, values)),
                    Measure::Represents => layers.push(Layer::read_closely(&values)),
                    Measure::Estimate => {
                        layers.push(Layer::ranked(LayerKind::Estimates, "Each tile's estimate".into(), values))
                    }
                    Measure::Probability(_) => {}
                }
            }
        }
        Self { side, corners, layers }
    }

    /// The map that `diagnose` exported, whose classes are of this `kind`.
    pub(super) fn exported(tiles: ExportedTiles, kind: LayerKind) -> Self {
        let ExportedTiles { corners, side, measurements, classes, highlights } = tiles;
        let present = classes.iter().flatten().unique().sorted().collect_vec();
        let mut layers = Vec::new();
        if !present.is_empty() {
            let legend = present.iter().map(|class| Swatch { name: class.name.clone(), colour: class.color });
            let entries = classes.iter().map(|class| present.iter().position(|&known| Some(known) == class.as_ref()));
            layers.push(Layer::categories(kind, legend.collect(), entries.collect()));
        }
        Self::new(corners, side, layers, measurements, &highlights)
    }
}
