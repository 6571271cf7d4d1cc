//! The random keys by which top-k sampling ranks a row's edges. The CUDA kernels compute the same
//! bits.

/// Returns the LABOR key of `source`: 32-bit SplitMix with the MurmurHash3 finalizer, which
/// vectorizes. It is a bijection, so distinct sources have distinct keys.
#[inline(always)]
pub fn hash_source(hop_key: u64, source: u32) -> u32 {
    let mut hash = source.wrapping_mul(0x9E37_79B9).wrapping_add(hop_key as u32);
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85EB_CA6B) ^ (hop_key >> 32) as u32;
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xC2B2_AE35);
    hash ^ (hash >> 16)
}

/// Returns the bits of the float32 `-ln(1 - u) / weight`, where `u = (random_bits + 0.5) / 2^32`.
///
/// The edges with the smallest keys are a weighted sample without replacement (Efraimidis and
/// Spirakis, 2006). The logarithm is a series of correctly rounded operations, because the CPU and
/// GPU math libraries round differently.
#[inline(always)]
pub fn compute_weighted_key(random_bits: u32, weight: i64) -> u32 {
    // `(1 - u) * 2^33`.
    let complement = 2 * i64::from(!random_bits) + 1;
    // `1 + 53 / 128` approximates sqrt(2), so this selects the power of two that is nearest by
    // ratio.
    let exponent = (complement + ((complement * 53) >> 7)).ilog2();
    let ratio = (complement - (1 << exponent)) as f64 / (complement + (1 << exponent)) as f64;
    // `ln(complement / 2^exponent)` is `2 * atanh(ratio)`, evaluated by Horner's method.
    let add_term = |series: f64, divisor: f64| series * (ratio * ratio) + 2.0 / divisor;
    let series = [9.0, 7.0, 5.0, 3.0, 1.0].into_iter().fold(2.0 / 11.0, add_term);
    let exponential_variate = f64::from(33 - exponent) * std::f64::consts::LN_2 - series * ratio;
    ((exponential_variate / weight as f64) as f32).to_bits()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_compute_weighted_key_is_within_one_ulp() {
        let inputs = (0..10_000).map(|source| hash_source(1, source) >> (source % 32));
        for random_bits in inputs.chain([0, u32::MAX]) {
            let expected = -(-(f64::from(random_bits) + 0.5) / 2_f64.powi(32)).ln_1p() / 3.0;
            let actual = compute_weighted_key(random_bits, 3);
            assert!(actual.abs_diff((expected as f32).to_bits()) <= 1, "{random_bits}");
        }
    }
}
