"""Lists the variables of running frames, at which `_alias_search.py` starts."""

from __future__ import annotations

import inspect
import os
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

_SUSPENDABLE_FLAGS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_PACKAGE_PREFIX = os.path.dirname(__file__) + os.sep
#: The directory of the standard library, and the paths of frozen modules.
_STANDARD_PREFIXES = (os.path.dirname(os.__file__) + os.sep, "<frozen")
#: Whether a frame can use its caller's reference to an argument.
_CAN_BORROW_ARGUMENTS = sys.version_info >= (3, 14)


def iterate_frames(
    frame: types.FrameType | None,
    skipped_globals: dict[str, Any],
    *,
    includes_libraries: bool = True,
) -> Iterator[types.FrameType]:
    """Yield `frame` and its callers, except those of the module that has `skipped_globals`."""
    while frame is not None:
        path = frame.f_code.co_filename
        is_library = "-packages/" in path or path.startswith(_STANDARD_PREFIXES)
        if frame.f_globals is not skipped_globals and (
            includes_libraries or not is_library or path.startswith(_PACKAGE_PREFIX)
        ):
            yield frame
        frame = frame.f_back


def _read_variables(frame: types.FrameType) -> dict[str, Any]:
    """Return the variables of a function's frame, without extending their lifetimes."""
    snapshot, code = frame.f_locals, frame.f_code
    names = code.co_varnames + code.co_cellvars + code.co_freevars
    variables = {name: snapshot[name] for name in names if name in snapshot}
    # Before Python 3.13 the frame keeps this dict, which `locals()` and debuggers share.
    if type(snapshot) is dict and sys.getrefcount(snapshot) == 3 and frame.f_trace is None:
        for name in variables:
            del snapshot[name]
    return variables


def list_roots(frames: Iterable[types.FrameType]) -> tuple[list[Any], list[Any]]:
    """Return the namespaces and variables of `frames`, as two lists.

    The second has the variables whose references may be shared with another frame or a scope.
    """
    roots: list[Any] = []
    shared_variables = {}
    for frame in frames:
        code = frame.f_code
        if not code.co_filename.startswith(_PACKAGE_PREFIX):
            roots.append(frame.f_globals)
        if not code.co_flags & inspect.CO_OPTIMIZED:
            roots.append(frame.f_locals)
            continue
        cell_names = code.co_cellvars + code.co_freevars
        for name, value in _read_variables(frame).items():
            if _CAN_BORROW_ARGUMENTS or code.co_flags & _SUSPENDABLE_FLAGS or name in cell_names:
                shared_variables[id(value)] = value
            else:
                roots.append(value)
    return roots, list(shared_variables.values())
