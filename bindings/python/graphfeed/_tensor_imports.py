"""Reports each torch tensor that is created on the memory of a NumPy array.

torch ignores NumPy's read-only flag, and such a tensor may be written and freed between two polls.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ._call_hooks import CallHook, hook_callable, hook_method, install_hooks
from ._shared_guard import ReleaseFunction, SharedGuard
from ._storage_layout import get_storage_range, has_overlap

_IMPORTER_NAMES = ("from_numpy", "as_tensor", "asarray", "frombuffer", "Tensor")
_LEGACY_DTYPE_NAMES = ("Double", "Float", "Half", "Long", "Int", "Short", "Char", "Byte", "Bool")

Listener = Callable[[Any], None]
#: The addresses that each listener is interested in.
_addresses_by_listener: dict[Listener, range] = {}


def _report_tensor(_: Any, tensor: Any) -> None:
    if type(tensor) is sys.modules["torch"].Tensor and tensor.is_cpu:
        addresses = get_storage_range(tensor)
        for listener, watched in tuple(_addresses_by_listener.items()):
            if has_overlap(addresses, watched):
                listener(tensor)


@functools.cache
def _create_hooks() -> list[CallHook]:
    torch = sys.modules["torch"]
    names = (*_IMPORTER_NAMES, *(f"{name}Tensor" for name in _LEGACY_DTYPE_NAMES))
    hooks = [hook_callable(getattr(torch, name), after=_report_tensor) for name in names]
    hooks.append(hook_method(torch.Tensor.__base__.new, after=_report_tensor))
    # NumPy exports a read-only array only to a consumer of DLPack 1.0.
    if hasattr(torch._C, "_to_dlpack_versioned"):
        hooks.append(hook_method(torch._C._from_dlpack, after=_report_tensor))
    return hooks


def listen_for_tensors(addresses: range, listener: Listener) -> SharedGuard:
    """Pass each new tensor that overlaps `addresses` to `listener`, while the guard is alive."""

    def acquire() -> ReleaseFunction:
        hook_guards = [SharedGuard(_create_hooks, lambda: install_hooks(_create_hooks()))]
        _addresses_by_listener[listener] = addresses

        def release() -> None:
            del _addresses_by_listener[listener]
            hook_guards.clear()

        return release

    return SharedGuard(listener, acquire)
