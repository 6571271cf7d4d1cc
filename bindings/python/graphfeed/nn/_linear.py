"""The linear map of the layers, and the validation of their sizes."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import Parameter, UninitializedParameter, is_lazy

from ..errors import BadTypeError, BadValueError
from ._customization import is_unmodified


def validate_count(name: str, value: Any, *, allows_lazy: bool = False) -> int:
    """Return `value` as a positive int. With `allows_lazy`, -1 is valid too."""
    try:
        count = operator.index(value)
    except TypeError:
        raise BadTypeError(f"{name} is {value!r}; it must be an integer") from None
    if count < 1 and not (allows_lazy and count == -1):
        raise BadValueError(f"{name} is {count}; it must be 1 or more" + ", or -1" * allows_lazy)
    return count


def validate_probability(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise BadValueError(f"{name} is {value}; it must be from 0 to 1")
    return float(value)


def split_in_channels(in_channels: Any) -> tuple[int, int]:
    """Return the widths of the sources and of the destinations."""
    widths = in_channels if isinstance(in_channels, (tuple, list)) else (in_channels, in_channels)
    if len(widths) != 2:
        raise BadValueError(f"in_channels is {in_channels}; it must be an integer or a pair")
    source_width, destination_width = (
        validate_count("in_channels", width, allows_lazy=True) for width in widths
    )
    return source_width, destination_width


def get_compute_dtype(weight: Tensor) -> torch.dtype:
    """Return the dtype in which a matrix product with `weight` runs."""
    device_type = weight.device.type
    if torch.is_autocast_enabled(device_type) and weight.dtype != torch.float64:
        return torch.get_autocast_dtype(device_type)
    return weight.dtype


def initialize_glorot(weight: Tensor) -> None:
    bound = math.sqrt(6 / (weight.shape[-2] + weight.shape[-1]))
    torch.nn.init.uniform_(weight, -bound, bound)


class Linear(torch.nn.Module):  # type: ignore[misc]
    """A linear map that is initialized as PyG's is. An `in_channels` of -1 is inferred."""

    def __init__(
        self, in_channels: int, out_channels: int, *, bias: bool, uses_glorot: bool = False
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self._uses_glorot = (
            in_channels,
            out_channels,
            uses_glorot,
        )
        self.weight = (
            UninitializedParameter()
            if in_channels == -1
            else Parameter(torch.empty(out_channels, in_channels))
        )
        self.register_parameter("bias", Parameter(torch.zeros(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.in_channels == -1:
            return
        bound = 1 / math.sqrt(self.in_channels)
        if self._uses_glorot:
            initialize_glorot(self.weight)
        else:
            torch.nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            torch.nn.init.uniform_(self.bias, -bound, bound)

    def _materialize_weight(self, in_channels: int) -> None:
        self.in_channels = in_channels
        # The weight outlives the call, so it must not be an inference tensor.
        with torch.inference_mode(False):
            self.weight.materialize((self.out_channels, in_channels))
        self.reset_parameters()

    def get_weight(self, x: Tensor, name: str = "x") -> Tensor:
        """Return the weight for the rows `x`, which the argument `name` holds."""
        if self.in_channels == -1 and x.ndim == 2:
            self._materialize_weight(x.shape[1])
        if x.ndim != 2 or x.shape[1] != self.in_channels:
            raise BadValueError(
                f"{name} has shape {tuple(x.shape)}, but the layer takes rows of "
                f"{self.in_channels} values"
            )
        return self.weight

    def forward(self, x: Tensor) -> Tensor:
        weight = self.get_weight(x)
        return torch.nn.functional.linear(x.to(get_compute_dtype(weight)), weight, self.bias)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # An uninitialized parameter cannot be detached.
        super()._save_to_state_dict(destination, prefix, keep_vars or self.in_channels == -1)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        weight = state_dict.get(prefix + "weight")
        if self.in_channels == -1 and weight is not None:
            if is_lazy(weight):
                return
            self._materialize_weight(weight.shape[1])
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, bias={self.bias is not None}"


def is_weight_product(linear: Any) -> bool:
    """Return whether `linear(x)` is only `x @ linear.weight.T`."""
    return is_unmodified(linear, Linear) and linear.bias is None
