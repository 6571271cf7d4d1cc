//! Selects the instruction set of the tuned CPU kernels.

use crate::base::config::{SPMM_INSTRUCTIONS, SPMM_TUNED};
use bytemuck::Zeroable;

/// An instruction set, in the order of the values of the config key `spmm.instructions`.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum SimdLevel {
    Baseline,
    Avx2,
    Avx512,
}

fn detect_simd_level() -> SimdLevel {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
        return if is_x86_feature_detected!("avx512f") {
            SimdLevel::Avx512
        } else {
            SimdLevel::Avx2
        };
    }
    SimdLevel::Baseline
}

/// Returns the widest instruction set that both the CPU and `spmm.instructions` allow, or `None` if
/// `spmm.tuned` is false.
pub fn get_simd_level() -> Option<SimdLevel> {
    let level_index = SPMM_INSTRUCTIONS.get_usize().min(detect_simd_level() as usize);
    (SPMM_TUNED.get_usize() != 0)
        .then_some([SimdLevel::Baseline, SimdLevel::Avx2, SimdLevel::Avx512][level_index])
}

/// Returns the name of the CPU implementation in use: an instruction set, or "plain" for the
/// reference implementation.
pub fn get_cpu_path_name() -> &'static str {
    match get_simd_level() {
        None => "plain",
        Some(SimdLevel::Baseline) if cfg!(target_arch = "aarch64") => "neon",
        Some(SimdLevel::Baseline) if cfg!(target_arch = "x86_64") => "sse2",
        Some(SimdLevel::Baseline) => "baseline",
        Some(SimdLevel::Avx2) => "avx2",
        Some(SimdLevel::Avx512) => "avx512",
    }
}

/// Like `array::from_fn`, but always inlined, so that it compiles with the caller's target
/// features.
#[inline(always)]
pub fn build_array<T: Zeroable + Copy, const N: usize>(
    compute_element: impl Fn(usize) -> T,
) -> [T; N] {
    let mut array = [T::zeroed(); N];
    for (index, element) in array.iter_mut().enumerate() {
        *element = compute_element(index);
    }
    array
}
