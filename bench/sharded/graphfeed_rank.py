"""One rank of graphfeed's variants."""

from __future__ import annotations

import functools
import time
from typing import Any

import graphfeed as gf
import numpy as np
import torch
import torch.distributed as dist
from graphfeed.distributed import ShardedGraph, ShardedTable
from graphfeed.nn import GraphSAGE

from .workload import CLASS_COUNT, FANOUTS, Workload, get_rank, serve_measurements, time_epoch


def read_resident_bytes(field: str) -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith(field))


def count_traffic(loader: Any) -> Any:
    """Return the collectives, messages and bytes that this rank has sent for `loader`."""
    channels = [getattr(loader._graph, "_channel", None)]
    if loader._sharded_rows and loader._sharded_rows.prefetcher:
        channels += loader._sharded_rows.prefetcher.channels
    counts = [(c.collective_count, c.message_count, c.sent_bytes) for c in channels if c]
    return np.sum([(0, 0, 0), *counts], axis=0)


def measure_loader(loader: Any) -> dict[str, float]:
    traffic = count_traffic(loader)
    result = time_epoch(loader, lambda batch: len(batch.nodes))
    collectives, messages, sent_bytes = (count_traffic(loader) - traffic) / len(loader)
    return result | {"collectives": collectives, "messages": messages, "MB sent": sent_bytes / 1e6}


def measure_training(loader: Any, model: Any, optimizer: Any) -> dict[str, float]:
    """Report the time in `next` as a share of the steps', with and without the first batch."""
    wait_seconds, step_seconds = [], []
    start_time = time.perf_counter()
    for batch in loader:
        wait_seconds.append((step_start_time := time.perf_counter()) - start_time)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch), batch.labels).backward()
        optimizer.step()
        step_seconds.append((start_time := time.perf_counter()) - step_start_time)
    return {
        "ms a step": float(np.mean(step_seconds)) * 1e3,
        "% waiting": 100 * sum(wait_seconds) / sum(step_seconds),
        "% waiting after the first batch": 100 * sum(wait_seconds[1:]) / sum(step_seconds[1:]),
    }


def build_graph(workload: Workload, src: Any, dst: Any) -> tuple[ShardedGraph, dict[str, float]]:
    src_part, dst_part = (ids[get_rank() :: workload.world_size].copy() for ids in (src, dst))
    ShardedGraph.from_edges([0], [0], 1)  # Loads gloo's code, which is no part of a graph.
    with open("/proc/self/clear_refs", "w") as peak_reset:
        peak_reset.write("5")
    initial_bytes, start_time = read_resident_bytes("VmRSS"), time.perf_counter()
    graph = ShardedGraph.from_edges(src_part, dst_part, workload.node_count)
    seconds = time.perf_counter() - start_time
    # One process stores an int32 offset for each node, and a source and an ID for each edge.
    share_bytes = (4 * workload.node_count + 8 * len(src)) / workload.world_size
    return graph, {
        "seconds": seconds,
        "arrays / share": graph.get_statistics()["byte_count"] / share_bytes,
        "resident / share": (read_resident_bytes("VmRSS") - initial_bytes) / share_bytes,
        "peak / share": (read_resident_bytes("VmHWM") - initial_bytes) / share_bytes,
    }


def create_tables(workload: Workload, row_count: int, shared_memory: bool) -> dict[str, Any]:
    create_table = functools.partial(ShardedTable, shared_memory=shared_memory)
    return {
        "features": {"x": create_table(workload.generate_features(row_count))},
        "labels": create_table(torch.randint(CLASS_COUNT, (row_count,))),
    }


def build_partitioned_graph(workload: Workload, src: Any, dst: Any) -> tuple[ShardedGraph, Any]:
    """Return the graph on the peers' partition, and this rank's nodes.

    As in DistDGL, the nodes are renumbered by rank, so a rank also has its own nodes' features.
    """
    node_ranks, order = workload.load_node_ranks().sort(stable=True)
    new_ids = order.argsort().int().numpy()
    src_part, dst_part = (new_ids[ids[get_rank() :: workload.world_size]] for ids in (src, dst))
    graph = ShardedGraph.from_edges(src_part, dst_part, workload.node_count, node_ranks=node_ranks)
    return graph, (node_ranks == get_rank()).nonzero().flatten()


def main() -> None:
    workload = Workload.from_command_line()
    dist.init_process_group("gloo")
    src, dst = workload.load_edges()
    sharded, construction = build_graph(workload, src, dst)
    partitioned, local_nodes = build_partitioned_graph(workload, src, dst)
    replicated = gf.Graph.from_edges(src, dst, workload.node_count)
    del src, dst

    def create_loader(graph: Any, tables: dict[str, Any], **options: Any) -> Any:
        seeds = workload.select_seeds(local_nodes if graph is partitioned else workload.node_count)
        options |= tables | {"batch_size": workload.batch_size, "distributed": False}
        return gf.NodeLoader(graph, seeds, FANOUTS, **options)

    row_count = len(range(get_rank(), workload.node_count, workload.world_size))
    tables, socket_tables, local_tables, local_socket_tables = (
        create_tables(workload, count, shared_memory)
        for count in (row_count, len(local_nodes))
        for shared_memory in (True, False)
    )
    loaders = {
        "sharded graph and features": create_loader(sharded, tables),
        "no shared memory": create_loader(sharded, socket_tables),
        "METIS": create_loader(partitioned, local_tables),
        "METIS, no shared memory": create_loader(partitioned, local_socket_tables),
        'expand="new"': create_loader(sharded, tables, expand="new"),
        "replicated graph, sharded features": create_loader(replicated, tables),
        "sharded graph, no features": create_loader(sharded, {}),
        "replicated graph, no features": create_loader(replicated, {}),
    }
    variants: dict[str, Any] = {"construction": lambda: construction}
    variants |= {name: functools.partial(measure_loader, value) for name, value in loaders.items()}
    model = GraphSAGE(tables["features"]["x"].shape[1], 256, len(FANOUTS), CLASS_COUNT)
    variants["training"] = functools.partial(
        measure_training,
        loaders["sharded graph and features"],
        torch.nn.parallel.DistributedDataParallel(model),
        torch.optim.Adam(model.parameters()),
    )
    serve_measurements(variants)


if __name__ == "__main__":
    main()
