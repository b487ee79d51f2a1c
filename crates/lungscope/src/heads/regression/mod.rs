//! Numeric and survival targets, for the mean and the attention head.
//!
//! Both fit a ridge model to a case's mean features and markers. The attention head also trains gated-attention
//! networks on the same loss, and blends the two as far as that helps on the validation patients.

mod fit;
mod network;
mod predict;

pub(super) use fit::RegressionTrainer;
pub(super) use network::NetworkConfig;
pub(super) use predict::RegressionPredictor;
