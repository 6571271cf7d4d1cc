"""Detects changes that a user makes to a module, so that none of them is silently ignored."""

from __future__ import annotations

from typing import Any, ClassVar

from torch.nn import Module
from torch.nn.modules import module as torch_module

from ..errors import BadTypeError


def has_hooks(module: Module) -> bool:
    """Return whether calling `module` runs a hook of its own or a global one."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_backward_pre_hooks
        or torch_module._global_backward_hooks
    )


def is_unmodified(module: Any, *classes: type) -> bool:
    """Return whether calling `module` runs only the `forward` of one of `classes`.

    Only then may a fused kernel replace the call. A parametrization changes the module's class,
    and pruning and `spectral_norm` register a hook.
    """
    return type(module) in classes and not (has_hooks(module) or "forward" in module.__dict__)


class RestrictedModule(Module):  # type: ignore[misc]
    """Rejects overrides of, and assignments to, the PyG extension points that it does not use."""

    _unsupported_names: ClassVar[tuple[str, ...]] = ()
    #: The end of the error message.
    _alternative: ClassVar[str] = ""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in cls._unsupported_names:
            if hasattr(cls, name):
                raise cls._create_unsupported_error(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._unsupported_names:
            raise self._create_unsupported_error(name)
        super().__setattr__(name, value)

    @classmethod
    def _create_unsupported_error(cls, name: str) -> BadTypeError:
        return BadTypeError(
            f"{cls.__name__}.{name} would have no effect in graphfeed.nn; {cls._alternative}"
        )


class BaseConv(RestrictedModule):
    """A layer whose kernel does the work of PyG's `MessagePassing`."""

    _unsupported_names = (
        "aggr_module",
        "aggregate",
        "edge_update",
        "edge_updater",
        "flow",
        "message",
        "message_and_aggregate",
        "node_dim",
        "propagate",
        "update",
    )
    _alternative = "the layer is not a MessagePassing, so override forward or use PyG's layer"
