//! A scratch folder with the binary, and ways to fill it.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg32;
use serde_json::Value;

pub const WIDTH: usize = 12;
/// Short training, which is enough for cohorts as easy as these.
pub const QUICK: &str = "--set train.epochs=10 --set train.learners=2 --set head.projection=32 --set train.rate=0.01";

pub type Row = HashMap<String, String>;

pub struct Lab(tempfile::TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub results: String,
    pub messages: String,
}

impl Outcome {
    #[track_caller]
    pub fn says(&self, parts: &[&str]) -> &Self {
        for part in parts {
            assert!(self.messages.contains(part), "\"{part}\" is not in:\n{}", self.messages);
        }
        self
    }

    pub fn objects(&self) -> Vec<Value> {
        self.results.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Lab {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The binary, cut off from the user's caches and devices, and from the network.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lungscope"));
        command.args(shlex::split(arguments).unwrap()).current_dir(self.0.path());
        command.env("LUNGSCOPE_CACHE", self.path(".cache")).env("HF_HUB_CACHE", self.path(".hub"));
        command.env("LUNGSCOPE_ONNXRUNTIME", self.path(".runtime"));
        // A model records its date, which must not change between two runs that are compared.
        command.env("HF_HUB_OFFLINE", "1").env("SOURCE_DATE_EPOCH", "1800000000");
        command
    }

    #[track_caller]
    pub fn expect(&self, status: i32, arguments: &str) -> Outcome {
        finish(status, &mut self.command(arguments))
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        self.expect(0, arguments)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.bytes(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.bytes(name)).unwrap()
    }

    /// The `metrics.json` of a folder. Fails unless the library's `Metrics` reads all of it, and writes it back the same.
    pub fn metrics(&self, folder: &str) -> Value {
        let written = self.json(&format!("{folder}/metrics.json"));
        let typed = lungscope::Metrics::read(&self.path(folder)).unwrap();
        let rewritten: Value = serde_json::from_str(&serde_json::to_string(&typed).unwrap()).unwrap();
        assert!(rewritten == written, "{folder}/metrics.json changes when it is read and written again");
        written
    }

    pub fn rows(&self, name: &str) -> Vec<Row> {
        csv::Reader::from_path(self.path(name)).unwrap().deserialize().map(Result::unwrap).collect()
    }

    pub fn edit(&self, name: &str, change: impl Fn(String) -> String) {
        self.write(name, change(self.text(name)));
    }

    /// Writes a bag of noise. Every third tile has `signal` added, as a tumour fills part of a slide.
    pub fn bag(&self, name: &str, tiles: usize, signal: &[f32], seed: u64) {
        let signals: Vec<_> = (0..tiles).map(|tile| if tile % 3 == 0 { signal.to_vec() } else { Vec::new() }).collect();
        self.bag_of(name, &signals, seed);
    }

    /// The same with a signal for each tile.
    pub fn bag_of(&self, name: &str, signals: &[Vec<f32>], seed: u64) {
        let tiles = signals.len();
        let mut random = Pcg32::seed_from_u64(seed);
        let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({tiles}, {WIDTH}), }}");
        let mut bytes = [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes()].concat();
        for at in 0..tiles * WIDTH {
            let signal = signals[at / WIDTH].get(at % WIDTH).unwrap_or(&0.0);
            bytes.extend((random.sample::<f32, _>(StandardNormal) + signal).to_le_bytes());
        }
        self.write(name, bytes);
    }

    /// Writes `<name>.csv` and its bags: patients take the labels in turn, and every fourth has two cases.
    pub fn cohort(&self, name: &str, labels: &[&str], patients: usize) {
        let mut sheet = String::from("path,label,patient\n");
        for patient in 0..patients {
            let class = patient % labels.len();
            for case in 0..1 + usize::from(patient % 4 == 0) {
                let path = format!("{name}/{patient:03}.{case}.npy");
                let seed = path.bytes().fold(0, |seed: u64, byte| seed.wrapping_mul(131) + u64::from(byte));
                self.bag(&path, 12 + patient % 7, &signal_of(class), seed);
                sheet += &format!("{path},{},{name}-{patient:03}\n", labels[class]);
            }
        }
        self.write(&format!("{name}.csv"), sheet);
    }

    /// Writes a slide of `side` pixels with blotches of `colour` on glass, where `has_tissue` says.
    pub fn slide(&self, name: &str, side: u32, colour: [u8; 3], has_tissue: impl Fn(u32, u32) -> bool + Sync) {
        self.painted(name, side, |x, y| has_tissue(x, y).then_some(colour));
    }

    /// The same with a colour, or glass, for each tile.
    pub fn painted(&self, name: &str, side: u32, colour: impl Fn(u32, u32) -> Option<[u8; 3]> + Sync) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let seed = name.bytes().fold(0, |seed: u64, byte| seed.wrapping_mul(131).wrapping_add(byte.into()));
        let paint = |x, y, rgb: &mut [u8]| {
            let mut random = Pcg32::seed_from_u64(seed ^ u64::from(x * 7 + y));
            let shades: Vec<u8> = (0..32 * 32).map(|_| random.random_range(0..70)).collect();
            let Some(colour) = colour(x, y) else { return };
            for (at, pixel) in rgb.chunks_mut(3).enumerate() {
                pixel.copy_from_slice(&colour.map(|channel| channel - shades[at / 256 / 8 * 32 + at % 256 / 8]));
            }
        };
        lungscope_slide::write_svs(&self.path(name), side, side, lungscope_slide::MicronsPerPixel(0.5), paint).unwrap();
    }
}

#[track_caller]
pub fn finish(status: i32, command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let [results, messages] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    let outcome = Outcome { status: output.status.code().unwrap(), results, messages };
    assert_eq!(outcome.status, status, "{command:?}\n{}{}", outcome.results, outcome.messages);
    outcome
}

pub fn signal_of(class: usize) -> Vec<f32> {
    (0..WIDTH).map(|feature| if feature / 2 == class { 3.0 } else { 0.0 }).collect()
}

pub fn metric(metrics: &Value, name: &str) -> f64 {
    metrics[name]["value"].as_f64().unwrap_or_else(|| panic!("{name} has no value"))
}
