//! Long commands that are killed, run out of disk, lose a slide or share a cache.
#![cfg(unix)]

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

use crate::lab::Lab;

type Files = BTreeMap<String, Vec<u8>>;

/// A command that writes to `out`, and what it does when nothing goes wrong.
struct Trial {
    lab: Lab,
    command: String,
    expected: Files,
    cached: Vec<String>,
    duration: Duration,
}

impl Trial {
    fn of(command: &str) -> Self {
        let lab = Lab::new();
        lab.small_slides(12);
        if command.contains("model") {
            let sheet = lab.text("slides.csv");
            let rows: Vec<_> = sheet.lines().collect();
            lab.write("earlier.csv", rows[..9].join("\n"));
            lab.write("slides.csv", [&rows[..1], &rows[9..]].concat().join("\n"));
            lab.run(&format!("train earlier.csv -o model {} --cache other", Lab::HEADS));
        }
        // The other precisions take longer to prepare than all the rest.
        let command = format!("{command} -o out --precision f32");
        let start = Instant::now();
        lab.run(&command);
        let duration = start.elapsed();
        let cached = lab.contents(".cache").into_keys().collect();
        Self { expected: results(&lab, "out"), lab, command, cached, duration }
    }

    fn start_afresh(&self) {
        for folder in ["out", ".cache"] {
            fs::remove_dir_all(self.lab.path(folder)).ok();
        }
    }

    fn spawn(&self, command: &str) -> Child {
        self.lab.command(command).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Limits the size of every file to so many blocks. A write past the limit fails or, if that `is_fatal`, kills the
    /// process.
    fn with_room_for(&self, blocks: u32, is_fatal: bool, options: &str) -> Output {
        let command = self.lab.command(&format!("{} {options}", self.command));
        let mut shell = Command::new("sh");
        let trap = if is_fatal { "" } else { "trap '' XFSZ;" };
        shell.arg("-c").arg(format!("{trap} ulimit -c 0; ulimit -f {blocks}; exec \"$@\"")).arg("sh");
        shell.arg(command.get_program()).args(command.get_args()).current_dir(self.lab.path(""));
        shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?)))).output().unwrap()
    }

    fn is_finished(&self) -> bool {
        self.lab.path("out/model.safetensors").exists()
    }

    /// Checks that each result that exists is complete, and that the model exists only if all the others do.
    #[track_caller]
    fn check_nothing_is_half_done(&self) {
        let found = results(&self.lab, "out");
        for (name, expected) in &self.expected {
            assert!(found.get(name).map_or(!self.is_finished(), |found| found == expected), "{}: {name}", self.command);
        }
    }

    /// Also checks that nothing else is left, in the output or in the cache.
    #[track_caller]
    fn check_running_again_finishes(&self) {
        self.lab.run(&format!("{} {}", self.command, if self.is_finished() { "--overwrite" } else { "" }));
        let found = results(&self.lab, "out");
        assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(self.expected.keys()), "{}", self.command);
        self.check_nothing_is_half_done();
        assert_eq!(Vec::from_iter(self.lab.contents(".cache").into_keys()), self.cached, "{}", self.command);
    }

    fn survives_kills(&self, random: &mut Pcg32) {
        self.start_afresh();
        for _ in 0..4 {
            let mut child = self.spawn(&self.command);
            std::thread::sleep(self.duration.mul_f64(random.random_range(0.05..0.6)));
            child.kill().and_then(|()| child.wait()).unwrap();
            self.check_nothing_is_half_done();
        }
        self.check_running_again_finishes();
    }

    /// Raises the size limit until the command succeeds, so that one kind of file after another is cut short.
    fn survives_a_full_disk(&self, is_fatal: bool) {
        self.start_afresh();
        let outcomes = (0..).map(|step| self.with_room_for(1 << (2 * step), is_fatal, ""));
        let failures = outcomes.take_while(|outcome| !outcome.status.success()).map(|outcome| {
            let messages = String::from_utf8_lossy(&outcome.stderr);
            let status = outcome.status.code();
            let is_explained = matches!(status, Some(1 | 2)) && messages.contains("free space");
            assert!(if is_fatal { status.is_none() } else { is_explained }, "{}: {messages}", self.command);
            // The table of all cases lists those that are done, as the exit status says.
            if status == Some(1) && self.command.starts_with("diagnose") {
                fs::remove_file(self.lab.path("out/predictions.csv")).ok();
            }
            self.check_nothing_is_half_done();
        });
        assert!(failures.count() > 0);
        self.check_running_again_finishes();
    }

    fn survives_sharing_its_cache(&self) {
        self.start_afresh();
        for child in [self.spawn(&self.command), self.spawn(&self.command.replace("-o out", "-o twin"))] {
            let outcome = child.wait_with_output().unwrap();
            assert!(outcome.status.success(), "{}", String::from_utf8_lossy(&outcome.stderr));
        }
        assert!(["out", "twin"].iter().all(|folder| results(&self.lab, folder) == self.expected), "{}", self.command);
        assert_eq!(Vec::from_iter(self.lab.contents(".cache").into_keys()), self.cached);
    }

    fn survives_losing_a_slide(&self, random: &mut Pcg32) {
        self.start_afresh();
        let slide = self.lab.path("slides/9.svs");
        let away = self.lab.path("away");
        let child = self.spawn(&self.command);
        std::thread::sleep(self.duration.mul_f64(random.random_range(0.0..0.4)));
        fs::rename(&slide, &away).unwrap();
        let outcome = child.wait_with_output().unwrap();
        let messages = String::from_utf8_lossy(&outcome.stderr);
        let status = outcome.status.code();
        assert!(status == Some(0) || matches!(status, Some(1 | 2)) && messages.contains("9.svs"), "{messages}");
        fs::rename(away, slide).unwrap();
        self.check_running_again_finishes();
    }
}

fn results(lab: &Lab, folder: &str) -> Files {
    let mut files = lab.contents(folder);
    // `diagnose` adds to this journal, in any order, each time that it runs.
    if !files.contains_key("metrics.json") && !files.contains_key("splits.csv") {
        files.remove("sources.jsonl");
    }
    files
}

fn survives_every_fault(command: &str) {
    let trial = Trial::of(command);
    let mut random = Pcg32::seed_from_u64(command.len() as u64);
    trial.survives_kills(&mut random);
    trial.survives_a_full_disk(true);
    trial.survives_a_full_disk(false);
    trial.survives_sharing_its_cache();
    trial.survives_losing_a_slide(&mut random);
}

#[test]
fn tile_survives_every_fault() {
    survives_every_fault("tile slides.csv --images");
}

#[test]
fn embed_survives_every_fault() {
    survives_every_fault("embed slides.csv --encoder seeded");
}

#[test]
fn training_heads_survives_every_fault() {
    survives_every_fault(&format!("train slides.csv {}", Lab::HEADS));
}

#[test]
fn training_networks_survives_every_fault() {
    survives_every_fault(&format!("train slides.csv {} --set split.by_site=false", Lab::NETWORKS));
}

/// A run may find a file that it cached replaced by that of another run, so the two must be the same.
#[test]
fn cached_tiles_are_the_same_whichever_thread_finishes_first() {
    let lab = Lab::new();
    lab.small_slides(12);
    let [one, many] = [1, 8].map(|threads| {
        let options = format!("--threads {threads} --cache cache-{threads} -o out-{threads} --precision f32");
        lab.run(&format!("train slides.csv {} --set split.by_site=false {options}", Lab::NETWORKS));
        lab.contents(&format!("cache-{threads}/tiles"))
    });
    assert!(one.len() == 12 && one == many);
}

#[test]
fn evaluate_survives_every_fault() {
    survives_every_fault("evaluate model slides.csv");
}

#[test]
fn diagnose_survives_every_fault() {
    survives_every_fault("diagnose model slides.csv");
}

#[test]
fn a_cache_with_no_room_for_one_slide_stops_training_rather_than_leave_it_out() {
    let trial = Trial::of(&format!("train slides.csv {}", Lab::HEADS));
    let entry = trial.cached.iter().find(|name| name.starts_with("features/")).unwrap();
    let entry = trial.lab.path(&format!(".cache/{entry}"));
    fs::remove_file(&entry).and_then(|()| fs::create_dir(&entry)).unwrap();
    trial.lab.expect(2, &format!("{} --overwrite", trial.command)).says(&["cannot be written"]);
    assert!(results(&trial.lab, "out") == trial.expected);
}

#[test]
fn a_model_is_not_lost_or_given_anothers_results_while_it_is_replaced() {
    let trial = Trial::of(&format!("train slides.csv {}", Lab::HEADS));
    let model = &trial.expected["model.safetensors"];
    let mut outcomes = (0..).map(|step| trial.with_room_for(1 << step, false, "--overwrite --set train.seed=1"));
    while !outcomes.next().unwrap().status.success() {
        assert!(trial.lab.contents("out").values().any(|bytes| bytes == model));
        if trial.is_finished() {
            trial.check_nothing_is_half_done();
        }
    }
    let replaced = results(&trial.lab, "out");
    assert!(replaced.keys().eq(trial.expected.keys()) && replaced["model.safetensors"] != *model);
}

#[test]
fn a_slide_replaced_under_its_name_size_and_date_is_read_again() {
    let lab = Lab::new();
    // Large enough that the cache only samples them.
    let [first, second] = [("first.svs", [190, 110, 170]), ("second.svs", [220, 130, 150])].map(|(name, colour)| {
        lab.slide(name, 2560, colour, |_, _| true);
        lab.bytes(name)
    });
    let size = first.len().max(second.len()) as u64;
    let date = std::time::SystemTime::now();
    let embed = |bytes: &[u8], cache: &str| {
        lab.write("slide.svs", bytes);
        let file = File::options().write(true).open(lab.path("slide.svs")).unwrap();
        file.set_len(size.max(600_000)).and_then(|()| file.set_modified(date)).unwrap();
        lab.run(&format!("embed slide.svs -o out --encoder seeded --set encoder.input=64 --cache {cache}"));
        lab.bytes("out/slide.h5")
    };
    let [old, new, fresh] = [embed(&first, "used"), embed(&second, "used"), embed(&second, "fresh")];
    assert!(new != old && new == fresh);
}
