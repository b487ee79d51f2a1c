//! Loads ONNX Runtime, once for the process.
#![allow(unsafe_code)]

use std::sync::{Arc, LazyLock};

use ort::environment::Environment;

use crate::{Error, Installation, Provider, Result};

const NO_TELEMETRY: &str = "ORT_DISABLE_TELEMETRY";

pub struct Runtime {
    pub environment: Environment,
    pub installation: Installation,
    /// The plug-ins that could not be loaded, and why.
    pub broken_plugins: Vec<(Provider, Error)>,
}

impl Runtime {
    /// Fails if the library is missing, too old or damaged.
    pub fn get() -> Result<&'static Self> {
        static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(Runtime::load);
        RUNTIME.as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        let installation = Installation::find().ok_or(Error::NotInstalled)?;
        // The library starts its telemetry client before any call can turn it off.
        if std::env::var_os(NO_TELEMETRY).is_none_or(|value| value != "1") {
            // SAFETY: Rust's own readers of the environment take its lock. The command's threads run no C code yet, and
            // the Python package sets the variable when it is imported.
            unsafe { std::env::set_var(NO_TELEMETRY, "1") };
        }
        let builder = ort::init_from(&installation.library).map_err(|cause| Error::Runtime(cause.to_string()))?;
        // Its errors come back as values, and its warnings are for its developers.
        let environment = builder.with_telemetry(false).with_logger(Arc::new(|_, _, _, _, _| {})).build()?;
        let register = |(provider, path): &(Provider, _)| {
            Some((*provider, environment.register_ep_library(provider.to_string(), path).err()?.into()))
        };
        let broken_plugins = installation.plugins.iter().filter_map(register).collect();
        Ok(Self { environment, installation, broken_plugins })
    }
}
