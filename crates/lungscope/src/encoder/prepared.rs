//! Makes an encoder ready to run on this machine, and caches it in that form.

use std::borrow::Borrow;
use std::fmt::Display;
use std::fs;

use lungscope_nn::{Architecture, Encoder, EncoderSpec, Precision, Weights};

use super::{EncoderIdentity, fetch};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files;

/// The encoder that `identity` names.
pub(crate) fn load(identity: &EncoderIdentity, context: &Context) -> Result<Encoder> {
    prepare(identity, context, || fetch(identity, context))
}

/// Preparing an encoder takes a while, so its prepared form is cached, and `weights` is seldom called.
pub(crate) fn prepare<W: Borrow<Weights>>(
    identity: &EncoderIdentity,
    context: &Context,
    weights: impl FnOnce() -> Result<W>,
) -> Result<Encoder> {
    let device = context.device;
    let spec = spec(identity.architecture, identity.input, context.precision);
    let key = files::sha256(format!("{} {}", identity.sha256, spec.cache_key(device)));
    let prepared = context.cache.join("encoders").join(&key[..32]);
    if let Some(encoder) = fs::read(&prepared).ok().and_then(|bytes| Encoder::from_bytes(device, &spec, &bytes).ok()) {
        return Ok(encoder);
    }
    let encoder = Encoder::new(device, &spec, weights()?.borrow()).map_err(|cause| cannot_run(identity, cause))?;
    files::write(&prepared, encoder.to_bytes())?;
    Ok(encoder)
}

pub(crate) fn spec(architecture: Architecture, input: u32, precision: Precision) -> EncoderSpec {
    EncoderSpec::new(architecture, input as usize, precision)
}

pub(super) fn cannot_run(identity: &EncoderIdentity, cause: impl Display) -> Error {
    Error::Request(format!("the encoder {} cannot run: {cause}", identity.name))
}
