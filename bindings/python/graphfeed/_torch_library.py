"""Registers the operations with `torch.library`, in the namespace `torch.ops.graphfeed`.

On a GPU their results come from torch's allocator, so a CUDA graph owns and reuses that memory as
for any torch operation. This module imports torch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ._arrays import as_numeric_array
from ._autograd import apply_with_autograd
from ._frameworks import infer_pair_context
from ._grad_mode import needs_grad
from ._native import lookup_function
from ._operators import INDEX_OPTIONS, OPERATION_BY_NAME, Edges, Operation, Operator, find_graph
from ._torch_tensors import as_torch
from .errors import BadTypeError, ExecutionError

_GATHER = lookup_function("rows._CAPI_Gather")
_LIBRARY = torch.library.Library("graphfeed", "FRAGMENT")
#: torch 2.4 renamed this function.
_register_fake = getattr(torch.library, "register_fake", None) or torch.library.impl_abstract
#: The first parameters of each sparse operation: either the arrays or the key of a graph.
_EDGES_SCHEMA = "Tensor? indptr, Tensor? indices, str? graph_key, bool validate"


def _flatten_arguments(operator: Operator, inputs: Sequence[Any]) -> list[Any]:
    adjacency, validate = operator.edges.adjacency, operator.edges.validate
    edges = [*adjacency, None] if len(adjacency) == 2 else [None, None, adjacency[0]._operator_key]
    options = [operator.options[name] for name in operator.operation.option_types]
    return [*edges, validate, *inputs, *options]


def _parse_arguments(operation: Operation, arguments: Sequence[Any]) -> tuple[Operator, list[Any]]:
    """The inverse of `_flatten_arguments`."""
    indptr, indices, graph_key, validate, *values = arguments
    adjacency = (indptr, indices) if graph_key is None else (find_graph(graph_key),)
    input_count = len(operation.input_names)
    options = dict(zip(operation.option_types, values[input_count:], strict=True))
    return Operator(operation, Edges(adjacency, (), True, validate), options), values[:input_count]


class _DispatchedOperator(Operator):
    """Calls the registered operations, which a tracer sees, instead of the library."""

    def forward(self, inputs: Sequence[Any], out: Any = None) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            function = getattr(torch.ops.graphfeed, self.operation.name).default
            return function(*_flatten_arguments(self, inputs))

    def backward(self, inputs: Sequence[Any], grad: Any, requests: Sequence[Any]) -> list[Any]:
        with torch._C._AutoDispatchBelowAutograd():
            function = getattr(torch.ops.graphfeed, f"{self.operation.name}_backward").default
            gradients = iter(function(grad, requests, *_flatten_arguments(self, inputs)))
        return [next(gradients) if is_requested else None for is_requested in requests]


def _find_device(values: Sequence[Any]) -> Any:
    """Return the device of a call on tensors and graphs: the first GPU among them, or the CPU."""
    for value in values:
        if value is not None and not getattr(value, "is_cpu", False) and value.device != "cpu":
            return value.device
    return "cpu"


def _find_operator_device(operator: Operator, inputs: Sequence[Any]) -> Any:
    return _find_device((*inputs, operator.options.get("nodes"), *operator.edges.adjacency))


def _allocate_result(operator: Operator, inputs: Sequence[Any]) -> torch.Tensor:
    dtype = getattr(torch, operator.options.get("dtype") or "", inputs[0].dtype)
    device = _find_operator_device(operator, inputs)
    return torch.empty(operator.infer_shape(inputs), dtype=dtype, device=device)


def _allocate_gradients(
    operator: Operator, inputs: Sequence[Any], requests: Sequence[bool]
) -> list[Any]:
    """Return an array for each requested gradient, and False for the others."""
    nodes, device = operator.options.get("nodes"), _find_operator_device(operator, inputs)
    shapes = [None if value is None else value.shape for value in inputs]
    if nodes is not None:
        shapes[0] = nodes.shape[0], *inputs[0].shape[1:]
    return [
        is_requested and torch.empty(shape, dtype=value.dtype, device=device)
        for value, shape, is_requested in zip(inputs, shapes, requests, strict=True)
    ]


class TensorOperator(Operator):
    """Calls the library on torch tensors, with the results of a GPU in torch's memory.

    On the CPU they are in the library's pool, which avoids the page faults of new memory.
    """

    def forward(self, inputs: Sequence[Any], out: Any = None) -> Any:
        if not inputs[0].is_cuda:
            return as_torch(super().forward(inputs))
        result = _allocate_result(self, inputs)
        super().forward(inputs, result)
        return result

    def backward(self, inputs: Sequence[Any], grad: Any, requests: Sequence[Any]) -> list[Any]:
        if not grad.is_cuda:
            gradients = super().backward(inputs, grad, requests)
            return [None if gradient is None else as_torch(gradient) for gradient in gradients]
        gradients = _allocate_gradients(self, inputs, requests)
        super().backward(inputs, grad, gradients)
        return [None if gradient is False else gradient for gradient in gradients]


def _run_forward(operation: Operation, *arguments: Any) -> Any:
    operator, inputs = _parse_arguments(operation, arguments)
    return TensorOperator(*operator).forward(inputs)


def _run_backward(
    operation: Operation, grad: torch.Tensor, requests: Sequence[bool], *arguments: Any
) -> list[torch.Tensor]:
    operator, inputs = _parse_arguments(operation, arguments)
    gradients = TensorOperator(*operator).backward(inputs, grad, requests)
    return [gradient for gradient in gradients if gradient is not None]


def _trace_forward(operation: Operation, *arguments: Any) -> torch.Tensor:
    return _allocate_result(*_parse_arguments(operation, arguments))


def _trace_backward(
    operation: Operation, grad: torch.Tensor, requests: Sequence[bool], *arguments: Any
) -> list[torch.Tensor]:
    gradients = _allocate_gradients(*_parse_arguments(operation, arguments), requests)
    return [gradient for gradient in gradients if gradient is not False]


def _differentiate_forward(operation: Operation, *arguments: Any) -> Any:
    parsed_operator, inputs = _parse_arguments(operation, arguments)
    operator = _DispatchedOperator(*parsed_operator)
    if not any(map(needs_grad, inputs)):
        return operator.forward(inputs)
    nodes = operator.options.get("nodes")
    if nodes is not None and needs_grad(inputs[0]):
        inputs[0], operator.options["nodes"] = torch.ops.graphfeed.gather(inputs[0], nodes), None
    return apply_with_autograd(operator, inputs)


def _differentiate_backward(operation: Operation, *arguments: Any) -> Any:
    if any(map(needs_grad, arguments)):
        raise ExecutionError(f"{operation.name} has no second derivative")
    with torch._C._AutoDispatchBelowAutograd():
        return getattr(torch.ops.graphfeed, f"{operation.name}_backward").default(*arguments)


def _define_operation(
    name: str,
    schema: str,
    run: Callable[..., Any],
    trace: Callable[..., Any],
    differentiate: Callable[..., Any],
) -> None:
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    # A compiled function's eager parts call `run`, whose frames Dynamo must not try to compile.
    _LIBRARY.impl(name, torch._disable_dynamo(run), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, torch._disable_dynamo(differentiate), "Autograd")
    _register_fake(f"graphfeed::{name}", trace, lib=_LIBRARY)


def _define_sparse_operation(operation: Operation) -> None:
    inputs = [
        f"Tensor{'?' * (position >= operation.positional_count)} {name}"
        for position, name in enumerate(operation.input_names)
    ]
    options = [f"{option_type} {name}" for name, option_type in operation.option_types.items()]
    parameters = ", ".join([_EDGES_SCHEMA, *inputs, *options])
    forward_kernels = _run_forward, _trace_forward, _differentiate_forward
    _define_operation(
        operation.name,
        f"({parameters}) -> Tensor",
        *(functools.partial(kernel, operation) for kernel in forward_kernels),
    )
    backward_kernels = _run_backward, _trace_backward, _differentiate_backward
    _define_operation(
        f"{operation.name}_backward",
        f"(Tensor grad, bool[] needs_input_grad, {parameters}) -> Tensor[]",
        *(functools.partial(kernel, operation) for kernel in backward_kernels),
    )


def _allocate_rows(table: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return table.new_empty((*index.shape, *table.shape[1:]), device=_find_device((table, index)))


def _run_gather(table: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    context = infer_pair_context(table, index)
    arrays = as_numeric_array(table, "table"), as_numeric_array(index, "index")
    if context.gpu_index is None:
        return as_torch(context.call_function(_GATHER, *arrays, None))
    rows = _allocate_rows(table, index)
    context.call_function(_GATHER, *arrays, {"out": rows})
    return rows


class _DispatchedGather(torch.autograd.Function):  # type: ignore[misc]
    """The derivatives of `torch.ops.graphfeed.gather`, which are differentiable too."""

    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, index: torch.Tensor) -> Any:
        ctx.save_for_backward(index)
        ctx.save_for_forward(index)
        ctx.shape, ctx.device = table.shape, table.device
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.graphfeed.gather.default(table, index)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        # A replay cannot report an invalid index, and torch would abort the CUDA context for one.
        index = ctx.saved_tensors[0].to(ctx.device).flatten().long().clamp(0, ctx.shape[0] - 1)
        rows = grad.to(ctx.device).reshape(index.shape[0], *ctx.shape[1:])
        return rows.new_zeros(ctx.shape).index_add_(0, index, rows), None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, _: None) -> Any:
        return torch.ops.graphfeed.gather.default(tangent, *ctx.saved_tensors)


def _differentiate_gather(table: torch.Tensor, index: torch.Tensor) -> Any:
    return _DispatchedGather.apply(table, index)


for _operation in OPERATION_BY_NAME.values():
    _define_sparse_operation(_operation)
_define_operation(
    "gather",
    "(Tensor table, Tensor index) -> Tensor",
    _run_gather,
    _allocate_rows,
    _differentiate_gather,
)


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _call_with_graph_break(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    if torch.jit.is_tracing():
        raise BadTypeError("torch.jit.trace can record a call only on torch tensors, without `out`")
    return function(*arguments, **options)


def _is_traceable(value: Any) -> bool:
    """Return whether `value` is, or converts to, an argument of a registered operation."""
    is_constant = isinstance(value, (np.ndarray, list, tuple)) and torch.compiler.is_compiling()
    return value is None or isinstance(value, torch.Tensor) or is_constant


def _convert_to_tensor(value: Any) -> Any:
    return value if value is None or isinstance(value, torch.Tensor) else torch.as_tensor(value)


def apply_traced(
    operator: Operator, inputs: Sequence[Any], apply_eagerly: Callable[..., Any]
) -> Any:
    """Call the registered operation, or else `apply_eagerly` for arrays such as `FeatureTable`s."""
    edges, options = operator.edges.to_traceable(), dict(operator.options)
    arrays = edges.adjacency if len(edges.adjacency) == 2 else ()
    index_names = [name for name in INDEX_OPTIONS if name in options]
    values = [*arrays, *inputs, *[options[name] for name in index_names]]
    has_tensor = any([isinstance(value, torch.Tensor) for value in values])
    if not (has_tensor and all([_is_traceable(value) for value in values])):
        return _call_with_graph_break(apply_eagerly, operator, inputs)
    for name in index_names:
        options[name] = _convert_to_tensor(options[name])
    adjacency = tuple([_convert_to_tensor(array) for array in arrays]) or edges.adjacency
    operator = Operator(operator.operation, Edges(adjacency, (), True, edges.validate), options)
    arguments = _flatten_arguments(operator, [_convert_to_tensor(value) for value in inputs])
    return getattr(torch.ops.graphfeed, operator.operation.name).default(*arguments)


def gather_with_operation(
    gather_eagerly: Callable[..., Any], table: Any, index: Any, out: Any, dtype: Any
) -> Any:
    """Call the registered gather, or else `gather_eagerly` for other arrays and for `out`."""
    if not (isinstance(table, torch.Tensor) and _is_traceable(index) and out is None):
        return _call_with_graph_break(gather_eagerly, table, index, out, dtype)
    rows = torch.ops.graphfeed.gather.default(table, _convert_to_tensor(index))
    if dtype is None:
        return rows
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name == "float32" and table.dtype in (torch.float16, torch.bfloat16):
        return rows.float()
    if f"torch.{name}" != str(table.dtype):
        raise BadTypeError(
            f"a table of dtype {table.dtype} cannot give {name}; only float16 and bfloat16 widen, "
            "to float32"
        )
    return rows
