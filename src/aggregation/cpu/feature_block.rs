//! Loads, stores and prefetches of the fixed-length blocks of features that the SIMD kernel reduces.

use super::simd::build_array;
use crate::memory::{CACHE_LINE_BYTES, copy_nontemporal, prefetch};
use crate::tensor::{AccumulatorFloat, FloatElement};

/// The size and alignment of the shortest non-temporal store.
pub const NONTEMPORAL_STORE_BYTES: usize = 16;
/// From this size, `stream_block` needs only that alignment. The short stores would make the
/// compiler split the accumulators of a smaller block.
pub const MIN_UNALIGNED_BLOCK_BYTES: usize = 2 * CACHE_LINE_BYTES;

/// Loads `N` elements and converts them to the accumulator type.
///
/// # Safety
/// `pointer` is valid for reading `N` elements, and the CPU has AVX and F16C if `has_avx`.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub unsafe fn load_block<T: FloatElement, const N: usize>(
    pointer: *const T,
    has_avx: bool,
) -> [T::Accumulator; N] {
    #[cfg(target_arch = "x86_64")]
    if T::NUMERIC_TYPE == crate::tensor::NumericType::Float16 && has_avx {
        use std::arch::x86_64::{_mm_loadu_si128, _mm256_cvtph_ps, _mm256_storeu_ps};
        let mut accumulators = [T::Accumulator::from_f64(0.0); N];
        for (group, output) in accumulators.chunks_exact_mut(8).enumerate() {
            // SAFETY: the caller guarantees `N` elements and F16C, for which `N` is a multiple of
            // 8.
            unsafe {
                let halves = _mm_loadu_si128(pointer.add(8 * group).cast());
                _mm256_storeu_ps(output.as_mut_ptr().cast(), _mm256_cvtph_ps(halves));
            }
        }
        return accumulators;
    }
    // SAFETY: the caller guarantees `N` elements.
    let stored = unsafe { &*pointer.cast::<[T; N]>() };
    build_array(|lane| stored[lane].to_accumulator())
}

/// Rounds `accumulators` to the element type `T`.
///
/// # Safety
/// The CPU has AVX and F16C if `has_avx`.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
unsafe fn convert_block_to_storage<T: FloatElement, const N: usize>(
    accumulators: [T::Accumulator; N],
    has_avx: bool,
) -> [T; N] {
    #[cfg(target_arch = "x86_64")]
    if T::NUMERIC_TYPE == crate::tensor::NumericType::Float16 && has_avx {
        use std::arch::x86_64::{
            _MM_FROUND_TO_NEAREST_INT, _mm_storeu_si128, _mm256_cvtps_ph, _mm256_loadu_ps,
        };
        let mut stored = [T::zeroed(); N];
        for (accumulators, output) in accumulators.chunks_exact(8).zip(stored.chunks_exact_mut(8)) {
            // SAFETY: the caller guarantees F16C, and both chunks have 8 elements.
            unsafe {
                let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(
                    accumulators.as_ptr().cast(),
                ));
                _mm_storeu_si128(output.as_mut_ptr().cast(), halves);
            }
        }
        return stored;
    }
    build_array(|lane| T::from_accumulator(accumulators[lane]))
}

/// Prefetches `size_bytes` from `start`, which are one to two blocks of `N` elements. It avoids a
/// second prefetch of the same cache line, which costs almost as much as the first.
#[inline(always)]
pub fn prefetch_block_pair<T, const N: usize>(
    start: *const T,
    size_bytes: usize,
    is_misaligned: bool,
) {
    let block_bytes = size_of::<[T; N]>();
    for offset in (0..2 * block_bytes).step_by(CACHE_LINE_BYTES) {
        if offset < block_bytes.max(2 * CACHE_LINE_BYTES) || offset < size_bytes {
            prefetch(start.wrapping_byte_add(offset));
        }
    }
    if block_bytes > CACHE_LINE_BYTES / 4 && is_misaligned {
        prefetch(start.wrapping_byte_add(size_bytes - 1));
    }
}

/// Rounds `accumulators` to the element type `T`, and writes them to `destination`.
///
/// # Safety
/// `destination` is valid for writing `N` elements, and the CPU has AVX and F16C if `has_avx`.
#[inline(always)]
pub unsafe fn store_block<T: FloatElement, const N: usize>(
    accumulators: [T::Accumulator; N],
    destination: *mut T,
    has_avx: bool,
) {
    // SAFETY: guaranteed by the caller.
    unsafe { *destination.cast() = convert_block_to_storage::<T, N>(accumulators, has_avx) };
}

/// Like `store_block`, with non-temporal stores. It may omit the first `overlap_length` elements,
/// which are already written, since a second such store would write them to memory again.
///
/// # Safety
/// As for `store_block` and `copy_nontemporal`. `destination` and the sizes of the block and of the
/// overlap are multiples of `NONTEMPORAL_STORE_BYTES`, or of 32 bytes if the block is smaller than
/// `MIN_UNALIGNED_BLOCK_BYTES`.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub unsafe fn stream_block<T: FloatElement, const N: usize>(
    accumulators: [T::Accumulator; N],
    destination: *mut T,
    overlap_length: usize,
    has_avx: bool,
) {
    // SAFETY: guaranteed by the caller.
    unsafe {
        let stored = convert_block_to_storage::<T, N>(accumulators, has_avx);
        // `copy_nontemporal` has SSE instructions, which are slow between AVX ones on Intel CPUs.
        #[cfg(target_arch = "x86_64")]
        if has_avx {
            use std::arch::x86_64::{__m128i, __m256i, _mm256_stream_si256};
            let is_aligned = destination.cast::<__m256i>().is_aligned() && overlap_length == 0;
            if size_of_val(&stored) < MIN_UNALIGNED_BLOCK_BYTES || is_aligned {
                let (source, destination) =
                    (stored.as_ptr().cast::<__m256i>(), destination.cast::<__m256i>());
                for index in 0..size_of_val(&stored) / size_of::<__m256i>() {
                    _mm256_stream_si256(destination.add(index), source.add(index).read_unaligned());
                }
                return;
            }
            for index in 0..size_of_val(&stored) / NONTEMPORAL_STORE_BYTES {
                if index * NONTEMPORAL_STORE_BYTES >= overlap_length * size_of::<T>() {
                    std::arch::asm!(
                        "vmovntdq [{}], {}",
                        in(reg) destination.cast::<__m128i>().add(index),
                        in(xmm_reg) stored.as_ptr().cast::<__m128i>().add(index).read_unaligned(),
                        options(nostack, preserves_flags)
                    );
                }
            }
            return;
        }
        copy_nontemporal(stored.as_ptr() as usize, destination as usize, size_of_val(&stored));
    }
}
