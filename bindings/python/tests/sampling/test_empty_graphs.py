"""Graphs and relations without edges."""

import pickle

import graphfeed as gf
import numpy as np
import pytest

BUYS = ("user", "buys", "item")
NODE_COUNTS = {"user": 5, "item": 4}
NO_EDGES = (np.empty(0, int), np.empty(0, int))

each_subgraph_type = pytest.mark.parametrize(
    "subgraph_type", ["directional", "bidirectional", "induced"]
)


@each_subgraph_type
@pytest.mark.parametrize("seeds", [[], [3, 1]])
def test_sample_of_a_graph_without_edges_has_only_the_seeds(placement, subgraph_type, seeds):
    graph = placement.create_graph([], 5)
    batch = graph.sample(placement.to_device(seeds), [2, 2], subgraph_type=subgraph_type)
    assert batch.nodes.tolist() == seeds
    for hop in batch.hops:
        assert (hop.indptr.tolist(), hop.original_edge_ids.tolist()) == ([0] * (len(seeds) + 1), [])


@each_subgraph_type
@pytest.mark.parametrize("relation_count", [0, 1, 20])
def test_hetero_graph_may_have_no_edges_or_relations(placement, subgraph_type, relation_count):
    edges = {("user", f"r{index}", "item"): NO_EDGES for index in range(relation_count)}
    graph = pickle.loads(pickle.dumps(gf.HeteroGraph(edges, NODE_COUNTS, reverse={})))
    graph, seeds = placement.store_graph(graph.reverse().reverse()), placement.to_device([3, 1])
    batch = graph.sample({"item": seeds}, [2, 2], subgraph_type=subgraph_type)
    batch.start_fetch(original_edge_ids=True)
    assert {name: ids.tolist() for name, ids in batch.nodes.items()} == {"user": [], "item": [3, 1]}
    for hop in [*batch.hops, graph.sample_neighbors({"item": seeds}, 2)]:
        assert hop.keys() == edges.keys()
        assert all(part.indptr.tolist() == [0, 0, 0] for part in hop.values())
    (loaded,) = gf.NodeLoader(graph, {"item": seeds}, [2], edge_list=True)
    assert [ids.shape for ids in loaded.edge_index.values()] == [(2, 0)] * relation_count


def test_link_loader_takes_a_relation_without_edges(placement):
    graph = placement.store_graph(gf.HeteroGraph({BUYS: NO_EDGES}, NODE_COUNTS, reverse={}))
    (batch,) = gf.LinkLoader(graph, {BUYS: (np.array([4]), np.array([2]))}, [2], negatives=50)
    negatives = np.asarray(batch.nodes["item"])[np.asarray(batch.negatives)]
    assert set(negatives.ravel()) == {0, 1, 3}
