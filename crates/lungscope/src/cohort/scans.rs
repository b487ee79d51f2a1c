//! Opens all the scans of a cohort, so that every faulty seed point is listed before long work starts.

use std::sync::Arc;

use super::{Case, checks};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::input::Source;
use crate::input::scans::Lesion;
use crate::recipe::Tiles;

/// Gives each scan its lesion, and for training also the lesion at a moved seed. Returns the problems in the sheet,
/// and the id and error of each scan that cannot be read. Missing files are left for the sheet's own checks.
pub(crate) fn open_all(
    cases: &mut Vec<Case>,
    tiles: &Tiles,
    is_for_training: bool,
    context: &Context,
) -> (Vec<String>, Vec<(Case, Error)>) {
    let mut problems = Vec::new();
    let mut failures = Vec::new();
    if tiles.ct.is_none() {
        return (problems, failures);
    }
    let mut kept = Vec::new();
    let open = |case: &Case| {
        let opened = with_lesion(case, tiles, is_for_training);
        context.progress.advance(case.weight());
        opened
    };
    context.for_each_case("Reading scans", cases, open, |case, opened| match opened {
        Ok(opened) => {
            problems.extend(refused_seed(&opened));
            kept.push(opened);
        }
        Err(_) if !case.path.exists() => kept.push(case.clone()),
        Err(error) if error.needs_choice() => {
            problems.push(format!("{}: {error}", checks::rows([case])));
            kept.push(case.clone());
        }
        Err(error) => failures.push((case.clone(), error)),
    });
    *cases = kept;
    (problems, failures)
}

fn with_lesion(case: &Case, tiles: &Tiles, is_for_training: bool) -> Result<Case> {
    let (Source::Scan(_), Some(settings)) = (&case.source, &tiles.ct) else { return Ok(case.clone()) };
    let mut lesion = Lesion::read(case.input(), settings, tiles)?;
    if is_for_training {
        lesion.add_moved_seed(tiles)?;
    }
    // A cohort's lesions fit in memory, and its scans do not.
    lesion.scan = None;
    Ok(case.with_lesion(Arc::new(lesion)))
}

fn refused_seed(case: &Case) -> Option<String> {
    let lesion = case.lesion()?;
    let cause = lesion.refusal()?.trim_end_matches('.');
    let remedy = if lesion.is_off_lung {
        "If it marks no lung tumour, remove the row"
    } else {
        "If the seed is right, give --set tiles.ct.refuse_air=false to `train`"
    };
    Some(format!("{}: {cause}. {remedy}", checks::rows([case])))
}
