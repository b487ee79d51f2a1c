use std::fs;

use lungscope::Score;
use lungscope_server::ReviewPaths;
use lungscope_slide::Slide;
use serde_json::{Value, json};

use crate::lab::{COHORT, Lab, slide};

fn luad(answer: &Value) -> f64 {
    answer["probabilities"]["LUAD"].as_f64().unwrap()
}

#[test]
fn a_held_out_case_is_answered_by_its_own_round_and_never_by_the_whole_model() {
    let lab = Lab::new();
    let client = lab.serve_with(ReviewPaths { folder: COHORT.join("model"), ..ReviewPaths::default() });
    for patient in [0, 2, 4, 6] {
        let case = client.get(&format!("cases/{patient}")).json();
        let again = client.post(&format!("cases/{patient}/answer"), json!({ "markers": {} })).json();
        let marker = format!("CEA={}", case["markers"][0]["value"]);
        let whole = json!(lab.diagnose(COHORT.join(format!("slides/{patient}.svs")), &marker, false));
        assert_eq!(case["job"], "held_out");
        assert!((luad(&again) - luad(&case["answer"])).abs() < 1e-9 && (luad(&again) - luad(&whole)).abs() > 1e-7);
        let evidence = client.get(&format!("cases/{patient}/evidence")).json();
        assert_eq!(evidence["maps"][0]["layers"][0]["entries"].as_array().unwrap().len(), 6, "{evidence}");
    }
}

#[test]
fn other_markers_are_answered_as_diagnose_would_from_the_cache_alone() {
    let lab = Lab::new();
    let client = lab.serve();
    let recorded = luad(&client.get("cases/new").json()["answer"]);
    for (markers, typed) in [
        (json!({ "CEA": 1.234 }), "CEA=1.234"),
        (json!({ "cea (pg/mL)": "<500" }), "CEA=0.5"),
        (json!({ "CEA": null }), "CEA="),
    ] {
        let answer = luad(&client.post("cases/new/answer", json!({ "markers": markers })).json());
        assert!(answer == luad(&json!(lab.diagnose(lab.path("new.svs"), typed, false))) && answer < recorded);
    }
    assert_eq!(fs::read_dir(lab.path("cache/features")).unwrap().count(), 1);
    assert!(client.post("cases/new/answer", json!({ "markers": { "CEA": -1 } })).text().contains("negative"));
    assert_eq!(luad(&client.get("cases/new").json()["answer"]), recorded);
}

#[test]
fn deep_zoom_levels_halve_to_one_pixel_and_whole_stored_tiles_are_sent_as_they_are() {
    let lab = Lab::new();
    let client = lab.serve();
    assert!(client.get("cases/new/slide.dzi").text().contains(r#"TileSize="256"><Size Width="768" Height="512"/>"#));
    for (tile, size) in
        [("10/0_0", [256, 256]), ("10/1_1", [256, 256]), ("9/1_0", [128, 256]), ("2/0_0", [3, 2]), ("0/0_0", [1, 1])]
    {
        fs::write(lab.path("tile.jpg"), client.get(&format!("cases/new/slide_files/{tile}.jpeg")).body).unwrap();
        let picture = Slide::open(&lab.path("tile.jpg"), None).unwrap();
        assert_eq!([picture.info().width, picture.info().height], size, "{tile}");
    }
    let sent = client.get("cases/new/slide_files/10/2_1.jpeg").body;
    let file = fs::read(lab.path("new.svs")).unwrap();
    assert!(file.windows(1000).any(|stored| sent.ends_with(stored)) && !sent.windows(4).any(|name| name == b"JFIF"));
}

#[test]
fn only_the_very_slide_that_the_model_read_is_shown_wherever_it_is() {
    let lab = Lab::new();
    let client = lab.serve();
    let maps = client.get("cases/new/evidence").json()["maps"].take();
    assert_eq!(client.get("cases/new/slide.dzi").status, 200);
    fs::create_dir(lab.path("archive")).unwrap();
    fs::rename(lab.path("new.svs"), lab.path("archive/new.svs")).unwrap();
    slide(&lab.path("new.svs"), 103);
    assert!(client.get("cases/new").json()["lacking"][0].as_str().unwrap().contains("has changed"));
    assert_eq!(client.get("cases/new/slide_files/9/0_0.jpeg").status, 409);
    assert_eq!(client.get("cases/new/evidence").json()["maps"], maps);

    // As an earlier release left it.
    fs::remove_file(lab.path("results/sources.jsonl")).unwrap();
    let bare = lab.serve();
    assert_eq!(bare.get("cases/new").json()["lacking"].as_array().unwrap().len(), 2);
    assert_eq!(bare.get("cases/new/evidence").json()["maps"], maps);
    let folder = lab.path("results");
    let model = Some(COHORT.join("model"));
    let told = lab.serve_with(ReviewPaths { folder, model, slides: vec![lab.path("archive")] });
    assert_eq!(told.get("cases/new").json()["lacking"], json!([]));
    assert!(!fs::read_to_string(lab.path("results/new.json")).unwrap().contains("new.svs"));
}

#[test]
fn verdicts_outlast_two_servers_and_a_new_diagnosis_and_are_scored() {
    let lab = Lab::new();
    let clients = [lab.serve(), lab.serve()];
    let say = |server: usize, reader: &str, label: Value| {
        clients[server].post("cases/new/verdict", json!({ "reader": reader, "label": label }))
    };
    std::thread::scope(|scope| {
        for reader in 0..8 {
            scope.spawn(move || say(reader % 2, &format!("r{reader}"), json!("luad")).json());
        }
    });
    say(0, " R1 ", json!("LUSC")).json();
    say(1, "r2", Value::Null).json();
    assert_eq!([say(0, "r3", json!("=1+1")).status, say(0, " - ", json!("LUAD")).status], [400; 2]);
    lab.diagnose(lab.path("new.svs"), "CEA=22", true);
    slide(&lab.path("=1+1.svs"), 101);
    lab.diagnose(lab.path("=1+1.svs"), "CEA=2", true);

    let client = lab.serve();
    let readers = client.get("cases/new").json()["readers"].take();
    let differing: Vec<_> = readers.as_array().unwrap().iter().filter(|verdict| verdict["agrees"] == false).collect();
    assert_eq!(differing, [&json!({ "reader": "r1", "label": "LUSC", "agrees": false, "blind": false })]);
    assert_eq!(readers.as_array().unwrap().len(), 7);
    client.post("cases/=1+1/verdict", json!({ "reader": "r0", "label": "LUSC" })).json();
    let table = client.get("readers.csv").text();
    assert!(
        table.contains("\n'=1+1,")
            && table == fs::read_to_string(lab.path("results/predictions_with_readers.csv")).unwrap()
    );
    fs::write(lab.path("table.csv"), client.get("readers.csv?labels=r0").body).unwrap();
    let scores = Score { table: lab.path("table.csv"), output: lab.path("scores"), ..Score::default() }.run().unwrap();
    assert!(scores.report.overall.cases == 2 && scores.report.readers.is_some());

    // Another slide under the same name has had no reader.
    slide(&lab.path("new.svs"), 102);
    lab.diagnose(lab.path("new.svs"), "CEA=22", true);
    assert_eq!(lab.serve().get("cases/new").json()["readers"], json!([]));
}
