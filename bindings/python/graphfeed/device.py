"""GPU availability, and the library's memory pools."""

from __future__ import annotations

from ._native import call_function, lookup_function

_COUNT_GPUS = lookup_function("device._CAPI_CountGpus")
_MEMORY_STATS = lookup_function("device._CAPI_MemoryStats")
_EMPTY_CACHE = lookup_function("device._CAPI_EmptyCache")


def cuda_available() -> bool:
    """Check for a usable GPU. This initializes the CUDA driver, if one is installed.

    Returns:
        Whether this process can use a GPU.
    """
    return bool(call_function(_COUNT_GPUS))


def memory_stats() -> dict[str, int]:
    """Report the memory that the library holds.

    Returns:
        Byte counts. `host_cached` and `gpu_cached` are freed memory that the pools keep for reuse,
        and `pinned` is host memory that has been pinned in place.
    """
    return dict(call_function(_MEMORY_STATS))


def empty_cache() -> None:
    """Free the host and GPU memory that the pools keep for reuse."""
    call_function(_EMPTY_CACHE)
