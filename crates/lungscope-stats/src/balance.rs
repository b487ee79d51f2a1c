//! Whether a clinical variable differs between groups of patients, such as the splits.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ChiSquared, ContinuousCDF};
use statrs::function::erf::erfc;

use crate::SiteTest;

/// Mann-Whitney's p-value is exact for a group up to this size if nothing is tied, as in SciPy.
const EXACT_SIZE: usize = 8;
/// The chi-squared distribution is trusted only if every cell expects this many patients.
const MIN_EXPECTED: f64 = 5.0;

/// A test of one variable between groups. Each value must be a different patient's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Balance {
    /// Which test suited the data.
    pub test: BalanceTest,
    /// Two-sided, against no difference between the groups.
    pub p_value: f64,
}

/// The tests of [`Balance`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BalanceTest {
    /// Numbers in two groups.
    MannWhitney,
    /// Numbers in more.
    KruskalWallis,
    /// Categories, with Yates's correction for two by two.
    ChiSquare,
    /// Categories with small counts: the chi-square statistic against shuffled patients.
    Permutation,
}

impl Balance {
    /// Tests each group's finite values. Gives `None` unless two groups have some and they are not all equal.
    pub fn of_values(groups: &[Vec<f64>]) -> Option<Self> {
        let finite = |group: &Vec<f64>| Vec::from_iter(group.iter().copied().filter(|value| value.is_finite()));
        let groups: Vec<_> = groups.iter().map(finite).filter(|group| !group.is_empty()).collect();
        let mut all = groups.concat();
        all.sort_unstable_by(f64::total_cmp);
        if groups.len() < 2 || all.first() == all.last() {
            return None;
        }
        // A rank less the mean rank. Tied values share theirs.
        let centred_rank = |value: &f64| {
            (all.partition_point(|other| other < value) + all.partition_point(|other| other <= value)) as f64 / 2.0
                - all.len() as f64 / 2.0
        };
        let total = all.len() as f64;
        let variance = all.iter().map(|value| centred_rank(value).powi(2)).sum::<f64>() / (total - 1.0);
        let rank_sum = |group: &[f64]| group.iter().map(centred_rank).sum::<f64>();
        let [first, second] = &groups[..] else {
            let spread: f64 = groups.iter().map(|group| rank_sum(group).powi(2) / group.len() as f64).sum();
            let p_value = chi_squared_tail(spread / variance, groups.len() - 1)?;
            return Some(Self { test: BalanceTest::KruskalWallis, p_value });
        };
        let small = first.len().min(second.len());
        let large = first.len().max(second.len());
        let pairs = small as f64 * large as f64;
        let centred_rank_sum = rank_sum(first).abs();
        let p_value = if small <= EXACT_SIZE && all.windows(2).all(|pair| pair[0] < pair[1]) {
            2.0 * exact_tail(small, large, (pairs / 2.0 - centred_rank_sum).round() as usize)
        } else {
            erfc((centred_rank_sum - 0.5) / (2.0 * variance * pairs / total).sqrt())
        };
        Some(Self { test: BalanceTest::MannWhitney, p_value: p_value.min(1.0) })
    }

    /// Tests a table of patient counts with a row for each group and a column for each category.
    /// Gives `None` unless two groups and two categories have patients.
    ///
    /// # Panics
    /// If the rows differ in length.
    pub fn of_counts(patients: &[Vec<usize>], seed: u64) -> Option<Self> {
        let categories = patients.first()?.len();
        assert!(patients.iter().all(|row| row.len() == categories), "one column a category");
        let rows = occupied(patients.iter().map(|row| row.iter().sum()));
        let columns = occupied((0..categories).map(|column| patients.iter().map(|row| row[column]).sum()));
        let total: f64 = rows.iter().map(|row| row.1).sum();
        let cells = rows.iter().flat_map(|row| {
            columns.iter().map(move |column| (patients[row.0][column.0] as f64, row.1 * column.1 / total))
        });
        if cells.clone().any(|(_, expected)| expected < MIN_EXPECTED) {
            return Some(Self { test: BalanceTest::Permutation, p_value: SiteTest::of(patients, seed)?.p_value });
        }
        let freedom = rows.len().saturating_sub(1) * columns.len().saturating_sub(1);
        let yates = if freedom == 1 { 0.5 } else { 0.0 };
        let terms = cells.map(|(count, expected)| ((count - expected).abs() - yates).max(0.0).powi(2) / expected);
        Some(Self { test: BalanceTest::ChiSquare, p_value: chi_squared_tail(terms.sum(), freedom)? })
    }
}

/// The index and size of each total above zero.
fn occupied(totals: impl Iterator<Item = usize>) -> Vec<(usize, f64)> {
    totals.enumerate().filter(|&(_, total)| total > 0).map(|(place, total)| (place, total as f64)).collect()
}

/// `None` without a degree of freedom.
fn chi_squared_tail(statistic: f64, freedom: usize) -> Option<f64> {
    Some(ChiSquared::new(freedom as f64).ok()?.sf(statistic))
}

/// The chance that Mann-Whitney's U is at most `u`. Its counts are the coefficients of a Gaussian binomial, which is
/// built up by one factor (1 − q^(large + i)) / (1 − q^i) for each member i of the small group.
fn exact_tail(small: usize, large: usize, u: usize) -> f64 {
    let mut counts = vec![0.0; u + 1];
    let mut orders = 1.0;
    counts[0] = 1.0;
    for member in 1..=small {
        (large + member..=u).rev().for_each(|at| counts[at] -= counts[at - large - member]);
        (member..=u).for_each(|at| counts[at] += counts[at - member]);
        orders *= (large + member) as f64 / member as f64;
    }
    counts.iter().sum::<f64>() / orders
}
