"""Times the same sampled edges as 1, 51 and 1,000 relations, and each subgraph type.

    python -m bench.relations --device cpu

The fanouts are -1, so every relation count gives the same edges. "read" also builds the arrays of
every relation, which have a row for each destination node. Memory is what the library's pool holds
after the calls, which is about their peak.
"""

from __future__ import annotations

import argparse
import functools
import timeit
from collections.abc import Callable
from typing import Any

import graphfeed as gf
import numpy as np

NODE_COUNT, EDGE_COUNT = 200_000, 1_600_000
RELATION_COUNTS = (1, 51, 1000)
LOADER_BATCH_COUNT = 16


def create_graph(relation_count: int, device: str) -> gf.HeteroGraph:
    """Return the same random edges, dealt out to `relation_count` relations."""
    src, dst = np.random.default_rng(0).integers(0, NODE_COUNT, (2, EDGE_COUNT), np.int32)
    edges = {
        ("node", f"r{index}", "node"): (src[index::relation_count], dst[index::relation_count])
        for index in range(relation_count)
    }
    return gf.HeteroGraph(edges, {"node": NODE_COUNT}, reverse={}).to(device)


def sample_and_read(graph: gf.HeteroGraph, seeds: Any, fanouts: list[int]) -> None:
    for hop in graph.sample(seeds, fanouts, seed=0).hops:
        hop.values()


def create_variants(
    graph: gf.HeteroGraph, batch_size: int, fanouts: list[int]
) -> dict[str, tuple[Callable[[], Any], int]]:
    """Return each variant's function, and the number of batches that it samples."""
    targets = np.random.default_rng(1).permutation(NODE_COUNT)[: batch_size * LOADER_BATCH_COUNT]
    seeds = {"node": gf.Tensor(targets[:batch_size]).to(graph.device)}
    sample = functools.partial(graph.sample, seeds, fanouts, seed=0)
    create_loader = functools.partial(
        gf.NodeLoader, graph, {"node": targets}, fanouts, batch_size=batch_size
    )
    loader, edge_list_loader = create_loader(), create_loader(edge_list=True)
    variants: dict[str, tuple[Callable[[], Any], int]] = {
        "sample": (sample, 1),
        "sample, bidirectional": (functools.partial(sample, subgraph_type="bidirectional"), 1),
        "sample, induced": (functools.partial(sample, subgraph_type="induced"), 1),
        "loader": (lambda: sum(1 for _ in loader), len(loader)),
        "loader, edge_list": (lambda: sum(1 for _ in edge_list_loader), len(loader)),
    }
    if len(fanouts) < 3:
        variants["sample, read"] = functools.partial(sample_and_read, graph, seeds, fanouts), 1
    return variants


def measure_variant(run: Callable[[], Any], batch_count: int, device: str) -> tuple[float, float]:
    """Return the median milliseconds for each batch, and the pool's megabytes."""
    marker = gf.Tensor(np.zeros(1)).to(device)

    def run_and_wait() -> None:
        run()
        if device != "cpu":
            marker.numpy()

    gf.empty_cache()
    run_and_wait()
    repeat_count = int(np.clip(0.05 / timeit.timeit(run_and_wait, number=1), 3, 200))
    seconds = np.median(timeit.repeat(run_and_wait, number=1, repeat=repeat_count))
    pool_bytes = gf.memory_stats()["host_cached" if device == "cpu" else "gpu_cached"]
    return float(seconds) * 1e3 / batch_count, pool_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    graphs = [create_graph(count, device) for count in RELATION_COUNTS]
    for batch_size, fanouts in [(1024, [-1] * 3), (1024, [-1] * 2), (16, [-1] * 2), (1, [-1] * 2)]:
        print(f"{batch_size} seeds, {len(fanouts)} hops: ms (MB) for {RELATION_COUNTS} relations")
        variants = [create_variants(graph, batch_size, fanouts) for graph in graphs]
        for name in variants[0]:
            results = [measure_variant(*by_name[name], device) for by_name in variants]
            cells = "".join(f"{time:10.3f} ({size:5.1f})" for time, size in results)
            print(f"  {name:22}{cells}{results[-1][0] / results[0][0]:8.1f}x", flush=True)


if __name__ == "__main__":
    main()
