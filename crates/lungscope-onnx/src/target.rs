//! ONNX Runtime's execution providers, and the hardware that each can use.

use std::fmt;
use std::path::Path;

use lungscope_nn::{AttentionForm, Precision};
use ort::device::Device;
use ort::ep::{self, coreml};
use ort::memory::DeviceType;
use ort::session::builder::SessionBuilder;
use serde::{Deserialize, Serialize};

use crate::runtime::Runtime;
use crate::{Result, nvidia};

/// An execution provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Provider {
    /// NVIDIA's compiler.
    TensorRt,
    /// NVIDIA's cuDNN and cuBLAS.
    Cuda,
    /// Apple's.
    CoreMl,
    /// Any GPU under Windows.
    DirectMl,
    /// Any GPU, through Vulkan, Metal or Direct3D.
    WebGpu,
    /// Intel's processors.
    OpenVino,
    /// ONNX Runtime's own kernels.
    Cpu,
}

impl Provider {
    /// The preferred first.
    pub const ALL: [Self; 7] =
        [Self::TensorRt, Self::Cuda, Self::CoreMl, Self::DirectMl, Self::WebGpu, Self::OpenVino, Self::Cpu];

    /// Whether it runs on a GPU.
    pub fn is_gpu(self) -> bool {
        !matches!(self, Self::OpenVino | Self::Cpu)
    }

    /// The form to give it.
    pub fn attention_form(self) -> AttentionForm {
        match self {
            Self::TensorRt | Self::CoreMl | Self::OpenVino => AttentionForm::Standard,
            // Its fused kernel, in version 0.5, is wrong for some numbers of tokens.
            Self::WebGpu => AttentionForm::Standard,
            _ => AttentionForm::Fused,
        }
    }

    /// Its 16-bit precision.
    pub fn reduced_precision(self) -> Precision {
        if self == Self::OpenVino { Precision::Bf16 } else { Precision::F16 }
    }

    /// Whether it can compute in 16 bits from a file in f32.
    pub fn lowers_by_itself(self) -> bool {
        matches!(self, Self::TensorRt | Self::OpenVino)
    }

    /// Its Python package and its library, if it is a plug-in.
    pub(crate) fn plugin(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::WebGpu => Some(("onnxruntime_ep_webgpu", "onnxruntime_providers_webgpu")),
            Self::OpenVino => Some(("onnxruntime_ep_openvino", "onnxruntime_providers_openvino_plugin")),
            _ => None,
        }
    }

    /// The hardware that ONNX Runtime has found for it.
    fn devices(self, runtime: &Runtime) -> Vec<Device<'_>> {
        let name = match self {
            Self::DirectMl => "DmlExecutionProvider".into(),
            _ => format!("{self}ExecutionProvider"),
        };
        let is_its = |device: &Device| device.ep().is_ok_and(|provider| provider.eq_ignore_ascii_case(&name));
        // An Intel GPU is left to the providers that serve every GPU.
        let is_wanted = |device: &Device| self.is_gpu() || device.hardware_device().ty() == DeviceType::CPU;
        runtime.environment.devices().filter(is_its).filter(is_wanted).collect()
    }

    /// The model of each device that it can use.
    fn hardware(self, runtime: &Runtime) -> Vec<String> {
        let describe = |device: &Device| {
            let hardware = device.hardware_device();
            match hardware.ty() {
                DeviceType::CPU if self.is_gpu() => SOFTWARE_ADAPTER.into(),
                DeviceType::CPU => PROCESSOR.into(),
                _ => format!("{} {:04x}", hardware.vendor().unwrap_or("GPU"), hardware.id()),
            }
        };
        match self {
            _ if !runtime.installation.includes(self) => Vec::new(),
            Self::TensorRt if !nvidia::preload_tensorrt() => Vec::new(),
            Self::TensorRt | Self::Cuda => nvidia::gpus(),
            Self::CoreMl => vec!["Apple GPU".into()],
            _ => self.devices(runtime).iter().map(describe).collect(),
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::TensorRt => "TensorRT",
            Self::Cuda => "CUDA",
            Self::CoreMl => "CoreML",
            Self::DirectMl => "DirectML",
            Self::WebGpu => "WebGPU",
            Self::OpenVino => "OpenVINO",
            Self::Cpu => "ONNX Runtime",
        })
    }
}

const PROCESSOR: &str = "the CPU";
const SOFTWARE_ADAPTER: &str = "a software adapter";

/// A provider on one or more devices of one model, which share out the tiles.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// What runs the network.
    pub provider: Provider,
    /// The devices' model.
    pub model: String,
    /// Their places among the provider's devices.
    pub numbers: Vec<usize>,
}

impl Target {
    /// ONNX Runtime's own kernels, which every installation has.
    pub fn cpu() -> Self {
        Self { provider: Provider::Cpu, model: PROCESSOR.into(), numbers: vec![0] }
    }

    /// Each device of each provider, the preferred first, and then what is wrong with any plug-in.
    ///
    /// Fails if ONNX Runtime cannot be loaded.
    pub fn all() -> Result<(Vec<Self>, Vec<String>)> {
        let runtime = Runtime::get()?;
        let mut targets = Vec::new();
        for provider in Provider::ALL.into_iter().filter(|&provider| provider != Provider::Cpu) {
            let devices = provider.hardware(runtime).into_iter().enumerate();
            targets.extend(devices.map(|(number, model)| Self { provider, model, numbers: vec![number] }));
        }
        targets.push(Self::cpu());
        let problems =
            runtime.broken_plugins.iter().map(|(plugin, cause)| format!("{plugin} cannot be loaded: {cause}"));
        Ok((targets, problems.collect()))
    }

    /// Whether it has hardware of its own, which large batches keep busy.
    pub(crate) fn is_hardware_gpu(&self) -> bool {
        self.provider.is_gpu() && self.model != SOFTWARE_ADAPTER
    }

    /// Has a session use the device with this `number`. A provider that compiles keeps its result in the `cache`.
    pub(crate) fn register(
        &self,
        builder: SessionBuilder,
        number: usize,
        precision: Precision,
        cache: &Path,
    ) -> Result<SessionBuilder> {
        let cuda = || {
            nvidia::preload_cuda();
            // TF32 is not f32, and tensor cores want their channels last.
            let cuda = ep::CUDA::default().with_device_id(number as i32).with_tf32(false);
            cuda.with_prefer_nhwc(precision == Precision::F16).build().error_on_failure()
        };
        let on_device = |builder: SessionBuilder, options: &[(String, String)]| {
            let device = self.provider.devices(Runtime::get()?).into_iter().nth(number);
            let device = device.ok_or_else(|| crate::Error::Runtime("the device has gone".into()))?;
            Ok(builder.with_devices([device], Some(options))?)
        };
        match self.provider {
            Provider::TensorRt => {
                nvidia::preload_tensorrt();
                let tensorrt = ep::TensorRT::default()
                    .with_device_id(number as i32)
                    .with_fp16(precision == Precision::F16)
                    .with_layer_norm_fp32_fallback(true)
                    .with_engine_cache(true)
                    .with_engine_cache_path(cache.display());
                Ok(builder.with_execution_providers([tensorrt.build().error_on_failure(), cuda()])?)
            }
            Provider::Cuda => Ok(builder.with_execution_providers([cuda()])?),
            Provider::CoreMl => {
                let coreml = ep::CoreML::default()
                    .with_model_format(coreml::ModelFormat::MLProgram)
                    .with_compute_units(coreml::ComputeUnits::CPUAndGPU);
                Ok(builder.with_execution_providers([coreml.build().error_on_failure()])?)
            }
            // It cannot plan its memory ahead.
            Provider::DirectMl => on_device(builder.with_memory_pattern(false)?, &[]),
            Provider::WebGpu => on_device(builder, &[]),
            Provider::OpenVino => {
                let threads = rayon::current_num_threads().to_string();
                let settings = serde_json::json!({"CPU": {
                    "INFERENCE_PRECISION_HINT": precision.to_string(),
                    "INFERENCE_NUM_THREADS": threads,
                }});
                on_device(builder, &[("OpenVINOExecutionProvider.load_config".into(), settings.to_string())])
            }
            Provider::Cpu => Ok(builder),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let count = if self.numbers.len() > 1 { format!("{} × ", self.numbers.len()) } else { String::new() };
        write!(out, "{count}{} through {}", self.model, self.provider)
    }
}
