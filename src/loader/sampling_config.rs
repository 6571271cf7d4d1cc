//! The sampling parameters that all batches of a loader share.

use crate::base::Result;
use crate::execution::Context;
use crate::graph::{Graph, OwnedByType};
use crate::sampling::{self, Batch, FrontierExpansion, SamplingOptions, SamplingRequest};
use std::sync::Arc;

pub struct SamplingConfig {
    pub graph: Arc<Graph>,
    pub fanouts: OwnedByType<Vec<i64>>,
    pub options: SamplingOptions,
    pub expansion: FrontierExpansion,
    /// Whether a batch also has its hops concatenated into one int64 edge list per relation.
    pub as_edge_list: bool,
}

impl SamplingConfig {
    pub(super) fn sample_batch(
        &self,
        context: &Context,
        request: SamplingRequest,
    ) -> Result<Batch> {
        let fanouts = self.fanouts.to_borrowed(Vec::clone);
        let request = SamplingRequest { options: self.options, ..request };
        sampling::sample_batch(context, &request, &fanouts, self.expansion)
    }
}
