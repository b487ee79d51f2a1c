//! One seed for each purpose, all derived from the recipe's, so that no result depends on the order of the work.

use std::fmt::Display;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;
use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Seed(pub u64);

impl Seed {
    /// An independent seed for `purpose`.
    pub fn and(self, purpose: impl Display) -> Self {
        let digest = Sha256::digest(format!("{}/{purpose}", self.0));
        Self(u64::from_le_bytes(*digest.first_chunk().expect("a digest has 32 bytes")))
    }

    pub fn generator(self) -> Pcg64Mcg {
        Pcg64Mcg::seed_from_u64(self.0)
    }
}
