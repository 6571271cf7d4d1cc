"""Handles the NumPy calls that can write a locked array, or make it writeable."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ._call_hooks import CallHook, hook_method, install_hooks
from ._native import call_function, lookup_function
from ._shared_guard import ReleaseFunction, SharedGuard, is_guarded
from ._write_lock import is_write_locked, keep_read_only, list_array_bases, set_writeable
from .errors import BadValueError

_NOTIFY_WRITE = lookup_function("rows._CAPI_NotifyWrite")

#: For each listener, the `id` of the array that owns its table's memory.
_root_id_by_listener: dict[Callable[[], None], int] = {}


def _create_lock_error(subject: str) -> BadValueError:
    return BadValueError(
        f"{subject} is read-only while a loader or a cache holds its rows; write to it with "
        "graphfeed.scatter"
    )


def _report_unlock(array: np.ndarray[Any, Any]) -> bool:
    """Call the listeners of the memory of `array`. Return whether it has any."""
    root_id = id(list_array_bases(array)[-1])
    listeners = [key for key, value in tuple(_root_id_by_listener.items()) if value == root_id]
    for listener in listeners:
        listener()
    return bool(listeners)


def _prepare_setflags(array: np.ndarray[Any, Any], args: tuple[Any, ...]) -> None:
    """Unlock the bases of a view, since NumPy would refuse to make it writeable."""
    if args and args[0] and is_write_locked(array) and _report_unlock(array):
        for base in filter(is_write_locked, list_array_bases(array)[1:]):
            set_writeable(base, is_writeable=True)


def _check_setflags(array: np.ndarray[Any, Any], _: None) -> None:
    if not array.flags.writeable:
        keep_read_only(array)
    elif is_guarded(id(array)) and not _report_unlock(array):
        set_writeable(array, is_writeable=False)
        raise _create_lock_error("the array")


def _check_ufunc_at(ufunc: np.ufunc, args: tuple[Any, ...]) -> None:
    if args and is_write_locked(args[0]):
        raise _create_lock_error(f"the array of {ufunc.__name__}.at")


def _report_output(_: np.ufunc, output: Any) -> None:
    if is_write_locked(output):
        call_function(_NOTIFY_WRITE, output)


@functools.cache
def _create_hooks(has_torch: bool) -> list[CallHook]:
    """A hook depends on `has_torch`. A ufunc's method gets one if it ignores the read-only flag."""
    hooks = [hook_method(np.ndarray.setflags, before=_prepare_setflags, after=_check_setflags)]
    output = np.zeros(1)
    output.flags.writeable = False
    with contextlib.suppress(ValueError):
        np.add.at(output, [0], 0)
        hooks.append(hook_method(np.ufunc.at, before=_check_ufunc_at))
    for name, args in (("accumulate", ()), ("reduceat", ([0],))):
        with contextlib.suppress(ValueError):
            getattr(np.add, name)(np.zeros(1), *args, out=output)
            hooks.append(hook_method(getattr(np.ufunc, name), after=_report_output))
    return hooks


def guard_lock_overrides() -> SharedGuard:
    """Refuse or report those calls while the returned guard is alive."""
    return SharedGuard(_create_hooks, lambda: install_hooks(_create_hooks("torch" in sys.modules)))


def listen_for_unlocks(table: np.ndarray[Any, Any], listener: Callable[[], None]) -> SharedGuard:
    """Let the caller unlock `table`, which calls `listener`, while the returned guard is alive."""

    def acquire() -> ReleaseFunction:
        _root_id_by_listener[listener] = id(list_array_bases(table)[-1])
        return functools.partial(_root_id_by_listener.__delitem__, listener)

    return SharedGuard(listener, acquire)
