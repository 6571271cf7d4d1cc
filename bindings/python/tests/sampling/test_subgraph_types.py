"""Bidirectional, induced and disjoint batches, compared with their definitions."""

import pickle

import graphfeed as gf
import numpy as np
import pytest
from hypothesis import given
from support.batches import assert_same_arrays, batch_to_arrays
from support.graphs import generate_edges
from support.random_cases import generate_typed_case, generate_untyped_case
from support.random_options import choose_item, choose_sampling_options
from support.strategies import RANDOM_SEEDS

#: Stands for the only relation of a homogeneous graph.
UNTYPED = ("", "", "")
BUYS, BOUGHT = ("user", "buys", "item"), ("item", "bought", "user")


def key_by_type(value, key):
    return value if isinstance(value, dict) else {key: value}


def list_nodes(batch):
    """Return the (tree, node) pair of each local ID, by node type."""
    nodes = key_by_type(batch.nodes, "")
    trees = {} if batch.tree is None else key_by_type(batch.tree, "")
    return {
        name: list(
            zip(trees[name].tolist() if trees else [0] * len(ids), ids.tolist(), strict=True)
        )
        for name, ids in nodes.items()
    }


def list_edges(batch):
    """Return the (local destination, local source, edge ID) of all hops, by relation."""
    edges = {}
    for hop in batch.hops:
        for relation, part in key_by_type(hop, UNTYPED).items():
            rows = np.repeat(np.arange(part.num_dst), np.diff(part.indptr.tolist())).tolist()
            columns = rows, part.indices.tolist(), part.original_edge_ids.tolist()
            edges.setdefault(relation, []).extend(zip(*columns, strict=True))
    return edges


def compute_induced_edges(nodes, rows, seed_times, options):
    def is_candidate(edge, tree):
        is_timed = seed_times is not None and edge.time is not None
        age = seed_times[tree] - edge.time if is_timed else None
        is_visible = age is None or 0 < age < (options.get("window") or np.inf)
        return is_visible and not edge.is_excluded and (edge.weight > 0 or not options["weighted"])

    edges = {}
    for relation, relation_rows in rows.items():
        local_ids = {pair: index for index, pair in enumerate(nodes[relation[0]])}
        edges[relation] = [
            (index, local_ids[tree, edge.source], edge.id)
            for index, (tree, node) in enumerate(nodes[relation[2]])
            for edge in relation_rows.get(node, [])
            if (tree, edge.source) in local_ids and is_candidate(edge, tree)
        ]
    return edges


def compute_bidirectional_edges(sampled):
    """A relation's reverse is the one whose name differs only in case."""
    edges = {}
    for (src, name, dst), own_edges in sampled.items():
        default_mirrors = own_edges if src == dst else []
        mirrors = sampled.get((dst, name.swapcase(), src), default_mirrors)
        first_ids = {}
        for row, source, edge_id in [*own_edges, *((b, a, i) for a, b, i in mirrors)]:
            first_ids.setdefault((row, source), edge_id)
        edges[src, name, dst] = sorted((*pair, edge_id) for pair, edge_id in first_ids.items())
    return edges


def generate_case(placement, rng):
    """Return (graph, seeds, options, reference rows by relation, seed times)."""
    relation_counts = choose_item(rng, [None, (1, 4), (14, 24)])
    if relation_counts is None:
        graph, seeds, options, rows, reference_options = generate_untyped_case(placement, rng)
        seed_times = reference_options["seed_times"]
        return graph, placement.to_device(seeds), options, {UNTYPED: rows}, seed_times
    graph, node_counts, rows, options, has_times = generate_typed_case(
        placement, rng, relation_counts
    )
    sampling_options, is_temporal = choose_sampling_options(rng, has_times)
    seeds = {
        name: placement.to_device(rng.integers(0, count, (3, 1)))
        for name, count in node_counts.items()
    }
    seed_times = rng.integers(0, 25, 3).tolist() if is_temporal else None
    options |= sampling_options | {"seed_times": seed_times, "temporal": is_temporal}
    return graph, seeds, options, rows, seed_times


@pytest.mark.parametrize("subgraph_type", ["bidirectional", "induced"])
@given(RANDOM_SEEDS)
def test_subgraph_type_matches_its_definition(placement, subgraph_type, seed):
    rng = np.random.default_rng(seed)
    graph, seeds, options, rows, seed_times = generate_case(placement, rng)
    fanouts = [choose_item(rng, [0, 1, 2, 3, -1]) for _ in range(rng.integers(1, 3))]
    options |= {"seed": seed, "expand": choose_item(rng, ["all", "new"])}
    options["disjoint"] = rng.random() < 0.3
    batch = graph.sample(seeds, fanouts, subgraph_type=subgraph_type, **options)
    if subgraph_type == "bidirectional" and UNTYPED not in rows:
        # A relation that receives its own mirrors loses its excluded pairs in both directions.
        for src, name, dst in rows:
            if src == dst and name in options.get("exclude_pairs", {}):
                pairs = np.array([ids.tolist() for ids in options["exclude_pairs"][name]])
                options["exclude_pairs"][name] = tuple(np.hstack([pairs, pairs[::-1]]))
    directional = graph.sample(seeds, fanouts, **options)
    nodes = list_nodes(directional)
    assert (list_nodes(batch), len(batch.hops), batch.subgraph_type) == (nodes, 1, subgraph_type)
    for (src, _, dst), hop in key_by_type(batch.hops[0], UNTYPED).items():
        assert (hop.num_src, hop.num_dst) == (len(nodes[src]), len(nodes[dst]))
    if subgraph_type == "induced":
        assert list_edges(batch) == compute_induced_edges(nodes, rows, seed_times, options)
    else:
        assert list_edges(batch) == compute_bidirectional_edges(list_edges(directional))


@pytest.mark.parametrize("subgraph_type", ["bidirectional", "induced"])
@pytest.mark.parametrize("disjoint", [False, True])
def test_large_batch_has_the_same_bytes_on_every_placement(placement, subgraph_type, disjoint):
    src, dst = generate_edges(3000, 30_000)
    graph, seeds = gf.Graph.from_edges(src, dst), dst[:150]
    options = {"seed": 1, "disjoint": disjoint, "exclude_pairs": (src[:150], seeds)}
    actual = placement.store_graph(graph).sample(
        placement.to_device(seeds), [8, 8], subgraph_type=subgraph_type, **options
    )
    expected = graph.sample(seeds, [8, 8], subgraph_type=subgraph_type, **options)
    assert_same_arrays(batch_to_arrays(actual), batch_to_arrays(expected))
    rows, sources, _ = np.array(list_edges(expected)[UNTYPED]).T
    pairs = set(zip(expected.nodes[sources], expected.nodes[rows], strict=True))
    assert pairs.isdisjoint(zip(src[:150], seeds, strict=True))
    if subgraph_type == "bidirectional":
        sampled = list_edges(graph.sample(seeds, [8, 8], **options))
        assert list_edges(expected) == compute_bidirectional_edges(sampled)


def test_mirror_has_no_id_if_the_reverse_relation_has_another_order(device):
    edges = {BUYS: ([0, 1], [0, 0]), BOUGHT: ([0, 0], [1, 0])}
    graph = device.store_graph(gf.HeteroGraph(edges, reverse={BUYS: BOUGHT}))
    batch = graph.sample({"item": device.to_device([0])}, [-1], subgraph_type="bidirectional")
    expected = {BUYS: [(0, 0, 0), (0, 1, 1)], BOUGHT: [(0, 0, -1), (1, 0, -1)]}
    assert list_edges(batch) == list_edges(pickle.loads(pickle.dumps(batch))) == expected


@pytest.mark.parametrize("subgraph_type", ["bidirectional", "induced"])
def test_spmm_aggregates_over_the_single_hop(device, subgraph_type):
    graph = device.create_graph([(1, 0), (2, 0), (2, 1), (3, 1), (0, 3)])
    batch = graph.sample(device.to_device([0]), [-1], subgraph_type=subgraph_type)
    sums = batch.hops[0].spmm(device.to_device([[1], [10], [100]], np.float32))
    expected = {"bidirectional": [110, 1, 1], "induced": [110, 100, 0]}[subgraph_type]
    assert np.asarray(sums).ravel().tolist() == expected


def test_disjoint_gives_each_seed_or_row_of_seeds_a_tree(device):
    graph = device.store_graph(gf.HeteroGraph({BUYS: ([0, 1], [0, 0])}, times={BUYS: [5, 6]}))
    options = {"disjoint": True, "temporal": False}
    flat = graph.sample({"user": [1], "item": [0, 0]}, [-1], **options)
    assert list_nodes(flat)["user"] == [(0, 1), (1, 0), (1, 1), (2, 0), (2, 1)]
    by_row = graph.sample({"user": [[1], [0]], "item": [[0], [0]]}, [-1], **options)
    assert list_nodes(by_row)["user"] == [(0, 1), (1, 0), (0, 0), (1, 1)]


def test_invalid_subgraph_options_are_rejected():
    graph = gf.HeteroGraph({BUYS: ([0], [0]), BOUGHT: ([0], [0])})
    with pytest.raises(gf.BadValueError, match="needs the graph's `reverse`"):
        graph.sample({"user": [0]}, [1], subgraph_type="bidirectional")
    with pytest.raises(gf.BadValueError, match="fetch_indices=False"):
        graph.sample({"user": [0]}, [1], subgraph_type="induced", fetch_indices=False)
    with pytest.raises(gf.BadValueError, match=r"subgraph_type.*undirected"):
        graph.sample({"user": [0]}, [1], subgraph_type="undirected")


def test_induced_batch_of_a_much_larger_graph_has_no_false_edges():
    # The two nodes have a bitmap of 2,048 bits, in which node 2049 collides with node 1.
    graph = gf.Graph.from_edges([2049, 1, 0, 4096], [0, 0, 1, 1], 5000)
    batch = graph.sample([0, 1], [0], subgraph_type="induced")
    assert list_edges(batch) == {UNTYPED: [(0, 1, 1), (1, 0, 2)]}
