//! The last step of building a graph: adds its weights and times, and sorts its edges by time.

use super::csc::map_index_array;
use super::edge_attributes::EdgeAttributes;
use super::edge_groups::EdgeGroups;
use super::storage::Graph;
use super::times::{argsort_by_time, to_timestamps};
use super::validation::{is_immutable, validate_length};
use super::weights::{quantize_weights, validate_and_convert_weights};
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Executor};
use crate::features;
use crate::tensor::{IndexArray, Tensor};
use crate::transfer;

/// An upper bound on the temporary memory of a build, which a GPU holds until the build ends.
const GPU_BUILD_BYTES_PER_EDGE: usize = 256;

/// The user's attribute arrays. At most one of `times` and `node_times` may be given.
#[derive(Clone, Copy, Default)]
pub struct AttributeInputs<'a> {
    pub weights: Option<&'a Tensor>,
    pub times: Option<&'a Tensor>,
    /// Gives each edge the time of its source node.
    pub node_times: Option<&'a Tensor>,
}

/// Like `AttributeInputs`, validated and converted.
pub struct AttributeArrays {
    /// float32 or float64.
    pub weights: Option<Tensor>,
    pub times: Option<IndexArray>,
    pub node_times: Option<IndexArray>,
}

impl AttributeArrays {
    /// `executor` can access `inputs`.
    pub fn load_on_host(
        executor: &Executor,
        inputs: AttributeInputs,
        node_count: usize,
        edge_count: usize,
    ) -> Result<Self> {
        let executors = BuildExecutors { transfer: executor, compute: &Executor::for_cpu() };
        let load_times = |name, times: &Tensor, count, item_name| {
            validate_length(name, times, count, item_name)?;
            executors.load_timestamps(name, times)
        };
        let weights = inputs.weights.map(|weights| {
            validate_length("weights", weights, edge_count, "edges")?;
            executors.load_weights("weights", weights)
        });
        Ok(Self {
            weights: weights.transpose()?,
            times: inputs
                .times
                .map(|times| load_times("times", times, edge_count, "edges"))
                .transpose()?,
            node_times: inputs
                .node_times
                .map(|times| load_times("node_times", times, node_count, "nodes"))
                .transpose()?,
        })
    }

    pub fn to_inputs(&self) -> AttributeInputs<'_> {
        AttributeInputs {
            weights: self.weights.as_ref(),
            times: self.times.as_deref(),
            node_times: self.node_times.as_deref(),
        }
    }
}

/// Returns the executor that builds a graph with `element_count` edges and nodes. It runs on the
/// GPU of `executor` if that has enough free memory, and otherwise on the CPU.
pub(super) fn select_build_executor(executor: &Executor, element_count: usize) -> Result<Executor> {
    match executor.get_backend() {
        Backend::Cuda(stream)
            if element_count <= stream.get_gpu().get_free_bytes()? / GPU_BUILD_BYTES_PER_EDGE =>
        {
            executor.with_exact_allocations()
        }
        _ => Ok(Executor::for_cpu()),
    }
}

/// The two executors of a build.
#[derive(Clone, Copy)]
pub(super) struct BuildExecutors<'a> {
    /// The caller's executor, which can access every input and performs the transfers.
    pub transfer: &'a Executor,
    /// The result of `select_build_executor`, which performs the computation.
    pub compute: &'a Executor,
}

impl BuildExecutors<'_> {
    pub fn move_to_compute_device(self, ids: &IndexArray) -> Result<IndexArray> {
        transfer::move_ids_to_device(self.transfer, ids, self.compute.get_device())
    }

    /// Returns the result of `to_timestamps` on the compute device.
    pub fn load_timestamps(self, name: &str, times: &Tensor) -> Result<IndexArray> {
        self.move_to_compute_device(&to_timestamps(self.transfer, name, times)?)
    }

    /// Returns the result of `to_weights` on the compute device.
    pub fn load_weights(self, name: &str, weights: &Tensor) -> Result<Tensor> {
        let weights = transfer::move_to_device(self.transfer, weights, self.compute.get_device())?;
        validate_and_convert_weights(self.compute, name, &weights)
    }
}

/// Returns a copy of `values`, so that the user may modify them afterwards. A read-only file
/// mapping is returned as it is.
fn copy_unless_immutable(executor: &Executor, values: &Tensor) -> Result<Tensor> {
    if is_immutable(values) { Ok(values.clone()) } else { transfer::copy_dense(executor, values) }
}

/// The weight and the time of the edge at each position, on the compute device.
struct EdgeValues {
    weights: Option<Tensor>,
    times: Option<IndexArray>,
}

impl Graph {
    /// Adds copies of `inputs` to the graph. With times, it also sorts each edge group stably by
    /// time.
    ///
    /// `input_positions` gives, for each CSC position, the index of that edge in the input arrays.
    /// `None` means that the inputs are in CSC order.
    pub fn with_attributes(
        mut self,
        executor: &Executor,
        inputs: AttributeInputs,
        input_positions: Option<&IndexArray>,
    ) -> Result<Self> {
        if inputs.weights.is_none() && inputs.times.is_none() && inputs.node_times.is_none() {
            return Ok(self);
        }
        ensure!(
            inputs.times.is_none() || inputs.node_times.is_none(),
            ValueError,
            "pass `times` or `node_times`, not both"
        );
        let (graph_device, edge_count) = (self.get_device(), self.csc.count_edges());
        let compute = &select_build_executor(executor, edge_count + self.csc.count_nodes())?;
        let executors = BuildExecutors { transfer: executor, compute };
        let mut values = self.load_edge_values(executors, inputs, input_positions)?;
        if let Some(node_times) = inputs.node_times {
            values.times = Some(self.attach_node_times(executors, node_times)?);
        }

        let exact_executor = &executor.with_exact_allocations()?;
        let group_offsets = self.edge_attributes.get_group_offsets(&self.csc);
        let group_offsets = executors.move_to_compute_device(group_offsets)?;
        let groups = &EdgeGroups::new(compute, group_offsets, edge_count)?;
        if let Some(times) = &values.times
            && let Some(order) =
                argsort_by_time(compute, groups, times, self.csc.indptr.get_index_type())?
        {
            let permute = |ids: &IndexArray| {
                features::take_ids(compute, &executors.move_to_compute_device(ids)?, &order)
            };
            let move_to_graph_device =
                |ids: &IndexArray| transfer::move_ids_to_device(exact_executor, ids, graph_device);
            self.csc.indices = move_to_graph_device(&permute(&self.csc.indices)?)?;
            // Without explicit IDs, an edge's ID is its position before the sort.
            let edge_ids = self.csc.edge_ids.as_ref().map_or_else(|| Ok(order.clone()), permute)?;
            self.csc.edge_ids = Some(move_to_graph_device(&edge_ids)?);
            values.times = Some(permute(times)?);
            if let Some(weights) = &mut values.weights {
                *weights = features::take_rows(compute, weights, &order)?;
            }
        }

        let mut attributes = EdgeAttributes {
            segments: self.edge_attributes.segments.take(),
            times: values.times,
            ..EdgeAttributes::default()
        };
        if let Some(weights) = values.weights {
            let quantized = quantize_weights(compute, groups, &weights)?;
            attributes.weight_prefix_sums = Some(quantized.prefix_sums);
            attributes.positive_weight_counts = quantized.positive_counts;
            self.metadata.has_coarse_weights =
                quantized.has_coarse_weights && attributes.times.is_some();
            self.metadata.weights =
                Some(transfer::move_to_device(executor, &weights, Device::Cpu)?);
        }
        self.edge_attributes = attributes
            .map_arrays(|array| transfer::move_to_device(exact_executor, array, graph_device))?;
        Ok(self)
    }

    /// Validates `inputs.weights` and `inputs.times`, and copies them into CSC order.
    fn load_edge_values(
        &self,
        executors: BuildExecutors,
        inputs: AttributeInputs,
        input_positions: Option<&IndexArray>,
    ) -> Result<EdgeValues> {
        let edge_count = self.csc.count_edges();
        let input_positions =
            input_positions.map(|ids| executors.move_to_compute_device(ids)).transpose()?;
        let copy_in_csc_order = |values: &Tensor| match &input_positions {
            Some(positions) => features::take_rows(executors.compute, values, positions),
            None => copy_unless_immutable(executors.compute, values),
        };
        let mut values = EdgeValues { weights: None, times: None };
        if let Some(input) = inputs.weights {
            let weights = executors.load_weights("weights", input)?;
            validate_length("weights", input, edge_count, "edges")?;
            values.weights = Some(copy_in_csc_order(&weights)?);
        }
        if let Some(input) = inputs.times {
            let times = executors.load_timestamps("times", input)?;
            validate_length("times", input, edge_count, "edges")?;
            values.times = Some(map_index_array(&times, |times| copy_in_csc_order(times))?);
        }
        Ok(values)
    }

    /// Stores a host copy of `node_times`, and returns the time of each edge's source.
    fn attach_node_times(
        &mut self,
        executors: BuildExecutors,
        node_times: &Tensor,
    ) -> Result<IndexArray> {
        validate_length("node_times", node_times, self.node_count, "nodes")?;
        let node_times =
            map_index_array(&executors.load_timestamps("node_times", node_times)?, |times| {
                copy_unless_immutable(executors.compute, times)
            })?;
        let sources = executors.move_to_compute_device(&self.csc.indices)?;
        let edge_times = features::take_ids(executors.compute, &node_times, &sources)?;
        self.metadata.node_times =
            Some(transfer::move_ids_to_device(executors.transfer, &node_times, Device::Cpu)?);
        Ok(edge_times)
    }
}
