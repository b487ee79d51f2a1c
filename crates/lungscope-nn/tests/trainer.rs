//! Training image networks on every instruction set that this machine has.

use lungscope_nn::{
    Architecture, Cpu, Device, Encoder, EncoderSpec, Error, NetworkTrainer, Optimiser, Precision, Probe, Tensor,
    TrainerSpec, Weights,
};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

fn spec(architecture: Architecture, side: usize, precision: Precision) -> TrainerSpec {
    let encoder = EncoderSpec::new(architecture, side, precision);
    let optimiser = Optimiser::Nadam;
    TrainerSpec { encoder, classes: 3, frozen_share: 0.0, frozen_norms: false, dropout: 0.1, optimiser, seed: 5 }
}

/// Noisy tiles with upright stripes, level stripes or none, and their targets.
fn batch(side: usize, images: usize, seed: u64) -> (Vec<u8>, Vec<f32>) {
    let mut random = Pcg64::seed_from_u64(seed);
    let mut rgb = Vec::new();
    for class in (0..3).cycle().take(images) {
        let stripe = |pixel: usize| [pixel % side % 4 / 2 * 120, pixel / side % 4 / 2 * 120, 60][class] as u8;
        rgb.extend((0..side * side * 3).map(|index| stripe(index / 3) + random.random_range(0..130)));
    }
    (rgb, (0..images * 3).map(|index| f32::from(index % 3 == index / 3 % 3)).collect())
}

fn train(trainer: &mut NetworkTrainer, side: usize, steps: std::ops::Range<u64>) {
    for step in steps {
        let (rgb, targets) = batch(side, 5 + step as usize % 3, step);
        trainer.step(&rgb, &targets, 3e-3);
    }
}

fn norm(values: impl Iterator<Item = f32>) -> f32 {
    values.map(|value| value * value).sum::<f32>().sqrt()
}

/// The gradient of every parameter, read off one huge step of plain SGD.
fn gradients(cpu: &Cpu, spec: TrainerSpec, weights: &Weights) -> Weights {
    let spec = TrainerSpec { optimiser: Optimiser::Sgd { momentum: 0.0, weight_decay: 0.0 }, ..spec };
    let mut trainer = NetworkTrainer::new(cpu, &spec, Some(weights)).unwrap();
    let (rgb, targets) = batch(spec.encoder.side, 3, 0);
    let mut gradients = trainer.weights();
    trainer.step(&rgb, &targets, 1e12);
    gradients.tensors.retain(|name, _| !name.contains("running"));
    let after = trainer.weights();
    for (name, tensor) in &mut gradients.tensors {
        let values =
            tensor.values().iter().zip(after.tensors[name].values()).map(|(before, after)| (before - after) / 1e12);
        *tensor = Tensor::new(tensor.shape().to_vec(), values.collect());
    }
    gradients
}

#[test]
fn gradients_match_finite_differences() {
    let cpu = Cpu::all()[0];
    for spec in [spec(Architecture::ScratchCnn, 37, Precision::F32), spec(Architecture::Tiny, 45, Precision::F32)] {
        let weights = spec.encoder.architecture.seeded_weights(1);
        let (rgb, targets) = batch(spec.encoder.side, 3, 0);
        let gradients = gradients(&cpu, spec, &weights).tensors;
        for (name, tensor) in weights.tensors.iter().filter(|(name, _)| !name.contains("running")) {
            let length = norm(gradients[name].values().iter().copied());
            let loss_at = |distance: f32| {
                let moved =
                    tensor.values().iter().zip(gradients[name].values()).map(|(w, g)| w + distance * g / length);
                let mut weights = weights.clone();
                weights.tensors.insert(name.clone(), Tensor::new(tensor.shape().to_vec(), moved.collect()));
                NetworkTrainer::new(&cpu, &spec, Some(&weights)).unwrap().step(&rgb, &targets, 0.0)
            };
            let slope = (loss_at(1e-3) - loss_at(-1e-3)) / 2e-3;
            assert!((slope - length).abs() < 0.05 * length + 3e-4, "{name}: {slope} for {length}");
        }
    }
}

#[test]
fn every_path_gives_the_gradients_of_the_portable_one() {
    // Between them these have every operator but concatenation, which is the same code on every path.
    for (architecture, side) in [(Architecture::ScratchCnn, 37), (Architecture::Tiny, 45), (Architecture::Xception, 19)]
    {
        let weights = architecture.seeded_weights(1);
        let frozen_norms = architecture == Architecture::Xception;
        let run = |cpu: &Cpu, precision| {
            let tensors =
                gradients(cpu, TrainerSpec { frozen_norms, ..spec(architecture, side, precision) }, &weights).tensors;
            tensors.values().flat_map(Tensor::values).copied().collect::<Vec<_>>()
        };
        let mut cpus = Cpu::all();
        let exact = run(&cpus.pop().unwrap(), Precision::F32);
        // The instruction sets of one family share their f32 code.
        cpus.dedup_by_key(|cpu| cpu.isa().name().split('-').next());
        for cpu in cpus {
            for (precision, tolerance) in [(Precision::F32, 5e-3), (Precision::Bf16, 0.25)] {
                if cpu.precisions().contains(&precision) {
                    let error =
                        norm(run(&cpu, precision).iter().zip(&exact).map(|(a, b)| a - b)) / norm(exact.iter().copied());
                    assert!(error < tolerance, "{architecture} on {} in {precision} errs by {error}", cpu.isa());
                }
            }
        }
    }
}

#[test]
fn trained_weights_classify_new_tiles_through_an_encoder() {
    let cpu = Cpu::all()[0];
    for architecture in [Architecture::ScratchCnn, Architecture::Tiny] {
        let spec = spec(architecture, 32, Precision::Auto);
        let mut trainer = NetworkTrainer::new(&cpu, &spec, None).unwrap();
        train(&mut trainer, 32, 0..80);
        let weights = trainer.weights();
        let stored = Encoder::new(&cpu, &spec.encoder, &weights).unwrap().to_bytes();
        let encoder = Encoder::from_bytes(&cpu, &spec.encoder, &stored).unwrap();
        let [matrix, bias] = ["classifier.weight", "classifier.bias"].map(|name| weights.tensors[name].values());
        for (index, tile) in batch(32, 12, 1000).0.chunks(32 * 32 * 3).enumerate() {
            let mut features = vec![0.0; architecture.features()];
            encoder.encode(tile, &mut features);
            let logit = |class: usize| {
                bias[class] + matrix[class * 64..].iter().zip(&features).map(|(w, x)| w * x).sum::<f32>()
            };
            assert_eq!((0..3).max_by(|&a, &b| logit(a).total_cmp(&logit(b))), Some(index % 3), "{architecture}");
        }
    }
}

#[test]
fn neither_threads_nor_a_restart_change_the_result() {
    let cpu = Cpu::all()[0];
    let on = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    for spec in [spec(Architecture::ScratchCnn, 40, Precision::Auto), spec(Architecture::Tiny, 150, Precision::Auto)] {
        let side = spec.encoder.side;
        let start = || NetworkTrainer::new(&cpu, &spec, None).unwrap();
        let mut whole = start();
        let mut killed = start();
        on(1).install(|| train(&mut whole, side, 0..5));
        on(3).install(|| train(&mut killed, side, 0..2));
        let bytes = killed.to_bytes();
        let mut resumed = NetworkTrainer::from_bytes(&cpu, &spec, &bytes).unwrap();
        on(4).install(|| train(&mut resumed, side, 2..5));
        assert!(resumed.to_bytes() == whole.to_bytes() && resumed.weights() != killed.weights());

        for (spec, bytes) in [(spec, &bytes[1..]), (TrainerSpec { seed: 6, ..spec }, &bytes)] {
            assert!(matches!(NetworkTrainer::from_bytes(&cpu, &spec, bytes), Err(Error::Stale)));
        }
    }
}

#[test]
fn frozen_layers_keep_their_weights_and_statistics() {
    let spec = TrainerSpec { frozen_share: 0.6, ..spec(Architecture::Tiny, 32, Precision::Auto) };
    let mut trainer = NetworkTrainer::new(&Cpu::all()[0], &spec, None).unwrap();
    let before = trainer.weights();
    train(&mut trainer, 32, 0..2);
    for (name, tensor) in trainer.weights().tensors {
        assert_eq!(tensor == before.tensors[&name], name.contains(['1', '2']), "{name}");
    }
}

#[test]
fn steps_from_frozen_outputs_are_the_same_steps() {
    // Frozen to the middle of a block, with two outputs; wholly, with dropout next; and taken image by image.
    for (architecture, frozen_share, size) in [
        (Architecture::ResNet18, 0.95, 2 * 512),
        (Architecture::Tiny, 1.0, 64),
        (Architecture::ScratchCnn, 0.5, 7 * 7 * 32),
    ] {
        let spec = TrainerSpec { frozen_share, ..spec(architecture, 32, Precision::Auto) };
        let [mut whole, mut short] = [(); 2].map(|()| NetworkTrainer::new(&Cpu::all()[0], &spec, None).unwrap());
        let (rgb, targets) = batch(32, 3, 0);
        let frozen: Vec<_> = rgb.chunks(2 * 32 * 32 * 3).flat_map(|rgb| short.frozen_outputs(rgb).unwrap()).collect();
        assert_eq!([short.frozen_size(), frozen.len()], [size, 3 * size]);
        for _ in 0..2 {
            assert_eq!(whole.step(&rgb, &targets, 1e-3), short.step_from(&frozen, &targets, 1e-3));
            // A restart narrows every weight afresh, as each step must have done.
            short = NetworkTrainer::from_bytes(&Cpu::all()[0], &spec, &short.to_bytes()).unwrap();
        }
        assert!(whole.to_bytes() == short.to_bytes());
    }
    let thawed = NetworkTrainer::new(&Cpu::all()[0], &spec(Architecture::Tiny, 32, Precision::Auto), None).unwrap();
    assert_eq!((thawed.frozen_size(), thawed.frozen_outputs(&batch(32, 1, 0).0)), (0, None));
}

#[test]
fn logits_features_and_heat_agree_with_the_encoder() {
    let cpu = Cpu::all()[0];
    let spec = TrainerSpec { frozen_share: 0.3, ..spec(Architecture::Tiny, 45, Precision::F32) };
    let mut trainer = NetworkTrainer::new(&cpu, &spec, None).unwrap();
    let rgb = batch(45, 20, 9).0;
    train(&mut trainer, 45, 0..3);
    let weights = trainer.weights();
    let logits = trainer.logits_from(&trainer.frozen_outputs(&rgb).unwrap());
    let encoder = Encoder::new(&cpu, &spec.encoder, &weights).unwrap();
    let probe = Probe::new(&cpu, &spec.encoder, &weights, &Architecture::Tiny.last_spatial_layer(45)).unwrap();
    let [matrix, bias] = ["classifier.weight", "classifier.bias"].map(|name| weights.tensors[name].values());
    let probed = probe.features(&rgb);
    let mut features = vec![0.0; probe.width()];
    for (index, tile) in rgb.chunks(45 * 45 * 3).enumerate() {
        encoder.encode(tile, &mut features);
        assert!(norm(features.iter().zip(&probed[index * 64..]).map(|(a, b)| a - b)) < 1e-4);
        let evidence: f32 = matrix[64..].iter().zip(&features).map(|(w, x)| w * x).sum();
        assert!((logits[index * 3 + 1] - bias[1] - evidence).abs() < 1e-4);
        // At the last layer, the heat for a class less the heat against it adds up to its logit.
        let [with, against] = [1.0, -1.0].map(|sign| probe.grad_cam(tile, &[0.0, sign, 0.0]));
        assert_eq!((with.side, with.values.len()), (3, 9));
        assert!((with.values.iter().sum::<f32>() - against.values.iter().sum::<f32>() - evidence).abs() < 1e-4);
    }
    let message = Probe::new(&cpu, &spec.encoder, &weights, "fc").err().unwrap().to_string();
    assert!(message.contains("tiny has no layer `fc`; choose from conv1, block1"), "{message}");
    let bare = Probe::new(&cpu, &spec.encoder, &Architecture::Tiny.seeded_weights(0), "conv1");
    assert_eq!(bare.unwrap().features(&rgb).len(), 20 * 16);
}

#[test]
fn the_last_spatial_layer_depends_on_the_side() {
    assert_eq!(Architecture::Vgg16Crop.last_spatial_layer(50), "features.29");
    assert_eq!([50, 32].map(|side| Architecture::ResNet18.last_spatial_layer(side)), ["layer4", "layer3"]);
}

#[test]
fn architectures_have_their_names_and_widths() {
    let widths = [64, 512, 512, 2048, 1024, 2048, 4096, 4096, 4096, 2048, 2048, 4032, 64];
    assert_eq!(Architecture::ALL.map(Architecture::features), widths);
    for architecture in Architecture::ALL {
        assert_eq!(serde_json::from_str::<Architecture>(&format!("\"{architecture}\"")).unwrap(), architecture);
    }
    assert!("alexnet".parse::<Architecture>().unwrap_err().to_string().contains("choose from scratch-cnn, resnet18"));
}

#[test]
fn seeded_weights_never_change() {
    // Models record the hash of the tiny encoder's weights.
    assert_eq!(crc32fast::hash(&Architecture::Tiny.seeded_weights(0).to_safetensors().unwrap()), 2_778_927_253);
}

#[test]
fn bad_settings_are_named() {
    let cpu = Cpu::all()[0];
    let good = spec(Architecture::Tiny, 32, Precision::Auto);
    for (spec, expected) in [
        (spec(Architecture::Tiny, 32, Precision::Int8), "int8"),
        (spec(Architecture::ScratchCnn, 31, Precision::F32), "from 32 to 1024"),
        (TrainerSpec { classes: 0, ..good }, "classes"),
        (TrainerSpec { frozen_share: f32::NAN, ..good }, "frozen share"),
        (TrainerSpec { dropout: 1.0, ..good }, "dropout"),
        (TrainerSpec { optimiser: Optimiser::Sgd { momentum: 1.5, weight_decay: 0.0 }, ..good }, "momentum"),
    ] {
        let message = NetworkTrainer::new(&cpu, &spec, None).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
    let other = Architecture::ScratchCnn.seeded_weights(0);
    assert!(matches!(NetworkTrainer::new(&cpu, &good, Some(&other)), Err(Error::WrongShape { .. })));
    assert!(Encoder::new(&cpu, &EncoderSpec::new(Architecture::ScratchCnn, 32, Precision::Int8), &other).is_err());
}
