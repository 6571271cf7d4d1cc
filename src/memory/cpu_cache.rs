//! CPU cache control: software prefetch and non-temporal stores.

use std::ops::Range;

pub const CACHE_LINE_BYTES: usize = 64;

/// The output size from which to use non-temporal stores: cached, it would only evict the inputs.
pub const MIN_NONTEMPORAL_BYTES: usize = 4 << 20;

/// Prefetches the cache line at `address` into L1. The address need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    prefetch_to_level::<1, T>(address);
}

/// Like `prefetch`, for a longer prefetch distance: L2 allows more outstanding misses than L1.
#[inline(always)]
pub fn prefetch_to_l2<T>(address: *const T) {
    prefetch_to_level::<2, T>(address);
}

/// On AArch64, both levels prefetch into L1.
#[inline(always)]
fn prefetch_to_level<const CACHE_LEVEL: u8, T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if CACHE_LEVEL == 1 {
            _mm_prefetch::<_MM_HINT_T0>(address.cast());
        } else {
            _mm_prefetch::<_MM_HINT_T1>(address.cast());
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Copies with non-temporal stores where the CPU has them, so that it does not load the
/// destination's cache lines first.
///
/// # Safety
/// As for `copy_nonoverlapping`, and `destination` and `size_bytes` must be multiples of 16. This
/// thread must call `fence_nontemporal_stores` before anything else accesses the destination.
#[inline(always)]
pub unsafe fn copy_nontemporal(source: usize, destination: usize, size_bytes: usize) {
    // SAFETY: the caller guarantees both ranges and the alignment.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__m128i, _mm_stream_si128};
            let (source, destination) = (source as *const __m128i, destination as *mut __m128i);
            let vector_count = size_bytes / 16;
            let copy_vector = |index| {
                _mm_stream_si128(destination.add(index), source.add(index).read_unaligned())
            };
            // Unrolled by 4 vectors, which is one cache line.
            (0..vector_count / 4).for_each(|line| (4 * line..4 * line + 4).for_each(copy_vector));
            (vector_count / 4 * 4..vector_count).for_each(copy_vector);
        }
        #[cfg(not(target_arch = "x86_64"))]
        std::ptr::copy_nonoverlapping(source as *const u8, destination as *mut u8, size_bytes);
    }
}

/// Orders this thread's non-temporal stores before its later stores.
pub fn fence_nontemporal_stores() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// Runs `process` on each of `positions`, and `prefetch` on it `distance` positions earlier.
#[inline(always)]
pub fn for_each_prefetched(
    positions: Range<usize>,
    distance: usize,
    prefetch: impl Fn(usize),
    mut process: impl FnMut(usize),
) {
    let tail_start = positions.end - positions.len().min(distance);
    positions.clone().take(distance).for_each(&prefetch);
    for position in positions.start..tail_start {
        prefetch(position + distance);
        process(position);
    }
    (tail_start..positions.end).for_each(process);
}
