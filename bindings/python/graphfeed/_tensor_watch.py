"""Detects writes to a torch storage, through any tensor and any operation.

torch's version counter misses `.data`, fused optimizers, collectives, extensions and more. All of
those request a writable pointer, which a `StorageProbe` reports.
"""

from __future__ import annotations

import sys
from typing import Any

from ._alias_count import AliasCounter
from ._storage_probe import create_probe

#: For a tensor that only a watch holds, both its Python references in `is_orphaned` and the C++
#: references to it and its storage.
_ORPHAN_REFERENCE_COUNT = 3


class TensorWatch:
    """Detects writes to the storage of `tensor` while it is alive.

    A request for a writable pointer is over by the next poll, unless the requester keeps it, as
    `numpy()`, a DLPack consumer or an asynchronous collective does. Those also keep a reference to
    the storage, and every poll reports a write until it is released.

    Args:
        has_aliases: Whether an alias that is no view exists, and may already hold a pointer.
        holder_count: The number of references that may do so too.
    """

    def __init__(self, tensor: Any, *, has_aliases: bool = False, holder_count: int = 0) -> None:
        self._tensor, self._counter = tensor, AliasCounter(tensor)
        self._probe = create_probe(tensor.untyped_storage())
        self._has_aliases, self._has_escaped_pointer = has_aliases, holder_count > 0
        self._reference_count = self._counter.count_references() - holder_count
        self.reset()

    @property
    def is_volatile(self) -> bool:
        """Whether the next poll reports a write in any case."""
        return self._has_aliases or self._has_escaped_pointer

    def _poll_access_count(self) -> int | None:
        return None if self._probe is None else self._probe.poll_access_count()

    def _get_version(self) -> int:
        return 0 if self._tensor.is_inference() else int(self._tensor._version)

    def reset(self) -> None:
        """Ignore every access since the last poll."""
        self._access_count, self._version = self._poll_access_count(), self._get_version()
        if not self._has_escaped_pointer:
            self._reference_count = self._counter.count_references()

    def poll_write(self) -> bool:
        """Return whether the memory may have been written since the last poll."""
        access_count, was_volatile = self._poll_access_count(), self.is_volatile
        reference_count, version = self._counter.count_references(), self._get_version()
        is_accessed, is_modified = access_count != self._access_count, version != self._version
        self._access_count, self._version = access_count, version
        self._has_aliases = (is_accessed or self._has_aliases) and self._counter.has_aliases()
        # An operation that advances the version keeps no pointer.
        self._has_escaped_pointer = reference_count > self._reference_count and (
            self._has_escaped_pointer or (is_accessed and not is_modified)
        )
        if not self._has_escaped_pointer:
            self._reference_count = reference_count
        return is_accessed or is_modified or was_volatile or access_count is None

    def is_orphaned(self) -> bool:
        """Return whether only this watch keeps the storage alive."""
        reference_counts = sys.getrefcount(self._tensor), self._counter.count_references()
        return max(reference_counts) <= _ORPHAN_REFERENCE_COUNT
