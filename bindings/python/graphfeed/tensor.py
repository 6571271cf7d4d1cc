"""graphfeed's own array type, and the synchronization of results across CUDA streams."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np

from ._arrays import as_array
from ._borrowing import Borrower, borrow_array
from ._frameworks import GRAPHFEED, ArrayContext, DeviceObject, infer_context
from ._grad_mode import check_no_grad
from ._native import HANDLE_WRAPPERS, call_function, export_capsule, lookup_function
from ._record_stream import record_stream_use
from .errors import BadTypeError, BadValueError
from .typing import ArrayLike, DeviceLike, StreamLike, SupportsDLPack

_ECHO = lookup_function("registry._CAPI_Echo")
_SYNCHRONIZE_STREAM = lookup_function("device._CAPI_Synchronize")
_TENSOR_TO = lookup_function("tensor._CAPI_To")
_DESCRIBE_TENSOR = lookup_function("tensor._CAPI_Describe")
_WAIT_EVENT = lookup_function("event._CAPI_Wait")
_SYNCHRONIZE_EVENT = lookup_function("event._CAPI_Synchronize")
_IS_EVENT_DONE = lookup_function("event._CAPI_IsDone")

#: The `stream` argument of a DLPack consumer that does its own synchronization.
_DLPACK_NO_SYNCHRONIZATION = -1
_DLPACK_CPU = 1
_DLPACK_CUDA = 2


class BaseArray(Borrower):
    """The base class of `Tensor` and `FeatureTable`."""

    __slots__ = ()

    @abstractmethod
    def _get_metadata(self, key: str) -> Any: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return tuple(self._get_metadata("shape"))

    @property
    def dtype(self) -> str:
        """The name of the element type, such as "int32"."""
        return str(self._get_metadata("dtype"))

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return str(self._get_metadata("device"))


class Tensor(BaseArray):
    """An array on the host or on a GPU, which any DLPack consumer imports without a copy.

    A GPU result has this type if no argument of the call belongs to a framework with GPU arrays.

    Args:
        array: The array whose memory the tensor shares.

    Raises:
        BadTypeError: `array` cannot be exported through DLPack.
        BadValueError: `array` requires a gradient.

    Example:
        >>> import graphfeed as gf
        >>> import numpy as np
        >>> gf.Tensor(np.zeros((2, 3), np.float32))
        Tensor(shape=(2, 3), dtype=float32, device=cpu)
    """

    __slots__ = ("_metadata",)
    _metadata: dict[str, Any] | None

    def __init__(self, array: ArrayLike) -> None:
        array = as_array(array, "array")
        if not hasattr(array, "__dlpack__"):
            raise BadTypeError(f"array must be an array, got {type(array).__name__}")
        check_no_grad(array, "array", "a Tensor")
        context = infer_context((array,))
        if context.gpu_index is not None and context.framework is not GRAPHFEED:
            # A Tensor is used on the default stream, which does not wait for the framework's.
            context.call_function(_SYNCHRONIZE_STREAM, f"cuda:{context.gpu_index}")
        self._metadata = None
        self._borrowed, native_tensor = borrow_array(array, "array")
        self._unchecked_handle = native_tensor._handle

    @classmethod
    def _from_handle(cls, handle: Any) -> Tensor:
        tensor = cls.__new__(cls)
        tensor._unchecked_handle, tensor._borrowed, tensor._metadata = handle, None, None
        return tensor

    def _get_metadata(self, key: str) -> Any:
        self._metadata = self._metadata or call_function(_DESCRIBE_TENSOR, self._handle)
        return self._metadata[key]

    @property
    def _context(self) -> ArrayContext:  # type: ignore[override]
        gpu_index = None if self.device == "cpu" else self.__dlpack_device__()[1]
        return ArrayContext(GRAPHFEED, gpu_index)

    def to(self, device: DeviceLike) -> Tensor:
        """Move the tensor to a device.

        Args:
            device: "cpu", "cuda" or "cuda:N".

        Returns:
            A tensor on `device`. It shares this tensor's memory if that is already there.

        Raises:
            BadValueError: `device` is not a valid device name.
            ExecutionError: `device` is a GPU, and CUDA is unavailable.
        """
        tensor: Tensor = self._context.call_function(_TENSOR_TO, self._handle, str(device))
        return tensor

    def _create_export(self) -> Tensor:
        return self._borrowed.create_export() if self._borrowed and self.device == "cpu" else self

    def numpy(self) -> np.ndarray[Any, Any]:
        """Convert the tensor to NumPy.

        Returns:
            A view of a host tensor, or a copy of a GPU tensor.

        Raises:
            BadTypeError: NumPy lacks the dtype, as for bfloat16.
        """
        if self._borrowed is not None and (view := self._borrowed.get_source_view()) is not None:
            return view
        if self.device == "cpu":
            array = call_function(_ECHO, self._create_export())
        else:
            array = call_function(_TENSOR_TO, self, "cpu")
        if not isinstance(array, np.ndarray):
            raise BadTypeError(f"NumPy has no dtype {self.dtype}")
        return array

    def tolist(self) -> Any:
        """Convert the tensor to Python values.

        Returns:
            Nested lists of numbers, or one number for a 0-D tensor.

        Raises:
            BadTypeError: NumPy lacks the dtype, as for bfloat16.
        """
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        array = self.numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def __len__(self) -> int:
        if not self.shape:
            raise BadTypeError("a scalar has no length")
        return self.shape[0]

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device == "cpu":
            return _DLPACK_CPU, 0
        return _DLPACK_CUDA, int(self.device.removeprefix("cuda:"))

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or tuple(dl_device or self.__dlpack_device__()) != self.__dlpack_device__():
            raise BufferError("a Tensor supports neither `copy` nor another `dl_device`; use `to`")
        if stream != _DLPACK_NO_SYNCHRONIZATION and self.device != "cpu":
            record_stream(self, stream or 0)
        is_versioned = max_version is not None and max_version[0] >= 1
        try:
            return export_capsule(self._create_export()._handle, is_versioned)
        except BadValueError as cause:
            raise BufferError(str(cause)) from cause

    def __reduce__(self) -> tuple[Any, ...]:
        if self.device == "cpu":
            return Tensor, (self.numpy(),)
        return Tensor.to, (self.to("cpu"), self.device)

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"


HANDLE_WRAPPERS["tensor"] = Tensor._from_handle


def record_stream(array: SupportsDLPack, stream: StreamLike) -> None:
    """Make a GPU result safe to use on another stream.

    `stream` waits until `array` is ready, and the memory of `array` is not reused before the work
    on `stream` has finished.

    Args:
        array: A result of graphfeed, in any framework.
        stream: A torch or CuPy stream, or a `CUstream` handle.

    Raises:
        BadTypeError: `stream` is none of those.
    """
    consumer_stream = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(consumer_stream, int):
        raise BadTypeError(
            f"stream must be a torch or CuPy stream or a handle, got {type(stream).__name__}"
        )
    (_, get_current_stream), gpu_index = infer_context((array,))
    producer_stream = 0
    if gpu_index is not None and get_current_stream:
        producer_stream = get_current_stream(gpu_index)
    record_stream_use(array, producer_stream, consumer_stream, wait=True)


class Event(DeviceObject):
    """Marks the completion of the work that `start_fetch` enqueued on a side stream."""

    __slots__ = ("_context", "_handle")

    def __init__(self, handle: object, context: ArrayContext) -> None:
        # `handle` is None if no work was enqueued.
        self._handle, self._context = handle, context

    def wait(self) -> None:
        """Make the current stream wait for the work, without blocking the calling thread."""
        if self._handle is not None:
            self._context.call_function(_WAIT_EVENT, self._handle)

    def synchronize(self) -> None:
        """Block the calling thread until the work has completed."""
        if self._handle is not None:
            call_function(_SYNCHRONIZE_EVENT, self._handle)

    def is_done(self) -> bool:
        """Query the event without blocking.

        Returns:
            Whether the work has completed.
        """
        return self._handle is None or bool(call_function(_IS_EVENT_DONE, self._handle))
