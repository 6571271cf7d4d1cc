"""Train node2vec embeddings, and print the accuracy of a nearest-neighbor classifier on them."""

from __future__ import annotations

import graphfeed as gf
import torch
from datasets import parse_command_line
from graphfeed.nn import Embedding
from graphfeed.optim import SparseAdam
from torch.nn.functional import logsigmoid, normalize
from tqdm import trange

WALK_LENGTH, WINDOW, NEGATIVE_COUNT, BATCH_SIZE, WIDTH = 12, 4, 4, 256, 32

data, args = parse_command_line(__doc__, needs_labels=True)
graph = gf.Graph.from_edges(data.src, data.dst, len(data.x)).to(args.device)
embedding = Embedding(graph.num_nodes, WIDTH, device=args.device)
torch.nn.init.normal_(embedding.weight, std=0.1)
optimizer = SparseAdam([embedding], lr=0.02)

for _ in (progress := trange(args.epochs, unit="epoch")):
    for seeds in torch.randperm(graph.num_nodes, device=args.device).split(BATCH_SIZE):
        random_seed = int(torch.randint(2**62, ()))
        walks = graph.sample_random_walks(seeds, WALK_LENGTH, p=1, q=0.5, seed=random_seed)
        # A window is a node and its context. One that reaches past a dead end is dropped.
        windows = walks.unfold(1, WINDOW, 1).flatten(0, 1)
        windows = windows[windows[:, -1] >= 0]
        negatives = torch.randint_like(windows[:, :1].expand(-1, NEGATIVE_COUNT), graph.num_nodes)
        rows = embedding(torch.cat([windows, negatives], 1))
        scores = (rows[:, :1] * rows[:, 1:]).sum(2)
        positive_scores, negative_scores = scores.split([WINDOW - 1, NEGATIVE_COUNT], 1)
        loss = -logsigmoid(positive_scores).mean() - logsigmoid(-negative_scores).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    progress.set_postfix(loss=loss.item())

vectors = normalize(embedding.weight.detach().cpu())
nearest = torch.cat(
    [
        (rows @ vectors[data.train_nodes].T).argmax(1)
        for rows in vectors[data.test_nodes].split(1024)
    ]
)
is_correct = data.labels[data.train_nodes[nearest]] == data.labels[data.test_nodes]
print(f"Test accuracy: {is_correct.float().mean():.4f}")
