"""Tests of loaders with `static_shapes=True`, against the same loaders without padding."""

import pickle

import graphfeed as gf
import numpy as np
import pytest
from graphfeed._batch_tree import flatten_tree
from support.loader_inputs import DST, NODE_COUNT, NODE_ID_FEATURES, SRC, create_loader_graph

EDGE_FEATURES = np.arange(len(SRC), dtype=np.float32)[:, None]
BUYS, BOUGHT_BY, TAGS = ("user", "buys", "item"), ("item", "by", "user"), ("tag", "tags", "item")


def to_numpy(array):
    return array if isinstance(array, np.ndarray) else array.numpy()


def list_shapes(batch):
    arrays = []
    flatten_tree(batch, lambda value: hasattr(value, "__dlpack__"), arrays)
    return [tuple(array.shape) for array in arrays]


def pair_by_type(padded, expected):
    """Pair two arrays or hops, or the values of two dicts by type."""
    if isinstance(expected, dict):
        assert list(padded) == list(expected)
        return [(padded[key], expected[key]) for key in expected]
    assert (padded is None) == (expected is None)
    return [] if expected is None else [(padded, expected)]


def assert_repeats_last(padded, expected):
    for padded_array, expected_array in pair_by_type(padded, expected):
        values, prefix = to_numpy(padded_array), to_numpy(expected_array)
        assert values.dtype == prefix.dtype
        np.testing.assert_array_equal(values[: len(prefix)], prefix)
        if prefix.ndim == 1 and len(prefix):
            assert (values[len(prefix) :] == prefix[-1]).all()


def assert_mask(mask, true_count):
    np.testing.assert_array_equal(to_numpy(mask), np.arange(mask.shape[0]) < true_count)


def assert_is_padded_copy(padded, batch):
    for name in ["nodes", "tree", "seed_index", "input_id", "src", "dst", "negatives", "edge_ids"]:
        assert_repeats_last(getattr(padded, name), getattr(batch, name))
    for name, rows in batch.features.items():
        assert_repeats_last(padded.features[name], rows)
    for name, rows in batch.edge_features.items():
        by_hop = [padded.edge_features[name], rows]
        for pair in zip(*by_hop, strict=True) if isinstance(rows, list) else [by_hop]:
            assert_repeats_last(*pair)
    for mask, nodes in pair_by_type(padded.node_mask, batch.nodes):
        assert_mask(mask, len(nodes))
    assert_mask(padded.seed_mask, len(batch.input_id))
    assert padded.target_count == len(batch.input_id)
    assert (padded.added_nodes, padded.padding) == (batch.added_nodes, batch.padding)
    for hops in zip(padded.hops, batch.hops, strict=True):
        for padded_hop, hop in pair_by_type(*hops):
            for name in ["indptr", "indices", "original_edge_ids", "csc_positions"]:
                assert_repeats_last(getattr(padded_hop, name), getattr(hop, name))
            assert_mask(padded_hop.dst_mask, hop.num_dst)
            assert len(padded_hop.indptr) == padded_hop.num_dst + 1
            assert padded_hop.num_src >= hop.num_src


def compare_loaders(loader_class, *args, **options):
    """Check two epochs, and return the pairs of a padded and an unpadded batch."""
    padded_loader = loader_class(*args, static_shapes=True, **options)
    loader = loader_class(*args, **options)
    pairs = [pair for _ in range(2) for pair in zip(padded_loader, loader, strict=True)]
    for padded, batch in pairs:
        assert_is_padded_copy(padded, batch)
    return pairs


def count_distinct_shapes(pairs):
    return len({tuple(list_shapes(padded)) for padded, _ in pairs})


def create_typed_graph(placement):
    users, items = SRC % 100, DST % 50
    edges = {BUYS: (users, items), BOUGHT_BY: (items, users), TAGS: (SRC[:0], DST[:0])}
    node_counts = {"user": 100, "item": 50, "tag": 0}
    return placement.store_graph(gf.HeteroGraph(edges, node_counts, reverse={BUYS: BOUGHT_BY}))


@pytest.mark.parametrize("expand", ["all", "new"])
def test_node_loader_pads_every_array_to_one_shape(placement, expand):
    pairs = compare_loaders(
        gf.NodeLoader,
        create_loader_graph(placement),
        np.arange(150),
        [3, 2],
        batch_size=64,
        features={"x": placement.store_table(NODE_ID_FEATURES)},
        edge_features={"w": placement.store_table(EDGE_FEATURES)},
        expand=expand,
        device=placement.compute_device,
    )
    assert count_distinct_shapes(pairs) == 1
    assert [padded.target_count for padded, _ in pairs] == [64, 64, 22] * 2
    padded = pairs[2][0]
    assert padded.hops[0].num_dst == len(padded.seed_mask) == 64
    assert padded.hops[0].num_src == padded.hops[1].num_dst
    assert padded.hops[1].num_src == len(padded.nodes)


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("subgraph_type", ["bidirectional", "induced"])
def test_subgraph_is_one_padded_hop_over_all_nodes(device, subgraph_type, disjoint):
    options = {"batch_size": 16, "subgraph_type": subgraph_type, "disjoint": disjoint}
    options["edge_features"] = {"w": EDGE_FEATURES}
    pairs = compare_loaders(
        gf.NodeLoader, create_loader_graph(device), range(40), [2, 2], **options
    )
    assert count_distinct_shapes(pairs) == 1
    (hop,) = pairs[0][0].hops
    assert hop.num_src == hop.num_dst == len(pairs[0][0].nodes)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64, np.uint8, np.float32])
def test_padded_labels_are_ignore_index_if_signed(device, dtype):
    labels = device.store_table((np.arange(NODE_COUNT) % 7).astype(dtype))
    graph = create_loader_graph(device)
    padded, batch = compare_loaders(
        gf.NodeLoader, graph, range(20), [2], batch_size=16, labels=labels
    )[1]
    expected = to_numpy(batch.labels).tolist()
    fill_value = -100 if np.dtype(dtype).kind == "i" else expected[-1]
    assert to_numpy(padded.labels).tolist() == expected + [fill_value] * 12


def test_padded_multi_hot_labels_repeat_the_last_row(device):
    graph, labels = create_loader_graph(device), np.eye(NODE_COUNT, 3, dtype=np.int64)
    padded, batch = compare_loaders(
        gf.NodeLoader, graph, range(5), [2], batch_size=4, labels=labels
    )[1]
    assert to_numpy(padded.labels).tolist() == to_numpy(batch.labels).tolist() * 4


@pytest.mark.parametrize("negatives", [0, 3])
def test_link_loader_pads_links_and_trees(device, negatives):
    graph = create_loader_graph(device, times=np.arange(len(SRC)))
    pairs = compare_loaders(
        gf.LinkLoader,
        graph,
        (SRC[-70:], DST[-70:]),
        [2, 2],
        batch_size=32,
        negatives=negatives,
        seed_times=np.arange(len(SRC))[-70:],
        labels=np.arange(70),
    )
    assert count_distinct_shapes(pairs) == 1
    padded, batch = pairs[2]
    assert tuple(padded.negatives.shape) == (32, negatives)
    assert to_numpy(padded.labels).tolist() == to_numpy(batch.labels).tolist() + [-100] * 26


@pytest.mark.parametrize("edge_list", [False, True])
@pytest.mark.parametrize("is_link_loader", [False, True])
def test_typed_batches_have_static_shapes(device, is_link_loader, edge_list):
    targets = {BUYS: (SRC[:40] % 100, DST[:40] % 50)} if is_link_loader else {"item": np.arange(40)}
    pairs = compare_loaders(
        gf.LinkLoader if is_link_loader else gf.NodeLoader,
        create_typed_graph(device),
        targets,
        [2, 2],
        batch_size=16,
        features={"x": {"user": NODE_ID_FEATURES[:100], "tag": NODE_ID_FEATURES[:0]}},
        edge_features={"w": {BUYS: EDGE_FEATURES}},
        edge_list=edge_list,
    )
    assert count_distinct_shapes(pairs) == 1
    assert len(pairs[0][0].nodes["tag"]) == 0


def test_padded_edges_of_edge_list_connect_only_padding(device):
    graph = create_loader_graph(device)
    for padded, batch in compare_loaders(
        gf.NodeLoader, graph, range(NODE_COUNT), [-1], batch_size=NODE_COUNT, edge_list=True
    ):
        edge_index, edge_count = to_numpy(padded.edge_index), batch.edge_index.shape[1]
        np.testing.assert_array_equal(edge_index[:, :edge_count], to_numpy(batch.edge_index))
        assert edge_index.shape[1] > edge_count
        assert not to_numpy(padded.node_mask)[edge_index[:, edge_count:]].any()


@pytest.mark.parametrize("prefetch", [1, 5])
def test_overflow_grows_capacities_at_that_batch(device, prefetch):
    # Calibration samples every third batch, so it misses batch 40, whose seed is the only hub.
    src = np.concatenate([np.arange(1, 97), np.arange(100, 600)])
    dst = np.concatenate([np.arange(96), np.full(500, 40)])
    graph = device.store_graph(gf.Graph.from_edges(src, dst))
    options = {"batch_size": 1, "shuffle": False, "prefetch": prefetch}
    features = {"x": np.arange(600.0)}
    pairs = compare_loaders(gf.NodeLoader, graph, range(96), [-1], features=features, **options)
    capacities = [len(padded.nodes) for padded, _ in pairs]
    assert capacities == [8] * 40 + [capacities[40]] * (len(pairs) - 40)
    assert capacities[40] > 502


def test_capacity_follows_sampled_batches_not_the_worst_case():
    rng = np.random.default_rng(0)
    graph = gf.Graph.from_edges(*rng.integers(0, 50_000, (2, 200_000)))
    pairs = compare_loaders(gf.NodeLoader, graph, range(10_000), [25, 25], batch_size=512)
    assert count_distinct_shapes(pairs) == 1
    assert len(pairs[0][0].nodes) < 1.15 * max(len(batch.nodes) for _, batch in pairs)


@pytest.mark.parametrize(("seeds", "fanouts"), [([], [2]), ([3, 3, 5], []), ([3, 3, 5], [0, 2])])
def test_degenerate_loaders_are_padded(device, seeds, fanouts):
    pairs = compare_loaders(gf.NodeLoader, create_loader_graph(device), seeds, fanouts)
    assert len(pairs) == (2 if seeds else 0)


def test_loader_refuses_a_foreign_graph():
    with pytest.raises(gf.BadTypeError, match="graph must be a Graph or a HeteroGraph, got dict"):
        gf.NodeLoader({}, [0], [2], static_shapes=True)


def test_ranks_start_with_equal_shapes():
    graph = gf.Graph.from_edges(SRC, DST)
    options = {"batch_size": 16, "world_size": 2}
    pairs = [
        pair
        for rank in range(2)
        for pair in compare_loaders(gf.NodeLoader, graph, range(65), [3], rank=rank, **options)
    ]
    assert count_distinct_shapes(pairs) == 1


def test_padded_batch_survives_pickling():
    graph, options = gf.Graph.from_edges(SRC, DST), {"features": {"x": NODE_ID_FEATURES}}
    padded, batch = compare_loaders(gf.NodeLoader, graph, range(9), [3, 3], **options)[0]
    assert_is_padded_copy(pickle.loads(pickle.dumps(padded)), batch)


def test_jax_compiles_once_for_all_padded_batches():
    jax = pytest.importorskip("jax")
    traces, x = [], jax.device_put(NODE_ID_FEATURES, jax.devices("cpu")[0])

    @jax.jit
    def sum_neighbor_means(batch):
        traces.append(batch)
        return batch.hops[0].spmm(batch.features["x"], reduce="mean").sum()

    options = {"batch_size": 16, "features": {"x": x}}
    graph = gf.Graph.from_edges(SRC, DST)
    for padded, batch in zip(
        gf.NodeLoader(graph, range(40), [3], static_shapes=True, **options),
        gf.NodeLoader(graph, range(40), [3], **options),
        strict=True,
    ):
        expected = batch.hops[0].spmm(batch.features["x"], reduce="mean").sum()
        np.testing.assert_allclose(sum_neighbor_means(padded), expected, rtol=1e-5)
    assert len(traces) == 1


def test_padded_hop_spmm_ignores_padding(device):
    graph, features = create_loader_graph(device), {"x": device.store_table(NODE_ID_FEATURES)}
    pairs = compare_loaders(gf.NodeLoader, graph, range(40), [3], batch_size=32, features=features)
    for padded, batch in pairs:
        expected = to_numpy(batch.hops[0].spmm(batch.features["x"], reduce="mean"))
        result = to_numpy(padded.hops[0].spmm(padded.features["x"], reduce="mean"))
        np.testing.assert_array_equal(result[: len(expected)], expected)
        assert not result[len(expected) :].any()
