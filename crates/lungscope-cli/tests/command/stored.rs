//! Files that users keep must open in every later release. Those under `tests/stored` are never made again.

use crate::lab::Lab;

fn stored(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/stored/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn a_model_and_features_of_format_1_give_the_answer_that_they_gave() {
    let lab = Lab::new();
    lab.write("model.safetensors", stored("format-1/model.safetensors"));
    lab.write("case.h5", stored("format-1/case.h5"));
    let now = &lab.run("diagnose model.safetensors case.h5 --marker NSE=40 --json -o out").objects()[0];
    let then: serde_json::Value = serde_json::from_slice(&stored("format-1/case.json")).unwrap();
    assert_eq!((&now["status"], &now["call"], &now["tiles"]), (&then["status"], &then["call"], &then["tiles"]));
    for (class, probability) in then["probabilities"].as_object().unwrap() {
        assert!((now["probabilities"][class].as_f64().unwrap() - probability.as_f64().unwrap()).abs() < 1e-4);
    }
    // The model's encoder must still be the one that this release calls by that name.
    lab.slide("new.svs", 512, [200, 120, 180], |_, _| true);
    lab.run("diagnose model.safetensors new.svs --encoder seeded");
}

#[test]
fn a_damaged_or_newer_model_is_refused_by_name() {
    let lab = Lab::new();
    lab.write("case.h5", stored("format-1/case.h5"));
    let model = stored("format-1/model.safetensors");
    let with = |old: &str, new: &str| {
        let at = model.windows(old.len()).position(|bytes| bytes == old.as_bytes()).unwrap();
        [&model[..at], new.as_bytes(), &model[at + old.len()..]].concat()
    };
    for (bytes, cause) in [
        (model[..model.len() / 2].to_vec(), "not a whole lungscope model"),
        (with(r#"\"format\":1"#, r#"\"format\":9"#), "newer lungscope"),
        (with(r#"\"classes\":2"#, r#"\"classes\":3"#), "do not fit together"),
        (with("scope.mean", "scope.mien"), "not a whole lungscope model"),
    ] {
        lab.write("model.safetensors", bytes);
        lab.expect(2, "diagnose model.safetensors case.h5").says(&["model.safetensors", cause]);
    }
}
