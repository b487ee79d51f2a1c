//! A fixed share of a job, for any scheduler.

use std::str::FromStr;

/// The `I`th of `N` shares, written `I/N` and counted from 1. Together they cover every unit once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    number: usize,
    count: usize,
}

impl Shard {
    /// The indices of this shard's units. It takes every `N`th, since neighbours in a sheet are often alike in size.
    pub(super) fn of(self, units: usize) -> Vec<usize> {
        (self.number - 1..units).step_by(self.count).collect()
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, count): (&str, &str)| {
            Some(Self { number: number.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        let shard = text.split_once('/').and_then(parse).filter(|shard| (1..=shard.count).contains(&shard.number));
        shard.ok_or("write I/N with I from 1 to N, such as 3/8")
    }
}

#[cfg(test)]
mod tests {
    use itertools::{Itertools, iproduct};

    use super::*;

    #[test]
    fn shards_cover_each_unit_once_and_evenly() {
        for (count, units) in iproduct!(1..12, 0..30) {
            let shares = (1..=count).map(|number| Shard { number, count }.of(units)).collect_vec();
            assert!(shares.iter().all(|share| share.len().abs_diff(units / count) <= 1));
            assert!(shares.concat().into_iter().sorted().eq(0..units));
        }
    }

    #[test]
    fn a_shard_outside_its_count_is_refused() {
        assert_eq!("3/8".parse(), Ok(Shard { number: 3, count: 8 }));
        assert!(["0/8", "9/8", "0/0", "3", "-1/8", "1/2/3", ""].iter().all(|text| text.parse::<Shard>().is_err()));
    }
}
