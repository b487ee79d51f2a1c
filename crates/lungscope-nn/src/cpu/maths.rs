//! Functions with no branch or library call, so that loops over them vectorise and agree on every machine.

/// Below this a probability or a gradient is taken as zero. Products of such numbers would be denormal, and slow.
pub const NEGLIGIBLE: f32 = 1e-18;

#[inline(always)]
pub fn flush(value: f32) -> f32 {
    if value.abs() < NEGLIGIBLE { 0.0 } else { value }
}

/// Adding this leaves a number's nearest integer in its lowest bits.
const ROUND: f32 = 12_582_912.0;

/// `exp(x)` as `power * (1 + fraction)`, for `x` clamped to ±40, with the polynomial of Cephes.
#[inline(always)]
fn exp_parts(x: f32) -> (f32, f32) {
    let x = x.clamp(-40.0, 40.0);
    let shifted = x * std::f32::consts::LOG2_E + ROUND;
    let whole = shifted - ROUND;
    let rest = x - whole * 0.693_359_4 + whole * 2.121_944_4e-4;
    let mut series = 1.987_569_1e-4;
    for coefficient in [1.398_199_9e-3, 8.333_452e-3, 4.166_579_6e-2, 0.166_666_66, 0.5] {
        series = series * rest + coefficient;
    }
    (f32::from_bits(shifted.to_bits().wrapping_add(127) << 23), series * rest * rest + rest)
}

#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (power, fraction) = exp_parts(x);
    power * fraction + power
}

/// `2^x` for `x` up to 0, within 0.02%. That is ample for a result in bf16 or int8.
#[inline(always)]
pub fn rough_exp2(x: f32) -> f32 {
    let x = max(x, -60.0);
    let shifted = x + ROUND;
    let rest = x - (shifted - ROUND);
    let series = ((0.055_171_7 * rest + 0.242_611_1) * rest + 0.693_261) * rest + 0.999_928_1;
    f32::from_bits(series.to_bits().wrapping_add(shifted.to_bits() << 23))
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (power, fraction) = exp_parts(2.0 * x);
    let less_one = power * fraction + (power - 1.0);
    less_one / (less_one + 2.0)
}

/// `x` times the normal distribution at `x`, with Eigen's rational approximation of the error function.
#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    let z = (x * std::f32::consts::FRAC_1_SQRT_2).clamp(-4.0, 4.0);
    let mut above = -2.726_142_3e-10;
    let mut below = -1.456_607_2e-5;
    for coefficient in [2.770_681_4e-8, -2.101_024e-6, -5.692_506_4e-5, -7.349_906_3e-4, -2.954_6e-3, -1.609_603_3e-2] {
        above = above * (z * z) + coefficient;
    }
    for coefficient in [-2.133_740_6e-4, -1.682_827e-3, -7.373_329e-3, -1.426_473_9e-2] {
        below = below * (z * z) + coefficient;
    }
    0.5 * x * (1.0 + z * above / below)
}

/// [`gelu`] within 0.0005, as a polynomial without a division. That is ample for a result in int8.
#[inline(always)]
pub fn rough_gelu(x: f32) -> f32 {
    let clamped = max(x, -ROUGH_GELU_LIMIT);
    let z = if clamped < ROUGH_GELU_LIMIT { clamped } else { ROUGH_GELU_LIMIT };
    let square = z * z;
    let mut series = 1.407_434_3e-8;
    for coefficient in [-1.154_302_3e-6, 3.913_206e-5, -7.283_574e-4, 8.355_567e-3, -6.365_175e-2, 3.972_169e-1] {
        series = series * square + coefficient;
    }
    clamped * (0.5 + z * series)
}

/// Beyond this, the normal distribution is taken as 0 or 1.
const ROUGH_GELU_LIMIT: f32 = 3.75;

/// Compiles to one instruction, whereas `f32::max` takes several to handle NaN.
#[inline(always)]
pub fn max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// Combines `values` in sixteen runs, in an order that is the same at any vector width. `start` must change nothing.
#[inline(always)]
pub fn fold(values: &[f32], start: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (groups, rest) = values.as_chunks::<16>();
    let mut runs = [start; 16];
    for group in groups {
        for (run, &value) in runs.iter_mut().zip(group) {
            *run = combine(*run, value);
        }
    }
    let mut runs = std::hint::black_box(runs);
    for half in [8, 4, 2, 1] {
        for at in 0..half {
            runs[at] = combine(runs[at], runs[at + half]);
        }
    }
    rest.iter().fold(runs[0], |total, &value| combine(total, value))
}

/// Scatters consecutive numbers over all 32 bits (Wellons's lowbias32).
#[inline(always)]
fn hash(mut x: u32) -> u32 {
    x = (x ^ (x >> 16)).wrapping_mul(0x7feb_352d);
    x = (x ^ (x >> 15)).wrapping_mul(0x846c_a68b);
    x ^ (x >> 16)
}

/// Whether an element is dropped depends on a hash of its index, so the backward pass needs no stored mask.
#[derive(Clone, Copy)]
pub struct Dropout {
    key: u32,
    threshold: u32,
    gain: f32,
}

impl Dropout {
    pub fn new(rate: f32, mask: u32, seed: u32) -> Self {
        Self {
            key: hash(seed ^ hash(mask)),
            threshold: (f64::from(rate) * f64::from(u32::MAX)) as u32,
            gain: 1.0 / (1.0 - rate),
        }
    }

    #[inline(always)]
    pub fn factor(self, index: usize) -> f32 {
        if hash(self.key.wrapping_add(index as u32)) < self.threshold { 0.0 } else { self.gain }
    }
}

/// Sixteen running sums, in an order that is the same at any vector width.
#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (a_groups, a_rest) = a.as_chunks::<16>();
    let (b_groups, b_rest) = b.as_chunks::<16>();
    let mut sums = [0.0; 16];
    for (a, b) in a_groups.iter().zip(b_groups) {
        add_products(&mut sums, a, b);
    }
    add_products(&mut sums, a_rest, b_rest);
    sums.iter().sum()
}

#[inline(always)]
fn add_products(sums: &mut [f32], a: &[f32], b: &[f32]) {
    for (sum, (a, b)) in sums.iter_mut().zip(a.iter().zip(b)) {
        *sum += a * b;
    }
}

#[inline(always)]
pub fn add_scaled(sums: &mut [f32], values: &[f32], factor: f32) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += factor * value;
    }
}

/// Softmax in place. Returns the log-sum-exp of the scores.
#[inline(always)]
pub fn softmax(scores: &mut [f32]) -> f32 {
    let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    for score in scores.iter_mut() {
        *score = if *score < highest - 25.0 { 0.0 } else { exp(*score - highest) };
    }
    let total: f32 = scores.iter().sum();
    scores.iter_mut().for_each(|share| *share /= total);
    highest + total.ln()
}

/// Returns one row's share of the mean loss of some `rows`, and turns its logits into the gradient of that.
pub fn cross_entropy(logits: &mut [f32], targets: &[f32], rows: usize) -> f32 {
    let mut shares = logits.to_vec();
    let normaliser = softmax(&mut shares);
    let weight = targets.iter().sum::<f32>();
    let mut loss = 0.0;
    for ((logit, share), target) in logits.iter_mut().zip(shares).zip(targets) {
        loss += target * (normaliser - *logit);
        *logit = (share * weight - target) / rows as f32;
    }
    loss / rows as f32
}

#[cfg(test)]
mod tests {
    #[test]
    fn functions_match_the_standard_library() {
        for x in (-3000..3000).flat_map(|step| [step as f32 * 0.013, step as f32 * 1e-7]) {
            let wide = f64::from(x);
            let cases = [
                (super::exp(x), wide.exp()),
                (super::tanh(x), wide.tanh()),
                (super::sigmoid(x), 1.0 / (1.0 + (-wide).exp())),
            ];
            for (ours, exact) in cases {
                assert!((f64::from(ours) - exact).abs() <= 4e-7 * exact.abs(), "at {x}: {ours} for {exact}");
            }
        }
        assert_eq!([super::tanh(1e30), super::tanh(-1e30), super::sigmoid(1e30)], [1.0, -1.0, 1.0]);
    }

    #[test]
    fn rough_functions_keep_their_stated_errors() {
        for x in (-3000..3000).map(|step| step as f32 * 0.013) {
            assert!((super::rough_gelu(x) - super::gelu(x)).abs() < 5e-4, "at {x}");
            assert!((super::rough_exp2(-x.abs()) / (-x.abs()).exp2() - 1.0).abs() < 2e-4, "at {x}");
        }
    }
}
