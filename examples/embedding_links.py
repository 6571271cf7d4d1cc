"""Predict links on a graph without features, by learning an embedding for each node.

GraphSAGE aggregates the embeddings. It prints the AUC on a held-out 10% of the edges.
"""

from __future__ import annotations

from typing import Any

import graphfeed as gf
import torch
from datasets import parse_command_line
from graphfeed.nn import Embedding, GraphSAGE
from graphfeed.optim import SparseAdam
from tqdm import trange

data, args = parse_command_line(__doc__, needs_labels=False)
node_count = len(data.x)
# Deduplicate undirected edges, so that a held-out edge is removed in both directions.
edges = torch.stack([data.src, data.dst], 1)[data.src != data.dst].sort(1).values.unique(dim=0)
test_edges, train_edges = edges[torch.randperm(len(edges))].tensor_split([len(edges) // 10])
src, dst = torch.cat([train_edges, train_edges.flip(1)]).T
graph = gf.Graph.from_edges(src, dst, node_count).to(args.device)

# For a table that is larger than the GPU's memory, add pinned=True.
embedding = Embedding(node_count, 64, device=args.device)
torch.nn.init.normal_(embedding.weight, std=0.1)
model = GraphSAGE(64, 64, 2, dropout=0.2).to(args.device)
optimizers = [SparseAdam([embedding], lr=0.01), torch.optim.Adam(model.parameters(), 0.002)]

loader_options = {"features": {"x": embedding}, "seed": args.seed}
train_loader = gf.LinkLoader(
    graph, tuple(train_edges.T), [10, 10], batch_size=512, **loader_options
)
test_loader = gf.LinkLoader(graph, tuple(test_edges.T), [-1, -1], **loader_options)


def compute_scores(batch: gf.LoadedBatch) -> Any:
    """Return one row per edge: the score of the positive pair, then that of its negative."""
    outputs = model(batch)
    destinations = torch.stack([batch.dst, batch.negatives[:, 0]], 1)
    return 5 * torch.cosine_similarity(outputs[batch.src, None], outputs[destinations], dim=2)


for _ in (progress := trange(args.epochs, unit="epoch")):
    for batch in train_loader:
        positive, negative = compute_scores(batch).T
        loss = torch.nn.functional.softplus(negative - positive).mean()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    progress.set_postfix(loss=loss.item())

model.eval()
with torch.no_grad():
    positive, negative = torch.cat(list(map(compute_scores, test_loader))).T.contiguous()
lower_negative_counts = torch.searchsorted(negative.sort().values, positive)
print(f"Test AUC: {lower_negative_counts.double().mean() / len(negative):.4f}")
