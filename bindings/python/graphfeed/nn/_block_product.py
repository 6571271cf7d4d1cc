"""The matrix product of a layer, which has one block of weights for each head."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._frameworks import infer_context
from .._native import lookup_function

_ALLOCATE = lookup_function("tensor._CAPI_Allocate")
#: From this size, the system allocator maps new memory for every tensor.
_MIN_POOLED_BYTES = 32 << 20


def _multiply_into_pool(rows: Tensor, weight: Tensor) -> Tensor:
    """Return `multiply_blocks` on the CPU, in pooled memory, which causes no page faults."""
    shape = len(rows), *weight.shape[:2]
    dtype_name = str(rows.dtype).removeprefix("torch.")
    flat_shape = [shape[0], shape[1] * shape[2]]
    output: Tensor = infer_context((rows,)).call_function(_ALLOCATE, flat_shape, dtype_name)
    for block_rows, block_weight, block_output in zip(
        rows.unbind(1), weight, output.view(shape).unbind(1), strict=True
    ):
        torch.mm(block_rows, block_weight.T, out=block_output)
    return output


class _PooledProduct(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _multiply_into_pool(rows, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        rows, weight = ctx.saved_tensors
        grad, rows_grad, weight_grad = grad.unflatten(1, weight.shape[:2]), None, None
        if ctx.needs_input_grad[0]:
            rows_grad = multiply_blocks(grad, weight.mT).view_as(rows)
        if ctx.needs_input_grad[1]:
            blocks = zip(grad.unbind(1), rows.unbind(1), strict=True)
            weight_grad = torch.stack(
                [block_grad.T @ block_rows for block_grad, block_rows in blocks]
            )
        return rows_grad, weight_grad


def is_large_on_cpu(rows: Tensor, output_width: int) -> bool:
    """Return whether `multiply_blocks` is faster than torch's own product."""
    if not rows.is_cpu or torch.compiler.is_compiling():
        return False
    return bool(len(rows) * output_width * rows.element_size() >= _MIN_POOLED_BYTES)


def multiply_blocks(rows: Tensor, weight: Tensor) -> Tensor:
    """Return the concatenation of `rows[:, i] @ weight[i].T` over all `i`, on the CPU."""
    return _PooledProduct.apply(rows, weight.to(rows.dtype))
