//! Each case's features from the frozen encoder, in a form that tiles can be sampled from quickly.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::scaling::Moments;
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::cohort::training::{TrainingCase, TrainingCohort};

use crate::features::bag::Bag;
use crate::features::cost::Reading;
use crate::features::extract::Extractor;
use crate::features::h5::Contents;

use crate::heads::{CaseCache, CaseSize, CohortBags, Setup};

/// Each case's bag, with its features' means and variances.
pub(crate) struct Bags {
    pub bags: CohortBags,
    pub moments: Vec<Moments>,
}

impl Bags {
    pub fn new(bags: Vec<Bag>) -> Result<Self> {
        Ok(Self { moments: bags.par_iter().map(Moments::of).collect::<Result<_>>()?, bags: Arc::new(bags) })
    }

    /// Encodes the slides and scans, and opens the feature files. A case without tissue fails.
    pub fn read(cohort: &mut TrainingCohort, setup: &Setup) -> Result<Self> {
        let context = setup.context;
        let cases = cohort.cases.iter().map(|entry| entry.case.clone()).collect_vec();
        let needs_encoder = setup.recipe.encoder.made_stored_features || cases.iter().any(|case| case.has_pixels());
        let extractor = match setup.feature_spec {
            Some(spec) if needs_encoder => Some(Extractor::load(spec, context)?),
            _ => None,
        };
        if let Some(extractor) = &extractor {
            extractor.announce_cost(&cases, Reading::MaySelect)?;
        }
        let read = cohort.read_each("Reading cases", context, |entry| {
            let bag = read_bag(entry, extractor.as_ref(), context)?.with_selection(setup.recipe.tiles.select)?;
            Moments::of(&bag).map(|moments| (bag, moments))
        });
        let (mut bags, moments): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        allow_random_access(&mut bags, setup.memory_bytes, context)?;
        Ok(Self { bags: Arc::new(bags), moments })
    }
}

fn read_bag(TrainingCase { case, .. }: &TrainingCase, extractor: Option<&Extractor>, context: &Context) -> Result<Bag> {
    let bag = match extractor {
        Some(extractor) if case.has_pixels() => extractor.ood_bag(case, case.weight())?,
        _ => Bag::open(&case.path).inspect(|_| context.progress.advance(case.weight()))?,
    };
    if bag.tiles == 0 {
        return Err(no_tissue(&case.path, &bag.why_inadequate(1)));
    }
    if let Some(width) = extractor.map(|extractor| extractor.encoder.features())
        && width != bag.width
    {
        let cause = format!("has {} features per tile, not the encoder's {width}. Make them again", bag.width);
        return Err(Error::file(&case.path, cause));
    }
    Ok(bag)
}

pub(crate) fn sizes(bags: &[Bag]) -> Vec<CaseSize> {
    bags.iter().map(|bag| CaseSize { tiles: bag.tiles, scale_assumed: bag.scale_assumed() }).collect()
}

/// Encodes each case with the frozen encoder.
pub(crate) fn case_cache<'a>(setup: &Setup<'a>) -> Result<Option<Box<dyn CaseCache + 'a>>> {
    let Some(spec) = setup.feature_spec else { return Ok(None) };
    Ok(Some(Box::new(Extractor::load(spec, setup.context)?)))
}

impl CaseCache for Extractor<'_> {
    fn is_filled(&self, entry: &TrainingCase) -> bool {
        self.has_cached(&entry.case)
    }

    fn fill(&self, entry: &TrainingCase) -> Result<()> {
        self.bag(&entry.case, entry.case.weight()).map(drop)
    }
}

/// `why` is in whole sentences.
pub(crate) fn no_tissue(path: &Path, why: &str) -> Error {
    Error::file(path, format!("has no tissue tiles that can be used. {why} `lungscope tile` shows what was left out"))
}

/// Loads the smallest bags until `memory` is spent. Of the rest, those without random access get a copy that has it.
fn allow_random_access(bags: &mut [Bag], mut memory: usize, context: &Context) -> Result<()> {
    let bags = bags.iter_mut().sorted_by_key(|bag| bag.tiles).map(|bag| {
        let fits = bag.bytes_in_memory() <= memory;
        memory = memory.saturating_sub(bag.bytes_in_memory());
        (bag, fits)
    });
    bags.collect_vec().into_par_iter().try_for_each(|(bag, fits)| {
        if fits {
            bag.load()
        } else if bag.has_random_access() || bag.selection.is_some() {
            Ok(())
        } else {
            replace_with_copy(bag, context)
        }
    })
}

fn replace_with_copy(bag: &mut Bag, context: &Context) -> Result<()> {
    let copy = context.features_folder().join(format!("{}.h5", files::cache_key(&bag.path, ())?));
    if !copy.exists() {
        Contents::default().write_with_features(&copy, [bag.tiles, bag.width], |out| {
            bag.stream(|rows| out.write_all(bytemuck::cast_slice(rows)).writing(&copy))
        })?;
    }
    let provenance = bag.provenance.take();
    *bag = Bag::open(&copy)?;
    bag.provenance = provenance;
    Ok(())
}

#[cfg(test)]
mod tests {
    use hdf5_pure::FileBuilder;

    use super::*;

    #[test]
    fn a_chunked_bag_that_does_not_fit_in_memory_is_sampled_from_a_copy() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("chunked.h5");
        let values = (0..3000).map(|value| value as f32).collect_vec();
        let mut file = FileBuilder::new();
        file.create_dataset("features").with_f32_data(&values).with_shape(&[1000, 3]).with_chunks(&[7, 3]);
        file.write(&path).unwrap();
        let device = lungscope_nn::Cpu::new().unwrap();
        let context = Context {
            cache: folder.path().into(),
            device: &device,
            precision: Default::default(),
            placement: Default::default(),
            progress: &crate::base::context::Silent,
        };

        let mut bag = Bag::open(&path).unwrap();
        let mut rows = Vec::new();
        assert!(!bag.has_random_access());
        allow_random_access(std::slice::from_mut(&mut bag), 0, &context).unwrap();
        assert!(bag.has_random_access() && bag.path != path);
        bag.gather([999, 1], &mut rows).unwrap();
        assert_eq!(rows, [2997.0, 2998.0, 2999.0, 3.0, 4.0, 5.0]);
    }
}
