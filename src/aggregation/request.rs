//! The arguments of a call, before validation.

use super::outputs::{OutputRequest, ensure_disjoint_outputs};
use super::params::ReduceOp;
use crate::base::{Device, Result, ensure};
use crate::execution::{Context, Executor};
use crate::features::RowTable;
use crate::graph::{Csc, Graph, validate_not_flattened};
use crate::tensor::Tensor;
use std::sync::Arc;

/// The forms in which a caller can pass the sparse matrix.
pub enum SparseInput<'a> {
    /// `[indptr, indices]`, which have not been validated.
    Arrays([&'a Tensor; 2]),
    Graph(Arc<Graph>),
    /// One sampled hop. Its indices are below `column_count`.
    Sample {
        csc: Csc,
        column_count: usize,
        max_degree: usize,
        /// For a batch's last hop, the row count of a table that is indexed by global IDs.
        global_source_count: Option<usize>,
    },
}

impl SparseInput<'_> {
    /// Rejects the array `name` if it is evidently flattened, or is indexed by global IDs while the
    /// edges have local IDs.
    pub(super) fn ensure_source_rows(&self, name: &str, rows: &Tensor) -> Result {
        let (column_count, node_count) = match *self {
            Self::Graph(ref graph) => (graph.node_count, graph.node_count),
            Self::Sample { column_count, global_source_count: Some(node_count), .. } => {
                (column_count, node_count)
            }
            _ => return Ok(()),
        };
        let row_count = rows.shape.first().map_or(0, |&size| size as usize);
        ensure!(
            row_count <= column_count || row_count != node_count,
            ValueError,
            "{name} has {row_count} rows, one for each node of the graph, but the hop has local IDs of a batch of {column_count} nodes; pass the rows of the batch's `nodes`"
        );
        if row_count > column_count {
            validate_not_flattened(name, rows, column_count)?;
            validate_not_flattened(name, rows, node_count)?;
        }
        Ok(())
    }

    fn list_arrays(&self) -> [(&str, &Tensor); 2] {
        match self {
            Self::Arrays([indptr, indices]) => [("indptr", indptr), ("indices", indices)],
            Self::Graph(graph) => [("graph", &graph.csc.indptr), ("graph", &graph.csc.indices)],
            Self::Sample { csc, .. } => [("sample", &csc.indptr), ("sample", &csc.indices)],
        }
    }

    fn list_devices(&self) -> [(&str, Device); 2] {
        match self {
            Self::Arrays([indptr, indices]) => {
                [("indptr", indptr.get_device()), ("indices", indices.get_device())]
            }
            Self::Graph(graph) => [("graph", graph.get_device()); 2],
            Self::Sample { csc, .. } => [("sample", csc.indices.get_device()); 2],
        }
    }
}

/// The sparse matrix of a call, and how to treat `SparseInput::Arrays`.
pub struct SparseRequest<'a> {
    pub input: SparseInput<'a>,
    /// Whether `indptr` may end before `indices` does. The remaining entries are then ignored.
    pub is_padded: bool,
    /// Whether a GPU validates the arrays and `nodes`, which takes a stream synchronization.
    /// Otherwise its kernels clamp them. The CPU always validates, and a capture never does.
    pub validates_on_gpu: bool,
}

impl SparseRequest<'_> {
    /// Checks that `outputs` overlap no input, and selects the device from `context`, the matrix and
    /// the named `inputs`.
    pub(super) fn create_executor(
        &self,
        context: &Context,
        inputs: &[(&str, &Tensor)],
        outputs: &[OutputRequest],
    ) -> Result<Executor> {
        ensure_disjoint_outputs(outputs, inputs.iter().copied().chain(self.input.list_arrays()))?;
        let devices = inputs.iter().map(|&(name, tensor)| (name, tensor.get_device()));
        Executor::for_capturable_inputs(
            context,
            self.input.list_devices().into_iter().chain(devices),
        )
    }
}

/// The inputs that the forward and the backward pass share.
pub struct SpmmRequest<'a> {
    pub edges: SparseRequest<'a>,
    /// The node features.
    pub x: RowTable<'a>,
    /// The row of `x` for each column of the sparse matrix. `None` is the identity.
    pub nodes: Option<&'a Tensor>,
    /// Shape `(edges,)` or `(edges, heads)`, indexed by original edge ID.
    pub weights: Option<&'a Tensor>,
    pub reduce: ReduceOp,
}

impl SpmmRequest<'_> {
    /// Like `SparseRequest::create_executor`, for the request's arrays and the named `other_inputs`.
    pub(super) fn create_executor(
        &self,
        context: &Context,
        other_inputs: &[(&str, &Tensor)],
        outputs: &[OutputRequest],
    ) -> Result<Executor> {
        let optional_inputs = [("nodes", self.nodes), ("weights", self.weights)].into_iter();
        let tensors = optional_inputs.filter_map(|(name, tensor)| Some((name, tensor?)));
        let tensors = tensors.chain(other_inputs.iter().copied());
        let arrays = tensors
            .clone()
            .chain([("x", self.x.get_array())])
            .chain(self.edges.input.list_arrays());
        ensure_disjoint_outputs(outputs, arrays)?;
        let devices = tensors.map(|(name, tensor)| (name, tensor.get_device()));
        let inputs =
            self.edges.input.list_devices().into_iter().chain([("x", self.x.get_device())]);
        match self.x {
            // A cache's lookup needs validated IDs.
            RowTable::Cached(_) => Executor::for_inputs(context, inputs.chain(devices)),
            _ => Executor::for_capturable_inputs(context, inputs.chain(devices)),
        }
    }
}
