//! What is done to a tile before a network sees it.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::check_range;
use crate::resample::{Interpolation, Resizer};

/// A tile is resized, cropped and normalised.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preprocessing {
    /// The side to which a tile is resized.
    pub resized: usize,
    /// How.
    pub interpolation: Interpolation,
    /// Pixels then left out at the top and at the left.
    pub margin: usize,
    /// The side of what is kept, which the network sees.
    pub side: usize,
    /// Subtracted from red, green and blue, on a scale of 0 to 1.
    pub mean: [f32; 3],
    /// What they are then divided by.
    pub std: [f32; 3],
}

impl Preprocessing {
    /// For tiles of some `side`. Nothing if the network takes them as they are.
    pub(crate) fn resizer(&self, side: usize) -> Option<Resizer> {
        let kept = self.margin..self.margin + self.side;
        ([self.resized, self.side] != [side; 2]).then(|| Resizer::new(self.interpolation, side, self.resized, kept))
    }

    /// Fails unless it suits a network that takes these `sides`.
    pub(crate) fn check(&self, sides: RangeInclusive<usize>) -> Result<(), Error> {
        check_range("the side that the network sees", self.side, sides)?;
        check_range("the side of a tile before it is cropped", self.resized, self.side..=2048)?;
        check_range("the margin of the crop", self.margin, 0..=self.resized - self.side)?;
        check_normalisation(self.mean, self.std)
    }
}

pub(crate) fn check_normalisation(mean: [f32; 3], std: [f32; 3]) -> Result<(), Error> {
    for (mean, std) in mean.into_iter().zip(std) {
        check_range("the mean of a colour", mean, 0.0..=1.0)?;
        check_range("the deviation of a colour", std, 0.001..=1000.0)?;
    }
    Ok(())
}
