//! The encoder in whose features a head with its own encoders detects out-of-distribution cases.
//!
//! A trained network keeps only what tells its classes apart, so to it skin looks like lung. An untrained one keeps
//! colour and texture.

use lungscope_nn::Architecture;

use crate::base::context::Context;
use crate::base::error::Result;
use crate::encoder;
use crate::features::extract::Extractor;
use crate::features::provenance::FeatureSpec;

pub(crate) const ARCHITECTURE: Architecture = Architecture::Tiny;
/// In smaller tiles it loses the texture that tells one organ from another.
pub(crate) const SMALLEST_INPUT: u32 = 224;

/// For a head that reads tiles as `spec` says.
pub(crate) fn extractor<'a>(spec: &FeatureSpec, context: &'a Context) -> Result<Extractor<'a>> {
    let input = if spec.tiles.ct.is_some() { spec.tiles.size } else { spec.encoder.input.max(SMALLEST_INPUT) };
    let encoder = encoder::seeded(encoder::SEEDED, ARCHITECTURE, input);
    Extractor::load(&FeatureSpec::of_all_tiles(&spec.tiles, encoder), context)
}
