//! Groups the row indices of a sharded table by the rank that has them.

use crate::base::{Result, ensure};
use crate::execution::Executor;
use crate::memory::ScratchArray;
use crate::parallel::compute_exclusive_sum;
use crate::primitives::IdBound;
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};

/// The arrays are int64.
pub struct GroupedRows {
    /// The index, sorted stably by shard.
    pub grouped: IndexArray,
    /// The position in `grouped` of each element of the index.
    pub positions: IndexArray,
    /// By shard.
    pub counts: Vec<usize>,
}

/// Shard `i` has the rows from `end_offsets[i - 1]` to `end_offsets[i]`. `index` is on the host.
pub fn group_rows_by_shard(index: &IndexArray, end_offsets: &[i64]) -> Result<GroupedRows> {
    ensure!(
        end_offsets.is_sorted() && end_offsets.first().is_some_and(|&offset| offset >= 0),
        ValueError,
        "end_offsets is {end_offsets:?}; it must be ascending, and neither empty nor negative"
    );
    let cpu = &Executor::for_cpu();
    IdBound::for_rows("index", end_offsets[end_offsets.len() - 1] as usize)
        .validate_ids(cpu, index)?;
    let allocate_ids = || IndexArrayMut::new(cpu, IndexType::Int64, index.len());
    let (mut grouped, mut positions) = (allocate_ids()?, allocate_ids()?);
    let mut shards = ScratchArray::<u32>::new(index.len())?;
    let mut counts = vec![0; end_offsets.len()];
    with_ids!(index.as_slice(), |index| {
        for (shard, row) in shards.iter_mut().zip(index) {
            // The minimum matters only if the host modifies `index` during the call.
            let owner =
                end_offsets.partition_point(|&end| end <= row.to_i64()).min(counts.len() - 1);
            counts[owner] += 1;
            *shard = owner as u32;
        }
        let mut next_positions = counts.clone();
        compute_exclusive_sum(&mut next_positions);
        let (grouped, positions) = (grouped.as_typed_mut::<i64>(), positions.as_typed_mut::<i64>());
        for ((position, row), &shard) in positions.iter_mut().zip(index).zip(&*shards) {
            let next_position = &mut next_positions[shard as usize];
            (grouped[*next_position], *position) = (row.to_i64(), *next_position as i64);
            *next_position += 1;
        }
    });
    Ok(GroupedRows { grouped: grouped.freeze(), positions: positions.freeze(), counts })
}
