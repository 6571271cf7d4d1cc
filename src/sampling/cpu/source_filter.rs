//! Selects the edges whose sources are set in a bitmap.
//!
//! One pass computes a bit for each edge, eight at a time, and a second pass lists the set bits.
//! Compacting in the first pass would make each store's address wait for a lookup.

use crate::base::Result;
use crate::memory::ScratchArray;
use crate::primitives::{BITS_PER_GROUP, EdgeBlock, EdgeBlocks, list_set_bits};
use crate::tensor::IndexElement;
use multiversion::multiversion;
use multiversion::target::match_target;

pub const BLOCK_LENGTH: usize = 16;
const LANE_COUNT: usize = u8::BITS as usize;
/// From this mean, a table lookup for each mask byte is faster than a step for each set bit.
const MIN_DENSE_MATCHES_PER_BLOCK: usize = 2;

/// For each byte, the indices of its set bits, followed by zeros.
static SET_BIT_INDICES: [[u8; LANE_COUNT]; 256] = {
    let (mut table, mut byte) = ([[0; LANE_COUNT]; 256], 1_usize);
    while byte < table.len() {
        let highest_bit = byte.ilog2();
        table[byte] = table[byte - (1 << highest_bit)];
        table[byte][byte.count_ones() as usize - 1] = highest_bit as u8;
        byte += 1;
    }
    table
};

/// A list of edges. Its arrays may be longer than the list.
pub struct FilteredEdges {
    pub positions: ScratchArray<usize>,
    pub sources: ScratchArray<u32>,
}

/// Returns the edges whose bit `first_bits[row] + source`, modulo the size of `bitmap`, is set.
/// `row_ends` receives the number of them up to the end of each row.
///
/// The length of `bitmap` is a power of two, up to 2^27.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
pub fn filter_edges<T: IndexElement>(
    blocks: &EdgeBlocks<BLOCK_LENGTH>,
    indices: &[T],
    bitmap: &[u32],
    first_bits: &[u32],
    row_ends: &mut [usize],
) -> Result<FilteredEdges> {
    assert!(bitmap.len().is_power_of_two() && bitmap.len() <= 1 << 27);
    let mut mask_words = ScratchArray::<u64>::zeroed((blocks.len() * BLOCK_LENGTH).div_ceil(64))?;
    let masks = bytemuck::cast_slice_mut::<_, u8>(&mut mask_words)
        .chunks_exact_mut(BLOCK_LENGTH / LANE_COUNT);
    let mut match_count = 0;
    for (index, (block, mask_bytes)) in blocks.iter().zip(masks).enumerate() {
        let (ids, first_bit) =
            (blocks.load_sources(index, indices), first_bits[block.row as usize]);
        let mut mask = 0;
        for (group, ids) in ids.as_chunks::<LANE_COUNT>().0.iter().enumerate() {
            let mut bits = [0; LANE_COUNT];
            for (bit, id) in bits.iter_mut().zip(ids) {
                *bit = first_bit.wrapping_add(id.to_usize() as u32);
            }
            let set_lanes = match_target! {
                // SAFETY: the target has AVX2, and `bitmap` is asserted above.
                "x86_64+avx2" => unsafe { look_up_bits_avx2(bitmap, bits) },
                _ => look_up_bits(bitmap, bits),
            };
            mask |= u64::from(set_lanes) << (LANE_COUNT * group);
        }
        mask &= (1 << block.remaining_count.min(BLOCK_LENGTH as u32)) - 1;
        mask_bytes.copy_from_slice(&mask.to_le_bytes()[..BLOCK_LENGTH / LANE_COUNT]);
        match_count += mask.count_ones() as usize;
        row_ends[block.row as usize] = match_count;
    }

    let mut positions = ScratchArray::new(match_count + BITS_PER_GROUP.max(LANE_COUNT))?;
    let mut sources = ScratchArray::new(match_count)?;
    let load_source = |position: usize| indices[position].to_usize() as u32;
    if match_count >= MIN_DENSE_MATCHES_PER_BLOCK * blocks.len() {
        expand_masks(blocks, bytemuck::cast_slice(&mask_words), &mut positions);
        for (source, &position) in sources.iter_mut().zip(&*positions) {
            *source = load_source(position);
        }
    } else {
        list_set_bits(&mask_words, &mut positions);
        for (source, position) in sources.iter_mut().zip(&mut *positions) {
            *position = blocks[*position / BLOCK_LENGTH].first_position + *position % BLOCK_LENGTH;
            *source = load_source(*position);
        }
    }
    Ok(FilteredEdges { positions, sources })
}

/// Writes the position of each edge of `blocks` whose bit is set in `masks`. `output` has
/// `LANE_COUNT` more elements than there are such edges.
#[inline(always)]
fn expand_masks(blocks: &[EdgeBlock], masks: &[u8], output: &mut [usize]) {
    let mut start = 0;
    for (block, masks) in blocks.iter().zip(masks.as_chunks::<{ BLOCK_LENGTH / LANE_COUNT }>().0) {
        for (group, &mask) in masks.iter().enumerate() {
            let first_position = block.first_position + group * LANE_COUNT;
            let lanes = SET_BIT_INDICES[usize::from(mask)];
            // The next group overwrites the excess.
            for (position, lane) in output[start..start + LANE_COUNT].iter_mut().zip(lanes) {
                *position = first_position + usize::from(lane);
            }
            start += mask.count_ones() as usize;
        }
    }
}

/// Returns a mask of the `bits` that are set in `bitmap`, modulo its size.
#[inline(always)]
fn look_up_bits(bitmap: &[u32], bits: [u32; LANE_COUNT]) -> u8 {
    bits.into_iter().enumerate().fold(0, |mask, (lane, bit)| {
        let word = bitmap[(bit as usize / 32) & (bitmap.len() - 1)];
        mask | ((word >> (bit % 32)) as u8 & 1) << lane
    })
}

/// As `look_up_bits`.
///
/// # Safety
/// The CPU supports AVX2, and `bitmap` is as `filter_edges` requires.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn look_up_bits_avx2(bitmap: &[u32], bits: [u32; LANE_COUNT]) -> u8 {
    use std::arch::x86_64::*;

    // SAFETY: the caller guarantees AVX2, and the word indices are masked to the size of `bitmap`.
    unsafe {
        let bits: __m256i = bytemuck::cast(bits);
        let word_mask = _mm256_set1_epi32(bitmap.len() as i32 - 1);
        let word_indices = _mm256_and_si256(_mm256_srli_epi32::<5>(bits), word_mask);
        let words = _mm256_i32gather_epi32::<4>(bitmap.as_ptr().cast(), word_indices);
        // This shifts each lane's bit to the sign.
        let signs = _mm256_sllv_epi32(words, _mm256_andnot_si256(bits, _mm256_set1_epi32(31)));
        _mm256_movemask_ps(_mm256_castsi256_ps(signs)) as u8
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::base::random::generate_u64;

    #[test]
    fn test_look_up_bits_matches_avx2() {
        let bitmap: Vec<_> = (0..64).map(|word| generate_u64(1, word) as u32).collect();
        for key in (0..2000).filter(|_| is_x86_feature_detected!("avx2")) {
            let bits = std::array::from_fn(|lane| generate_u64(key, lane as u64) as u32);
            // SAFETY: AVX2 is detected above, and `bitmap` has 64 words.
            assert_eq!(unsafe { look_up_bits_avx2(&bitmap, bits) }, look_up_bits(&bitmap, bits));
        }
    }
}
