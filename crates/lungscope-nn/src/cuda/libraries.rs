//! Finds NVIDIA's libraries at run time.
//!
//! `cudarc` panics on a missing library or function. So each function is imported here and nowhere else, and
//! [`Library::version`] looks for all of them before any is called.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, ptr};

use cudarc::cublaslt::sys::cublasStatus_t;
use cudarc::cudnn::sys::cudnnStatus_t;
use cudarc::driver::sys::CUresult;
use cudarc::nvrtc::sys::nvrtcResult;

use crate::Error;

/// Lists folders to look in first.
const VARIABLE: &str = "LUNGSCOPE_CUDA";
const INSTALL: &str =
    "run `pip install nvidia-cudnn-cu13 nvidia-cublas nvidia-cuda-nvrtc` in an active virtual environment";

macro_rules! functions {
    ($loader:ident in $module:ident: $($function:ident)+) => {
        pub use cudarc::$module::sys::{$($function),+};

        fn $loader() -> Option<(&'static libloading::Library, &'static [&'static str])> {
            use cudarc::$module::sys::{culib, is_culib_present};
            // SAFETY: the file is NVIDIA's by its name, and loading it only sets up its own state.
            unsafe { is_culib_present().then(|| (culib(), &[$(stringify!($function)),+][..])) }
        }
    };
}

functions! { driver in driver:
    cuInit cuDriverGetVersion cuGetErrorName cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetAttribute
    cuDeviceTotalMem_v2 cuDevicePrimaryCtxSetFlags_v2 cuDevicePrimaryCtxRetain cuCtxSetCurrent
    cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2
    cuStreamCreate cuStreamSynchronize cuStreamDestroy_v2 cuModuleLoadData cuModuleGetFunction cuLaunchKernel
}
functions! { nvrtc in nvrtc:
    nvrtcVersion nvrtcGetErrorString nvrtcCreateProgram nvrtcCompileProgram nvrtcDestroyProgram
    nvrtcGetProgramLogSize nvrtcGetProgramLog nvrtcGetCUBINSize nvrtcGetCUBIN
}
functions! { cublaslt in cublaslt:
    cublasLtGetVersion cublasLtGetStatusName cublasLtCreate cublasLtDestroy cublasLtMatmul
    cublasLtMatmulDescCreate cublasLtMatmulDescSetAttribute cublasLtMatmulDescDestroy
    cublasLtMatrixLayoutCreate cublasLtMatrixLayoutSetAttribute cublasLtMatrixLayoutDestroy
}
functions! { cudnn in cudnn:
    cudnnGetVersion cudnnGetErrorString cudnnCreate cudnnSetStream cudnnDestroy
    cudnnCreateTensorDescriptor cudnnSetTensor4dDescriptor cudnnDestroyTensorDescriptor
    cudnnCreateFilterDescriptor cudnnSetFilter4dDescriptor cudnnDestroyFilterDescriptor
    cudnnCreateActivationDescriptor cudnnSetActivationDescriptor cudnnDestroyActivationDescriptor
    cudnnCreateConvolutionDescriptor cudnnSetConvolution2dDescriptor cudnnSetConvolutionMathType
    cudnnDestroyConvolutionDescriptor cudnnGetConvolutionForwardWorkspaceSize cudnnConvolutionBiasActivationForward
}

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    Driver,
    Nvrtc,
    CublasLt,
    Cudnn,
}

impl Library {
    /// cuDNN is last, as it loads the others by name.
    pub const ALL: [Self; 4] = [Self::Driver, Self::Nvrtc, Self::CublasLt, Self::Cudnn];

    pub fn name(self) -> &'static str {
        ["NVIDIA's driver", "NVRTC", "cuBLASLt", "cuDNN"][self as usize]
    }

    /// Once this has succeeded, the library's functions may be called. The error follows its name and "is".
    pub fn version(self) -> Result<String, String> {
        static FOUND: [OnceLock<Result<String, String>>; 4] = [const { OnceLock::new() }; 4];
        FOUND[self as usize].get_or_init(|| self.probe()).clone()
    }

    fn probe(self) -> Result<String, String> {
        let (stem, load, least): (_, fn() -> _, _) = match self {
            Self::Driver => (None, driver, 13),
            Self::Nvrtc => (Some("nvrtc"), nvrtc, 13),
            Self::CublasLt => (Some("cublasLt"), cublaslt, 13),
            Self::Cudnn => (Some("cudnn"), cudnn, 9),
        };
        let remedy = match stem {
            Some(_) => format!("{INSTALL}, or set {VARIABLE} to its folder"),
            None => "install version 580 or later, on a machine with an NVIDIA GPU".into(),
        };
        let unloadable = stem.and_then(|stem| preload(stem).err());
        let absent = || unloadable.map_or("not installed".into(), |cause| format!("not loadable ({cause})"));
        let (library, functions) = load().ok_or_else(|| format!("{}; {remedy}", absent()))?;
        // SAFETY: the address is only looked for.
        let lacks = |name: &&&str| unsafe { library.get::<*const ()>(name.as_bytes()) }.is_err();
        if let Some(function) = functions.iter().find(lacks) {
            return Err(format!("without the function {function}; {remedy}"));
        }
        let [major, minor] = self.numbers();
        let version = format!("{}{major}.{minor}", if self == Self::Driver { "for CUDA " } else { "" });
        match major {
            0 => Err(format!("only the toolkit's stub, or is broken; {remedy}")),
            _ if major < least => Err(format!("too old ({version}, where {least} is needed); {remedy}")),
            _ => Ok(version),
        }
    }

    /// Its major and minor version, or zeros if it will not say.
    fn numbers(self) -> [usize; 2] {
        let [mut major, mut minor] = [0; 2];
        // SAFETY: the functions were just found, need no GPU, and write only to these numbers.
        let hundredths = unsafe {
            match self {
                Self::Driver => {
                    cuDriverGetVersion(&mut major);
                    major as usize / 10
                }
                Self::Nvrtc => {
                    nvrtcVersion(&mut major, &mut minor);
                    (100 * major + minor) as usize
                }
                Self::CublasLt => cublasLtGetVersion() / 100,
                Self::Cudnn => match cudnnGetVersion() {
                    // Before version 9, the minor number had one digit.
                    old @ ..90_000 => old / 1000 * 100 + old % 1000 / 100,
                    new => new / 100,
                },
            }
        };
        [hundredths / 100, hundredths % 100]
    }
}

/// Loads a library from the first folder that has it. The system then gives that copy to whoever asks by name.
fn preload(stem: &str) -> Result<(), String> {
    let names = cudarc::get_lib_name_candidates(stem);
    let mut paths = folders().into_iter().flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    let Some(path) = paths.find(|path| path.is_file()) else { return Ok(()) };
    // SAFETY: the file is NVIDIA's by its name, and loading it only sets up its own state.
    let library = unsafe { libloading::Library::new(path.as_os_str()) };
    let cause = |error: libloading::Error| std::error::Error::source(&error).map(ToString::to_string);
    library.map(std::mem::forget).map_err(|error| cause(error).unwrap_or_else(|| path.display().to_string()))
}

/// Where the libraries may be, beyond where the system looks by itself.
fn folders() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let mut folders: Vec<_> = variable(VARIABLE).iter().flat_map(env::split_paths).collect();
    // The environment that the program itself is installed in need not be active.
    let install_prefix = env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    let roots = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"].map(|name| variable(name).map(PathBuf::from));
    for root in roots.into_iter().chain([install_prefix, Some("/usr/local/cuda".into())]).flatten() {
        let pythons = children(&root.join("lib")).into_iter().filter(|folder| is_python(folder));
        let wheels =
            pythons.chain([root.join("Lib")]).flat_map(|python| children(&python.join("site-packages/nvidia")));
        // The system's own folders are in its search already, in the order that its owner chose.
        let prefixes = wheels.chain((root != Path::new("/usr")).then(|| root.clone()));
        let places = ["lib", "lib64", "bin", "bin/x64", "bin/x86_64", "Library/bin"];
        folders.extend(prefixes.flat_map(|prefix| places.map(|place| prefix.join(place))));
    }
    folders.retain(|folder| folder.is_dir());
    folders
}

fn is_python(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
}

/// In order of name, which puts `cu13` before the wheels for CUDA 12.
fn children(folder: &Path) -> Vec<PathBuf> {
    let mut children: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    children.sort();
    children
}

/// A call that failed.
#[derive(Clone, Debug)]
pub struct Fault {
    pub message: String,
    /// Whether a smaller batch might succeed.
    pub lacks_memory: bool,
}

impl From<Fault> for Error {
    fn from(Fault { message, lacks_memory }: Fault) -> Self {
        let problem = if lacks_memory { "the GPU has too little free memory" } else { "the GPU failed" };
        Self::Gpu(format!("{problem} ({message}); use the device `cpu`"))
    }
}

/// What one of the libraries returns.
pub trait Status: Copy {
    /// The codes that mean a lack of memory.
    const LACKS_MEMORY: &[u32];

    fn code(self) -> u32;

    /// # Safety
    /// The library must have been found.
    unsafe fn name(self) -> *const c_char;

    /// Fails unless it means success.
    fn check(self, function: &str) -> Result<(), Fault> {
        if self.code() == 0 {
            return Ok(());
        }
        // SAFETY: the status came from the library, which names it by a constant string or not at all.
        let name = unsafe { self.name().as_ref().map(|name| CStr::from_ptr(name).to_string_lossy()) };
        let message = format!("{function} gave {}", name.unwrap_or_else(|| self.code().to_string().into()));
        Err(Fault { message, lacks_memory: Self::LACKS_MEMORY.contains(&self.code()) })
    }
}

macro_rules! status {
    ($type:ident, $name:ident, $($lacks_memory:ident),+) => {
        impl Status for $type {
            const LACKS_MEMORY: &[u32] = &[$(Self::$lacks_memory as u32),+];

            fn code(self) -> u32 {
                self as u32
            }

            unsafe fn name(self) -> *const c_char {
                // SAFETY: as the caller promises.
                unsafe { $name(self) }
            }
        }
    };
}

status!(CUresult, driver_status_name, CUDA_ERROR_OUT_OF_MEMORY);
status!(nvrtcResult, nvrtcGetErrorString, NVRTC_ERROR_OUT_OF_MEMORY);
status!(cublasStatus_t, cublasLtGetStatusName, CUBLAS_STATUS_ALLOC_FAILED);
status!(cudnnStatus_t, cudnnGetErrorString, CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);

/// # Safety
/// The driver must have been found.
unsafe fn driver_status_name(status: CUresult) -> *const c_char {
    let mut name = ptr::null();
    // SAFETY: it writes only the pointer.
    unsafe { cuGetErrorName(status, &mut name) };
    name
}

/// Calls one of the functions above, and turns its status into a `Result`.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::libraries::Status::check(
            $crate::cuda::libraries::$function($($argument),*),
            stringify!($function),
        )
    };
}

/// The same for a function that writes its result through its first argument.
macro_rules! make {
    ($function:ident($($argument:expr),*)) => {{
        let mut made = std::mem::zeroed();
        call!($function(&raw mut made, $($argument),*)).map(|()| made)
    }};
}

pub(super) use {call, make};
