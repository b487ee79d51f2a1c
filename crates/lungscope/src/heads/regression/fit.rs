//! Fits each fold's members, and chooses the penalty, the epoch and the blend on their validation patients.

use std::sync::Arc;

use itertools::{Itertools, izip};
use lungscope_nn::Weights;
use lungscope_stats::{LinearModel, Loss, Response, quantile, ridge_paths};
use rayon::prelude::*;

use super::network::{NetworkConfig, NetworkTraining};
use super::predict::{FoldHeader, FoldModel, RegressionPredictor};
use crate::base::error::{Error, Result};
use crate::cohort::split::Fold;
use crate::heads::casewise::{self, CasewiseConfig, Example, InputScaling, labelled_at, member_seed};
use crate::heads::shared::bags::Bags;
use crate::heads::shared::descent::training_failed;
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::shared::scaling::{Scaling, mean_and_variance};
use crate::heads::{CohortBags, FitResult, FoldFit, Task, Trainer};

/// The shares of the score that the networks may have.
const NETWORK_SHARES: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];

pub(in crate::heads) struct RegressionTrainer<'a> {
    task: &'a Task<'a>,
    config: &'a CasewiseConfig,
    /// Nothing for the mean head.
    network: Option<NetworkConfig>,
    loss: Loss,
    examples: Vec<Example<'a>>,
    bags: CohortBags,
}

/// One member at one penalty or epoch, with its scores of its validation cases.
pub(super) struct Candidate<T> {
    pub model: T,
    pub scores: Vec<f64>,
}

/// The networks of a fold. Their part of the score is `slope` times their mean, less `centre`.
#[derive(Default)]
struct Networks {
    weights: Vec<Weights>,
    slope: f64,
    centre: f64,
    /// That part, for the validation cases.
    scores: Vec<f64>,
}

/// A fold's cases, with numeric responses standardised on them.
struct FoldData<'a> {
    fold: &'a Fold,
    scaling: InputScaling,
    mean: f64,
    deviation: f64,
    /// Those of each member in turn.
    validation: Vec<&'a Example<'a>>,
}

impl FoldData<'_> {
    fn response(&self, example: &Example) -> Response {
        let response = example.case.response.expect("cases without the target were left out");
        Response { value: (response.value - self.mean) / self.deviation, ..response }
    }

    fn validation_responses(&self) -> Vec<Response> {
        self.validation.iter().map(|example| self.response(example)).collect()
    }
}

impl Trainer for RegressionTrainer<'_> {
    fn fit(&self, stage: &str, folds: &[Fold]) -> Result<FitResult> {
        let recipe = self.task.setup.recipe;
        let epochs = self.network.map_or(0, |_| self.config.ensemble.members * self.config.descent.epochs);
        let fit = |(number, fold)| self.fit_fold(number, fold).map(Arc::new);
        let work = (folds.len() * (epochs + 1)) as u64;
        let models: Vec<_> = self
            .task
            .setup
            .context
            .stage(stage, work, || folds.par_iter().enumerate().map(fit).collect::<Result<_>>())?;
        let of_fold = |model: &Arc<FoldModel>| FoldFit {
            predictor: Box::new(RegressionPredictor::new(vec![model.clone()], recipe)),
            bags: vec![self.bags.clone()],
            calibration: Vec::new(),
        };
        let fits = models.iter().map(of_fold).collect();
        Ok(FitResult::new(RegressionPredictor::new(models, recipe), fits))
    }

    fn ood_bags(&self, _training: &[usize]) -> CohortBags {
        self.bags.clone()
    }
}

impl<'a> RegressionTrainer<'a> {
    /// Nothing if the task is to learn classes.
    pub fn of(
        task: &'a Task<'a>,
        bags: &'a Bags,
        config: &'a CasewiseConfig,
        network: Option<NetworkConfig>,
    ) -> Option<Self> {
        let loss = task.setup.recipe.regression_loss()?;
        Some(Self { task, config, network, loss, examples: casewise::examples(task, bags), bags: bags.bags.clone() })
    }

    fn fit_fold(&self, number: usize, fold: &Fold) -> Result<FoldModel> {
        let data = self.fold_data(fold);
        let linear = self.fit_linear(&data)?;
        let linear_scores = linear.iter().flat_map(|member| member.scores.iter().copied()).collect_vec();
        let networks = self.fit_networks(number, &data)?;
        let blend = |share: f64| -> Vec<f64> {
            let of_networks = networks.scores.iter().copied().chain(std::iter::repeat(0.0));
            izip!(&linear_scores, of_networks)
                .map(|(linear, network)| (1.0 - share) * linear + share * network)
                .collect()
        };
        let share =
            if networks.slope > 0.0 { NETWORK_SHARES[self.lowest_loss(NETWORK_SHARES.map(blend), &data)] } else { 0.0 };

        // One case of each patient, so that the residuals are exchangeable.
        let validated = izip!(&data.validation, blend(share)).unique_by(|(example, _)| example.subject.group);
        let (scores, residuals): (Vec<_>, Vec<_>) =
            validated.map(|(example, score)| (score, (score - data.response(example).value).abs())).unzip();
        let (offset, half_width) = match self.loss {
            // The risk groups then part at zero, in every fold and in their ensemble.
            Loss::Cox => (-quantile(&scores, 0.5).unwrap_or_default(), None),
            _ => (data.mean, conformal_quantile(residuals, self.task.setup.recipe.trust.error_rate)),
        };
        let layers = linear.iter().map(|member| unscaled_layer(&member.model, &data.scaling.features)).collect_vec();
        let layer = LinearLayer::sum(layers.iter().map(|layer| (layer, layers.len() as f32)));
        let network_scale = data.deviation * share * networks.slope;
        let header = FoldHeader {
            fusion: data.scaling.markers[0].clone(),
            network: self.network.filter(|_| share > 0.0).map(|network| network.spec),
            network_share: share,
            network_scale,
            offset: offset - network_scale * networks.centre,
            half_width: half_width.map(|width| width * data.deviation),
        };
        let context = self.task.setup.context;
        context.progress.advance(1);
        let layer = layer.times(data.deviation * (1.0 - share));
        FoldModel::new(header, layer, data.scaling.features, networks.weights, context.device).map_err(training_failed)
    }

    fn fold_data<'f>(&'f self, fold: &'f Fold) -> FoldData<'f> {
        let responses = fold.training_cases().into_iter().filter_map(|case| self.examples[case].case.response);
        let (mean, variance) = match self.loss {
            Loss::Cox => (0.0, 1.0),
            _ => mean_and_variance(responses.map(|response| response.value).collect_vec().into_iter()),
        };
        FoldData {
            fold,
            scaling: InputScaling::fit(
                fold,
                &self.examples,
                &self.task.setup.recipe.markers,
                self.task.classes,
                self.config,
            ),
            mean,
            deviation: if variance > 0.0 { variance.sqrt() } else { 1.0 },
            validation: fold.validation_cases().map(|(_, case)| &self.examples[case]).collect(),
        }
    }

    /// The index of the best scores of the validation cases.
    fn lowest_loss(&self, scores: impl IntoIterator<Item = Vec<f64>>, data: &FoldData) -> usize {
        let responses = data.validation_responses();
        let losses = scores.into_iter().map(|scores| self.loss.with_gradient(&scores, &responses).0);
        losses.position_min_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or_default()
    }

    /// Each member's candidate at one place in their `paths`. One choice for all is far less noisy than one for each.
    fn choose<T>(&self, paths: Vec<Vec<Candidate<T>>>, data: &FoldData) -> Vec<Candidate<T>> {
        let pooled = |place: usize| paths.iter().flat_map(|path| path[place].scores.iter().copied()).collect();
        let best = self.lowest_loss((0..paths[0].len()).map(pooled), data);
        paths.into_iter().map(|mut path| path.swap_remove(best)).collect()
    }

    fn fit_linear(&self, data: &FoldData) -> Result<Vec<Candidate<LinearModel>>> {
        let cases = data.fold.training_cases();
        let row = |&case: &usize| {
            let example = &self.examples[case];
            let mut row = example.moments.mean.clone();
            data.scaling.features.apply(&mut row);
            [row, data.scaling.markers[0].extras(&example.case.markers)].concat()
        };
        let rows = cases.iter().map(row).collect_vec();
        let responses = cases.iter().map(|&case| data.response(&self.examples[case])).collect_vec();
        let rows_of = |part: &[usize]| part.iter().filter_map(|case| cases.binary_search(case).ok()).collect_vec();
        let subsets = data.fold.splits.iter().map(|split| rows_of(&split.train)).collect_vec();
        let paths = ridge_paths(self.loss, &rows, &responses, &subsets);
        let paths = paths
            .ok_or_else(|| Error::Request("no feature differs between the training cases. Check the files".into()))?;
        let validated = izip!(paths, &data.fold.splits).map(|(path, split)| {
            let validation = rows_of(&split.validation);
            let candidate = |model: LinearModel| {
                let scores = validation.iter().map(|&row| model.score(rows[row].iter().map(|&value| value.into())));
                Candidate { scores: scores.collect(), model }
            };
            path.into_iter().map(candidate).collect()
        });
        Ok(self.choose(validated.collect(), data))
    }

    fn fit_networks(&self, number: usize, data: &FoldData) -> Result<Networks> {
        let Some(network) = self.network else { return Ok(Networks::default()) };
        let classes = self.task.classes;
        let train = |member: usize| {
            let split = &data.fold.splits[member];
            let training = NetworkTraining {
                network,
                config: self.config,
                loss: self.loss,
                cases: &labelled_at(&classes.decisions[0], &split.train, &self.examples, classes),
                validation: &split.validation.iter().map(|&case| &self.examples[case]).collect_vec(),
                response_of: &|example| data.response(example),
                scaling: &data.scaling.features,
                seed: member_seed(self.task.setup.recipe, number, 0, member),
            };
            Ok(training.run(self.task.setup.context)?.into_iter().map(centred).collect())
        };
        let paths = (0..data.fold.splits.len()).into_par_iter().with_max_len(1).map(train).collect::<Result<_>>()?;
        let members = self.choose(paths, data);
        let rows = members.iter().flat_map(|member| &member.scores).map(|&score| vec![score]).collect_vec();
        let calibration = LinearModel::fit(self.loss, &rows, &data.validation_responses(), 1.0);
        let slope = calibration.map_or(0.0, |model| model.weights[0].max(0.0));
        Ok(Networks {
            slope,
            centre: members.iter().map(|member| member.model.1).sum::<f64>() / members.len() as f64,
            scores: rows.iter().map(|row| slope * row[0]).collect(),
            weights: members.into_iter().map(|member| member.model.0).collect(),
        })
    }
}

/// The network with its mean score, which is taken off its scores: Cox's loss leaves that mean arbitrary.
fn centred(Candidate { model, scores }: Candidate<Weights>) -> Candidate<(Weights, f64)> {
    let centre = scores.iter().sum::<f64>() / scores.len().max(1) as f64;
    Candidate { model: (model, centre), scores: scores.iter().map(|score| score - centre).collect() }
}

fn unscaled_layer(model: &LinearModel, scaling: &Scaling) -> LinearLayer {
    let weights = model.weights.iter().map(|&weight| weight as f32).collect();
    LinearLayer::new(vec![model.intercept as f32], weights).for_unscaled_features(scaling)
}

/// The bound that a new residual passes with a probability of at most `error_rate`. Nothing if there are too few.
fn conformal_quantile(mut residuals: Vec<f64>, error_rate: f64) -> Option<f64> {
    residuals.sort_by(f64::total_cmp);
    let rank = ((residuals.len() + 1) as f64 * (1.0 - error_rate)).ceil() as usize;
    residuals.get(rank - 1).copied()
}
