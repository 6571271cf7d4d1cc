//! A guide table, which shortens the searches of the candidates' cumulative weights.

use crate::parallel::Chunks;
use crate::primitives::{SEARCH_BATCH_SIZE, find_partition_points};

/// A bucket costs one full search, so it must serve several samples.
const SAMPLES_PER_BUCKET: usize = 8;
const MAX_BUCKET_COUNT: usize = 1 << 15;
const BUCKETS_PER_TASK: usize = 1024;

/// The candidates are consecutive intervals with the lengths of their weights, and a *point* is an
/// integer in one of them. A bucket is an aligned range of `1 << bucket_shift` points.
pub struct WeightGuide<'a> {
    /// The exclusive prefix sum of the weights. Its last entry is their positive total.
    pub prefix_sums: &'a [i64],
    /// For each bucket, and one more, the index of the candidate that has its first point.
    first_indices: Vec<u32>,
    bucket_shift: u32,
}

impl<'a> WeightGuide<'a> {
    pub fn new(prefix_sums: &'a [i64], sample_count: usize) -> Self {
        let candidate_count = prefix_sums.len() - 1;
        let total_weight = prefix_sums[candidate_count] as u64;
        let bucket_count =
            (sample_count / SAMPLES_PER_BUCKET).min(candidate_count).clamp(1, MAX_BUCKET_COUNT);
        let bucket_shift = (total_weight / bucket_count as u64).max(1).ilog2();
        let mut first_indices = vec![0; (total_weight >> bucket_shift) as usize + 2];
        let tasks = Chunks::new(first_indices.len(), BUCKETS_PER_TASK);
        tasks.for_each_mut(&mut first_indices, |buckets, first_indices| {
            let mut ranges = vec![1..candidate_count; buckets.len()];
            find_partition_points(prefix_sums, &mut ranges, |index, position| {
                prefix_sums[position] as u64 <= ((buckets.start + index) as u64) << bucket_shift
            });
            for (first_index, range) in first_indices.iter_mut().zip(ranges) {
                *first_index = range.start as u32 - 1;
            }
        });
        Self { prefix_sums, first_indices, bucket_shift }
    }

    /// Returns the index of the candidate that has each of at most `SEARCH_BATCH_SIZE` points. The
    /// searches are interleaved, so that their cache misses overlap.
    #[inline(always)]
    pub fn find_indices(&self, points: &[i64]) -> [usize; SEARCH_BATCH_SIZE] {
        let mut ranges = [const { 0..0 }; SEARCH_BATCH_SIZE];
        for (range, &point) in ranges.iter_mut().zip(points) {
            let bucket = point as usize >> self.bucket_shift;
            *range = self.first_indices[bucket] as usize..self.first_indices[bucket + 1] as usize;
        }
        let interval_ends = &self.prefix_sums[1..];
        find_partition_points(interval_ends, &mut ranges, |lane, index| {
            interval_ends[index] <= points[lane]
        });
        ranges.map(|range| range.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::generate_u64;

    #[test]
    fn test_find_indices_matches_a_linear_search() {
        for (candidate_count, scale) in [(1, 1), (1, 1 << 62), (300, 1), (300, 1 << 50)] {
            // The first weight is 1, and a third of the others are zero.
            let mut sums = vec![0, scale];
            for index in 1..candidate_count {
                sums.push(sums[index] + (generate_u64(1, index as u64) % 3).pow(3) as i64 * scale);
            }
            let boundaries = sums.iter().flat_map(|&sum| [sum - 1, sum]);
            let points: Vec<_> =
                boundaries.filter(|point| (0..sums[candidate_count]).contains(point)).collect();
            for sample_count in [0, 100, 1 << 20] {
                let guide = WeightGuide::new(&sums, sample_count);
                for points in points.chunks(SEARCH_BATCH_SIZE) {
                    for (point, index) in points.iter().zip(guide.find_indices(points)) {
                        assert_eq!(Some(index), sums[1..].iter().position(|sum| sum > point));
                    }
                }
            }
        }
    }
}
