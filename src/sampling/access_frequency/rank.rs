//! Samples the probe batches, and dispatches each step of the ranking to the graph's device.

use super::params::PROBE_BATCH_COUNT;
use super::{cpu, cuda};
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Context, Executor};
use crate::graph::{ByType, Graph};
use crate::primitives::{self, IdBound};
use crate::sampling::batch::sample_batch;
use crate::sampling::request::{FrontierExpansion, SamplingRequest};
use crate::tensor::{IndexArray, IndexArrayMut, IndexType, Tensor, with_ids};
use crate::transfer;
use std::sync::Arc;

const PROBE_BATCH_SIZE: usize = 1024;

/// Returns the `count` most frequently accessed nodes, in descending order of frequency, on the
/// host.
///
/// `workload` has the seeds and fanouts of a training run, from which probe batches are sampled.
/// Out-degree breaks ties, and is the only criterion without a workload.
pub fn find_most_accessed_nodes(
    context: &Context,
    graph: &Arc<Graph>,
    workload: Option<(&Tensor, &[i64])>,
    count: usize,
) -> Result<IndexArray> {
    ensure!(
        graph.get_schema().is_none(),
        ValueError,
        "a cache is planned on a graph without types; give it its rows instead"
    );
    if count == 0 {
        return Ok(IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, 0)?.freeze());
    }
    let executor = Executor::for_device(context, graph.get_device())?;
    let node_count = graph.csc.count_nodes();
    let out_degrees = primitives::count_occurrences(&executor, &graph.csc.indices, node_count)?;
    let mut keys = IndexArrayMut::new(&executor, IndexType::Int32, node_count)?;
    match executor.get_backend() {
        Backend::Cpu => cpu::initialize_keys(&out_degrees, &mut keys),
        Backend::Cuda(stream) => cuda::initialize_keys(stream, &out_degrees, &keys)?,
    }
    if let Some((seeds, fanouts)) = workload {
        sample_probe_batches(context, graph, seeds, fanouts, |nodes| {
            match executor.get_backend() {
                Backend::Cpu => cpu::record_accesses(nodes, &mut keys),
                Backend::Cuda(stream) => cuda::record_accesses(stream, nodes, &keys)?,
            }
            Ok(())
        })?;
    }
    let count = count.min(node_count);
    let nodes = match executor.get_backend() {
        Backend::Cpu => cpu::select_lowest_keys(&keys, count)?,
        Backend::Cuda(_) => cuda::select_lowest_keys(&executor, &keys, count)?,
    };
    transfer::move_ids_to_device(&executor, &nodes, Device::Cpu)
}

/// Calls `visit_nodes` with the nodes of each probe batch, on the graph's device.
fn sample_probe_batches(
    context: &Context,
    graph: &Arc<Graph>,
    seeds: &Tensor,
    fanouts: &[i64],
    mut visit_nodes: impl FnMut(&IndexArray) -> Result,
) -> Result {
    let inputs = [("graph", graph.get_device()), ("seeds", seeds.get_device())];
    let executor = Executor::for_inputs(context, inputs)?;
    let seeds = transfer::to_index_array(&executor, "seeds", seeds)?;
    let seeds = transfer::move_ids_to_device(&executor, &seeds, Device::Cpu)?;
    IdBound::for_nodes("seeds", graph.csc.count_nodes()).validate_ids(&executor, &seeds)?;
    let fanouts = ByType::Single(fanouts.to_vec());
    // Seeds are often sorted, so each batch takes a strided subset instead of a contiguous one.
    let stride = seeds.len().div_ceil(PROBE_BATCH_SIZE).max(1);
    for batch_index in 0..PROBE_BATCH_COUNT {
        let first_seed = batch_index * stride / PROBE_BATCH_COUNT;
        let batch_size = (seeds.len() - first_seed).div_ceil(stride);
        let mut batch_seeds =
            IndexArrayMut::new(&Executor::for_cpu(), seeds.get_index_type(), batch_size)?;
        with_ids!(seeds.as_slice(), |seeds| {
            let selected = seeds[first_seed..].iter().step_by(stride);
            for (output, &seed) in batch_seeds.as_typed_mut().iter_mut().zip(selected) {
                *output = seed;
            }
        });
        let mut request = SamplingRequest::new(graph, ByType::Single(&batch_seeds));
        request.seed = Some(batch_index as u64);
        request.options.temporal = false;
        let batch = sample_batch(context, &request, &fanouts, FrontierExpansion::AllNodes)?;
        visit_nodes(&transfer::move_ids_to_device(
            &executor,
            &batch.nodes[0],
            graph.get_device(),
        )?)?;
    }
    Ok(())
}
