//! Which class each tile of a case has: that of the outline round it, or else the slide's.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_slide::{Annotations, Coverage};
use rayon::prelude::*;

use crate::cohort::{Case, checks};
use crate::error::{Error, Result, some_of};
use crate::features::h5::Positions;
use crate::recipe::Outlines;
use crate::recipe::tree::{Classes, LabelTree, Node};
use crate::table::key;

/// A case's outlines, with the label of each region that has one.
pub(crate) struct Regions {
    pub path: PathBuf,
    pub annotations: Annotations,
    /// Nothing for a region that is set aside, whose tiles teach no class.
    pub labels: Vec<Option<Node>>,
    /// The label of the tissue outside all regions, if it has one.
    pub rest: Option<Node>,
}

pub(crate) enum TileLabels {
    /// Every tile has the slide's label.
    Inherited(Node),
    Outlined(Regions),
    /// Part of the slide has its label, and nothing says which.
    Unknown,
}

/// The file that the case names, or else the one beside its slide.
pub(crate) fn find_annotations(case: &Case) -> Result<Option<(PathBuf, Annotations)>> {
    let path = case.annotations.clone().map_or_else(|| Annotations::beside(&case.path), |path| Ok(Some(path)))?;
    path.map(|path| Ok((path.clone(), Annotations::read(&path)?))).transpose()
}

/// Whether the recipe sets aside a region of these names.
pub(crate) fn is_ignored(names: &[String], settings: &Outlines) -> bool {
    names.iter().any(|name| settings.ignore.iter().any(|ignored| key(ignored) == key(name)))
}

impl Regions {
    /// An unnamed region takes the slide's label, and so does one such as "tumour" that the slide's label refines.
    fn label(
        path: PathBuf,
        annotations: Annotations,
        slide: Node,
        tree: &LabelTree,
        settings: &Outlines,
    ) -> Result<Self> {
        let mut unknown = Vec::new();
        let labels =
            annotations.regions().iter().map(|region| match region.names.iter().find_map(|name| tree.find(name)) {
                _ if is_ignored(&region.names, settings) => None,
                Some(node) => {
                    Some(if tree.is_within(slide, node) { slide } else { node }).filter(|&node| !tree.is_dropped(node))
                }
                None if region.names.is_empty() => Some(slide),
                None => {
                    unknown.push(format!("\"{}\"", region.names[0]));
                    None
                }
            });
        let labels = labels.collect_vec();
        if !unknown.is_empty() {
            let remedy = "Rename them, or list each name among a label's aliases or in outlines.ignore";
            return Err(Error::file(
                &path,
                format!("has regions called {}, which is no label. {remedy}", some_of(unknown.iter().unique())),
            ));
        }
        if tree.is_benign(slide) && labels.iter().flatten().any(|&label| !tree.is_benign(label)) {
            return Err(Error::file(
                &path,
                "outlines a tumour on a slide that is labelled benign. Correct one of them",
            ));
        }
        Ok(Self { path, annotations, labels, rest: tree.is_benign(slide).then_some(slide) })
    }
}

/// Each tile's class: that of the regions that it lies inside, or `rest`, unless others take too much of it.
///
/// `of_regions` has a number below `count` for each region, or nothing for one that is set aside.
pub(crate) fn classify(
    annotations: &Annotations,
    tiles: &Positions,
    of_regions: &[Option<usize>],
    count: usize,
    rest: Option<usize>,
    settings: &Outlines,
) -> (Vec<Option<usize>>, Coverage) {
    let corners = tiles.corners.iter().map(|corner| corner.map(|at| at as u32)).collect_vec();
    let (layers, least) =
        (of_regions.iter().map(|class| class.or(Some(count))).collect_vec(), settings.min_inside as f32);
    let coverage = annotations.coverage(&corners, tiles.side as u32, &layers, count + 1, least);
    let of_tile = |tile| {
        let shares = coverage.shares(tile);
        let class = shares[..count].iter().position(|&share| share >= least).or(rest)?;
        shares
            .iter()
            .enumerate()
            .all(|(other, &share)| other == class || share <= (1.0 - least).min(0.5))
            .then_some(class)
    };
    ((0..corners.len()).map(of_tile).collect(), coverage)
}

/// Says which of the regions that count hold no tile.
pub(crate) fn empty_regions(path: &Path, coverage: &Coverage, classes: &[Option<usize>]) -> Option<String> {
    let empty = coverage.tiles_inside().iter().zip(classes).positions(|(&tiles, class)| tiles == 0 && class.is_some());
    let empty = some_of(empty.map(|region| region + 1));
    (!empty.is_empty())
        .then(|| format!("{}: these regions are too small for a tile, or miss the tissue: {empty}", path.display()))
}

impl TileLabels {
    /// The labels for each of `cases`, or the faults in their outlines.
    ///
    /// A tumour slide without outlines passes its label on if no slide has any, or if the recipe allows it.
    pub fn of_cohort(cases: &[&Case], tree: &LabelTree, settings: &Outlines) -> Result<Vec<Self>, Vec<String>> {
        let own = |case: &&Case| -> Result<Self> {
            let Some(slide) = tree.find(&case.label) else { return Ok(Self::Unknown) };
            let found = find_annotations(case)?.filter(|(_, annotations)| !annotations.regions().is_empty());
            let regions = found.map(|(path, annotations)| Regions::label(path, annotations, slide, tree, settings));
            Ok(match regions.transpose()? {
                Some(regions) => Self::Outlined(regions),
                _ if tree.is_benign(slide) || case.open_slide().is_ok_and(|slide| slide.info().plain_image) => {
                    Self::Inherited(slide)
                }
                _ => Self::Unknown,
            })
        };
        let (mut labels, faults): (Vec<_>, Vec<_>) =
            cases.par_iter().map(own).collect::<Vec<_>>().into_iter().partition_result();
        if !faults.is_empty() {
            return Err(faults.iter().map(Error::to_string).collect());
        }
        if settings.inherit || !labels.iter().any(|labels| matches!(labels, Self::Outlined(Regions { rest: None, .. })))
        {
            for (labels, case) in labels.iter_mut().zip(cases).filter(|(labels, _)| matches!(labels, Self::Unknown)) {
                *labels = tree.find(&case.label).map_or(Self::Unknown, Self::Inherited);
            }
        }
        Ok(labels)
    }

    /// A sheet's fault if some of its cases cannot label their tiles.
    pub fn missing(cases: &[&Case], labels: &[Self]) -> Option<String> {
        let lacking = cases.iter().zip(labels).filter(|(_, labels)| matches!(labels, Self::Unknown));
        let lacking = lacking.map(|(case, _)| *case).collect_vec();
        let remedy = "Add them, or give --set outlines.inherit=true to label all of such a slide's tissue";
        (!lacking.is_empty())
            .then(|| format!("{}: the slide has no outlines, though others do. {remedy}", checks::rows(lacking)))
    }

    /// The labels that its regions have.
    pub fn outlined(&self) -> impl Iterator<Item = Node> {
        let labels = if let Self::Outlined(regions) = self { &regions.labels[..] } else { &[] };
        labels.iter().flatten().copied()
    }

    /// Each tile's class, unless it is outside the outlines or inside those of two classes; and any warning.
    pub fn of_tiles(
        &self,
        tiles: &Positions,
        classes: &Classes,
        settings: &Outlines,
    ) -> (Vec<Option<usize>>, Option<String>) {
        let count = tiles.corners.len();
        match self {
            Self::Unknown => (vec![None; count], None),
            Self::Inherited(label) => (vec![classes.leaf_of(*label); count], None),
            Self::Outlined(Regions { path, annotations, labels, rest }) => {
                let of_regions = labels.iter().map(|label| classes.leaf_of((*label)?)).collect_vec();
                let rest = rest.and_then(|rest| classes.leaf_of(rest));
                let (of_tiles, coverage) =
                    classify(annotations, tiles, &of_regions, classes.leaves.len(), rest, settings);
                (of_tiles, empty_regions(path, &coverage, &of_regions).filter(|_| rest.is_none()))
            }
        }
    }
}
