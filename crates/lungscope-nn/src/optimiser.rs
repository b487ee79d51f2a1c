//! The optimisers, as coefficients for each step. A device applies them to every parameter.

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::check_range;

/// How gradients change weights.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Optimiser {
    /// PyTorch's, with its defaults.
    AdamW {
        /// Each step shrinks every parameter by this times the learning rate. With 0 the optimiser is Adam.
        weight_decay: f32,
    },
    /// That of Keras 2, with its defaults. It is PyTorch's `NAdam` with an epsilon of 1e-7.
    Nadam,
    /// PyTorch's.
    Sgd {
        /// The share of the last step that is repeated.
        momentum: f32,
        /// This times each parameter is added to its gradient.
        weight_decay: f32,
    },
    /// TensorFlow's, which is timm's `RMSpropTF`: the mean square starts at one, and epsilon is inside the root.
    RmsProp {
        /// How slowly the mean square forgets.
        decay: f32,
        /// The share of the last step that is repeated.
        momentum: f32,
        /// Added to the mean square.
        epsilon: f32,
    },
}

/// The usual betas of Adam and Nadam: how slowly the means of the gradient and of its square forget.
pub const BETAS: [f64; 2] = [0.9, 0.999];

/// One step for a weight `w` with gradient `g`. Each weight has two numbers of state, `m` and `v`.
#[derive(Clone, Copy)]
pub enum Update {
    /// With `m` and `v` running means of `g` and `g²`: `w = w * shrink - (rates · [g, m]) / (√v + epsilon)`.
    Adaptive { shrink: f32, rates: [f32; 2], epsilon: f32 },
    /// `m = m * momentum + g + w * weight_decay`, `w -= m * rate`.
    Sgd { rate: f32, momentum: f32, weight_decay: f32 },
    /// With `v` a running mean of `g²`: `m = m * momentum + g * rate / √(v + epsilon)`, `w -= m`.
    RmsProp { rate: f32, decay: f32, momentum: f32, epsilon: f32 },
}

/// An optimiser part of the way through training.
pub struct OptimiserState {
    optimiser: Optimiser,
    pub steps: u64,
    /// The products of the momenta and of the second beta so far, which correct the means for starting at zero.
    products: [f64; 2],
}

impl OptimiserState {
    /// Fails if a setting of the optimiser is beyond its limits.
    pub fn new(optimiser: Optimiser) -> Result<Self, Error> {
        if let Optimiser::AdamW { weight_decay } | Optimiser::Sgd { weight_decay, .. } = optimiser {
            check_range("weight decay", weight_decay, 0.0..=1000.0)?;
        }
        if let Optimiser::Sgd { momentum, .. } | Optimiser::RmsProp { momentum, .. } = optimiser {
            check_range("momentum", momentum, 0.0..=0.9999)?;
        }
        if let Optimiser::RmsProp { decay, epsilon, .. } = optimiser {
            check_range("RMSProp's decay", decay, 0.0..=1.0)?;
            check_range("RMSProp's epsilon", epsilon, 1e-12..=1000.0)?;
        }
        Ok(Self { optimiser, steps: 0, products: [1.0; 2] })
    }

    /// The value that `v` starts at.
    pub fn initial_v(&self) -> f32 {
        if let Optimiser::RmsProp { .. } = self.optimiser { 1.0 } else { 0.0 }
    }

    /// Counts one more step, and says what it does.
    pub fn advance(&mut self, rate: f32) -> Update {
        self.steps += 1;
        let nesterov = |step: u64| BETAS[0] * (1.0 - 0.5 * 0.96_f64.powf(0.004 * step as f64));
        let momentum = if self.optimiser == Optimiser::Nadam { nesterov(self.steps) } else { BETAS[0] };
        self.products = [self.products[0] * momentum, self.products[1] * BETAS[1]];
        let product = self.products[0];
        let root = (1.0 - self.products[1]).sqrt();
        let adaptive = |shrink, shares: [f64; 2], epsilon: f64| {
            let rates = shares.map(|share| (f64::from(rate) * root * share) as f32);
            Update::Adaptive { shrink, rates, epsilon: (epsilon * root) as f32 }
        };
        match self.optimiser {
            Optimiser::AdamW { weight_decay } => {
                adaptive(1.0 - rate * weight_decay, [0.0, 1.0 / (1.0 - product)], 1e-8)
            }
            Optimiser::Nadam => {
                let next = nesterov(self.steps + 1);
                adaptive(1.0, [(1.0 - momentum) / (1.0 - product), next / (1.0 - product * next)], 1e-7)
            }
            Optimiser::Sgd { momentum, weight_decay } => Update::Sgd { rate, momentum, weight_decay },
            Optimiser::RmsProp { decay, momentum, epsilon } => Update::RmsProp { rate, decay, momentum, epsilon },
        }
    }
}

/// The optimiser of attention heads: [`Optimiser::AdamW`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamW(pub(crate) Optimiser);

impl AdamW {
    /// With a decay of 0 it is Adam.
    pub fn with_decay(weight_decay: f32) -> Self {
        Self(Optimiser::AdamW { weight_decay })
    }
}
