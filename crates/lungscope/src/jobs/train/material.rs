//! Gives each case of a cohort what its way of learning needs: a bag of features, or a store of tiles.

use itertools::Itertools;
use rayon::prelude::*;

use super::intake::{Admitted, Intake};
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::encoder;
use crate::features::bag::Bag;
use crate::features::cost;
use crate::features::extract::Extractor;
use crate::features::h5::Contents;
use crate::features::provenance::FeatureSpec;
use crate::heads::tilewise::overlap;
use crate::heads::tilewise::store::{Order, TileStore};
use crate::input::coverage::NO_TISSUE;
use crate::model::scaling::Moments;
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;

/// Bags stay in memory up to this size in all. The rest are sampled from disk.
const MEMORY_BYTES: usize = 2 << 30;

/// A bag that tiles can be drawn from quickly, for each case that is left. A case without tissue fails.
pub(super) fn bags(intake: &mut Intake, recipe: &Recipe, context: &Context) -> Result<Vec<(Bag, Moments)>> {
    let cases = intake.cases.iter().map(|admitted| admitted.case.clone()).collect_vec();
    let needs_encoder = recipe.encoder.made_stored_features || cases.iter().any(|case| case.has_pixels());
    let method = intake.method.as_ref().filter(|_| needs_encoder);
    let extractor = extractor_for(method, context)?;
    extractor.as_ref().map_or(Ok(()), |extractor| extractor.announce_cost(&cases, 1))?;
    let mut bags = intake.prepare("Reading cases", context, |Admitted { case, .. }| {
        let bag = match &extractor {
            Some(extractor) if case.has_pixels() => extractor.ood_bag(case, case.weight())?,
            _ => Bag::open(&case.path).inspect(|_| context.progress.advance(case.weight()))?,
        };
        match extractor.as_ref().map(|extractor| extractor.encoder.features()) {
            _ if bag.tiles == 0 => Err(no_tissue(&case.path, &bag.why_inadequate(1))),
            Some(width) if width != bag.width => {
                let cause = format!("has {} features a tile, not the encoder's {width}. Make them again", bag.width);
                Err(Error::file(&case.path, cause))
            }
            _ => Moments::of(&bag).map(|moments| (bag, moments)),
        }
    });
    make_quick(bags.iter_mut().map(|(bag, _)| bag), MEMORY_BYTES, context)?;
    Ok(bags)
}

/// The labelled tiles of each case that is left: on its own grid, and then with overlap if the recipe asks for it.
/// An `inherited` encoder may differ from fold to fold, so it needs the pixels even if it is frozen.
pub(super) fn stores(
    intake: &mut Intake,
    classes: &Classes,
    recipe: &Recipe,
    inherited: bool,
    context: &Context,
) -> Result<Vec<Vec<TileStore>>> {
    let method = intake.method.as_ref().filter(|_| recipe.encoder.frozen >= 1.0 && !inherited);
    let frozen = extractor_for(method, context)?;
    let wanted = Wanted { classes, recipe, frozen: frozen.as_ref() };
    let mut stores = own_grids(intake, wanted, context)?.into_iter().map(|store| vec![store]).collect_vec();
    if recipe.outlines.overlap {
        let mut counts = vec![0; classes.leaves.len()];
        stores.iter().flat_map(|own| own[0].classes()).for_each(|class| counts[class] += 1);
        let shifts = overlap::shifts_needed(&counts);
        let mut overlapping = Vec::new();
        let store = |own: &Admitted| Order { shifts: Some(&shifts), ..wanted.of(own) }.store(context);
        context.for_each_case("Storing overlapping tiles", &intake.cases, store, |_, store| overlapping.push(store));
        stores.iter_mut().zip(overlapping).try_for_each(|(own, store)| store.map(|store| own.push(store)))?;
    }
    Ok(stores)
}

fn extractor_for<'a>(method: Option<&FeatureSpec>, context: &'a Context) -> Result<Option<Extractor<'a>>> {
    method.map(|method| Extractor::new(method.clone(), encoder::load(&method.encoder, context)?, context)).transpose()
}

/// What all the cases' orders share.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    classes: &'a Classes,
    recipe: &'a Recipe,
    frozen: Option<&'a Extractor<'a>>,
}

impl<'a> Wanted<'a> {
    fn of(self, own: &'a Admitted) -> Order<'a> {
        let Self { classes, recipe, frozen } = self;
        Order { case: &own.case, labels: &own.labels, shifts: None, classes, recipe, frozen }
    }
}

/// A case without any tile fails, unless its label or its outlines are the reason.
fn own_grids(intake: &mut Intake, wanted: Wanted, context: &Context) -> Result<Vec<TileStore>> {
    let Wanted { classes, recipe, .. } = wanted;
    files::prepare_folder(&context.tiles_folder())?;
    let is_cached = |own: &Admitted| wanted.of(own).entry(context).is_ok_and(|path| path.exists());
    let uncached = intake.cases.iter().filter(|own| !is_cached(own)).collect_vec();
    let cases = uncached.iter().map(|admitted| &admitted.case).collect_vec();
    let tiles = cost::estimate_tiles(&cases, &recipe.tiles, |at, tiles| {
        let counts = uncached[at].labels.of_tiles(tiles, classes, &recipe.outlines).0.into_iter().flatten().counts();
        counts.into_values().map(|count| count.min(recipe.train.max_tiles)).sum()
    });
    if let Some((tiles, own)) = tiles.zip(uncached.first()) {
        let bytes = (tiles * wanted.of(own).tile_bytes()) as u64;
        let disk = crate::base::text::megabytes(bytes);
        let cache = context.cache.display();
        let more = if recipe.outlines.overlap { ", and overlapping ones more" } else { "" };
        context.progress.note(&format!("Storing about {tiles} training tiles needs {disk} in {cache}{more}."));
        files::check_space(&context.tiles_folder(), bytes)?;
    }
    Ok(intake.prepare("Storing tiles", context, |own @ Admitted { case, labels, .. }| {
        let store = wanted.of(own).store(context)?;
        let has_class = classes.tree.find(&case.label).and_then(|label| classes.leaf_of(label)).is_some();
        // A tumour too small for a tile teaches nothing, but is the very case to test on.
        if store.classes().len() == 0 && has_class && labels.annotated().next().is_none() {
            Err(no_tissue(&case.path, store.why_empty().unwrap_or(NO_TISSUE)))
        } else {
            Ok(store)
        }
    }))
}

/// `why` is in whole sentences.
pub(super) fn no_tissue(path: &std::path::Path, why: &str) -> Error {
    Error::file(path, format!("has no tissue tiles that can be used. {why} `lungscope tile` shows what was left out"))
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
            let origin = bag.provenance.take();
            *bag = Bag::open(&copy)?;
            bag.provenance = origin;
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
            progress: &crate::Silent,
        };

        let mut bag = Bag::open(&path).unwrap();
        let mut rows = Vec::new();
        assert!(!bag.has_random_access());
        make_quick(std::iter::once(&mut bag), 0, &context).unwrap();
        assert!(bag.has_random_access() && bag.path != path);
        bag.gather([999, 1], &mut rows).unwrap();
        assert_eq!(rows, [2997.0, 2998.0, 2999.0, 3.0, 4.0, 5.0]);
    }
}
