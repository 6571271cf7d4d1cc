"""`gather` and `scatter` for each row width, dtype and placement."""

import os

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import create_sequential_table
from support.placement import IS_EMULATED


@pytest.mark.parametrize("width", [1, 2, 3, 16, 100, 602, 5000])
def test_gather_and_scatter_support_any_row_width(placement, width):
    table = create_sequential_table(2_000_000 // max(width, 100), width)
    index = np.random.default_rng(width).integers(0, len(table), len(table) // 2)
    stored_table = placement.store_table(table)
    np.testing.assert_array_equal(gf.gather(stored_table, placement.to_device(index)), table[index])
    expected, rows = table.copy(), -create_sequential_table(len(index), width)
    expected[index] = rows
    gf.scatter(stored_table, placement.to_device(index), placement.to_device(rows))
    np.testing.assert_array_equal(stored_table, expected)


@pytest.mark.parametrize("thread_count", [1, 5])
@pytest.mark.parametrize(("dtype", "width"), [("u1", 3), ("i4", 1), ("i8", 1), ("i4", 32)])
def test_gather_copies_many_small_rows(placement, dtype, width, thread_count):
    gf.config.set("threads", thread_count)
    rng = np.random.default_rng(width)
    table = rng.integers(0, 255, (200_001, 256), np.uint8).ravel()[16:-240].reshape(-1, 256)
    table = table.view(dtype)[:, :width]
    index = rng.integers(0, len(table), 70_001 if IS_EMULATED else 1_500_001)
    np.testing.assert_array_equal(
        gf.gather(placement.store_table(table), placement.to_device(index)), table[index]
    )


@pytest.mark.parametrize("row_count", [100, 5000])
def test_gather_and_scatter_copy_short_rows_of_every_size(row_count):
    """With 5,000 rows, the table spans enough memory for prefetching and for parallel tasks."""
    gf.config.set("threads", 3)
    rng = np.random.default_rng(0)
    memory = rng.integers(0, 256, (row_count, 4096), np.uint8)
    index = rng.integers(0, row_count, 20_000)
    for width in [*range(1, 66), 127, 128, 129, 255, 256]:
        table, expected = memory[:, 1 : 1 + width], memory[:, :300].copy()
        np.testing.assert_array_equal(gf.gather(table, index), table[index])
        rows = rng.integers(0, 256, (len(index), width), np.uint8)
        expected[index, 1 : 1 + width] = rows
        gf.scatter(table, index, rows)
        np.testing.assert_array_equal(memory[:, :300], expected)


def test_gather_and_scatter_accept_empty_inputs(placement):
    for shape, index, expected in [
        ((0, 16), [], (0, 16)),
        ((5, 16), [], (0, 16)),
        ((5, 0), [4], (1, 0)),
    ]:
        table = placement.store_table(np.zeros(shape, np.float32))
        rows = gf.gather(table, placement.to_device(index))
        assert rows.shape == expected
        gf.scatter(table, placement.to_device(index), rows)


def test_scatter_accepts_rows_that_alias_the_table(placement):
    table = placement.store_table(np.arange(3000))
    gf.scatter(table, placement.to_device(np.arange(3000)[::-1]), table)
    np.testing.assert_array_equal(table, np.arange(3000)[::-1])


@pytest.mark.parametrize(
    ("index", "rows", "error_type", "message"),
    [
        ([0, 4], np.ones((2, 2), "f4"), IndexError, r"index\[1\] is 4, but the table has 4 rows"),
        ([-1], np.ones((1, 2), "f4"), IndexError, r"index\[0\] is -1"),
        (
            [0],
            np.ones((1, 2), "f8"),
            TypeError,
            "rows has dtype float64, but table has dtype float32",
        ),
        ([0], np.ones((1, 3), "f4"), ValueError, r"needs \(1, 2\)"),
    ],
)
def test_scatter_leaves_the_table_unchanged_after_an_error(
    placement, index, rows, error_type, message
):
    table = placement.store_table(create_sequential_table(4, 2))
    with pytest.raises(error_type, match=message):
        gf.scatter(table, placement.to_device(index), placement.to_device(rows))
    np.testing.assert_array_equal(table, create_sequential_table(4, 2))


def test_gather_reports_the_first_index_out_of_range(placement):
    table, index = placement.store_table(create_sequential_table(4, 2)), np.zeros(5000, int)
    index[[1234, 4000]] = 4, -1
    with pytest.raises(IndexError, match=r"index\[1234\] is 4"):
        gf.gather(table, placement.to_device(index))
    assert gf.gather(table, placement.to_device([3])).tolist() == [[6, 7]]


def test_scatter_rejects_a_read_only_table(device):
    read_only = np.zeros(2)
    read_only.flags.writeable = False
    for table in (read_only, np.broadcast_to(0.0, 2), [0.0, 0.0]):
        with pytest.raises(gf.Error, match=r"read-only|can be written"):
            gf.scatter(table, device.to_device([0]), device.to_device([1], "f8"))
        assert list(table) == [0, 0]


@pytest.mark.parametrize("dtype", [">f4", "i2,f4", "M8[s]", "U3", np.longdouble])
def test_gather_and_scatter_support_dtypes_outside_dlpack(dtype):
    table = np.arange(6).astype(dtype)
    np.testing.assert_array_equal(gf.gather(table, [4, 1]), table[[4, 1]], strict=True)
    gf.scatter(table, [0], table[5:])
    assert table[0] == table[5]


def test_gather_distinguishes_dtypes_of_equal_size():
    dates, out = np.array([1, 2], "M8[s]"), np.zeros(1, "M8[s]")
    assert gf.gather(dates, [1], out=out) == dates[1]
    for dtype in ("M8[ns]", "S8", "i8"):
        with pytest.raises(gf.BadTypeError, match="datetime64"):
            gf.gather(dates, [1], out=np.zeros(1, dtype))
    assert gf.gather(np.arange(3, dtype="f4"), [2], out=np.zeros(1, ">f4")) == 2


def test_scatter_writes_only_the_fields_of_a_structured_view():
    records = np.ones(2, "i4,i4,i4")
    gf.scatter(records[["f0", "f2"]], [1], np.zeros(1, records.dtype)[["f0", "f2"]])
    assert records.tolist() == [(1, 1, 1), (0, 1, 0)]


def test_scatter_converts_a_list_to_the_table_dtype(placement):
    table = placement.store_table(create_sequential_table(2, 2))
    gf.scatter(table, [1], [[7, 8.5]])
    gf.scatter(table, [], [])
    assert table.tolist() == [[0, 1], [7, 8.5]]


def test_gather_rejects_an_object_array():
    with pytest.raises(gf.BadTypeError, match="dtype object"):
        gf.gather(np.array([None]), [0])


@pytest.mark.heavy
def test_gather_supports_offsets_beyond_int32(placement):
    table = np.zeros((2**21 + 1, 1024), np.uint8)
    table[-1] = 7
    index = np.tile([2**21, 0], 10_000)
    rows = np.asarray(gf.gather(placement.store_table(table), placement.to_device(index)))
    np.testing.assert_array_equal(rows, table[index])


@pytest.mark.heavy
def test_gather_and_scatter_support_a_memory_map_larger_than_ram(device, tmp_path):
    # Each row is one page of a sparse file.
    row_count = 2 * os.sysconf("SC_PHYS_PAGES")
    index, path = np.linspace(0, row_count - 1, 40, dtype=int), tmp_path / "table.npy"
    gf.scatter(
        np.lib.format.open_memmap(path, "w+", np.float32, (row_count, 1024)),
        device.to_device(index),
        device.to_device(create_sequential_table(40, 1024)),
    )
    table = gf.FeatureTable(np.load(path, mmap_mode="r"), 10 * 4096, rows=index, device=device.name)
    np.testing.assert_array_equal(
        gf.gather(table, device.to_device(index)), create_sequential_table(40, 1024)
    )
    path.unlink()
