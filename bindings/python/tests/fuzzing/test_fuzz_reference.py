"""Runs fuzz_reference.py with a fixed seed, and checks that it detects incorrect results."""

import graphfeed as gf
import numpy as np
import pytest
from support.placement import IS_EMULATED, IS_SANITIZED

from fuzzing.fuzz_reference import CYCLE_LENGTH, get_case_size, run_case
from fuzzing.inputs import LARGE, MEDIUM, TINY


def list_case_indices(size):
    return [index for index in range(CYCLE_LENGTH) if get_case_size(index) is size]


@pytest.mark.parametrize(
    ("size", "reduced_count"),
    [(TINY, 33), (MEDIUM, 11), pytest.param(LARGE, 0, marks=pytest.mark.heavy)],
    ids=["tiny", "medium", "large"],
)
def test_run_case_matches_the_reference_on_cpu_and_gpu(size, reduced_count):
    case_indices = list_case_indices(size)[: reduced_count if IS_EMULATED or IS_SANITIZED else None]
    if not case_indices:
        pytest.skip("the mock driver is too slow")
    reports = [report for index in case_indices if (report := run_case(0, index))]
    assert not reports, "\n\n".join(reports)


def increment_last_element(array):
    array = np.array(array)
    array.reshape(-1)[-1:] += 1
    return array


def corrupt_nodes(batch, arguments):
    batch.fetch_indices()
    if isinstance(batch.nodes, dict):
        batch.nodes = {key: increment_last_element(ids) for key, ids in batch.nodes.items()}
    else:
        batch.nodes = increment_last_element(batch.nodes)
    return batch


def corrupt_indptr(sample, arguments):
    sample.indptr = increment_last_element(sample.indptr)
    return sample


def corrupt_array(array, arguments):
    return increment_last_element(array)


def corrupt_table(result, arguments):
    arguments[0].flat[0] += 1


@pytest.mark.parametrize(
    ("owner", "function_name", "corrupt_result"),
    [
        (gf.Graph, "sample", corrupt_nodes),
        (gf.HeteroGraph, "sample", corrupt_nodes),
        (gf.Graph, "sample_neighbors", corrupt_indptr),
        (gf.Graph, "sample_negatives", corrupt_array),
        (gf.Filter, "find_excluded_indices", corrupt_array),
        (gf, "gather", corrupt_array),
        (gf, "scatter", corrupt_table),
        (gf, "spmm", corrupt_array),
    ],
)
def test_run_case_reports_one_incorrect_element(monkeypatch, owner, function_name, corrupt_result):
    function = getattr(owner, function_name)

    def call_and_corrupt(*arguments, **options):
        return corrupt_result(function(*arguments, **options), arguments)

    monkeypatch.setattr(owner, function_name, call_and_corrupt)
    monkeypatch.setattr(gf, "cuda_available", lambda: False)
    reports = (run_case(0, index) or "" for index in list_case_indices(TINY))
    report = next((report for report in reports if "AssertionError" in report), "")
    assert report.startswith("seed 0, case ")
    assert f"in check_{'filter' if owner is gf.Filter else function_name}\n" in report
