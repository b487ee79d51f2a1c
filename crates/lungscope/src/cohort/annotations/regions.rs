//! One annotator's outlines on one slide, read as labels of the recipe's tree.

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
    /// Nothing for a region that is set aside, whose tiles teach no class.
    pub labels: Vec<Option<Node>>,
    /// For each region, whether it only says that there is tumour, and leaves its kind to the regions within.
    encloses: Vec<bool>,
    /// The label of the tissue outside all regions, if it has one.
    pub rest: Option<Node>,
}

/// Each annotator's name, file and outlines: those that the case names, or else the file beside its slide.
pub(crate) fn find_annotations(case: &Case) -> Result<Vec<(String, PathBuf, Annotations)>> {
    let mut files = case.annotations.clone();
    if files.is_empty() {
        files.extend(Annotations::find_sidecar(&case.path)?.map(|path| (String::new(), path)));
    }
    let origin = files.first().and_then(|_| case.open_slide().ok()).map_or([0; 2], |slide| slide.info().origin);
    let read =
        |(annotator, path): (_, PathBuf)| Ok((annotator, path.clone(), Annotations::read(&path)?.relative_to(origin)));
    let read = files.into_iter().map(read);
    read.filter_ok(|(.., annotations)| !annotations.regions().is_empty()).collect()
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
            // A tumour that nobody outlined lies somewhere in the rest.
            let is_outlined = slide.is_none() || labels.iter().flatten().any(|&label| !tree.is_benign(label));
            let rest = tree.find(&settings.rest).filter(|&rest| is_outlined && !tree.is_dropped(rest));
            let rest = slide.filter(|&slide| tree.is_benign(slide)).or(rest);
            let is_general = |label| !settings.refine && !tree.tips().contains(&label);
            let encloses = labels.iter().map(|label| label.is_some_and(is_general)).collect();
            Ok(Self { annotator, is_for_training, path, annotations, labels, encloses, rest })
        };
        find_annotations(case)?.into_iter().map(label).collect()
    }

    /// Each labelled region's label and area.
    pub fn areas(&self) -> impl Iterator<Item = (Node, f64)> {
        let area = |ring: &Ring| {
            ring.points().iter().tuple_windows().map(|(a, b)| a[0] * b[1] - b[0] * a[1]).sum::<f64>().abs() / 2.0
        };
        self.annotations.regions().iter().zip(&self.labels).filter_map(move |(region, label)| {
            Some((
                (*label)?,
                region.parts.iter().map(|part| area(&part.outline) - part.holes.iter().map(area).sum::<f64>()).sum(),
            ))
        })
    }

    /// The class of each region, and of the rest.
    pub fn classes(&self, classes: &Classes) -> (Vec<Option<usize>>, Option<usize>) {
        let class = |label: &Option<Node>| classes.leaf_of((*label)?);
        (self.labels.iter().map(class).collect(), class(&self.rest))
    }

    /// The places of those `tiles` that have the label of the rest.
    pub fn tiles_of_rest(&self, tiles: &Positions, settings: &Outlines) -> Vec<usize> {
        let layers = self.labels.iter().zip(&self.encloses).map(|(&label, encloses)| match label {
            _ if *encloses => Some(2),
            label => (label == self.rest).then_some(0),
        });
        let (classes, _) = classify(&self.annotations, tiles, &layers.collect_vec(), 1, Some(0), settings);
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
        let enclosing = classes.leaves.len() + 1;
        let layers =
            of_regions.iter().zip(&self.encloses).map(|(&class, encloses)| encloses.then_some(enclosing).or(class));
        let (of_tiles, coverage) =
            classify(&self.annotations, tiles, &layers.collect_vec(), classes.leaves.len(), rest, settings);
        let needed = of_regions.iter().map(|&class| class.filter(|_| class != rest)).collect_vec();
        (of_tiles, empty_regions(&self.path, &coverage, &needed))
    }
}

/// An unnamed region takes the slide's label, and so does one such as "tumour" that the slide's label refines.
fn labels(
    annotations: &Annotations,
    slide: Option<Node>,
    tree: &LabelTree,
    settings: &Outlines,
) -> Result<Vec<Option<Node>>, String> {
    let mut unknown = Vec::new();
    let labels =
        annotations.regions().iter().map(|region| match region.names.iter().find_map(|name| tree.find(name)) {
            _ if is_ignored(&region.names, settings) => None,
            Some(node) => Some(slide.filter(|&slide| settings.refine && tree.is_within(slide, node)).unwrap_or(node))
                .filter(|&node| !tree.is_dropped(node)),
            None if region.names.is_empty() && slide.is_some() => slide,
            None => {
                unknown.push(format!("\"{}\"", region.names.first().map_or("", String::as_str)));
                None
            }
        });
    let labels = labels.collect_vec();
    if !unknown.is_empty() {
        let remedy = "Rename them, or list each name among a label's aliases or in outlines.ignore";
        return Err(format!("has regions called {}, which is no label. {remedy}", some_of(unknown.iter().unique())));
    }
    if slide.is_some_and(|slide| tree.is_benign(slide)) && labels.iter().flatten().any(|&label| !tree.is_benign(label))
    {
        return Err("outlines a tumour on a slide that is labelled benign. Correct one of them".into());
    }
    Ok(labels)
}

/// Each tile's class: that of the regions that it lies inside, or `rest`, unless others take too much of it.
///
/// `of_regions` has a number below `count` for each region, nothing for one that is set aside, or `count + 1` for one
/// that only keeps its tiles from `rest`.
pub(crate) fn classify(
    annotations: &Annotations,
    tiles: &Positions,
    of_regions: &[Option<usize>],
    count: usize,
    rest: Option<usize>,
    settings: &Outlines,
) -> (Vec<Option<usize>>, AnnotationOverlap) {
    let corners = tiles.corners.iter().map(|corner| corner.map(|at| at as u32)).collect_vec();
    let layers = of_regions.iter().map(|class| class.or(Some(count))).collect_vec();
    let least = settings.min_inside as f32;
    let coverage = annotations.overlap(&corners, tiles.side as u32, &layers, count + 2, least);
    let of_tile = |tile| {
        let shares = coverage.class_fractions(tile);
        let outlined = shares[..count].iter().position(|&share| share >= least);
        let class = outlined.or(rest)?;
        shares[..count + if outlined.is_some() { 1 } else { 2 }]
            .iter()
            .enumerate()
            .all(|(other, &share)| other == class || share <= (1.0 - least).min(0.5))
            .then_some(class)
    };
    ((0..corners.len()).map(of_tile).collect(), coverage)
}

/// Says which of the regions that count hold no tile.
pub(crate) fn empty_regions(path: &Path, coverage: &AnnotationOverlap, classes: &[Option<usize>]) -> Option<String> {
    let empty = coverage.tiles_inside().iter().zip(classes).positions(|(&tiles, class)| tiles == 0 && class.is_some());
    let empty = some_of(empty.map(|region| region + 1));
    (!empty.is_empty())
        .then(|| format!("{}: these regions are too small for a tile, or miss the tissue: {empty}", path.display()))
}
