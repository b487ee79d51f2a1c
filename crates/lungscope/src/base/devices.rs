//! Which device runs the networks.

use std::fmt;
use std::str::FromStr;

use lungscope_nn::{Cpu, Cuda, Device, Precision};

use crate::base::context::Progress;
use crate::base::error::{Error, Result};

/// A device as a user names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The CPU, for as long as the GPU code has not been run on a real GPU.
    Auto,
    /// The CPU.
    Cpu,
    /// The NVIDIA GPU with this number, or every GPU of the first one's model.
    Cuda(Option<usize>),
}

impl DeviceChoice {
    /// Fails, with the cause and the remedy, if the device is not there or lacks the `precision`.
    pub fn open(self, precision: Precision, progress: &dyn Progress) -> Result<Box<dyn Device>> {
        let refuse = |message: &str| Err(Error::Request(message.into()));
        match (self, precision) {
            (Self::Cuda(_), Precision::Bf16 | Precision::Int8) => {
                refuse(&format!("a GPU computes in f16 or f32, not {precision}. Leave out --precision"))
            }
            (Self::Cuda(_), _) => {
                let cuda = self.cuda()?;
                progress.note(&format!(
                    "Encoding on {}. The GPU code is experimental, so each encoder must first agree with the CPU. \
                     Heads, training and Grad-CAM run on the CPU.",
                    cuda.gpus().join(", ")
                ));
                Ok(Box::new(cuda))
            }
            (_, Precision::F16) => refuse("f16 is for a GPU. Add --device cuda, or leave out --precision"),
            _ => Ok(Box::new(cpu()?)),
        }
    }

    /// Says so if `auto` leaves a GPU idle. Waking the driver can take a second, so it is for long jobs.
    pub fn mention_idle_gpu(self, progress: &dyn Progress) {
        if self == Self::Auto
            && let Ok(gpus) = Cuda::visible_gpus()
        {
            progress.note(&format!("Using the CPU, not {}. --device cuda tries the experimental GPU code.", gpus[0]));
        }
    }

    /// The GPUs that it names, or else all that `cuda` would.
    pub(crate) fn cuda(self) -> Result<Cuda> {
        let number = if let Self::Cuda(number) = self { number } else { None };
        Cuda::new(number, cpu()?).map_err(|cause| Error::Request(format!("cannot use a GPU: {cause}")))
    }
}

fn cpu() -> Result<Cpu> {
    Cpu::new().map_err(|cause| Error::Request(cause.to_string()))
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(None)),
            other => match other.strip_prefix("cuda:").map(str::parse) {
                Some(Ok(number)) => Ok(Self::Cuda(Some(number))),
                _ => Err("choose auto, cpu, cuda, or one card such as cuda:0"),
            },
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Auto => out.write_str("auto"),
            Self::Cpu => out.write_str("cpu"),
            Self::Cuda(None) => out.write_str("cuda"),
            Self::Cuda(Some(number)) => write!(out, "cuda:{number}"),
        }
    }
}
