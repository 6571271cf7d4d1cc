"""Creates the loaders of a workload, and measures their time for each batch and their memory."""

from __future__ import annotations

import gc
import inspect
import itertools
import multiprocessing
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import graphfeed as gf
import graphfeed.pyg
import torch
import torch_geometric
from torch_geometric.sampler import BaseSampler

from .workloads import Workload

_REPLAYED_BATCH_COUNT = 4
_MEMORY_BATCH_COUNT = 12


class ReplaySampler(BaseSampler):  # type: ignore[misc]
    """Returns stored host samples, which makes PyG's loader faster than it is with any sampler."""

    def __init__(self, loader: Any) -> None:
        def move_to_host(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: move_to_host(item) for key, item in value.items()}
            if isinstance(value, tuple):
                return tuple(map(move_to_host, value))
            return value.cpu() if torch.is_tensor(value) else value

        loader.filter_per_worker = False
        batches = itertools.islice(loader.batch_sampler, _REPLAYED_BATCH_COUNT)
        outputs = [loader.collate_fn(indices) for indices in batches]
        self._outputs = [type(output)(**move_to_host(vars(output))) for output in outputs]
        self._call_count = 0
        # PyG maps the sampled positions to edge IDs through this table.
        orders = {store._key: torch.arange(store.num_edges) for store in loader.data.edge_stores}
        self._edge_order = orders.get(None, orders)

    @property
    def edge_permutation(self) -> Any:
        return self._edge_order

    def sample_from_nodes(self, *arguments: Any, **options: Any) -> Any:
        self._call_count += 1
        return self._outputs[self._call_count % len(self._outputs)]

    sample_from_edges = sample_from_nodes


def create_loader(workload: Workload, data: Any, worker_count: int | None) -> Any:
    """Return PyG's loader with `worker_count` workers, or graphfeed's for None."""
    torch.manual_seed(0)
    class_name = "LinkNeighborLoader" if workload.is_link_loader else "NeighborLoader"
    options = {"batch_size": workload.batch_size, "shuffle": True, **workload.create_options(data)}
    if worker_count is None or not torch_geometric.typing.WITH_PYG_LIB:
        loader = getattr(graphfeed.pyg, class_name)(data, workload.fanouts, **options)
        if worker_count is None:
            return loader
        options["neighbor_sampler"] = ReplaySampler(loader)
    options |= {"num_workers": worker_count, "persistent_workers": worker_count > 0}
    return getattr(torch_geometric.loader, class_name)(data, workload.fanouts, **options)


def create_sampler_loader(workload: Workload, data: Any, worker_count: int | None) -> Any:
    """Return PyG's `NodeLoader` or `LinkLoader`, with PyG's sampler or, for None, graphfeed's."""
    torch.manual_seed(0)
    options = {"batch_size": workload.batch_size, "shuffle": True, **workload.create_options(data)}
    module = graphfeed.pyg if worker_count is None else torch_geometric.sampler
    names = options.keys() & inspect.signature(module.NeighborSampler).parameters
    sampler_options = {name: options.pop(name) for name in names}
    sampler = module.NeighborSampler(data, workload.fanouts, **sampler_options)
    options |= {"num_workers": worker_count or 0, "persistent_workers": bool(worker_count)}
    class_name = "LinkLoader" if workload.is_link_loader else "NodeLoader"
    return getattr(torch_geometric.loader, class_name)(data, sampler, **options)


def cycle_batches(loader: Any) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def time_batches(batches: Iterator[Any], seconds: float, is_on_gpu: bool) -> float:
    """Return the seconds for each batch, over at least `seconds` and after a warm-up.

    The warm-up consumes what the loader has prefetched while the others were timed.
    """

    def consume_batches(min_seconds: float, min_count: int) -> float:
        start, batch_count = time.perf_counter(), 0
        while batch_count < min_count or time.perf_counter() - start < min_seconds:
            next(batches)
            batch_count += 1
        if is_on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / batch_count

    consume_batches(seconds / 5, 5)
    return consume_batches(seconds, 4)


def _run_batches(create: Callable[[], Any]) -> Any:
    batches = cycle_batches(create())
    for _ in itertools.islice(batches, _MEMORY_BATCH_COUNT):
        pass
    return batches


def _read_process_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def measure_host_memory(create: Callable[[], Any]) -> int:
    """Return by how many bytes a loader's construction and first batches raise the peak RSS.

    It runs in a forked process, so that no earlier loader has filled the allocators' caches.
    """
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def report_peak() -> None:
        # torch's OpenMP threads do not survive a fork.
        torch.set_num_threads(1)
        Path("/proc/self/clear_refs").write_text("5")
        start_bytes = _read_process_bytes("VmRSS")
        _run_batches(create)
        results.put(_read_process_bytes("VmHWM") - start_bytes)

    process = context.Process(target=report_peak)
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError(f"the memory measurement exited with {process.exitcode}")
    return int(results.get())


def measure_gpu_memory(create: Callable[[], Any]) -> tuple[int, int]:
    """Return the GPU bytes that a loader adds: at the peak, and after its first batches."""
    gc.collect()
    gf.empty_cache()
    torch.cuda.empty_cache()
    free_bytes, is_done = [torch.cuda.mem_get_info()[0]], threading.Event()

    def poll_memory() -> None:
        while not is_done.wait(0.0005):
            free_bytes.append(torch.cuda.mem_get_info()[0])

    thread = threading.Thread(target=poll_memory)
    thread.start()
    batches = _run_batches(create)
    is_done.set()
    thread.join()
    free_bytes.append(torch.cuda.mem_get_info()[0])
    del batches
    return free_bytes[0] - min(free_bytes), free_bytes[0] - free_bytes[-1]
