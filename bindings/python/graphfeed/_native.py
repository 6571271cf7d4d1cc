"""Loads libgraphfeed.so, and registers the Python hooks of its argument packer.

The packer is the part of the library's CPython bridge that converts between Python objects and
`GfValue`s. It handles the common types itself, and calls the hooks for all others.
"""

from __future__ import annotations

import ctypes
import datetime
import os
import re
import reprlib
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from .errors import (
    BadTypeError,
    BadValueError,
    Error,
    ExecutionError,
    InternalError,
    OutOfMemoryError,
    OutOfRangeError,
)

ABI_VERSION = 1
#: `kDLCPU` and `kDLCUDAHost`: pageable and pinned host memory.
DLPACK_HOST_DEVICE_TYPES = (1, 3)
#: The value by which DLPack denotes CUDA's default stream, whose handle is 0.
_DLPACK_DEFAULT_STREAM = 1
#: The largest item size of a dtype that the library copies as raw bytes.
_MAX_OPAQUE_ITEM_BYTES = 65535

_STATUS_EXECUTION_ERROR = 5
#: The keys are the values of `GfStatus`.
_ERROR_CLASS_BY_STATUS: dict[int, type[Error]] = {
    1: BadValueError,
    2: BadTypeError,
    3: OutOfRangeError,
    4: OutOfMemoryError,
    _STATUS_EXECUTION_ERROR: ExecutionError,
    6: InternalError,
}

LIBRARY_PATH = os.environ.get("GRAPHFEED_LIBRARY") or os.path.join(
    os.path.dirname(__file__), "libgraphfeed.so"
)
# PyDLL holds the GIL, which the packer needs. The library releases it while an operation runs.
_library = ctypes.PyDLL(LIBRARY_PATH)
if _library.gf_abi_version() != ABI_VERSION:
    raise ImportError(
        f"{LIBRARY_PATH} has ABI version {_library.gf_abi_version()}, not {ABI_VERSION}"
    )


def bind_symbol(
    name: str, result_type: Any, *parameter_types: Any, library: Any = _library
) -> Callable[..., Any]:
    function: Callable[..., Any] = ctypes.PYFUNCTYPE(result_type, *parameter_types)((name, library))
    return function


def _is_main_interpreter() -> bool:
    current_interpreter, main_interpreter = (
        bind_symbol(name, ctypes.c_void_p, library=ctypes.pythonapi)()
        for name in ("PyInterpreterState_Get", "PyInterpreterState_Main")
    )
    return bool(current_interpreter == main_interpreter)


# Deleters acquire the GIL with PyGILState_Ensure, which deadlocks in a subinterpreter.
if not _is_main_interpreter():
    raise ImportError("graphfeed cannot be imported in a subinterpreter; use the main interpreter")


_gf_func_get = bind_symbol(
    "gf_func_get", ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p)
)
_gf_last_error_message = bind_symbol("gf_last_error_message", ctypes.c_char_p)


class NativeObject:
    """A wrapper of a library object. As an argument, it is packed as its `_handle`."""

    __slots__ = ()
    _handle: Any


#: By type name, "tensor" or "function": what wraps a handle that the library returns.
HANDLE_WRAPPERS: dict[str, Callable[[Any], Any]] = {}
#: By tensor class: a builtin that returns an instance's DLPack capsule. The packer uses it for host
#: tensors instead of `__dlpack__`, which runs Python code for several microseconds.
CAPSULE_EXPORTERS: dict[type, Callable[[Any], Any]] = {}
#: Holds this thread's last exception from a registered function, keyed by its message.
_callback_exceptions = threading.local()
_function_name_by_address: dict[int, str] = {}


def lookup_function(name: str) -> int:
    """Return the address of the function table's entry `name`."""
    if not isinstance(name, str) or "\0" in name:
        raise BadTypeError(f"a function's name must be a string without NUL, got {name!r}")
    pointer = ctypes.c_void_p()
    if status := _gf_func_get(name.encode(errors="replace"), pointer):
        raise _create_error(status, _gf_last_error_message().decode())
    address = pointer.value or 0
    _function_name_by_address[address] = name
    return address


def call_function(function: int, *args: Any) -> Any:
    """Call `function` on the default stream. Host results are NumPy arrays."""
    try:
        return call_bridge(function, args, 0, None, None)
    except Error as error:
        prepend_parameter_name(error, function, args)
        raise


def _find_value_path(container: Any, value: Any, path: str, max_depth: int = 8) -> str | None:
    """Return the path of `value`, such as "features['x']", inside the `container` at `path`."""
    if container is value:
        return path
    children: Iterable[tuple[str, Any]] = ()
    if isinstance(container, Mapping):
        # The keys of these dicts are keyword parameters in Python, so each starts a path.
        is_options = path in ("options", "links", "tables")
        children = (
            (key if is_options else f"{path}[{key!r}]", container[key]) for key in container
        )
    elif isinstance(container, (list, tuple)):
        children = ((f"{path}[{index}]", item) for index, item in enumerate(container))
    paths = (
        _find_value_path(child, value, child_path, max_depth - 1)
        for child_path, child in children
        if max_depth
    )
    return next(filter(None, paths), None)


def prepend_parameter_name(error: Error, function: Any, args: tuple[Any, ...]) -> None:
    """Complete the message of an error from `_create_packing_error`. Other errors are unchanged."""
    if "unpackable_value" not in vars(error):
        return
    value = vars(error).pop("unpackable_value")
    entries = call_function(lookup_function("registry._CAPI_ListFunctions"))
    signatures = {entry["name"]: entry["signature"] for entry in entries}
    parameters = signatures.get(_function_name_by_address.get(function), "").partition(") ->")[0]
    names = re.findall(r"(\w+)\??:", re.sub(r"\{.*?\}", "", parameters))
    names += [f"argument {position}" for position in range(len(names), len(args))]
    paths = (_find_value_path(arg, value, name) for name, arg in zip(names, args, strict=False))
    error.args = Error(f"{next(filter(None, paths), 'an argument')} {error}").args


def _create_packing_error(error_class: type[Error], value: Any, message_suffix: str) -> Error:
    """Return an error about `value`. `prepend_parameter_name` adds the start of its message."""
    error = error_class(message_suffix)
    vars(error)["unpackable_value"] = value
    return error


def _create_error(status: int, message: str) -> BaseException:
    """Hook: return the exception for a failed call."""
    error = _ERROR_CLASS_BY_STATUS[status](message)
    cause: BaseException | None = vars(_callback_exceptions).pop(message, None)
    if cause is not None and not isinstance(cause, Exception):
        # KeyboardInterrupt and SystemExit propagate unchanged.
        return cause
    if cause is not None:
        error.__cause__ = cause
    return error


def _encode_exception(exception: BaseException) -> tuple[int, str]:
    """Hook: return the `GfStatus` and the message for a registered function's exception.

    The exception is saved, so that `_create_error` can set it as the cause.
    """
    prefix = "" if isinstance(exception, Error) else f"{type(exception).__name__}: "
    message = f"{prefix}{exception}".replace("\0", " ")
    # On a native thread, no Python caller would retrieve the exception. It would be freed with the
    # thread's state, where a destructor that acquires the GIL crashes CPython before 3.12.4.
    if sys._getframe().f_back is not None:
        vars(_callback_exceptions).clear()
        vars(_callback_exceptions)[message] = exception
    for status, error_class in _ERROR_CLASS_BY_STATUS.items():
        _, builtin_class = error_class.__bases__
        if isinstance(exception, builtin_class):
            return status, message
    return _STATUS_EXECUTION_ERROR, message


def _wrap_handle(handle: Any, type_name: str, result_converter: Any) -> Any:
    """Hook: return the Python object for a tensor handle or a function handle."""
    wrapper = HANDLE_WRAPPERS[type_name](handle)
    if type_name == "tensor" and callable(result_converter):
        return result_converter(wrapper)
    return wrapper


def _adapt_numpy_array(value: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if type(value) is not np.ndarray and np.ma.is_masked(value):
        raise _create_packing_error(BadValueError, value, "has masked entries; fill or remove them")
    array = np.asarray(value)
    if array.dtype.hasobject or not 0 < array.dtype.itemsize <= _MAX_OPAQUE_ITEM_BYTES:
        raise _create_packing_error(
            BadTypeError, value, f"has dtype {array.dtype}, whose items are not numbers or bytes"
        )
    if array.dtype.kind in "iufc" and not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
        # A write to this copy would not reach `value`.
        array.flags.writeable = False
    return array


def _export_dlpack_capsule(value: Any, stream: int) -> Any:
    array = value.detach() if getattr(value, "requires_grad", False) else value
    try:
        is_on_host = array.__dlpack_device__()[0] in DLPACK_HOST_DEVICE_TYPES
        options = {} if is_on_host else {"stream": stream or _DLPACK_DEFAULT_STREAM}
        try:
            return array.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # The producer predates DLPack 1.0.
            return array.__dlpack__(**options)
    except (BufferError, RuntimeError, TypeError, ValueError) as cause:
        raise _create_packing_error(
            BadTypeError, value, f"is a {type(array).__name__} that DLPack cannot share: {cause}"
        ) from cause


def _adapt_argument(value: Any, stream: int) -> Any:
    """Hook: convert `value` to a type that the packer supports."""
    if isinstance(value, NativeObject):
        return value._handle
    if isinstance(value, np.ndarray):
        return _adapt_numpy_array(value)
    if isinstance(value, (datetime.timedelta, datetime.date, np.timedelta64, np.datetime64)):
        raise _create_packing_error(
            BadTypeError, value, f"is {value!r}; give it as an integer, in the unit of the times"
        )
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, (int, np.integer)):
        if not -(2**63) <= int(value) < 2**63:
            raise _create_packing_error(
                BadValueError, value, f"is {value}, which does not fit in 64 bits"
            )
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, (float, np.floating)):
        return float(value)
    # From NumPy 2.6, the scalars above have this attribute too.
    if hasattr(value, "__dlpack__"):
        return _export_dlpack_capsule(value, stream)
    if isinstance(value, (list, tuple, range)):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if callable(value):
        return value
    description = f"{reprlib.repr(value)}, a {type(value).__name__}"
    raise _create_packing_error(
        BadTypeError, value, f"is {description}, which graphfeed cannot take"
    )


_numpy_core = (
    sys.modules.get("numpy._core._multiarray_umath") or sys.modules["numpy.core._multiarray_umath"]
)
# `gf_python_init` reads the items by position.
_hook_tuple = (
    _adapt_argument,
    _wrap_handle,
    _create_error,
    _encode_exception,
    "__dlpack_c_exchange_api__",  # The class attribute that holds DLPack's C exchange API.
    "__array_struct__",  # The attribute that holds NumPy's array interface struct.
    _numpy_core._ARRAY_API,  # The capsule of NumPy's C API.
    CAPSULE_EXPORTERS,
)
_initialize_bridge = bind_symbol("gf_python_init", ctypes.c_void_p, ctypes.py_object)
if not (_builtins_address := _initialize_bridge(_hook_tuple)):
    raise ImportError("graphfeed needs CPython, with its C API exported")
#: `(function, args, stream, result_converter, deferred_key)`: returns the function's result.
#: `ArrayContext.call_function` and `Framework` describe the last two.
call_bridge: Callable[[Any, tuple[Any, ...], int, Any, str | None], Any]
#: `(tensor_handle, is_versioned)`: returns a DLPack capsule.
export_capsule: Callable[[Any, bool], Any]
#: `(roots, address_ranges, reported_classes, skipped_classes, max_visit_count)`: returns the arrays
#: in those ranges, once for each reference, and the instances of `reported_classes`.
search_heap: Callable[..., list[Any]]
#: `entry_points.rs` describes these three.
set_storage_probe: Callable[[int, tuple[Any, ...] | None], None]
poll_storage_probe: Callable[[int], int | None]
register_call_hook: Callable[[int, int, tuple[Any, Any, Any]], int]
(
    call_bridge,
    export_capsule,
    search_heap,
    set_storage_probe,
    poll_storage_probe,
    register_call_hook,
) = ctypes.cast(_builtins_address, ctypes.py_object).value
