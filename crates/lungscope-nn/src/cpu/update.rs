//! Applies one step of an optimiser.

use super::Cpu;
use super::maths::flush;
use crate::optimiser::{BETAS, OptimiserState, Update};
use crate::{Error, Optimiser};

/// Added to squares, so that the state of a dead unit does not decay to denormal numbers.
const LEAST_SQUARE: f32 = 1e-30;

impl Cpu {
    /// Runs an optimiser with no network, so that it can be compared with another implementation. Each of the `steps`
    /// is a gradient and a learning rate. Returns the weights after each.
    ///
    /// Fails if a setting of the optimiser is beyond its limits. Panics unless each gradient is as long as `initial`.
    pub fn optimise<'a>(
        self,
        optimiser: Optimiser,
        initial: &[f32],
        steps: impl IntoIterator<Item = (&'a [f32], f32)>,
    ) -> Result<Vec<Vec<f32>>, Error> {
        let mut state = OptimiserState::new(optimiser)?;
        let mut weights = initial.to_vec();
        let mut means = vec![0.0; weights.len()];
        let mut squares = vec![state.initial_v(); weights.len()];
        let mut trajectory = Vec::new();
        for (gradient, rate) in steps {
            assert_eq!(gradient.len(), weights.len(), "each weight needs a gradient");
            self.update(state.advance(rate), gradient, &mut weights, [&mut means, &mut squares]);
            trajectory.push(weights.clone());
        }
        Ok(trajectory)
    }

    /// Updates as many `weights` as there are `gradients`, and their state.
    pub(super) fn update(
        self,
        update: Update,
        gradients: &[f32],
        weights: &mut [f32],
        [means, squares]: [&mut [f32]; 2],
    ) {
        self.vectorise(
            #[inline(always)]
            move || apply(update, gradients, weights, means, squares),
        );
    }
}

#[inline(always)]
fn apply(update: Update, gradients: &[f32], weights: &mut [f32], means: &mut [f32], squares: &mut [f32]) {
    let all = gradients.iter().zip(weights).zip(means.iter_mut().zip(squares));
    match update {
        Update::Adaptive { shrink, rates, epsilon } => {
            for ((&gradient, weight), (mean, square)) in all {
                *mean = flush(*mean + (gradient - *mean) * (1.0 - BETAS[0]) as f32);
                *square += (gradient * gradient + LEAST_SQUARE - *square) * (1.0 - BETAS[1]) as f32;
                *weight = *weight * shrink - (rates[0] * gradient + rates[1] * *mean) / (square.sqrt() + epsilon);
            }
        }
        Update::Sgd { rate, momentum, weight_decay } => {
            for ((&gradient, weight), (mean, _)) in all {
                *mean = flush(*mean * momentum + gradient + *weight * weight_decay);
                *weight -= *mean * rate;
            }
        }
        Update::RmsProp { rate, decay, momentum, epsilon } => {
            for ((&gradient, weight), (mean, square)) in all {
                *square += (gradient * gradient + LEAST_SQUARE - *square) * (1.0 - decay);
                *mean = flush(*mean * momentum + gradient * rate / (*square + epsilon).sqrt());
                *weight -= *mean;
            }
        }
    }
}
