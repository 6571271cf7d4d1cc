"""The `torch.autograd.Function`s of gather and of the sparse operations.

This module imports torch, so the rest of the package imports it only once a tensor needs a
gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ._arrays import as_numeric_array
from ._frameworks import infer_context
from ._grad_mode import has_tangent
from ._native import lookup_function
from ._operators import INDEX_OPTIONS, Edges, Operator
from ._torch_tensors import as_torch, as_torch_index, check_index_range
from .errors import ExecutionError

_COPY = lookup_function("tensor._CAPI_Copy")
_GATHER = lookup_function("rows._CAPI_Gather")
_SCATTER = lookup_function("rows._CAPI_Scatter")


class Gather(torch.autograd.Function):  # type: ignore[misc]
    """`table[index]`. The backward pass uses torch operations, so it is differentiable too."""

    @staticmethod
    def forward(
        ctx: Any, table: torch.Tensor, index: torch.Tensor, gather_rows: Callable[[], Any]
    ) -> torch.Tensor:
        ctx.save_for_backward(index)
        ctx.shape, ctx.dtype, ctx.device = table.shape, table.dtype, table.device
        return as_torch(gather_rows())

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        (index,), grad = ctx.saved_tensors, grad.to(ctx.device, ctx.dtype)
        table_grad = grad.new_zeros(ctx.shape)
        return table_grad.index_put_((index.to(ctx.device),), grad, accumulate=True), None, None


def gather_with_autograd(
    table: torch.Tensor,
    index: Any,
    gather_rows: Callable[[], Any],
    gpu_index: int | None,
    dtype_name: str | None,
) -> torch.Tensor:
    """Return `table[index]` as a differentiable tensor.

    `gather_rows` computes the values, on the GPU `gpu_index` and in the dtype `dtype_name`. For
    either of those, None means the same as `table`.
    """
    ids = as_torch_index(index)
    if not (torch._C._are_functorch_transforms_active() or has_tangent(table)):
        return Gather.apply(table, ids, gather_rows)
    # The library cannot read a functorch wrapper or a tangent, so torch does the indexing.
    check_index_range(ids, len(table))
    rows = table[ids.to(table.device)]
    device = rows.device if gpu_index is None else gpu_index
    return rows.to(device, getattr(torch, dtype_name or "", rows.dtype))


class SparseGradients(torch.autograd.Function):  # type: ignore[misc]
    """An operation's gradients as an autograd node, so that a second derivative raises an error."""

    @staticmethod
    def forward(
        ctx: Any, operator: Operator, requests: tuple[bool, ...], grad: Any, *inputs: Any
    ) -> tuple[torch.Tensor | None, ...]:
        ctx.operation_name = operator.operation.name
        gradients = operator.backward(inputs, grad, requests)
        return tuple(None if gradient is None else as_torch(gradient) for gradient in gradients)

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> None:
        raise ExecutionError(
            f"{ctx.operation_name} has no second derivative; its gradient cannot be differentiated"
        )


class SparseOperation(torch.autograd.Function):  # type: ignore[misc]
    """An `Operator`, differentiable once in reverse mode with respect to its inputs."""

    @staticmethod
    def forward(ctx: Any, operator: Operator, *inputs: Any) -> torch.Tensor:
        result = as_torch(operator.forward(inputs))
        operation, edges, options = operator
        x, nodes = inputs[0], options.get("nodes")
        # torch reports a saved tensor that is modified before `backward`. Other arrays are copied.
        if nodes is not None and not torch.is_tensor(x):
            # Only these rows of `x` are needed.
            x, nodes = as_numeric_array(x, "x"), as_numeric_array(nodes, "nodes")
            x, nodes = infer_context((x, nodes)).call_function(_GATHER, x, nodes), None
        else:
            x = _copy_unless_tensor(x)
        others = *inputs[1:], nodes, options.get("seed"), *edges.adjacency
        values = x, *map(_copy_unless_tensor, others)
        ctx.save_for_backward(
            *(value if torch.is_tensor(value) else None for value in values),
            *filter(torch.is_tensor, edges.shared_arrays),
        )
        ctx.non_tensors = [None if torch.is_tensor(value) else value for value in values]
        ctx.options = {name: options[name] for name in options if name not in INDEX_OPTIONS}
        ctx.operator_class, ctx.operation, ctx.edge_options = type(operator), operation, edges[2:]
        return result

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        values = [
            non_tensor if tensor is None else tensor
            for tensor, non_tensor in zip(ctx.saved_tensors, ctx.non_tensors, strict=False)
        ]
        operation, requests = ctx.operation, ctx.needs_input_grad[1:]
        inputs, (nodes, seed, *adjacency) = values[: len(requests)], values[len(requests) :]
        options = {"nodes": nodes, "seed": seed, **ctx.options}
        operator = ctx.operator_class(
            operation,
            Edges(tuple(adjacency), (), *ctx.edge_options),
            {name: options[name] for name in operation.option_types},
        )
        if torch.is_grad_enabled() or has_tangent(grad):
            gradients = list(SparseGradients.apply(operator, requests, grad, *inputs))
        else:
            gradients = operator.backward(inputs, grad, requests)
        if requests[0] and nodes is not None:
            gradients[0] = _scatter_add_into_zeros(inputs[0].shape, nodes, as_torch(gradients[0]))
        return None, *map(_move_to_input_device, gradients, inputs)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor) -> None:
        name = ctx.operation.name
        raise ExecutionError(f"{name} has no forward-mode derivative; use reverse mode")


def apply_with_autograd(operator: Operator, inputs: Sequence[Any]) -> Any:
    if torch._C._are_functorch_transforms_active():
        name = operator.operation.name
        raise ExecutionError(f"{name} does not support torch.func; use torch.autograd.grad")
    return SparseOperation.apply(operator, *inputs)


def _copy_unless_tensor(value: Any) -> Any:
    """Return a copy of an array that is not a torch tensor, and any other value as it is."""
    if value is None or torch.is_tensor(value):
        return value
    value = as_numeric_array(value, "an input")
    if not hasattr(value, "__dlpack__"):
        return value
    return infer_context((value,)).call_function(_COPY, value)


def _move_to_input_device(grad: Any, input_tensor: torch.Tensor) -> torch.Tensor | None:
    return None if grad is None else as_torch(grad).to(input_tensor.device)


def _scatter_add_into_zeros(shape: torch.Size, nodes: Any, rows: torch.Tensor) -> torch.Tensor:
    """Return zeros of `shape`, with `rows[i]` added to row `nodes[i]`."""
    result, index = rows.new_zeros(shape), as_numeric_array(nodes, "nodes")
    if rows.requires_grad:
        return result.index_add(0, as_torch_index(index).to(rows.device), rows)
    infer_context((rows,)).call_function(_SCATTER, result, index, rows, {"add": True})
    return result
