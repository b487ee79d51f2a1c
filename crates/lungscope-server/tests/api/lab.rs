//! A small trained cohort, a server on it, and a client that sends exactly what it is told to.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use lungscope::{Context, Cpu, Diagnose, Diagnosis, Precision, Recipe, Silent, Train};
use lungscope_server::{Review, ReviewPaths, Server};

use lungscope_slide::{MicronsPerPixel, write_svs};
use serde_json::Value;
use tempfile::TempDir;

const CLASSES: [(&str, [u8; 3]); 2] = [("LUAD", [150, 90, 200]), ("LUSC", [160, 90, 190])];

static CPU: LazyLock<Cpu> = LazyLock::new(|| Cpu::new().unwrap());

/// Has `slides`, and in `model` a model that learnt from them and from CEA.
pub static COHORT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("viewer-cohort");
    fs::remove_dir_all(&folder).ok();
    fs::create_dir_all(folder.join("slides")).unwrap();
    let mut sheet = String::from("path,label,patient,CEA\n");
    for patient in 0..24 {
        slide(&folder.join(format!("slides/{patient}.svs")), patient);
        let level = [20, 2][patient % 2] + patient % 5;
        sheet += &format!("slides/{patient}.svs,{},p{patient},{level}\n", CLASSES[patient % 2].0);
    }
    fs::write(folder.join("cohort.csv"), sheet).unwrap();
    let settings = "encoder.name=seeded encoder.input=32 tiles.size=256 tiles.tissue.mode=section trust.ablations=false \
                    split.folds=3 train.epochs=10 train.learners=1 train.rate=0.01 head.projection=32";
    let recipe = Recipe::load("rose", &Vec::from_iter(settings.split_whitespace().map(String::from))).unwrap();
    let job = Train { sheet: folder.join("cohort.csv"), recipe, output: folder.join("model"), ..Train::default() };
    job.run(&context(&folder)).unwrap();
    folder
});

pub fn context(folder: &Path) -> Context<'static> {
    Context {
        cache: folder.join("cache"),
        device: &*CPU,
        precision: Precision::F32,
        placement: Default::default(),
        progress: &Silent,
    }
}

/// Writes a slide of 3 × 2 tiles.
pub fn slide(path: &Path, patient: usize) {
    let paint = |x: u32, y: u32, rgb: &mut [u8]| {
        for (at, pixel) in (0_u32..).zip(rgb.chunks_mut(3)) {
            let cell =
                (at / 2048 * 32 + at % 256 / 8 + 31 * x + 17 * y + 7919 * patient as u32).wrapping_mul(0x9e37_79b1);
            let shade = ((cell ^ cell >> 15).wrapping_mul(0x85eb_ca6b) >> 16) % 70;
            pixel.copy_from_slice(&CLASSES[patient % 2].1.map(|channel| channel - shade as u8));
        }
    };
    write_svs(path, 768, 512, MicronsPerPixel(0.5), paint).unwrap();
}

/// A folder of its own, in which `new.svs` has been diagnosed into `results`.
pub struct Lab(TempDir);

impl Lab {
    pub fn new() -> Self {
        let lab = Self(tempfile::tempdir().unwrap());
        slide(&lab.path("new.svs"), 100);
        lab.diagnose(lab.path("new.svs"), "CEA=21", true);
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn diagnose(&self, slide: PathBuf, marker: &str, is_kept: bool) -> Diagnosis {
        let output = is_kept.then(|| self.path("results"));
        let markers = vec![marker.into()];
        let job = Diagnose { model: COHORT.join("model"), inputs: vec![slide], output, markers, ..Diagnose::default() };
        let mut found = None;
        job.run(&context(self.0.path()), |diagnosis| found = Some(diagnosis.unwrap())).unwrap();
        found.unwrap()
    }

    pub fn serve(&self) -> Client {
        self.serve_with(ReviewPaths { folder: self.path("results"), ..ReviewPaths::default() })
    }

    pub fn serve_with(&self, paths: ReviewPaths) -> Client {
        self.serve_as(paths, |review| review)
    }

    pub fn serve_as(&self, paths: ReviewPaths, change: impl FnOnce(Review) -> Review) -> Client {
        let server = Server::bind(0).unwrap();
        let context = context(self.0.path());
        let review = change(Review::open(paths, &context).unwrap());
        let address = server.address();
        let (host, token) = address.strip_prefix("http://").unwrap().trim_end_matches('/').split_once('/').unwrap();
        std::thread::spawn(move || server.run(&review, None, &context, drop));
        Client { host: host.into(), token: token.into() }
    }
}

pub struct Client {
    pub host: String,
    pub token: String,
}

pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Response {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

impl Client {
    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(&self.host).unwrap()
    }

    /// `start` is the method and the path, and each of `headers` ends its own line.
    pub fn send(&self, start: &str, headers: &str, body: &str) -> Response {
        let mut stream = self.connect();
        let mut bytes = Vec::new();
        // A server that refuses may hang up before it has heard the end.
        stream.write_all(format!("{start} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n{body}").as_bytes()).ok();
        stream.read_to_end(&mut bytes).ok();
        let body = bytes.split_off(bytes.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4);
        let head = String::from_utf8(bytes).unwrap();
        Response { status: head[9..12].parse().unwrap(), head, body }
    }

    pub fn get(&self, path: &str) -> Response {
        self.send(&format!("GET /{}/api/{path}", self.token), &format!("Host: {}\r\n", self.host), "")
    }

    pub fn post(&self, path: &str, body: Value) -> Response {
        let body = body.to_string();
        let headers = format!("Host: {}\r\nContent-Length: {}\r\n", self.host, body.len());
        self.send(&format!("POST /{}/api/{path}", self.token), &headers, &body)
    }
}
