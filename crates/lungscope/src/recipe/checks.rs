//! Which values of the shared keys are out of range, contradictory or without effect.

use itertools::Itertools;

use super::tree::LabelTree;
use super::{CtViews, Recipe};

/// A key, its value, and the least and the greatest value that it may have.
pub(crate) type KeyRange = (&'static str, f64, f64, f64);

impl Recipe {
    /// Everything that is wrong with the shared keys, or outside the `ranges` of the head's keys.
    pub(crate) fn problems_with(&self, ranges: Vec<KeyRange>) -> Vec<String> {
        let mut problems = Vec::new();
        for (key, value, low, high) in self.ranges().into_iter().chain(ranges) {
            if !(low..=high).contains(&value) {
                problems.push(format!("`{key}` is {value}; set it from {low} to {high}"));
            }
        }
        for name in self.markers.iter().flat_map(|marker| marker.keys().unique()).duplicates() {
            problems.push(format!("two markers are called \"{name}\"; rename one"));
        }
        problems.extend(self.label_problems());
        problems.extend(self.conflict());
        problems.into_iter().unique().collect()
    }

    /// Why a shared key has no effect in this recipe, if it has none.
    pub(crate) fn why_unused(&self, key: &str) -> Option<String> {
        let is_for_annotations = key.starts_with("outlines.");
        let is_for_slides = ["tiles.mpp", "tiles.stain"].contains(&key) || key.starts_with("tiles.tissue.");
        if is_for_annotations && !self.head.capabilities.labels_tiles {
            Some(format!("the {} head learns from each case's label, not from annotations", self.head.kind))
        } else if self.is_for_ct() && (is_for_annotations || is_for_slides) {
            Some("it is for slides, and this recipe reads CT".into())
        } else if key == "encoder.screen" && self.tiles.select.is_none() {
            Some("it is for tiles.select, which is not set".into())
        } else if key == "split.test" && self.split.folds > 1 {
            Some("it is for a single test set, which takes split.folds=1".into())
        } else if key == "clinical.decisions" && self.clinical.columns.is_empty() {
            Some("it is for the columns in clinical.columns, and there are none".into())
        } else {
            None
        }
    }

    /// Whether `tile` uses this key to keep the tiles within annotations, as it does whatever the head.
    pub(crate) fn is_read_by_tile_command(&self, key: &str) -> bool {
        !self.is_for_ct() && ["outlines.enabled", "outlines.ignore", "outlines.min_inside"].contains(&key)
    }

    fn ranges(&self) -> Vec<KeyRange> {
        let Self { tiles, split, .. } = self;
        let mut ranges = vec![
            ("tiles.mpp", tiles.mpp, 0.1, 10.0),
            ("tiles.size", tiles.size.into(), 32.0, 4096.0),
            ("tiles.tissue.min_share", tiles.tissue.min_share.unwrap_or(0.0), 0.0, 1.0),
            ("tiles.tissue.min_fragment_mm2", tiles.tissue.min_fragment_mm2.map_or(0.0, |area| area.0), 0.0, 1000.0),
            ("tiles.select", tiles.select.unwrap_or(2) as f64, 2.0, 4096.0),
            ("encoder.input", self.encoder.input.into(), 32.0, 1024.0),
            ("outlines.min_inside", self.outlines.min_inside, 0.01, 1.0),
            ("split.folds", split.folds as f64, 1.0, 50.0),
            ("split.test", split.test, 0.05, 0.5),
            ("split.validation", split.validation, 0.05, 0.5),
            ("split.repeats", split.repeats as f64, 1.0, 100.0),
            ("trust.error_rate", self.trust.error_rate, 0.001, 0.5),
            ("trust.confidence", self.trust.confidence, 0.5, 0.999),
            ("trust.permutations", self.trust.permutations as f64, 0.0, 10_000.0),
        ];
        ranges.extend(tiles.ct.iter().flat_map(CtViews::ranges));
        ranges
    }

    fn label_problems(&self) -> Vec<String> {
        let tree = match LabelTree::new(&self.labels) {
            Ok(tree) => tree,
            Err(cause) => return vec![cause],
        };
        let mut problems = Vec::new();
        for name in self.markers.iter().flat_map(|marker| &marker.decisions).chain(&self.clinical.decisions) {
            if tree.find_decision(name).is_none() {
                problems.push(format!("a marker's `decisions` has \"{name}\"; name a parent label, or all"));
            }
        }
        // A recipe without labels gets them from the sheet, and is checked then.
        if self.labels.is_empty() {
            return problems;
        }
        let graded = self.patterns.iter().flat_map(|patterns| patterns.high_grade.iter().chain(&patterns.low_grade));
        for name in graded.chain([&self.outlines.rest]) {
            if !name.is_empty() && tree.find(name).is_none() {
                problems.push(format!("\"{name}\" is used as a label, but is not one of the recipe's labels"));
            }
        }
        problems.extend(LabelTree::changed(&self.labels, &self.classes).err());
        problems
    }

    fn conflict(&self) -> Option<String> {
        let capabilities = self.head.capabilities;
        if self.has_markers() && !capabilities.uses_markers {
            Some(format!("a {} head cannot use markers; remove them", self.head.kind))
        } else if self.is_for_ct() && (self.patterns.is_some() || self.outlines.overlap) {
            Some("CT has no growth patterns or annotations; remove those keys".into())
        } else if self.patterns.is_some() && !capabilities.labels_tiles {
            Some("growth patterns need a tile head or a linear one".into())
        } else {
            self.tiles.select.and(self.why_cannot_select()).map(|cause| format!("{cause}; leave out tiles.select"))
        }
    }

    fn why_cannot_select(&self) -> Option<&'static str> {
        if self.is_for_ct() {
            Some("a scan has few views, and all are read")
        } else if self.head.capabilities.labels_tiles {
            Some("a tile model classifies every tile")
        } else if self.encoder.made_stored_features {
            Some("another tool's features were not screened as slides would be")
        } else {
            None
        }
    }
}
