//! Where encoders run, as a user names it. Everything else runs on the CPU.

use std::ffi::OsString;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lungscope_nn::Precision;
use lungscope_onnx::{Installation, Provider};

/// A value of `--device`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The first device that agrees with the CPU and is faster, or else the CPU.
    Auto,
    /// Our own engine. An ONNX file runs on ONNX Runtime's CPU provider.
    #[default]
    Cpu,
    /// The best provider that works, on the GPU with this number or on every GPU of the first one's model.
    Gpu(Option<usize>),
    /// The same, through CUDA.
    Cuda(Option<usize>),
    /// An Intel processor, through OpenVINO.
    OpenVino,
    /// ONNX Runtime's CPU provider, which checks an installation on any machine.
    OnnxCpu,
    /// A GPU if one works, and otherwise the CPU in f32. Either finds in the cache the features that the other made.
    PreferGpu,
}

impl DeviceChoice {
    const UNNUMBERED: [Self; 7] =
        [Self::Auto, Self::Cpu, Self::Gpu(None), Self::Cuda(None), Self::OpenVino, Self::OnnxCpu, Self::PreferGpu];

    /// Whether it insists on a GPU.
    pub(crate) fn is_gpu(self) -> bool {
        matches!(self, Self::Gpu(_) | Self::Cuda(_))
    }

    /// The device's number, if one was given.
    pub(crate) fn number(self) -> Option<usize> {
        if let Self::Gpu(number) | Self::Cuda(number) = self { number } else { None }
    }

    /// Whether it may use this provider in place of the CPU.
    pub(crate) fn allows(self, provider: Provider) -> bool {
        match self {
            Self::Auto => provider != Provider::Cpu,
            Self::Gpu(_) | Self::PreferGpu => provider.is_gpu(),
            Self::Cuda(_) => provider == Provider::Cuda,
            Self::OpenVino => provider == Provider::OpenVino,
            Self::OnnxCpu => provider == Provider::Cpu,
            Self::Cpu => false,
        }
    }

    /// Whether the files of a provider that it allows are on this machine. It loads nothing.
    pub(crate) fn is_installed(self) -> bool {
        let mut allowed = Provider::ALL.into_iter().filter(|&provider| self.allows(provider));
        Installation::find().is_some_and(|found| allowed.any(|provider| found.includes(provider)))
    }

    /// The packages go to a folder of their own, where NVIDIA's libraries cannot replace those of a user's PyTorch.
    pub(crate) fn how_to_install(self) -> String {
        let with = |packages: &str| format!("Run `pip install --target ~/.lungscope/onnxruntime {packages}`");
        let nvidia = with("\"onnxruntime-gpu[cuda,cudnn]\"");
        match self {
            Self::Cuda(_) => nvidia,
            Self::Gpu(_) | Self::Auto | Self::PreferGpu => {
                format!("{nvidia} for NVIDIA's GPUs, or the same with `onnxruntime onnxruntime-ep-webgpu` for any")
            }
            Self::OpenVino => with("onnxruntime onnxruntime-ep-openvino"),
            Self::Cpu | Self::OnnxCpu => with("onnxruntime"),
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, number) = text.split_once(':').map_or((text, None), |(name, number)| (name, Some(number.parse())));
        let named = Self::UNNUMBERED.into_iter().find(|choice| choice.to_string().eq_ignore_ascii_case(name));
        match (named, number) {
            (Some(choice), None) => Ok(choice),
            (Some(Self::Gpu(_)), Some(Ok(number))) => Ok(Self::Gpu(Some(number))),
            (Some(Self::Cuda(_)), Some(Ok(number))) => Ok(Self::Cuda(Some(number))),
            _ => Err("choose auto, cpu, gpu, one GPU such as gpu:0, cuda, openvino, onnx-cpu or prefer-gpu"),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Gpu(_) => "gpu",
            Self::Cuda(_) => "cuda",
            Self::OpenVino => "openvino",
            Self::OnnxCpu => "onnx-cpu",
            Self::PreferGpu => "prefer-gpu",
        })?;
        self.number().map_or(Ok(()), |number| write!(out, ":{number}"))
    }
}

/// Where a job's encoders run. The default is the CPU.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub(crate) device: DeviceChoice,
    /// As the user asked for it. The context's own is for the CPU, where a job may narrow it.
    pub(crate) precision: Precision,
    /// What starts the `lungscope` command. `Auto` tries devices in such a process, which may crash.
    pub(crate) program: Vec<OsString>,
    uses_device: Arc<AtomicBool>,
}

impl Placement {
    /// Without a `program` that starts the `lungscope` command, [`DeviceChoice::Auto`] is the CPU.
    pub fn new(device: DeviceChoice, precision: Precision, program: Vec<OsString>) -> Self {
        Self { device, precision, program, uses_device: Arc::default() }
    }

    pub(crate) fn on(&self, device: DeviceChoice) -> Self {
        Self { device, ..self.clone() }
    }

    /// Whether an encoder of this job has been opened on a device, and not left to the CPU.
    pub(crate) fn uses_device(&self) -> bool {
        self.uses_device.load(Ordering::Relaxed)
    }

    pub(crate) fn record_device(&self) {
        self.uses_device.store(true, Ordering::Relaxed);
    }
}
