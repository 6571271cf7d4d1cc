//! SplitMix64 (Steele, Lea and Flood, 2014) as a counter-based generator, and the ID hash.
//!
//! `kernels/base/random.cuh` must compute the same values, so that both back ends sample alike.

use super::process::get_fork_generation;
use super::{Error, Result, Status};
use std::cell::RefCell;

/// SplitMix64's increment: 2^64 divided by the golden ratio.
const GOLDEN_GAMMA: u64 = 0x9E37_79B9_7F4A_7C15;

/// Returns output `counter` of the generator seeded with `key`. An output can be the key of another
/// generator, which gives each seed, hop and row an independent random stream.
#[inline(always)]
pub fn generate_u64(key: u64, counter: u64) -> u64 {
    let mut state = key.wrapping_add(GOLDEN_GAMMA.wrapping_mul(counter.wrapping_add(1)));
    state = (state ^ (state >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    state = (state ^ (state >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    state ^ (state >> 31)
}

/// Returns the key whose output `step_count + i` is output `i` of `key`.
pub fn rewind_key(key: u64, step_count: u64) -> u64 {
    key.wrapping_sub(GOLDEN_GAMMA.wrapping_mul(step_count))
}

/// Maps `random_bits` to `0..bound` as `floor(random_bits * bound / 2^64)`. It multiplies 32-bit
/// halves, so that it vectorizes.
#[inline(always)]
pub fn scale_to_bound(random_bits: u64, bound: u32) -> u32 {
    let bound = u64::from(bound);
    (((random_bits >> 32) * bound + (((random_bits & 0xFFFF_FFFF) * bound) >> 32)) >> 32) as u32
}

/// Hashes `id` to a slot in `0..2^(64 - shift)`. Kernels must use the same hash, since they read
/// tables that the CPU builds.
#[inline(always)]
pub fn hash_to_slot(id: u64, shift: u32) -> usize {
    let mixed = id.wrapping_mul(GOLDEN_GAMMA);
    ((mixed ^ (mixed >> 32)).wrapping_mul(GOLDEN_GAMMA) >> shift) as usize
}

/// Seeds that one system call has returned, and that are not used yet.
struct SeedBuffer {
    seeds: [u64; 32],
    unused_count: usize,
    fork_generation: u32,
}

thread_local! {
    static SEED_BUFFER: RefCell<SeedBuffer> =
        const { RefCell::new(SeedBuffer { seeds: [0; _], unused_count: 0, fork_generation: 0 }) };
}

/// Returns a new seed from the operating system. A forked child discards its parent's buffered
/// seeds, so workers never share one.
pub fn generate_seed() -> Result<u64> {
    SEED_BUFFER.with_borrow_mut(|buffer| {
        let fork_generation = get_fork_generation();
        if buffer.unused_count == 0 || buffer.fork_generation != fork_generation {
            getrandom::fill(bytemuck::cast_slice_mut(&mut buffer.seeds)).map_err(|cause| {
                Error::new(Status::RuntimeError, format!("cannot get a random seed: {cause}"))
            })?;
            (buffer.unused_count, buffer.fork_generation) = (buffer.seeds.len(), fork_generation);
        }
        buffer.unused_count -= 1;
        Ok(buffer.seeds[buffer.unused_count])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_generate_u64_matches_the_reference_sequence() {
        let expected = [6457827717110365317, 3203168211198807973, 9817491932198370423];
        assert_eq!([0, 1, 2].map(|counter| generate_u64(1234567, counter)), expected);
    }

    #[test]
    fn test_scale_to_bound_is_the_high_half_of_the_product() {
        for counter in 0..1000 {
            let (value, bound) = (generate_u64(1, counter), generate_u64(2, counter) as u32);
            assert_eq!(
                scale_to_bound(value, bound),
                ((value as u128 * bound as u128) >> 64) as u32
            );
        }
    }
}
