"""Times a GPU loader on pinned features: exact, cached and quantized, against WholeGraph.

    python -m bench.features.pinned_loader --widths 100

The graph is on the GPU, and the fanouts are [10, 10, 10]. A cache's size is a share of the bytes of
the float32 table. WholeGraph's "gather only" omits its sampling, so no pipelining can be faster.
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable
from typing import Any

import graphfeed as gf
import numpy as np
import torch

from .. import data
from ..backends import wholegraph
from .timing import compare_variants

FANOUTS = [10, 10, 10]
#: WholeGraph is slower, and has no start-up cost to amortize.
PEER_BATCH_COUNT = 16


def generate_table(row_count: int, width: int) -> torch.Tensor:
    """Return a pinned table that starts on a cache line."""
    memory = np.empty(row_count * width + 32, np.float32)
    table = torch.from_numpy(memory[-memory.ctypes.data % 128 // 4 :][: row_count * width])
    pinned: torch.Tensor = gf.pin(table.view(row_count, width))
    for rows in pinned.split((1 << 28) // width):
        rows.copy_(torch.randn(rows.shape, device="cuda"))
    return pinned


def run_epoch(loader: gf.NodeLoader) -> int:
    return sum(1 for _ in loader)


def create_loader_variants(
    create_loader: Callable[[Any], gf.NodeLoader], tables: dict[str, Any], exact_table: torch.Tensor
) -> dict[str, Callable[[], int]]:
    """Check a batch of each table against the exact rows, and return a function for each epoch."""
    variants: dict[str, Callable[[], int]] = {}
    for name, table in tables.items():
        loader = create_loader(table)
        batch = next(batch for batch in loader if batch.number == min(9, len(loader) - 1))
        error = (batch.features["x"] - gf.gather(exact_table, batch.nodes)).abs().max()
        if error > (0 if name.startswith("float32") else 0.5):
            raise AssertionError(f"{name} has an error of {error}")
        variants[f"graphfeed {name}"] = functools.partial(run_epoch, loader)
    return variants


def create_peer_variants(
    embeddings: dict[str, Any], graph: Any, seed_batches: list[torch.Tensor]
) -> dict[str, Callable[[], int]]:
    node_batches = [wholegraph.sample_nodes(graph, seeds, FANOUTS) for seeds in seed_batches]

    def load_batches(embedding: Any) -> int:
        for seeds in seed_batches:
            embedding.gather(wholegraph.sample_nodes(graph, seeds, FANOUTS))
        return len(seed_batches)

    def gather_batches(embedding: Any, adjusts_cache: bool) -> int:
        embedding.set_adjust_cache(adjusts_cache)
        for nodes in node_batches:
            embedding.gather(nodes)
        return len(node_batches)

    variants: dict[str, Callable[[], int]] = {}
    for name, embedding in embeddings.items():
        if "cache" in name:
            variants[f"WholeGraph {name}, adjusting, gather only"] = functools.partial(
                gather_batches, embedding, True
            )
        variants[f"WholeGraph {name}, gather only"] = functools.partial(
            gather_batches, embedding, False
        )
        # The previous variant has frozen the cache, which is faster than adjusting it.
        variants[f"WholeGraph {name}"] = functools.partial(load_batches, embedding)
    return variants


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", default="products")
    parser.add_argument("--widths", type=int, nargs="+", default=[100])
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--batches", type=int, default=100, help="in an epoch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    csc = data.load_graph(arguments.graph)
    graph = gf.Graph(*csc, copy=False).to("cuda")
    seed_count = min(arguments.batch_size * arguments.batches, csc.node_count)
    seeds = torch.randperm(csc.node_count, device="cuda")[:seed_count].int()
    peer_graph = None if arguments.no_peer else wholegraph.create_graph(*csc)

    def create_loader(table: Any) -> gf.NodeLoader:
        return gf.NodeLoader(
            graph, seeds, FANOUTS, batch_size=arguments.batch_size, features={"x": table}
        )

    for width in arguments.widths:
        x = generate_table(csc.node_count, width)
        int8_table = gf.quantize_table(x, "int8")
        create_cache = functools.partial(gf.FeatureTable, graph=graph)
        tables = {
            "float32": x,
            "float32, 25% static cache": create_cache(x, x.nbytes // 4, look_ahead=0),
            "float32, 25% cache": create_cache(x, x.nbytes // 4),
            "int8": int8_table,
            "int8, 10% cache": create_cache(int8_table, x.nbytes // 10),
            "int4": gf.quantize_table(x, "int4"),
        }
        variants = create_loader_variants(create_loader, tables, x)
        embeddings = {}
        if peer_graph is not None:
            # An alias of the table would make graphfeed's cache reload for each batch.
            same_size_rows = int8_table.data.clone().view(torch.float32)
            embeddings = {
                "float32": wholegraph.create_embedding(x, "cpu"),
                "float32, 25% cache": wholegraph.create_embedding(x, "cpu", 0.25),
                "int8-sized": wholegraph.create_embedding(same_size_rows, "cpu"),
                "int8-sized, 10% cache": wholegraph.create_embedding(
                    same_size_rows, "cpu", x.nbytes / 10 / int8_table.nbytes
                ),
            }
            seed_batches = seeds.split(arguments.batch_size)[:PEER_BATCH_COUNT]
            variants |= create_peer_variants(embeddings, peer_graph, seed_batches)
        title = f"{arguments.graph}, width {width}, {torch.cuda.get_device_name()}"
        compare_variants(title, variants, arguments.rounds, torch.cuda.synchronize)
        for name, table in tables.items():
            if isinstance(table, gf.FeatureTable):
                print(f"  {name}: {table.misses / (table.hits + table.misses):.1%} misses")


if __name__ == "__main__":
    main()
