"""Detects that the file behind a mapped table has been modified."""

from __future__ import annotations

import contextlib
import glob
import os
from typing import Any

from ._native import call_function, lookup_function

DESCRIBE_MAPPING = lookup_function("tensor._CAPI_DescribeMapping")


def _find_file(mapped_path: str) -> tuple[str, os.stat_result] | None:
    """Return a path of the file and its status. A removed file is found through a descriptor."""
    with contextlib.suppress(OSError):
        return mapped_path, os.stat(mapped_path)
    for path in glob.iglob("/proc/self/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(path) == mapped_path:
                return path, os.stat(path)
    return None


class FileWatch:
    """Watches the file `mapped_path`, from which the library's `tensor` is mapped."""

    def __init__(self, tensor: Any, mapped_path: str) -> None:
        self._tensor, self._is_modified = tensor, False
        self._file = _find_file(mapped_path)

    def is_modified(self) -> bool:
        """Stay true, since further writes through another mapping may leave the time unchanged."""
        if self._is_modified or self._file is None:
            return self._is_modified
        path, initial_status = self._file
        try:
            status = os.stat(path)
        except OSError:
            status = None
        if status is None or not os.path.samestat(status, initial_status):
            # The file has been renamed, replaced or removed.
            file = _find_file(call_function(DESCRIBE_MAPPING, self._tensor)["path"])
            self._file, status = file and (file[0], initial_status), file and file[1]
        self._is_modified = status is not None and status.st_mtime_ns != initial_status.st_mtime_ns
        return self._is_modified
