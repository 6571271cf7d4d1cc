//! Launches the negative sampling kernels.

use super::params::{ForbiddenPairs, NO_RELATION, NegativeParams};
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, kernels, launch};
use crate::execution::StreamScope;
use crate::filter::DeviceIdHashSet;
use crate::graph::{DeviceRelationSegments, RelationSegments};
use crate::tensor::{DeviceIndexArray, IndexArray, IndexArrayMut};

kernels!(negatives: pack_pairs, sample_negative_nodes);

/// The pairs to reject: self-loops, and the graph's edges and the listed pairs in either direction.
#[repr(C)]
struct DeviceForbiddenPairs {
    /// Absent if no pair is rejected.
    indptr: DeviceIndexArray,
    /// The graph's `indices`, sorted within each row or relation segment.
    sorted_sources: DeviceIndexArray,
    relation_segments: DeviceRelationSegments,
    /// The relations to search for an edge from source to destination, and in the opposite
    /// direction.
    forward_relation: usize,
    backward_relations: [usize; 2],
    listed_pairs: DeviceIdHashSet,
}

/// The order of the destination type's nodes, and which of them each source samples from.
#[repr(C)]
struct DeviceCandidateNodes {
    /// By time; absent for the order of the IDs.
    sorted_nodes: DeviceIndexArray,
    /// The length of each source's prefix; absent if it has all nodes.
    counts: DeviceIndexArray,
    /// An exclusive prefix sum; absent if the weights are equal.
    weight_sums: DeviceIndexArray,
}

impl DeviceForbiddenPairs {
    fn new(stream: &StreamScope, pairs: Option<&ForbiddenPairs>) -> Result<Self> {
        let to_input = |ids: Option<&IndexArray>| IndexArray::to_optional_kernel_input(ids, stream);
        let [forward_relation, backward_relations @ ..] =
            pairs.map_or([NO_RELATION; 3], |pairs| pairs.relations);
        let segments = pairs.and_then(|pairs| pairs.edges.segments.as_ref());
        let listed_pairs = pairs.map(|pairs| pairs.positive_pairs.to_kernel_arg(stream));
        Ok(Self {
            indptr: to_input(pairs.map(|pairs| &pairs.edges.indptr))?,
            sorted_sources: to_input(pairs.map(|pairs| &pairs.edges.sorted_sources))?,
            relation_segments: RelationSegments::to_kernel_arg(segments, stream)?,
            forward_relation,
            backward_relations,
            listed_pairs: listed_pairs.transpose()?.unwrap_or_default(),
        })
    }
}

/// Writes the key of each pair to `keys`, which has the length of `dst`.
pub fn launch_pack_pairs(
    stream: &StreamScope,
    src: &IndexArray,
    dst: &IndexArray,
    keys: &mut IndexArrayMut,
) -> Result {
    let pair_count = dst.len();
    let grid_size = stream.get_gpu().limit_grid_size(pair_count.div_ceil(BLOCK_SIZE));
    let (src, dst) = (src.to_kernel_input(stream)?, dst.to_kernel_input(stream)?);
    // SAFETY: `stream` retains all three arrays, and each has at least `pair_count` elements.
    unsafe { launch!(stream, pack_pairs[grid_size](src, dst, pair_count, keys.to_kernel_output())) }
}

/// The CUDA implementation of `cpu::sample_with_rejection`. It synchronizes the stream.
pub fn sample_with_rejection(
    stream: &StreamScope,
    params: &NegativeParams,
    forbidden: Option<&ForbiddenPairs>,
    output: &mut IndexArrayMut,
) -> Result<bool> {
    let forbidden = DeviceForbiddenPairs::new(stream, forbidden)?;
    let sources = params.sources.to_kernel_input(stream)?;
    let to_input =
        |ids: &Option<IndexArray>| IndexArray::to_optional_kernel_input(ids.as_ref(), stream);
    let candidates = DeviceCandidateNodes {
        sorted_nodes: to_input(&params.candidates.sorted_nodes)?,
        counts: to_input(&params.candidates.counts)?,
        weight_sums: to_input(&params.candidates.weight_sums)?,
    };
    let grid_size = stream.get_gpu().limit_grid_size(output.len().div_ceil(BLOCK_SIZE));
    // SAFETY: `stream` retains every array. The sources are validated node IDs, and `output` has
    // `negatives_per_source` elements for each.
    let failure_count = stream.compute_scalar(|failure_count| unsafe {
        launch!(
            stream,
            sample_negative_nodes[grid_size](
                forbidden,
                sources,
                output.len(),
                params.negatives_per_source,
                params.random_key,
                params.destination_range.start,
                params.destination_range.len(),
                candidates,
                output.to_kernel_output(),
                failure_count
            )
        )
    })?;
    Ok(failure_count == 0)
}
