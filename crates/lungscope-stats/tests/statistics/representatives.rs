//! Choosing a few rows to represent many.

use lungscope_stats::Representatives;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg32;

const WIDTH: usize = 8;

/// Groups of these sizes, each far along an axis of its own.
fn groups(sizes: &[usize], seed: u64) -> (Vec<f32>, Vec<usize>) {
    let mut random = Pcg32::seed_from_u64(seed);
    let of_row: Vec<_> = sizes.iter().enumerate().flat_map(|(group, &size)| vec![group; size]).collect();
    let centres = of_row.iter().flat_map(|&group| (0..WIDTH).map(move |axis| if axis == group { 20.0 } else { 0.0 }));
    (centres.map(|centre| centre + random.sample::<f32, _>(StandardNormal)).collect(), of_row)
}

#[test]
fn each_group_gets_its_own_weight_however_small_it_is() {
    let sizes = [600, 300, 97, 2, 1];
    for seed in 0..20 {
        let (rows, group_of) = groups(&sizes, seed);
        let found = Representatives::choose(&rows, WIDTH, 12, &[1.0; 1000]);
        assert_eq!(found.chosen.len(), 12);
        assert!(found.chosen.iter().enumerate().all(|(place, &row)| found.nearest[row] == place));
        let mut weights = [0; 5];
        found.chosen.iter().zip(found.weights()).for_each(|(&row, weight)| weights[group_of[row]] += weight);
        assert_eq!(weights, sizes);
    }
}

#[test]
fn an_outlier_without_priority_is_passed_over_and_copies_are_chosen_once() {
    let (rows, _) = groups(&[500, 1], 0);
    let with_priority = |last: f32| Representatives::choose(&rows, WIDTH, 2, &[vec![1.0; 500], vec![last]].concat());
    assert!(with_priority(1.0).chosen.contains(&500) && !with_priority(0.01).chosen.contains(&500));
    assert_eq!(Representatives::choose(&[1.0; 40], 2, 8, &[1.0; 20]).weights(), [20]);
}
