//! The arrays that samplers read besides the CSC: relation segments, times and quantized weights.

use super::csc::{Csc, map_index_array};
use super::segments::RelationSegments;
use crate::base::Result;
use crate::tensor::{IndexArray, Tensor};

/// The arrays are on the same device as the CSC.
///
/// Times are sorted and weights are scaled within each *edge group*: a segment of a heterogeneous
/// graph, or a row of a homogeneous one.
#[derive(Clone, Default)]
pub struct EdgeAttributes {
    /// `None` for a homogeneous graph.
    pub segments: Option<RelationSegments>,
    /// The time of the edge at each position, ascending within each group.
    pub times: Option<IndexArray>,
    /// The exclusive prefix sum, modulo 2^64, of the weights quantized to integers. Each group is
    /// scaled so that its total is about 2^62.
    pub weight_prefix_sums: Option<IndexArray>,
    /// The number of positive weights before each position. `None` if no weight is 0.
    pub positive_weight_counts: Option<IndexArray>,
}

impl EdgeAttributes {
    /// Returns the first position of each edge group of `csc`, followed by the end of the last.
    pub(super) fn get_group_offsets<'a>(&'a self, csc: &'a Csc) -> &'a IndexArray {
        self.segments.as_ref().map_or(&csc.indptr, |segments| &segments.edge_offsets)
    }

    /// Applies `map_index_array` to each array.
    pub(super) fn map_arrays(
        &self,
        transform: impl Fn(&IndexArray) -> Result<Tensor>,
    ) -> Result<Self> {
        let map_optional = |array: &Option<IndexArray>| {
            array.as_ref().map(|array| map_index_array(array, &transform)).transpose()
        };
        Ok(Self {
            times: map_optional(&self.times)?,
            weight_prefix_sums: map_optional(&self.weight_prefix_sums)?,
            positive_weight_counts: map_optional(&self.positive_weight_counts)?,
            segments: (self.segments.as_ref())
                .map(|segments| segments.map_arrays(&transform))
                .transpose()?,
        })
    }
}
