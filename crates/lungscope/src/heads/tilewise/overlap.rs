//! Overlapping tiles, which bring each class up to about the size of the largest.

use std::collections::HashMap;

use itertools::Itertools;

use crate::input::positions::Positions;

/// Shifts of the grid in quarters of a tile, each as far as can be from those before it.
const SHIFTS: [[i64; 2]; 15] = [
    [2, 2],
    [2, 0],
    [0, 2],
    [1, 1],
    [3, 3],
    [3, 1],
    [1, 3],
    [1, 0],
    [3, 2],
    [3, 0],
    [1, 2],
    [0, 1],
    [2, 3],
    [2, 1],
    [0, 3],
];

/// For each class, how many shifted grids it needs. The number is raised by half, since a shifted grid loses tiles at
/// the edges of regions.
pub(crate) fn shifts_needed(counts: &[usize]) -> Vec<usize> {
    let largest = counts.iter().copied().max().unwrap_or(0);
    let needed = |&count: &usize| {
        if count == 0 { 0 } else { (3 * (largest - count)).div_ceil(2 * count).min(SHIFTS.len()) }
    };
    counts.iter().map(needed).collect()
}

/// The tiles of the grid with the `shift`-th shift that lie wholly on the `tissue` tiles.
pub(crate) fn shifted(tissue: &Positions, shift: usize) -> Positions {
    let side = tissue.side as i64;
    let [right, down] = SHIFTS[shift];
    let is_tissue: std::collections::HashSet<_> = tissue.corners.iter().collect();
    let covered = |[x, y]: [i64; 2]| {
        itertools::iproduct!(0..=right.min(1), 0..=down.min(1)).map(move |(a, b)| [x + a * side, y + b * side])
    };
    let whole = tissue.corners.iter().filter(|&&corner| covered(corner).all(|cell| is_tissue.contains(&cell)));
    Positions { corners: whole.map(|[x, y]| [x + right * side / 4, y + down * side / 4]).collect(), side: tissue.side }
}

/// What choosing needs to know about a training tile.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub class: usize,
    pub patient: usize,
    /// 0 on the slide's own grid, and counting up with the overlap.
    pub overlap: usize,
}

/// The indices of the tiles to train on: at most `cap` of one class from one patient, and overlapping ones only to
/// bring a class up to the largest.
pub(crate) fn choose(tiles: &[Candidate], cap: usize) -> Vec<usize> {
    let mut taken = HashMap::<_, usize>::new();
    // A multiple of the golden ratio spreads the tiles that pass the cap over each slide, and over the patients.
    let order =
        (0..tiles.len()).sorted_by_key(|&index| (tiles[index].overlap, (index as u32).wrapping_mul(0x9E37_79B9)));
    let allowed = order.filter(|&index| {
        let count = taken.entry((tiles[index].patient, tiles[index].class)).or_default();
        *count += 1;
        *count <= cap
    });
    let by_class = allowed.into_group_map_by(|&index| tiles[index].class);
    let largest = by_class
        .values()
        .map(|indices| indices.iter().filter(|&&index| tiles[index].overlap == 0).count())
        .max()
        .unwrap_or(0);
    by_class.into_values().flat_map(|indices| indices.into_iter().take(largest)).sorted().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_class_is_filled_with_its_least_overlap_and_no_patient_passes_the_cap() {
        let groups =
            [(0, 0, 0, 100), (0, 1, 0, 20), (0, 1, 1, 20), (1, 2, 0, 10), (1, 2, 1, 25), (1, 2, 2, 25), (1, 3, 2, 90)];
        let tiles = groups
            .iter()
            .flat_map(|&(class, patient, overlap, count)| vec![Candidate { class, patient, overlap }; count])
            .collect_vec();
        let chosen = choose(&tiles, 40).into_iter().map(|index| tiles[index]).collect_vec();
        assert_eq!(chosen.iter().counts_by(|tile| tile.class), [(0, 60), (1, 60)].into());
        assert!(chosen.iter().counts_by(|tile| tile.patient).values().all(|&count| count <= 40));
        assert_eq!(chosen.iter().filter(|tile| tile.overlap == 1).count(), 25);
    }

    #[test]
    fn shifted_tiles_stay_on_the_tissue() {
        let tissue = Positions { corners: vec![[0, 0], [100, 0], [0, 100], [100, 100], [200, 100]], side: 100.0 };
        assert_eq!(shifted(&tissue, 0).corners, [[50, 50]]);
        assert_eq!(shifted(&tissue, 1).corners, [[50, 0], [50, 100], [150, 100]]);
    }
}
