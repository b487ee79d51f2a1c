//! Every check of a cohort that needs only its sheet and its files' headers.

use itertools::Itertools;
use rayon::prelude::*;

use super::plan::{Plan, Planner};
use crate::base::context::Context;
use crate::base::error::{Error, Result, some_of};
use crate::base::files;
use crate::base::table::key;
use crate::base::text::counted;
use crate::cohort::annotations::labels::TileLabels;
use crate::cohort::{Case, Sheet, checks, leakage, scans};
use crate::encoder;
use crate::encoder::EncoderIdentity;
use crate::features::bag::Bag;
use crate::features::foreign::ForeignProvenance;
use crate::features::provenance::FeatureSpec;
use crate::input::Source;
use crate::recipe::{HeadKind, Recipe};

/// A case that can be trained on.
pub(super) struct Admitted {
    pub case: Case,
    pub fingerprint: String,
    /// Unknown unless the recipe learns from tiles.
    pub labels: TileLabels,
}

pub(super) struct Intake {
    /// In an order that does not depend on the sheet's.
    pub cases: Vec<Admitted>,
    /// How all features were or will be made, if that is known.
    pub method: Option<FeatureSpec>,
    /// What other tools' files say of that.
    pub stated: ForeignProvenance,
    /// The id and the fault of each case that was left out.
    pub failures: Vec<(String, Error)>,
}

impl Intake {
    /// Fails with all that is wrong with the sheet. A file that does not open fails alone, and is announced at once.
    ///
    /// If all cases are features that say how they were made, `recipe` takes that over, so that `diagnose` does too.
    pub fn survey(sheet: &mut Sheet, recipe: &mut Recipe, planner: &Planner, context: &Context) -> Result<Self> {
        let mut problems = checks::of_labelled(sheet, Some(&planner.tree));
        leakage::leave_out_named_columns(&mut sheet.cases);
        problems.extend(leakage::problems(&sheet.cases, &planner.tree));
        let (choices, mut failures) = scans::open_all(&mut sheet.cases, &recipe.tiles, true, context);
        problems.extend(choices);
        let tiling = recipe.tiling();
        let open = |case: &Case| match !case.has_pixels() {
            _ if case.lesion().is_some() || case.row().is_some() => Ok((case.fingerprint()?, None)),
            // Its seed or its series is listed already.
            _ if matches!(case.source, Source::Scan(_)) => Ok((case.id.clone(), None)),
            true => Bag::open(&case.path).and_then(|bag| Ok((bag.fingerprint()?, Some(bag)))),
            false => {
                Ok(case.open_slide()?.scale_for(&tiling)?).and_then(|_| Ok((files::fingerprint(&case.path)?, None)))
            }
        };
        let opened: Vec<_> = sheet.cases.par_iter().map(open).collect();
        let mut cases = Vec::new();
        let mut stored = Vec::new();
        for (case, opened) in sheet.cases.iter().zip(opened) {
            let (fingerprint, bag) = match opened {
                Ok(opened) => opened,
                // Listed already. It still counts towards its class, since the user will supply it.
                Err(_) if !case.path.exists() => (case.id.clone(), None),
                Err(error) => {
                    failures.push((case.id.clone(), error));
                    continue;
                }
            };
            stored.extend(bag.map(|bag| (case, bag)));
            let admitted = Admitted { case: case.clone(), fingerprint, labels: TileLabels::Unknown };
            cases.extend(planner.tree.find(&case.label).map(|_| admitted));
        }
        cases.sort_by_cached_key(|admitted| (admitted.case.patient_key(), admitted.fingerprint.clone()));
        let (features, pixels): (Vec<_>, Vec<_>) =
            cases.iter().map(|own| &own.case).partition(|case| !case.has_pixels());
        if pixels.is_empty() && planner.earlier.is_none() {
            recipe.head.layer.clear();
        }
        let needs_pixels = recipe.head.kind == HeadKind::Tile
            || (recipe.head.kind == HeadKind::Classical && !recipe.head.layer.is_empty());
        if needs_pixels && !features.is_empty() {
            let rows = checks::rows(features);
            let name = &recipe.name;
            problems.push(format!(
                "{rows}: the file holds features, and {name} learns from pixels. Give the slide or scan"
            ));
        } else if recipe.head.kind == HeadKind::Tile {
            problems.extend(label_tiles(&mut cases, recipe, planner, context));
        }
        // With most labels unknown, the classes would be short of patients for that reason alone.
        if sheet.has_labels && (problems.is_empty() || 3 * cases.len() > 2 * sheet.cases.len()) {
            problems.extend(planner.plan(&cases.iter().collect_vec()).err().into_iter().flatten());
        }
        let has_slides = cases.iter().any(|admitted| admitted.case.has_pixels() && admitted.case.path.exists());
        let method = match planner
            .earlier
            .filter(|_| recipe.head.kind != HeadKind::Attention)
            .and_then(|model| model.method.clone())
        {
            Some(earlier) => Some(FeatureSpec {
                tiles: recipe.tiles.clone(),
                encoder: EncoderIdentity { input: recipe.encoder.input, ..earlier.encoder },
            }),
            None => agree_on_method(&stored, has_slides, recipe, context, &mut problems)?,
        };
        let stated = ForeignProvenance::agreed(&stored, method.as_ref(), &mut problems);
        if let Some(earlier) = planner.earlier.filter(|_| recipe.head.kind == HeadKind::Attention) {
            let encoder = |method: &Option<FeatureSpec>| method.as_ref().map(|method| method.encoder.clone());
            if encoder(&earlier.method) != encoder(&method)
                || stored.iter().any(|(_, bag)| bag.width != earlier.width())
                || stated.difference_from(&earlier.stated).is_some()
            {
                problems.push(
                    "its features are not of the kind that the model to start from learnt on. Use that model's encoder"
                        .into(),
                );
            }
        }
        if !problems.is_empty() {
            problems.extend(failures.iter().map(|(_, error)| error.to_string()));
        }
        Error::check_table(&sheet.path, problems)?;
        failures.iter().for_each(|(_, error)| context.progress.note(&format!("leaving out {error}")));
        if let Some(row) = cases.first().and_then(|own| own.case.row()) {
            let count = counted(row.columns.len(), "column");
            let names = some_of(&*row.columns);
            context
                .progress
                .note(&format!("The features are {count}: {names}. Left out: {}.", row.describe_left_out()));
        }
        Ok(Self { cases, method, stated, failures })
    }

    /// Does the long work for each case, and leaves out those for which it fails. Progress is in cases' weights.
    pub fn prepare<T: Send>(
        &mut self,
        stage: &str,
        context: &Context,
        work: impl Fn(&Admitted) -> Result<T> + Sync,
    ) -> Vec<T> {
        let mut results = Vec::new();
        context.for_each_case(stage, &self.cases, work, |_, result| results.push(result));
        let mut prepared = Vec::new();
        for (admitted, result) in std::mem::take(&mut self.cases).into_iter().zip(results) {
            match result {
                Ok(result) => {
                    self.cases.push(admitted);
                    prepared.push(result);
                }
                Err(error) => self.failures.push((admitted.case.id, error)),
            }
        }
        prepared
    }

    /// Plans with the cases that are left, of which those that failed may have been a class's last.
    pub fn plan(&self, planner: &Planner, sheet: &Sheet) -> Result<Plan> {
        Error::check_storage(&self.failures)?;
        planner.plan(&self.cases.iter().collect_vec()).map_err(|problems| {
            let failures = self.failures.iter().map(|(_, error)| error.to_string());
            Error::Table { path: sheet.path.clone(), problems: problems.into_iter().chain(failures).collect() }
        })
    }
}

impl AsRef<Case> for Admitted {
    fn as_ref(&self) -> &Case {
        &self.case
    }
}

/// Gives each case the labels of its tiles, and lists what stands in the way.
fn label_tiles(admitted: &mut [Admitted], recipe: &Recipe, planner: &Planner, context: &Context) -> Vec<String> {
    let cases = admitted.iter().map(|admitted| &admitted.case).collect_vec();
    let mut labels = match TileLabels::of_cohort(&cases, &planner.tree, &recipe.outlines) {
        Ok(labels) => labels,
        Err(problems) => return problems,
    };
    let annotators =
        cases.iter().flat_map(|case| &case.annotations).map(|(annotator, _)| key(annotator)).unique().collect_vec();
    if let Some(unknown) = recipe.outlines.annotators.iter().find(|name| !annotators.contains(&key(name))) {
        return vec![format!(
            "has no outlines in a column annotations_{unknown}. Add it, or correct outlines.annotators"
        )];
    }
    if let Some(note) = TileLabels::leave_out_absent_rest(&mut labels, &cases, &planner.tree, recipe) {
        context.progress.note(&note);
    }
    let missing = TileLabels::missing(&cases, &labels);
    admitted.iter_mut().zip(labels).for_each(|(admitted, labels)| admitted.labels = labels);
    missing.into_iter().collect()
}

/// The one way in which all features were or will be made, if it is known.
fn agree_on_method(
    stored: &[(&Case, Bag)],
    has_slides: bool,
    recipe: &mut Recipe,
    context: &Context,
    problems: &mut Vec<String>,
) -> Result<Option<FeatureSpec>> {
    let by_width = stored.iter().into_group_map_by(|(_, bag)| bag.width);
    if by_width.len() > 1 {
        let widths = by_width.iter().sorted_by_key(|(width, _)| **width);
        let mut widths =
            widths.map(|(width, cases)| format!("{width} in {}", checks::rows(cases.iter().map(|(case, _)| *case))));
        problems.push(format!("the features a tile differ: {}. Use one encoder for all", widths.join("; ")));
    }
    let (known, unknown): (Vec<_>, Vec<_>) = stored.iter().partition(|(_, bag)| bag.provenance.is_some());
    let stated = |bag: &Bag| bag.provenance.as_ref().map(|origin| origin.method.clone());
    let method = if has_slides || recipe.encoder.made_stored_features {
        let encoder = encoder::identify(recipe, context)?;
        recipe.encoder.input = encoder.input;
        FeatureSpec { tiles: recipe.tiles.clone(), encoder }
    } else if let Some(method) = known.first().and_then(|(_, bag): &&(_, _)| stated(bag)) {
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
