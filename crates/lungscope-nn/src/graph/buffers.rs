//! Plans buffers ahead of a run, so that few are needed and those stay in the cache.

use super::{Graph, Op, Value};

/// What one step reads. Steps are numbered in order, and each writes one result.
pub struct Access {
    /// The steps whose results it reads.
    pub reads: Vec<usize>,
    /// One of those results, which it may overwrite as it goes.
    pub may_overwrite: Option<usize>,
}

impl Graph {
    /// The nodes that the `outputs` need, in order, and what each node of the graph reads. One that is not needed
    /// reads nothing, so it keeps no buffer alive.
    pub fn schedule(&self, outputs: &[Value]) -> (Vec<Value>, Vec<Access>) {
        let mut needed = vec![false; self.nodes.len()];
        outputs.iter().for_each(|output| needed[output.0] = true);
        let mut steps = Vec::new();
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let reads: Vec<_> =
                if needed[index] { node.inputs.iter().map(|input| input.0).collect() } else { Vec::new() };
            reads.iter().for_each(|&read| needed[read] = true);
            steps.push(Access { reads, may_overwrite: None });
        }
        steps.reverse();
        let computed = |&value: &Value| needed[value.0] && !matches!(self[value].op, Op::Parameter { .. });
        ((0..needed.len()).map(Value).filter(computed).collect(), steps)
    }
}

/// The last step to read each result. A result that is `kept`, or never read, has none.
fn last_readers(steps: &[Access], kept: &[usize]) -> Vec<usize> {
    let mut last_reader = vec![usize::MAX; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        for &read in step.reads.iter().filter(|read| !kept.contains(read)) {
            last_reader[read] = index;
        }
    }
    last_reader
}

/// Gives results of known `sizes` offsets in one arena, and returns its size too. Those alive at once never overlap.
pub fn assign_offsets(steps: &[Access], sizes: &[usize], kept: &[usize]) -> (Vec<usize>, usize) {
    let mut ends = last_readers(steps, kept);
    let mut owners = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let owner = step.may_overwrite.filter(|&read| ends[read] == index).map_or(index, |read| owners[read]);
        ends[owner] = ends[index];
        owners.push(owner);
    }
    // Placing the largest first, each as low as it fits, leaves few gaps.
    let mut waiting: Vec<_> = (0..steps.len()).filter(|&index| owners[index] == index && sizes[index] > 0).collect();
    waiting.sort_by_key(|&index| std::cmp::Reverse(sizes[index]));
    let mut offsets = vec![0; steps.len()];
    let mut placed = Vec::<usize>::new();
    let mut total = 0;
    for index in waiting {
        let mut offset = 0;
        for &other in placed.iter().filter(|&&other| other <= ends[index] && index <= ends[other]) {
            if offsets[other] < offset + sizes[index] {
                offset = offset.max(offsets[other] + sizes[other]);
            }
        }
        placed.insert(placed.partition_point(|&other| offsets[other] < offset), index);
        offsets[index] = offset;
        total = total.max(offset + sizes[index]);
    }
    (owners.iter().map(|&owner| offsets[owner]).collect(), total)
}

/// Gives each step's result a slot, which a later step takes over once nothing more reads it, unless it is `kept`.
pub fn assign_slots(steps: &[Access], kept: &[usize]) -> Vec<usize> {
    let last_reader = last_readers(steps, kept);
    let mut slots = Vec::new();
    let mut free = Vec::new();
    let mut count = 0;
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
            let mut sizes = vec![3];
            for step in &steps[1..] {
                sizes.push(step.may_overwrite.map_or(random.random_range(1..9), |read| sizes[read]));
            }
            let slots = (assign_slots(&steps, &[kept]), vec![1; 30]);
            for (starts, sizes) in [slots, (assign_offsets(&steps, &sizes, &[kept]).0, sizes)] {
                let span = |index: usize| starts[index]..starts[index] + sizes[index];
                let mut holder = [usize::MAX; 300];
                for (index, step) in steps.iter().enumerate() {
                    let intact = |holder: &[usize], read: usize| holder[span(read)].iter().all(|&held| held == read);
                    assert!(step.reads.iter().all(|&read| intact(&holder, read)));
                    holder[span(index)].fill(index);
                    let overwritten = |read| step.may_overwrite == Some(read) && span(read) == span(index);
                    assert!(step.reads.iter().all(|&read| intact(&holder, read) || overwritten(read)));
                    assert!(index < kept || intact(&holder, kept));
                }
            }
        }
    }

    #[test]
    fn a_chain_needs_two_slots() {
        let chain =
            (0..9_usize).map(|index| Access { reads: Vec::from_iter(index.checked_sub(1)), may_overwrite: None });
        assert_eq!(assign_slots(&chain.collect::<Vec<_>>(), &[]), [0, 1, 0, 1, 0, 1, 0, 1, 0]);
    }
}
