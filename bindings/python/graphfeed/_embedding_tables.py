"""The tables of embeddings and their sparse gradients. This module imports torch.

A table in pinned memory has two tensors over the same bytes. The library takes the host tensor.
The module's parameter is a CUDA tensor at the same address, so that its gradient is on the GPU.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ._pinning import pin_array
from ._torch_tensors import as_torch
from .errors import OutOfMemoryError

#: Rows are aligned to the GPU's cache lines if the table is.
_CACHE_LINE_BYTES = 128
_NO_PADDING_INDEX = -1

#: By address, the host tensor of each live result of `map_to_gpu`.
_host_tables: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()


class _MappedTable:
    """Exposes a pinned tensor as GPU memory, and keeps it alive for the tensor that imports it."""

    def __init__(self, host_table: torch.Tensor) -> None:
        self.host_table = host_table
        self.__cuda_array_interface__ = {
            "shape": tuple(host_table.shape),
            "typestr": "<f4",
            "data": (host_table.data_ptr(), False),
            "version": 2,
        }


def allocate_pinned_table(shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """Return float32 zeros in host memory that is pinned for the GPU `device`.

    torch's pinned allocator is not used, because it rounds a size up to a power of two.
    """
    size_bytes = 4 * shape[0] * shape[1]
    memory = np.zeros(size_bytes + _CACHE_LINE_BYTES, np.uint8)
    aligned = memory[-memory.ctypes.data % _CACHE_LINE_BYTES :][:size_bytes]
    # torch reports no memory as pinned until it has initialized CUDA.
    torch.cuda.init()
    with torch.cuda.device(device):
        table = torch.from_numpy(pin_array(aligned.view(np.float32).reshape(shape)))
    if not table.is_pinned():
        raise OutOfMemoryError(
            f"the driver cannot pin {size_bytes} bytes for a table of shape {tuple(shape)}"
        )
    return table


def map_to_gpu(host_table: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return a CUDA tensor whose memory is that of `host_table`, from `allocate_pinned_table`."""
    _host_tables[host_table.data_ptr()] = host_table
    with torch.cuda.device(device):
        return torch.as_tensor(_MappedTable(host_table), device=device)


def find_host_table(weight: torch.Tensor) -> torch.Tensor | None:
    """Return the host tensor of `weight` if that is in pinned memory."""
    host_table = _host_tables.get(weight.data_ptr()) if weight.is_cuda else None
    return host_table if host_table is not None and host_table.shape == weight.shape else None


def get_stored_table(weight: torch.Tensor) -> torch.Tensor:
    """Return the tensor through which the library accesses `weight`, without a gradient."""
    host_table = find_host_table(weight)
    return weight.detach() if host_table is None else host_table


class SparseGather(torch.autograd.Function):  # type: ignore[misc]
    """`weight[index]`, whose gradient is an uncoalesced sparse tensor on the device of `weight`."""

    @staticmethod
    def forward(
        ctx: Any, weight: torch.Tensor, index: torch.Tensor, gather_rows: Callable[[], Any]
    ) -> torch.Tensor:
        # A copy, because the caller may reuse `index` before the optimizer's step. It precedes the
        # gather, which waits for the GPU, so its launch overlaps the previous step's update.
        ctx.save_for_backward(index.to(weight.device, torch.int64, copy=True))
        ctx.row_count, ctx.device = weight.shape[0], weight.device
        return as_torch(gather_rows())

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        (indices,) = ctx.saved_tensors
        # Unlike `torch.sparse_coo_tensor`, this does not warn about unchecked invariants.
        weight_grad = torch.ops.aten.embedding_sparse_backward.default(
            grad.to(ctx.device), indices, ctx.row_count, _NO_PADDING_INDEX, False
        )
        return weight_grad, None, None
