//! Transformers on every instruction set, against a naive one.

use lungscope_nn::{
    Architecture, Cpu, Device, Encoder, EncoderSpec, Pooling, Precision, Tensor, Transformer, TransformerConfig,
    Weights,
};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::{distance, encode, tile};

const WIDTH: usize = 72;
const HEADS: usize = 3;
const HIDDEN: usize = 50;
const PATCH: usize = 4;
const SIDE: usize = 24;
const CONFIG: &str = r#"{"architecture": "vit_tiny_patch4_24", "pretrained_cfg":
    {"input_size": [3, 24, 24], "crop_pct": 1.0, "mean": [0.5, 0.5, 0.5], "std": [0.25, 0.25, 0.25]}}"#;

/// Two blocks in timm's layout. The `fancy` ones have registers, SwiGLU and layer scale.
fn weights(fancy: bool) -> Weights {
    let mut weights = Weights::default();
    let mut random = Pcg64::seed_from_u64(3);
    let mut add = |name: String, shape: Vec<usize>, centre: f32| {
        let bound = if name.ends_with("weight") && shape.len() > 1 { 0.25 } else { 0.5 };
        let values = (0..shape.iter().product()).map(|_| centre + random.random_range(-bound..bound)).collect();
        weights.tensors.insert(name, Tensor::new(shape, values));
    };
    let mut layers = vec![("patch_embed.proj".to_owned(), vec![WIDTH, 3, PATCH, PATCH]), ("norm".into(), vec![WIDTH])];
    for block in 0..2 {
        let shapes = [
            ("norm1", vec![WIDTH]),
            ("attn.qkv", vec![3 * WIDTH, WIDTH]),
            ("attn.proj", vec![WIDTH, WIDTH]),
            ("norm2", vec![WIDTH]),
            ("mlp.fc1", vec![HIDDEN << usize::from(fancy), WIDTH]),
            ("mlp.fc2", vec![WIDTH, HIDDEN]),
        ];
        layers.extend(shapes.map(|(name, shape)| (format!("blocks.{block}.{name}"), shape)));
        if fancy {
            for branch in 1..=2 {
                add(format!("blocks.{block}.ls{branch}.gamma"), vec![WIDTH], 0.5);
            }
        }
    }
    for (name, shape) in layers {
        add(format!("{name}.bias"), vec![shape[0]], 0.0);
        add(format!("{name}.weight"), shape.clone(), f32::from(shape.len() == 1));
    }
    add("cls_token".into(), vec![1, 1, WIDTH], 0.0);
    add("pos_embed".into(), vec![1, (SIDE / PATCH).pow(2) + usize::from(!fancy), WIDTH], 0.0);
    if fancy {
        add("reg_token".into(), vec![1, 3, WIDTH], 0.0);
    }
    weights
}

fn read(config: &str, weights: &Weights) -> Result<Transformer, lungscope_nn::Error> {
    let config = TransformerConfig::parse(config)?;
    config.transformer(weights, config.preprocessing("")?)
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// By Simpson's rule.
fn normal_distribution(x: f32) -> f32 {
    let density = |step: u8| (-0.5 * (x * f32::from(step) / 40.0).powi(2)).exp();
    let area: f32 = (0..40).step_by(2).map(|step| density(step) + 4.0 * density(step + 1) + density(step + 2)).sum();
    0.5 + area * x / 120.0 / std::f32::consts::TAU.sqrt()
}

fn naive_attention(qkv: &[Vec<f32>], token: usize) -> Vec<f32> {
    let size = WIDTH / HEADS;
    let head = |first: usize| {
        let score =
            |other: &Vec<f32>| dot(&qkv[token][first..][..size], &other[WIDTH + first..]) / (size as f32).sqrt();
        let shares: Vec<_> = qkv.iter().map(|other| score(other).exp()).collect();
        let mixed = move |at: usize| {
            shares.iter().zip(qkv).map(|(share, other)| share * other[2 * WIDTH + at]).sum::<f32>()
                / shares.iter().sum::<f32>()
        };
        (first..first + size).map(mixed)
    };
    (0..WIDTH).step_by(size).flat_map(head).collect()
}

/// The last tokens.
fn naive(weights: &Weights, fancy: bool, tile: &[u8]) -> Vec<Vec<f32>> {
    let part = |layer: &str, part: &str| weights.tensors[&format!("{layer}.{part}")].values();
    let linear = |name: &str, x: &[f32]| -> Vec<f32> {
        part(name, "weight").chunks(x.len()).zip(part(name, "bias")).map(|(row, bias)| dot(row, x) + bias).collect()
    };
    let norm = |name: &str, x: &[f32]| -> Vec<f32> {
        let mean = x.iter().sum::<f32>() / WIDTH as f32;
        let deviation = (dot(x, x) / WIDTH as f32 - mean * mean + 1e-6).sqrt();
        (0..WIDTH).map(|at| (x[at] - mean) / deviation * part(name, "weight")[at] + part(name, "bias")[at]).collect()
    };
    let extra = ["cls_token", "reg_token"].into_iter().filter_map(|name| weights.tensors.get(name));
    let mut x: Vec<_> = extra.flat_map(|tokens| tokens.values().chunks(WIDTH).map(Vec::from)).collect();
    for corner in (0..SIDE * SIDE).filter(|at| (at / SIDE).is_multiple_of(PATCH) && at.is_multiple_of(PATCH)) {
        let byte = |at: usize| tile[(corner + at / PATCH % PATCH * SIDE + at % PATCH) * 3 + at / PATCH / PATCH];
        let patch = (0..3 * PATCH * PATCH).map(|at| (f32::from(byte(at)) / 255.0 - 0.5) / 0.25);
        x.push(linear("patch_embed.proj", &Vec::from_iter(patch)));
    }
    let positions = weights.tensors["pos_embed"].values().iter().rev();
    x.iter_mut().flatten().rev().zip(positions).for_each(|(value, position)| *value += position);
    for block in 0..2 {
        let name = |part: &str| format!("blocks.{block}.{part}");
        let add = |x: &mut [f32], scale: &str, y: Vec<f32>| {
            (0..WIDTH).for_each(|at| x[at] += y[at] * if fancy { part(&name(scale), "gamma")[at] } else { 1.0 });
        };
        let qkv: Vec<_> = x.iter().map(|x| linear(&name("attn.qkv"), &norm(&name("norm1"), x))).collect();
        for (token, x) in x.iter_mut().enumerate() {
            add(x, "ls1", linear(&name("attn.proj"), &naive_attention(&qkv, token)));
            let y = linear(&name("mlp.fc1"), &norm(&name("norm2"), x));
            let gate =
                |at: usize| if fancy { y[HIDDEN + at] / (1.0 + (-y[at]).exp()) } else { normal_distribution(y[at]) };
            add(x, "ls2", linear(&name("mlp.fc2"), &Vec::from_iter((0..HIDDEN).map(|at| y[at] * gate(at)))));
        }
    }
    x.iter().map(|x| norm("norm", x)).collect()
}

#[test]
fn every_path_matches_a_naive_transformer() {
    for (fancy, pooling) in [(false, Pooling::Class), (true, Pooling::ClassAndMean)] {
        let weights = weights(fancy);
        let rgb = tile(SIDE, 0);
        let tokens = naive(&weights, fancy, &rgb);
        let mut exact = tokens[0].clone();
        if pooling == Pooling::ClassAndMean {
            exact.extend((0..WIDTH).map(|at| tokens[4..].iter().map(|token| token[at] / 36.0).sum::<f32>()));
        }
        let architecture = Architecture::Transformer(Transformer { pooling, ..read(CONFIG, &weights).unwrap() });
        for (cpu, precision) in
            Cpu::all().into_iter().flat_map(|cpu| cpu.precisions().into_iter().map(move |p| (cpu, p)))
        {
            let spec = EncoderSpec::new(architecture, SIDE, precision);
            let encoder = Encoder::new(&cpu, &spec, &weights).unwrap();
            let features = encode(&encoder, &rgb);
            let error = distance(&features, &exact);
            let tolerance = [0.0, 1e-5, 0.02, 0.05][precision as usize];
            assert!(features.len() == exact.len() && error < tolerance, "{} in {precision} errs by {error}", cpu.isa());
            // Neither an earlier tile nor being stored changes anything.
            let stored = Encoder::from_bytes(&cpu, &spec, &encoder.to_bytes()).unwrap();
            encode(&stored, &tile(SIDE, 1));
            assert_eq!(encode(&stored, &rgb), features);
        }
    }
}

#[test]
fn a_tile_is_cropped_as_the_model_says() {
    let weights = weights(false);
    let cpu = Cpu::all()[0];
    let rgb = tile(32, 0);
    let features = |config: &str, side, rgb: &[u8]| {
        let architecture = Architecture::Transformer(read(config, &weights).unwrap());
        encode(&Encoder::new(&cpu, &EncoderSpec::new(architecture, side, Precision::F32), &weights).unwrap(), rgb)
    };
    let middle: Vec<_> = rgb.chunks(32 * 3).skip(4).take(SIDE).flat_map(|line| &line[4 * 3..28 * 3]).copied().collect();
    assert_eq!(features(&CONFIG.replace("1.0", "0.75"), 32, &rgb), features(CONFIG, SIDE, &middle));
}

#[test]
fn a_transformer_is_stored_whole_and_checked_when_read() {
    let architecture = Architecture::Transformer(read(CONFIG, &weights(true)).unwrap());
    let text = serde_json::to_string(&architecture).unwrap();
    assert_eq!(serde_json::from_str::<Architecture>(&text).unwrap(), architecture);
    assert_eq!((architecture.features(), architecture.layers().len()), (WIDTH, 0));
    assert!(serde_json::from_str::<Architecture>(&text.replace("\"depth\":2", "\"depth\":2000000000")).is_err());
}

#[test]
fn other_designs_are_refused_by_name() {
    let good = weights(false);
    let mut clip = weights(false);
    let mut short = weights(false);
    clip.tensors.insert("norm_pre.weight".into(), good.tensors["norm.weight"].clone());
    short.tensors.remove("blocks.1.attn.proj.bias");
    for (config, weights, expected) in [
        (CONFIG.into(), &clip, "`norm_pre.weight` is no part"),
        (CONFIG.into(), &short, "no tensor `blocks.1.attn.proj.bias`"),
        (CONFIG.replace("patch4", "patch4_clip"), &good, "it is a vit_tiny_patch4_clip_24"),
        (CONFIG.replace("tiny", "large"), &good, "cannot be cut evenly into 16 heads"),
        (CONFIG.replace("24, 24", "24, 32"), &good, "not square"),
        (CONFIG.replace("1.0", "0"), &good, "before it is cropped"),
        (CONFIG.replace("mean", "average"), &good, "lacks `mean`"),
        (CONFIG[..40].into(), &good, "not JSON"),
        (r#"{"model_type": "swin"}"#.into(), &good, "it is a swin"),
        (r#"{"model_type": "vit", "hidden_act": "relu"}"#.into(), &good, "vit with relu"),
    ] {
        let message = read(&config, weights).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
