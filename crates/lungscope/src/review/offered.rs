//! The cases that `--slides` or `--scans` names: files that have moved, and scans that wait for a seed point.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use rayon::prelude::*;

use super::lock;
use crate::cohort::{Case, numbered, with_folder};
use crate::input::paths::name_of;
use crate::results::folder::cases::StoredCase;
use crate::results::folder::sources::resolved;

#[derive(Default)]
pub(super) struct Offered {
    cases: Vec<Case>,
    /// Each scan's identity, by its path, series, size and date. Opening a scan takes a while.
    identities: Mutex<HashMap<String, Option<String>>>,
}

impl Offered {
    pub fn new(cases: Vec<Case>) -> Self {
        Self { cases, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.cases.is_empty()
    }

    /// The cases whose file may be the entry's. An id depends on the namesakes beside it, so the file's name counts too
    /// wherever the content can then be checked.
    pub fn namesakes(&self, entry: &StoredCase) -> Vec<&Case> {
        let name = entry.source.as_ref().map(|source| name_of(Path::new(&source.path)));
        let by_name = self
            .cases
            .iter()
            .filter(|case| case.id != entry.id && name.as_ref().is_some_and(|name| *name == name_of(&case.path)));
        self.cases.iter().filter(|case| case.id == entry.id).chain(by_name).collect()
    }

    /// An entry in `root` for each scan that none of `entries` is about, under a name that none has.
    pub fn unread(&self, root: &Path, entries: &[Arc<StoredCase>]) -> Vec<StoredCase> {
        let recorded = entries.iter().filter_map(|entry| {
            let source = entry.source.as_ref().filter(|source| source.scan.is_some())?;
            Some((resolved(&entry.folder.join(&source.path)), &**entry))
        });
        let (present, moved): (Vec<(PathBuf, &StoredCase)>, Vec<_>) = recorded.partition(|(path, _)| path.exists());
        let present = present.into_iter().into_group_map();
        let moved = moved.into_iter().map(|(path, entry)| (name_of(&path), entry)).into_group_map();
        let rows = self.cases.iter().map(scan_and_patient).counts();
        let is_read = |case: &Case| {
            let path = resolved(&case.path);
            let here = present.get(&path).into_iter().flatten().map(|entry| (entry, true));
            let elsewhere = moved.get(&name_of(&path)).into_iter().flatten().map(|entry| (entry, false));
            here.chain(elsewhere).any(|(entry, is_same_place)| {
                let Some(scan) = entry.source.as_ref().and_then(|source| source.scan.as_ref()) else { return false };
                // A sheet may list one scan several times, once for each lesion.
                let is_same_lesion = rows[&scan_and_patient(case)] == 1
                    || entry.id == case.id
                    || case.seeding.point(&case.path).is_ok_and(|seed| seed == scan.seed);
                is_same_lesion
                    && entry.is_of_patient(case, is_same_place)
                    && self.identity(case, &scan.series).as_ref() == Some(&scan.identity)
            })
        };
        let unread: Vec<_> = self.cases.par_iter().filter(|case| !is_read(case)).collect();

        let in_root = entries.iter().filter(|entry| entry.set.is_empty());
        let mut taken: HashSet<_> = in_root.map(|entry| entry.name.to_lowercase()).collect();
        // Those whose id is free keep it, before any other takes it as its second choice.
        let is_free = unread.iter().map(|case| taken.insert(case.id.to_lowercase())).collect_vec();
        let named = unread.into_iter().zip(is_free).map(|(case, is_free)| {
            if is_free {
                return case.clone();
            }
            let id = numbered(&with_folder(&case.path)).find(|id| taken.insert(id.to_lowercase()));
            Case { id: id.expect("the numbers never end"), ..case.clone() }
        });
        named.sorted_by_key(|case| case.id.clone()).map(|case| StoredCase::unread(root, case)).collect()
    }

    /// Nothing if the scan cannot be opened. `series` serves if the case names none.
    fn identity(&self, case: &Case, series: &str) -> Option<String> {
        let mut case = case.clone();
        if case.seeding.series.is_empty() {
            case.seeding.series = series.into();
        }
        let stamp = fs::metadata(&case.path).ok().map(|file| (file.len(), file.modified().ok()));
        let key = format!("{:?}", (&case.path, &case.seeding.series, stamp));
        let known = lock(&self.identities).get(&key).cloned();
        known.unwrap_or_else(|| {
            let identity = case.open_scan().ok().map(|scan| scan.identity());
            lock(&self.identities).insert(key, identity.clone());
            identity
        })
    }
}

fn scan_and_patient(case: &Case) -> (&Path, &str, &str) {
    (&case.path, &case.seeding.series, &case.patient)
}
