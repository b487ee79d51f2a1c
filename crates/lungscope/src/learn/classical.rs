//! Fits a selection of features and each classical learner on a round's training cases, and calibrates them by
//! cross-validation within those cases.

use itertools::Itertools;
use lungscope_stats::{Classifier, ClassifierKind, ClassifierSettings, Selection, SelectionSettings, fit_temperature};
use rayon::prelude::*;

use super::{Taught, Teacher, calibrate_sets, calibration_rows, final_sets};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::sampling::scatter;
use crate::base::seeds::Seed;
use crate::cohort::Case;
use crate::cohort::split::{Fold, SplitAssignment, Splitter, Subject, TrainValSplit};
use crate::features::bag::Bag;
use crate::model::classical::{Classical, Columns, Layer, Member};
use crate::model::{Ensemble, softmax};
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;
use crate::results::predictions::Prediction;
use crate::validate::decision::{Decision, Safeguards, Scores};
use crate::validate::ood::OodDetector;
use crate::validate::tile_rules::{CalibrationCase, TileRules};

const INNER_FOLDS: usize = 5;
/// About so many tiles fit the classifier of single tiles.
const FITTED_TILES: usize = 2048;

/// One labelled case, ready to learn from.
pub(crate) struct Example<'a> {
    pub case: &'a Case,
    pub subject: Subject,
    /// A vector for each of the course's layers, or else just one.
    pub features: Vec<Vec<f32>>,
    /// That in which its scope is judged, unless it is a row of a table.
    pub bag: Option<Bag>,
    /// Its tiles' features at each of the course's layers, if there are any.
    pub layer_bags: Vec<Bag>,
}

impl Example<'_> {
    /// The features of its tiles that `member` reads, unless it is a row of a table.
    fn tiles_for(&self, member: &Member) -> Option<&Bag> {
        self.layer_bags.get(member.layer).or(self.bag.as_ref())
    }
}

/// A cohort and a method. Cases are places in `examples`.
pub(crate) struct Course<'a> {
    pub recipe: &'a Recipe,
    pub classes: &'a Classes,
    pub examples: Vec<Example<'a>>,
    /// With several, one for each round of the model that they come from.
    pub layers: Vec<Layer>,
    /// Whether those networks learnt from these patients, whose features then flatter any learner.
    pub features_are_fitted: bool,
    /// All cases that the final model may learn from.
    pub whole: &'a TrainValSplit,
    pub context: &'a Context<'a>,
}

/// Cases, each with its logits from a learner that never saw it.
type Unseen = Vec<(usize, Vec<f64>)>;

/// One kind of learner, fitted on a round's training cases.
struct Fitted {
    member: Member,
    /// Its like from each inner fold, with the training cases that it has not seen.
    inner: Vec<(Member, Vec<usize>)>,
}

impl Teacher for Course<'_> {
    fn calibrates_on_held_out(&self) -> bool {
        self.features_are_fitted
    }

    fn teach(&self, stage: &str, rounds: &[Fold]) -> Result<Taught> {
        let classes = self.classes;
        let kinds = &self.recipe.head.classifiers;
        let fitted = self.context.stage(stage, rounds.len() as u64, || {
            let fit = |round| self.fit_round(round).inspect(|_| self.context.progress.advance(1));
            rounds.par_iter().map(fit).collect::<Result<Vec<_>>>()
        })?;
        let held_out = |round: usize, kind: usize| self.unseen(&fitted[round][kind].member, &rounds[round].held_out);
        let mut members = Vec::new();
        let mut sets = Vec::new();
        let mut rows = vec![Vec::new(); kinds.len()];
        let mut calibration = Vec::new();
        for (number, round) in rounds.iter().enumerate() {
            let (scope, columns) = self.scope(&round.splits[0])?;
            let conformal = calibrate_sets([].into_iter(), classes, self.recipe);
            let mut safeguards = Safeguards { ood: scope, conformal, tile_rules: None };
            for (kind, Fitted { member, inner }) in fitted[number].iter().enumerate() {
                // Fitted features leave only the other folds to calibrate on.
                let others = (0..rounds.len()).filter(|&other| other != number && self.features_are_fitted);
                let within = inner.iter().flat_map(|(member, cases)| self.unseen(member, cases));
                let known = others.flat_map(|other| held_out(other, kind)).chain(within).collect();
                let member = Member { temperature: self.temperature(&known), ..member.clone() };
                safeguards.conformal = self.sets(&known, member.temperature);
                // The other kinds are only compared by their probabilities.
                safeguards.tile_rules = None;
                if kind == 0 {
                    let cases = self.calibration_cases(inner, member.temperature)?;
                    safeguards.tile_rules = TileRules::fit(&cases, classes, self.recipe);
                    calibration.extend(cases);
                    members.push(member.clone());
                    sets.push(safeguards.conformal.clone());
                }
                for example in round.held_out.iter().map(|&case| &self.examples[case]) {
                    let decision = self.judge(example, &member, columns.as_ref(), &safeguards)?;
                    rows[kind].push(Prediction::new(example.case, decision, classes));
                }
            }
        }
        let mut conformal = final_sets(&sets, &rows[0], classes);
        if let ([member], true) = (&mut members[..], self.features_are_fitted) {
            // Nothing calibrated the test, but the model that is kept may learn from it.
            member.temperature = self.temperature(&held_out(0, 0));
            conformal = self.sets(&held_out(0, 0), member.temperature);
        }
        let (scope, columns) = self.scope(self.whole)?;
        let variants = kinds.iter().map(ClassifierKind::to_string).zip(rows).collect_vec();
        Ok(Taught {
            ensemble: Ensemble::Classical(Classical { members, layers: self.layers.clone(), columns }),
            safeguards: Safeguards {
                ood: scope,
                conformal,
                tile_rules: TileRules::fit(&calibration, classes, self.recipe),
            },
            sets,
            rows: variants[0].1.clone(),
            variants,
            tiles: Vec::new(),
            curves: Vec::new(),
        })
    }
}

fn unfit(cause: lungscope_stats::FitError) -> Error {
    Error::Request(format!("the classical head cannot be fitted: {cause}"))
}

impl Course<'_> {
    fn class_of(&self, case: usize) -> Option<usize> {
        self.classes.leaf_of(self.examples[case].subject.label)
    }

    fn judge(
        &self,
        example: &Example,
        member: &Member,
        columns: Option<&Columns>,
        safeguards: &Safeguards,
    ) -> Result<Decision> {
        let mut scores =
            Scores { probabilities: member.probabilities(&example.features[member.layer]), ..Scores::default() };
        if let (Some(tiles), Some(_)) = (example.tiles_for(member), &safeguards.tile_rules) {
            scores.tiles = member.tile_probabilities(tiles)?;
        }
        let scaled = self.scaled(example, columns);
        let bag = example.bag.as_ref().or(scaled.as_ref()).expect("a case has a bag or a row");
        Decision::new(&scores, bag, self.classes, safeguards)
    }

    /// The slides that the `inner` learners have not seen, with what those make of their tiles.
    fn calibration_cases(&self, inner: &[(Member, Vec<usize>)], temperature: f64) -> Result<Vec<CalibrationCase>> {
        let mut scored = Vec::new();
        for (member, cases) in inner.iter().filter(|_| self.recipe.tiles.ct.is_none()) {
            let member = Member { temperature, ..member.clone() };
            for example in cases.iter().map(|&case| &self.examples[case]) {
                let Some(bag) = example.tiles_for(&member) else { continue };
                scored.push(CalibrationCase {
                    label: example.subject.label,
                    probabilities: member.probabilities(&example.features[member.layer]),
                    tiles: member.tile_probabilities(&Bag::in_memory(&bag.path, bag.width, calibration_rows(bag)?))?,
                });
            }
        }
        Ok(scored)
    }

    /// Each kind of learner.
    fn fit_round(&self, round: &Fold) -> Result<Vec<Fitted>> {
        let layer = round.start.min(self.layers.len().saturating_sub(1));
        let cases = round.taught().into_iter().filter(|&case| self.class_of(case).is_some()).collect_vec();
        let subjects = cases.iter().map(|&case| self.examples[case].subject).collect_vec();
        let seed = Seed(self.recipe.train.seed).and("calibration");
        let splitter = Splitter { subjects: &subjects, learners: 1, validation_parts: 1, bagging: false, seed };
        let places = splitter.folds(INNER_FOLDS);
        let inner = (0..if self.features_are_fitted { 0 } else { INNER_FOLDS }).into_par_iter().map(|fold| {
            let side = |is_out| {
                cases.iter().zip(&places).filter(move |(_, at)| (**at == SplitAssignment::Fold(fold)) == is_out)
            };
            let [train, out] = [false, true].map(|is_out| side(is_out).map(|(case, _)| *case).collect_vec());
            // A fold too small to fit only goes without a say in calibration.
            let members = self.fit(&train, layer).unwrap_or_default();
            (members, out)
        });
        let (members, inner): (_, Vec<_>) = rayon::join(|| self.fit(&cases, layer), || inner.collect());
        let fitted = |(kind, member): (usize, Member)| {
            let of_kind =
                |(members, cases): &(Vec<Member>, Vec<usize>)| Some((members.get(kind)?.clone(), cases.clone()));
            Fitted { member, inner: inner.iter().filter_map(of_kind).collect() }
        };
        Ok(members?.into_iter().enumerate().map(fitted).collect())
    }

    /// Each kind of learner, on one selection of features.
    fn fit(&self, cases: &[usize], layer: usize) -> Result<Vec<Member>> {
        let head = &self.recipe.head;
        let classes = self.classes.leaves.len();
        let rows = cases.iter().map(|&case| self.examples[case].features[layer].clone()).collect_vec();
        let labels = cases.iter().filter_map(|&case| self.class_of(case)).collect_vec();
        let selection =
            Selection::fit(&rows, &labels, classes, &SelectionSettings { variance: head.variance, alpha: head.lasso })
                .map_err(unfit)?;
        let selected = rows.iter().map(|row| selection.apply(row)).collect_vec();
        let settings = ClassifierSettings {
            neighbours: head.neighbours,
            cost: head.cost,
            trees: head.trees,
            weigh_classes: self.recipe.train.class_weights,
            seed: self.recipe.train.seed,
        };
        let member = |&kind| {
            let classifier = Classifier::fit(kind, &selected, &labels, classes, &settings).map_err(unfit)?;
            Ok(Member { selection: selection.clone(), classifier, temperature: 1.0, tile_classifier: None, layer })
        };
        let mut members: Vec<_> = head.classifiers.par_iter().map(member).collect::<Result<_>>()?;
        members[0].tile_classifier = self.fit_on_tiles(&members[0], cases, &settings)?;
        Ok(members)
    }

    /// Each tile takes its case's label. Nothing where the cases are no slides.
    fn fit_on_tiles(
        &self,
        member: &Member,
        cases: &[usize],
        settings: &ClassifierSettings,
    ) -> Result<Option<Classifier>> {
        if self.recipe.tiles.ct.is_some() {
            return Ok(None);
        }
        let mut selected = Vec::new();
        let mut labels = Vec::new();
        for &case in cases {
            let (Some(bag), Some(class)) = (self.examples[case].tiles_for(member), self.class_of(case)) else {
                return Ok(None);
            };
            let mut rows = Vec::new();
            bag.gather(scatter(bag.tiles, FITTED_TILES.div_ceil(cases.len())), &mut rows)?;
            selected.extend(rows.chunks(bag.width).map(|row| member.selection.apply(row)));
            labels.resize(selected.len(), class);
        }
        let classes = self.classes.leaves.len();
        Classifier::fit(ClassifierKind::Logistic, &selected, &labels, classes, settings).map(Some).map_err(unfit)
    }

    fn unseen(&self, member: &Member, cases: &[usize]) -> Unseen {
        let labelled = cases.iter().filter(|&&case| self.class_of(case).is_some());
        labelled.map(|&case| (case, member.logits(&self.examples[case].features[member.layer]))).collect()
    }

    fn temperature(&self, known: &Unseen) -> f64 {
        let truth = known.iter().filter_map(|(case, _)| self.class_of(*case)).collect_vec();
        let logits = known.iter().flat_map(|(_, logits)| logits).copied().collect_vec();
        fit_temperature(&logits, self.classes.leaves.len(), &truth, &vec![1.0; truth.len()])
    }

    fn sets(&self, known: &Unseen, temperature: f64) -> lungscope_stats::Conformal {
        let calibrated = |(case, logits): &(usize, Vec<f64>)| {
            (self.examples[*case].subject, softmax(logits.iter().map(|logit| logit / temperature)))
        };
        calibrate_sets(known.iter().map(calibrated), self.classes, self.recipe)
    }

    fn scaled(&self, example: &Example, columns: Option<&Columns>) -> Option<Bag> {
        columns.map(|columns| columns.bag(example.case, &example.features[0]))
    }

    fn scope(&self, split: &TrainValSplit) -> Result<(OodDetector, Option<Columns>)> {
        let rows = split.train.iter().filter_map(|&case| self.examples[case].case.row()).collect_vec();
        let columns = (!rows.is_empty()).then(|| Columns::fit(&rows));
        let scaled = self.examples.iter().map(|example| self.scaled(example, columns.as_ref())).collect_vec();
        let bags = |cases: &[usize]| {
            let bags = cases.iter().filter_map(|&case| self.examples[case].bag.as_ref().or(scaled[case].as_ref()));
            bags.filter(|bag| bag.tiles > 0).collect_vec()
        };
        Ok((OodDetector::fit(&bags(&split.train), &bags(&split.validation))?, columns))
    }
}
