"""Selects how an operation runs: directly, through torch's autograd, or under a tracer.

This module imports no framework. The modules for torch and JAX are imported on first use.
"""

# The frameworks are untyped here, and `typing.cast` would add a Python call to each operation.
# mypy: warn-return-any=False

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import torch_tensor_classes
from ._borrowing import Borrower
from ._grad_mode import check_no_grad, needs_grad
from ._operators import Operator
from .errors import BadValueError


def is_traced_by_torch(array: Any) -> bool:
    """Return whether torch is tracing a program, or a CUDA graph captures the work on `array`."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    try:
        if torch.compiler.is_compiling():
            return True
    except AttributeError:  # torch is older than 2.3, and is used only eagerly.
        return False
    # These detect `torch.jit.trace` and `make_fx`, which would record a result as a constant.
    if torch._C._is_tracing() or torch._C._len_torch_dispatch_stack():
        return True
    return getattr(array, "is_cuda", False) and torch._C._cuda_isCurrentStreamCapturing()


def is_traced_by_jax(arrays: Sequence[Any]) -> bool:
    """Return whether a JAX transformation traces one of `arrays`."""
    jax = sys.modules.get("jax")
    return jax is not None and any(isinstance(array, jax.core.Tracer) for array in arrays)


def is_untracked(x: Any, weights: Any, nodes: Any) -> bool:
    """Return whether these are NumPy arrays or torch tensors that nothing traces or differentiates.

    It is a quick test, and may return False for other such arguments.
    """
    array_class = type(x)
    return (
        not is_traced_by_torch(x)
        and (
            array_class is np.ndarray or (array_class in torch_tensor_classes and not needs_grad(x))
        )
        and (weights is None or (type(weights) is array_class and not needs_grad(weights)))
        and (nodes is None or type(nodes) is array_class)
    )


def generate_seed(like: Any) -> Any:
    """Return a random integer. For a torch tensor it is a tensor on the same device.

    That comes from torch's generator, so `torch.manual_seed` applies, and each replay of a CUDA
    graph gets another value.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(like, torch.Tensor):
        return torch.randint(2**62, (1,), device=like.device)
    return np.random.default_rng().integers(2**62, size=1)


def apply_eagerly(operator: Operator, inputs: Sequence[Any]) -> Any:
    """Run `operator`, through torch's autograd if an input needs a gradient."""
    if isinstance(inputs[0], Borrower):
        description = f"{operator.operation.name} on a {type(inputs[0]).__name__}"
        check_no_grad(inputs[0]._get_source_tensor(), "x", description)
    if not any(map(needs_grad, inputs)):
        return operator.forward(inputs)
    from ._autograd import apply_with_autograd

    return apply_with_autograd(operator, inputs)


def apply_operator(operator: Operator, inputs: Sequence[Any]) -> Any:
    """Run `operator`, or record it in the program that torch or JAX is tracing."""
    if is_traced_by_torch(inputs[0]):
        from ._torch_library import apply_traced

        return apply_traced(operator, inputs, apply_eagerly)
    if "jax" in sys.modules:
        arrays = *inputs, *operator.edges.adjacency, *operator.options.values()
        if is_traced_by_jax(arrays):
            from ._jax_operations import apply_with_callback

            return apply_with_callback(operator, inputs)
    return apply_eagerly(operator, inputs)


def gather_traced(gather_eagerly: Any, table: Any, index: Any, out: Any, dtype: Any) -> Any:
    """Record a gather in the traced program. `gather_eagerly` takes the other four arguments."""
    if is_traced_by_torch(table):
        from ._torch_library import gather_with_operation

        return gather_with_operation(gather_eagerly, table, index, out, dtype)
    if out is not None:
        raise BadValueError("out cannot be written under a JAX transformation; use the result")
    from ._jax_operations import gather_with_callback

    return gather_with_callback(table, index, dtype)
