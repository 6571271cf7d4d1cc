"""The program that each rank of the `ShardedGraph` tests in test_process_group.py runs.

Usage: sharded_program.py SCENARIO [DIRECTORY [BACKEND]]
"""

import contextlib
import gc
import io
import os
import pickle
import sys
from collections.abc import Mapping
from datetime import timedelta
from unittest import mock

import graphfeed as gf
import numpy as np
import pytest
import torch
import torch.distributed as dist
from graphfeed.distributed import ShardedGraph, ShardedTable, share_graph
from support.batches import batch_to_lists
from support.graphs import generate_edges

scenario, directory, backend = [*sys.argv[1:], "", ""][:3]
dist.init_process_group(backend or "gloo", timeout=timedelta(seconds=200))
rank, world_size = dist.get_rank(), dist.get_world_size()
device = "cuda" if backend else "cpu"
NODE_COUNT = 500
src, dst = generate_edges(NODE_COUNT, 4000)
dst[::4] = 7  # A hub.
x = torch.arange(3.0 * NODE_COUNT).reshape(-1, 3)


def take_part(array):
    """Return this rank's part of `array`. With three or more ranks, that of rank 1 is empty."""
    bounds = [0, *[len(array) // 5, len(array) // 5, len(array) // 2][: world_size - 1], len(array)]
    return array[bounds[rank] : bounds[rank + 1]]


def create_graph(**options):
    return ShardedGraph.from_edges(take_part(src), take_part(dst), NODE_COUNT, **options)


def create_loader(graph, **options):
    options = {"features": {"x": ShardedTable(take_part(x))}, "batch_size": 4} | options
    return gf.NodeLoader(graph, np.arange(NODE_COUNT), [3, 3], distributed=True, **options)


def flatten_rows(value):
    if isinstance(value, Mapping):
        return {key: flatten_rows(item) for key, item in value.items()}
    return [flatten_rows(item) for item in value] if isinstance(value, list) else value.tolist()


def shard_tables(value):
    """On a GPU, floating-point tables are stored there, and the others stay in host memory."""
    if isinstance(value, dict):
        return {key: shard_tables(item) for key, item in value.items()}
    rows = take_part(value).to(device if value.is_floating_point() else "cpu")
    # Rank 2 behaves like one on another host.
    return ShardedTable(rows, 40, cached_rows=np.arange(0, len(value), 7), shared_memory=rank != 2)


def compare_loaders(loader_class, graph, sharded_graph, targets, tables, **options):
    options |= {"batch_size": 16, "distributed": True}
    expected = loader_class(graph, targets, [3, 2], **tables, **options)
    actual = loader_class(
        sharded_graph, targets, [3, 2], **shard_tables(tables), device=device, **options
    )
    for _ in range(2):
        for batch, expected_batch in zip(actual, expected, strict=True):
            if device == "cpu":
                assert batch_to_lists(batch) == batch_to_lists(expected_batch)
            assert flatten_rows(batch.nodes) == flatten_rows(expected_batch.nodes)
            for name in (*tables, "negatives")[: len(tables) + (batch.src is not None)]:
                rows, expected_rows = getattr(batch, name), getattr(expected_batch, name)
                assert flatten_rows(rows) == flatten_rows(expected_rows)


def check_homogeneous_results():
    weights = np.arange(len(src)) % 5
    graph, sharded = (
        gf.Graph.from_edges(src, dst, NODE_COUNT, weights),
        create_graph(weights=take_part(weights)),
    )
    assert (sharded.num_nodes, sharded.num_edges) == (NODE_COUNT, len(src))
    edge_count = torch.tensor(sharded.get_statistics()["edge_count"], device=device)
    dist.all_reduce(edge_count)
    assert edge_count == len(src)
    graph.id_map = gf.IdMap([f"n{node}" for node in range(NODE_COUNT)])
    if rank == 0:
        gf.save_dataset(f"{directory}/dataset", graph)
    dist.barrier()
    stored = ShardedGraph.from_dataset(f"{directory}/dataset")
    for other in (stored, share_graph(lambda: graph)):
        assert other.id_map.encode_ids(["n12"]).tolist() == [12]
    seeds, options = np.arange(rank * 9), {"seed": rank, "weighted": True}
    for other in (sharded, stored):
        batch = other.sample(seeds, [4, 4], **options)
        assert batch_to_lists(batch) == batch_to_lists(graph.sample(seeds, [4, 4], **options))
    assert torch.is_tensor(sharded.sample(torch.arange(3), [2]).nodes)

    tables = {
        "features": {"x": x, "flag": x[:, 0] % 2 == 0},
        "edge_features": {"w": torch.arange(len(src), dtype=torch.int16)},
        "labels": torch.arange(NODE_COUNT),
    }
    compare_loaders(gf.NodeLoader, graph, sharded, np.arange(101), tables)
    compare_loaders(gf.NodeLoader, graph, sharded, np.arange(101), tables, static_shapes=True)
    tables["labels"] = torch.arange(90.0)
    compare_loaders(gf.LinkLoader, graph, sharded, (src[:90], dst[:90]), tables, edge_list=True)
    return sharded


def check_heterogeneous_results():
    buys, sold = ("user", "buys", "item"), ("item", "sold", "user")
    edges, counts = {buys: (src, dst), sold: (dst, src)}, {"user": NODE_COUNT, "item": NODE_COUNT}
    graph = gf.HeteroGraph(edges, counts, reverse={buys: sold})
    parts = {key: [take_part(ids) for ids in pairs] for key, pairs in edges.items()}
    # A rank omits the relations of which it has no edges.
    parts = {key: pairs for key, pairs in parts.items() if len(pairs[0])}
    sharded = ShardedGraph.from_relations(parts, counts, reverse={buys: sold})
    assert (sharded.num_nodes, sharded.num_edges) == (graph.num_nodes, graph.num_edges)
    tables = {
        "features": {"x": {"user": x, "item": -x.double()}},
        "edge_features": {"w": {buys: torch.arange(len(src))}},
    }
    compare_loaders(gf.LinkLoader, graph, sharded, {buys: (src[:90], dst[:90])}, tables)
    tables["labels"], seeds = {"item": torch.arange(NODE_COUNT)}, {"item": np.arange(21)}
    compare_loaders(gf.NodeLoader, graph, sharded, seeds, tables, static_shapes=True)


def check_writes_and_training(graph):
    """The next batch sees a write on any rank, while DDP's all-reduce runs between batches."""
    shard = take_part(x).clone()
    table = ShardedTable(shard, 600, cached_rows=np.arange(0, NODE_COUNT, 9))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1).to(device))
    expected = x.clone()
    for batch in create_loader(graph, features={"x": table}, batch_size=16, device=device):
        assert torch.equal(batch.features["x"].cpu(), expected[batch.nodes.cpu()])
        model(batch.features["x"]).sum().backward()
        if batch.number % 3 == 0:
            expected[: NODE_COUNT if world_size == 1 else NODE_COUNT // 5] += 1
            if rank == 0:
                shard += 1


def check_writes_on_a_side_stream(graph):
    """A GPU shard is read after a write that waits behind other kernels on the caller's stream."""
    with torch.cuda.stream(torch.cuda.Stream()):
        shard = take_part(x).cuda()
        for batch in create_loader(graph, features={"x": ShardedTable(shard)}, batch_size=32):
            nodes, rows = torch.as_tensor(batch.nodes).cpu(), batch.features["x"].cpu()
            assert torch.equal(rows, x[nodes] + batch.number)
            torch.cuda._sleep(20_000_000)
            shard += 1


def count_shared_mappings():
    gc.collect()
    with open("/proc/self/maps") as maps:
        return sum("memfd:graphfeed-" in line for line in maps)


def check_shared_memory(graph):
    """Buffers grow with the batches, do not back a batch's rows, and are freed with the loader."""
    wide_x, initial_count = x.repeat(1, 100), count_shared_mappings()
    table = ShardedTable(wide_x.tensor_split(world_size)[rank])
    seeds = [0] * 64 + list(range(192))
    options = {"features": {"x": table}, "shuffle": False, "distributed": False}
    loader = gf.NodeLoader(graph, seeds, [rank], batch_size=64, **options)
    batches = list(loader)
    assert all(torch.equal(batch.features["x"].cpu(), wide_x[batch.nodes]) for batch in batches)
    assert count_shared_mappings() > initial_count
    assert loader._sharded_rows.prefetcher.channels[0].sent_bytes < wide_x.nbytes / 20
    del loader, batches
    assert count_shared_mappings() == initial_count


def check_errors():
    def expect_error(error_class, message):
        return pytest.raises(error_class if rank == 1 else gf.ExecutionError, match=message)

    with expect_error(gf.BadTypeError, "num_nodes"):
        ShardedGraph.from_edges([0], [1], "2" if rank == 1 else 2)
    graph = create_graph()
    assert graph._channel.timeout == 200
    with expect_error(gf.OutOfRangeError, "500 nodes"):
        graph.sample([NODE_COUNT if rank == 1 else 0], [1])
    with expect_error(gf.BadTypeError, "seeds"):
        graph.sample("text" if rank == 1 else [0], [1])
    with expect_error(gf.BadTypeError, "seeds"):
        gf.NodeLoader(graph, "text" if rank == 1 else [0], [1], distributed=False)
    with pytest.raises(gf.BadValueError, match=r"features\[.x.\]"):
        create_loader(graph, features={"x": ShardedTable(take_part(x[:100]))})
    with pytest.raises(gf.BadValueError, match="static_shapes"):
        create_loader(graph, static_shapes=rank == 1)
    table = ShardedTable(x)
    with pytest.raises(gf.ExecutionError, match="is in a different call"):
        ShardedTable(x) if rank == 1 else table.gather_with_peers([0])
    assert table.gather_with_peers([1]).tolist() == x[1:2].tolist()
    with expect_error(TypeError, "typo"):
        gf.NodeLoader(
            graph=graph,
            seeds=[0],
            fanouts=[1],
            distributed=False,
            **({"typo": 1} if rank == 1 else {}),
        )
    with pytest.raises(gf.BadTypeError, match="labels is a ShardedTable, but with seed_times"):
        gf.LinkLoader(graph, ([0], [1]), [1], seed_times=[1], labels=ShardedTable(x[:1]))
    with pytest.raises(gf.BadTypeError, match="gather_with_peers"):
        gf.gather(ShardedTable(x), [0])
    with pytest.raises(gf.BadTypeError, match="cannot list its edges"):
        graph.to_edges()
    subgroup = dist.new_group([0, 2])
    if rank != 1:
        subgroup_graph = create_graph(group=subgroup)
        with pytest.raises(gf.BadValueError, match="has 2 of the 3 ranks"):
            gf.NodeLoader(subgroup_graph, [0, 1], [1], distributed=True)
        assert (
            len(list(gf.NodeLoader(subgroup_graph, [0, 1], [1], rank=rank // 2, world_size=2))) == 1
        )
    with pytest.raises(gf.BadTypeError, match="pickled"):
        pickle.dumps(graph)

    whole_graph = gf.Graph.from_edges(src, dst, NODE_COUNT)
    tables = [ShardedTable(take_part(x)) for _ in range(2)]
    with pytest.raises(gf.ExecutionError, match="is reading another ShardedTable"):
        list(create_loader(whole_graph, features={"x": tables[rank % 2]}))
    for static_shapes in (False, True):
        options = {"labels": tables[0], "static_shapes": static_shapes, "distributed": False}
        with pytest.raises(gf.BadValueError, match="1 batches on rank 0, but 2 on rank 1"):
            list(gf.NodeLoader(whole_graph, np.arange(1 + rank), [1], batch_size=1, **options))
    for loader in (
        create_loader(graph),
        create_loader(graph, features={}),
        create_loader(whole_graph),
    ):
        # All ranks may leave together, with or without releasing the iterator.
        next(iter(loader))
        next(iterator := iter(loader))
        assert sum(1 for _ in loader) == len(loader)
        del iterator
        if rank == 1:
            next(iter(loader))
        else:
            with pytest.raises(gf.ExecutionError, match=r"rank 1 .*left the epoch early"):
                list(loader)
        assert sum(1 for _ in loader) == len(loader)

    graph = create_graph(timeout=5)
    if rank != 1:
        with pytest.raises(gf.ExecutionError, match="timeout of 5 s"):
            graph.sample([0], [1])
    if rank == 0:
        with (
            pytest.raises(gf.ExecutionError, match="only 1 of 3 ranks made this call"),
            mock.patch("graphfeed.distributed._channel.WARNING_SECONDS", 1),
            contextlib.redirect_stderr(io.StringIO()) as log,
        ):
            gf.NodeLoader(graph, [0], [1], distributed=False)
        assert log.getvalue().count("for another rank, and fails after 5 s") == 1
    dist.barrier()

    table = ShardedTable(x, group=dist.new_group(timeout=timedelta(seconds=5)))
    if rank == 0:
        with pytest.raises(gf.ExecutionError, match="timeout of 5 s"):
            table.gather_with_peers([0])
    dist.barrier()


def fail_during_epoch():
    for batch in create_loader(create_graph()):
        if rank == 1 and batch.number == 2:
            if scenario == "kill":
                os._exit(9)
            raise KeyError("the training step failed")
        if scenario == "raise":
            dist.barrier()


if scenario == "results":
    check_heterogeneous_results()
    check_writes_and_training(sharded_graph := check_homogeneous_results())
    if device == "cuda":
        check_writes_on_a_side_stream(sharded_graph)
    if world_size > 1:
        check_shared_memory(sharded_graph)
elif scenario == "errors":
    check_errors()
    # The process exits while this epoch is running.
    next(running_iterator := iter(create_loader(create_graph())))
else:
    fail_during_epoch()
dist.destroy_process_group()
