//! The files that `--slides` or `--scans` names: those that have moved, and scans that wait for a seed point.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use lungscope::replay::{CaseFile, StoredCase, first_usable_id};
use rayon::prelude::*;

use super::ListedCase;
use crate::lock;

#[derive(Default)]
pub(super) struct OfferedFiles {
    files: Vec<CaseFile>,
    /// Each scan's identity, by its path, series, size and date. They are kept because opening a scan is slow.
    identities: Mutex<HashMap<String, Option<String>>>,
}

impl OfferedFiles {
    pub fn new(files: Vec<CaseFile>) -> Self {
        Self { files, ..Self::default() }
    }

    /// The files that may be that of `stored`: those with its id, and then those with its file's name.
    ///
    /// An id depends on the namesakes beside it, so it may have changed. The name is used only if the folder records
    /// the file, because only then can its content be checked.
    pub fn namesakes(&self, stored: &StoredCase) -> Vec<&CaseFile> {
        let mut found = self.files.iter().filter(|file| file.id() == stored.id).collect_vec();
        if let Some(name) = stored.recorded_file().map(|recorded| recorded.file_name()) {
            found.extend(self.files.iter().filter(|file| file.id() != stored.id && file.file_name() == name));
        }
        found
    }

    /// The files that none of `listed` is about, in order of id. Each has an id that is free in `subfolder`.
    pub fn unread(&self, listed: &[Arc<ListedCase>], subfolder: &str) -> Vec<CaseFile> {
        let mut by_path = HashMap::<_, Vec<_>>::new();
        let mut moved_by_name = HashMap::<_, Vec<_>>::new();
        for stored in listed.iter().map(|listed| &listed.stored) {
            let Some(recorded) = stored.recorded_file() else { continue };
            let path = recorded.resolved_path();
            if path.exists() {
                by_path.entry(path).or_default().push(stored);
            } else {
                moved_by_name.entry(recorded.file_name()).or_default().push(stored);
            }
        }
        let rows_per_scan = self.files.iter().map(scan_and_patient).counts();
        let is_read = |file: &CaseFile| {
            let is_only_lesion = rows_per_scan[&scan_and_patient(file)] == 1;
            let here = by_path.get(&file.resolved_path()).into_iter().flatten().map(|stored| (stored, true));
            let moved = moved_by_name.get(&file.file_name()).into_iter().flatten().map(|stored| (stored, false));
            here.chain(moved).any(|(stored, is_same_location)| {
                let Some(scan) = stored.scan() else {
                    return !file.is_scan()
                        && stored.content.as_ref().is_some_and(|content| file.has_content(content).unwrap_or(false));
                };
                // A sheet may list one scan several times, once for each lesion.
                let is_same_lesion =
                    is_only_lesion || stored.id == file.id() || file.seed().is_ok_and(|seed| seed == scan.seed);
                is_same_lesion
                    && stored.is_of_patient(file.patient(), is_same_location)
                    && self.identity(file, &scan.series).as_ref() == Some(&scan.identity)
            })
        };
        let unread: Vec<_> = self.files.par_iter().filter(|file| !is_read(file)).collect();
        with_free_ids(&unread, listed, subfolder)
    }

    /// Nothing if the scan cannot be opened. `series` is used if the file's row names none.
    fn identity(&self, file: &CaseFile, series: &str) -> Option<String> {
        let file = if file.series().is_empty() { file.clone().with_series(series) } else { file.clone() };
        let stamp = fs::metadata(file.path()).ok().map(|metadata| (metadata.len(), metadata.modified().ok()));
        let key = format!("{:?}", (file.path(), file.series(), stamp));
        if let Some(known) = lock(&self.identities).get(&key) {
            return known.clone();
        }
        let identity = file.open_scan().ok().map(|scan| scan.identity());
        lock(&self.identities).insert(key, identity.clone());
        identity
    }
}

fn scan_and_patient(file: &CaseFile) -> (&Path, &str, &str) {
    (file.path(), file.series(), file.patient())
}

fn with_free_ids(files: &[&CaseFile], listed: &[Arc<ListedCase>], subfolder: &str) -> Vec<CaseFile> {
    let in_folder = listed.iter().filter(|listed| listed.subfolder == subfolder);
    let mut taken: HashSet<_> = in_folder.map(|listed| listed.stored.name.to_lowercase()).collect();
    // Every file whose id is free keeps it, before another can take that id as its second choice.
    let (free, clashing): (Vec<_>, Vec<_>) =
        files.iter().copied().cloned().partition(|file| taken.insert(file.id().to_lowercase()));
    let renamed = clashing.into_iter().map(|file| {
        let id = first_usable_id(&file.file_name_with_folder(), |id| taken.insert(id.to_lowercase()));
        file.with_id(id)
    });
    free.into_iter().chain(renamed).sorted_by(|a, b| a.id().cmp(b.id())).collect()
}
