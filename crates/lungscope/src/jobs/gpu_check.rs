//! `doctor --gpu-check`: checks every architecture on the GPU against the CPU, and times it. It downloads nothing.

use std::time::{Duration, Instant};

use lungscope_nn::{Architecture, Cuda, Encoder, GpuBenchmark, Precision};

use crate::base::context::Context;
use crate::base::devices::DeviceChoice;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::cohort::{self, Supplements};
use crate::encoder;
use crate::features::extract::Extractor;
use crate::features::provenance::FeatureSpec;
use crate::phantom::carpet;
use crate::recipe::Recipe;

/// The default recipe's encoder.
const ENCODER: Architecture = Architecture::ResNet50Layer3;
/// A tile's share of the slide and of two copies of its features, with room to spare.
const BYTES_PER_TILE: u64 = 48 << 10;

/// Checks and times the GPU on seeded weights and a generated slide.
#[derive(Clone, Copy, Debug)]
pub struct GpuCheck {
    /// The GPUs. Anything but one GPU's number means all that `cuda` would use.
    pub device: DeviceChoice,
    /// Whether to try every operator on small tiles only, so that the times mean little.
    pub quick: bool,
}

/// One result of a [`GpuCheck`].
#[derive(Clone, Debug)]
pub enum GpuFinding {
    /// The GPUs in use, and the time that it took to load their libraries.
    Gpus(Vec<String>, Duration),
    /// A network, on tiles of this side and in this precision.
    Network(Architecture, usize, Precision, GpuBenchmark),
    /// So many tiles went from a slide's file to a file of features, in this precision and time.
    Slide(usize, Precision, Duration),
}

impl GpuCheck {
    /// Tells `done` of each finding or failure in turn. Fails only if there is no usable GPU.
    pub fn run(&self, context: &Context, mut done: impl FnMut(Result<GpuFinding>)) -> Result<()> {
        let began = Instant::now();
        let cuda = self.device.cuda()?;
        done(Ok(GpuFinding::Gpus(cuda.gpus(), began.elapsed())));
        let time_each = Duration::from_secs(if self.quick { 0 } else { 2 });
        for (architecture, side) in GpuBenchmark::networks(self.quick) {
            for (precision, benchmark) in cuda.benchmarks(architecture, side, time_each).map_err(Error::engine)? {
                let failure = |cause| Error::Request(format!("{architecture} in {precision}: {cause}"));
                done(
                    benchmark
                        .map(|benchmark| GpuFinding::Network(architecture, side, precision, benchmark))
                        .map_err(failure),
                );
            }
        }
        done(self.time_slide(&cuda, context));
        Ok(())
    }

    fn time_slide(&self, cuda: &Cuda, context: &Context) -> Result<GpuFinding> {
        let recipe = Recipe::load("biopsy", &[])?;
        let (tiles_across, input) = if self.quick { (4, 32) } else { (320, recipe.encoder.input) };
        files::prepare_folder(&context.cache)?;
        files::check_space(&context.cache, u64::from(tiles_across * tiles_across) * BYTES_PER_TILE)?;
        let folder = tempfile::tempdir_in(&context.cache).writing(&context.cache)?;
        let context = &Context { cache: folder.path().into(), device: cuda, ..context.clone() };
        let slides = [folder.path().join("generated.svs")];
        context.stage("Generating a slide", 0, || carpet::write(&slides[0], tiles_across))?;
        let cases =
            cohort::gather_slides(&slides, &recipe, &context.features_folder(), &Supplements::default(), context)?;

        let spec = encoder::spec(ENCODER, input, context.precision);
        let encoder = Encoder::new(cuda, &spec, &GpuBenchmark::weights(ENCODER)).map_err(Error::engine)?;
        // These are not quite the weights that this names, but the cache is thrown away.
        let method = FeatureSpec { tiles: recipe.tiles, encoder: encoder::seeded(encoder::SEEDED, ENCODER, input) };
        let extractor = Extractor::new(method, encoder, context)?;
        let weight = cases[0].weight();
        let began = Instant::now();
        let bag = context.stage("Encoding it", weight, || extractor.bag(&cases[0], weight))?;
        Ok(GpuFinding::Slide(bag.tiles, extractor.encoder.precision(), began.elapsed()))
    }
}
