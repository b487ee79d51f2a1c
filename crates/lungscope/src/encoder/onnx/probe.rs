//! Lists and tries devices in another process, since a driver or a provider can crash or hang.

use std::error::Error;
use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use lungscope_onnx::{OnnxEncoder, Plan, Target};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::context::Context;
use crate::base::text::duration;
use crate::encoder::Encoding;

const LISTING_TIME: Duration = Duration::from_secs(60);
/// TensorRT takes minutes to compile a large transformer.
const TRIAL_TIME: Duration = Duration::from_secs(1200);
const TICK: Duration = Duration::from_millis(10);

/// Each device, and what is wrong with any plug-in.
type Devices = (Vec<Target>, Vec<String>);

/// What the other process prints: the devices or, given the file of a plan, its tiles a second.
pub fn probe(plan: Option<&Path>) -> String {
    fn line(outcome: Result<impl Serialize, Box<dyn Error>>) -> String {
        serde_json::to_string(&outcome.map_err(|cause| cause.to_string())).expect("it is plain data")
    }
    plan.map_or_else(|| line(Target::all().map_err(Into::into)), |plan| line(time(plan)))
}

fn time(plan: &Path) -> Result<f64, Box<dyn Error>> {
    let plan: Plan = serde_json::from_slice(&fs::read(plan)?)?;
    let side = plan.exact.side;
    Ok(Encoding::of_onnx(OnnxEncoder::open(plan)?, None).rate(side)?)
}

/// It asks once. Fails with the cause.
pub(crate) fn devices(context: &Context) -> Result<Devices, String> {
    static DEVICES: OnceLock<Result<Devices, String>> = OnceLock::new();
    let ask =
        || ask(None, LISTING_TIME, context).map_err(|cause| format!("ONNX Runtime cannot list its devices: {cause}"));
    DEVICES.get_or_init(ask).clone()
}

/// Tiles a second under a `plan`. Fails with the cause.
pub(super) fn rate(plan: &Plan, context: &Context) -> Result<f64, String> {
    let file = tempfile::NamedTempFile::new().map_err(|cause| cause.to_string())?;
    serde_json::to_writer(std::io::BufWriter::new(&file), plan).map_err(|cause| cause.to_string())?;
    ask(Some(file.path().as_os_str()), TRIAL_TIME, context)
}

/// A process that ends with the job, even if that is stopped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn ask<T: DeserializeOwned>(plan: Option<&OsStr>, allowed: Duration, context: &Context) -> Result<T, String> {
    let run = || -> Result<Result<T, String>, Box<dyn Error>> {
        let (program, arguments) = context.placement.program.split_first().ok_or("there is no command to ask")?;
        // A pipe would fill up with whatever a driver prints.
        let mut output = tempfile::tempfile()?;
        let mut command = Command::new(program);
        command.args(arguments).arg("probe").args(plan);
        command.arg(format!("--threads={}", rayon::current_num_threads())).arg("--cache").arg(&context.cache);
        let mut process =
            Process(command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null()).spawn()?);
        let start = Instant::now();
        let status = loop {
            match process.0.try_wait()? {
                Some(status) => break status,
                None if start.elapsed() > allowed => return Err(format!("it took over {}", duration(allowed)).into()),
                None => thread::sleep(TICK),
            }
            // This is where a job can be stopped.
            context.progress.advance(0);
        };
        let mut printed = Vec::new();
        output.rewind().and_then(|()| output.read_to_end(&mut printed))?;
        let answer = printed.split(|&byte| byte == b'\n').find_map(|line| serde_json::from_slice(line).ok());
        Ok(answer.filter(|_| status.success()).ok_or_else(|| format!("it crashed ({status})"))?)
    };
    run().map_err(|cause| cause.to_string())?
}
