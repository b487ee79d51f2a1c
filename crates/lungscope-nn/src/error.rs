use crate::Precision;

/// Why a network could not be loaded or prepared. The caller knows the file, and adds its name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The bytes are not a safetensors file.
    #[error("not a readable safetensors file ({0}); fetch or copy it again")]
    Safetensors(#[from] safetensors::SafeTensorError),
    /// The network needs a tensor that the weights lack.
    #[error("the weights have no tensor `{0}`; they belong to another architecture")]
    MissingTensor(String),
    /// A tensor is present but does not fit.
    #[error("tensor `{name}` has shape {found:?} where {expected:?} is needed; the weights belong to another network")]
    WrongShape {
        /// The tensor's name.
        name: String,
        /// Its shape in the weights.
        found: Vec<usize>,
        /// Its shape in the network.
        expected: Vec<usize>,
    },
    /// A tensor holds values that no trained network has.
    #[error("tensor `{0}` holds impossible values; the weights are damaged, so fetch or train them again")]
    DamagedTensor(String),
    /// A setting is outside its limits.
    #[error("{0}")]
    Setting(String),
    /// The device has no instructions for the precision.
    #[error("{device} cannot compute in {precision}; use the precision `auto`")]
    UnsupportedPrecision {
        /// The device's name.
        device: String,
        /// What was asked for.
        precision: Precision,
    },
    /// The bytes are not an ONNX file.
    #[error("not a whole ONNX file; export or copy it again")]
    NotOnnx,
    /// A stored encoder or trainer is damaged, or was made for other settings.
    #[error("the stored state is damaged or was made for other settings; delete it and start again")]
    Stale,
}

/// Refuses a setting outside `limits`.
pub(crate) fn check_range<T>(what: &str, value: T, limits: std::ops::RangeInclusive<T>) -> Result<(), Error>
where
    T: PartialOrd + std::fmt::Display,
{
    if limits.contains(&value) {
        return Ok(());
    }
    Err(Error::Setting(format!("{what} is {value}; it must be from {} to {}", limits.start(), limits.end())))
}
