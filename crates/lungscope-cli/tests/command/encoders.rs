//! Vision transformers, from folders and presets.

use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::lab::{Lab, QUICK, metric};

const COLOURS: [(&str, [u8; 3]); 2] = [("ADC", [150, 90, 200]), ("SCC", [215, 90, 110])];
pub const CONFIG: &str = r#"{"architecture": "vit_tiny_patch16_64", "model_args": {"num_heads": 2}, "pretrained_cfg":
    {"input_size": [3, 64, 64], "mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5]}}"#;

/// A safetensors file with one block of 16 channels.
pub fn weights(seed: u64) -> Vec<u8> {
    let mut shapes = vec![("cls_token".to_owned(), vec![1, 1, 16]), ("pos_embed".into(), vec![1, 17, 16])];
    let block = [("norm1", vec![16]), ("attn.qkv", vec![48, 16]), ("attn.proj", vec![16, 16]), ("norm2", vec![16])];
    let block = block.into_iter().chain([("mlp.fc1", vec![32, 16]), ("mlp.fc2", vec![16, 32])]);
    let ends = [("patch_embed.proj".into(), vec![16, 3, 16, 16]), ("norm".into(), vec![16])];
    for (layer, shape) in block.map(|(name, shape)| (format!("blocks.0.{name}"), shape)).chain(ends) {
        shapes.extend([(format!("{layer}.bias"), vec![shape[0]]), (format!("{layer}.weight"), shape)]);
    }
    let mut header = json!({});
    let mut data = Vec::new();
    let mut random = rand_pcg::Pcg32::seed_from_u64(seed);
    for (name, shape) in shapes {
        let start = data.len();
        data.extend((0..shape.iter().product()).flat_map(|_| random.random_range(-1.0..1.0_f32).to_le_bytes()));
        header[name] = json!({"dtype": "F32", "shape": shape, "data_offsets": [start, data.len()]});
    }
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &data].concat()
}

fn save(lab: &Lab, folder: &str, seed: u64) {
    lab.write(&format!("{folder}/config.json"), CONFIG);
    lab.write(&format!("{folder}/model.safetensors"), weights(seed));
}

pub fn one_slide() -> Lab {
    let lab = Lab::new();
    lab.slide("s.svs", 512, COLOURS[0].1, |_, _| true);
    lab
}

#[test]
fn a_model_needs_only_its_transformers_weights() {
    let lab = Lab::new();
    let mut sheet = String::from("path,label,patient\n");
    save(&lab, "vit", 0);
    save(&lab, "other", 1);
    for patient in 0..16 {
        lab.slide(&format!("{patient}.svs"), 1024, COLOURS[patient % 2].1, |_, _| true);
        sheet += &format!("{patient}.svs,{},{patient}\n", COLOURS[patient % 2].0);
    }
    lab.write("own.csv", sheet);
    lab.run(&format!(
        "train own.csv -o run --encoder vit --set encoder.pooling=class-and-mean --set split.folds=2 {QUICK}"
    ));
    assert_eq!(metric(&lab.json("run/metrics.json"), "accuracy"), 1.0);
    lab.slide("new.svs", 1024, COLOURS[1].1, |_, _| true);
    let found = lab.run("diagnose run new.svs -o out --json").objects().remove(0);
    assert_eq!(found["prediction"], "SCC");

    let elsewhere = "diagnose run new.svs -o out --json --cache elsewhere";
    lab.expect(2, elsewhere).says(&["needs a local vit-16x1-p16"]);
    lab.expect(2, &format!("{elsewhere} --encoder other")).says(&["is not this model's encoder"]);
    lab.write("copy.safetensors", weights(0));
    let again = lab.run(&format!("{elsewhere} --encoder copy.safetensors --budget 60s")).objects().remove(0);
    assert_eq!(again["probabilities"], found["probabilities"]);

    let tiles = "train own.csv -o tiles --recipe biopsy-tiles --encoder vit --set train.epochs=20";
    lab.expect(2, tiles).says(&["only be used frozen", "encoder.frozen=1"]);
    lab.run(&format!("{tiles} --set encoder.frozen=1 --set train.rate=0.05 --set split.folds=2"));
    assert_eq!(lab.run("diagnose tiles new.svs -o out --json").objects()[0]["prediction"], "SCC");
}

#[test]
fn a_folder_is_followed_as_it_changes_and_its_faults_are_named() {
    let lab = one_slide();
    let embed = |options: &str| lab.run(&format!("embed s.svs -o out --encoder {options}"));
    let features = |options: &str| (embed(options), lab.bytes("out/s.h5")).1;
    save(&lab, "vit", 0);
    let first = features("vit");
    assert!(features("vit/model.safetensors") == first && features("vit --set encoder.side=48") != first);
    lab.write("vit/config.json", CONFIG.replace("[0.5,", "[0.4,"));
    assert!(features("vit") != first);

    save(&lab, "Virchow2", 0);
    embed("Virchow2").says(&["paige-ai/Virchow2, under CC BY-NC-ND 4.0", "--set tiles.size=224"]);
    let refused = |options: &str| lab.expect(2, &format!("embed s.svs -o out --encoder {options}"));
    refused("vit --set encoder.side=8").says(&["from 16 to 1024", "encoder.side"]);
    refused("seeded --set encoder.side=64").says(&["for vision transformers"]);
    refused("vit/missing").says(&["no encoder \"vit/missing\"", "virchow2"]);
    refused("UNI_v2").says(&["MahmoodLab/UNI2-h/resolve/main/config.json", "HF_HUB_OFFLINE", "--encoder FOLDER"]);
    lab.write("vit/model.safetensors", &weights(0)[..5000]);
    refused("vit").says(&["model.safetensors: is cut short"]);
    lab.write("vit/config.json", r#"{"model_type": "dinov2"}"#);
    refused("vit").says(&["has no preprocessor_config.json"]);
    lab.write("vit/config.json", r#"{"model_type": "convnext"}"#);
    refused("vit").says(&["vit: cannot be the encoder: it is a convnext"]);
}

#[test]
fn a_preset_has_its_makers_preprocessing_whatever_its_files_say() {
    let lab = one_slide();
    let preprocessing = |folder: &str| {
        save(&lab, folder, 0);
        let messages = lab.run(&format!("embed s.svs -o out --encoder {folder}")).messages;
        lab.run(&format!("export {folder} -o {folder}.onnx"));
        let file = String::from_utf8_lossy(&lab.bytes("out/s.h5")).into_owned();
        let stated = &file[file.find(r#""preprocessing":"#).unwrap()..];
        (stated[..stated.find('}').unwrap()].to_owned(), messages)
    };
    for folder in ["prov-gigapath", "prov-gigapath-flash"] {
        let (stated, messages) = preprocessing(folder);
        assert!(stated.contains(r#""resized":256,"interpolation":"bicubic","margin":16,"side":224"#), "{stated}");
        assert!(!messages.contains("TCGA"));
    }
    let (stated, messages) = preprocessing("vit_small_patch8_224.lunit_dino");
    assert!(stated.contains(r#""mean":[0.70322"#) && messages.contains("pre-trained on TCGA"), "{stated}");
}

#[test]
fn export_replaces_no_file_and_refuses_what_it_cannot_write() {
    let lab = Lab::new();
    assert!(lab.run("export seeded -o e.onnx").results.contains("N × 224 × 224 × 3 bytes"));
    lab.expect(2, "export seeded -o e.onnx").says(&["exists already", "--overwrite"]);
    lab.expect(2, "export seeded -o model.safetensors").says(&["End it with .onnx"]);
    lab.expect(2, "export seeded -o f.onnx --precision int8").says(&["f32 or f16"]);
    lab.expect(2, "export e.onnx -o f.onnx").says(&["is ONNX already"]);
    for (model, cause) in [("format-2/knn", "classical"), ("format-5/adapted", "is adapted")] {
        lab.write("model.safetensors", crate::stored::stored(&format!("{model}.safetensors")));
        lab.expect(2, "export model.safetensors -o f.onnx").says(&[cause]);
    }
    assert!(!lab.path("f.onnx").exists());
}
