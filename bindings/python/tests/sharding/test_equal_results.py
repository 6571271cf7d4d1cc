"""A sharded graph gives the bytes, and the errors, of the same graph in one process."""

import contextlib
import itertools
import os

import graphfeed as gf
import numpy as np
import pytest
from support.batches import assert_same_arrays, batch_to_arrays
from support.random_cases import generate_edge_list
from support.random_options import FANOUTS, choose_item, choose_sampling_options, generate_weights
from support.thread_ranks import (
    MemoryTransport,
    call_constructor,
    raise_errors,
    run_ranks,
    shard_edges,
    shard_relations,
)

CASE_COUNT = int(os.environ.get("GRAPHFEED_TEST_EXAMPLES", "40"))


def generate_homogeneous(rng, transport):
    node_count = choose_item(rng, [1, 5, 30, 30, 5000])
    src, dst = generate_edge_list(rng, min(node_count, 40), node_count)
    attributes = {"weights": generate_weights(rng, len(src))}
    if name := choose_item(rng, ["", "times", "node_times"]):
        attributes[name] = rng.integers(-5, 20, len(src) if name == "times" else node_count)
    node_ranks = choose_item(rng, [None, rng.integers(0, transport.world_size, node_count)])
    shards = shard_edges(rng, transport, src, dst, node_count, node_ranks, **attributes)
    return gf.Graph.from_edges(src, dst, node_count, **attributes), shards, bool(name)


def generate_heterogeneous(rng, transport):
    counts = {node_type: int(rng.integers(1, 20)) for node_type in "uvw"[: rng.integers(1, 4)]}
    edges, reverse = {}, {}
    for index in range(choose_item(rng, [1, 2, 4, 12])):
        src, dst = (choose_item(rng, list(counts)) for _ in range(2))
        edges[src, f"r{index}", dst] = pairs = generate_edge_list(rng, counts[src], counts[dst])
        if rng.random() < 0.4:
            step = choose_item(rng, [1, 1, 1, -1])
            edges[dst, f"R{index}", src] = pairs[1][::step], pairs[0][::step]
            reverse[src, f"r{index}", dst] = dst, f"R{index}", src
    selected = [key for index, key in enumerate(edges) if index == 0 or rng.random() < 0.7]
    options = {"weights": {key: generate_weights(rng, len(edges[key][0])) for key in selected}}
    name = choose_item(rng, ["", "times", "node_times"])
    if name == "times":
        options[name] = {key: rng.integers(-5, 20, len(edges[key][0])) for key in selected}
    elif name:
        options[name] = {key[0]: rng.integers(-5, 20, counts[key[0]]) for key in selected}
    ranks = {key: rng.integers(0, transport.world_size, count) for key, count in counts.items()}
    node_ranks = choose_item(rng, [None, ranks])
    shards = shard_relations(rng, transport, edges, counts, node_ranks, reverse=reverse, **options)
    return gf.HeteroGraph(edges, counts, reverse=reverse, **options), shards, bool(name)


def generate_nodes(rng, graph, node_type, count):
    return rng.integers(0, graph.num_nodes[node_type] if node_type else graph.num_nodes, count)


def generate_exclusions(rng, graph, edge_filters):
    """`edge_filters` holds a rank's filters, which later calls pass again."""
    is_typed = isinstance(graph, gf.HeteroGraph)
    edge_sets, pairs = {}, {}
    for key, count in (graph.num_edges if is_typed else {("", "", ""): graph.num_edges}).items():
        if count and rng.random() < 0.4:
            ids = rng.integers(0, count, count // 3)
            edge_sets[key] = choose_item(rng, [ids, edge_filters.setdefault(key, gf.Filter(ids))])
        if rng.random() < 0.4:
            pairs[key] = [generate_nodes(rng, graph, node_type, 30) for node_type in key[::2]]
    values = {"exclude_edges": edge_sets, "exclude_pairs": pairs}
    return {
        name: value if is_typed else value["", "", ""] for name, value in values.items() if value
    }


def generate_call(rng, graph, has_times, edge_filters, to_device=np.asarray):
    """Return a function of a graph that returns a dict of arrays."""
    is_typed = isinstance(graph, gf.HeteroGraph)
    relation = choose_item(rng, list(graph.num_edges)) if is_typed else ("", "", "")
    count = int(rng.integers(12))
    src, dst = (to_device(generate_nodes(rng, graph, name, count)) for name in relation[::2])
    seeds = {relation[0]: src, relation[2]: dst} if is_typed else dst
    options, is_temporal = choose_sampling_options(rng, has_times)
    seed_times = rng.integers(-6, 25, count)
    options |= {"seed_times": seed_times} if is_temporal else {"temporal": False}
    options["seed"] = int(rng.integers(1000))
    exclusions = generate_exclusions(rng, graph, edge_filters)
    fanouts = [choose_item(rng, FANOUTS[:9]) for _ in range(rng.integers(4))]
    batch_options = {
        "expand": choose_item(rng, ["all", "new"]),
        "subgraph_type": choose_item(rng, ["directional"] * 3 + ["bidirectional", "induced"]),
        "disjoint": rng.random() < 0.2,
    }
    fanout, strict, negative_count = (
        choose_item(rng, FANOUTS),
        rng.random() < 0.8,
        int(rng.integers(4)),
    )

    def list_edges(hop):
        return hop.items() if is_typed else [(relation, hop)]

    def flatten_batch(batch):
        return batch_to_arrays(batch) | {
            f"positions {index} {key}": edges.csc_positions
            for index, hop in enumerate(batch.hops)
            for key, edges in list_edges(hop)
        }

    def sample_batch(graph):
        return flatten_batch(graph.sample(seeds, fanouts, **options, **exclusions, **batch_options))

    def extract_subgraph(graph):
        return flatten_batch(graph.subgraph(seeds, **exclusions))

    def sample_neighbors(graph):
        arrays = {}
        for key, edges in list_edges(
            graph.sample_neighbors(seeds, fanout, **options, **exclusions)
        ):
            remaining = edges.without_edges(gf.Filter(np.arange(0, 400, 3)))
            for name in ("indptr", "indices", "original_edge_ids", "csc_positions"):
                arrays[f"{name} {key}"] = getattr(edges, name)
                arrays[f"remaining {name} {key}"] = getattr(remaining, name)
        return arrays

    def sample_negatives(graph):
        keywords = {"relation": relation} if is_typed else {}
        keywords |= {"seed_times": seed_times} if is_temporal else {}
        negatives = graph.sample_negatives(
            src, dst, count=negative_count, strict=strict, seed=options["seed"], **keywords
        )
        return {"negatives": negatives}

    functions = [sample_batch] * 4 + [extract_subgraph, sample_neighbors, sample_negatives]
    return choose_item(rng, functions)


def compare_calls(graph, shards, calls):
    """Make a call on each rank. Return whether all succeeded."""
    expected = run_ranks(lambda _, call: call(graph), calls)
    actual = run_ranks(lambda rank, call: call(shards[rank]), calls)
    messages = [str(result) for result in expected if isinstance(result, gf.Error)]
    for actual_result, expected_result in zip(actual, expected, strict=True):
        if messages:
            assert isinstance(actual_result, gf.Error)
            assert any(message[-100:] in str(actual_result) for message in messages), actual_result
        else:
            assert_same_arrays(*raise_errors([actual_result, expected_result]))
    return not messages


@pytest.mark.parametrize("generate_graph", [generate_homogeneous, generate_heterogeneous])
@pytest.mark.parametrize("is_stored", [False, True])
def test_sharded_graph_matches_one_process(generate_graph, is_stored, tmp_path, device):
    # Saving waits for the disk.
    success_count, case_count = 0, 8 if is_stored else CASE_COUNT
    for seed in range(case_count):
        rng = np.random.default_rng(seed)
        transport = MemoryTransport(1 + seed % 4)
        graph, shards, has_times = generate_graph(rng, transport)
        if is_stored:
            gf.save_dataset(tmp_path / "dataset", graph)
            shards = raise_errors(
                run_ranks(
                    lambda rank, transport: call_constructor(
                        transport, rank, "FromDataset", [str(tmp_path / "dataset")]
                    ),
                    [transport] * transport.world_size,
                )
            )
        assert (shards[0].num_nodes, shards[0].num_edges) == (graph.num_nodes, graph.num_edges)
        filters_by_rank = [{} for _ in shards]
        for _ in range(6):
            calls = [
                generate_call(rng, graph, has_times, filters, device.to_device)
                for filters in filters_by_rank
            ]
            success_count += compare_calls(graph, shards, calls)
    assert success_count > 2 * case_count


def test_sharded_graph_matches_one_process_on_a_hub():
    rng, node_count = np.random.default_rng(0), 30_000
    # Node 0 has an edge from all but 5 nodes, so rejection sampling cannot find its negatives.
    src = np.concatenate([np.arange(6, node_count), rng.integers(6, node_count, 200_000)])
    dst = np.concatenate([np.zeros(node_count - 6, int), rng.integers(1, node_count, 200_000)])
    weights, seeds = rng.random(len(src)), np.arange(2000)
    graph = gf.Graph.from_edges(src, dst, node_count, weights)
    shards = shard_edges(rng, MemoryTransport(4), src, dst, node_count, weights=weights)
    calls = [
        lambda graph: batch_to_arrays(graph.sample(seeds, [-1, 4], seed=1)),
        lambda graph: batch_to_arrays(graph.sample(seeds, [100, 3], weighted=True, seed=2)),
        lambda graph: batch_to_arrays(graph.sample(seeds, [3, 3, 3], method="labor", seed=3)),
        lambda graph: {"nodes": graph.sample_negatives(seeds, count=3, seed=4)},
    ]
    assert compare_calls(graph, shards, calls)


def flatten_epoch(loader):
    arrays = {}
    for batch in loader:
        fields = batch_to_arrays(batch) | {"input_id": batch.input_id}
        if batch.src is not None:
            fields |= {"src": batch.src, "dst": batch.dst, "negatives": batch.negatives}
        arrays |= {f"{name} of {batch.number}": np.asarray(array) for name, array in fields.items()}
    return arrays


@pytest.mark.parametrize("kind", ["nodes", "links", "timed links", "links before their seed times"])
@pytest.mark.parametrize("static_shapes", [False, True])
def test_loader_on_sharded_graph_matches_one_process(kind, static_shapes, device):
    rng = np.random.default_rng(0)
    src, dst, times = rng.integers(0, 300, (3, 3000))
    time_offset = int(kind == "links before their seed times")
    attributes = {} if kind in ("nodes", "links") else {"times": times}
    graph = gf.Graph.from_edges(src, dst, 300, **attributes)
    shards = shard_edges(rng, MemoryTransport(3), src, dst, 300, **attributes)
    options = {"batch_size": 64, "world_size": 3, "exclude_edges": np.arange(2000, 3000)}
    options |= {"device": device.name, "static_shapes": static_shapes}

    def load_epochs(rank, graph):
        if kind == "nodes":
            loader = gf.NodeLoader(graph, np.arange(300), [3, 3], rank=rank, **options)
        else:
            # With later seed times, the links' own edges are visible, so they are excluded.
            seed_times = {"seed_times": times[:500] + time_offset} if attributes else {}
            pairs = src[:500], dst[:500]
            loader = gf.LinkLoader(graph, pairs, [3, 3], rank=rank, **options, **seed_times)
        return [flatten_epoch(loader) for _ in range(2)]

    with pytest.warns(match="has an edge") if time_offset else contextlib.nullcontext():
        actual = raise_errors(run_ranks(load_epochs, shards))
        expected = [load_epochs(rank, graph) for rank in range(3)]
    for actual_epochs, expected_epochs in zip(actual, expected, strict=True):
        for actual_epoch, expected_epoch in zip(actual_epochs, expected_epochs, strict=True):
            assert_same_arrays(actual_epoch, expected_epoch)


def test_static_shapes_grow_at_the_same_batch_as_on_one_process():
    # Calibration uses the batches of rank 0, so it misses node 41, a hub in a batch of rank 1.
    src = np.concatenate([np.arange(1, 97), np.arange(100, 600)])
    dst = np.concatenate([np.arange(96), np.full(500, 41)])
    shards = shard_edges(np.random.default_rng(0), MemoryTransport(2), src, dst, 600)
    options = {"batch_size": 1, "shuffle": False, "static_shapes": True, "prefetch": 5}

    def load_epochs(rank, graph):
        loader = gf.NodeLoader(graph, np.arange(96), [-1], rank=rank, world_size=2, **options)
        # The prefetched batches of an epoch that ends early do not grow the capacities.
        assert len(list(itertools.islice(loader, 18))) == 18
        return flatten_epoch(loader)

    actual = raise_errors(run_ranks(load_epochs, shards))
    assert len(actual[1]["nodes of 19"]) < 500 < len(actual[1]["nodes of 21"])
    for rank, arrays in enumerate(actual):
        assert_same_arrays(arrays, load_epochs(rank, gf.Graph.from_edges(src, dst, 600)))


def test_link_loader_on_sharded_graph_excludes_each_part_of_a_reverse(device):
    rng, buys = np.random.default_rng(0), ("user", "buys", "item")
    (src, dst), counts = rng.integers(0, 300, (2, 3000)), {"user": 300, "item": 300}
    parts = {("item", "rare", "user"): slice(1), ("item", "common", "user"): slice(1, None)}
    edges = {buys: (src, dst), **{key: (dst[part], src[part]) for key, part in parts.items()}}

    def list_sampled_ids(_, graph):
        options = {"negatives": 0, "seed": 0, "device": device.name}
        (batch,) = gf.LinkLoader(graph, {buys: (src[:2], dst[:2])}, [-1], **options)
        return [batch.hops[0][key].original_edge_ids.tolist() for key in parts]

    shards = shard_relations(rng, MemoryTransport(2), edges, counts, reverse={})
    rare_ids, common_ids = list_sampled_ids(0, gf.HeteroGraph(edges, counts, reverse={}))
    assert (rare_ids, 0 in common_ids, len(common_ids) > 1) == ([], False, True)
    assert raise_errors(run_ranks(list_sampled_ids, shards)) == [[rare_ids, common_ids]] * 2
