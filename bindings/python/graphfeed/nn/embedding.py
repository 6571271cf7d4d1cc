"""A learnable table of rows, in CPU, GPU or pinned memory, with sparse gradients."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from .._arrays import as_numeric_array
from .._embedding_tables import (
    SparseGather,
    allocate_pinned_table,
    find_host_table,
    get_stored_table,
    map_to_gpu,
)
from .._grad_mode import needs_grad
from .._torch_tensors import as_torch, as_torch_index, check_index_range
from .._tracing import is_traced_by_torch
from ..errors import BadTypeError, BadValueError, ExecutionError
from ..rows import gather
from ..typing import ArrayLike
from ._customization import has_hooks

__all__ = ["Embedding"]


def _convert_size(size: Any, name: str) -> int:
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise BadTypeError(f"{name} is {size!r}; it must be an integer")
    if size < 1:
        raise BadValueError(f"{name} is {size}; it must be at least 1")
    return operator.index(size)


def _allocate_weight(shape: tuple[int, int], device: Any, *, pinned: bool) -> torch.Tensor:
    if not pinned:
        return torch.empty(shape, dtype=torch.float32, device=device)
    gpu = torch.device("cuda" if device is None else device)
    if gpu.type != "cuda":
        raise BadValueError(f"device is {device!r}, but pinned=True needs a GPU to read the table")
    if not torch.cuda.is_available():
        raise ExecutionError("pinned is True, but torch cannot use a GPU")
    return map_to_gpu(allocate_pinned_table(shape, gpu), gpu)


def _is_transformed(index: Any) -> bool:
    """Return whether a transformation needs torch's own lookup, as it cannot run a library call."""
    if torch.compiler.is_compiling():
        # torch has `is_exporting` from version 2.7.
        is_exporting = getattr(torch.compiler, "is_exporting", bool)()
        return torch.is_tensor(index) and (is_exporting or not torch.is_grad_enabled())
    is_traced = torch.jit.is_tracing() or torch._C._are_functorch_transforms_active()
    return isinstance(index, torch.fx.Proxy) or (is_traced and torch.is_tensor(index))


class Embedding(torch.nn.Embedding):  # type: ignore[misc]
    """A float32 table with a learnable row for each node, initialized from N(0, 1).

    It subclasses `torch.nn.Embedding`, and has the same `state_dict`. Its gradient is sparse,
    so train it with an optimizer of `graphfeed.optim`. A loader accepts it in `features` and
    `edge_features`, and then yields its current output with a gradient. If one of torch's options
    is assigned, such as `padding_idx` or `max_norm`, torch's own lookup computes the rows.

    Args:
        row_count: The number of rows.
        width: The number of values in a row.
        device: The device of the table and of the rows that it returns.
        pinned: Whether the table is in pinned host memory, from which the GPU `device` reads it.
            `weight` is then a CUDA tensor over that memory, and uses no GPU memory.

    Raises:
        BadTypeError: `row_count` or `width` is not an integer.
        BadValueError: `row_count` or `width` is below 1, or `pinned` is passed with a CPU `device`.
        ExecutionError: `pinned` is passed without a GPU.
        OutOfMemoryError: The driver cannot pin the table.

    Example:
        >>> from graphfeed.nn import Embedding
        >>> Embedding(1000, 16)([3, 7, 3]).shape
        torch.Size([3, 16])
    """

    def __init__(
        self,
        row_count: int,
        width: int,
        *,
        device: torch.device | str | int | None = None,
        pinned: bool = False,
    ) -> None:
        shape = _convert_size(row_count, "row_count"), _convert_size(width, "width")
        weight = _allocate_weight(shape, device, pinned=pinned)
        super().__init__(*shape, sparse=True, _weight=weight)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls,
        embeddings: torch.Tensor,
        freeze: bool = True,
        *,
        device: torch.device | str | int | None = None,
        pinned: bool = False,
    ) -> Embedding:
        """Create an embedding from a copy of a table.

        Args:
            embeddings: The initial rows, of shape (row_count, width).
            freeze: Whether the table is excluded from training, which is torch's default too.
            device, pinned: As in the constructor. The default is the device of `embeddings`.

        Returns:
            The new module.

        Raises:
            BadValueError: `embeddings` does not have 2 dimensions.
        """
        rows = torch.as_tensor(embeddings).detach()
        if rows.dim() != 2:
            raise BadValueError(f"embeddings has shape {tuple(rows.shape)}; it needs 2 dimensions")
        device = rows.device if device is None and not pinned else device
        embedding = cls(*rows.shape, device=device, pinned=pinned)
        embedding.weight.requires_grad_(not freeze).detach().copy_(rows)
        return embedding

    @property
    def is_pinned(self) -> bool:
        """Whether the table is in pinned host memory."""
        return find_host_table(self.weight) is not None

    def _get_stored_weight(self) -> torch.Tensor | None:
        """Return `weight`, or None if a parametrization or an option changes its rows."""
        has_options = self.padding_idx is not None or self.max_norm is not None
        if has_options or self.scale_grad_by_freq or not self.sparse:
            return None
        return self._parameters.get("weight")

    def _get_loader_table(self) -> torch.Tensor | None:
        """Return `weight` if gathering its rows equals a call of the module, and otherwise None."""
        is_overridden = getattr(self.forward, "__func__", None) is not Embedding.forward
        return None if has_hooks(self) or is_overridden else self._get_stored_weight()

    def forward(self, index: ArrayLike) -> torch.Tensor:
        """Compute `weight[index]`.

        Args:
            index: Row indices of any integer dtype and shape, on any device.

        Returns:
            The rows, of shape `(*index.shape, width)`. They are on a GPU if `weight` or `index` is.

        Raises:
            OutOfRangeError: An index is negative, or not below `row_count`.
            BadTypeError: `index` is not integer.
        """
        if _is_transformed(index):
            return super().forward(index)
        return self._look_up_rows(index)

    # A library call cannot be traced, and a compiled graph has no sparse gradients.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _look_up_rows(self, index: Any) -> torch.Tensor:
        ids = index if torch.is_tensor(index) else as_torch_index(as_numeric_array(index, "index"))
        if (weight := self._get_stored_weight()) is None:
            return self._look_up_with_torch(as_torch_index(ids))
        if weight.is_cuda:
            ids = ids.to(weight.device)
        # A gather from a host tensor synchronizes the stream, which a capture does not allow.
        is_capturing = weight.is_cuda and torch.cuda.is_current_stream_capturing()
        table = weight.detach() if is_capturing else get_stored_table(weight)
        return self._attach_gradient(ids, functools.partial(gather, table, ids))

    def _look_up_with_torch(self, ids: torch.Tensor) -> torch.Tensor:
        if not is_traced_by_torch(ids):
            check_index_range(ids, self.num_embeddings)
        weight = self.weight
        # The backward pass of a parametrization needs a dense gradient.
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        rows = torch.nn.functional.embedding(
            ids.to(weight.device), weight, *options, self.sparse and weight.is_leaf
        )
        return rows.to(ids.device) if ids.is_cuda else rows

    def _attach_gradient(self, index: torch.Tensor, gather_rows: Callable[[], Any]) -> torch.Tensor:
        """Return the result of `gather_rows`, which is `weight[index]`, with its gradient."""
        if not needs_grad(self.weight):
            return as_torch(gather_rows())
        return SparseGather.apply(self.weight, index, gather_rows)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.is_pinned and not keep_vars:
            # `torch.load` would restore a CUDA tensor to GPU memory.
            torch.cuda.synchronize(self.weight.device)
            destination[prefix + "weight"] = get_stored_table(self.weight).detach()

    def extra_repr(self) -> str:
        """Describe the module's arguments.

        Returns:
            The text between the parentheses of `repr`.
        """
        return f"{self.num_embeddings}, {self.embedding_dim}" + ", pinned=True" * self.is_pinned
