//! The folder that `diagnose` adds to.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use itertools::Itertools;
use lungscope_report::PatientAnswer;

use super::Diagnose;
use super::earlier::Earlier;
use crate::base::context::Context;
use crate::base::error::Result;
use crate::cohort::Case;
use crate::model::Model;
use crate::results::diagnosis::SourceHashes;
use crate::results::folder::prepare::prepare_unused_folder;
use crate::results::folder::sources::Sources;
use crate::results::folder::tables::{self, AddedRow};
use crate::results::patients::answer::Finding;
use crate::results::patients::reports;

/// The job holds the folder's lock for as long as it has this.
pub(super) struct Output<'a> {
    folder: &'a Path,
    earlier: Earlier<'a>,
    sources: Sources<'a>,
    /// By id, each case's index in the job and its patient, which is empty if unknown.
    planned: HashMap<String, (usize, String)>,
    /// The rows that the job has added or renamed, each with its case's index.
    added: Mutex<Vec<(usize, AddedRow)>>,
}

impl<'a> Output<'a> {
    /// Gives `cases` their ids in the folder, and spells their labels as the model does.
    pub fn open(
        folder: &'a Path,
        job: &Diagnose,
        model: &Model,
        cases: &mut [Case],
        context: &Context,
    ) -> Result<Self> {
        prepare_unused_folder(folder, &job.inputs)?;
        let earlier = Earlier::read(folder)?;
        let tree = &model.classes.tree;
        let names = cases.iter().map(|case| case.id.clone()).collect_vec();
        earlier.assign_ids(cases, &model.recipe.tiles, context);
        let mut planned = HashMap::new();
        for (index, (case, name)) in cases.iter_mut().zip(names).enumerate() {
            planned.insert(case.id.clone(), (index, case.patient.clone()));
            if let Some(label) = tree.find(&case.label) {
                case.label = tree.name(label).into();
            }
            // A case without a patient is looked up among the training patients by its original name. The tables
            // take the patient from `planned`, so they leave it blank.
            if case.patient.is_empty() {
                case.patient = name;
            }
        }
        let sources = Sources::new(folder, &job.model, context)?;
        Ok(Self { folder, earlier, sources, planned, added: Mutex::default() })
    }

    /// The hashes of the case's location and content that its diagnosis is to record.
    pub fn source_hashes(&self, case: &Case) -> Result<SourceHashes> {
        self.earlier.source_hashes(case)
    }

    /// Makes room for the files of a case with this `content`, and has `write` write them. Gives the report's path.
    pub fn add(
        &self,
        case: &Case,
        content: &str,
        context: &Context,
        write: impl FnOnce(&Path) -> Result<PathBuf>,
    ) -> Result<PathBuf> {
        let (index, patient) = self.planned[&case.id].clone();
        let add_row = |row| self.added.lock().expect("no thread panics while it adds a row").push((index, row));
        if let Some(renamed) = self.earlier.set_aside(&case.id, content, context)? {
            add_row(renamed);
        }
        self.sources.add(&Case { patient: patient.clone(), ..case.clone() }, content, context);
        let report = write(self.folder)?;
        add_row(AddedRow { name: case.id.clone(), patient, label: case.label.clone() });
        self.earlier.remove_superseded(&case.id, content)?;
        Ok(report)
    }

    /// Gives the answers for the patients of this job, whose cases gave these `findings`.
    pub fn write_tables(self, model: &Model, mut findings: Vec<Finding>) -> Result<Vec<PatientAnswer>> {
        let added = self.added.into_inner().expect("no thread panics while it adds a row");
        let added = added.into_iter().sorted_by_key(|(index, _)| *index).map(|(_, row)| row).collect_vec();
        // A job whose every case failed still completes the tables that a killed one left.
        let classes = if added.is_empty() { Vec::new() } else { model.class_names() };
        let cases = tables::write(self.folder, &added, &classes)?;
        for finding in &mut findings {
            finding.patient.clone_from(&self.planned[&finding.shown.case].1);
        }
        reports::update(self.folder, &cases, findings, model)
    }
}
