"""Makes a NumPy array read-only while the library holds copies of its rows.

NumPy has no version counter, so a write would leave those copies stale without any notification.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._shared_guard import ReleaseFunction, SharedGuard, is_guarded

#: The offset of `flags` in `PyArrayObject`, which is the same in NumPy 1 and 2.
_FLAGS_OFFSET = object.__basicsize__ + 6 * ctypes.sizeof(ctypes.c_void_p)
_NPY_ARRAY_WRITEABLE = 0x400
#: A bit of `flags` that NumPy does not use, but copies to views. It tells a locked array and the
#: views taken from it from an array that is read-only for another reason.
_LOCKED_FLAG = 1 << 20
#: The offset of the `Py_buffer` in a `PyMemoryViewObject`. It has 80 bytes, and a pointer follows.
_BUFFER_OFFSET = memoryview.__basicsize__ - 88


class _Buffer(ctypes.Structure):
    """The first fields of `Py_buffer`."""

    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("buf", "obj", "len", "itemsize")),
        ("readonly", ctypes.c_int),
    )


def iterate_bases(array: Any) -> Iterator[Any]:
    """Yield `array`, then each object along its chain of `base` attributes."""
    while array is not None:
        yield array
        can_have_base = isinstance(array, np.ndarray) or hasattr(array, "__array_interface__")
        array = getattr(array, "base", None) if can_have_base else None


def list_array_bases(array: Any) -> list[np.ndarray[Any, Any]]:
    """Return the NumPy arrays among `iterate_bases(array)`."""
    return [base for base in iterate_bases(array) if isinstance(base, np.ndarray)]


def _view_flags(array: np.ndarray[Any, Any]) -> ctypes.c_int:
    return ctypes.c_int.from_address(id(array) + _FLAGS_OFFSET)


def set_writeable(array: np.ndarray[Any, Any], *, is_writeable: bool) -> None:
    """Lock or unlock `array` through its flags. `setflags` cannot unlock foreign memory."""
    flags = _view_flags(array)
    other_flags = flags.value & ~(_NPY_ARRAY_WRITEABLE | _LOCKED_FLAG)
    flags.value = other_flags | (_NPY_ARRAY_WRITEABLE if is_writeable else _LOCKED_FLAG)


def _unlock_array(array: np.ndarray[Any, Any]) -> None:
    if _view_flags(array).value & _LOCKED_FLAG:
        set_writeable(array, is_writeable=True)


def _lock_array(array: np.ndarray[Any, Any]) -> ReleaseFunction:
    if array.flags.writeable:
        set_writeable(array, is_writeable=False)
    return functools.partial(_unlock_array, array)


def lock_array_writes(array: np.ndarray[Any, Any]) -> list[SharedGuard]:
    """Make `array` and its bases read-only while the returned guards are alive."""
    # The caller could make a read-only array that owns its memory writeable.
    return [
        SharedGuard(id(base), functools.partial(_lock_array, base))
        for base in list_array_bases(array)
        if base.flags.writeable or base.flags.owndata or is_guarded(id(base))
    ]


def get_memoryview_address(view: memoryview) -> int:
    """Return the address of the first item, or 0 if `view` is empty or has been released."""
    try:
        return int(_Buffer.from_address(id(view) + _BUFFER_OFFSET).buf) if view.nbytes else 0
    except ValueError:
        return 0


def lock_memoryview_writes(view: memoryview) -> list[SharedGuard]:
    """Make `view` read-only while the returned guards are alive."""

    def set_readonly(is_readonly: bool) -> None:
        _Buffer.from_address(id(view) + _BUFFER_OFFSET).readonly = is_readonly

    def acquire() -> ReleaseFunction:
        set_readonly(True)
        return functools.partial(set_readonly, False)

    return [SharedGuard(id(view), acquire)] if not view.readonly or is_guarded(id(view)) else []


def has_inherited_lock(array: np.ndarray[Any, Any]) -> bool:
    """Return whether `array` is read-only because it was taken from a locked array."""
    flags = _view_flags(array).value & (_LOCKED_FLAG | _NPY_ARRAY_WRITEABLE)
    return flags == _LOCKED_FLAG and not is_guarded(id(array))


def is_write_locked(array: Any) -> bool:
    """Return whether `lock_array_writes` has locked `array`, or the array that it is a view of."""
    if not isinstance(array, np.ndarray) or array.flags.writeable:
        return False
    has_locked_flag = bool(_view_flags(array).value & _LOCKED_FLAG)
    return has_locked_flag and any(is_guarded(id(base)) for base in iterate_bases(array))


def bypass_write_lock(array: Any) -> Any:
    """Return a writeable view if `is_write_locked(array)`, or else `array`."""
    if not is_write_locked(array):
        return array
    view = np.asarray(array).view()
    set_writeable(view, is_writeable=True)
    return view


def keep_read_only(array: np.ndarray[Any, Any]) -> None:
    """Leave `array` read-only when its lock ends."""
    _view_flags(array).value &= ~_LOCKED_FLAG
