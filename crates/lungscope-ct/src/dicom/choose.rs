//! Which series of a DICOM folder is read, or the list of those that could be. A series may hold several stacks of slices.

use lungscope_dicom::tags::{SERIES_DESCRIPTION, SERIES_INSTANCE_UID, SERIES_NUMBER};

use super::Study;
use super::stacks::Stack;
use crate::error::{excerpt, list};
use crate::point::{hundredths, number};
use crate::{Cause, SeriesChoice};

/// A stack with fewer slices is a scout, a key image or bolus tracking, and is ignored if there is a longer one.
const MIN_SLICES: usize = 4;

struct NamedStack {
    stack: Stack,
    number: Option<i64>,
    /// The number, and a letter where several stacks share it.
    name: String,
    description: String,
    uid: String,
    slices: usize,
}

pub(super) fn choose(stacks: Vec<Stack>, choice: Option<&str>) -> Result<Stack, Cause> {
    let mut all: Vec<_> = stacks.into_iter().map(NamedStack::new).collect();
    let choice = choice.map(str::trim).filter(|choice| !choice.is_empty());
    keep_one_patient(&mut all, choice)?;
    if all.iter().any(|candidate| candidate.slices >= MIN_SLICES) {
        all.retain(|candidate| candidate.slices >= MIN_SLICES);
    }
    sort_and_name(&mut all);

    let listed = |indices: &[usize]| list(indices.iter().map(|&index| all[index].summary()));
    let every: Vec<usize> = (0..all.len()).collect();
    let choices: Vec<_> = all.iter().map(NamedStack::as_choice).collect();
    let chosen = match choice {
        None => every,
        Some(choice) => {
            let best = all.iter().filter_map(|candidate| candidate.match_rank(choice)).min().ok_or_else(|| {
                Cause::Series(
                    format!("no CT series is `{}`: it has {}", excerpt(choice), listed(&every)),
                    choices.clone(),
                )
            })?;
            every.into_iter().filter(|&index| all[index].match_rank(choice) == Some(best)).collect()
        }
    };
    match chosen[..] {
        [only] => Ok(all.swap_remove(only).stack),
        _ => Err(Cause::Series(format!("{} CT series could serve: {}", chosen.len(), listed(&chosen)), choices)),
    }
}

/// Fails if there are several patients, unless `choice` is the UID of a series of one of them.
fn keep_one_patient(all: &mut Vec<NamedStack>, choice: Option<&str>) -> Result<(), Cause> {
    let patient = |candidate: &NamedStack| Study::new(&candidate.stack.images[0].file.header.data).patient;
    if all.iter().any(|candidate| patient(candidate) != patient(&all[0])) {
        // A number or a description could mean a series of the wrong patient.
        all.retain(|candidate| Some(&*candidate.uid) == choice);
        if all.is_empty() || all.iter().any(|candidate| patient(candidate) != patient(&all[0])) {
            return Err(Cause::Mixed("it holds CT of several patients".into()));
        }
    }
    Ok(())
}

/// Sorts by series number, and adds a letter to the names of stacks that share one.
fn sort_and_name(all: &mut [NamedStack]) {
    all.sort_by_key(|candidate| candidate.number);
    for namesakes in all.chunk_by_mut(|a, b| a.number == b.number).filter(|namesakes| namesakes.len() > 1) {
        namesakes.iter_mut().enumerate().for_each(|(index, candidate)| candidate.name += &letters(index));
    }
}

/// a to z, then aa, ab and so on.
fn letters(index: usize) -> String {
    let before = if index < 26 { String::new() } else { letters(index / 26 - 1) };
    format!("{before}{}", char::from(b'a' + (index % 26) as u8))
}

impl NamedStack {
    fn new(stack: Stack) -> Self {
        let data = &stack.images[0].file.header.data;
        let number = data.number(SERIES_NUMBER).map(|number| number as i64);
        let [description, uid] =
            [SERIES_DESCRIPTION, SERIES_INSTANCE_UID].map(|tag| excerpt(data.text(tag).unwrap_or("")));
        let name = number.map(|number| number.to_string()).unwrap_or_default();
        let slices = stack.gaps().count() + 1;
        Self { stack, number, name, description, uid, slices }
    }

    /// How well the user's choice matches, if it does at all. Lower is better.
    fn match_rank(&self, choice: &str) -> Option<u8> {
        let numeric = number(choice);
        let choice = choice.to_lowercase();
        let description = self.description.to_lowercase();
        let is_number = numeric.is_some() && numeric == self.number.map(|series_number| series_number as f64);
        if choice == self.name || choice == self.uid || is_number {
            Some(0)
        } else if choice == description {
            Some(1)
        } else if numeric.is_none() && description.contains(&choice) {
            // Numbers are excluded, or the choice "3" would match "3 mm" where no series has that number.
            Some(2)
        } else {
            None
        }
    }

    fn as_choice(&self) -> SeriesChoice {
        let Self { name, description, uid, slices, .. } = self;
        SeriesChoice {
            id: if name.is_empty() { uid } else { name }.clone(),
            summary: format!("{name} {description} ({slices} slices)").trim().into(),
        }
    }

    fn summary(&self) -> String {
        let Self { name, description, uid, slices, .. } = self;
        let apart = self.stack.gaps().reduce(f64::min).map(|gap| format!(" {} mm apart", hundredths(gap)));
        format!("{name} \"{description}\" ({slices} slices{}, UID {uid})", apart.unwrap_or_default()).trim().to_owned()
    }
}
