//! Files that users keep must open in every later release. Those under `tests/stored` are never made again.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

use crate::lab::Lab;

pub fn stored(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/stored/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn assert_answers(lab: &Lab, arguments: &str, expected: &str) {
    let now = &lab.run(&format!("diagnose {arguments} --precision f32 --json -o out")).objects()[0];
    let then: serde_json::Value = serde_json::from_slice(&stored(expected)).unwrap();
    assert_eq!((&now["status"], &now["call"], &now["tiles"]), (&then["status"], &then["call"], &then["tiles"]));
    for (class, probability) in then["probabilities"].as_object().unwrap() {
        assert!((now["probabilities"][class].as_f64().unwrap() - probability.as_f64().unwrap()).abs() < 1e-4);
    }
}

#[test]
fn models_of_format_2_give_the_answers_that_they_gave() {
    let lab = Lab::new();
    lab.write("case.nii.gz", stored("format-2/case.nii.gz"));
    lab.write("case.csv", stored("format-2/case.csv"));
    let scan = "case.nii.gz --seed-point 0,0,0";
    let tables = ["knn", "linear-svm", "rbf-svm", "forest"].map(|model| (model, "case.csv"));
    for (model, case) in [("network", scan), ("layer", scan)].into_iter().chain(tables) {
        lab.write("model.safetensors", stored(&format!("format-2/{model}.safetensors")));
        assert_answers(&lab, &format!("model.safetensors {case}"), &format!("format-2/{model}.json"));
    }
}

#[test]
fn a_model_of_format_3_gives_the_answer_that_it_gave_and_its_folder_knows_its_patients() {
    let lab = Lab::new();
    for name in ["model.safetensors", "training-patients.json", "case.npy"] {
        lab.write(&format!("run/{name}"), stored(&format!("format-3/{name}")));
    }
    assert_answers(&lab, "run run/case.npy", "format-3/case.json");
    lab.write("test.csv", "path,label,patient\nrun/case.npy,ADC,7\n");
    lab.expect(2, "evaluate run test.csv -o test").says(&["1 patient"]);
}

#[test]
fn models_of_format_4_give_the_answers_that_they_gave() {
    let lab = Lab::new();
    lab.write("case.npy", stored("format-3/case.npy"));
    lab.write("case.nii.gz", stored("format-2/case.nii.gz"));
    for (model, case) in [("mean", "case.npy --marker NSE=40"), ("linear", "case.nii.gz --seed-point 0,0,0")] {
        lab.write("model.safetensors", stored(&format!("format-4/{model}.safetensors")));
        assert_answers(&lab, &format!("model.safetensors {case}"), &format!("format-4/{model}.json"));
    }
}

#[test]
fn an_adapted_model_of_format_5_gives_the_answer_that_it_gave_at_the_other_lab() {
    let lab = Lab::new();
    lab.write("model.safetensors", stored("format-5/adapted.safetensors"));
    lab.write("case.npy", stored("format-5/other-lab.npy"));
    assert_answers(&lab, "model.safetensors case.npy", "format-5/adapted.json");
}

#[test]
fn a_model_of_format_6_and_selected_features_give_the_answer_that_they_gave() {
    let lab = Lab::new();
    lab.write("model.safetensors", stored("format-6/selected.safetensors"));
    lab.write("case.h5", stored("format-6/selected.h5"));
    assert_answers(&lab, "model.safetensors case.h5", "format-6/selected.json");
}

#[test]
fn a_model_and_features_of_format_1_give_the_answer_that_they_gave() {
    let lab = Lab::new();
    lab.write("model.safetensors", stored("format-1/model.safetensors"));
    lab.write("case.h5", stored("format-1/case.h5"));
    assert_answers(&lab, "model.safetensors case.h5 --marker NSE=40", "format-1/case.json");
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

#[test]
fn no_change_to_a_models_header_or_a_recipe_makes_it_panic() {
    let lab = Lab::new();
    let mut random = Pcg32::seed_from_u64(0);
    for case in
        ["format-1/case.h5", "format-2/case.csv", "format-2/case.nii.gz", "format-3/case.npy", "format-5/other-lab.npy"]
    {
        lab.write(&case[9..], stored(case));
    }
    let mut mutated = |mut bytes: Vec<u8>, within: usize| {
        // A changed digit still parses, and so reaches the checks that lie behind the parser.
        let digits: Vec<_> = (8..within).filter(|&at| bytes[at].is_ascii_digit() && bytes[at - 1] != b'.').collect();
        let whole = digits.into_iter().filter(|&at| !bytes[at - 1].is_ascii_digit()).collect::<Vec<_>>();
        (0..2).for_each(|_| bytes[*whole.choose(&mut random).unwrap()] = random.random_range(b'0'..=b'9'));
        bytes
    };
    let survives = |arguments: &str| {
        let status = lab.command(arguments).output().unwrap().status;
        assert!(matches!(status.code(), Some(0..=2)), "{status}");
    };
    for (model, case) in [
        ("format-1/model", "case.h5"),
        ("format-3/model", "case.npy"),
        ("format-4/mean", "case.npy"),
        ("format-6/value", "case.npy"),
        ("format-2/forest", "case.csv"),
        ("format-2/rbf-svm", "case.csv"),
        ("format-2/knn", "case.csv"),
        ("format-2/network", "case.nii.gz --seed-point 0,0,0"),
        ("format-2/layer", "case.nii.gz --seed-point 0,0,0"),
        ("format-5/adapted", "other-lab.npy"),
    ] {
        let bytes = stored(&format!("{model}.safetensors"));
        let header = u64::from_le_bytes(*bytes.first_chunk().unwrap()) as usize;
        for _ in 0..40 {
            lab.write("model.safetensors", mutated(bytes.clone(), header));
            survives(&format!("diagnose model.safetensors {case} --precision f32"));
        }
    }
    let recipe = lab.run("recipes ct").results.into_bytes();
    for _ in 0..40 {
        lab.write("recipe.toml", mutated(recipe.clone(), recipe.len()));
        survives("tile case.nii.gz --seed-point 0,0,0 --recipe recipe.toml -o crops");
    }
}

#[test]
fn models_of_a_number_and_of_survival_of_format_6_give_the_estimates_that_they_gave() {
    let lab = Lab::new();
    lab.write("case.npy", stored("format-3/case.npy"));
    for name in ["value", "survival"] {
        lab.write("model.safetensors", stored(&format!("format-6/{name}.safetensors")));
        let now = &lab.run("diagnose model.safetensors case.npy --json").objects()[0]["estimate"];
        let then: serde_json::Value = serde_json::from_slice(&stored(&format!("format-6/{name}.json"))).unwrap();
        assert!((now["value"].as_f64().unwrap() - then["value"].as_f64().unwrap()).abs() < 1e-3);
        assert_eq!(
            (now.get("interval").is_some(), &now["risk_group"]),
            (then.get("interval").is_some(), &then["risk_group"])
        );
    }
}
