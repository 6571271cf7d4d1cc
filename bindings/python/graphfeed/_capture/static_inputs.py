"""Copies of a step's arguments at fixed addresses, which its CUDA graphs read."""

from __future__ import annotations

from typing import Any

import torch

from .._batch_tree import flatten_tree, unflatten_tree
from .._loaded_batch import LoadedBatch
from .._padded_batch import PaddedBatch
from ..errors import BadTypeError
from .recording import CaptureError


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


class StepInputs:
    """The arguments of one call.

    Attributes:
        tensors: Every tensor in the arguments.
        structure: The containers and the constants around them.
        buffer: The allocation of a padded batch, of which most of `tensors` are views.
        loader_token: Identifies the loader of that batch.
        layout: For each tensor, its shape, its dtype, its offset in `buffer` or -1, and whether it
            requires a gradient.
    """

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tensors: list[torch.Tensor] = []
        self.structure = flatten_tree((args, kwargs), is_tensor, self.tensors)
        batch = args[0] if args and isinstance(args[0], PaddedBatch) else None
        buffer: Any = batch and batch._buffer
        self.loader_token = batch and batch._loader_token
        self.buffer: torch.Tensor | None = buffer if is_tensor(buffer) else None
        start, size = (0, 0) if self.buffer is None else (buffer.data_ptr(), buffer.shape[0])
        layout = []
        for tensor in self.tensors:
            offset = tensor.data_ptr() - start
            is_view = 0 <= offset < size and tensor.is_contiguous()
            layout.append(
                (tensor.shape, tensor.dtype, offset if is_view else -1, tensor.requires_grad)
            )
        self.layout = tuple(layout)

    def validate(self, args: tuple[Any, ...], device: torch.device) -> None:
        if any(
            isinstance(value, LoadedBatch) and not isinstance(value, PaddedBatch) for value in args
        ):
            raise CaptureError("the batch's shapes vary; create its loader with static_shapes=True")
        for tensor in self.tensors:
            if tensor.device != device:
                raise CaptureError(f"its arguments are on {tensor.device} and on {device}")
            if tensor.requires_grad:
                raise CaptureError(
                    "an array of its arguments requires a gradient; read a learnt table inside the "
                    "step, as in embedding(batch.nodes)"
                )
        try:
            hash(self.structure)
        except TypeError as error:
            raise BadTypeError(
                f"a captured step takes a padded batch, tensors and constants, but got an {error}"
            ) from None


class StaticInputs:
    """Tensors with the layout of some `StepInputs`."""

    def __init__(self, inputs: StepInputs) -> None:
        self._structure = inputs.structure
        self._tensors = []
        self._separate_indices = []
        # The tensors outlive the call, so they must not be inference tensors.
        with torch.inference_mode(False):
            self._buffer = None if inputs.buffer is None else torch.empty_like(inputs.buffer)
            for index, (tensor, (shape, dtype, offset, _)) in enumerate(
                zip(inputs.tensors, inputs.layout, strict=True)
            ):
                if self._buffer is None or offset < 0:
                    self._tensors.append(torch.empty_like(tensor))
                    self._separate_indices.append(index)
                else:
                    view = self._buffer[offset : offset + tensor.nbytes]
                    self._tensors.append(view.view(dtype).view(shape))

    def copy_from(self, inputs: StepInputs) -> None:
        if self._buffer is not None:
            self._buffer.copy_(inputs.buffer)
        for index in self._separate_indices:
            self._tensors[index].copy_(inputs.tensors[index])

    def build_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return new containers around the tensors, which the step function may modify."""
        args, kwargs = unflatten_tree(self._structure, iter(self._tensors))
        return args, kwargs
