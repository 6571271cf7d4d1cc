"""Node classification on several ranks: torchrun --nproc-per-node 2 examples/several_ranks.py

Each rank brings a part of the edges, the features and the labels, as if it had read its own files.
"""

from __future__ import annotations

import os

import graphfeed as gf
import torch
import torch.distributed as dist
from datasets import parse_command_line
from graphfeed.distributed import ShardedGraph, ShardedTable
from graphfeed.nn import GraphSAGE
from tqdm import trange

data, args = parse_command_line(__doc__, needs_labels=True)
if args.device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()

src, dst, x, labels = (
    torch.as_tensor(array).tensor_split(world_size)[rank].clone()
    for array in (data.src, data.dst, data.x, data.labels)
)
graph = ShardedGraph.from_edges(src, dst, len(data.x))
loader_options = {
    "features": {"x": ShardedTable(x)},
    "labels": ShardedTable(labels),
    "seed": args.seed,
    "device": args.device,
    "distributed": True,
}
train_loader = gf.NodeLoader(
    graph, data.train_nodes, [10, 10], batch_size=64 // world_size + 1, **loader_options
)
test_loader = gf.NodeLoader(graph, data.test_nodes, [-1, -1], shuffle=False, **loader_options)

model = GraphSAGE(x.shape[1], 64, 2, int(data.labels.max()) + 1, dropout=0.5).to(args.device)
ddp_model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
for _ in trange(args.epochs, unit="epoch", disable=rank > 0):
    for batch in train_loader:
        loss = torch.nn.functional.cross_entropy(ddp_model(batch), batch.labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

model.eval().requires_grad_(False)
correct_count = torch.zeros((), device=args.device)
for batch in test_loader:
    is_correct = model(batch).argmax(1) == batch.labels
    correct_count += is_correct[: len(is_correct) - batch.padding].sum()
dist.all_reduce(correct_count)
if rank == 0:
    print(f"Test accuracy: {correct_count / len(data.test_nodes):.4f}")
dist.destroy_process_group()
