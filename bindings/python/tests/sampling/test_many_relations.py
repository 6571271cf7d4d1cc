"""Samples of graphs with many relations, whose arrays are built when they are first read."""

import copy
import pickle

import graphfeed as gf
import numpy as np
import pytest
from support.batches import assert_same_arrays, batch_to_arrays

NODE_COUNTS = {"a": 3000, "b": 2000}


def create_graph(relation_count, edges_per_relation=20):
    """Return a graph with weights and times, and its edges. Every third relation starts at "b"."""
    rng, edges = np.random.default_rng(0), {}
    for index in range(relation_count):
        relation = "aab"[index % 3], f"r{index}", "aaaab"[index % 5]
        edges[relation] = [
            (rng.random(edges_per_relation) ** 6 * NODE_COUNTS[name]).astype(np.int32)
            for name in relation[::2]
        ]
    weights = {relation: rng.integers(0, 4, edges_per_relation) for relation in edges}
    times = {relation: rng.integers(0, 9, edges_per_relation) for relation in edges}
    return gf.HeteroGraph(edges, NODE_COUNTS, reverse={}, weights=weights, times=times), edges


@pytest.fixture(scope="module")
def large_graph():
    return create_graph(1000)[0]


def keep_some_relations(batch):
    batch.hops = [{key: hop[key] for key in list(hop)[::97]} for hop in batch.hops]
    return batch


@pytest.mark.parametrize(
    "options",
    [
        {"expand": "new", "weighted": True},
        {"method": "labor", "subgraph_type": "induced"},
        {"replace": True, "subgraph_type": "bidirectional"},
        {"seed_times": np.arange(900) % 9, "temporal": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_sparse_rows_give_the_same_bytes_on_the_gpu(cuda, large_graph, options):
    seeds, options = {"a": np.arange(900) + 20}, {"seed": 3, "temporal": False, **options}
    fanouts = [1] if "seed_times" in options else [1, 1]
    actual, expected = (
        batch_to_arrays(keep_some_relations(graph.sample(seeds, fanouts, **options)))
        for graph in (cuda.store_graph(large_graph), large_graph)
    )
    assert_same_arrays(actual, expected)


@pytest.mark.parametrize("fetch_indices", [True, False])
def test_unread_relations_take_no_memory(large_graph, fetch_indices):
    seeds = {"a": np.arange(3000)}
    gf.empty_cache()
    batch = large_graph.sample(
        seeds, [2, 2], temporal=False, fetch_indices=fetch_indices
    ).fetch_indices()
    assert len(batch.hops[1]["a", "r0", "a"].indptr) == 3001
    del batch
    # The pool keeps what the sample used. A row for each relation and node would take over 20 MB.
    assert 0 < gf.memory_stats()["host_cached"] < 4 << 20


@pytest.mark.parametrize("relation_count", [3, 20])
def test_deferred_fetch_completes_the_relations_read_before_and_after(placement, relation_count):
    graph, edges = create_graph(relation_count, 300)
    graph, seeds = placement.store_graph(graph), {"a": placement.to_device(np.arange(40))}
    expected = graph.sample(seeds, [2, 2], seed=1, temporal=False)
    batch = graph.sample(seeds, [2, 2], seed=1, temporal=False, fetch_indices=False)
    relation = list(edges)[1]
    early_hop = batch.hops[1][relation]
    assert early_hop.indices is None
    assert_same_arrays(batch_to_arrays(batch.fetch_indices()), batch_to_arrays(expected))
    x = placement.to_device(np.arange(early_hop.num_src)[:, None], np.float32)
    assert early_hop.spmm(x).tolist() == expected.hops[1][relation].spmm(x).tolist()


def test_lazy_hop_behaves_as_a_dict():
    graph, edges = create_graph(20)
    relations, unknown = list(graph.num_edges), ("a", "unknown", "a")

    def sample_hop():
        hop = graph.sample({"a": np.arange(50)}, [3], seed=0, temporal=False).hops[0]
        assert hop[relations[7]] is hop[relations[7]] is hop.get(relations[7])
        return hop

    hop = sample_hop()
    assert isinstance(hop, dict)
    assert (len(hop), list(hop), hop.keys()) == (20, relations, edges.keys())
    assert (relations[3] in hop, unknown in hop, hop.get(unknown, 5)) == (True, False, 5)
    with pytest.raises(KeyError):
        hop[unknown]
    expected = [(relation, sample_hop()[relation].indices.tolist()) for relation in relations]
    for convert in (
        dict,
        copy.copy,
        copy.deepcopy,
        lambda hop: hop,
        lambda hop: {**hop},
        lambda hop: {} | hop,
        lambda hop: pickle.loads(pickle.dumps(hop)),
        lambda hop: dict(zip(hop, hop.values(), strict=True)),
    ):
        items = convert(sample_hop()).items()
        assert [(relation, part.indices.tolist()) for relation, part in items] == expected
    del hop[relations[0]]
    hop[unknown] = None
    assert list(hop) == [*relations[1:], unknown]


@pytest.mark.parametrize("relation_count", [3, 40])
@pytest.mark.parametrize("edge_list", [False, True])
def test_loader_returns_the_edges_of_each_relation(placement, relation_count, edge_list):
    graph, edges = create_graph(relation_count, 300)
    edge_ids = {relation: placement.store_table(np.arange(300)) for relation in list(edges)[::2]}
    loader = gf.NodeLoader(
        placement.store_graph(graph),
        {"a": placement.to_device(np.arange(40))},
        [2, 2],
        edge_features={"id": edge_ids},
        edge_list=edge_list,
        temporal=False,
        device=placement.compute_device,
    )
    (batch,) = loader
    for relation, endpoints in edges.items():
        hops = [hop[relation] for hop in batch.hops]
        ids = [edge_id for hop in hops for edge_id in hop.original_edge_ids.tolist()]
        sources = [source for hop in hops for source in hop.indices.tolist()]
        assert np.asarray(batch.nodes[relation[0]])[sources].tolist() == endpoints[0][ids].tolist()
        rows = batch.edge_features["id"]
        if relation in edge_ids:
            parts = [rows] if edge_list else rows
            assert [row for part in parts for row in part[relation].tolist()] == ids
        if edge_list:
            edge_index = np.asarray(batch.edge_index[relation])
            assert (edge_index[0].tolist(), batch.edge_ids[relation].tolist()) == (sources, ids)
            destinations = np.asarray(batch.nodes[relation[2]])[edge_index[1]]
            assert destinations.tolist() == endpoints[1][ids].tolist()
