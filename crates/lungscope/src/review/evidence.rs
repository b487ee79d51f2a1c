//! What lies behind a recorded answer: maps, the most telling tiles, outlines, and the tiles that were left out.

use std::collections::HashSet;

use itertools::Itertools;
use lungscope_report::ClassMap;
use lungscope_slide::{DropReason, Tile, TilePlan};
use serde::Serialize;
use serde_json::{Value, json};

use super::Reviewed;
use super::layers::{Kind, Layer, Map, SUSPICIOUS};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::annotations::regions::find_annotations;
use crate::model::inference::Inference;
use crate::results::case_result::CaseResult;
use crate::results::folder::cases::Job;

const MOST_ATTENDED: usize = 6;

#[derive(Default, Serialize)]
struct Evidence {
    maps: Vec<Map>,
    telling: Vec<Telling>,
    outlines: Vec<Value>,
    /// Whether the features are at hand, so that other markers are answered at once.
    has_features: bool,
    /// For a scan, where it was read, with Grad-CAM.
    seed: Option<Value>,
    notes: Vec<String>,
}

/// One decision's most telling tiles, each a corner and a caption.
#[derive(Serialize)]
struct Telling {
    name: String,
    side: f64,
    tiles: Vec<Value>,
}

impl Reviewed<'_> {
    /// Maps, telling tiles and outlines. They are worked out again from the cached features, or else read from a
    /// diagnosis's GeoJSON; a case with neither has its slide encoded. What cannot be had is named in the notes.
    pub fn evidence(&self, context: &Context) -> Value {
        let evidence = if self.is_scan() { self.at_seed(context) } else { self.result(context) };
        let mut evidence = evidence.unwrap_or_else(|error| Evidence {
            notes: vec![format!("There are no maps. {}.", error.without_folder())],
            ..Evidence::default()
        });
        if let Some(path) = self.entry.file("patterns.geojson").filter(|_| self.has_patterns()) {
            match Map::read(&path, Kind::Patterns) {
                Ok(map) => evidence.maps.push(map),
                Err(error) => evidence.notes.push(error.without_folder()),
            }
        }
        let slide = (!self.is_scan()).then(|| self.locate().ok()).flatten();
        match slide.map_or(Ok(Vec::new()), |case| find_annotations(&case)) {
            Ok(files) => {
                for (annotator, _, annotations) in &files {
                    evidence.outlines.extend(annotations.regions().iter().map(|region| {
                        let rings = region.rings().map(|ring| ring.points()).collect_vec();
                        json!({ "annotator": annotator, "name": region.names.first(), "rings": rings })
                    }));
                }
            }
            Err(error) => evidence.notes.push(error.without_folder()),
        }
        json!(evidence)
    }

    /// A map of the tiles that the model did not see, other than glass, by reason.
    ///
    /// Fails without the slide and the model, whose recipe says what is dropped.
    pub fn dropped(&self, context: &Context) -> Result<Value> {
        let zoom = self.slide()?;
        let model = self.model(context)?;
        let plan = TilePlan::new(zoom.slide(), &model.recipe.tiling())?;
        let seen = self.result(context)?.maps.into_iter().take(1).flat_map(|map| map.corners);
        let seen: HashSet<_> = seen.collect();
        let (read, unseen): (Vec<&Tile>, Vec<&Tile>) =
            plan.candidates().iter().partition(|tile| seen.contains(&[tile.x, tile.y].map(i64::from)));
        // Some reasons show only at full size. After a time budget, though, most of the rest were simply not reached.
        let is_whole = !self.ran_out_of_time();
        let again = unseen.iter().filter(|_| is_whole).map(|tile| tile.index).collect_vec();
        let dropped = plan.read_some(zoom.slide(), &again, |_, _| Ok::<_, Error>(()))?;
        let census = plan.tile_counts(&read.iter().map(|tile| tile.index).collect_vec(), &dropped)?;
        let cells = census.cells().filter_map(|(x, y, verdict)| Some(([x, y], Some(verdict.err()?))));
        let unread = unseen.iter().filter(|_| !is_whole).map(|tile| ([tile.x, tile.y], None));
        let (corners, reasons): (Vec<_>, Vec<_>) =
            cells.filter(|(_, reason)| *reason != Some(DropReason::Glass)).chain(unread).unzip();
        let kinds = reasons.iter().copied().unique().sorted().collect_vec();
        let legend = kinds.iter().map(|reason| match *reason {
            Some(reason) => (reason.to_string(), ClassMap::default().colour(reason as usize - 1)),
            None => ("not read in the time".into(), [128; 3]),
        });
        let entries = reasons.iter().map(|reason| kinds.iter().position(|kind| kind == reason)).collect();
        Ok(json!(Map {
            side: plan.side_level0().into(),
            corners: corners.into_iter().map(|corner: [u32; 2]| corner.map(i64::from)).collect(),
            layers: vec![Layer::named(Kind::Dropped, legend, entries)],
        }))
    }

    /// An answer that gives no cause for its unread tissue is from a release in which time was the only one.
    fn ran_out_of_time(&self) -> bool {
        let rest = &self.entry.answer.rest;
        let is_partial = rest.get("examined").is_some_and(|share| share != 1.0);
        is_partial && rest.get("unread_mm2").is_none_or(|causes| causes.get("time").is_some())
    }

    /// An earlier run's file of patterns may lie beside an answer that has none.
    fn has_patterns(&self) -> bool {
        self.entry.answer.rest.contains_key("patterns")
    }

    fn at_seed(&self, context: &Context) -> Result<Evidence> {
        let seed = match self.entry.job {
            Job::Diagnosis | Job::Unread => self.entry.answer.rest.get("seed").cloned(),
            Job::HeldOut | Job::Test => {
                let mut answer = self.read_scan(None, context)?;
                let classes = &self.model(context)?.classes;
                self.entry.answer.check_agrees(&answer.probabilities_of(classes).unwrap_or_default(), classes)?;
                answer.rest.remove("seed")
            }
        };
        Ok(Evidence { seed, ..Evidence::default() })
    }

    fn result(&self, context: &Context) -> Result<Evidence> {
        let exported = self.entry.file("geojson");
        match (self.work_out(exported.is_none(), context), exported) {
            (Err(_), Some(path)) => {
                let is_own = self.has_patterns() && self.entry.file("patterns.geojson").is_none();
                let map = Map::read(&path, if is_own { Kind::Patterns } else { Kind::Classes })?;
                let attention = map.layers.iter().filter(|layer| layer.kind == Kind::Attention);
                let telling = attention.filter(|_| !self.entry.answer.is_declined()).map(|Layer { name, values, .. }| {
                    let most = (0..values.len()).k_largest_by(MOST_ATTENDED, |&a, &b| values[a].total_cmp(&values[b]));
                    let tile = |tile: usize| {
                        json!({ "corner": map.corners[tile], "caption": format!("{:.1}% of attention", 100.0 * values[tile]) })
                    };
                    Telling { name: name.clone(), side: map.side, tiles: most.map(tile).collect() }
                });
                Ok(Evidence { telling: telling.collect(), maps: vec![map], ..Evidence::default() })
            }
            (worked_out, _) => worked_out,
        }
    }

    /// Fails unless the model gives the recorded answer again, so that no map ever belongs to another answer.
    fn work_out(&self, may_encode: bool, context: &Context) -> Result<Evidence> {
        let context = &self.as_then(context);
        let recorded = &self.entry.answer;
        let mut case = self.locate()?;
        let model = self.judge(&case, context)?;
        case.markers.resize(model.recipe.markers.len(), None);
        let inference = Inference::new(&model, std::slice::from_ref(&case), None, context)?;
        if !may_encode && (self.ran_out_of_time() || inference.must_encode(&case)) {
            return Err(Error::file(&case.path, "is not in the cache as it was read"));
        }
        let mut examined = inference.examine(&case, None)?;
        recorded.check_agrees(&examined.decision.probabilities, &model.classes)?;
        let then = recorded.probabilities_of(&model.classes).unwrap_or_default();
        // A held-out case was judged by its own round's safeguards, which the model does not keep.
        (examined.decision.status, examined.decision.probabilities) = (recorded.status.unwrap_or_default(), then);
        let result = CaseResult::new(&model, &case, &examined, None);
        let mut evidence = Evidence { has_features: true, ..Evidence::default() };
        let Some(tiles) = result.bag.positions()? else { return Ok(evidence) };
        // Where the answer is a tumour, its own evidence shows these tiles.
        let is_withheld = !recorded.is_declined() && !result.leans_to_tumour() && result.decision.suspicious > 0;
        let suspicious = result.suspicious(None, Some(&tiles))?.filter(|_| is_withheld);
        let marked = suspicious.as_ref().map(|suspicious| Layer::of_suspicious(&suspicious.tiles, tiles.corners.len()));
        let suspicious = suspicious.map(|suspicious| (SUSPICIOUS.to_owned(), suspicious.most_malignant));
        let decisions = result.evidence(None, Some(&tiles))?.into_iter().map(|set| (set.name, set.telling));
        for (name, shown) in suspicious.into_iter().chain(decisions) {
            let shown = shown.iter().map(|tile| json!({ "corner": tile.position, "caption": tile.caption }));
            evidence.telling.push(Telling { name, side: tiles.side, tiles: shown.collect() });
        }
        let kind = if model.recipe.patterns.is_some() { Kind::Patterns } else { Kind::Classes };
        let classes = result.class_map().map(|map| Layer::of_classes(kind, &map));
        let mut map = Map::new(tiles, result.measurements(), classes);
        map.layers.splice(0..0, marked);
        evidence.maps.push(map);
        Ok(evidence)
    }
}
