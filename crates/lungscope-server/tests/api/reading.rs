//! Blind readings, bare slides, and that what is shown is what was recorded.

use std::fs;

use lungscope::Score;
use lungscope_server::{Review, ReviewPaths};
use serde_json::json;

use crate::lab::{COHORT, Lab, slide};

#[test]
fn a_blind_reader_learns_nothing_of_a_case_before_their_own_verdict() {
    let lab = Lab::new();
    let open = lab.serve();
    open.post("cases/new/verdict", json!({"reader": "CD", "label": "LUSC"})).json();
    let blind = lab.serve_as(ReviewPaths { folder: lab.path("results"), ..ReviewPaths::default() }, Review::blind);
    for reader in ["", "?reader=AB"] {
        let mut case = blind.get(&format!("cases/new{reader}")).json();
        // These are the choices for a verdict.
        case["labels"].take();
        for reply in [
            case,
            blind.get(&format!("cases{reader}")).json(),
            blind.get(&format!("cases/new/evidence{reader}")).json(),
        ] {
            assert!(
                ["LUAD", "LUSC", "NSCLC", "CD", "\"new"].iter().all(|word| !reply.to_string().contains(word)),
                "{reply}"
            );
        }
        for address in ["cases/new/report.html", "cases/new/dropped", "readers.csv"] {
            assert_eq!(blind.get(&format!("{address}{reader}")).status, 403, "{address}");
        }
        assert_eq!(blind.post(&format!("cases/new/answer{reader}"), json!({"markers": {}})).status, 403);
    }
    assert_eq!(blind.get("cases/new/slide.dzi").status, 200);
    assert_eq!(blind.post("cases/new/verdict", json!({"reader": "AB", "label": null})).status, 400);

    blind.post("cases/new/verdict", json!({"reader": "AB", "label": "LUSC"})).json();
    assert_eq!(blind.get("cases/new?reader=AB").json()["prediction"], "LUAD");
    assert_eq!(blind.get("cases/new?reader=EF").json()["hidden"], true);
    // A change of mind after the answer was seen leaves the blind reading as it was.
    blind.post("cases/new/verdict", json!({"reader": "AB", "label": "LUAD"})).json();
    let table = open.get("readers.csv").text();
    assert!(
        table.contains(",reader_CD,reader_AB (blind),reader_AB") && table.trim_end().ends_with(",LUSC,LUSC,LUAD"),
        "{table}"
    );
}

#[test]
fn a_blind_reader_learns_no_label_from_a_patients_other_case_or_from_a_cohorts_report() {
    let lab = Lab::new();
    let table = "case,patient,label,prediction\na,P1,LUAD,LUAD\nb,p1,LUAD,LUSC\nc,P2,LUSC,LUSC\n";
    fs::write(lab.path("table.csv"), table).unwrap();
    Score { table: lab.path("table.csv"), output: lab.path("scored"), ..Score::default() }.run().unwrap();
    let blind = lab.serve_as(ReviewPaths { folder: lab.path("scored"), ..ReviewPaths::default() }, Review::blind);
    let verdict = json!({"reader": "AB", "label": "LUAD"});
    let first = blind.post("cases/a/verdict", verdict.clone()).json();
    assert_eq!(first["readers"], json!([{"reader": "AB", "label": "LUAD", "agrees": null, "blind": true}]));
    assert_eq!(blind.get("cases/a?reader=AB").json()["label"], "");
    blind.post("cases/b/verdict", verdict).json();
    assert_eq!(blind.get("cases/a?reader=AB").json()["label"], "LUAD");
    assert_eq!(blind.get("cases/a/report.html?reader=AB").status, 403);

    let late = blind.post("cases/c/verdict", json!({"reader": "CD", "label": "LUSC", "saw_answer": true})).json();
    assert_eq!(late["readers"][0]["blind"], false);
}

#[test]
fn a_verdict_that_stops_above_the_label_is_right_and_takes_no_later_decision() {
    let lab = Lab::new();
    let rows = ["LUAD,LUAD,NSCLC,LUAD", "LUSC,LUSC,NSCLC,LUAD", "SCLC,SCLC,NSCLC,SCLC", "LUAD,LUAD,LUAD,LUAD"];
    fs::write(lab.path("table.csv"), format!("label,prediction,reader_AB,reader_AB (blind)\n{}", rows.join("\n")))
        .unwrap();
    let scored = Score { table: lab.path("table.csv"), output: lab.path("scored"), ..Score::default() }.run().unwrap();
    let readers = scored.metrics.readers.unwrap();
    assert_eq!((readers[0].accuracy.value, readers[0].against_model.unwrap().cases), (Some(0.75), 2));
    assert_eq!((readers[1].name.as_str(), readers[1].accuracy.value), ("AB (blind)", Some(0.75)));
}

#[test]
fn the_telling_tiles_and_the_order_of_the_maps_outlast_the_cache() {
    let lab = Lab::new();
    let client = lab.serve();
    let before = client.get("cases/new/evidence").json();
    fs::remove_dir_all(lab.path("cache/features")).unwrap();
    let after = client.get("cases/new/evidence").json();
    assert!(before["has_features"] == true && after["has_features"] == false);
    assert!(after["telling"] == before["telling"] && after["telling"][0]["tiles"][0]["corner"].is_array());
    assert_eq!(after["maps"][0]["layers"][0]["name"], before["maps"][0]["layers"][0]["name"]);
}

#[test]
fn a_markers_own_value_gives_the_recorded_answer_for_every_held_out_case() {
    let lab = Lab::new();
    let client = lab.serve_with(ReviewPaths { folder: COHORT.join("model"), ..ReviewPaths::default() });
    for case in 0..24 {
        let recorded = client.get(&format!("cases/{case}")).json();
        let value = recorded["markers"][0]["value"].as_f64().unwrap();
        let answer =
            |value: String| client.post(&format!("cases/{case}/answer"), json!({"markers": {"CEA": value}})).json();
        assert_eq!(answer(format!("{value:.1}")), recorded["answer"]);
        let nudged = answer(format!("{:.6}", value + 1e-6));
        assert!(nudged["call"] == recorded["call"] || nudged["caveat"].is_string(), "{nudged}");
    }
}

#[test]
fn bare_slides_are_shown_and_one_is_diagnosed_on_request() {
    let lab = Lab::new();
    fs::create_dir(lab.path("bare")).unwrap();
    for name in 0..2 {
        slide(&lab.path(&format!("bare/{name}.svs")), 200 + name);
    }
    let serve = |model| {
        lab.serve_as(ReviewPaths { folder: lab.path("bare"), model, ..ReviewPaths::default() }, |review| {
            review.with_bare_files().unwrap()
        })
    };
    let case = "cases/lungscope-results%2F0";
    let client = serve(None);
    assert_eq!(client.get(case).json()["slide"]["width"], 768);
    assert_eq!(
        client.get(&format!("{case}/evidence")).json()["maps"][0]["layers"][0]["legend"][0]["name"],
        "usable tissue"
    );
    assert_eq!(client.post(&format!("{case}/diagnosis"), json!({})).status, 400);
    assert!(!lab.path("bare/lungscope-results").exists());

    serve(Some(COHORT.join("model"))).post(&format!("{case}/diagnosis"), json!({})).json();
    let cases = serve(None).get("cases").json()["cases"].take();
    assert_eq!([&cases[0]["job"], &cases[1]["job"], &cases[2]], [&json!("diagnosis"), &json!("unread"), &json!(null)]);
}
