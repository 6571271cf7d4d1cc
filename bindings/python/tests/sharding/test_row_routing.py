"""The entries that split a sharded table's index among the ranks, and merge their rows."""

import graphfeed as gf
import numpy as np
import pytest

group_rows = gf.get_function("sharding._CAPI_GroupRows")
gather_concatenated = gf.get_function("sharding._CAPI_GatherConcatenated")
END_OFFSETS = [0, 10, 10, 45, 50]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("count", [0, 300])
def test_group_rows_sorts_stably_by_shard(dtype, count):
    index = np.random.default_rng(0).integers(0, 50, count, dtype)
    shards = np.searchsorted(END_OFFSETS, index, side="right")
    result = group_rows(index, END_OFFSETS)
    order = shards.argsort(kind="stable")
    assert np.asarray(result["grouped"]).tolist() == index[order].tolist()
    assert np.asarray(result["positions"]).tolist() == order.argsort().tolist()
    assert result["counts"] == np.bincount(shards, minlength=5).tolist()


def test_group_ids_with_torch_matches_the_entry():
    torch = pytest.importorskip("torch")
    from graphfeed.distributed._routing import group_ids_with_torch

    index = np.random.default_rng(0).integers(0, 50, 300)
    actual = group_ids_with_torch(torch.from_numpy(index), END_OFFSETS)
    expected = group_rows(index, END_OFFSETS)
    for values, key in zip(actual, ["grouped", "positions", "counts"], strict=True):
        np.testing.assert_array_equal(values, np.asarray(expected[key]))


# With 20,000 indices, the wider rows are written with non-temporal stores.
@pytest.mark.parametrize("row_shape", [(), (0,), (2,), (3, 5), (60,), (100,), (129,)])
def test_gather_concatenated_matches_numpy(row_shape):
    rng = np.random.default_rng(0)
    table, index = rng.random((50, *row_shape), np.float32), rng.integers(0, 50, 20_000)
    tables = [part.copy() for part in np.split(table, END_OFFSETS)]
    actual = np.asarray(gather_concatenated(tables, index))
    np.testing.assert_array_equal(actual, table[index], strict=True)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (group_rows, (np.array([50]), END_OFFSETS), "50 rows"),
        (group_rows, (np.array([0]), [5, 4]), "end_offsets"),
        (group_rows, (np.array([0]), []), "end_offsets"),
        (gather_concatenated, ([], np.array([0])), "tables is empty"),
        (gather_concatenated, ([np.ones(2), np.ones(1)], np.array([3])), "3 rows"),
        (gather_concatenated, ([np.ones(4)[::2]], np.array([0])), "contiguous"),
        (gather_concatenated, ([np.ones(2), np.ones((2, 2))], np.array([0])), r"tables\[1\]"),
        (gather_concatenated, ([np.ones(2), np.ones(2, int)], np.array([0])), r"tables\[1\]"),
    ],
)
def test_row_entries_reject_invalid_arguments(function, arguments, message):
    with pytest.raises(gf.Error, match=message):
        function(*arguments)
