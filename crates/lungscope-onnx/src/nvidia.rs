//! What ONNX Runtime leaves to its caller on NVIDIA's GPUs: listing them, and finding the libraries in their wheels.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::path::PathBuf;

use ort::ep::cuda::{CUDA_DYLIBS, CUDNN_DYLIBS};

use crate::installation::{children, folders_in, package_folders};

const DRIVER: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const TENSORRT: [&str; 2] = if cfg!(windows) {
    ["nvinfer_10.dll", "nvonnxparser_10.dll"]
} else {
    ["libnvinfer.so.10", "libnvonnxparser.so.10"]
};

/// The model of each GPU that the driver shows, in its order. Empty if there is no driver.
pub fn gpus() -> Vec<String> {
    ask_driver().unwrap_or_default()
}

fn ask_driver() -> Option<Vec<String>> {
    // SAFETY: the library is NVIDIA's driver by its name, and these are its functions' documented types. Each writes
    // only through the pointers that it is given, and a name ends with a zero within the length given.
    unsafe {
        // The providers need it next, and it cannot be unloaded safely once it has started.
        let driver = Box::leak(Box::new(libloading::Library::new(DRIVER).ok()?));
        let init = driver.get::<unsafe extern "C" fn(c_uint) -> c_int>(b"cuInit").ok()?;
        let get = driver.get::<unsafe extern "C" fn(*mut c_int, c_int) -> c_int>(b"cuDeviceGet").ok()?;
        let get_name =
            driver.get::<unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int>(b"cuDeviceGetName").ok()?;
        let name_of = |number| {
            let mut device = 0;
            let mut name = [0_u8; 256];
            let is_there = get(&mut device, number) == 0 && get_name(name.as_mut_ptr().cast(), 255, device) == 0;
            Some(CStr::from_bytes_until_nul(&name).ok().filter(|_| is_there)?.to_string_lossy().into_owned())
        };
        (init(0) == 0).then(|| (0..).map_while(name_of).collect())
    }
}

/// Loads CUDA's libraries from wheels, so that the provider gets those copies when it asks by name. If one is missing,
/// the provider's error names it.
pub fn preload_cuda() {
    let folders = library_folders();
    // Under Linux, cuDNN finds its other parts by itself.
    let cudnn = if cfg!(windows) { CUDNN_DYLIBS } else { &CUDNN_DYLIBS[..1] };
    for name in CUDA_DYLIBS.iter().chain(cudnn) {
        preload(name, &folders);
    }
}

/// Whether TensorRT is there. ONNX Runtime's wheel has its provider, but not TensorRT itself.
pub fn preload_tensorrt() -> bool {
    let folders = library_folders();
    TENSORRT.iter().all(|name| preload(name, &folders))
}

fn preload(name: &str, folders: &[PathBuf]) -> bool {
    let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    ort::util::preload_dylib(found.unwrap_or(name.into()).as_os_str()).is_ok()
}

fn library_folders() -> Vec<PathBuf> {
    let wheels = package_folders().into_iter().flat_map(|packages| {
        children(&packages.join("nvidia")).into_iter().chain([packages.join("tensorrt_libs"), packages])
    });
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().flat_map(folders_in).chain(["/usr/local/cuda".into()]);
    let roots = folders_in("LUNGSCOPE_CUDA").into_iter().chain(wheels).chain(toolkits);
    roots.flat_map(|root| ["", "lib", "lib64", "bin", "bin/x86_64"].map(|place| root.join(place))).collect()
}
