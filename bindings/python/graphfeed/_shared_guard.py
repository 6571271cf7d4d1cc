"""A reference-counted guard, which reverts a change to an array when its last holder is freed."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass

ReleaseFunction = Callable[[], None]


@dataclass
class _GuardState:
    release: ReleaseFunction
    reference_count: int = 0


_state_by_key: dict[Hashable, _GuardState] = {}
#: Held while a change is applied or reverted.
#: Reentrant, because garbage collection can run `SharedGuard.__del__` while the lock is held.
state_lock = threading.RLock()
os.register_at_fork(
    before=state_lock.acquire,
    after_in_parent=state_lock.release,
    after_in_child=state_lock._at_fork_reinit,  # type: ignore[attr-defined]
)


class SharedGuard:
    """Keeps a change in effect while any guard with the same `key` is alive.

    Args:
        key: Identifies the changed object.
        acquire: Applies the change, and returns the function that reverts it. It is called only if
            no guard with `key` is alive.
    """

    __slots__ = ("_key",)

    def __init__(self, key: Hashable, acquire: Callable[[], ReleaseFunction]) -> None:
        # `__del__` runs even if `acquire` raises.
        self._key = None
        with state_lock:
            state = _state_by_key.get(key) or _GuardState(acquire())
            state.reference_count += 1
            _state_by_key[key], self._key = state, key

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._key is None or is_finalizing():
            return
        with state_lock:
            state = _state_by_key[self._key]
            state.reference_count -= 1
            if state.reference_count == 0:
                _state_by_key.pop(self._key).release()


def is_guarded(key: Hashable) -> bool:
    """Return whether a `SharedGuard` with `key` is alive."""
    return key in _state_by_key
