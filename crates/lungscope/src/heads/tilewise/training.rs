//! All of a tile model's training but the fitting of the weights: which tiles a member trains on, how it is
//! calibrated, and how members make folds.

use std::sync::Arc;

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::dataset::TileWriter;
use super::epochs::{EpochPlan, Sample};
use super::overlap::{self, Candidate};
use super::predict::{Network, NetworkEncoder, TilePredictor};
use super::slide_rule::{SlideRule, SlideSummary, TrainingSlide};
use super::store::{StoreRequest, TileStore};
use super::{TileStores, TilewiseConfig};
use crate::base::error::{Error, Result};
use crate::base::probability::calibrated;
use crate::base::seeds::Seed;
use crate::cohort::annotations::labels::TileLabels;
use crate::cohort::split::{Fold, TrainValSplit};
use crate::cohort::training::TrainingCase;
use crate::encoder::EncoderIdentity;
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::provenance::FeatureSpec;
use crate::heads::shared::descent::temperature_for;
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::shared::ood_encoder;
use crate::heads::{CalibrationCase, CohortBags, FitResult, FoldFit, Task, calibration_tiles, predict};

pub(in crate::heads) struct TileTraining<'a> {
    pub task: &'a Task<'a>,
    config: &'a TilewiseConfig,
    feature_spec: &'a FeatureSpec,
    on_grid: &'a [TileStore],
    /// For each case, tiles that overlap those on its grid. Empty unless the recipe asks for them.
    overlapping: Vec<TileStore>,
    pub ood_bags: CohortBags,
}

/// A calibrated network, with every case in the features of its encoder.
pub(crate) struct TrainedMember {
    network: Network,
    bags: CohortBags,
}

impl<'a> TileTraining<'a> {
    pub fn new(task: &'a Task<'a>, config: &'a TilewiseConfig, stores: &'a TileStores) -> Result<Self> {
        let feature_spec =
            task.setup.feature_spec.ok_or_else(|| Error::Request("no case has pixels to learn from".into()))?;
        let extractor = ood_encoder::extractor(feature_spec, task.setup.context)?;
        let ood_bags = read_all_tissue(task, |entry| extractor.ood_bag(&entry.case, entry.case.weight()))?;
        let mut training =
            Self { task, config, feature_spec, on_grid: &stores.on_grid, overlapping: Vec::new(), ood_bags };
        if task.setup.recipe.outlines.overlap {
            training.overlapping = training.store_overlapping_tiles()?;
        }
        Ok(training)
    }

    /// As many as any fold needs.
    fn store_overlapping_tiles(&self) -> Result<Vec<TileStore>> {
        let context = self.task.setup.context;
        let mut shifts = vec![0; self.task.classes.leaves.len()];
        for fold in &self.task.all_folds {
            izip!(&mut shifts, self.shifts_needed(fold)).for_each(|(most, needed)| *most = needed.max(*most));
        }
        let writer = TileWriter::new(&self.task.setup, self.task.classes, self.config.max_tiles)?;
        let store =
            |entry: &TrainingCase| StoreRequest { shifts: Some(&shifts), ..writer.request(entry) }.store(context);
        let mut stores = Vec::new();
        context.for_each_case("Storing overlapping tiles", self.task.cases, store, |_, store| stores.push(store));
        stores.into_iter().collect()
    }

    /// For each class, how many shifted grids the fold uses. Only its training cases count, since a tile's class is a label.
    fn shifts_needed(&self, fold: &Fold) -> Vec<usize> {
        let mut counts = vec![0; self.task.classes.leaves.len()];
        fold.training_cases()
            .into_iter()
            .flat_map(|case| self.tile_classes(case, &self.on_grid[case]))
            .for_each(|class| counts[class] += 1);
        overlap::shifts_needed(&counts)
    }

    /// The class of each tile in one of the case's stores. Tiles that only inherit the case's label follow the task's
    /// label for it, which a permutation test changes after they were stored.
    fn tile_classes(&self, case: usize, store: &TileStore) -> Vec<usize> {
        if matches!(self.task.cases[case].labels, TileLabels::Inherited(_)) {
            let class = self.task.classes.leaf_of(self.task.subjects[case].label);
            class.map_or(Vec::new(), |class| vec![class; store.classes().len()])
        } else {
            store.classes().collect()
        }
    }

    /// The stores of these cases.
    pub fn stores_of(&self, cases: impl Iterator<Item = usize>) -> impl Iterator<Item = &TileStore> {
        cases.flat_map(|case| std::iter::once(&self.on_grid[case]).chain(self.overlapping.get(case)))
    }

    /// The encoder that a fold starts from: the recipe's, or that of a fold of the model given as `--init`.
    pub fn first_encoder(&self, fold: &Fold) -> NetworkEncoder {
        let inherited = self.task.setup.init_model.and_then(|model| model.predictor_as::<TilePredictor>());
        let Some(inherited) = inherited.map(|predictor| predictor.encoder_of_fold(fold.init_fold)) else {
            return NetworkEncoder { spec: self.feature_spec.clone(), weights: None };
        };
        let encoder = EncoderIdentity { input: self.task.setup.recipe.encoder.input, ..inherited.spec.encoder.clone() };
        let spec = FeatureSpec::of_all_tiles(&self.feature_spec.tiles, encoder);
        NetworkEncoder { spec, weights: inherited.weights.clone() }
    }

    /// Every case's bag of all its tissue.
    pub fn encode(&self, extractor: &Extractor) -> Result<CohortBags> {
        read_all_tissue(self.task, |entry| extractor.bag(&entry.case, entry.case.weight()))
    }

    /// A member's number among those of all folds, counted from 1.
    pub fn member_number(&self, fold: usize, member: usize) -> usize {
        fold * self.config.ensemble.members + member + 1
    }

    /// The tiles of one member of the fold. Fails if a class has none.
    pub fn plan(&self, fold: &Fold, member: usize, number: usize) -> Result<EpochPlan<'_>> {
        let Task { setup, classes, .. } = self.task;
        let split = &fold.splits[member];
        let shifts = self.shifts_needed(fold);
        let candidates = self.samples(&split.train).into_iter().filter(|(_, tile)| tile.overlap <= shifts[tile.class]);
        let (samples, candidates): (Vec<_>, Vec<_>) = candidates.unzip();
        let train =
            overlap::choose(&candidates, self.config.max_tiles).into_iter().map(|index| samples[index]).collect_vec();

        let has_tile = |class: usize| train.iter().any(|sample| sample.class == class);
        let absent = classes.names().into_iter().enumerate().filter(|(class, _)| !has_tile(*class));
        let absent = absent.map(|(_, name)| name).collect_vec();
        if !absent.is_empty() {
            let names = absent.join(", ");
            let setting = setup.recipe.classes.setting_to_drop(&absent);
            let remedy = format!("Annotate larger regions on more patients, or give {setting}");
            return Err(Error::Request(format!("the training patients have no tile of {names}. {remedy}")));
        }
        let validation = self.samples(&split.validation).into_iter().filter(|(_, tile)| tile.overlap == 0);
        Ok(EpochPlan {
            config: self.config,
            train,
            validation: validation.map(|(sample, _)| sample).collect(),
            classes: classes.leaves.len(),
            class_weights: setup.recipe.train.class_weights,
            seed: Seed(setup.recipe.train.seed).and(number),
        })
    }

    /// All stored tiles of the cases.
    fn samples(&self, cases: &[usize]) -> Vec<(Sample<'_>, Candidate)> {
        let mut samples = Vec::new();
        for (draw, &case) in cases.iter().enumerate() {
            // A patient whom bagging draws twice counts as two, each up to the cap.
            let repeat = cases[..draw].iter().rev().take_while(|&&earlier| earlier == case).count();
            let patient = self.task.subjects[case].group + repeat * self.task.cases.len();
            for store in self.stores_of(std::iter::once(case)) {
                for (tile, class) in self.tile_classes(case, store).into_iter().enumerate() {
                    samples.push((
                        Sample { store, tile, class },
                        Candidate { class, patient, overlap: store.overlap(tile) },
                    ));
                }
            }
        }
        samples
    }

    /// Fits a network's temperature on the `logits` of its validation tiles, and its slide rule on its patients' slides.
    pub fn calibrate(
        &self,
        encoder: Arc<NetworkEncoder>,
        layer: LinearLayer,
        bags: CohortBags,
        split: &TrainValSplit,
        validation: &[Sample],
        logits: &[Vec<f64>],
    ) -> Result<TrainedMember> {
        let classes = self.task.classes;
        let truth = validation.iter().map(|sample| sample.class).collect_vec();
        let temperature = temperature_for(logits, classes.leaves.len(), &truth);
        let benign = izip!(logits, truth).filter(|(_, class)| !classes.is_tumour(*class)).collect_vec();
        let false_positives =
            benign.iter().filter(|(logits, _)| classes.tumour_probability(&calibrated(logits, temperature)) > 0.5);
        let false_positive_rate = false_positives.count() as f64 / benign.len().max(1) as f64;

        let rule = SlideRule::fit(&[], false_positive_rate, classes);
        let mut network = Network { encoder, layer, temperature, rule };
        network.rule = SlideRule::fit(&self.training_slides(&network, &bags, split)?, false_positive_rate, classes);
        Ok(TrainedMember { network, bags })
    }

    /// What the network makes of the whole slides of its training and validation patients.
    fn training_slides(&self, network: &Network, bags: &[Bag], split: &TrainValSplit) -> Result<Vec<TrainingSlide>> {
        let classes = self.task.classes;
        let summarise = |&case: &usize| {
            let label = self.task.subjects[case].label;
            Ok(TrainingSlide {
                summary: SlideSummary::of(&network.tile_probabilities(&bags[case])?, classes),
                is_tumour: !classes.tree.is_benign(label),
                validation_class: if split.validation.contains(&case) { classes.leaf_of(label) } else { None },
            })
        };
        split.cases().dedup().filter(|&case| bags[case].tiles > 0).collect_vec().par_iter().map(summarise).collect()
    }

    /// `members` are by fold.
    pub fn assemble(&self, folds: &[Fold], members: Vec<Vec<TrainedMember>>) -> Result<FitResult> {
        let mut fits = Vec::new();
        for (fold, members) in izip!(folds, &members) {
            let predictor = self.predictor(members);
            let bags = members.iter().unique_by(|member| member.network.encoder.id()).map(|member| member.bags.clone());
            let calibration = self.calibration_cases(fold, members)?;
            fits.push(FoldFit { predictor: Box::new(predictor), bags: bags.collect(), calibration });
        }
        Ok(FitResult::new(self.predictor(members.iter().flatten()), fits))
    }

    fn predictor<'m>(&self, members: impl IntoIterator<Item = &'m TrainedMember>) -> TilePredictor {
        let networks = members.into_iter().map(|member| member.network.clone()).collect();
        TilePredictor::new(networks, self.config.ensemble, self.task.setup.recipe, self.task.classes)
    }

    /// Each validation case with tissue, as scored by the member that did not train on it.
    fn calibration_cases(&self, fold: &Fold, members: &[TrainedMember]) -> Result<Vec<CalibrationCase>> {
        let predictors = members.iter().map(|member| self.predictor([member])).collect_vec();
        let cases = fold.validation_cases().filter(|&(member, case)| members[member].bags[case].tiles > 0);
        let score = |(member, case): (usize, usize)| {
            let scores = predict(&predictors[member], &[&members[member].bags[case]])?.scores(&[]);
            let tiles = scores.tiles.chunks(scores.probabilities.len()).collect_vec();
            let tiles = calibration_tiles(tiles.len()).flat_map(|tile| tiles[tile]).copied().collect();
            Ok(CalibrationCase { subject: self.task.subjects[case], probabilities: scores.probabilities, tiles })
        };
        cases.collect_vec().into_par_iter().map(score).collect()
    }
}

fn read_all_tissue(task: &Task, read: impl Fn(&TrainingCase) -> Result<Bag> + Sync) -> Result<CohortBags> {
    let mut bags = Vec::new();
    task.setup.context.for_each_case("Reading all tissue", task.cases, read, |_, bag| bags.push(bag));
    bags.into_iter().try_collect().map(Arc::new)
}
