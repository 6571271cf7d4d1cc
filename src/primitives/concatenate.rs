//! Concatenates index arrays and generated sequences, each with its own offset, in one launch.

use super::params::{ConcatSegment, Concatenation};
use super::validate::IdBound;
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor, ScalarResult};
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};
use std::borrow::Cow;

/// A user's IDs, their valid range, and the offset to add after validation.
pub struct BoundedIds<'a> {
    pub bound: IdBound<'a>,
    pub ids: IndexArray,
    pub offset: i64,
}

fn count_elements(segments: &[ConcatSegment]) -> usize {
    segments.iter().map(|segment| segment.len).sum()
}

/// Concatenates `segments`. With a `lookup_table`, each value `v` becomes `lookup_table[v]`, and
/// must be in range for it.
pub fn concatenate(
    executor: &Executor,
    segments: &[ConcatSegment],
    lookup_table: Option<&IndexArray>,
    index_type: IndexType,
) -> Result<IndexArray> {
    let mut batch = ConcatBatch::new(executor, lookup_table);
    let output = batch.add_segments(segments.into(), lookup_table.is_some(), index_type)?;
    batch.finish_outputs().map(|()| output)
}

/// Returns `0..len`.
pub fn create_sequence(
    executor: &Executor,
    len: usize,
    index_type: IndexType,
) -> Result<IndexArray> {
    concatenate(executor, &[ConcatSegment::from_sequence(len, 0)], None, index_type)
}

/// Like `concatenate`, and fails with an `IndexError` if an ID is out of its input's bound.
pub fn concatenate_validated(
    executor: &Executor,
    inputs: &[BoundedIds],
    index_type: IndexType,
) -> Result<IndexArray> {
    let validate_inputs =
        || inputs.iter().try_for_each(|input| input.bound.validate_ids(executor, &input.ids));
    let to_segment = |input: &BoundedIds| ConcatSegment {
        limit: input.bound.count,
        ..ConcatSegment::from_ids(input.ids.clone(), input.offset)
    };
    let segments: Vec<_> = inputs.iter().map(to_segment).collect();
    match executor.get_backend() {
        Backend::Cpu => {
            validate_inputs()?;
            concatenate(executor, &segments, None, index_type)
        }
        Backend::Cuda(stream) => {
            // The kernel only flags a violation. `validate_inputs` then locates it for the message.
            let output = IndexArrayMut::new(executor, index_type, count_elements(&segments))?;
            let concatenations = [Concatenation {
                segments: segments.into(),
                uses_lookup_table: false,
                output: output.to_kernel_output(),
            }];
            let launch = |error_flag| cuda::concatenate(stream, &concatenations, None, error_flag);
            if stream.compute_scalar(launch)? != 0 {
                validate_inputs()?;
            }
            Ok(output.freeze())
        }
    }
}

/// An allocation of up to this size may be kept alive by any view of it.
const MAX_SHARED_BYTES: usize = 512 << 10;

/// Whether a view of `view_bytes` would keep a much larger allocation alive.
pub fn is_wasteful_view(view_bytes: usize, allocated_bytes: usize) -> bool {
    allocated_bytes > MAX_SHARED_BYTES && view_bytes < allocated_bytes / 8
}

/// Returns the concatenation of each group of segments. See `ConcatBatch::add_groups`.
pub fn concatenate_groups(
    executor: &Executor,
    groups: &[impl AsRef<[ConcatSegment]>],
    lookup_table: Option<&IndexArray>,
    index_type: IndexType,
) -> Result<Vec<IndexArray>> {
    let mut batch = ConcatBatch::new(executor, lookup_table);
    let outputs = batch.add_groups(groups, lookup_table.is_some(), index_type)?;
    batch.finish_outputs().map(|()| outputs)
}

/// Independent concatenations, which a GPU runs in one launch. Their outputs are uninitialized
/// until `finish_outputs`.
pub struct ConcatBatch<'a> {
    executor: &'a Executor,
    lookup_table: Option<&'a IndexArray>,
    /// The executor's stream retains their outputs.
    pending: Vec<Concatenation<'a>>,
}

impl<'a> ConcatBatch<'a> {
    pub fn new(executor: &'a Executor, lookup_table: Option<&'a IndexArray>) -> Self {
        Self { executor, lookup_table, pending: Vec::new() }
    }

    fn add_segments(
        &mut self,
        segments: Cow<'a, [ConcatSegment]>,
        uses_lookup_table: bool,
        index_type: IndexType,
    ) -> Result<IndexArray> {
        let mut output = IndexArrayMut::new(self.executor, index_type, count_elements(&segments))?;
        let lookup_table = self.lookup_table.filter(|_| uses_lookup_table);
        match self.executor.get_backend() {
            Backend::Cpu => cpu::concatenate(&segments, lookup_table, &mut output),
            Backend::Cuda(_) => self.pending.push(Concatenation {
                segments,
                uses_lookup_table: lookup_table.is_some(),
                output: output.to_kernel_output(),
            }),
        }
        Ok(output.freeze())
    }

    /// Returns the concatenation of each group of segments.
    ///
    /// The results are views of shared allocations, which are cheaper than one for each. A small
    /// result never shares one with the large results, which it would keep alive. On the CPU, each
    /// result of a large total has its own allocation.
    pub fn add_groups(
        &mut self,
        groups: &'a [impl AsRef<[ConcatSegment]>],
        uses_lookup_table: bool,
        index_type: IndexType,
    ) -> Result<Vec<IndexArray>> {
        let lengths: Vec<_> = groups.iter().map(|group| count_elements(group.as_ref())).collect();
        let element_bytes = index_type.to_dtype().get_size_bytes();
        let total_bytes = lengths.iter().sum::<usize>() * element_bytes;
        let is_cpu = matches!(self.executor.get_backend(), Backend::Cpu);
        let mut add_segments =
            |segments| self.add_segments(segments, uses_lookup_table, index_type);
        if is_cpu && total_bytes > MAX_SHARED_BYTES {
            return groups.iter().map(|group| add_segments(group.as_ref().into())).collect();
        }

        let is_small = |index: usize| is_wasteful_view(lengths[index] * element_bytes, total_bytes);
        let mut results = vec![None; groups.len()];
        for selects_small in [false, true] {
            let group_indices = (0..groups.len()).filter(|&index| is_small(index) == selects_small);
            if group_indices.clone().next().is_none() {
                continue;
            }
            let segments = group_indices.clone().flat_map(|index| groups[index].as_ref());
            let shared_output = add_segments(segments.cloned().collect())?;
            let mut start = 0;
            for index in group_indices {
                results[index] = Some(shared_output.slice_range(start..start + lengths[index]));
                start += lengths[index];
            }
        }
        Ok(results.into_iter().flatten().collect())
    }

    /// Enqueues the kernel that writes the outputs. The CPU has already written them.
    pub fn finish_outputs(self) -> Result {
        match self.executor.get_backend() {
            Backend::Cuda(stream) if !self.pending.is_empty() => {
                cuda::concatenate(stream, &self.pending, self.lookup_table, ScalarResult::NONE)
            }
            _ => Ok(()),
        }
    }
}
