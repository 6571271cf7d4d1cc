"""One machine of DistDGL: a server and a trainer, on a METIS partition with seeds from its part.

DistDGL expects a machine for each partition. Each rank therefore has its own loopback address, and
its own /dev/shm, through which the trainer reads its partition.
"""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import subprocess
from pathlib import Path
from typing import Any

import dgl
import torch
import torch.distributed as dist

from .workload import CLASS_COUNT, FANOUTS, Workload, get_rank, serve_measurements, time_epoch

CLONE_NEWNS = 0x20000


def isolate_shared_memory() -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
        raise OSError(
            ctypes.get_errno(), "DistDGL on one host needs a mount namespace for each rank"
        )
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)


def write_partitions(workload: Workload, directory: Path) -> None:
    src, dst = (torch.from_numpy(ids).long() for ids in workload.load_edges())
    graph = dgl.graph((src, dst), num_nodes=workload.node_count)
    graph.ndata["x"] = workload.generate_features(workload.node_count)
    graph.ndata["y"] = torch.randint(CLASS_COUNT, (workload.node_count,))
    node_ranks = workload.load_node_ranks()
    # Every backend uses the same assignment, for which `partition_graph` has no parameter.
    dgl.distributed.partition.metis_partition_assignment = lambda *_, **__: node_ranks
    dgl.distributed.partition_graph(graph, "graph", workload.world_size, str(directory))


def run_server(rank: int, world_size: int, directory: Path) -> None:
    dgl.distributed.DistGraphServer(
        rank,
        str(directory / "addresses"),
        num_servers=1,
        num_clients=world_size,
        part_config=str(directory / "graph.json"),
        graph_format=["csc"],
    ).start()


def main() -> None:
    workload, rank = Workload.from_command_line(), get_rank()
    directory, world_size = workload.get_partition_directory("dgl"), workload.world_size
    dist.init_process_group("gloo")
    if rank == 0:
        if not (directory / "graph.json").exists():
            write_partitions(workload, directory)
        lines = [f"127.0.0.{2 + peer} {os.environ['RPC_PORT']}\n" for peer in range(world_size)]
        (directory / "addresses").write_text("".join(lines))
    dist.barrier()
    isolate_shared_memory()
    os.environ |= {"DGL_DIST_MODE": "distributed", "DGL_NUM_SERVER": "1", "DGL_NUM_SAMPLER": "0"}
    arguments = rank, world_size, directory
    multiprocessing.get_context("spawn").Process(
        target=run_server, args=arguments, daemon=True
    ).start()
    # DGL finds its machine by the addresses of the interfaces, which all ranks share.
    dgl.distributed.rpc_client.local_ip4_addr_list = lambda: {f"127.0.0.{2 + rank}"}
    dgl.distributed.initialize(str(directory / "addresses"))
    graph = dgl.distributed.DistGraph("graph", part_config=str(directory / "graph.json"))
    loader = dgl.dataloading.DistNodeDataLoader(
        graph,
        workload.select_seeds(graph.get_partition_book().partid2nids(rank)),
        dgl.dataloading.NeighborSampler(FANOUTS),
        batch_size=workload.batch_size,
        shuffle=True,
    )

    def gather_rows(batch: Any) -> int:
        nodes, seeds, _ = batch
        graph.ndata["y"][seeds]  # Every backend gathers the labels too.
        return len(graph.ndata["x"][nodes])

    serve_measurements({"DistDGL": lambda: time_epoch(loader, gather_rows)})


if __name__ == "__main__":
    main()
