"""Captures one call of a step function, as CUDA graphs and the host calls between them."""

from __future__ import annotations

import contextlib
import functools
import random
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..errors import ExecutionError
from .cuda_graphs import GraphBuilder
from .host_calls import GradientAssignment, OptimizerStep, get_optimizer_options
from .host_state import HostState

_LIBRARY_DIRECTORIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]))
_MAX_CAUSE_LENGTH = 120


class CaptureError(ExecutionError):
    """A step cannot be captured."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"step_function cannot be captured: {cause}")


def _describe_failure(error: Exception) -> str:
    """Return the cause of `error`, with the innermost line of the user's code that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_DIRECTORIES)]
    frame = (user_frames or frames)[-1]
    location = f"{Path(frame.filename).name}:{frame.lineno}"
    if any(frame.filename.endswith("grad_scaler.py") for frame in frames):
        return f"{location} uses a GradScaler, which needs an optimizer with fused=True"
    if "synchroniz" in str(error):
        return (
            f"{location} waits for the GPU, as .item(), print, a condition on a tensor, indexing "
            "by a mask and a copy from the host do; move that outside the step"
        )
    return f"{location} raised: {str(error).partition(chr(10))[0][:_MAX_CAUSE_LENGTH]}"


def _get_host_random_states() -> dict[str, Any]:
    _, numpy_keys, *numpy_position = np.random.get_state()
    return {
        "Python's random": random.getstate(),
        "numpy.random": (np.asarray(numpy_keys).tobytes(), numpy_position),
        "torch's CPU generator": torch.get_rng_state().tolist(),
    }


def _reset_gradient_accumulator(parameter: torch.Tensor) -> None:
    """Detach `parameter` from an autograd graph of an uncaptured step that is still referenced.

    The node that accumulates its gradient would run on the stream of that step. torch creates a new
    node after the parameter's dtype has changed.
    """
    data, gradient = parameter.data, parameter.grad
    other_dtype = torch.float32 if data.dtype == torch.float64 else torch.float64
    parameter.data = data.new_empty(0, dtype=other_dtype)
    parameter.data = data
    parameter.grad = gradient


class Recording:
    """One captured call. Creating it runs that call, so no step is lost or repeated.

    Attributes:
        result: The function's result, whose tensors each replay overwrites.
    """

    def __init__(self, function: Callable[[], Any], state: HostState, device: torch.device) -> None:
        self._state, self._device = state, device
        self._actions: list[Callable[[], Any]] = []
        self._builder = GraphBuilder(device)
        #: The number of optimizer and scheduler calls in progress, which may be nested.
        self._host_call_depth = 0
        self._optimizer_options: list[Any] = []
        self._random_states: dict[str, Any] = {}
        #: Assigns the gradients as of the start of the current graph.
        self._restore_gradients = GradientAssignment(state.parameters)
        self._entry_gradients = self._restore_gradients.gradients
        #: The gradients that existed before the call, and that it accumulates into.
        self._accumulated_gradients: list[tuple[torch.Tensor, torch.Tensor]] = []
        for parameter in state.parameters:
            if parameter.requires_grad and parameter.device == device:
                _reset_gradient_accumulator(parameter)
        try:
            with self._builder, self._intercept_host_calls():
                self._begin_graph()
                self.result = function()
                self._end_graph()
        except BaseException as error:
            # The gradients of a discarded graph were never computed.
            self._restore_gradients()
            if isinstance(error, RuntimeError) and not isinstance(
                error, CaptureError | torch.OutOfMemoryError
            ):
                raise CaptureError(_describe_failure(error)) from error
            raise

    def replay(self) -> None:
        for parameter, gradient in self._accumulated_gradients:
            if parameter.grad is not gradient:
                gradient.copy_(parameter.grad)
        for action in self._actions:
            action()

    def _list_optimizer_options(self) -> list[Any]:
        return [get_optimizer_options(optimizer) for optimizer in self._state.optimizers]

    def _begin_graph(self) -> None:
        self._optimizer_options = self._list_optimizer_options()
        self._random_states = _get_host_random_states()
        self._builder.begin_graph()

    def _end_graph(self) -> None:
        if self._list_optimizer_options() != self._optimizer_options:
            raise CaptureError(
                "it changes an optimizer's param_groups; use a torch.optim.lr_scheduler, or change "
                "them outside the step"
            )
        for name, random_state in _get_host_random_states().items():
            if random_state != self._random_states[name]:
                raise CaptureError(f"it draws from {name}; draw random numbers on the GPU")
        if (replay := self._builder.end_graph()) is not None:
            self._actions.append(replay)
        self._accumulated_gradients += [
            (parameter, gradient)
            for parameter, gradient in self._entry_gradients
            if gradient is not None and parameter.grad is gradient
        ]
        self._entry_gradients = []
        self._restore_gradients = GradientAssignment(self._state.parameters)
        self._actions.append(self._restore_gradients)

    def _enter_host_call(self, create_action: Callable[[], Callable[[], Any]]) -> None:
        self._host_call_depth += 1
        if self._host_call_depth == 1:
            self._end_graph()
            self._actions.append(create_action())

    def _exit_host_call(self, *_: Any) -> None:
        self._host_call_depth -= 1
        if self._host_call_depth == 0:
            self._begin_graph()

    def _enter_optimizer_step(
        self, optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        if any(argument is not None for argument in (*args[1:], *kwargs.values())):
            raise CaptureError("it passes a closure to optimizer.step; call backward before step")
        self._enter_host_call(lambda: OptimizerStep(optimizer, self._device))

    def _run_scheduler_step(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        action = functools.partial(step, *args, **kwargs)
        self._enter_host_call(lambda: action)
        action()
        self._exit_host_call()

    @contextlib.contextmanager
    def _intercept_host_calls(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(register_optimizer_step_pre_hook(self._enter_optimizer_step))
            stack.enter_context(register_optimizer_step_post_hook(self._exit_host_call))
            for scheduler in self._state.schedulers:
                scheduler.step = functools.partial(self._run_scheduler_step, scheduler.step)
                stack.callback(delattr, scheduler, "step")
            yield
