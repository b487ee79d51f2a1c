//! Plans buffers ahead of a run, so that few are needed and those stay in the cache.

/// What one step reads. Steps are numbered in order, and each writes one result.
pub struct Access {
    /// The steps whose results it reads.
    pub reads: Vec<usize>,
    /// One of those results, which it may overwrite as it goes.
    pub may_overwrite: Option<usize>,
}

/// Gives each step's result a slot, which a later step takes over once nothing more reads it, unless it is `kept`.
pub fn assign_slots(steps: &[Access], kept: &[usize]) -> Vec<usize> {
    let mut last_reader = vec![usize::MAX; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        for &read in step.reads.iter().filter(|read| !kept.contains(read)) {
            last_reader[read] = index;
        }
    }
    let (mut slots, mut free, mut count) = (Vec::new(), Vec::new(), 0);
    for (index, step) in steps.iter().enumerate() {
        let overwritten = step.may_overwrite.filter(|&read| last_reader[read] == index).map(|read| slots[read]);
        // The slot freed last is the likeliest to be in the cache still.
        let slot = overwritten.or_else(|| free.pop()).unwrap_or(count);
        count = count.max(slot + 1);
        slots.push(slot);
        for &read in &step.reads {
            if last_reader[read] == index && slots[read] != slot && !free.contains(&slots[read]) {
                free.push(slots[read]);
            }
        }
    }
    slots
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn no_result_is_overwritten_before_its_last_reader() {
        let mut random = rand_pcg::Pcg64::seed_from_u64(1);
        for _ in 0..200 {
            let mut steps = vec![Access { reads: vec![], may_overwrite: None }];
            for index in 1..30_usize {
                let reads: Vec<_> = (0..3).map(|_| random.random_range(index.saturating_sub(5)..index)).collect();
                steps.push(Access { may_overwrite: random.random_bool(0.5).then_some(reads[0]), reads });
            }
            let kept = random.random_range(0..30);
            let slots = assign_slots(&steps, &[kept]);
            let mut holder = [usize::MAX; 30];
            for (index, step) in steps.iter().enumerate() {
                for &read in &step.reads {
                    assert_eq!(holder[slots[read]], read);
                    assert!(slots[read] != slots[index] || step.may_overwrite == Some(read));
                }
                holder[slots[index]] = index;
            }
            assert_eq!(holder[slots[kept]], kept);
        }
    }

    #[test]
    fn a_chain_needs_two_slots() {
        let chain =
            (0..9_usize).map(|index| Access { reads: Vec::from_iter(index.checked_sub(1)), may_overwrite: None });
        assert_eq!(assign_slots(&chain.collect::<Vec<_>>(), &[]), [0, 1, 0, 1, 0, 1, 0, 1, 0]);
    }
}
