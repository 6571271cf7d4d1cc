"""The loop that takes an epoch's prefetched batches from the library, for every kind of loader."""

from __future__ import annotations

import _thread
import sys
import time
import weakref
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from ._arrays import to_builtin
from ._frameworks import ArrayContext
from ._native import call_function
from ._shared_guard import SharedGuard
from .errors import BadTypeError, ExecutionError, OutOfMemoryError

#: Limits each wait for the workers, during which Python cannot handle Ctrl-C.
_POLL_TIMEOUT_MS = 50
POLL_OPTIONS = {"timeout_ms": _POLL_TIMEOUT_MS}


class EpochFunctions(NamedTuple):
    """The library's functions for one kind of epoch."""

    next_batch: int
    stop_epoch: int
    #: As in `ArrayContext.call_function`, for the results of `next_batch`.
    deferred_key: str | None = None


class RunningEpoch(NamedTuple):
    """The library's worker threads for consecutive batches, and how to deliver their results."""

    context: ArrayContext
    handle: Any
    #: On the tables that the workers read. The list is cleared once they have finished.
    write_locks: list[SharedGuard]
    #: Runs before each wait for a batch, and returns whether the workers must be restarted.
    poll_changes: Callable[[], bool]
    convert_result: Callable[[Any], Any]


class EpochPosition(NamedTuple):
    epoch: int
    batch_index: int


def convert_position(epoch: Any, batch: Any) -> EpochPosition:
    """Convert the arguments of a loader's `set_epoch`."""
    position = EpochPosition(to_builtin(epoch), to_builtin(batch))
    for name, value in zip(("epoch", "batch"), position, strict=True):
        if type(value) is not int:
            raise BadTypeError(f"{name} is {value!r}; it must be an integer")
    return position


class _WorkerGuard:
    """Joins an epoch's workers when it is freed or at exit, unless `stop_workers` has run."""

    def __init__(self, stop_epoch: int, handle: Any) -> None:
        self._arguments = stop_epoch, handle
        # At exit, the finalizer runs while the workers can still acquire the GIL.
        self._finalizer = weakref.finalize(self, call_function, *self._arguments)

    def stop_workers(self) -> None:
        """Workers that outlast the poll timeout are joined on another thread."""
        if self._finalizer.detach() and not call_function(*self._arguments, POLL_OPTIONS):
            _thread.start_new_thread(lambda: call_function(*self._arguments), ())


def _free_torch_cache(context: ArrayContext) -> bool:
    """Free the GPU memory that torch's allocator caches. Return whether there can be any."""
    torch = sys.modules.get("torch")
    if torch is None or context.gpu_index is None:
        return False
    torch.cuda.empty_cache()
    return True


def generate_batches(
    functions: EpochFunctions,
    start_epoch: Callable[[int], RunningEpoch | None],
    batch_indices: range,
    timeout: float = 0,
) -> Generator[Any, None, int]:
    """Yield the converted batches at `batch_indices`, and return the index after the last.

    `start_epoch` starts the workers at a batch index, or returns None if no batch remains. It is
    called again if a table changes, and once for each batch that exhausts GPU memory. `timeout`
    limits the seconds of waiting for one batch, unless it is 0.
    """
    (next_batch, stop_epoch, deferred_key), retried_batch_index = functions, None
    batch_index, end_index = batch_indices.start, batch_indices.stop
    poll_options = {"timeout_ms": min(_POLL_TIMEOUT_MS, int(1000 * (timeout or 1)))}
    while (running_epoch := start_epoch(batch_index)) is not None:
        context, handle, write_locks, poll_changes, convert_result = running_epoch
        worker_guard, deadline = _WorkerGuard(stop_epoch, handle), None
        try:
            while not poll_changes():
                try:
                    result = context.call_function(
                        next_batch, handle, poll_options, deferred_key=deferred_key
                    )
                except OutOfMemoryError:
                    if retried_batch_index == batch_index or not _free_torch_cache(context):
                        raise
                    retried_batch_index = batch_index
                    break
                # None is the end of the epoch, and False is a timeout of the poll.
                if result:
                    batch_index, deadline = batch_index + 1, None
                    # The `del`s keep this frame from extending the lifetime of the arrays.
                    batch = convert_result(result)
                    del result
                    if batch_index == end_index:
                        write_locks.clear()
                    yield batch
                    del batch
                elif result is None:
                    return batch_index
                elif timeout:
                    now = time.monotonic()
                    deadline = deadline or now + timeout - poll_options["timeout_ms"] / 1000
                    if now >= deadline:
                        raise ExecutionError(
                            f"the loader timed out after timeout={timeout} seconds"
                        )
        finally:
            write_locks.clear()
            worker_guard.stop_workers()
    return batch_index
