//! Keeps a case's files from replacing those of a namesake that an earlier run left in the folder.

use std::collections::HashSet;
use std::path::Path;

use crate::cohort::Case;
use crate::context::Context;
use crate::error::Result;
use crate::recipe::Tiles;
use crate::results::assessment::METRICS_FILE;

pub(crate) fn source_of(case: &Case) -> Result<[String; 2]> {
    case.source()
}

/// Gives a case another id if `folder` has a report under its own for another file in another place.
pub(super) fn keep_earlier_reports(folder: &Path, cases: &mut [Case], tiles: &Tiles, context: &Context) {
    let mut ids: HashSet<_> = cases.iter().map(|case| case.id.to_lowercase()).collect();
    for case in cases {
        let is_anothers = |id: &str| {
            let earlier = std::fs::read(folder.join(format!("{id}.json"))).ok()?;
            let earlier: serde_json::Value = serde_json::from_slice(&earlier).unwrap_or_default();
            source_of(&*case.opened(tiles).ok()?)
                .ok()?
                .iter()
                .enumerate()
                .all(|(at, hash)| earlier["source"][at] != *hash)
                .then_some(())
        };
        // Its JSON would make the folder pass for a cohort's.
        let is_reserved = METRICS_FILE.eq_ignore_ascii_case(&format!("{}.json", case.id));
        if is_reserved || is_anothers(&case.id).is_some() {
            let mut numbered = (2..).map(|number| format!("{}-{number}", case.id));
            let id = numbered
                .find(|id| is_anothers(id).is_none() && ids.insert(id.to_lowercase()))
                .expect("the numbers never end");
            context.progress.note(&format!(
                "in {}, {}.json is another's, so {} is {id}",
                folder.display(),
                case.id,
                case.path.display()
            ));
            // It still joins tables and the model's register under its own name.
            case.patient = case.patient_name().into();
            case.id = id;
        }
    }
}
