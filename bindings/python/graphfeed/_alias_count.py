"""Counts the torch tensors that share a storage without being views, from torch's reference counts.

Such an alias comes from `detach()`, `Parameter`, `set_`, `.data` or `numpy()`. Only the last writes
without torch, but the counts cannot tell it from the others.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from typing import Any

#: In a `c10::intrusive_ptr_target`, the reference count follows the pointer to the vtable.
_REFERENCE_COUNT_OFFSET = 8

#: By the address of the `c10::StorageImpl` and then by their own, the numbers of tensors that
#: graphfeed has created on a storage. Each is a ctypes integer.
_exemptions: dict[int, dict[int, Any]] = {}


def view_reference_count(target: Any) -> ctypes.c_uint32:
    """Return the live count of the C++ references to a tensor or a storage."""
    return ctypes.c_uint32.from_address(target._cdata + _REFERENCE_COUNT_OFFSET)


def _remove_exemption(storage_address: int, count_address: int) -> None:
    counts = _exemptions[storage_address]
    del counts[count_address]
    if not counts:
        del _exemptions[storage_address]


class AliasCounter:
    """Counts the tensors on the storage of `tensor`, except its base, views and graphfeed's own.

    Attributes:
        reference_counts: Those of the base and of the storage, as live `c_uint32`s.
    """

    def __init__(self, tensor: Any) -> None:
        self._targets = tensor if tensor._base is None else tensor._base, tensor.untyped_storage()
        self.reference_counts = list(map(view_reference_count, self._targets))
        self._base_count_address = ctypes.addressof(self.reference_counts[0])
        self._storage_address: int = self._targets[1]._cdata

    def count_references(self) -> int:
        """Return a number that grows with each alias, view or native holder of the base."""
        base_count, storage_count = self.reference_counts
        return base_count.value + storage_count.value

    def count_aliases(self) -> int:
        """Return the count, which other references to the base can make negative."""
        base_count, storage_count = self.reference_counts
        # Each view refers to both. The base refers to the storage, and each has one Python object.
        alias_count = storage_count.value - base_count.value - 1
        for address, count in list(_exemptions.get(self._storage_address, {}).items()):
            alias_count -= count.value * (address != self._base_count_address)
        return alias_count

    def has_aliases(self) -> bool:
        return self.count_aliases() > 0 and can_count_aliases()

    def _add_exemption(self, count: Any, owner: Any) -> None:
        addresses = self._storage_address, ctypes.addressof(count)
        _exemptions.setdefault(addresses[0], {})[addresses[1]] = count
        weakref.finalize(owner, _remove_exemption, *addresses).atexit = False

    def exempt_aliases(self, alias_count: int, owner: Any) -> None:
        """Omit `alias_count` from every count of this storage while `owner` is alive."""
        self._add_exemption(ctypes.c_int(alias_count), owner)

    def exempt_alias_and_views(self, alias: Any) -> None:
        """Omit `alias`, a `detach()` of the tensor, and its views from every count."""
        self._add_exemption(view_reference_count(alias), alias)


@functools.cache
def can_count_aliases() -> bool:
    """Return whether this torch has the layout that `AliasCounter` expects."""
    torch = sys.modules["torch"]
    with torch.inference_mode(False):
        tensor = torch.empty(2, device="cpu")
        counter = AliasCounter(tensor[1:])
        counts, alias = [counter.count_aliases()], tensor.detach()
        counts += [counter.count_aliases(), AliasCounter(alias).count_aliases()]
        return counts == [0, 1, 1]
