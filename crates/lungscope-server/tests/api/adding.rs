//! Cases that the server adds to a folder: scans that are given a seed, and slides that a scanner finishes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use lungscope::{Demo, Diagnose, Diagnosis, Supplements};
use lungscope_server::{Review, ReviewPaths, Watch};
use serde_json::{Value, json};

use crate::lab::{COHORT, Client, Lab, context, slide};

static CT_DEMO: LazyLock<PathBuf> = LazyLock::new(|| {
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join("viewer-ct");
    fs::remove_dir_all(&output).ok();
    Demo { output: output.clone(), recipe: "ct".into() }.run(&context(&output)).unwrap();
    output
});

impl Lab {
    /// Copies one of the demo's test scans to `name`, and gives the seed of its nodule.
    fn scan(&self, name: &str, number: usize) -> [f64; 3] {
        let sheet = fs::read_to_string(CT_DEMO.join("synthetic-test.csv")).unwrap();
        let cells: Vec<_> = sheet.lines().nth(1 + number).unwrap().split(',').collect();
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::copy(CT_DEMO.join(cells[0]), self.path(name)).unwrap();
        [4, 5, 6].map(|column| cells[column].parse().unwrap())
    }

    fn serve_scans(&self, input: &str) -> Client {
        let model = Some(CT_DEMO.join("model"));
        self.serve_with(ReviewPaths { folder: self.path("seeded"), model, slides: vec![self.path(input)] })
    }

    /// The case, patient and label of each row.
    fn table(&self, name: &str) -> Vec<String> {
        let table = fs::read_to_string(self.path(name)).unwrap();
        table.lines().skip(1).map(|row| Vec::from_iter(row.split(',').take(3)).join(",")).collect()
    }
}

impl Client {
    /// The key, job, patient and label of each case.
    fn listed(&self) -> Vec<String> {
        let line = |case: &Value| ["key", "job", "patient", "label"].map(|name| case[name].as_str().unwrap()).join(",");
        self.get("cases").json()["cases"].as_array().unwrap().iter().map(line).collect()
    }

    fn save(&self, key: &str, seed: [f64; 3]) -> Value {
        self.post(&format!("cases/{key}/diagnosis"), json!({ "seed": seed })).json()["key"].take()
    }
}

#[test]
fn a_saved_seed_keeps_the_scans_id_patient_label_and_columns() {
    let lab = Lab::new();
    let [smith, jones] = [lab.scan("Smith/ct.nii.gz", 0), lab.scan("Jones/ct.nii.gz", 1)];
    let sheet = "path,patient,label,specimen\nSmith/ct.nii.gz,P1,ADC,TBB\nJones/ct.nii.gz,P2,SCC,TBNA\n";
    fs::write(lab.path("scans.csv"), sheet).unwrap();
    let client = lab.serve_scans("scans.csv");
    assert_eq!(client.listed(), ["Jones_ct,unread,P2,SCC", "Smith_ct,unread,P1,ADC"]);
    assert_eq!(client.save("Smith_ct", smith), "Smith_ct");
    assert_eq!(client.listed(), ["Smith_ct,diagnosis,P1,ADC", "Jones_ct,unread,P2,SCC"]);
    client.post("cases/Smith_ct/verdict", json!({ "reader": "AB", "label": "ADC" })).json();
    assert_eq!(client.save("Jones_ct", jones), "Jones_ct");
    // A second lesion is a further case of the same patient, and the same seed is the same case.
    assert_eq!(client.save("Smith_ct", smith.map(|mm| mm + 3.0)), "Smith_ct-2");
    assert_eq!(client.save("Smith_ct", smith), "Smith_ct");

    assert_eq!(lab.table("seeded/predictions.csv"), ["Jones_ct,P2,SCC", "Smith_ct-2,P1,ADC", "Smith_ct,P1,ADC"]);
    assert_eq!(lab.table("seeded/predictions_with_readers.csv").len(), 3);
    let sources = fs::read_to_string(lab.path("seeded/sources.jsonl")).unwrap();
    assert!(sources.lines().all(|line| line.contains(if line.contains("Jones") { "\"TBNA\"" } else { "\"TBB\"" })));
    let again = lab.serve_scans("scans.csv").listed();
    assert!(again.len() == 3 && again.iter().all(|line| line.contains(",diagnosis,P")), "{again:?}");
}

#[test]
fn a_new_scan_is_listed_whatever_old_diagnosis_has_its_name() {
    let lab = Lab::new();
    let smith = lab.scan("scans/Smith/ct.nii.gz", 0);
    assert_eq!(lab.serve_scans("scans").save("ct", smith), "ct");
    let jones = lab.scan("scans/Jones/ct.nii.gz", 1);
    for input in ["scans/Jones", "scans"] {
        assert_eq!(lab.serve_scans(input).listed(), ["ct,diagnosis,,", "Jones_ct,unread,,"]);
    }
    assert_eq!(lab.serve_scans("scans/Jones").save("Jones_ct", jones), "Jones_ct");

    // Scans that have only moved are not new, but another scan at an old one's place is.
    fs::rename(lab.path("scans"), lab.path("archive")).unwrap();
    let client = lab.serve_scans("archive");
    assert_eq!(client.listed(), ["Jones_ct,diagnosis,,", "ct,diagnosis,,"]);
    assert_eq!(client.get("cases/ct").json()["lacking"], json!([]));
    lab.scan("scans/Smith/ct.nii.gz", 2);
    assert_eq!(lab.serve_scans("scans").listed()[2], "Smith_ct,unread,,");
}

#[test]
fn a_synthetic_model_is_named_even_when_it_is_gone() {
    let lab = Lab::new();
    assert_eq!(lab.serve().get("cases").json()["synthetic"], false);
    let seed = lab.scan("ct.nii.gz", 0);
    lab.serve_scans("ct.nii.gz").save("ct", seed);
    fs::remove_file(lab.path("seeded/sources.jsonl")).unwrap();
    let client = lab.serve_with(ReviewPaths { folder: lab.path("seeded"), ..ReviewPaths::default() });
    assert!(["cases", "cases/ct"].iter().all(|path| client.get(path).json()["synthetic"] == true));
}

#[test]
fn watched_namesakes_are_told_apart_and_diagnose_may_add_to_the_folder_meanwhile() {
    let lab = Lab::new();
    let context = &context(&lab.path(""));
    let results = lab.path("results");
    let arrive = |name: &str, patient| {
        fs::create_dir_all(lab.path(name).parent().unwrap()).unwrap();
        slide(&lab.path(name), patient);
    };
    arrive("scanner/Smith/new.svs", 102);
    arrive("scanner/Jones/new.svs", 103);
    fs::write(lab.path("serum.csv"), "patient,CEA\nnew,12\n").unwrap();
    let supplements = Supplements { clinical: Some(lab.path("serum.csv")), ..Supplements::default() };
    let job = Diagnose { model: COHORT.join("model"), supplements, ..Diagnose::default() };
    // As a watcher leaves it that is killed before it writes the table.
    fs::remove_file(results.join("predictions.csv")).unwrap();
    let watch = Watch::new(lab.path("scanner"), results.clone(), job, context).unwrap();
    assert_eq!(lab.table("results/predictions.csv"), ["new,,"]);
    let review = Review::open(ReviewPaths { folder: results, ..ReviewPaths::default() }, context).unwrap();
    let next = || -> Diagnosis {
        let start = Instant::now();
        loop {
            watch.look(&review);
            if let Some(diagnosis) = watch.diagnose_next(&review, context) {
                return diagnosis.unwrap();
            }
            assert!(start.elapsed() < Duration::from_secs(60));
            std::thread::sleep(Duration::from_millis(100));
        }
    };
    let mut both = [next(), next()];
    both.sort_by_key(|diagnosis| diagnosis.case.clone());
    assert_eq!([&both[0].case, &both[1].case], ["Jones_new", "Smith_new"]);
    assert!(both.iter().all(|diagnosis| !diagnosis.without_markers.is_empty()));

    slide(&lab.path("other.svs"), 104);
    lab.diagnose(lab.path("other.svs"), "CEA=2", true);
    arrive("scanner/Smith/new.svs", 105);
    assert_eq!(next().case, "Smith_new");
    let mut rows = lab.table("results/predictions.csv");
    rows.sort();
    let earlier = format!("Smith_new-earlier-{:.8},,", both[1].source.content);
    assert_eq!(rows, ["Jones_new,,", "Smith_new,,", &earlier, "new,,", "other,,"]);
}

#[test]
fn a_watcher_leaves_alone_the_slides_that_version_0_1_diagnosed() {
    let lab = Lab::new();
    let context = &context(&lab.path(""));
    let results = lab.path("results");
    let old = lab.path("scanner/old.svs");
    fs::create_dir(lab.path("scanner")).unwrap();
    slide(&old, 102);
    // Up to 512 kB, both versions record the same hash.
    let padding = (0..1_u32 << 18).flat_map(u32::to_le_bytes);
    fs::write(&old, Vec::from_iter(fs::read(&old).unwrap().into_iter().chain(padding))).unwrap();
    fs::remove_dir_all(context.cache.join("features")).unwrap();
    let content = lab.diagnose(old, "CEA=2", true).source.content;
    // That version recorded the fingerprint, which the cached features still have.
    let cached = fs::read_dir(context.cache.join("features")).unwrap().next().unwrap().unwrap().path();
    let cached = String::from_utf8_lossy(&fs::read(cached).unwrap()).into_owned();
    let fingerprint = &cached.split_once(r#""fingerprint":""#).unwrap().1[..16];
    assert_ne!(content, fingerprint);
    for file in ["old.json", "sources.jsonl"].map(|name| results.join(name)) {
        fs::write(&file, fs::read_to_string(&file).unwrap().replace(&content, fingerprint)).unwrap();
    }

    let job = Diagnose { model: COHORT.join("model"), ..Diagnose::default() };
    let watch = Watch::new(lab.path("scanner"), results.clone(), job, context).unwrap();
    let review = Review::open(ReviewPaths { folder: results, ..ReviewPaths::default() }, context).unwrap();
    let start = Instant::now();
    loop {
        watch.look(&review);
        assert!(watch.diagnose_next(&review, context).is_none() && start.elapsed() < Duration::from_secs(60));
        if json!(watch.describe(&review, context).unwrap())["waiting"] == json!([]) {
            break;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(lab.serve().get("cases/old").json()["lacking"], json!([]));
}
