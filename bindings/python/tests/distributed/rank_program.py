"""The program that each rank of test_process_group.py runs.

Usage: rank_program.py BACKEND [FAILURE]. With FAILURE "build", building the graph raises on
rank 0. With "exit", rank 1 exits during its first batch.
"""

import importlib.util
import os
import sys
from datetime import timedelta

import graphfeed as gf
import numpy as np
import pytest
import torch
import torch.distributed as dist
from graphfeed.distributed import ShardedTable, share_graph
from support.batches import batch_to_lists
from support.graphs import generate_edges

backend, failure = [*sys.argv[1:], ""][:2]
dist.init_process_group(None if backend == "default" else backend, timeout=timedelta(seconds=100))
rank, world_size = dist.get_rank(), dist.get_world_size()
device = "cpu" if backend == "gloo" else "cuda"
builder_ranks = []


def build_graph():
    builder_ranks.append(rank)
    assert failure != "build"
    return gf.Graph.from_edges(*generate_edges(500, 4000), 500, weights=np.arange(4000) % 5)


# Only rank 0 builds the graph, and every rank memory-maps it.
graph = share_graph(build_graph)
assert builder_ranks == [0] * (rank == 0)
with open("/proc/self/maps") as maps:
    mappings = [line.split()[0].split("-") for line in maps if "indices.npy" in line]
assert any(int(start, 16) <= graph.indices.ctypes.data < int(end, 16) for start, end in mappings)
with pytest.raises(IndexError, match="4000 edges"):
    graph.sample([0], [1], exclude_edges=[4000])

# A loader gathers from shards of unequal size. With four ranks, one shard is empty.
x = torch.arange(1500).reshape(500, 3).bfloat16()
shard = x.tensor_split([100, 100, 450][: world_size - 1])[rank]
table = ShardedTable(shard.to(device), 30 * 6, graph=graph)
options = {"batch_size": 16, "weighted": True, "distributed": True}
loader = gf.NodeLoader(
    graph, np.arange(101), [3, 3], features={"x": table}, device=device, **options
)
local_loader = gf.NodeLoader(
    build_graph(), np.arange(101), [3, 3], rank=rank, world_size=world_size, **options
)
assert table.device.type == device
input_ids = []
for batch, expected in zip(loader, local_loader, strict=True):
    if failure == "exit" and rank == 1 and batch.number == 0:
        os._exit(9)
    assert torch.equal(batch.features["x"].cpu(), x[batch.nodes.cpu()])
    assert batch.nodes.tolist() == batch_to_lists(expected)["nodes"]
    input_ids.append(batch.input_id.tolist()[: len(batch.input_id) - batch.padding])
assert (table.hits > 0, table.misses > 0) == (True, world_size > 1)

# The ranks' batches partition the batches of one process with the global batch size.
input_ids_by_rank = [None] * world_size
dist.all_gather_object(input_ids_by_rank, input_ids)
global_loader = gf.NodeLoader(graph, np.arange(101), [1], batch_size=16 * world_size, world_size=1)
for batch_index, batch in enumerate(global_loader):
    combined_ids = [seed for rank_ids in input_ids_by_rank for seed in rank_ids[batch_index]]
    assert sorted(combined_ids) == sorted(batch.input_id)

# `ShardedTable` caches rows, accepts each index format and validates its arguments.
cached_table = ShardedTable(shard, np.inf, cached_rows=np.arange(500))
assert torch.equal(
    cached_table.gather_with_peers([[499, 0], [120, 0]]), x[torch.tensor([[499, 0], [120, 0]])]
)
assert cached_table.misses == 0
duplicated_rows = [*np.tile([499, 0], 9).tolist(), *range(500)]
assert len(ShardedTable(shard, 4 * 6, cached_rows=duplicated_rows).cache) == 4 * (world_size > 1)
with pytest.raises(gf.BadValueError, match="for 501 nodes"):
    gf.NodeLoader(gf.Graph.from_edges([0], [500]), [0], [1], features={"x": table}, world_size=1)
assert ShardedTable(torch.tensor([rank + 5])).gather_with_peers(0).tolist() == 5
read_only = np.broadcast_to(np.arange(rank, rank + 1), (1,))
assert ShardedTable(read_only).gather_with_peers(read_only[::-1] * 0).tolist() == [0]
with pytest.raises(gf.Error, match="row"):
    table.gather_with_peers([500 * (rank == 0)])
with torch.inference_mode():
    assert table.gather_with_peers([rank]).tolist() == [x[rank].tolist()]

# Quantized shards are exchanged and cached in encoded form: 8 bytes for each of these rows.
quantized_table = ShardedTable(gf.quantize_table(shard.to(device), "int4"), 20 * 8, graph=graph)
all_rows = torch.arange(500, device=device).reshape(2, 250)
assert (quantized_table.shape, len(quantized_table.cache)) == ((500, 3), 20 * (world_size > 1))
assert torch.equal(
    quantized_table.gather_with_peers(all_rows), gf.gather(gf.quantize_table(x, "int4"), all_rows)
)
assert quantized_table.gather_with_peers([]).shape == (0, 3)

if world_size > 1:
    with pytest.raises(gf.BadValueError, match="differs among the ranks"):
        ShardedTable(gf.quantize_table(shard, "int8" if rank else "float8"))
    with pytest.raises(gf.BadValueError, match="distributed=True"):
        gf.NodeLoader(graph, [0], [1])
    # Without a launcher's variable, a host with GPUs is taken to have a rank for each.
    local_rank_count = min(world_size, torch.cuda.device_count() or world_size)
    assert gf.config.get("threads") == max(1, len(os.sched_getaffinity(0)) // local_rank_count)
    with pytest.raises(gf.ExecutionError if rank else TypeError, match="cache_byte"):
        ShardedTable(shard, **({} if rank else {"cache_byte": 0}))
    with pytest.raises(gf.ExecutionError, match="another ShardedTable"):
        (table if rank else cached_table).gather_with_peers([0])

# The order of the tables in `features` may differ between ranks.
tables = [(name, ShardedTable(shard * scale)) for name, scale in [("x", 1), ("y", -1)]]
features = dict(tables[:: 1 if rank % 2 else -1])
for batch in gf.NodeLoader(graph, np.arange(8), [2], features=features, distributed=True):
    assert torch.equal(batch.features["x"].cpu(), x[batch.nodes.tolist()])
    assert torch.equal(batch.features["y"].cpu(), -x[batch.nodes.tolist()])

# A write on one rank updates every rank's cache.
for mutable_shard in (torch.zeros(2, 1, device=device), np.zeros((2, 1), np.float32)):
    mutable_table = ShardedTable(mutable_shard, np.inf, cached_rows=np.arange(2 * world_size))
    if rank == 0 and torch.is_tensor(mutable_shard):
        mutable_shard[1] = 5
    elif rank == 0:
        gf.scatter(mutable_shard, [1], [[5]])
    assert mutable_table.gather_with_peers([1]).tolist() == [[5]]
with pytest.raises(gf.BadValueError, match="rows requires a gradient"):
    ShardedTable(torch.ones(2, 1, requires_grad=True))
if importlib.util.find_spec("pandas"):
    with pytest.raises(gf.BadValueError, match="rows has an unsorted pandas index"):
        ShardedTable(importlib.import_module("pandas").Series([1, 2], index=[11, 10]))

# This gather comes last, so that gloo's threads may still hold its tensors at destruction.
assert table.gather_with_peers([] if rank else [7]).tolist() == x[7:8].tolist() * (rank == 0)
dist.destroy_process_group()
