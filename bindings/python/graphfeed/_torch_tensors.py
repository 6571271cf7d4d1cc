"""Converts arrays to torch tensors, and validates tensors of IDs. This module imports torch."""

from __future__ import annotations

from typing import Any

import torch

from .errors import BadTypeError, OutOfRangeError


def as_torch(array: Any) -> torch.Tensor:
    """Return a torch tensor that shares the memory of `array`."""
    return array if torch.is_tensor(array) else torch.from_dlpack(array)


def check_integer_dtype(ids: torch.Tensor, name: str) -> None:
    if ids.numel() and (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool):
        raise BadTypeError(f"{name} has dtype {ids.dtype}; IDs must be integers")


def as_torch_index(index: Any, name: str = "index") -> torch.Tensor:
    """Return the IDs in `index` as a contiguous int64 tensor on the same device."""
    # A NumPy array is copied, because torch accepts neither read-only arrays nor negative strides.
    ids = as_torch(index.copy() if hasattr(index, "__array_interface__") else index)
    check_integer_dtype(ids, name)
    return ids.long().contiguous()


def check_index_range(ids: torch.Tensor, row_count: int, name: str = "index") -> None:
    invalid_ids = ids[(ids < 0) | (ids >= row_count)]
    if len(invalid_ids):
        raise OutOfRangeError(
            f"{name} has the ID {invalid_ids[0]}, but the table has {row_count} rows"
        )
