"""Spreads the kernel of a fused Adam over more thread blocks, without changing its result.

torch gives each block 65,536 elements of one tensor. A GNN's few small parameters then occupy a
few multiprocessors, and their update takes longer than a layer's matrix product.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_ELEMENTS_PER_BLOCK = 65_536
#: The number of tensors that fit in the arguments of one launch.
_MAX_SLICE_COUNT = 30
_SLICE_SIZES = range(2048, _ELEMENTS_PER_BLOCK, 2048)


def _select_slice_size(parameters: Sequence[torch.Tensor]) -> int | None:
    """Return the smallest slice size that needs only one launch, or None."""
    for size in _SLICE_SIZES:
        if sum(-(-parameter.numel() // size) for parameter in parameters) <= _MAX_SLICE_COUNT:
            return size
    return None


class SlicedAdamMode(TorchFunctionMode):  # type: ignore[misc]
    """Passes slices of each tensor to a fused Adam, whose update is elementwise."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function in (torch._fused_adam_, torch._fused_adamw_) and len(args) == 6:
            *tensor_lists, step_counts = args
            size = _select_slice_size(tensor_lists[0])
            if size and all(tensor.is_contiguous() for group in tensor_lists for tensor in group):
                slices = [
                    [tensor.detach().view(-1).split(size) for tensor in group]
                    for group in tensor_lists
                ]
                args = [[part for parts in group for part in parts] for group in slices]
                args.append(
                    [
                        count
                        for count, parts in zip(step_counts, slices[0], strict=True)
                        for _ in parts
                    ]
                )
        return function(*args, **(kwargs or {}))
