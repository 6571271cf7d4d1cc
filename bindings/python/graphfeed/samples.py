"""The results of sampling: `Batch`, `Hop` and `Neighbors`."""

from __future__ import annotations

from typing import Any

from ._frameworks import NUMPY_CONTEXT, ArrayContext, infer_context
from ._lazy_relations import LazyRelationDict, RelationKeys, select_relations, wrap_by_relation
from ._native import call_function, lookup_function
from .aggregation import Adjacency
from .errors import BadValueError
from .filter import Filter
from .tensor import Event
from .typing import Array, Expand, SubgraphType

_COUNT_GLOBAL_SOURCES = lookup_function("sampling._CAPI_CountGlobalSources")
_FETCH_INDICES = lookup_function("sampling._CAPI_FetchIndices")
_FETCH_EDGE_IDS = lookup_function("sampling._CAPI_FetchEdgeIds")
_START_FETCH = lookup_function("sampling._CAPI_StartFetch")
_FINISH_SAMPLE = lookup_function("sampling._CAPI_FinishSample")
_COPY_TENSOR = lookup_function("tensor._CAPI_Copy")
_WITHOUT_EDGES = lookup_function("sampling._CAPI_WithoutEdges")

#: None for a homogeneous graph.
RelationByKey = RelationKeys | None


class _SampledEdges(Adjacency):
    """Sampled edges in CSC format. `_handle` is None after unpickling, when there is no graph."""

    __slots__ = (
        "_context",
        "_edge_ids",
        "_handle",
        "_own_arrays",
        "_positions",
        "_positions_copy",
        "indices",
        "indptr",
    )

    def __init__(self, result: dict[str, Any], context: ArrayContext) -> None:
        self.indptr: Array = result["indptr"]
        self.indices: Array = result["indices"]
        #: An array, or a handle if the call had `POSITIONS_KEY` as its `deferred_key`.
        self._positions: Array = result["csc_positions"]
        self._positions_copy: Array | None = None
        self._edge_ids: Array | None = result["original_edge_ids"]
        self._handle, self._context = result["edges"], context
        #: The arrays that share their memory with `_handle`. The caller may assign others.
        self._own_arrays = self.indptr, self.indices

    @property
    def csc_positions(self) -> Array:
        """The position of each edge in the graph's `indices`."""
        # Later fetches read `_positions`, so the caller, who could modify the array, gets a copy.
        if self._edge_ids is self._positions or self._handle is None:
            return self._positions
        if self._positions_copy is None:
            self._positions_copy = self._context.call_function(_COPY_TENSOR, self._positions)
        return self._positions_copy

    @property
    def original_edge_ids(self) -> Array:
        """The original ID of each edge, like `dgl.EID`. It is read from the graph on first use."""
        if self._edge_ids is None:
            self._edge_ids = self._context.call_function(_FETCH_EDGE_IDS, self._handle)
        return self._edge_ids

    def _set_indices(self, indices: Array) -> None:
        self.indices, self._own_arrays = indices, (self._own_arrays[0], indices)

    def _has_stored_edges(self) -> bool:
        if self._handle is None:
            return False
        indptr, indices = self._own_arrays
        return self.indptr is indptr and self.indices is indices

    def _count_edges(self) -> int:
        return len(self.csc_positions if self.indices is None else self.indices)

    def _start_fetch(self, *, original_edge_ids: bool) -> Event:
        if self._handle is None:
            return Event(None, self._context)
        options = {"indices": self.indices is None, "original_edge_ids": original_edge_ids}
        event_handle = self._context.call_function(_START_FETCH, self._handle, options)
        return Event(event_handle, self._context)

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        # An unpickled copy has no graph to fetch from, so the state holds every array.
        slot_names = (*_SampledEdges.__slots__, *type(self).__slots__)
        slots = {name: getattr(self, name) for name in slot_names}
        return None, {
            **slots,
            "_edge_ids": self.original_edge_ids,
            "_positions": self.csc_positions,
            "_positions_copy": None,
            "_own_arrays": None,
            "_handle": None,
            "_context": NUMPY_CONTEXT,
        }


class Neighbors(_SampledEdges):
    """The result of `sample_neighbors`: one hop in CSC format, with global node IDs.

    Attributes:
        indptr: The edges of seed `i` are `range(indptr[i], indptr[i + 1])`.
        indices: The global ID of each edge's source. With `fetch_indices=False`, it is None until
            `fetch_indices` is called.
    """

    # torch 2.7's Dynamo finds only the slots of an object's own class, so these are repeated.
    __slots__ = ("_handle", "_own_arrays", "indices", "indptr")

    def start_fetch(self, *, original_edge_ids: bool = False) -> Event:
        """Start reading `indices` from the graph on a side stream, for a later `fetch_indices`.

        Args:
            original_edge_ids: Whether to read `original_edge_ids` too.

        Returns:
            The event that marks the end of the read.
        """
        return self._start_fetch(original_edge_ids=original_edge_ids)

    def fetch_indices(self) -> Array:
        """Set `indices`, if sampling deferred it.

        Returns:
            `indices`, ready on the current stream.
        """
        if self.indices is None:
            self._set_indices(self._context.call_function(_FETCH_INDICES, self._handle))
        return self.indices

    def without_edges(self, edges: Filter) -> Neighbors:
        """Remove edges after sampling, as DGL does. No other edges replace them.

        Args:
            edges: The original IDs of the edges to remove.

        Returns:
            A new sample with the remaining edges.

        Raises:
            BadValueError: This sample was unpickled.
        """
        if self._handle is None:
            raise BadValueError(
                "a sample that was pickled or copied has no graph, and cannot be filtered"
            )
        context = infer_context((self, edges))
        return Neighbors(context.call_function(_WITHOUT_EDGES, self._handle, edges), context)

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        self.fetch_indices()
        return super().__getstate__()

    def __repr__(self) -> str:
        return f"Neighbors(seeds={len(self.indptr) - 1}, edges={self._count_edges()})"


class _PendingFetch:
    """The deferred fetch of a batch's last hop. The batch and that hop's relations share it."""

    def __init__(self, handle: Any, context: ArrayContext) -> None:
        self._handle, self._context = handle, context
        self._result: dict[str, Any] = {}

    def get_result(self) -> dict[str, Any]:
        """Complete the fetch once. The keys are `nodes`, `tree`, and `indices` and `num_src`.

        For lazy relations, `hop` replaces those two.
        """
        self._result = self._result or self._context.call_function(_FINISH_SAMPLE, self._handle)
        return self._result

    def complete_relation(self, hop: Hop, relation_index: int) -> None:
        """Set the sources of `hop`, which is one relation of the last hop."""
        result = self.get_result()
        if "hop" in result:
            (finished,) = select_relations(result["hop"], [relation_index], self._context)
            hop._set_indices(finished["indices"])
            hop.num_src, hop._handle = finished["num_src"], finished["edges"]
        else:
            hop._set_indices(_list_per_type(result["indices"])[relation_index])
            hop.num_src = _list_per_type(result["num_src"])[relation_index]

    def create_hop(self, result: dict[str, Any], context: ArrayContext, relation_index: int) -> Hop:
        """Return a relation of the last hop, which is complete if the fetch is."""
        hop = Hop(result, context)
        hop._pending_fetch = self, relation_index
        if self._result:
            hop._finish_fetch()
        return hop


class Hop(_SampledEdges):
    """One hop of a `Batch`: a bipartite graph in CSC format with local IDs, like a DGL block.

    A local ID is an index into the batch's `nodes`.

    Attributes:
        indptr: The edges into destination `i` are `range(indptr[i], indptr[i + 1])`.
        indices: The local ID of each edge's source.
        num_src: The sources are among `nodes[:num_src]`.
        num_dst: The destinations are `nodes[:num_dst]`.
    """

    # See `Neighbors.__slots__`.
    __slots__ = (
        "_global_source_count",
        "_handle",
        "_is_partial",
        "_own_arrays",
        "_pending_fetch",
        "indices",
        "indptr",
        "num_dst",
        "num_src",
    )

    def __init__(self, result: dict[str, Any], context: ArrayContext) -> None:
        _SampledEdges.__init__(self, result, context)
        self.num_src: int = result["num_src"]
        self.num_dst: int = result["num_dst"]
        #: Whether the edges into an earlier hop's destinations are absent, by `expand="new"`.
        self._is_partial = False
        self._global_source_count = None
        #: While `indices` is deferred: the fetch, and this relation's index in its result.
        self._pending_fetch: tuple[_PendingFetch, int] | None = None

    def _finish_fetch(self) -> None:
        if self._pending_fetch is not None:
            fetch, relation_index = self._pending_fetch
            fetch.complete_relation(self, relation_index)
            self._pending_fetch = None

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        self._finish_fetch()
        state = super().__getstate__()
        if self._has_stored_edges():
            state[1]["_global_source_count"] = call_function(_COUNT_GLOBAL_SOURCES, self._handle)
        return state

    def __repr__(self) -> str:
        return f"Hop(num_src={self.num_src}, num_dst={self.num_dst}, edges={self._count_edges()})"


def wrap_sampled_edges(
    edges_class: type[_SampledEdges], result: Any, context: ArrayContext, relations: RelationByKey
) -> Any:
    """Wrap one hop's `result` as `edges_class`, or as a dict of those by relation."""
    if relations is None:
        return edges_class(result, context)
    return wrap_by_relation(result, relations, context, edges_class)


def _list_per_type(value: Any) -> list[Any]:
    """Return the values that a dict by type has built, or `[value]` for a homogeneous graph."""
    return list(dict.values(value)) if isinstance(value, dict) else [value]


def _mark_partial(hop: Any) -> Any:
    """Set `_is_partial` of a hop, or of each hop in a dict by relation. Return `hop`."""
    if isinstance(hop, LazyRelationDict):
        create_hop = hop.create_value
        hop.create_value = lambda *arguments: _mark_partial(create_hop(*arguments))
    for relation_hop in _list_per_type(hop):
        relation_hop._is_partial = True
    return hop


class Batch:
    """The result of `sample` and `subgraph`: the sampled nodes, and a `Hop` for each fanout.

    For a `HeteroGraph`, each array is a dict by node type, and each hop is a dict by relation.
    With `fetch_indices=False`, `nodes` and the last hop's `indices` and `num_src` are None until
    `fetch_indices` is called.

    Attributes:
        nodes: The global ID for each local ID: the seeds first, then the sources in order of first
            appearance. They are distinct, or with `tree` distinct within each tree.
        seed_index: The local IDs of the seeds, in the shape of `seeds`.
        hops: `hops[i]` is the `Hop` of `fanouts[i]`. A model applies them in reverse order. Unless
            `subgraph_type` is "directional", there is one hop over all nodes, for every layer.
        tree: With `seed_times` or `disjoint`, the index of each node's disjoint subgraph, like
            PyG's `batch`. Otherwise None.
        expand, subgraph_type: The options with which the batch was sampled.
    """

    nodes: Array
    seed_index: Array
    hops: list[Any]
    tree: Array
    expand: Expand = "all"
    subgraph_type: SubgraphType = "directional"

    def __init__(
        self, result: dict[str, Any], context: ArrayContext, relations: RelationByKey
    ) -> None:
        self.nodes = result["nodes"]
        self.tree = result["tree"]
        self.seed_index = result["seed_index"]
        self.hops = []
        for hop in result["hops"]:
            self.hops.append(
                Hop(hop, context)
                if relations is None
                else wrap_by_relation(hop, relations, context, Hop)
            )
        self._pending_fetch: _PendingFetch | None = None
        if result["pending"] is not None:
            self._pending_fetch = _PendingFetch(result["pending"], context)
            if isinstance(self.hops[-1], LazyRelationDict):
                self.hops[-1].create_value = self._pending_fetch.create_hop
            else:
                for relation_index, hop in enumerate(_list_per_type(self.hops[-1])):
                    hop._pending_fetch = self._pending_fetch, relation_index

    def _record_new_expansion(self) -> None:
        self.expand = "new"
        for hop in self.hops[1:]:
            _mark_partial(hop)

    def start_fetch(self, *, original_edge_ids: bool = False) -> Event | None:
        """Start reading the last hop's sources on a side stream, for a later `fetch_indices`.

        Args:
            original_edge_ids: Whether to read the `original_edge_ids` of every hop too.

        Returns:
            The event that marks the end of the reads, or None if the batch has no hops.
        """
        hops = self.hops if original_edge_ids else self.hops[-1:]
        # A fetch on one relation covers the whole hop.
        first_relations = [
            hop[next(iter(hop))] if isinstance(hop, dict) else hop for hop in hops if hop
        ]
        events = [
            edges._start_fetch(original_edge_ids=original_edge_ids) for edges in first_relations
        ]
        # The side stream runs in order, so the last event implies the others.
        return events[-1] if events else None

    def fetch_indices(self) -> Batch:
        """Complete `nodes` and the last hop, if sampling deferred them.

        Returns:
            This batch, with its arrays ready on the current stream.
        """
        if self._pending_fetch is not None:
            result = self._pending_fetch.get_result()
            for hop in _list_per_type(self.hops[-1]):
                hop._finish_fetch()
            self.nodes, self.tree, self._pending_fetch = result["nodes"], result["tree"], None
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.fetch_indices())

    def _format_fields(self) -> list[str]:
        node_count = None if self.nodes is None else sum(map(len, _list_per_type(self.nodes)))
        return [f"nodes={node_count}", f"hops={self.hops}"]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._format_fields())})"
