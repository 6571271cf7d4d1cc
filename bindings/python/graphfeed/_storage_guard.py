"""Keeps the allocation of a borrowed torch storage alive."""

from __future__ import annotations

import ctypes
from typing import Any

from ._shared_guard import ReleaseFunction, SharedGuard, is_guarded
from ._storage_layout import view_data_ptr, view_storage_bytes

_TorchDeleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)

#: By the addresses of the `c10::StorageImpl` and its data, the deleter and the context that a guard
#: has removed.
_removed_owners: dict[tuple[int, int], tuple[int, int]] = {}


def get_deleter_and_context(storage: Any) -> tuple[int, int]:
    """Return those that the storage has when no guard is active."""
    data_ptr = view_data_ptr(storage)
    owner = data_ptr.deleter, data_ptr.context
    return _removed_owners.get((storage._cdata, data_ptr.data), owner)


def guard_allocation(storage: Any) -> SharedGuard | None:
    """Keep the current allocation of a torch storage alive while the returned guard is alive.

    `share_memory_()` and `resize_()` give a storage a new allocation and free the old one, even
    while a DLPack consumer holds the tensor. The guard removes the deleter's context from the
    storage, as `DataPtr::release_context` does, so that torch frees nothing. On release it restores
    the context, or calls the deleter itself if the storage has been reallocated.

    Returns:
        The guard, or None for shared memory, which needs none.
    """
    data_ptr = view_data_ptr(storage)
    if storage.device.type == "cpu" and storage.is_shared():
        # torch needs the context to recognize shared memory, which only a resize would free.
        # An export to NumPy marks the storage as not resizable, as it is in other processes.
        if storage.resizable():
            view_storage_bytes(storage).numpy()
        return None
    if not is_guarded((storage._cdata, data_ptr.data)):
        # This materializes a lazy clone, which can move it.
        storage.data_ptr()
    key = storage._cdata, data_ptr.data

    def acquire() -> ReleaseFunction:
        _removed_owners[key] = deleter, context = data_ptr.deleter, data_ptr.context
        data_ptr.context = 0

        def release() -> None:
            del _removed_owners[key]
            # The closure's reference to `storage` keeps `data_ptr` valid.
            if (storage._cdata, data_ptr.data) != key:
                if context:
                    _TorchDeleter(deleter)(context)
            elif data_ptr.deleter == deleter and not data_ptr.context:
                data_ptr.context = context
            # Otherwise CUDA IPC has replaced the deleter. Another process may use the allocation
            # indefinitely, so it is never freed.

        return release

    return SharedGuard(key, acquire)
