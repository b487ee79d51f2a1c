//! Encoders on every instruction set that this machine has, against a naive network.

mod transformer;

use lungscope_nn::{Architecture, Cpu, Device, Encoder, EncoderSpec, Error, Precision, Tensor, Weights};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

/// Seeded weights whose batch norms are not the identity.
fn weights(architecture: Architecture) -> Weights {
    let mut weights = architecture.seeded_weights(1);
    let mut random = Pcg64::seed_from_u64(2);
    for tensor in weights.tensors.values_mut().filter(|tensor| tensor.shape().len() == 1) {
        let values = tensor.values().iter().map(|value| value + random.random_range(-0.2..0.2));
        *tensor = Tensor::new(tensor.shape().to_vec(), values.collect());
    }
    weights
}

fn tile(side: usize, seed: u64) -> Vec<u8> {
    let mut random = Pcg64::seed_from_u64(seed);
    (0..side * side * 3).map(|index| (index / 3 % side * 120 / side) as u8 + random.random_range(0..130)).collect()
}

fn tiny(side: usize, precision: Precision) -> EncoderSpec {
    EncoderSpec::new(Architecture::Tiny, side, precision)
}

fn encode(encoder: &Encoder, tile: &[u8]) -> Vec<f32> {
    let mut features = vec![f32::NAN; encoder.features()];
    encoder.encode(tile, &mut features);
    features
}

fn distance(ours: &[f32], exact: &[f32]) -> f32 {
    let error: f32 = ours.iter().zip(exact).map(|(ours, exact)| (ours - exact).powi(2)).sum();
    (error / exact.iter().map(|exact| exact * exact).sum::<f32>()).sqrt()
}

/// A square image as one vector of channels for each pixel.
type Image = Vec<Vec<f32>>;

/// For each output pixel, the place in the window and the channels of every input pixel that the window covers.
fn windows(image: &Image, size: usize, stride: usize) -> Vec<Vec<(usize, &[f32])>> {
    let side = image.len().isqrt();
    let outputs = (side - 1) / stride + 1;
    let source = |output: usize, tap: usize| (output * stride + tap).checked_sub(size / 2).filter(|&at| at < side);
    let pixel =
        |at: usize, tap: usize| Some(source(at / outputs, tap / size)? * side + source(at % outputs, tap % size)?);
    let window = |at| (0..size * size).filter_map(|tap| Some((tap, &image[pixel(at, tap)?][..]))).collect();
    (0..outputs * outputs).map(window).collect()
}

fn conv_norm(weights: &Weights, [conv, norm]: [&str; 2], image: &Image, stride: usize) -> Image {
    let kernels = &weights.tensors[&format!("{conv}.weight")];
    let &[outputs, inputs, size, _] = kernels.shape() else { panic!("{conv} is no convolution") };
    let [gain, bias, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
        .map(|part| weights.tensors[&format!("{norm}.{part}")].values());
    let value = |window: &[(usize, &[f32])], output: usize| {
        let weight = |input: usize, tap: usize| kernels.values()[(output * inputs + input) * size * size + tap];
        let products =
            window.iter().flat_map(|&(tap, pixel)| (0..inputs).map(move |input| pixel[input] * weight(input, tap)));
        (products.sum::<f32>() - mean[output]) / (variance[output] + 1e-5).sqrt() * gain[output] + bias[output]
    };
    windows(image, size, stride)
        .iter()
        .map(|window| (0..outputs).map(|output| value(window, output)).collect())
        .collect()
}

fn relu(mut image: Image) -> Image {
    image.iter_mut().flatten().for_each(|value| *value = value.max(0.0));
    image
}

fn naive(spec: &EncoderSpec, weights: &Weights, tile: &[u8]) -> Vec<f32> {
    let normalise = |rgb: &[u8]| (0..3).map(|c| (f32::from(rgb[c]) / 255.0 - spec.mean[c]) / spec.std[c]).collect();
    let mut x: Image = tile.chunks(3).map(normalise).collect();
    if spec.architecture == Architecture::Tiny {
        for (names, stride) in [(["conv1", "bn1"], 4), (["conv2", "bn2"], 2), (["conv3", "bn3"], 2)] {
            x = relu(conv_norm(weights, names, &x, stride));
        }
    } else {
        x = relu(conv_norm(weights, ["conv1", "bn1"], &x, 2));
        let highest =
            |window: &Vec<(usize, &[f32])>, c: usize| window.iter().map(|(_, pixel)| pixel[c]).fold(0.0, f32::max);
        x = windows(&x, 3, 2).iter().map(|window| (0..64).map(|c| highest(window, c)).collect()).collect();
        for (layer, block) in
            [(1, 3), (2, 4), (3, 6)].into_iter().flat_map(|(layer, n)| (0..n).map(move |b| (layer, b)))
        {
            let stride = if block == 0 && layer > 1 { 2 } else { 1 };
            let part = |names: [&str; 2], x: &Image, stride| {
                let [conv, norm] = names.map(|name| format!("layer{layer}.{block}.{name}"));
                conv_norm(weights, [&conv, &norm], x, stride)
            };
            let y = relu(part(["conv2", "bn2"], &relu(part(["conv1", "bn1"], &x, 1)), stride));
            let mut y = part(["conv3", "bn3"], &y, 1);
            let shortcut = if block == 0 { part(["downsample.0", "downsample.1"], &x, stride) } else { x };
            y.iter_mut().flatten().zip(shortcut.iter().flatten()).for_each(|(sum, added)| *sum += added);
            x = relu(y);
        }
    }
    (0..x[0].len()).map(|c| x.iter().map(|pixel| pixel[c]).sum::<f32>() / x.len() as f32).collect()
}

fn check_every_path(architecture: Architecture, side: usize) {
    let weights = weights(architecture);
    let tile = tile(side, 3);
    let exact = naive(&EncoderSpec::new(architecture, side, Precision::F32), &weights, &tile);
    for cpu in Cpu::all() {
        for precision in cpu.precisions() {
            let encoder = Encoder::new(&cpu, &EncoderSpec::new(architecture, side, precision), &weights).unwrap();
            let tolerance = match precision {
                Precision::Int8 => 0.05,
                Precision::Bf16 => 0.015,
                _ => 2e-5,
            };
            let error = distance(&encode(&encoder, &tile), &exact);
            assert!(error < tolerance, "{} in {precision} at {side} px errs by {error}", cpu.isa());
        }
    }
}

#[test]
fn the_tiny_network_matches_a_naive_one_at_any_side() {
    for side in [16, 17, 33, 42, 75] {
        check_every_path(Architecture::Tiny, side);
    }
}

#[test]
fn resnet_matches_a_naive_one() {
    check_every_path(Architecture::ResNet50Layer3, 18);
}

#[test]
fn basic_blocks_agree_at_every_precision() {
    let cpu = Cpu::all()[0];
    let weights = weights(Architecture::ResNet18);
    let tile = tile(18, 3);
    let features = |precision| {
        encode(&Encoder::new(&cpu, &EncoderSpec::new(Architecture::ResNet18, 18, precision), &weights).unwrap(), &tile)
    };
    let exact = features(Precision::F32);
    for precision in cpu.precisions() {
        assert!(distance(&features(precision), &exact) < 0.05, "{precision}");
    }
}

#[test]
fn int8_does_not_saturate_on_equal_weights_and_white() {
    let mut weights = Architecture::Tiny.seeded_weights(0);
    for tensor in weights.tensors.values_mut().filter(|tensor| tensor.shape().len() == 4) {
        *tensor = Tensor::new(tensor.shape().to_vec(), vec![0.01; tensor.values().len()]);
    }
    let spec = tiny(64, Precision::Int8);
    let white = vec![255; 64 * 64 * 3];
    for cpu in Cpu::all().into_iter().filter(|cpu| cpu.precisions().contains(&Precision::Int8)) {
        let features = encode(&Encoder::new(&cpu, &spec, &weights).unwrap(), &white);
        let error = distance(&features, &naive(&spec, &weights, &white));
        assert!(error < 0.02, "{} errs by {error}", cpu.isa());
    }
}

#[test]
fn features_depend_on_neither_thread_nor_order() {
    let cpu = Cpu::all()[0];
    let tiles = [0, 1, 2, 3].map(|seed| tile(37, seed));
    for precision in cpu.precisions() {
        let encoder = Encoder::new(&cpu, &tiny(37, precision), &weights(Architecture::Tiny)).unwrap();
        let expected = tiles.each_ref().map(|tile| encode(&encoder, tile));
        let check = |index: usize| assert_eq!(encode(&encoder, &tiles[index % 4]), expected[index % 4]);
        std::thread::scope(|scope| {
            for step in 1..4 {
                scope.spawn(move || (0..60).step_by(step).rev().for_each(check));
            }
        });
    }
}

#[test]
fn auto_refuses_precisions_that_fail_the_one_pixel_test() {
    // The first layer all but ignores the tile, so a shift changes less than any rounding does.
    let cpu = Cpu::all()[0];
    let mut weights = weights(Architecture::Tiny);
    weights.tensors.insert("bn1.weight".into(), Tensor::new(vec![16], vec![1e-6; 16]));
    assert_eq!(Encoder::new(&cpu, &tiny(64, Precision::Auto), &weights).unwrap().precision(), Precision::F32);
}

#[test]
fn sparse_tiles_get_int8_only_when_it_is_asked_for() {
    let weights = weights(Architecture::Tiny);
    for cpu in Cpu::all() {
        let spec = tiny(64, Precision::Auto.for_sparse_tiles(&cpu));
        let fastest_float = cpu.precisions().into_iter().find(|&precision| precision != Precision::Int8);
        assert_eq!(Some(Encoder::new(&cpu, &spec, &weights).unwrap().precision()), fastest_float, "{}", cpu.isa());
        for precision in cpu.precisions() {
            assert_eq!(precision.for_sparse_tiles(&cpu), precision);
        }
    }
}

#[test]
fn stored_encoders_come_back_whole_or_not_at_all() {
    let cpu = Cpu::all()[0];
    let spec = tiny(32, Precision::Auto);
    let encoder = Encoder::new(&cpu, &spec, &weights(Architecture::Tiny)).unwrap();
    let bytes = encoder.to_bytes();
    let restored = Encoder::from_bytes(&cpu, &spec, &bytes).unwrap();
    assert_eq!(restored.precision(), encoder.precision());
    assert_eq!(encode(&restored, &tile(32, 0)), encode(&encoder, &tile(32, 0)));

    let stale = |spec: &EncoderSpec, bytes: &[u8]| matches!(Encoder::from_bytes(&cpu, spec, bytes), Err(Error::Stale));
    for place in (0..bytes.len()).step_by(997).chain(bytes.len() - 8..bytes.len()) {
        let mut damaged = bytes.clone();
        damaged[place] ^= 4;
        assert!(stale(&spec, &damaged) && stale(&spec, &bytes[..place]));
    }
    for other in [tiny(33, Precision::Auto), tiny(32, Precision::F32), EncoderSpec { mean: [0.5; 3], ..spec }] {
        assert!(stale(&other, &bytes));
    }
}

#[test]
fn bad_weights_and_settings_are_named() {
    let refusal = |spec: EncoderSpec, name: &str, tensor: Option<Tensor>| {
        let mut weights = Architecture::Tiny.seeded_weights(0);
        weights.tensors.remove(name);
        weights.tensors.extend(tensor.map(|tensor| (name.into(), tensor)));
        Encoder::new(Cpu::all().last().unwrap(), &spec, &weights).err().unwrap().to_string()
    };
    let spec = tiny(32, Precision::Auto);
    let filled = |len, value| Some(Tensor::new(vec![len], vec![value; len]));
    for (message, expected) in [
        (refusal(spec, "conv2.weight", None), "no tensor `conv2.weight`"),
        (refusal(spec, "bn1.bias", filled(3, 0.0)), "`bn1.bias` has shape [3] where [16]"),
        (refusal(spec, "bn1.bias", filled(16, f32::NAN)), "`bn1.bias` holds impossible"),
        (refusal(spec, "bn1.running_var", filled(16, -1.0)), "`bn1.running_var` holds impossible"),
        (refusal(tiny(1 << 40, Precision::F32), "", None), "from 16 to 1024"),
        (refusal(EncoderSpec { std: [0.0; 3], ..spec }, "", None), "deviation"),
        (refusal(tiny(32, Precision::Bf16), "", None), "cpu-portable cannot compute in bf16"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn weights_survive_safetensors_and_cut_files_are_refused() {
    let mut weights = weights(Architecture::Tiny);
    weights.metadata.insert("recipe".into(), "größe = 1".into());
    let bytes = weights.to_safetensors().unwrap();
    assert_eq!(Weights::from_safetensors(&bytes).unwrap(), weights);
    for length in [0, 7, 100, bytes.len() - 1] {
        assert!(matches!(Weights::from_safetensors(&bytes[..length]), Err(Error::Safetensors(_))));
    }
}
