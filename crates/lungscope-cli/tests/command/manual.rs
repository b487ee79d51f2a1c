//! Every command that the README and the docs show, run on the demo's cohort.
//!
//! A command is one line of an `sh` block. One that is written in any other way, or that no test knows how to run,
//! fails a test.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::lab::{Lab, finish, metric};

/// A line of any block that calls one of these is taken for a command.
const PROGRAMS: [&str; 10] =
    ["lungscope", "curl", "cargo", "pip", "python", "python3", "pytest", "npm", "sbatch", "srun"];

/// The commands that need a compiler, Python or the network, each with what checks it.
const CHECKED_ELSEWHERE: [&str; 5] = [
    // This suite itself, which `.ci/run` builds with the same targets as the second command.
    "cargo test --release",
    "cargo build --release --bins --examples",
    // `reference/test_manual.py` runs these two.
    "pip install --target ~/.lungscope/onnxruntime onnxruntime onnxruntime-ep-webgpu",
    "python bench/run.py --sheet lc25000/cohort.csv --bags tcga-lung/bags --series ct/A0001",
    // The reference suite installs the wheel and all of these requirements but OpenVINO and NNCF, which no test needs.
    "pip install -r bench/requirements.txt .",
];

/// The README, and then the docs in order of name. A page may use what an earlier one made.
fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut pages: Vec<_> = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.sort();
    pages.insert(0, root.join("README.md"));
    pages
}

/// Each line of a page's fenced and indented code blocks, after the language of its block, which may be empty.
fn code_lines(page: &str) -> Vec<(String, String)> {
    let mut lines = Vec::new();
    let mut fenced_language = None;
    let mut may_be_indented_code = true;
    for line in page.replace("\\\n", " ").lines() {
        let text = line.trim();
        let is_indented_code = may_be_indented_code && (line.starts_with("    ") || line.starts_with('\t'));
        if text.starts_with("```") || text.starts_with("~~~") {
            fenced_language = match fenced_language {
                None => Some(text.trim_start_matches(['`', '~']).trim().to_owned()),
                Some(_) => None,
            };
        } else if let Some(language) = &fenced_language {
            lines.push((language.clone(), text.to_owned()));
        } else if is_indented_code {
            lines.push((String::new(), text.to_owned()));
        }
        may_be_indented_code = text.is_empty() || is_indented_code;
    }
    lines
}

/// How many times a line calls one of the [`PROGRAMS`] with an argument.
fn calls(line: &str) -> usize {
    if line.starts_with("import ") || line.starts_with("from ") {
        return 0;
    }
    let is_separator = |letter: char| letter.is_whitespace() || "$(;|&!>".contains(letter);
    let words: Vec<_> = line.split(is_separator).filter(|word| !word.is_empty()).collect();
    let is_program = |word: &str| word.rsplit('/').next().is_some_and(|name| PROGRAMS.contains(&name));
    words.windows(2).filter(|pair| is_program(pair[0])).count()
}

/// The commands in a page's code blocks, less those in [`CHECKED_ELSEWHERE`].
#[derive(Default)]
struct Commands {
    /// Each starts with `lungscope` or `curl`.
    runnable: Vec<String>,
    /// Those outside `sh` blocks, of another program, or after a prompt, a variable, a path or another command.
    unrunnable: Vec<String>,
}

impl Commands {
    fn of(page: &str) -> Self {
        let mut commands = Self::default();
        for (language, line) in code_lines(page) {
            let line = line.replace("cargo run --release -- ", "lungscope ");
            let is_shell = language == "sh" && !line.is_empty() && !line.starts_with('#');
            let is_one_call = is_shell && calls(&line) == 1;
            if is_one_call && CHECKED_ELSEWHERE.contains(&line.as_str()) {
                continue;
            }
            if is_one_call && (line.starts_with("lungscope ") || line.starts_with("curl ")) {
                commands.runnable.push(line);
            } else if is_shell || calls(&line) > 0 {
                commands.unrunnable.push(line);
            }
        }
        commands
    }
}

/// A running `lungscope serve`, which is stopped when this is dropped.
struct Server {
    process: Child,
    /// `None` if the binary was built without npm, and so has no viewer.
    address: Option<String>,
}

impl Server {
    fn start(lab: &Lab, arguments: &str) -> Self {
        let messages = std::fs::File::create(lab.path("server.log")).unwrap();
        let process = lab.command(arguments).stdout(Stdio::piped()).stderr(messages).spawn().unwrap();
        let mut server = Self { process, address: None };
        let results = BufReader::new(server.process.stdout.as_mut().unwrap());
        server.address = results.lines().next().transpose().unwrap();
        match &server.address {
            Some(address) => assert!(address.starts_with("http://127.0.0.1:"), "{arguments}: {address}"),
            None => {
                server.process.wait().unwrap();
                let messages = lab.text("server.log");
                assert!(messages.contains("Install Node.js"), "{arguments}: {messages}");
            }
        }
        server
    }

    /// Runs `curl` against this server, which must answer with JSON and a status of success.
    fn curl(&self, arguments: &str) {
        assert!(arguments.starts_with("\"${address}"), "curl {arguments} is not addressed to the viewer");
        let Some(address) = &self.address else {
            // Written directly, because the test harness hides what a passing test prints.
            let notice = format!("not run, as the viewer was built without npm: curl {arguments}\n");
            std::io::stderr().write_all(notice.as_bytes()).unwrap();
            return;
        };
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--noproxy", "*", "--silent", "--show-error", "--fail"]);
        curl.args(shlex::split(&arguments.replace("${address}", address)).unwrap());
        let answer: Value = serde_json::from_str(&finish(0, &mut curl).results).unwrap();
        assert!(answer.is_object() && answer.get("error").is_none(), "curl {arguments}: {answer}");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// Runs a command that ends by itself.
fn run_job(lab: &Lab, line: &str) {
    let (arguments, saved) = line.split_once(" > ").unwrap_or((line, "printed"));
    // These tests have no network for the real encoder.
    let offline = match arguments.split(' ').next() {
        Some("train") if arguments.contains("classical") || arguments.contains("radiomics") => {
            "--encoder seeded --set encoder.input=64 --set head.layer=block3 --overwrite"
        }
        Some("train") => "--encoder seeded --set encoder.input=64 --set train.epochs=1 --overwrite",
        Some("embed") => "--encoder seeded",
        _ => "",
    };
    let mut command = lab.command(&format!("{arguments} {offline}"));
    if arguments.contains("--gpu-check") {
        // ONNX Runtime is hidden. The reference suite runs the check on its providers.
        finish(2, &mut command).says(&["cannot use a GPU: "]);
    } else if arguments.contains("--slurm") {
        // Slurm is hidden, so that nothing is submitted to a real cluster, and an empty cache leaves work to submit.
        // The command must get as far as calling `sbatch`. The reference suite submits to a Slurm of its own.
        command.env("PATH", lab.path("nothing")).env("LUNGSCOPE_CACHE", lab.path("cluster-cache"));
        finish(2, &mut command).says(&["sbatch cannot be run"]);
    } else {
        lab.write(saved, finish(0, &mut command).results);
    }
}

/// Runs the demo, and makes from it the files that the manual's commands name.
fn run_demo_and_write_inputs(lab: &Lab) {
    let demo = lab.run("demo");
    let reports: Vec<_> = demo.results.lines().filter_map(|line| line.trim().strip_prefix("Report: ")).collect();
    assert!(reports.len() == 3 && reports.iter().all(|report| lab.text(report).contains("trained on synthetic data")));
    assert!(demo.results.contains("lungscope serve lungscope-demo\n") && demo.results.contains("lungscope train "));
    assert!(metric(&lab.json("lungscope-demo/evaluation/metrics.json"), "accuracy") > 0.9);

    for (name, part) in [("cohort.csv", "train"), ("external.csv", "test")] {
        let sheet = lab.text(&format!("lungscope-demo/synthetic-{part}.csv"));
        lab.write(name, sheet.replace("slides/", "lungscope-demo/slides/"));
    }
    for name in ["slide.svs", "slides/one.svs"] {
        lab.write(name, lab.bytes("lungscope-demo/slides/synthetic-113.svs"));
    }
    let serum = (0..100).map(|patient| format!("synthetic-{patient:03},{},{}\n", 1 + patient % 7, 9 + patient % 5));
    lab.write("serum.csv", serum.fold("patient,CEA,NSE\n".to_owned(), |table, row| table + &row));
    lab.scan("new-scans/one.nii.gz", 10.0, 0);
    write_targets(lab);
    write_tutorial_data(lab);
}

/// Mutations, a number and survival for each of the demo's patients.
fn write_targets(lab: &Lab) {
    let mutation = |is_mutated| if is_mutated { "mutated" } else { "wild type" };
    let rows = (0..113).map(|patient| {
        let egfr = mutation(patient % 2 == 0);
        let tp53 = mutation(patient % 5 < 2);
        let purity = 20 + patient % 70;
        let months = 1 + patient * 7 % 60;
        let died = u8::from(patient % 4 != 0);
        format!("synthetic-{patient:03},{egfr},{tp53},{purity},{months},{died}\n")
    });
    lab.write(
        "patients.csv",
        rows.fold("patient,EGFR,TP53,purity,months,died\n".to_owned(), |table, row| table + &row),
    );
}

/// The demo's slides, laid out as the tutorial lays out its two public data sets.
fn write_tutorial_data(lab: &Lab) {
    for (sheet, folder) in [("cohort.csv", "lc25000"), ("external.csv", "tmad")] {
        for row in csv::Reader::from_reader(lab.bytes(sheet).as_slice()).deserialize::<HashMap<String, String>>() {
            let row = row.unwrap();
            lab.write(&format!("{folder}/images/{}/{}.svs", row["label"], row["patient"]), lab.bytes(&row["path"]));
        }
    }
}

#[test]
fn the_demo_learns_and_every_command_in_the_manual_runs() {
    let lab = Lab::new();
    run_demo_and_write_inputs(&lab);
    let mut done = HashSet::from(["demo".to_owned()]);
    for page in pages() {
        let mut server = None;
        for line in Commands::of(&std::fs::read_to_string(&page).unwrap()).runnable {
            let (program, arguments) = line.split_once(' ').unwrap();
            if program == "curl" {
                Server::curl(server.as_ref().expect("the page starts a server before it calls one"), arguments);
            } else if arguments.starts_with("serve") {
                drop(server.take());
                server = Some(Server::start(&lab, arguments));
            } else if done.insert(arguments.to_owned()) {
                run_job(&lab, arguments);
            }
        }
    }
    assert!(done.len() > 10, "{done:?}");
}

#[test]
fn no_command_in_the_manual_is_written_so_that_it_would_not_be_run() {
    for page in pages() {
        let Commands { unrunnable, .. } = Commands::of(&std::fs::read_to_string(&page).unwrap());
        let remedy = "Write each as one line of an sh block, starting with `lungscope` or `curl`";
        assert!(unrunnable.is_empty(), "{}: no test would run {unrunnable:?}. {remedy}", page.display());
    }
}

#[test]
fn a_command_is_noticed_in_any_kind_of_block_and_after_any_prefix() {
    let counts = |page: &str| {
        let commands = Commands::of(page);
        (commands.runnable.len(), commands.unrunnable.len())
    };
    assert_eq!(counts("```sh\nlungscope demo \\\n  -o here\ncurl \"${address}api/cases\"\n```"), (2, 0));
    assert_eq!(counts("Run `lungscope demo`.\n\n```python\nimport lungscope as ls\nlungscope.train(1)\n```"), (0, 0));
    assert_eq!(counts("```sh\n# A comment\ncargo run --release -- demo\ncargo test --release\n```"), (1, 0));
    for page in [
        "```text\npip install numpy\n```",
        "```text\ncargo run --release -- demo\n```",
        "```sh\nmake demo\n```",
        "```text\nlungscope demo\n```",
        "```\nlungscope demo\n```",
        "```bash\nlungscope demo\n```",
        "~~~console\n$ lungscope demo\n~~~",
        "Run this:\n\n    lungscope demo\n",
        "```sh\n$ lungscope demo\n```",
        "```sh\nLUNGSCOPE_CACHE=here lungscope demo\n```",
        "```sh\ntarget/release/lungscope demo\n```",
        "```sh\nlungscope demo && lungscope doctor\n```",
        "```text\ncurl \"${address}api/cases\"\n```",
    ] {
        assert_eq!(counts(page), (0, 1), "{page}");
    }
}
