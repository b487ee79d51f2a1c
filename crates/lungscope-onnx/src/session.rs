//! One network on one device, which runs one batch at a time.

use std::collections::BTreeSet;

use half::f16;
use lungscope_nn::Precision;
use ort::session::builder::SessionBuilder;
use ort::value::{DynValue, TensorRef};
use serde::Deserialize;

use crate::runtime::Runtime;
use crate::{Element, Error, NetworkFile, Provider, Result, Target};

/// Parts of the names of the operators that do nearly all of an encoder's work.
const HEAVY_OPERATORS: [&str; 5] = ["Conv", "MatMul", "Gemm", "Attention", "Einsum"];

pub struct Session {
    session: ort::session::Session,
    file: NetworkFile,
    /// The most tiles in one run.
    pub batch: usize,
    /// Whether a smaller batch is filled up. A provider would otherwise tune or compile again for each size, and a
    /// tile's features could depend on it.
    pub pads: bool,
    input: Input,
}

/// A buffer for one batch.
enum Input {
    Byte(Vec<u8>),
    F32(Vec<f32>),
    F16(Vec<f16>),
}

impl Session {
    /// Opens a `file` on the target's device with this `number`. A file with a fixed batch keeps it.
    ///
    /// Fails if the provider does, or would leave the main work to the CPU.
    pub fn open(
        file: &NetworkFile,
        target: &Target,
        number: usize,
        precision: Precision,
        batch: usize,
    ) -> Result<Self> {
        let batch = file.signature.batch.unwrap_or(batch);
        let is_cpu = target.provider == Provider::Cpu;
        let pads = !is_cpu || file.signature.batch.is_some();
        let builder = || {
            let mut builder = ort::session::Session::builder(&Runtime::get()?.environment)?
                .with_intra_threads(if is_cpu { rayon::current_num_threads() } else { 1 })?
                // The same cores decode the next tiles.
                .with_intra_op_spinning(false)?;
            let dimensions = file.signature.dimension_names.iter().zip(file.input_shape(batch));
            for (name, length) in dimensions.skip(usize::from(!pads)).filter(|(name, _)| !name.is_empty()) {
                builder = builder.with_dimension_override(name, length as i64)?;
            }
            // TensorRT would take an engine of another shape for this one.
            let compiled = file.path.with_extension(format!("{}-{batch}-{}-{precision}", target.provider, file.side));
            target.register(builder, number, precision, &compiled)
        };
        let commit = |mut builder: SessionBuilder| {
            let length = file.input_shape(batch).iter().product();
            let input = match file.signature.element {
                Element::Byte => Input::Byte(vec![0; length]),
                Element::F32 => Input::F32(vec![0.0; length]),
                Element::F16 => Input::F16(vec![f16::ZERO; length]),
            };
            Ok(Self { session: builder.commit_from_file(&file.path)?, file: file.clone(), batch, pads, input })
        };
        if is_cpu {
            return commit(builder()?);
        }
        commit(builder()?.with_disable_cpu_fallback()?).or_else(|_: Error| {
            // Operators on shapes are meant to run on the CPU, so one run is traced to see what else does.
            let folder = tempfile::tempdir().map_err(|cause| Error::Runtime(cause.to_string()))?;
            let mut session = commit(builder()?.with_profiling(folder.path().join("trace"))?)?;
            session.refuse_heavy_work_on_cpu().map(|()| session)
        })
    }

    /// Ends the session's trace.
    fn refuse_heavy_work_on_cpu(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct Event {
            #[serde(default)]
            args: serde_json::Value,
        }
        self.run(&[&vec![0; 3 * self.file.side.pow(2)]])?;
        let trace = std::fs::read(self.session.end_profiling()?).ok();
        let events: Option<Vec<Event>> = trace.and_then(|trace| serde_json::from_slice(&trace).ok());
        let events = events.ok_or_else(|| Error::Runtime("its trace cannot be read".into()))?;
        let on_cpu = events.iter().filter(|event| event.args["provider"] == "CPUExecutionProvider");
        let operators = on_cpu.filter_map(|event| event.args["op_name"].as_str());
        let heavy: BTreeSet<_> =
            operators.filter(|name| HEAVY_OPERATORS.iter().any(|part| name.contains(part))).collect();
        if heavy.is_empty() { Ok(()) } else { Err(Error::LeftToCpu(Vec::from_iter(heavy).join(", "))) }
    }

    /// Each tile's features. Panics unless there is at least one tile, and at most a batch.
    pub fn run(&mut self, tiles: &[&[u8]]) -> Result<Vec<Vec<f32>>> {
        assert!((1..=self.batch).contains(&tiles.len()), "a run takes up to one batch");
        let Self { session, file, .. } = self;
        let rows = if self.pads { self.batch } else { tiles.len() };
        let shape = file.input_shape(rows);
        let length = shape.iter().product();
        let outputs = match &mut self.input {
            Input::Byte(input) => {
                if file.signature.channels_first {
                    file.lay_out(tiles, input, |byte, _| byte);
                } else {
                    input.chunks_mut(tiles[0].len()).zip(tiles).for_each(|(place, tile)| place.copy_from_slice(tile));
                }
                session.run(ort::inputs![TensorRef::from_array_view((shape, &input[..length]))?])?
            }
            Input::F32(input) => {
                file.lay_out(tiles, input, |byte, colour| file.normalise(byte, colour));
                session.run(ort::inputs![TensorRef::from_array_view((shape, &input[..length]))?])?
            }
            Input::F16(input) => {
                file.lay_out(tiles, input, |byte, colour| f16::from_f32(file.normalise(byte, colour)));
                session.run(ort::inputs![TensorRef::from_array_view((shape, &input[..length]))?])?
            }
        };
        let mut features = rows_of(&outputs[file.signature.output.as_str()], rows)?;
        features.truncate(tiles.len());
        Ok(features)
    }
}

/// Fails unless the `output` has so many `rows` of numbers.
fn rows_of(output: &DynValue, rows: usize) -> Result<Vec<Vec<f32>>> {
    let (shape, values) = match output.try_extract_tensor::<f16>() {
        Ok((shape, halves)) => (shape, halves.iter().map(|half| half.to_f32()).collect()),
        Err(_) => output.try_extract_tensor::<f32>().map(|(shape, values)| (shape, values.to_vec()))?,
    };
    let is_one_row_each = shape.first() == Some(&(rows as i64))
        && shape.iter().skip(1).filter(|&&length| length != 1).count() <= 1
        && !values.is_empty();
    if !is_one_row_each {
        return Err(Error::Unsuitable(format!("its output has the shape {shape}, which is not one row for each tile")));
    }
    Ok(values.chunks(values.len() / rows).map(Vec::from).collect())
}
