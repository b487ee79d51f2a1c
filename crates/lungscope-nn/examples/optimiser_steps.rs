//! `optimiser_steps OPTIMISER GIVEN RESULTS`: applies given gradients to some weights, and writes them after each step.
//!
//! `OPTIMISER` is JSON; the other two are safetensors files. The reference checks compare the results with PyTorch's.

use std::{env, fs};

use lungscope_nn::{Cpu, Tensor, Weights};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, optimiser, given, output] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: optimiser_steps OPTIMISER GIVEN RESULTS".into());
    };
    let given = Weights::from_safetensors(&fs::read(given)?)?.tensors;
    let initial = given["initial"].values();
    let steps = given["gradients"].values().chunks(initial.len()).zip(given["rates"].values().iter().copied());
    let trajectory = Cpu::new()?.optimise(serde_json::from_str(optimiser)?, initial, steps)?;

    let mut results = Weights::default();
    results.tensors.insert("weights".into(), Tensor::new(vec![trajectory.len(), initial.len()], trajectory.concat()));
    Ok(fs::write(output, results.to_safetensors()?)?)
}
