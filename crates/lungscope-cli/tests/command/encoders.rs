//! Vision transformers: folders, presets, and a gated hub on the loopback address.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::lab::{Lab, QUICK, finish, metric};

const COLOURS: [(&str, [u8; 3]); 2] = [("ADC", [150, 90, 200]), ("SCC", [215, 90, 110])];
const CONFIG: &str = r#"{"architecture": "vit_tiny_patch16_64", "model_args": {"num_heads": 2}, "pretrained_cfg":
    {"input_size": [3, 64, 64], "mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5]}}"#;

/// A safetensors file with one block of 16 channels.
fn weights(seed: u64) -> Vec<u8> {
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

fn one_slide() -> Lab {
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

/// Answers each request, in lower case, with a status and headers, and a body. Gives its address and the requests.
fn serve(answer: impl Fn(&str) -> (String, Vec<u8>) + Send + 'static) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let address = format!("http://{}", listener.local_addr().unwrap());
    let log = seen.clone();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let lines = BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let request = lines.collect::<Vec<_>>().join("\n").to_lowercase();
            let (head, body) = answer(&request);
            log.lock().unwrap().push(request);
            connection
                .write_all(&[format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n").as_bytes(), &body].concat())
                .ok();
        }
    });
    (address, seen)
}

fn from_hub(lab: &Lab, hub: &str) -> Command {
    let mut command = lab.command("embed s.svs -o out --encoder lab/vit");
    command.env_remove("HF_HUB_OFFLINE").env("NO_PROXY", "127.0.0.1").env("HF_ENDPOINT", hub);
    command.env_remove("HF_TOKEN").env_remove("HF_TOKEN_PATH").env("HF_HOME", lab.path("home"));
    command
}

#[test]
fn a_token_goes_only_to_the_hub_that_asks_for_it() {
    let (store, at_store) = serve(|_| ("200 OK".into(), weights(0)));
    let (hub, _) = serve(move |request| match request {
        _ if request.starts_with("get /lab/vit/") => {
            (format!("307 Moved\r\nLocation: {}", request.split(' ').nth(1).unwrap().replace("vit", "renamed")), vec![])
        }
        _ if !request.contains("authorization: bearer open-sesame") => ("401 Unauthorized".into(), vec![]),
        _ if request.contains("config.json") => ("200 OK".into(), CONFIG.into()),
        _ => (format!("302 Found\r\nLocation: {store}/weights"), vec![]),
    });
    let lab = one_slide();
    finish(2, &mut from_hub(&lab, &hub)).says(&["gated", "HF_TOKEN"]);
    let refused = finish(2, from_hub(&lab, &hub).env("HF_TOKEN", "open-barley"));
    assert!(!refused.says(&["token was refused"]).messages.contains("barley"));
    finish(0, from_hub(&lab, &hub).env("HF_TOKEN", "open-sesame"));
    lab.write("home/token", "open-sesame\r\n");
    finish(0, from_hub(&lab, &hub).args(["--cache", "second"]));
    let at_store = at_store.lock().unwrap();
    assert!(at_store.len() == 2 && at_store.iter().all(|request| !request.contains("sesame")), "{at_store:?}");
    lab.run("embed s.svs -o offline --encoder lab/vit");

    let (stranger, at_stranger) = serve(|_| ("401 Unauthorized".into(), vec![]));
    let (hub, _) = serve(move |_| (format!("302 Found\r\nLocation: {stranger}/login"), vec![]));
    finish(2, from_hub(&lab, &hub).args(["--cache", "third"])).says(&["status 401"]);
    assert!(!at_stranger.lock().unwrap().concat().contains("sesame"));
}

#[test]
fn no_part_of_a_transformer_is_kept() {
    let lab = one_slide();
    let whole = weights(0).len();
    for (head, expected) in [
        ("200 OK".to_owned(), "cut short"),
        (format!("200 OK\r\nContent-Length: {whole}"), "cut short"),
        ("200 OK\r\nContent-Length: 99000000000".into(), "over the limit"),
        ("404 Not Found".into(), "no such file"),
    ] {
        let (hub, _) = serve(move |request| {
            if request.contains("config.json") {
                ("200 OK".into(), CONFIG.into())
            } else {
                (head.clone(), weights(0)[..whole - 1].into())
            }
        });
        finish(2, &mut from_hub(&lab, &hub)).says(&["model.safetensors", expected]);
        assert!(!lab.path(".cache/weights").exists());
    }
}
