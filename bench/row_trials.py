"""The inputs and trials of the gather and scatter benchmarks."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from . import data
from .cases import Case
from .data import Array
from .trial import Trial, check_output, time_runs, to_numpy
from .workloads import GRAPH_SHAPES, generate_seed_batches

INDEX_ARRAY_COUNT = 8
MAX_TABLE_BYTES = 1_300_000_000


def get_shape(case: Case) -> tuple[int, int]:
    """A table has a row per node of its graph, or else of products, up to `MAX_TABLE_BYTES`."""
    row_count = (
        GRAPH_SHAPES[case.graph_name].node_count
        if case.graph_name
        else min(GRAPH_SHAPES["products"].node_count, MAX_TABLE_BYTES // case.row_bytes)
    )
    return row_count, case.row_bytes // 4


@functools.lru_cache(maxsize=1)
def _allocate_table(shape: tuple[int, int]) -> Array:
    """Return a table that starts on a page boundary, as torch's large tensors do."""
    memory = data.generate_uniform((shape[0] * shape[1] + 1024,), seed=4)
    return np.ndarray(shape, np.float32, memory, -memory.ctypes.data % 4096)


def get_table(case: Case) -> Array:
    """Return the host table. For papers (57 GB), all backends share WholeGraph's allocation."""
    if case.graph_name != "papers":
        return _allocate_table(get_shape(case))
    from .backends.gpu_peers import get_wholegraph_table

    table = get_wholegraph_table(get_shape(case), case.memory)
    return np.asarray(table.get_local_tensor(host_view=True)[0])


@functools.lru_cache(maxsize=1)
def _generate_indices(row_count: int) -> list[Array]:
    return generate_seed_batches(row_count, min(row_count // 7, 600_000), INDEX_ARRAY_COUNT)


def get_indices(case: Case) -> list[Array]:
    """Return random selections of a seventh of the rows, at most 600,000."""
    return _generate_indices(get_shape(case)[0])


def generate_values(case: Case, row_count: int) -> Array:
    return data.generate_uniform((row_count, case.row_bytes // 4), seed=5)


def create_gather_trial(
    case: Case,
    convert: Callable[[Array], Any],
    scatter: Callable[[Any, Any], Any],
    gather: Callable[[Any], Any],
) -> Trial:
    """`scatter` writes random values to the backend's table, so that the checked rows differ."""
    indices = [convert(index) for index in get_indices(case)]
    values = generate_values(case, len(indices[0]))
    scatter(indices[0], convert(values))
    trial = Trial(
        lambda input_index: gather(indices[input_index % INDEX_ARRAY_COUNT]),
        lambda rows: check_output(
            np.array_equal(to_numpy(rows), values), "gathered rows equal the scattered values"
        ),
    )
    return _create_concurrent_trial(trial) if case.variant == "concurrent" else trial


def create_scatter_trial(
    case: Case, convert: Callable[[Array], Any], scatter: Callable[[Any, Any], Any], table: Array
) -> Trial:
    host_indices = get_indices(case)
    indices = [convert(index) for index in host_indices]
    values = generate_values(case, len(host_indices[0]))
    rows, table[host_indices[0]] = convert(values), 0

    def check(_result: Any) -> None:
        to_numpy(rows[:1])  # synchronizes the stream
        check_output(
            np.array_equal(table[host_indices[0]], values), "table rows equal the scattered values"
        )

    return Trial(lambda input_index: scatter(indices[input_index % INDEX_ARRAY_COUNT], rows), check)


def create_matmul_trial() -> Trial:
    """Return a trial of 20 bfloat16 matrix products of order 4,096, on a separate stream."""
    import torch

    matrix, stream = torch.randn(4096, 4096, device="cuda").bfloat16(), torch.cuda.Stream()

    def multiply_matrices(input_index: int) -> None:
        with torch.cuda.stream(stream):
            for _ in range(20):
                matrix @ matrix

    return Trial(
        multiply_matrices,
        lambda _result: None,
        lambda input_indices: time_runs(multiply_matrices, stream.synchronize, input_indices),
    )


def _create_concurrent_trial(gather_trial: Trial) -> Trial:
    """Return a trial that times the matrix products while another thread gathers continuously."""
    import torch

    matmul, stream = create_matmul_trial(), torch.cuda.Stream()

    def measure(input_indices: range) -> list[float]:
        stop_event = threading.Event()

        def gather_until_stopped() -> None:
            with torch.cuda.stream(stream):
                while not stop_event.is_set():
                    time_runs(gather_trial.run, stream.synchronize, range(2))

        thread = threading.Thread(target=gather_until_stopped)
        thread.start()
        assert matmul.measure
        seconds = matmul.measure(input_indices)
        stop_event.set()
        thread.join()
        return seconds

    return Trial(gather_trial.run, gather_trial.check, measure)
