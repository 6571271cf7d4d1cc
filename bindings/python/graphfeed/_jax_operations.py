"""Runs the operations under JAX transformations, as callbacks on XLA's buffers and stream.

This module imports JAX.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from ._arrays import as_numeric_array
from ._frameworks import ArrayContext, Framework
from ._native import DLPACK_HOST_DEVICE_TYPES, NativeObject, lookup_function
from ._operators import INDEX_OPTIONS, OPERATION_BY_NAME, Edges, Operator, find_graph
from .errors import BadTypeError, BadValueError

_GATHER = lookup_function("rows._CAPI_Gather")


def _create_context(execution: Any, buffer: Any) -> ArrayContext:
    """Return the context for XLA's stream. It discards results, which are in XLA's buffers."""
    device_type, gpu_index = buffer.__dlpack_device__()
    framework = Framework(lambda result: None, lambda gpu_index: execution.stream)
    return ArrayContext(framework, None if device_type in DLPACK_HOST_DEVICE_TYPES else gpu_index)


class _Callback(NamedTuple):
    """The static part of an operator. It is hashable, so that JAX reuses compiled programs."""

    operation_name: str
    graph_key: str | None
    validate: bool
    options: tuple[tuple[str, Any], ...]

    def create_operator(self, index_arrays: dict[str, Any]) -> Operator:
        options = {**dict(self.options), **index_arrays}
        if self.graph_key is None:
            adjacency: tuple[Any, ...] = options.pop("indptr"), options.pop("indices")
        else:
            adjacency = (find_graph(self.graph_key),)
        edges = Edges(adjacency, (), True, self.validate)
        return Operator(OPERATION_BY_NAME[self.operation_name], edges, options)

    def __call__(
        self, execution: Any, outputs: Any, index_arrays: Any, inputs: Any, *grads: Any
    ) -> None:
        operator = self.create_operator(index_arrays)
        operation, context = operator.operation, _create_context(execution, inputs[0])
        if grads:
            outputs = {name: outputs.get(name, False) for name in operation.input_names}
        function = operation.backward_function if grads else operation.forward_function
        operator.call_function(function, inputs, grads, outputs, context)


def _call_library(callback: Any, result_types: Any, *arguments: Any) -> Any:
    return buffer_callback(callback, result_types, vmap_method="sequential")(*arguments)


def _compute_result(callback: _Callback, index_arrays: Any, inputs: Any) -> Any:
    shape = callback.create_operator(index_arrays).infer_shape(inputs)
    result_type = jax.ShapeDtypeStruct(shape, inputs[0].dtype)
    return _call_library(callback, result_type, index_arrays, inputs)


def _compute_result_and_residuals(callback: _Callback, index_arrays: Any, inputs: Any) -> Any:
    names = OPERATION_BY_NAME[callback.operation_name].input_names
    # The keys of a dict are static, unlike the other residuals.
    requests = {
        name: None
        for name, primal in zip(names, inputs, strict=True)
        if primal is not None and primal.perturbed
    }
    arrays = jax.custom_derivatives.custom_vjp_primal_tree_values((index_arrays, inputs))
    return _compute_result(callback, *arrays), (requests, *arrays)


def _compute_gradients(callback: _Callback, residuals: Any, grad: Any) -> Any:
    requests, index_arrays, inputs = residuals
    names, nodes = OPERATION_BY_NAME[callback.operation_name].input_names, index_arrays.get("nodes")
    if not requests or isinstance(grad, jax.custom_derivatives.SymbolicZero):
        return None, None
    types = {
        name: jax.ShapeDtypeStruct(value.shape, value.dtype)
        for name, value in zip(names, inputs, strict=True)
        if name in requests
    }
    needs_scatter = nodes is not None and "x" in types
    if needs_scatter:
        types["x"] = jax.ShapeDtypeStruct((len(nodes), *inputs[0].shape[1:]), inputs[0].dtype)
    gradients = _call_library(callback, types, index_arrays, inputs, grad)
    if needs_scatter:
        gradients["x"] = jnp.zeros_like(inputs[0]).at[nodes].add(gradients["x"])
    return None, tuple(gradients.get(name) for name in names)


_apply_callback = jax.custom_vjp(_compute_result, nondiff_argnums=(0,))
_apply_callback.defvjp(_compute_result_and_residuals, _compute_gradients, symbolic_zeros=True)


def _convert_array(value: Any, name: str) -> Any:
    """Return `value` as a JAX array, and reject integers that JAX would truncate."""
    if value is None or isinstance(value, jax.Array):
        return value
    array = as_numeric_array(value, name)
    if not hasattr(array, "__dlpack__"):
        raise BadTypeError(
            f"{name} is a {type(value).__name__}, which JAX cannot trace; gather its rows first"
        )
    if not isinstance(array, np.ndarray):
        return jnp.from_dlpack(array)
    converted = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if array.dtype.kind in "iu" and not np.array_equal(converted, array):
        raise BadValueError(f"{name} has values past {converted.dtype}; set jax_enable_x64")
    return jnp.asarray(converted)


def apply_with_callback(operator: Operator, inputs: Sequence[Any]) -> Any:
    """Record `operator` in the traced program. It is differentiable once, in reverse mode."""
    operation, edges, options = operator.operation, operator.edges.to_traceable(), operator.options
    arrays = {name: options[name] for name in INDEX_OPTIONS if name in options}
    static_options = tuple(item for item in options.items() if item[0] not in arrays)
    if len(edges.adjacency) == 2:
        graph_key, (arrays["indptr"], arrays["indices"]) = None, edges.adjacency
    else:
        graph_key = edges.adjacency[0]._operator_key
    return _apply_callback(
        _Callback(operation.name, graph_key, edges.validate, static_options),
        {name: _convert_array(array, name) for name, array in arrays.items()},
        tuple(map(_convert_array, inputs, operation.input_names)),
    )


def _gather_into_buffer(table: Any, execution: Any, rows: Any, index: Any) -> None:
    _create_context(execution, index).call_function(_GATHER, table, index, {"out": rows})


def _gather_from_buffer(execution: Any, rows: Any, table: Any, index: Any) -> None:
    _gather_into_buffer(table, execution, rows, index)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _gather_jax_table(row_type: Any, table: Any, index: Any) -> Any:
    return _call_library(_gather_from_buffer, row_type, table, index)


@_gather_jax_table.defjvp  # type: ignore[untyped-decorator]
def _differentiate_gather(row_type: Any, primals: Any, tangents: Any) -> Any:
    # JAX's own indexing of the tangent can be transposed, so every mode and order works.
    tangent = tangents[0][primals[1]].astype(row_type.dtype)
    return _gather_jax_table(row_type, *primals), tangent


def gather_with_callback(table: Any, index: Any, dtype: Any) -> Any:
    """Record a gather in the traced program. A table that is not JAX's is read in place."""
    index = _convert_array(index, "index")
    if not isinstance(table, (jax.Array, NativeObject)):
        table = as_numeric_array(table, "table")
    row_dtype = np.dtype(str(table.dtype).removeprefix("torch.") if dtype is None else dtype)
    if jax.dtypes.canonicalize_dtype(row_dtype) != row_dtype:
        raise BadTypeError(f"table has dtype {row_dtype}; convert it, or set jax_enable_x64")
    row_type = jax.ShapeDtypeStruct((*index.shape, *table.shape[1:]), row_dtype)
    if isinstance(table, jax.Array):
        return _gather_jax_table(row_type, table, index)
    return _call_library(functools.partial(_gather_into_buffer, table), row_type, index)
