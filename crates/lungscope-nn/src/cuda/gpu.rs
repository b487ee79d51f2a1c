//! One GPU, its kernels, and what is held on it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::sync::{Arc, OnceLock};
use std::{fmt, ptr};

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_PORTABLE, CUcontext, CUctx_flags, CUdevice, CUdeviceptr, CUfunction, CUmodule, CUstream,
    CUstream_flags,
};
use cudarc::nvrtc::sys::nvrtcProgram;

use super::libraries::{self, Fault, Library, call, make};
use crate::{Error, Precision};

const KERNELS: &str = concat!(include_str!("kernels.cu"), "\0");
/// Turing, the oldest that CUDA 13 compiles for.
const LEAST_CAPABILITY: [i32; 2] = [7, 5];

pub struct Gpu {
    pub number: usize,
    pub model: String,
    device: CUdevice,
    capability: [i32; 2],
    bytes: usize,
    /// Null until the GPU is opened, and then kept until the process ends, as the modules are.
    context: CUcontext,
    /// The kernels in f32, and in f16.
    modules: [OnceLock<Result<CUmodule, Fault>>; 2],
}

// SAFETY: the driver lets any thread use a context and its modules.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

impl Gpu {
    /// At least one, none of them open. Fails if there is no driver or no GPU.
    pub fn all() -> Result<Vec<Self>, Error> {
        let driver = Library::Driver;
        driver.version().map_err(|remedy| Error::Gpu(format!("{} is {remedy}", driver.name())))?;
        // SAFETY: the driver was found, and it writes only the count.
        let count = unsafe { call!(cuInit(0)).and_then(|()| make!(cuDeviceGetCount())) };
        let cause = match count {
            Ok(count @ 1..) => return Ok((0..count).map(Self::describe).collect::<Result<_, _>>()?),
            Ok(_) => String::new(),
            Err(fault) => format!(" ({})", fault.message),
        };
        Err(Error::Gpu(format!("NVIDIA's driver shows no GPU{cause}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES")))
    }

    fn describe(number: i32) -> Result<Self, Fault> {
        let mut name = [0_u8; 256];
        // SAFETY: the driver has started, and the name has the room that it is said to have.
        unsafe {
            let device = make!(cuDeviceGet(number))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
            Ok(Self {
                number: number as usize,
                model: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
                device,
                capability: [
                    make!(cuDeviceGetAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))?,
                    make!(cuDeviceGetAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))?,
                ],
                bytes: make!(cuDeviceTotalMem_v2(device))?,
                context: ptr::null_mut(),
                modules: Default::default(),
            })
        }
    }

    /// Every library must have been found. Fails if the GPU is too old, or is closed to this process.
    pub fn open(self) -> Result<Arc<Self>, Error> {
        if self.capability < LEAST_CAPABILITY {
            return Err(Error::Gpu(format!("{self} is too old; CUDA 13 needs a compute capability of 7.5")));
        }
        // SAFETY: the driver has started, and gave this device.
        let context = unsafe {
            // A thread that waits for the GPU then sleeps, and leaves its core to decode tiles.
            call!(cuDevicePrimaryCtxSetFlags_v2(self.device, CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32))?;
            make!(cuDevicePrimaryCtxRetain(self.device))?
        };
        Ok(Arc::new(Self { context, ..self }))
    }

    /// Sends this thread's further calls to this GPU.
    pub fn enter(&self) -> Result<(), Fault> {
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxSetCurrent(self.context)) }
    }

    /// One of `kernels.cu`, which is compiled when it is first needed. The thread must have entered the GPU.
    pub fn kernel(&self, name: &str, precision: Precision) -> Result<CUfunction, Fault> {
        let compiled = &self.modules[usize::from(precision == Precision::F16)];
        let module = compiled.get_or_init(|| self.load(precision)).clone()?;
        // SAFETY: the module is never unloaded, and the name outlives the call.
        unsafe { make!(cuModuleGetFunction(module, c_string(format!("{name}_{precision}")).as_ptr())) }
    }

    fn load(&self, precision: Precision) -> Result<CUmodule, Fault> {
        let name = c"kernels.cu".as_ptr();
        let [major, minor] = self.capability;
        // Machine code, since a driver refuses the PTX of a newer NVRTC.
        let options =
            [format!("--gpu-architecture=sm_{major}{minor}"), format!("-DPRECISION={precision}")].map(c_string);
        // SAFETY: NVRTC was found, the source ends in a zero, and the program is destroyed after its last use.
        unsafe {
            let mut program = make!(nvrtcCreateProgram(KERNELS.as_ptr().cast(), name, 0, ptr::null(), ptr::null()))?;
            let code = compile(program, &options);
            libraries::nvrtcDestroyProgram(&mut program);
            make!(cuModuleLoadData(code?.as_ptr().cast()))
        }
    }
}

fn c_string(text: String) -> CString {
    CString::new(text).expect("our own words have no zero byte")
}

/// # Safety
/// The program must exist.
unsafe fn compile(program: nvrtcProgram, options: &[CString]) -> Result<Vec<u8>, Fault> {
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let mut size = 0;
    // SAFETY: each buffer has the size that NVRTC has just stated.
    unsafe {
        if let Err(mut fault) = call!(nvrtcCompileProgram(program, options.len() as i32, options.as_ptr())) {
            call!(nvrtcGetProgramLogSize(program, &mut size))?;
            let mut log = vec![0_u8; size];
            call!(nvrtcGetProgramLog(program, log.as_mut_ptr().cast()))?;
            fault.message += &format!(": {}", String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']));
            return Err(fault);
        }
        call!(nvrtcGetCUBINSize(program, &mut size))?;
        let mut code = vec![0_u8; size];
        call!(nvrtcGetCUBIN(program, code.as_mut_ptr().cast())).map(|()| code)
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { number, model, capability: [major, minor], bytes, .. } = self;
        write!(out, "cuda:{number} ({model}, {:.0} GB, compute capability {major}.{minor})", *bytes as f64 / 1e9)
    }
}

/// Memory, streams, handles and descriptors on one GPU. They are given back when it is dropped, the last first.
pub struct Holdings {
    pub gpu: Arc<Gpu>,
    releases: Vec<Box<dyn FnOnce()>>,
}

// SAFETY: a release holds only a handle of NVIDIA's, which any one thread may use.
unsafe impl Send for Holdings {}
// SAFETY: a shared reference reaches only the GPU.
unsafe impl Sync for Holdings {}

impl Holdings {
    /// Also enters the GPU.
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self, Fault> {
        gpu.enter().map(|()| Self { gpu: gpu.clone(), releases: Vec::new() })
    }

    /// # Safety
    /// `release` must be the function that gives back this `handle`, which nothing may use once `self` is dropped.
    pub unsafe fn keep<H: Copy + 'static, S: 'static>(&mut self, handle: H, release: unsafe fn(H) -> S) -> H {
        // SAFETY: as the caller promises.
        self.releases.push(Box::new(move || drop(unsafe { release(handle) })));
        handle
    }

    /// On the GPU, aligned to 256 bytes.
    pub fn memory(&mut self, bytes: usize) -> Result<CUdeviceptr, Fault> {
        // SAFETY: the two calls are a pair, and the address means nothing outside further calls.
        unsafe { Ok(self.keep(make!(cuMemAlloc_v2(bytes))?, libraries::cuMemFree_v2)) }
    }

    /// Zeros in the host's memory, which every GPU can copy to and from while the processor does something else.
    pub fn pinned(&mut self, bytes: usize) -> Result<*mut u8, Fault> {
        // SAFETY: the two calls are a pair, and the memory has that many bytes.
        unsafe {
            let start = self.keep(make!(cuMemHostAlloc(bytes, CU_MEMHOSTALLOC_PORTABLE))?, libraries::cuMemFreeHost);
            start.cast::<u8>().write_bytes(0, bytes);
            Ok(start.cast())
        }
    }

    pub fn stream(&mut self) -> Result<CUstream, Fault> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the two calls are a pair.
        unsafe { Ok(self.keep(make!(cuStreamCreate(flags))?, libraries::cuStreamDestroy_v2)) }
    }

    /// A copy of the `bytes` on the GPU, complete when it returns.
    pub fn upload(&mut self, bytes: &[u8]) -> Result<CUdeviceptr, Fault> {
        let address = self.memory(bytes.len())?;
        let stream = self.stream()?;
        // SAFETY: both ends have that many bytes, and the copy ends before the borrow does.
        unsafe {
            call!(cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), stream))?;
            call!(cuStreamSynchronize(stream)).map(|()| address)
        }
    }
}

impl Drop for Holdings {
    fn drop(&mut self) {
        if self.gpu.enter().is_ok() {
            self.releases.drain(..).rev().for_each(|release| release());
        }
    }
}
