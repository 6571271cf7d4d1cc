"""The errors, the balance and the collective count of sharded graphs."""

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges
from support.thread_ranks import (
    MemoryTransport,
    call_constructor,
    raise_errors,
    run_ranks,
    shard_edges,
    shard_relations,
)


def create_shards(transport):
    return shard_edges(np.random.default_rng(0), transport, *generate_edges(100, 1000), 100)


def test_sample_error_reaches_every_rank_and_the_next_call_works():
    shards = create_shards(MemoryTransport(3))
    results = run_ranks(lambda rank, graph: graph.sample([[0], [100], [1]][rank], [2, 2]), shards)
    assert isinstance(results[1], gf.OutOfRangeError)
    for error in results[::2]:
        assert isinstance(error, gf.ExecutionError)
        assert str(error) == f"rank 1 failed: {results[1]}"
    batches = raise_errors(run_ranks(lambda rank, graph: graph.sample([rank], [2]), shards))
    assert [batch.nodes[0] for batch in batches] == [0, 1, 2]


@pytest.mark.parametrize(
    ("node_count", "options", "node_ranks", "message"),
    [
        (6, {}, None, "num_nodes must be the same on every rank, but ranks 0 and 1 differ"),
        (1, {}, None, "is 1, but the graph has 1 nodes"),
        (5, {"weights": np.ones(1)}, None, "weights is given on rank 1, but not for the edges"),
        (5, {"node_times": np.arange(5)}, None, "node_times must be the same on every rank"),
        (5, {}, np.zeros(5, int), "node_ranks must be the same on every rank"),
        (5, {}, np.arange(5), "node_ranks[2] is 2, but there are 2 ranks"),
    ],
)
def test_from_edges_error_reaches_every_rank(node_count, options, node_ranks, message):
    transport, edges = MemoryTransport(2), (np.array([0]), np.array([1]))

    def create_graph(rank, arguments):
        node_count, options, node_ranks = arguments
        leading = (*edges, node_count)
        return call_constructor(transport, rank, "FromEdges", leading, [options], node_ranks)

    for error in run_ranks(create_graph, [(5, {}, None), (node_count, options, node_ranks)]):
        assert isinstance(error, gf.Error)
        assert message in str(error)


def open_shards(path):
    transport = MemoryTransport(3)
    return run_ranks(
        lambda rank, _: call_constructor(transport, rank, "FromDataset", [str(path)]), range(3)
    )


def test_from_dataset_detects_a_changed_edge_on_every_rank(tmp_path):
    gf.save_dataset(tmp_path / "dataset", gf.Graph.from_edges(*generate_edges(100, 1000), 100))
    (path,) = tmp_path.rglob("*indices*.npy")
    indices = np.load(path, mmap_mode="r+")
    indices[-1] = (indices[-1] + 1) % 100
    indices.flush()
    for error in open_shards(tmp_path / "dataset"):
        assert "checksum" in str(error)


def test_from_dataset_refuses_negatives_among_sparse_ids(tmp_path):
    gf.save_dataset(tmp_path / "dataset", gf.Graph.from_edges([0, 500], [999, 1]))
    shards = raise_errors(open_shards(tmp_path / "dataset"))
    for error in run_ranks(lambda _, graph: graph.sample_negatives([0]), shards):
        assert "996 of the 1000 node IDs have no edge" in str(error)


def test_operations_that_need_all_rows_refuse_a_sharded_graph(tmp_path):
    (graph,) = create_shards(MemoryTransport(1))
    for operation in (
        graph.reverse,
        lambda: graph.sample_random_walks([0], 2),
        lambda: graph.spmm(np.ones((100, 2))),
        lambda: gf.save_dataset(tmp_path / "dataset", graph),
    ):
        with pytest.raises(gf.BadTypeError, match="a sharded graph supports only"):
            operation()


def test_shards_are_balanced_when_degrees_follow_node_ids():
    rng, node_count = np.random.default_rng(0), 50_000
    src = rng.integers(0, node_count, 400_000, np.int32)
    dst = (rng.random(len(src)) ** 3 * node_count).astype(np.int32)
    shards = shard_edges(rng, MemoryTransport(4), src, dst, node_count)
    sizes = [gf.get_function("sharding._CAPI_Describe")(graph) for graph in shards]
    assert sum(size["edge_count"] for size in sizes) == len(src)
    assert sum(size["node_count"] for size in sizes) == node_count
    share_bytes = (8 * len(src) + 4 * node_count) / 4
    assert max(size["byte_count"] for size in sizes) < 1.05 * share_bytes


@pytest.mark.parametrize("relation_count", [1, 50])
def test_a_hop_takes_four_collectives_for_any_relation_count(relation_count):
    rng, transport = np.random.default_rng(0), MemoryTransport(2)
    edges = {
        ("a", str(index), "a"): rng.integers(0, 100, (2, 300)) for index in range(relation_count)
    }
    shards = shard_relations(rng, transport, edges, {"a": 100})
    transport.call_count = 0
    raise_errors(run_ranks(lambda _, graph: graph.sample(np.arange(20), [2, 2, 2]), shards))
    assert transport.call_count == 3 * 4 + 1


def test_a_failed_transport_is_not_called_again():
    transport = MemoryTransport(2)
    shards = create_shards(transport)
    transport._barrier.abort()
    with pytest.raises(gf.ExecutionError, match="BrokenBarrierError"):
        shards[0].sample([0], [1])
    with pytest.raises(gf.ExecutionError, match="an earlier exchange"):
        shards[0].sample([0], [1])


def test_loader_refuses_unequal_batch_counts():
    shards = create_shards(MemoryTransport(2))
    errors = run_ranks(
        lambda rank, graph: gf.NodeLoader(graph, np.arange(10 + rank), [2], batch_size=5), shards
    )
    for error in errors:
        assert "2 batches on rank 0, but 3 on rank 1" in str(error)


@pytest.mark.parametrize("name", ["seed", "shuffle", "targets", "epoch", "distributed"])
def test_loader_refuses_ranks_that_would_skip_targets(name):
    def run_epoch(rank, graph):
        values = {"seed": 0, "shuffle": True, "targets": 0, "epoch": 0, "distributed": True}
        if rank == 1:
            values[name] = type(values[name])(not values[name])
        split = {"rank": rank, "world_size": 2} if values["distributed"] else {}
        targets = np.arange(10) + values["targets"]
        options = {"seed": values["seed"], "shuffle": values["shuffle"], **split}
        loader = gf.NodeLoader(graph, targets, [2], **options)
        loader.set_epoch(values["epoch"])
        return list(loader)

    for error in run_ranks(run_epoch, create_shards(MemoryTransport(2))):
        assert isinstance(error, gf.BadValueError)
        assert name in str(error).partition("must be the same on every rank")[0]


@pytest.mark.parametrize("batch_counts", [(3, 3), (3, 50), (50, 1)])
def test_loader_reports_an_early_exit_and_runs_the_next_epoch(batch_counts):
    def run_epochs(rank, graph):
        loader = gf.NodeLoader(graph, np.arange(100), [2], batch_size=2)
        try:
            outcome = sum(1 for _ in zip(range(batch_counts[rank]), loader, strict=False))
        except gf.ExecutionError as error:
            outcome = str(error)
        return outcome, sum(1 for _ in loader)

    results = raise_errors(run_ranks(run_epochs, create_shards(MemoryTransport(2))))
    for rank, (outcome, next_count) in enumerate(results):
        assert next_count == 50
        if batch_counts[rank] == 50:
            assert outcome.startswith(f"rank {1 - rank} failed: it left the epoch early")
        else:
            assert outcome == batch_counts[rank]
