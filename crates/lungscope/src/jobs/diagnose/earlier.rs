//! Gives each case an id under which it replaces its own earlier diagnosis, and never another case's.
//!
//! | The folder has under that id | Then |
//! |---|---|
//! | The same content, of the same patient | It is replaced |
//! | Other content from the same location, as when a scanner uses a name again | It is set aside as `<id>-earlier-<hash>` |
//! | Anything else | The new case's id gains a number |

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rayon::prelude::*;

use crate::base::context::Context;
use crate::base::error::{FileContext, Result};
use crate::cohort::{Case, numbered};
use crate::recipe::Tiles;
use crate::results::diagnosis::SourceHashes;
use crate::results::folder::cases::{self, StoredCase};
use crate::results::folder::sources::relative;
use crate::results::folder::tables::AddedRow;
use crate::results::folder::{DiagnosisFile, METRICS_FILE};

/// The diagnoses that a folder held when the job locked it.
pub(super) struct Earlier<'a> {
    folder: &'a Path,
    /// By id in lower case, as some file systems ignore letter case. An id has several if some were set aside.
    by_id: HashMap<String, Vec<StoredCase>>,
}

/// The ids that one job's cases came with, and those that they have been given, all in lower case.
struct JobIds {
    original: HashSet<String>,
    assigned: HashSet<String>,
}

impl<'a> Earlier<'a> {
    pub fn read(folder: &'a Path) -> Result<Self> {
        let stored = cases::read_diagnoses(folder)?.into_iter();
        Ok(Self { folder, by_id: stored.into_group_map_by(|stored| stored.id.to_lowercase()) })
    }

    /// Gives each case its id in the folder. One that is known there keeps the patient and the label that it had.
    pub fn assign_ids(&self, cases: &mut [Case], tiles: &Tiles, context: &Context) {
        let origins = self.origins(cases, tiles);
        let by_location = self.all_current().into_group_map_by(|stored| stored.location.as_ref());
        let original = cases.iter().map(|case| case.id.to_lowercase()).collect();
        let mut ids = JobIds { original, assigned: HashSet::new() };

        // The cases that the folder knows go first, or their ids would depend on the namesakes beside them.
        let mut new_cases = Vec::new();
        for (case, origin) in cases.iter_mut().zip(&origins) {
            let known = origin.as_ref().and_then(|origin| {
                let at_location = by_location.get(&Some(&origin.location)).map_or(&[][..], Vec::as_slice);
                self.claim_earlier(case, origin, at_location, &mut ids)
            });
            match known {
                Some(stored) => adopt(case, stored),
                None => new_cases.push((case, origin)),
            }
        }
        for (case, origin) in new_cases {
            self.assign_new_id(case, origin.as_ref(), &mut ids, context);
        }
    }

    /// The origin of each case that might clash with an earlier one, and that can be read.
    fn origins(&self, cases: &[Case], tiles: &Tiles) -> Vec<Option<Origin>> {
        let paths: HashSet<_> = self.all_current().filter_map(|stored| Some(&stored.source.as_ref()?.path)).collect();
        let origin = |case: &Case| {
            let path = relative(&case.path, self.folder);
            // Opening a scan takes a while, so it is done only where the answer matters.
            if !paths.contains(&path) && self.is_free(&case.id) {
                return None;
            }
            let case = case.opened(tiles).ok()?;
            let [location, _] = case.identity_hashes().ok()?;
            Some(Origin { path, location, content_ids: case.content_ids().ok()? })
        };
        cases.par_iter().map(origin).collect()
    }

    /// The case's earlier diagnosis: the one with its id, or else one of those `at_location` that has its path.
    fn claim_earlier<'s>(
        &'s self,
        case: &Case,
        origin: &Origin,
        at_location: &[&'s StoredCase],
        ids: &mut JobIds,
    ) -> Option<&'s StoredCase> {
        let from_same_path = at_location.iter().copied().filter(|stored| {
            let has_path = stored.source.as_ref().is_some_and(|source| source.path == origin.path);
            has_path && !ids.original.contains(&stored.id.to_lowercase())
        });
        let mut candidates = self.current(&case.id).into_iter().chain(from_same_path);
        candidates.find(|stored| origin.is_same_case(case, stored) && ids.assigned.insert(stored.id.to_lowercase()))
    }

    /// Gives the case the first of `id`, `id-2` and so on that it may take.
    fn assign_new_id(&self, case: &mut Case, origin: Option<&Origin>, ids: &mut JobIds, context: &Context) {
        // A case that cannot be read now may be readable by its turn, so it needs an id that is wholly free.
        let fits = |id: &str| match origin {
            Some(origin) => self.may_take(id, case, origin),
            None => self.is_free(id),
        };
        let mut candidates =
            numbered(&case.id).filter(|id| *id == case.id || !ids.original.contains(&id.to_lowercase()));
        let id =
            candidates.find(|id| fits(id) && ids.assigned.insert(id.to_lowercase())).expect("the numbers never end");
        drop(candidates);
        if id != case.id && origin.is_some() {
            let folder = self.folder.display();
            let path = case.path.display();
            context
                .progress
                .note(&format!("in {folder}, {}.json belongs to another case, so {path} is saved as {id}", case.id));
        }
        match origin.and_then(|origin| self.all(&id).find(|stored| origin.is_same_case(case, stored))) {
            Some(stored) => adopt(case, stored),
            // The files that it replaces may be named in another letter case.
            None => case.id = self.current(&id).map_or(id, |stored| stored.id.clone()),
        }
    }

    /// The case's hashes, keeping the hash of its content that the folder already has, if any. Readers' verdicts refer
    /// to that hash, which in a results folder of version 0.1 is the file's fingerprint.
    pub fn source_hashes(&self, case: &Case) -> Result<SourceHashes> {
        let [location, content] = case.identity_hashes()?;
        let ids = case.content_ids()?;
        let recorded = self.all(&case.id).filter_map(|stored| stored.content.clone()).find(|hash| ids.contains(hash));
        Ok(SourceHashes { location, content: recorded.unwrap_or(content) })
    }

    /// Moves aside what the folder has under `id` for other content, and gives its row under the new name.
    pub fn set_aside(&self, id: &str, content: &str, context: &Context) -> Result<Option<AddedRow>> {
        let Some(stored) = self.current(id) else { return Ok(None) };
        let Some(other) = stored.content.as_deref().filter(|other| *other != content) else { return Ok(None) };
        let name = aside_name(id, other);
        for (file, aside) in self.files(id).zip(self.files(&name)).filter(|(file, _)| file.exists()) {
            fs::rename(file, &aside).writing(&aside)?;
        }
        context.progress.note(&format!(
            "in {}, the earlier {id} belongs to another case, and is kept as {name}",
            self.folder.display()
        ));
        Ok(Some(AddedRow { name, patient: stored.patient.clone(), label: stored.label.clone() }))
    }

    /// A case that was once set aside, and has just been diagnosed again, must not count twice.
    pub fn remove_superseded(&self, id: &str, content: &str) -> Result<()> {
        let name = aside_name(id, content);
        self.files(&name).filter(|file| file.exists()).try_for_each(|file| fs::remove_file(&file).writing(&file))
    }

    fn files(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        DiagnosisFile::ALL.map(|file| file.path(self.folder, name)).into_iter()
    }

    fn all(&self, id: &str) -> impl Iterator<Item = &StoredCase> {
        self.by_id.get(&id.to_lowercase()).into_iter().flatten()
    }

    fn all_current(&self) -> impl Iterator<Item = &StoredCase> {
        self.by_id.values().flatten().filter(|stored| !stored.is_set_aside())
    }

    /// The diagnosis whose files are called `id`.
    fn current(&self, id: &str) -> Option<&StoredCase> {
        self.all(id).find(|stored| !stored.is_set_aside())
    }

    fn is_free(&self, id: &str) -> bool {
        self.all(id).next().is_none() && !self.is_reserved(id)
    }

    /// Whether some JSON that is no diagnosis has the name. `metrics.json` would make the folder pass for a cohort's.
    fn is_reserved(&self, id: &str) -> bool {
        let name = format!("{id}.json");
        METRICS_FILE.eq_ignore_ascii_case(&name) || (self.current(id).is_none() && self.folder.join(name).exists())
    }

    fn may_take(&self, id: &str, case: &Case, origin: &Origin) -> bool {
        // Sources and verdicts know a case by its id and its content, so no two patients may share both.
        let is_anothers = |stored: &StoredCase| origin.has_content_of(stored) && !origin.is_same_case(case, stored);
        let is_replaceable = |stored: &StoredCase| origin.has_content_of(stored) || origin.has_location_of(stored);
        !self.is_reserved(id) && !self.all(id).any(is_anothers) && self.current(id).is_none_or(is_replaceable)
    }
}

/// What the files of a diagnosis are called once another file has taken its location and its id.
fn aside_name(id: &str, content: &str) -> String {
    format!("{id}-earlier-{content:.8}")
}

/// Where a case comes from, in the terms in which a folder records that.
struct Origin {
    path: String,
    location: String,
    content_ids: Vec<String>,
}

impl Origin {
    fn has_content_of(&self, stored: &StoredCase) -> bool {
        stored.content.as_ref().is_some_and(|content| self.content_ids.contains(content))
    }

    fn has_location_of(&self, stored: &StoredCase) -> bool {
        stored.location.as_ref() == Some(&self.location)
    }

    fn is_same_case(&self, case: &Case, stored: &StoredCase) -> bool {
        self.has_content_of(stored) && stored.is_of_patient(&case.patient, self.has_location_of(stored))
    }
}

fn adopt(case: &mut Case, stored: &StoredCase) {
    case.id.clone_from(&stored.id);
    if case.patient.is_empty() {
        case.patient.clone_from(&stored.patient);
    }
    // A blank cell in a sheet removes the label, while a file that was given without a sheet keeps it.
    if case.label.is_empty() && case.line == 0 {
        case.label.clone_from(&stored.label);
    }
}
