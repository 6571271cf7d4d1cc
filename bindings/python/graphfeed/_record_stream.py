"""Extends torch's `Tensor.record_stream` to tensors that graphfeed allocated.

torch ignores that call for memory from another allocator. The method is therefore wrapped, and the
wrapper forwards such memory to graphfeed's pool.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from ._native import call_bridge, lookup_function
from ._storage_layout import view_storage_bytes

_RECORD_STREAM = lookup_function("tensor._CAPI_RecordStream")
_ECHO = lookup_function("registry._CAPI_Echo")


def _return_unchanged(tensor: Any) -> Any:
    return tensor


def record_stream_use(
    array: Any, producer_stream: int, consumer_stream: int, *, wait: bool
) -> None:
    """Delay the reuse of the memory of `array` until `consumer_stream` has finished with it.

    `array` is ready on `producer_stream`. With `wait`, `consumer_stream` also waits for it.
    """
    tensor = call_bridge(_ECHO, (array,), producer_stream, _return_unchanged, None)
    call_bridge(_RECORD_STREAM, (tensor, {"wait": wait}), consumer_stream, None, None)


@functools.cache
def patch_torch_record_stream() -> None:
    """Wrap `torch.Tensor.record_stream`, once for the process."""
    torch = sys.modules["torch"]
    original_record_stream = torch.Tensor.record_stream

    # `s` is torch's name for the stream parameter, which callers may pass by keyword.
    @functools.wraps(original_record_stream)
    def record_stream(tensor: Any, s: Any) -> None:
        original_record_stream(tensor, s)
        is_builtin_class = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if not (is_builtin_class and tensor.is_cuda and tensor.layout is torch.strided):
            return
        # A storage from torch's allocator is resizable.
        storage = tensor.untyped_storage()
        if storage.resizable() or not storage.nbytes() or torch.cuda.is_current_stream_capturing():
            return
        stream = torch.cuda.Stream(
            stream_id=s.stream_id, device_index=s.device_index, device_type=s.device_type
        )
        storage_bytes = view_storage_bytes(storage)
        current_stream = torch.cuda.current_stream(tensor.device).cuda_stream
        record_stream_use(storage_bytes, current_stream, stream.cuda_stream, wait=False)

    torch.Tensor.record_stream = record_stream
