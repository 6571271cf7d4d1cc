"""The replacement for `torch_geometric.sampler.NeighborSampler`."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
import torch_geometric.sampler
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData
from torch_geometric.sampler import (
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NodeSamplerInput,
    NumNeighbors,
    SamplerOutput,
)
from torch_geometric.sampler.base import DataType, SubgraphType
from torch_geometric.sampler.neighbor_sampler import node_sample

from .._arguments import convert_fanouts
from ..errors import BadValueError
from ..typing import ByType, DeviceLike, Relation
from ._inputs import generate_torch_seed, wrap_pyg_errors
from ._link_plan import LinkPlan, LinkRules, get_negative_settings
from ._node_plan import NodePlan, create_empty_node_plan
from ._overlapping_relations import (
    OverlappingRelations,
    find_mirror_relations,
    find_overlapping_relations,
)
from ._plan import BatchLayout, SamplerSettings, SamplingSetup
from ._topology import Topology, transpose_relation

DataLike: TypeAlias = Data | HeteroData | tuple[FeatureStore, GraphStore]
NumNeighborsLike: TypeAlias = Sequence[int] | Mapping[Relation, Sequence[int]] | NumNeighbors
SubgraphTypeLike: TypeAlias = Literal["directional", "bidirectional", "induced"] | SubgraphType
TemporalStrategy: TypeAlias = Literal["uniform", "last"]

#: The loader options of a plan for one call. A batch size of 1 skips the test for batches that
#: exclude most of the graph, which would sample the call's links a second time.
_SINGLE_CALL_OPTIONS = {"batch_size": 1, "shuffle": False}


def _resolve_device(device: DeviceLike | int | None) -> torch.device:
    with wrap_pyg_errors("device", device):
        resolved = torch.device("cpu" if device is None else device)
        if resolved.type not in ("cpu", "cuda"):
            raise ValueError("it must be the CPU or a CUDA device")
        if resolved.type == "cuda" and resolved.index is None:
            return torch.device("cuda", torch.cuda.current_device())
    return resolved


def _convert_hop_fanouts(fanouts: Any) -> list[int]:
    if not isinstance(fanouts, Iterable) or isinstance(fanouts, str):
        raise TypeError("it must be a list with a fanout for each hop")
    return list(map(operator.index, fanouts))


class NeighborSampler(torch_geometric.sampler.NeighborSampler):  # type: ignore[misc]
    """Samples neighborhoods for PyG's `NodeLoader` and `LinkLoader`, as its `NeighborSampler` does.

    Unlike in PyG, `sample_from_edges` excludes the target links by default. Each call takes its
    random seed from torch's global generator. docs/migrating.md lists the other differences.

    Args:
        data: The graph. Its edges are in `edge_index`, `adj_t` or `adj`, or in a `GraphStore`.
        num_neighbors: The fanout of each hop, or such a list for each relation. -1 takes all edges.
        subgraph_type: "directional" keeps the sampled edges, "bidirectional" adds their reverses,
            and "induced" takes every edge between the sampled nodes.
        replace: Whether to sample with replacement.
        disjoint: Whether each seed gets a separate subgraph. `time_attr` implies it.
        temporal_strategy: Among the edges up to the seed's time, "uniform" samples uniformly, and
            "last" takes the most recent.
        time_attr: The name of the node or edge attribute that holds integer times.
        weight_attr: The name of the edge attribute that holds sampling weights.
        is_sorted, share_memory: Hints that have no effect on results, and that are not needed.
        directed: False is PyG's deprecated spelling of `subgraph_type="induced"`.
        sample_direction: "backward" samples the out-edges of a node instead of its in-edges.
        device: The device that samples, and that of the outputs. By default, it is the CPU.
        exclude: False keeps the target links in their batch, as PyG does.
        strict: Whether to reject negatives that are self-loops, edges of the graph or targets.
        reverse: Declares a relation's reverse, in addition to those detected from the edges.

    Raises:
        BadValueError: An option is invalid.
        BadTypeError: An argument has an invalid type or dtype.
        OutOfRangeError: A node ID is out of range.

    Example:
        >>> import torch
        >>> from graphfeed.pyg import NeighborSampler
        >>> from torch_geometric.data import Data
        >>> from torch_geometric.loader import NodeLoader
        >>> data = Data(edge_index=torch.tensor([[1, 2, 3], [0, 0, 2]]), num_nodes=4)
        >>> NodeLoader(data, NeighborSampler(data, [-1]))([0]).n_id.tolist()
        [0, 1, 2]
    """

    #: Lets workers that fork later share the graph.
    _builds_graph_eagerly = True

    def __init__(
        self,
        data: DataLike,
        num_neighbors: NumNeighborsLike,
        subgraph_type: SubgraphTypeLike = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: TemporalStrategy = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        share_memory: bool = False,
        directed: bool = True,
        sample_direction: Literal["forward", "backward"] = "forward",
        *,
        device: DeviceLike | int | None = None,
        exclude: bool = True,
        strict: bool = True,
        reverse: ByType[Relation | str] | None = None,
    ) -> None:
        # PyG's constructor is not called, because it builds its own CSC arrays.
        if sample_direction not in ("forward", "backward"):
            raise BadValueError(
                f"`sample_direction` is {sample_direction!r}; expected 'forward' or 'backward'"
            )
        self._topology = topology = Topology(data, time_attr, weight_attr, _resolve_device(device))
        self.data_type, self.sample_direction = DataType.from_data(data), sample_direction
        self.node_types, self.edge_types = list(topology.node_counts), list(topology.edge_indices)
        self.num_nodes, self.node_time, self.edge_time, self.edge_weight = (
            (dict(by_key) or None) if topology.is_hetero else by_key.get(None)
            for by_key in (
                topology.node_counts,
                topology.node_times,
                topology.edge_times,
                topology.weights,
            )
        )
        if sample_direction == "backward":
            topology.transpose_edges()
        #: The outputs hold original edge IDs, so they need no permutation.
        self.perm = None
        with wrap_pyg_errors("subgraph_type", subgraph_type):
            self.subgraph_type = SubgraphType(subgraph_type if directed else "induced")
        self.num_neighbors, self.replace, self.disjoint = num_neighbors, replace, disjoint
        self.temporal_strategy, self.keep_orig_edges = temporal_strategy, False
        self.exclude, self.strict, self.reverse = exclude, strict, reverse
        self._has_warned = False
        self._setups: dict[Any, tuple[SamplerSettings, SamplingSetup]] = {}
        #: The plans of `sample_from_nodes` and `sample_from_edges` by type, with their settings.
        self._node_plans: dict[Any, tuple[Any, NodePlan]] = {}
        self._link_plans: dict[Any, tuple[Any, LinkRules, LinkPlan]] = {}
        if self._builds_graph_eagerly:
            self._get_setup()

    @property
    def num_neighbors(self) -> NumNeighbors:
        """The fanouts. An assignment to any option applies from a loader's next epoch."""
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, values: NumNeighborsLike) -> None:
        with wrap_pyg_errors("num_neighbors", values):
            self._num_neighbors = (
                values if isinstance(values, NumNeighbors) else NumNeighbors(values)
            )

    def _get_settings(self) -> tuple[Any, ...]:
        """Return the fields of `SamplerSettings`."""
        return (
            self._num_neighbors,
            self.replace,
            self.subgraph_type,
            self.disjoint,
            self.temporal_strategy,
            self.keep_orig_edges,
        )

    def _get_link_settings(self, negatives: NegativeSampling | None) -> tuple[Any, ...]:
        """Return what a plan for links depends on, in addition to `_get_settings`."""
        return self.exclude, self.strict, self.reverse, get_negative_settings(negatives)

    def _get_setup(
        self, relation: Relation | None = None, reverse_relation: Relation | None = None
    ) -> SamplingSetup:
        """Return the setup for the current settings, and for links of `relation` if it is given."""
        settings, key = SamplerSettings(*self._get_settings()), (relation, reverse_relation)
        cached = self._setups.get(key)
        if cached is None or cached[0] != settings:
            cached = self._setups[key] = settings, self._create_setup(settings, *key)
        return cached[1]

    def _convert_fanouts(self, graph: Any) -> Any:
        """Return the library's fanouts. A relation that `data` lacks gets zeros."""
        num_neighbors, is_hetero = self._num_neighbors, self._topology.is_hetero
        with wrap_pyg_errors("num_neighbors", num_neighbors.values):
            if not isinstance(num_neighbors.values, dict):
                return _convert_hop_fanouts(num_neighbors.values)
            if not is_hetero:
                raise ValueError("a dict needs a graph with types")
            by_relation = {
                key: _convert_hop_fanouts(fanouts)
                for key, fanouts in num_neighbors._get_values(self.edge_types).items()
            }
        if self.sample_direction == "backward":
            by_relation = {transpose_relation(key): value for key, value in by_relation.items()}
        zeros = [0] * num_neighbors.num_hops
        return convert_fanouts({key: by_relation.get(key, zeros) for key in graph.num_edges})

    def _create_setup(
        self, settings: SamplerSettings, relation: Any, reverse_relation: Any
    ) -> SamplingSetup:
        topology, strategy = self._topology, settings.temporal_strategy
        if strategy not in ("uniform", "last"):
            raise BadValueError(
                f"`temporal_strategy` is {strategy!r}; expected 'uniform' or 'last'"
            )
        takes_recent_edges = strategy == "last" and self.is_temporal
        if takes_recent_edges and settings.replace:
            raise BadValueError("`temporal_strategy` 'last' cannot be combined with `replace=True`")
        with wrap_pyg_errors("subgraph_type", settings.subgraph_type):
            settings = settings._replace(subgraph_type=SubgraphType(settings.subgraph_type))

        is_bidirectional = settings.subgraph_type == SubgraphType.bidirectional
        mirrors: dict[Any, Any] = {}
        if is_bidirectional and topology.is_hetero:
            mirrors = find_mirror_relations(list(topology.edge_indices))
        # The library pairs all relations, and does not keep the directed edges as well.
        needs_mirroring = is_bidirectional and (
            settings.keep_orig_edges
            or any(other is None or mirrors[other] != key for key, other in mirrors.items())
        )
        if needs_mirroring:
            mirrors = {}
        reverse = {key: other for key, other in mirrors.items() if key <= other}
        if reverse_relation and not mirrors:
            reverse = {relation: reverse_relation}

        graph = topology.get_graph(reverse, relation)
        options = {
            "method": "recent" if takes_recent_edges else "neighbor",
            "weighted": bool(topology.weights),
            "replace": settings.replace,
            "disjoint": settings.disjoint and not self.is_temporal,
            "expand": "new",
            "device": str(topology.device),
        }
        if not needs_mirroring and settings.subgraph_type != SubgraphType.directional:
            options["subgraph_type"] = settings.subgraph_type.value
        layout = BatchLayout(
            graph,
            {key: not mirrors.get(key) for key in topology.edge_indices},
            settings,
            is_transposed=self.sample_direction == "backward",
            needs_mirroring=needs_mirroring,
        )
        return SamplingSetup(graph, self._convert_fanouts(graph), options, layout)

    def _create_link_rules(self, relation: Any, targets: EdgeSamplerInput | None) -> LinkRules:
        """Return the rules for links of `relation`. `targets` are all of them, or None."""
        if relation is None or not self.exclude:
            return LinkRules(self.exclude, self.strict, OverlappingRelations([], []))
        edge_indices, declared = self._topology.edge_indices, self.reverse
        if self.sample_direction == "backward" and transpose_relation(relation) in edge_indices:
            declared = {**(declared or {}), relation: transpose_relation(relation)}
        overlapping = find_overlapping_relations(relation, targets, edge_indices, declared)
        return LinkRules(self.exclude, self.strict, overlapping)

    def _create_node_plan(self, inputs: NodeSamplerInput, options: dict[str, Any]) -> NodePlan:
        return NodePlan(self._topology, self._get_setup(), inputs, options)

    def _create_link_plan(
        self,
        inputs: EdgeSamplerInput,
        negatives: NegativeSampling | None,
        rules: LinkRules,
        options: dict[str, Any],
    ) -> LinkPlan:
        relation, node_types = inputs.input_type, self._topology.node_counts.keys()
        if not node_types >= (set(relation[::2]) if relation else {None}):
            raise BadValueError(
                f"`edge_label_index` names {relation!r}, whose node types `data` does not have"
            )
        setup = self._get_setup(relation, next(iter(rules.overlapping.reverses), None))
        return LinkPlan(self._topology, setup, inputs, negatives, rules, options)

    def sample_from_nodes(self, inputs: NodeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        """Sample around seed nodes.

        Args:
            inputs: The seeds, which may repeat, and their times.

        Returns:
            The subgraph. Its first nodes are the seeds, and its `edge` holds original edge IDs.
        """
        if type(self)._sample is not NeighborSampler._sample:
            return node_sample(inputs, self._sample)
        return self._sample_nodes(inputs)

    def _sample_nodes(self, inputs: NodeSamplerInput) -> SamplerOutput | HeteroSamplerOutput:
        settings, node_type = self._get_settings(), inputs.input_type
        cached = self._node_plans.get(node_type)
        if cached is None or cached[0] != settings:
            plan = create_empty_node_plan(self._topology, self._get_setup(), node_type)
            cached = self._node_plans[node_type] = settings, plan
        return cached[1].sample_nodes(inputs)

    def sample_from_edges(
        self, inputs: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> SamplerOutput | HeteroSamplerOutput:
        """Sample around links and their negatives.

        Args:
            inputs: The links, and their labels and times.
            neg_sampling: How to sample negatives. None samples none.

        Returns:
            The subgraph, whose `metadata` has PyG's form.
        """
        relation, epoch = inputs.input_type, generate_torch_seed()
        settings = self._get_settings(), self._get_link_settings(neg_sampling), inputs.time is None
        cached = self._link_plans.get(relation)
        if cached is not None and cached[0] == settings:
            _, rules, plan = cached
            if (output := plan.sample_links(inputs, epoch)) is not None:
                return output
        elif type(self)._sample is not NeighborSampler._sample:
            raise BadValueError(
                f"{type(self).__name__} overrides `_sample`, which cannot exclude target links; "
                "override `sample_from_edges` instead"
            )
        else:
            rules = self._create_link_rules(relation, None)
        plan = self._create_link_plan(inputs, neg_sampling, rules, _SINGLE_CALL_OPTIONS)
        self._link_plans[relation] = settings, rules, plan
        if not self._has_warned:
            for message in plan.describe_loader()["warnings"]:
                warnings.warn(message, stacklevel=2)
                self._has_warned = True
        indices = np.arange(inputs.row.shape[0])
        return plan.convert_result(plan.load_batch(plan.coo_loader, indices, epoch, 0))

    def _sample(self, seed: Any, seed_time: Any = None) -> SamplerOutput | HeteroSamplerOutput:
        """Serve subclasses that call PyG's method of this name, for seeds of one node type."""
        node_type = None
        if isinstance(seed, dict):
            if len(seed) != 1:
                raise BadValueError(f"`seed` has the node types {list(seed)}; it must have one")
            ((node_type, seed),) = seed.items()
            seed_time = seed_time and seed_time[node_type]
        return self._sample_nodes(NodeSamplerInput(None, seed, seed_time, node_type))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_setups": {}, "_node_plans": {}, "_link_plans": {}}
