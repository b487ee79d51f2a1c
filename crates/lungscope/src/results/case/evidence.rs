//! The tiles behind a diagnosis: maps, and the most telling tiles of each decision on the way to it.

use itertools::Itertools;
use lungscope_report::{CaptionedTile, ClassMap, Evidence, Highlights, Measure, TellingSet, TellingTile};
use lungscope_slide::Slide;
use rayon::prelude::*;

use super::CaseResult;
use super::wording::percent;
use crate::base::error::Result;
use crate::heads::TileView;
use crate::input::positions::Positions;
use crate::recipe::tree::{Branch, DecisionNode, Node};

pub(super) const TELLING_TILES: usize = 6;
/// The telling tiles are chosen among this many that drew most attention.
const SHORTLIST: usize = 48;

impl CaseResult<'_> {
    /// Whether single tiles are shown as evidence. A scan's crops are shown with its lesion instead.
    fn shows_tiles(&self) -> bool {
        !self.decision.is_declined() && self.case.lesion().is_none()
    }

    /// The class that a tile model gave each tile.
    pub fn class_map(&self) -> Option<ClassMap> {
        let TileView::Classes(reading) = self.view else { return None };
        if !self.shows_tiles() {
            return None;
        }
        let classes = &self.model.classes;
        let count = classes.leaves.len();
        let tiles = reading.classes.clone();
        let share = |class| tiles.iter().filter(|&&tile| tile == class).count() as f64 / tiles.len() as f64;
        let shares = (0..count).map(share).collect();
        let background = (0..count).find(|&class| !classes.is_tumour(class));
        Some(ClassMap { classes: classes.names(), tiles, shares, background })
    }

    /// Each measurement that the model has for tiles, with its values.
    pub fn measurements(&self) -> Vec<(Measure, Vec<f32>)> {
        let classes = &self.model.classes;
        let mut measurements: Vec<_> = match self.view {
            TileView::Nothing => Vec::new(),
            TileView::Estimates(estimates) => vec![(Measure::Estimate, estimates.clone())],
            TileView::Attention(attention) => {
                let names = classes.decisions.iter().map(|decision| classes.decision_name(decision));
                names.map(Measure::Attention).zip(attention.iter().cloned()).collect()
            }
            TileView::Probabilities | TileView::Classes(_) => {
                let tiles = || self.tile_probabilities.chunks(classes.leaves.len());
                let columns = (0..classes.leaves.len()).map(|class| tiles().map(|tile| tile[class] as f32).collect());
                classes.names().into_iter().map(Measure::Probability).zip(columns).collect()
            }
        };
        measurements.extend(self.tile_weights());
        measurements
    }

    /// The probability of each class for one tile by itself.
    pub(super) fn tile(&self, tile: usize) -> &[f64] {
        let classes = self.model.classes.leaves.len();
        &self.tile_probabilities[tile * classes..][..classes]
    }

    /// These tiles, each with its caption, and with its position and its picture where there are any.
    pub(super) fn pictured(
        &self,
        tiles: Vec<(usize, String)>,
        slide: Option<&Slide>,
        positions: Option<&Positions>,
    ) -> Result<Vec<TellingTile>> {
        let read =
            |(slide, [x, y]): (&Slide, [i64; 2])| slide.read_tile(&self.model.recipe.tiling(), x as u32, y as u32);
        let show = |(tile, caption): (usize, String)| {
            let position = positions.map(|positions| positions.corners[tile]);
            let caption = if position.is_none() { format!("Row {}: {caption}", tile + 1) } else { caption };
            Ok(TellingTile { picture: slide.zip(position).map(read).transpose()?, position, caption })
        };
        tiles.into_par_iter().map(show).collect()
    }

    /// The evidence for the decisions on the likeliest path. A tile model has one set, for its class.
    /// A mixed tumour has a set for each of its subtypes too.
    pub fn evidence(&self, slide: Option<&Slide>, positions: Option<&Positions>) -> Result<Vec<Evidence>> {
        let classes = &self.model.classes;
        let path = self.likeliest_path();
        if !self.shows_tiles() {
            return Ok(Vec::new());
        }
        if let TileView::Estimates(estimates) = self.view {
            return Ok(vec![self.estimate_evidence(estimates, slide, positions)?]);
        }
        let pictured = |label: Node, tiles: Vec<(usize, f64)>| {
            let caption = |(tile, support)| (tile, format!("{} {}", classes.tree.name(label), percent(support)));
            self.pictured(tiles.into_iter().map(caption).collect(), slide, positions)
        };
        let mut evidence = Vec::new();
        if let TileView::Attention(attention) = self.view {
            let decisions = std::iter::once(0).chain(path.iter().filter_map(|(branch, _)| branch.next));
            for (index, (chosen, _)) in decisions.zip(&path) {
                let decision = &classes.decisions[index];
                evidence.push(Evidence {
                    name: classes.decision_name(decision),
                    attention: positions.map_or(Vec::new(), |_| attention[index].clone()),
                    telling: pictured(chosen.shown, self.most_telling(decision, chosen, &attention[index]))?,
                });
            }
        }
        let classes_to_illustrate = match (self.decision.mixture, self.view) {
            (Some(mixture), _) => mixture.map(|(class, _)| class).to_vec(),
            (None, TileView::Probabilities | TileView::Classes(_)) => {
                path.last().map(|(chosen, _)| chosen.leaves[0]).into_iter().collect()
            }
            (None, _) => Vec::new(),
        };
        for class in classes_to_illustrate {
            let support = self.tile_probabilities.chunks(classes.leaves.len()).map(|tile| tile[class]).enumerate();
            let support = support.filter(|&(tile, _)| self.bag.is_read_closely(tile));
            let telling = support.k_largest_by(TELLING_TILES, |a, b| a.1.total_cmp(&b.1)).collect();
            evidence.push(Evidence {
                name: format!("Most like {}", classes.tree.name(classes.leaves[class])),
                attention: Vec::new(),
                telling: pictured(classes.leaves[class], telling)?,
            });
        }
        Ok(evidence)
    }

    /// The report's telling and suspicious tiles, without pictures.
    pub fn highlights(&self, positions: &Positions) -> Result<Highlights> {
        let set = |name: String, tiles: Vec<TellingTile>| {
            let tiles = tiles.into_iter().map(|tile| CaptionedTile { corner: tile.position, caption: tile.caption });
            TellingSet { name, side: positions.side, tiles: tiles.collect() }
        };
        let mut highlights = Highlights::default();
        // Where the answer is a tumour, its telling tiles are these same ones.
        let prevents_benign = !self.decision.is_declined() && !self.leans_to_tumour() && self.decision.suspicious > 0;
        if prevents_benign && let Some(suspicious) = self.suspicious(None, Some(positions))? {
            highlights.telling.push(set(Highlights::SUSPICIOUS.into(), suspicious.most_malignant));
            highlights.suspicious = suspicious.tiles;
        }
        let evidence = self.evidence(None, Some(positions))?;
        highlights.telling.extend(evidence.into_iter().map(|decision| set(decision.name, decision.telling)));
        Ok(highlights)
    }

    /// Tiles that draw much attention and, by themselves, favour the `chosen` branch. Each has its probability of it.
    fn most_telling(&self, decision: &DecisionNode, chosen: &Branch, attention: &[f32]) -> Vec<(usize, f64)> {
        let branch = decision.branches.iter().position(|branch| branch.shown == chosen.shown).unwrap_or_default();
        let read = (0..attention.len()).filter(|&tile| self.bag.is_read_closely(tile));
        let shortlist = read.k_largest_by(SHORTLIST, |&a, &b| attention[a].total_cmp(&attention[b]));
        let supported = shortlist.map(|tile| (tile, decision.probabilities(self.tile(tile))[branch]));
        let weight = |&(tile, support): &(usize, f64)| f64::from(attention[tile]) * support;
        supported.k_largest_by(TELLING_TILES, |a, b| weight(a).total_cmp(&weight(b))).collect()
    }
}
