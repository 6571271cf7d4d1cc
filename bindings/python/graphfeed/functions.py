"""Direct access to the library's function table, which C, C++ and Python hosts share."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ._frameworks import ArrayContext, infer_context
from ._native import HANDLE_WRAPPERS, NativeObject, call_function, lookup_function

_LIST_FUNCTIONS = lookup_function("registry._CAPI_ListFunctions")
_REGISTER_FUNCTION = lookup_function("registry._CAPI_RegisterFunction")


class Function(NativeObject):
    """A callable from `get_function`, or one that a library function returned."""

    __slots__ = ("_address_or_handle", "_name")

    def __init__(self, address_or_handle: object, name: str | None = None) -> None:
        # A table entry has an address and a name. A returned function has only a handle.
        self._address_or_handle, self._name = address_or_handle, name

    @property
    def _handle(self) -> Any:
        # A table entry has no handle, so as an argument it is packed as a Python callable.
        return self.__call__ if self._name else self._address_or_handle

    def __call__(self, *args: object) -> Any:
        """Call the function.

        Args:
            *args: None, bools, numbers, strings, arrays, lists, dicts with string keys, library
                objects or callables, as the signature in `describe_functions` specifies.

        Returns:
            The function's result, with arrays in the framework of the arguments.

        Raises:
            Error: The subclass that corresponds to the function's failure.
        """
        context = infer_context(args)
        framework, gpu_index = context
        if gpu_index is None and framework.get_current_stream and "torch" in sys.modules:
            # An opaque handle among `args` may be on a GPU. The call must then use torch's stream.
            cuda = sys.modules["torch"].cuda
            if cuda.is_initialized():
                context = ArrayContext(framework, cuda.current_device())
        return context.call_function(self._address_or_handle, *args)

    def __repr__(self) -> str:
        return f"Function({self._name!r})" if self._name else "Function()"


HANDLE_WRAPPERS["function"] = Function


def get_function(name: str) -> Function:
    """Look up an entry of the function table.

    Args:
        name: The full name, such as "rows._CAPI_Gather".

    Returns:
        The callable entry.

    Raises:
        BadValueError: The table has no entry `name`.
        BadTypeError: `name` is not a string, or contains NUL.

    Example:
        >>> import graphfeed as gf
        >>> gf.get_function("registry._CAPI_Echo")([1, "two"])
        [1, 'two']
    """
    return Function(lookup_function(name), name)


def describe_functions() -> dict[str, dict[str, str]]:
    """Describe the entries of the function table.

    Returns:
        By name, a dict with the entry's `signature` and `summary`.
    """
    return {entry.pop("name"): entry for entry in call_function(_LIST_FUNCTIONS)}


def list_functions() -> list[str]:
    """List the entries of the function table.

    Returns:
        Their names, sorted.
    """
    return list(describe_functions())


def register_function(
    name: str,
    function: Callable[..., object],
    *,
    signature: str | None = None,
    summary: str | None = None,
) -> None:
    """Add an entry to the function table, which any host in the process can then call.

    Args:
        name: A name that the table does not have yet.
        function: The implementation. It receives host arrays as NumPy arrays, and GPU arrays as
            `Tensor`s. An exception from it becomes the cause of the caller's error.
        signature: The signature that `describe_functions` reports.
        summary: The summary that `describe_functions` reports.

    Raises:
        BadValueError: `name` is already registered.
        BadTypeError: `function` is not callable.
    """
    call_function(_REGISTER_FUNCTION, name, function, {"signature": signature, "summary": summary})
