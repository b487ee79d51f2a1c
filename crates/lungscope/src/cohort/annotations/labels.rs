//! Which class each tile of a case has: that of the outline round it, or else the slide's.

use itertools::Itertools;
use lungscope_slide::TilePlan;
use rayon::prelude::*;

use super::regions::Regions;
use crate::base::error::{Error, Result};
use crate::base::text::counted;
use crate::cohort::{Case, Sheet, checks};
use crate::input::positions::Positions;
use crate::recipe::tree::{Classes, LabelTree, Node};
use crate::recipe::{HeadKind, Outlines, Recipe};

pub(crate) enum TileLabels {
    /// Every tile has the slide's label.
    Inherited(Node),
    /// By each annotator, of whom at least one teaches.
    Annotated(Vec<Regions>),
    /// Part of the slide has its label, and nothing says which.
    Unknown,
}

/// Gives a case without a label that of its largest outlined tumour class. With growth patterns, so too a case that
/// is only labelled adenocarcinoma. Faults in outlines are left for [`TileLabels::of_cohort`] to list.
pub(crate) fn label_from_annotations(sheet: &mut Sheet, recipe: &Recipe, tree: &LabelTree) {
    if recipe.head.kind != HeadKind::Tile || !recipe.outlines.enabled {
        return;
    }
    let is_open = |case: &&mut Case| {
        case.label.is_empty()
            || (recipe.patterns.is_some() && tree.find(&case.label).is_some_and(|label| !tree.tips().contains(&label)))
    };
    let problems = sheet.cases.par_iter_mut().filter(is_open).filter_map(|case| {
        let regions = match Regions::of(case, tree.find(&case.label), tree, &recipe.outlines) {
            Ok(regions) => regions,
            Err(fault) => return case.label.is_empty().then(|| fault.to_string()),
        };
        let areas =
            regions.iter().filter(|regions| regions.is_for_training).flat_map(Regions::areas).into_grouping_map().sum();
        let given = tree.find(&case.label);
        let fitting = areas.into_iter().filter(|(label, _)| given.is_none_or(|given| tree.is_within(*label, given)));
        let rank =
            |(label, area): &(Node, f64)| (!tree.is_benign(*label), tree.tips().contains(label), *area as u64, *label);
        let Some((label, _)) = fitting.max_by_key(rank) else {
            let cause = "has no label, and no outlines by those in outlines.annotators. Add either, or remove the row";
            return (given.is_none() && !regions.is_empty())
                .then(|| format!("{}: {cause}", checks::rows(vec![&*case])));
        };
        case.label = tree.name(label).into();
        None
    });
    sheet.problems.extend(problems.collect::<Vec<_>>());
    sheet.has_labels |= sheet.cases.iter().any(|case| !case.label.is_empty());
}

impl TileLabels {
    /// The labels for each of `cases`, or the faults in their outlines.
    ///
    /// A tumour slide without outlines passes its label on if no slide has any, or if the recipe allows it.
    pub fn of_cohort(cases: &[&Case], tree: &LabelTree, settings: &Outlines) -> Result<Vec<Self>, Vec<String>> {
        let own = |case: &&Case| -> Result<Self> {
            let Some(slide) = tree.find(&case.label) else { return Ok(Self::Unknown) };
            let regions = if settings.enabled && case.lesion().is_none() {
                Regions::of(case, Some(slide), tree, settings)?
            } else {
                Vec::new()
            };
            let is_whole = || tree.is_benign(slide) || case.open_slide().is_ok_and(|slide| slide.info().plain_image);
            Ok(match regions.iter().any(|regions| regions.is_for_training) {
                true => Self::Annotated(regions),
                false if is_whole() => Self::Inherited(slide),
                false => Self::Unknown,
            })
        };
        let (mut labels, faults): (Vec<_>, Vec<_>) =
            cases.par_iter().map(own).collect::<Vec<_>>().into_iter().partition_result();
        if !faults.is_empty() {
            return Err(faults.iter().map(Error::to_string).collect());
        }
        if settings.inherit || labels.iter().flat_map(Self::annotated).all(|label| tree.is_benign(label)) {
            for (labels, case) in labels.iter_mut().zip(cases).filter(|(labels, _)| matches!(labels, Self::Unknown)) {
                *labels = tree.find(&case.label).map_or(Self::Unknown, Self::Inherited);
            }
        }
        Ok(labels)
    }

    /// Takes `outlines.rest` from the slides whose tissue is all annotated, and from all if too few patients are left
    /// to learn it from. Gives a note in that case.
    pub fn leave_out_absent_rest(
        labels: &mut [Self],
        cases: &[&Case],
        tree: &LabelTree,
        recipe: &Recipe,
    ) -> Option<String> {
        let rest = tree.find(&recipe.outlines.rest).filter(|&rest| !tree.is_dropped(rest))?;
        let has_rest =
            |own: &Self| own.annotated().contains(&rest) || matches!(own, Self::Inherited(own) if *own == rest);
        if !labels.iter().any(has_rest) {
            return None;
        }
        labels.par_iter_mut().zip(cases).for_each(|(own, case)| {
            // A slide that cannot be read is reported when its tiles are stored.
            if !own.has_tile_of_rest(case, recipe).unwrap_or(true) {
                own.clear_rest();
            }
        });
        let holders = labels.iter().zip(cases).filter(|(own, _)| has_rest(own));
        let patients = holders.map(|(_, case)| case.patient_key()).unique().count();
        if patients >= recipe.split.folds.max(2) {
            return None;
        }
        labels.iter_mut().for_each(Self::clear_rest);
        let patients = counted(patients, "patient");
        let name = tree.name(rest);
        Some(format!("There is tissue outside the annotations in {patients}, too few to learn {name} from it."))
    }

    /// Whether the slide has tissue outside some annotator's regions. Only the pixels tell tissue from ink or dust.
    fn has_tile_of_rest(&self, case: &Case, recipe: &Recipe) -> Result<bool> {
        const TILES_AT_ONCE: usize = 8;
        for regions in self.training_regions().filter(|regions| regions.rest.is_some()) {
            let slide = case.open_slide()?;
            let plan = TilePlan::new(&slide, &recipe.tiling())?;
            let outside = regions.tiles_of_rest(&Positions::of(&plan, 0..plan.candidates().len()), &recipe.outlines);
            for tiles in outside.chunks(TILES_AT_ONCE) {
                if plan.read_some(&slide, tiles, |_, _| Ok::<_, Error>(()))?.len() < tiles.len() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn clear_rest(&mut self) {
        if let Self::Annotated(annotators) = self {
            annotators.iter_mut().filter(|regions| regions.is_for_training).for_each(|regions| regions.rest = None);
        }
    }

    /// A sheet's fault if some of its cases cannot label their tiles.
    pub fn missing(cases: &[&Case], labels: &[Self]) -> Option<String> {
        let lacking = cases.iter().zip(labels).filter(|(_, labels)| matches!(labels, Self::Unknown));
        let lacking = lacking.map(|(case, _)| *case).collect_vec();
        let remedy = "Add them, or give --set outlines.inherit=true to label all of such a slide's tissue";
        (!lacking.is_empty())
            .then(|| format!("{}: the slide has no outlines, though others do. {remedy}", checks::rows(lacking)))
    }

    /// Every annotator's outlines.
    pub fn regions(&self) -> &[Regions] {
        if let Self::Annotated(regions) = self { regions } else { &[] }
    }

    /// Those of the annotators whom the recipe learns from.
    pub fn training_regions(&self) -> impl Iterator<Item = &Regions> {
        self.regions().iter().filter(|regions| regions.is_for_training)
    }

    /// The labels that those give.
    pub fn annotated(&self) -> impl Iterator<Item = Node> {
        self.training_regions().flat_map(|regions| regions.labels.iter().chain([&regions.rest])).flatten().copied()
    }

    /// Each tile's class, if more of the annotators give it one than any other; and any warnings.
    pub fn of_tiles(
        &self,
        tiles: &Positions,
        classes: &Classes,
        settings: &Outlines,
    ) -> (Vec<Option<usize>>, Vec<String>) {
        if let Self::Inherited(label) = self {
            return (vec![classes.leaf_of(*label); tiles.corners.len()], Vec::new());
        }
        let (votes, warnings): (Vec<_>, Vec<_>) =
            self.training_regions().map(|regions| regions.of_tiles(tiles, classes, settings)).unzip();
        let majority = |tile: usize| {
            let counts = votes.iter().filter_map(|own| own[tile]).counts();
            counts
                .into_iter()
                .max_set_by_key(|(_, count)| *count)
                .into_iter()
                .exactly_one()
                .ok()
                .map(|(class, _)| class)
        };
        ((0..tiles.corners.len()).map(majority).collect(), warnings.into_iter().flatten().collect())
    }
}
