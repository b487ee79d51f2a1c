//! Rounds one filter to 8 bits.

/// The levels of a filter, and the weight that one level stands for.
///
/// Where the instruction `saturates`, each pair of products is added in 16 bits. Activations reach 255, so two
/// neighbouring levels of one sign must not pass 128 together.
pub fn quantise(filter: &[f32], saturates: bool) -> (Vec<i8>, f32) {
    let mut largest = filter.iter().fold(f32::MIN_POSITIVE * 127.0, |largest, weight| largest.max(weight.abs()));
    if saturates {
        // Each of the pair may round up by a half, so their sum has room for 127 before rounding.
        largest = filter.as_chunks().0.iter().fold(largest, |largest, [a, b]| largest.max((a + b).abs()));
    }
    let scale = largest / 127.0;
    (filter.iter().map(|weight| (weight / scale).round() as i8).collect(), scale)
}
