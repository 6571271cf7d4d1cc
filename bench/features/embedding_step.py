"""Times an embedding step (gather, backward, Adam) against WholeGraph and torch.

python -m bench.features.embedding_step cuda pinned
python -m bench.features.embedding_step cpu
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable, Sequence
from typing import Any

import graphfeed as gf
import torch
from graphfeed.nn import Embedding
from graphfeed.optim import SparseAdam

from .. import data
from ..allocator import restart_with_tuned_allocator
from .timing import compare_variants

LEARNING_RATE = 0.01
#: Takes an index and the gradient of its rows.
Step = Callable[[torch.Tensor, torch.Tensor], None]


def create_step(embedding: Any, optimizer: Any) -> Step:
    def run_step(index: torch.Tensor, gradient: torch.Tensor) -> None:
        embedding(index).backward(gradient)
        optimizer.step()
        optimizer.zero_grad()

    return run_step


def create_torch_step(shape: tuple[int, int], memory: str) -> Step:
    """torch cannot keep a table in pinned memory, so it then runs on the CPU, with two copies."""
    device = "cuda" if memory == "cuda" else "cpu"
    embedding = torch.nn.Embedding.from_pretrained(
        torch.full(shape, 0.5, device=device), freeze=False, sparse=True
    )
    optimizer = torch.optim.SparseAdam(list(embedding.parameters()), LEARNING_RATE)
    return create_step(lambda index: embedding(index.to(device)).to(index.device), optimizer)


def create_wholegraph_step(shape: tuple[int, int], memory: str) -> Step:
    from ..backends import wholegraph

    embedding = wholegraph.create_embedding(
        torch.full((), 0.5).expand(shape), "cuda" if memory == "cuda" else "cpu"
    )
    optimizer = wholegraph.create_adam(embedding)
    module = wholegraph.create_module(embedding)

    def run_step(index: torch.Tensor, gradient: torch.Tensor) -> None:
        module(index).backward(gradient)
        optimizer.step(LEARNING_RATE)

    return run_step


def run_batches(step: Step, indices: Sequence[torch.Tensor], gradients: torch.Tensor) -> int:
    for index in indices:
        step(index, gradients[: len(index)])
    return len(indices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("memories", nargs="+", choices=["cpu", "cuda", "pinned"])
    parser.add_argument("--graph", default="products")
    parser.add_argument("--widths", type=int, nargs="+", default=[100])
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1024])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    restart_with_tuned_allocator()
    csc = data.load_graph(arguments.graph)
    graph = gf.Graph(*csc, copy=False)

    for memory in arguments.memories:
        device = "cpu" if memory == "cpu" else "cuda"
        for width in arguments.widths:
            shape = csc.node_count, width
            embedding = Embedding(*shape, device=device, pinned=memory == "pinned")
            steps = {
                "graphfeed": create_step(embedding, SparseAdam([embedding], LEARNING_RATE)),
                "torch": create_torch_step(shape, memory),
            }
            if device == "cuda":
                steps["WholeGraph"] = create_wholegraph_step(shape, memory)
            for batch_size in arguments.batch_sizes:
                indices = [
                    torch.from_numpy(graph.sample(seeds, [10, 10, 10], seed=0).nodes)
                    .to(device)
                    .long()
                    for seeds in data.generate_seeds(arguments.graph, csc, batch_size)[:4]
                ]
                gradients = torch.randn(max(map(len, indices)), width, device=device)
                # torch's step on the CPU is slow enough to time on one batch.
                variants = {
                    name: functools.partial(
                        run_batches,
                        step,
                        indices[:1] if (name, memory) == ("torch", "pinned") else indices,
                        gradients,
                    )
                    for name, step in steps.items()
                }
                title = f"{memory}, width {width}, {len(indices[0])} of {csc.node_count} rows"
                synchronize = getattr(torch, device).synchronize
                compare_variants(title, variants, arguments.rounds, synchronize)


if __name__ == "__main__":
    main()
