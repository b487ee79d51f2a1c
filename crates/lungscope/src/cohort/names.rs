//! Gives each case an id that is unique and safe as a file name.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use itertools::Itertools;

use super::Case;
use crate::input::paths::name_of;

/// The file's name after its folder's, by which namesakes are told apart.
pub(crate) fn with_folder(path: &Path) -> String {
    let folder = path.parent().and_then(Path::file_name);
    let name = name_of(path);
    folder.map_or(name.clone(), |folder| format!("{}_{name}", folder.to_string_lossy()))
}

/// `id`, `id-2`, `id-3` and so on without end.
pub(crate) fn numbered(id: &str) -> impl Iterator<Item = String> {
    (1..).map(|number| with_number(id, number))
}

fn with_number(id: &str, number: usize) -> String {
    if number == 1 { id.into() } else { format!("{id}-{number}") }
}

/// Names each case after its file. Namesakes gain their folder's name and, if need be, a number.
pub(crate) fn assign_ids(cases: &mut [Case]) {
    // Some file systems ignore letter case.
    let folded = |name: &str| name.to_lowercase();
    let name_of_case = |case: &Case| case.row().map_or_else(|| name_of(&case.path), |row| row.name.clone());
    let uses = cases.iter().map(|case| folded(&name_of_case(case))).counts();
    let mut taken: HashSet<_> = uses.iter().filter(|(_, uses)| **uses == 1).map(|(name, _)| name.clone()).collect();
    let mut numbers = HashMap::new();
    for case in cases {
        let name = name_of_case(case);
        case.id = if uses[&folded(&name)] == 1 {
            name
        } else {
            let base = if case.row().is_some() { name } else { with_folder(&case.path) };
            // Counting on from the last namesake keeps thousands of them quick.
            let mut ids = numbers.entry(folded(&base)).or_insert(1_usize..).map(|number| with_number(&base, number));
            ids.find(|id| taken.insert(folded(id))).expect("the numbers never end")
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_their_dots_and_zeros_and_never_collide() {
        let paths =
            ["007.svs", "T-1.d4ff.SVS", "T-1.36ff.svs", "a/s.svs", "b/s.svs", "b/S.png", "a_s.h5", "x.y", "...svs"];
        let mut cases = paths.map(|path| Case { path: path.into(), ..Case::default() });
        assign_ids(&mut cases);
        let expected = ["007", "T-1.d4ff", "T-1.36ff", "a_s-2", "b_s", "b_S-2", "a_s", "x.y", "case"];
        assert_eq!(cases.map(|case| case.id), expected);
    }
}
