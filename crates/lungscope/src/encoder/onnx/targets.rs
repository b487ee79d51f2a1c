//! Which of this machine's devices a choice means.

use itertools::Itertools;
use lungscope_nn::Precision;
use lungscope_onnx::{Provider, Target};

use crate::base::devices::DeviceChoice;
use crate::base::error::{Error, Result};

/// One target for each provider that the `choice` and the `precision` allow, from `all` single devices.
pub(super) fn among(all: &[Target], choice: DeviceChoice, precision: Precision) -> Vec<Target> {
    let of_provider = |provider: Provider| {
        let mut devices = all.iter().filter(|target| target.provider == provider);
        if let Some(number) = choice.number() {
            return devices.nth(number).cloned();
        }
        let mut target = devices.next()?.clone();
        // Only these are known to tell their devices apart. Another model would round differently.
        if matches!(provider, Provider::TensorRt | Provider::Cuda) {
            let alike = devices.filter(|other| other.model == target.model).collect_vec();
            target.numbers.extend(alike.into_iter().flat_map(|other| &other.numbers));
        }
        Some(target)
    };
    let providers =
        Provider::ALL.into_iter().filter(|&provider| choice.allows(provider) && computes_in(provider, precision));
    providers.filter_map(of_provider).collect()
}

fn computes_in(provider: Provider, precision: Precision) -> bool {
    [Precision::Auto, Precision::F32, provider.reduced_precision()].contains(&precision)
}

/// The targets of a device that the user insists on, the preferred first. Fails if there is none.
pub(crate) fn named(choice: DeviceChoice, precision: Precision) -> Result<Vec<Target>> {
    let what = if choice.is_gpu() { "a GPU".into() } else { choice.to_string() };
    let refuse = |cause: String| Err(Error::Request(format!("cannot use {what}: {cause}")));
    if !Provider::ALL.into_iter().any(|provider| choice.allows(provider) && computes_in(provider, precision)) {
        return refuse(format!("it does not compute in {precision}. Leave out --precision"));
    }
    if !choice.is_installed() {
        return refuse(format!("ONNX Runtime, or its provider, is not installed. {}", choice.how_to_install()));
    }
    let (all, problems) = match Target::all() {
        Ok(found) => found,
        Err(cause) => return refuse(format!("{cause}. {}", choice.how_to_install())),
    };
    let targets = among(&all, choice, precision);
    if targets.is_empty() {
        let missing = choice.number().map_or("no such device".into(), |number| format!("no GPU {number}"));
        let problems = problems.iter().map(|problem| format!(" {problem}.")).join("");
        return refuse(format!("ONNX Runtime finds {missing}.{problems} Check the driver, and see `lungscope doctor`"));
    }
    Ok(targets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_of_one_model_share_the_work_and_a_number_picks_one() {
        let target = |provider, model: &str, numbers: &[usize]| Target {
            provider,
            model: model.into(),
            numbers: numbers.into(),
        };
        let all = [
            target(Provider::Cuda, "A", &[0]),
            target(Provider::Cuda, "B", &[1]),
            target(Provider::Cuda, "A", &[2]),
            target(Provider::WebGpu, "A", &[0]),
            target(Provider::OpenVino, "the CPU", &[0]),
            Target::cpu(),
        ];
        let shared = target(Provider::Cuda, "A", &[0, 2]);
        assert_eq!(among(&all, DeviceChoice::Gpu(None), Precision::Auto), [shared.clone(), all[3].clone()]);
        assert_eq!(among(&all, DeviceChoice::Cuda(None), Precision::F16), [shared]);
        assert_eq!(among(&all, DeviceChoice::Gpu(Some(1)), Precision::F32), [all[1].clone()]);
        assert_eq!(among(&all, DeviceChoice::Auto, Precision::Bf16), [all[4].clone()]);
        assert_eq!(among(&all, DeviceChoice::Auto, Precision::Int8), []);
    }
}
