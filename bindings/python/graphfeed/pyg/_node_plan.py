"""The `SamplingPlan` for seed nodes."""

from __future__ import annotations

from typing import Any

import torch
from torch_geometric.sampler import HeteroSamplerOutput, NodeSamplerInput, SamplerOutput

from .._native import lookup_function
from ..errors import BadValueError, Error
from ._inputs import convert_times, generate_torch_seed, rename_parameters
from ._plan import SamplingPlan, SamplingSetup, TargetField, get_array_context, select_rows
from ._topology import Topology

_CREATE_NODE_LOADER = lookup_function("loader._CAPI_CreateNodeLoader")
_SAMPLE_NODES = lookup_function("loader.coo._CAPI_SampleNodes")
_PYG_NAMES = {"seeds": "input_nodes", "seed_times": "input_time", "fanouts": "num_neighbors"}


def check_node_type(node_type: Any, topology: Topology) -> None:
    if node_type not in topology.node_counts:
        raise BadValueError(
            f"`input_nodes` names {node_type!r}, which is not a node type of `data`"
        )


def _compute_cutoffs(inputs: NodeSamplerInput, topology: Topology) -> Any:
    """Return the library's `seed_times`, or None if the graph has no times."""
    if not topology.has_times:
        if inputs.time is not None:
            raise BadValueError("`input_time` needs `time_attr`")
        return None
    if inputs.time is not None:
        return topology.to_inclusive_cutoff(convert_times(inputs.time, "input_time").numpy())
    node_times = topology.node_times.get(inputs.input_type)
    if node_times is None:
        raise BadValueError("`input_time` is needed, since the input nodes have no `time_attr`")
    # The clamp leaves it to the library to report an ID that is out of range.
    nodes = inputs.node.to(node_times.device).long().clamp(0, len(node_times) - 1)
    return topology.to_inclusive_cutoff(node_times[nodes].numpy(force=True))


class NodePlan(SamplingPlan):
    """Samples around the nodes of a `NodeSamplerInput`. `options` are those of the loader."""

    def __init__(
        self,
        topology: Topology,
        setup: SamplingSetup,
        inputs: NodeSamplerInput,
        options: dict[str, Any],
    ) -> None:
        node_type, device = inputs.input_type, topology.device
        check_node_type(node_type, topology)
        nodes, cutoffs = inputs.node.numpy(force=True), _compute_cutoffs(inputs, topology)
        with rename_parameters(_PYG_NAMES):
            loader = get_array_context(device).call_function(
                _CREATE_NODE_LOADER,
                setup.graph,
                nodes if node_type is None else {node_type: nodes},
                setup.fanouts,
                {**setup.options, **options, "seed_times": cutoffs},
            )
        super().__init__(setup, device, loader, {})
        self._topology = topology
        self._input_id = None if inputs.input_id is None else inputs.input_id.to(device)
        # A copy, so that a batch reports the times at which it was sampled.
        self._times = None if inputs.time is None else inputs.time.to(device, copy=True)
        self.array_count, self.metadata_length = setup.layout.first_link_array, 2
        self.target_fields = [
            TargetField(node_type, "input_id", 0),
            TargetField(node_type, "seed_time", None if self._times is None else 1),
        ]

    def create_metadata(self, indices: torch.Tensor, *link_arrays: torch.Tensor) -> tuple[Any, ...]:
        input_id = indices if self._input_id is None else select_rows(self._input_id, indices)
        return input_id, select_rows(self._times, indices)

    def sample_nodes(self, inputs: NodeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        """Sample around any nodes of the plan's type, instead of its own."""
        arguments = [self.coo_loader, inputs.node.numpy(force=True), generate_torch_seed()]
        if (cutoffs := _compute_cutoffs(inputs, self._topology)) is not None:
            arguments.append({"seed_times": cutoffs})
        try:
            result = self.call_sampler(_SAMPLE_NODES, *arguments)
        except Error:
            with rename_parameters({**_PYG_NAMES, "seeds": "inputs.node"}):
                raise
        metadata = inputs.input_id, inputs.time
        return self.layout.create_sampler_output(result, self.convert_array, metadata)


def create_empty_node_plan(topology: Topology, setup: SamplingSetup, node_type: Any) -> NodePlan:
    """Return a plan without targets, for `sample_nodes`."""
    nodes = torch.empty(0, dtype=torch.long, device="cpu")
    inputs = NodeSamplerInput(None, nodes, nodes if topology.has_times else None, node_type)
    return NodePlan(topology, setup, inputs, {})
