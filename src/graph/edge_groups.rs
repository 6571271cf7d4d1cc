//! The ranges of edges within which times are sorted and weights are scaled: the segments of a
//! heterogeneous graph, or the rows of a homogeneous one.

use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::primitives;
use crate::tensor::{IndexArray, IndexType};

pub struct EdgeGroups {
    /// Group `g` holds the positions `offsets[g]..offsets[g + 1]`.
    pub offsets: IndexArray,
    /// The group of each edge, on a GPU only. Kernels use a thread for each edge, so that one large
    /// group does not serialize the work.
    edge_group_ids: Option<IndexArray>,
}

impl EdgeGroups {
    /// `offsets` is on the executor's device, and ends at `edge_count`.
    pub fn new(executor: &Executor, offsets: IndexArray, edge_count: usize) -> Result<Self> {
        let edge_group_ids = match executor.get_backend() {
            Backend::Cpu => None,
            Backend::Cuda(_) => {
                let id_type = IndexType::for_max_value(offsets.len() - 1);
                Some(primitives::expand_offsets(executor, &offsets, edge_count, id_type)?)
            }
        };
        Ok(Self { offsets, edge_group_ids })
    }

    pub fn count_groups(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Returns the group of each edge. The groups must have been created on a GPU.
    pub fn get_edge_group_ids(&self) -> &IndexArray {
        self.edge_group_ids.as_ref().expect("the groups are on a GPU")
    }
}
