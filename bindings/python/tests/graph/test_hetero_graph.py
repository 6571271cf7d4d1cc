"""Construction of `HeteroGraph`, and its arguments and results by node type and relation."""

import pickle

import graphfeed as gf
import numpy as np
import pytest
from support.batches import batch_to_lists

BUYS = ("user", "buys", "item")
BOUGHT = ("item", "bought-by", "user")
TAGS = ("user", "tags", "user")


def create_user_item_graph(**options):
    edges = {BUYS: ([0, 1, 1], [0, 1, 0]), BOUGHT: ([0, 1, 0], [0, 1, 1]), TAGS: ([0, 1], [1, 0])}
    return gf.HeteroGraph(edges, **options)


def list_edge_ids(hop):
    return {name: edges.original_edge_ids.tolist() for (_, name, _), edges in hop.items()}


def test_sample_neighbors_returns_a_row_per_seed_in_each_relation(placement):
    graph = placement.store_graph(
        gf.HeteroGraph({("n", "A", "n"): ([1], [0]), ("n", "B", "n"): ([0], [1])})
    )
    samples = graph.sample_neighbors(placement.to_device([0, 1]), 5)
    assert [sample.indptr.tolist() for sample in samples.values()] == [[0, 1, 1], [0, 0, 1]]


def test_sample_returns_ids_local_to_each_type(placement):
    graph = placement.store_graph(create_user_item_graph(num_nodes={"tag": 4}))
    assert (graph.num_nodes, graph.num_edges) == (
        {"tag": 4, "user": 2, "item": 2},
        {BUYS: 3, TAGS: 2, BOUGHT: 3},
    )
    batch = graph.sample({"item": placement.to_device([1])}, [-1, -1])
    assert {node_type: node_ids.tolist() for node_type, node_ids in batch.nodes.items()} == {
        "tag": [],
        "user": [1, 0],
        "item": [1, 0],
    }
    assert list_edge_ids(batch.hops[1]) == {"buys": [1], "tags": [0], "bought-by": [1, 2]}
    x = placement.store_table(np.array([[1.0], [10.0]]))
    assert batch.hops[1][BOUGHT].spmm(x).tolist() == [[11.0]]
    assert batch_to_lists(pickle.loads(pickle.dumps(batch))) == batch_to_lists(batch)


@pytest.mark.parametrize(
    "exclusion",
    [
        {"exclude_pairs": {BUYS: ([0], [0]), "bought-by": ([1], [1]), TAGS: ([0], [1])}},
        {"exclude_edges": {BUYS: [0], "bought-by": [1], TAGS: [0]}},
    ],
)
def test_sample_excludes_declared_reverse_edges(placement, exclusion):
    graph = placement.store_graph(create_user_item_graph(reverse={"buys": "bought-by"}))
    all_nodes = placement.to_device([0, 1])
    batch = graph.sample({"user": all_nodes, "item": all_nodes}, [-1], **exclusion)
    assert list_edge_ids(batch.hops[0]) == {"buys": [2], "bought-by": [2], "tags": [1]}


def test_sample_requires_declared_reverses_for_exclusion():
    with pytest.raises(gf.BadValueError, match="needs the graph's `reverse`"):
        create_user_item_graph().sample({"user": [0]}, [1], exclude_edges={BUYS: [0]})
    assert list_edge_ids(
        create_user_item_graph(reverse={})
        .sample({"item": [0]}, [-1], exclude_edges={BUYS: [0]})
        .hops[0]
    )["buys"] == [2]
    with pytest.raises(gf.BadValueError, match="use exclude_pairs"):
        create_user_item_graph(reverse={TAGS: TAGS}).sample(
            {"user": [0]}, [1], exclude_edges={TAGS: [0]}
        )
    batch = create_user_item_graph(reverse={TAGS: TAGS}).sample(
        {"user": [0, 1]}, [-1], exclude_pairs={TAGS: ([0], [1])}
    )
    assert list_edge_ids(batch.hops[0])["tags"] == []


@pytest.mark.parametrize(
    ("seeds", "fanouts", "error_type", "message"),
    [
        ([0], [1], gf.BadTypeError, "seeds must be given by node type"),
        ({"shop": [0]}, [1], gf.BadValueError, 'node type "shop"'),
        (
            {"item": [0, 2]},
            [1],
            gf.OutOfRangeError,
            r'seeds\["item"\]\[1\] is 2, but that type has 2',
        ),
        ({"item": [-1]}, [1], gf.OutOfRangeError, "is -1"),
        ({"item": [0]}, {BUYS: [1]}, gf.BadValueError, "fanouts lacks"),
        ({"item": [0]}, {BUYS: [1], BOUGHT: [1], TAGS: [1, 1]}, gf.BadValueError, "hops for"),
        ({"item": [0]}, {"sells": [1]}, gf.BadValueError, 'relation "sells"'),
    ],
)
def test_sample_rejects_invalid_typed_arguments(device, seeds, fanouts, error_type, message):
    with pytest.raises(error_type, match=message):
        device.store_graph(create_user_item_graph()).sample(seeds, fanouts)


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"num_nodes": {"item": 1}}, gf.OutOfRangeError, "that type has 1 nodes"),
        ({"reverse": {BUYS: TAGS}}, gf.BadValueError, "their types differ"),
        ({"weights": {BUYS: [1]}}, gf.BadValueError, "for 3 edges"),
        ({"weights": {BUYS: [1, -1, 1]}}, gf.BadValueError, r'buys:item"\]\[1\] is -1'),
        ({"times": {"sells": [1]}}, gf.BadValueError, "must be one relation"),
        ({"weights": [1]}, gf.BadTypeError, "dict by type"),
    ],
)
def test_hetero_graph_rejects_invalid_arguments(options, error_type, message):
    with pytest.raises(error_type, match=message):
        create_user_item_graph(**options)


def test_sample_rejects_typed_seeds_on_an_untyped_graph():
    with pytest.raises(gf.BadTypeError, match="has no types"):
        gf.Graph.from_edges([0], [1]).sample({"user": [0]}, [1])


def test_sample_of_300_relations_is_identical_on_every_placement(placement):
    rng = np.random.default_rng(0)
    edges = {(f"t{i % 7}", f"r{i}", f"t{i % 5}"): rng.integers(0, 40, (2, 150)) for i in range(300)}
    graph = gf.HeteroGraph(edges)
    expected = batch_to_lists(graph.sample({"t0": [1, 2]}, [1, 2], seed=0))
    assert (
        batch_to_lists(
            placement.store_graph(graph).sample({"t0": placement.to_device([1, 2])}, [1, 2], seed=0)
        )
        == expected
    )


def test_sample_reuses_filters_across_relations(placement):
    graph = placement.store_graph(create_user_item_graph(reverse={}))
    (first, second) = (gf.Filter([edge]) for edge in (0, 1))
    all_nodes = {"user": placement.to_device([0, 1]), "item": placement.to_device([0, 1])}
    for buys_filter, tags_filter in [
        (first, second),
        (first, second),
        (first, first),
        (second, first),
    ]:
        actual = list_edge_ids(
            graph.sample(
                all_nodes, [-1], exclude_edges={BUYS: buys_filter, TAGS: tags_filter}
            ).hops[0]
        )
        assert (sorted(actual["buys"]), actual["tags"]) == (
            [int(buys_filter is first), 2],
            [int(tags_filter is first)],
        )
