"""Neighbor aggregation: SpMM, SDDMM, the edge softmax and fused attention."""

# Library calls are untyped, and `typing.cast` would add a Python call to each.
# mypy: warn-return-any=False

from __future__ import annotations

import sys
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from ._arrays import as_numeric_array, is_torch_tensor
from ._frameworks import DeviceObject, infer_context
from ._grad_mode import needs_grad
from ._native import call_function, lookup_function
from ._operators import ATTENTION, EDGE_SOFTMAX, SDDMM, SPMM, Edges, Operator, register_graph
from ._tracing import apply_operator, generate_seed, is_traced_by_jax, is_untracked
from .errors import BadValueError
from .tensor import BaseArray
from .typing import Array, ArrayLike, Reduce

__all__ = [
    "Adjacency",
    "Gradients",
    "aggregate_with_attention",
    "compute_edge_softmax",
    "compute_sddmm",
    "spmm",
    "spmm_backward",
    "spmm_path",
]

_SPMM = SPMM.forward_function
_SPMM_PATH = lookup_function("spmm._CAPI_Path")

SddmmOperation = Literal["dot", "add", "mul"]
GraphT = TypeVar("GraphT", bound="StoredAdjacency")


class Gradients(NamedTuple):
    """The result of `spmm_backward`.

    Attributes:
        x: The gradient of `x`, or of `x[nodes]` if `nodes` was passed.
        weights: The gradient of `weights`, or None if there are no weights.
    """

    x: Array
    weights: Array


def _run_spmm(edges: Edges, x: Any, weights: Any, reduce: Reduce, nodes: Any) -> Array:
    return apply_operator(Operator(SPMM, edges, {"nodes": nodes, "reduce": reduce}), (x, weights))


def _call_spmm(
    adjacency: Any, edge_objects: tuple[Any, ...], x: Any, weights: Any, reduce: Reduce, nodes: Any
) -> Array:
    """`_run_spmm` for arguments that `is_untracked`. It has less overhead."""
    options = {"reduce": reduce}
    if weights is not None:
        options["weights"] = as_numeric_array(weights, "weights")
    if nodes is not None:
        options["nodes"] = as_numeric_array(nodes, "nodes")
    context = infer_context((x, weights, nodes, *edge_objects))
    return context.call_function(_SPMM, adjacency, as_numeric_array(x, "x"), options)


def _run_spmm_backward(
    edges: Edges, x: Any, grad: Any, weights: Any, reduce: Reduce, nodes: Any
) -> Gradients:
    """Compute the gradients, through torch's autograd if an argument needs a gradient."""
    operator = Operator(SPMM, edges, {"nodes": nodes, "reduce": reduce})
    if not any(map(needs_grad, (x, grad, weights))):
        return Gradients(*operator.backward((x, weights), grad, (True, True)))
    from ._autograd import SparseGradients  # Deferred, because it imports torch.

    return Gradients(*SparseGradients.apply(operator, (True, True), grad, x, weights))


def _run_attention(edges: Edges, inputs: tuple[Any, ...], seed: Any, **options: Any) -> Array:
    if seed is None and options["dropout"]:
        if not is_torch_tensor(inputs[1]) and is_traced_by_jax((*inputs, *edges.adjacency)):
            raise BadValueError(
                "dropout needs a seed under a JAX transformation, or every call would drop the "
                "same edges; pass jax.random.randint(key, (), 0, 2**31 - 1)"
            )
        seed = generate_seed(inputs[1])
    elif isinstance(seed, int) and is_torch_tensor(inputs[1]):
        seed = inputs[1].new_full((1,), seed, dtype=sys.modules["torch"].int64)
    elif isinstance(seed, (int, np.integer)):
        seed = np.array([seed])
    operator = Operator(ATTENTION, edges, {**options, "seed": seed, "dtype": None})
    return apply_operator(operator, inputs)


def spmm(
    indptr: ArrayLike,
    indices: ArrayLike,
    x: ArrayLike | BaseArray,
    weights: ArrayLike | None = None,
    reduce: Reduce = "sum",
    *,
    nodes: ArrayLike | None = None,
    padded: bool = False,
) -> Array:
    """Aggregate the features of each destination node's sources.

    Row `i` of the result reduces `weights[e] * x[indices[e]]` over the edges `e` in
    `range(indptr[i], indptr[i + 1])`. A row without edges is 0. Gradients flow to `x` and
    `weights` under torch's autograd and `jax.grad`.

    Args:
        indptr: The offset of each destination's edges, and then the edge count.
        indices: The source of each edge.
        x: Floating-point features with a row for each source: an array or a `FeatureTable`.
        weights: Edge weights of shape (edges,), or of shape (edges, heads) for `x` of shape
            (nodes, heads, ...). None gives every edge the weight 1.
        reduce: "sum", "mean", "max" or "min".
        nodes: The row of `x` for each source. The result equals that for `x[nodes]`, without
            the copy.
        padded: Whether `indices` may have entries past `indptr[-1]`, which are ignored. A compiled
            or captured call always allows them.

    Returns:
        An array of shape `(len(indptr) - 1, *x.shape[1:])`, in the dtype of `x`.

    Raises:
        BadTypeError: `x` is not floating-point, or an index array is not integer.
        BadValueError: `indptr`, `reduce` or the shape of `weights` is invalid.
        OutOfRangeError: A value of `indices` or `nodes` is out of range.

    Example:
        >>> import graphfeed as gf
        >>> gf.spmm([0, 2, 3], [0, 1, 1], [[1.0], [3.0]], reduce="mean").tolist()
        [[2.0], [3.0]]
    """
    if type(indptr) is type(indices) is type(x) and not padded and is_untracked(x, weights, nodes):
        arrays = as_numeric_array(indptr, "indptr"), as_numeric_array(indices, "indices")
        return _call_spmm(arrays, arrays, x, weights, reduce, nodes)
    return _run_spmm(Edges((indptr, indices), (), padded), x, weights, reduce, nodes)


def spmm_backward(
    indptr: ArrayLike,
    indices: ArrayLike,
    x: ArrayLike | BaseArray,
    grad: ArrayLike,
    weights: ArrayLike | None = None,
    reduce: Reduce = "sum",
    *,
    nodes: ArrayLike | None = None,
    padded: bool = False,
) -> Gradients:
    """Compute the gradients of `spmm`, for arrays without automatic differentiation.

    With "max" or "min", the gradient goes to the first edge that attains the extremum.

    Args:
        indptr, indices, x, weights, reduce, nodes, padded: The arguments of the `spmm` call.
        grad: The gradient of that call's result.

    Returns:
        The gradients of `x` and of `weights`. With `nodes`, the first is that of `x[nodes]`.

    Raises:
        BadTypeError: As for `spmm`.
        BadValueError: As for `spmm`, or `grad` does not have the shape of the result.
        OutOfRangeError: A value of `indices` or `nodes` is out of range.
    """
    return _run_spmm_backward(Edges((indptr, indices), (), padded), x, grad, weights, reduce, nodes)


def compute_sddmm(
    indptr: ArrayLike,
    indices: ArrayLike,
    source_rows: ArrayLike,
    destination_rows: ArrayLike,
    operation: SddmmOperation = "dot",
    *,
    padded: bool = False,
) -> Array:
    """Combine the row of each edge's source with the row of its destination.

    Args:
        indptr, indices, padded: As in `spmm`.
        source_rows: Floats with a row for each source.
        destination_rows: Rows of the same dtype and shape for the destinations. Rows past the
            destination count are ignored.
        operation: "dot" for the dot product over the last axis, or the elementwise "add" or "mul".

    Returns:
        An array with a row for each entry of `indices`, in the dtype of the inputs.

    Raises:
        BadTypeError: The rows are not floats of one dtype, or an index array is not integer.
        BadValueError: `indptr`, `operation` or a shape is invalid.
        OutOfRangeError: A value of `indices` is out of range.

    Example:
        >>> import graphfeed as gf
        >>> rows = [[1.0, 2.0], [3.0, 4.0]]
        >>> gf.compute_sddmm([0, 2, 3], [0, 1, 1], rows, rows).tolist()
        [5.0, 11.0, 25.0]
    """
    operator = Operator(SDDMM, Edges((indptr, indices), (), padded), {"operation": operation})
    return apply_operator(operator, (source_rows, destination_rows))


def compute_edge_softmax(
    indptr: ArrayLike, indices: ArrayLike, edge_scores: ArrayLike, *, padded: bool = False
) -> Array:
    """Compute the softmax of `edge_scores` over the edges into each destination.

    A score of `-inf` gets the weight 0, even if all scores of its destination are `-inf`.

    Args:
        indptr, indices, padded: As in `spmm`.
        edge_scores: Floats with a row for each entry of `indices`. Each position along further
            axes, such as a head, has its own softmax.

    Returns:
        An array of the shape and dtype of `edge_scores`.

    Raises:
        BadTypeError: `edge_scores` is not floating-point, or an index array is not integer.
        BadValueError: `indptr` or the length of `edge_scores` is invalid.
        OutOfRangeError: A value of `indices` is negative.

    Example:
        >>> import graphfeed as gf
        >>> gf.compute_edge_softmax([0, 2, 3], [0, 1, 1], [7.0, 7.0, -3.0]).tolist()
        [0.5, 0.5, 1.0]
    """
    operator = Operator(EDGE_SOFTMAX, Edges((indptr, indices), (), padded), {})
    return apply_operator(operator, (edge_scores,))


def aggregate_with_attention(
    indptr: ArrayLike,
    indices: ArrayLike,
    x: ArrayLike | BaseArray,
    source_scores: ArrayLike,
    destination_scores: ArrayLike,
    negative_slope: float = 0.2,
    *,
    self_loops: bool = False,
    dropout: float = 0.0,
    seed: int | ArrayLike | None = None,
    nodes: ArrayLike | None = None,
    padded: bool = False,
) -> Array:
    """Sum the features of each destination's sources with attention weights, as GAT does.

    The weights of destination `i` are the softmax, over its sources `j`, of
    `leaky_relu(source_scores[j] + destination_scores[i])`. A row without edges is 0.

    Args:
        indptr, indices, padded: As in `spmm`.
        x: Floats of shape (sources, heads, ...), or of shape (sources, features) for features
            that all heads share.
        source_scores: Floats of shape (sources, heads) or (sources, heads, 1), or of shape
            (sources,) for a result without an axis of heads.
        destination_scores: The same for the destinations. Rows past their count are ignored.
        negative_slope: The slope of the leaky ReLU below 0.
        self_loops: Whether destination `i` has exactly one edge from source `i`, as in PyG's
            `GATConv`.
        dropout: The probability that a weight is set to 0. The others are scaled to compensate.
        seed: The integer that determines the dropped weights. By default it is random, and for
            torch tensors it comes from torch's generator.
        nodes: The row of `x` for each source, as in `spmm`. It does not apply to the scores.

    Returns:
        An array of shape (destinations, heads, ...), in the dtype of `x`.

    Raises:
        BadTypeError: `x` or a score is not floating-point, or an index array is not integer.
        BadValueError: `indptr`, a shape, `negative_slope` or `dropout` is invalid.
        OutOfRangeError: A value of `indices` or `nodes` is out of range.

    Example:
        >>> import graphfeed as gf
        >>> scores = [0.0, 0.0]
        >>> gf.aggregate_with_attention([0, 2], [0, 1], [[1.0], [3.0]], scores, scores).tolist()
        [[2.0]]
    """
    return _run_attention(
        Edges((indptr, indices), (), padded),
        (x, source_scores, destination_scores),
        seed,
        nodes=nodes,
        negative_slope=negative_slope,
        self_loops=self_loops,
        dropout=dropout,
    )


def spmm_path() -> str:
    """Report the implementation that the next `spmm` on the CPU uses.

    Returns:
        "plain" for the reference implementation, or "sse2", "avx2", "avx512" or "neon".
    """
    return str(call_function(_SPMM_PATH))


class Adjacency(DeviceObject):
    """Edges that the library has validated, so that no call synchronizes to check them."""

    __slots__ = ()
    #: For a batch's last hop that is padded or unpickled, the graph's node count of the sources'
    #: type. The library checks the other hops.
    _global_source_count: int | None = None

    def _has_stored_edges(self) -> bool:
        """Return whether `_handle` has the edges, unlike after unpickling or an assignment."""
        return self._handle is not None

    def _get_checked_edges(self: Any, name: str, rows: Any, nodes: Any = None) -> Edges:
        """Return the edges, unless the array `name` is evidently indexed by global IDs."""
        node_count = self._global_source_count
        if node_count is not None and nodes is None and node_count != self.num_src:
            shape: Any = getattr(rows, "shape", ())
            if len(shape) and shape[0] == node_count:
                raise BadValueError(
                    f"{name} has {node_count} rows, one for each node of the graph, but the hop "
                    f"has local IDs of a batch of {self.num_src} nodes; pass the rows of the "
                    "batch's `nodes`"
                )
        return self._get_edges()

    def _get_edges(self: Any) -> Edges:
        arrays = self.indptr, self.indices
        return Edges((self,), arrays) if self._has_stored_edges() else Edges(arrays)

    def spmm(
        self,
        x: ArrayLike | BaseArray,
        weights: ArrayLike | None = None,
        reduce: Reduce = "sum",
        *,
        nodes: ArrayLike | None = None,
    ) -> Array:
        """Run `graphfeed.spmm` on this object's edges.

        Args:
            x, reduce, nodes: As in `graphfeed.spmm`.
            weights: Edge weights. A `Graph` indexes them by original edge ID, and sampled edges by
                position in `indices`.

        Returns:
            An array with a row for each destination node, in the dtype of `x`.

        Raises:
            BadTypeError, BadValueError, OutOfRangeError: As for `graphfeed.spmm`.
        """
        if is_untracked(x, weights, nodes) and self._has_stored_edges():
            return _call_spmm(self._handle, (self,), x, weights, reduce, nodes)
        return _run_spmm(self._get_checked_edges("x", x, nodes), x, weights, reduce, nodes)

    def spmm_backward(
        self,
        x: ArrayLike | BaseArray,
        grad: ArrayLike,
        weights: ArrayLike | None = None,
        reduce: Reduce = "sum",
        *,
        nodes: ArrayLike | None = None,
    ) -> Gradients:
        """Run `graphfeed.spmm_backward` on this object's edges.

        Args:
            x, weights, reduce, nodes: The arguments of the `spmm` call.
            grad: The gradient of that call's result.

        Returns:
            The gradients of `x` and of `weights`.

        Raises:
            BadTypeError, BadValueError, OutOfRangeError: As for `graphfeed.spmm_backward`.
        """
        edges = self._get_checked_edges("x", x, nodes)
        return _run_spmm_backward(edges, x, grad, weights, reduce, nodes)

    def compute_sddmm(
        self, source_rows: ArrayLike, destination_rows: ArrayLike, operation: SddmmOperation = "dot"
    ) -> Array:
        """Run `graphfeed.compute_sddmm` on this object's edges.

        Args:
            source_rows, destination_rows, operation: As in `graphfeed.compute_sddmm`.

        Returns:
            An array with a row for each edge, in the order of the `weights` of `spmm`.

        Raises:
            BadTypeError, BadValueError, OutOfRangeError: As for `graphfeed.compute_sddmm`.
        """
        edges = self._get_checked_edges("source_rows", source_rows)
        operator = Operator(SDDMM, edges, {"operation": operation})
        return apply_operator(operator, (source_rows, destination_rows))

    def compute_edge_softmax(self, edge_scores: ArrayLike) -> Array:
        """Run `graphfeed.compute_edge_softmax` on this object's edges.

        Args:
            edge_scores: Floats with a row for each edge, in the order of the `weights` of `spmm`.

        Returns:
            An array of the shape, dtype and edge order of `edge_scores`.

        Raises:
            BadTypeError, BadValueError: As for `graphfeed.compute_edge_softmax`.
        """
        return apply_operator(Operator(EDGE_SOFTMAX, self._get_edges(), {}), (edge_scores,))

    def aggregate_with_attention(
        self,
        x: ArrayLike | BaseArray,
        source_scores: ArrayLike,
        destination_scores: ArrayLike,
        negative_slope: float = 0.2,
        *,
        self_loops: bool = False,
        dropout: float = 0.0,
        seed: int | ArrayLike | None = None,
        nodes: ArrayLike | None = None,
    ) -> Array:
        """Run `graphfeed.aggregate_with_attention` on this object's edges.

        Args:
            x, source_scores, destination_scores, negative_slope, self_loops, dropout, seed, nodes:
                As in `graphfeed.aggregate_with_attention`.

        Returns:
            An array of shape (destinations, heads, ...), in the dtype of `x`.

        Raises:
            BadTypeError, BadValueError, OutOfRangeError: As for that function.
        """
        return _run_attention(
            self._get_checked_edges("x", x, nodes),
            (x, source_scores, destination_scores),
            seed,
            nodes=nodes,
            negative_slope=negative_slope,
            self_loops=self_loops,
            dropout=dropout,
        )


class StoredAdjacency(Adjacency):
    """A graph, whose arrays only the library holds. A subclass has the slot `_operator_key`."""

    __slots__ = ()

    def __new__(cls: type[GraphT], *args: Any, **options: Any) -> GraphT:
        graph: Any = super().__new__(cls)
        graph._operator_key = register_graph(graph)
        return graph

    def _get_edges(self) -> Edges:
        return Edges((self,))


class PaddedAdjacency(Adjacency):
    """Edges in the attributes `indptr` and `indices`. Entries past `indptr[-1]` are ignored."""

    __slots__ = ()
    _handle = None

    def _get_edges(self: Any) -> Edges:
        return Edges((self.indptr, self.indices), (), padded=True, validate=False)
