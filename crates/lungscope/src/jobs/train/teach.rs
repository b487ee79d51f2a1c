//! From a teacher and its ready cases to a model, its report and its split.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use lungscope_report::{Cell, CohortReport, CsvWriter};

use super::intake::Intake;
use super::plan::Plan;
use super::report::{
    Cohort, Size, {self},
};
use super::shares::Part;
use super::{RECIPE_FILE, SPLITS_FILE, Train};
use crate::base::error::Result;
use crate::base::files;
use crate::cluster::Runner;
use crate::cohort::split::Fold;
use crate::input::row::FeatureRow;
use crate::learn::Teacher;
use crate::model::training_set::{Entry, TrainingSet};
use crate::model::{
    Model, {self},
};
use crate::recipe::Recipe;
use crate::results::predictions::Prediction;
use crate::results::tiles;

type Finished = (Model, CohortReport, Vec<Prediction>);

/// A run whose cases are ready.
pub(super) struct Ready<'a> {
    pub recipe: &'a Recipe,
    pub intake: &'a Intake,
    pub plan: &'a Plan,
    pub sizes: Vec<Size>,
    pub earlier: Option<&'a Model>,
}

impl Train {
    /// Learns and tests, and writes the files that only `train` has.
    pub(super) fn teach<R: Runner>(
        &self,
        teacher: &dyn Teacher,
        ready: Ready,
        part: &Part<R>,
    ) -> Result<Finished, R::Exit> {
        let Ready { recipe, intake, plan, sizes, earlier } = ready;
        let context = part.context;
        plan.notes.iter().for_each(|note| context.progress.note(note));
        part.folds(teacher, plan, recipe)?;
        let mut taught = teacher.teach("Training", &plan.rounds)?;
        for rows in taught.variants.iter_mut().map(|(_, rows)| rows).chain([&mut taught.rows]) {
            rows.sort_by_key(|row| row.case.line);
        }
        let cohort = Cohort { recipe, cases: &intake.cases, sizes: &sizes, plan };
        let mut report = cohort.report(&taught.rows);
        let site_caution = cohort.add_unseen_sites(&mut report, &taught.rows, teacher)?;

        if recipe.trust.ablations {
            report.ablations = teacher.ablations(&plan.rounds, &taught.rows)?;
        }
        let performance = cohort.add_contests(&mut report, &taught);
        let unguaranteed = cohort.add_coverage(&mut report, &taught, context.progress);

        // After one split, this is how a classical model of fitted features is calibrated.
        let calibrating =
            plan.rounds.iter().filter(|_| teacher.calibrates_on_held_out()).flat_map(|round| round.held_out.clone());
        let seen: HashSet<_> = plan.rounds.iter().flat_map(Fold::taught).chain(calibrating).collect();
        let held_out: HashMap<_, _> = plan
            .rounds
            .iter()
            .zip(0..)
            .flat_map(|(round, number)| round.held_out.iter().zip(std::iter::repeat(number)))
            .collect();
        let entries = intake.cases.iter().enumerate().map(|(case, own)| Entry {
            patient_key: own.case.patient_key(),
            fingerprint: &own.fingerprint,
            fingerprint_holds_id: own.case.row().is_some_and(FeatureRow::is_known_by_name),
            is_seen: seen.contains(&case),
            held_out_in: held_out.get(&case).copied(),
        });
        let mut model = Model {
            format: model::FORMAT,
            baselines: cohort.baselines(plan.whole.cases()),
            recipe: recipe.clone(),
            labels_from_sheet: self.recipe.labels.is_empty(),
            classes: plan.classes.clone(),
            method: intake.method.clone(),
            stated: intake.stated.clone(),
            ensemble: taught.ensemble,
            safeguards: taught.safeguards,
            training_set: TrainingSet::new(&entries.collect_vec(), earlier.map(|model| &model.training_set)),
            cautions: performance
                .into_iter()
                .chain(plan.class_caution.clone())
                .chain(unguaranteed)
                .chain(site_caution)
                .collect(),
        };
        // The recipe may name weights by a path, which is of no use elsewhere and may name a person.
        model.recipe.encoder.name =
            model.method.as_ref().map_or("unknown".into(), |method| method.encoder.name.clone());
        report::add_model(&mut report, &model, context.progress);
        report.learning = taught.curves;
        report.facts.extend(earlier.map(|model| ("Started from".into(), format!("a {} model", model.recipe.name))));
        if let Some(caution) = earlier.and_then(|model| model.training_set.caution()) {
            let caution = format!("Training started from another model. {caution}");
            context.progress.note(&caution);
            report.cautions.push(caution);
        }
        self.stage(&model)?;
        tiles::publish(&self.output, &mut report, &taught.tiles, &plan.classes, recipe)?;
        files::write(&self.output.join(RECIPE_FILE), recipe.to_toml())?;
        files::write_with(&self.output.join(SPLITS_FILE), |out| {
            let mut table = CsvWriter::new(out);
            table.row(["case", "patient", "site", "fold"].map(Cell::Text))?;
            for (case, place) in
                intake.cases.iter().map(|own| &own.case).zip(&plan.places).sorted_by_key(|(case, _)| case.line)
            {
                table.row([&case.id, case.patient_name(), &case.site, &place.to_string()].map(Cell::Text))?;
            }
            table.finish()
        })?;
        Ok((model, report, taught.rows))
    }
}
