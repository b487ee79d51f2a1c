//! `doctor --gpu-check`: checks every architecture on a device against the CPU, and times it. It downloads nothing.

use std::time::{Duration, Instant};

use lungscope_nn::{Architecture, Interpolation, Pooling, Precision, Preprocessing, Tensor, Transformer, Weights};
use lungscope_onnx::{OnnxEncoder, Plan, Target};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

use crate::base::context::Context;
use crate::base::devices::{DeviceChoice, Placement};
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::cohort::{self, Supplements};
use crate::encoder::{self, EncoderIdentity, Encoding, Unprepared, onnx};
use crate::features::extract::Extractor;
use crate::features::provenance::FeatureSpec;
use crate::phantom::carpet;
use crate::recipe::Recipe;

/// The default recipe's encoder.
const ENCODER: Architecture = Architecture::ResNet50Layer3;
/// A tile's share of the slide and of two copies of its features, with room to spare.
const BYTES_PER_TILE: u64 = 48 << 10;

/// Checks and times the context's device, or else a GPU, on seeded weights and a generated slide.
#[derive(Clone, Copy, Debug)]
pub struct GpuCheck {
    /// Whether to try every operator on small tiles only, and time no network.
    pub quick: bool,
}

/// One result of a [`GpuCheck`].
#[derive(Clone, Debug)]
pub enum GpuFinding {
    /// The device that the next findings are of.
    Device(String),
    /// How one network did.
    Network(NetworkFinding),
    /// So many tiles went from a slide's file to a file of features, with this arithmetic and in this time.
    Slide(usize, String, Duration),
}

/// How one network did in one precision.
#[derive(Clone, Copy, Debug)]
pub struct NetworkFinding {
    /// The network.
    pub architecture: Architecture,
    /// Of its tiles, in pixels.
    pub side: usize,
    /// Its precision.
    pub precision: Precision,
    /// The relative L2 distance from the CPU's f32, on the worst of a few procedural tiles.
    pub distance: f32,
    /// Tiles in a batch.
    pub batch: usize,
    /// From its ONNX file until the device has passed its check.
    pub start_up: Duration,
    /// From pixels in memory to features in memory, unless the check is quick.
    pub tiles_per_second: Option<f64>,
}

impl GpuCheck {
    /// Tells `done` of each finding or failure in turn. Fails only if there is no such device.
    pub fn run(&self, context: &Context, mut done: impl FnMut(Result<GpuFinding>)) -> Result<()> {
        let Placement { device, precision, .. } = context.placement;
        let device = match device {
            DeviceChoice::Auto | DeviceChoice::Cpu | DeviceChoice::PreferGpu => DeviceChoice::Gpu(None),
            named => named,
        };
        let targets = onnx::targets::named(device, precision)?;
        files::prepare_folder(&context.cache)?;
        for target in &targets {
            done(Ok(GpuFinding::Device(target.to_string())));
            let all = vec![Precision::F32, target.provider.reduced_precision()];
            let precisions = if precision == Precision::Auto { all } else { vec![precision] };
            for (architecture, side) in networks(self.quick) {
                let identity = identity(architecture, side);
                let weights = weights(architecture);
                let result = with_own_cache(context, device, |context| {
                    let plan = onnx::plan(
                        &Unprepared { identity: &identity, weights: &|| Ok(weights.clone()), context },
                        target,
                    )?;
                    precisions
                        .iter()
                        .for_each(|&precision| done(self.try_network(architecture, &plan, precision, target)));
                    Ok(())
                });
                result.unwrap_or_else(|error| done(Err(error)));
            }
        }
        done(with_own_cache(context, device, |context| self.time_slide(context)));
        Ok(())
    }

    fn try_network(
        &self,
        architecture: Architecture,
        plan: &Plan,
        precision: Precision,
        target: &Target,
    ) -> Result<GpuFinding> {
        let failure = |cause: String| Error::Request(format!("{architecture} in {precision} on {target}: {cause}"));
        let reduced = plan.reduced.clone().filter(|_| precision != Precision::F32);
        let began = Instant::now();
        let encoder = OnnxEncoder::open(Plan { precision, reduced, ..plan.clone() });
        let encoder = encoder.map_err(|cause| failure(cause.to_string()))?;
        let start_up = began.elapsed();
        let (batch, distance) = encoder.batch_and_distance().unwrap_or_default();
        let side = plan.exact.side;
        let rate = (!self.quick).then(|| Encoding::of_onnx(encoder, None).rate(side));
        let tiles_per_second = rate.transpose().map_err(|cause| failure(cause.to_string()))?;
        Ok(GpuFinding::Network(NetworkFinding {
            architecture,
            side,
            precision,
            distance,
            batch,
            start_up,
            tiles_per_second,
        }))
    }

    fn time_slide(&self, context: &Context) -> Result<GpuFinding> {
        let recipe = Recipe::load("biopsy", &[])?;
        let (tiles_across, input) = if self.quick { (4, 32) } else { (320, recipe.encoder.input) };
        files::check_space(&context.cache, u64::from(tiles_across * tiles_across) * BYTES_PER_TILE)?;
        let slides = [context.cache.join("generated.svs")];
        context.stage("Generating a slide", 0, || carpet::write(&slides[0], tiles_across))?;
        let cases =
            cohort::gather_slides(&slides, &recipe, &context.features_folder(), &Supplements::default(), context)?;

        let identity = identity(ENCODER, input as usize);
        let encoder = Unprepared { identity: &identity, weights: &|| Ok(weights(ENCODER)), context }.prepare()?;
        let extractor = Extractor::new(FeatureSpec::of_all_tiles(&recipe.tiles, identity), encoder, context)?;
        let weight = cases[0].weight();
        let began = Instant::now();
        let bag = context.stage("Encoding it", weight, || extractor.bag(&cases[0], weight))?;
        Ok(GpuFinding::Slide(bag.tiles, extractor.encoder.arithmetic(), began.elapsed()))
    }
}

/// Runs `work` on a `device`, with a cache that is then thrown away.
fn with_own_cache<T>(context: &Context, device: DeviceChoice, work: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
    let folder = tempfile::tempdir_in(&context.cache).writing(&context.cache)?;
    work(&Context { cache: folder.path().into(), placement: context.placement.on(device), ..context.clone() })
}

/// It needs no hash, since its cache holds nothing else.
fn identity(architecture: Architecture, side: usize) -> EncoderIdentity {
    EncoderIdentity { name: encoder::SEEDED.into(), architecture, sha256: String::new(), input: side as u32 }
}

/// Every convolutional architecture and two transformers, each with its usual side. If they must be `small`, the sides
/// are odd and near the least, the transformers are narrow, and networks with no layer of their own are left out.
fn networks(small: bool) -> Vec<(Architecture, usize)> {
    use Architecture::{ResNet18, ResNet50, ResNet50Layer3, ResNet152, Vgg19};
    let (patch, side) = if small { (8, 37) } else { (16, 224) };
    let (width, heads, hidden, depth) = if small { (36, 3, 50, 2) } else { (1024, 16, 4096, 24) };
    let interpolation = Interpolation::Bicubic;
    let plain = Transformer {
        width,
        depth,
        heads,
        hidden,
        patch,
        registers: 0,
        swiglu: false,
        layer_scale: false,
        epsilon: 1e-6,
        antialiased_positions: false,
        pooling: Pooling::Class,
        preprocessing: Preprocessing { resized: side, interpolation, margin: 0, side, mean: [0.5; 3], std: [0.25; 3] },
    };
    let pooling = Pooling::ClassAndMean;
    let gated = Transformer { patch: patch - 2, registers: 4, swiglu: true, layer_scale: true, pooling, ..plain };
    let is_left_out =
        |architecture: &_| small && [ResNet18, ResNet50, ResNet50Layer3, ResNet152, Vgg19].contains(architecture);
    let with_side = |architecture: Architecture| {
        (architecture, if small { (architecture.sides().start() + 16) | 1 } else { architecture.side() })
    };
    let convolutional = Architecture::ALL.into_iter().filter(|architecture| !is_left_out(architecture)).map(with_side);
    convolutional.chain([plain, gated].map(|transformer| (Architecture::Transformer(transformer), side))).collect()
}

/// Seeded weights in which, as in trained ones, no gain or bias is neutral and activations stay small.
fn weights(architecture: Architecture) -> Weights {
    let mut weights = architecture.seeded_weights(0);
    let mut random = Pcg32::seed_from_u64(0);
    for (name, tensor) in weights.tensors.iter_mut().filter(|(_, tensor)| tensor.shape().len() == 1) {
        // Without this, each of a ResNet's blocks or of NASNet's cells would double the variance.
        let in_block = name.starts_with("layer") && name.ends_with("bn2.weight");
        let damping = if in_block || name.ends_with("bn_sep_2.weight") { 0.25 } else { 1.0 };
        let values = tensor.values().iter().map(|value| damping * (value + random.random_range(-0.2..0.2)));
        *tensor = Tensor::new(tensor.shape().to_vec(), values.collect());
    }
    weights
}
