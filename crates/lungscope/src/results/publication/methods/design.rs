//! The sentences on the cohort and on how it was split.

use lungscope_report::{AucScope, CohortReport, Methods, Publication};

use crate::base::text::counted;
use crate::heads::methods::listed;
use crate::model::Model;

/// What only the training knew, and the model file does not record.
pub(crate) struct TrainingDesign<'a> {
    /// 1 for a single split.
    pub folds: usize,
    pub split_source: SplitSource,
    pub cases: usize,
    pub held_out_patients: usize,
    /// As [`DescribedModel::validation_share`](crate::heads::methods::DescribedModel::validation_share).
    pub validation_share: Option<f64>,
    /// Whether the sheet says which patient each case is from.
    pub has_patients: bool,
    /// Whether cases of different patients were kept together, because they share a file or an image.
    pub has_linked_patients: bool,
    pub init_model: Option<&'a Model>,
    /// The cases that were given as stored features.
    pub feature_files: usize,
    /// The images that stated no scale.
    pub assumed_scales: usize,
    pub single_tile_cases: usize,
    /// The cases whose tiles were labelled by annotations.
    pub annotated_cases: usize,
    /// The cases whose tiles all took the case's label.
    pub inheriting_cases: usize,
    /// Whether any annotated case has tiles of the label `outlines.rest`.
    pub labels_unannotated_tissue: bool,
}

/// Who decided which patients are held out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SplitSource {
    Seed,
    Sheet,
    EarlierRun,
    InitModel,
}

/// Gives the numbers of the flow diagram and of Table 1, so that the three agree.
pub(super) fn describe_cohort(name: &str, publication: &Publication, methods: &mut Methods) {
    let cohort = &publication.cohort;
    let cases = counted(cohort.cases, "case");
    let patients = counted(cohort.patients, "patient");
    let sites = if cohort.sites > 0 { format!(" at {}", counted(cohort.sites, "site")) } else { String::new() };
    let exclusions = publication.flow.steps.first().map_or(&[][..], |listed| &listed.left_out);
    let excluded = match exclusions.iter().map(|group| group.cases).sum() {
        0 => String::new(),
        total => {
            let reasons = exclusions.iter().map(|group| format!("{}: {}", group.name.to_lowercase(), group.cases));
            format!(", after the exclusion of {} ({})", counted(total, "case"), reasons.collect::<Vec<_>>().join("; "))
        }
    };
    methods.add(format!("The {name} had {cases} from {patients}{sites}{excluded}."));
}

/// An inherited encoder is described with the encoder.
pub(super) fn describe_init_model(model: &Model, design: &TrainingDesign, methods: &mut Methods) {
    if let Some(init_model) = design.init_model
        && !model.recipe.head.capabilities.inherits_encoder
    {
        let recipe = &init_model.recipe.name;
        methods.add(format!("All trained layers but the last were initialised from an earlier “{recipe}” model."));
    }
}

pub(super) fn describe_validation(design: &TrainingDesign, report: &CohortReport, methods: &mut Methods) {
    let source = match design.split_source {
        SplitSource::Seed => "at random, stratified by label",
        SplitSource::Sheet => "as specified in the list of cases",
        SplitSource::EarlierRun => "as in an earlier run",
        SplitSource::InitModel => "so that no patient was tested by a model pre-trained on that patient",
    };
    if design.folds > 1 {
        methods.begin_paragraph(format!(
            "Performance was estimated by {}-fold cross-validation, with the held-out predictions pooled; the final \
             model averaged the models of all folds. Patients were assigned to folds {source}.",
            design.folds
        ));
    } else {
        let patients = counted(design.held_out_patients, "patient");
        methods.begin_paragraph(format!(
            "Performance was estimated on a held-out set of {patients}. Patients were assigned to it {source}."
        ));
    }
    methods.add(if design.has_patients {
        "All of a patient’s cases were kept together."
    } else {
        "Patient identifiers were not available, and each case was declared to come from a different patient."
    });
    if design.has_linked_patients {
        methods.add("Patients who were found to share an image or a file were kept together too.");
    }
    if let Some(sites) = report.sites.as_ref().filter(|sites| sites.unseen.is_some()) {
        let scope = if sites.unseen_scope == AucScope::WithinSite { "computed within" } else { "pooled over" };
        methods.add(format!(
            "To estimate performance at unseen sites, training was repeated with whole sites held out, and the AUC \
             was {scope} those sites."
        ));
    }
    let variants = report.ablations.iter().flat_map(|ablation| &ablation.variants[1..]);
    if variants.clone().next().is_some() {
        methods.add(format!("The variants tested on the same patients were: {}.", listed(variants)));
    }
}
