//! Sorts the nodes of each type by time, so that the nodes that exist at any time form a prefix.

use crate::base::Result;
use crate::execution::Executor;
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};
use crate::transfer;
use std::ops::Range;

pub struct NodeTimeline {
    /// Within each node type's range of global IDs, the type's local IDs in ascending order of
    /// time. It is on the graph's device.
    pub sorted_nodes: IndexArray,
    /// The time of each of `sorted_nodes`, as int64 on the host.
    sorted_times: IndexArray,
}

impl NodeTimeline {
    /// `executor` runs on the graph's device, `node_times` is on the host, and `node_ranges` has
    /// the global IDs of each node type.
    pub(super) fn new(
        executor: &Executor,
        node_times: &IndexArray,
        node_ranges: impl Iterator<Item = Range<usize>>,
        id_type: IndexType,
    ) -> Result<Self> {
        let cpu_executor = &Executor::for_cpu();
        let mut sorted_nodes = IndexArrayMut::new(cpu_executor, id_type, node_times.len())?;
        let mut sorted_times =
            IndexArrayMut::new(cpu_executor, IndexType::Int64, node_times.len())?;
        for node_range in node_ranges {
            let get_time = |local_id: usize| node_times.get_value(node_range.start + local_id);
            let times = &mut sorted_times.as_typed_mut()[node_range.clone()];
            with_ids!(sorted_nodes.as_slice_mut(), |nodes| {
                let nodes = &mut nodes[node_range.clone()];
                for (local_id, node) in nodes.iter_mut().enumerate() {
                    *node = IndexElement::from_usize(local_id);
                }
                nodes.sort_unstable_by_key(|&node| (get_time(node.to_usize()), node));
                for (time, node) in times.iter_mut().zip(nodes) {
                    *time = get_time(node.to_usize());
                }
            });
        }
        Ok(Self {
            sorted_nodes: transfer::move_ids_to_device(
                executor,
                &sorted_nodes,
                executor.get_device(),
            )?,
            sorted_times: sorted_times.freeze(),
        })
    }

    /// For each of `cutoffs`, counts the nodes in `node_range` whose time is at most the cutoff.
    /// `node_range` is that of one node type. `cutoffs` and the int64 result are on the host.
    pub fn count_existing_nodes(
        &self,
        node_range: Range<usize>,
        cutoffs: &IndexArray,
    ) -> Result<IndexArrayMut> {
        let sorted_times = &self.sorted_times.as_typed::<i64>()[node_range];
        let mut counts = IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, cutoffs.len())?;
        for (index, count) in counts.as_typed_mut::<i64>().iter_mut().enumerate() {
            let cutoff = cutoffs.get_value(index);
            *count = sorted_times.partition_point(|&time| time <= cutoff) as i64;
        }
        Ok(counts)
    }
}
