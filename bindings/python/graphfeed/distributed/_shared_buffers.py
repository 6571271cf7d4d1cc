"""Message buffers in anonymous shared memory, which the other ranks of a host read in place.

A buffer has no name in any file system, so the kernel frees it when the last rank releases it.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref

import torch

from .._arguments import generate_random_seed

_MFD_CLOEXEC = 1


def _format_name(token: int) -> str:
    return f"graphfeed-{token:x}"


class SharedBuffer:
    """A mapping of the memory file with `descriptor`, which it closes. The file only grows."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu")
        weakref.finalize(self, os.close, descriptor).atexit = False

    def reserve_bytes(self, size_bytes: int) -> None:
        """Grow the file to at least `size_bytes`. Only pages that are written take memory."""
        if os.fstat(self.descriptor).st_size < size_bytes:
            os.ftruncate(self.descriptor, 2 * size_bytes)

    def view_bytes(self, offset: int, size_bytes: int) -> torch.Tensor:
        """Return a range within the size that the creator has reserved."""
        if size_bytes and offset + size_bytes > len(self._bytes):
            self._bytes = torch.frombuffer(mmap.mmap(self.descriptor, 0), dtype=torch.uint8)
        return self._bytes[offset : offset + size_bytes]


def create_shared_buffer() -> tuple[SharedBuffer | None, list[int]]:
    """Return a buffer, or None if the system has none, and the `open_shared_buffer` arguments."""
    token = generate_random_seed() >> 1  # The shift makes it fit in int64.
    # A Python that was built with an old glibc lacks `os.memfd_create`.
    create_file = getattr(ctypes.CDLL(None), "memfd_create", None)
    descriptor = create_file(_format_name(token).encode(), _MFD_CLOEXEC) if create_file else -1
    return SharedBuffer(descriptor) if descriptor >= 0 else None, [os.getpid(), descriptor, token]


def open_shared_buffer(process_id: int, descriptor: int, token: int) -> SharedBuffer | None:
    """Return another rank's buffer, or None if it is on another host or not accessible."""
    path = f"/proc/{process_id}/fd/{descriptor}"
    try:
        # On another host, or in another container, the path can belong to an unrelated process.
        if _format_name(token) not in os.readlink(path):
            return None
        return SharedBuffer(os.open(path, os.O_RDWR))
    except OSError:
        return None
