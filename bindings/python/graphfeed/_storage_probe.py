"""Arms the probes of `storage_probe.rs`, which report that torch handed out a writable pointer."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any, NamedTuple

from ._native import poll_storage_probe, set_storage_probe
from ._shared_guard import ReleaseFunction, SharedGuard
from ._storage_layout import POINTER_BYTES, view_data_ptr

#: From a storage's `DataPtr`, the offset of the word with its boolean fields. The device and the
#: size precede it.
_FLAGS_OFFSET = 5 * POINTER_BYTES


class _StorageLayout(NamedTuple):
    """As in `storage_probe.rs`."""

    check_flag_offset: int
    materializer_offset: int | None
    cow_deleter: int


def _read_layout(tensor: Any) -> _StorageLayout | None:
    """Compare the storage of a new `tensor` before and after torch makes it copy-on-write."""
    data_ptr = view_data_ptr(tensor.untyped_storage())
    flags_address = ctypes.addressof(data_ptr) + _FLAGS_OFFSET
    flags = (ctypes.c_uint8 * POINTER_BYTES).from_address(flags_address)
    next_word = ctypes.c_size_t.from_address(flags_address + POINTER_BYTES)
    original_flags, original_word = bytes(flags), next_word.value
    sys.modules["torch"]._lazy_clone(tensor)
    indices = [index for index, byte in enumerate(original_flags) if flags[index] != byte]
    if len(indices) != 1:
        return None
    has_materializer = original_word == 0 != next_word.value
    materializer_offset = _FLAGS_OFFSET + POINTER_BYTES if has_materializer else None
    return _StorageLayout(_FLAGS_OFFSET + indices[0], materializer_offset, data_ptr.deleter)


class StorageProbe:
    """Counts the polls before which torch has handed out a writable pointer to `storage`."""

    def __init__(self, storage: Any, layout: _StorageLayout) -> None:
        key = ctypes.addressof(view_data_ptr(storage))

        def arm() -> ReleaseFunction:
            set_storage_probe(key, (storage.nbytes(), *layout))
            # The closure's reference to `storage` keeps the probe's fields valid.
            return lambda: set_storage_probe(ctypes.addressof(view_data_ptr(storage)), None)

        self._guard = SharedGuard(key, arm)
        self.poll_access_count = functools.partial(poll_storage_probe, key)


@functools.cache
def _find_layout() -> _StorageLayout | None:
    torch = sys.modules["torch"]
    if not hasattr(torch, "_lazy_clone") or not hasattr(torch._C, "_data_address"):
        return None
    with (
        torch._C._DisableTorchDispatch(),
        torch._C._DisableFuncTorch(),
        torch._C.DisableTorchFunction(),
    ):
        if (layout := _read_layout(torch.zeros(1, device="cpu"))) is None:
            return None
        tensor, access_counts = torch.zeros(1, device="cpu"), []
        probe = StorageProbe(tensor.untyped_storage(), layout)
        for operation in (torch.clone, torch.zero_, torch.clone, torch.Tensor.data_ptr):
            operation(tensor)
            access_counts.append(probe.poll_access_count())
    return layout if access_counts == [0, 1, 1, 2] else None


def can_probe_storages() -> bool:
    """Return whether probes work with this torch, as they do from version 2.4."""
    return _find_layout() is not None


def create_probe(storage: Any) -> StorageProbe | None:
    layout = _find_layout()
    return None if layout is None else StorageProbe(storage, layout)


def view_check_flag(storage: Any) -> ctypes.c_bool:
    """Return the live flag that an armed probe sets, and that an access clears."""
    layout = _find_layout()
    if layout is None:
        return ctypes.c_bool()
    address = ctypes.addressof(view_data_ptr(storage)) + layout.check_flag_offset
    return ctypes.c_bool.from_address(address)
