//! Gives each case an id under which it replaces its own earlier diagnosis, and never another case's.
//!
//! | The folder has under that id | Then |
//! |---|---|
//! | The same content, of the same patient | It is replaced |
//! | Other content from the same place, as when a scanner uses a name again | It is set aside as `<id>-earlier-<hash>` |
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
use crate::results::assessment::METRICS_FILE;
use crate::results::folder::cases::{
    StoredCase, aside_name, {self},
};
use crate::results::folder::sources::relative;
use crate::results::folder::tables::Listed;

/// The files of a diagnosis. The JSON is last, as it is what makes a case.
const KINDS: [&str; 4] = ["html", "geojson", "patterns.geojson", "json"];

/// The diagnoses that a folder held when the job locked it.
pub(super) struct Earlier<'a> {
    folder: &'a Path,
    /// By id in lower case, as some file systems ignore it. An id has several if some were set aside.
    entries: HashMap<String, Vec<StoredCase>>,
}

impl<'a> Earlier<'a> {
    pub fn read(folder: &'a Path) -> Result<Self> {
        let entries = cases::read_diagnoses(folder, "")?.into_iter();
        Ok(Self { folder, entries: entries.into_group_map_by(|entry| entry.id.to_lowercase()) })
    }

    /// Gives each case its id in the folder. One that is known there keeps the patient and the label that it had.
    pub fn assign_ids(&self, cases: &mut [Case], tiles: &Tiles, context: &Context) {
        let current = || self.entries.values().flatten().filter(|entry| entry.name == entry.id);
        let by_place = current().into_group_map_by(|entry| entry.place.as_ref());
        let paths: HashSet<_> = current().filter_map(|entry| Some(&entry.source.as_ref()?.path)).collect();
        // Opening a scan takes a while, so a case that can meet no earlier one is left alone.
        let origin = |case: &Case| {
            let path = relative(&case.path, self.folder);
            let may_meet = paths.contains(&path) || !self.is_free(&case.id);
            let case = may_meet.then(|| case.opened(tiles).ok())??;
            let [place, _] = case.identity_hashes().ok()?;
            Some(Origin { path, place, content_ids: case.content_ids().ok()? })
        };
        let origins: Vec<_> = cases.par_iter().map(origin).collect();

        // First the cases that the folder knows, whose id would otherwise depend on the namesakes beside them.
        let mut claimed = HashSet::new();
        let mut new = Vec::new();
        let listed: HashSet<_> = cases.iter().map(|case| case.id.to_lowercase()).collect();
        for (case, origin) in cases.iter_mut().zip(&origins) {
            let known = origin.as_ref().and_then(|origin| {
                let from_path = by_place.get(&Some(&origin.place)).into_iter().flatten().copied().filter(|entry| {
                    let is_from_path = entry.source.as_ref().is_some_and(|source| source.path == origin.path);
                    is_from_path && !listed.contains(&entry.id.to_lowercase())
                });
                let mut candidates = self.current(&case.id).into_iter().chain(from_path);
                candidates.find(|entry| origin.is_same_case(case, entry) && claimed.insert(entry.id.to_lowercase()))
            });
            match known {
                Some(entry) => adopt(case, entry),
                None => new.push((case, origin)),
            }
        }
        for (case, origin) in new {
            // A case that cannot be read writes nothing, but may be readable by its turn.
            let fits = |id: &str| match origin {
                Some(origin) => self.may_take(id, case, origin),
                None => self.is_free(id),
            };
            let is_unlisted = |id: &String| *id == case.id || !listed.contains(&id.to_lowercase());
            let id = numbered(&case.id).filter(is_unlisted).find(|id| fits(id) && claimed.insert(id.to_lowercase()));
            let id = id.expect("the numbers never end");
            if id != case.id && origin.is_some() {
                let folder = self.folder.display();
                let path = case.path.display();
                context.progress.note(&format!("in {folder}, {}.json is another's, so {path} is {id}", case.id));
            }
            let same = origin.as_ref().and_then(|own| self.all(&id).find(|entry| own.is_same_case(case, entry)));
            match same {
                Some(entry) => adopt(case, entry),
                // The files that it replaces may be named in another letter case.
                None => case.id = self.current(&id).map_or(id, |entry| entry.id.clone()),
            }
        }
    }

    /// The case's [`Case::identity_hashes`], with the hash of its content that the folder already has for it, if any. Readers'
    /// verdicts refer to that hash, and an earlier version may have worked it out otherwise.
    pub fn source(&self, case: &Case) -> Result<[String; 2]> {
        let [place, content] = case.identity_hashes()?;
        let ids = case.content_ids()?;
        let recorded = self.all(&case.id).filter_map(|entry| entry.content.clone()).find(|own| ids.contains(own));
        Ok([place, recorded.unwrap_or(content)])
    }

    /// Moves aside what the folder has under `id` for other content, and gives its row under the new name.
    pub fn set_aside(&self, id: &str, content: &str, context: &Context) -> Result<Option<Listed>> {
        let Some(entry) = self.current(id) else { return Ok(None) };
        let Some(other) = entry.content.as_deref().filter(|other| *other != content) else { return Ok(None) };
        let name = aside_name(id, other);
        for (file, aside) in self.files(id).zip(self.files(&name)).filter(|(file, _)| file.exists()) {
            fs::rename(file, &aside).writing(&aside)?;
        }
        context
            .progress
            .note(&format!("in {}, the earlier {id} is another's, and is kept as {name}", self.folder.display()));
        Ok(Some(Listed { name, patient: entry.patient.clone(), label: entry.label.clone() }))
    }

    /// A case that was once set aside, and has just been diagnosed again, must not count twice.
    pub fn remove_superseded(&self, id: &str, content: &str) -> Result<()> {
        let name = aside_name(id, content);
        self.files(&name).filter(|file| file.exists()).try_for_each(|file| fs::remove_file(&file).writing(&file))
    }

    fn files(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        KINDS.map(|kind| self.folder.join(format!("{name}.{kind}"))).into_iter()
    }

    fn all(&self, id: &str) -> impl Iterator<Item = &StoredCase> {
        self.entries.get(&id.to_lowercase()).into_iter().flatten()
    }

    /// The diagnosis whose files are called `id`.
    fn current(&self, id: &str) -> Option<&StoredCase> {
        self.all(id).find(|entry| entry.name == entry.id)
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
        let is_anothers = |entry: &StoredCase| origin.has_content_of(entry) && !origin.is_same_case(case, entry);
        let gives_way = |entry: &StoredCase| origin.has_content_of(entry) || origin.has_place_of(entry);
        !self.is_reserved(id) && !self.all(id).any(is_anothers) && self.current(id).is_none_or(gives_way)
    }
}

/// Where a case comes from, in the terms in which a folder records that.
struct Origin {
    path: String,
    place: String,
    content_ids: Vec<String>,
}

impl Origin {
    fn has_content_of(&self, entry: &StoredCase) -> bool {
        entry.content.as_ref().is_some_and(|content| self.content_ids.contains(content))
    }

    fn has_place_of(&self, entry: &StoredCase) -> bool {
        entry.place.as_ref() == Some(&self.place)
    }

    fn is_same_case(&self, case: &Case, entry: &StoredCase) -> bool {
        self.has_content_of(entry) && entry.is_of_patient(case, self.has_place_of(entry))
    }
}

fn adopt(case: &mut Case, entry: &StoredCase) {
    case.id.clone_from(&entry.id);
    if case.patient.is_empty() {
        case.patient.clone_from(&entry.patient);
    }
    // A sheet may mean to take a label back, but a bare file says nothing of it.
    if case.label.is_empty() && case.line == 0 {
        case.label.clone_from(&entry.label);
    }
}
