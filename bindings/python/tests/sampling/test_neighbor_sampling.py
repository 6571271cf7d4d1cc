"""`sample`, `sample_neighbors` and `subgraph`: inputs, result layout and deferred fetching."""

import pickle

import graphfeed as gf
import numpy as np
import pytest
from support.batches import assert_same_arrays, batch_to_arrays
from support.graphs import create_star_graph, generate_edges
from support.placement import IS_EMULATED


def test_sample_neighbors_with_replacement_returns_no_edges_at_degree_zero(placement):
    sample = placement.create_graph([(0, 1)], 3).sample_neighbors(
        placement.to_device([2, 1]), 3, replace=True
    )
    assert (sample.indptr.tolist(), sample.indices.tolist()) == ([0, 0, 3], [0, 0, 0])


def test_sample_deduplicates_seeds(placement):
    batch = placement.create_graph([(1, 0), (2, 3)]).sample(placement.to_device([0, 3, 0]), [5])
    assert (batch.nodes.tolist(), batch.seed_index.tolist()) == ([0, 3, 1, 2], [0, 1, 0])


def test_sample_orders_nodes_by_first_occurrence(placement):
    batch = placement.create_graph([(7, 0), (5, 0), (5, 1), (9, 1)]).sample(
        placement.to_device([0, 1]), [-1]
    )
    assert batch.nodes.tolist() == [0, 1, 7, 5, 9]


@pytest.mark.parametrize(
    ("edges", "seeds", "fanout"), [([(1, 0)], [0, 1], 0), ([(1, 0)], [], 3), ([], [1, 0], 3)]
)
def test_sample_keeps_the_seeds_when_no_edge_is_sampled(placement, edges, seeds, fanout):
    batch = placement.create_graph(edges, 2).sample(placement.to_device(seeds), [fanout, fanout])
    assert batch.nodes.tolist() == seeds
    for hop in batch.hops:
        assert hop.indptr.tolist() == [0] * (len(seeds) + 1)
        assert hop.indices.shape == hop.original_edge_ids.shape == (0,)


def test_sample_accepts_only_empty_seeds_on_an_empty_graph(placement):
    graph = placement.create_graph([])
    assert graph.sample(placement.to_device([]), [2]).nodes.tolist() == []
    with pytest.raises(IndexError):
        graph.sample(placement.to_device([0]), [2])


def test_sample_preserves_the_shape_of_seeds(placement):
    pairs = np.array([[0, 3], [3, 1], [2, 2]])
    batch = placement.create_graph([(1, 0), (2, 3)]).sample(placement.to_device(pairs), [1])
    np.testing.assert_array_equal(np.asarray(batch.nodes)[np.asarray(batch.seed_index)], pairs)


def test_sample_accepts_seeds_of_any_integer_dtype_and_layout(placement, tmp_path):
    graph = placement.store_graph(gf.Graph.from_edges(*generate_edges(100, 2000)))
    seeds = np.arange(5, 65, 3)
    np.save(tmp_path / "seeds.npy", seeds)
    unaligned = np.frombuffer(b"\0" + seeds.tobytes(), seeds.dtype, offset=1)
    seed_variants = [
        np.stack([seeds * 0, seeds], 1)[:, 1],
        seeds[::-1].copy()[::-1],
        unaligned,
        seeds.tolist(),
    ]
    seed_variants += [range(5, 65, 3), np.load(tmp_path / "seeds.npy", mmap_mode="r")]
    seed_variants += [
        seeds.astype(dtype) for dtype in ("i1", "u1", "i2", "u2", "i4", "u4", "u8", ">i4", ">i8")
    ]
    expected = batch_to_arrays(graph.sample(placement.to_device(seeds), [3, 3], seed=1))
    for seed_variant in [*seed_variants, placement.to_device(seeds, "u2")]:
        assert_same_arrays(
            batch_to_arrays(graph.sample(seed_variant, np.array([3, 3]), seed=np.uint64(1))),
            expected,
        )


@pytest.mark.parametrize(
    ("seeds", "fanout", "options", "error_type", "message"),
    [
        ([0, -1], 1, {}, IndexError, r"seeds\[1\] is -1, but the graph has 3 nodes"),
        ([3, 4], 1, {}, IndexError, r"seeds\[0\] is 3"),
        ([2**32], 1, {}, IndexError, "4294967296"),
        ([0], -2, {}, ValueError, "fanout is -2"),
        ([0], 1.5, {}, TypeError, "expected int.*, got float"),
        ([0], 2**40, {"replace": True}, MemoryError, "limit"),
        ([0] * 8, 2**30, {"replace": True}, MemoryError, "limit"),
        ([0.0], 1, {}, TypeError, "seeds has dtype float64"),
        ([True], 1, {}, TypeError, "seeds has dtype bool"),
        ([0], 1, {"seed": 2**64}, ValueError, "64 bits"),
        ([0], 1, {"exclude_edges": [2]}, IndexError, r"exclude_edges\[0\] is 2"),
        ([0], 1, {"exclude_pairs": ([0], [3])}, IndexError, r"exclude_pairs\[1\]\[0\] is 3"),
        ([0], 1, {"exclude_pairs": ([0], [1, 2])}, ValueError, "1 sources but 2"),
        ([0], 1, {"exclude_pairs": np.zeros((3, 3), int)}, ValueError, r"shape \(3, 3\)"),
        ([0], 1, {"exclude_pairs": [(0, 1), (1, 2)]}, ValueError, "is ambiguous"),
    ],
)
def test_sample_rejects_invalid_arguments_and_the_next_call_succeeds(
    placement, seeds, fanout, options, error_type, message
):
    graph, seeds = placement.create_graph([(1, 0), (2, 1)]), placement.to_device(np.array(seeds))
    calls = [lambda: graph.sample_neighbors(seeds, fanout, **options)]
    if len(seeds) < 8:  # `sample` deduplicates seeds, so it would stay under the limit
        calls.append(lambda: graph.sample(seeds, [fanout, 1], **options))
    for call in calls:
        with pytest.raises(error_type, match=message) as exception_info:
            call()
        assert isinstance(exception_info.value, gf.Error)
        assert graph.sample(placement.to_device([0]), [1, 1]).nodes.tolist() == [0, 1, 2]


def test_sample_neighbors_differs_between_calls_without_a_seed(placement):
    graph = placement.store_graph(create_star_graph(1, 1000))
    samples = {
        tuple(graph.sample_neighbors(placement.to_device([0]), 10).indices.tolist())
        for _ in range(5)
    }
    assert len(samples) == 5


def test_sample_returns_the_dtypes_of_the_graph(placement):
    graph = placement.store_graph(
        gf.Graph(np.array([0, 1, 1], "i8"), np.array([1], "i4"), np.array([9], "i4"))
    )
    batch = graph.sample(placement.to_device([0], "i8"), [1])
    hop = batch.hops[0]
    int32_arrays = [batch.nodes, batch.seed_index, hop.indices, hop.original_edge_ids]
    assert {str(array.dtype) for array in int32_arrays} == {"int32"}
    assert {str(array.dtype) for array in (hop.indptr, hop.csc_positions)} == {"int64"}


def test_fetch_indices_reads_by_csc_position(placement):
    src, dst = generate_edges(300, 5000)
    graph = placement.store_graph(gf.Graph.from_edges(src, dst))
    seeds = placement.to_device(np.arange(300))
    sample = graph.sample_neighbors(seeds, 4, seed=3, fetch_indices=False)
    assert sample.indices is None
    event = sample.start_fetch(original_edge_ids=True)
    event.wait()
    event.synchronize()
    assert event.is_done()
    edge_ids = np.asarray(sample.original_edge_ids)
    assert edge_ids.tolist() != sample.csc_positions.tolist()
    assert sample.fetch_indices().tolist() == sample.indices.tolist() == src[edge_ids].tolist()

    batch = graph.sample(seeds, [2, 2, 2], seed=3, fetch_indices=False)
    assert batch.nodes is batch.hops[2].indices is None
    assert batch.hops[1].indices is not None
    batch.start_fetch(original_edge_ids=True)
    assert_same_arrays(
        batch_to_arrays(batch.fetch_indices()),
        batch_to_arrays(graph.sample(seeds, [2, 2, 2], seed=3)),
    )


def test_fetch_indices_ignores_writes_to_returned_arrays():
    graph = gf.Graph([0, 3, 5, 5, 5], [1, 2, 3, 0, 2])
    batch = graph.sample([0], [-1], fetch_indices=False)
    batch.hops[0].original_edge_ids[:] += 2
    assert batch.fetch_indices().nodes.tolist() == [0, 1, 2, 3]
    sample = graph.sample_neighbors([0], -1, fetch_indices=False)
    sample.csc_positions[0] = 100
    assert sample.fetch_indices().tolist() == [1, 2, 3]
    assert sample.original_edge_ids.tolist() == [0, 1, 2]


def test_sample_round_trips_through_pickle(placement):
    graph = placement.store_graph(gf.Graph.from_edges(*generate_edges(50, 500)))
    batch = graph.sample(placement.to_device([1, 2]), [3, 3], fetch_indices=False)
    assert_same_arrays(batch_to_arrays(pickle.loads(pickle.dumps(batch))), batch_to_arrays(batch))
    sample = graph.sample_neighbors(placement.to_device([1, 2]), 3, fetch_indices=False)
    assert pickle.loads(pickle.dumps(sample)).indices.tolist() == sample.indices.tolist()


@pytest.mark.heavy
def test_sample_supports_csc_positions_beyond_int32(device):
    if IS_EMULATED and device.name == "cuda":
        pytest.skip("the mock GPU is too small")
    # Zero pages that are never written use no physical memory.
    indices, row_start = np.zeros(2**31 + 7, np.int32), 2**31 + 5
    indices[row_start:] = 2, 1
    graph = device.store_graph(
        gf.Graph(np.array([0, row_start, row_start + 2, row_start + 2]), indices)
    )
    for options in ({}, {"method": "labor"}, {"exclude_pairs": ([2], [2])}):
        sample = graph.sample_neighbors(device.to_device([1]), 2, **options)
        assert (sample.original_edge_ids.tolist(), sample.indices.tolist()) == (
            [row_start, row_start + 1],
            [2, 1],
        )
    batch = graph.sample(device.to_device([1, 0]), [3], seed=0, exclude_edges=[row_start, 0])
    edge_ids = batch.hops[0].original_edge_ids.tolist()
    assert (batch.nodes.tolist(), edge_ids[0], len(set(edge_ids))) == ([1, 0], row_start + 1, 4)
    assert 2**20 < max(edge_ids[1:]) < row_start


def test_sample_bounds_memory_by_the_edge_count_at_large_fanouts(placement):
    graph = placement.store_graph(gf.Graph.from_edges(*generate_edges(200, 3000)))
    gf.empty_cache()
    graph.sample(placement.to_device(np.arange(100)), [1000, 1000, 1000])
    stats = gf.memory_stats()
    assert stats["host_cached"] + stats["gpu_cached"] < 4 << 20


def test_subgraph_selects_few_nodes_of_a_large_graph(placement):
    graph = placement.create_graph([(1, 0), (4097, 0), (0, 1), (8193, 1), (1, 0)], 100_000)
    batch = graph.subgraph(placement.to_device([1, 0]), exclude_edges=[4])
    assert (batch.nodes.tolist(), batch.hops[0].original_edge_ids.tolist()) == ([1, 0], [2, 0])
    assert (batch.hops[0].indptr.tolist(), batch.hops[0].indices.tolist()) == ([0, 1, 2], [1, 0])
    with pytest.raises(IndexError, match=r"^nodes\[1\] is -1"):
        graph.subgraph(placement.to_device([1, -1]))
