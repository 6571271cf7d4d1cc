"""The collective operations of `graphfeed.distributed`, for gloo and NCCL process groups."""

from __future__ import annotations

import functools
import inspect
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar, cast

import torch
import torch.distributed as dist

from ..errors import BadValueError, ExecutionError

_Result = TypeVar("_Result")
_Initializer = TypeVar("_Initializer", bound=Callable[..., None])

#: The same for every operation, since gloo aborts a process that receives more than it expects.
_HEADER_WORD_COUNT = 5


class Transport(Protocol):
    """A `Channel` or a `GroupTransport`."""

    device: torch.device
    rank: int
    world_size: int

    def run_all_to_all(
        self,
        sent: torch.Tensor,
        send_sizes: Sequence[int],
        received: torch.Tensor,
        receive_sizes: Sequence[int],
    ) -> None: ...


def _list_backends(group: Any) -> dict[str, str]:
    """Return the backend of each device type, for any form of `init_process_group` call."""
    entries = (entry.partition(":") for entry in dist.get_backend_config(group).split(","))
    return {device_type: backend for device_type, _, backend in entries}


def select_exchange_device(group: Any, *, has_gpu_rows: bool) -> torch.device:
    """Return the GPU if `group` has no CPU backend, or has NCCL and GPU rows. Else the CPU."""
    backends = _list_backends(group)
    if "cpu" in backends and not (has_gpu_rows and backends.get("cuda") == "nccl"):
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def get_group_timeout(group: Any) -> float:
    """Return the seconds after which a collective of `group` fails. torch has no public getter."""
    device = select_exchange_device(group, has_gpu_rows=False)
    backend = (dist.group.WORLD if group is None else group)._get_backend(device)
    return float(backend.options._timeout.total_seconds())


def create_peer_error(timeout: float) -> ExecutionError:
    return ExecutionError(
        f"another rank has exited, or did not make the same call within the timeout of "
        f"{timeout:g} s"
    )


def create_persistent_tensors() -> list[torch.Tensor]:
    with torch.inference_mode(False):
        return [torch.empty(0, dtype=torch.uint8, device="cpu") for _ in range(2)]


@functools.cache
def _get_thread_tensors(thread_id: int) -> list[torch.Tensor]:
    return create_persistent_tensors()


@contextmanager
def view_as_bytes(
    received: torch.Tensor, sent: torch.Tensor, persistent_tensors: list[torch.Tensor]
) -> Iterator[list[torch.Tensor]]:
    """Yield uint8 views of a collective's buffers, because gloo supports few dtypes.

    On the CPU, the views are `persistent_tensors`, which outlive the group. gloo's thread would
    need the GIL to free a tensor. That aborts a process that is exiting, and before torch 2.8 it
    deadlocks `destroy_process_group`.
    """
    views = [
        buffer.flatten().view(torch.uint8)
        if buffer.numel()
        else buffer.new_empty(0, dtype=torch.uint8)
        for buffer in (received, sent)
    ]
    if received.is_cuda:
        yield views
        return
    yield [tensor.set_(view) for tensor, view in zip(persistent_tensors, views, strict=True)]
    for tensor in persistent_tensors:
        tensor.set_()


class GroupTransport:
    """Runs all-to-alls on the user's process group, with tensors on `device`."""

    def __init__(self, group: Any, device: torch.device) -> None:
        self._group, self.device = group, device
        self.rank, self.world_size = dist.get_rank(group), dist.get_world_size(group)

    def run_all_to_all(
        self,
        sent: torch.Tensor,
        send_sizes: Sequence[int],
        received: torch.Tensor,
        receive_sizes: Sequence[int],
    ) -> None:
        """Fill `received`. Both sequences have a size in bytes for each rank."""
        with view_as_bytes(received, sent, _get_thread_tensors(threading.get_ident())) as views:
            try:
                dist.all_to_all_single(*views, list(receive_sizes), list(send_sizes), self._group)
            except RuntimeError as cause:
                raise create_peer_error(get_group_timeout(self._group)) from cause


def exchange_headers(
    transport: Transport, headers: Sequence[Sequence[int]], table_key: int = 0
) -> list[list[int]]:
    """Send `headers[rank]` to each rank, and return each rank's. All have the same length.

    Every operation starts with this, so ranks in different ones get an error. `table_key`
    identifies the tables that a gather reads, and is 0 for any other operation.
    """
    padding = [0] * (_HEADER_WORD_COUNT - 1 - len(headers[0]))
    rows = [[table_key, *header, *padding] for header in headers]
    sent = torch.tensor(rows, dtype=torch.int64, device=transport.device)
    received, sizes = torch.empty_like(sent), [sent[0].nbytes] * len(headers)
    transport.run_all_to_all(sent, sizes, received, sizes)
    rows = received.tolist()
    for rank, (key, *_) in enumerate(rows):
        if key != table_key:
            action = "reading another ShardedTable" if key and table_key else "in a different call"
            raise ExecutionError(
                f"rank {rank} is {action}; every rank must make the same calls of "
                "graphfeed.distributed in the same order, gather_with_peers included"
            )
    return [row[1 : 1 + len(headers[0])] for row in rows]


def check_batch_counts(transport: Transport, batch_count: int) -> None:
    """Raise on every rank unless all start an epoch of `batch_count` batches."""
    counts = exchange_headers(transport, [[batch_count]] * transport.world_size)
    for rank, (count,) in enumerate(counts):
        if count != counts[0][0]:
            raise BadValueError(
                f"the epoch has {counts[0][0]} batches on rank 0, but {count} on rank {rank}; give "
                "every rank all the targets with distributed=True, or equally many batches"
            )


def all_gather_objects(value: Any, group: Any) -> list[Any]:
    """Return each rank's `value`.

    `dist.all_gather_object` is avoided, because gloo's thread may be the one to free its tensors.
    """
    transport = GroupTransport(group, select_exchange_device(group, has_gpu_rows=False))
    payload = pickle.dumps(value)
    send_sizes = [len(payload)] * transport.world_size
    headers = exchange_headers(transport, [[size] for size in send_sizes])
    receive_sizes = [size for (size,) in headers]
    sent = torch.frombuffer(bytearray(payload * transport.world_size), dtype=torch.uint8)
    received = torch.empty(sum(receive_sizes), dtype=torch.uint8, device=transport.device)
    transport.run_all_to_all(sent.to(transport.device), send_sizes, received, receive_sizes)
    return [pickle.loads(part.numpy().tobytes()) for part in received.cpu().split(receive_sizes)]


def share_argument_errors(initialize: _Initializer) -> _Initializer:
    """Decorate an `__init__` that takes `group`, and whose first collective is `run_on_all_ranks`.

    An error such as an unknown keyword, which precedes that collective, then reaches every rank.
    """
    signature = inspect.signature(initialize)

    @functools.wraps(initialize)
    def bind_and_initialize(*args: Any, **kwargs: Any) -> None:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            run_on_all_ranks(lambda: initialize(*args, **kwargs), kwargs.get("group"))
        initialize(*args, **kwargs)

    return cast(_Initializer, bind_and_initialize)


def run_on_all_ranks(function: Callable[[], _Result], group: Any) -> list[_Result]:
    """Return each rank's result of `function`. If one rank raises, all do, so that none hangs."""
    try:
        local_result = function()
    except Exception as error:
        all_gather_objects((None, f"{type(error).__name__}: {error}"), group)
        raise
    results = all_gather_objects((local_result, None), group)
    for rank, (_, error_message) in enumerate(results):
        if error_message:
            raise ExecutionError(f"rank {rank} failed with {error_message}")
    return [result for result, _ in results]
