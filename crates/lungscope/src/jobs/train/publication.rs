//! The parts of a training's report that are written for a paper.

use itertools::{Itertools, izip};
use lungscope_report::{CohortReport, Publication};

use super::Train;
use super::fit::Run;
use crate::base::error::Result;
use crate::base::files;
use crate::cohort::annotations::labels::TileLabels;
use crate::cohort::split::{Partition, SplitAssignment};
use crate::cohort::training::TrainingCase;
use crate::heads::CaseSize;
use crate::input::Source;
use crate::model::Model;
use crate::results::analyses;
use crate::results::predictions::Prediction;
use crate::results::publication::flow::{self, SheetCounts};
use crate::results::publication::methods::{self, SplitSource, TrainingDesign};
use crate::results::publication::{self, profile, table_one};

/// What was counted while the cohort was read.
pub(super) struct CohortCounts {
    pub sheet: SheetCounts,
    /// Of each case that was included.
    pub sizes: Vec<CaseSize>,
}

impl Train {
    /// Adds them to a `report` that is otherwise complete, and writes the methods section. The model must be staged.
    pub(super) fn add_publication(
        &self,
        run: &Run,
        report: &mut CohortReport,
        model: &Model,
        rows: &[Prediction],
        counts: &CohortCounts,
    ) -> Result<()> {
        let classes = &model.classes;
        let cases = run.cases.iter().map(|entry| &entry.case).collect_vec();
        let by_split = izip!(cases.iter().copied(), run.plan.assignments.iter().copied()).collect_vec();
        let cohort = profile::of(&cases, &classes.tree, &model.recipe.markers);
        report.publication = Publication {
            model_content: files::content_id(&self.folder().staged_path())?,
            flow: flow::of_training(counts.sheet, &by_split, rows, classes),
            table_one: table_one::of(&[("Development", &cohort)]),
            cohort,
            networks: methods::layer_tables(model)?,
            probability_by_label: analyses::probability_by_label(classes, rows),
            ..Publication::default()
        };
        report.publication.methods = methods::of_training(model, &self.design(run, rows, &counts.sizes), report)?;
        publication::write_methods(&self.output, &report.publication.methods)
    }

    fn design<'a>(&self, run: &Run<'a>, held_out: &[Prediction], sizes: &[CaseSize]) -> TrainingDesign<'a> {
        let Run { cases, plan, .. } = *run;
        let recipe = run.setup.recipe;
        let count = |is_counted: fn(&TrainingCase) -> bool| cases.iter().filter(|entry| is_counted(entry)).count();
        let has = |partition| plan.assignments.contains(&SplitAssignment::Partition(partition));
        let validation_is_given = has(Partition::Validation) && has(Partition::Test);
        let rest = plan.classes.tree.find(&recipe.outlines.rest);
        TrainingDesign {
            folds: plan.folds.len(),
            split_source: self.split_source(run),
            cases: cases.len(),
            held_out_patients: held_out.iter().map(|row| row.case.patient_key()).unique().count(),
            validation_share: (!validation_is_given).then(|| 1.0 / recipe.split.validation_parts() as f64),
            has_patients: cases.iter().any(|entry| !entry.case.patient.is_empty()),
            has_linked_patients: izip!(cases, &plan.subjects)
                .any(|(entry, subject)| entry.case.patient_key() != cases[subject.group].case.patient_key()),
            init_model: run.init_model,
            feature_files: count(|entry| matches!(entry.case.source, Source::FeatureFile)),
            assumed_scales: sizes.iter().filter(|size| size.scale_assumed).count(),
            single_tile_cases: sizes.iter().filter(|size| size.tiles == 1).count(),
            annotated_cases: count(|entry| matches!(entry.labels, TileLabels::Annotated(_))),
            inheriting_cases: count(|entry| matches!(entry.labels, TileLabels::Inherited(_))),
            labels_unannotated_tissue: cases
                .iter()
                .flat_map(|entry| entry.labels.annotated())
                .any(|label| Some(label) == rest),
        }
    }

    /// In the order in which `assign` tries them.
    fn split_source(&self, run: &Run) -> SplitSource {
        if self.splits.is_some() {
            SplitSource::EarlierRun
        } else if run.cases.iter().any(|entry| entry.case.partition.is_some()) {
            SplitSource::Sheet
        } else if run.plan.seen_by_init_model.contains(&true) {
            SplitSource::InitModel
        } else {
            SplitSource::Seed
        }
    }
}
