//! One annotator's regions on one slide, read as labels of the recipe's tree.

use lungscope_slide::Region;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_slide::{AnnotationOverlap, Annotations, Ring};

use crate::base::error::{Error, Result, some_of};
use crate::base::table::key;
use crate::cohort::Case;
use crate::input::positions::Positions;
use crate::recipe::Outlines;
use crate::recipe::tree::{Classes, LabelTree, Node};

pub(crate) struct Regions {
    /// Empty unless the sheet has a column for each annotator.
    pub annotator: String,
    /// Whether the recipe learns from this annotator.
    pub is_for_training: bool,
    pub path: PathBuf,
    pub annotations: Annotations,
    /// Nothing for a region that is set aside, whose tiles are not trained on.
    pub labels: Vec<Option<Node>>,
    /// For each region, whether it only says that there is tumour, and leaves its kind to the regions within.
    encloses: Vec<bool>,
    /// The label of the tissue outside all regions, if it has one.
    pub rest: Option<Node>,
}

/// Each annotator's name, file and annotations: those that the case names, or else the file beside its slide.
pub(crate) fn find_annotations(case: &Case) -> Result<Vec<(String, PathBuf, Annotations)>> {
    let mut files = case.annotations.clone();
    if files.is_empty() {
        let Some(sidecar) = Annotations::find_sidecar(&case.path)? else { return Ok(Vec::new()) };
        files.push((String::new(), sidecar));
    }
    let origin = case.open_slide().map_or([0; 2], |slide| slide.info().origin);
    let mut found = Vec::new();
    for (annotator, path) in files {
        let annotations = Annotations::read(&path)?.relative_to(origin);
        if !annotations.regions().is_empty() {
            found.push((annotator, path, annotations));
        }
    }
    Ok(found)
}

/// Whether the recipe sets aside a region of these names.
pub(crate) fn is_ignored(names: &[String], settings: &Outlines) -> bool {
    names.iter().any(|name| settings.ignore.iter().any(|ignored| key(ignored) == key(name)))
}

impl Regions {
    /// Every annotator's regions on a case whose own label is `slide`.
    pub fn of(case: &Case, slide: Option<Node>, tree: &LabelTree, settings: &Outlines) -> Result<Vec<Self>> {
        let label = |(annotator, path, annotations): (String, PathBuf, Annotations)| {
            let labels = labels(&annotations, slide, tree, settings).map_err(|cause| Error::file(&path, cause))?;
            let is_for_training =
                settings.annotators.is_empty() || settings.annotators.iter().any(|name| key(name) == key(&annotator));
            // A tumour that nobody annotated lies somewhere in the rest.
            let is_annotated = slide.is_none() || labels.iter().flatten().any(|&label| !tree.is_benign(label));
            let rest = tree.find(&settings.rest).filter(|&rest| is_annotated && !tree.is_dropped(rest));
            let rest = slide.filter(|&slide| tree.is_benign(slide)).or(rest);
            let is_general = |label| !settings.refine && !tree.tips().contains(&label);
            let encloses = labels.iter().map(|label| label.is_some_and(is_general)).collect();
            Ok(Self { annotator, is_for_training, path, annotations, labels, encloses, rest })
        };
        find_annotations(case)?.into_iter().map(label).collect()
    }

    /// Each labelled region's label and area.
    pub fn areas(&self) -> impl Iterator<Item = (Node, f64)> {
        let regions = self.annotations.regions().iter().zip(&self.labels);
        regions.filter_map(|(region, label)| Some(((*label)?, area(region))))
    }

    /// The class of each region, and of the rest.
    pub fn classes(&self, classes: &Classes) -> (Vec<Option<usize>>, Option<usize>) {
        let class = |label: &Option<Node>| classes.leaf_of((*label)?);
        (self.labels.iter().map(class).collect(), class(&self.rest))
    }

    /// The indices of those `tiles` that have the label of the rest.
    pub fn tiles_of_rest(&self, tiles: &Positions, settings: &Outlines) -> Vec<usize> {
        // The rest is the only class, and regions with another label are set aside.
        let layer = |(&label, &encloses): (&Option<Node>, &bool)| {
            if encloses { Some(enclosing_layer(1)) } else { (label == self.rest).then_some(0) }
        };
        let layers = self.labels.iter().zip(&self.encloses).map(layer).collect_vec();
        let (classes, _) = classify(&self.annotations, tiles, &layers, 1, Some(0), settings);
        classes.iter().positions(Option::is_some).collect()
    }

    /// Each tile's class, and a warning if some regions hold no tile.
    pub fn of_tiles(
        &self,
        tiles: &Positions,
        classes: &Classes,
        settings: &Outlines,
    ) -> (Vec<Option<usize>>, Option<String>) {
        let (of_regions, rest) = self.classes(classes);
        let count = classes.leaves.len();
        let layer =
            |(&class, &encloses): (&Option<usize>, &bool)| if encloses { Some(enclosing_layer(count)) } else { class };
        let layers = of_regions.iter().zip(&self.encloses).map(layer).collect_vec();
        let (of_tiles, overlap) = classify(&self.annotations, tiles, &layers, count, rest, settings);
        let needed = of_regions.iter().map(|&class| if class == rest { None } else { class }).collect_vec();
        (of_tiles, empty_regions(&self.path, &overlap, &needed))
    }
}

/// In square level-0 pixels, without its holes.
fn area(region: &Region) -> f64 {
    let shoelace = |ring: &Ring| {
        ring.points().iter().tuple_windows().map(|(a, b)| a[0] * b[1] - b[0] * a[1]).sum::<f64>().abs() / 2.0
    };
    region.parts.iter().map(|part| shoelace(&part.outline) - part.holes.iter().map(shoelace).sum::<f64>()).sum()
}

/// An unnamed region takes the slide's label, and so does one such as "tumour" that the slide's label refines.
fn labels(
    annotations: &Annotations,
    slide: Option<Node>,
    tree: &LabelTree,
    settings: &Outlines,
) -> Result<Vec<Option<Node>>, String> {
    let mut unknown = Vec::new();
    let mut labels = Vec::new();
    for region in annotations.regions() {
        let label = if is_ignored(&region.names, settings) {
            None
        } else if let Some(named) = region.names.iter().find_map(|name| tree.find(name)) {
            let label = slide.filter(|&slide| settings.refine && tree.is_within(slide, named)).unwrap_or(named);
            if tree.is_dropped(label) { None } else { Some(label) }
        } else if region.names.is_empty() && slide.is_some() {
            slide
        } else {
            unknown.push(format!("\"{}\"", region.names.first().map_or("", String::as_str)));
            None
        };
        labels.push(label);
    }
    if !unknown.is_empty() {
        let remedy = "Rename them, or list each name among a label's aliases or in outlines.ignore";
        return Err(format!(
            "has regions called {}, which is not a label of the recipe. {remedy}",
            some_of(unknown.iter().unique())
        ));
    }
    if slide.is_some_and(|slide| tree.is_benign(slide)) && labels.iter().flatten().any(|&label| !tree.is_benign(label))
    {
        return Err("marks a tumour on a slide that is labelled benign. Correct one of them".into());
    }
    Ok(labels)
}

/// Tiles are measured against one layer for each of `count` classes, and two more. This one has the regions that are set
/// aside.
fn ignored_layer(count: usize) -> usize {
    count
}

/// This one has the regions that only enclose others, and so keep their tiles from counting as the rest.
fn enclosing_layer(count: usize) -> usize {
    count + 1
}

/// Each tile's class: that of the regions that it lies inside, or else `rest`. A tile has none if other regions cover too
/// much of it.
///
/// `of_regions` has for each region a class below `count`, nothing if it is set aside, or [`enclosing_layer`].
pub(crate) fn classify(
    annotations: &Annotations,
    tiles: &Positions,
    of_regions: &[Option<usize>],
    count: usize,
    rest: Option<usize>,
    settings: &Outlines,
) -> (Vec<Option<usize>>, AnnotationOverlap) {
    let corners = tiles.corners.iter().map(|corner| corner.map(|at| at as u32)).collect_vec();
    let layers = of_regions.iter().map(|class| class.or(Some(ignored_layer(count)))).collect_vec();
    let least_inside = settings.min_inside as f32;
    let most_of_another = (1.0 - least_inside).min(0.5);
    let overlap = annotations.overlap(&corners, tiles.side as u32, &layers, enclosing_layer(count) + 1, least_inside);
    let of_tile = |tile| {
        let fractions = overlap.class_fractions(tile);
        let (class, last_rival) = match fractions[..count].iter().position(|&fraction| fraction >= least_inside) {
            Some(class) => (class, ignored_layer(count)),
            None => (rest?, enclosing_layer(count)),
        };
        let is_pure = (0..=last_rival).all(|layer| layer == class || fractions[layer] <= most_of_another);
        is_pure.then_some(class)
    };
    ((0..corners.len()).map(of_tile).collect(), overlap)
}

/// Says which of the regions that count hold no tile.
pub(crate) fn empty_regions(path: &Path, overlap: &AnnotationOverlap, classes: &[Option<usize>]) -> Option<String> {
    let empty = overlap.tiles_inside().iter().zip(classes).positions(|(&tiles, class)| tiles == 0 && class.is_some());
    let empty = some_of(empty.map(|region| region + 1));
    (!empty.is_empty())
        .then(|| format!("{}: these regions are too small for a tile, or miss the tissue: {empty}", path.display()))
}
