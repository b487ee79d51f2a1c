//! Makes an encoder ready to run where the user asked, and caches it in that form.

use std::fmt::Display;
use std::fs;

use itertools::Itertools;
use lungscope_nn::{Architecture, Encoder, EncoderSpec, Precision, Weights};
use lungscope_onnx::{OnnxEncoder, Plan, Provider, Target};

use super::onnx::{self, auto, targets};
use super::{EncoderIdentity, Encoding, fetch};
use crate::base::context::Context;
use crate::base::devices::DeviceChoice;
use crate::base::error::{Error, Result};
use crate::base::files;

/// An encoder before it is prepared. Preparing takes a while and is cached, so `weights` is seldom called.
pub(crate) struct Unprepared<'a> {
    pub identity: &'a EncoderIdentity,
    pub weights: &'a dyn Fn() -> Result<Weights>,
    pub context: &'a Context<'a>,
}

/// The encoder that `identity` names.
pub(crate) fn load(identity: &EncoderIdentity, context: &Context) -> Result<Encoding> {
    Unprepared { identity, weights: &|| fetch(identity, context), context }.prepare()
}

impl Unprepared<'_> {
    /// Fails if the device that was named is not there, cannot run it, or disagrees with the CPU.
    pub fn prepare(&self) -> Result<Encoding> {
        let asked = self.precision();
        if asked != self.context.placement.precision {
            self.context.progress.note("--precision does not apply: an ONNX file has its own.");
        }
        match self.context.placement.device {
            DeviceChoice::Auto | DeviceChoice::Cpu if asked == Precision::F16 => {
                Err(Error::Request("f16 is for a GPU. Add --device gpu, or leave out --precision".into()))
            }
            DeviceChoice::Cpu => self.on_cpu(),
            DeviceChoice::Auto => auto::on_device(self).map_or_else(|| self.on_cpu(), Ok),
            DeviceChoice::PreferGpu => match auto::on_device(self) {
                Some(encoding) => Ok(encoding),
                // In f32, since all that shares the GPUs' cache must agree with that.
                None => Ok(self.on_cpu_in(Precision::F32)?.cached_as(Provider::Cuda, asked)),
            },
            named => self.on_first_that_works(named),
        }
    }

    /// The precision that was asked for, as far as it can be had. An ONNX file can only be kept from being lowered.
    pub(super) fn precision(&self) -> Precision {
        let asked = self.context.placement.precision;
        if self.is_onnx_file() && asked != Precision::F32 { Precision::Auto } else { asked }
    }

    pub(super) fn is_onnx_file(&self) -> bool {
        matches!(self.identity.architecture, Architecture::Onnx(_))
    }

    pub(super) fn spec(&self, precision: Precision) -> EncoderSpec {
        spec(self.identity.architecture, self.identity.input, precision)
    }

    pub(super) fn on_cpu(&self) -> Result<Encoding> {
        self.on_cpu_in(self.context.precision)
    }

    fn on_cpu_in(&self, precision: Precision) -> Result<Encoding> {
        if self.is_onnx_file() {
            let plan = onnx::plan(self, &Target::cpu())?;
            return self.open(plan).map_err(|cause| cannot_run(self.identity, cause));
        }
        let Self { identity, context, .. } = self;
        let device = context.device;
        let spec = self.spec(precision);
        let key = files::sha256(format!("{} {}", identity.sha256, spec.cache_key(device)));
        let path = context.cache.join("encoders").join(&key[..32]);
        if let Some(encoder) = fs::read(&path).ok().and_then(|bytes| Encoder::from_bytes(device, &spec, &bytes).ok()) {
            return Ok(Encoding::of_engine(encoder));
        }
        let encoder = Encoder::new(device, &spec, &(self.weights)()?).map_err(|cause| cannot_run(identity, cause))?;
        files::write(&path, encoder.to_bytes())?;
        Ok(Encoding::of_engine(encoder))
    }

    fn on_first_that_works(&self, device: DeviceChoice) -> Result<Encoding> {
        let context = self.context;
        let mut failures = Vec::new();
        for target in targets::named(device, self.precision())? {
            let plan = onnx::plan(self, &target)?;
            match context.stage(&format!("Opening {target}"), 0, || self.on_device(plan)) {
                Ok(encoding) => {
                    let passed_over = failures.iter().map(|failure| format!(" Not on {failure}.")).join("");
                    context.progress.note(&format!("Encoding on {target}.{passed_over}"));
                    return Ok(encoding);
                }
                Err(cause) => failures.push(format!("{target}: {cause}")),
            }
        }
        let is_reduced = ![Precision::Auto, Precision::F32].contains(&self.precision());
        let remedy = if is_reduced {
            "Leave out --precision"
        } else {
            "Check the driver and ONNX Runtime's packages, or give --device cpu"
        };
        let name = &self.identity.name;
        Err(Error::Request(format!("the encoder {name} cannot run on {}. {remedy}", failures.join("; nor on "))))
    }

    pub(super) fn on_device(&self, plan: Plan) -> Result<Encoding, lungscope_onnx::Error> {
        let provider = plan.target.provider;
        let encoding = self.open(plan)?;
        self.context.placement.record_device();
        Ok(encoding.cached_as(provider, self.precision()))
    }

    fn open(&self, plan: Plan) -> Result<Encoding, lungscope_onnx::Error> {
        let encoding = Encoding::of_onnx(OnnxEncoder::open(plan)?, self.spec(Precision::F32).resizer());
        encoding.mention_setback(self.context);
        Ok(encoding)
    }
}

pub(crate) fn spec(architecture: Architecture, input: u32, precision: Precision) -> EncoderSpec {
    EncoderSpec::new(architecture, input as usize, precision)
}

pub(super) fn cannot_run(identity: &EncoderIdentity, cause: impl Display) -> Error {
    Error::Request(format!("the encoder {} cannot run: {cause}", identity.name))
}
