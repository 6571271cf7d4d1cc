"""Train GraphSAGE to classify nodes, and print its accuracy on the test nodes."""

from __future__ import annotations

import graphfeed as gf
import torch
from datasets import parse_command_line
from graphfeed.nn import GraphSAGE
from graphfeed.torch import capture_step
from tqdm import trange

data, args = parse_command_line(__doc__, needs_labels=True)
graph = gf.Graph.from_edges(data.src, data.dst, len(data.x)).to(args.device)
x = data.x.to(args.device)
tables = {"features": {"x": x}, "labels": data.labels}
loader = gf.NodeLoader(
    graph, data.train_nodes, [10, 10], batch_size=64, seed=args.seed, static_shapes=True, **tables
)
model = GraphSAGE(x.shape[1], 64, 2, int(data.labels.max()) + 1, dropout=0.5).to(args.device)
optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)


@capture_step
def train_step(batch: gf.LoadedBatch) -> torch.Tensor:
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(batch), batch.labels)
    loss.backward()
    optimizer.step()
    return loss


for _ in (progress := trange(args.epochs, unit="epoch")):
    losses = [train_step(batch) for batch in loader]
    progress.set_postfix(loss=torch.stack(losses).mean().item())

is_correct = model.inference(graph, x, progress_bar=True).argmax(1).cpu() == data.labels
print(f"Test accuracy: {is_correct[data.test_nodes].double().mean():.4f}")
