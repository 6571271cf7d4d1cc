"""The contents of `NodeLoader` and `LinkLoader` batches, and argument validation."""

import graphfeed as gf
import numpy as np
import pytest
from support.batches import batch_to_lists
from support.loader_inputs import DST, NODE_COUNT, NODE_ID_FEATURES, SRC, create_loader_graph
from support.placement import Placement


def get_seed_nodes(batch):
    return np.asarray(batch.nodes)[np.asarray(batch.seed_index)]


def test_node_loader_yields_each_seed_once_with_its_features(placement):
    seeds = np.arange(5, 110)
    tables = [
        placement.store_table(array)
        for array in (NODE_ID_FEATURES, -np.arange(NODE_COUNT), np.arange(2000) * 2)
    ]
    loader = gf.NodeLoader(
        create_loader_graph(placement),
        seeds,
        [3, 2],
        batch_size=16,
        device=placement.compute_device,
        features={"x": tables[0]},
        labels=tables[1],
        edge_features={"w": tables[2]},
    )
    batches = list(loader)
    assert len(loader) == len(batches) == 7
    assert (
        sorted(order := np.concatenate(list(map(get_seed_nodes, batches))))
        == seeds.tolist()
        != order.tolist()
    )
    for batch_index, batch in enumerate(batches):
        assert (batch.epoch, batch.number, batch.padding) == (0, batch_index, 0)
        assert (
            seeds[batch.input_id.tolist()].tolist()
            == get_seed_nodes(batch).tolist()
            == (-np.asarray(batch.labels)).tolist()
        )
        np.testing.assert_array_equal(batch.features["x"], NODE_ID_FEATURES[batch.nodes.tolist()])
        assert np.cumsum(batch.added_nodes).tolist() == [
            batch.hops[0].num_dst,
            *(hop.num_src for hop in batch.hops),
        ]
        for hop, rows in zip(batch.hops, batch.edge_features["w"], strict=True):
            assert (
                SRC[hop.original_edge_ids.tolist()].tolist()
                == np.asarray(batch.nodes)[hop.indices.tolist()].tolist()
            )
            assert rows.tolist() == [2 * edge for edge in hop.original_edge_ids.tolist()]
    timings = loader.timings(reset=True)
    assert timings["batches"] == 7
    assert (
        min(timings["choosing"], timings["sampling"], timings["gathering"], timings["waiting"]) > 0
    )
    assert set(loader.timings().values()) == {0}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weighted": True, "replace": True},
        {"method": "labor", "expand": "new"},
        {"method": "recent", "window": 900, "seed_times": np.arange(50) * 40},
    ],
)
def test_link_loader_batches_depend_only_on_seed_and_epoch(placement, options):
    def create_loader(loader_placement, **loader_options):
        loader_options["exclude"] = True
        graph = create_loader_graph(
            loader_placement, weights=np.arange(2000) % 3, times=np.arange(2000)
        )
        temporal = "seed_times" in options
        return gf.LinkLoader(
            graph,
            (SRC[:50], DST[:50]),
            [2, 2],
            batch_size=20,
            device=loader_placement.compute_device,
            temporal=temporal,
            **options,
            **loader_options,
        )

    cpu_loader = create_loader(Placement("cpu"), prefetch=1)
    first_epoch, second_epoch = (list(map(batch_to_lists, cpu_loader)) for _ in range(2))
    gf.config.set("threads", 3)
    loader = create_loader(placement)
    assert list(map(batch_to_lists, loader)) == first_epoch != second_epoch
    loader.set_epoch(1, 2)
    assert list(map(batch_to_lists, loader)) == second_epoch[2:]
    assert next(iter(loader)).epoch == 2
    assert batch_to_lists(next(iter(create_loader(placement, seed=1)))) != first_epoch[0]


def test_link_loader_excludes_both_directions_and_samples_true_negatives(placement):
    src, dst = np.concatenate([SRC[:900], DST[:900]]), np.concatenate([DST[:900], SRC[:900]])
    graph = placement.store_graph(gf.Graph.from_edges(src, dst, NODE_COUNT))
    pairs = np.stack([SRC, DST], 1)[800:1100]
    positive_pairs = {
        *zip(src.tolist(), dst.tolist(), strict=True),
        *map(tuple, pairs.tolist()),
        *map(tuple, pairs[:, ::-1].tolist()),
    }
    for exclude in (True, False):
        loader = gf.LinkLoader(
            graph,
            pairs,
            [-1],
            batch_size=100,
            negatives=3,
            exclude=exclude,
            labels=np.arange(300),
            device=placement.compute_device,
        )
        for batch in loader:
            nodes, batch_pairs = np.asarray(batch.nodes), pairs[batch.input_id.tolist()]
            assert [
                nodes[endpoint.tolist()].tolist() for endpoint in (batch.src, batch.dst)
            ] == batch_pairs.T.tolist()
            assert batch.labels.tolist() == batch.input_id.tolist()
            assert batch.negatives.shape == (100, 3)
            assert not positive_pairs & set(
                zip(
                    batch_pairs[:, 0].repeat(3).tolist(),
                    nodes[batch.negatives.tolist()].ravel().tolist(),
                    strict=True,
                )
            )
            sampled_pairs = {
                frozenset((src[edge], dst[edge]))
                for edge in batch.hops[0].original_edge_ids.tolist()
            }
            assert bool(sampled_pairs & set(map(frozenset, batch_pairs))) != exclude


def test_link_loader_gathers_tables_by_type_and_relation(placement):
    buys, sold = ("user", "buys", "item"), ("item", "sold", "user")
    graph = placement.store_graph(
        gf.HeteroGraph(
            {buys: (SRC, DST), sold: (DST, SRC)},
            {"user": NODE_COUNT, "item": 900},
            reverse={buys: sold},
        )
    )
    options = {
        "features": {"x": {"user": NODE_ID_FEATURES}},
        "edge_features": {"id": {"sold": np.arange(2000)}},
        "device": placement.compute_device,
    }
    for batch in gf.LinkLoader(
        graph, {buys: (SRC[:30], DST[:30])}, [-1, 2], batch_size=20, edge_list=True, **options
    ):
        users, items = (np.asarray(batch.nodes[node_type]) for node_type in ("user", "item"))
        assert users[batch.src.tolist()].tolist() == SRC[batch.input_id.tolist()].tolist()
        assert items[batch.dst.tolist()].tolist() == DST[batch.input_id.tolist()].tolist()
        assert list(batch.features["x"]) == ["user"]
        assert np.asarray(batch.features["x"]["user"])[:, 0].tolist() == users.tolist()
        edges, (sources, targets) = batch.edge_ids[sold].tolist(), batch.edge_index[sold].tolist()
        assert batch.edge_features["id"][sold].tolist() == edges
        assert (items[sources].tolist(), users[targets].tolist()) == (
            DST[edges].tolist(),
            SRC[edges].tolist(),
        )
        assert not set(batch.input_id.tolist()) & {*edges, *batch.edge_ids[buys].tolist()}


@pytest.mark.parametrize(
    ("seed_count", "world_size", "batch_size"), [(9, 2, 4), (1, 4, 3), (0, 2, 1), (100, 7, 5)]
)
def test_node_loader_pads_ranks_to_equal_batch_counts(seed_count, world_size, batch_size):
    graph, unpadded_seeds, batch_counts = gf.Graph.from_edges(SRC, DST), [], set()
    for rank in range(world_size):
        loader = gf.NodeLoader(
            graph,
            np.arange(seed_count),
            [1],
            batch_size=batch_size,
            rank=rank,
            world_size=world_size,
        )
        batches = list(loader)
        batch_counts |= {len(loader), len(batches)}
        unpadded_seeds += [
            seed
            for batch in batches
            for seed in get_seed_nodes(batch)[: len(batch.input_id) - batch.padding]
        ]
        drop_last_loader = gf.NodeLoader(
            graph,
            np.arange(seed_count),
            [1],
            batch_size=batch_size,
            rank=rank,
            world_size=world_size,
            drop_last=True,
        )
        assert [(len(batch.input_id), batch.padding) for batch in drop_last_loader] == [
            (batch_size, 0)
        ] * (seed_count // world_size // batch_size)
    assert (len(batch_counts), sorted(unpadded_seeds)) == (1, list(range(seed_count)))


def test_gpu_loader_resumes_anywhere_in_a_long_epoch_with_the_batches_of_the_cpu(cuda):
    def list_batches(placement, first_batch):
        loader = gf.NodeLoader(
            create_loader_graph(placement),
            np.arange(5, 110),
            [2],
            batch_size=2,
            seed=3,
            device=placement.compute_device,
            labels=placement.store_table(-np.arange(NODE_COUNT)),
        )
        loader.set_epoch(1, first_batch)
        return [
            [array.tolist() for array in (batch.input_id, batch.nodes, batch.labels)]
            for batch in loader
        ]

    expected = list_batches(Placement("cpu"), 0)
    for first_batch in (0, 7, 52):
        assert list_batches(cuda, first_batch) == expected[first_batch:]


def test_loaders_accept_every_seed_and_pair_format():
    graph, mask = gf.Graph.from_edges(SRC, DST, NODE_COUNT), np.arange(NODE_COUNT) % 7 == 0
    expected = batch_to_lists(next(iter(gf.NodeLoader(graph, np.flatnonzero(mask), [2]))))
    for seeds in (
        mask,
        mask.tolist(),
        range(0, NODE_COUNT, 7),
        np.flatnonzero(mask).astype(np.uint16)[:, None],
    ):
        assert batch_to_lists(next(iter(gf.NodeLoader(graph, seeds, [2])))) == expected
    endpoints = np.stack([SRC[:9], DST[:9]])
    expected = batch_to_lists(next(iter(gf.LinkLoader(graph, tuple(endpoints), [2]))))
    for pairs in (endpoints, endpoints.T, endpoints.T.tolist()):
        assert batch_to_lists(next(iter(gf.LinkLoader(graph, pairs, [2])))) == expected
    with pytest.raises(gf.BadValueError, match="is ambiguous"):
        gf.LinkLoader(graph, endpoints[:, :2], [2])


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"seeds": [0, NODE_COUNT]}, gf.OutOfRangeError, r"seeds\[1\] is 300"),
        ({"seeds": [[0, 1], [2, 3]]}, gf.BadValueError, r"shape \(2, 2\)"),
        ({"fanouts": [-2]}, gf.BadValueError, "fanout is -2"),
        ({"batch_size": 0}, gf.BadValueError, "batch_size is 0"),
        ({"prefetch": 0}, gf.BadValueError, "prefetch is 0"),
        ({"rank": 2, "world_size": 2}, gf.BadValueError, "rank is 2"),
        (
            {"features": {"x": NODE_ID_FEATURES[:5]}},
            gf.BadValueError,
            r'features\["x"\] has shape \(5, 3\), for 300 nodes',
        ),
        ({"features": NODE_ID_FEATURES}, gf.BadTypeError, "dict of arrays"),
        ({"labels": [1]}, gf.BadValueError, "labels has shape"),
        ({"weighted": True}, gf.BadValueError, "no weights"),
        ({"exclude_edges": [2000]}, gf.OutOfRangeError, "exclude_edges"),
    ],
)
def test_node_loader_rejects_invalid_options_at_construction(device, options, error_type, message):
    with pytest.raises(error_type, match=message):
        gf.NodeLoader(create_loader_graph(device), **{"seeds": [0], "fanouts": [1], **options})


def test_link_loader_keeps_earlier_edges_unless_exclude_is_set(device):
    graph = device.create_graph([(2, 1), (0, 1), (2, 1)], times=[1, 5, 9])
    options = {"seed_times": [5, 9], "negatives": 0, "shuffle": False}
    for exclude, expected in [(None, [0, 0, 1]), (True, [])]:
        (batch,) = gf.LinkLoader(graph, ([0, 2], [1, 1]), [-1], exclude=exclude, **options)
        assert batch.hops[0].original_edge_ids.tolist() == expected
    (batch,) = gf.LinkLoader(
        device.create_graph([(0, 1)], node_times=[0, 0]),
        ([0], [1]),
        [-1],
        seed_times=[5],
        negatives=0,
    )
    assert batch.hops[0].original_edge_ids.tolist() == []


def test_link_loader_rejects_edge_tables_of_the_wrong_length():
    graph = gf.Graph.from_edges(SRC, DST)
    for options in ({"labels": np.arange(2000)}, {"edge_features": {"w": np.arange(2001)}}):
        with pytest.raises(gf.BadValueError, match="has shape"):
            gf.LinkLoader(graph, (SRC[5:], DST[5:]), [2], **options)


@pytest.mark.parametrize(("static_shapes", "class_name"), [(False, "Loaded"), (True, "Padded")])
def test_batch_repr_names_the_tables(static_shapes, class_name):
    graph, table = gf.Graph.from_edges([1, 2], [0, 0]), np.ones((3, 2), np.float32)
    loader = gf.NodeLoader(
        graph, [0], [2], batch_size=1, features={"x": table}, static_shapes=static_shapes
    )
    text = repr(next(iter(loader)))
    assert text.startswith(f"{class_name}Batch(targets=1, nodes=")
    assert text.endswith("], features=['x'])")


def test_node_loader_rejects_labels_for_each_of_its_repeated_seeds():
    graph, seeds = gf.Graph.from_edges(SRC, DST, NODE_COUNT), np.arange(3 * NODE_COUNT) % NODE_COUNT
    with pytest.raises(gf.BadValueError, match=f"a row for each of the {len(seeds)} seeds"):
        gf.NodeLoader(graph, seeds, [2], labels=seeds)


@pytest.mark.heavy
def test_node_loader_gathers_large_batches_of_a_pinned_table(cuda):
    # Each batch has over 32 MiB of rows, so the workers' transfers wait for each other.
    table = gf.pin(np.random.default_rng(0).random((4200, 4096), np.float32))
    graph = cuda.store_graph(gf.Graph.from_edges([0], [1], len(table)))
    loader = gf.NodeLoader(
        graph, np.arange(len(table)), [1], batch_size=2100, features={"x": table}
    )
    batches = list(loader)
    assert len(batches) == 2
    for batch in batches:
        np.testing.assert_array_equal(batch.features["x"], table[np.asarray(batch.nodes)])
