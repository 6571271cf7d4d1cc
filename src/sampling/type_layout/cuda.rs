//! Finds type boundaries on the GPU, with one kernel and one synchronization.

use super::params::TypeOffsetQuery;
use crate::base::Result;
use crate::cuda::{kernels, launch};
use crate::execution::{InlineList, StreamScope};
use crate::memory::MemoryPool;

kernels!(heterogeneous: find_type_offsets);

pub fn find_offsets(stream: &StreamScope, query: &TypeOffsetQuery) -> Result<Vec<usize>> {
    let values: Vec<_> = query.iter_type_ends().chain(query.rows.iter().copied()).collect();
    let (value_list, _spill_buffer) = InlineList::new(stream, &values)?;
    let output = MemoryPool::Pinned(stream.get_gpu()).allocate(size_of_val(&values[..]), 0)?;
    let nodes = query.nodes.to_kernel_input(stream)?;
    let indptr = query.indptr.to_kernel_input(stream)?;
    // SAFETY: `stream` retains `nodes` and `indptr`, which contain the queried node range and rows.
    // `output` has a word for each value, and outlives the wait in `compute_scalar`.
    stream.compute_scalar(|completion| unsafe {
        launch!(
            stream,
            find_type_offsets[1](
                value_list,
                query.node_types.len(),
                nodes,
                query.first_node,
                query.node_count.to_device_count(),
                indptr,
                output.get_address(),
                completion
            )
        )
    })?;
    // SAFETY: the kernel wrote every word of the pinned `output` before it signaled `completion`.
    let offsets =
        unsafe { std::slice::from_raw_parts(output.get_address() as *const usize, values.len()) };
    Ok(offsets.to_vec())
}
