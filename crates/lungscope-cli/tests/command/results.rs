//! No job loses another's results, or files one patient's under another's name.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::lab::{Lab, QUICK, signal_of};

const LOCK: &str = ".lungscope.lock";

/// Has a model of ADC and SCC in `run`, a labelled `external.csv`, and `a.npy`, `b.npy` and `c.npy`.
fn trained() -> Lab {
    let lab = Lab::new();
    lab.cohort("cohort", &["ADC", "SCC"], 20);
    lab.cohort("external", &["ADC", "SCC"], 6);
    lab.run(&format!("train cohort.csv -o run {QUICK}"));
    for (number, name) in ["a.npy", "b.npy", "c.npy"].into_iter().enumerate() {
        lab.bag(name, 15, &signal_of(number % 2), number as u64);
    }
    lab
}

impl Lab {
    /// Some columns of a table, as one text for each row.
    fn cells(&self, table: &str, columns: &[&str]) -> Vec<String> {
        let line = |row: &crate::lab::Row| Vec::from_iter(columns.iter().map(|column| row[*column].as_str())).join(",");
        self.rows(table).iter().map(line).collect()
    }

    /// Holds the folder as a running job does.
    fn occupy(&self, folder: &str) -> File {
        self.write(&format!("{folder}/{LOCK}"), "");
        let lock = File::open(self.path(folder).join(LOCK)).unwrap();
        lock.lock().unwrap();
        lock
    }

    fn start(&self, arguments: &str) -> Child {
        self.command(arguments).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Returns once the job has said that it waits.
    fn start_waiting(&self, arguments: &str) -> Child {
        let mut job = self.start(arguments);
        let mut messages = BufReader::new(job.stderr.as_mut().unwrap()).lines();
        assert!(messages.any(|line| line.unwrap().contains("Waiting for it to end")), "{arguments}");
        job
    }
}

#[test]
fn the_table_holds_every_diagnosis_of_every_run_and_model() {
    let lab = trained();
    lab.cohort("others", &["SCC", "SCLC"], 20);
    lab.run(&format!("train others.csv -o other {QUICK}"));
    lab.write("first.csv", "path,patient,label\nb.npy,007,squamous cell carcinoma\na.npy,=Smith,ADC\n");
    lab.run("diagnose run first.csv -o out");
    let first = lab.rows("out/predictions.csv");
    lab.run("diagnose other c.npy -o out");
    let table = || lab.cells("out/predictions.csv", &["case", "patient", "label"]);
    assert_eq!(table(), ["b,007,SCC", "a,'=Smith,ADC", "c,,"]);
    let rows = lab.rows("out/predictions.csv");
    assert!(first.iter().zip(&rows).all(|(then, now)| then.iter().all(|(column, cell)| now[column] == *cell)));
    assert!(rows[0]["p_SCLC"].is_empty() && rows[2]["p_ADC"].is_empty() && !rows[2]["p_SCLC"].is_empty());

    // A case that is diagnosed again has one row, and keeps its patient.
    lab.run("diagnose run b.npy -o out");
    assert_eq!(table(), ["a,'=Smith,ADC", "c,,", "b,007,SCC"]);
    fs::remove_file(lab.path("out/sources.jsonl")).unwrap();
    lab.write("out/printed.json", lab.run("diagnose run a.npy --json").results);
    lab.run("diagnose other c.npy -o out");
    assert_eq!(table(), ["a,'=Smith,ADC", "b,007,SCC", "c,,"]);
}

#[test]
fn any_later_run_completes_the_tables_that_a_killed_one_left() {
    let lab = trained();
    lab.run("diagnose run a.npy -o out");
    lab.write("out/verdicts.jsonl", r#"{"case":"a","reader":"AB","label":"SCC","time":0}"#);
    let before = lab.bytes("out/predictions.csv");
    lab.write("second.csv", "path,patient\nb.npy,Jones\n");
    lab.run("diagnose run second.csv -o out");
    let with_readers = || lab.cells("out/predictions_with_readers.csv", &["case", "patient", "reader_AB"]);
    assert_eq!(with_readers(), ["a,,SCC", "b,Jones,"]);

    // As if it had died after its last report.
    lab.write("out/predictions.csv", before);
    lab.write("out/predictions_with_readers.csv", "");
    lab.write(&format!("out/{LOCK}"), "");
    lab.expect(1, "diagnose run gone.npy -o out");
    assert_eq!(lab.cells("out/predictions.csv", &["case", "patient"]), ["a,", "b,Jones"]);
    assert_eq!(with_readers(), ["a,,SCC", "b,Jones,"]);
    assert!(!lab.path("out").join(LOCK).exists());
}

#[test]
fn the_readers_table_follows_a_cohort_that_is_tested_again() {
    let lab = trained();
    lab.run("evaluate run external.csv -o test");
    lab.write("test/verdicts.jsonl", r#"{"case":"001.0","reader":"AB","label":"SCC","time":0}"#);
    lab.edit("external.csv", |sheet| sheet + "a.npy,ADC,Smith\n");
    lab.run("evaluate run external.csv -o test");
    let [plain, with_readers] = ["predictions", "predictions_with_readers"]
        .map(|table| lab.cells(&format!("test/{table}.csv"), &["case", "patient", "p_ADC"]));
    assert!(plain == with_readers && plain.len() == 9);
}

#[test]
fn another_file_at_the_same_place_costs_the_earlier_patient_nothing() {
    let lab = trained();
    let scan = |bag: &str, patient: &str| {
        lab.write("scan.npy", lab.bytes(bag));
        lab.write("today.csv", format!("path,patient\nscan.npy,{patient}\n"));
        lab.run("diagnose run today.csv -o out");
        let rows = lab.rows("out/predictions.csv");
        let in_json = |row: &crate::lab::Row| lab.json(&format!("out/{}.json", row["case"]))["prediction"].take();
        assert!(rows.iter().all(|row| in_json(row) == *row["prediction"]));
        assert_eq!(rows.last().unwrap()["case"], "scan");
        lab.cells("out/predictions.csv", &["patient", "prediction"])
    };
    assert_eq!(scan("a.npy", "Smith"), ["Smith,ADC"]);
    assert_eq!(scan("b.npy", "Jones"), ["Smith,ADC", "Jones,SCC"]);
    assert_eq!(scan("a.npy", "Smith"), ["Jones,SCC", "Smith,ADC"]);
    assert_eq!(lab.contents("out").keys().filter(|name| name.ends_with(".html")).count(), 2);
}

#[test]
fn the_same_file_under_another_patient_is_another_case() {
    let lab = trained();
    for patient in ["Smith", "Jones", "smith", "Jones"] {
        lab.write("today.csv", format!("path,patient\na.npy,{patient}\n"));
        lab.run("diagnose run today.csv -o out");
    }
    assert_eq!(lab.cells("out/predictions.csv", &["case", "patient"]), ["a,smith", "a-2,Jones"]);
}

#[test]
fn namesakes_keep_their_ids_whichever_are_diagnosed_with_them() {
    let lab = trained();
    for (bag, folder) in [("a.npy", "Smith"), ("b.npy", "Jones"), ("c.npy", "Brown")] {
        lab.write(&format!("new/{folder}/ct.npy"), lab.bytes(bag));
    }
    let ids = |inputs: &str| -> Vec<_> {
        let answers = lab.run(&format!("diagnose run {inputs} -o out --json")).objects();
        answers.iter().map(|answer| answer["case"].as_str().unwrap().to_owned()).collect()
    };
    assert_eq!([ids("new/Smith"), ids("new/Jones")], [["ct"], ["ct-2"]]);
    assert_eq!(ids("new"), ["Brown_ct", "ct-2", "ct"]);
    assert_eq!(ids("new/Brown"), ["Brown_ct"]);
    assert_eq!(lab.cells("out/predictions.csv", &["case", "patient"]), ["ct-2,", "ct,", "Brown_ct,"]);
}

#[test]
fn a_job_that_would_replace_results_is_refused_while_the_folder_is_in_use() {
    let lab = trained();
    lab.run(&format!("train cohort.csv -o twin {QUICK}"));
    let _running = lab.occupy("out");
    for job in [
        "train cohort.csv --overwrite",
        "train cohort.csv --shard 1/2",
        "train cohort.csv --slurm",
        "evaluate run external.csv",
        "score run/predictions.csv",
        "compare run twin",
        "demo",
    ] {
        lab.expect(2, &format!("{job} -o out")).says(&["out: is in use by another job"]);
    }
    assert!(lab.contents("out").keys().eq([LOCK]));
}

#[test]
fn diagnose_waits_its_turn_and_then_adds_to_what_it_finds_or_is_refused() {
    let lab = trained();
    let running = lab.occupy("out");
    let jobs = ["a", "b", "c"].map(|case| lab.start_waiting(&format!("diagnose run {case}.npy -o out")));
    assert!(lab.contents("out").keys().eq([LOCK]));
    drop(running);
    assert!(jobs.into_iter().all(|mut job| job.wait().unwrap().success()));
    assert_eq!(lab.rows("out/predictions.csv").len(), 3);

    let running = lab.occupy("test");
    let mut job = lab.start_waiting("diagnose run a.npy -o test");
    lab.write("test/metrics.json", "{}");
    drop(running);
    assert_eq!(job.wait().unwrap().code(), Some(2));
}

#[test]
fn of_jobs_that_race_only_the_one_whose_results_stand_succeeds() {
    let lab = trained();
    lab.run("sheet cohort --table cohort.csv -o expected.csv");
    for round in 0..3 {
        let train = |seed| format!("train cohort.csv -o race{round} {QUICK} --set train.seed={}", 700 + seed);
        let jobs = [0, 1].map(|seed| lab.start(&train(seed)));
        let won = jobs.map(|job| job.wait_with_output().unwrap().status.success());
        let recipe = lab.text(&format!("race{round}/recipe.toml"));
        assert_eq!(won, [700, 701].map(|seed| recipe.contains(&format!("seed = {seed}"))));

        let jobs = [(); 4].map(|()| lab.start(&format!("sheet cohort --table cohort.csv -o sheet{round}.csv")));
        let won = jobs.map(|job| job.wait_with_output().unwrap().status.success());
        assert_eq!(won.iter().filter(|won| **won).count(), 1);
    }
}

#[test]
fn of_namesakes_that_are_embedded_or_tiled_at_once_only_the_one_that_is_kept_succeeds() {
    let lab = Lab::new();
    let slides = ["Smith/scan.svs", "Jones/scan.svs"];
    slides.iter().for_each(|slide| lab.slide(slide, 1024, [190, 110, 170], |_, _| true));
    for job in ["embed -o out --encoder seeded --precision f32", "tile -o tiles"] {
        let jobs = slides.map(|slide| lab.start(&format!("{job} {slide}")));
        let statuses = jobs.map(|job| job.wait_with_output().unwrap().status.code().unwrap());
        assert!(statuses == [0, 1] || statuses == [1, 0], "{job}: {statuses:?}");
        for (slide, status) in slides.into_iter().zip(statuses) {
            lab.expect(status, &format!("{job} {slide}"));
        }
    }
    assert!(lab.contents("tiles").keys().eq(["scan.h5", "scan.preview.png"]));
    assert!(lab.contents("out").keys().eq(["scan.h5"]));
}

#[test]
fn shards_run_side_by_side_and_keep_other_jobs_out() {
    let lab = trained();
    let shard = lab.occupy("shared");
    shard.unlock().and_then(|()| shard.lock_shared()).unwrap();
    let train = format!("train cohort.csv -o shared {QUICK}");
    let jobs = [1, 2, 3].map(|number| lab.start(&format!("{train} --shard {number}/3")));
    assert!(jobs.into_iter().all(|job| job.wait_with_output().unwrap().status.success()));
    lab.expect(2, &train).says(&["in use"]);
    drop(shard);
    lab.run(&train);
    assert!(lab.contents("shared") == lab.contents("run"));
}

#[test]
fn no_job_replaces_another_kinds_results() {
    let lab = trained();
    lab.run(&format!("train cohort.csv -o twin {QUICK}"));
    for job in ["diagnose run a.npy -o diagnoses", "compare run twin -o compared", "evaluate run external.csv -o test"]
    {
        lab.run(job);
    }
    for folder in ["diagnoses", "compared"] {
        let before = lab.contents(folder);
        for job in ["train cohort.csv --overwrite", "evaluate run external.csv", "score run/predictions.csv"] {
            lab.expect(2, &format!("{job} -o {folder}")).says(&["which this would replace"]);
        }
        assert!(lab.contents(folder) == before);
    }
    lab.expect(2, "train cohort.csv -o test").says(&["a cohort's results", "--overwrite"]);
    lab.expect(2, "train gone.csv -o new/run");
    assert!(!lab.path("new").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn jobs_work_on_a_file_system_without_locks() {
    let lab = trained();
    lab.write("no-locks.c", "#include <errno.h>\nint flock(int file, int how) { errno = ENOSYS; return -1; }\n");
    let mut compiler = std::process::Command::new("cc");
    crate::lab::finish(
        0,
        compiler.args(["-shared", "-fPIC", "no-locks.c", "-o", "no-locks.so"]).current_dir(lab.path("")),
    );
    // With locks, this would keep the first of them out.
    let _running = lab.occupy("again");
    let train = format!("train cohort.csv -o again {QUICK}");
    for job in [&format!("{train} --shard 1/2"), &train, "diagnose run a.npy -o out", "diagnose run b.npy -o out"] {
        crate::lab::finish(0, lab.command(job).env("LD_PRELOAD", lab.path("no-locks.so")));
    }
    assert!(lab.contents("again") == lab.contents("run"));
    assert_eq!(lab.rows("out/predictions.csv").len(), 2);
}

#[test]
fn a_synthetic_model_is_named_with_each_answer_and_the_cases_are_not_called_synthetic() {
    let lab = trained();
    lab.run(&format!("train cohort.csv -o toy {QUICK} --set synthetic=true"));
    for (model, is_synthetic) in [("toy", true), ("run", false)] {
        let printed = [
            format!("inspect {model}"),
            format!("diagnose {model} a.npy -o out"),
            format!("evaluate {model} external.csv -o test"),
        ];
        let printed = printed.map(|job| lab.run(&job).results);
        for text in printed.into_iter().chain(["out/a.html", "test/report.html"].map(|page| lab.text(page))) {
            assert_eq!(text.contains("trained on synthetic data"), is_synthetic, "{model}");
            assert!(!text.contains("Synthetic data"));
        }
        let inspected = lab.run(&format!("inspect {model} --json")).objects().remove(0);
        for found in [inspected, lab.json("out/a.json"), lab.json("test/metrics.json")] {
            assert_eq!(found["synthetic_model"], is_synthetic);
        }
    }
}

#[test]
fn a_case_whose_json_is_damaged_keeps_its_row() {
    let lab = Lab::new();
    lab.write("model.safetensors", crate::stored::stored("format-3/model.safetensors"));
    (0..2).for_each(|case| lab.bag(&format!("{case}.npy"), 12, &[], case));
    lab.run("diagnose model.safetensors 0.npy -o out");
    let row = lab.rows("out/predictions.csv").remove(0);
    lab.write("out/0.json", "{");
    lab.run("diagnose model.safetensors 1.npy -o out");
    let rows = lab.rows("out/predictions.csv");
    assert_eq!((rows.len(), &rows[0]), (2, &row));
}
