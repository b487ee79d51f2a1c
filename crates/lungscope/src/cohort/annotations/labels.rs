//! Which class each tile of a case has: that of the annotation round it, or else the slide's.

use itertools::Itertools;
use lungscope_slide::TilePlan;
use rayon::prelude::*;

use super::regions::Regions;
use crate::base::error::{Error, Result};
use crate::base::text::counted;
use crate::cohort::{Case, Sheet, checks};
use crate::input::positions::Positions;
use crate::recipe::tree::{Classes, LabelTree, Node};
use crate::recipe::{Outlines, Recipe};

pub(crate) enum TileLabels {
    /// Every tile has the slide's label.
    Inherited(Node),
    /// Each annotator's regions. At least one annotator's are for training.
    Annotated(Vec<Regions>),
    /// Part of the slide has its label, and nothing says which.
    Unknown,
}

/// Gives a case without a label that of its largest annotated tumour class. With growth patterns, so too a case that
/// is only labelled adenocarcinoma. Faults in annotations are left for [`TileLabels::of_cohort`] to list.
pub(crate) fn label_from_annotations(sheet: &mut Sheet, recipe: &Recipe, tree: &LabelTree) {
    if !recipe.head.capabilities.labels_tiles || !recipe.outlines.enabled {
        return;
    }
    let needs_label = |case: &&mut Case| {
        case.label.is_empty()
            || (recipe.patterns.is_some() && tree.find(&case.label).is_some_and(|label| !tree.tips().contains(&label)))
    };
    let unlabelled = sheet.cases.par_iter_mut().filter(needs_label);
    let problems = unlabelled.filter_map(|case| label_case(case, tree, &recipe.outlines).err());
    sheet.problems.extend(problems.collect::<Vec<_>>());
    sheet.has_labels |= sheet.cases.iter().any(|case| !case.label.is_empty());
}

/// Fails, with a line for the sheet's problems, only if the case has no label of its own to fall back on.
fn label_case(case: &mut Case, tree: &LabelTree, settings: &Outlines) -> Result<(), String> {
    let given = tree.find(&case.label);
    let regions = match Regions::of(case, given, tree, settings) {
        Ok(regions) => regions,
        Err(fault) if case.label.is_empty() => return Err(fault.to_string()),
        Err(_) => return Ok(()),
    };
    let for_training = regions.iter().filter(|regions| regions.is_for_training);
    let areas = for_training.flat_map(Regions::areas).into_grouping_map().sum();
    let fitting = areas.into_iter().filter(|(label, _)| given.is_none_or(|given| tree.is_within(*label, given)));
    // Tumour comes before benign, a subtype before its parent, and only then the larger area.
    let rank =
        |&(label, area): &(Node, f64)| (!tree.is_benign(label), tree.tips().contains(&label), area as u64, label);
    if let Some((label, _)) = fitting.max_by_key(rank) {
        case.label = tree.name(label).into();
    } else if given.is_none() && !regions.is_empty() {
        let cause =
            "has no label, and no annotations by the annotators in outlines.annotators. Add either, or remove the row";
        return Err(format!("{}: {cause}", checks::rows([&*case])));
    }
    Ok(())
}

impl TileLabels {
    /// The labels for each of `cases`, or the faults in their annotations.
    ///
    /// A tumour slide without annotations passes its label on if no slide has any, or if the recipe allows it.
    pub fn of_cohort(cases: &[&Case], tree: &LabelTree, settings: &Outlines) -> Result<Vec<Self>, Vec<String>> {
        let results: Vec<_> = cases.par_iter().map(|case| Self::of_case(case, tree, settings)).collect();
        let (mut labels, faults): (Vec<_>, Vec<_>) = results.into_iter().partition_result();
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

    fn of_case(case: &Case, tree: &LabelTree, settings: &Outlines) -> Result<Self> {
        let Some(label) = tree.find(&case.label) else { return Ok(Self::Unknown) };
        if settings.enabled && case.lesion().is_none() {
            let regions = Regions::of(case, Some(label), tree, settings)?;
            if regions.iter().any(|regions| regions.is_for_training) {
                return Ok(Self::Annotated(regions));
            }
        }
        // All of a benign slide is benign, and a plain image was cropped to show its label.
        if tree.is_benign(label) || case.open_slide().is_ok_and(|slide| slide.info().plain_image) {
            return Ok(Self::Inherited(label));
        }
        Ok(Self::Unknown)
    }

    /// Removes the label for unannotated tissue (`outlines.rest`) from each slide that has no such tissue. If too few
    /// patients are then left to learn that label from, removes it from all slides and gives a note that says so.
    pub fn leave_out_absent_rest(
        labels: &mut [Self],
        cases: &[&Case],
        tree: &LabelTree,
        recipe: &Recipe,
    ) -> Option<String> {
        let rest = tree.find(&recipe.outlines.rest).filter(|&rest| !tree.is_dropped(rest))?;
        let has_rest = |of_slide: &Self| {
            of_slide.annotated().contains(&rest) || matches!(of_slide, Self::Inherited(label) if *label == rest)
        };
        if !labels.iter().any(has_rest) {
            return None;
        }
        labels.par_iter_mut().zip(cases).for_each(|(of_slide, case)| {
            // A slide that cannot be read is reported when its tiles are stored.
            if !of_slide.has_tile_of_rest(case, recipe).unwrap_or(true) {
                of_slide.clear_rest();
            }
        });
        let holders = labels.iter().zip(cases).filter(|(of_slide, _)| has_rest(of_slide));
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
            .then(|| format!("{}: the slide has no annotations, though others do. {remedy}", checks::rows(lacking)))
    }

    /// Every annotator's regions.
    pub fn regions(&self) -> &[Regions] {
        if let Self::Annotated(regions) = self { regions } else { &[] }
    }

    /// Those of the annotators whom the recipe learns from.
    pub fn training_regions(&self) -> impl Iterator<Item = &Regions> {
        self.regions().iter().filter(|regions| regions.is_for_training)
    }

    /// The labels that the training regions give.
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
            let counts = votes.iter().filter_map(|classes| classes[tile]).counts();
            match counts.into_iter().max_set_by_key(|(_, count)| *count)[..] {
                [(class, _)] => Some(class),
                _ => None,
            }
        };
        ((0..tiles.corners.len()).map(majority).collect(), warnings.into_iter().flatten().collect())
    }
}
