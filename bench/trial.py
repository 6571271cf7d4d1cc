"""`Trial`, a backend's implementation of one case, and the trials of the core operations.

The `convert` parameter of a `create_*_trial` converts a NumPy array to the backend's array type.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import data
from .cases import Case
from .data import Array


@dataclass
class Trial:
    #: Runs on the input with the given index, and returns the backend's result.
    run: Callable[[int], Any]
    #: Takes the result for input 0, and raises AssertionError if it is incorrect.
    check: Callable[[Any], None]
    #: Returns the seconds for each input index. If None, `time_runs` times `run`.
    measure: Callable[[range], list[float]] | None = None


def time_runs(
    run: Callable[[int], Any], synchronize: Callable[[], None], input_indices: range
) -> list[float]:
    """Return the wall-clock seconds of each run, until its result is complete and freed."""
    seconds = []
    for input_index in input_indices:
        start_time = time.perf_counter()
        result = run(input_index)
        synchronize()
        del result
        seconds.append(time.perf_counter() - start_time)
    return seconds


def to_numpy(array: Any) -> Array:
    return np.asarray(array.cpu() if hasattr(array, "cpu") else array)


def check_output(condition: Any, expectation: str) -> None:
    if not np.all(condition):
        raise AssertionError(f"output check failed: {expectation}")


#: The nodes after a hop, the local source ID of each edge, and the original ID of each edge.
Hop = tuple[Any, Any, Any]


def create_sampling_check(
    case: Case, seeds: Array, get_hops: Callable[[Any], Sequence[Hop]]
) -> Callable[[Any], None]:
    """Return the check of a sampled batch. With `case.exclude_pairs`, `seeds` holds the pairs."""

    def check(result: Any) -> None:
        csc = data.load_graph_as(case.graph_name, case.uses_int64)
        frontier = known_nodes = np.unique(seeds)
        for fanout, hop in zip(case.fanouts, get_hops(result), strict=True):
            nodes, indices, edges = map(to_numpy, hop)
            check_output(
                (sources := csc.indices[edges]) == nodes[indices], "sources match the edge IDs"
            )
            check_output(np.diff(sorted_edge_ids := np.sort(edges)) > 0, "edge IDs are unique")
            sampled_counts = np.searchsorted(
                sorted_edge_ids, csc.indptr[frontier + 1]
            ) - np.searchsorted(sorted_edge_ids, csc.indptr[frontier])
            degrees = csc.indptr[frontier + 1] - csc.indptr[frontier]
            expected_counts = degrees if fanout < 0 else np.minimum(degrees, fanout)
            has_exclusions = case.exclude_pairs and np.isin(frontier, seeds)
            check_output(sampled_counts.sum() == len(edges), "destinations are in the frontier")
            # DGL's LABOR reaches the fanout only in expectation.
            is_mean_close = (
                case.variant == "labor"
                and abs(sampled_counts.sum() / expected_counts.sum() - 1) < 0.1
            )
            check_output(
                (sampled_counts == expected_counts) | has_exclusions | is_mean_close,
                "each row has min(degree, fanout) edges",
            )
            if case.exclude_pairs:
                edge_keys = csc.indices[sorted_edge_ids].astype(np.int64) << 32 | np.repeat(
                    frontier, sampled_counts
                )
                check_output(
                    ~np.isin(edge_keys, seeds.astype(np.int64) << 32 | seeds[::-1]),
                    "excluded edges are absent",
                )
            expected = np.sort(np.concatenate([known_nodes, sources]))
            frontier = expected = expected[np.diff(expected, prepend=-1) > 0]
            check_output(
                np.array_equal(expected, np.sort(nodes)), "nodes are the union of all hops"
            )
            if case.variant == "new":
                frontier = np.setdiff1d(expected, known_nodes, assume_unique=True)
            known_nodes = expected

    return check


def create_filter_trial(
    case: Case, convert: Callable[[Array], Any], find_included: Callable[[Any, Any], Any]
) -> Trial:
    inputs = data.generate_filter_inputs(case.id_count)
    converted = [tuple(map(convert, pair)) for pair in inputs]
    expected = np.flatnonzero(np.isin(inputs[0][1], inputs[0][0]))
    return Trial(
        lambda input_index: find_included(*converted[input_index % len(converted)]),
        lambda actual: check_output(
            np.array_equal(to_numpy(actual), expected), "positions equal those of np.isin"
        ),
    )


def create_sampling_trial(
    case: Case,
    convert: Callable[[Array], Any],
    sample: Callable[[Any], Any],
    get_hops: Callable[[Any], Sequence[Hop]] = list,
) -> Trial:
    batches = get_seeds(case)
    converted = [convert(batch) for batch in batches]
    return Trial(
        lambda input_index: sample(converted[input_index % len(converted)]),
        create_sampling_check(case, batches[0], get_hops),
    )


def get_seeds(case: Case) -> list[Array]:
    csc = data.load_graph_as(case.graph_name, case.uses_int64)
    return (
        data.generate_pairs(csc, case.pair_count)
        if case.pair_count
        else data.generate_seeds(case.graph_name, csc, case.id_count)
    )


def create_build_trial(
    case: Case,
    build_graph: Callable[[Array, Array], Any],
    get_arrays: Callable[[Any], Sequence[Array]],
) -> Trial:
    src, dst = data.shuffle_edge_list(case.graph_name)

    def check(result: Any) -> None:
        indptr, indices, edge_ids = get_arrays(result)
        check_output(
            np.array_equal(indptr, data.load_graph(case.graph_name).indptr),
            "indptr equals the reference",
        )
        check_output(src[edge_ids] == indices, "sources match the edge IDs")
        check_output(np.diff(dst[edge_ids]) >= 0, "edges are sorted by destination")

    return Trial(lambda input_index: build_graph(src, dst), check)
