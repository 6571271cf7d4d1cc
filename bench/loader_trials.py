"""The inputs and trials of the loader benchmarks."""

from __future__ import annotations

import functools
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import data
from .cases import Case
from .data import Array
from .trial import Trial, check_output, to_numpy

#: Unless a case has a `batch_count`. It is long enough to amortize the start of prefetching.
BATCHES_PER_EPOCH = 200
CLASS_COUNT = 48
#: The consecutive batches that are timed together on the CPU, which is a multiple of any number of
#: workers that a loader has.
BATCHES_PER_MEASUREMENT = 4
CHECKED_ROW_COUNT = 2000


@functools.lru_cache(maxsize=1)
def generate_features(graph_name: str) -> Array:
    """Return the features of the graph. Column 0 encodes the node ID."""
    shape = data.load_graph(graph_name).node_count, data.get_feature_width(graph_name)
    x = data.generate_uniform(shape, seed=7)
    x[:, 0] = np.arange(len(x)) / 2**22
    return x


def generate_seeds(case: Case) -> Array:
    """Return the seeds of one epoch."""
    node_count = data.load_graph(case.graph_name).node_count
    batch_count = case.batch_count or min(BATCHES_PER_EPOCH, node_count // case.id_count)
    return np.random.default_rng(8).choice(node_count, case.id_count * batch_count, replace=False)


def create_stream_trial(
    iterate_epoch: Callable[[], Iterator[Any]],
    check: Callable[[Any], None],
    measured_count: int,
    reported_count: int,
) -> Trial:
    """Return a trial over consecutive epochs, whose `run` takes one batch.

    It times `measured_count` batches together, and reports the seconds for `reported_count`.
    """
    batches = itertools.chain.from_iterable(iterate_epoch() for _ in itertools.count())

    def measure_seconds(input_index: int) -> float:
        start_time = time.perf_counter()
        for _ in range(measured_count):
            next(batches)
        return (time.perf_counter() - start_time) * reported_count / measured_count

    return Trial(
        lambda input_index: next(batches),
        check,
        lambda input_indices: list(map(measure_seconds, input_indices)),
    )


def _create_epoch_trial(
    case: Case,
    iterate_epoch: Callable[[], Iterator[Any]],
    check: Callable[[Any], None],
) -> Trial:
    """Return a trial that runs a whole epoch, and reports the seconds per batch."""

    def run_epoch(input_index: int) -> Any:
        batch_count = 0
        for last_batch in iterate_epoch():  # noqa: B007
            batch_count += 1
        if case.memory != "cpu":
            sys.modules["torch"].cuda.synchronize()
        check_output(batch_count == case.batch_count, f"the epoch has {case.batch_count} batches")
        return last_batch

    def measure_batch_seconds(input_index: int) -> float:
        start_time = time.perf_counter()
        run_epoch(input_index)
        return (time.perf_counter() - start_time) / case.batch_count

    return Trial(
        run_epoch, check, lambda input_indices: list(map(measure_batch_seconds, input_indices))
    )


def create_loading_trial(
    case: Case,
    iterate_epoch: Callable[[], Iterator[tuple[Any, Any]]],
) -> Trial:
    """`iterate_epoch` yields the nodes of each batch, and their feature rows or None."""

    def check(batch: tuple[Any, Any]) -> None:
        if case.operation == "load":
            nodes, rows = (to_numpy(array[-CHECKED_ROW_COUNT:]) for array in batch)
            check_output(
                rows == generate_features(case.graph_name)[nodes], "rows equal features[nodes]"
            )
        min_node_count = min(300 * case.id_count, data.load_graph(case.graph_name).node_count // 4)
        check_output(len(batch[0]) > min_node_count, f"the batch has over {min_node_count} nodes")

    if not case.batch_count:
        return create_stream_trial(iterate_epoch, check, BATCHES_PER_MEASUREMENT, 1)
    return _create_epoch_trial(case, iterate_epoch, check)
