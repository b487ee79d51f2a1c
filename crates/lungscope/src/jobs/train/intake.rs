//! Takes a cohort in: first every check that needs only file headers, then the long work of encoding.

use itertools::Itertools;
use rayon::prelude::*;

use super::plan::Planner;
use crate::cohort::{Case, Sheet, checks};
use crate::context::Context;
use crate::error::{Error, FileContext, Result};
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::h5::Contents;
use crate::features::provenance::Method;
use crate::features::weights;
use crate::jobs::for_each_case;
use crate::model::scaling::Moments;
use crate::{Recipe, files};

/// Bags stay in memory up to this size in all. The rest are sampled from disk.
const MEMORY_BYTES: usize = 2 << 30;

/// The cases whose files open, and those that failed.
pub(super) struct Surveyed {
    cases: Vec<Case>,
    fingerprints: Vec<String>,
    method: Option<Method>,
    failures: Vec<(String, Error)>,
}

/// The cases that have features, with one fingerprint and one bag each.
pub(super) struct Cohort<'a> {
    pub cases: Vec<&'a Case>,
    pub fingerprints: Vec<String>,
    pub bags: Vec<(Bag, Moments)>,
    pub method: Option<Method>,
    pub failures: Vec<(String, Error)>,
}

/// Fails with all that is wrong with the sheet. A file that does not open fails alone, and is announced at once.
///
/// If all cases are features that say how they were made, `recipe` takes that over, so that `diagnose` does the same.
pub(super) fn survey(
    sheet: &Sheet,
    recipe: &mut Recipe,
    planner: &Planner,
    one_patient_per_row: bool,
    context: &Context,
) -> Result<Surveyed> {
    let mut problems = checks::of_labelled(sheet, Some(&planner.tree));
    if !sheet.has_patients && !one_patient_per_row {
        let remedy = "Add one, or give --one-patient-per-row if no patient has two cases";
        problems.insert(0, format!("has no `patient` column, so a patient could be trained and tested on. {remedy}"));
    }
    let tiling = recipe.tiling();
    let open = |case: &Case| match case.is_stored_features() {
        true => Bag::open(&case.path).and_then(|bag| Ok((bag.fingerprint()?, Some(bag)))),
        false => Ok(case.open_slide()?.scale_for(&tiling)?).and_then(|_| Ok((files::fingerprint(&case.path)?, None))),
    };
    let opened: Vec<_> = sheet.cases.par_iter().map(open).collect();
    let (mut readable, mut planned, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for (case, opened) in sheet.cases.iter().zip(opened) {
        let fingerprint = match opened {
            Ok((fingerprint, bag)) => {
                readable.push((case, fingerprint.clone(), bag));
                fingerprint
            }
            // Listed already. It still counts towards its class, since the user will supply it.
            Err(_) if !case.path.exists() => case.id.clone(),
            Err(error) => {
                failures.push((case.id.clone(), error));
                continue;
            }
        };
        planned.extend(planner.tree.find(&case.label).map(|_| (case, fingerprint)));
    }
    // With most labels unknown, the classes would be short of patients for that reason alone.
    if sheet.has_labels && (problems.is_empty() || 3 * planned.len() > 2 * sheet.cases.len()) {
        let (cases, fingerprints): (Vec<_>, Vec<_>) = planned.into_iter().unzip();
        problems.extend(planner.plan(&cases, &fingerprints).err().into_iter().flatten());
    }
    let stored = readable.iter().filter_map(|(case, _, bag)| Some((*case, bag.as_ref()?))).collect_vec();
    let method = agree_on_method(&stored, stored.len() < readable.len(), recipe, context, &mut problems)?;
    if !problems.is_empty() {
        problems.extend(failures.iter().map(|(_, error)| error.to_string()));
    }
    Error::check_table(&sheet.path, problems)?;
    failures.iter().for_each(|(_, error)| context.progress.note(&format!("leaving out {error}")));
    let (cases, fingerprints) = readable.into_iter().map(|(case, fingerprint, _)| (case.clone(), fingerprint)).unzip();
    Ok(Surveyed { cases, fingerprints, method, failures })
}

/// The one way in which all features were or will be made, if it is known.
fn agree_on_method(
    stored: &[(&Case, &Bag)],
    has_slides: bool,
    recipe: &mut Recipe,
    context: &Context,
    problems: &mut Vec<String>,
) -> Result<Option<Method>> {
    let by_width = stored.iter().into_group_map_by(|(_, bag)| bag.width);
    if by_width.len() > 1 {
        let widths = by_width.iter().sorted_by_key(|(width, _)| **width);
        let mut widths =
            widths.map(|(width, cases)| format!("{width} in {}", checks::rows(cases.iter().map(|(case, _)| *case))));
        problems.push(format!("the features a tile differ: {}. Use one encoder for all", widths.join("; ")));
    }
    let (known, unknown): (Vec<_>, Vec<_>) = stored.iter().partition(|(_, bag)| bag.origin.is_some());
    let stated = |bag: &Bag| bag.origin.as_ref().map(|origin| origin.method.clone());
    let method = if has_slides || recipe.encoder.made_stored_features {
        Method { tiles: recipe.tiles.clone(), encoder: weights::identify(&recipe.encoder, context)? }
    } else if let Some(method) = known.first().and_then(|(_, bag): &(_, _)| stated(bag)) {
        if (&method.tiles, method.encoder.input, &method.encoder.name)
            != (&recipe.tiles, recipe.encoder.input, &recipe.encoder.name)
        {
            context
                .progress
                .note(&format!("The features were made by {method}, so the model will read slides that way."));
        }
        (recipe.tiles, recipe.encoder.input) = (method.tiles.clone(), method.encoder.input);
        recipe.encoder.name = method.encoder.name.clone();
        method
    } else {
        return Ok(None);
    };
    let differing = known.iter().filter_map(|(case, bag)| Some((stated(bag)?.difference_from(&method)?, *case)));
    for (difference, cases) in differing.into_group_map().into_iter().sorted_by_key(|(_, cases)| cases[0].line) {
        problems.push(format!("{}: the file {difference}. Make all features one way", checks::rows(cases)));
    }
    if !unknown.is_empty() && !recipe.encoder.made_stored_features {
        problems.push(format!(
            "{}: the features do not say how they were made, so they cannot join the other cases. \
             If they come from {method}, give --set encoder.made_stored_features=true",
            checks::rows(unknown.iter().map(|(case, _)| *case))
        ));
    }
    Ok(Some(method))
}

impl Surveyed {
    /// Gives every case a bag that tiles can be drawn from quickly. A case without tissue fails.
    pub fn encode(&mut self, recipe: &Recipe, context: &Context) -> Result<Cohort<'_>> {
        let needs_encoder = recipe.encoder.made_stored_features || !self.cases.iter().all(Case::is_stored_features);
        let method = self.method.as_ref().filter(|_| needs_encoder);
        let extractor = method.map(|method| Extractor::new(recipe, method.encoder.clone(), context)).transpose()?;
        extractor.as_ref().map_or(Ok(()), |extractor| extractor.announce_cost(&self.cases))?;
        let bag_of = |case: &Case| {
            let bag = match &extractor {
                Some(extractor) if !case.is_stored_features() => extractor.bag(case)?,
                _ => Bag::open(&case.path).inspect(|_| context.progress.advance(case.weight()))?,
            };
            match extractor.as_ref().map(|extractor| extractor.encoder.features()) {
                _ if bag.tiles == 0 => Err(Error::file(&case.path, "has no tissue tiles. `lungscope tile` shows why")),
                Some(width) if width != bag.width => {
                    let cause =
                        format!("has {} features a tile, not the encoder's {width}. Make them again", bag.width);
                    Err(Error::file(&case.path, cause))
                }
                _ => Moments::of(&bag).map(|moments| (bag, moments)),
            }
        };
        let (mut usable, mut failures) = (Vec::new(), std::mem::take(&mut self.failures));
        let mut fingerprints = std::mem::take(&mut self.fingerprints).into_iter();
        for_each_case("Reading cases", &self.cases, context, bag_of, |case, bag| {
            let fingerprint = fingerprints.next().expect("each case has a fingerprint");
            match bag {
                Ok(bag) => usable.push((case, fingerprint, bag)),
                Err(error) => failures.push((case.id.clone(), error)),
            }
        });
        let (cases, fingerprints, mut bags): (Vec<_>, Vec<_>, Vec<_>) = usable.into_iter().multiunzip();
        make_quick(bags.iter_mut().map(|(bag, _)| bag), MEMORY_BYTES, context)?;
        Ok(Cohort { cases, fingerprints, bags, method: self.method.clone(), failures })
    }
}

/// Loads the smallest bags until `memory` is spent. Of the rest, those without random access get a copy that has it.
fn make_quick<'a>(bags: impl Iterator<Item = &'a mut Bag>, mut memory: usize, context: &Context) -> Result<()> {
    let bags = bags.sorted_by_key(|bag| bag.tiles).map(|bag| {
        let fits = bag.bytes_in_memory() <= memory;
        memory = memory.saturating_sub(bag.bytes_in_memory());
        (bag, fits)
    });
    bags.collect_vec().into_par_iter().try_for_each(|(bag, fits)| match fits {
        true => bag.load(),
        false if bag.has_random_access() => Ok(()),
        false => {
            let copy = context.features_folder().join(format!("{}.h5", files::cache_key(&bag.path, ())?));
            if !copy.exists() {
                Contents::default().write_with_features(&copy, [bag.tiles, bag.width], |out| {
                    bag.stream(|rows| out.write_all(bytemuck::cast_slice(rows)).writing(&copy))
                })?;
            }
            let origin = bag.origin.take();
            *bag = Bag::open(&copy)?;
            bag.origin = origin;
            Ok(())
        }
    })
}

#[cfg(test)]
mod tests {
    use hdf5_pure::FileBuilder;

    use super::*;

    #[test]
    fn a_chunked_bag_that_does_not_fit_in_memory_is_sampled_from_a_copy() {
        let folder = tempfile::tempdir().unwrap();
        let (path, values) = (folder.path().join("chunked.h5"), (0..3000).map(|value| value as f32).collect_vec());
        let mut file = FileBuilder::new();
        file.create_dataset("features").with_f32_data(&values).with_shape(&[1000, 3]).with_chunks(&[7, 3]);
        file.write(&path).unwrap();
        let device = lungscope_nn::Cpu::new().unwrap();
        let context = Context {
            cache: folder.path().into(),
            device: &device,
            precision: Default::default(),
            progress: &crate::Silent,
        };

        let (mut bag, mut rows) = (Bag::open(&path).unwrap(), Vec::new());
        assert!(!bag.has_random_access());
        make_quick(std::iter::once(&mut bag), 0, &context).unwrap();
        assert!(bag.has_random_access() && bag.path != path);
        bag.gather([999, 1], &mut rows).unwrap();
        assert_eq!(rows, [2997.0, 2998.0, 2999.0, 3.0, 4.0, 5.0]);
    }
}
