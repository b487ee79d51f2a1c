//! NVIDIA's cards as a device. It has been run against a stand-in for the card, and never on a real one.
//!
//! `lower` turns a graph into a `plan`: convolutions for cuDNN, matrix products for cuBLASLt (`products`), and the glue
//! in `kernels.cu`. A `lane` runs those steps on one batch after another, and `queue` feeds the lanes of every `card`
//! from any number of threads, once each lane has agreed with the CPU. `libraries` finds NVIDIA's code at run time.
//! Everything but an encoder's inference is left to the CPU.

mod card;
mod constants;
mod lane;
mod libraries;
mod lower;
mod plan;
mod products;
mod queue;
mod sample;
mod trial;

use std::sync::Arc;

pub use queue::PendingFeatures;
pub use trial::GpuBenchmark;

use crate::device::{Beginning, Constants, Frozen, ImageTraining, Lesson, Program, Training, Views};
use crate::graph::{Graph, Network, Objective, Value, View};
use crate::{Cpu, Device, Error, Precision, Weights};
use card::Card;
use libraries::Library;
use plan::Plan;
use queue::Queue;
use sample::Sample;

/// One or more cards of one model, and the processor that does what they do not.
pub struct Cuda {
    cards: Vec<Arc<Card>>,
    cpu: Cpu,
}

impl Cuda {
    /// Uses the card with this `number`, or else every card of the same model as the first.
    ///
    /// Fails, with the remedy, if the driver, the card or one of NVIDIA's libraries is missing.
    pub fn new(number: Option<usize>, cpu: Cpu) -> Result<Self, Error> {
        let mut cards = Card::all()?;
        let (count, first) = (cards.len(), number.unwrap_or(0));
        let Some(model) = cards.get(first).map(|card| card.model.clone()) else {
            return Err(Error::Gpu(format!("there is no card {first}; the last is cuda:{}", count - 1)));
        };
        // Another model would round differently, and a tile's features would depend on which card took it.
        cards.retain(|card| number.map_or(card.model == model, |number| card.number == number));
        for library in Library::ALL {
            library.version().map_err(|remedy| Error::Gpu(format!("{} is {remedy}", library.name())))?;
        }
        Ok(Self { cards: cards.into_iter().map(Card::open).collect::<Result<_, _>>()?, cpu })
    }

    /// The cards in use, in words.
    pub fn gpus(&self) -> Vec<String> {
        self.cards.iter().map(ToString::to_string).collect()
    }

    /// Every card that the driver shows, in words. Fails, with the remedy, if there is none.
    pub fn visible_gpus() -> Result<Vec<String>, Error> {
        Ok(Card::all()?.iter().map(ToString::to_string).collect())
    }

    /// The name of each library that it needs, with its version or else what to do.
    pub fn libraries() -> Vec<(&'static str, Result<String, String>)> {
        Library::ALL.into_iter().map(|library| (library.name(), library.version())).collect()
    }
}

impl Device for Cuda {
    fn name(&self) -> String {
        format!("cuda-{}", self.cards[0].model.to_lowercase().replace(' ', "-"))
    }

    fn precisions(&self) -> Vec<Precision> {
        vec![Precision::F16, Precision::F32]
    }

    fn freeze(&self, network: &Network, precision: Precision, constants: Constants) -> Result<Box<dyn Frozen>, Error> {
        if !self.precisions().contains(&precision) {
            return Err(Error::UnsupportedPrecision { device: self.name(), precision });
        }
        let (plan, sample, stored) = match constants {
            Constants::Weights(weights, _) => {
                let (plan, mut stored) = Plan::new(network, precision, Some(weights))?;
                let sample = Sample::new(network, weights, self.cpu)?;
                stored.extend(sample.to_bytes());
                (plan, sample, stored)
            }
            Constants::Stored(stored) => {
                let (plan, _) = Plan::new(network, precision, None)?;
                let sample = Sample::from_bytes(network, stored.get(plan.constant_bytes..).unwrap_or_default())?;
                (plan, sample, stored.to_vec())
            }
        };
        Ok(Box::new(Queue::start(&self.cards, plan, stored, &sample)?))
    }

    fn program(&self, graph: Graph, outputs: &[Value], weights: &Weights) -> Result<Box<dyn Program>, Error> {
        self.cpu.program(graph, outputs, weights)
    }

    fn training(&self, objective: Objective, weights: &Weights) -> Result<Box<dyn Training>, Error> {
        self.cpu.training(objective, weights)
    }

    fn image_training(
        &self,
        lesson: Lesson,
        network: &Network,
        precision: Precision,
        beginning: Beginning,
    ) -> Result<Box<dyn ImageTraining>, Error> {
        let precision = if precision == Precision::F16 { Precision::F32 } else { precision };
        self.cpu.image_training(lesson, network, precision, beginning)
    }

    fn views(&self, views: Vec<View>, network: &Network, weights: &Weights) -> Result<Box<dyn Views>, Error> {
        self.cpu.views(views, network, weights)
    }
}
