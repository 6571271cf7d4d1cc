"""Train GraphSAGE for link prediction, and print its AUC on a held-out 10% of the edges."""

from __future__ import annotations

from typing import Any

import graphfeed as gf
import torch
from datasets import parse_command_line
from graphfeed.nn import GraphSAGE
from graphfeed.torch import capture_step
from tqdm import trange

data, args = parse_command_line(__doc__, needs_labels=False)
# Deduplicate undirected edges, so that a held-out edge is removed in both directions.
edges = torch.stack([data.src, data.dst], 1)[data.src != data.dst].sort(1).values.unique(dim=0)
test_edges, train_edges = edges[torch.randperm(len(edges))].tensor_split([len(edges) // 10])
src, dst = torch.cat([train_edges, train_edges.flip(1)]).T
graph = gf.Graph.from_edges(src, dst, len(data.x)).to(args.device)
loader_options = {"features": {"x": data.x.to(args.device)}, "seed": args.seed}
train_loader = gf.LinkLoader(
    graph, tuple(train_edges.T), [10, 10], batch_size=512, static_shapes=True, **loader_options
)
test_loader = gf.LinkLoader(graph, tuple(test_edges.T), [-1, -1], **loader_options)

model = GraphSAGE(data.x.shape[1], 128, 2, 64, dropout=0.2).to(args.device)
optimizer = torch.optim.Adam(model.parameters(), 0.002)


def compute_scores(batch: gf.LoadedBatch) -> Any:
    """Return one row per edge: the score of the positive pair, then that of its negative."""
    embeddings = model(batch)
    destinations = torch.stack([batch.dst, batch.negatives[:, 0]], 1)
    return 5 * torch.cosine_similarity(embeddings[batch.src, None], embeddings[destinations], dim=2)


@capture_step
def train_step(batch: gf.LoadedBatch) -> torch.Tensor:
    positive, negative = compute_scores(batch).T
    losses = torch.nn.functional.softplus(negative - positive)
    loss = (losses * batch.seed_mask).sum() / batch.seed_mask.sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


for _ in (progress := trange(args.epochs, unit="epoch")):
    losses = [train_step(batch) for batch in train_loader]
    progress.set_postfix(loss=torch.stack(losses).mean().item())

model.eval().requires_grad_(False)
positive, negative = torch.cat(list(map(compute_scores, test_loader))).T.contiguous()
lower_negative_counts = torch.searchsorted(negative.sort().values, positive)
print(f"Test AUC: {lower_negative_counts.double().mean() / len(negative):.4f}")
