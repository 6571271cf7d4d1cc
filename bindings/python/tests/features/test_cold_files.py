"""Gathers from mapped files that are not in the page cache."""

import mmap
import os
import resource

import graphfeed as gf
import numpy as np
import pytest

ROW_COUNT, WIDTH = 120_000, 100


def count_read_pages():
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512 / mmap.PAGESIZE


def map_uncached_file(path, array, mode="r"):
    np.save(path, array)
    with path.open("rb", buffering=0) as file:
        os.fsync(file.fileno())
        mapped = np.load(path, mmap_mode=mode)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return mapped


@pytest.fixture(scope="module")
def x():
    return np.arange(ROW_COUNT * WIDTH, dtype=np.float32).reshape(ROW_COUNT, WIDTH)


def measure_gather(table, index, expected):
    """Check the rows, and return the number of pages that were read."""
    # A first call may import modules, whose reads would be counted.
    gf.gather(table, [])
    initial_count = count_read_pages()
    rows = gf.gather(table, index)
    page_count = count_read_pages() - initial_count
    np.testing.assert_array_equal(rows, expected)
    if page_count == 0:
        pytest.skip("the temporary directory's file system does not count reads")
    return page_count


@pytest.mark.parametrize(("row_count", "mode"), [(10, "r"), (1000, "r+"), (1000, "c")])
def test_gather_reads_only_the_pages_of_its_rows(tmp_path, x, row_count, mode):
    table = map_uncached_file(tmp_path / "x.npy", x, mode)
    index = np.random.default_rng(0).integers(0, ROW_COUNT, row_count)
    assert measure_gather(table, index, x[index]) < 1.5 * row_count


def test_gather_reads_only_the_pages_of_quantized_rows(tmp_path, x, device):
    table = gf.quantize_table(x, "int8")
    mapped = gf.QuantizedTable(map_uncached_file(tmp_path / "x.npy", table.data), "int8", [WIDTH])
    index = np.random.default_rng(0).integers(0, ROW_COUNT, 300)
    gf.gather(table, device.to_device(index))
    assert measure_gather(mapped, device.to_device(index), gf.gather(table, index)) < 450


def test_gather_reads_few_pages_when_most_rows_are_cached(tmp_path, x):
    # Each thread may read some read-ahead windows before it notices the I/O.
    gf.config.set("threads", 1)
    table = map_uncached_file(tmp_path / "x.npy", x)
    gf.gather(table, np.arange(1000))
    index = np.random.default_rng(0).integers(0, 1000, 100_000)
    index[1::500] = np.random.default_rng(1).integers(1000, ROW_COUNT, 200)
    # Read-ahead around each of the 200 uncached rows would read most of the file.
    assert measure_gather(table, index, x[index]) < x.nbytes / mmap.PAGESIZE / 2


@pytest.mark.parametrize("layout", ["reversed", "columns", "fortran", "long rows"])
def test_gather_reads_uncached_rows_of_any_layout(tmp_path, x, layout):
    stored, select = {
        "reversed": (x, np.s_[::-1, ::-1]),
        "columns": (x, np.s_[:, 3:90:2]),
        "fortran": (np.asfortranarray(x), np.s_[:]),
        "long rows": (x.reshape(120, -1), np.s_[:]),
    }[layout]
    table = map_uncached_file(tmp_path / "x.npy", stored)[select]
    index = np.array([len(table) - 1, 0, 77, 77, 5])
    page_count = measure_gather(table, index, stored[select][index])
    assert page_count < {"fortran": 600, "long rows": 600}.get(layout, 8)


def test_gather_reads_only_the_missing_pages_of_a_mostly_cached_file(tmp_path, x):
    table = map_uncached_file(tmp_path / "x.npy", x)
    rng = np.random.default_rng(0)
    gf.gather(table, np.arange(1000))
    for _ in range(3):
        index = rng.integers(0, 1000, 20_000)
        index[1::500] = rng.integers(1000, ROW_COUNT, 40)
        assert measure_gather(table, index, x[index]) < 60


@pytest.mark.parametrize("operation", ["spmm", "spmm of nodes", "scatter"])
def test_other_operations_read_only_the_pages_of_their_rows(tmp_path, x, operation):
    index, indptr = np.random.default_rng(0).choice(ROW_COUNT, 300, replace=False), np.arange(301)
    run_operation = {
        "spmm": lambda table: gf.spmm(indptr, index, table),
        "spmm of nodes": lambda table: gf.spmm(indptr, indptr[:-1], table, nodes=index),
        "scatter": lambda table: gf.scatter(table, index, -x[index]) or -table[index],
    }[operation]
    run_operation(x.copy())
    table = map_uncached_file(tmp_path / "x.npy", x, "r+")
    initial_count = count_read_pages()
    np.testing.assert_array_equal(run_operation(table), x[index])
    assert count_read_pages() - initial_count < 450
