//! The distance between two rows.

use std::iter::Sum;
use std::ops::{Add, Mul, Sub};

const LANES: usize = 8;

/// It keeps separate sums, so that the compiler can vectorise it.
pub(crate) fn squared_distance<T>(first: &[T], second: &[T]) -> T
where
    T: Copy + Default + Add<Output = T> + Sub<Output = T> + Mul<Output = T> + Sum,
{
    let square = |a: T, b: T| (a - b) * (a - b);
    let (first, first_rest) = first.as_chunks::<LANES>();
    let (second, second_rest) = second.as_chunks::<LANES>();
    let add = |sums: [T; LANES], (a, b): (&[T; LANES], &[T; LANES])| {
        std::array::from_fn(|at| sums[at] + square(a[at], b[at]))
    };
    let rest = first_rest.iter().zip(second_rest).map(|(&a, &b)| square(a, b));
    first.iter().zip(second).fold([T::default(); LANES], add).into_iter().chain(rest).sum()
}
