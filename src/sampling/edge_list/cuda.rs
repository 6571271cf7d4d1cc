//! Writes a hop into an edge list on the GPU, with one kernel.

use super::params::{EdgeListOutput, HopColumns};
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, kernels, launch};
use crate::execution::{InlineList, StreamScope};
use crate::tensor::{DeviceIndexArray, IndexArray};

kernels!(edge_list: write_hop_edge_list);

/// The kernel's view of `HopColumns`. The optional arrays may be null.
#[repr(C)]
struct DeviceHopColumns {
    indptr: DeviceIndexArray,
    row_count: usize,
    /// The destination of each row; absent if the rows are dense.
    row_ids: DeviceIndexArray,
    sources: DeviceIndexArray,
    /// Maps `sources`; may be absent.
    per_type_ids: DeviceIndexArray,
    values: DeviceIndexArray,
    edge_count: usize,
}

pub fn write_hop(stream: &StreamScope, input: &HopColumns, output: &EdgeListOutput) -> Result {
    let (spans, _spill_block) = InlineList::new(stream, input.spans)?;
    let columns = DeviceHopColumns {
        indptr: input.indptr.to_kernel_input(stream)?,
        row_count: input.indptr.len() - 1,
        row_ids: IndexArray::to_optional_kernel_input(input.row_ids, stream)?,
        sources: input.sources.to_kernel_input(stream)?,
        per_type_ids: IndexArray::to_optional_kernel_input(input.per_type_ids, stream)?,
        values: input.values.to_kernel_input(stream)?,
        edge_count: input.values.len(),
    };
    let endpoints = match output.endpoints.len() {
        0 => DeviceIndexArray::NULL,
        _ => output.endpoints.to_kernel_output(),
    };
    let grid_size = stream.get_gpu().limit_grid_size(columns.edge_count.div_ceil(BLOCK_SIZE));
    // SAFETY: `stream` retains the arrays, and the spans map each edge into the outputs.
    unsafe {
        launch!(
            stream,
            write_hop_edge_list[grid_size](
                spans,
                columns,
                endpoints,
                output.values.to_kernel_output()
            )
        )
    }
}
