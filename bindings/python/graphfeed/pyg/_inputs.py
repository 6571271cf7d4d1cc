"""Converts the array arguments of the PyG loaders, and reports errors with PyG's names."""

from __future__ import annotations

import array
import re
import reprlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from .._arrays import as_numeric_array, check_node_order
from .._torch_tensors import as_torch, check_integer_dtype
from ..errors import BadTypeError, BadValueError, Error


def convert_to_tensor(value: Any, name: str) -> torch.Tensor:
    """Return a dense `torch.Tensor`. PyG's `EdgeIndex` and `Index` subclasses are unwrapped."""
    if value is None:
        raise BadTypeError(f"{name} is None; it must be an array")
    values = as_numeric_array(value.as_tensor() if hasattr(value, "as_tensor") else value, name)
    if isinstance(values, np.ndarray):
        # A copy is writable and has positive strides, as torch requires.
        values = values.astype(values.dtype.newbyteorder("="), order="C")
    tensor = as_torch(values)
    if tensor.layout is not torch.strided:
        raise BadTypeError(f"{name} has layout {tensor.layout}; it must be a dense tensor")
    return tensor


def _convert_to_int64(tensor: torch.Tensor, name: str) -> torch.Tensor:
    converted = tensor.long()
    if tensor.dtype == torch.uint64 and len(overflowed := converted[converted < 0]):
        raise BadValueError(
            f"{name} has the value {int(overflowed[0]) + 2**64}, which exceeds int64"
        )
    return converted


def _convert_ids(ids: torch.Tensor, name: str) -> torch.Tensor:
    """Return `ids` as int32 if they have that dtype, and otherwise as int64."""
    check_integer_dtype(ids, name)
    return ids if ids.dtype == torch.int32 else _convert_to_int64(ids, name)


def convert_edge_index(value: Any, name: str) -> torch.Tensor:
    """Return an int32 or int64 tensor of shape (2, edges)."""
    edge_index = convert_to_tensor(value, name)
    if edge_index.dim() != 2 or len(edge_index) != 2:
        raise BadValueError(
            f"{name} has shape {tuple(edge_index.shape)}; it must have shape (2, num_edges)"
        )
    return _convert_ids(edge_index, name)


def _flatten_column(tensor: torch.Tensor, name: str) -> torch.Tensor:
    if tensor.dim() == 0 or tensor.numel() != len(tensor):
        raise BadValueError(f"{name} has shape {tuple(tensor.shape)}; it must be 1-D")
    return tensor.flatten()


def convert_input_nodes(value: Any, node_count: int) -> torch.Tensor:
    """Return 1-D node IDs, or a boolean mask with an element for each node."""
    if value is None:
        return torch.arange(node_count)
    nodes = _flatten_column(convert_to_tensor(value, "input_nodes"), "input_nodes")
    if nodes.dtype != torch.bool:
        ids = _convert_ids(nodes, "input_nodes")
        # A 1-byte dtype is kept, because the loader uses it to detect a mask passed as IDs.
        return nodes if nodes.element_size() == 1 else ids
    check_node_order(value, "input_nodes")
    if len(nodes) != node_count:
        raise BadValueError(
            f"input_nodes is a mask of shape {tuple(nodes.shape)}, for {node_count} nodes"
        )
    return nodes


def convert_target_indices(indices: Iterable[Any]) -> Any:
    """Return the indices that a sampler yields, or that a loader is called with, as an array."""
    if isinstance(indices, torch.Tensor):
        check_integer_dtype(indices, "index")
        return indices.long().numpy(force=True)
    try:
        return np.frombuffer(array.array("q", list(indices)), np.int64)
    except (OverflowError, TypeError) as cause:
        raise BadTypeError(f"the indices of a batch must be 64-bit integers: {cause}") from cause


def is_overridden(owner: Any, name: str, base_class: type) -> bool:
    return getattr(getattr(owner, name), "__func__", None) is not getattr(base_class, name)


class TensorState:
    """Compares equal for the same object, unless it is a tensor that has been written since."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self._version = (
            0 if not torch.is_tensor(tensor) or tensor.is_inference() else tensor._version
        )

    def __eq__(self, other: Any) -> bool:
        is_same_tensor = isinstance(other, TensorState) and self._tensor is other._tensor
        return is_same_tensor and self._version == other._version


class _SeedBuffer(threading.local):
    """A scalar to draw seeds into. Allocating one takes longer than the draw."""

    def __init__(self) -> None:
        with torch.inference_mode(False):
            self.tensor = torch.empty((), dtype=torch.long, device="cpu")


_SEED_BUFFER = _SeedBuffer()


def generate_torch_seed(generator: torch.Generator | None = None) -> int:
    """Return a random seed from `generator`, or else from torch's global generator."""
    if generator is None:
        return _SEED_BUFFER.tensor.random_().item()  # type: ignore[no-any-return]
    return int(
        torch.empty((), dtype=torch.long, device=generator.device).random_(generator=generator)
    )


def convert_times(value: Any, name: str) -> torch.Tensor:
    """Return a 1-D int64 tensor. Floats are accepted if they are whole numbers."""
    if type(value) is torch.Tensor and value.dtype is torch.int64 and value.dim() == 1:
        return value
    times = _flatten_column(convert_to_tensor(value, name).detach(), name)
    if times.is_complex() or times.dtype == torch.bool:
        raise BadTypeError(f"{name} has dtype {times.dtype}; times must be integers")
    if times.is_floating_point():
        is_invalid = (times != times.round()) | (times.double().abs() >= 2.0**63)
        if is_invalid.any():
            index = int(is_invalid.nonzero()[0])
            raise BadValueError(
                f"{name}[{index}] is {times[index].item():.9g}; times must be whole numbers, "
                "so use a finer unit"
            )
        if len(times) and times.abs().max() >= 2 / torch.finfo(times.dtype).eps:
            raise BadValueError(
                f"{name} has times up to {times.abs().max().item():.0f}, which {times.dtype} may "
                "have rounded; keep times as integers"
            )
    return _convert_to_int64(times, name)


@contextmanager
def wrap_pyg_errors(name: str, value: Any) -> Iterator[None]:
    """Report an error from PyG's validation of `value` as one that names the parameter."""
    try:
        yield
    except (AssertionError, OverflowError, RuntimeError, TypeError, ValueError) as cause:
        raise BadValueError(f"`{name}` is {reprlib.repr(value)}: {cause}") from cause


@contextmanager
def rename_parameters(names: Mapping[str, str]) -> Iterator[None]:
    """Replace the parameter name at the start of an error's message, if it is a key of `names`."""
    try:
        yield
    except Error as error:
        message = re.sub(r"^\w+", lambda match: names.get(match[0], match[0]), str(error))
        error.args = Error(message).args
        raise
