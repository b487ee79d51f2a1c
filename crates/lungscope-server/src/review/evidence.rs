//! What lies behind a recorded answer: maps, the most telling tiles, annotations, and the tiles that were left out.

use std::collections::HashSet;

use itertools::Itertools;
use lungscope::replay::{DiagnosisFile, Job, default_tiling};
use lungscope::{Context, Error, Growth, Result, SeedFindings};
use lungscope_report::{ClassMap, ExportedTiles, TellingSet};
use lungscope_slide::{DropReason, Tile, TilePlan};
use serde::Serialize;

use super::ReviewedCase;
use super::case::ok_or_note;
use super::layers::{Layer, LayerKind, Map, Swatch};

const TISSUE: [u8; 3] = [170, 205, 200];
const GREY: [u8; 3] = [128; 3];

/// The reply to `GET api/cases/KEY/evidence`.
#[derive(Default, Serialize)]
pub(crate) struct Evidence {
    maps: Vec<Map>,
    telling: Vec<TellingSet>,
    #[serde(rename = "outlines")]
    annotations: Vec<AnnotatedRegion>,
    /// Whether the features are at hand, so that other markers are answered at once.
    has_features: bool,
    /// For a scan, where it was read, with Grad-CAM.
    seed: Option<SeedFindings>,
    /// For a model of growth patterns, their shares and the grade.
    #[serde(skip_serializing_if = "Option::is_none")]
    growth: Option<Growth>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct AnnotatedRegion {
    annotator: String,
    name: Option<String>,
    rings: Vec<Vec<[f64; 2]>>,
}

impl ReviewedCase<'_> {
    /// Maps, telling tiles and annotations. What cannot be had is named in the notes.
    pub fn evidence(&self, context: &Context) -> Evidence {
        let stored = self.stored();
        if self.is_hidden() || stored.job == Job::Failed {
            return Evidence { seed: stored.answer.seed.clone(), ..Evidence::default() };
        }
        let found = if stored.is_scan() {
            self.seed_findings(context).map(|seed| Evidence { seed, ..Evidence::default() })
        } else if stored.job == Job::Unread {
            self.quality_map(context).map(|map| Evidence { maps: vec![map], ..Evidence::default() })
        } else {
            self.tile_evidence(context)
        };
        let mut evidence = found.unwrap_or_else(|error| Evidence {
            notes: vec![format!("There are no maps. {}.", error.without_folder())],
            ..Evidence::default()
        });
        // An earlier run's file of patterns may lie beside an answer that has none.
        if stored.answer.growth.is_some() {
            let tiles = ok_or_note(stored.exported_tiles(DiagnosisFile::PatternTiles), &mut evidence.notes);
            evidence.maps.extend(tiles.flatten().map(|tiles| Map::exported(tiles, LayerKind::Patterns)));
        }
        if !stored.is_scan() {
            evidence.annotations = ok_or_note(self.annotations(), &mut evidence.notes).unwrap_or_default();
        }
        evidence
    }

    /// A map of the tiles that the model did not see, other than glass, by reason.
    ///
    /// Fails without the slide and the model, whose recipe says what is dropped.
    pub fn dropped_tiles(&self, context: &Context) -> Result<Map> {
        let zoom = self.slide()?;
        let plan = TilePlan::new(zoom.slide(), &self.model(context)?.tiling())?;
        let model_map = self.tile_evidence(context)?.maps.into_iter().next();
        let seen_corners: HashSet<_> = model_map.into_iter().flat_map(|map| map.corners).collect();
        let (seen, unseen): (Vec<&Tile>, Vec<&Tile>) =
            plan.candidates().iter().partition(|tile| seen_corners.contains(&[tile.x, tile.y].map(i64::from)));

        // Some reasons show only at full size, so the unseen tiles are read again. After a time budget, though, most
        // of them were simply not reached.
        let ran_out_of_time = self.stored().answer.ran_out_of_time();
        let to_read = if ran_out_of_time { Vec::new() } else { unseen.iter().map(|tile| tile.index).collect() };
        let dropped = plan.read_some(zoom.slide(), &to_read, |_, _| Ok::<_, Error>(()))?;
        let counts = plan.tile_counts(&seen.iter().map(|tile| tile.index).collect_vec(), &dropped)?;

        // A tile without a reason was not reached.
        let mut tiles = Vec::new();
        for (x, y, outcome) in counts.cells() {
            match outcome {
                Ok(()) | Err(DropReason::Glass) => {}
                Err(reason) => tiles.push(([x, y], Some(reason))),
            }
        }
        if ran_out_of_time {
            tiles.extend(unseen.iter().map(|tile| ([tile.x, tile.y], None)));
        }
        Ok(reason_map(&tiles, plan.side_level0(), LayerKind::Dropped, ("not read in the time", GREY)))
    }

    /// For a slide that no model has read: the tissue that one would read, and why it would drop the rest.
    fn quality_map(&self, context: &Context) -> Result<Map> {
        let zoom = self.slide()?;
        let model = self.model(context).ok().filter(|model| !model.reads_scans());
        let plan = TilePlan::new(zoom.slide(), &model.map_or_else(default_tiling, |model| model.tiling()))?;
        let all = plan.candidates().iter().map(|tile| tile.index).collect_vec();
        let dropped = plan.read_some(zoom.slide(), &all, |_, _| Ok::<_, Error>(()))?;
        let counts = plan.tile_counts(&all, &dropped)?;
        let cells = counts.cells().filter(|(.., outcome)| *outcome != Err(DropReason::Glass));
        let tiles = cells.map(|(x, y, outcome)| ([x, y], outcome.err())).collect_vec();
        Ok(reason_map(&tiles, plan.side_level0(), LayerKind::Quality, ("usable tissue", TISSUE)))
    }

    /// The regions that annotators drew on the slide. A slide that is not at hand has none.
    fn annotations(&self) -> Result<Vec<AnnotatedRegion>> {
        let Ok(file) = self.locate() else { return Ok(Vec::new()) };
        let mut regions = Vec::new();
        for (annotator, annotations) in file.annotations()? {
            regions.extend(annotations.regions().iter().map(|region| AnnotatedRegion {
                annotator: annotator.clone(),
                name: region.names.first().cloned(),
                rings: region.rings().map(|ring| ring.points().to_vec()).collect(),
            }));
        }
        Ok(regions)
    }

    /// From the cached features if possible, and else from a diagnosis's GeoJSON. Only a case with neither has its
    /// slide encoded again.
    fn tile_evidence(&self, context: &Context) -> Result<Evidence> {
        let stored = self.stored();
        let may_encode = stored.file(DiagnosisFile::Tiles).is_none();
        self.recompute(may_encode, context).or_else(|error| {
            let tiles = stored.exported_tiles(DiagnosisFile::Tiles)?.ok_or(error)?;
            Ok(self.exported_evidence(tiles))
        })
    }

    fn recompute(&self, may_encode: bool, context: &Context) -> Result<Evidence> {
        let stored = self.stored();
        let context = &stored.job_context(context);
        let file = self.locate()?;
        let model = self.answering_model(&file, context)?;
        let mut evidence = Evidence { has_features: true, ..Evidence::default() };
        let Some(tiles) = model.tile_evidence(file, stored, may_encode, context)? else { return Ok(evidence) };
        let kind = if model.finds_growth_patterns() { LayerKind::Patterns } else { LayerKind::Classes };
        let layers = Vec::from_iter(tiles.classes.map(|classes| Layer::classes(kind, &classes)));
        evidence.maps.push(Map::new(tiles.corners, tiles.side, layers, tiles.measurements, &tiles.highlights));
        Ok(Evidence { telling: tiles.highlights.telling, growth: tiles.growth, ..evidence })
    }

    fn exported_evidence(&self, tiles: ExportedTiles) -> Evidence {
        let stored = self.stored();
        // Growth patterns that have no file of their own come from the first model.
        let are_patterns = stored.answer.growth.is_some() && stored.file(DiagnosisFile::PatternTiles).is_none();
        let telling = tiles.highlights.telling.clone();
        let map = Map::exported(tiles, if are_patterns { LayerKind::Patterns } else { LayerKind::Classes });
        Evidence { maps: vec![map], telling, ..Evidence::default() }
    }
}

/// Each of `tiles` has its corner and why it was dropped. Those without a reason get the name and the colour of `rest`.
fn reason_map(tiles: &[([u32; 2], Option<DropReason>)], side: u32, kind: LayerKind, rest: (&str, [u8; 3])) -> Map {
    let reasons = tiles.iter().map(|(_, reason)| *reason).unique().sorted().collect_vec();
    let swatch = |reason: &Option<DropReason>| match *reason {
        // Glass is the first reason, and is never shown.
        Some(reason) => Swatch { name: reason.to_string(), colour: ClassMap::default().colour(reason as usize - 1) },
        None => Swatch { name: rest.0.into(), colour: rest.1 },
    };
    let entries = tiles.iter().map(|(_, reason)| reasons.iter().position(|known| known == reason));
    Map {
        side: side.into(),
        corners: tiles.iter().map(|(corner, _)| corner.map(i64::from)).collect(),
        layers: vec![Layer::categories(kind, reasons.iter().map(swatch).collect(), entries.collect())],
    }
}
