"""Describes the sparse operations, and calls them without differentiation.

Eager calls, `torch.library` operations and JAX callbacks are all derived from these descriptions.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ._arrays import as_node_values, as_numeric_array
from ._frameworks import ArrayContext, infer_context
from ._native import lookup_function
from .errors import ExecutionError

Shape = tuple[int, ...]


class Operation(NamedTuple):
    """A pair of function table entries: an operation, and its gradients."""

    name: str
    forward_function: int
    backward_function: int
    #: The differentiable arrays. The first determines the result's default dtype.
    input_names: tuple[str, ...]
    #: How many of the inputs the entries take by position. The others are optional, and options.
    positional_count: int
    #: The other options, each with its type in a `torch.library` schema.
    option_types: dict[str, str]
    #: Maps the row count, the edge count, the inputs and the options to the result's shape.
    infer_shape: Callable[[int, int, Sequence[Any], Mapping[str, Any]], Shape]


def _infer_spmm_shape(row_count: int, _: int, inputs: Sequence[Any], options: Any) -> Shape:
    return row_count, *inputs[0].shape[1:]


def _infer_root_shape(row_count: int, _: int, inputs: Sequence[Any], options: Any) -> Shape:
    min_width = 2 * inputs[0].shape[-1] + options["ones_column"]
    return row_count, min_width if options["width"] is None else options["width"]


def _infer_sddmm_shape(_: int, edge_count: int, inputs: Sequence[Any], options: Any) -> Shape:
    return edge_count, *inputs[0].shape[1 : -1 if options["operation"] == "dot" else None]


def _infer_softmax_shape(_: int, edge_count: int, inputs: Sequence[Any], options: Any) -> Shape:
    return tuple(inputs[0].shape)


def _infer_attention_shape(row_count: int, _: int, inputs: Sequence[Any], options: Any) -> Shape:
    x, source_scores = inputs[:2]
    head_shape = source_scores.shape[1:2] if len(x.shape) == 2 else ()
    return row_count, *head_shape, *x.shape[1:]


def _lookup_pair(name: str) -> tuple[int, int]:
    return lookup_function(name), lookup_function(f"{name}Backward")


SPMM = Operation(
    "spmm",
    *_lookup_pair("spmm._CAPI_Spmm"),
    input_names=("x", "weights"),
    positional_count=1,
    option_types={"nodes": "Tensor?", "reduce": "str"},
    infer_shape=_infer_spmm_shape,
)
ROOT_AGGREGATION = Operation(
    "aggregate_with_root",
    *_lookup_pair("spmm._CAPI_AggregateWithRoot"),
    input_names=("x",),
    positional_count=1,
    option_types={
        "nodes": "Tensor?",
        "reduce": "str",
        "relu": "bool",
        "ones_column": "bool",
        "width": "SymInt?",
        "dtype": "str?",
    },
    infer_shape=_infer_root_shape,
)
SDDMM = Operation(
    "compute_sddmm",
    *_lookup_pair("attention._CAPI_Sddmm"),
    input_names=("source_rows", "destination_rows"),
    positional_count=2,
    option_types={"operation": "str"},
    infer_shape=_infer_sddmm_shape,
)
EDGE_SOFTMAX = Operation(
    "compute_edge_softmax",
    *_lookup_pair("attention._CAPI_EdgeSoftmax"),
    input_names=("edge_scores",),
    positional_count=1,
    option_types={},
    infer_shape=_infer_softmax_shape,
)
ATTENTION = Operation(
    "aggregate_with_attention",
    *_lookup_pair("attention._CAPI_Aggregate"),
    input_names=("x", "source_scores", "destination_scores"),
    positional_count=3,
    option_types={
        "nodes": "Tensor?",
        "seed": "Tensor?",
        "negative_slope": "float",
        "self_loops": "bool",
        "dropout": "float",
        "dtype": "str?",
    },
    infer_shape=_infer_attention_shape,
)
OPERATION_BY_NAME = {
    operation.name: operation
    for operation in (SPMM, ROOT_AGGREGATION, SDDMM, EDGE_SOFTMAX, ATTENTION)
}
#: The options that are integer arrays.
INDEX_OPTIONS = ("nodes", "seed")

_graph_by_key: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def register_graph(graph: Any) -> str:
    """Return a key by which a compiled program, which holds only constants, can refer to `graph`.

    It is random, because compilers cache programs across processes.
    """
    key = os.urandom(16).hex()
    _graph_by_key[key] = graph
    return key


def find_graph(key: str) -> Any:
    graph = _graph_by_key.get(key)
    if graph is None:
        raise ExecutionError("a compiled function uses a Graph that has been deleted; keep it")
    return graph


class Edges(NamedTuple):
    """The sparse matrix of a call."""

    #: `(indptr, indices)`, or a 1-tuple of a graph or of sampled edges.
    adjacency: tuple[Any, ...]
    #: The arrays of sampled edges that the caller can write, which autograd must watch.
    shared_arrays: tuple[Any, ...] = ()
    #: The table's options of the same names, for `(indptr, indices)`.
    padded: bool = False
    validate: bool = True

    def to_traceable(self) -> Edges:
        """Return these edges as padded arrays, unless they are a graph's."""
        if self.shared_arrays:
            return Edges(self.shared_arrays, (), True, False)
        return Edges(self.adjacency, (), True, self.validate)


def _convert_input(value: Any, name: str) -> Any:
    has_edge_rows = name in ("weights", "edge_scores")
    return (as_numeric_array if has_edge_rows else as_node_values)(value, name)


class Operator(NamedTuple):
    """An operation with its arguments that have no gradient. It is applied to the inputs."""

    operation: Operation
    edges: Edges
    options: dict[str, Any]

    def infer_shape(self, inputs: Sequence[Any]) -> Shape:
        """Return the result's shape. `edges` must be arrays or a graph."""
        if len(self.edges.adjacency) == 1:
            (graph,) = self.edges.adjacency
            sizes = graph.num_nodes, graph.num_edges
        else:
            indptr, indices = self.edges.adjacency
            sizes = indptr.shape[0] - 1, indices.shape[0]
        return self.operation.infer_shape(*sizes, inputs, self.options)

    def call_function(
        self,
        function: int,
        inputs: Sequence[Any],
        grads: tuple[Any, ...],
        outputs: Any,
        context: ArrayContext | None = None,
    ) -> Any:
        """Call the forward or the backward entry. `outputs` is its last argument."""
        operation, (adjacency, _, padded, validate), options = self
        nodes, count = options.get("nodes"), operation.positional_count
        context = context or infer_context((*inputs, *grads, nodes, *adjacency))
        arrays = [*map(_convert_input, inputs, operation.input_names)]
        options = options.copy()
        if nodes is not None:
            options["nodes"] = as_numeric_array(nodes, "nodes")
        if len(arrays) > count:
            options[operation.input_names[count]] = arrays.pop()
        if padded:
            options["padded"], options["validate"] = padded, validate
        if len(adjacency) == 2:
            edges = (
                as_numeric_array(adjacency[0], "indptr"),
                as_numeric_array(adjacency[1], "indices"),
            )
        else:
            edges = adjacency[0]._handle
        return context.call_function(function, edges, *arrays, *grads, options, outputs)

    def forward(self, inputs: Sequence[Any], out: Any = None) -> Any:
        return self.call_function(self.operation.forward_function, inputs, (), out)

    def backward(self, inputs: Sequence[Any], grad: Any, requests: Sequence[Any]) -> list[Any]:
        """Return the gradient of each input, or None.

        A request is False, True, or the array that receives the gradient. With `nodes`, the first
        gradient is that of `x[nodes]`.
        """
        function, names = self.operation.backward_function, self.operation.input_names
        outputs = dict(zip(names, requests, strict=True))
        gradients = self.call_function(function, inputs, (as_numeric_array(grad, "grad"),), outputs)
        return [gradients[name] for name in names]
