//! Finds ONNX Runtime's files, as pip installs them or in a plain folder. Nothing is loaded.

use std::env::{self, consts};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::Provider;

/// If it is set, only the folders that it lists are searched.
const VARIABLE: &str = "LUNGSCOPE_ONNXRUNTIME";

static PYTHON_PATH: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Adds the folders of a Python interpreter's packages to the search. Only the first call counts.
pub fn search_python_path(folders: Vec<PathBuf>) {
    PYTHON_PATH.get_or_init(|| folders);
}

/// One copy of ONNX Runtime.
#[derive(Clone, Debug)]
pub struct Installation {
    /// The library itself.
    pub library: PathBuf,
    /// The libraries of its plug-in providers.
    pub(crate) plugins: Vec<(Provider, PathBuf)>,
}

impl Installation {
    /// The first that is found.
    pub fn find() -> Option<Self> {
        let folders = package_folders();
        let find = |package: &str, name: &str| {
            let mut places = folders.iter().flat_map(|folder| [folder.join(package), folder.clone()]);
            places.find_map(|place| library_in(&place, name))
        };
        let plugins = Provider::ALL.into_iter().filter_map(|provider| {
            let (package, name) = provider.plugin()?;
            Some((provider, find(package, name)?))
        });
        Some(Self { library: find("onnxruntime/capi", "onnxruntime")?, plugins: plugins.collect() })
    }

    /// Its library, and those of its plug-ins.
    pub fn into_files(self) -> impl Iterator<Item = PathBuf> {
        self.plugins.into_iter().map(|(_, path)| path).chain([self.library])
    }

    /// Whether its files include this provider, which may yet find no hardware.
    pub fn includes(&self, provider: Provider) -> bool {
        let has_beside = |name| self.library.parent().is_some_and(|folder| library_in(folder, name).is_some());
        match provider {
            Provider::TensorRt => has_beside("onnxruntime_providers_tensorrt"),
            Provider::Cuda => has_beside("onnxruntime_providers_cuda"),
            Provider::DirectMl => has_beside("DirectML"),
            Provider::CoreMl => cfg!(target_os = "macos"),
            Provider::WebGpu | Provider::OpenVino => self.plugins.iter().any(|(plugin, _)| *plugin == provider),
            Provider::Cpu => true,
        }
    }
}

/// The library of this `name` in a folder, with any version in its file's name.
fn library_in(folder: &Path, name: &str) -> Option<PathBuf> {
    let stem = format!("{}{name}.", consts::DLL_PREFIX);
    let is_library = |file: &str| file.starts_with(&stem) && file.contains(consts::DLL_SUFFIX);
    children(folder).into_iter().find(|path| path.file_name().is_some_and(|file| is_library(&file.to_string_lossy())))
}

/// The folders that may hold wheels or libraries, in the order of the search.
pub(crate) fn package_folders() -> Vec<PathBuf> {
    let listed = folders_in(VARIABLE);
    if !listed.is_empty() {
        return listed.into_iter().flat_map(with_packages).collect();
    }
    let own = env::home_dir().map(|home| home.join(".lungscope").join("onnxruntime"));
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(folders_in);
    // The environment that the program is installed in need not be active.
    let prefix = env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    let python_path = PYTHON_PATH.get().into_iter().flatten().cloned();
    own.into_iter().chain(python_path).chain(active.chain(prefix).flat_map(with_packages)).collect()
}

/// The folders that a variable lists, as `PATH` does.
pub(crate) fn folders_in(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    env::split_paths(&list).filter_map(|folder| std::path::absolute(folder).ok()).collect()
}

/// A folder, and where its packages and libraries are if it is an environment.
fn with_packages(root: PathBuf) -> Vec<PathBuf> {
    let pythons = children(&root.join("lib")).into_iter().chain([root.join("Lib")]);
    let packages = pythons.map(|python| python.join("site-packages")).filter(|folder| folder.is_dir());
    packages.chain([root.join("lib"), root]).collect()
}

/// In order of name.
pub(crate) fn children(folder: &Path) -> Vec<PathBuf> {
    let mut children: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    children.sort();
    children
}
