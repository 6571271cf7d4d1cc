"""Tests whether torch's autograd tracks a value, without importing torch."""

from __future__ import annotations

import sys
from typing import Any

from .errors import BadValueError

_FORWARD_AD_MODULE = "torch.autograd.forward_ad"


def has_tangent(tensor: Any) -> bool:
    """Return whether a torch tensor is a dual tensor of forward-mode differentiation."""
    return sys.modules[_FORWARD_AD_MODULE].unpack_dual(tensor).tangent is not None


def needs_grad(value: Any) -> bool:
    """Return whether a result computed from `value` needs a derivative, in either mode."""
    requires_grad = getattr(value, "requires_grad", None)
    if requires_grad is None or (forward_ad := sys.modules.get(_FORWARD_AD_MODULE)) is None:
        return False
    if requires_grad and sys.modules["torch"].is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and has_tangent(value)


def check_no_grad(value: Any, name: str, operation: str) -> None:
    """Raise if the argument `name` needs a derivative, which `operation` does not have."""
    if needs_grad(value):
        raise BadValueError(
            f"{name} requires a gradient, which {operation} cannot propagate; "
            "detach it, or call this under torch.no_grad()"
        )
