"""`FeatureTable`: a host table with a GPU cache of selected rows."""

import threading

import graphfeed as gf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.graphs import create_sequential_table, generate_edges

#: The size of a row of `create_sequential_table` at its default width.
ROW_BYTES = 12


def find_cached_rows(table, candidates):
    def is_cached(row):
        table.reset_counts()
        gf.gather(table, [row])
        return table.hits == 1

    return [row for row in candidates if is_cached(row)]


ROW_LISTS = st.lists(st.integers(0, 69), max_size=90)


@given(
    ROW_LISTS,
    st.integers(0, 80 * ROW_BYTES),
    st.lists(st.tuples(st.sampled_from(["gather", "set", "add"]), ROW_LISTS), max_size=6),
)
def test_feature_table_matches_an_uncached_table(device, preferred_rows, cache_bytes, steps):
    array, expected = create_sequential_table(70), create_sequential_table(70)
    table = gf.FeatureTable(array, cache_bytes, rows=preferred_rows, device=device.name)
    cached_rows = (
        list(dict.fromkeys(preferred_rows))[: cache_bytes // ROW_BYTES]
        if device.name == "cuda"
        else []
    )
    assert table.cached_rows == len(cached_rows)
    gathered_rows = []
    for step_index, (action, index) in enumerate([*steps, ("gather", list(range(70)))]):
        ids = device.to_device(index) if step_index % 2 else np.array(index, np.int32)
        rows = create_sequential_table(len(index)) + step_index
        if action == "gather":
            np.testing.assert_array_equal(gf.gather(table, ids), expected[index])
            gathered_rows += index
        else:
            gf.scatter(
                table, ids, device.to_device(rows) if step_index % 3 else rows, add=action == "add"
            )
            gf.scatter(expected, index, rows, add=action == "add")
    np.testing.assert_array_equal(array, expected)
    hit_count = sum(row in cached_rows for row in gathered_rows)
    assert (table.hits, table.misses) == (hit_count, len(gathered_rows) - hit_count)


def test_feature_table_needs_no_ranking_for_an_empty_or_full_cache(device):
    for cache_bytes, cached_count in [
        (0, 0),
        (ROW_BYTES - 1, 0),
        (100 * ROW_BYTES, 100),
        (1e9, 100),
    ]:
        table = gf.FeatureTable(create_sequential_table(100), cache_bytes, device=device.name)
        assert table.cached_rows == (cached_count if device.name == "cuda" else 0)
        np.testing.assert_array_equal(
            gf.gather(table, [99, 0]), create_sequential_table(100)[[99, 0]]
        )
    assert gf.gather(
        gf.FeatureTable(create_sequential_table(0), 100, device=device.name), []
    ).shape == (0, 3)


def test_feature_table_defaults_to_an_available_gpu():
    assert gf.FeatureTable(create_sequential_table(1), 0).device == (
        "cuda:0" if gf.cuda_available() else "cpu"
    )


def test_feature_table_caches_the_nodes_of_highest_out_degree(pinned, placement):
    dst, src = generate_edges(200, 3000)
    table = gf.FeatureTable(
        create_sequential_table(200),
        30 * ROW_BYTES,
        graph=placement.store_graph(gf.Graph.from_edges(src, dst, 200)),
    )
    expected = np.argsort(-np.bincount(src, minlength=200), kind="stable")[:30]
    assert find_cached_rows(table, range(200)) == sorted(expected)


def test_feature_table_ranks_rows_by_sampled_batches(pinned, placement):
    # Node 9 has the most out-edges, but none is reachable from the seed.
    graph = placement.create_graph([(1, 0), (2, 1), (3, 2), (9, 5), (9, 6), (9, 7)])
    table = gf.FeatureTable(
        create_sequential_table(10),
        4 * ROW_BYTES,
        graph=graph,
        seeds=placement.to_device([0]),
        fanouts=[5, 5],
    )
    assert find_cached_rows(table, range(10)) == [0, 1, 2, 9]


def test_feature_table_supports_memory_that_cannot_be_pinned(device, tmp_path):
    expected = np.random.default_rng(0).random((30_000, 200)).astype(np.float16)
    np.save(tmp_path / "table.npy", expected)
    table = gf.FeatureTable(
        np.load(tmp_path / "table.npy", mmap_mode="c"),
        400_000,
        rows=range(0, 30_000, 7),
        device=device.name,
    )
    index = np.random.default_rng(1).permutation(30_000)
    gf.scatter(table, device.to_device(index), device.to_device(expected))
    expected[index] = expected.copy()
    np.testing.assert_array_equal(
        gf.gather(table, device.to_device(index), dtype="float32"), expected[index]
    )


def test_feature_table_stays_coherent_under_concurrent_scatters(pinned):
    array = create_sequential_table(50)
    table = gf.FeatureTable(array, 25 * ROW_BYTES, rows=range(50))

    def scatter_repeatedly(value):
        for _ in range(20):
            gf.scatter(table, np.arange(50), np.full((50, 3), value, np.float32))

    workers = [threading.Thread(target=scatter_repeatedly, args=(value,)) for value in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    np.testing.assert_array_equal(gf.gather(table, np.arange(50)), array)
    assert len(np.unique(array)) == 1


@pytest.mark.parametrize(
    ("cache_bytes", "options", "error_type", "message"),
    [
        (-1, {}, ValueError, "must not be negative"),
        (0.25, {}, TypeError, "expected int"),
        (ROW_BYTES, {}, ValueError, "only 1 of 4 rows fit"),
        (ROW_BYTES, {"rows": [0, 4]}, IndexError, r"rows\[1\] is 4"),
        (ROW_BYTES, {"rows": [0], "graph": gf.Graph([0], [])}, ValueError, "not both"),
        (ROW_BYTES, {"graph": gf.Graph([0] * 6, [])}, ValueError, "5 nodes, but table has only 4"),
        (ROW_BYTES, {"seeds": [0], "fanouts": [1]}, ValueError, "needs `graph`"),
    ],
)
def test_feature_table_rejects_invalid_arguments(device, cache_bytes, options, error_type, message):
    with pytest.raises(error_type, match=message):
        gf.FeatureTable(create_sequential_table(4), cache_bytes, device=device.name, **options)


def test_feature_table_keeps_rows_and_counters_after_an_error(device):
    table = gf.FeatureTable(
        create_sequential_table(4), 2 * ROW_BYTES, rows=[0, 1], device=device.name
    )
    with pytest.raises(IndexError):
        gf.gather(table, device.to_device([0, 4]))
    with pytest.raises(IndexError):
        gf.scatter(table, device.to_device([0, 4]), create_sequential_table(2) - 9)
    assert (table.hits, table.misses) == (0, 0)
    np.testing.assert_array_equal(gf.gather(table, range(4)), create_sequential_table(4))
