"""The entry point for torch programs. Importing this module imports torch.

`graphfeed.torch.spmm` is `graphfeed.spmm`, which supports autograd for torch tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

# Loads the autograd functions at import time instead of in the first differentiable call.
from . import _autograd  # noqa: F401
from ._capture.captured_step import CapturedStep
from .aggregation import spmm
from .errors import BadTypeError

__all__ = ["capture_step", "spmm"]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def capture_step(step_function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Make a training step replay from CUDA graphs, which saves the cost of launching its kernels.

    Every call runs exactly one step, with the results of `step_function`. The first calls run the
    function, and the next one also captures it. It is captured again when a shape changes, or a
    Python value that it reads, such as a module's `training`. Optimizers and learning-rate
    schedulers need no special options, and a scheduler may step inside or outside the function.
    For a batch on the CPU, the result only calls `step_function`.

    Args:
        step_function: Runs the forward pass, the backward pass and the optimizer. It takes a batch
            of a loader with `static_shapes=True`, and optionally tensors on the same GPU and
            constants. It must not wait for the GPU, or modify Python variables.

    Returns:
        A function with the same parameters. On a GPU, its result holds detached copies of the
        tensors that `step_function` returns. It raises an `ExecutionError` that names the cause if
        the step cannot be captured.

    Raises:
        BadTypeError: `step_function` is not callable.
    """
    if not callable(step_function):
        raise BadTypeError(f"step_function must be callable, got {type(step_function).__name__}")
    return CapturedStep(step_function)
