"""The calls inside a step that also run for each replay: those of optimizers and schedulers.

They read and write Python values, such as a learning rate or a step count, so a step's CUDA graph
is split at each of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from .cuda_graphs import GraphBuilder
from .fused_update import SlicedAdamMode
from .host_state import get_fingerprint

#: The attributes through which a `GradScaler` passes its tensors to a fused optimizer.
_GRAD_SCALER_ATTRIBUTES = ("grad_scale", "found_inf")
#: The steps for which an optimizer's options must be constant before its update is captured.
_STABLE_STEP_COUNT = 3


class GradientAssignment:
    """The `grad` of some parameters at one point of a capture. A call assigns them again."""

    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        self.gradients = [(parameter, parameter.grad) for parameter in parameters]

    def __call__(self) -> None:
        for parameter, gradient in self.gradients:
            if parameter.grad is not gradient:
                parameter.grad = gradient


def list_parameters(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def get_optimizer_options(optimizer: torch.optim.Optimizer) -> list[Any]:
    """Return the fingerprint of each option, such as `lr`, of each parameter group."""
    return [
        len(value) if name == "params" else get_fingerprint(value)
        for group in optimizer.param_groups
        for name, value in group.items()
    ]


def _can_capture_update(optimizer: torch.optim.Optimizer, device: torch.device) -> bool:
    """Return whether `optimizer.step` has no effect other than its kernels."""
    has_hooks = (
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or _global_optimizer_pre_hooks
        or _global_optimizer_post_hooks
    )
    optimizer_class = type(optimizer)
    if has_hooks or not optimizer_class.__module__.startswith("torch.optim."):
        return False
    has_device_step_count = all(
        "capturable" in group and (group["capturable"] or group.get("fused"))
        for group in optimizer.param_groups
    )
    return (has_device_step_count or optimizer_class is torch.optim.SGD) and all(
        parameter.device == device and (parameter.grad is None or not parameter.grad.is_sparse)
        for parameter in list_parameters(optimizer)
    )


class OptimizerStep:
    """Repeats `optimizer.step()` on the gradients of a capture.

    While the optimizer's options are constant, and its state is on the GPU, the update is a CUDA
    graph of its own. Otherwise the optimizer runs as it does without a capture, so every schedule
    and every optimizer gives its usual result.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, device: torch.device) -> None:
        self._optimizer, self._device = optimizer, device
        self._assign_gradients = GradientAssignment(list_parameters(optimizer))
        self._scaler_tensors = {
            name: value
            for name, value in vars(optimizer).items()
            if name in _GRAD_SCALER_ATTRIBUTES
        }
        self._snapshot: list[Any] = []
        self._stable_step_count = 0
        self._replay_update: Callable[[], None] | None = None

    def _take_snapshot(self) -> list[Any]:
        optimizer = self._optimizer
        snapshot = get_optimizer_options(optimizer)
        snapshot += (
            len(optimizer._optimizer_step_pre_hooks),
            len(optimizer._optimizer_step_post_hooks),
        )
        for state in optimizer.state.values():
            snapshot += [value.data_ptr() for value in state.values() if torch.is_tensor(value)]
        return snapshot

    def _run_update(self) -> None:
        vars(self._optimizer).update(self._scaler_tensors)
        try:
            self._optimizer.step()
        finally:
            for name in self._scaler_tensors:
                delattr(self._optimizer, name)

    def _capture_update(self) -> Callable[[], None] | None:
        # A fused update is capturable in any case, but torch checks the option.
        groups = [group for group in self._optimizer.param_groups if group.get("fused")]
        groups = [group for group in groups if group.get("capturable") is False]
        for group in groups:
            group["capturable"] = True
        try:
            with GraphBuilder(self._device) as builder:
                builder.begin_graph()
                with SlicedAdamMode():
                    self._run_update()
                return builder.end_graph()
        finally:
            for group in groups:
                group["capturable"] = False

    def __call__(self) -> None:
        self._assign_gradients()
        if self._stable_step_count >= 0:
            snapshot = self._take_snapshot()
            if snapshot != self._snapshot:
                self._snapshot, self._stable_step_count, self._replay_update = snapshot, 0, None
            if self._replay_update is not None:
                self._replay_update()
                return
            self._stable_step_count += 1
            if not _can_capture_update(self._optimizer, self._device):
                self._stable_step_count = -1
            elif self._stable_step_count == _STABLE_STEP_COUNT:
                # `end_graph` replays the graph once, which is this step's update.
                self._replay_update = self._capture_update()
                return
        self._run_update()
