//! The groups of cases that a split must not part: a patient's, with all who share a file or a near-duplicate image.

use std::collections::HashMap;
use std::hash::Hash;

use itertools::{Itertools, izip};

use super::duplicates::same_file_keys;
use super::training::TrainingCase;
use crate::base::error::some_of;
use crate::base::text::counted;

/// Disjoint sets of indices. The root of each is its lowest.
pub(super) struct UnionFind {
    parents: Vec<usize>,
}

impl UnionFind {
    pub fn new(count: usize) -> Self {
        Self { parents: (0..count).collect() }
    }

    pub fn root(&mut self, mut index: usize) -> usize {
        while self.parents[index] != index {
            self.parents[index] = self.parents[self.parents[index]];
            index = self.parents[index];
        }
        index
    }

    pub fn roots(&mut self) -> Vec<usize> {
        (0..self.parents.len()).map(|index| self.root(index)).collect()
    }

    pub fn join(&mut self, first: usize, second: usize) {
        let first = self.root(first);
        let second = self.root(second);
        self.parents[first.max(second)] = first.min(second);
    }

    /// Joins the indices that have the same key.
    pub fn join_equal<Key: Eq + Hash>(&mut self, keys: impl Iterator<Item = Option<Key>>) {
        let mut first_with_key = HashMap::new();
        for (index, key) in keys.enumerate() {
            if let Some(key) = key {
                self.join(index, *first_with_key.entry(key).or_insert(index));
            }
        }
    }
}

pub(crate) struct Groups {
    /// For each case, the first case of its group.
    pub of_case: Vec<usize>,
    /// Tells the user which patients were joined, and why.
    pub notes: Vec<String>,
}

impl Groups {
    pub fn new(entries: &[TrainingCase]) -> Self {
        let by_patient = patient_groups(entries);
        let mut sets = UnionFind::new(entries.len());
        sets.join_equal(by_patient.iter().map(Some));
        sets.join_equal(entries.iter().map(|entry| entry.near_duplicates));
        let notes = linked_patients(entries, &by_patient).into_iter().chain(near_duplicates(entries)).collect();
        Self { of_case: sets.roots(), notes }
    }
}

/// For each case, the first case that shares its patient or its file, directly or through others.
pub(super) fn patient_groups(entries: &[TrainingCase]) -> Vec<usize> {
    let cases = entries.iter().map(|entry| &entry.case).collect_vec();
    let files = same_file_keys(&cases, &entries.iter().map(|entry| entry.fingerprint.clone()).collect_vec());
    let mut sets = UnionFind::new(cases.len());
    // Spreadsheets drop leading zeros, so 007 and 7 may be one patient.
    sets.join_equal(cases.iter().map(|case| Some(case.patient_key().trim_start_matches('0').to_owned())));
    sets.join_equal(files.iter().map(Some));
    sets.roots()
}

/// Names the patients who are in another's group, if there are any.
fn linked_patients(entries: &[TrainingCase], groups: &[usize]) -> Option<String> {
    let pairs =
        izip!(entries, groups).map(|(entry, &group)| (entry.case.patient_name(), entries[group].case.patient_name()));
    let linked = pairs.filter(|(patient, first)| patient != first).unique();
    let linked = some_of(linked.map(|(patient, first)| format!("{patient} with {first}")));
    (!linked.is_empty()).then(|| {
        format!(
            "These patients share a file, or an id that differs only in letter case or leading zeros, and stay together in \
             every split: {linked}."
        )
    })
}

/// Names the images that are near-duplicates, if there are any.
fn near_duplicates(entries: &[TrainingCase]) -> Option<String> {
    let sets = entries.iter().filter_map(|entry| Some((entry.near_duplicates?, &entry.case))).into_group_map();
    // A set's other cases may have failed since it was found.
    let sets = sets.into_values().filter(|set| set.len() > 1);
    let sets = sets.map(|set| set.into_iter().sorted_by_key(|case| case.line).collect_vec());
    let sets = sets.sorted_by_key(|set| set[0].line).collect_vec();
    if sets.is_empty() {
        return None;
    }
    let images = counted(sets.iter().map(Vec::len).sum(), "image");
    let pictures = counted(sets.len(), "picture");
    let pairs = sets.iter().flat_map(|set| set[1..].iter().map(|case| format!("{} with {}", case.id, set[0].id)));
    Some(format!(
        "{images} under different patient ids are near-duplicates of {pictures}. Their patients stay together in every \
         split: {}.",
        some_of(pairs)
    ))
}
