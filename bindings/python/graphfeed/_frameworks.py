"""Infers a call's framework and GPU from its arguments.

The framework determines the CUDA stream of the call and the array type of its results. This module
imports no framework: it reads one from `sys.modules` once it receives one of its arrays.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._native import call_bridge
from ._record_stream import patch_torch_record_stream
from .errors import BadValueError, Error

_ALIGN = _native.lookup_function("tensor._CAPI_Align")


class Framework(NamedTuple):
    """An array library that can receive results."""

    #: None for NumPy, a DLPack exchange API capsule, or a function that converts a `Tensor`. The
    #: function may be paired with a builtin that converts the DLPack capsule of a host tensor.
    result_converter: Any
    #: Maps a GPU index to the current stream. None if the framework has no GPU arrays.
    get_current_stream: Callable[[int], int] | None


NUMPY = Framework(None, None)
#: Results are `graphfeed.Tensor`s, and calls use the default stream.
GRAPHFEED = Framework(lambda tensor: tensor, lambda gpu_index: 0)
#: The entries "torch", "cupy" and "jax" are added on first use.
_framework_by_name: dict[str, Framework] = {}


class ArrayContext(NamedTuple):
    """The framework and the device of an array, or of a call."""

    framework: Framework
    #: None for the host.
    gpu_index: int | None

    def call_function(self, function: Any, *args: Any, deferred_key: str | None = None) -> Any:
        """Call `function` on the framework's current stream, and return the framework's arrays.

        An array that a dict of the result has only under `deferred_key`, an interned string, is not
        converted. It is returned as a handle, which any function accepts as an array.
        """
        framework, gpu_index = self
        stream = 0
        if gpu_index is not None and framework.get_current_stream is not None:
            stream = framework.get_current_stream(gpu_index)
        try:
            return call_bridge(function, args, stream, framework.result_converter, deferred_key)
        except Error as error:
            _native.prepend_parameter_name(error, function, args)
            raise

    def with_device(self, device: str) -> ArrayContext:
        """Return the context for "cpu" or "cuda:N".

        If the framework does not serve that device, NumPy replaces it on the host, and
        `graphfeed.Tensor` on a GPU.
        """
        framework = self.framework
        if device == "cpu":
            is_gpu_only = framework is GRAPHFEED or framework is _framework_by_name.get("cupy")
            return NUMPY_CONTEXT if is_gpu_only else ArrayContext(framework, None)
        gpu_index = int(device.removeprefix("cuda:"))
        return ArrayContext(framework if framework.get_current_stream else GRAPHFEED, gpu_index)


NUMPY_CONTEXT = ArrayContext(NUMPY, None)
#: Returns every array as a `graphfeed.Tensor`, on the host too.
TENSOR_CONTEXT = ArrayContext(GRAPHFEED, None)


class DeviceObject(_native.NativeObject):
    """A library object that has a framework and a device, which `infer_context` reads."""

    __slots__ = ()
    _context: ArrayContext


#: Returns the context of an instance of one class, or None if instances have no device.
_ContextGetter = Callable[[Any], ArrayContext | None]


def _create_torch_getter() -> _ContextGetter:
    torch = sys.modules["torch"]
    result_converter = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if result_converter is None:  # torch is older than 2.10.
        result_converter = torch.from_dlpack, torch._C._from_dlpack
        _native.CAPSULE_EXPORTERS[torch.Tensor] = torch._C._to_dlpack
    get_current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    framework = _framework_by_name.setdefault(
        "torch", Framework(result_converter, get_current_stream)
    )
    if framework.get_current_stream:
        patch_torch_record_stream()
    host_context = ArrayContext(framework, None)
    get_gpu_context = functools.cache(lambda gpu_index: ArrayContext(framework, gpu_index))
    return lambda tensor: get_gpu_context(tensor.get_device()) if tensor.is_cuda else host_context


def _create_dlpack_getter(framework: Framework) -> _ContextGetter:
    def get_context(array: Any) -> ArrayContext:
        device_type, device_index = array.__dlpack_device__()
        if device_type in _native.DLPACK_HOST_DEVICE_TYPES:
            return NUMPY_CONTEXT if framework is GRAPHFEED else ArrayContext(framework, None)
        return ArrayContext(framework, device_index)

    return get_context


def _check_jax_downcast(tensor: Any) -> None:
    """Raise if JAX's implicit cast from 64 to 32 bits would change a value of `tensor`."""
    if tensor.dtype not in ("int64", "uint64", "float64", "complex128"):
        return
    jax_dtype = sys.modules["jax"].dtypes.canonicalize_dtype(tensor.dtype)
    if jax_dtype == tensor.dtype:
        return
    values = tensor.numpy()
    with np.errstate(over="ignore"):
        # `values == values` exempts NaN.
        is_changed = (values.astype(jax_dtype) != values) & (values == values)
    if is_changed.any():
        raise BadValueError(
            f"a result has the {tensor.dtype} value {values[is_changed][0]}, which JAX would "
            f"narrow to {jax_dtype}; set jax_enable_x64, or pass {jax_dtype} arrays"
        )


def _convert_to_jax(tensor: Any) -> Any:
    _check_jax_downcast(tensor)
    # XLA requires aligned memory, and a heterogeneous batch's arrays are views at any offset.
    return sys.modules["jax.numpy"].from_dlpack(TENSOR_CONTEXT.call_function(_ALIGN, tensor))


def _create_context_getter(value_class: type) -> _ContextGetter:
    packages = {base.__module__.partition(".")[0] for base in value_class.__mro__}
    if issubclass(value_class, DeviceObject):
        return lambda device_object: device_object._context
    # An Arrow array is converted to NumPy, and its `__dlpack_device__` raises for some dtypes.
    if issubclass(value_class, np.ndarray) or "pyarrow" in packages:
        return lambda array: NUMPY_CONTEXT
    if not hasattr(value_class, "__dlpack__") or issubclass(value_class, np.generic):
        return lambda value: None
    if "torch" in packages:
        return _create_torch_getter()
    if "cupy" in packages:
        cupy = sys.modules["cupy"]
        framework = Framework(
            cupy.from_dlpack, lambda gpu_index: cupy.cuda.get_current_stream(gpu_index).ptr
        )
        return _create_dlpack_getter(_framework_by_name.setdefault("cupy", framework))
    if packages & {"jax", "jaxlib"}:
        framework = Framework(_convert_to_jax, GRAPHFEED.get_current_stream)
        return _create_dlpack_getter(_framework_by_name.setdefault("jax", framework))
    return _create_dlpack_getter(GRAPHFEED)


class _ContextGetterCache(dict[type, _ContextGetter]):
    def __missing__(self, value_class: type) -> _ContextGetter:
        return self.setdefault(value_class, _create_context_getter(value_class))


#: By class: the function that returns an instance's context.
context_getters = _ContextGetterCache()


def infer_context(inputs: Iterable[Any]) -> ArrayContext:
    """Return the context of a call on `inputs`.

    In order of priority, it is that of the first framework array on a GPU, of the first graphfeed
    object on a GPU, or of the first host array. In the second case, results are torch tensors if
    the first host array is one.
    """
    host_context = graphfeed_gpu_context = None
    for value in inputs:
        context = context_getters[type(value)](value)
        if context is None:
            continue
        if context.gpu_index is None:
            host_context = host_context or context
        elif context.framework is GRAPHFEED:
            graphfeed_gpu_context = graphfeed_gpu_context or context
        else:
            return context
    if graphfeed_gpu_context and host_context:
        framework = host_context.framework
        if framework is _framework_by_name.get("torch") and framework.get_current_stream:
            return ArrayContext(framework, graphfeed_gpu_context.gpu_index)
    return graphfeed_gpu_context or host_context or NUMPY_CONTEXT


def infer_pair_context(first: Any, second: Any) -> ArrayContext:
    """Return `infer_context((first, second))`, with a fast path for equal contexts."""
    context = context_getters[type(first)](first)
    if context is not None and context is context_getters[type(second)](second):
        return context
    return infer_context((first, second))


def is_jax_array(array: Any) -> bool:
    return infer_context((array,)).framework is _framework_by_name.get("jax")
