"""What a model puts between and after its layers: activations and jumping knowledge."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..errors import BadValueError


def normalize_name(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(" ", "")


def create_activation(
    act: str | Callable[[Tensor], Tensor] | None, options: Mapping[str, Any] | None
) -> Callable[[Tensor], Tensor] | None:
    """Return `act`, or the module of `torch.nn` that it names."""
    if not isinstance(act, str):
        return act
    class_names = {name.lower(): name for name in torch.nn.modules.activation.__all__}
    class_name = (class_names | {"swish": "SiLU"}).get(normalize_name(act))
    if class_name is None:
        raise BadValueError(f'act is {act!r}; it must name an activation of torch.nn, like "relu"')
    activation: Callable[[Tensor], Tensor] = getattr(torch.nn, class_name)(**(options or {}))
    return activation


class JumpingKnowledge(Module):  # type: ignore[misc]
    """Combines the outputs of all layers: by "cat", "max", or attention from an "lstm"."""

    def __init__(self, mode: str, width: int, layer_count: int) -> None:
        super().__init__()
        self.mode = mode
        if mode == "lstm":
            state_width = layer_count * width // 2
            self.lstm = torch.nn.LSTM(width, state_width, bidirectional=True, batch_first=True)
            self.att = torch.nn.Linear(2 * state_width, 1)

    def reset_parameters(self) -> None:
        for module in self.children():
            module.reset_parameters()

    def forward(self, layer_outputs: list[Tensor]) -> Tensor:
        if self.mode == "cat":
            return torch.cat(layer_outputs, 1)
        sequences = torch.stack(layer_outputs, 1)
        if self.mode == "max":
            return sequences.max(1).values
        weights = self.att(self.lstm(sequences)[0]).softmax(1)
        return (sequences * weights).sum(1)
