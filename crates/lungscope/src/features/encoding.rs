//! What turns a tile's pixels into features: a whole encoder, or a network as far as one of its layers.

use lungscope_nn::{Encoder, PendingFeatures, Precision, Probe, Weights};

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::encoder;
use crate::encoder::EncoderIdentity;

pub(crate) enum Encoding {
    Whole(Encoder),
    Layer(Probe),
}

impl Encoding {
    pub fn at_layer(identity: &EncoderIdentity, weights: &Weights, layer: &str, context: &Context) -> Result<Self> {
        let spec = encoder::spec(identity.architecture, identity.input, Precision::F32);
        let probe = Probe::new(context.device, &spec, weights, layer);
        probe.map(Self::Layer).map_err(|cause| Error::Request(format!("head.layer: {cause}")))
    }

    pub fn features(&self) -> usize {
        match self {
            Self::Whole(encoder) => encoder.features(),
            Self::Layer(probe) => probe.width(),
        }
    }

    pub fn precision(&self) -> Precision {
        match self {
            Self::Whole(encoder) => encoder.precision(),
            Self::Layer(_) => Precision::F32,
        }
    }

    pub fn gpu(&self) -> Option<&str> {
        if let Self::Whole(encoder) = self { encoder.gpu() } else { None }
    }

    pub fn submit(&self, rgb: &[u8]) -> PendingFeatures {
        match self {
            Self::Whole(encoder) => encoder.submit(rgb),
            Self::Layer(probe) => PendingFeatures::ready(probe.features(rgb)),
        }
    }
}
