"""Homogeneous graphs: one node type and one edge type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ._arrays import as_numeric_array, check_node_order, to_builtin
from ._borrowing import BorrowedArray
from ._frameworks import NUMPY, NUMPY_CONTEXT, ArrayContext, infer_context
from ._graph_arrays import ArrayExporter
from ._native import lookup_function
from .aggregation import StoredAdjacency
from .samples import Neighbors
from .sampling import BaseGraph
from .typing import Array, ArrayLike

_FROM_CSC = lookup_function("graph._CAPI_FromCsc")
_FROM_EDGES = lookup_function("graph._CAPI_FromEdges")
_PREPARE_SPMM = lookup_function("spmm._CAPI_Prepare")
_COPY_TENSOR = lookup_function("tensor._CAPI_Copy")
_ECHO = lookup_function("registry._CAPI_Echo")


def _convert_arrays(**arrays: ArrayLike | None) -> dict[str, Any]:
    check_node_order(arrays.get("node_times"), "node_times")
    return {name: as_numeric_array(array, name) for name, array in arrays.items()}


def _borrow_if_array(value: Any, name: str) -> Any:
    return BorrowedArray(value, name).native_tensor if hasattr(value, "__dlpack__") else value


class Graph(BaseGraph[Neighbors], StoredAdjacency):
    """An immutable directed graph in CSC format. Parallel edges and self-loops are allowed.

    The sources of the edges into node `v` are `indices[indptr[v]:indptr[v + 1]]`.
    `Graph.from_edges` builds a graph from an edge list.

    Args:
        indptr: Non-decreasing offsets, from 0 to `len(indices)`.
        indices: The source node of each edge.
        edge_ids: The original ID of each edge. By default, it is the position in `indices`.
        weights: A non-negative sampling weight for each edge, in the order of `indices`.
        times: An integer time for each edge, in the order of `indices`.
        node_times: An integer time for each node. An edge then has the time of its source.
        copy: False borrows contiguous int32 and int64 arrays, which must then not be modified. A
            read-only file mapping is never copied.
        numbered: Declares that `edge_ids` is a permutation of `range(len(indices))`. Excluding an
            ID outside that range is then an error.

    Raises:
        BadValueError: `indptr`, a weight or the length of an array is invalid.
        OutOfRangeError: A value of `indices` is not a node.
        BadTypeError: IDs or times are not integers.

    Example:
        >>> import graphfeed as gf
        >>> gf.Graph(indptr=[0, 2, 2, 3], indices=[1, 2, 0])
        Graph(num_nodes=3, num_edges=3, cpu)
    """

    __slots__ = ("_exporters", "_is_borrowed", "_operator_key")

    def __init__(
        self,
        indptr: ArrayLike,
        indices: ArrayLike,
        edge_ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        times: ArrayLike | None = None,
        *,
        node_times: ArrayLike | None = None,
        copy: bool = True,
        numbered: bool = False,
    ) -> None:
        context = infer_context((indices, indptr, edge_ids, weights, times, node_times))
        arrays = _convert_arrays(indptr=indptr, indices=indices, edge_ids=edge_ids)
        if not copy:
            arrays = {name: _borrow_if_array(array, name) for name, array in arrays.items()}
        options = _convert_arrays(weights=weights, times=times, node_times=node_times)
        options |= {"edge_ids": arrays["edge_ids"], "copy": copy, "numbered": numbered}
        handle = context.call_function(_FROM_CSC, arrays["indptr"], arrays["indices"], options)
        self._init_from_handle(handle, context)
        self._is_borrowed = not copy

    def _init_from_handle(self, handle: Any, context: ArrayContext) -> Graph:
        self._exporters: dict[str, ArrayExporter] = {}
        self._is_borrowed = False
        return super()._init_from_handle(handle, context)

    @classmethod
    def from_edges(
        cls,
        src: ArrayLike,
        dst: ArrayLike,
        num_nodes: int | None = None,
        weights: ArrayLike | None = None,
        times: ArrayLike | None = None,
        *,
        node_times: ArrayLike | None = None,
    ) -> Graph:
        """Build a graph from an edge list. An edge's original ID is its index in the list.

        Args:
            src: The source node of each edge.
            dst: The destination node of each edge.
            num_nodes: The node count. By default, it is the largest ID plus 1.
            weights: A non-negative sampling weight for each edge.
            times: An integer time for each edge.
            node_times: An integer time for each node. An edge then has the time of its source.

        Returns:
            The graph.

        Raises:
            BadValueError: A weight or the length of an array is invalid, or `num_nodes` is None and
                the largest ID exceeds both 2^24 and eight times the edge count.
            OutOfRangeError: A node ID is negative, or not below `num_nodes`.
            BadTypeError: IDs or times are not integers.

        Example:
            >>> import graphfeed as gf
            >>> graph = gf.Graph.from_edges(src=[0, 1, 2], dst=[2, 0, 0])
            >>> graph.indptr.tolist(), graph.indices.tolist(), graph.edge_ids.tolist()
            ([0, 2, 2, 3], [1, 2, 0], [1, 2, 0])
        """
        context = infer_context((src, dst, weights, times, node_times))
        options = _convert_arrays(weights=weights, times=times, node_times=node_times)
        options["num_nodes"] = to_builtin(num_nodes)
        handle = context.call_function(
            _FROM_EDGES, as_numeric_array(src, "src"), as_numeric_array(dst, "dst"), options
        )
        return cls.__new__(cls)._init_from_handle(handle, context)

    def prepare_spmm(self) -> Graph:
        """Compute and store a row order with better cache locality for `spmm`.

        The order takes 4 bytes for each node, and changes no result.

        Returns:
            This graph.
        """
        self._context.call_function(_PREPARE_SPMM, self._handle)
        return self

    @property
    def num_nodes(self) -> int:
        """The node count."""
        return int(self._metadata["num_nodes"])

    @property
    def num_edges(self) -> int:
        """The edge count."""
        return int(self._metadata["num_edges"])

    @property
    def indptr(self) -> Array:
        """The CSC offsets. Like `indices`, it is a copy, which in NumPy is read-only."""
        return self._export_array("indptr")

    @property
    def indices(self) -> Array:
        """The source of each edge. For a borrowed or memory-mapped graph, NumPy gets a view."""
        return self._export_array("indices")

    @property
    def edge_ids(self) -> Array:
        """The original ID of each edge in `indices`, or None if the IDs equal the positions."""
        return self._export_array("edge_ids")

    def _export_array(self, name: str) -> Array:
        tensor = self._metadata[name]
        array: Array = tensor
        if tensor is not None and self._context.framework is not NUMPY:
            array = self._context.call_function(_COPY_TENSOR, tensor)
        elif tensor is not None:
            if name not in self._exporters:
                self._exporters[name] = ArrayExporter(tensor, is_borrowed=self._is_borrowed)
            array = self._exporters[name].export_array()
        return array

    def _get_constructor_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments, with NumPy arrays, that rebuild this host graph."""
        names = ("indptr", "indices", "edge_ids", "weights", "times", "node_times", "numbered")
        arguments = {name: self._metadata[name] for name in names}
        return dict(NUMPY_CONTEXT.call_function(_ECHO, arguments))

    def _reduce_host_graph(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        options = self._get_constructor_arguments()
        options["inferred_node_types"] = self._metadata["inferred_node_types"]
        return _unpickle_graph, (options.pop("indptr"), options.pop("indices"), options)


def _unpickle_graph(indptr: Array, indices: Array, options: dict[str, Any]) -> Graph:
    handle = NUMPY_CONTEXT.call_function(_FROM_CSC, indptr, indices, options)
    return Graph.__new__(Graph)._init_from_handle(handle, NUMPY_CONTEXT)
