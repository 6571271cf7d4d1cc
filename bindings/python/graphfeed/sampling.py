"""The sampling and device methods that `Graph` and `HeteroGraph` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from ._arguments import (
    add_exclusions,
    convert_by_type,
    convert_fanouts,
    convert_random_seed,
)
from ._arrays import as_numeric_array, to_builtin, torch_tensor_classes
from ._edge_list import export_edge_field
from ._frameworks import (
    TENSOR_CONTEXT,
    ArrayContext,
    DeviceObject,
    context_getters,
    infer_context,
)
from ._lazy_relations import POSITIONS_KEY, RelationKeys
from ._native import lookup_function
from ._negatives import NegativeSamplingMethods
from ._sampling_options import (
    EdgeIds,
    NeighborOptions,
    SampleOptions,
    check_option_names,
    expand_signature,
)
from ._walks import RandomWalkMethods
from .samples import Batch, Neighbors, RelationByKey, wrap_sampled_edges
from .typing import (
    ArrayLike,
    ByType,
    DeviceLike,
    Fanouts,
    Pairs,
    Relation,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

_GRAPH_TO = lookup_function("graph._CAPI_To")
_PIN_GRAPH = lookup_function("graph._CAPI_Pin")
_REVERSE_GRAPH = lookup_function("graph._CAPI_Reverse")
_DESCRIBE_GRAPH = lookup_function("graph._CAPI_Describe")
_SAMPLE = lookup_function("sampling._CAPI_Sample")
_SAMPLE_NEIGHBORS = lookup_function("sampling._CAPI_SampleNeighbors")
_SUBGRAPH = lookup_function("sampling._CAPI_Subgraph")

_SAMPLE_OPTION_NAMES = SampleOptions.__optional_keys__
_NEIGHBOR_OPTION_NAMES = NeighborOptions.__optional_keys__
GraphT = TypeVar("GraphT", bound="BaseGraph[Any]")
#: The result of `sample_neighbors`.
NeighborsT = TypeVar("NeighborsT", bound=Neighbors | dict[Relation, Neighbors])


class BaseGraph(DeviceObject, NegativeSamplingMethods, RandomWalkMethods, Generic[NeighborsT]):
    """The base class of `Graph` and `HeteroGraph`.

    Attributes:
        id_map: The `IdMap` of a graph from `read_graph` or `open_dataset`, a dict of them by node
            type for a `HeteroGraph`, or None.
    """

    __slots__ = ("__weakref__", "_context", "_handle", "_metadata", "_relations", "id_map")

    id_map: Any

    def _init_from_handle(self: GraphT, handle: Any, context: ArrayContext) -> GraphT:
        self._metadata: dict[str, Any] = TENSOR_CONTEXT.call_function(_DESCRIBE_GRAPH, handle)
        self._handle, self._context = handle, context.with_device(self.device)
        self.id_map = None
        relations = self._metadata["relations"]
        self._relations: RelationByKey = None if relations is None else RelationKeys(relations)
        return self

    def _derive_graph(self: GraphT, function: int, *args: Any) -> GraphT:
        """Return the graph that the library's `function` creates from this one."""
        handle = self._context.call_function(function, self._handle, *args)
        graph = type(self).__new__(type(self))._init_from_handle(handle, self._context)
        graph.id_map = self.id_map
        return graph

    def to(self: GraphT, device: DeviceLike) -> GraphT:
        """Move the graph to a device.

        Args:
            device: "cpu", "cuda" or "cuda:N".

        Returns:
            The graph on `device`. This graph is unchanged.

        Raises:
            BadValueError: `device` is not a valid device name.
            ExecutionError: `device` is a GPU, and CUDA is unavailable.
        """
        return self._derive_graph(_GRAPH_TO, str(device))

    def pin(self: GraphT) -> GraphT:
        """Put the graph in pinned host memory, which a GPU samples over PCIe, like DGL's UVA mode.

        Returns:
            The pinned graph. It is sampled on a GPU if the seeds are there.

        Raises:
            ExecutionError: CUDA is unavailable.
        """
        return self._derive_graph(_PIN_GRAPH)

    def reverse(self: GraphT) -> GraphT:
        """Reverse every edge, in order to sample out-edges.

        Returns:
            The reversed graph, on the same device. Edges keep their IDs, weights and times.
        """
        reversed_graph = self._derive_graph(_REVERSE_GRAPH)
        return reversed_graph.pin() if self.is_pinned else reversed_graph

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return str(self._metadata["device"])

    @property
    def is_pinned(self) -> bool:
        """Whether the graph is in pinned host memory."""
        return bool(self._metadata["is_pinned"])

    def to_edges(self) -> Any:
        """List the edges in ascending order of their IDs, as `from_edges` takes them.

        Returns:
            The NumPy arrays `(src, dst)`. For a `HeteroGraph`, a dict of them by relation.
        """
        return export_edge_field(self, "edges")

    def get_edge_weights(self) -> Any:
        """Copy the edges' weights, in the order of `to_edges`.

        Returns:
            A NumPy array, a dict of them by relation, or None if the graph has no weights.
        """
        return export_edge_field(self, "weights")

    def get_edge_times(self) -> Any:
        """Copy the edges' times, in the order of `to_edges`.

        Returns:
            A NumPy array, a dict of them by relation, or None if the graph has no edge times.
        """
        return export_edge_field(self, "times")

    def _call_sampler(
        self, function: int, seeds: Any, fanouts: Any, seed: Any, options: Any
    ) -> tuple[Any, ArrayContext]:
        """Convert the caller's `options` in place. Return the call's result and its context."""
        seed_times = exclude_edges = exclude_pairs = None
        if options:
            seed_times, exclude_edges = options.get("seed_times"), options.get("exclude_edges")
            exclude_pairs = options.get("exclude_pairs")
            if "window" in options:
                options["window"] = to_builtin(options["window"])
        if seed is not None:
            options["seed"] = convert_random_seed(seed)
        context = None
        if seed_times is exclude_edges is exclude_pairs is self._relations is None and (
            type(seeds) is np.ndarray or type(seeds) in torch_tensor_classes
        ):
            context = context_getters[type(seeds)](seeds)
        if context is not None and (
            self._context.gpu_index is None or context.gpu_index is not None
        ):
            # The seeds alone determine the context. This saves a fifth of a small call's time.
            seeds = as_numeric_array(seeds, "seeds")
        else:
            context_inputs: list[Any] = []
            seeds = convert_by_type(seeds, "seeds", as_numeric_array, context_inputs)
            context_inputs.append(self)
            if seed_times is not None:
                options["seed_times"] = convert_by_type(
                    seed_times, "seed_times", as_numeric_array, context_inputs
                )
            add_exclusions(options, exclude_edges, exclude_pairs, context_inputs)
            if self._relations is not None:
                options["lazy_relations"] = self._relations.is_lazy
            context = infer_context(context_inputs)
        # Only a heterogeneous graph's list of fanouts can have dicts to convert.
        if type(fanouts) is not list or self._relations is not None:
            fanouts = convert_fanouts(fanouts)
        return context.call_function(
            function, self._handle, seeds, fanouts, options, deferred_key=POSITIONS_KEY
        ), context

    @expand_signature(SampleOptions)
    def sample(
        self,
        seeds: ArrayLike | ByType[ArrayLike],
        fanouts: Fanouts,
        *,
        seed: int | None = None,
        **options: Unpack[SampleOptions],
    ) -> Batch:
        """Sample in-edges over several hops, and relabel the nodes with local IDs.

        The same arguments and `seed` give the same bytes on every device and at any thread count.
        A `HeteroGraph` takes seeds by node type, and exclusions by relation.

        Args:
            seeds: The IDs of the seed nodes, in any shape. They may repeat.
            fanouts: The maximum number of in-edges for each node, by hop. -1 takes all edges.
                `fanouts[0]` applies to the seeds, as in PyG, which is the reverse of DGL's order.
            seed: The 64-bit random seed. None takes one from the operating system.
            exclude_edges: The original IDs of edges to treat as deleted. Other edges fill the
                fanout.
            exclude_pairs: Node pairs. Every edge between a pair, in either direction, is treated
                as deleted.
            replace: Whether to sample with replacement.
            weighted: Whether to sample in proportion to the graph's `weights`. An edge of weight 0
                is never sampled.
            method: "neighbor" samples each node independently. "labor" is LABOR-0, which gives
                fewer distinct nodes. "recent" takes the latest edges.
            expand: The frontier of each hop: "all" nodes so far, as in DGL, or only the "new" ones
                from the previous hop, as in PyG.
            subgraph_type: "directional" gives the sampled edges, in a hop for each fanout. The
                others give one hop over all nodes: "bidirectional" has the sampled edges in both
                directions, and "induced" has every edge between two of the nodes.
            disjoint: Whether each seed, or each row of seeds with two or more axes, starts a
                disjoint subgraph. `seed_times` implies it.
            seed_times: Integer times. Each starts a disjoint subgraph, called a tree, whose edges
                are strictly earlier than that time.
            window: With `seed_times`, an edge's time must also exceed `seed_time - window`.
            temporal: False allows sampling a graph that has times without `seed_times`.
            fetch_indices: False defers reading the last hop's sources until `fetch_indices` is
                called on the result, so that the read from a pinned graph can overlap other work.

        Returns:
            The batch, on a GPU if the graph or any argument is there.

        Raises:
            OutOfRangeError: A node ID or an edge ID is not in the graph.
            BadTypeError: IDs or times are not integers.
            BadValueError: A fanout is below -1, options conflict, or an option needs weights or
                times that the graph lacks.
            OutOfMemoryError: The batch exceeds the available memory or a size limit.

        Example:
            >>> import graphfeed as gf
            >>> graph = gf.Graph.from_edges(src=[1, 2, 3], dst=[0, 0, 2])
            >>> batch = graph.sample([0], [-1, -1])
            >>> batch.nodes.tolist()
            [0, 1, 2, 3]
            >>> batch.hops[0]
            Hop(num_src=3, num_dst=1, edges=2)
            >>> graph.sample([0], [-1, -1], exclude_pairs=([0], [2])).nodes.tolist()
            [0, 1]
        """
        if options and not _SAMPLE_OPTION_NAMES.issuperset(options):
            check_option_names(options, SampleOptions, "sample")
        result, context = self._call_sampler(_SAMPLE, seeds, fanouts, seed, options)
        batch = Batch(result, context, self._relations)
        if options.get("expand") == "new":
            batch._record_new_expansion()
        if "subgraph_type" in options:
            batch.subgraph_type = options["subgraph_type"]
        return batch

    @expand_signature(NeighborOptions)
    def sample_neighbors(
        self,
        seeds: ArrayLike | ByType[ArrayLike],
        fanout: int | ByType[int],
        *,
        seed: int | None = None,
        **options: Unpack[NeighborOptions],
    ) -> NeighborsT:
        """Sample one hop of in-edges, without relabeling the nodes.

        Args:
            seeds: The IDs of the seed nodes. A repeated seed is sampled once for each occurrence.
            fanout: The maximum number of in-edges for each seed. -1 takes all edges.
            seed, exclude_edges, exclude_pairs, replace, weighted, method: As in `sample`.
            seed_times, window, temporal, fetch_indices: As in `sample`.

        Returns:
            A `Neighbors`, or for a `HeteroGraph` a dict of them by relation.

        Raises:
            OutOfRangeError, BadTypeError, BadValueError, OutOfMemoryError: As for `sample`.

        Example:
            >>> import graphfeed as gf
            >>> graph = gf.Graph.from_edges(src=[1, 2, 3], dst=[0, 0, 2])
            >>> neighbors = graph.sample_neighbors([2, 0], -1)
            >>> neighbors.indptr.tolist(), neighbors.indices.tolist()
            ([0, 1, 3], [3, 1, 2])
        """
        if options and not _NEIGHBOR_OPTION_NAMES.issuperset(options):
            check_option_names(options, NeighborOptions, "sample_neighbors")
        result, context = self._call_sampler(_SAMPLE_NEIGHBORS, seeds, fanout, seed, options)
        neighbors: NeighborsT = wrap_sampled_edges(Neighbors, result, context, self._relations)
        return neighbors

    def subgraph(
        self,
        nodes: ArrayLike | ByType[ArrayLike],
        *,
        exclude_edges: EdgeIds | ByType[EdgeIds] | None = None,
        exclude_pairs: Pairs | ByType[Pairs] | None = None,
    ) -> Batch:
        """Extract the subgraph that a set of nodes induces.

        Args:
            nodes: The node IDs.
            exclude_edges, exclude_pairs: As in `sample`.

        Returns:
            A batch of `nodes`, whose single hop has every edge between two of them.

        Raises:
            OutOfRangeError: A node ID or an edge ID is not in the graph.
            BadTypeError: IDs are not integers.
        """
        context_inputs: list[Any] = []
        options = {"lazy_relations": self._relations is not None and self._relations.is_lazy}
        nodes = convert_by_type(nodes, "nodes", as_numeric_array, context_inputs)
        context_inputs.append(self)
        add_exclusions(options, exclude_edges, exclude_pairs, context_inputs)
        context = infer_context(context_inputs)
        result = context.call_function(
            _SUBGRAPH, self._handle, nodes, options, deferred_key=POSITIONS_KEY
        )
        batch = Batch(result, context, self._relations)
        batch.subgraph_type = "induced"
        return batch

    def _reduce_host_graph(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """Return the `__reduce__` value that rebuilds this host graph in pageable memory."""
        raise NotImplementedError

    def __copy__(self: GraphT) -> GraphT:
        """Share the arrays, which never change, and keep the array type of the results."""
        graph = type(self).__new__(type(self))._init_from_handle(self._handle, self._context)
        graph.id_map = self.id_map
        return graph

    def __deepcopy__(self: GraphT, memo: dict[int, Any]) -> GraphT:
        constructor, arguments = self.__reduce__()[:2]
        graph: GraphT = constructor(*arguments)
        graph._context, graph.id_map = self._context, self.id_map
        return graph

    def __reduce__(self) -> tuple[Any, ...]:
        if self.device != "cpu":
            return type(self).to, (self.to("cpu"), self.device)
        constructor, args = self._reduce_host_graph()
        if self.is_pinned:
            constructor, args = _unpickle_pinned, (constructor, args)
        return constructor, args, (None, {"id_map": self.id_map})

    def __repr__(self) -> str:
        location = "pinned" if self.is_pinned else self.device
        sizes = f"num_nodes={self._metadata['num_nodes']}, num_edges={self._metadata['num_edges']}"
        return f"{type(self).__name__}({sizes}, {location})"


def _unpickle_pinned(constructor: Callable[..., GraphT], args: tuple[Any, ...]) -> GraphT:
    return constructor(*args).pin()
